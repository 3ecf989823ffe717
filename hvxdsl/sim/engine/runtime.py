"""The host code round the translations: the scheduler, the dispatcher and the slow path of a masked store."""

from __future__ import annotations

from ctypes import Structure, c_int64, c_uint8, c_uint32, c_uint64
from functools import cache
from typing import Any

from hvxdsl.sim import memory
from hvxdsl.sim.engine import state
from hvxdsl.sim.engine.state import Layout, Stop
from hvxdsl.sim.host.linker import ENTRY, linker
from hvxdsl.sim.host.routines import (
    Routine,
    Variable,
    array_at,
    at,
    call,
    during,
    each,
    forever,
    give,
    integer,
    link,
    quotient,
    routine,
    when,
)
from hvxdsl.sim.semantics.values import U32, Value, select
from hvxdsl.sim.timing.pages import bounds
from hvxdsl.sim.timing.pipeline import predict
from hvxdsl.sim.timing.records import SLICE_PACKETS, TIME_SHIFT, Model, words
from hvxdsl.sim.timing.replay import drain, poll_dma, read_clock, replay, stream

MOST_NODES, MOST_EDGES, BUCKETS = 1 << 22, 1 << 22, 1 << 16
_SCATTER = 40503
# The scheduler stops early after this many, so that code which has just become warm is soon translated.
_MOST_VISITS = 1 << 19
MASKED_BYTE = Stop.ACCESS | state.IS_WRITE | 1 << state.SIZE_SHIFT
NO_HINT, AS_HINTED, AGAINST_HINT = range(3)


class NodeRow(Structure):
    """A packet in one state of the interlocks. `steps` is null where Python must take over."""

    # A packet that `meets` other threads runs only when its own is the earliest.
    _fields_ = (*words("steps region links heat", c_uint64), *words("entry onward meets unused", c_uint32))


class EdgeRow(Structure):
    """Edge 0 stands for none. Edges of taken branches are found by hashing, and chained within a bucket."""

    _fields_ = (
        *words("key target node chain hint predictor", c_uint32),
        *words("front_front front_back back_front back_back"),
        *words("count cycles mispredictions"),
    )


class Tables(Structure):
    _fields_ = (
        *words("memory visits packets chosen"),
        ("buckets", c_uint32 * BUCKETS),
        ("nodes", NodeRow * MOST_NODES),
        ("edges", EdgeRow * MOST_EDGES),
    )


# `nonlazybind` makes a call go through a table, since another module may lie more than 2 GiB away.
DECLARATIONS = """
declare ptr @hvx.chain(ptr, ptr) nounwind nonlazybind
declare i64 @hvx.store_bytes(ptr, ptr, i64, i64) nounwind nonlazybind cold
declare i64 @hvx.read_clock(ptr, i64) nounwind nonlazybind
declare i64 @hvx.poll_dma(ptr, i64, i64) nounwind nonlazybind
"""


def edge_key(node: Any, taken: Any) -> Any:
    return node << 3 | taken


def bucket(key: Any, target: Any) -> Any:
    return (key * _SCATTER + (target >> 2)) & BUCKETS - 1


def _find_edge(thread: Layout, tables: Tables) -> Value:
    """The one by which the thread's node has left, or 0."""
    number = Variable(tables.nodes[thread.node].onward)
    with when(thread.taken):
        key = edge_key(thread.node, thread.taken)
        number.value = tables.buckets[bucket(key, thread.target)]

        def is_another() -> Any:
            edge = tables.edges[number.value]
            return number.value.ne(0) & (edge.key.ne(key) | edge.target.ne(thread.target))

        with during(is_another):
            number.value = integer(tables.edges[number.value].chain)
    return number.value


def _cross(thread: Layout, edge: EdgeRow) -> None:
    clock = thread.clock
    before = clock.front.maximum(clock.back)
    with when(edge.hint):
        is_wrong, clock.predictors[edge.predictor] = predict(
            clock.predictors[edge.predictor], edge.hint.eq(AS_HINTED)
        )
        clock.front += select(is_wrong, at(clock.model, Model).misprediction << TIME_SHIFT, 0)
        edge.mispredictions += integer(is_wrong)
    front = (clock.front + edge.front_front).maximum(clock.back + edge.front_back)
    back = (clock.front + edge.back_front).maximum(clock.back + edge.back_back)
    clock.front, clock.back = front, back
    edge.count += 1
    edge.cycles += front.maximum(back) - before >> TIME_SHIFT
    thread.previous_node, thread.node = thread.node, edge.node


