"""Arranges translated packets in the arena, the likeliest paths straight, and links them by jumps.

A run is a sequence of packets that can be entered only at its start, which has a label. A way out whose
target has no code yet leaves for the dispatcher, through an open end that a later batch may link.
"""

from __future__ import annotations

import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from hvxdsl.sim.engine import state
from hvxdsl.sim.engine.direct import bounds, steps, x86
from hvxdsl.sim.engine.direct.arena import CYCLES_SHIFT, LIMIT_BIT, Arena
from hvxdsl.sim.engine.direct.bounds import Span
from hvxdsl.sim.engine.direct.packets import PacketCode, Way, packet_code
from hvxdsl.sim.engine.direct.registers import TALLY, in_state
from hvxdsl.sim.engine.direct.statements import Checks
from hvxdsl.sim.engine.direct.x86 import RAX, RCX, RDX, Address
from hvxdsl.sim.engine.graph import Edge, Graph, Node
from hvxdsl.sim.engine.plan import Plan
from hvxdsl.sim.engine.spans import shared_checks
from hvxdsl.sim.engine.state import Stop

_MOST_BYTES_A_NODE = 2048
_LONGEST_RUN = 1024
# A computed jump with more targets than this goes through a table.
_MOST_COMPARISONS = 3
_SCATTER = -0x61C8_8647
_TEST_LIMIT = x86.test_constant(TALLY, LIMIT_BIT) + x86.jump_if(x86.EQUAL)
_REPORT_HANDLERS_FAULT = x86.load(RAX, in_state(state.FAULT_ADDRESS))
# Debts grow along a path. Starting afresh now and then keeps their differences within an immediate.
_LARGEST_DEBT = 1 << 30


class _Label(NamedTuple):
    position: int
    debt: int


class _Arrival(NamedTuple):
    """Control is about to cross an edge."""

    edge: Edge
    debt: int


@dataclass
class _OpenEnd:
    position: int
    node: Node
    way: Way
    debt: int
    # The edges that need no linking, or have had it.
    settled: set[Edge]


# Appends code, and says where that leads if it does not end with a jump.
_Continuation = Callable[[], _Arrival | None]


