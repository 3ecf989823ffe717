"""Finds two threads' accesses to one byte that nothing orders, with vector clocks.

A lane's epoch goes up at each of its releases, and `seen` holds the latest epoch of every lane that it comes
after. Any scalar store may be a release, since C's atomic stores compile to plain ones. Whatever is forgotten
here can only hide a race, and never make one up.
"""

from __future__ import annotations

from typing import Any

from hvxdsl.sim.host.routines import Variable, each, integer, lanes, routine, when
from hvxdsl.sim.semantics import Value
from hvxdsl.sim.semantics.values import U64, U128, select
from hvxdsl.sim.timing.notes import report
from hvxdsl.sim.timing.records import (
    ATOMIC,
    HISTORIES,
    LANES,
    LINE_BITS,
    LINE_BYTES,
    POLLS,
    RELEASES,
    SIZE_MASK,
    VECTOR,
    WRITE,
    Clock,
    Hazard,
    Model,
)


def byte_mask(low: Value, high: Value) -> Value:
    return low.unsigned.to(U128) | high.unsigned.to(U128) << 64


def span_mask(offset: Value, size: Value) -> Value:
    """Of `size` bytes, from 1 to 128, at `offset` in a line."""
    return (-1 >> (LINE_BYTES - size).to(U128)) << offset.to(U128)


def halves(mask: Value) -> tuple[Value, Value]:
    return mask.to(U64), (mask >> 64).to(U64)


def poll_slot(site: Any) -> Any:
    return site >> 2 & POLLS - 1


def _is_scalar(kind: Value) -> Value:
    return (kind & SIZE_MASK).ne(VECTOR)


def _report(model: Model, clock: Clock, address: Value, site: Value, kind: Value, other: Any) -> None:
    writes = (kind & WRITE).ne(0)
    reader_site, reader_kind = select(writes, other.site, site), select(writes, other.kind, kind)
    may_poll = _is_scalar(reader_kind) & (reader_kind & WRITE).eq(0)
    polls = may_poll & model.polls[poll_slot(reader_site)].eq(reader_site)
    with when(model.reports_races.ne(0) & ((kind | other.kind) & ATOMIC).eq(0) & ~polls):
        hazard = select(may_poll, integer(Hazard.SUSPECT), Hazard.RACE)
        report(model, hazard, address, clock.thread, site, kind, other.thread, other.site, other.kind)


@routine
def examine(
    model: Model, clock: Clock, line: Value, index: Value, low: Value, high: Value, kind: Value, site: Value
) -> None:
    """A vector load may reach into bytes that it goes on to ignore, so it races only if all of it does."""
    history, seen = model.histories[index], model.seen[clock.lane]
    mask, writes = byte_mask(low, high), (kind & WRITE).ne(0)
    own = model.touches[LANES + clock.lane][index]
    with each(0, 2 * LANES) as row:
        lane, other, is_write = row & LANES - 1, model.touches[row][index], row >= LANES
        epoch = select(is_write, history.writes[lane], history.reads[lane])
        theirs = byte_mask(other.low, other.high)
        with when((epoch > seen[lane]) & (is_write | writes) & (mask & theirs).ne(0)):
            written = select(writes, byte_mask(own.low, own.high), theirs)
            counts = (is_write & writes) | _is_scalar(select(writes, other.kind, kind)) | written.eq(-1)
            with when(counts):
                address = (line << LINE_BITS) + integer((mask & theirs).trailing_zeros())
                _report(model, clock, address, site, kind, other)
            with when(~writes & _is_scalar(kind)):
                seen[lane] = epoch


@routine
def touch(model: Model, clock: Clock, line: Value, low: Value, high: Value, kind: Value, site: Value) -> None:
    index = line + (line >> HISTORIES.bit_length() - 1) * 40503 & HISTORIES - 1
    history, lane, writes = model.histories[index], clock.lane, (kind & WRITE).ne(0)
    with when(model.history_lines[index].ne(line)):
        model.history_lines[index], history.reads, history.writes = line, 0, 0
    seen, epoch = lanes(model.seen[lane]), model.seen[lane][lane]
    is_unordered = (lanes(history.writes) > seen).any() | (writes & (lanes(history.reads) > seen).any())
    own, last = model.touches[select(writes, lane + LANES, lane)][index], Variable(0)
    for epochs, is_this in ((history.writes, writes), (history.reads, ~writes)):
        with when(is_this):
            last.value, epochs[lane] = epochs[lane], epoch
    # Whether a read polls is known by its site, so its bytes must all be that site's.
    is_added = last.value.eq(epoch) & (writes | own.site.eq(site))
    own.low, own.high = low | select(is_added, own.low, 0), high | select(is_added, own.high, 0)
    own.site, own.kind, own.thread = site, kind, clock.thread
    with when(is_unordered, rarely=True):
        examine(model, clock, line, index, low, high, kind, site)


def _join(model: Model, lane: Value, epochs: Value) -> None:
    model.seen[lane] = lanes(model.seen[lane]).maximum(epochs)


@routine
def check_scalar(
    model: Model, clock: Clock, address: Value, kind: Value, site: Value, elapsed: Value
) -> None:
    release, lane = model.releases[(address * 40503 >> 9) + (address >> 2) & RELEASES - 1], clock.lane
    is_same, writes = release.address.eq(address), (kind & WRITE).ne(0)
    with when(is_same & (release.seen[release.lane] > model.seen[lane][release.lane]), rarely=True):
        _report(model, clock, address, site, kind, release)
        with when(~writes):
            _join(model, lane, lanes(release.seen))
            # The writer may have run ahead of this thread in its turn.
            clock.now = clock.now.maximum(release.now - elapsed)
            clock.core = clock.core.maximum(release.core - elapsed)
    mask = span_mask(address & LINE_BYTES - 1, 1 << (kind & SIZE_MASK))
    touch(model, clock, address >> LINE_BITS, *halves(mask), kind, site)
    with when(writes):
        # Any thread might yet have loaded what this store pushes out.
        with when(~is_same & release.address.ne(0)), each(0, LANES) as other:
            _join(model, other, lanes(release.seen))
        release.seen, release.address, release.lane = lanes(model.seen[lane]), address, lane
        release.site, release.kind, release.thread = site, kind, clock.thread
        release.now, release.core = clock.now + elapsed, clock.core + elapsed
        model.seen[lane][lane] += 1
