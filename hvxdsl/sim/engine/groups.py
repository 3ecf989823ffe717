"""Sets of nodes, as the tiers choose them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from hvxdsl.sim.engine.graph import Node
from hvxdsl.sim.engine.timing import InFlight


def is_compilable(node: Node) -> bool:
    return bool(node.records and node.plan and node.plan.inlinable)


def has_vectors(node: Node) -> bool:
    return node.plan is not None and node.plan.has_vectors


def place(node: Node) -> tuple[int, InFlight]:
    """An order that is the same in every run, so that compiled code can be cached."""
    return node.address, node.in_flight


def indices(nodes: Iterable[Node]) -> list[int]:
    return [node.index for node in nodes]


def connected(nodes: set[Node], seeds: Iterable[Node] | None = None) -> Iterator[frozenset[Node]]:
    """The connected parts of `nodes`, or only those that hold one of `seeds`."""
    unseen = set(nodes)
    for seed in sorted(nodes if seeds is None else seeds, key=lambda node: node.index):
        if seed not in unseen:
            continue
        unseen.remove(seed)
        group = [seed]
        for node in group:
            for neighbour in (*node.sources, *(edge.target for edge in node.edges)):
                if neighbour in unseen:
                    unseen.remove(neighbour)
                    group.append(neighbour)
        yield frozenset(group)
