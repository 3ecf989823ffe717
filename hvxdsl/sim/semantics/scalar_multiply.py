"""Scalar multiplies. The assignment accumulates, saturates and truncates their exact results."""

from __future__ import annotations

from hvxdsl.sim.semantics.helpers import out_of_line
from hvxdsl.sim.semantics.lanes import dot, round_shift, widen
from hvxdsl.sim.semantics.scalar_alu import raw_word
from hvxdsl.sim.semantics.site import Site, scalar
from hvxdsl.sim.semantics.values import S8, S16, S32, S64, S128, U8, U16, U32, U64, Value, concat, interleave


def _scaled(site: Site, product: Value, dropped: int = 0) -> Value:
    """Apply `:<<1`, then drop low bits, with `:rnd` to nearest."""
    count = dropped - site.has("<<1")
    if count <= 0:
        return product << -count
    return round_shift(product, count) if site.has("rnd") else product >> count


def _halves(value: Value) -> Value:
    return value.view(S16).to(S64)


def _pairwise(values: Value) -> Value:
    return values[0::2] + values[1::2]


def _packed(site: Site, words: Value) -> Value:
    """Two word results, or their rounded upper halves if the target is one register."""
    return _scaled(site, words, 16 if site.target_width == 1 else 0)


@scalar("mpyi")
def multiply_low(site: Site, a: Value, b: Value) -> Value:
    return a * b


@scalar("mpy mpyu mpysu")
def multiply(site: Site, a: Value, b: Value) -> Value:
    x = (a.unsigned if site.name == "mpyu" else a).to(S64)
    product = x * (b if site.name == "mpy" else b.unsigned).to(S64)
    if a.type is S16:
        return _scaled(site, product) + 0x8000 * site.has("rnd")
    return product if site.target_width == 2 else _scaled(site, product, b.type.bits)


@scalar("vmpyh vmpyhsu")
def multiply_halves(site: Site, a: Value, b: Value) -> Value:
    return _packed(site, _halves(a) * b.view(S16 if site.name == "vmpyh" else U16).to(S64))


@scalar("vmpyeh")
def multiply_even_halves(site: Site, a: Value, b: Value) -> Value:
    return _scaled(site, (_halves(a) * _halves(b))[0::2])


@scalar("vdmpy")
def multiply_and_add_pairs(site: Site, a: Value, b: Value) -> Value:
    return _packed(site, _pairwise(_halves(a) * _halves(b)))


@scalar("vrmpyh")
def multiply_and_add_up(site: Site, a: Value, b: Value) -> Value:
    return (_halves(a) * _halves(b)).total()


@scalar("vmpyweh vmpywoh vmpyweuh vmpywouh vrmpyweh vrmpywoh")
def multiply_words_by_halves(site: Site, words: Value, halves: Value) -> Value:
    chosen = halves.view(U16 if site.name.endswith("uh") else S16)["wo" in site.name :: 2]
    products = words.view(S32).to(S64) * chosen.to(S64)
    return _scaled(site, products.total()) if site.name.startswith("vr") else _scaled(site, products, 16)


@scalar("vmpybu vmpybsu vdmpybsu vrmpybu vrmpybsu")
def multiply_bytes(site: Site, a: Value, b: Value) -> Value:
    a, b = a.view(S8 if site.name.endswith("su") else U8), b.view(U8)
    if site.name.startswith("vr"):
        return dot(a, b, S32)
    return _pairwise(a.to(S32) * b.to(S32)) if site.name.startswith("vd") else widen(a) * widen(b)


def _complex_product(site: Site, a: Value, b: Value) -> dict[str, Value]:
    """The real ("r") and imaginary ("i") parts. Even lanes are real."""
    other = -b[1::2] if "conjugate" in site.argument(1).suffixes else b[1::2]
    return {"r": a[0::2] * b[0::2] - a[1::2] * other, "i": a[1::2] * b[0::2] + a[0::2] * other}


@scalar("cmpy")
def multiply_complex(site: Site, a: Value, b: Value) -> Value:
    return _packed(site, concat(*_complex_product(site, _halves(a), _halves(b)).values()))


@scalar("cmpyr cmpyi vcmpyr vcmpyi vrcmpyr vrcmpyi")
def multiply_complex_part(site: Site, a: Value, b: Value) -> Value:
    part = _complex_product(site, _halves(a), _halves(b))[site.name[-1]]
    return part.total() if site.name.startswith("vr") else _scaled(site, part)


@scalar("cmpyrwh cmpyiwh")
def multiply_complex_mixed(site: Site, a: Value, b: Value) -> Value:
    return _scaled(site, _complex_product(site, a.view(S32).to(S64), _halves(b))[site.name[4]], 16)


@scalar("cmpyrw cmpyiw")
def multiply_complex_words(site: Site, a: Value, b: Value) -> Value:
    part = _complex_product(site, a.view(S32).to(S128), b.view(S32).to(S128))[site.name[4]]
    return part if site.target_width == 2 else _scaled(site, part, 32)


@scalar("vrcmpys")
def scale_complex_and_add(site: Site, numbers: Value, scales: Value) -> Value:
    products = _halves(numbers) * _halves(raw_word(site, scales)).pick((0, 0, 1, 1))
    return _packed(site, products[:2] + products[2:])


@out_of_line
def _carryless_product(a: Value, b: Value) -> Value:
    product = a.like(0)
    for index in range(a.type.bits // 2):
        product = product ^ (a << index & b.bit(index).mask(a.type.lane))
    return product


@scalar("pmpyw")
def multiply_polynomials(site: Site, a: Value, b: Value) -> Value:
    return _carryless_product(a.unsigned.to(U64), b.unsigned.to(U64))


@scalar("vpmpyh")
def multiply_short_polynomials(site: Site, a: Value, b: Value) -> Value:
    halves = _carryless_product(a.view(U16).to(U32), b.view(U16).to(U32)).view(U16)
    return interleave(halves[:2], halves[2:])
