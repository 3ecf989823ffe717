"""The order that operations must keep: through registers, and through memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from hvxdsl.compiler.ir.linear import Linear, Value
from hvxdsl.compiler.ir.nodes import Access, Buffer, Loop, Op, defined_in, layout, operations

# No schedule overlaps more iterations than this, so more distant dependences hold by themselves.
MOST_STAGES = 48


class Edge(NamedTuple):
    """`target`, `distance` iterations later, comes at least `latency` packets after `source`."""

    source: int
    target: int
    latency: int
    distance: int = 0
    value: Value | None = None  # What flows along it.


def cycles_per_packet(ops: Sequence[Op]) -> int:
    return 2 if any(op.form.is_hvx for op in ops) else 1


def flow_latency(producer: Op, value: Value, consumer: Op, position: int, pace: int) -> int:
    """The packets between two operations that avoid a stall."""
    written = layout(producer.form).results[producer.results.index(value)].write_stage
    read = layout(consumer.form).args[position].read_stage
    return max(1, -((read - written) // pace))


def _can_fall_within(difference: Linear, first: Access, second: Access) -> bool:
    """Whether first's address minus second's can make them overlap."""
    low, high = difference.extremes
    low, high = max(low, 1 - first.size), min(high, second.size - 1)
    grain = difference.grain
    return low + ((difference.constant - low) % grain if grain else 0) <= high


def may_overlap(first: Access, second: Access) -> bool:
    if first.buffer is not second.buffer:
        return False
    if first.address is None or second.address is None:
        return True
    if first.address.terms == second.address.terms:
        return -first.size < first.address.constant - second.address.constant < second.size
    return _can_fall_within(first.address - second.address, first, second)


def _conflicts(ops: Sequence[Op]) -> Iterator[tuple[int, Access, int, Access]]:
    """Each pair of accesses to one buffer, in order, of which one is a store."""
    loads: dict[Buffer, list[tuple[int, Access]]] = defaultdict(list)
    stores: dict[Buffer, list[tuple[int, Access]]] = defaultdict(list)
    for index, op in enumerate(ops):
        if (access := op.access) is not None and access.buffer.writable:
            for earlier in stores[access.buffer] + (loads[access.buffer] if access.is_store else []):
                yield *earlier, index, access
            (stores if access.is_store else loads)[access.buffer].append((index, access))


def _memory_edges(ops: Sequence[Op]) -> list[Edge]:
    edges = [Edge(a, b, 1) for a, first, b, second in _conflicts(ops) if may_overlap(first, second)]
    # Prefetches are served in turn, and their order decides which lines the cache gives up.
    fetches = [index for index, op in enumerate(ops) if op.name == "Y5_l2fetch"]
    return edges + [Edge(a, b, 1) for a, b in pairwise(fetches)]


def block_edges(ops: Sequence[Op], register_of: Callable[[Value], Hashable]) -> list[Edge]:
    """The edges of straight-line code in which some values must share a register."""
    pace = cycles_per_packet(ops)
    edges = _memory_edges(ops)
    makers: dict[Value, int] = {}
    writers: dict[Hashable, int] = {}
    readers: dict[Hashable, list[int]] = defaultdict(list)
    for index, op in enumerate(ops):
        for position, value in enumerate(op.args):
            if isinstance(value, Value):
                if (maker := makers.get(value)) is not None:
                    edges.append(
                        Edge(maker, index, flow_latency(ops[maker], value, op, position, pace), 0, value)
                    )
                readers[register_of(value)].append(index)
        for value in op.results:
            register = register_of(value)
            edges += [Edge(reader, index, 0) for reader in readers.pop(register, ()) if reader != index]
            if register in writers:
                edges.append(Edge(writers[register], index, 1))
            writers[register] = makers[value] = index
    return edges


def carried_sources(loop: Loop) -> dict[Value, tuple[Value, int]]:
    """For each value of the body, the result that it is, and from how many iterations before.

    A carried value that no operation of the body makes is left out.
    """
    sources = {value: (value, 0) for op in operations(loop.body) for value in op.results}
    carriers = {each.next: each.param for each in loop.carried}
    for value in list(sources):
        holder, distance = value, 0
        while holder in carriers:
            holder, distance = carriers[holder], distance + 1
            sources[holder] = (value, distance)
    return sources


def _carried_distance(loop: Loop, varying: set[Value], first: Access, second: Access) -> int | None:
    """The fewest iterations after which `second` may touch what `first` did."""
    if first.address is None or second.address is None:
        return 1
    step = second.address.terms.get(loop.counter, 0)
    regular = varying.isdisjoint(first.address.terms) and varying.isdisjoint(second.address.terms)
    if not regular or first.address.terms.get(loop.counter, 0) != step:
        unrelated = {value: value.twin() for value in second.address.terms if value in varying}
        later = second.address.substitute({**unrelated, loop.counter: loop.counter.twin()})
        return 1 if _can_fall_within(first.address - later, first, second) else None
    difference = first.address - second.address
    low, high = difference.extremes
    distances = range(1, min(loop.counter.high, MOST_STAGES) + 1)
    near = (each for each in distances if low - second.size < step * each < high + first.size)
    return next((each for each in near if _can_fall_within(difference - step * each, first, second)), None)


def loop_edges(loop: Loop) -> list[Edge]:
    """The edges of an innermost loop in which every value may have as many registers as it needs."""
    ops = operations(loop.body)
    pace = cycles_per_packet(ops)
    sources = carried_sources(loop)
    makers = {value: index for index, op in enumerate(ops) for value in op.results}
    edges = _memory_edges(ops)
    readers: dict[Value, list[tuple[int, int]]] = defaultdict(list)
    for index, op in enumerate(ops):
        for position, used in enumerate(op.args):
            if isinstance(used, Value) and used in sources:
                value, distance = sources[used]
                latency = flow_latency(ops[makers[value]], value, op, position, pace)
                edges.append(Edge(makers[value], index, latency, distance, value))
                readers[value].append((index, distance))
    for index, op in enumerate(ops):
        # An operation that overwrites its operand waits for the other readers.
        for position, _ in layout(op.form).ties:
            value, distance = sources.get(op.value(position), (op.value(position), 0))
            earlier = (each for each in readers[value] if each[0] != index and each[::-1] < (distance, index))
            edges += [Edge(other, index, 0, distance - back) for other, back in earlier]
    varying = defined_in(loop) - {loop.counter}
    for a, first, b, second in _conflicts(ops):
        for source, target, accesses in ((a, b, (first, second)), (b, a, (second, first))):
            if apart := _carried_distance(loop, varying, *accesses):
                edges.append(Edge(source, target, 1, apart))
    return edges
