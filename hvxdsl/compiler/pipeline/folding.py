"""Modulo scheduling for long or crowded loops: cut an iteration into stages, and pack them together.

The interval is whatever the packets come to, so there is no search over intervals, and an operation waits
when the registers are full. Cutting the result at another place, and packing it again, tightens it.
"""

from __future__ import annotations

import random
from bisect import insort
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate

from hvxdsl.compiler.packets.dependences import MOST_STAGES
from hvxdsl.compiler.pipeline.lifetimes import Iteration
from hvxdsl.compiler.pipeline.problem import FILES, Problem, Schedule, judge

# More stretch overlaps more iterations, which fills the packets and the registers.
_STRETCHES = (1.6, 1.3, 1.1, 0.95, 0.8, 0.65, 0.5, 0.35, 0.2, 0.0)
# How far past the first waiting unit a packet looks for others.
_WINDOW = 48
# The passes that may gain nothing before another start is tried.
_PATIENCE = 5
# A unit that takes a whole packet of the busiest resource goes this many packets ahead of its turn.
_URGENCY = 2


@lru_cache(maxsize=32)
def folder_of(problem: Problem) -> Folder:
    return Folder(problem)


class Folder:
    def __init__(self, problem: Problem) -> None:
        self.problem, self.least = problem, problem.least_interval
        self.iteration = Iteration(problem)
        self.orders = self.iteration.orders()
        self._starts: dict[float, list[_Cut]] = {}

    def starts(self, stretch: float) -> list[_Cut]:
        """A cut for each order, with those that need the fewest vectors first."""
        if stretch not in self._starts:
            timings = (self.iteration.times(order, self.least, stretch) for order in self.orders)
            cuts = [_Cut(self.iteration, times, self.least, 0.0) for times in timings if times is not None]
            self._starts[stretch] = sorted(cuts, key=lambda cut: cut.peaks[0])
        return self._starts[stretch]

    def vectors_needed(self, stretch: float) -> int:
        """With latencies stretched so much, or as far as the recurrences allow."""
        allowed = (self.starts(each) for each in _STRETCHES if each <= stretch)
        return next((cuts[0].peaks[0] for cuts in allowed if cuts), 0)

    def fold(self, registers: tuple[int, ...], passes: int) -> Schedule | None:
        """The schedule with the shortest interval that so many passes find within the registers."""
        chooser, best = random.Random(0), None
        # A fused load borrows a register that the cuts do not count.
        limits = [registers[0] - any(life.is_fresh for life in self.problem.lives), *registers[1:]]
        for cut in self._fitting(limits):
            shortest, stale, room = None, 0, limits.copy()
            while stale < _PATIENCE:
                found = judge(self.problem, *cut.pack(self.problem, room, chooser), registers)
                stale += 1
                if any(found.excess):
                    room = [each - (lacking > 0) for each, lacking in zip(room, found.excess, strict=True)]
                elif found.stages <= MOST_STAGES:
                    if shortest is None or found.interval < shortest:
                        shortest, stale = found.interval, 0
                    if best is None or (found.interval, found.cost) < (best.interval, best.cost):
                        best = found
                passes -= 1
                if passes <= 0 or (best is not None and best.interval <= self.least):
                    return best
                # Units of one packet keep their order, which the edges with no latency need.
                times = [time + 1e-5 * cut.positions[unit] for unit, time in enumerate(found.times)]
                self.iteration.delay(times, found.interval, 1)
                cut = _Cut(self.iteration, times, found.interval, chooser.randrange(found.interval) + 0.5)
        return best

    def _fitting(self, limits: list[int]) -> Iterator[_Cut]:
        for stretch in _STRETCHES:
            for cut in self.starts(stretch):
                if all(peak <= limit for peak, limit in zip(cut.peaks, limits, strict=True)):
                    yield _Cut(self.iteration, cut.times, self.least, 0.0)


