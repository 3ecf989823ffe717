"""What a finished run reports."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class PacketCounts:
    """One packet's share of a call. `cycles` includes the stalls and penalties."""

    executions: int
    cycles: int
    stall_cycles: int
    penalty_cycles: int


@dataclass(frozen=True)
class Profile:
    """Counts by packet address, and how often control went from one packet to another, over all threads."""

    packets: Mapping[int, PacketCounts]
    edges: Mapping[tuple[int, int], int]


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
