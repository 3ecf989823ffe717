"""Shortening the lifetimes in a modulo schedule that needs too many registers, by simulated annealing."""

from __future__ import annotations

import math
import random
from functools import lru_cache
from itertools import accumulate

from hvxdsl.compiler.packets.dependences import MOST_STAGES
from hvxdsl.compiler.pipeline.problem import FILES, Packets, Problem, Rules, Schedule, judge

# A move that drags more units than this along is given up.
_LONGEST_MOVE = 12
_FURTHEST_GAP = 16
# What a register too many in one packet costs, in packets of lifetime.
_CROWDING = 1.0
_HOTTEST, _COLDEST = 3.0, 0.4
_MOVES_A_UNIT, _MOST_MOVES = 60, 4000


@lru_cache(maxsize=256)
def squeeze(problem: Problem, schedule: Schedule, registers: tuple[int, ...]) -> Schedule:
    """A schedule with the same interval that fits the registers, or failing that the nearest to it."""
    annealer = _Annealer(Rules(problem, schedule.interval), schedule, registers)
    moves = min(_MOVES_A_UNIT * len(schedule.times), _MOST_MOVES)
    best = schedule
    for move in range(moves):
        if annealer.move(_HOTTEST * (_COLDEST / _HOTTEST) ** (move / moves)) and annealer.excess < sum(
            best.excess
        ):
            found = judge(problem, schedule.interval, annealer.times, registers)
            if found.stages <= MOST_STAGES and annealer.rows.are_legal:
                best = found
                if not any(best.excess):
                    break
    return best


class _Annealer:
    def __init__(self, rules: Rules, schedule: Schedule, registers: tuple[int, ...]) -> None:
        self.rules, self.interval = rules, rules.interval
        self.random = random.Random(0)
        self.times = list(schedule.times)
        self.rows = Packets(rules)
        for unit, time in enumerate(self.times):
            self.rows.add(time % self.interval, unit)
        self.limits = dict(zip(FILES, registers, strict=True))
        self.lives = rules.problem.lives
        short = {file for file, lacking in zip(FILES, schedule.excess, strict=True) if lacking}
        self.weights = [1.0 if life.file in short else 0.1 for life in self.lives]
        self.touching: list[list[int]] = [[] for _ in self.times]
        for index, life in enumerate(self.lives):
            for unit in dict.fromkeys([life.maker, *(unit for unit, _ in life.readers)]):
                self.touching[unit].append(index)
        self.steps = {life.file: [0] * self.interval for life in self.lives}
        self.extents = [(0, 0)] * len(self.lives)
        self.length = 0.0
        for index, life in enumerate(self.lives):
            self.stretch(index, life.extent(self.times, self.interval))
        self.cost, self.excess = self.measure()

    def stretch(self, index: int, extent: tuple[int, int]) -> None:
        interval, steps = self.interval, self.steps[self.lives[index].file]
        for (start, end), sign in ((self.extents[index], -1), (extent, 1)):
            steps[0] += sign * (end // interval - start // interval)
            steps[start % interval] += sign
            steps[end % interval] -= sign
            self.length += sign * (end - start) * self.weights[index]
        self.extents[index] = extent

    def measure(self) -> tuple[float, int]:
        crowding = excess = 0
        for file, steps in self.steps.items():
            limit = self.limits[file]
            over = [count - limit for count in accumulate(steps) if count > limit]
            crowding, excess = crowding + sum(over), excess + max(over, default=0)
        return self.length + _CROWDING * crowding, excess

    def move(self, temperature: float) -> bool:
        """Try one random move, and say whether it was kept."""
        unit = self.random.randrange(self.rules.count)
        reach = self.random.choice((1, 1, 2, 3, self.interval // 2 + 1))
        distance = self.random.randint(1, reach) if self.random.random() < 0.9 else self.interval
        before: dict[int, int] = {}
        unplaced: dict[int, tuple[int, int]] = {}
        is_kept = self.displace(unit, distance * self.random.choice((-1, 1)), before, unplaced)
        if is_kept:
            affected = {index: self.extents[index] for each in before for index in self.touching[each]}
            for index in affected:
                self.stretch(index, self.lives[index].extent(self.times, self.interval))
            cost, excess = self.measure()
            is_kept = cost <= self.cost or self.random.random() < math.exp((self.cost - cost) / temperature)
            if is_kept:
                self.cost, self.excess = cost, excess
                return True
            for index, extent in affected.items():
                self.stretch(index, extent)
        for each, time in before.items():
            if each not in unplaced:
                self.rows.remove(self.times[each] % self.interval, each)
            self.times[each] = time
            self.rows.add(time % self.interval, each)
        return False

    def displace(
        self, first: int, distance: int, before: dict[int, int], unplaced: dict[int, tuple[int, int]]
    ) -> bool:
        """Move a unit, and push aside what it then collides with. `before` gets the old times."""
        rules, interval, times, rows = self.rules, self.interval, self.times, self.rows
        fits, kinds, sums = rules.fits, rules.kinds, rows.sums

        def lift(unit: int, time: int, direction: int) -> None:
            if unit not in unplaced:
                before.setdefault(unit, times[unit])
                rows.remove(times[unit] % interval, unit)
            unplaced[unit] = (time, direction)

        lift(first, times[first] + distance, 1 if distance > 0 else -1)
        for step in range(_LONGEST_MOVE):
            if not unplaced:
                return True
            unit = next(iter(unplaced))
            time, direction = unplaced.pop(unit)
            # Only the first two insist on their packet. The others look for a gap.
            reach = min(interval, _FURTHEST_GAP)
            offsets = range(0, direction * reach, direction) if direction else _outward(reach)
            if step < 2 and direction and not rows.has_room(time % interval, unit):
                obstacles = rows.obstacles(time % interval, unit)
                if obstacles:
                    obstacle = self.random.choice(obstacles)
                    lift(obstacle, times[obstacle], 0)
            for offset in offsets:
                if fits[sums[(time + offset) % interval] + kinds[unit]]:
                    break
            else:
                unplaced[unit] = (time, direction)
                return False
            time = times[unit] = time + offset
            rows.add(time % interval, unit)
            for other, gap in rules.after[unit]:
                if (unplaced[other][0] if other in unplaced else times[other]) < time + gap:
                    lift(other, time + gap, 1)
            for other, gap in rules.before[unit]:
                if (unplaced[other][0] if other in unplaced else times[other]) > time - gap:
                    lift(other, time - gap, -1)
        return not unplaced


@lru_cache(maxsize=64)
def _outward(interval: int) -> list[int]:
    return sorted(range(-(interval // 2), interval - interval // 2), key=abs)
