"""The hand-written host code: the dispatcher, the cache model and the slow paths of memory access."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np

from hvxdsl.sim import memory
from hvxdsl.sim.engine import state
from hvxdsl.sim.engine.native import ENTRY, linker
from hvxdsl.sim.engine.state import Stop

# A node is a packet in one state of the interlocks. `steps` is null where Python must take over.
NODE = np.dtype(
    [("steps", "u8"), ("region", "u8"), ("links", "u8"), ("heat", "u8"), ("entry", "u4"), ("onward", "u4")]
)
NODE_REGION, NODE_LINKS, NODE_ENTRY = 8, 16, 32
# Edge 0 stands for none. Edges of taken branches are found by hashing, and chained within a bucket.
EDGE = np.dtype(
    [("key", "u4"), ("target", "u4"), ("node", "u4"), ("chain", "u4"), ("cycles", "u8"), ("count", "u8")]
)
EDGE_COUNT = 24
BUCKETS = 1 << 16
_SCATTER = 40503
# The dispatcher stops early after this many, so that code which has just become warm is soon translated.
_MOST_VISITS = 1 << 19

LINE_BYTES = 128
CACHE_LINES = (512 << 10) // LINE_BYTES
# The cache model: a miss count, then a ring of (newer, older, line) through entry 0, then each line's entry.
CACHE_RING = 16
CACHE_INDEX = CACHE_RING + 12 * (CACHE_LINES + 1)
CACHE_BYTES = CACHE_INDEX + 2 * (memory.ADDRESS_SPACE // LINE_BYTES + 1)
# A longer prefetch would only flush itself out again, and must not hold up Ctrl-C.
_MOST_PREFETCHED_LINES = 2 * CACHE_LINES

# `nonlazybind` makes a call go through a table, since another module may lie more than 2 GiB away.
DECLARATIONS = """
declare ptr @hvx.chain(ptr, ptr) nounwind nonlazybind
declare void @hvx.touch(ptr, i32, i32) nounwind nonlazybind
declare void @hvx.prefetch(ptr, ptr, i32, i32, i32, i32) nounwind nonlazybind
declare i1 @hvx.store_bytes(ptr, ptr, i32, i32) nounwind nonlazybind cold
"""


def edge_key(node: int, taken: int) -> int:
    return node << 3 | taken


def bucket(key: int, target: int) -> int:
    return (key * _SCATTER + (target >> 2)) & BUCKETS - 1


_FIELDS = f"""
  %nodes.at = getelementptr i8, ptr %state, i64 {state.NODES}
  %buckets.at = getelementptr i8, ptr %state, i64 {state.BUCKETS}
  %node.at = getelementptr i8, ptr %state, i64 {state.NODE}
  %taken.at = getelementptr i8, ptr %state, i64 {state.TAKEN}
  %target.at = getelementptr i8, ptr %state, i64 {state.TARGET}
  %packets.at = getelementptr i8, ptr %state, i64 {state.PACKETS}
  %cycles.at = getelementptr i8, ptr %state, i64 {state.CYCLES}
  %limit.at = getelementptr i8, ptr %state, i64 {state.PACKET_LIMIT}
  %limit = load i64, ptr %limit.at
"""

# Finds the %edge out of node %from and the %next node, or goes to %miss.
_FIND_EDGE = f"""
  %taken = load i32, ptr %taken.at
  %straight = icmp eq i32 %taken, 0
  br i1 %straight, label %onward, label %hash
onward:
  %onward.at = getelementptr %Node, ptr %nodes, i32 %from, i32 5
  %onward.edge = load i32, ptr %onward.at
  %is.new = icmp eq i32 %onward.edge, 0
  br i1 %is.new, label %miss, label %follow
hash:
  %target = load i32, ptr %target.at
  %shifted = shl i32 %from, 3
  %key = or i32 %shifted, %taken
  %scattered = mul i32 %key, {_SCATTER}
  %word = lshr i32 %target, 2
  %sum = add i32 %scattered, %word
  %bucket = and i32 %sum, {BUCKETS - 1}
  %bucket.at = getelementptr i32, ptr %buckets, i32 %bucket
  br label %search
search:
  %candidate.at = phi ptr [%bucket.at, %hash], [%chain.at, %compare]
  %candidate = load i32, ptr %candidate.at
  %exhausted = icmp eq i32 %candidate, 0
  br i1 %exhausted, label %miss, label %compare
