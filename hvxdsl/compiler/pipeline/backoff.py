"""Trading pace for registers, when a loop's fastest schedule needs too many."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from hvxdsl.compiler.ir.linear import Value
from hvxdsl.compiler.ir.nodes import Loop, Node, free_values, operations
from hvxdsl.compiler.pipeline.planning import Plan, Planner

# A copy of the loop that reloads some invariant vectors in every iteration, and the code to put before it.
Stager = Callable[[list[Value]], tuple[Loop, list[Node]]]

# Reload a few more than are lacking, as each reload takes a register for a moment.
_EXTRA_RELOADS = 3
_MOST_SQUEEZES = 9
# A schedule is squeezed, and squeezed again, if it lacks no more registers than these.
_HOPES = (7, 2, 1, 1)


@dataclass(frozen=True)
class Choice:
    loop: Loop
    plan: Plan | None
    setup: list[Node]
    reloads: int
    note: str | None


def choose_plan(loop: Loop, limits: Mapping[str, int], arch: int, stage: Stager) -> Choice:
    """The plan with the shortest interval that fits the registers.

    A `.tmp` load takes no pipe, so reloading invariants is often free, and is tried at each interval.
    """
    planner = Planner(loop, limits, arch)
    least = planner.least_interval
    squeezes = iter(range(_MOST_SQUEEZES))
    invariants = _cheapest_invariants(loop)
    staged: dict[int, tuple[Loop, list[Node], Planner]] = {}
    is_crowded = False
    for interval in planner.intervals() if min(planner.registers[1:]) >= 0 else ():
        plan = planner.at(interval, is_first=interval == least)
        if plan is None:
            continue
        is_crowded |= not plan.fits
        slower = [f"takes {interval} packets rather than {least}"] * (is_crowded and interval > least)
        count = min(plan.schedule.excess[0] + _EXTRA_RELOADS, _affordable(loop, invariants, interval))
        can_reload = plan.schedule.excess[0] and count
        plan = _squeezed(planner, plan, squeezes)
        if plan.fits:
            return Choice(loop, plan, [], 0, "".join(slower) or None)
        for reloads in dict.fromkeys((count, min(plan.schedule.excess[0] + 1, count))) if can_reload else ():
            if reloads not in staged:
                copy, setup = stage([value for value, _ in invariants[:reloads]])
                staged[reloads] = copy, setup, Planner(copy, limits, arch)
            copy, setup, other = staged[reloads]
            reloading = other.at(interval, is_first=interval == least)
            if reloading and (reloading := _squeezed(other, reloading, squeezes)).fits:
                return Choice(
                    copy, reloading, setup, reloads, " and ".join([f"spills {reloads} invariants", *slower])
                )
    is_crowded |= min(planner.registers) < 0
    return Choice(loop, None, [], 0, "does not overlap its iterations" if is_crowded else None)


def _squeezed(planner: Planner, plan: Plan, seeds: Iterator[int]) -> Plan:
    """Squeeze it while there is hope, and the loop's seeds last."""
    for most in _HOPES if planner.is_worth_squeezing else ():
        if 0 < sum(plan.schedule.excess) <= most and (seed := next(seeds, None)) is not None:
            plan = planner.squeezed(plan, seed)
    return plan


def _cheapest_invariants(loop: Loop) -> list[tuple[Value, int]]:
    """Each invariant vector that can be stored, with the loads that it would need."""
    reads = Counter(value for op in operations(loop.body) for value in dict.fromkeys(op.uses()))
    storable = (value for value in free_values(loop) if value.file == "V" and not value.qfloat)
    return sorted(((value, reads[value]) for value in storable), key=lambda entry: entry[1])


def _affordable(loop: Loop, invariants: list[tuple[Value, int]], interval: int) -> int:
    """How many of them the packets have load slots for."""
    spare = interval - sum(op.form.is_hvx and op.form.loads for op in operations(loop.body))
    for count, (_, loads) in enumerate(invariants):
        spare -= loads
        if spare < 0:
            return count
    return len(invariants)
