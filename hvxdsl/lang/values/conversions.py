"""`astype`: the same numbers in another type."""

from __future__ import annotations

from typing import Any

from hvxdsl.compiler.ir.linear import Linear
from hvxdsl.lang.tracing.recorder import mistake
from hvxdsl.lang.types import DType, f16, f32, i32, integer_limits, integer_type, plain_type, u32
from hvxdsl.lang.values import scalar_ops
from hvxdsl.lang.values.functions import minimum, normalise, where
from hvxdsl.lang.values.numeric import Numeric, Pair, Scalar, Vector, check_dtype, uniform_scalar, vector_of
from hvxdsl.lang.values.vector_ops import lane_name
from hvxdsl.lang.values.widths import narrow, widen

_FIRST_ARCH_WITH_CONVERSIONS = 73
_EXPONENT_BITS = {4: 8, 2: 5}


def convert(value: Numeric, dtype: DType) -> Numeric:
    check_dtype(dtype)
    if value.dtype.is_qfloat and not (isinstance(value, Pair) and dtype is f16):
        value = normalise(value)
    source = plain_type(value.dtype)
    if isinstance(value, Scalar):
        return _convert_scalar(value, dtype)
    if source.size == dtype.size:
        if isinstance(value, Pair):
            return Pair(*(_same_width(half, dtype) for half in value))
        assert isinstance(value, Vector)
        return _same_width(value, dtype)
    if isinstance(value, Vector) and dtype.size == 2 * source.size:
        wide = widen(value)
        # A widened integer fits the signed type, which converts in one instruction.
        return convert(wide.bitcast(integer_type(dtype.size)) if source.is_integer else wide, dtype)
    if isinstance(value, Pair) and 2 * dtype.size == source.size:
        if dtype is f16:
            return narrow(value if source is f32 else value.astype(f32), f16)
        return narrow(value.astype(integer_type(source.size)), dtype, saturate=source.is_float)
    hint = "A vector widens to a pair of twice the width, and only a pair narrows: see also hx.pack."
    raise mistake(f"{value!r} cannot become {dtype} in one step", hint)


def _same_width(vector: Vector, dtype: DType) -> Vector:
    source, recorder = vector.dtype, vector._recorder
    if source.is_integer == dtype.is_integer:
        return vector.bitcast(dtype)
    if source.is_signed and dtype.is_signed and recorder.target.arch >= _FIRST_ARCH_WITH_CONVERSIONS:
        return Vector(
            recorder,
            dtype,
            [recorder.apply(f"V6_vconv_{lane_name(dtype)}_{lane_name(source)}", vector._value())],
        )
    result: Vector = _to_float(vector, dtype) if dtype.is_float else _to_integer(vector, dtype)
    return result


def _to_float(vector: Vector, dtype: DType) -> Any:
    """Round to nearest, ties to even, in integer arithmetic."""
    recorder, unsigned = vector._recorder, integer_type(dtype.size, signed=False)
    bits, dropped = dtype.bits, _EXPONENT_BITS[dtype.size]
    bias = (1 << dropped - 1) - 1
    magnitude = abs(vector).bitcast(unsigned)
    zeros = Vector(
        recorder, unsigned, [recorder.apply(f"V6_vcl0{lane_name(unsigned)[-1]}", magnitude._value())]
    )
    aligned = magnitude << zeros
    kept = aligned >> dropped
    carry = ((aligned & ((1 << dropped) - 1)) + (kept & 1) + bias) >> dropped
    # The leading one of `kept` adds one to the exponent.
    result = where(magnitude == 0, 0, ((bias + bits - 2 - zeros) << (bits - 1 - dropped)) + kept + carry)
    if vector.dtype.is_signed:
        result |= vector.bitcast(unsigned) & (1 << bits - 1)
    elif dtype is f16:
        result = minimum(result, 0x7BFF)
    return result.bitcast(dtype)


def _to_integer(vector: Vector, dtype: DType) -> Any:
    """Truncate and saturate, in integer arithmetic."""
    signed, unsigned = integer_type(dtype.size), integer_type(dtype.size, signed=False)
    bits, exponent_bits = dtype.bits, _EXPONENT_BITS[dtype.size]
    raw = vector.bitcast(unsigned)
    exponent = ((raw << 1) >> (bits - exponent_bits)).bitcast(signed) - ((1 << exponent_bits - 1) - 1)
    significand = (raw << exponent_bits) | (1 << bits - 1)
    magnitude = where(exponent < 0, 0, significand >> (bits - 1 - exponent).bitcast(unsigned)).bitcast(dtype)
    low, high = integer_limits(dtype)
    overflows = exponent >= high.bit_length()
    negative = where(overflows, low, -magnitude) if dtype.is_signed else 0
    return where(raw.bitcast(signed) < 0, negative, where(overflows, high, magnitude))


def _convert_scalar(scalar: Scalar, dtype: DType) -> Numeric:
    recorder, source = scalar._recorder, scalar.dtype
    if source is dtype:
        return +scalar
    if source is f16 or (source is f32 and dtype is f16):
        vector = Vector(recorder, source, [vector_of(scalar, source, recorder)])
        if source is f32:
            return uniform_scalar(narrow(Pair(vector, vector), f16))
        return convert(uniform_scalar(widen(vector).lo), dtype)
    if dtype is f16:
        return convert(convert(scalar, f32), f16)
    if not isinstance(scalar._parts[0], Linear) and {source, dtype} <= {i32, f32}:
        return uniform_scalar(_same_width(Vector(recorder, source, scalar._read()), dtype))
    value = scalar._linear()
    if dtype is f32:
        value = recorder.scalar("F2_conv_uw2sf" if source is u32 else "F2_conv_w2sf", value)
    elif source is not f32:
        value = scalar_ops.extend(recorder, dtype, value)
    elif dtype is u32:
        value = recorder.scalar("F2_conv_sf2uw_chop", value)
    else:
        value = recorder.clamp(recorder.scalar("F2_conv_sf2w_chop", value), *integer_limits(dtype))
    return Scalar(recorder, dtype, [value])
