"""HVX permutes and table lookups. Those steered at run time are out of line."""

from __future__ import annotations

from hvxdsl.sim.semantics import host_cpu
from hvxdsl.sim.semantics.helpers import out_of_line
from hvxdsl.sim.semantics.lanes import even_odd, join
from hvxdsl.sim.semantics.site import Pair, Site, vector
from hvxdsl.sim.semantics.values import U8, U16, U32, Type, Value, concat, interleave, select

_BYTES = range(128)
_DISTANCES = (1, 2, 4, 8, 16, 32, 64)


@out_of_line
def _window(low: Value, high: Value, start: Value) -> Value:
    """128 of the 256 bytes. Going through memory is the one way that is quick on every host."""
    ir, buffer = low.ir, "%" + low.ir.fresh()
    ir.lines.append(f"{buffer} = alloca [256 x i8], align 64")

    def at(offset: Value) -> str:
        return ir.emit(U32, f"getelementptr i8, ptr {buffer}, {offset}").ref

    for offset, half in ((0, low), (128, high)):
        ir.lines.append(f"store {half}, ptr {at(start.like(offset))}, align 64")
    return ir.emit(low.type, f"load {low.type.ir}, ptr {at(start)}, align 1")


@vector("valign vlalign")
def align(site: Site, high: Value, low: Value, count: Value) -> Value:
    if site.is_immediate(2):
        start = site.constant(2) if site.name == "valign" else 128 - site.constant(2)
        return low.view(U8).pick(range(start, start + 128), high.view(U8))
    return _window(low, high, count & 127 if site.name == "valign" else 128 - (count & 127))


@vector("vror")
def rotate(site: Site, value: Value, count: Value) -> Value:
    return _window(value, value, count & 127)


@vector("vshuffe vshuffo vshuffoe")
def shuffle_alternate(site: Site, odd: Value, even: Value) -> Value | Pair:
    sides = zip(even_odd(even.view(site.target_lane)), even_odd(odd.view(site.target_lane)), strict=True)
    both = Pair(*(join(*side) for side in sides))
    return both if site.name == "vshuffoe" else both[site.name == "vshuffo"]


@vector("vpacke vpacko vpack")
def pack(site: Site, high: Value, low: Value) -> Value:
    lane = site.target_lane
    if site.name == "vpack":
        return concat(low.saturate(lane), high.saturate(lane))
    return low.view(lane).pick(range(site.name == "vpacko", 256 // lane.size, 2), high.view(lane))


@vector("vdeale")
def deal_even(site: Site, high: Value, low: Value) -> Value:
    return low.pick([start + index for start in (0, 2, 128, 130) for index in _BYTES[::4]], high)


@vector("vdeal", "V=V")
def deal(site: Site, value: Value) -> Value:
    lanes = range(value.type.lanes)
    return value.pick([*lanes[0::2], *lanes[1::2]])


@vector("vshuff", "V=V")
def shuffle(site: Site, value: Value) -> Value:
    half = value.type.lanes // 2
    return interleave(value[:half], value[half:])


@out_of_line
def _transpose(low: Value, high: Value, steps: Value, ascending: bool) -> Value:
    """Each bit of `steps` exchanges that bit of a byte's position with the choice of vector."""
    low, high = low.view(U8), high.view(U8)
    for distance in _DISTANCES if ascending else reversed(_DISTANCES):
        chosen = (steps & distance).ne(0)
        lower = low.pick([128 + index - distance if index & distance else index for index in _BYTES], high)
        upper = low.pick([128 + index if index & distance else index + distance for index in _BYTES], high)
        low, high = select(chosen, lower, low), select(chosen, upper, high)
    return concat(low.view(U32), high.view(U32))


@vector("vshuff vdeal", "W=VVR =VVR")
def transpose(site: Site, high: Value, low: Value, steps: Value) -> Pair | None:
    both = _transpose(low, high, steps, site.name == "vshuff")
    if site.statement.targets:
        return Pair(both[:32], both[32:])
    site.write(site.argument(1), both[:32])
    site.write(site.argument(0), both[32:])
    return None


@out_of_line
def _butterfly(value: Value, controls: Value, ascending: bool) -> Value:
    value, controls = value.view(U8), controls.view(U8)
    for distance in _DISTANCES if ascending else reversed(_DISTANCES):
        value = select((controls & distance).ne(0), value.pick([index ^ distance for index in _BYTES]), value)
    return value.view(U32)


@vector("vdelta vrdelta")
def delta_network(site: Site, value: Value, controls: Value) -> Value:
    return _butterfly(value, controls, site.name == "vrdelta")


def _look_up_bytes(table: Value, indices: Value) -> Value:
    """By the low bits of each index. LLVM would do indexing a byte at a time, but vectorises selects."""
    entries, step = table.type.lanes, 16 if host_cpu.has_x86_vectors() else 1
    choices = [
        host_cpu.shuffle_bytes(table[at : at + step], indices)
        if step > 1
        else table[at].splat(indices.type.lanes)
        for at in range(0, entries, step)
    ]
    for bit in range(step.bit_length() - 1, entries.bit_length() - 1):
        is_odd = (indices & 1 << bit).ne(0)
        choices = [select(is_odd, odd, even) for even, odd in zip(choices[::2], choices[1::2], strict=True)]
    return choices[0]


@out_of_line
def _look_up(indices: Value, tables: Value, segment: Value, lane: Type, must_match: bool) -> Value:
    """A vector holds four tables of 32 bytes, and `segment` picks one and says which indices it serves."""
    indices, entries = indices.view(U8), tables.view(lane)
    count = 32 // lane.size
    half = select(segment.bit(0), entries[2 * count :], entries[: 2 * count])
    table = select(segment.bit(1), half[1::2], half[0::2]).view(U8)
    planes = [_look_up_bytes(table[byte :: lane.size], indices) for byte in range(lane.size)]
    if must_match:
        matches = (indices & -count).eq(segment.to(U8) * count)
        planes = [select(matches, plane, 0) for plane in planes]
    if lane is U8:
        return planes[0].view(U32)
    return concat(*(join(*side).view(U32) for side in zip(*map(even_odd, planes), strict=True)))


@vector("vlut32 vlut16")
def look_up(site: Site, indices: Value, tables: Value, segment: Value) -> Value | Pair:
    lane = U8 if site.name == "vlut32" else U16
    found = _look_up(indices.view(U32), tables.view(U32), segment, lane, not site.has("nomatch"))
    return found if lane is U8 else Pair(found[:32], found[32:])
