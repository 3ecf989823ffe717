"""HVX integer arithmetic, logic, comparisons, shifts and narrowing."""

from __future__ import annotations

from hvxdsl.sim.semantics.helpers import out_of_line
from hvxdsl.sim.semantics.lanes import (
    absolute_difference,
    average,
    even_odd,
    join,
    leading_sign_bits,
    round_shift,
    shift_either_way,
    widen,
)
from hvxdsl.sim.semantics.site import COMBINE, Pair, Site, blend, vector
from hvxdsl.sim.semantics.values import S32, S64, U8, U32, U64, Type, Value, interleave, select, unsigned


@vector("copy vfmv")
def copy(site: Site, value: Value) -> Value:
    return value


@vector("vcombine")
def combine(site: Site, high: Value, low: Value) -> Pair:
    return Pair(low, high)


@vector("vadd vsub", "V=VV")
def add(site: Site, a: Value, b: Value) -> Value:
    is_add = site.name == "vadd"
    if not site.has("sat"):
        return a + b if is_add else a - b
    if a.type is b.type:
        return a.saturating_add(b) if is_add else a.saturating_sub(b)
    return widen(a) + widen(b) if is_add else widen(a) - widen(b)


@vector("vadd vsub", "W=WW")
def add_pairs(site: Site, a: Pair, b: Pair) -> Pair:
    return Pair(add(site, a.lo, b.lo), add(site, a.hi, b.hi))


@vector("vadd vsub", "W=VV")
def add_widening(site: Site, a: Value, b: Value) -> Pair:
    return add_pairs(site, Pair(*even_odd(a)), Pair(*even_odd(b)))


@vector("vadd vsub", "V=VVQ VQ=VV")
def add_with_carry(site: Site, a: Value, b: Value, carries: Value | None = None) -> Value | list[Value]:
    is_subtraction = site.name == "vsub"
    carry = a.like(is_subtraction) if carries is None else carries & 1
    b = ~b if is_subtraction else b
    if site.has("sat"):
        return a.to(S64) + b.to(S64) + carry.to(S64)
    total = a + b + carry
    carried = (a & b | (a | b) & ~total) >> 31
    if carries is None:
        return [total, carried]
    site.write(site.argument(2), carried)
    return total


@vector("vavg")
def mean(site: Site, a: Value, b: Value) -> Value:
    return average(a, b, site.has("rnd"))


@vector("vnavg")
def half_difference(site: Site, a: Value, b: Value) -> Value:
    return ((a ^ b) >> 1) - (~a & b)


@vector("vabs")
def absolute(site: Site, value: Value) -> Value:
    return abs(value).unsigned.minimum(value.type.maximum) if site.has("sat") else abs(value)


@vector("vabsdiff")
def difference(site: Site, a: Value, b: Value) -> Value:
    return absolute_difference(a, b)


@vector("vmin vmax")
def extreme(site: Site, a: Value, b: Value) -> Value:
    return a.minimum(b) if site.name == "vmin" else a.maximum(b)


@vector("vand vor vxor and or xor")
def logic(site: Site, a: Value, b: Value) -> Value:
    return COMBINE[{"and": "&", "or": "|", "xor": "^"}[site.name.lstrip("v")]](a, b)


@vector("vand", "Q=VR")
def test_bits(site: Site, value: Value, bits: Value) -> Value:
    return (value & bits).view(U8).ne(0)


@vector("vnot not")
def invert(site: Site, value: Value) -> Value:
    return ~value


@vector("vcmp.eq vcmp.gt")
def compare(site: Site, a: Value, b: Value) -> Value:
    return a.eq(b) if site.name == "vcmp.eq" else a > b


@vector("vmux")
def multiplex(site: Site, mask: Value, a: Value, b: Value) -> Value:
    return blend(mask, a, b)


@vector("vswap")
def swap(site: Site, mask: Value, a: Value, b: Value) -> Pair:
    return Pair(blend(mask, a, b), blend(mask, b, a))


@vector("vsetq vsetq2")
def first_bytes(site: Site, count: Value) -> Value:
    """A multiple of 128 means no bytes to `vsetq`, and all of them to `vsetq2`."""
    positions = site.ir.vector(U8, range(128))
    return positions < (count & 127).to(U8) if site.name == "vsetq" else positions <= (count - 1 & 127).to(U8)


