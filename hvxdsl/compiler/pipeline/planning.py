"""Choosing how an innermost loop overlaps its iterations, within the registers that it may use."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from hvxdsl.compiler.ir.linear import Value
from hvxdsl.compiler.ir.nodes import Loop, free_values, layout, operations
from hvxdsl.compiler.packets.dependences import Edge, carried_sources, loop_edges
from hvxdsl.compiler.packets.fusion import Units, fuse
from hvxdsl.compiler.pipeline.modulo import search
from hvxdsl.compiler.pipeline.problem import FILES, Life, Problem, Schedule
from hvxdsl.compiler.pipeline.squeeze import squeeze

# Placements to try for each way of fusing, at the least interval and at longer ones.
_FIRST_EFFORT, _LATER_EFFORT = 2000, 600
_LONGEST_SQUEEZED, _FEWEST_SQUEEZED_TRIPS = 150, 12


@dataclass(frozen=True)
class Plan:
    problem: Problem
    units: Units
    schedule: Schedule

    @property
    def fits(self) -> bool:
        return not any(self.schedule.excess)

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
        # Squeezing takes tenths of a second, and gains a packet or two.
        self.is_worth_squeezing = (
            len(self.ops) <= _LONGEST_SQUEEZED and loop.counter.high >= _FEWEST_SQUEEZED_TRIPS
        )

    def fused(self, edges: list[Edge], allowed: bool, use_cur: bool) -> Units:
        carried = {each.next for each in self.loop.carried}
        unfused = set() if allowed else {value for op in self.ops for value in op.results}
        return fuse(
            self.ops,
            edges,
            self.arch,
            unfused=unfused,
            escapes=carried.__contains__,
            use_cur=use_cur,
        )

    def problem(self, units: Units, edges: list[Edge]) -> Problem:
        unit_of = {index: unit for unit, members in enumerate(units.members) for index in members}
        readers: dict[Value | None, dict[tuple[int, int], None]] = defaultdict(dict)
        for edge in edges:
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

    def at(self, interval: int, *, is_first: bool) -> Plan | None:
        """The best plan found at an interval. It may need too many registers."""
        best = None
        # Easy loops are settled by a quick look at each way of fusing.
        for effort in (0, _FIRST_EFFORT if is_first else _LATER_EFFORT):
            for problem in (each for each in self.choices if self.least[each] <= interval):
                schedule = search(problem, interval, self.registers, effort)
                if schedule is not None and (best is None or schedule.cost < best.schedule.cost):
                    best = Plan(problem, self.choices[problem], schedule)
                    if best.fits:
                        return best
        return best

    def squeezed(self, plan: Plan, seed: int) -> Plan:
        return replace(plan, schedule=squeeze(plan.problem, plan.schedule, self.registers, seed))

    def intervals(self) -> list[int]:
        """Those to try, in growing steps, up to the length of an iteration that overlaps nothing."""
        problem = next(iter(self.choices))
        longest = max(problem.earliest(1 << 20) or [0]) + self.least_interval
        intervals = [self.least_interval]
        while (following := intervals[-1] + max(1, intervals[-1] * len(intervals) // 30)) <= longest:
            intervals.append(following)
        return intervals
