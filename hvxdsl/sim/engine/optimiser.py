"""Decides which code leaves the handlers.

A node's heat is the number of times that the dispatcher has started it. A connected set of warm nodes is
compiled as a region, once the time spent dispatching it has reached about the time that compiling will take.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hvxdsl.sim.engine.graph import Graph, Node
from hvxdsl.sim.engine.region import RegionOptions, compile_regions
from hvxdsl.sim.timing.pipeline import InFlight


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
        # For each entry, its region's nodes, and the links that must live while it can be entered.
        self._members: dict[Node, frozenset[Node]] = {}
        self._links: dict[Node, object] = {}
        self._compiled: set[tuple[frozenset[Node], int]] = set()

    @property
    def _heat(self) -> NDArray[np.uint64]:
        return self._graph.node_table["heat"][: len(self._graph.nodes)]

    def note(self, packets: int) -> None:
        self._unreviewed += packets
        if self._unreviewed < self.thresholds.interval:
            return
        self._unreviewed = 0
        # Once regions do the work, packets go by without dispatches, and there is nothing to review.
        heat = self._heat
        if heat.sum() >= self._next_review and heat.max() >= self.thresholds.warm:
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
        """Compile what has become worth it, and return the number of nodes left in doubt."""
        nodes = self._graph.nodes
        candidates = (nodes[index] for index in np.flatnonzero(self._heat >= self.thresholds.warm).tolist())
        warm = set(filter(_is_compilable, candidates))
        joined = self._joined(warm)
        if self._heat.max() >= self.thresholds.break_even:
            self._compile_all(self._worthwhile_groups(warm, joined))
            # Amid much warm code, the hottest entries are still worth joining with one another.
            hot = [node for node in warm if self._heat[node.index] >= max(self.thresholds.break_even, 1)]
            self._compile_all(filter(self._is_worthwhile, _connected(self._joined(hot))))
        return len(joined)

    def _joined(self, nodes: Iterable[Node]) -> set[Node]:
        """A warm entry is a region that is often left and entered again, so all of it counts."""
        return {member for node in nodes for member in self._members.get(node, [node])}

    def _worthwhile_groups(self, warm: set[Node], joined: set[Node]) -> Iterator[frozenset[Node]]:
        claimed, most_nodes = set(joined), self.thresholds.most_nodes
        for group in _connected(joined):
            if self._is_worthwhile(group):
                yield group
                continue
            fresh = sorted((group & warm) - self._members.keys(), key=_place)
            if len(fresh) > most_nodes:
                # Without its hubs, such as a loop that calls all the rest, such code falls into small parts.
                heat = self._heat
                least = _HUB_HEAT * heat[_indices(fresh)].mean()
                hubs = {node for node in fresh if heat[node.index] > least}
                yield from filter(self._is_worthwhile, _connected(hubs))
                fresh = [node for node in fresh if node not in hubs]
            for start in range(0, len(fresh), most_nodes):
                parts = _connected(set(fresh[start : start + most_nodes]))
                for part in filter(self._is_worthwhile, parts):
                    # A part of code too large for one region is never compiled again.
                    most = min(2 * len(part), most_nodes) if len(group) > most_nodes else 0
                    yield self._with_side_paths(part, claimed, most)

    def _with_side_paths(self, part: Iterable[Node], claimed: set[Node], most: int) -> frozenset[Node]:
        """Add the rare paths that nothing else has claimed, up to `most` nodes in all."""
        heat, least = self._heat, self.thresholds.warm // _SIDE_PATH_RARITY
        members = sorted(part, key=_place)
        for node in members:
            for target in (edge.target for edge in node.edges):
                is_free = target not in claimed and target not in self._members and len(members) < most
                if is_free and heat[target.index] > least and _is_compilable(target):
                    claimed.add(target)
                    members.append(target)
        return frozenset(members)

    def _is_worthwhile(self, group: frozenset[Node]) -> bool:
        if len(group) > self.thresholds.most_nodes:
            return False
        cost = self.thresholds.break_even * max(len(group), _LEAST_NODES)
        return bool(self._heat[_indices(group)].sum() >= cost) and _shape(group) not in self._compiled

    def _compile_all(self, groups: Iterable[frozenset[Node]]) -> None:
        batch: list[frozenset[Node]] = []
        for group in groups:
            if batch and sum(map(len, batch)) + len(group) > _BATCH_NODES:
                self._compile(batch)
                batch = []
            batch.append(group)
        if batch:
            self._compile(batch)

    def _compile(self, groups: list[frozenset[Node]]) -> None:
        regions = compile_regions([sorted(group, key=_place) for group in groups], self.options)
        for group, region in zip(groups, regions, strict=True):
            links = np.array(region.links, np.uint32)
            for way, node in enumerate(region.entries):
                self._graph.set_region(node, region.address, links.ctypes.data, way)
                self._members[node], self._links[node] = group, links
            self._heat[_indices(group)] = 0
        self._compiled.update(map(_shape, groups))
        self.regions_compiled += len(groups)


def _is_compilable(node: Node) -> bool:
    return bool(node.records and node.plan and node.plan.inlinable)


def _place(node: Node) -> tuple[int, InFlight]:
    """An order that is the same in every run, so that compiled code can be cached."""
    return node.address, node.in_flight


def _indices(nodes: Iterable[Node]) -> list[int]:
    return [node.index for node in nodes]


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


def _shape(group: frozenset[Node]) -> tuple[frozenset[Node], int]:
    return group, sum(edge.target in group for node in group for edge in node.edges)
