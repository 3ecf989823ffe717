"""Dot products of narrow integers, and the way back from their sums to 8 or 16 bits."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Sequence
from typing import Any

from hvxdsl.compiler.ir.linear import Linear, Value
from hvxdsl.lang.tracing.recorder import Part, mistake
from hvxdsl.lang.types import DType, f16, f32, i8, i16, i32, integer_limits, integer_type, u8, u16, u32
from hvxdsl.lang.values.functions import average, clip, saturating_add, where
from hvxdsl.lang.values.lanes import interleave, vectors_of
from hvxdsl.lang.values.numeric import (
    Numeric,
    Operand,
    Pair,
    Scalar,
    Vector,
    check_dtype,
    constant_bits,
    describe,
    parts_of,
)
from hvxdsl.lang.values.vector_ops import broadcast
from hvxdsl.lang.values.widths import pack, widening_multiply

# A vector, a scalar that holds them side by side, or constants.
Factors = Vector | Scalar | Sequence[int]
EachVector = Operand | Sequence[Operand]


def _factors(what: str, a: Vector, b: Factors, ways: int) -> tuple[DType, Part]:
    """The type of each factor, and a vector of them or a word in which they repeat."""
    if isinstance(b, Vector):
        return b.dtype, b._value()
    if isinstance(b, Scalar) and b.dtype.is_integer and b.dtype.size >= ways:
        (part,) = b._read()
        if isinstance(part, Linear) and b.dtype.size == 2:
            part = b._recorder.scalar("A2_combine_ll", part, part)
        return integer_type(b.dtype.size // ways, b.dtype.is_signed), part
    if isinstance(b, Iterable) and len(b) == ways and all(isinstance(each, numbers.Integral) for each in b):
        b = [*map(int, b)]
        for dtype in (i8, u8) if a.dtype.size == 1 else (i8, i16, u16):
            low, high = integer_limits(dtype)
            if low <= min(b) and max(b) <= high:
                packed = b"".join(each.to_bytes(dtype.size, "little", signed=low < 0) for each in b)
                return dtype, Linear(int.from_bytes((packed * 2)[:4], "little"))
        raise mistake(f"the factors {b} do not all fit one type of {a.dtype.bits} bits")
    raise mistake(
        f"{what} needs a vector, a scalar that holds {ways} integers, or {ways} constants, not {describe(b)}"
    )


def _accumulable(a: Vector, dtype: DType, name: str, *operands: Part) -> Vector:
    result = Vector(a._recorder, dtype, [a._recorder.apply(name, *operands)])
    result._product = (name, operands[0], operands[1])
    return result


def dot4(a: Vector, b: Factors) -> Vector:
    """The i32 sum of each four adjacent products of bytes. Adding it to a vector costs nothing more."""
    (a,) = vectors_of("hx.dot4", [a])
    dtype, factors = _factors("hx.dot4", a, b, 4)
    if a.dtype.size != 1 or dtype.size != 1:
        raise mistake(f"hx.dot4 multiplies bytes, not {a.dtype} by {dtype}", "For 16 bits, use hx.dot2.")
    values = a._value()
    if a.dtype is u8:
        name = ("V6_vrmpybus" if dtype is i8 else "V6_vrmpyub") + "v" * isinstance(factors, Value)
        return _accumulable(a, i32, name, values, factors)
    name = "V6_vrmpybv" if dtype is i8 else "V6_vrmpybusv"
    return _accumulable(a, i32, name, broadcast(a._recorder, i32, factors), values)


def dot2(a: Vector, b: Factors, total: Vector | None = None) -> Vector:
    """`total` plus the sum of each two adjacent products, in the type of twice the width.

    With i16 values and 16-bit factors it saturates, and other integers wrap.
    """
    (a,) = vectors_of("hx.dot2", [a])
    recorder, (dtype, factors) = a._recorder, _factors("hx.dot2", a, b, 2)
    in_scalar = isinstance(factors, Linear)
    if a.dtype is i16 and dtype in (i16, u16):
        if dtype is u16 and not in_scalar:
            if isinstance(b, Vector):
                raise mistake("hx.dot2 takes u16 factors for i16 values only from a scalar or constants")
            factors, in_scalar = Scalar(recorder, u32, [factors])._linear(), True
        name = "V6_vdmpyhsusat" if dtype is u16 else "V6_vdmpyhsat" if in_scalar else "V6_vdmpyhvsat"
        before = [] if total is None else [broadcast(recorder, i32, *parts_of(total, i32))]
        return Vector(
            recorder, i32, [recorder.apply(name + "_acc" * len(before), *before, a._value(), factors)]
        )
    if dtype is i8 and a.dtype is i16 and isinstance(b, Scalar):
        factors, in_scalar = Scalar(recorder, i32, [factors])._linear(), True
    if dtype is i8 and in_scalar and a.dtype in (u8, i16):
        name = "V6_vdmpybus" if a.dtype is u8 else "V6_vdmpyhb"
        sums = _accumulable(a, integer_type(2 * a.dtype.size), name, a._value(), factors)
    elif dtype.size == a.dtype.size < 4 and (dtype is f16) == (a.dtype is f16):
        even, odd = widening_multiply(a, Vector(recorder, dtype, [broadcast(recorder, i32, factors)]))
        sums = even + odd
    elif a.dtype is u16 and isinstance(b, Iterable):
        wide = i16 if min(b) < 0 else u16
        return dot2(a, a.builder.table([*b] * i32.lanes, wide).vector[0], total)
    else:
        raise mistake(f"hx.dot2 cannot multiply {a.dtype} by {dtype}")
    return sums if total is None else total + sums


def unpack_nibbles(vector: Vector) -> Pair:
    """The low four bits of each byte, and the high four: 0 to 15 from u8, and -8 to 7 from i8."""
    if not isinstance(vector, Vector) or vector.dtype.size != 1:
        raise mistake(f"hx.unpack_nibbles needs a vector of u8 or i8, but got {describe(vector)}")
    if vector.dtype is u8:
        return Pair(vector & 15, vector >> 4)
    return unpack_nibbles(vector.bitcast(u8) ^ 0x88).bitcast(i8) - 8


def requantise(
    vectors: Vector | Pair | Iterable[Vector],
    scale: EachVector,
    dtype: DType,
    zero: EachVector = 0,
    exact: bool = False,
    high: Vector | Iterable[Vector] | None = None,
) -> Vector:
    """One vector of `round(v * scale) + zero`, saturated, from consecutive vectors of i32 or f32.

    The product is a qfloat, so a result near a tie may go either way. With `exact`, ties go to even.
    `high` gives the upper words of sums under 2 ** 39, and implies `exact`.
    """
    if isinstance(vectors, Pair):
        vectors = [*interleave(*vectors)]
    rows = vectors_of("hx.requantise", [vectors] if isinstance(vectors, Vector) else vectors)
    if rows[0].dtype not in (i32, f32) or not check_dtype(dtype).is_integer or dtype is u32:
        raise mistake(
            f"hx.requantise turns i32 or f32 into 8 or 16 bits or i32, not {rows[0].dtype} into {dtype}"
        )
    most = 4 // dtype.size
    if len(rows) > most:
        raise mistake(f"hx.requantise got {len(rows)} vectors, but only {most} fit in one of {dtype}")
    if high is not None and rows[0].dtype is f32:
        raise mistake("only integer sums have high words")
    scales, zeros = _for_each("scale", scale, f32, rows), _for_each("zero", zero, i32, rows)
    if exact or high is not None or dtype is i32:
        tops = [None] * len(rows) if high is None else _for_each("high", high, i32, rows)
        words = [*map(_exactly_scaled, rows, scales, tops)]
        words = [*map(_shifted_by, words, zeros)]
    else:
        # With 16 fraction bits, taking the high halves needs no shift. Results of 16 bits need more room.
        bits = 16 if dtype.size == 1 else 14
        words = [*map(_in_fixed_point, rows, scales, zeros, [bits] * most)]
        if dtype.size == 1:
            return _bytes([_high_halves(each[0], each[-1]) for each in (words[:2], words[2:]) if each], dtype)
        words = [each >> bits for each in words]
    if dtype.size > 1:
        return words[0] if dtype is i32 else pack(words[0], words[-1], dtype)
    return _bytes([pack(each[0], each[-1], i16) for each in (words[:2], words[2:]) if each], dtype)


def _for_each(name: str, given: Any, dtype: DType, rows: list[Vector]) -> list[Any]:
    values = [*given] if isinstance(given, Iterable) and not isinstance(given, Pair) else [given] * len(rows)
    if len(values) != len(rows):
        raise mistake(f"{name} has {len(values)} items, but there are {len(rows)} vectors")
    parts = [parts_of(each, dtype) for each in values]
    kinds = [Vector if isinstance(each, Vector) else Scalar for each in values]
    return [kind(rows[0]._recorder, dtype, each) for kind, each in zip(kinds, parts, strict=True)]


def _shifted_by(words: Vector, zero: Numeric) -> Any:
    return words if zero._read() == [constant_bits(i32, 0)] else words + zero


def _bytes(halves: list[Vector], dtype: DType) -> Vector:
    return pack(halves[0], halves[-1], dtype)


def _high_halves(first: Vector, second: Vector) -> Vector:
    return first._like([first._recorder.apply("V6_vpackoh", second._value(), first._value())], i16)


def _in_fixed_point(value: Vector, scale: Any, zero: Any, bits: int) -> Any:
    """`value * scale + zero + 1 / 2`, with this many fraction bits."""
    factor = (scale.bitcast(i32) + (bits << 23)).bitcast(f32)
    return saturating_add((value.astype(f32) * factor).astype(i32), (zero << bits) + (1 << bits - 1))


def _decomposed(real: Any) -> tuple[Any, Any]:
    """A float's signed significand, and its biased exponent."""
    bits = real.bitcast(i32)
    magnitude = bits & 0x7F_FFFF | 0x80_0000
    return where(bits < 0, -magnitude, magnitude), bits >> 23 & 0xFF