@routine
def dispatch(thread: Layout, tables: Tables, has_company: Value) -> None:
    """Run the thread's node, or go on from the branch outcome that it left, and give the code of the stop."""
    first = thread.packets
    with forever():
        with when(thread.finished):
            number = _find_edge(thread, tables)
            with when(number.eq(0), rarely=True):
                give(Stop.NEW_EDGE)
            _cross(thread, tables.edges[number])
            thread.finished = 0
        node, code = tables.nodes[thread.node], Variable(0)
        with when(node.steps.eq(0), rarely=True):
            give(Stop.HOST_NODE)
        gives_way = (node.meets & has_company).ne(0) & thread.packets.ne(first)
        with when((thread.packets >= thread.packet_limit) | gives_way, rarely=True):
            give(Stop.LIMIT)
        tables.visits += 1
        node.heat += 1
        region = node.region
        with when(region):
            code.value = call(region, thread, tables.memory, node.links, tables, node.entry, result=U32)
        with when(region.eq(0)):
            thread.taken = 0
            thread.packets += 1
            handler = array_at(node.steps, c_int64)[0]
            code.value = call(handler, thread, tables.memory, node.steps, result=U32)
        with when(code.value, rarely=True):
            give(code.value)
        thread.finished = 1


@routine
def chain(thread: Layout, tables: Tables) -> Value:
    """Cross the edge by which a region is leaving, and give the node there, if another region may run it now.

    Otherwise it changes nothing and gives null.
    """
    edge = tables.edges[_find_edge(thread, tables)]
    node = tables.nodes[edge.node]
    with when(node.steps.eq(0) | node.region.eq(0) | (thread.packets >= thread.packet_limit)):
        give()
    _cross(thread, edge)
    node.heat += 1
    return integer(node)


@routine
def schedule(tables: Tables, threads: Value, count: Value, packets: Value, until: Value) -> None:
    """Give slices to whichever thread is earliest, until one needs Python, and give the code of its stop.

    It also stops once `packets` have run, or when every thread has passed `until`.
    """
    pointers = array_at(threads, c_int64)
    tables.visits = tables.packets = 0
    with forever():
        earliest = Variable(pointers[0])
        with each(1, count) as index:
            is_earlier = at(pointers[index], Layout).clock.now < at(earliest.value, Layout).clock.now
            earliest.value = select(is_earlier, pointers[index], earliest.value)
        thread = at(earliest.value, Layout)
        clock, model = thread.clock, at(thread.clock.model, Model)
        with when(tables.packets.ne(0) & (clock.now > until)):
            give(Stop.LIMIT)
        with when(earliest.value.ne(tables.chosen)):
            tables.chosen, thread.reservation = earliest.value, state.NO_RESERVATION
        before, vector_packets = thread.packets, clock.count
        thread.packet_limit = before + (packets - tables.packets).minimum(SLICE_PACKETS)
        code = dispatch(thread, tables, model.is_shared)
        tables.packets += thread.packets - before
        elapsed = clock.front >> TIME_SHIFT
        replay(clock)
        with when((count > model.hvx_contexts) & clock.count.ne(vector_packets), rarely=True):
            turned_out = quotient(elapsed * (count - model.hvx_contexts), model.hvx_contexts)
            clock.now += turned_out
            clock.core += turned_out
        is_over = (tables.packets >= packets) | (tables.visits >= _MOST_VISITS)
        with when(code.ne(Stop.LIMIT) | model.finding.hazard.ne(0) | is_over):
            give(code)


@routine
def store_bytes(thread: Layout, host: Value, start: Value, size: Value) -> Value:
    """A masked store that is not wholly inside one buffer. Gives the code of its fault, or 0."""
    with each(0, size) as index:
        address = start + index & memory.ADDRESS_SPACE - 1
        buffer = bounds(host, address, memory.WRITE_BOUNDS)
        with when(thread.masked_mask[index]):
            with when((address - buffer.first).unsigned >= buffer.length.unsigned):
                thread.fault_address = address
                give(MASKED_BYTE)
            data = array_at(host + address, c_uint8)
            data[0], data[memory.WRITTEN] = thread.masked_value[index], -1
    for end in (start, start + size - 1 & memory.ADDRESS_SPACE - 1):
        with when(bounds(host, end, memory.WRITE_BOUNDS).length.eq(0)):
            thread.fault_address = end
            give(Stop.MASKED_PAGE)
    return integer(0)


@cache
def routines() -> dict[Routine, Any]:
    return link(schedule, chain, store_bytes, drain, read_clock, poll_dma, stream)


@cache
def final_step() -> int:
    """The handler that ends every packet's chain of steps."""
    return linker().function(f"define i32 {ENTRY}(ptr, ptr, ptr) nounwind {{ ret i32 0 }}")
