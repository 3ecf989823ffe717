"""Decides which code is worth compiling as a region.

A node's heat is the number of times that the dispatcher has started it. A connected set of warm nodes is
compiled once the time spent dispatching it has reached about the time that compiling it will take.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hvxdsl.sim.engine.graph import Graph, Node
from hvxdsl.sim.engine.region import RegionOptions, compile_region
from hvxdsl.sim.engine.timing import InFlight


@dataclass(frozen=True)
class Thresholds:
    # Dispatches between two looks at the heat.
    interval: int = 1 << 19
    warm: int = 2_000
    # Dispatches that take as long as compiling one packet.
    break_even: int = 40_000
    most_nodes: int = 1_500


THRESHOLDS = Thresholds()
_NODES_PER_INTERVAL = 200
# LLVM takes as long over an empty module as over ten packets, so small groups share one.
_BATCH_NODES = 200


class Optimiser:
    def __init__(self, graph: Graph, options: RegionOptions) -> None:
        self.thresholds = THRESHOLDS
        self.regions_compiled = 0
        self._graph = graph
        self.options = options
        self._unreviewed = 0
        self._next_review = 0
        # For each entry, its region's nodes, and the links that must live as long as it can be entered.
        self._members: dict[Node, frozenset[Node]] = {}
        self._links: dict[Node, object] = {}
        self._compiled: set[tuple[frozenset[Node], int]] = set()

    def note(self, packets: int) -> None:
        self._unreviewed += packets
        if self._unreviewed < self.thresholds.interval:
            return
        self._unreviewed = 0
        # Once regions do the work, packets go by without dispatches, and there is nothing to review.
        heat = self._graph.node_table["heat"][: len(self._graph.nodes)]
        if heat.sum() >= self._next_review and heat.max() >= self.thresholds.break_even:
            considered = self._review()
            # A review takes time for each node, which must stay small beside the time between reviews.
            self._next_review = int(heat.sum()) + self.thresholds.interval * (
                1 + considered // _NODES_PER_INTERVAL
            )

    def discard_regions(self) -> None:
        self._graph.node_table["region"][: len(self._graph.nodes)] = 0
        self._members.clear()
        self._links.clear()
        self._compiled.clear()

    def _review(self) -> int:
        """Compile what has become worth it, and return the number of nodes considered."""
        nodes = self._graph.nodes
        heat = self._graph.node_table["heat"][: len(nodes)]
        candidates = (nodes[index] for index in np.flatnonzero(heat >= self.thresholds.warm).tolist())
        warm = {node for node in candidates if node.records and node.plan and node.plan.inlinable}
        # A warm entry is a region that is often left and entered again: join it with its neighbours.
        joined = warm.union(*(self._members.get(node, ()) for node in warm))
        batch: list[frozenset[Node]] = []
        for group in self._worthwhile_groups(warm, joined):
            if batch and sum(map(len, batch)) + len(group) > _BATCH_NODES:
                self._compile(batch)
                batch = []
            batch.append(group)
        if batch:
            self._compile(batch)
        return len(joined)

    def _worthwhile_groups(self, warm: set[Node], joined: set[Node]) -> Iterator[frozenset[Node]]:
        for group in _connected(joined):
            if self._is_worthwhile(group):
                yield group
                continue
            fresh = sorted((group & warm) - self._members.keys(), key=_place)
            for start in range(0, len(fresh), self.thresholds.most_nodes):
                parts = _connected(set(fresh[start : start + self.thresholds.most_nodes]))
                yield from filter(self._is_worthwhile, parts)

    def _is_worthwhile(self, group: frozenset[Node]) -> bool:
        if len(group) > self.thresholds.most_nodes:
            return False
        heat = self._graph.node_table["heat"][[node.index for node in group]].sum()
        return heat >= self.thresholds.break_even * len(group) and _shape(group) not in self._compiled

    def _compile(self, groups: list[frozenset[Node]]) -> None:
        table = self._graph.node_table
        group_of = {node: group for group in groups for node in group}
        region = compile_region(sorted(group_of, key=_place), self.options)
        links = np.array(region.links, np.uint32)
        for way, node in enumerate(region.entries):
            table[["region", "links", "entry"]][node.index] = region.address, links.ctypes.data, way
            self._members[node], self._links[node] = group_of[node], links
        table["heat"][[node.index for node in group_of]] = 0
        self._compiled.update(map(_shape, groups))
        self.regions_compiled += len(groups)


def _shape(group: frozenset[Node]) -> tuple[frozenset[Node], int]:
    return group, sum(edge.target in group for node in group for edge in node.edges)


def _place(node: Node) -> tuple[int, InFlight]:
    return node.address, node.in_flight


def _connected(nodes: set[Node]) -> Iterator[frozenset[Node]]:
    unseen = set(nodes)
    for seed in sorted(nodes, key=lambda node: node.index):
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
