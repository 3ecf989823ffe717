"""Walks a thread's log through the memory system, and delays the thread by what it finds."""

from __future__ import annotations

from ctypes import sizeof

from hvxdsl.sim.host.routines import Variable, at, call, during, each, give, integer, quotient, routine, when
from hvxdsl.sim.semantics import Value
from hvxdsl.sim.semantics.values import select
from hvxdsl.sim.timing import copies, gathers, l2
from hvxdsl.sim.timing.bus import is_crowded
from hvxdsl.sim.timing.chip import TIMER_MHZ
from hvxdsl.sim.timing.notes import note_span, stall
from hvxdsl.sim.timing.pages import vtcm_page_bits
from hvxdsl.sim.timing.records import (
    COUNT_MASK,
    COUNT_SHIFT,
    EVENT,
    GATHERED,
    KIND_MASK,
    LINE_BITS,
    LINE_BYTES,
    MASKED,
    MISSES,
    NEVER,
    SIZE_MASK,
    TIME_SHIFT,
    VECTOR,
    WRITE,
    Activity,
    Box,
    Clock,
    Entry,
    Event,
    Lanes,
    Model,
)

# An idle vector unit is no further behind than this, which is more than any packet could make up.
_LONGEST_IDLE = 1024 << TIME_SHIFT
# Two pauses or polls within this many core cycles are a spin.
_SPIN_CYCLES = 64
_DMA_IDLE, _DMA_RUNNING = 0, 1


def _count(clock: Clock, stamp: Value) -> Value:
    count: Value = clock.count + (stamp >> COUNT_SHIFT & COUNT_MASK)
    return count


@routine
def retire(model: Model, clock: Clock, stamp: Value, drains: Value) -> None:
    """Wait for the misses that have filled the queue by the time of `stamp` or, if it `drains`, for all.

    The log has no entry for the packet at which that happens. It is taken to come as early as it can.
    """
    clock.next_due, count, elapsed = NEVER, _count(clock, stamp), stamp >> TIME_SHIFT
    with during(lambda: clock.misses_out < clock.misses_in):
        miss = clock.misses[clock.misses_out & MISSES - 1]
        is_full = miss.due <= count
        with when(~is_full & drains.eq(0)):
            clock.next_due = miss.due
            give()
        filled = clock.last_time + model.vector_issue * (miss.due - clock.last_count)
        # At a drain, the packets that are queued behind the load have yet to run.
        queued = model.vector_issue * (count - miss.due + model.vector_queue)
        needed = clock.now + select(is_full, filled, elapsed - queued)
        stall(model, clock, miss.ready - needed, miss.site, miss.address, miss.is_crowded)
        clock.misses_out += 1


@routine
def run_engines(model: Model, clock: Clock, time: Value) -> None:
    l2.run_prefetches(model, clock, time)
    copies.run_copies(model, clock, time)
    next_prefetch = select(l2.is_prefetching(clock), clock.prefetch_time, NEVER)
    clock.next_event = next_prefetch.minimum(select(clock.moving.ne(0), clock.dma_time, NEVER))


@routine
def wait_for_line(model: Model, clock: Clock, entry: Entry, ready: Value) -> None:
    """A scalar load stops the thread at once, and a vector load when the queue is full."""
    time = clock.now + (entry.stamp >> TIME_SHIFT)
    crowded = is_crowded(model, time)
    with when((entry.stamp & SIZE_MASK).ne(VECTOR)):
        stall(model, clock, ready - time, entry.site, entry.address, crowded)
        give()
    miss = clock.misses[clock.misses_in & MISSES - 1]
    miss.due, miss.ready = _count(clock, entry.stamp) + model.vector_queue, ready
    miss.site, miss.address, miss.is_crowded = entry.site, entry.address, crowded
    clock.misses_in += 1
    clock.next_due = clock.next_due.minimum(miss.due)


