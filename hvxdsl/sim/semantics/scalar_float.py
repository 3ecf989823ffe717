"""Scalar floating point, with the steps from which libraries build division, roots and double multiplies."""

from __future__ import annotations

from collections.abc import Callable

from hvxdsl.sim.semantics import softfloat
from hvxdsl.sim.semantics.context import Control
from hvxdsl.sim.semantics.formats import DOUBLE, SINGLE, Format
from hvxdsl.sim.semantics.helpers import out_of_line, return_if
from hvxdsl.sim.semantics.ieee import sum_once, two_sum
from hvxdsl.sim.semantics.lanes import sticky_shift
from hvxdsl.sim.semantics.site import Site, scalar
from hvxdsl.sim.semantics.softfloat import INVALID, NAN, Exact, Result, raise_if, unpack
from hvxdsl.sim.semantics.values import BOOL, F32, F64, S8, S32, S64, U8, U32, U64, U128, Type, Value, select

_FORMATS = {"sf": SINGLE, "df": DOUBLE}
_INTEGERS = {"w": S32, "uw": U32, "d": S64, "ud": U64}
_ROUNDING_SHIFT = 22  # USR.FPRND, two bits
_ONE = SINGLE.bias << SINGLE.precision

# First guesses, as 8 bits of fraction: the function at the middle of each of 128 intervals.
_RECIPROCALS = [round(256 * (2 / (1 + (index + 0.5) / 128) - 1)) for index in range(128)]
_RECIPROCALS[112], _RECIPROCALS[127] = 17, 0  # The architecture rounds two near-ties the other way.
_RECIPROCAL_ROOTS = [
    round(256 * (2 / (scale * (1 + (index + 0.5) / 64)) ** 0.5 - 1))
    for scale in (2, 1)
    for index in range(64)
]


def _bits(value: Value) -> Value:
    return value.unsigned.to(U64)


def _format(site: Site) -> Format:
    return _FORMATS[site.name[:2]]


def _mode(site: Site) -> Value:
    if site.has("chop") or site.has("lib"):
        return site.ir.constant(U64, softfloat.TOWARD_ZERO if site.has("chop") else softfloat.NEAREST)
    return site.control(Control.USR).field(_ROUNDING_SHIFT, 2).to(U64)


def _joined(result: Result) -> Value:
    """A helper returns one value."""
    return result.bits.to(U128) | result.flags.to(U128) << 64


def _finish(site: Site, joined: Value) -> Value:
    site.context.set_status((joined >> 64).to(U32))
    return joined.to(U64)


def _host_float(bits: Value, format_: Format) -> Value:
    return bits.to(format_.lane).view(F32 if format_ is SINGLE else F64)


def _host_double(bits: Value, format_: Format = SINGLE) -> Value:
    return _host_float(bits, format_).to(F64)


def _return_from_host(is_usual: Value, mode: Value, result: Value, is_inexact: Value) -> None:
    """The host's own arithmetic is several times faster, if it rounds as asked and raises no other flag."""
    joined = _joined(Result(_bits(result), raise_if(is_inexact, softfloat.INEXACT)))
    return_if(is_usual & mode.eq(softfloat.NEAREST), joined)


def _return_if_normal(double: Value, mode: Value) -> None:
    """Round to single precision a double that is exact, or rounded to odd."""
    exponent = DOUBLE.exponent_field(double.view(U64)) - (DOUBLE.bias - SINGLE.bias)
    single = double.to(F32)
    _return_from_host((exponent - 1 < 253) | double.eq(0), mode, single, single.to(F64).ne(double))


@out_of_line
def _add(a: Value, b: Value, mode: Value, format_: Format) -> Value:
    total, error = two_sum(_host_float(a, format_), _host_float(b, format_))
    # The error is NaN wherever an infinity or a NaN took part.
    _return_from_host(error.eq(error), mode, total, error.ne(0))
    return _joined(softfloat.add(a, b, format_, mode))


@scalar("sfadd sfsub dfadd dfsub")
def add(site: Site, a: Value, b: Value) -> Value:
    format_ = _format(site)
    return _finish(
        site, _add(_bits(a), _bits(b) ^ format_.sign * site.name.endswith("sub"), _mode(site), format_)
    )


