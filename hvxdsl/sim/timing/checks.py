"""The routines that only threads and DMA need, which are compiled when the first of those starts."""

from __future__ import annotations

from ctypes import c_int64, sizeof

from hvxdsl.sim import memory
from hvxdsl.sim.host.routines import array_at, each, give, integer, routine, when
from hvxdsl.sim.semantics import Value
from hvxdsl.sim.semantics.values import U128, select
from hvxdsl.sim.timing import copies, races
from hvxdsl.sim.timing.pages import bounds
from hvxdsl.sim.timing.records import (
    KIND_MASK,
    LINE_BITS,
    LINE_BYTES,
    MASKED,
    SIZE_MASK,
    TIME_SHIFT,
    VECTOR,
    WRITE,
    Clock,
    Entry,
    Model,
)


def _is_watched(model: Model, address: Value, size: Value) -> Value:
    first, last = (model.watchers[end >> memory.PAGE_BITS] for end in (address, address + size - 1))
    watchers: Value = first | last
    return watchers


def _may_race(model: Model, address: Value) -> Value:
    is_writable: Value = bounds(model.memory, address, memory.WRITE_BOUNDS).length.ne(0)
    is_shared: Value = model.is_shared.ne(0)
    return is_writable & is_shared


@routine
def check_access(model: Model, clock: Clock, entry: Entry) -> None:
    address, site, kind, elapsed = (
        entry.address,
        entry.site,
        entry.stamp & KIND_MASK,
        entry.stamp >> TIME_SHIFT,
    )
    size, bits = 1 << (kind & SIZE_MASK), array_at(integer(entry) + sizeof(Entry), c_int64)
    whole = races.span_mask(integer(0), size)
    mask = select((kind & MASKED).ne(0), races.byte_mask(bits[0], bits[1]), whole)
    with when(mask.eq(0)):
        give()
    with when(_is_watched(model, address, size), rarely=True):
        first, end = integer(mask.trailing_zeros()), LINE_BYTES - integer(mask.leading_zeros())
        copies.check_copies(model, clock, address + first, end - first, kind, site, elapsed)
    with when(~_may_race(model, address)):
        give()
    with when(size < LINE_BYTES):
        races.check_scalar(model, clock, address, kind, site, elapsed)
        give()
    line, offset = address >> LINE_BITS, address & LINE_BYTES - 1
    with when(offset.eq(0)):
        races.touch(model, clock, line, *races.halves(mask), kind, site)
        give()
    # An unaligned load is how code reaches past the end of a row, so only stores count.
    with when(kind & WRITE):
        races.touch(model, clock, line, *races.halves(mask << offset.to(U128)), kind, site)
        races.touch(model, clock, line + 1, *races.halves(mask >> (LINE_BYTES - offset).to(U128)), kind, site)


@routine
def check_range(
    model: Model, clock: Clock, address: Value, size: Value, kind: Value, site: Value, elapsed: Value
) -> None:
    """Of an import, a copy, or a lane of a gather or scatter."""
    with when(size.ne(0) & model.held.ne(0)):
        copies.check_copies(model, clock, address, size, kind, site, elapsed)
    end = address + size
    lines = each(address >> LINE_BITS, end + LINE_BYTES - 1 >> LINE_BITS)
    with when(size.ne(0) & _may_race(model, address)), lines as line:
        start = address.maximum(line << LINE_BITS)
        mask = races.span_mask(start & LINE_BYTES - 1, end.minimum(line + 1 << LINE_BITS) - start)
        races.touch(model, clock, line, *races.halves(mask), kind, site)


@routine
def start_copy(model: Model, clock: Clock, number: Value) -> None:
    copy = model.copies[number]
    copies.run_copies(model, clock, clock.now)
    with when(model.is_shared), each(0, copy.height) as row:
        for (start, stride), kind in zip(copies.sides(copy), (VECTOR, VECTOR | WRITE), strict=True):
            check_range(model, clock, start + row * stride, copy.width, kind, copy.site, -1)
    copies.enqueue(model, clock, number)