compare:
  %key.at = getelementptr %Edge, ptr %edges, i32 %candidate, i32 0
  %goal.at = getelementptr %Edge, ptr %edges, i32 %candidate, i32 1
  %chain.at = getelementptr %Edge, ptr %edges, i32 %candidate, i32 3
  %its.key = load i32, ptr %key.at
  %its.target = load i32, ptr %goal.at
  %same.key = icmp eq i32 %its.key, %key
  %same.target = icmp eq i32 %its.target, %target
  %found = and i1 %same.key, %same.target
  br i1 %found, label %follow, label %search
follow:
  %edge = phi i32 [%onward.edge, %onward], [%candidate, %compare]
  %next.at = getelementptr %Edge, ptr %edges, i32 %edge, i32 2
  %next = load i32, ptr %next.at
"""

_CROSS_EDGE = f"""
  %previous.at = getelementptr i8, ptr %state, i64 {state.PREVIOUS_NODE}
  store i32 %from, ptr %previous.at
  %cost.at = getelementptr %Edge, ptr %edges, i32 %edge, i32 4
  %count.at = getelementptr %Edge, ptr %edges, i32 %edge, i32 5
  %cost = load i64, ptr %cost.at
  %cycles = load i64, ptr %cycles.at
  %later = add i64 %cycles, %cost
  store i64 %later, ptr %cycles.at
  %count = load i64, ptr %count.at
  %more = add i64 %count, 1
  store i64 %more, ptr %count.at
"""

_DISPATCHER = f"""
%Node = type {{ptr, ptr, ptr, i64, i32, i32}}
%Edge = type {{i32, i32, i32, i32, i64, i64}}

; Runs the state's node or, if %finished, goes on from the branch outcome that it left.
define i32 @hvx.dispatch(ptr %state, ptr %memory, ptr %nodes, ptr %edges, ptr %buckets,
                         i32 %finished) nounwind {{
entry:
{_FIELDS}
  store ptr %nodes, ptr %nodes.at
  store ptr %buckets, ptr %buckets.at
  %first = load i32, ptr %node.at
  %resume = icmp ne i32 %finished, 0
  br i1 %resume, label %leave, label %arrive
arrive:
  %index = phi i32 [%first, %entry], [%next, %follow]
  %visits = phi i32 [0, %entry], [%visited, %follow]
  %more.visits = add i32 %visits, 1
  %node = getelementptr %Node, ptr %nodes, i32 %index
  %steps = load ptr, ptr %node
  %is.host = icmp eq ptr %steps, null
  br i1 %is.host, label %host, label %budget
budget:
  %packets = load i64, ptr %packets.at
  %spent = icmp uge i64 %packets, %limit
  %overdue = icmp uge i32 %visits, {_MOST_VISITS}
  %pauses = or i1 %spent, %overdue
  br i1 %pauses, label %pause, label %choose
choose:
  %heat.at = getelementptr %Node, ptr %node, i32 0, i32 3
  %heat = load i64, ptr %heat.at
  %hotter = add i64 %heat, 1
  store i64 %hotter, ptr %heat.at
  %region.at = getelementptr %Node, ptr %node, i32 0, i32 1
  %region = load ptr, ptr %region.at
  %is.cold = icmp eq ptr %region, null
  br i1 %is.cold, label %cold, label %hot
cold:
  store i32 0, ptr %taken.at
  %so.far = load i64, ptr %packets.at
  %counted = add i64 %so.far, 1
  store i64 %counted, ptr %packets.at
  %handler = load ptr, ptr %steps
  %cold.code = call i32 %handler(ptr %state, ptr %memory, ptr %steps)
  br label %ran
hot:
  %links.at = getelementptr %Node, ptr %node, i32 0, i32 2
  %links = load ptr, ptr %links.at
  %way.at = getelementptr %Node, ptr %node, i32 0, i32 4
  %way = load i32, ptr %way.at
  %hot.code = call i32 %region(ptr %state, ptr %memory, ptr %links, ptr %edges, i32 %way)
  %last = load i32, ptr %node.at
  br label %ran
ran:
  %code = phi i32 [%cold.code, %cold], [%hot.code, %hot]
  %ended = phi i32 [%index, %cold], [%last, %hot]
  %fine = icmp eq i32 %code, 0
  br i1 %fine, label %leave, label %stop
leave:
  %from = phi i32 [%first, %entry], [%ended, %ran]
  %visited = phi i32 [0, %entry], [%more.visits, %ran]
{_FIND_EDGE}
{_CROSS_EDGE}
  br label %arrive
host:
  br label %stop
pause:
  br label %stop
miss:
  br label %stop
stop:
  %why = phi i32 [{Stop.HOST_NODE:d}, %host], [{Stop.LIMIT:d}, %pause], [{Stop.NEW_EDGE:d}, %miss],
                 [%code, %ran]
  %where = phi i32 [%index, %host], [%index, %pause], [%from, %miss], [%ended, %ran]
  store i32 %where, ptr %node.at
  ret i32 %why
}}

