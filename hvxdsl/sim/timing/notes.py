"""What the routines write down for Python: hazards, and for a profile, stalls and intervals."""

from __future__ import annotations

from typing import Any

from hvxdsl.sim.host.routines import Variable, forever, give, integer, routine, when
from hvxdsl.sim.semantics import Value
from hvxdsl.sim.semantics.values import select
from hvxdsl.sim.timing.pages import bounds
from hvxdsl.sim.timing.records import SPANS, STALLS, Clock, Hazard, Model


def report(model: Model, hazard: Any, address: Value, *accesses: Any) -> None:
    """The accesses are a thread, a site and a kind, and then the same of the other one."""
    finding, hazard = model.finding, integer(hazard)
    with when(finding.hazard.minimum(Hazard.RACE) < hazard.minimum(Hazard.RACE)):
        finding.hazard, finding.address = hazard, address
        finding.thread, finding.site, finding.kind = accesses[:3]
        finding.other_thread, finding.other_site, finding.other_kind = accesses[3:]


@routine
def stall(model: Model, clock: Clock, cycles: Value, site: Value, address: Value, is_crowded: Value) -> None:
    """Delay a thread for memory, if `cycles` is positive."""
    with when(cycles <= 0):
        give()
    clock.now += cycles
    with when(model.profiles.eq(0) | model.stalls_used.eq(STALLS)):
        give()
    buffer = bounds(model.memory, address).first
    place = Variable(site * 40503 + buffer * 97 >> 7)
    with forever():
        index = place.value & 2 * STALLS - 1
        with when(model.stall_of[index].eq(0)):
            new = model.stalls[model.stalls_used]
            new.site, new.buffer, new.cycles, new.crowded_cycles = site, buffer, 0, 0
            model.stalls_used += 1
            model.stall_of[index] = model.stalls_used
        row = model.stalls[model.stall_of[index] - 1]
        with when(row.site.eq(site) & row.buffer.eq(buffer)):
            row.cycles += cycles
            row.crowded_cycles += select(is_crowded.ne(0), cycles, 0)
            give()
        place.value += 1


def note_span(model: Model, thread: Value, activity: int, start: Value, end: Value) -> Value:
    """Its number from 1, or 0 if it is not kept."""
    number = Variable(0)
    with when(model.profiles.ne(0) & (model.spans_used < SPANS)):
        span = model.spans[model.spans_used]
        span.thread, span.activity, span.start, span.end = thread, activity, start, end
        model.spans_used += 1
        number.value = integer(model.spans_used)
    return number.value
