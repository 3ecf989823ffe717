"""Each thread's DMA engine, and what its copies own.

A copy's bytes move when it starts. Its time is charged when a thread looks for its end, and until then its
source, target and descriptor are the copy's. So a missing wait is found however the timing falls.
"""

from __future__ import annotations

from typing import Any

from hvxdsl.sim.host.routines import Variable, at, during, each, give, integer, quotient, routine, when
from hvxdsl.sim.memory import PAGE_BITS
from hvxdsl.sim.semantics import Value
from hvxdsl.sim.semantics.values import select
from hvxdsl.sim.timing import l2
from hvxdsl.sim.timing.bus import PART_BITS, book
from hvxdsl.sim.timing.notes import note_span, report, stall
from hvxdsl.sim.timing.records import LINE_BITS, LINE_BYTES, WRITE, Activity, Clock, Copy, Hazard, Model

_BURST_LINES = 4
# A descriptor's first word links the next one, so it may be written. The second holds the done bit.
_LINK_BYTES, _DONE_BYTE = 4, 7


@routine
def move_burst(model: Model, clock: Clock) -> None:
    copy = model.copies[clock.moving]
    lines = copy.left.minimum(_BURST_LINES)
    cost = lines * model.dma_cost
    start = clock.dma_time + book(model, clock.dma_time, cost)
    # Rounding down leaves it to the bus, which counts parts of a cycle, to set the pace.
    clock.dma_time = start + (cost >> PART_BITS)
    copy.left -= lines
    with when(copy.left.eq(0)):
        copy.ends = clock.dma_time + model.dma_latency
        note_span(model, clock.thread, Activity.DMA, copy.started, clock.dma_time)
        clock.moving = copy.following
        model.copies[copy.following].started = clock.dma_time


def run_copies(model: Model, clock: Clock, time: Value) -> None:
    with during(lambda: clock.moving.ne(0) & (clock.dma_time <= time)):
        move_burst(model, clock)


def sides(copy: Copy) -> tuple[tuple[Any, Any], ...]:
    return (copy.source, copy.source_stride), (copy.target, copy.target_stride)


@routine
def watch(model: Model, copy: Copy, step: Value) -> None:
    extents = [(start, (copy.height - 1) * stride + copy.width) for start, stride in sides(copy)]
    for start, size in (*extents, (copy.descriptor, copy.descriptor_bytes)):
        with each(start >> PAGE_BITS, (start + size - 1 >> PAGE_BITS) + 1) as page:
            model.watchers[page] += step


def enqueue(model: Model, clock: Clock, number: Value) -> None:
    """Python has filled in what the descriptor says."""
    copy = model.copies[number]
    model.copies_started += 1
    copy.owner, copy.serial, copy.following = clock, model.copies_started, 0
    # A row takes whole lines, and a copy from DDR to DDR crosses the bus twice.
    is_twice = l2.is_cached_memory(model, copy.source) & l2.is_cached_memory(model, copy.target)
    copy.left = ((copy.width + LINE_BYTES - 1 >> LINE_BITS) * copy.height << integer(is_twice)).maximum(1)
    with when(clock.moving):
        model.copies[clock.newest].following = number
    with when(clock.moving.eq(0)):
        clock.moving, clock.next_event = number, 0
        clock.dma_time = copy.started = clock.dma_time.maximum(clock.now)
    clock.newest, clock.polled_at = number, 0
    copy.link, model.held = model.held, number
    watch(model, copy, 1)
    with when(l2.is_cached_memory(model, copy.target)), each(0, copy.height) as row:
        start = copy.target + row * copy.target_stride
        with each(start >> LINE_BITS, start + copy.width + LINE_BYTES - 1 >> LINE_BITS) as line:
            l2.drop(model, line)


@routine
def release(model: Model, owner: Clock, serial: Value) -> None:
    """Let go of a thread's copies up to that one."""
    previous, number = Variable(0), Variable(model.held)
    with during(lambda: number.value):
        copy = model.copies[number.value]
        following, is_over = copy.link, copy.owner.eq(integer(owner)) & (copy.serial <= serial)
        with when(is_over):
            watch(model, copy, -1)
            model.copies[previous.value].link = following
            model.held = select(previous.value.eq(0), following, model.held)
            copy.link, model.spare = model.spare, number.value
            owner.newest = select(owner.newest.eq(number.value), 0, owner.newest)
        previous.value = select(is_over, previous.value, number.value)
        number.value = following


@routine
def wait_for(model: Model, clock: Clock, copy: Copy, elapsed: Value, site: Value) -> None:
    owner = at(copy.owner, Clock)
    with during(lambda: copy.left):
        move_burst(model, owner)
    time = clock.now + elapsed
    in_ddr = select(l2.is_cached_memory(model, copy.source), copy.source, copy.target)
    stall(model, clock, copy.ends - time, site, in_ddr, copy.ends - time > 2 * model.dma_latency)
    clock.polled_at = 0
    release(model, owner, copy.serial)


def _overlap(copy: Copy, start: Value, stride: Value, address: Value, size: Value) -> Value:
    """The first byte that an access shares with the last row that it reaches, or 0."""
    last = address + size - 1 - start
    row = quotient(last.maximum(0), stride.maximum(1)).minimum(copy.height - 1)
    row_start = start + row * stride
    return select((last >= 0) & (address < row_start + copy.width), address.maximum(row_start), 0)


@routine
def check_copies(
    model: Model, clock: Clock, address: Value, size: Value, kind: Value, site: Value, elapsed: Value
) -> None:
    """With a negative `elapsed`, the access is a new copy's, which comes after those of its own engine."""
    number, writes = Variable(model.held), (kind & WRITE).ne(0)
    with during(lambda: number.value):
        copy = model.copies[number.value]
        with when((elapsed >= 0) | copy.owner.ne(integer(clock))):
            accesses = (clock.thread, site, kind, at(copy.owner, Clock).thread, copy.site, 0)
            source, target = (_overlap(copy, *side, address, size) for side in sides(copy))
            with when(target):
                report(model, Hazard.COPY_TARGET, target, *accesses)
            with when(writes & source.ne(0)):
                report(model, Hazard.COPY_SOURCE, source, *accesses)
            offset = address - copy.descriptor
            with when(writes & (offset + size > _LINK_BYTES) & (offset < copy.descriptor_bytes)):
                report(model, Hazard.COPY_DESCRIPTOR, address.maximum(copy.descriptor), *accesses)
            with when(~writes & (elapsed >= 0) & (offset <= _DONE_BYTE) & (offset + size > _DONE_BYTE)):
                wait_for(model, clock, copy, elapsed, site)
                give()
        number.value = copy.link
