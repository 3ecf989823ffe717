"""The algorithms of hx.math, on f32 vectors.

Float additions and conversions all share the shift pipe, and none of them is exact. So arguments are
reduced in integer arithmetic, which is exact and can use any pipe.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

from hvxdsl.lang.math import fitting
from hvxdsl.lang.math.lifting import apply, elementwise
from hvxdsl.lang.types import f32, i16, i32, u8, u16
from hvxdsl.lang.values import functions as ops
from hvxdsl.lang.values.numeric import Numeric, Operand, Vector
from hvxdsl.lang.values.quantised import dot2

FRACTION_BITS = 23
FRACTION = (1 << FRACTION_BITS) - 1
ONE = 0x3F80_0000
ROOT_HALF = 0x3F35_04F3
SIGN = -(1 << 31)
SMALLEST_NORMAL = 2.0**-126
# A sum that starts any higher may round up to infinity.
LARGEST_SUMMAND = 3.40282e38

# exp is 0 below the first, and its result would overflow above the second.
EXP_LIMITS = (-89.0, 88.72282)
LARGEST_ANGLE = 2.0**20
# Subtracting a float's bits from these negates its logarithm, or halves that too, to within 5%.
RECIPROCAL_GUESS = 0x7EF3_11C7
RSQRT_GUESS = 0x5F37_59DF


def _horner(coefficients: Sequence[Any], variable: Vector) -> Vector:
    """A polynomial that stays in qfloat. It has at least two coefficients, and the constant comes first."""
    total: Vector = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = _plus(variable * total, coefficient)
    return total


def _plus(value: Vector, term: Vector | float) -> Vector:
    return value if isinstance(term, float) and term == 0 else value + term


def _polynomial(coefficients: Sequence[float], x: Vector) -> Vector:
    """Horner's rule in x * x, which shortens the chain and needs no qfloat copy of x."""
    pairs = [coefficients[index : index + 2] for index in range(0, len(coefficients), 2)]
    terms = [_plus(ops.qfloat(x * pair[1]), pair[0]) if pair[1:] else pair[0] for pair in pairs]
    return _horner(terms, ops.qfloat(x * x))


def _from_bits(bits: Vector) -> Vector:
    return bits.bitcast(f32)


def _sign_bit(x: Vector) -> Vector:
    # Its callers have the magnitude already, and a mask would take another register.
    sign: Vector = x.bitcast(i32) ^ abs(x).bitcast(i32)
    return sign


def _to_fixed(x: Vector, fraction_bits: int) -> Vector:
    fixed: Vector = _from_bits(x.bitcast(i32) + (fraction_bits << FRACTION_BITS)).astype(i32)
    return fixed


def _from_fixed(fixed: Vector, fraction_bits: int) -> Vector:
    # Lowering the exponent with saturation leaves zero as it is.
    scale = fixed.builder.splat(i32, fraction_bits << FRACTION_BITS).bitcast(u16)
    return _from_bits(ops.saturating_sub(fixed.astype(f32).bitcast(u16), scale))


@elementwise(f32)
def exp(x: Vector) -> Vector:
    """e ** x. It is 0 below -88.1, and stops at about 3.4e38 above 88.72."""
    fixed = _to_fixed(ops.clip(x, *EXP_LIMITS), FRACTION_BITS + 1)
    # x / ln 2, laid out as a float is: its whole part lies in the exponent's bits.
    power = ops.fractional_multiply(fixed, round(2**30 / math.log(2)))
    mantissa = ((power & FRACTION) | ONE).bitcast(f32)
    result = ops.normalise(_polynomial(fitting.exp2_of_mantissa(), mantissa))
    return _from_bits(ops.maximum(result.bitcast(i32) + (power & ~FRACTION), 0))


@elementwise(f32)
def log(x: Vector) -> Vector:
    """The natural logarithm. Anything below 2 ** -126 counts as that, and gives -87.34."""
    bits = ops.maximum(x, SMALLEST_NORMAL).bitcast(i32)
    exponent = (bits - ROOT_HALF) & ~FRACTION
    # The mantissa's distance from 1, in steps that are twice as wide above 1 as below it.
    steps = bits - exponent - ONE
    distance = _from_fixed(steps + ops.maximum(steps, 0), FRACTION_BITS + 1)
    whole = ops.qfloat(exponent.astype(f32) * (math.log(2) / 2**FRACTION_BITS))
    total: Vector = (
        _polynomial((0.0, *fitting.log1p_over_argument(0.5**0.5 - 1, 2**0.5 - 1, 7)), distance) + whole
    )
    return ops.normalise(total)


def _half_turns(fixed_angle: Vector) -> Vector:
    """The nearest whole number to angle / pi, for an angle with 8 fraction bits."""
    nearest: Vector = ops.fractional_multiply(fixed_angle, round(2**23 / math.pi))
    return nearest


