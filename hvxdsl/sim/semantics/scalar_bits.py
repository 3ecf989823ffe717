"""Scalar shifts and bit fields."""

from __future__ import annotations

from hvxdsl.sim.semantics.lanes import leading_sign_bits, round_shift, shift_either_way, shift_left
from hvxdsl.sim.semantics.scalar_alu import pair
from hvxdsl.sim.semantics.site import INTEGER_LANES, Site, blend, scalar
from hvxdsl.sim.semantics.values import S16, S32, S64, U8, U32, U64, Value, select

_SHIFTS = ("asl", "asr", "lsl", "lsr")


def _low_bits(width: Value) -> Value:
    return shift_left(width.like(1), width) - 1


@scalar(" ".join(f"{name} v{name}h v{name}w" for name in _SHIFTS))
def shift(site: Site, value: Value, count: Value) -> Value:
    """A count in a register is a signed 7-bit number."""
    name = site.name
    if name.startswith("v"):
        name, value = name[1:-1], value.view(INTEGER_LANES[name[-1]])
    if name.startswith("l"):
        value = value.unsigned
    if site.has("sat"):
        value = value.to(S64)
    if site.is_immediate(1):
        count = count.to(value.type.lane)
        if site.has("rnd") or site.has("raw"):
            return round_shift(value >> count, 1)
        return value << count if name.endswith("l") else value >> count
    left = count.sign_extended(7) if name.endswith("l") else -count.sign_extended(7)
    return shift_either_way(value, left.minimum(32) if site.has("sat") else left)


@scalar("vasrhub")
def shift_to_bytes(site: Site, value: Value, count: Value) -> Value:
    shifted = value.view(S16) >> count.to(S16)
    return site.saturate(round_shift(shifted, 1) if site.has("raw") else shifted, U8)


@scalar("rol")
def rotate(site: Site, value: Value, count: Value) -> Value:
    return value.rotate_left(count.to(value.type))


@scalar("addasl")
def add_shifted(site: Site, base: Value, index: Value, count: Value) -> Value:
    return base + (index << count)


@scalar("setbit clrbit togglebit tstbit")
def single_bit(site: Site, value: Value, index: Value) -> Value:
    bit = 1 << index if site.is_immediate(1) else shift_left(value.like(1), index.sign_extended(7))
    if site.name == "tstbit":
        return (value & bit).ne(0)
    return value | bit if site.name == "setbit" else value & ~bit if site.name == "clrbit" else value ^ bit


@scalar("brev")
def reverse(site: Site, value: Value) -> Value:
    return value.reversed_bits()


@scalar("cl0 cl1 ct0 ct1")
def count_run(site: Site, value: Value) -> Value:
    value = ~value if site.name.endswith("1") else value
    return value.leading_zeros() if site.name.startswith("cl") else value.trailing_zeros()


@scalar("clb")
def count_sign_bits(site: Site, value: Value) -> Value:
    return leading_sign_bits(value).to(S32)


@scalar("normamt")
def normalising_shift(site: Site, value: Value) -> Value:
    return select(value.eq(0), 0, leading_sign_bits(value) - 1)


@scalar("popcount")
def count_ones(site: Site, value: Value) -> Value:
    return value.count_ones()


@scalar("parity")
def parity(site: Site, a: Value, b: Value) -> Value:
    return (a & b).count_ones() & 1


@scalar("lfs")
def feedback_shift(site: Site, state: Value, taps: Value) -> Value:
    return state.unsigned >> 1 | parity(site, state, taps) << 63


@scalar("interleave deinterleave")
def shuffle_bits(site: Site, value: Value) -> Value:
    value = value.unsigned
    distances = [16, 8, 4, 2, 1]
    for distance in distances if site.name == "interleave" else reversed(distances):
        second_quarters = sum(1 << bit for bit in range(64) if bit // distance % 4 == 1)
        changed = (value ^ value >> distance) & second_quarters
        value = value ^ changed ^ changed << distance
    return value


@scalar("bitsplit")
def split(site: Site, value: Value, count: Value) -> Value:
    return pair(value.unsigned >> (count & 31), value & _low_bits(count & 31))


@scalar("mask", "R=RR")
def field_mask(site: Site, width: Value, offset: Value) -> Value:
    return _low_bits(width) << offset


def _field(width: Value, offset: Value | None) -> tuple[Value, Value]:
    """A field's width and offset, from two immediates or from one pair."""
    if offset is None:
        return width >> 32 & 63, width.sign_extended(7)
    return width.to(S64), offset.to(S64)


@scalar("extract extractu")
def extract(site: Site, value: Value, width: Value, offset: Value | None = None) -> Value:
    width, offset = _field(width, offset)
    field = shift_either_way(value.unsigned.to(U64), -offset) & _low_bits(width)
    if site.name == "extractu":
        return field
    sign = (1 << width.unsigned) >> 1
    return (field ^ sign) - sign


@scalar("insert")
def insert(site: Site, value: Value, width: Value, offset: Value | None = None) -> Value:
    width, offset = _field(width, offset)
    mask = _low_bits(width) << (offset & 63)
    return select(offset < 0, 0, blend(mask, value.to(U64) << (offset & 63), site.old_target().to(U64)))


@scalar("tableidxb tableidxh tableidxw tableidxd")
def table_index(site: Site, value: Value, width: Value, offset: Value) -> Value:
    scale = "bhwd".index(site.name[-1])
    field = shift_either_way(value.unsigned.to(U64), -(offset + scale)).to(U32)
    return blend(_low_bits(width) << scale, field << scale, site.old_target())


@scalar("valignb")
def align_bytes(site: Site, high: Value, low: Value, count: Value) -> Value:
    bits = (count & 7).to(U64) * 8
    return low.unsigned >> bits | shift_left(high, 64 - bits)


@scalar("vspliceb")
def splice_bytes(site: Site, low: Value, high: Value, count: Value) -> Value:
    bits = (count & 7).to(U64) * 8
    return high << bits | low & _low_bits(bits)
