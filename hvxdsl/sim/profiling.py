"""Gathers a call's profile from the graph's counts and the timing model's notes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from hvxdsl.sim.processor import Processor
from hvxdsl.sim.results import Interval, MemoryStall, Profile
from hvxdsl.sim.threads import Thread


def _spans(processor: Processor, caller: Thread) -> Iterator[tuple[int, str, int, int]]:
    for thread in dict.fromkeys([caller, *processor.profiled]):
        for run in (*thread.runs, (thread.running_since, thread.state.cycles)):
            yield thread.id, "run", *run
    yield from processor.timing.spans()


class Outset:
    """The counts when a call begins."""

    def __init__(self, processor: Processor) -> None:
        self.edges = processor.graph.edge_counts()
        self.waiting = _waiting(processor)


def _waiting(processor: Processor) -> Counter[int]:
    """The packets that threads have reached, and so counted, but not yet run."""
    threads = (thread for thread in processor.threads if not thread.state.fields.finished)
    return Counter(processor.graph.nodes[thread.state.fields.node].address for thread in threads)


def profile_of(processor: Processor, caller: Thread, outset: Outset, start: int) -> Profile:
    end = caller.state.cycles
    packets, edges = processor.graph.counts_since(outset.edges)
    waiting = _waiting(processor)
    for address in (waiting.keys() | outset.waiting.keys()) & packets.keys():
        executions = packets[address].executions + outset.waiting[address] - waiting[address]
        packets[address] = replace(packets[address], executions=executions)
    stalls = []
    for site, first, cycles, crowded in sorted(processor.timing.stalls()):
        # A wait for a gather has no buffer, and is the core's.
        column = "memory_cycles" if first else "stall_cycles"
        if counts := packets.get(site):
            more = {name: getattr(counts, name) + cycles for name in ("cycles", column)}
            packets[site] = replace(counts, **more)
        if first:
            buffer = processor.memory.nearest(first)
            stalls.append(MemoryStall(site, buffer.name if buffer else f"{first:#x}", cycles, crowded))
    intervals = (
        Interval(thread, activity, max(first, start) - start, min(last, end) - start)
        for thread, activity, first, last in _spans(processor, caller)
        if max(first, start) < min(last, end)
    )
    return Profile(packets, edges, tuple(stalls), tuple(intervals))
