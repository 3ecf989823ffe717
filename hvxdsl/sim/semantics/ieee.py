"""The optional HVX instructions with IEEE results: round to nearest even, no flags, one NaN.

They use the host's binary32 and binary64 sums and products, which IEEE 754 makes the same everywhere.
Half precision and fused operations are built by hand, as not every host has them.
"""

from __future__ import annotations

from hvxdsl.sim.semantics.formats import BRAIN, DOUBLE, HALF, SINGLE, Format
from hvxdsl.sim.semantics.helpers import out_of_line
from hvxdsl.sim.semantics.lanes import even_odd, join
from hvxdsl.sim.semantics.site import COMBINE
from hvxdsl.sim.semantics.values import F32, F64, S32, S64, U32, U64, Type, Value, concat, select

_OPERATORS = {"vadd": COMBINE["+"], "vsub": COMBINE["-"], "vmpy": Value.__mul__}


def _floats(bits: Value, format_: Format) -> list[Value]:
    """As host floats: all the lanes of sf, or the even and the odd lanes of a 16-bit format."""
    if format_ is SINGLE:
        return [bits.view(F32)]
    sides = [side.unsigned for side in even_odd(bits.unsigned)]
    return [(side << 16).view(F32) if format_ is BRAIN else _widen_half(side) for side in sides]


def _widen_half(bits: Value) -> Value:
    significand, exponent = HALF.split(bits)
    scale = (exponent + (SINGLE.bias - HALF.bias - HALF.precision) << SINGLE.precision).view(F32)
    finite = (significand.signed.to(F32) * scale).view(U32)
    special = bits << SINGLE.precision - HALF.precision & ~SINGLE.sign | SINGLE.infinity
    return (select(HALF.magnitude(bits) >= HALF.infinity, special, finite) | bits >> 15 << 31).view(F32)


def _rounded(value: Value, format_: Format) -> Value:
    """A host float's nearest pattern, in 32-bit lanes."""
    is_nan = value.ne(value)
    if format_ is SINGLE:
        return select(is_nan, SINGLE.sign - 1, value.to(F32).view(U32))
    source = SINGLE if value.type.lane is F32 else DOUBLE
    bits = value.view(source.lane)
    significand, exponent = source.split(bits)
    magnitude = format_.nearest(significand, exponent - source.bias - source.precision).minimum(
        format_.infinity
    )
    return select(is_nan, format_.sign - 1, magnitude | bits >> source.bits - 16 & format_.sign).to(U32)


def _packed(values: list[Value], format_: Format) -> Value:
    """16-bit results are interleaved; two sf results make a pair."""
    patterns = [_rounded(value, format_) for value in values]
    return concat(*patterns) if format_ is SINGLE else join(*patterns)


def two_sum(a: Value, b: Value) -> tuple[Value, Value]:
    """The rounded sum and its exact error."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def sum_once(first: Value, second: Value, third: Value | None = None) -> Value:
    """The sum of binary64 terms, rounded to odd: rounding it again is as good as rounding the exact sum."""
    total, error = two_sum(first, second)
    if third is not None:
        total, more = two_sum(total, third)
        # Adding a zero error could change the sign of a zero, and that of an infinite sum is NaN.
        lost = error + more
        refined, error = two_sum(total, lost)
        total = select((lost < 0) | (lost > 0), refined, total)
    bits = total.view(U64)
    toward_zero = bits + ((bits ^ error.view(U64)).view(S64) >> 63)
    return select((error < 0) | (error > 0), toward_zero | 1, bits).view(F64)


@out_of_line
def operate(a: Value, b: Value, name: str, source: Format, result: Format) -> Value:
    """binary32 has more than twice the precision of a half, so rounding through it is harmless."""
    return _packed(list(map(_OPERATORS[name], _floats(a, source), _floats(b, source))), result)


def _products(a: Value, b: Value, source: Format) -> list[Value]:
    return [x.to(F64) * y.to(F64) for x, y in zip(_floats(a, source), _floats(b, source), strict=True)]


@out_of_line
def multiply_accumulate(a: Value, b: Value, old: Value, source: Format, result: Format) -> Value:
    addends = [old[:32].view(F32), old[32:].view(F32)] if result is SINGLE else _floats(old, result)
    terms = zip(_products(a, b, source), addends, strict=True)
    return _packed([sum_once(product, addend.to(F64)) for product, addend in terms], result)


@out_of_line
def dot_product(a: Value, b: Value, old: Value | None) -> Value:
    even, odd = _products(a, b, HALF)
    return _rounded(sum_once(even, odd, None if old is None else old.view(F32).to(F64)), SINGLE)


@out_of_line
def widen(bits: Value) -> Value:
    return _packed(_floats(bits, HALF), SINGLE)


@out_of_line
def narrow(even: Value, odd: Value, result: Format) -> Value:
    return _packed([even.view(F32), odd.view(F32)], result)


@out_of_line
def half_to_integer(bits: Value, lane: Type) -> Value:
    """To nearest, saturating to `lane`, in 16-bit lanes. A NaN gives the largest number."""
    sides = []
    for value in _floats(bits, HALF):
        # Adding 1.5 * 2**23 leaves the rounded integer in the low bits; an infinity lands far outside.
        magic = value.like(3 << 22)
        integer = (value + magic).view(S32).maximum(0) - magic.view(S32)
        sides.append(select(value.ne(value), lane.maximum, integer.clamp(lane.minimum, lane.maximum)))
    return join(*sides)
