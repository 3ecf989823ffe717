"""Choosing how an innermost loop overlaps its iterations, within the registers that it may use."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from hvxdsl.compiler.ir.linear import Value
from hvxdsl.compiler.ir.nodes import Loop, free_values, layout, operations
from hvxdsl.compiler.packets.dependences import carried_sources, loop_edges
from hvxdsl.compiler.packets.fusion import Units, fuse
from hvxdsl.compiler.pipeline.folding import folder_of
from hvxdsl.compiler.pipeline.modulo import search, tighten
from hvxdsl.compiler.pipeline.problem import FILES, Life, Problem, Schedule
from hvxdsl.compiler.pipeline.squeeze import squeeze

# The placer's search is thorough, but too slow for a longer body.
_LONGEST_PLACED = 200
# Efforts, in units placed. A loop with few trips would not repay the last.
_QUICK_PLACING, _QUICK_FOLDING = 1000, 400
_PLACING, _FOLDING, _TIGHTENING = 2500, 2500, 3000
_MOST_SQUEEZES = 2
# A long body is slow to squeeze, which must then have this much to gain.
_FAR_OVER = 1.1
_WITHIN_REACH = 1.27
_FEWEST_IMPROVED_TRIPS = 4
# Another way of fusing will not make up for this many missing registers.
_HOPELESS = 4
# With latencies stretched this much, an iteration needs about as many registers as a good schedule does.
_USUAL_STRETCH = 1.3


@dataclass(frozen=True)
class Plan:
    problem: Problem
    units: Units
    schedule: Schedule

    @property
    def excess(self) -> int:
        return sum(self.schedule.excess)

    def apply(self, loop: Loop) -> None:
        """Give each operation its cycle within one iteration."""
        ops = operations(loop.body)
        for members, time in zip(self.units.members, self.schedule.times, strict=True):
            for index in members:
                ops[index].cycle, ops[index].fused = time, self.units.forms.get(index)


class Planner:
    def __init__(self, loop: Loop, limits: Mapping[str, int], arch: int) -> None:
        self.loop, self.arch = loop, arch
        self.ops = operations(loop.body)
        invariants = Counter(value.file for value in free_values(loop))
        self.registers = tuple(limits[file] - invariants[file] for file in FILES)
        self.edges = loop_edges(loop)
        self.units = self.fused(allowed=True, use_cur=False)
        self.problem = self.problem_of(self.units)
        self.least_interval = self.problem.least_interval
        self.squeezes = _MOST_SQUEEZES

    def fused(self, *, allowed: bool, use_cur: bool) -> Units:
        carried = {each.next for each in self.loop.carried}
        unfused = set() if allowed else {value for op in self.ops for value in op.results}
        return fuse(
            self.ops, self.edges, self.arch, unfused=unfused, escapes=carried.__contains__, use_cur=use_cur
        )

    @cached_property
    def other_fusions(self) -> dict[Problem, Units]:
        others = (self.fused(allowed=each, use_cur=each) for each in (True, False))
        return {problem: each for each in others if (problem := self.problem_of(each)) != self.problem}

    def fusions(self) -> Iterator[tuple[Problem, Units]]:
        yield self.problem, self.units
        yield from self.other_fusions.items()

    def problem_of(self, units: Units) -> Problem:
        unit_of = {index: unit for unit, members in enumerate(units.members) for index in members}
        readers: dict[Value | None, dict[tuple[int, int], None]] = defaultdict(dict)
        for edge in self.edges:
            readers[edge.value][unit_of[edge.target], edge.distance] = None
        for op in self.ops:
            # Until both halves of a scalar pair are free, no other pair can use either.
            for low in layout(op.form).result_pairs if op.access else ():
                halves = op.results[low : low + 2]
                readers.update(dict.fromkeys(halves, readers[halves[0]] | readers[halves[1]]))
        sources = carried_sources(self.loop)
        carried = {each.next for each in self.loop.carried}
        numbers: dict[Value, int] = {}
        lives: list[Life] = []
        for index, op in enumerate(self.ops):
            overwritten = {result: sources[op.value(position)] for position, result in layout(op.form).ties}
            for position, value in enumerate(op.results):
                before, distance = overwritten.get(position, (value, 1))
                is_fresh = value.file == "V" and index in units.forms
                head = None if distance else numbers[before]
                numbers[value] = len(lives)
                lives.append(
                    Life(value.file, unit_of[index], tuple(readers[value]), is_fresh, value in carried, head)
                )
        timing = tuple(dict.fromkeys(edge[:4] for edge in units.edges))
        return Problem(tuple(units.contents), timing, tuple(lives), self.arch)

    def vectors_lacking(self, spare: int) -> int:
        """An estimate, for a schedule near the least interval."""
        return folder_of(self.problem).vectors_needed(_USUAL_STRETCH) + spare - self.registers[0]

    def spare_loads(self, share: float) -> float:
        """How many more vector loads would fill this share of the packets with one."""
        return share * self.least_interval - sum(op.form.is_hvx and op.form.loads for op in self.ops)

    def placed(self, interval: int, effort: int) -> Plan | None:
        """The placer's best, which may need too many registers."""
        best = None
        for problem, units in self.fusions() if len(self.ops) <= _LONGEST_PLACED else ():
            schedule = problem.least_interval <= interval and search(
                problem, interval, self.registers, effort
            )
            if schedule and (best is None or schedule.cost < best.schedule.cost):
                best = Plan(problem, units, schedule)
                if not 0 < best.excess <= _HOPELESS:
                    break
        return best

    def folded(self, effort: int) -> Plan | None:
        passes = max(effort // len(self.problem.contents), 3)
        schedule = folder_of(self.problem).fold(self.registers, passes)
        return Plan(self.problem, self.units, schedule) if schedule else None

    def easy(self) -> Plan | None:
        """A plan at the least interval that fits the registers, if one comes at once."""
        plan = self.placed(self.least_interval, _QUICK_PLACING) if min(self.registers) >= 0 else None
        return plan if plan and not plan.excess else None

    def quick(self) -> Plan | None:
        """A plan that fits the registers."""
        return self.folded(_QUICK_FOLDING) if min(self.registers) >= 0 else None

    def improved(self, plan: Plan) -> Plan:
        """A plan that is no worse than the given one."""
        if self.loop.counter.high + 1 < _FEWEST_IMPROVED_TRIPS:
            return plan
        # Placing ignores the registers, so it cannot help where they have cost so much.
        is_near = plan.schedule.interval <= _WITHIN_REACH * self.least_interval
        if is_near and (better := self.fitted(self.placed(self.least_interval, _PLACING))):
            return better
        plan = self.folded(_FOLDING) or plan
        while plan.schedule.interval > self.least_interval:
            schedule = tighten(plan.problem, plan.schedule, self.registers, _TIGHTENING)
            shorter = self.fitted(replace(plan, schedule=schedule) if schedule else None)
            if shorter is None and plan.schedule.interval - 1 > self.least_interval:
                shorter = self.fitted(self.placed(plan.schedule.interval - 1, _QUICK_PLACING))
            if shorter is None:
                break
            plan = shorter
        return plan

    def fitted(self, plan: Plan | None) -> Plan | None:
        """The plan if it fits the registers, or if squeezing makes it."""
        if plan is None:
            return None
        is_worth_it = (
            len(self.ops) <= _LONGEST_PLACED or plan.schedule.interval > _FAR_OVER * self.least_interval
        )
        if 0 < plan.excess <= _HOPELESS and self.squeezes and is_worth_it:
            self.squeezes -= 1
            plan = replace(plan, schedule=squeeze(plan.problem, plan.schedule, self.registers))
        return None if plan.excess else plan
