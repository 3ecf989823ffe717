"""Overlapping short loops across the loop around them: by unrolling them, or collapsing the two into one."""

from __future__ import annotations

from dataclasses import replace

from hvxdsl.compiler.ir.linear import INT_MAX, Linear, Value
from hvxdsl.compiler.ir.nodes import (
    BARRIERS,
    Buffer,
    Carried,
    Kind,
    Loop,
    Node,
    Op,
    Pseudo,
    loops,
    operations,
)
from hvxdsl.compiler.ir.writer import Rewriter

_FEWEST_OUTER_TRIPS, _MOST_UNROLLED_TRIPS, _MOST_UNROLLED_OPERATIONS = 4, 16, 450
# Rough figures, as nothing is lowered yet: the packets to enter and leave a loop, the packets
# between dependent operations, and the operations in a full packet.
_ENTRY, _LATENCY, _WIDTH = 5, 2, 2.5
# The share of a nest's time that filling and draining may take before it is unrolled, or collapsed.
_UNROLLING_RAMPS, _COLLAPSING_RAMPS = 0.2, 0.1
# The scalar operations that follow both counters in a collapsed loop, and those for each address.
_COUNTING, _ADDRESSING = 4, 2


def _chains(ops: list[Op], sources: list[Value]) -> dict[Op, int]:
    """The operations that depend on the sources, each with the packets from those to its result."""
    depths, chains = dict.fromkeys(sources, 0), {}
    for op in ops:
        if inputs := [depths[value] for value in op.uses() if value in depths]:
            chains[op] = max(inputs) + _LATENCY
            depths.update(dict.fromkeys(op.results, chains[op]))
    return chains


def _changing(loop: Loop) -> list[Value]:
    inner = (each.result for node in loop.body if isinstance(node, Loop) for each in node.carried)
    return [loop.counter, *(each.param for each in loop.carried), *inner]


def _measure(loop: Loop) -> tuple[int, int]:
    """The operations of one trip, apart from inner loops, and the packets to fill and drain its pipeline."""
    chains = _chains([node for node in loop.body if isinstance(node, Op)], _changing(loop))
    return len({op.access or op for op in chains}), max(chains.values(), default=0) + _ENTRY


def _short_loops(outer: Loop) -> list[tuple[Loop, int]]:
    """Its inner loops with their trips, if nothing else keeps it from being innermost."""
    inner = [node for node in outer.body if isinstance(node, Loop)]
    is_plain = all(isinstance(node, Loop) or node.code not in BARRIERS for node in outer.body)
    is_plain &= outer.kind is Kind.LOOP and outer.peel and outer.counter.high + 1 >= _FEWEST_OUTER_TRIPS
    if is_plain and all(
        each.is_innermost and each.peel and each.trips.known and not each.shared for each in inner
    ):
        return [(each, each.trips.constant) for each in inner]
    return []


def worth_unrolling(outer: Loop) -> list[Loop]:
    """All its inner loops, or none."""
    inner = _short_loops(outer)
    if not inner or any(trips > _MOST_UNROLLED_TRIPS for _, trips in inner):
        return []
    work, ramps = _measure(outer)
    for loop, trips in inner:
        count, ramp = _measure(loop)
        work, ramps = work + trips * count, ramps + ramp
    is_worth_it = work <= _MOST_UNROLLED_OPERATIONS and ramps > _UNROLLING_RAMPS * work / _WIDTH
    return [loop for loop, _ in inner] if is_worth_it else []


def worth_collapsing(nodes: list[Node]) -> list[Loop]:
    """The outer loops of such nests."""
    return [
        outer
        for outer in loops(nodes)
        if len(short := _short_loops(outer)) == 1
        if _is_perfect(outer, *short[0]) and _is_worth_collapsing(outer, *short[0])
    ]