def _remainder(angle: Vector, half_turns: Vector) -> Vector:
    """angle - half_turns * pi, with 30 fraction bits. Both terms overflow, but their difference fits."""
    bits = angle.bitcast(i32)
    # The count is the biased exponent less 120. The instruction reads only its low six bits, as a signed
    # number, so adding 8 is the same, and `_to_fixed` has done that already.
    shift = (bits + (8 << FRACTION_BITS)) >> FRACTION_BITS
    fixed = angle.builder.op.Vw_vasl_VwVw((bits & FRACTION) | (1 << FRACTION_BITS), shift)
    # Pi's bits after the 30th come to 10.6 units for each 256 of the angle.
    fixed += dot2(_to_fixed(angle, 8).bitcast(i16), (0, -11))
    remainder: Vector = fixed - half_turns * (round(math.pi * 2**30) - 2**32)
    return remainder


def _signed_sine(reduced: Vector, sign: Vector) -> Vector:
    sinc = ops.normalise(_horner(fitting.sinc_of_square(), ops.qfloat(reduced * reduced)))
    return _from_bits(ops.normalise(reduced * sinc).bitcast(i32) ^ sign)


@elementwise(f32)
def sin(x: Vector) -> Vector:
    """The sine. A magnitude above 2 ** 20 counts as that."""
    angle = ops.minimum(abs(x), LARGEST_ANGLE)
    half_turns = _half_turns(_to_fixed(angle, 8))
    # Fixed point would cost a small angle its low bits.
    reduced = ops.where(angle < 1.0, angle, _from_fixed(_remainder(angle, half_turns), 30))
    return _signed_sine(reduced, (half_turns << 31) ^ _sign_bit(x))


@elementwise(f32)
def cos(x: Vector) -> Vector:
    """The cosine. A magnitude above 2 ** 20 counts as that."""
    angle = ops.clip(abs(x), 2.0**-30, LARGEST_ANGLE)
    half_turns = _half_turns(_to_fixed(angle, 8) + round(math.pi / 2 * 2**8))
    reduced = _from_fixed(_remainder(angle, half_turns) + round(math.pi / 2 * 2**30), 30)
    return _signed_sine(reduced, half_turns << 31)


