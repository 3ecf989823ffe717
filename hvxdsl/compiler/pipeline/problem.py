"""A loop as the modulo scheduler sees it, and what a schedule for it costs."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from hvxdsl.compiler.packets.resources import Contents, combine, forms_of, resource_bound, resource_totals

FILES = "VRQP"


class Life(NamedTuple):
    """A value that the loop makes."""

    file: str
    maker: int
    readers: tuple[tuple[int, int], ...]  # (unit, distance)
    is_fresh: bool  # Loaded by .cur or .tmp, so its register is taken from the start of the packet.
    is_carried: bool
    head: int | None  # The life whose register it overwrites, if that chain starts in this iteration.

    def extent(self, times: list[int], interval: int) -> tuple[int, int]:
        """It holds a register from the end of the first packet to the start of the second."""
        made = times[self.maker]
        end = made + 1
        for unit, distance in self.readers:
            end = max(end, times[unit] + distance * interval)
        return made - self.is_fresh, end


class Sharing(dict[int, bool]):
    """Whether units fit in one packet, by the sum of their kinds.

    In that, a byte counts the eighths of a packet that they take of each resource, and above those,
    three bits count each distinct unit.
    """

    def __init__(self, contents: tuple[Contents, ...], arch: int) -> None:
        self.distinct, self.arch = list(dict.fromkeys(contents)), arch
        demands = [resource_totals(forms_of(each), arch).values() for each in self.distinct]
        self.shift = 8 * len(resource_totals((), arch))
        self.ones = (1 << self.shift) // 255
        kinds = {
            each: int.from_bytes(bytes(int(8 * share) for share in demands[index]), "little")
            + (1 << self.shift + 3 * index)
            for index, each in enumerate(self.distinct)
        }
        self.kinds = [kinds[each] for each in contents]

    def __missing__(self, total: int) -> bool:
        items: Contents = ()
        rest = total >> self.shift
        is_over = (total + (127 - 8) * self.ones) & 128 * self.ones
        while rest and not is_over:
            index = (rest.bit_length() - 1) // 3
            items += self.distinct[index]
            rest -= 1 << 3 * index
        is_possible = not is_over and len(items) <= 4
        verdict = self[total] = is_possible and combine((), tuple(sorted(items)), self.arch) is not None
        return verdict


@dataclass(frozen=True)
class Problem:
    contents: tuple[Contents, ...]
    edges: tuple[tuple[int, int, int, int], ...]  # (source, target, latency, distance)
    lives: tuple[Life, ...]
    arch: int

    @property
    def bound(self) -> float:
        return resource_bound(forms_of(item for unit in self.contents for item in unit), self.arch)[0]

    @cached_property
    def sharing(self) -> Sharing:
        return Sharing(self.contents, self.arch)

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

    @cached_property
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


def judge(problem: Problem, interval: int, times: list[int], registers: tuple[int, ...]) -> Schedule:
    first = min(times)
    times = [time - first for time in times]
    steps = {file: [0] * (interval + 1) for file in FILES}
    spans: dict[str, list[int]] = {file: [] for file in FILES}
    starts: list[int] = []
    unroll = 1
    for life in problem.lives:
        start, end = life.extent(times, interval)
        starts.append(start if life.head is None else starts[life.head])
        unroll = max(unroll, -((starts[-1] - end) // interval))
        spans[life.file].append(-((start - end) // interval))
        step = steps[life.file]
        step[0] += end // interval - start // interval
        step[start % interval] += 1
        step[end % interval] -= 1
    peaks = (max(accumulate(steps[file])) for file in FILES)
    excess = tuple(max(peak - most, 0) for peak, most in zip(peaks, registers, strict=True))

    def predicates_lacking(copies: int) -> int:
        """With so few registers, no short life can fill the gap that a long one leaves round the kernel."""
        lacking = 0
        for file in "QP":
            long = sum(-(-copies // (copies // span)) for span in spans[file] if span > 1)
            lacking += max(long + (1 in spans[file]) - registers[FILES.index(file)], 0)
        return lacking

    return Schedule(interval, tuple(times), min(range(unroll, unroll + 4), key=predicates_lacking), excess)


class Rules:
    """A problem at one interval: the gaps that units must keep, and which can share a packet."""

    def __init__(self, problem: Problem, interval: int) -> None:
        self.problem, self.interval = problem, interval
        self.count = len(problem.contents)
        self.before: list[list[tuple[int, int]]] = [[] for _ in problem.contents]
        self.after: list[list[tuple[int, int]]] = [[] for _ in problem.contents]
        gaps: dict[tuple[int, int], int] = {}
        for source, target, latency, distance in problem.edges:
            gap = latency - distance * interval
            gaps[source, target] = max(gap, gaps.get((source, target), gap))
        for (source, target), gap in gaps.items():
            if source != target:
                self.before[target].append((source, gap))
                self.after[source].append((target, gap))
        self.kinds, self.fits = problem.sharing.kinds, problem.sharing


class Packets:
    """The units in each packet of a kernel."""

    def __init__(self, rules: Rules) -> None:
        self.kinds, self.fits = rules.kinds, rules.fits
        self.units: list[list[int]] = [[] for _ in range(rules.interval)]
        self.sums = [0] * rules.interval  # Of each packet's kinds.

    def add(self, row: int, unit: int) -> None:
        self.units[row].append(unit)
        self.sums[row] += self.kinds[unit]

    def remove(self, row: int, unit: int) -> None:
        self.units[row].remove(unit)
        self.sums[row] -= self.kinds[unit]

    def has_room(self, row: int, unit: int) -> bool:
        return self.fits[self.sums[row] + self.kinds[unit]]

    def obstacles(self, row: int, newcomer: int) -> list[int]:
        """The units of a packet whose leaving would make room for another."""
        crowded = self.sums[row] + self.kinds[newcomer]
        return [each for each in self.units[row] if self.fits[crowded - self.kinds[each]]]

    @property
    def are_legal(self) -> bool:
        """The slot test is a heuristic, which a packet might fail after losing an instruction."""
        return all(self.fits[each] for each in self.sums)
