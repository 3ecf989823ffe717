"""A profile's figures, and how they follow from the simulator's counts."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from hvxdsl.asm import DecodedPacket
from hvxdsl.compiler.packets.resources import resource_bound
from hvxdsl.errors import Location
from hvxdsl.files import write_file
from hvxdsl.profile.flow import Flow, FlowLoop
from hvxdsl.profile.page import render_page
from hvxdsl.profile.summary import HOT_SHARE, render_text
from hvxdsl.sim import Machine, Module, Profile
from hvxdsl.sim.engine import timing

FORMAT_VERSION = 1

LoopNotes = Mapping[int, tuple[Location | None, int]]


@dataclass(frozen=True)
class PacketReport:
    """`cycles` includes the stalls and penalties of all its executions. `address` is as in the file.

    `locations` has the source line of each instruction.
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

    @property
    def cycles_per_trip(self) -> float:
        return self.cycles / self.trips

    @property
    def bound_per_trip(self) -> float:
        return self.bound_cycles / self.trips

    @property
    def excess(self) -> float:
        """How far it is over its bound: 0.05 is 5%."""
        return self.cycles / self.bound_cycles - 1

    def as_dict(self) -> dict[str, Any]:
        totals = ("name", "address", "entries", "trips", "iterations_per_trip", "cycles", "stall_cycles")
        details = ("cycles_per_trip", "bound_per_trip", "resource", "live_vectors", "live_scalars")
        return {
            "file": self.location and self.location.file,
            "line": self.location and self.location.line,
            **{name: getattr(self, name) for name in totals + details},
            "loops": [loop.as_dict() for loop in self.inner],
        }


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
        totals = ("name", "packets", "cycles", "thread_cycles", "miss_bytes")
        return {
            "version": FORMAT_VERSION,
            **{name: getattr(self, name) for name in totals},
            "notes": list(self.notes),
            "loops": [loop.as_dict() for loop in self.loops],
        }

    def html(self) -> str:
        """One page that needs no other file."""
        return render_page(self)

    def save_html(self, path: str | os.PathLike[str]) -> None:
        write_file(path, self.html().encode(errors="replace"))

    def __str__(self) -> str:
        return render_text(self)


def cycle_bound(packets: Iterable[DecodedPacket]) -> tuple[float, str]:
    """The fewest cycles in which these instructions could issue, were none to wait for another."""
    items = [
        (instruction.form, instruction.needs_extender)
        for packet in packets
        for instruction in packet.instructions
        if instruction.form.name != "A2_nop"
    ]
    vector_items = [item for item in items if item[0].is_hvx]
    all_packets, resource = resource_bound(items) if items else (1.0, "slots")
    vector_packets = max(resource_bound(vector_items)[0], 1.0) if vector_items else 0.0
    scalar_packets = max(all_packets, 1.0) - vector_packets
    unaligned = sum("vmemu" in form.syntax for form, _ in vector_items) * timing.UNALIGNED_VECTOR_ACCESS
    return vector_packets * timing.HVX_ISSUE + scalar_packets * timing.SCALAR_ISSUE + unaligned, resource


class Analysis:
    """Turns the counts of one call into reports. `notes` has each loop's line and unrolling, by address."""

    def __init__(
        self,
        machine: Machine,
        module: Module,
        profile: Profile,
        notes: LoopNotes,
        neighbours: Iterable[Module] = (),
    ) -> None:
        self._modules = sorted({module, *neighbours}, key=lambda each: each.base)
        self._notes = notes
        decoded = {address: machine.packet_at(address) for address in profile.packets}
        executions = {address: counts.executions for address, counts in profile.packets.items()}
        flow = Flow(decoded, executions, profile.edges)
        self._packets: dict[int, PacketReport] = {}
        for address, live in flow.live_registers().items():
            counts, files = profile.packets[address], Counter(file for file, _ in live)
            module = self._module_at(address)
            self._packets[address] = PacketReport(
                address - module.base,
                _moved(decoded[address], -module.base),
                tuple(module.location(address + offset) for offset in _word_offsets(decoded[address])),
                counts.executions,
                counts.cycles,
                counts.stall_cycles,
                counts.penalty_cycles,
                files["V"],
                files["R"],
            )
        self._loops = flow.loops()

    def report(
        self, name: str, packets: int, cycles: int, miss_bytes: int | None, notes: Iterable[str]
    ) -> Report:
        outside = set(self._packets).difference(*(loop.body for loop in self._loops))
        return Report(
            name,
            packets,
            cycles,
            sum(packet.cycles for packet in self._packets.values()),
            miss_bytes,
            tuple(notes),
            tuple(map(self._loop_report, self._loops)),
            self._in_order(outside),
        )

    def _module_at(self, address: int) -> Module:
        return next((each for each in self._modules[::-1] if each.base <= address), self._modules[0])

    def _in_order(self, addresses: Iterable[int]) -> tuple[PacketReport, ...]:
        return tuple(self._packets[address] for address in sorted(addresses))

    def _loop_report(self, loop: FlowLoop) -> LoopReport:
        inner = tuple(map(self._loop_report, loop.inner))
        own, everything = self._in_order(loop.own), self._in_order(loop.body)
        bounds: dict[str, float] = defaultdict(float)
        for each in inner:
            bounds[each.resource] += each.bound_cycles
        # Packets on different paths cannot share a cycle, so each path is bounded apart.
        for executions in {packet.executions for packet in own}:
            cycles, resource = cycle_bound(each.packet for each in own if each.executions == executions)
            bounds[resource] += cycles * executions
        header = self._packets[loop.header]
        location, iterations = self._notes.get(loop.header, (header.locations[0], 1))
        return LoopReport(
            name=short_name(location) if location else self._module_at(loop.header).describe(loop.header),
            address=header.address,
            location=location,
            entries=header.executions - loop.repeats,
            trips=header.executions,
            iterations_per_trip=iterations,
            # Leaving a loop, like setting it up, is charged to the code around it.
            cycles=sum(packet.cycles for packet in everything) - loop.hardware_exits * timing.LOOP_EXIT,
            stall_cycles=sum(packet.stall_cycles for packet in everything),
            bound_cycles=sum(bounds.values()),
            resource=max(sorted(bounds), key=bounds.__getitem__),
            live_vectors=max(packet.live_vectors for packet in everything),
            live_scalars=max(packet.live_scalars for packet in everything),
            packets=own,
            inner=inner,
        )


def short_name(location: Location) -> str:
    return f"{os.path.basename(location.file)}:{location.line}"


def _word_offsets(packet: DecodedPacket) -> Iterator[int]:
    end = 0
    for instruction in packet.instructions:
        # The halves of a duplex share the last word.
        end = min(end + 4 + 4 * instruction.needs_extender, packet.size)
        yield end - 4


def _moved(packet: DecodedPacket, distance: int) -> DecodedPacket:
    """The packet with its branch targets moved."""
    instructions = []
    for instruction in packet.instructions:
        values = tuple(
            value + distance if operand.pc_relative and isinstance(value, int) else value
            for operand, value in zip(instruction.form.operands, instruction.values, strict=True)
        )
        instructions.append(replace(instruction, values=values))
    return replace(packet, instructions=tuple(instructions))
