"""Gathers and scatters: where they may go, and how long they take. Their time is the core's."""

from __future__ import annotations

from hvxdsl.sim.host.routines import Variable, call, each, integer, routine, when
from hvxdsl.sim.memory import ADDRESS_SPACE
from hvxdsl.sim.semantics import Value
from hvxdsl.sim.semantics.values import select
from hvxdsl.sim.timing.notes import report, stall
from hvxdsl.sim.timing.pages import vtcm_page_bits
from hvxdsl.sim.timing.records import (
    ARRIVALS,
    BANKS,
    GATHERED,
    KIND_MASK,
    LINE_BITS,
    MOST_LANES,
    TIME_SHIFT,
    VECTOR,
    WRITE,
    Clock,
    Entry,
    Event,
    Hazard,
    Lanes,
    Model,
)

_BANK_WORD_BITS = 3


def _wait_until(model: Model, clock: Clock, entry: Entry, core: Value) -> None:
    cycles = core - clock.core - (entry.stamp >> TIME_SHIFT)
    with when(cycles > 0):
        clock.core += cycles
        stall(model, clock, cycles, entry.site, 0, 0)


def _passes(model: Model, lanes: Lanes) -> Value:
    """The most different words that the lanes want from one bank."""
    passes = Variable(1)
    model.gathers = model.gathers + 1 & ADDRESS_SPACE - 1
    with each(0, MOST_LANES) as lane:
        word = lanes.addresses[lane] >> _BANK_WORD_BITS
        bank = model.banks[word & BANKS - 1]
        with when(word):
            users = select(bank.operation.eq(model.gathers), bank.users + integer(bank.word.ne(word)), 1)
            bank.operation, bank.word, bank.users = model.gathers, word, users
            passes.value = passes.value.maximum(users)
    return passes.value


@routine
def gather_or_scatter(model: Model, clock: Clock, entry: Entry, lanes: Lanes) -> None:
    base, kind = entry.address, entry.stamp & KIND_MASK
    page_bits, scatters = vtcm_page_bits(model.memory, base), kind.eq(Event.SCATTER)
    with when(
        model.gathers_anywhere.eq(0) & (page_bits.eq(0) | ((base ^ base + lanes.last) >> page_bits).ne(0))
    ):
        hazard = select(page_bits.eq(0), integer(Hazard.OUTSIDE_VTCM), Hazard.ACROSS_PAGES)
        report(model, hazard, base, clock.thread, entry.site, kind, 0, 0, lanes.last + 1)
    with when(model.held | model.is_shared), each(0, MOST_LANES) as lane, when(lanes.addresses[lane]):
        access = VECTOR | select(scatters, integer(WRITE), 0)
        element = (lanes.addresses[lane], lanes.element_bytes, access, entry.site, entry.stamp >> TIME_SHIFT)
        call(model.check_range, model, clock, *element)
    _wait_until(model, clock, entry, clock.gather_free)
    start, passes = clock.core + (entry.stamp >> TIME_SHIFT), _passes(model, lanes)
    clock.gather_free = start + passes * model.gather_interval
    # Random addresses take about three passes, and by the manual twice the latency.
    ends = start + (select(scatters, model.scatter_latency, model.gather_latency) * (passes + 1) >> 1)
    clock.scattered = select(scatters, ends.maximum(clock.scattered), clock.scattered)
    clock.gather_ends = ends
    clock.vtcm_busy = ends.maximum(clock.vtcm_busy)


@routine
def access_after_gather(model: Model, clock: Clock, entry: Entry) -> None:
    """A load from VTCM waits for the gather that fills its line, and for every scatter."""
    line, kind = entry.address >> LINE_BITS, entry.stamp & KIND_MASK
    arrival = clock.gathered[line & ARRIVALS - 1]
    with when(kind & GATHERED):
        arrival.line, arrival.core = line, clock.gather_ends
        with when(model.gathers_anywhere.eq(0) & vtcm_page_bits(model.memory, entry.address).eq(0)):
            report(model, Hazard.GATHER_TARGET, entry.address, clock.thread, entry.site, kind, 0, 0, 0)
    with when((kind & WRITE).eq(0) & vtcm_page_bits(model.memory, entry.address).ne(0)):
        _wait_until(
            model, clock, entry, select(arrival.line.eq(line), arrival.core, 0).maximum(clock.scattered)
        )
