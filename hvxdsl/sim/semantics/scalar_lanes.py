"""The scalar core's own SIMD: bytes, halves and words within a register or a pair."""

from __future__ import annotations

from hvxdsl.sim.semantics.lanes import absolute_difference, add_up, parts, round_shift, widen
from hvxdsl.sim.semantics.scalar_alu import pair, relate
from hvxdsl.sim.semantics.site import INTEGER_LANES, Site, scalar
from hvxdsl.sim.semantics.values import (
    BOOL,
    S8,
    S16,
    S32,
    S64,
    U8,
    U16,
    U32,
    Type,
    Value,
    concat,
    interleave,
    select,
    unsigned,
)


def _typed(*stems: str) -> str:
    """Each stem with every lane suffix."""
    return " ".join(stem + suffix for stem in stems for suffix in INTEGER_LANES)


def _lane(name: str) -> Type:
    return INTEGER_LANES.get(name[-2:]) or INTEGER_LANES[name[-1]]


@scalar(_typed("vadd", "vsub"))
def add(site: Site, a: Value, b: Value) -> Value:
    lane = _lane(site.name)
    a, b = widen(a.view(lane)), widen(b.view(lane))
    exact = a + b if site.name.startswith("vadd") else a - b
    return site.saturate(exact, lane) if site.has("sat") else exact


@scalar("vaddhub")
def add_to_bytes(site: Site, a: Value, b: Value) -> Value:
    return site.saturate(widen(a.view(S16)) + widen(b.view(S16)), U8)


@scalar(_typed("vavg", "vnavg"))
def average(site: Site, a: Value, b: Value) -> Value:
    a, b = (widen(value.view(_lane(site.name))) for value in (a, b))
    twice = a + b if site.name.startswith("vavg") else a - b
    if site.has("crnd"):
        return (twice + (twice >> 1 & 1)) >> 1
    return (twice + site.has("rnd")) >> 1


@scalar(_typed("vmin", "vmax"))
def extreme(site: Site, a: Value, b: Value) -> Value:
    a, b = (value.view(_lane(site.name)) for value in (a, b))
    return a.minimum(b) if site.name.startswith("vmin") else a.maximum(b)


@scalar("vminub", "DP=DD")
def minimum_and_choice(site: Site, a: Value, b: Value) -> list[Value]:
    return [extreme(site, a, b), a.view(U8) > b.view(U8)]


@scalar(_typed("vrmin", "vrmax"))
def running_extreme(site: Site, values: Value, address: Value) -> Value:
    lane = _lane(site.name)
    state, values = site.old_target(), values.view(lane)
    best, where = state.to(lane), state.view(S32)[1]
    for index in range(values.type.lanes):
        value = values[index]
        better = value < best if site.name.startswith("vrmin") else value > best
        best, where = select(better, value, best), select(better, address | index * lane.size, where)
    return pair(where, best.to(S32))


@scalar("vacsh")
def add_compare_select(site: Site, metrics: Value, costs: Value) -> list[Value]:
    costs = widen(costs.view(S16))
    kept, other = widen(site.old_target().view(S16)) + costs, widen(metrics.view(S16)) - costs
    return [site.saturate(kept.maximum(other), S16), kept > other]


@scalar("vabsh vabsw")
def absolute(site: Site, value: Value) -> Value:
    return abs(widen(value.view(_lane(site.name))))


@scalar(_typed("vabsdiff"))
def difference(site: Site, a: Value, b: Value) -> Value:
    return absolute_difference(a.view(_lane(site.name)), b.view(_lane(site.name)))


@scalar("vraddub")
def add_bytes_up(site: Site, a: Value, b: Value) -> Value:
    return add_up(parts(a.view(U8), U32) + parts(b.view(U8), U32))


@scalar("vrsadub")
def add_differences_up(site: Site, a: Value, b: Value) -> Value:
    return add_up(parts(absolute_difference(a.view(U8), b.view(U8)), U32))


@scalar("vraddh vradduh")
def add_halves_up(site: Site, a: Value, b: Value) -> Value:
    lane = _lane(site.name)
    return (widen(a.view(lane)) + widen(b.view(lane))).total()


