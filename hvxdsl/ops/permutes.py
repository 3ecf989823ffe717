"""Moving 32-bit lanes: any-way interleaves, and controls for the permute network."""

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


def interleave(k: hx.Builder, phases: Sequence[hx.Vector]) -> list[hx.Vector]:
    """The vectors of the sequence whose element `i * len(phases) + p` is lane `i` of `phases[p]`."""
    count = len(phases)
    if count == 1:
        return list(phases)
    if count % 2 == 0:
        halves = zip(interleave(k, phases[0::2]), interleave(k, phases[1::2]), strict=True)
        return [vector for even, odd in halves for vector in hx.interleave(even, odd)]
    # With an odd count no two elements of a phase want the same lane, so each phase is permuted once.
    inverse = pow(count, -1, LANES)
    controls = control_table(k, [[(i - p) * inverse % LANES for i in range(LANES)] for p in range(count)])
    placed = [permute(k, phase, controls.vector[p, 0]) for p, phase in enumerate(phases)]
    skewed = _skew(k, placed, +1)
    return [skewed[LANES * j % count] for j in range(count)]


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


def deinterleave(k: hx.Builder, vectors: Sequence[hx.Vector]) -> list[hx.Vector]:
    """The inverse of `interleave`."""
    count = len(vectors)
    if count == 1:
        return list(vectors)
    if count % 2 == 0:
        even, odd = zip(*map(hx.deinterleave, vectors[0::2], vectors[1::2]), strict=True)
        halves = zip(deinterleave(k, even), deinterleave(k, odd), strict=True)
        return [phase for pair in halves for phase in pair]
    by_first_phase = sorted(range(count), key=lambda j: LANES * j % count)
    placed = _skew(k, [vectors[j] for j in by_first_phase], -1)
    controls = control_table(k, [[(i * count + p) % LANES for i in range(LANES)] for p in range(count)])
    return [permute(k, phase, controls.vector[p, 0]) for p, phase in enumerate(placed)]


def _skew(k: hx.Builder, vectors: list[hx.Vector], direction: int) -> list[hx.Vector]:
    """Result `j` takes lane `i` from vector `(j + direction * i) % count`: a barrel shifter of selects."""
    count = len(vectors)
    distance = np.arange(LANES) % count
    bits = [1 << bit for bit in range(int(distance.max()).bit_length())]
    flags = k.table(np.array([distance & bit for bit in bits], np.int32))
    for row, bit in enumerate(bits):
        moves = flags.vector[row, 0] > 0
        vectors = [hx.where(moves, vectors[(j + direction * bit) % count], vectors[j]) for j in range(count)]
    return vectors
