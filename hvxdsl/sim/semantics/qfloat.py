"""Qualcomm's qf32 and qf16 arithmetic, as on V68 to V75.

A qf lane holds a biased exponent in its low bits and a two's-complement `m` above it. Its significand is
`2m + 1`: always odd, never normalised, with no zero, infinity or NaN. Everything here keeps to 16- and 32-bit
lanes and has no branch, so it vectorises on any host.
"""

from __future__ import annotations

from typing import NamedTuple

from hvxdsl.sim.semantics.formats import HALF, SINGLE, Format
from hvxdsl.sim.semantics.helpers import out_of_line
from hvxdsl.sim.semantics.lanes import even_odd, join, sticky_shift
from hvxdsl.sim.semantics.values import F32, S16, S32, U16, U32, Value, concat, select

FORMATS = {"qf32": SINGLE, "sf": SINGLE, "qf16": HALF, "hf": HALF}
# An unrounded significand carries a half bit and a sticky bit.
_GUARD = 2


class _Number(NamedTuple):
    significand: Value  # signed for a qf operand, a magnitude for sf and hf
    exponent: Value  # biased
    sign: Value | None  # all ones for a negative sf or hf


def _decode(bits: Value, kind: str) -> _Number:
    """From lanes of the format's width, or sign-extended in wider ones."""
    format_, bits = FORMATS[kind], bits.signed
    if kind.startswith("qf"):
        return _Number(bits >> format_.exponent_bits - 1 | 1, bits.field(0, format_.exponent_bits), None)
    return _Number(*format_.split(bits), bits >> format_.bits - 1)


def _negated(sign: Value | None, value: Value) -> Value:
    return value if sign is None else (value ^ sign) - sign


def _round(format_: Format, exponent: Value, exact: Value, negation: Value | None) -> Value:
    """Round a significand with guard bits. Where `negation` is all ones, invert the result's `m`."""
    width, largest = format_.bits, (1 << format_.exponent_bits) - 1
    limit = 1 << format_.precision + 1 + _GUARD
    is_big = (exact + limit).unsigned >= 2 * limit
    # Near an odd multiple of two, the next exponent has a closer odd significand.
    is_between = (exact - 7 & 15) < 4
    halves = is_big | exponent.eq(-1) | is_between & exponent.ne(largest)
    step = halves.to(exact.type.lane)
    is_tie = (exact << width - 2 - _GUARD - step).eq(1 << width - 1)
    m = (exact >> _GUARD + 1 + step) - is_tie.to(exact.type.lane)
    raised = exponent + step
    negative = exact >> width - 1 & ~largest
    packed = select(
        raised > largest,
        negative ^ format_.sign - 1 & ~largest | largest,
        m << format_.exponent_bits | raised,
    )
    packed = select(exponent < -1, negative, packed)
    packed = select(exact.eq(0), 0, packed)
    return (packed if negation is None else packed ^ negation & ~largest).unsigned


def _top_bit(significand: Value) -> Value:
    """The position of the magnitude's highest one, or a negative number for zero."""
    if significand.type.lane is S16:
        return 15 - abs(significand).leading_zeros()
    # The conversion is exact, and more hosts have it than a vector count of leading zeros.
    return significand.to(F32).view(S32).field(SINGLE.precision, SINGLE.exponent_bits) - SINGLE.bias


@out_of_line
def add(a_bits: Value, b_bits: Value, a_kind: str, b_kind: str, subtracts: bool) -> Value:
    format_ = FORMATS[a_kind]
    if subtracts:
        b_bits = b_bits ^ (-1 << format_.exponent_bits if b_kind.startswith("qf") else format_.sign)
    a, b = _decode(a_bits, a_kind), _decode(b_bits, b_kind)
    negation = None
    if a.sign is not None and b.sign is not None:
        negation = a.sign & b.sign
        a, b = a._replace(sign=a.sign ^ negation), b._replace(sign=b.sign ^ negation)
    x, y = _negated(a.sign, a.significand), _negated(b.sign, b.significand)
    a_leads = a.exponent > b.exponent
    high, low = select(a_leads, x, y), select(a_leads, y, x)
    gap = abs(a.exponent - b.exponent)
    # The operand with the larger exponent is normalised, but only as far as the other's exponent.
    left = (format_.precision - _top_bit(high)).minimum(gap)
    right = (gap - left).minimum(format_.bits - 1)
    exact = (high << left + _GUARD) + sticky_shift(low << _GUARD, right)
    return _round(format_, a.exponent.maximum(b.exponent) - left, exact, negation)


