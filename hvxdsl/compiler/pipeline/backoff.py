"""Choosing what a loop keeps in registers, when its fastest schedule needs too many."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate

from hvxdsl.compiler.ir.linear import Value
from hvxdsl.compiler.ir.nodes import Loop, Node, free_values, operations
from hvxdsl.compiler.notes import Outcome
from hvxdsl.compiler.pipeline.planning import Plan, Planner

# A reload takes a register for a moment.
_SPARE = 2
# Sharing loads ties an iteration's parts together, and seldom comes nearer its bound than this.
_IN_STEP = 1.08
# A schedule may do without this many registers, and a way that spares this many more has no rival.
_FEW, _DECISIVE = 5, 8
# The share of the packets in which a reload still finds room.
_EASY_LOADS = 0.8
# The trips assumed where the count is known only at run time.
_USUAL_TRIPS = 64
# How much a way's bound counts, beside what a quick look makes of it.
_HOPE = 0.5


@dataclass(frozen=True)
class Savings:
    """What a loop reads from memory again, and so need not hold."""

    inputs: bool = False  # For their late readers.
    invariants: tuple[Value, ...] = ()
    once: bool = False  # Each invariant is loaded once in a trip, and not at each use.


# A copy of the loop with the savings, and the code to put before it. None if there is nothing to save.
Saver = Callable[[Savings], tuple[Loop, list[Node]] | None]


@dataclass(frozen=True)
class Choice:
    planner: Planner
    plan: Plan | None
    savings: Savings
    setup: list[Node]

    @property
    def trips(self) -> int:
        loop = self.planner.loop
        return loop.trips.known or min(loop.counter.high + 1, _USUAL_TRIPS)

    @property
    def packets(self) -> float:
        """For one run through the loop."""
        if self.plan is None:
            return float("inf")
        schedule = self.plan.schedule
        return (self.trips - 1) * schedule.interval + max(schedule.times) + len(self.setup)

    @property
    def outcome(self) -> Outcome:
        planner, schedule = self.planner, self.plan.schedule if self.plan else None
        is_slow = schedule is None or (
            schedule.interval > planner.least_interval and planner.vectors_lacking(0) > 0
        )
        if is_slow or self.savings != Savings():
            cause = "it is short of registers"
        elif planner.least_interval > math.ceil(planner.problem.bound):
            cause = "each trip waits for results of the one before"
        else:
            cause = "its instructions do not pack"
        return Outcome(cause, 0 if schedule is None else max(max(schedule.times) + 1 - schedule.interval, 0))


def choose_plan(loop: Loop, limits: Mapping[str, int], arch: int, save: Saver) -> Choice:
    """The fastest plan found that fits the registers. Each likely way to save them gets a quick look."""
    planner = Planner(loop, limits, arch)
    plain = best = Choice(planner, planner.easy(), Savings(), [])
    if plain.plan is not None:
        return plain
    for choice in _candidates(plain, limits, save):
        if choice.planner.least_interval * (_IN_STEP if choice.savings.once else 1) < _interval(best):
            best = min(best, replace(choice, plan=choice.planner.quick()), key=_promise)
        if _interval(best) <= planner.least_interval:
            break
    if best.plan is None:
        best = replace(plain, plan=planner.quick())
    if best.plan is not None and best.planner.least_interval < _interval(best):
        best = replace(best, plan=best.planner.improved(best.plan))
    return best


def _interval(choice: Choice) -> float:
    return float("inf") if choice.plan is None else choice.plan.schedule.interval


def _promise(choice: Choice) -> float:
    return choice.packets + _HOPE * choice.planner.least_interval * choice.trips


def _candidates(plain: Choice, limits: Mapping[str, int], save: Saver) -> Iterator[Choice]:
    def having(savings: Savings) -> Iterator[Choice]:
        if saved := save(savings):
            yield Choice(Planner(saved[0], limits, plain.planner.arch), None, savings, saved[1])

    def lacking(choice: Choice) -> int:
        return choice.planner.vectors_lacking(_SPARE)

    invariants = _cheapest_invariants(plain.planner.loop)
    loads = list(accumulate(invariants.values()))
    bases = [plain, *(having(Savings(inputs=True)) if lacking(plain) > 0 else ())]
    if (gain := lacking(plain) - lacking(bases[-1])) < _SPARE or gain >= _DECISIVE:
        bases = [bases[-1] if gain >= _DECISIVE else plain]
    for base in bases:
        # A `.tmp` load takes no pipe, so as many as there are packets may be free.
        easy, free = (bisect_right(loads, base.planner.spare_loads(share)) for share in (_EASY_LOADS, 1))
        needed = min(lacking(base), len(invariants))
        if needed <= _FEW or not easy:
            yield base
        counts = (min(needed, easy), min(needed, free), needed, min(needed + _SPARE, easy))
        for count in dict.fromkeys(counts) if needed > 0 else ():
            if count > 0:
                yield from having(replace(base.savings, invariants=tuple(invariants)[:count]))
        if needed > 0 and loads[needed - 1] >= 2 * needed:
            # The readers that share a load run in step, and each needs registers of its own.
            count = needed + 3 * _SPARE
            yield from having(replace(base.savings, invariants=tuple(invariants)[:count], once=True))


def _cheapest_invariants(loop: Loop) -> dict[Value, int]:
    """Each invariant vector that can be stored, with the loads that it would need."""
    reads = Counter(value for op in operations(loop.body) for value in dict.fromkeys(op.uses()))
    storable = (value for value in free_values(loop) if value.file == "V" and not value.qfloat)
    return {value: reads[value] for value in sorted(storable, key=reads.__getitem__)}
