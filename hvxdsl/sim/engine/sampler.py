"""Finds the directly translated code that LLVM would repay.

That code counts nothing. Instead, a short burst of packets now and then runs by the handlers, and the edges
that it crosses stand for all the packets since the last burst.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from hvxdsl.sim.engine import state
from hvxdsl.sim.engine.graph import Graph, Node
from hvxdsl.sim.engine.groups import connected, indices, is_compilable
from hvxdsl.sim.engine.state import State, Stop

_BURST_PACKETS = 1024
# Bursts and reviews thin out as a run goes on: they come when its packets have grown by these shares.
_BURST_GROWTH, _REVIEW_GROWTH = 512, 3
# A burst looks at every edge, so much code has longer between bursts.
_EDGES_PER_PERIOD = 1_000
# A review takes as long, for each node that it considers, as a thirtieth of this many packets.
_PACKETS_PER_NODE = 100_000
# What a region's entry and exit cost, in the units of the gains.
_CROSSING = 200
# LLVM takes as long over an empty module as over this many packets.
_MODULE_NODES = 10
# Whole loops with their rare paths are tried first, and then hotter and hotter parts of them.
_RARITIES = (1024, 32, 2)


class Sampler:
    def __init__(self, graph: Graph, least_period: int) -> None:
        self._graph = graph
        self._least_period = least_period
        self._packets = self._last_burst = self._next_review = 0
        # For each edge, about how often it has been crossed.
        self._crossings = np.zeros(0)

    def note(self, packets: int) -> None:
        self._packets += packets

    def run(self, thread: State, finished: bool) -> int:
        """As `Graph.run`, beginning with a burst if one is due."""
        period = self._packets - self._last_burst
        least_period = self._least_period * (1 + len(self._crossings) // _EDGES_PER_PERIOD)
        if period < max(least_period, self._packets // _BURST_GROWTH):
            return self._graph.run(thread, finished)
        self._last_burst, limit, before = self._packets, thread.packet_limit, self._graph.edge_counts()
        thread.set_long(state.PACKET_LIMIT, min(limit, thread.packets + _BURST_PACKETS))
        code = self._graph.run(thread, finished, by_handlers=True)
        thread.set_long(state.PACKET_LIMIT, limit)
        counts = self._graph.edge_counts()
        counts[: len(before)] -= before
        if len(counts) > len(self._crossings):
            self._crossings = np.pad(self._crossings, (0, len(counts) - len(self._crossings)))
        self._crossings += counts * (period / _BURST_PACKETS)
        return self._graph.run(thread, False) if code == Stop.LIMIT else code

    def worthwhile_groups(
        self, gain: Callable[[Node], int], break_even: int, most_nodes: int
    ) -> Iterator[frozenset[Node]]:
        """`gain` is for one run of a node, and `break_even` is the gain that repays compiling one."""
        if self._last_burst <= self._next_review:
            return
        crossings, nodes = self._crossings, self._graph.nodes
        runs = np.bincount(self._graph.edge_targets()[: len(crossings)], crossings, len(nodes))
        sampled = [nodes[index] for index in np.flatnonzero(runs).tolist()]
        self._next_review = self._packets + max(
            self._packets // _REVIEW_GROWTH, _PACKETS_PER_NODE * len(sampled)
        )
        gains = np.zeros(len(nodes))
        gains[indices(sampled)] = list(map(gain, sampled))
        gains *= runs
        # A group repays only if one of its nodes does.
        seeds = [nodes[index] for index in np.flatnonzero(gains >= break_even).tolist()]
        if not seeds:
            return
        free = set(filter(is_compilable, sampled))
        for rarity in _RARITIES:
            is_hot = (np.maximum(runs, gains) * rarity >= break_even).tolist()
            for group in connected({node for node in free if is_hot[node.index]}, seeds):
                surplus = gains[indices(group)].sum() - break_even * (len(group) + _MODULE_NODES)
                if len(group) <= most_nodes and surplus > 0 and surplus >= _CROSSING * self._exits(group):
                    free -= group
                    yield group

    def _exits(self, group: frozenset[Node]) -> float:
        edges = [edge.index for node in group for edge in node.edges if edge.target not in group]
        return float(self._crossings[[index for index in edges if index < len(self._crossings)]].sum())