class _Cut:
    """Ideal times, divided into stages. The kernel's order is by time within the stage."""

    def __init__(self, iteration: Iteration, times: list[float], period: float, phase: float) -> None:
        self.iteration, self.times = iteration, times
        stages = self.stages = [int((time + phase) // period) for time in times]
        self.rows = [time + phase - stage * period for time, stage in zip(times, stages, strict=True)]
        self.order = sorted(range(iteration.count), key=self.rows.__getitem__)
        positions = self.positions = [0] * iteration.count
        for position, unit in enumerate(self.order):
            positions[unit] = position
        changes = [[0] * (iteration.count + 1) for _ in FILES]
        self.entering = [0] * len(FILES)
        self.made: list[list[int]] = [[] for _ in times]  # The files of each unit's results.
        # For each value that a unit may be the last to read: its file, and the positions of all such readers.
        self.freed: list[list[tuple[int, list[int]]]] = [[] for _ in times]
        for life in iteration.lives:
            file = FILES.index(life.file)
            rounds = max([stages[unit] + distance for unit, distance in life.readers])
            last = [unit for unit, distance in life.readers if stages[unit] + distance == rounds]
            waiting = sorted([positions[unit] for unit in last])
            self.entering[file] += rounds - stages[life.maker]
            self.made[life.maker].append(file)
            for unit in last:
                self.freed[unit].append((file, waiting))
            changes[file][positions[life.maker]] += 1
            changes[file][waiting[-1]] -= 1
        # The pressure before each position, were the units that still wait to run in order.
        self.profiles = [
            list(accumulate(each, initial=first)) for each, first in zip(changes, self.entering, strict=True)
        ]
        self.peaks = [max(each) for each in self.profiles]

    def pack(self, problem: Problem, limits: list[int], chooser: random.Random) -> tuple[int, list[int]]:
        """The interval, and each unit's time. A cut can be packed once."""
        iteration, stages, positions = self.iteration, self.stages, self.positions
        followers: list[list[tuple[int, int]]] = [[] for _ in stages]
        waits, earliest, crossing = [0] * iteration.count, [0] * iteration.count, []
        for source, target, latency, distance in problem.edges:
            if rounds := distance + stages[target] - stages[source]:
                crossing.append((source, target, latency, rounds))
            else:
                followers[source].append((target, latency))
                waits[target] += 1
        keys = [
            (row - _URGENCY * load + chooser.random(), unit)
            for unit, (row, load) in enumerate(zip(self.rows, iteration.loads, strict=True))
        ]
        ready = sorted(keys[unit] for unit, count in enumerate(waits) if not count)
        rows, is_done = [0] * iteration.count, [False] * (iteration.count + 1)
        kinds, fits = problem.sharing.kinds, problem.sharing
        front = row = 0
        while ready:
            packet = at = 0
            while at < len(ready):
                unit = ready[at][1]
                position = positions[unit]
                at += 1
                if earliest[unit] > row or position > front + _WINDOW or not fits[packet + kinds[unit]]:
                    continue
                if position > front and not self._has_room(unit, front, limits):
                    continue
                self._hoist(unit, front)
                packet += kinds[unit]
                rows[unit], is_done[position] = row, True
                at -= 1
                del ready[at]
                while is_done[front]:
                    front, at = front + 1, 0
                for follower, latency in followers[unit]:
                    earliest[follower] = max(earliest[follower], row + latency)
                    waits[follower] -= 1
                    if not waits[follower]:
                        insort(ready, keys[follower])
                        at = 0
            row += 1
        spans = (
            -((rows[target] - rows[source] - latency) // rounds)
            for source, target, latency, rounds in crossing
        )
        interval = max(row, max(spans, default=0))
        return interval, [stage * interval + row for stage, row in zip(stages, rows, strict=True)]

    def _has_room(self, unit: int, front: int, limits: list[int]) -> bool:
        made = self.made[unit]
        for file in made:
            growth = made.count(file)
            for other, waiting in self.freed[unit]:
                growth -= other == file and len(waiting) == 1
            if (
                growth > 0
                and max(self.profiles[file][front : self.positions[unit] + 1]) + growth > limits[file]
            ):
                return False
        return True

    def _hoist(self, unit: int, front: int) -> None:
        position = self.positions[unit]
        spans = [(file, front, 1) for file in self.made[unit]]
        for file, waiting in self.freed[unit]:
            was_last = waiting[-1] == position
            waiting.remove(position)
            if was_last:
                spans.append((file, waiting[-1] + 1 if waiting else front, -1))
        for file, start, change in spans if position > front else ():
            profile = self.profiles[file]
            profile[start : position + 1] = [count + change for count in profile[start : position + 1]]
