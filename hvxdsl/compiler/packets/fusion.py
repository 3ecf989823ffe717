"""Binding loads to their first reader (.tmp, .cur) and stores to their producer (.new)."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

from hvxdsl.compiler.ir.linear import Value
from hvxdsl.compiler.ir.nodes import Op, form_named, layout
from hvxdsl.compiler.packets.dependences import Edge
from hvxdsl.compiler.packets.resources import Contents, combine, item_of
from hvxdsl.isa import Form

_LOADS = ("V6_vL32b_ai", "V6_vL32b_pi", "V6_vL32b_ppu")
_STORES = ("V6_vS32b_ai", "V6_vS32b_pi", "V6_vS32b_ppu")


@dataclass(frozen=True)
class Units:
    """Groups of operations that share a packet, in an order that respects the edges of distance 0."""

    members: list[list[int]]
    contents: list[Contents]
    edges: list[Edge]  # Between units.
    forms: dict[int, Form]  # The operations that take a fused form.


def fuse(
    ops: Sequence[Op],
    edges: list[Edge],
    arch: int,
    *,
    unfused: Container[Value],
    escapes: Callable[[Value], bool],
    use_cur: bool,
) -> Units:
    """`escapes` says whether a loaded value is needed beyond the readers that the edges show."""
    graph = _Graph(ops, edges, arch)
    flows: dict[Value, list[Edge]] = defaultdict(list)
    for edge in edges:
        if edge.value is not None:
            flows[edge.value].append(edge)
    for index, op in enumerate(ops):
        if op.name in _LOADS and (value := op.results[0]) not in unfused:
            readers = sorted({(edge.distance, edge.target) for edge in flows[value]})
            if not readers or readers[0][0] or not _can_read_fresh(ops[readers[0][1]], value):
                continue
            kind = "cur" if len(readers) > 1 or escapes(value) else "tmp"
            if kind == "tmp" or use_cur:
                graph.merge(index, readers[0][1], value, _variant(op, kind))
        elif op.name in _STORES and (value := op.value(2)) not in unfused:
            maker = next(
                (edge.source for edge in flows[value] if edge.target == index and not edge.distance), None
            )
            if maker is not None and ops[maker].access is None and len(ops[maker].results) == 1:
                graph.merge(index, maker, value, _variant(op, "new"))
    return graph.units()


def _variant(op: Op, kind: str) -> Form:
    stem, _, addressing = op.name.rpartition("_")
    return form_named(f"{stem}_{kind}_{addressing}")


def _can_read_fresh(reader: Op, value: Value) -> bool:
    overwritten = any(reader.args[position] is value for position, _ in layout(reader.form).ties)
    return reader.access is None and not overwritten


class _Graph:
    def __init__(self, ops: Sequence[Op], edges: list[Edge], arch: int) -> None:
        self.ops, self.edges, self.arch = ops, edges, arch
        self.leader = list(range(len(ops)))
        self.members = [[index] for index in range(len(ops))]
        self.forms: dict[int, Form] = {}
        self.outgoing: list[list[Edge]] = [[] for _ in ops]
        for edge in edges:
            if not edge.distance:
                self.outgoing[edge.source].append(edge)
        self.reach = [0] * len(ops)  # As bit sets of operations.
        for index in reversed(range(len(ops))):
            for edge in self.outgoing[index]:
                self.reach[index] |= self.reach[edge.target] | 1 << edge.target

    def contents(self, unit: int) -> Contents:
        return tuple(sorted(item_of(self.ops[each], self.forms.get(each)) for each in self.members[unit]))

    def merge(self, access: int, host: int, value: Value, form: Form) -> None:
        """Put a load or store in its host's unit, unless something must come between them."""
        host = self.leader[host]
        joined = [*self.members[host], access]
        bits = sum(1 << each for each in joined)
        for edge in (edge for each in joined for edge in self.outgoing[each]):
            if edge.target not in joined:
                if self.reach[self.leader[edge.target]] & bits:
                    return
            elif access in (edge.source, edge.target) and edge.latency and edge.value is not value:
                return
        if combine(self.contents(host), (item_of(self.ops[access], form),), self.arch) is None:
            return
        self.leader[access], self.members[host], self.forms[access] = host, sorted(joined), form
        reach = self.reach[host] = (self.reach[host] | self.reach[access]) & ~bits
        self.reach = [each | reach | bits if each & bits else each for each in self.reach]

    def units(self) -> Units:
        leader = self.leader
        crossing = [
            edge for edge in self.edges if edge.distance or leader[edge.source] != leader[edge.target]
        ]
        waits = dict.fromkeys(leader, 0)
        followers = defaultdict(list)
        for edge in crossing:
            if not edge.distance:
                waits[leader[edge.target]] += 1
                followers[leader[edge.source]].append(leader[edge.target])
        ready = sorted(unit for unit, count in waits.items() if not count)
        number: dict[int, int] = {}
        while ready:
            unit = heapq.heappop(ready)
            number[unit] = len(number)
            for follower in followers[unit]:
                waits[follower] -= 1
                if not waits[follower]:
                    heapq.heappush(ready, follower)
        edges = [
            Edge(number[leader[edge.source]], number[leader[edge.target]], *edge[2:]) for edge in crossing
        ]
        return Units(
            [self.members[unit] for unit in number], [*map(self.contents, number)], edges, self.forms
        )
