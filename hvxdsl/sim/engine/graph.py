"""The control-flow graph that the dispatcher walks, grown as the guest runs.

A node is a packet together with the results still in flight when it issues. The step between two nodes
is therefore a constant, worked out once and kept on their edge, across blocks and back edges alike.
"""

from __future__ import annotations

import ctypes
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from hvxdsl.errors import HvxError
from hvxdsl.sim.engine import runtime
from hvxdsl.sim.engine.plan import Plan
from hvxdsl.sim.engine.runtime import MOST_EDGES, MOST_NODES
from hvxdsl.sim.engine.state import State, Stop
from hvxdsl.sim.memory import reserve
from hvxdsl.sim.results import PacketCounts
from hvxdsl.sim.timing import pipeline
from hvxdsl.sim.timing.chip import Chip
from hvxdsl.sim.timing.pipeline import Cost, InFlight

_RECORD_BYTES = 1 << 28
# Straight-line code is translated this far ahead, to save a return to Python for each packet.
_LOOK_AHEAD = 256
_HINTS = {None: runtime.NO_HINT, True: runtime.AS_HINTED, False: runtime.AGAINST_HINT}
_COUNTS = slice(runtime.EdgeRow.count.offset // 8, None)


@dataclass(eq=False, slots=True)
class Node:
    index: int
    address: int
    # None where there is no packet to run: an import, the end of a call, or a fault to report.
    plan: Plan | None
    in_flight: InFlight
    records: int = 0
    edges: list[Edge] = field(default_factory=list)
    sources: list[Node] = field(default_factory=list)

    def edges_in(self) -> list[Edge]:
        return [
            edge for source in dict.fromkeys(self.sources) for edge in source.edges if edge.target is self
        ]


@dataclass(eq=False, slots=True)
class Edge:
    index: int
    source: Node
    taken: int
    target: Node
    cost: Cost


class Graph:
    def __init__(self, plan_at: Callable[[int], Plan | None], memory_address: int, chip: Chip) -> None:
        self._plan_at, self._chip = plan_at, chip
        tables = self._tables = runtime.Tables.from_buffer(reserve(ctypes.sizeof(runtime.Tables)))
        tables.memory = memory_address
        self._node_rows, self._edge_rows, self._buckets = tables.nodes, tables.edges, tables.buckets
        self.node_table = np.frombuffer(tables.nodes, np.dtype(runtime.NodeRow))
        self._edge_counts = np.frombuffer(tables.edges, np.int64).reshape(MOST_EDGES, -1)[:, _COUNTS]
        self._record_bytes = reserve(_RECORD_BYTES)
        self._records_address = np.frombuffer(self._record_bytes, np.uint8).ctypes.data
        self._records_used = 0
        self._schedule = runtime.routines()[runtime.schedule]
        self._plans: dict[int, tuple[Plan | None, int]] = {}
        self._known: dict[tuple[int, InFlight], Node] = {}
        self.held: set[int] = set()
        # Every thread starts by a jump from node 0.
        self.nodes = [Node(0, 0, None, InFlight())]
        self._edges = [Edge(0, self.nodes[0], 0, self.nodes[0], Cost())]

    def run(self, threads: Sequence[State], packets: int, until: int) -> tuple[int, int, int]:
        """Run threads as `runtime.schedule` does: the code of the stop, whose it is, and the packets run."""
        tables, addresses = self._tables, [thread.address for thread in threads]
        pointers = (ctypes.c_int64 * len(threads))(*addresses)
        arguments, executed = (ctypes.addressof(tables), ctypes.addressof(pointers), len(threads)), 0
        while True:
            code = self._schedule(*arguments, packets - executed, until)
            index, executed = addresses.index(tables.chosen), executed + tables.packets
            if code != Stop.NEW_EDGE:
                return code, index, executed
            fields = threads[index].fields
            self._extend(self.nodes[fields.node], fields.taken, fields.target)

    def _extend(self, node: Node, taken: int, target: int) -> None:
        if not taken and node.plan is not None:
            target = node.address + node.plan.size
        for _ in range(_LOOK_AHEAD):
            node = self._connect(node, taken, target)
            if node.plan is None or not node.plan.always_continues or node.edges:
                return
            taken, target = 0, node.address + node.plan.size

    def _plan(self, address: int) -> tuple[Plan | None, int]:
        """The packet's plan, and the host address of its step records."""
        if address not in self._plans:
            plan, start = self._plan_at(address), self._records_used
            if plan is None:
                return None, 0
            self._records_used += len(plan.records)
            self._check_room()
            self._record_bytes[start : self._records_used] = plan.records
            self._plans[address] = plan, self._records_address + start
        return self._plans[address]

    def _check_room(self) -> None:
        if (
            len(self.nodes) >= MOST_NODES
            or len(self._edges) >= MOST_EDGES
            or self._records_used > _RECORD_BYTES
        ):
            raise HvxError(f"one machine cannot translate more than {MOST_NODES} packets")

    def node(self, address: int, in_flight: InFlight) -> Node:
        node = self._known.get((address, in_flight))
        if node is None:
            self._check_room()
            plan, records = self._plan(address)
            node = Node(len(self.nodes), address, plan, in_flight, records)
            row = self._node_rows[node.index]
            row.steps, row.meets = 0 if address in self.held else records, plan is not None and plan.meets
            self.nodes.append(node)
            self._known[address, in_flight] = node
        return node

    def _connect(self, source: Node, taken: int, address: int) -> Node:
        plan, _ = self._plan(address)
        before = source.plan.timing if source.plan else None
        if plan is None:
            cost, in_flight = pipeline.leave(before, taken), InFlight()
        else:
            straddles = address % pipeline.FETCH_BYTES + plan.size > pipeline.FETCH_BYTES
            cost, in_flight = pipeline.issue(
                self._chip, source.in_flight, before, taken, plan.timing, straddles
            )
        target = self.node(address, in_flight)
        self._check_room()
        edge = Edge(len(self._edges), source, taken, target, cost)
        self._edges.append(edge)
        key = runtime.edge_key(source.index, taken)
        bucket = runtime.bucket(key, address)
        chain = self._buckets[bucket] if taken else 0
        branch = _HINTS[cost.as_hinted], pipeline.predictor_of(source.address)
        self._edge_rows[edge.index] = (key, address, target.index, chain, *branch, *cost.advance)
        if taken:
            self._buckets[bucket] = edge.index
        else:
            self._node_rows[source.index].onward = edge.index
        source.edges.append(edge)
        target.sources.append(source)
        return target

    def hold(self, address: int, held: bool) -> None:
        """Make the dispatcher stop, or no longer stop, before the packet at `address`."""
        (self.held.add if held else self.held.discard)(address)
        for node in self.nodes:
            if node.address == address:
                self.set_runnable(node, not held)

    def set_runnable(self, node: Node, runnable: bool) -> None:
        self._node_rows[node.index].steps = node.records if runnable else 0

    def set_region(self, node: Node, address: int, links: int, way: int) -> None:
        """Have the dispatcher call host code for the node, in place of its handlers."""
        row = self._node_rows[node.index]
        row.region, row.links, row.entry = address, links, way

    def is_current(self, node: Node) -> bool:
        return self._known.get((node.address, node.in_flight)) is node

    def forget(self, start: int, end: int) -> None:
        """Drop the translations of a range whose code has changed. Old edges into it lead to dead nodes."""
        self._plans = {address: plan for address, plan in self._plans.items() if not start <= address < end}
        for key in [key for key in self._known if start <= key[0] < end]:
            node = self._known.pop(key)
            node.records = self._node_rows[node.index].steps = 0

    def edge_counts(self) -> NDArray[np.int64]:
        """For each edge, its crossings, their core cycles, and the mispredictions among them."""
        return self._edge_counts[: len(self._edges)].copy()

    def counts_since(
        self, earlier: NDArray[np.int64]
    ) -> tuple[dict[int, PacketCounts], dict[tuple[int, int], int]]:
        """A packet gets the cycles by which it moves the later of the two clocks, so the counts add up."""
        counts = self.edge_counts()
        counts[: len(earlier)] -= earlier
        totals: defaultdict[int, list[int]] = defaultdict(lambda: [0, 0, 0, 0])
        edges: defaultdict[tuple[int, int], int] = defaultdict(int)
        for index in np.flatnonzero(counts[:, 0]).tolist():
            edge, (count, cycles, mispredictions) = self._edges[index], counts[index].tolist()
            cost, source, target = edge.cost, edge.source, edge.target
            branching = min(count * cost.redirect + mispredictions * self._chip.misprediction, cycles)
            if source.plan is not None:
                totals[source.address][1] += branching
                totals[source.address][3] += branching
            if target.plan is not None:
                cycles -= branching
                lost = max(cycles - count * cost.issue, 0)
                penalty = min(count * cost.penalty, lost)
                for column, amount in enumerate((count, cycles, lost - penalty, penalty)):
                    totals[target.address][column] += amount
            if source.plan is not None and target.plan is not None:
                edges[source.address, target.address] += count
        return {address: PacketCounts(*row) for address, row in sorted(totals.items())}, dict(edges)
