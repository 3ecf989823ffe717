"""Functions that move values between lanes."""

from __future__ import annotations

import numbers
from collections.abc import Iterable

from hvxdsl.compiler.ir.linear import Linear
from hvxdsl.compiler.ir.nodes import VECTOR_BYTES
from hvxdsl.lang.tracing.recorder import mistake
from hvxdsl.lang.types import DType
from hvxdsl.lang.values.numeric import (
    Operand,
    Pair,
    Scalar,
    Vector,
    common_type,
    describe,
    index_of,
    vector_of,
)


def shift_lanes(low: Operand, high: Operand, count: Scalar | int) -> Vector:
    """Lanes `count` onward of `low`, then the first of `high`. A scalar count is modulo the lanes."""
    recorder, dtype = common_type("hx.shift_lanes", low, high)
    amount = index_of(count, "the count")
    if amount.known is not None and not 0 <= amount.known <= dtype.lanes:
        raise mistake(f"the count is {amount.known}, but must be 0..{dtype.lanes} for {dtype}")
    first, second = (vector_of(each, dtype, recorder) for each in (low, high))
    amount *= dtype.size
    if amount.known == 0 or (amount.known == VECTOR_BYTES and not isinstance(count, Scalar)):
        result = second if amount.known else first
    elif amount.known is not None and VECTOR_BYTES // 2 < amount.known < VECTOR_BYTES:
        # Shifts by n and by lanes - n then share a register, or need none.
        result = recorder.apply("V6_vlalignb", second, first, Linear(VECTOR_BYTES) - amount)
    else:
        result = recorder.apply("V6_valignb", second, first, amount)
    return Vector(recorder, dtype, [result])


def rotate_lanes(vector: Vector, count: Scalar | int) -> Vector:
    """Lane i takes lane (i + count) % lanes."""
    recorder, dtype = common_type("hx.rotate_lanes", vector)
    rotated = recorder.apply(
        "V6_vror", vector_of(vector, dtype, recorder), index_of(count, "the count") * dtype.size
    )
    return Vector(recorder, dtype, [rotated])


def vectors_of(what: str, given: Iterable[Vector]) -> list[Vector]:
    """One or more vectors of one type, which is no qfloat."""
    if not isinstance(given, Iterable):
        raise mistake(f"{what} needs a list of vectors, but got {describe(given)}")
    vectors = list(given)
    if not vectors:
        raise mistake(f"{what} needs vectors, but got none")
    for each in vectors:
        if not isinstance(each, Vector):
            raise mistake(f"{what} needs vectors, but got {describe(each)}")
    common_type(what, *vectors)
    return vectors


def block_bytes(dtype: DType, block: int) -> int:
    if not isinstance(block, numbers.Integral) or not 0 < block <= dtype.lanes or dtype.lanes % block:
        raise mistake(
            f"the block is {describe(block)}, but must be a power of two up to {dtype.lanes} for {dtype}"
        )
    return int(block) * dtype.size


def _permute(what: str, name: str, a: Operand, b: Operand, block: int) -> Pair:
    recorder, dtype = common_type(what, a, b)
    first, second = (vector_of(each, dtype, recorder) for each in (a, b))
    low, high = recorder.instruction(name, second, first, Linear(-block_bytes(dtype, block)))
    return Pair(Vector(recorder, dtype, [low]), Vector(recorder, dtype, [high]))


def interleave(a: Operand, b: Operand, block: int = 1) -> Pair:
    """a[0], b[0], a[1], b[1] and so on, as two vectors. With `block`, that many lanes move as one."""
    return _permute("hx.interleave", "V6_vshuffvdd", a, b, block)


def deinterleave(first: Operand, second: Operand, block: int = 1) -> Pair:
    """The even lanes (or blocks of lanes) of two consecutive vectors, and their odd ones."""
    return _permute("hx.deinterleave", "V6_vdealvdd", first, second, block)