def _is_perfect(outer: Loop, inner: Loop, trips: int) -> bool:
    """Whether what precedes the inner loop can run in each of its trips, and variables pass through."""
    *before, last = outer.body
    stored = {op.access.buffer for op in operations(inner.body) if op.access and op.access.is_store}
    params = {each.param for each in outer.carried}
    through = {(_plain(each.init), each.result) for each in inner.carried}
    return (
        last is inner
        and (outer.counter.high + 1) * trips <= INT_MAX
        and not any(op.has_effect or (op.access and op.access.buffer in stored) for op in operations(before))
        and len(inner.carried) == len(outer.carried)
        and through == {(each.param, _plain(each.next)) for each in outer.carried}
        and all(params.isdisjoint(op.uses()) for op in operations(outer.body))
        and params.isdisjoint(inner.exit_uses())
    )


def _plain(operand: Value | Linear | None) -> Value | Linear | None:
    """A scalar variable's value is an expression, even where that is one register."""
    is_register = isinstance(operand, Linear) and not operand.constant and [*operand.terms.values()] == [1]
    return next(iter(operand.terms)) if isinstance(operand, Linear) and is_register else operand


def _is_contiguous(address: Linear, outer: Value, inner: Value, trips: int) -> bool:
    return address.terms.get(outer, 0) == trips * address.terms.get(inner, 0)


def _is_worth_collapsing(outer: Loop, inner: Loop, trips: int) -> bool:
    ops, (count, ramp) = operations(outer.body), _measure(inner)
    if any(op.code is Pseudo.PREFETCH for op in ops):
        return False
    scattered: dict[Buffer, list[Op]] = {}
    for op in ops:
        if (
            op.access
            and op.access.address
            and not _is_contiguous(op.access.address, outer.counter, inner.counter, trips)
        ):
            scattered.setdefault(op.access.buffer, []).append(op)
    for accesses in scattered.values():
        # Nothing will prove that a load misses the store of the iteration before.
        chains = _chains(ops, [value for op in accesses for value in op.results])
        if any(chains.get(op, 0) > count / _WIDTH / 2 for op in accesses if op.has_effect):
            return False
    once_a_row = _chains(ops, [outer.counter]).keys() - _chains(ops, _changing(inner)).keys()
    # Scalar operations mostly find spare slots.
    added = len(once_a_row) + (_COUNTING * bool(scattered) + _ADDRESSING * len(scattered)) / 2
    return ramp - trips * added / _WIDTH > _COLLAPSING_RAMPS * trips * count / _WIDTH


def collapse(outer: Loop) -> None:
    """Change it in place."""
    ((inner, trips),) = _short_loops(outer)
    outer.feed = outer.feed and replace(outer.feed, period=trips)
    row, column, flat = (
        outer.counter.twin(),
        inner.counter.twin(),
        Value("R", 0, (outer.counter.high + 1) * trips - 1),
    )
    writer = Rewriter()
    for op in operations(outer.body):
        if (
            op.access
            and (address := op.access.address)
            and _is_contiguous(address, outer.counter, inner.counter, trips)
        ):
            streamed = address.substitute({outer.counter: Linear(0), inner.counter: flat})
            op.access = replace(op.access, address=streamed)
    writer.mapping.update({outer.counter: row, inner.counter: column})
    writer.run(operations(outer.body))
    writer.location = inner.location
    ends_row = writer.apply("C2_cmpeq", Linear.of(column), Linear(trips - 1))
    steps = {row: (Linear.of(row) + 1, Linear.of(row)), column: (Linear(0), Linear.of(column) + 1)}
    continuing = {_plain(each.init): each for each in inner.carried}
    for each in outer.carried:
        each.param, each.next = continuing[each.param].param, writer.operand(continuing[each.param].next)
    for counter, choices in steps.items():
        outer.carried.append(
            Carried(Linear(0), counter, writer.scalar("C2_mux", ends_row, *choices), Value("R"))
        )
    outer.counter, outer.trips, outer.body, outer.location = (
        flat,
        outer.trips * trips,
        writer.nodes,
        inner.location,
    )