@routine
def miss_line(model: Model, clock: Clock, entry: Entry, line: Value) -> None:
    kind, time = entry.stamp & KIND_MASK, clock.now + (entry.stamp >> TIME_SHIFT)
    is_vector = (kind & SIZE_MASK).eq(VECTOR)
    with when((kind & WRITE).eq(0)):
        l2.fill(
            model,
            line,
            time,
            model.read_cost,
            select(is_vector, model.miss_latency, model.scalar_miss_latency),
        )
        wait_for_line(model, clock, entry, model.ready[model.slot_of[line]])
        give()
    # A store reads its line unless it fills it. It waits only when the bus is a whole latency behind.
    is_whole = is_vector & (kind & MASKED | entry.address & LINE_BYTES - 1).eq(0)
    wait = l2.fill(model, line, time, select(is_whole, 0, model.read_cost), 0)
    model.is_dirty[model.slot_of[line]] = 1
    stall(model, clock, wait - model.miss_latency, entry.site, entry.address, 1)


def _access_line(model: Model, clock: Clock, entry: Entry, stamp: Value, line: Value, time: Value) -> None:
    slot = model.slot_of[line]
    with when(slot):
        l2.use(model, slot)
        model.is_dirty[slot] |= stamp & WRITE
        ready = model.ready[slot]
        with when(ready > time, rarely=True), when((stamp & WRITE).eq(0)):
            # Another thread may have fetched the line while it ran ahead of this one.
            wait_for_line(model, clock, entry, ready.minimum(time + model.miss_latency))
    with when(slot.eq(0)), when(vtcm_page_bits(model.memory, entry.address).eq(0)):
        miss_line(model, clock, entry, line)


def _pause(model: Model, clock: Clock, entry: Entry) -> None:
    """Among threads, a spin is a wait for what another is doing, and so takes none of the core's time."""
    elapsed = entry.stamp >> TIME_SHIFT
    start, since = clock.now + elapsed, clock.core + elapsed - clock.paused_at
    spins = model.is_shared.ne(0) & clock.pause_site.eq(entry.site) & (since.unsigned < _SPIN_CYCLES)
    clock.now += entry.address
    clock.core += select(model.is_shared.eq(0), entry.address, select(spins, -since, 0))
    clock.pause_site, clock.paused_at = entry.site, clock.core + elapsed
    goes_on = spins & clock.spin_span.ne(0)
    with when(goes_on):
        model.spans[clock.spin_span - 1].end = start + entry.address
    with when(~goes_on):
        clock.spin_span = note_span(model, clock.thread, Activity.SPIN, start, start + entry.address)


@routine
def handle_event(model: Model, clock: Clock, entry: Entry) -> Value:
    """Gives the bytes that follow the entry."""
    kind, elapsed, following = (
        entry.stamp & KIND_MASK,
        entry.stamp >> TIME_SHIFT,
        integer(entry) + sizeof(Entry),
    )
    with when(kind.eq(Event.L2FETCH)):
        l2.request_prefetch(model, clock, entry.address, at(following, Box), clock.now + elapsed)
        give(sizeof(Box))
    with when(kind >= Event.GATHER):
        gathers.gather_or_scatter(model, clock, entry, at(following, Lanes))
        give(sizeof(Lanes))
    with when(kind.eq(Event.DCFETCH) & l2.is_cached_memory(model, entry.address)):
        wait = l2.prefetch_line(model, entry.address >> LINE_BITS, clock.now + elapsed)
        stall(model, clock, wait - model.miss_latency, entry.site, entry.address, 1)
    with when(kind.eq(Event.DRAIN)):
        retire(model, clock, entry.stamp, 1)
    with when(kind.eq(Event.PAUSE)):
        _pause(model, clock, entry)
    return integer(0)