def _exactly_scaled(value: Vector, scale: Numeric, top: Vector | None) -> Vector:
    """`value * scale` to the nearest integer, ties to even, within ±2 ** 30, for a scale under 2 ** 23."""
    k = value.builder
    significand, exponent = _decomposed(scale)
    if value.dtype is f32:
        value, own = _decomposed(value)
        exponent += own - 150
    significand = k.splat(i32, significand)
    # The shift that leaves one bit after the binary point. Past its limits, every result is 0 or saturated.
    shift = clip(149 - exponent, 0, 63)

    product = k.op.W_vmpye_VwVuh(value, significand.bitcast(u16))
    low, high = k.op.W_vmpyoacc_WVwVh(product, value, significand.bitcast(i16)).bitcast(i32)
    if top is not None:
        high += top * significand

    whole_word = shift >= 32
    dropped = where(whole_word, low, 0)
    low, high = where(whole_word, high, low), where(whole_word, high >> 31, high)
    shift &= 31
    dropped |= low & ~(-1 << shift)
    shifted = (low.bitcast(u32) >> shift.bitcast(u32)).bitcast(i32) | (high + high) << 31 - shift
    doubled: Vector = k.op.Vw_vsatdw_VwVw(high >> shift, shifted)
    # A half rounds up if anything followed it, or if that makes the result even.
    is_tie_to_keep = (dropped | doubled & 2) == 0
    rounded: Vector = average(doubled, where(is_tie_to_keep, k.splat(i32, 0), 1))
    return rounded