; Crosses the edge by which a region is leaving, and returns the node there, if another region may run it now.
; Otherwise it changes nothing and returns null.
define ptr @hvx.chain(ptr %state, ptr %edges) nounwind {{
entry:
{_FIELDS}
  %nodes = load ptr, ptr %nodes.at
  %buckets = load ptr, ptr %buckets.at
  %from = load i32, ptr %node.at
{_FIND_EDGE}
  %node = getelementptr %Node, ptr %nodes, i32 %next
  %region.at = getelementptr %Node, ptr %node, i32 0, i32 1
  %steps = load ptr, ptr %node
  %region = load ptr, ptr %region.at
  %packets = load i64, ptr %packets.at
  %is.guest = icmp ne ptr %steps, null
  %is.hot = icmp ne ptr %region, null
  %has.budget = icmp ult i64 %packets, %limit
  %is.runnable = and i1 %is.guest, %is.hot
  %may.run = and i1 %is.runnable, %has.budget
  br i1 %may.run, label %cross, label %miss
cross:
{_CROSS_EDGE}
  %heat.at = getelementptr %Node, ptr %node, i32 0, i32 3
  %heat = load i64, ptr %heat.at
  %hotter = add i64 %heat, 1
  store i64 %hotter, ptr %heat.at
  ret ptr %node
miss:
  ret ptr null
}}
"""

_CACHE_MODEL = f"""
%Entry = type {{i32, i32, i32}}

; Makes a line the most recently used, in place of the least recently used if it is absent.
define internal void @use_line(ptr %cache, i32 %line) nounwind {{
entry:
  %ring = getelementptr i8, ptr %cache, i64 {CACHE_RING}
  %index = getelementptr i8, ptr %cache, i64 {CACHE_INDEX}
  %held.at = getelementptr i16, ptr %index, i32 %line
  %held.short = load i16, ptr %held.at
  %held = zext i16 %held.short to i32
  %absent = icmp eq i32 %held, 0
  br i1 %absent, label %evict, label %promote
evict:
  %misses = load i64, ptr %cache
  %more = add i64 %misses, 1
  store i64 %more, ptr %cache
  %oldest = load i32, ptr %ring
  %line.at = getelementptr %Entry, ptr %ring, i32 %oldest, i32 2
  %evicted = load i32, ptr %line.at
  %evicted.at = getelementptr i16, ptr %index, i32 %evicted
  store i16 0, ptr %evicted.at
  store i32 %line, ptr %line.at
  %oldest.short = trunc i32 %oldest to i16
  store i16 %oldest.short, ptr %held.at
  br label %promote
promote:
  %this = phi i32 [%held, %entry], [%oldest, %evict]
  %newer.at = getelementptr %Entry, ptr %ring, i32 %this, i32 0
  %older.at = getelementptr %Entry, ptr %ring, i32 %this, i32 1
  %newer = load i32, ptr %newer.at
  %older = load i32, ptr %older.at
  %newers.older = getelementptr %Entry, ptr %ring, i32 %newer, i32 1
  %olders.newer = getelementptr %Entry, ptr %ring, i32 %older, i32 0
  store i32 %older, ptr %newers.older
  store i32 %newer, ptr %olders.newer
  %newest.at = getelementptr %Entry, ptr %ring, i32 0, i32 1
  %newest = load i32, ptr %newest.at
  %newests.newer = getelementptr %Entry, ptr %ring, i32 %newest, i32 0
  store i32 %this, ptr %newests.newer
  store i32 %newest, ptr %older.at
  store i32 0, ptr %newer.at
  store i32 %this, ptr %newest.at
  ret void
}}

; The range is not empty, and has passed its bounds check.
define void @hvx.touch(ptr %cache, i32 %address, i32 %size) nounwind {{
entry:
  %first = udiv i32 %address, {LINE_BYTES}
  %end = add i32 %address, %size
  %last.byte = sub i32 %end, 1
  %last = udiv i32 %last.byte, {LINE_BYTES}
  br label %each
each:
  %line = phi i32 [%first, %entry], [%next, %each]
  call void @use_line(ptr %cache, i32 %line)
  %next = add i32 %line, 1
  %done = icmp uge i32 %line, %last
  br i1 %done, label %exit, label %each
exit:
  ret void
}}