@out_of_line
def _multiply(a: Value, b: Value, mode: Value) -> Value:
    _return_if_normal(_host_double(a) * _host_double(b), mode)
    result = unpack(a, SINGLE).times(unpack(b, SINGLE)).rounded(SINGLE, mode)
    return _joined(softfloat.with_special_factors(result, a, b, SINGLE))


@out_of_line
def _multiply_add(a: Value, b: Value, addend: Value, scale: Value, mode: Value) -> Value:
    factor = _host_double(scale + DOUBLE.bias << DOUBLE.precision, DOUBLE)
    _return_if_normal(sum_once(_host_double(a) * _host_double(b), _host_double(addend)) * factor, mode)
    return _joined(softfloat.multiply_add(a, b, addend, scale, SINGLE, mode))


@scalar("sfmpy")
def multiply(site: Site, a: Value, b: Value, scale: Value | None = None) -> Value:
    a, b, old = _bits(a), _bits(b), site.take_accumulator()
    if old is None:
        return _finish(site, _multiply(a, b, _mode(site)))
    addend = _bits(old)
    if site.statement.combine == "-":
        a = a ^ SINGLE.sign
    joined = _multiply_add(a, b, addend, a.like(0) if scale is None else scale.view(S8).to(U64), _mode(site))
    if site.has("lib"):
        # The steps of a division raise no flag, never overflow to infinity, and let infinities cancel.
        bits, infinity = joined.to(U64), softfloat.infinite_product(a, b, SINGLE)
        overflowed = SINGLE.is_infinite(bits) & infinity.eq(0) & ~SINGLE.is_infinite(addend)
        is_true_infinity = ~(SINGLE.is_nan(a) | SINGLE.is_nan(b) | SINGLE.is_zero(a) | SINGLE.is_zero(b))
        cancels = SINGLE.is_infinite(addend) & (infinity ^ addend).eq(SINGLE.sign) & is_true_infinity
        bits = select(cancels, 0, bits - overflowed.to(U64))
    else:
        bits = _finish(site, joined)
    if scale is None and not site.has("lib"):
        return bits
    # A zero quotient keeps its sign through those steps.
    keeps_zero = SINGLE.is_zero(addend) & SINGLE.is_zero(bits) & (SINGLE.is_zero(a) | SINGLE.is_zero(b))
    return select(keeps_zero, addend, bits)


@scalar("sfmin sfmax dfmin dfmax")
def extreme(site: Site, a: Value, b: Value) -> Value:
    """A number wins over a NaN."""
    format_, a, b = _format(site), a.unsigned, b.unsigned
    site.context.set_status(softfloat.signalling(format_, _bits(a), _bits(b)).to(U32))
    is_above = format_.ordinal(a) > format_.ordinal(b)
    chosen = select(is_above, a, b) if site.name.endswith("max") else select(is_above, b, a)
    return select(format_.is_nan(a), select(format_.is_nan(b), NAN, b), select(format_.is_nan(b), a, chosen))


@scalar(" ".join(f"{kind}cmp.{relation}" for kind in _FORMATS for relation in ("eq", "gt", "ge", "uo")))
def compare(site: Site, a: Value, b: Value) -> Value:
    format_, a, b = _format(site), a.unsigned, b.unsigned
    site.context.set_status(softfloat.signalling(format_, _bits(a), _bits(b)).to(U32))
    is_unordered = format_.is_nan(a) | format_.is_nan(b)
    is_equal = a.eq(b) | format_.is_zero(a | b)
    is_above = format_.ordinal(a) > format_.ordinal(b)
    relations = {"eq": is_equal, "gt": is_above & ~is_equal, "ge": is_above | is_equal}
    return is_unordered if site.name.endswith("uo") else relations[site.name[-2:]] & ~is_unordered


@scalar("sfclass dfclass")
def classify(site: Site, value: Value, classes: Value) -> Value:
    """The bits of `classes` stand for zero, normal, denormal, infinite and NaN."""
    format_, bits = _format(site), value.unsigned
    index = select(format_.exponent_field(bits).eq(0), select(format_.is_zero(bits), 0, 2), 1)
    index = select(format_.is_nan(bits), 4, select(format_.is_infinite(bits), 3, index))
    return (classes >> index).bit(0)


