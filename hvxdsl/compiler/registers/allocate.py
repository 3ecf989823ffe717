"""Giving each web a register: first fit, with evictions when none is free."""

from __future__ import annotations

import random
from collections import deque
from dataclasses import dataclass

from hvxdsl.compiler.ir.linear import Value
from hvxdsl.compiler.ir.nodes import Node
from hvxdsl.compiler.ir.registers import REGISTERS
from hvxdsl.compiler.registers.coalesce import Web, Webs
from hvxdsl.compiler.registers.liveness import Liveness, Timeline
from hvxdsl.compiler.registers.schedule import restricted_values

_LOW_REGISTERS = tuple(range(8))
# How often the allocator may evict one group before giving up on it.
_PATIENCE = 40


@dataclass(eq=False)
class _Group:
    """One register, or a pair: the values and ranges of each half."""

    file: str
    values: list[list[Value]]
    ranges: list[list[tuple[int, int]]]
    choices: tuple[int, ...]
    number: int = -1
    evictions: int = 0


@dataclass(frozen=True)
class Failure:
    origin: object  # Of the region where the pressure is highest.
    file: str
    pressure: int
    is_restricted: bool


class AllocationError(Exception):
    """Some values got no register. The driver makes room and tries again."""

    def __init__(self, failures: list[Failure]) -> None:
        super().__init__(failures)
        self.failures = failures


def allocate(nodes: list[Node], webs: Webs) -> dict[Value, int]:
    liveness = Liveness(nodes, scheduled=True)
    groups = _groups(liveness, webs, set(restricted_values(nodes)))
    failures = []
    for file in REGISTERS:
        if failed := _colour([group for group in groups if group.file == file]):
            pressure = liveness.pressure_in(file)
            failures += [_failure(group, pressure, liveness) for group in failed]
    if failures:
        raise AllocationError(failures)
    return {
        value: group.number + half
        for group in groups
        for half, values in enumerate(group.values)
        for value in values
    }


def _failure(group: _Group, pressure: list[int], liveness: Liveness) -> Failure:
    positions = (at for ranges in group.ranges for start, end in ranges for at in range(start, end + 1))
    peak = max(positions, key=pressure.__getitem__)
    is_restricted = group.file == "R" and max(group.choices) in _LOW_REGISTERS
    return Failure(liveness.origins[peak // 2], group.file, pressure[peak], is_restricted)


def _groups(liveness: Liveness, webs: Webs, restricted: set[Value]) -> list[_Group]:
    groups = []
    seen: set[Web] = set()
    for value in liveness.starts:
        assert isinstance(value, Value)
        web = webs.of.get(value)
        if web in seen:
            continue
        halves = (
            []
            if web is None
            else [web]
            if web.partner is None
            else [web, web.partner][:: -1 if web.is_high else 1]
        )
        seen.update(halves)
        values = [half.timeline.owners for half in halves] or [[value]]
        ranges = [_merged([(liveness.starts[each], liveness.ends[each]) for each in half]) for half in values]
        is_low = any(not restricted.isdisjoint(half) for half in values)
        choices = _LOW_REGISTERS if is_low else REGISTERS[value.file]
        if len(values) == 2:
            choices = tuple(number for number in choices if number % 2 == 0 and number + 1 in choices)
        groups.append(_Group(value.file, values, ranges, choices))
    return groups


def _merged(ranges: list[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, end in sorted(ranges):
        if merged and start <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


def _colour(groups: list[_Group]) -> list[_Group]:
    """Set the groups' numbers, and return those that got none."""
    timelines: list[Timeline[_Group]] = [Timeline() for _ in range(32)]
    chooser = random.Random(0)
    # Single ranges come last and in order of their starts, which alone would be optimal.
    queue = deque(
        sorted(groups, key=lambda each: (len(each.choices), -len(each.ranges[0]), each.ranges[0][0][0]))
    )
    failed: list[_Group] = []
    patience = 3000 + 2 * len(groups)

    def rivals(group: _Group, number: int) -> list[_Group]:
        extents = (
            (timelines[number + half], each) for half, ranges in enumerate(group.ranges) for each in ranges
        )
        return list(
            dict.fromkeys(rival for timeline, each in extents for rival in timeline.owners_within(*each))
        )

    while queue:
        group = queue.popleft()
        low, *high = group.ranges
        free = (each for each in group.choices if timelines[each].is_free(low))
        number = next((each for each in free if not high or timelines[each + 1].is_free(high[0])), None)
        if number is None:
            patience -= 1
            if group.evictions >= _PATIENCE or patience < 0:
                failed.append(group)
                continue
            options = [(each, rivals(group, each)) for each in group.choices]
            number, evicted = min(options, key=lambda option: chooser.random() + sum(map(_weight, option[1])))
            for rival in evicted:
                rival.evictions += 1
                for half, ranges in enumerate(rival.ranges):
                    for start, _ in ranges:
                        timelines[rival.number + half].remove(start)
            queue.extendleft(evicted)
        group.number = number
        for half, ranges in enumerate(group.ranges):
            for start, end in ranges:
                timelines[number + half].add(start, end, group)
    return failed


def _weight(group: _Group) -> int:
    """The cost of evicting it, which grows each time so that the search does not circle."""
    return len(group.ranges) * (1 + group.evictions)