; Rows past the end of the first row's buffer are dropped, as hardware drops those outside its page.
define void @hvx.prefetch(ptr %cache, ptr %memory, i32 %start, i32 %width, i32 %height,
                          i32 %stride) nounwind {{
entry:
  %table = getelementptr i8, ptr %memory, i64 {memory.READ_BOUNDS}
  %page = lshr i32 %start, {memory.PAGE_BITS}
  %base.at = getelementptr [2 x i32], ptr %table, i32 %page, i32 0
  %length.at = getelementptr [2 x i32], ptr %table, i32 %page, i32 1
  %base = load i32, ptr %base.at
  %length = load i32, ptr %length.at
  %end = add i32 %base, %length
  br label %each
each:
  %row = phi i32 [0, %entry], [%next.row, %each]
  %address = phi i32 [%start, %entry], [%next.address, %each]
  %lines = phi i32 [0, %entry], [%next.lines, %each]
  %room = sub i32 %end, %address
  %fits = icmp ult i32 %width, %room
  %size = select i1 %fits, i32 %width, i32 %room
  call void @hvx.touch(ptr %cache, i32 %address, i32 %size)
  %padded = add i32 %size, {LINE_BYTES - 1}
  %row.lines = udiv i32 %padded, {LINE_BYTES}
  %next.lines = add i32 %lines, %row.lines
  %next.row = add i32 %row, 1
  %next.address = add i32 %address, %stride
  %rows.left = icmp ult i32 %next.row, %height
  %inside = icmp ult i32 %stride, %room
  %modest = icmp ult i32 %next.lines, {_MOST_PREFETCHED_LINES}
  %wanted = and i1 %rows.left, %inside
  %again = and i1 %wanted, %modest
  br i1 %again, label %each, label %exit
exit:
  ret void
}}
"""

_MASKED_STORE = f"""
; A masked store that is not wholly inside one buffer. False if an enabled byte is outside.
define i1 @hvx.store_bytes(ptr %state, ptr %memory, i32 %start, i32 %size) nounwind {{
entry:
  %values = getelementptr i8, ptr %state, i64 {state.MASKED_VALUE}
  %masks = getelementptr i8, ptr %state, i64 {state.MASKED_MASK}
  %table = getelementptr i8, ptr %memory, i64 {memory.WRITE_BOUNDS}
  %shadow = getelementptr i8, ptr %memory, i64 {memory.WRITTEN}
  br label %each
each:
  %index = phi i32 [0, %entry], [%next, %step]
  %mask.at = getelementptr i8, ptr %masks, i32 %index
  %mask = load i8, ptr %mask.at
  %enabled = icmp ne i8 %mask, 0
  br i1 %enabled, label %check, label %step
check:
  %address = add i32 %start, %index
  %page = lshr i32 %address, {memory.PAGE_BITS}
  %base.at = getelementptr [2 x i32], ptr %table, i32 %page, i32 0
  %length.at = getelementptr [2 x i32], ptr %table, i32 %page, i32 1
  %base = load i32, ptr %base.at
  %length = load i32, ptr %length.at
  %offset = sub i32 %address, %base
  %inside = icmp ult i32 %offset, %length
  br i1 %inside, label %write, label %fault
write:
  %value.at = getelementptr i8, ptr %values, i32 %index
  %value = load i8, ptr %value.at
  %wide = zext i32 %address to i64
  %byte.at = getelementptr i8, ptr %memory, i64 %wide
  %mark.at = getelementptr i8, ptr %shadow, i64 %wide
  store i8 %value, ptr %byte.at
  store i8 -1, ptr %mark.at
  br label %step
step:
  %next = add i32 %index, 1
  %done = icmp eq i32 %next, %size
  br i1 %done, label %exit, label %each
exit:
  ret i1 true
fault:
  %fault.at = getelementptr i8, ptr %state, i64 {state.FAULT_ADDRESS}
  store i32 %address, ptr %fault.at
  ret i1 false
}}
"""


@cache
def dispatcher() -> Callable[..., int]:
    address = linker().define("hvx.dispatch", _DISPATCHER + _CACHE_MODEL + _MASKED_STORE)
    return ctypes.CFUNCTYPE(ctypes.c_uint32, *[ctypes.c_void_p] * 5, ctypes.c_uint32)(address)


@cache
def final_step() -> int:
    """The handler that ends every packet's chain of steps."""
    return linker().function(f"define i32 {ENTRY}(ptr, ptr, ptr) nounwind {{ ret i32 0 }}")
