"""A profile's figures."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from hvxdsl.asm import DecodedPacket
from hvxdsl.errors import Location
from hvxdsl.files import write_file
from hvxdsl.profile.page import render_page
from hvxdsl.profile.summary import HOT_SHARE, render_text
from hvxdsl.sim import Interval

FORMAT_VERSION = 1
# A loop that spends this much of its time issuing what it must is bound by a pipe.
_BUSY_SHARE = 0.8


@dataclass(frozen=True)
class TensorReport:
    """The waits for one buffer. Those among them when the bus was nearly full are `bandwidth_cycles`."""

    name: str
    memory_cycles: int
    bandwidth_cycles: int


@dataclass(frozen=True)
class PacketReport:
    """`cycles` includes the stalls, penalties and waits for memory of all its executions.

    `address` is as in the file, and `locations` has the source line of each instruction.
    """

    address: int
    packet: DecodedPacket
    locations: tuple[Location | None, ...]
    executions: int
    cycles: int
    stall_cycles: int
    penalty_cycles: int
    live_vectors: int
    live_scalars: int
    memory_cycles: int = 0


@dataclass(frozen=True)
class LoopReport:
    """Totals over the whole call, with the inner loops included. `packets` leaves them out.

    A trip is one pass through the machine code, which does `iterations_per_trip` of the source's.
    """

    name: str
    address: int
    location: Location | None
    entries: int
    trips: int
    iterations_per_trip: int
    cycles: int
    stall_cycles: int
    bound_cycles: float
    resource: str
    live_vectors: int
    live_scalars: int
    packets: tuple[PacketReport, ...] = field(repr=False)
    inner: tuple[LoopReport, ...] = field(repr=False)
    tensors: tuple[TensorReport, ...] = field(repr=False, default=())

    @property
    def memory_cycles(self) -> int:
        return sum(tensor.memory_cycles for tensor in self.tensors)

    @property
    def core_cycles(self) -> int:
        return self.cycles - self.memory_cycles

    @property
    def cycles_per_trip(self) -> float:
        """The core's, which are what the bound is for."""
        return self.core_cycles / self.trips

    @property
    def bound_by(self) -> str:
        """One of "pipe", "bandwidth" and "latency", which is that of results as well as of memory."""
        if self.bound_cycles >= _BUSY_SHARE * self.cycles:
            return "pipe"
        for_bandwidth = sum(tensor.bandwidth_cycles for tensor in self.tensors)
        return "bandwidth" if 2 * for_bandwidth > self.cycles - self.bound_cycles else "latency"

    @property
    def bound_per_trip(self) -> float:
        return self.bound_cycles / self.trips

    @property
    def excess(self) -> float:
        """How far its core cycles are over its bound: 0.05 is 5%."""
        return self.core_cycles / self.bound_cycles - 1

    def as_dict(self) -> dict[str, Any]:
        totals = ("name", "address", "entries", "trips", "iterations_per_trip", "cycles", "stall_cycles")
        details = ("cycles_per_trip", "bound_per_trip", "resource", "live_vectors", "live_scalars")
        return {
            "file": self.location and self.location.file,
            "line": self.location and self.location.line,
            "callers": [str(place) for place in self.location.chain()][1:] if self.location else [],
            **{
                name: getattr(self, name)
                for name in (*totals, *details, "core_cycles", "memory_cycles", "bound_by")
            },
            "tensors": [asdict(tensor) for tensor in self.tensors],
            "loops": [loop.as_dict() for loop in self.inner],
        }


@dataclass(frozen=True, eq=False)
class RoutineReport:
    """`cycles` leaves out the routines that it calls. `callees` has those, each with the calling packet."""

    name: str
    calls: int
    cycles: int
    loops: tuple[LoopReport, ...] = field(repr=False)
    callees: list[tuple[PacketReport, RoutineReport]] = field(repr=False, default_factory=list)

    def as_dict(self) -> dict[str, Any]:
        addresses = [loop.address for loop in self.loops]
        return {"name": self.name, "calls": self.calls, "cycles": self.cycles, "loop_addresses": addresses}


@dataclass(frozen=True)
class Report:
    """`cycles` is the modelled critical path. `thread_cycles`, like each loop's figures, sums all threads."""

    name: str
    packets: int
    cycles: int
    thread_cycles: int
    miss_bytes: int | None
    notes: tuple[str, ...]
    loops: tuple[LoopReport, ...] = field(repr=False)
    outside_loops: tuple[PacketReport, ...] = field(repr=False)
    routines: tuple[RoutineReport, ...] = field(repr=False, default=())
    core_cycles: int = 0
    tensors: tuple[TensorReport, ...] = field(repr=False, default=())
    intervals: tuple[Interval, ...] = field(repr=False, default=())

    def walk(self) -> Iterator[tuple[int, LoopReport]]:
        """Every loop with its depth, each before its inner loops."""
        pending = [(0, loop) for loop in reversed(self.loops)]
        while pending:
            depth, loop = pending.pop()
            yield depth, loop
            pending += [(depth + 1, inner) for inner in reversed(loop.inner)]

    def share(self, loop: LoopReport) -> float:
        return loop.cycles / self.thread_cycles

    def hot_loops(self, share: float = HOT_SHARE) -> list[LoopReport]:
        """The innermost loops that take at least this share of the cycles."""
        return [loop for _, loop in self.walk() if not loop.inner and self.share(loop) >= share]

    def as_dict(self) -> dict[str, Any]:
        totals = ("name", "packets", "cycles", "core_cycles", "thread_cycles", "miss_bytes")
        return {
            "version": FORMAT_VERSION,
            **{name: getattr(self, name) for name in totals},
            "notes": list(self.notes),
            "tensors": [asdict(tensor) for tensor in self.tensors],
            "routines": [routine.as_dict() for routine in self.routines],
            "loops": [loop.as_dict() for loop in self.loops],
        }

    def html(self) -> str:
        """One page that needs no other file."""
        return render_page(self)

    def save_html(self, path: str | os.PathLike[str]) -> None:
        write_file(path, self.html().encode(errors="replace"))

    def __str__(self) -> str:
        return render_text(self)
