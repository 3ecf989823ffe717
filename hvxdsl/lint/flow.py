"""Tells a library's packets from its data, by following control flow."""

from __future__ import annotations

import bisect
import re
from collections.abc import Iterator

from hvxdsl.asm import DecodedPacket, decode_packet
from hvxdsl.asm.packets.legality import broken_rule
from hvxdsl.elf.shared import SharedObject
from hvxdsl.errors import HvxError
from hvxdsl.isa import Instruction
from hvxdsl.lint.loading import entry_points

_DT_INIT, _DT_FINI = 12, 13
_LOOP_SETUP = re.compile(r"loop([01])\(")


def _target(instruction: Instruction) -> int | None:
    for operand, value in zip(instruction.form.operands, instruction.values, strict=True):
        if operand.pc_relative and isinstance(value, int):
            return value
    return None


def calls(packet: DecodedPacket) -> bool:
    return any(re.search(r"\bcall", instruction.form.syntax) for instruction in packet.instructions)


def _falls_through(packet: DecodedPacket) -> bool:
    return not any(
        re.search(r"\b(jump|dealloc_return|rte)", syntax) and not re.search(r"\bif\b", syntax)
        for syntax in (instruction.form.syntax for instruction in packet.instructions)
    )


class Flow:
    """`packets` maps addresses to packets. `undecodable` holds reachable addresses that are no packet.

    `starts` holds those that control reaches other than as a successor, such as the start of a function.
    """

    def __init__(self, library: SharedObject, *, search_gaps: bool) -> None:
        self._segments = [segment for segment in library.segments if segment.executable]
        self.packets: dict[int, DecodedPacket] = {}
        self.undecodable: set[int] = set()
        self.starts: set[int] = set()
        self._code_ranges = library.code_ranges
        self._pointers = [relocation.addend for relocation in library.relocations]
        entries = entry_points(library)
        roots = [s.address for name, s in library.exports.items() if s.is_function or name in entries]
        for root in (*roots, *(library.tags[tag] for tag in (_DT_INIT, _DT_FINI) if tag in library.tags)):
            self._follow(root, certain=True)
        while self._pointers:
            self.starts.add(self._pointers[-1])
            self._try(self._pointers.pop())
        if search_gaps:
            # Jump tables and unexported functions have no root that we can see.
            whole = [range(s.address, s.address + len(s.content)) for s in self._segments]
            for span in library.code_ranges or whole:
                address = span.start
                while address in span and self._holds(address):
                    known = self.packets.get(address)
                    address = address + known.size if known else self._try(address)
        self._loop_starts: tuple[list[int], list[int]] = ([], [])
        for packet in self.packets.values():
            for instruction in packet.instructions:
                if setup := _LOOP_SETUP.search(instruction.form.syntax):
                    bisect.insort(self._loop_starts[int(setup[1])], _target(instruction) or 0)

    def successors(self, address: int) -> Iterator[int]:
        """Where control may go next in the same function."""
        packet = self.packets[address]
        following = [address + packet.size] if _falls_through(packet) else []
        following += [_target(each) or 0 for each in packet.instructions if "jump" in each.form.syntax]
        for ends, starts in zip((packet.endloop0, packet.endloop1), self._loop_starts, strict=True):
            if ends and (index := bisect.bisect_right(starts, address)):
                following.append(starts[index - 1])
        return (each for each in following if each in self.packets)

    def _holds(self, address: int) -> bool:
        return any(0 <= address - segment.address < len(segment.content) for segment in self._segments)

    def _decode(self, address: int) -> DecodedPacket | None:
        for segment in self._segments:
            if 0 <= address - segment.address < len(segment.content) and not address % 4:
                try:
                    return decode_packet(segment.content, address - segment.address, address)
                except HvxError:
                    break
        return None

    def _follow(self, root: int, *, certain: bool) -> None:
        self.starts.add(root)
        pending = [(root, certain)]
        while pending:
            address, sure = pending.pop()
            if address in self.packets or not self._holds(address):
                continue
            if (packet := self._decode(address)) is None:
                if sure:
                    self.undecodable.add(address)
                continue
            self.packets[address] = packet
            for instruction in packet.instructions:
                if (target := _target(instruction)) is not None:
                    pending.append((target, sure))
                    if "call" in instruction.form.traits:
                        self.starts.add(target)
                elif instruction.form.name == "C4_addipc" and isinstance(
                    offset := instruction.values[1], int
                ):
                    self._pointers.append((address + offset) % 2**32)
            if _falls_through(packet):
                # A call need not return, so data may follow it.
                pending.append((address + packet.size, sure and not calls(packet)))

    def _try(self, start: int) -> int:
        """Take `start` for code if it decodes all the way to a jump or return. Gives where to look next."""
        address = start
        while address not in self.packets:
            packet = self._decode(address)
            if packet is None or not all(self._holds(_target(each) or start) for each in packet.instructions):
                return address + 4
            if not any(address in span for span in self._code_ranges) and broken_rule(packet):
                return address + 4
            address += packet.size
            if not _falls_through(packet):
                self._follow(start, certain=False)
                break
        return address
