"""The control-flow graph that the dispatcher walks, grown as the guest runs.

A node is a packet together with the results still in flight when it issues. The cycles between two nodes
are therefore a constant, worked out once and kept on their edge, across blocks and back edges alike.
"""

from __future__ import annotations

import ctypes
import struct
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from hvxdsl.errors import HvxError
from hvxdsl.sim.engine import runtime, state, timing
from hvxdsl.sim.engine.plan import Plan
from hvxdsl.sim.engine.state import State
from hvxdsl.sim.engine.timing import Cost, InFlight, Timing
from hvxdsl.sim.memory import reserve
from hvxdsl.sim.results import PacketCounts, Profile

_MOST_NODES, _MOST_EDGES, _RECORD_BYTES = 1 << 22, 1 << 23, 1 << 29
# Straight-line code is translated this far ahead, to save a return to Python for each packet.
_LOOK_AHEAD = 256
_NODE, _EDGE = struct.Struct("=QQQQII"), struct.Struct("=IIIIQQ")
_NO_TIMING = Timing()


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
    def __init__(self, plan_at: Callable[[int], Plan | None], memory_address: int) -> None:
        self._plan_at = plan_at
        self._node_bytes = reserve(_MOST_NODES * _NODE.size)
        self._edge_bytes = reserve(_MOST_EDGES * _EDGE.size)
        self._record_bytes = reserve(_RECORD_BYTES)
        self.node_table = np.frombuffer(self._node_bytes, runtime.NODE)
        self._edge_table = np.frombuffer(self._edge_bytes, runtime.EDGE)
        self._buckets = np.frombuffer(reserve(4 * runtime.BUCKETS), np.uint32)
        self._onward, self._steps = self.node_table["onward"], self.node_table["steps"]
        self._entries = self.node_table[["region", "links", "entry"]]
        self._records_address = np.frombuffer(self._record_bytes, np.uint8).ctypes.data
        self._records_used = 0
        tables = (self.node_table, self._edge_table, self._buckets)
        self._tables = [
            ctypes.c_void_p(a) for a in (memory_address, *(table.ctypes.data for table in tables))
        ]
        self._dispatch = runtime.dispatcher()
        self._plans: dict[int, tuple[Plan | None, int]] = {}
        self._known: dict[tuple[int, InFlight], Node] = {}
        self.held: set[int] = set()
        # Every thread starts by a jump from node 0.
        self.nodes = [Node(0, 0, None, ())]
        self._edges = [Edge(0, self.nodes[0], 0, self.nodes[0], Cost(0, 0, 0, 0))]

    def run(self, thread: State, finished: bool) -> int:
        """Run from the thread's node, or from its outcome if `finished`, and return the code of the stop."""
        code = self._dispatch(thread.pointer, *self._tables, finished)
        while code == state.Stop.NEW_EDGE:
            self._extend(
                self.nodes[thread.word(state.NODE)], thread.word(state.TAKEN), thread.word(state.TARGET)
            )
            code = self._dispatch(thread.pointer, *self._tables, True)
        return code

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
            len(self.nodes) >= _MOST_NODES
            or len(self._edges) >= _MOST_EDGES
            or self._records_used > _RECORD_BYTES
        ):
            raise HvxError(f"one machine cannot translate more than {_MOST_NODES} packets")

    def node(self, address: int, in_flight: InFlight) -> Node:
        node = self._known.get((address, in_flight))
        if node is None:
            self._check_room()
            plan, records = self._plan(address)
            node = Node(len(self.nodes), address, plan, in_flight, records)
            self._steps[node.index] = 0 if address in self.held else records
            self.nodes.append(node)
            self._known[address, in_flight] = node
        return node

    def _connect(self, source: Node, taken: int, address: int) -> Node:
        plan, _ = self._plan(address)
        before = _NO_TIMING if source.plan is None else source.plan.timing
        redirect = timing.redirect_cycles(before, taken, address, plan.size if plan else 0)
        cost, in_flight = timing.issue(source.in_flight, redirect, plan.timing if plan else _NO_TIMING)
        target = self.node(address, in_flight if plan else ())
        self._check_room()
        edge = Edge(len(self._edges), source, taken, target, cost)
        self._edges.append(edge)
        key = runtime.edge_key(source.index, taken)
        bucket = runtime.bucket(key, address)
        chain = int(self._buckets[bucket]) if taken else 0
        _EDGE.pack_into(
            self._edge_bytes, edge.index * _EDGE.size, key, address, target.index, chain, sum(cost), 0
        )
        if taken:
            self._buckets[bucket] = edge.index
        else:
            self._onward[source.index] = edge.index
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
        self._steps[node.index] = node.records if runnable else 0

    def set_region(self, node: Node, address: int, links: int, way: int) -> None:
        """Have the dispatcher call host code for the node, in place of its handlers."""
        self._entries[node.index] = address, links, way

    def is_current(self, node: Node) -> bool:
        return self._known.get((node.address, node.in_flight)) is node

    def forget(self, start: int, end: int) -> None:
        """Drop the translations of a range whose code has changed. Old edges into it lead to dead nodes."""
        self._plans = {address: plan for address, plan in self._plans.items() if not start <= address < end}
        for key in [key for key in self._known if start <= key[0] < end]:
            node = self._known.pop(key)
            node.records = self._steps[node.index] = 0

    def edge_counts(self) -> NDArray[np.uint64]:
        return self._edge_table["count"][: len(self._edges)].copy()

    def profile_since(self, earlier: NDArray[np.uint64]) -> Profile:
        counts = self.edge_counts()
        counts[: len(earlier)] -= earlier
        totals: defaultdict[int, list[int]] = defaultdict(lambda: [0, 0, 0, 0])
        edges: defaultdict[tuple[int, int], int] = defaultdict(int)
        for index in np.flatnonzero(counts).tolist():
            edge, count = self._edges[index], int(counts[index])
            redirect, issue, stall, penalty = edge.cost
            if edge.source.plan is not None:
                totals[edge.source.address][3] += count * redirect
            if edge.target.plan is not None:
                for column, amount in enumerate((1, issue, stall, penalty)):
                    totals[edge.target.address][column] += count * amount
            if edge.source.plan is not None and edge.target.plan is not None:
                edges[edge.source.address, edge.target.address] += count
        packets = {
            address: PacketCounts(executions, issue + stall + penalty, stall, penalty)
            for address, (executions, issue, stall, penalty) in sorted(totals.items())
        }
        return Profile(packets, dict(edges))
