"""Widening vectors to pairs, and narrowing them back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hvxdsl.compiler.ir.linear import Linear, Value
from hvxdsl.compiler.ir.nodes import Pseudo
from hvxdsl.lang.tracing.recorder import Recorder, mistake
from hvxdsl.lang.types import DType, f16, f32, integer_limits, integer_type, plain_type, wider_type
from hvxdsl.lang.values import vector_ops
from hvxdsl.lang.values.functions import clip, maximum, minimum
from hvxdsl.lang.values.lanes import deinterleave
from hvxdsl.lang.values.numeric import (
    Numeric,
    Operand,
    Pair,
    Scalar,
    Vector,
    check_dtype,
    common_type,
    describe,
    index_of,
    vector_of,
)
from hvxdsl.lang.values.vector_ops import lane_name

LARGEST_F16 = 65504.0

_WIDENING = {
    "+": {"ub": "vaddubh", "h": "vaddhw", "uh": "vadduhw"},
    "-": {"ub": "vsububh", "h": "vsubhw", "uh": "vsubuhw"},
    "*": {"b": "vmpybv", "ub": "vmpyubv", "h": "vmpyhv", "uh": "vmpyuhv"},
}
_MIXED_MULTIPLY = {("u8", "i8"): "vmpybusv", ("i16", "u16"): "vmpyhus"}
_SATURATING_PACK = ("wh", "wuh", "hb", "hub")


def _pair(recorder: Recorder, dtype: DType, halves: Sequence[Value]) -> Pair:
    return Pair(Vector(recorder, dtype, halves[:1]), Vector(recorder, dtype, halves[1:]))


def _widened(what: str, *operands: Operand) -> tuple[Recorder, DType, DType, list[Value]]:
    recorder, dtype = common_type(what, *operands)
    wide = wider_type(dtype)
    if wide is None:
        raise mistake(f"{what} cannot take {dtype}, as no type is twice as wide")
    return recorder, dtype, wide, [vector_of(each, dtype, recorder) for each in operands]


def widen(vector: Vector) -> Pair:
    """The even lanes and the odd lanes, in the type of twice the width."""
    recorder, dtype, wide, (value,) = _widened("hx.widen", vector)
    if dtype is f16:
        return _pair(recorder, wide, vector_ops.float_operation(recorder, Pseudo.WIDEN, 2, value, results=2))
    name = ("V6_vs" if dtype.is_signed else "V6_vz") + lane_name(dtype)[-1]
    return _pair(recorder, wide, recorder.instruction(name, value))


def unpack(vector: Vector) -> Pair:
    """The first half of the lanes and the second, in the type of twice the width."""
    recorder, dtype, wide, (value,) = _widened("hx.unpack", vector)
    if dtype is f16:
        return widen(Vector(recorder, f16, [recorder.apply("V6_vshuffh", value)]))
    return _pair(recorder, wide, recorder.instruction(f"V6_vunpack{lane_name(dtype)}", value))


def _widening(what: str, operator: str, a: Operand, b: Operand) -> Pair:
    recorder, dtype, wide, values = _widened(what, a, b)
    if dtype is f16 and operator == "*":
        return _pair(
            recorder,
            wide,
            vector_ops.float_operation(recorder, Pseudo.WIDENING_MULTIPLY, 2, *values, results=2),
        )
    name = _WIDENING[operator].get(lane_name(dtype))
    if name is None:
        x, y = (widen(Vector(recorder, dtype, [value])) for value in values)
        result: Pair = x + y if operator == "+" else x - y
        return result
    if operator == "-":
        return _pair(recorder, integer_type(wide.size), recorder.instruction(f"V6_{name}", *values))
    return _accumulable(recorder, wide, name, *values)


def _accumulable(recorder: Recorder, dtype: DType, name: str, a: Value, b: Value) -> Pair:
    pair = _pair(recorder, dtype, recorder.instruction(f"V6_{name}", a, b))
    pair._product = (f"V6_{name}", a, b)
    return pair


def widening_add(a: Operand, b: Operand) -> Pair:
    return _widening("hx.widening_add", "+", a, b)


def widening_sub(a: Operand, b: Operand) -> Pair:
    """The difference of unsigned integers is signed."""
    return _widening("hx.widening_sub", "-", a, b)


def widening_multiply(a: Operand, b: Operand) -> Pair:
    """One integer may be signed and the other unsigned; the product is then signed."""
    for x, y in ((a, b), (b, a)):
        if (
            isinstance(x, Numeric)
            and isinstance(y, Numeric)
            and (name := _MIXED_MULTIPLY.get((x.dtype.name, y.dtype.name)))
        ):
            values = (vector_of(each, each.dtype, x._recorder) for each in (x, y))
            return _accumulable(x._recorder, integer_type(2 * x.dtype.size), name, *values)
    return _widening("hx.widening_multiply", "*", a, b)


def _check_narrowing(what: str, source: DType, dtype: DType) -> None:
    if 2 * check_dtype(dtype).size != source.size or dtype.is_integer != source.is_integer:
        hint = "Use .astype between floats and integers, and narrow twice for a quarter."
        raise mistake(
            f"{what} cannot turn {source} into {dtype}: it halves the width of floats or of integers", hint
        )


def narrow(
    pair: Pair, dtype: DType, shift: Scalar | int = 0, round: bool = False, saturate: bool = True
) -> Vector:
    """One vector from a pair's even and odd lanes. Integers are first shifted right; `round` is half up."""
    if not isinstance(pair, Pair):
        raise mistake(
            f"hx.narrow needs a pair, but got {describe(pair)}", "Make one with hx.Pair, or use hx.pack."
        )
    _check_narrowing("hx.narrow", pair.dtype, dtype)
    recorder, source = pair._recorder, pair.dtype
    amount = index_of(shift, "the shift")
    if plain_type(source) is f32:
        if amount.known != 0:
            raise mistake("hx.narrow shifts only integers")
        halves = vector_ops.float_operation(recorder, Pseudo.NARROW, 4, pair.lo._value(), pair.hi._value())
        # Overflow gives the patterns of infinity and NaN, which compare as the largest numbers.
        result: Vector = Vector(recorder, f16, halves)
        return clip(result, -LARGEST_F16, LARGEST_F16) if saturate else result
    if amount.known is not None and not 0 <= amount.known < source.bits:
        raise mistake(f"the shift is {amount.known}, but must be 0..{source.bits - 1} for {source}")
    if amount.known is not None and amount.known >= dtype.bits:
        pair, amount = pair >> (amount.known - dtype.bits + 1), Linear(dtype.bits - 1)
    lanes = lane_name(source) + lane_name(dtype)
    can_saturate = source.is_signed or not dtype.is_signed
    is_short = amount.bounds[0] >= 0 and amount.bounds[1] < dtype.bits
    name, extra = None, [amount]
    if amount.known == 0 and (not saturate or lanes in ("wh", "hub", "uwuh")):
        name, extra = f"vsat{lanes}" if saturate else "vshufeh" if dtype.size == 2 else "vshuffeb", []
    elif saturate and can_saturate and is_short:
        name = f"vasr{lanes}{'rnd' * bool(round)}sat"
    if name is not None:
        return Vector(
            recorder, dtype, [recorder.apply(f"V6_{name}", pair.hi._value(), pair.lo._value(), *extra)]
        )
    count = Scalar(recorder, integer_type(4), [amount])
    shifted: Any = pair >> count
    if round and amount.known != 0:
        shifted += ((pair << 1) >> count) & 1
    if saturate:
        low, high = integer_limits(dtype)
        shifted = minimum(maximum(shifted, low) if source.is_signed else shifted, high)
    return narrow(shifted, dtype, saturate=False)


def pack(first: Vector, second: Vector, dtype: DType, saturate: bool = True) -> Vector:
    """One vector from two consecutive ones of twice the width."""
    recorder, source = common_type("hx.pack", first, second)
    _check_narrowing("hx.pack", source, dtype)
    lanes = lane_name(source) + lane_name(dtype)
    values = [vector_of(each, source, recorder) for each in (second, first)]
    if source.is_float:
        narrowed = narrow(_pair(recorder, source, values[::-1]), dtype, saturate=saturate)
        return Vector(recorder, dtype, [recorder.apply("V6_vdealh", narrowed._value())])
    if saturate and lanes not in _SATURATING_PACK:
        return narrow(deinterleave(first, second), dtype)
    name = f"V6_vpack{lanes}_sat" if saturate else f"V6_vpacke{lanes[-1]}"
    return Vector(recorder, dtype, [recorder.apply(name, *values)])
