"""The search for a modulo schedule: a time for each unit, such that iterations can start `interval` apart."""

from __future__ import annotations

import heapq
import math
import random
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from hvxdsl.compiler.dependences import MOST_STAGES
from hvxdsl.compiler.resources import Contents, combine, forms_of, resource_bound

FILES = "VRQP"


class Life(NamedTuple):
    """A value that the loop makes."""

    file: str
    maker: int
    readers: tuple[tuple[int, int], ...]  # (unit, distance)
    is_fresh: bool  # Loaded by .cur or .tmp, so its register is taken from the start of the packet.
    is_carried: bool
    head: int | None  # The life whose register it overwrites, if that chain starts in this iteration.


@dataclass(frozen=True)
class Problem:
    contents: tuple[Contents, ...]
    edges: tuple[tuple[int, int, int, int], ...]  # (source, target, latency, distance)
    lives: tuple[Life, ...]
    arch: int

    @property
    def bound(self) -> float:
        return resource_bound(forms_of(item for unit in self.contents for item in unit), self.arch)[0]

    def earliest(self, interval: int) -> list[int] | None:
        """The earliest times with unlimited resources, or None if a recurrence needs a longer interval."""
        times = [0] * len(self.contents)
        edges = sorted(self.edges)
        for _ in range(min(sum(edge[3] > 0 for edge in edges), 30) + 2):
            before = list(times)
            for source, target, latency, distance in edges:
                times[target] = max(times[target], times[source] + latency - distance * interval)
            if times == before:
                return times
        return None

    def least_interval(self) -> int:
        low = high = max(math.ceil(self.bound), 1)
        while self.earliest(high) is None:
            low, high = high + 1, high * 2
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if self.earliest(middle) is None else (low, middle)
        return high


@dataclass(frozen=True)
class Schedule:
    interval: int
    times: tuple[int, ...]
    unroll: int  # Copies of the kernel, so that no value outlives its register.
    excess: tuple[int, ...]  # The registers of each file that it lacks.

    @property
    def stages(self) -> int:
        return max(self.times) // self.interval + 1

    @property
    def cost(self) -> tuple[int, int]:
        return sum(self.excess), self.stages + self.unroll