@routine
def replay(clock: Clock) -> None:
    """Leaves the log empty, and the front end's stamp zero."""
    model = at(clock.model, Model)
    cursor, end = Variable(model.log), clock.cursor
    with during(lambda: cursor.value < end):
        entry = at(cursor.value, Entry)
        stamp, address = entry.stamp, entry.address
        elapsed, count = stamp >> TIME_SHIFT, _count(clock, stamp)
        with when(count >= clock.next_due, rarely=True):
            retire(model, clock, stamp, 0)
        clock.last_time, clock.last_count = elapsed, count
        with when(clock.now + elapsed >= clock.next_event, rarely=True):
            run_engines(model, clock, clock.now + elapsed)
        cursor.value += sizeof(Entry)
        with when(stamp & EVENT, rarely=True):
            cursor.value += handle_event(model, clock, entry)
        with when((stamp & EVENT).eq(0)):
            with when(model.held | model.is_shared):
                call(model.check_access, model, clock, entry)
            with when((stamp & GATHERED).ne(0) | (clock.core + elapsed < clock.vtcm_busy), rarely=True):
                gathers.access_after_gather(model, clock, entry)
            line, time = address >> LINE_BITS, clock.now + elapsed
            _access_line(model, clock, entry, stamp, line, time)
            with when((address + (1 << (stamp & SIZE_MASK)) - 1 >> LINE_BITS).ne(line), rarely=True):
                _access_line(model, clock, entry, stamp, line + 1, time)
            cursor.value += select((stamp & MASKED).ne(0), integer(LINE_BYTES // 8), 0)
    elapsed = clock.front >> TIME_SHIFT
    clock.now += elapsed
    clock.core += elapsed
    clock.last_time -= elapsed
    clock.count = _count(clock, clock.front)
    clock.back, clock.front, clock.cursor = (clock.back - clock.front).maximum(-_LONGEST_IDLE), 0, model.log


@routine
def drain(clock: Clock) -> None:
    """Between slices, wait for every load."""
    retire(at(clock.model, Model), clock, 0, 1)


@routine
def read_clock(clock: Clock, in_ticks: Value) -> Value:
    replay(clock)
    # Both rates are in tenths of a megahertz, and the division is in two steps so that nothing overflows.
    rate, tick_rate = quotient(at(clock.model, Model).hertz, 100_000), round(10 * TIMER_MHZ)
    whole = quotient(clock.now, rate)
    ticks = whole * tick_rate + quotient((clock.now - whole * rate) * tick_rate, rate)
    return select(in_ticks.ne(0), ticks, clock.now)


@routine
def poll_dma(clock: Clock, waits: Value, site: Value) -> Value:
    """A poll that follows hard on another is a wait."""
    replay(clock)
    model = at(clock.model, Model)
    with when(clock.newest.eq(0)):
        give(_DMA_IDLE)
    copies.run_copies(model, clock, clock.now)
    copy = model.copies[clock.newest]
    spins = clock.polled_at.ne(0) & (clock.core - clock.polled_at < _SPIN_CYCLES)
    with when(waits.ne(0) | spins | (copy.left.eq(0) & (copy.ends <= clock.now))):
        copies.wait_for(model, clock, copy, 0, site)
        give(_DMA_IDLE)
    clock.polled_at = clock.core
    return integer(_DMA_RUNNING)


@routine
def stream(clock: Clock, address: Value, size: Value, kind: Value, site: Value) -> None:
    """An import reads or writes a block, a vector at a time."""
    model = at(clock.model, Model)
    with when(model.held | model.is_shared):
        call(model.check_range, model, clock, address, size, kind, site, 0)
    writes, is_cached = (kind & WRITE).ne(0), l2.is_cached_memory(model, address)
    with each(address >> LINE_BITS, address + size + LINE_BYTES - 1 >> LINE_BITS) as line:
        clock.now += model.vector_issue
        clock.core += model.vector_issue
        with when(model.slot_of[line].eq(0)):
            wait = Variable(0)
            with when(is_cached):
                wait.value = l2.fill(model, line, clock.now, select(writes, 0, model.read_cost), 0)
            cycles = select(writes, wait.value - model.miss_latency, wait.value + model.memcpy_line)
            stall(model, clock, cycles, site, address, writes)
        with when(is_cached):
            slot = model.slot_of[line]
            l2.use(model, slot)
            model.is_dirty[slot] |= kind & WRITE