@scalar(" ".join(f"vcmp{lane}.{relation}" for lane in "bhw" for relation in ("eq", "gt", "gtu")))
def compare(site: Site, a: Value, b: Value) -> Value:
    lane = INTEGER_LANES[site.name[4]]
    return relate(site.name, a.view(lane), b.to(lane) if site.is_immediate(1) else b.view(lane))


def _negate_where(condition: Value, value: Value) -> Value:
    value = widen(value)
    return select(condition, -value, value)


@scalar("vconj")
def conjugate(site: Site, value: Value) -> Value:
    return _negate_where(site.ir.vector(BOOL, (0, 1, 0, 1)), value.view(S16))


@scalar("vcnegh vrcnegh")
def negate_chosen(site: Site, value: Value, choice: Value) -> Value:
    result = _negate_where(choice.view(BOOL)[:4], value.view(S16))
    return site.saturate(result, S16) if site.name == "vcnegh" else result.total()


def _quarter_turns(numbers: Value, control: Value) -> tuple[Value, Value]:
    """Multiply each complex number by 1, -j, j or -1, as its two bits of `control` say."""
    bits = control.view(BOOL)[: numbers.type.lanes]
    low, high = bits[0::2], bits[1::2]
    real, imaginary = numbers[0::2], numbers[1::2]
    real, imaginary = select(low ^ high, imaginary, real), select(low ^ high, real, imaginary)
    return _negate_where(high, real), _negate_where(low, imaginary)


@scalar("vcrotate")
def rotate(site: Site, value: Value, control: Value) -> Value:
    return site.saturate(interleave(*_quarter_turns(value.view(S16), control)), S16)


@scalar("vrcrotate")
def rotate_and_add_up(site: Site, value: Value, controls: Value, byte: Value) -> Value:
    return concat(*(part.total() for part in _quarter_turns(value.view(S8), controls >> byte * 8)))


@scalar("vxaddsubh vxaddsubw vxsubaddh vxsubaddw")
def cross_add(site: Site, a: Value, b: Value) -> Value:
    a, b = (value.view(_lane(site.name)) for value in (a, b))
    indices = range(a.type.lanes)
    subtracted = site.ir.vector(BOOL, (index % 2 == site.name.startswith("vxadd") for index in indices))
    exact = widen(a) + _negate_where(subtracted, b.pick([index ^ 1 for index in indices]))
    return round_shift(exact, 1) if site.has("rnd") else exact


@scalar("vrndwh")
def round_to_halves(site: Site, value: Value) -> Value:
    return round_shift(value.view(S32), 16)


@scalar("vsathb vsathub vsatwh vsatwuh")
def saturate(site: Site, value: Value) -> Value:
    narrow = site.saturate(value.view(INTEGER_LANES[site.name[4]]), INTEGER_LANES[site.name[5:]])
    return narrow if value.type is S64 else narrow.view(U16)


@scalar("vsxtbh vsxthw vzxtbh vzxthw")
def extend(site: Site, value: Value) -> Value:
    lanes = value.view(INTEGER_LANES[site.name[4]])
    return lanes if site.name.startswith("vs") else lanes.unsigned


@scalar("vsplatb vsplath")
def splat(site: Site, value: Value) -> Value:
    lane = _lane(site.name)
    return value.to(lane).splat(4 * site.target_width // lane.size)


@scalar("vtrunehb vtrunohb vtrunewh vtrunowh")
def truncate(site: Site, *high_to_low: Value) -> Value:
    lanes = concat(*reversed(high_to_low)).view(_lane(site.name))
    return lanes[site.name[5] == "o" :: 2]


@scalar("shuffeb shuffob shuffeh shuffoh")
def shuffle(site: Site, odd: Value, even: Value) -> Value:
    lane, first = unsigned(_lane(site.name).bits), site.name[5] == "o"
    return interleave(even.view(lane)[first::2], odd.view(lane)[first::2])


@scalar("packhl")
def pack_halves(site: Site, odd: Value, even: Value) -> Value:
    return interleave(even.view(U16), odd.view(U16))
