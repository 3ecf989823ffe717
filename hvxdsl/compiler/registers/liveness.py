"""Live ranges on a line through the whole procedure. Step n reads at position 2n and writes at 2n + 1."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, groupby
from typing import Generic, TypeVar

from hvxdsl.compiler.ir.linear import Value
from hvxdsl.compiler.ir.nodes import Loop, Node, Op, Slot

Owner = TypeVar("Owner")


def packets_and_loops(nodes: list[Node], *, scheduled: bool = True) -> Iterator[list[Op] | Loop]:
    """Operations of one cycle come together, if they are scheduled."""
    for _, group in groupby(nodes, lambda node: node.cycle if scheduled and isinstance(node, Op) else node):
        members = list(group)
        yield members[0] if isinstance(members[0], Loop) else [op for op in members if isinstance(op, Op)]


class Liveness:
    def __init__(self, nodes: list[Node], *, scheduled: bool) -> None:
        self.starts: dict[Value | Slot, int] = {}
        self.ends: dict[Value | Slot, int] = {}
        self.positions: dict[Op, int] = {}
        self.origins: list[object] = []  # Of the innermost loop around each step.
        self._open: list[tuple[int, list[Value | Slot]]] = []  # Each loop's start, and what must outlast it.
        self._region(nodes, None, scheduled, scheduled)

    def _step(self, origin: object) -> int:
        self.origins.append(origin)
        return 2 * len(self.origins) - 2

    def _define(self, values: Iterable[Value | Slot], position: int) -> None:
        for value in values:
            self.starts[value] = self.ends[value] = position

    def _use(self, values: Iterable[Value | Slot], position: int) -> None:
        for value in values:
            start = self.starts[value]
            if self.ends[value] < position:
                self.ends[value] = position
            for entry, outlasting in self._open:
                if start < entry:
                    outlasting.append(value)
                    break

    def _region(self, nodes: list[Node], origin: object, scheduled: bool, everywhere: bool) -> None:
        for step in packets_and_loops(nodes, scheduled=scheduled):
            if isinstance(step, Loop):
                self._loop(step, origin, everywhere)
                continue
            position = self._step(origin)
            for op in step:
                self._define(op.results, position + 1)
                if scheduled and op.fused is not None and op.fused.loads:
                    # The packet's other reads of this register would see the loaded value too.
                    self.starts[op.results[0]] = position
            for op in step:
                self.positions[op] = position
                self._use(op.uses(), position)
                if Slot in map(type, op.args):
                    slots = [each for each in op.args if isinstance(each, Slot)]
                    self._define([slot for slot in slots if slot not in self.starts], position)
                    self._use(slots, position)

    def _loop(self, loop: Loop, origin: object, everywhere: bool) -> None:
        entry = self._step(origin)
        self._use(loop.entry_uses(), entry)
        self._define((each.param for each in loop.carried), entry + 1)
        self._open.append((entry + 1, []))
        self._region(loop.body, loop.origin, everywhere or loop.scheduled, everywhere)
        end = self._step(loop.origin)
        self._use(loop.exit_uses(), end)
        for value in self._open.pop()[1]:
            self.ends[value] = end
        self._define((each.result for each in loop.carried), end + 1)

    def pressure_in(self, file: str) -> list[int]:
        return self.pressure(lambda value: value.file == file)

    def pressure(self, belongs: Callable[[Value], bool]) -> list[int]:
        """How many of some values are live at each position."""
        changes = [0] * (2 * len(self.origins) + 1)
        for value, start in self.starts.items():
            if isinstance(value, Value) and belongs(value):
                changes[start] += 1
                changes[self.ends[value] + 1] -= 1
        return list(accumulate(changes))


class Timeline(Generic[Owner]):
    """Disjoint ranges of positions, each with an owner."""

    __slots__ = ("ends", "owners", "starts")

    def __init__(self) -> None:
        self.starts: list[int] = []
        self.ends: list[int] = []
        self.owners: list[Owner] = []

    def ranges(self) -> Iterator[tuple[int, int]]:
        return zip(self.starts, self.ends, strict=True)

    def add(self, start: int, end: int, owner: Owner) -> None:
        at = bisect_left(self.starts, start)
        self.starts.insert(at, start)
        self.ends.insert(at, end)
        self.owners.insert(at, owner)

    def remove(self, start: int) -> None:
        at = bisect_left(self.starts, start)
        del self.starts[at], self.ends[at], self.owners[at]

    def is_free(self, ranges: Iterable[tuple[int, int]]) -> bool:
        starts, ends = self.starts, self.ends
        for start, end in ranges:
            at = bisect_left(ends, start)
            if at < len(starts) and starts[at] <= end:
                return False
        return True

    def owners_within(self, start: int, end: int) -> list[Owner]:
        return self.owners[bisect_left(self.ends, start) : bisect_left(self.starts, end + 1)]
