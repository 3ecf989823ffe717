"""HVX integer multiplies and the other sliding sums."""

from __future__ import annotations

from collections.abc import Callable

from hvxdsl.sim.semantics import host_cpu
from hvxdsl.sim.semantics.lanes import add_up, dot, even_odd, join, parts, round_shift, widen
from hvxdsl.sim.semantics.site import Pair, Site, vector
from hvxdsl.sim.semantics.values import S16, S32, S64, U8, U32, Value, select

_Term = Callable[[Value, Value], Value]


def _spread(factor: Value, like: Value) -> Value:
    """A scalar's lanes repeated along a vector, and widened to its lanes. A vector stays as it is."""
    if factor.type.size == like.type.size:
        return factor
    if factor.type.bits < like.type.bits:
        factor = factor.to(like.type.lane).signed
    return factor.splat(like.type.lanes)


def _term(site: Site) -> _Term:
    return (lambda a, b: abs(a - b)) if site.name.endswith("sad") else Value.__mul__


def _exact(site: Site, value: Value) -> Value:
    """Wide enough to be summed before saturation."""
    return value.to(S64) if site.has("sat") else value


@vector("vmpy", "W=VV W=VR")
def multiply_widening(site: Site, a: Value, b: Value) -> Pair:
    return Pair(*(_exact(site, x * y) for x, y in zip(even_odd(a), even_odd(_spread(b, a)), strict=True)))


@vector("vmpy", "V=VV V=VR")
def multiply_high(site: Site, a: Value, b: Value) -> Value:
    product = widen(a) * widen(_spread(b, a))
    if site.has(">>16"):
        return product >> 16
    return (product + 0x4000 * site.has("rnd")) >> 15


@vector("vmpyi")
def multiply_low(site: Site, a: Value, b: Value) -> Value:
    return a * _spread(b, a)


@vector("vmpyie vmpyio")
def multiply_low_by_half(site: Site, words: Value, halves: Value) -> Value:
    return words * even_odd(halves)[site.name == "vmpyio"]


@vector("vmpyieo")
def multiply_crossed_halves(site: Site, a: Value, b: Value) -> Value:
    return even_odd(a)[0] * even_odd(b)[1] << 16


@vector("vmpye", "V=VR")
def multiply_even_halves(site: Site, a: Value, b: Value) -> Value:
    return even_odd(a)[0] * b[0].to(U32)


@vector("vmpye")
def multiply_by_even_half(site: Site, words: Value, halves: Value) -> Value | Pair:
    factor = even_odd(halves)[0]
    low = words.field(0, 16).unsigned * factor
    high = (words >> 16) * factor + (low >> 16)
    return high if site.target_width == 1 else Pair(low << 16, high)


@vector("vmpyo")
def multiply_by_odd_half(site: Site, words: Value, halves: Value) -> Value | Pair:
    """With `vmpye` before it, this completes a product of two words."""
    product = words.to(S64) * even_odd(halves)[1].to(S64)
    old = site.take_accumulator()
    if isinstance(old, Pair):
        product = product + old.hi.signed.to(S64)
        return Pair(join(old.lo >> 16, product.to(U32)), (product >> 16).to(S32))
    if old is not None:
        product = product + old.to(S64)
    return round_shift(product, 15) if site.has("rnd") else product >> 15


@vector("vdmpy vrmpy", "V=VV V=VR")
def dot_product(site: Site, a: Value, b: Value) -> Value:
    b = _spread(b, a)
    if site.has("sat"):
        return add_up(list(multiply_widening(site, a, b)))
    if a.type.bits == b.type.bits == 8 and site.target_lane.bits == 32 and host_cpu.has_x86_vectors():
        return add_up([*map(host_cpu.multiply_pairs, even_odd(a), even_odd(b))]).view(site.target_lane)
    return dot(a, b, site.target_lane)


@vector("vrmpy", "W=VD")
def two_dot_products(site: Site, values: Value, factors: Value) -> Pair:
    return Pair(*(dot_product(site, values, word) for word in (factors[:4], factors[4:])))