@lru_cache(maxsize=512)
def search(problem: Problem, interval: int, registers: tuple[int, ...], effort: int) -> Schedule | None:
    """The best schedule found in about `effort` placements. It may need more than the given registers."""
    earliest = problem.earliest(interval)
    if earliest is None:
        return None
    placer = _Placer(problem, interval, earliest)
    best = None
    for attempt in range(max(effort // len(earliest), 4)):
        times = placer.attempt(attempt)
        if times is not None:
            schedule = _judge(problem, interval, times, registers)
            if schedule.stages <= MOST_STAGES and (best is None or schedule.cost < best.cost):
                best = schedule
        if best is not None and not any(best.excess) and attempt >= 3:
            break
    return best


def _judge(problem: Problem, interval: int, times: list[int], registers: tuple[int, ...]) -> Schedule:
    first = min(times)
    times = [time - first for time in times]
    steps = {file: [0] * (interval + 1) for file in FILES}
    starts: list[int] = []
    unroll = 1
    for life in problem.lives:
        made = times[life.maker]
        start = made - life.is_fresh
        end = max([made + 1, *(times[unit] + distance * interval for unit, distance in life.readers)])
        if life.is_carried:
            end = max(end, made - made % interval + interval)
        starts.append(start if life.head is None else starts[life.head])
        unroll = max(unroll, -((starts[-1] - end) // interval))
        step = steps[life.file]
        step[0] += end // interval - start // interval
        step[start % interval] += 1
        step[end % interval] -= 1
    peaks = (max(accumulate(steps[file])) for file in FILES)
    excess = tuple(max(peak - most, 0) for peak, most in zip(peaks, registers, strict=True))
    return Schedule(interval, tuple(times), unroll, excess)


class _Placer:
    """Places each unit as near as it can to the neighbours that it exchanges values with, evicting as needed."""

    def __init__(self, problem: Problem, interval: int, earliest: list[int]) -> None:
        self.problem, self.interval, self.earliest = problem, interval, earliest
        self.count = len(earliest)
        self.random = random.Random(interval)
        self.before: list[list[tuple[int, int]]] = [[] for _ in earliest]
        self.after: list[list[tuple[int, int]]] = [[] for _ in earliest]
        for source, target, latency, distance in problem.edges:
            if source != target:
                self.before[target].append((source, latency - distance * interval))
                self.after[source].append((target, latency - distance * interval))
        self.inputs: list[list[int]] = [[] for _ in earliest]
        self.outputs: list[list[int]] = [[] for _ in earliest]
        scalar_only = all(life.file in "RP" for life in problem.lives)
        for life in problem.lives:
            for unit, distance in life.readers:
                is_pointer = life.file == "R" and life.is_carried and not scalar_only
                if not distance and unit != life.maker and not is_pointer:
                    self.inputs[unit].append(life.maker)
                    self.outputs[life.maker].append(unit)
        kinds = {contents: index for index, contents in enumerate(dict.fromkeys(problem.contents))}
        self.kinds = [kinds[contents] for contents in problem.contents]
        self.accepts: dict[Contents, dict[int, Contents | None]] = defaultdict(dict)

    def joined(self, row: Contents, unit: int) -> Contents | None:
        known, kind = self.accepts[row], self.kinds[unit]
        if kind not in known:
            known[kind] = combine(row, self.problem.contents[unit], self.problem.arch)
        return known[kind]

    def order(self, attempt: int) -> list[int]:
        """Even attempts work back from the results, and odd ones forward."""
        units = list(range(self.count))
        if attempt >= 2:
            noise = 0 if attempt < 4 else self.random.choice((1, 3, 8))
            keys = self.earliest if attempt % 4 >= 2 else units
            units = self.topological([key + noise * self.random.random() for key in keys], attempt % 2 == 0)
        if attempt % 2 == 0:
            return units[::-1]
        # Loads and what only reshapes them wait for their first reader, and are then placed just in time.
        waiting: set[int] = set()
        order: list[int] = []
        for unit in units:
            inputs = self.inputs[unit]
            if self.outputs[unit] and len(inputs) <= 1 and waiting.issuperset(inputs):
                waiting.add(unit)
                continue
            pending = [unit]
            while pending:
                order.append(pending.pop())
                pending += [each for each in dict.fromkeys(self.inputs[order[-1]]) if each in waiting]
                waiting.difference_update(pending)
        return order

    def topological(self, keys: list[float], backward: bool) -> list[int]:
        """The units by their keys, adjusted so that each comes after its inputs."""
        for unit in reversed(range(self.count)) if backward else range(self.count):
            if backward:
                keys[unit] = min([keys[unit], *(keys[each] for each in self.outputs[unit])])
            else:
                keys[unit] = max([keys[unit], *(keys[each] for each in self.inputs[unit])])
        return sorted(range(self.count), key=keys.__getitem__)

    def attempt(self, attempt: int) -> list[int] | None:
        interval = self.interval
        order = self.order(attempt)
        rank = {unit: index for index, unit in enumerate(order)}
        queue = list(range(self.count))
        times: dict[int, int] = {}
        last_forced: dict[int, int] = {}
        rows: list[Contents] = [()] * interval
        occupants: list[list[int]] = [[] for _ in range(interval)]
        cursor = 0

        def evict(unit: int) -> None:
            row = times.pop(unit) % interval
            occupants[row].remove(unit)
            rows[row] = tuple(sorted(item for each in occupants[row] for item in self.problem.contents[each]))
            heapq.heappush(queue, rank[unit])

        for _ in range(5 * self.count + 20):
            if not queue:
                # A row that lost an instruction is almost always still legal, but the slot test is no matching.
                legal = all(combine((), row, self.problem.arch) is not None for row in rows)
                return [times[unit] for unit in range(self.count)] if legal else None
            unit = order[heapq.heappop(queue)]
            early = max(
                (times[each] + gap for each, gap in self.before[unit] if each in times), default=-math.inf
            )
            late = min(
                (times[each] - gap for each, gap in self.after[unit] if each in times), default=math.inf
            )
            fed = any(each in times for each in self.inputs[unit])
            feeding = any(each in times for each in self.outputs[unit])
            forward = fed if fed != feeding else attempt % 2 == 1
            start = int(early if forward else late) if fed or feeding else int(min(max(cursor, early), late))
            step = 1 if forward else -1
            candidates = [
                *range(
                    start,
                    int(min(start + interval - 1, late) if forward else max(start - interval + 1, early))
                    + step,
                    step,
                )
            ]
            if not (fed or feeding):
                other = min(start + interval - 1, late) if not forward else max(start - interval + 1, early)
                candidates += range(start - step, int(other) - step, -step)
            time = next(
                (each for each in candidates if self.joined(rows[each % interval], unit) is not None), None
            )
            if time is None or not early <= time <= late:
                time = start
                if unit in last_forced:
                    time += step * self.random.randrange(min(interval, 2 + len(candidates)))
                last_forced[unit] = time
                late_ones = [
                    each for each, gap in self.before[unit] if each in times and times[each] + gap > time
                ]
                early_ones = [
                    each for each, gap in self.after[unit] if each in times and times[each] - gap < time
                ]
                for each in dict.fromkeys(late_ones + early_ones):
                    evict(each)
                while self.joined(rows[time % interval], unit) is None:
                    evict(self.obstacle(occupants[time % interval], unit))
            row = time % interval
            rows[row] = self.joined(rows[row], unit) or ()
            occupants[row].append(unit)
            times[unit] = time
            if not (fed or feeding):
                cursor = time
        return None

    def obstacle(self, occupants: list[int], unit: int) -> int:
        """An occupant to evict: if possible, one whose leaving is enough."""
        contents = self.problem.contents
        enough = [
            each
            for each in occupants
            if self.joined(
                tuple(sorted(item for other in occupants if other != each for item in contents[other])), unit
            )
        ]
        return self.random.choice(enough or occupants)
