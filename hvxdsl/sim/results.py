"""What a finished run reports."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class PacketCounts:
    """One packet's share of a call. `cycles` includes the stalls, the penalties and the waits for memory."""

    executions: int
    cycles: int
    stall_cycles: int
    penalty_cycles: int
    memory_cycles: int = 0

    @property
    def core_cycles(self) -> int:
        return self.cycles - self.memory_cycles


@dataclass(frozen=True)
class MemoryStall:
    """How long one packet's accesses to one buffer held up their threads, or its waits for copies of it."""

    address: int
    buffer: str
    cycles: int
    # Those of the cycles when the bus was nearly full. The rest are latency.
    bandwidth_cycles: int


@dataclass(frozen=True)
class Interval:
    """In cycles from the start of the call. A "spin" lies within a "run", and a thread's "dma" beside it."""

    thread: int
    activity: str
    start: int
    end: int


@dataclass(frozen=True)
class Profile:
    """Counts by packet address, and how often control went from one packet to another, over all threads."""

    packets: Mapping[int, PacketCounts]
    edges: Mapping[tuple[int, int], int]
    stalls: tuple[MemoryStall, ...] = ()
    # The caller's come first.
    intervals: tuple[Interval, ...] = ()


@dataclass(frozen=True)
class CallResult:
    """`packets` counts all threads. `cycles` is modelled; with threads, it is the critical path."""

    value64: int
    packets: int
    cycles: int
    profile: Profile | None = None
    miss_bytes: int | None = None
    # v0 and then v1, where a function returns a vector or a pair.
    vectors: bytes = field(default=b"", repr=False, compare=False)
    # The cycles if every access were a hit and every copy instant.
    core_cycles: int = 0

    @property
    def value(self) -> int:
        """r0, unsigned."""
        return self.value64 & 0xFFFFFFFF


@dataclass(frozen=True)
class ProgramResult:
    status: int
    stdout: bytes
    stderr: bytes
    packets: int
    cycles: int
    core_cycles: int = 0
