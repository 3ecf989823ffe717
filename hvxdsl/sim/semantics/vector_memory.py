"""HVX loads and stores, gather, scatter and histograms."""

from __future__ import annotations

from hvxdsl.sim.semantics.context import GATHERED, GATHERED_MASK, LOADED
from hvxdsl.sim.semantics.helpers import out_of_line
from hvxdsl.sim.semantics.lanes import even_odd
from hvxdsl.sim.semantics.site import Pair, Site, vector
from hvxdsl.sim.semantics.values import U8, U16, U32, VECTOR, Type, Value, concat, interleave, select


@vector("vmem vmemu")
def load(site: Site, address: Value) -> Value | None:
    if site.has("scatter_release"):
        return None  # Scatters finish at once here.
    return site.context.load(address, VECTOR, site.when, aligned=site.name == "vmem")


@vector("vmem= vmemu=")
def store(site: Site, address: Value, value: Value) -> None:
    context, mask = site.context, site.byte_mask
    if "new" in site.argument(1).suffixes and context.has_gather:
        value, mask = (context.read("V", number, new=True) for number in (GATHERED, GATHERED_MASK))
    context.store(address, value, site.when, aligned=site.name == "vmem=", mask=mask)


def _elements(site: Site, base: Value, last: Value, offsets: Value | Pair) -> tuple[Value, Value]:
    """Each element's address, and the mask of its bytes. An element beyond the region is dropped."""
    lane = U16 if isinstance(offsets, Pair) else offsets.unsigned.type.lane
    offsets = (interleave(*offsets) if isinstance(offsets, Pair) else offsets).unsigned.to(U32)
    if site.statement.combine:
        offsets = offsets & -lane.size  # Only accumulation needs aligned elements.
    addresses = offsets + (base & -lane.size)
    mask = ((offsets <= last & -lane.size) & (last.signed >= 0)).mask(lane)
    if site.byte_mask is not None:
        mask &= site.byte_mask.view(lane)
    site.context.note_lanes(base.unsigned, last.unsigned, addresses, mask, scatters=site.name != "vgather")
    return addresses, mask


def _load_each(site: Site, addresses: Value, mask: Value) -> Value:
    indices = range(mask.type.lanes)
    return concat(
        *(site.context.load(addresses[index], mask.type.lane, mask[index].ne(0), False) for index in indices)
    )


@vector("vgather")
def gather(site: Site, base: Value, last: Value, offsets: Value | Pair) -> None:
    addresses, mask = _elements(site, base, last, offsets)
    site.context.write("V", GATHERED, _load_each(site, addresses, mask).view(U32))
    site.context.write("V", GATHERED_MASK, mask.view(U32))


@out_of_line
def _sums_by_address(addresses: Value, values: Value) -> Value:
    sums = values.like(0)
    for index in range(values.type.lanes):
        sums = sums + select(addresses.eq(addresses[index]), values[index].splat(values.type.lanes), 0)
    return sums


@vector("vscatter=")
def scatter(site: Site, base: Value, last: Value, offsets: Value | Pair, values: Value) -> None:
    addresses, mask = _elements(site, base, last, offsets)
    values = values.view(mask.type.lane)
    if site.statement.combine:
        # Stores wait for the end of the packet, so elements that collide must each store the whole sum.
        values = _load_each(site, addresses, mask) + _sums_by_address(addresses, values & mask)
    for index in range(mask.type.lanes):
        partial = None if site.byte_mask is None else mask[index]
        site.context.store(addresses[index], values[index], mask[index].ne(0), False, partial)


@out_of_line
def _count(
    counters: Value, first: Value, buckets: Value, weights: Value, lane: Type, saturates: bool
) -> Value:
    """Every 16 bytes of a register count apart, from the 16 bytes of input in the same place."""
    counters, per_group = counters.view(lane), 16 // lane.size
    lanes = range(counters.type.lanes)
    own = counters.ir.vector(lane, (index % per_group for index in lanes)) + first.to(lane)
    for step in range(8):
        source = [index // per_group * 8 + step for index in lanes]
        added = select(buckets.pick(source).to(lane).eq(own), weights.pick(source).to(lane), 0)
        counters = counters.saturating_add(added) if saturates else counters + added
    return counters.view(U32)


@vector("vhist vwhist256 vwhist128")
def histogram(site: Site, *arguments: Value) -> None:
    """All 32 registers are the counters, and the packet's `.tmp` load is the input."""
    context = site.context
    low, high = even_odd(context.read("V", LOADED, new=True).view(U8))
    has_mask = bool(arguments) and arguments[0].type is VECTOR
    enabled = even_odd(arguments[0].signed.view(U8).signed) if has_mask else [low.like(-1)] * 2
    lane = U32 if site.name == "vwhist128" else U16
    if site.name == "vhist":
        samples = [(low, enabled[0] & 1), (high, enabled[1] & 1)]
    else:
        weights = high & enabled[0]
        if len(arguments) > has_mask:
            weights = select((low & 1).eq(arguments[-1].to(U16)), weights, 0)
        samples = [(low >> (lane is U32), weights)]
    for number in range(32):
        counters, first = context.read("V", number), site.ir.constant(U32, number * 16 // lane.size)
        for buckets, weights in samples:
            counters = _count(counters, first, buckets, weights, lane, site.has("sat"))
        context.write("V", number, counters)
