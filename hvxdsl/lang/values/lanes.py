"""Functions that move values between lanes."""

from __future__ import annotations

from hvxdsl.compiler.ir.linear import Linear
from hvxdsl.compiler.ir.nodes import VECTOR_BYTES
from hvxdsl.lang.tracing.recorder import mistake
from hvxdsl.lang.types import f16, f32
from hvxdsl.lang.values.functions import normalise
from hvxdsl.lang.values.numeric import (
    Operand,
    Pair,
    Scalar,
    Vector,
    binary,
    common_type,
    describe,
    index_of,
    uniform_scalar,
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


def _permute(what: str, name: str, a: Operand, b: Operand) -> Pair:
    recorder, dtype = common_type(what, a, b)
    first, second = (vector_of(each, dtype, recorder) for each in (a, b))
    low, high = recorder.instruction(name, second, first, Linear(-dtype.size))
    return Pair(Vector(recorder, dtype, [low]), Vector(recorder, dtype, [high]))


def interleave(a: Operand, b: Operand) -> Pair:
    """a[0], b[0], a[1], b[1] and so on, as two vectors."""
    return _permute("hx.interleave", "V6_vshuffvdd", a, b)


def deinterleave(first: Operand, second: Operand) -> Pair:
    """The even lanes of two consecutive vectors, and their odd lanes."""
    return _permute("hx.deinterleave", "V6_vdealvdd", first, second)


def _reduce(what: str, operator: str, value: Vector | Pair) -> Scalar:
    if not isinstance(value, Vector | Pair):
        raise mistake(f"{what} needs a vector or a pair, but got {describe(value)}")
    common_type(what, value)
    if value.dtype is f16 and operator == "+":
        halves = [value] if isinstance(value, Vector) else [*value]
        total: Scalar = reduce_sum(
            sum((half.astype(f32) for half in halves[1:]), halves[0].astype(f32))
        ).astype(f16)
        return total
    folded = binary(operator, *value) if isinstance(value, Pair) else value
    lanes = value.dtype.lanes
    assert isinstance(folded, Vector)
    while lanes > 1:
        # Every lane must get the same bits, so both sides of each sum have the same shape.
        plain = normalise(folded) if value.dtype.is_float else folded
        lanes //= 2
        folded = binary(operator, plain, rotate_lanes(plain, lanes))
        if lanes > 1 and value.dtype.is_float and operator == "+":
            # Two steps at once save a conversion's latency.
            lanes //= 2
            folded += rotate_lanes(plain, lanes) + rotate_lanes(plain, 3 * lanes)
        assert isinstance(folded, Vector)
    return uniform_scalar(folded)


def reduce_sum(value: Vector | Pair) -> Scalar:
    """The sum of the lanes, in their own type. Integers wrap."""
    return _reduce("hx.reduce_sum", "+", value)


def reduce_min(value: Vector | Pair) -> Scalar:
    return _reduce("hx.reduce_min", "minimum", value)


def reduce_max(value: Vector | Pair) -> Scalar:
    return _reduce("hx.reduce_max", "maximum", value)
