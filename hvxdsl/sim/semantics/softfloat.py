"""Scalar IEEE 754 arithmetic in integers, with the four rounding modes and USR's status bits.

Patterns of either format, modes and flags are all U64.
"""

from __future__ import annotations

from typing import NamedTuple

from hvxdsl.sim.semantics.formats import Format
from hvxdsl.sim.semantics.lanes import shift_left, sticky_shift
from hvxdsl.sim.semantics.values import U64, Operand, Type, Value, select

INVALID, DIVIDE_BY_ZERO, OVERFLOW, UNDERFLOW, INEXACT = 2, 4, 8, 16, 32
NEAREST, TOWARD_ZERO, DOWNWARD, UPWARD = range(4)
NAN = -1  # Every NaN result has all its bits set.


def raise_if(condition: Value, flags: int) -> Value:
    return condition.to(U64) * flags


class Result(NamedTuple):
    bits: Value
    flags: Value

    def unless(self, condition: Value, bits: Operand, flags: Operand = 0) -> Result:
        return Result(select(condition, bits, self.bits), select(condition, flags, self.flags))


class Exact(NamedTuple):
    """`magnitude * 2**scale`. The magnitude's lowest bit may be sticky."""

    is_negative: Value
    magnitude: Value
    scale: Value

    def normalised(self, top: int) -> Exact:
        """With the highest one at bit `top`. Zero gets a scale below any other."""
        zeros = self.magnitude.leading_zeros().minimum(63)
        magnitude = sticky_shift(self.magnitude << zeros, zeros.like(63 - top))
        scale = select(magnitude.eq(0), -(1 << 20), self.scale - zeros + (63 - top))
        return Exact(self.is_negative, magnitude, scale)

    def times(self, other: Exact) -> Exact:
        return Exact(
            self.is_negative ^ other.is_negative, self.magnitude * other.magnitude, self.scale + other.scale
        )

    def plus(self, other: Exact, mode: Value) -> Exact:
        a, b = self.normalised(61), other.normalised(61)
        scale = a.scale.maximum(b.scale)
        x, y = (sticky_shift(term.magnitude, (scale - term.scale).minimum(63)).signed for term in (a, b))
        total = select(a.is_negative, -x, x) + select(b.is_negative, -y, y)
        zero_is_negative = select(
            mode.eq(DOWNWARD), a.is_negative | b.is_negative, a.is_negative & b.is_negative
        )
        return Exact(select(total.eq(0), zero_is_negative, total < 0), abs(total).unsigned, scale)

    def rounds_away(self, mode: Value) -> Value:
        return select(self.is_negative, mode.eq(DOWNWARD), mode.eq(UPWARD))

    def rounded(self, format_: Format, mode: Value) -> Result:
        """Tininess is judged before rounding."""
        _, magnitude, scale = self.normalised(62)
        exponent = scale + 62 + format_.bias
        magnitude = sticky_shift(magnitude, (1 - exponent).clamp(0, 63))
        dropped = 62 - format_.precision
        below = (1 << dropped) - 1
        to_nearest = (magnitude >> dropped & 1) + (below >> 1)
        increment = select(mode.eq(NEAREST), to_nearest, raise_if(self.rounds_away(mode), below))
        field = exponent.clamp(1, (1 << format_.exponent_bits) - 1) - 1
        bits = (magnitude + increment >> dropped) + (field << format_.precision)
        flags = select((magnitude & below).ne(0), raise_if(exponent < 1, UNDERFLOW) | INEXACT, 0)
        largest = (mode.eq(NEAREST) | self.rounds_away(mode)).to(U64) + (format_.infinity - 1)
        bits, flags = Result(bits, flags).unless(bits >= format_.infinity, largest, OVERFLOW | INEXACT)
        return Result(bits | raise_if(self.is_negative, format_.sign), flags)


def unpack(bits: Value, format_: Format) -> Exact:
    significand, exponent = format_.split(bits)
    return Exact(format_.is_negative(bits), significand, exponent - (format_.bias + format_.precision))


def signalling(format_: Format, *operands: Value) -> Value:
    """INVALID if any operand is a signalling NaN."""
    flags = operands[0].like(0)
    for bits in operands:
        flags = flags | raise_if(format_.is_nan(bits) & ~bits.bit(format_.precision - 1), INVALID)
    return flags


