"""The order that operations must keep: through registers, and through memory."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from hvxdsl.compiler.ir.linear import Linear, Value, wrap
from hvxdsl.compiler.ir.nodes import Access, Buffer, Loop, Op, defined_in, layout, operations

# No schedule overlaps more iterations than this, so more distant dependences hold by themselves.
MOST_STAGES = 48
_WRAP = 1 << 32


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


def _spread(difference: Linear) -> tuple[int, int, int]:
    """A difference of addresses as a register holds it: the least, the greatest, and the step between."""
    low, high = difference.extremes
    if high - low < _WRAP:
        return low, high, difference.grain
    grain = math.gcd(difference.grain, _WRAP)
    return low % grain, low % grain + _WRAP - grain, grain


def _reaches(low: int, high: int, grain: int, first_size: int, second_size: int) -> bool:
    """Whether two accesses overlap at any of the distances in a spread, modulo 2**32."""
    for turn in range(-((second_size - 1 - low) // _WRAP), (high + first_size - 1) // _WRAP + 1):
        nearest = max(low, turn * _WRAP + 1 - first_size)
        if nearest + (low - nearest) % (grain or 1) <= min(high, turn * _WRAP + second_size - 1):
            return True
    return False


def may_overlap(first: Access, second: Access) -> bool:
    if first.buffer is not second.buffer:
        return False
    if first.address is None or second.address is None:
        return True
    if first.address.terms == second.address.terms:
        return -first.size < wrap(first.address.constant - second.address.constant) < second.size
    return _reaches(*_spread(first.address - second.address), first.size, second.size)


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
        return 1 if _reaches(*_spread(first.address - later), first.size, second.size) else None
    most = min(loop.counter.high, MOST_STAGES)
    return _first_meeting(_spread(first.address - second.address), step, most, first.size, second.size)


@lru_cache(maxsize=4096)
def _first_meeting(spread: tuple[int, int, int], step: int, most: int, *sizes: int) -> int | None:
    low, high, grain = spread
    distances = range(1, most + 1)
    return next((at for at in distances if _reaches(low - step * at, high - step * at, grain, *sizes)), None)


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