@scalar("sfmake dfmake")
def make(site: Site, constant: Value) -> Value:
    """Four bits of exponent, from 2**-6, and six of fraction."""
    format_ = _format(site)
    lowest = (format_.bias - 6 << format_.precision) + format_.sign * site.has("neg")
    return (_bits(constant) << format_.precision - 6) + lowest


@out_of_line
def _convert(value: Value, mode: Value, source: Format | Type, target: Format | Type) -> Value:
    if isinstance(target, Format) and (isinstance(source, Format) or source.bits == 32):
        double = _host_double(value, source) if isinstance(source, Format) else value.view(source).to(F64)
        if target is SINGLE:
            _return_if_normal(double, mode)
        else:
            _return_from_host(double.eq(double), mode, double, value.ir.constant(BOOL, 0))
    if isinstance(source, Format):
        if isinstance(target, Format):
            return _joined(softfloat.convert(_bits(value), source, target, mode))
        return _joined(softfloat.to_integer(_bits(value), source, target, mode))
    assert isinstance(target, Format)
    return _joined(softfloat.from_integer(value.view(source), target, mode))


_KINDS: dict[str, Format | Type] = {**_FORMATS, **_INTEGERS}


@scalar(" ".join(f"convert_{source}2{target}" for source in _KINDS for target in _KINDS))
def convert(site: Site, value: Value) -> Value:
    source, target = (_KINDS[kind] for kind in site.name.removeprefix("convert_").split("2"))
    return _finish(site, _convert(value, _mode(site), source, target))


def _guess(table: list[int], index: Value) -> Value:
    return index.ir.vector(U8, table)[(index & 127).to(U32)].to(U64) << SINGLE.precision - 8


def _with_predicate(result: Result, predicate: Value) -> Value:
    return _joined(result) | predicate.to(U128) << 96


@out_of_line
def _prepare_division(n: Value, d: Value, mode: Value, name: str) -> Value:
    """Scale both operands so that no step of the division leaves the normal range.

    The predicate is the power of two by which the last step must scale the quotient back.
    """
    top, bottom = SINGLE.exponent_field(n).signed, SINGLE.exponent_field(d).signed
    quotient = top - bottom + SINGLE.bias
    common = select(top <= SINGLE.precision + 2, 64, select(bottom <= 1, 32, select(bottom > 252, -32, 0)))
    is_tiny, is_huge = quotient <= SINGLE.precision, quotient > 254 - 24
    n_scale = select(is_tiny, 64, select(is_huge, -32, common)).to(S64)
    d_scale = select(is_tiny | is_huge, -n_scale, n_scale)

    def answer(numerator: Value, denominator: Value) -> Value:
        if name != "sfrecipa":
            return numerator if name == "sffixupn" else denominator
        exponent = (2 * SINGLE.bias - 1 - SINGLE.exponent_field(denominator)) & 0xFF
        return (
            denominator & SINGLE.sign
            | exponent << SINGLE.precision
            | _guess(_RECIPROCALS, denominator >> 16)
            | 1
        )

    return_if(n_scale.eq(0) & (top < 255), answer(n, d).to(U128))
    numerator, denominator = (
        softfloat.scaled(n, n_scale, SINGLE, mode),
        softfloat.scaled(d, d_scale, SINGLE, mode),
    )
    bits = answer(numerator.bits, denominator.bits)
    # Where the quotient is zero or infinite, it becomes the numerator, over a denominator of one.
    sign = (n ^ d) & SINGLE.sign
    is_zero = SINGLE.is_zero(n) | SINGLE.is_infinite(d)
    is_infinite = SINGLE.is_infinite(n) | SINGLE.is_zero(d)
    special = select(is_zero, sign, sign | SINGLE.infinity) if name == "sffixupn" else _ONE
    by_zero = raise_if(SINGLE.is_zero(d) & ~SINGLE.is_infinite(n), softfloat.DIVIDE_BY_ZERO)
    result = Result(bits, numerator.flags | denominator.flags).unless(is_zero | is_infinite, special, by_zero)
    result = softfloat.with_nans(result.unless(is_zero & is_infinite, NAN, INVALID), SINGLE, n, d)
    is_ordinary = ~(is_zero | is_infinite | SINGLE.is_nan(n) | SINGLE.is_nan(d))
    return _with_predicate(result, select(is_ordinary, d_scale - n_scale & 0xFF, 0))