@vector("vdmpy", "V=WR V=WRR")
def straddling_dot_product(site: Site, values: Pair, factors: Value, _one: Value | None = None) -> Value:
    first, second = even_odd(_spread(factors, values.lo))
    return _exact(site, even_odd(values.lo)[1] * first) + _exact(site, even_odd(values.hi)[0] * second)


@vector("vdmpy vdsad vtmpy", "W=WR")
def sliding_sum(site: Site, values: Pair, factors: Value) -> Pair:
    """Two taps at two positions. `vtmpy` has a third tap, whose factor is one."""
    term = _term(site)
    first, second = even_odd(_spread(factors, values.lo))
    window = even_odd(values.lo) + even_odd(values.hi)
    sums = [term(window[start], first) + term(window[start + 1], second) for start in (0, 1)]
    return Pair(sums[0] + window[2], sums[1] + window[3]) if site.name == "vtmpy" else Pair(*sums)


@vector("vrmpy vrsad", "W=WRR")
def sliding_sum_of_four(site: Site, values: Pair, factors: Value, _start: Value) -> Pair:
    term, start = _term(site), site.constant(2)
    window = parts(values.lo, S32) + parts(values.hi, S32)
    taps = [factors[index].to(S32) for index in range(4)]
    return Pair(
        *(add_up([term(window[at + tap], taps[tap]) for tap in range(4)]) for at in (start, start + 2))
    )


@vector("vmpa", "W=WR W=WW")
def multiply_add(site: Site, values: Pair, factors: Value | Pair) -> Pair:
    low, high = even_odd(values.lo), even_odd(values.hi)
    if isinstance(factors, Pair):
        first, second = even_odd(factors.lo), even_odd(factors.hi)
    else:
        first, second = ([factors[index + step].to(low[0].type.lane) for step in (0, 2)] for index in (0, 1))
    return Pair(*(low[side] * first[side] + high[side] * second[side] for side in (0, 1)))


@vector("vlut4")
def by_top_bits(site: Site, values: Value, table: Value) -> Value:
    entries = [table[index].splat(values.type.lanes) for index in range(4)]
    is_odd = values.bit(14)
    return select(
        values.bit(15), select(is_odd, entries[3], entries[2]), select(is_odd, entries[1], entries[0])
    )


@vector("vmpa vmps", "V=VVD")
def polynomial_step(site: Site, old: Value, values: Value, table: Value) -> Value:
    product = old.to(S64) * values.to(S64) << (values.type.lane is S16)
    coefficient = by_top_bits(site, values, table).to(S64) << 15
    return (product + coefficient if site.name == "vmpa" else product - coefficient) >> 16


@vector("v6mpy")
def six_tap_filter(site: Site, pixels: Pair, factors: Pair, _phase: Value) -> Pair:
    """Two lines of three pixels against two lines of 10-bit coefficients. The phase moves the window."""
    phase = site.constant(2)
    low, high = (parts(half.view(U8), S32) for half in pixels)
    coefficients = [
        [(word.field(8 * tap, 8) | word.field(24 + 2 * tap, 2) << 8).sign_extended(10) for tap in range(3)]
        for word in (half.view(U32) for half in factors)
    ]
    # Each word is a 2 x 2 block of pixels. The pair's words lie side by side, or one above the other.
    along, across = (1, 2) if site.has("h") else (2, 1)
    lines = [
        [word[line * along + step * across] for word in (low, high) for step in (0, 1)] for line in (0, 1)
    ]

    def filtered(line: int, row: int) -> Value:
        taps = coefficients[row][::-1] if site.has("h") else coefficients[row]
        return add_up([lines[line][index + (phase < 2)] * tap for index, tap in enumerate(taps)])

    both = filtered(0, 0) + filtered(1, 1)
    return Pair(filtered(0, 1), both) if phase % 2 == 0 else Pair(both, filtered(1, 0))
