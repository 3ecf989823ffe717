"""A profile as a flame graph: routines, their loops, and the routines that those call."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from html import escape
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from hvxdsl.profile.report import LoopReport, Report, RoutineReport

# Narrower frames could not be seen, and a model would have thousands.
_LEAST_SHARE = 0.002


class Frame(NamedTuple):
    """`cycles` includes what it calls. Each of its `inner` frames counts by the fraction beside it."""

    name: str
    cycles: float
    loop: LoopReport | None
    inner: list[tuple[float, Frame]]


def frames(report: Report) -> list[Frame]:
    """The counts do not say who called, so a routine's cycles are divided by its callers' calls."""

    @functools.cache
    def of_routine(routine: RoutineReport) -> Frame:
        sites = {
            packet.address: (packet.executions / callee.calls, callee) for packet, callee in routine.callees
        }

        def frame(name: str, cycles: int, loop: LoopReport | None, loops: Sequence[LoopReport]) -> Frame:
            inner = [(1.0, frame(each.name, each.cycles, each, each.inner)) for each in loops]
            # The inner loops have taken their own calls by now.
            here = (
                list(sites)
                if loop is None
                else [each.address for each in loop.packets if each.address in sites]
            )
            fractions: dict[RoutineReport, float] = defaultdict(float)
            for fraction, callee in map(sites.pop, here):
                fractions[callee] += fraction
            inner += [(fraction, of_routine(callee)) for callee, fraction in fractions.items()]
            own = cycles - sum(each.cycles for each in loops)
            return Frame(name, own + sum(fraction * each.cycles for fraction, each in inner), loop, inner)

        return frame(routine.name, routine.cycles, None, routine.loops)

    called = {callee for routine in report.routines for _, callee in routine.callees}
    return [of_routine(routine) for routine in report.routines if routine not in called]


def render_flame(report: Report) -> str:
    def render(inner: Sequence[tuple[float, Frame]], scale: float, parent: float) -> Iterator[str]:
        for fraction, frame in sorted(inner, key=lambda each: -each[0] * each[1].cycles):
            cycles = scale * fraction * frame.cycles
            if (share := cycles / report.thread_cycles) < _LEAST_SHARE:
                return
            kind = 'class="routine"' if frame.loop is None else f'href="#at{frame.loop.address:x}"'
            name = escape(frame.name)
            yield f'<div style="width:{cycles / parent:.2%}">'
            yield f'<a {kind} title="{name}: {cycles:,.0f} cycles, {share:.1%}">{name}</a>'
            yield from render(frame.inner, scale * fraction, cycles)
            yield "</div>"

    return "".join(render([(1.0, each) for each in frames(report)], 1.0, report.thread_cycles))
