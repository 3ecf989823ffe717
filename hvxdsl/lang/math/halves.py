"""Functions of f16 that stay in 16-bit lanes, mostly in fixed point. Qn has n fraction bits."""

from __future__ import annotations

import math

from hvxdsl.lang.math import fitting
from hvxdsl.lang.math.lifting import elementwise
from hvxdsl.lang.permutations import lookup
from hvxdsl.lang.types import f16, i16, u16
from hvxdsl.lang.values.functions import clip, fractional_multiply, minimum, saturating_sub, where
from hvxdsl.lang.values.numeric import Vector

FRACTION_BITS = 10
ONE = 0x3C00
SMALLEST_NORMAL = 1 << FRACTION_BITS
# exp is 0 below the first, and its result would overflow above the second.
EXP_LIMITS = (-15.0, 11.086)


def _to_fixed(x: Vector, fraction_bits: int) -> Vector:
    fixed: Vector = (x.bitcast(i16) + (fraction_bits << FRACTION_BITS)).bitcast(f16).astype(i16)
    return fixed


def _from_q15(fixed: Vector) -> Vector:
    result: Vector = saturating_sub(fixed.astype(f16).bitcast(u16), 15 << FRACTION_BITS).bitcast(f16)
    return result


def _exp(x: Vector) -> Vector:
    # x / ln 2 in Q10, which is laid out as an f16 is: its whole part lies in the exponent's bits.
    power = fractional_multiply(_to_fixed(x, 11), round(2**14 / math.log(2)))
    # The fraction less a half, in Q16. 2 ** f - 1 falls short of f by f * (1 - f) times a line.
    centred = power << 6 ^ 0x8000
    constant, slope = fitting.exp2_sag()
    line = fractional_multiply(centred, round(slope * 2**7)) + round(constant * 2**8)
    arch = fractional_multiply(centred, centred) - 0x7FFF
    bits = power + ONE + fractional_multiply(arch, line)
    result: Vector = where(bits < SMALLEST_NORMAL, 0, bits).bitcast(f16)
    return result


@elementwise(f16)
def exp_f16(x: Vector) -> Vector:
    """e ** x. It is 0 below -9.7, where it would be denormal, and stops at about 65,000 above 11.08."""
    return _exp(clip(x, *EXP_LIMITS))


@elementwise(f16)
def sigmoid_f16(x: Vector) -> Vector:
    """1 / (1 + e ** -x). It never leaves [0, 1]."""
    tail = _exp(-minimum(abs(x), -EXP_LIMITS[0]))
    # 1 / (1 + t) is 1 less t times a polynomial, whose coefficients fit Q15.
    t, (*others, total) = (
        _to_fixed(tail, 15),
        [round(each * 2**15) for each in fitting.inverse_of_successor()],
    )
    for coefficient in reversed(others):
        total = fractional_multiply(t, total) + coefficient
    upper = _from_q15(0x7FFF - fractional_multiply(t, total))
    result: Vector = where(x < 0, upper * tail, upper)
    return result


@elementwise(f16)
def tanh_f16(x: Vector) -> Vector:
    """The hyperbolic tangent. It never leaves [-1, 1]."""
    # The segments end at 4, where the conversion saturates. Past it, the product is cut off at 1.
    magnitude = minimum(abs(x), 5.0)
    fixed = _to_fixed(magnitude, 13)
    segment, offset = fixed >> 11, fixed << 5 ^ 0x8000
    *others, ratio = (lookup(x.builder.table(row, i16), segment) for row in fitting.tanh_over_argument())
    for coefficient in reversed(others):
        ratio = fractional_multiply(offset, ratio) + coefficient
    rising = minimum(magnitude * _from_q15(ratio), 1.0)
    result: Vector = (rising.bitcast(i16) | x.bitcast(i16) & 0x8000).bitcast(f16)
    return result
