"""Scalar arithmetic, logic, comparisons and predicates."""

from __future__ import annotations

from hvxdsl.sim.semantics.lanes import round_shift, widen
from hvxdsl.sim.semantics.site import COMBINE, INTEGER_LANES, Site, blend, flag, scalar
from hvxdsl.sim.semantics.values import (
    S8,
    S16,
    S32,
    S64,
    U8,
    U16,
    U32,
    U64,
    U128,
    Value,
    concat,
    select,
)

_OPERATORS = {"add": "+", "sub": "-", "and": "&", "or": "|", "xor": "^"}
_EACH_BYTE = 0x0101_0101_0101_0101


def pair(high: Value, low: Value) -> Value:
    return high.unsigned.to(U64) << 32 | low.unsigned.to(U64)


def raw_word(site: Site, value: Value) -> Value:
    """The word of a pair that `:raw:hi` or `:raw:lo` picks."""
    return value.view(S32)[site.has("hi")]


@scalar("copy")
def copy(site: Site, value: Value) -> Value:
    return value.to(U8) if site.statement.targets[0].name.startswith("P") else value


@scalar("add sub")
def add(site: Site, a: Value, b: Value) -> Value:
    operate = COMBINE[_OPERATORS[site.name]]
    if site.has("raw"):
        return raw_word(site, a).to(S64) + b
    result = site.saturate(operate(widen(a), widen(b)), a.type) if site.has("sat") else operate(a, b)
    return result.to(S32) << 16 if site.has("<<16") else result


@scalar("add sub", "D=DDP")
def add_with_carry(site: Site, a: Value, b: Value, carry: Value) -> Value:
    total = a.unsigned.to(U128) + (b if site.name == "add" else ~b).unsigned.to(U128) + (carry & 1).to(U128)
    site.write(site.argument(2), flag(total.bit(64)))
    return total.to(U64)


@scalar("and or xor")
def logic(site: Site, a: Value, b: Value) -> Value:
    return COMBINE[_OPERATORS[site.name]](a, b)


@scalar("not")
def invert(site: Site, value: Value) -> Value:
    return ~value


@scalar("neg abs")
def change_sign(site: Site, value: Value) -> Value:
    value = widen(value) if site.has("sat") else value
    return -value if site.name == "neg" else abs(value)


@scalar("min minu max maxu")
def extreme(site: Site, a: Value, b: Value) -> Value:
    a = a.unsigned if site.name.endswith("u") else a
    return a.minimum(b) if site.name.startswith("min") else a.maximum(b)


@scalar("aslh asrh")
def shift_by_half(site: Site, value: Value) -> Value:
    return value << 16 if site.name == "aslh" else value >> 16


@scalar("sxtb sxth sxtw zxtb zxth")
def extend(site: Site, value: Value) -> Value:
    return value.to(INTEGER_LANES[site.name.replace("sxt", "").replace("zxt", "u")])


@scalar("sat satb sath satub satuh")
def saturate(site: Site, value: Value) -> Value:
    return site.saturate(value, INTEGER_LANES[site.name[3:] or "w"])


@scalar("combine")
def combine(site: Site, high: Value, low: Value) -> Value:
    return pair(high, low) if high.type is S32 else high.to(U32) << 16 | low.unsigned.to(U32)


@scalar("swiz")
def swap_bytes(site: Site, value: Value) -> Value:
    return value.reversed_bytes()


@scalar("round", "R=D")
def round_pair(site: Site, value: Value) -> Value:
    return round_shift(value, 32)


@scalar("round")
def round_word(site: Site, value: Value, count: Value) -> Value:
    count = count & 31
    if not site.has("sat"):
        return round_shift(value, count)
    return site.saturate(value.to(S64) + (1 << count.to(S64) >> 1), S32) >> count


@scalar("cround")
def round_to_even(site: Site, value: Value, count: Value) -> Value:
    count = count.to(value.type) & value.type.bits - 1
    below = value & (1 << count) - 1
    is_tie = count.ne(0) & below.eq((1 << count.unsigned) >> 1)
    rounded = round_shift(value, count)
    return select(is_tie, rounded & ~1, rounded)


@scalar("clip vclip")
def clip(site: Site, value: Value, bits: Value) -> Value:
    return value.view(S32).minimum((1 << bits) - 1).maximum(-1 << bits)


@scalar("modwrap")
def wrap(site: Site, value: Value, modulus: Value) -> Value:
    return select(value < 0, value + modulus, select(value.unsigned >= modulus, value - modulus, value))


@scalar("mux")
def multiplex(site: Site, predicate: Value, a: Value, b: Value) -> Value:
    return select(predicate.bit(0), a, b)


@scalar("mask", "D=P")
def byte_mask(site: Site, predicate: Value) -> Value:
    """Bit n goes to byte n, and then fills it."""
    spread = predicate.to(U64) * _EACH_BYTE & 0x8040_2010_0804_0201
    return (spread + 0x7F * _EACH_BYTE >> 7 & _EACH_BYTE) * 0xFF


@scalar("vmux")
def multiplex_bytes(site: Site, predicate: Value, a: Value, b: Value) -> Value:
    return blend(byte_mask(site, predicate), a, b)


def relate(name: str, a: Value, b: Value) -> Value:
    """The relation that ends a mnemonic: eq, gt or gtu."""
    if name.endswith("eq"):
        return a.eq(b)
    return a.unsigned > b if name.endswith("gtu") else a > b


@scalar("cmp.eq cmp.gt cmp.gtu")
def compare(site: Site, a: Value, b: Value) -> Value:
    return relate(site.name, a, b)


_NARROW = {"cmpb.eq": U8, "cmpb.gt": S8, "cmpb.gtu": U8, "cmph.eq": S16, "cmph.gt": S16, "cmph.gtu": U16}


@scalar(" ".join(_NARROW))
def compare_narrow(site: Site, a: Value, b: Value) -> Value:
    """An immediate is compared whole, as it may be extended."""
    lane = _NARROW[site.name]
    return relate(site.name, a.to(lane).to(S32), b if site.is_immediate(1) else b.to(lane).to(S32))


@scalar("bitsclr bitsset")
def test_bits(site: Site, value: Value, bits: Value) -> Value:
    return (value & bits).eq(bits if site.name == "bitsset" else 0)


@scalar("boundscheck")
def check_bounds(site: Site, values: Value, bounds: Value) -> Value:
    value, limits = raw_word(site, values).unsigned, bounds.view(U32)
    return (value >= limits[0]) & (value < limits[1])


@scalar("tlbmatch")
def match_page(site: Site, entry: Value, address: Value) -> Value:
    words = entry.view(U32)
    size = words[0].trailing_zeros().minimum(6)
    return words[1].bit(31) & ((words[1] ^ address) & 0x07FF_FFFF & (-1 << 2 * size)).eq(0)


@scalar("any8")
def any_bit(site: Site, predicate: Value) -> Value:
    return predicate.any()


@scalar("all8")
def all_bits(site: Site, predicate: Value) -> Value:
    return predicate.eq(0xFF)


@scalar("fastcorner9")
def nine_in_a_row(site: Site, high: Value, low: Value) -> Value:
    ring = concat(low, high).view(U16)
    run = ring
    for step in range(1, 9):
        run = run & ring.rotate_left(step)
    return run.ne(0)


@scalar("vitpack")
def interleave_predicates(site: Site, even: Value, odd: Value) -> Value:
    return even & 0x55 | odd & 0xAA
