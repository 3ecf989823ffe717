"""Qualcomm's qf32 and qf16 arithmetic, as on V68 to V75.

A qf lane holds a biased exponent in its low bits and a two's-complement `m` above it. Its significand is
`2m + 1`: always odd, never normalised, with no zero, infinity or NaN. Everything here keeps to 16- and 32-bit
lanes, so it vectorises on any host. Models spend most of their time here, so a vector with no lane at the
ends of the exponents' range leaves by a shorter way.
"""

from __future__ import annotations

from typing import NamedTuple

from hvxdsl.sim.semantics.formats import HALF, SINGLE, Format
from hvxdsl.sim.semantics.helpers import out_of_line, return_if, tuned
from hvxdsl.sim.semantics.lanes import even_odd, join, sticky_shift
from hvxdsl.sim.semantics.values import F32, S16, S32, U16, U32, U64, Value, concat, select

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


def _pack(format_: Format, exponent: Value, exact: Value, is_big: Value, guard: int) -> Value:
    """`_round` of a number that is not zero, at an exponent from the least to the last but one."""
    unit, spare = 1 << guard, format_.exponent_bits - guard - 1
    # Near an odd multiple of two, the next exponent has a closer odd significand.
    halves = is_big | (exact + (5 * unit // 2 - 1) & 3 * unit).eq(0)
    shifted = (
        select(halves, exact << spare - 1, exact << spare) if spare else select(halves, exact >> 1, exact)
    )
    # A tie goes to the even `m`, which any other multiple of four has already.
    kept = select(
        (exact & 4 * unit - 1).eq(0), exact.like(-2 << format_.exponent_bits), -1 << format_.exponent_bits
    )
    return (shifted & kept | select(halves, exponent + 1, exponent)).unsigned


def _return_if_ordinary(
    format_: Format, packed: Value, negation: Value | None, *, is_zero: Value, is_extreme: Value
) -> None:
    packed = select(is_zero, 0, packed)
    if negation is not None:
        packed ^= negation & -1 << format_.exponent_bits
    return_if(~(is_extreme & ~is_zero).any(), packed)


def _round(format_: Format, exponent: Value, exact: Value, negation: Value | None) -> Value:
    """Round a significand with guard bits. Where `negation` is all ones, invert the result's `m`."""
    width, largest = format_.bits, (1 << format_.exponent_bits) - 1
    limit = 1 << format_.precision + 1 + _GUARD
    is_big = (exact + limit).unsigned >= 2 * limit
    ordinary, is_extreme = _pack(format_, exponent, exact, is_big, _GUARD), exponent.unsigned >= largest
    _return_if_ordinary(format_, ordinary, negation, is_zero=exact.eq(0), is_extreme=is_extreme)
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
        return join(*map(_top_bit, even_odd(significand))).signed
    # The conversion is exact, and more hosts have it than a vector count of leading zeros.
    return significand.to(F32).view(S32).field(SINGLE.precision, SINGLE.exponent_bits) - SINGLE.bias


def _add_qfloats(format_: Format, a: Value, b: Value) -> Value:
    """As the rest of `add`, but a significand is odd, so it loses a bit whenever it passes the guard bits."""
    first, second = (bits.field(0, format_.exponent_bits) for bits in (a, b))
    highest, lowest = first.maximum(second), first.minimum(second)
    high, low = (
        bits >> format_.exponent_bits - 1 - _GUARD & -1 << _GUARD | 1 << _GUARD
        for bits in (select(first > second, a, b), select(first > second, b, a))
    )
    exponent = (highest + _top_bit(high) - (format_.precision + _GUARD)).maximum(lowest)
    right = exponent - lowest
    shifted = low >> right.minimum(format_.bits - 1)
    exact = (high << highest - exponent) + select(right > _GUARD, shifted | 1, shifted)
    return _round(format_, exponent, exact, None)


@tuned
def add(a_bits: Value, b_bits: Value, a_kind: str, b_kind: str, subtracts: bool) -> Value:
    format_ = FORMATS[a_kind]
    if subtracts:
        b_bits = b_bits ^ (-1 << format_.exponent_bits if b_kind.startswith("qf") else format_.sign)
    if a_kind == b_kind and a_kind.startswith("qf"):
        return _add_qfloats(format_, a_bits.signed, b_bits.signed)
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


def _sign_of_product(a: _Number, b: _Number) -> Value | None:
    return a.sign if b.sign is None else b.sign if a.sign is None else a.sign ^ b.sign


def _return_if_normal_product(a: Value, b: Value) -> None:
    """Of two sf vectors. With significands at the top of their words, the product's high word holds `m`."""
    bits = SINGLE.exponent_bits
    x, y = ((each << bits | SINGLE.sign).view(U64) for each in (a, b))
    even, odd = (x.field(0, 32) * y.field(0, 32)).view(U32), ((x >> 32) * (y >> 32)).view(U32)
    lanes = range(a.type.lanes)
    low, high = (even.pick([n // 2 * 2 + n % 2 * len(lanes) + word for n in lanes], odd) for word in (0, 1))
    first, second = (each & SINGLE.infinity for each in (a, b))
    exponent = (first + second >> SINGLE.precision) - SINGLE.bias
    _return_if_ordinary(
        SINGLE,
        _pack(SINGLE, exponent, high | low.minimum(1), high.signed < 0, bits - 1),
        (a ^ b).signed >> 31,
        is_zero=SINGLE.is_zero(a) | SINGLE.is_zero(b),
        is_extreme=first.minimum(second).eq(0) | (exponent >= (1 << bits) - 1),
    )


@tuned
def multiply(a: Value, b: Value, a_kind: str, b_kind: str) -> Value:
    if a_kind == b_kind == "sf":
        _return_if_normal_product(a.unsigned, b.unsigned)
    x, y, format_ = _decode(a, a_kind), _decode(b, b_kind), FORMATS[a_kind]
    exact = _product(x.significand, y.significand, format_.precision - _GUARD)
    return _round(format_, x.exponent + y.exponent - format_.bias, exact, _sign_of_product(x, y))


@tuned
def multiply_widening(a: Value, b: Value, a_kind: str, b_kind: str) -> Value:
    """The products of the even lanes, then those of the odd lanes. Each fits, with an ordinary exponent."""
    x, y = _decode(a, a_kind), _decode(b, b_kind)

    def wide(value: Value) -> Value:
        return concat(*even_odd(value))

    product, limit = wide(x.significand) * wide(y.significand), 2 << 2 * HALF.precision
    is_big = (product + limit).unsigned >= 2 * limit
    left = SINGLE.bits - 2 - 2 * HALF.precision
    packed = select(is_big, (product << left - 1) + 1, product << left)
    packed = select(product.eq(0), 0, packed + wide(x.exponent + y.exponent + (SINGLE.bias - 2 * HALF.bias)))
    sign = _sign_of_product(x, y)
    return (packed if sign is None else packed ^ wide(sign) & -1 << SINGLE.exponent_bits).unsigned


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
