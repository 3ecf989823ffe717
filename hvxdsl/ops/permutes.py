"""Moving 32-bit lanes: tables of controls for the permute network, and an interleave that needs only it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

import hvxdsl as hx

LANES = 32
Index = int | hx.Scalar


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def delta_control(sources: Sequence[int]) -> list[int]:
    """The bytes that make `vdelta` give each lane the lane `sources[lane]`.

    Its network settles one address bit at a time, highest first. That is enough to repeat lanes, and
    to step through them by an odd stride.
    """
    control = [0] * 128
    for byte in range(128):
        source = 4 * sources[byte // 4] + byte % 4
        for bit in (64, 32, 16, 8, 4):
            control[byte & -bit | source & bit - 1] |= (byte ^ source) & bit
    return control


def control_table(k: hx.Builder, permutations: Sequence[Sequence[int]]) -> hx.Tensor:
    return k.table(np.array([delta_control(each) for each in permutations], np.uint8).view("<i4"))


def permute(k: hx.Builder, value: hx.Vector, control: hx.Vector) -> hx.Vector:
    moved: hx.Vector = k.op.V_vdelta_VV(value.bitcast(hx.i32), control)
    return moved.bitcast(value.dtype)


def interleave_by_permutes(k: hx.Builder, even: hx.Vector, odd: hx.Vector) -> list[hx.Vector]:
    """As `hx.interleave`, in more instructions, but in none that takes the pipe of qfloat's adds.

    `vdelta` can spread a vector's low half over alternate lanes if its high half goes backwards between them.
    """
    half, last = LANES // 2, LANES - 1
    spread = [half + (last - lane) // 2 if lane % 2 else lane // 2 for lane in range(LANES)]
    controls = control_table(k, [spread, [spread[lane ^ 1] for lane in range(LANES)], range(last, -1, -1)])
    first, second = permute(k, even, controls.vector[0, 0]), permute(k, odd, controls.vector[1, 0])
    is_odd = k.table(np.arange(LANES, dtype=np.int32) % 2).vector[0] > 0
    both = k.op.W_vswap_QVV(is_odd, second.bitcast(hx.i32), first.bitcast(hx.i32))
    return [both.lo.bitcast(even.dtype), permute(k, both.hi.bitcast(even.dtype), controls.vector[2, 0])]