def _saturating_odd(x: Vector, segments: fitting.Segments) -> Vector:
    """An odd function that rises to 1, with each lane looking up its segment's coefficients."""
    k = x.builder
    magnitude = abs(x)
    above_origin = ops.saturating_sub(magnitude.bitcast(u16), segments.origin).bitcast(i16)
    segment = k.op.Vh_vmpy_VhRh_s1_rnd_sat(above_origin, segments.slope * 0x1_0001)
    segment = k.op.Vh_vshuffo_VhVh(segment, segment).bitcast(u8)
    index = (k.op.Vb_vshuffe_VbVb(segment, segment).bitcast(i32) | 0x1810_0800).bitcast(u8)
    tables = k.table(segments.lookup_tables())
    centre, *coefficients = (
        k.op.Vb_vlut32_VbVbR_nomatch(index, tables.vector[row // 4, 0], row % 4).bitcast(f32)
        for row in range(len(segments.rows))
    )
    offset = ops.qfloat(magnitude - centre)
    top = ops.qfloat(coefficients[-1] * ops.normalise(offset)) + coefficients[-2]
    rising = ops.minimum(ops.normalise(_horner([*coefficients[:-2], top], offset)), 1.0)
    result = ops.where(magnitude < segments.limit, rising, 1.0)
    return _from_bits(result.bitcast(i32) | _sign_bit(x))


@elementwise(f32)
def tanh(x: Vector) -> Vector:
    """The hyperbolic tangent. It never leaves [-1, 1]."""
    return _saturating_odd(x, fitting.tanh_segments())


@elementwise(f32)
def erf(x: Vector) -> Vector:
    """The error function. It never leaves [-1, 1]."""
    return _saturating_odd(x, fitting.erf_segments())


def _inverse(x: Vector) -> Vector:
    """1 / x, for a magnitude of at most 2 ** 126."""
    k = x.builder
    bits = x.bitcast(i32)
    mantissa = (bits & FRACTION) | ONE
    guess = (k.splat(i32, RECIPROCAL_GUESS) - mantissa).bitcast(f32)
    residual = ops.normalise(ops.qfloat(guess * mantissa.bitcast(f32)) - 1.0)
    square = ops.qfloat(residual * residual)
    # 1 / (1 + d) - 1 = (d**2 - d) * (1 + d**2) - d**5 + ..., and the excess over 1 offsets most of d**5.
    correction = (square - residual) * (square + 1.0000047)
    inverse = ops.normalise(correction * guess + guess)
    # The sign and exponent were set aside, and go back negated.
    return _from_bits(inverse.bitcast(i32) - (bits - mantissa))


@elementwise(f32)
def reciprocal(x: Vector) -> Vector:
    """1 / x. It stays finite: zero gives about 2 ** 127 with its sign, and infinity 2 ** -126."""
    return _inverse(ops.clip(x, -(2.0**126), 2.0**126))


@elementwise(f32)
def sigmoid(x: Vector) -> Vector:
    """1 / (1 + e ** -x). It never leaves [0, 1]."""
    result: Vector = ops.minimum(_inverse(ops.minimum(exp(-x) + 1.0, 2.0**126)), 1.0)
    return result


def _root_steps(x: Vector) -> tuple[Vector, Vector, Vector]:
    """Guesses at 1 / sqrt(x) and at sqrt(x), and the fraction of itself that each lacks."""
    # An average halves without the shift pipe.
    guess = (x.builder.splat(i32, RSQRT_GUESS) - ops.average(x.bitcast(i32), 0)).bitcast(f32)
    root = ops.normalise(x * guess)
    residual = ops.qfloat(root * guess) - 1.0
    return guess, root, ops.normalise(_horner(fitting.rsqrt_correction(), residual))


def _corrected(guess: Vector, correction: Vector) -> Vector:
    corrected: Vector = ops.qfloat(guess * correction) + guess
    return ops.normalise(corrected)


@elementwise(f32)
def rsqrt(x: Vector) -> Vector:
    """1 / sqrt(x). Anything below 2 ** -126 counts as that, and gives 2 ** 63."""
    guess, _, correction = _root_steps(ops.maximum(x, SMALLEST_NORMAL))
    return _corrected(guess, correction)


@elementwise(f32)
def sqrt(x: Vector) -> Vector:
    """The square root. Anything below 2 ** -126 gives 0."""
    _, root, correction = _root_steps(x)
    result: Vector = ops.where(x < SMALLEST_NORMAL, 0.0, _corrected(root, correction))
    return result


@elementwise(f32)
def softplus(x: Vector) -> Vector:
    """log(1 + e ** x). It is 0 below -88.1."""
    tail = exp(-abs(x))
    ratio = ops.normalise(_polynomial(fitting.log1p_over_argument(0, 1, 9), tail))
    total: Vector = tail * ratio + ops.clip(x, 0.0, LARGEST_SUMMAND)
    return ops.normalise(total)


def _angle(tangent: Vector, start: Vector, backwards: Vector, sign: Vector) -> Vector:
    """start ± atan(tangent), for a tangent from 0 to 1. The last two operands are sign bits."""
    square = ops.normalise(tangent * tangent)
    ratio = ops.normalise(_polynomial(fitting.atan_over_argument(), square))
    total = ops.normalise(_from_bits(tangent.bitcast(i32) ^ backwards) * ratio + start)
    return _from_bits(total.bitcast(i32) | sign)


@elementwise(f32)
def atan(x: Vector) -> Vector:
    """The arctangent."""
    magnitude = abs(x)
    is_steep = magnitude > 1.0
    tangent = ops.where(is_steep, _inverse(ops.minimum(magnitude, 2.0**126)), magnitude)
    backwards = ops.where(is_steep, x.builder.splat(i32, SIGN), 0)
    return _angle(tangent, ops.where(is_steep, math.pi / 2, 0.0), backwards, _sign_bit(x))


def _atan2(y: Vector, x: Vector) -> Vector:
    rise, run = (ops.minimum(abs(each), 2.0**126) for each in (y, x))
    tangent = ops.normalise(
        ops.minimum(rise, run) * _inverse(ops.maximum(ops.maximum(rise, run), SMALLEST_NORMAL))
    )
    is_steep, left = rise > run, _sign_bit(x)
    start = ops.where(is_steep, math.pi / 2, ops.where(left == 0, 0.0, math.pi))
    return _angle(tangent, start, ops.where(is_steep, left ^ SIGN, left), _sign_bit(y))


def atan2(y: Operand, x: Operand, /) -> Any:
    """The angle of the point (x, y), from -pi to pi. The signs of zeros count, as in C."""
    return apply("atan2", _atan2, (f32,), y, x)


def _pow(x: Vector, y: Vector) -> Vector:
    # The limits keep the product finite, and the largest exponent is even.
    y = ops.clip(y, -(2.0**31 - 128), 2.0**31 - 128)
    logarithm = ops.where(abs(x) < SMALLEST_NORMAL, -(2.0**90), log(abs(x)))
    return _from_bits(exp(logarithm * y).bitcast(i32) | y.astype(i32) << 31 & x.bitcast(i32))


def _constant_power(x: Vector, exponent: float) -> Vector:
    base = reciprocal(x) if exponent < 0 else x
    result: Vector = base ** int(abs(exponent))
    return result


def pow(x: Operand, y: Operand, /) -> Any:
    """x ** y. A negative x gives the power of its magnitude, negated if the whole part of y is odd."""
    if isinstance(x, Numeric) and isinstance(y, numbers.Real):
        if y in (0.5, -0.5):
            return apply("pow", lambda x: (sqrt if y == 0.5 else rsqrt)(abs(x)), (f32,), x)
        if abs(float(y)) in range(1, 5):
            return apply("pow", lambda x: _constant_power(x, float(y)), (f32,), x)
    return apply("pow", _pow, (f32,), x, y)