def with_nans(result: Result, format_: Format, *operands: Value) -> Result:
    any_nan = format_.is_nan(operands[0])
    for bits in operands[1:]:
        any_nan = any_nan | format_.is_nan(bits)
    return result.unless(any_nan, NAN, signalling(format_, *operands))


def _with_infinite_terms(result: Result, format_: Format, a: Value, b: Value) -> Result:
    result = result.unless(format_.is_infinite(a), a).unless(format_.is_infinite(b), b)
    return result.unless(format_.is_infinite(a) & (a ^ b).eq(format_.sign), NAN, INVALID)


def add(a: Value, b: Value, format_: Format, mode: Value) -> Result:
    result = unpack(a, format_).plus(unpack(b, format_), mode).rounded(format_, mode)
    return with_nans(_with_infinite_terms(result, format_, a, b), format_, a, b)


def infinite_product(a: Value, b: Value, format_: Format) -> Value:
    """The signed infinity if either factor is infinite, or else zero."""
    is_infinite = format_.is_infinite(a) | format_.is_infinite(b)
    return select(is_infinite, (a ^ b) & format_.sign | format_.infinity, 0)


def _is_zero_times_infinity(a: Value, b: Value, format_: Format) -> Value:
    return format_.is_infinite(a) & format_.is_zero(b) | format_.is_zero(a) & format_.is_infinite(b)


def with_special_factors(result: Result, a: Value, b: Value, format_: Format) -> Result:
    infinity = infinite_product(a, b, format_)
    result = result.unless(infinity.ne(0), infinity).unless(
        _is_zero_times_infinity(a, b, format_), NAN, INVALID
    )
    return with_nans(result, format_, a, b)


def multiply_add(a: Value, b: Value, addend: Value, scale: Operand, format_: Format, mode: Value) -> Result:
    """`(a * b + addend) * 2**scale`, rounded once. The product must fit 61 bits."""
    total = unpack(a, format_).times(unpack(b, format_)).plus(unpack(addend, format_), mode)
    result = total._replace(scale=total.scale + scale).rounded(format_, mode)
    result = _with_infinite_terms(result, format_, infinite_product(a, b, format_), addend)
    result = with_nans(result, format_, a, b, addend)
    return result.unless(_is_zero_times_infinity(a, b, format_), NAN, INVALID)


def scaled(bits: Value, scale: Operand, format_: Format, mode: Value) -> Result:
    """Of a finite number."""
    number = unpack(bits, format_)
    return number._replace(scale=number.scale + scale).rounded(format_, mode)


def from_integer(integer: Value, format_: Format, mode: Value) -> Result:
    wide = integer.to(U64)
    is_negative = integer < 0
    return Exact(is_negative, select(is_negative, -wide, wide), wide.signed.like(0)).rounded(format_, mode)


def to_integer(bits: Value, format_: Format, lane: Type, mode: Value) -> Result:
    number = unpack(bits, format_)
    _, magnitude, scale = number
    # Two bits are kept below the point: the half, and a sticky one.
    quarters = sticky_shift(magnitude << 2, (-scale).clamp(0, 63))
    increment = select(mode.eq(NEAREST), (quarters >> 2 & 1) + 1, raise_if(number.rounds_away(mode), 3))
    whole = shift_left(quarters + increment >> 2, scale.maximum(0))
    limit = select(number.is_negative, whole.like(-lane.minimum), lane.maximum)
    is_outside = (scale + format_.precision >= 64) | (whole > limit)
    if not lane.signed:
        is_outside = is_outside | number.is_negative & magnitude.ne(0)
    whole, flags = Result(whole, raise_if((quarters & 3).ne(0), INEXACT)).unless(is_outside, limit, INVALID)
    return Result(select(number.is_negative, -whole, whole), flags).unless(format_.is_nan(bits), NAN, INVALID)


def convert(bits: Value, source: Format, target: Format, mode: Value) -> Result:
    infinity = raise_if(source.is_negative(bits), target.sign) | target.infinity
    result = unpack(bits, source).rounded(target, mode).unless(source.is_infinite(bits), infinity)
    return with_nans(result, source, bits)
