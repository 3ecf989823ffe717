"""How a profile's figures follow from the simulator's counts."""

from __future__ import annotations

import bisect
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from hvxdsl.asm import DecodedPacket
from hvxdsl.compiler.packets.resources import resource_bound
from hvxdsl.errors import Location
from hvxdsl.profile.flow import Flow, FlowLoop
from hvxdsl.profile.report import LoopReport, PacketReport, Report, RoutineReport, TensorReport
from hvxdsl.sim import Chip, Machine, MemoryStall, Module, Profile

RUNTIME = "(entry, and waiting for threads)"

LoopNotes = Mapping[int, tuple[Location | None, int]]


def cycle_bound(packets: Iterable[DecodedPacket], chip: Chip) -> tuple[float, str]:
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
    unaligned = sum("vmemu" in form.syntax for form, _ in vector_items) * chip.unaligned_access
    return vector_packets * chip.vector_issue + scalar_packets + unaligned, resource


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
                counts.memory_cycles,
            )
        self._loops = [self._without_strips(loop) for loop in flow.loops()]
        self._edges, self._intervals, self._chip = profile.edges, profile.intervals, machine.chip
        self._stalls: dict[int, list[MemoryStall]] = defaultdict(list)
        for stall in profile.stalls:
            self._stalls[stall.address].append(stall)

    def report(
        self,
        name: str,
        packets: int,
        cycles: int,
        core_cycles: int,
        miss_bytes: int | None,
        notes: Iterable[str],
        routines: Mapping[int, str] | None = None,
    ) -> Report:
        """`routines` has the address at which each starts. What comes before the first is the runtime."""
        names = dict(sorted((routines or {0: name}).items()))
        starts = [-1, *names]

        def start_of(address: int) -> int:
            return starts[bisect.bisect_right(starts, address) - 1]

        # A thread that spins is waiting for another's loop, and has none worth tuning.
        loops = {loop.header: self._loop_report(loop) for loop in self._loops if start_of(loop.header) >= 0}
        inside = {address for loop in self._loops if loop.header in loops for address in loop.body}
        spent: Counter[int] = Counter()
        for address, packet in self._packets.items():
            spent[start_of(address)] += packet.cycles
        reports = {
            start: RoutineReport(
                names.get(start, RUNTIME),
                self._packets[start].executions if start in self._packets else 1,
                total,
                tuple(loop for header, loop in loops.items() if start_of(header) == start),
            )
            for start, total in spent.most_common()
        }
        for address, target in self._calls():
            if target in names and start_of(address) >= 0:
                reports[start_of(address)].callees.append((self._packets[address], reports[target]))
        totals = (name, packets, cycles, spent.total(), miss_bytes, tuple(notes))
        outside = self._in_order(self._packets.keys() - inside)
        memory = (core_cycles, self._tensors(self._packets), self._intervals)
        return Report(*totals, tuple(loops.values()), outside, tuple(reports.values()), *memory)

    def _without_strips(self, loop: FlowLoop) -> FlowLoop:
        """A loop that the compiler has cut into strips, to prefetch between them, is shown as one."""
        loop.inner = [self._without_strips(each) for each in loop.inner]
        if self._notes.get(loop.header, (None, 1))[1] or len(loop.inner) != 1:
            return loop
        return replace(loop.inner[0], repeats=loop.inner[0].repeats + loop.repeats)

    def _tensors(self, addresses: Iterable[int]) -> tuple[TensorReport, ...]:
        cycles: Counter[str] = Counter()
        bandwidth: Counter[str] = Counter()
        for stall in (stall for address in addresses for stall in self._stalls.get(address, ())):
            cycles[stall.buffer] += stall.cycles
            bandwidth[stall.buffer] += stall.bandwidth_cycles
        return tuple(TensorReport(name, total, bandwidth[name]) for name, total in cycles.most_common())

    def _calls(self) -> Iterator[tuple[int, int]]:
        """Each packet that calls a stub, and where the stub jumps."""
        following = dict(self._edges.keys())
        for source, stub in self._edges:
            is_call = any("call" in each.form.traits for each in self._packets[source].packet.instructions)
            if is_call and stub in following:
                yield source, following[stub]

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
            path = [each.packet for each in own if each.executions == executions]
            cycles, resource = cycle_bound(path, self._chip)
            bounds[resource] += cycles * executions
        header = self._packets[loop.header]
        location, iterations = self._notes.get(loop.header, (header.locations[0], 1))
        return LoopReport(
            name=short_name(location) if location else self._module_at(loop.header).describe(loop.header),
            address=header.address,
            location=location,
            entries=header.executions - loop.repeats,
            trips=header.executions,
            iterations_per_trip=iterations or 1,
            cycles=sum(packet.cycles for packet in everything),
            stall_cycles=sum(packet.stall_cycles for packet in everything),
            bound_cycles=sum(bounds.values()),
            resource=max(sorted(bounds), key=bounds.__getitem__),
            live_vectors=max(packet.live_vectors for packet in everything),
            live_scalars=max(packet.live_scalars for packet in everything),
            packets=own,
            inner=inner,
            tensors=self._tensors(sorted(loop.body)),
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
