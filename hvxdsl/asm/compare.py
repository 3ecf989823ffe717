"""Says where two objects first differ, and in which field."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator

from hvxdsl.asm.diagnostics import excerpt_of
from hvxdsl.asm.objects.objectfile import ObjectFile, ObjectSection, ObjectSymbol
from hvxdsl.asm.objects.section import SHF_EXECINSTR
from hvxdsl.asm.packets.decode import DecodedPacket, DecodeError, decode_packet, packet_words
from hvxdsl.isa import Instruction
from hvxdsl.isa.registers import register_name

_SHOWN_BYTES = 16


def _operand_text(instruction: Instruction, index: int) -> str:
    operand, value = instruction.form.operands[index], instruction.values[index]
    return (
        register_name(operand.file, value, operand.width)
        if operand.file and isinstance(value, int)
        else str(value)
    )


def _differing_field(ours: DecodedPacket, theirs: DecodedPacket) -> str:
    if (
        Counter(ours.instructions) == Counter(theirs.instructions)
        and ours.instructions != theirs.instructions
    ):
        return "the order of the instructions"
    for number, (mine, other) in enumerate(zip(ours.instructions, theirs.instructions, strict=False), 1):
        if mine.form is not other.form:
            return (
                f"the opcode of instruction {number}: ours is {mine.form.name}, theirs is {other.form.name}"
            )
        for index, operand in enumerate(mine.form.operands):
            if mine.values[index] != other.values[index]:
                name = operand.name if operand.file else f"#{operand.name}"
                values = f"ours is {_operand_text(mine, index)}, theirs is {_operand_text(other, index)}"
                return f"{name} of `{mine.form.syntax}` (bits {operand.mask:#010x}): {values}"
        if mine.extended != other.extended:
            return f"the extender of instruction {number}"
    return "the parse bits (15:14), which end packets and loops"


def _packet_start(section: ObjectSection, offset: int) -> int | None:
    """The start of our packet that holds an offset."""
    if section.packets:
        index = bisect_right(section.packets, offset, key=lambda packet: packet[0]) - 1
        start = section.packets[max(index, 0)][0]
    else:
        start = 0
    while start <= offset:
        try:
            size = 4 * len(packet_words(section.content, start))
        except DecodeError:
            size = 4
        if offset < start + size:
            return start
        start += size
    return None


def _shown(side: str, content: bytes, start: int) -> tuple[str, DecodedPacket | None]:
    try:
        words = " ".join(f"{word:08x}" for word in packet_words(content, start))
    except DecodeError:
        return f"  {side:7} {content[start : start + _SHOWN_BYTES].hex(' ') or 'nothing'}", None
    try:
        packet = decode_packet(content, start, start)
    except DecodeError:
        return f"  {side:7} {words}  (no valid packet)", None
    return f"  {side:7} {words}  {packet}", packet


def content_difference(ours: ObjectSection, theirs: bytes) -> str | None:
    mine = ours.content
    if mine == theirs:
        return None
    pairs = enumerate(zip(mine, theirs, strict=False))
    offset = next((index for index, (left, right) in pairs if left != right), min(len(mine), len(theirs)))
    start = _packet_start(ours, offset) if ours.flags & SHF_EXECINSTR else None
    sizes = f" (ours has {len(mine):,} bytes, theirs {len(theirs):,})" * (len(mine) != len(theirs))
    if start is None:
        rows = [
            f"  {side:7} {each[offset : offset + _SHOWN_BYTES].hex(' ') or 'nothing'}"
            for side, each in (("ours:", mine), ("theirs:", theirs))
        ]
        return "\n".join([f"{ours.name} differs at byte {offset:#x}{sizes}", *rows])
    place = dict(ours.packets).get(start)
    origin = f", from {excerpt_of(place).location}" if place else ""
    (our_row, our_packet), (their_row, their_packet) = (
        _shown("ours:", mine, start),
        _shown("theirs:", theirs, start),
    )
    if our_packet and their_packet:
        field = _differing_field(our_packet, their_packet)
    else:
        word = offset & ~3
        changed = int.from_bytes(mine[word : word + 4], "little") ^ int.from_bytes(
            theirs[word : word + 4], "little"
        )
        field = f"bits {changed:#010x} of word {(word - start) // 4 + 1}"
    return "\n".join(
        [
            f"{ours.name} differs in the packet at {start:#x}{origin}{sizes}",
            our_row,
            their_row,
            f"  field:  {field}",
        ]
    )


def _symbol_row(symbol: ObjectSymbol) -> str:
    place = symbol.section.name if isinstance(symbol.section, ObjectSection) else f"index {symbol.section:#x}"
    facts = f"{symbol.binding} {symbol.kind} {symbol.visibility}".lower()
    return f"{symbol.name}: {facts}, {symbol.value & 0xFFFF_FFFF:#x} in {place}, {symbol.size} bytes"


def _relocation_rows(section: ObjectSection) -> Iterator[str]:
    for each in section.relocations:
        addend = (each.addend + (1 << 31) & 0xFFFF_FFFF) - (1 << 31)
        yield f"{each.offset:#x} R_HEX_{each.kind} {each.symbol.name if each.symbol else ''}{addend:+d}"


def _listed(what: str, ours: Iterable[str], theirs: Iterable[str]) -> str | None:
    mine, other = Counter(ours), Counter(theirs)
    if mine == other:
        return None
    only_ours, only_theirs = (next(iter(rows), "nothing more") for rows in (mine - other, other - mine))
    return f"{what} differ\n  ours:   {only_ours}\n  theirs: {only_theirs}"


def _section_row(section: ObjectSection) -> str:
    return f"{section.name}: type {section.kind:#x}, flags {section.flags:#x}, aligned to {section.alignment}"


def first_difference(ours: ObjectFile, theirs: ObjectFile) -> str | None:
    """In contents, relocations, sections or symbols. Build attributes vary by tool, and are left out."""
    mine, other = (
        [each for each in side.sections if each.name != ".hexagon.attributes"] for side in (ours, theirs)
    )
    waiting = list(other)
    for section in mine:
        partner = next((each for each in waiting if each.name == section.name), None)
        if partner is not None:
            waiting.remove(partner)
            found = content_difference(section, partner.content)
            found = found or _listed(
                f"the relocations of {section.name}", _relocation_rows(section), _relocation_rows(partner)
            )
            if found:
                return found
    sections = _listed("the sections", map(_section_row, mine), map(_section_row, other))
    return sections or _listed(
        "the symbols", map(_symbol_row, ours.symbols), map(_symbol_row, theirs.symbols)
    )