@out_of_line
def _prepare_root(value: Value, mode: Value, name: str) -> Value:
    is_tiny = SINGLE.exponent_field(value) <= 24
    bits = softfloat.scaled(value, raise_if(is_tiny, 64), SINGLE, mode).bits
    if name == "sfinvsqrta":
        exponent = SINGLE.bias - 1 - (SINGLE.exponent_field(bits).signed - SINGLE.bias >> 1)
        guess = exponent.unsigned << SINGLE.precision | _guess(_RECIPROCAL_ROOTS, bits >> 17)
        bits = select(SINGLE.is_zero(value), _ONE, guess)
    result = Result(bits, bits.like(0)).unless(value.eq(SINGLE.infinity), SINGLE.sign | SINGLE.infinity)
    result = softfloat.with_nans(result.unless(value > SINGLE.sign, NAN, INVALID), SINGLE, value)
    return _with_predicate(result, select(is_tiny & value.ne(0) & (value < SINGLE.sign), -32 & 0xFF, 0))


@scalar("sfrecipa sffixupn sffixupd sfinvsqrta sffixupr")
def prepare(site: Site, *operands: Value) -> Value | list[Value]:
    helper: Callable[..., Value] = _prepare_division if len(operands) == 2 else _prepare_root
    joined = helper(*map(_bits, operands), _mode(site), site.name)
    bits = _finish(site, joined)
    return bits if "fixup" in site.name else [bits, (joined >> 96).to(U8)]


def _is_denormal(bits: Value) -> Value:
    return DOUBLE.exponent_field(bits).eq(0) & ~DOUBLE.is_zero(bits)


@out_of_line
def _balance(a: Value, b: Value) -> Value:
    def is_large(bits: Value) -> Value:
        return (DOUBLE.exponent_field(bits) >= 512) & (DOUBLE.magnitude(bits) < DOUBLE.infinity)

    scale = select(_is_denormal(a) & is_large(b), 52, select(_is_denormal(b) & is_large(a), -52, 0)).to(S64)
    return_if(scale.eq(0), a)
    return softfloat.scaled(a, scale, DOUBLE, a.like(softfloat.NEAREST)).bits


@scalar("dfmpyfix")
def balance_factors(site: Site, a: Value, b: Value) -> Value:
    """Make a denormal factor normal, at the other's expense."""
    return _balance(a.unsigned, b.unsigned)


def _low_word(bits: Value) -> Value:
    return bits.unsigned & U32.maximum


def _high_word(bits: Value) -> Value:
    """Of the significand, with its leading one."""
    return bits.unsigned.field(32, 20) | 1 << 20


@scalar("dfmpyll")
def multiply_low_words(site: Site, a: Value, b: Value) -> Value:
    product = _low_word(a) * _low_word(b)
    return product >> 32 << 1 | _low_word(product).ne(0).to(U64)


@scalar("dfmpylh")
def multiply_low_by_high(site: Site, a: Value, b: Value) -> Value:
    return _low_word(a) * _high_word(b) << 1


@out_of_line
def _finish_product(a: Value, b: Value, partial: Value, mode: Value) -> Value:
    x, y = unpack(a, DOUBLE), unpack(b, DOUBLE)
    # `partial` counts in units of 2**31 of the significands' product, and this sum in units of 2**43.
    magnitude = (_high_word(a) * _high_word(b) << 21) + sticky_shift(partial, a.like(12))
    result = Exact(x.is_negative ^ y.is_negative, magnitude, x.scale + y.scale + 43).rounded(DOUBLE, mode)
    zero = (a ^ b) & DOUBLE.sign
    tiny = Exact(x.is_negative ^ y.is_negative, a.like(1), x.scale.like(-2000)).rounded(DOUBLE, mode)
    result = result.unless(_is_denormal(a) | _is_denormal(b), *tiny).unless(
        DOUBLE.is_zero(a) | DOUBLE.is_zero(b), zero
    )
    return _joined(softfloat.with_special_factors(result, a, b, DOUBLE))


@scalar("dfmpyhh")
def multiply_high_words(site: Site, a: Value, b: Value) -> Value:
    return _finish(
        site, _finish_product(a.unsigned, b.unsigned, site.take_accumulator().unsigned, _mode(site))
    )