def _product(a: Value, b: Value, dropped: int) -> Value:
    """`a * b >> dropped`, with a sticky bit."""
    if a.type.lane is S16:
        high = (a.to(S32) * b.to(S32) >> 16).to(S16) << 16 - dropped
        shifted = high | (a * b).unsigned >> dropped
    else:
        # A float product is within 16 of the answer, and the product's low word corrects it.
        estimate = (a.to(F32) * b.to(F32) * a.to(F32).like(2.0**-dropped)).to(S32)
        shifted = estimate + ((a * b - (estimate << dropped)) >> dropped)
    return select((a * b).field(0, dropped).ne(0), shifted | 1, shifted)


def _multiply(a: _Number, b: _Number, source: Format, result: Format) -> Value:
    left = result.precision - 2 * source.precision + _GUARD
    if left >= 0:
        exact = a.significand * b.significand << left
    else:
        exact = _product(a.significand, b.significand, -left)
    negation = a.sign if b.sign is None else b.sign if a.sign is None else a.sign ^ b.sign
    return _round(result, a.exponent + b.exponent + (result.bias - 2 * source.bias), exact, negation)


@out_of_line
def multiply(a: Value, b: Value, a_kind: str, b_kind: str) -> Value:
    return _multiply(_decode(a, a_kind), _decode(b, b_kind), FORMATS[a_kind], FORMATS[a_kind])


@out_of_line
def multiply_widening(a: Value, b: Value, a_kind: str, b_kind: str) -> Value:
    """The products of the even lanes, then those of the odd lanes."""
    sides = zip(even_odd(a.signed), even_odd(b.signed), strict=True)
    return concat(*(_multiply(_decode(x, a_kind), _decode(y, b_kind), HALF, SINGLE) for x, y in sides))


@out_of_line
def to_single(bits: Value) -> Value:
    significand, exponent, _ = _decode(bits, "qf32")
    # Every significand fits, so only a denormal of the very lowest exponent is rounded.
    as_float = significand.to(F32).view(S32)
    scale = exponent - SINGLE.bias - SINGLE.precision
    is_normal = SINGLE.exponent_field(as_float) + scale > 0
    magnitude = abs(significand)
    halved = (magnitude + (magnitude >> 1 & 1)) >> 1
    denormal = select(exponent.eq(0), halved, magnitude << (exponent - 1 & 31)) | bits & SINGLE.sign
    return select(is_normal, as_float + (scale << SINGLE.precision), denormal).unsigned


def _to_half(bits: Value, kind: str) -> Value:
    """In 32-bit lanes."""
    significand, exponent, _ = _decode(bits, kind)
    scale = exponent - FORMATS[kind].bias - FORMATS[kind].precision
    return (
        HALF.nearest(abs(significand).unsigned, scale).minimum(HALF.sign - 1) | significand >> 31 & HALF.sign
    )


@out_of_line
def to_half(bits: Value) -> Value:
    return join(*(_to_half(side, "qf16") for side in even_odd(bits.signed)))


@out_of_line
def narrow_to_half(even: Value, odd: Value) -> Value:
    return join(_to_half(even, "qf32"), _to_half(odd, "qf32"))


@out_of_line
def truncate(bits: Value, format_: Format) -> Value:
    """sf to w, or hf to h: toward zero, saturating. Infinities and NaNs saturate by their sign."""
    significand, exponent = format_.split(bits)
    left = exponent - format_.bias - format_.precision
    last = format_.bits - 1
    magnitude = select(left < 0, significand >> (-left).minimum(last), significand << (left & last))
    sign = bits.signed >> last
    return select(exponent - format_.bias >= last, sign ^ format_.sign - 1, _negated(sign, magnitude))


@out_of_line
def integer_to_half(numbers: Value) -> Value:
    """From 16-bit lanes, signed or not."""
    sides = [
        HALF.nearest(abs(side).view(U32), 0).minimum(HALF.infinity) | side >> 31 & HALF.sign
        for side in even_odd(numbers)
    ]
    return join(*sides).view(U16)
