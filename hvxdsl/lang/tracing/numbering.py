"""Value numbering, which tells whether two recordings compute the same."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from hvxdsl.compiler.ir.canonical import canonical
from hvxdsl.compiler.ir.linear import Linear, Value
from hvxdsl.compiler.ir.nodes import Access, Buffer, Carried, Guard, Node, Op, Routine
from hvxdsl.lang.tracing.recorder import as_part

if TYPE_CHECKING:
    from hvxdsl.lang.builder import Builder


@dataclass(frozen=True)
class Take:
    """One recording of a kernel or a routine, which may be unfinished."""

    builder: Builder
    nodes: list[Node]
    scratch: Collection[Buffer]  # In the order of their declaration.
    is_kernel: bool


@dataclass
class Summary:
    effects: list[Hashable] = field(default_factory=list)  # Stores, calls and loops, in order.
    values: set[int] = field(default_factory=set)
    buffers: dict[Buffer, int] = field(default_factory=dict)  # The scratch, numbered by first use.


class Numbering:
    """Gives equal numbers to values that are computed alike. One that it has not met stands for itself."""

    _take: Take

    def __init__(self) -> None:
        self._routines: dict[Routine, Hashable] = {}
        self._numbers: dict[Hashable, int] = {}
        self._names: dict[Value, Hashable] = {}
        self._summary = Summary()
        self._era: object = None

    def summarise(self, take: Take) -> Summary:
        self._take, self._summary = take, Summary()
        if take.is_kernel:
            self._names.update((value, dim) for dim, value in take.builder._interface.dims.items())
            self._region(take.builder._preamble.nodes)
            self._summary = Summary()
        self._region(take.nodes)
        return self._summary

    def retire(self, take: Take) -> None:
        """Renumber a loop's values so that only those that no iteration changes can be met again."""
        self._era = object()
        self.summarise(take)
        self._era = None

    def _region(self, nodes: Iterable[Node]) -> None:
        effects = self._summary.effects
        for node in nodes:
            if isinstance(node, Op):
                key = (node.code, node.lane_bytes, self._key((node.args, node.access, node.guard)))
                if node.has_effect:
                    effects.append(key)
                is_timely = node.has_effect or (node.access is not None and node.access.buffer.writable)
                self._name(node.results, (key, self._now() if is_timely else None))
                continue
            changed = [each for each in node.carried if is_changed(each)]
            inits = tuple(each.init for each in changed)
            effects.append((node.kind, node.shared, self._key((node.trips, node.condition, inits))))
            self._names.update((each.param, self._key(each.init)) for each in node.carried)
            self._name([node.counter, *(each.param for each in changed)], ("enter", self._now()))
            self._region(node.body)
            effects.append(self._key((node.again, *(each.next for each in changed))))
            self._name((each.result for each in changed), ("leave", self._now()))

    def _now(self) -> Hashable:
        return self._era, len(self._summary.effects)

    def _name(self, values: Iterable[Value], key: Hashable) -> None:
        for index, value in enumerate(values):
            self._names[value] = number = self._numbers.setdefault((key, index), len(self._numbers))
            self._summary.values.add(number)

    def _key(self, item: object) -> Hashable:
        match item:
            case Value():
                return self._names.get(item, item)
            case Linear():
                return item.constant, frozenset(self._terms(item).items())
            case tuple():
                return tuple(map(self._key, item))
            case Access() | Guard():
                return self._key(tuple(vars(item).values()))
            case Buffer():
                return self._buffer(item)
            case Routine():
                if item not in self._routines:
                    form = canonical(item)
                    self._routines[item] = form.digest, self._key(tuple(form.callees))
                return self._routines[item]
        return item

    def _buffer(self, buffer: Buffer) -> Hashable:
        take, numbers = self._take, self._summary.buffers
        if buffer in take.scratch:
            return *vars(buffer).values(), numbers.setdefault(buffer, len(numbers))
        content = buffer.content or take.builder._interface.weights.get(buffer)
        # Each take of a kernel declares its own tensors, but those of a routine are its caller's.
        return content or (tuple(vars(buffer).values()) if take.is_kernel else buffer)

    def _terms(self, linear: Linear) -> dict[Hashable, int]:
        terms: dict[Hashable, int] = {}
        for value, coefficient in linear.terms.items():
            name = self._key(value)
            terms[name] = terms.get(name, 0) + coefficient
        return terms


def is_changed(carried: Carried) -> bool:
    return carried.next != as_part(carried.param)
