"""Decides which code is worth compiling as a region.

A node's heat is the number of times that the dispatcher has started it. A connected set of warm nodes is
compiled once the time spent dispatching it has reached about the time that compiling it will take.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hvxdsl.sim.engine.graph import Graph, Node
from hvxdsl.sim.engine.region import RegionOptions, compile_regions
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
# A function's entry and exit make even the smallest as slow to compile as this many packets.
_LEAST_NODES = 6
# A side path may have this many times less heat than a warm node.
_SIDE_PATH_RARITY = 32
# A hub has this many times the mean heat of the code around it.
_HUB_HEAT = 8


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
        warm = set(filter(_is_compilable, candidates))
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
        claimed, most_nodes = set(joined), self.thresholds.most_nodes
        for group in _connected(joined):
            if self._is_worthwhile(group):
                yield group
                continue
            fresh = sorted((group & warm) - self._members.keys(), key=_place)
            if len(fresh) > most_nodes:
                # Without its hubs, such as a loop that calls all the rest, such code falls into small parts.
                heat = self._graph.node_table["heat"]
                least = _HUB_HEAT * heat[[node.index for node in fresh]].mean()
                hubs = {node for node in fresh if heat[node.index] > least}
                yield from filter(self._is_worthwhile, _connected(hubs))
                fresh = [node for node in fresh if node not in hubs]
            for start in range(0, len(fresh), most_nodes):
                parts = _connected(set(fresh[start : start + most_nodes]))
                for part in filter(self._is_worthwhile, parts):
                    yield self._with_side_paths(part, claimed) if len(group) > most_nodes else part

    def _with_side_paths(self, part: frozenset[Node], claimed: set[Node]) -> frozenset[Node]:
        """Add rare paths now, since a part of code too large for one region is never compiled again."""
        heat, least = self._graph.node_table["heat"], self.thresholds.warm // _SIDE_PATH_RARITY
        members, most = sorted(part, key=_place), min(2 * len(part), self.thresholds.most_nodes)
        for node in members:
            for target in (edge.target for edge in node.edges):
                is_wanted = heat[target.index] > least and _is_compilable(target)
                is_free = target not in claimed and target not in self._members
                if is_wanted and is_free and len(members) < most:
                    claimed.add(target)
                    members.append(target)
        return frozenset(members)

    def _is_worthwhile(self, group: frozenset[Node]) -> bool:
        if len(group) > self.thresholds.most_nodes:
            return False
        heat = self._graph.node_table["heat"][[node.index for node in group]].sum()
        cost = self.thresholds.break_even * max(len(group), _LEAST_NODES)
        return heat >= cost and _shape(group) not in self._compiled

    def _compile(self, groups: list[frozenset[Node]]) -> None:
        table = self._graph.node_table
        entries = table[["region", "links", "entry"]]
        regions = compile_regions([sorted(group, key=_place) for group in groups], self.options)
        for group, region in zip(groups, regions, strict=True):
            links = np.array(region.links, np.uint32)
            for way, node in enumerate(region.entries):
                entries[node.index] = region.address, links.ctypes.data, way
                self._members[node], self._links[node] = group, links
            table["heat"][[node.index for node in group]] = 0
        self._compiled.update(map(_shape, groups))
        self.regions_compiled += len(groups)


def _is_compilable(node: Node) -> bool:
    return bool(node.records and node.plan and node.plan.inlinable)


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
