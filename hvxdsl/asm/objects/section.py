"""A section under construction: runs of known bytes, each ended by something whose size waits for layout."""

from __future__ import annotations

import struct
from collections.abc import Callable
from dataclasses import dataclass, field

from hvxdsl.asm.diagnostics import LimitError, Where
from hvxdsl.asm.objects.expression import Symbol
from hvxdsl.asm.packets.member import SYMBOLIC
from hvxdsl.asm.packets.packet import Packet
from hvxdsl.isa import Value

SHT_PROGBITS, SHT_NOTE, SHT_NOBITS = 1, 7, 8
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR, SHF_MERGE, SHF_STRINGS = 0x1, 0x2, 0x4, 0x10, 0x20
SHF_LINK_ORDER, SHF_GROUP, SHF_TLS = 0x80, 0x200, 0x400

MAX_SECTION_BYTES = 1 << 28
_WORDS = [struct.Struct(f"<{count}I") for count in range(5)]


def pack_words(words: list[int]) -> bytes:
    return _WORDS[len(words)].pack(*words)


@dataclass(slots=True)
class PendingPacket:
    """A packet with symbolic operands, which may yet gain an extender."""

    packet: Packet
    where: Where


@dataclass(slots=True)
class Alignment:
    boundary: int
    fill: bytes | None  # None fills with nops.
    limit: int  # No gap is left if it would be longer. 0 is no limit.
    last_packet: tuple[Fragment, Packet] | None  # The packet that may take nops in place of the gap.
    where: Where


@dataclass(slots=True)
class Computed:
    """Bytes that follow from the value of an expression, such as a LEB128 of a distance."""

    value: Value
    render: Callable[[int], bytes]
    where: Where
    content: bytes = b""


@dataclass(slots=True)
class Datum:
    """An integer in data whose value is symbolic."""

    offset: int
    size: int
    value: Value
    where: Where


@dataclass(slots=True, eq=False)
class Fragment:
    data: bytearray = field(default_factory=bytearray)
    fixups: list[Datum] = field(default_factory=list)
    tail: PendingPacket | Alignment | Computed | None = None
    address: int = 0
    tail_size: int = 0


def check_section_size(name: str, size: int) -> None:
    if size > MAX_SECTION_BYTES:
        raise LimitError(
            f"{name} would hold {size:,} bytes, but a section may hold at most {MAX_SECTION_BYTES:,}"
        )


class Section:
    def __init__(self, name: str, kind: int, flags: int, entry_size: int = 0) -> None:
        self.name, self.kind, self.flags, self.entry_size = name, kind, flags, entry_size
        self.alignment = 1
        self.group: tuple[Symbol, bool] | None = None  # Its signature, and whether it is a COMDAT.
        self.linked: Symbol | None = None
        self.size = 0  # Until layout, the least that it can be.
        self.packets: list[tuple[Fragment, int, Where]] = []
        self._chain = [Fragment()]
        self._subsections = {0: self._chain}
        self._last_packet: tuple[Fragment, Packet] | None = None
        self.symbol = Symbol(name)
        self.symbol.kind, self.symbol.binding = "SECTION", "LOCAL"
        self.bind(self.symbol)

    @property
    def fragments(self) -> list[Fragment]:
        return [fragment for number in sorted(self._subsections) for fragment in self._subsections[number]]

    def enter(self, subsection: int) -> None:
        if self._chain is not self._subsections.setdefault(subsection, [Fragment()]):
            self._chain = self._subsections[subsection]
            self._last_packet = None

    def bind(self, symbol: Symbol) -> None:
        symbol.section, symbol.fragment, symbol.offset = self, self._chain[-1], len(self._chain[-1].data)

    def reserve(self, count: int) -> None:
        """Count bytes before they are made, so that too many are refused at once."""
        check_section_size(self.name, self.size + count)
        self.size += count

    def _end_fragment(self, tail: PendingPacket | Alignment | Computed | None) -> None:
        self._chain[-1].tail = tail
        self._chain.append(Fragment())

    def _data_fragment(self) -> Fragment:
        # A packet that may take nops stays at the end of its fragment, where it can grow.
        if self._last_packet is not None and self._last_packet[0] is self._chain[-1]:
            self._end_fragment(None)
        return self._chain[-1]

    def add_bytes(self, content: bytes, count: int = 1) -> None:
        self.reserve(len(content) * count)
        self._data_fragment().data += content * count

    def add_datum(self, value: Value, size: int, where: Where) -> None:
        fragment = self._data_fragment()
        fragment.fixups.append(Datum(len(fragment.data), size, value, where))
        self.add_bytes(bytes(size))

    def add_computed(self, value: Value, render: Callable[[int], bytes], where: Where) -> None:
        self._data_fragment()
        self._end_fragment(Computed(value, render, where))

    def add_packet(self, packet: Packet, where: Where) -> None:
        words = packet.words()
        self.size += 4 * len(words)
        if self.size > MAX_SECTION_BYTES:
            check_section_size(self.name, self.size)
        fragment = self._chain[-1]
        self.packets.append((fragment, len(fragment.data), where))
        if packet.steps & SYMBOLIC:
            self._last_packet = None
            self._end_fragment(PendingPacket(packet, where))
        else:
            fragment.data += _WORDS[len(words)].pack(*words)
            self._last_packet = fragment, packet

    def align(self, boundary: int, where: Where, fill: bytes | None = None, limit: int = 0) -> None:
        """Without a fill, code gets nops and data zeros."""
        check_section_size(self.name, boundary)
        if fill is None and not self.flags & SHF_EXECINSTR:
            fill = b"\0"
        self.alignment = max(self.alignment, boundary)
        self._end_fragment(Alignment(boundary, fill, limit, self._last_packet, where))
        self._last_packet = None


def fixed_distance(plus: Symbol, minus: Symbol) -> int | None:
    """The distance between two labels before layout, if only known bytes lie between them."""
    if plus.fragment is minus.fragment:
        return plus.offset - minus.offset
    return None