class Layout:
    def __init__(self, graph: Graph, checks: Checks) -> None:
        self.calling_handlers: set[Node] = set()
        self._graph = graph
        self._checks = checks
        self._arena = Arena()
        self._codes: dict[Plan, PacketCode] = {}
        self._labels: dict[Node, _Label] = {}
        self._open_ends: list[_OpenEnd] = []
        self._waiting: set[Node] = set()
        self._runs: list[list[Node]] = []
        self._counts: list[int] = []
        self._queue: list[tuple[int, int, Callable[[], None], _Continuation]] = []
        self._order = itertools.count()

    def _code(self, node: Node) -> PacketCode:
        assert node.plan is not None
        if node.plan not in self._codes:
            self._codes[node.plan] = packet_code(node.plan, self._checks)
        return self._codes[node.plan]

    def hand_over(self, node: Node) -> None:
        """Send whatever jumps to the node's label, if it has one, to the region that now starts there."""
        if label := self._labels.get(node):
            self._arena.divert(
                label.position, self._arena.exit(b"", node.index, Stop.HANDED_OVER, 0, label.debt)
            )

    def add(self, nodes: Sequence[Node]) -> tuple[list[list[Node]], list[Node]]:
        """Translate nodes, the most important first. Returns the new runs, and the targets of new links."""
        if self._arena.room < _MOST_BYTES_A_NODE * (len(nodes) + len(self._open_ends)):
            return [], []
        self._waiting, self._runs, linked = set(nodes), [], []
        self._counts = self._graph.edge_counts().tolist()
        for end in self._open_ends:
            if edges := self._linkable(end.node, end.way) - end.settled:
                linked += [edge.target for edge in edges]
                self._later(0, partial(self._reopen, end), partial(self._link, end))
        self._drain()
        heads = [node for node in nodes if self._is_join(node) or node.sources[0] not in self._waiting]
        for node in (*heads, *nodes):
            if node in self._waiting:
                self._follow(self._emit_run(node, 0))
                self._drain()
        return self._runs, linked

    def _reopen(self, end: _OpenEnd) -> None:
        self._arena.divert(end.position, self._arena.here)

    def _later(self, count: int, connect: Callable[[], None], continuation: _Continuation) -> None:
        heapq.heappush(self._queue, (-count, next(self._order), connect, continuation))

    def _branch_aside(self, condition: int, count: int, continuation: _Continuation) -> None:
        end = self._arena.refer(x86.jump_if(condition))
        self._later(count, lambda: self._arena.aim(end, self._arena.here), continuation)

    def _drain(self) -> None:
        while self._queue:
            _, _, connect, continuation = heapq.heappop(self._queue)
            connect()
            self._follow(continuation())

    def _follow(self, arrival: _Arrival | None) -> None:
        while arrival is not None:
            edge, debt = arrival
            if edge.target in self._labels:
                self._jump(edge, debt)
                return
            if edge.target not in self._waiting:
                self._leave(edge.source, Way(edge.taken, None, b"", edge.target.address), debt, set())
                return
            debt += _cost(edge)
            if debt > _LARGEST_DEBT:
                self._tally(debt)
                debt = 0
            arrival = self._emit_run(edge.target, debt)

    def _tally(self, amount: int) -> None:
        if not x86.fits(amount, 32):
            self._arena.append(x86.load_constant(RCX, amount % (1 << 64)) + x86.operate("add", TALLY, RCX, 8))
        elif amount:
            self._arena.append(x86.operate_constant("add", TALLY, amount, 8))

    def _jump(self, edge: Edge, debt: int) -> None:
        """Every loop has a jump to earlier code, so looking at the limit here bounds the run."""
        arena, label = self._arena, self._labels[edge.target]
        self._tally(debt + _cost(edge) - label.debt)
        arena.refer(_TEST_LIMIT, label.position)
        report = x86.load_constant(RAX, edge.target.address)
        arena.refer(x86.JUMP, arena.exit(report, edge.source.index, 0, edge.taken, label.debt - _cost(edge)))

    # Runs.

    @staticmethod
    def _is_join(node: Node) -> bool:
        return len(node.sources) != 1

    def _take_run(self, node: Node) -> list[Node]:
        run = [node]
        self._waiting.remove(node)
        while len(run) < _LONGEST_RUN:
            ways = self._code(run[-1]).ways
            way = ways[self._likeliest(run[-1], ways)]
            edge = None if way.target is None else next(_edges(run[-1], way), None)
            if edge is None or edge.target not in self._waiting or self._is_join(edge.target):
                break
            run.append(edge.target)
            self._waiting.remove(edge.target)
        return run

    def _emit_run(self, first: Node, debt: int) -> _Arrival | None:
        run = self._take_run(first)
        self._runs.append(run)
        self._labels[first] = _Label(self._arena.divertible(), debt)
        self._graph.set_region(first, self._arena.enter, self._arena.entry(debt), 0)
        spans, covered = shared_checks(run)
        arrival = None
        for node in run:
            if arrival is not None:
                debt = arrival.debt + _cost(arrival.edge)
            self._emit_packet(node, debt, spans.get(node, ()), covered.get(node, ()))
            arrival = self._choose(node, self._code(node).ways, debt + 1)
        return arrival

    def _emit_packet(self, node: Node, debt: int, spans: Sequence[Span], covered: Sequence[int]) -> None:
        arena, code = self._arena, self._code(node)
        if spans or code.condition:
            declined = arena.exit(b"", node.index, Stop.DECLINED, 0, debt)
            for piece in filter(None, itertools.chain([code.condition], *map(bounds.check_span, spans))):
                arena.refer(piece, declined)
        if code.parts is None:
            self.calling_handlers.add(node)
            arena.refer(x86.load_constant(RDX, node.records) + x86.CALL, arena.call_handlers)
            stopped = arena.exit(_REPORT_HANDLERS_FAULT, node.index, None, 0, debt + 1)
            arena.refer(x86.jump_if(x86.NOT_EQUAL), stopped)
            return
        for index, part in enumerate(code.parts):
            step = (
                steps.step_code(part.step, part.puts, self._checks, True) if index in covered else part.code
            )
            start = arena.here
            arena.append(step.code)
            for end, stop, report in step.faults:
                arena.aim(start + end, arena.exit(report, node.index, stop, 0, debt + 1))

    # Branches.

    def _count(self, node: Node, ways: Iterable[Way]) -> int:
        numbers = [way.number for way in ways]
        return sum(self._counts[edge.index] for edge in node.edges if edge.taken in numbers)

    def _likeliest(self, node: Node, ways: Sequence[Way]) -> int:
        if len(ways) == 1:
            return 0
        return max(range(len(ways)), key=lambda index: self._count(node, [ways[index]]))

    def _choose(self, node: Node, ways: Sequence[Way], debt: int) -> _Arrival | None:
        likeliest = self._likeliest(node, ways)
        for index, way in enumerate(ways[: likeliest + 1]):
            if way.test is None:
                continue
            code, condition = way.test
            self._arena.append(code)
            if index < likeliest:
                self._branch_aside(condition, self._count(node, [way]), partial(self._go, node, way, debt))
            else:
                rest = ways[index + 1 :]
                self._branch_aside(
                    condition ^ 1, self._count(node, rest), partial(self._choose, node, rest, debt)
                )
        return self._go(node, ways[likeliest], debt)

    def _go(self, node: Node, way: Way, debt: int) -> _Arrival | None:
        self._arena.append(way.code)
        if way.target is not None:
            if (edge := next(_edges(node, way), None)) is not None:
                return _Arrival(edge, debt)
            self._leave(node, way, debt, set())
            return None
        edges = self._by_count(self._linkable(node, way))
        total = self._count(node, [way])
        if not edges or 2 * self._counts[edges[0].index] < total:
            return self._link(self._open_end(node, way, debt, set()))
        self._arena.append(x86.COMPARE_EAX + x86.immediate(edges[0].target.address))
        rest = total - self._counts[edges[0].index]
        self._branch_aside(
            x86.NOT_EQUAL, rest, lambda: self._link(self._open_end(node, way, debt, {edges[0]}))
        )
        return _Arrival(edges[0], debt)

    def _by_count(self, edges: Iterable[Edge]) -> list[Edge]:
        return sorted(edges, key=lambda edge: (-self._counts[edge.index], edge.index))

    def _linkable(self, node: Node, way: Way) -> set[Edge]:
        edges = _edges(node, way)
        return {edge for edge in edges if edge.target in self._labels or edge.target in self._waiting}

    def _open_end(self, node: Node, way: Way, debt: int, settled: set[Edge]) -> _OpenEnd:
        self._open_ends.append(_OpenEnd(self._arena.divertible(), node, way, debt, settled))
        return self._open_ends[-1]

    def _exit(self, node: Node, way: Way, debt: int) -> int:
        report = b"" if way.target is None else x86.load_constant(RAX, way.target)
        return self._arena.exit(report, node.index, 0, way.number, debt)

    def _leave(self, node: Node, way: Way, debt: int, settled: set[Edge]) -> None:
        self._open_end(node, way, debt, settled)
        self._arena.refer(x86.JUMP, self._exit(node, way, debt))

    def _link(self, end: _OpenEnd) -> _Arrival | None:
        if end.way.target is not None:
            # The target may since have gone into the middle of a run, which then leaves a new open end.
            end.settled.update(end.node.edges)
            return _Arrival(next(_edges(end.node, end.way)), end.debt)
        edges = self._by_count(self._linkable(end.node, end.way))
        end.settled.update(edges)
        miss = self._exit(end.node, end.way, end.debt)
        if len(edges) <= _MOST_COMPARISONS:
            return self._compare(edges, end.debt, miss)
        bits = len(edges).bit_length() + 1
        rows: defaultdict[int, list[Edge]] = defaultdict(list)
        for edge in edges:
            rows[edge.target.address * _SCATTER % (1 << 32) >> 32 - bits].append(edge)
        arena, table = self._arena, self._arena.table(1 << bits, miss)
        arena.append(x86.multiply_constant(RDX, RAX, _SCATTER) + x86.operate_constant("lshr", RDX, 32 - bits))
        arena.refer(x86.point_at(RCX), table)
        arena.append(x86.jump_through(Address(RCX, 0, RDX, 3)))
        for row, members in rows.items():
            compare = partial(self._compare, members, end.debt, miss)
            self._later(self._counts[members[0].index], partial(arena.set_row, table, row), compare)
        return None

    def _compare(self, edges: Sequence[Edge], debt: int, miss: int) -> _Arrival | None:
        """Choose by the target in eax."""
        if not edges:
            self._arena.refer(x86.JUMP, miss)
            return None
        self._arena.append(x86.COMPARE_EAX + x86.immediate(edges[0].target.address))
        if len(edges) == 1:
            self._arena.refer(x86.jump_if(x86.NOT_EQUAL), miss)
        else:
            rest = partial(self._compare, edges[1:], debt, miss)
            self._branch_aside(x86.NOT_EQUAL, self._counts[edges[1].index], rest)
        return _Arrival(edges[0], debt)


def _edges(node: Node, way: Way) -> Iterator[Edge]:
    """Those that have been taken so far."""
    return (e for e in node.edges if e.taken == way.number and way.target in (None, e.target.address))


def _cost(edge: Edge) -> int:
    return sum(edge.cost) << CYCLES_SHIFT
