"""Choosing how an innermost loop overlaps its iterations, within the registers that it may use."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from hvxdsl.compiler.dependences import Edge, carried_sources, loop_edges
from hvxdsl.compiler.fusion import Units, fuse
from hvxdsl.compiler.ir import Loop, free_values, layout, operations
from hvxdsl.compiler.linear import Value
from hvxdsl.compiler.modulo import FILES, Life, Problem, Schedule, search

# Placements to try for each way of fusing, at the least interval and at longer ones.
_FIRST_EFFORT, _LATER_EFFORT = 4000, 1200


@dataclass(frozen=True)
class Plan:
    units: Units
    schedule: Schedule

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
        edges = loop_edges(loop)
        choices = [self.fused(edges, *how) for how in ((True, False), (True, True), (False, False))]
        self.choices = {self.problem(units, edges): units for units in choices}
        self.least = {problem: problem.least_interval() for problem in self.choices}
        self.least_interval = min(self.least.values())

    def fused(self, edges: list[Edge], allowed: bool, use_cur: bool) -> Units:
        carried = {each.next for each in self.loop.carried}
        return fuse(
            self.ops,
            edges,
            self.arch,
            may_fuse=lambda _: allowed,
            escapes=carried.__contains__,
            use_cur=use_cur,
        )

    def problem(self, units: Units, edges: list[Edge]) -> Problem:
        unit_of = {index: unit for unit, members in enumerate(units.members) for index in members}
        readers: dict[Value | None, dict[tuple[int, int], None]] = defaultdict(dict)
        for edge in edges:
            readers[edge.value][unit_of[edge.target], edge.distance] = None
        sources = carried_sources(self.loop)
        carried = {each.next for each in self.loop.carried}
        numbers: dict[Value, int] = {}
        lives = []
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

    def at(self, interval: int) -> Plan | None:
        """The best plan found at an interval. It may need too many registers."""
        effort = _FIRST_EFFORT if interval == self.least_interval else _LATER_EFFORT
        best = None
        # Easy loops are settled by a quick look at each way of fusing.
        for tries in (0, effort):
            for problem, units in self.choices.items():
                schedule = (
                    search(problem, interval, self.registers, tries)
                    if interval >= self.least[problem]
                    else None
                )
                if schedule is not None and (best is None or schedule.cost < best.schedule.cost):
                    best = Plan(units, schedule)
                if best is not None and not any(best.schedule.excess):
                    return best
        return best

    def longer_intervals(self) -> list[int]:
        """The intervals to back off to, up to the length of an iteration that overlaps nothing."""
        problem = next(iter(self.choices))
        longest = max(problem.earliest(1 << 20) or [0]) + self.least_interval
        intervals = [self.least_interval]
        while (following := intervals[-1] + max(1, intervals[-1] * len(intervals) // 40)) <= longest:
            intervals.append(following)
        return intervals[1:]
