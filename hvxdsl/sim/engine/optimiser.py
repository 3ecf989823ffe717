"""Decides which code leaves the handlers, and for which tier.

A node's heat is the number of times that the dispatcher has started it. Warm scalar code is translated
directly. Other connected sets of warm nodes are compiled as regions, once the time spent dispatching one has
reached about the time that compiling it will take. The sampler finds the scalar code that deserves the same.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hvxdsl.sim.engine.direct.handlers import is_available
from hvxdsl.sim.engine.direct.layout import Layout
from hvxdsl.sim.engine.direct.registers import IN_MEMORY
from hvxdsl.sim.engine.direct.statements import Checks
from hvxdsl.sim.engine.graph import Graph, Node
from hvxdsl.sim.engine.groups import connected, has_vectors, indices, is_compilable, place
from hvxdsl.sim.engine.region import RegionOptions, compile_regions
from hvxdsl.sim.engine.sampler import Sampler
from hvxdsl.sim.engine.state import State


@dataclass(frozen=True)
class Thresholds:
    # Dispatches between two looks at the heat.
    interval: int = 1 << 19
    warm: int = 2_000
    # Dispatches that take as long as compiling one packet.
    break_even: int = 40_000
    most_nodes: int = 1_500
    # Connected code waits for LLVM if this share of its heat is in vector packets. 0 makes all code wait.
    vector_share: float = 1 / 8
    # The fewest packets between two of the sampler's bursts.
    sample_period: int = 1 << 20


THRESHOLDS = Thresholds()
_NODES_PER_INTERVAL = 200
# LLVM takes as long over an empty module as over ten packets, so small groups share one.
_BATCH_NODES = 200
# A function's entry and exit make even the smallest as slow to compile as this many packets.
_LEAST_NODES = 6
# A side path may have this many times less heat than a warm node.
_SIDE_PATH_RARITY = 32
# Leaving translated code and entering it again makes a path this many times slower than a dispatch alone.
_DETOUR_COST = 16
# A hub has this many times the mean heat of the code around it.
_HUB_HEAT = 8
# What a region saves on one run of a packet: 1 for each register that the direct tier keeps in memory, up to
# a limit; more if that tier calls the packet's handlers; and most if the dispatcher does.
_MOST_GAIN, _HANDLERS_GAIN, _DISPATCHER_GAIN = 2, 32, 128
# Where there is less scalar code than this, little is lost by compiling it all, so it is compiled sooner.
_MUCH_CODE, _LITTLE_CODE = 1_500, 300


class Optimiser:
    def __init__(self, graph: Graph, options: RegionOptions) -> None:
        self.thresholds = THRESHOLDS
        self.regions_compiled = 0
        self.nodes_translated = 0
        self._graph = graph
        self.options = options
        self._unreviewed = 0
        self._next_review = 0
        # For each entry, its region's or run's nodes, and the links that must live while it can be entered.
        self._members: dict[Node, frozenset[Node]] = {}
        self._links: dict[Node, object] = {}
        self._compiled: set[tuple[frozenset[Node], int]] = set()
        self._in_regions: set[Node] = set()
        self._translated: set[Node] = set()
        self._gains: dict[Node, int] = {}
        # The direct tier neither counts edges nor models the cache.
        self._may_translate = is_available() and not (options.count_edges or options.cache_model)
        self._layout: Layout | None = None
        self._sampler: Sampler | None = None

    @property
    def _heat(self) -> NDArray[np.uint64]:
        return self._graph.node_table["heat"][: len(self._graph.nodes)]

    def run(self, thread: State, finished: bool) -> int:
        return (self._sampler or self._graph).run(thread, finished)

    def note(self, packets: int) -> None:
        if self._sampler is not None:
            self._sampler.note(packets)
        self._unreviewed += packets
        if self._unreviewed < self.thresholds.interval:
            return
        self._unreviewed = 0
        if self._sampler is not None:
            code = min(max(self.nodes_translated, _LITTLE_CODE), _MUCH_CODE)
            break_even = self.thresholds.break_even * _DISPATCHER_GAIN * code // _MUCH_CODE
            self._compile_all(
                self._sampler.worthwhile_groups(self._gain, break_even, self.thresholds.most_nodes)
            )
        # Once other tiers do the work, packets go by without dispatches, and there is nothing to review.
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
        self._in_regions.clear()
        self._translated.clear()
        self._gains.clear()
        self._layout = self._sampler = None

    def _review(self) -> int:
        """Translate and compile what has become worth it, and return the number of nodes left in doubt."""
        nodes = self._graph.nodes
        candidates = (nodes[index] for index in np.flatnonzero(self._heat >= self.thresholds.warm).tolist())
        warm = set(filter(is_compilable, candidates))
        if self._may_translate:
            warm.difference_update(self._translate(warm))
        joined = self._joined(warm)
        if self._heat.max() >= self.thresholds.break_even:
            self._compile_all(self._worthwhile_groups(warm, joined))
            # Amid much warm code, the hottest entries are still worth joining with one another.
            hot = [node for node in warm if self._heat[node.index] >= max(self.thresholds.break_even, 1)]
            self._compile_all(filter(self._is_worthwhile, connected(self._joined(hot))))
        return len(joined)

    def _joined(self, nodes: Iterable[Node]) -> set[Node]:
        """A warm entry is a region or run that is often left and entered again, so all of it counts."""
        return {member for node in nodes for member in self._members.get(node, [node])}

    # The direct tier.

    def _translate(self, warm: set[Node]) -> list[Node]:
        """Returns the nodes that no longer need the dispatcher."""
        heat, chosen = self._heat, set()
        for group in connected(warm):
            vector_heat = heat[indices(filter(has_vectors, group))].sum()
            if vector_heat < self.thresholds.vector_share * heat[indices(group)].sum():
                chosen |= {node for node in group if not has_vectors(node) and node not in self._members}
        if self._layout is None:
            if not chosen:
                return []
            self._layout = Layout(self._graph, Checks(self.options.whole_pages, self.options.marks_writes))
            self._sampler = Sampler(self._graph, self.thresholds.sample_period)
        chosen |= set(self._detours()) - warm
        nodes = self._with_side_paths(chosen, warm | chosen, len(heat), lambda node: not has_vectors(node))
        heats = heat.tolist()
        runs, linked = self._layout.add(sorted(nodes, key=lambda node: (-heats[node.index], node.index)))
        self._members.update((run[0], frozenset(run)) for run in runs)
        translated = [node for run in runs for node in run]
        self.nodes_translated += len(translated)
        self._translated.update(translated)
        heat[indices(translated + linked)] = 0
        return translated + linked

    def _detours(self) -> Iterator[Node]:
        """The scalar paths by which translated code is often left."""
        least, nodes = max(self.thresholds.warm // _DETOUR_COST, 1), self._graph.nodes
        for index in np.flatnonzero(self._heat >= least).tolist():
            node = nodes[index]
            if (
                node in self._translated
                or node in self._in_regions
                or self._translated.isdisjoint(node.sources)
            ):
                continue
            if is_compilable(node) and not has_vectors(node):
                yield node

    def _gain(self, node: Node) -> int:
        if node in self._in_regions or node.plan is None or self._layout is None:
            return 0
        if node in self._layout.calling_handlers:
            return _HANDLERS_GAIN
        if node not in self._gains:
            slots = [slot for slot, _ in (*node.plan.timing.reads, *node.plan.timing.writes)]
            self._gains[node] = min(len(IN_MEMORY.intersection(slots)), _MOST_GAIN)
        return self._gains[node]

    # Regions.

    def _worthwhile_groups(self, warm: set[Node], joined: set[Node]) -> Iterator[frozenset[Node]]:
        claimed, most_nodes = set(joined), self.thresholds.most_nodes
        for group in connected(joined):
            if self._is_worthwhile(group):
                yield group
                continue
            fresh = sorted((group & warm) - self._members.keys(), key=place)
            if len(fresh) > most_nodes:
                # Without its hubs, such as a loop that calls all the rest, such code falls into small parts.
                heat = self._heat
                least = _HUB_HEAT * heat[indices(fresh)].mean()
                hubs = {node for node in fresh if heat[node.index] > least}
                yield from filter(self._is_worthwhile, connected(hubs))
                fresh = [node for node in fresh if node not in hubs]
            for start in range(0, len(fresh), most_nodes):
                parts = connected(set(fresh[start : start + most_nodes]))
                for part in filter(self._is_worthwhile, parts):
                    # A part of code too large for one region is never compiled again.
                    most = min(2 * len(part), most_nodes) if len(group) > most_nodes else 0
                    yield self._with_side_paths(part, claimed, most, lambda _: True)

    def _with_side_paths(
        self, part: Iterable[Node], claimed: set[Node], most: int, is_allowed: Callable[[Node], bool]
    ) -> frozenset[Node]:
        """Add the rare paths that nothing else has claimed, up to `most` nodes in all."""
        heat, least = self._heat, self.thresholds.warm // _SIDE_PATH_RARITY
        members = sorted(part, key=place)
        for node in members:
            for target in (edge.target for edge in node.edges):
                is_free = target not in claimed and target not in self._members and len(members) < most
                if is_free and heat[target.index] > least and is_compilable(target) and is_allowed(target):
                    claimed.add(target)
                    members.append(target)
        return frozenset(members)

    def _is_worthwhile(self, group: frozenset[Node]) -> bool:
        if len(group) > self.thresholds.most_nodes:
            return False
        cost = self.thresholds.break_even * max(len(group), _LEAST_NODES)
        return bool(self._heat[indices(group)].sum() >= cost) and _shape(group) not in self._compiled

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
        regions = compile_regions([sorted(group, key=place) for group in groups], self.options)
        for group, region in zip(groups, regions, strict=True):
            links = np.array(region.links, np.uint32)
            for way, node in enumerate(region.entries):
                self._graph.set_region(node, region.address, links.ctypes.data, way)
                self._members[node], self._links[node] = group, links
                if self._layout is not None:
                    self._layout.hand_over(node)
            self._heat[indices(group)] = 0
            self._in_regions |= group
        self._compiled.update(map(_shape, groups))
        self.regions_compiled += len(groups)


def _shape(group: frozenset[Node]) -> tuple[frozenset[Node], int]:
    return group, sum(edge.target in group for node in group for edge in node.edges)