@out_of_line
def _running_count(mask: Value, lane: Type) -> Value:
    counts = mask.view(U8) & 1
    for distance in (1, 2, 4, 8, 16, 32, 64):
        counts = counts + counts.like(0).pick(range(128 - distance, 256 - distance), counts)
    return counts.view(lane) >> lane.bits - 8


@vector("prefixsum")
def prefix_sum(site: Site, mask: Value) -> Value:
    return _running_count(mask, unsigned(site.target_lane.bits))


@vector("vsplat")
def splat(site: Site, value: Value) -> Value:
    return value.to(site.target_lane).splat(128 // site.target_lane.size)


@vector("vinsert")
def insert(site: Site, value: Value) -> Value:
    old: Value = site.old_target()
    return old.with_lane(0, value)


@vector("vextract")
def extract(site: Site, words: Value, offset: Value) -> Value:
    return words[offset.field(2, 5)]


@vector("vcl0")
def leading_zeros(site: Site, value: Value) -> Value:
    return value.leading_zeros()


@vector("vclb vnormamt")
def sign_bits(site: Site, value: Value) -> Value:
    return leading_sign_bits(value) - (site.name == "vnormamt")


@vector("vpopcount")
def count_ones(site: Site, value: Value) -> Value:
    return value.count_ones()


@vector("vasl vasr vlsr", "V=VR")
def shift(site: Site, value: Value, count: Value) -> Value:
    count = count.to(value.type.lane) & value.type.bits - 1
    return value << count if site.name == "vasl" else value >> count


@vector("vasl vasr vlsr", "V=VV")
def shift_each(site: Site, value: Value, counts: Value) -> Value:
    counts = counts.sign_extended(value.type.bits.bit_length())
    value = value.unsigned if site.name == "vlsr" else value
    return shift_either_way(value, counts if site.name == "vasl" else -counts)


@vector("vrotr")
def rotate(site: Site, value: Value, counts: Value) -> Value:
    return value.rotate_left(-counts)


@vector("vasrinto")
def shift_into(site: Site, value: Value, counts: Value) -> Pair:
    """Shift each word from the top of a double word, over what the low half of the target held."""
    left = -counts.sign_extended(7).to(S64)
    old = site.old_target().lo.unsigned.to(U64)
    kept = (old << 32 | old) & shift_either_way(old.like(U32.maximum), left)
    result = shift_either_way(value.to(S64) << 32, left) | kept
    return Pair(result.to(U32), (result >> 32).to(U32))


def _narrow(site: Site, value: Value, count: Value | int, rounds: bool, saturates: bool) -> Value:
    """In the wide lanes still."""
    value = round_shift(value, count) if rounds else value >> count
    return value.clamp(site.target_lane.minimum, site.target_lane.maximum) if saturates else value


@vector("vasr", "V=VVR")
def shift_narrowing(site: Site, odd: Value, even: Value, count: Value) -> Value:
    count = count.to(odd.type.lane) & site.target_lane.bits - 1
    return join(*(_narrow(site, value, count, site.has("rnd"), site.has("sat")) for value in (even, odd)))


@vector("vasr", "V=WV")
def shift_each_narrowing(site: Site, values: Pair, counts: Value) -> Value:
    both = zip(values, even_odd(counts & counts.type.bits - 1), strict=True)
    return join(*(_narrow(site, value, count, site.has("rnd"), True) for value, count in both))


@vector("vround vsat")
def round_narrowing(site: Site, odd: Value, even: Value) -> Value:
    count = site.target_lane.bits if site.name == "vround" else 0
    return join(*(_narrow(site, value, count, count > 0, True) for value in (even, odd)))


@vector("vsatdw")
def saturate_double_words(site: Site, high: Value, low: Value) -> Value:
    return select(high.eq(low >> 31), low, high >> 31 ^ S32.maximum)


@vector("vsxt vzxt")
def extend(site: Site, value: Value) -> Pair:
    return Pair(*even_odd(value))


@vector("vunpack vunpacko")
def unpack(site: Site, value: Value) -> Pair:
    half = value.type.lanes // 2
    if site.name == "vunpack":
        return Pair(widen(value[:half]), widen(value[half:]))
    return Pair(*(interleave(part.like(0), part) for part in (value[:half], value[half:])))
