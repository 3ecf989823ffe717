"""An object, or bare code, as text that assembles to the same bytes."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from hvxdsl.asm.disassembly.listing import (
    Boundaries,
    Names,
    Text,
    data_lines,
    datum_form,
    datum_line,
    quoted,
    written,
)
from hvxdsl.asm.disassembly.restate import restate, statement
from hvxdsl.asm.objects.expression import Unextended
from hvxdsl.asm.objects.layout import extends_unasked
from hvxdsl.asm.objects.objectfile import (
    SHN_ABS,
    SHN_COMMON,
    SHN_UNDEF,
    ObjectFile,
    ObjectSection,
    ObjectSymbol,
    Relocation,
)
from hvxdsl.asm.objects.relocations import VARIANTS, is_pc_relative, operand_relocations
from hvxdsl.asm.objects.section import (
    SHF_ALLOC,
    SHF_EXECINSTR,
    SHF_GROUP,
    SHF_LINK_ORDER,
    SHF_MERGE,
    SHT_PROGBITS,
)
from hvxdsl.asm.packets.decode import MAX_WORDS, DecodedPacket, DecodeError, decode_packet, packet_words
from hvxdsl.asm.text.directives.sections import FLAG_LETTERS, SECTION_TYPES
from hvxdsl.errors import HvxError
from hvxdsl.isa import Instruction, Target, Value
from hvxdsl.isa.instruction import PARSE_MASK

_COMMENT_COLUMN = 52
_ZERO_WORDS = re.compile(rb"\0{4,}")
_TYPES = {"FUNC": "function", "OBJECT": "object", "TLS": "tls_object", "GNU_IFUNC": "gnu_indirect_function"}


@dataclass
class _Piece:
    """A packet, or else bytes or one relocated datum."""

    offset: int
    size: int
    packet: DecodedPacket | None = None
    datum: Relocation | None = None


def _cut_code(section: ObjectSection, stops: list[int], data: dict[int, _Piece]) -> Iterator[_Piece]:
    """No packet may run over a stop, which is a symbol or a datum."""
    offset = 0
    while offset < len(section.content):
        room = stops[bisect_right(stops, offset)] - offset
        piece = data.get(offset) or _Piece(offset, min(4 - offset % 4, room))
        # A word of zeros would decode, as a duplex that writes r0 twice.
        if (
            piece.datum is None
            and (zeros := _ZERO_WORDS.match(section.content, offset, offset + room))
            and not offset % 4
        ):
            piece = _Piece(offset, len(zeros[0]) & ~3)
        elif piece.datum is None and not offset % 4:
            try:
                packet = decode_packet(section.content, offset)
                piece = _Piece(offset, packet.size, packet) if packet.size <= room else piece
            except DecodeError:
                pass
        yield piece
        offset += piece.size


def _fills_field(section: ObjectSection, relocation: Relocation) -> bool:
    """`.half x@TPREL` and `Rd = #x@TPREL` leave the same relocation, but only one has parse bits."""
    half = int.from_bytes(section.content[relocation.offset : relocation.offset + 2], "little")
    return relocation.kind.endswith("_16") and half & PARSE_MASK != 0


def _symbolic_operand(instruction: Instruction, kinds: list[str]) -> tuple[int, str | None] | None:
    """The operand and the variant that leave these relocations. A local `@PCREL` leaves only the last."""
    form = instruction.form
    for index, operand in enumerate(form.operands):
        for variant in (None, *VARIANTS) if operand.file is None else ():
            with suppress(HvxError):
                if operand_relocations(form, index, instruction.extended, variant)[-len(kinds) :] == kinds:
                    return index, variant
    return None


class _Disassembler:
    def __init__(self, source: ObjectFile) -> None:
        self._source = source
        self._names = Names(source)
        self._data: dict[ObjectSection, dict[int, _Piece]] = defaultdict(dict)
        self._code: dict[ObjectSection, list[_Piece]] = {}
        self._boundaries: Boundaries = {}
        for section in source.sections:
            data, size = self._data[section], len(section.content)
            for relocation in section.relocations:
                form = datum_form(relocation.kind)
                if form and not _fills_field(section, relocation) and relocation.offset + form[0] <= size:
                    data[relocation.offset] = _Piece(relocation.offset, form[0], datum=relocation)
            # A section without the flag can still hold instructions.
            if section.flags & SHF_EXECINSTR or any(each.offset not in data for each in section.relocations):
                stops = sorted({*self._names.labels[section], *data, size})
                self._code[section] = list(_cut_code(section, stops, data))
                self._boundaries[section] = {size, *(piece.offset for piece in self._code[section])}

    def _relocated(self, instruction: Instruction, found: list[Relocation], piece: _Piece) -> Instruction:
        """The instruction with the expression that its relocations stand for."""
        kinds, last = [relocation.kind for relocation in found], found[-1]
        match = _symbolic_operand(instruction, kinds)
        if match is None:
            return instruction
        index, variant = match
        operand = instruction.form.operands[index]
        addend = last.addend - (last.offset - piece.offset) * is_pc_relative(last.kind)
        text = self._names.target(last, addend, variant, self._boundaries)
        if not instruction.extended and extends_unasked(operand) and piece.size < 4 * MAX_WORDS:
            text = f"#{text}"
        value = Text(text) if instruction.extended or operand.pc_relative else Unextended(Text(text))
        return replace(
            instruction, values=(*instruction.values[:index], value, *instruction.values[index + 1 :])
        )

    def _with_relocations(
        self, piece: _Piece, relocations: dict[int, Relocation]
    ) -> tuple[DecodedPacket, int]:
        """The packet with symbolic operands, and how many of its relocated words that explains."""
        assert piece.packet is not None
        instructions, offset, explained = [], piece.offset, 0
        for instruction in piece.packet.instructions:
            size = min(4 + 4 * instruction.extended, piece.offset + piece.size - offset)
            found = [relocations[at] for at in range(offset, offset + size, 4) if at in relocations]
            instructions.append(self._relocated(instruction, found, piece) if found else instruction)
            explained += len(found) * (instructions[-1] is not instruction)
            offset += size
        return replace(piece.packet, instructions=tuple(instructions)), explained

    def _labelled(self, instruction: Instruction, section: ObjectSection, start: int) -> str:
        values: list[Value] = list(instruction.values)
        for index, (operand, value) in enumerate(zip(instruction.form.operands, values, strict=True)):
            if operand.pc_relative and isinstance(value, int):
                if start + value in self._boundaries[section]:
                    values[index] = Text(self._names.place(section, start + value))
                elif not operand.holds(value):
                    instruction = instruction.with_extender()
        return statement(replace(instruction, values=tuple(values))) or ""

    def _packet_lines(
        self, section: ObjectSection, piece: _Piece, relocations: dict[int, Relocation]
    ) -> list[str]:
        words = packet_words(section.content, piece.offset)
        decoded, explained = self._with_relocations(piece, relocations)
        present = [
            relocations[at] for at in range(piece.offset, piece.offset + piece.size) if at in relocations
        ]
        found = restate(decoded, words, self._source.target) if explained == len(present) else None
        note = f"{section.address + piece.offset:x}:"
        if found is None and present and present[0].offset > piece.offset:
            # A word of data can pass for the start of the packet that follows it.
            with suppress(DecodeError):
                rest = _Piece(
                    piece.offset + 4, piece.size - 4, decode_packet(section.content, piece.offset + 4)
                )
                return [f"\t.word {words[0]:#010x}", *self._packet_lines(section, rest, relocations)]
        if found is None:
            line = f"\t.word {','.join(f'{word:#010x}' for word in words)}"
            return [
                f"{line:{_COMMENT_COLUMN}} // {note} {decoded} {self._obstacle(decoded)}",
                *map(_lost, present),
            ]
        texts = [self._labelled(instruction, section, piece.offset) for instruction in found.instructions]
        lines = [("\t  " if index else "\t{ ") + text for index, text in enumerate(texts)]
        lines[-1] += " }" + found.suffix
        lines[0] = f"{lines[0]:{_COMMENT_COLUMN}} // {note} {' '.join(f'{word:08x}' for word in words)}"
        return lines

    def _obstacle(self, decoded: DecodedPacket) -> str:
        target = self._source.target
        for form in (each.form for each in decoded.instructions if not target.supports(each.form)):
            is_newer = form.first_arch > target.arch
            return (
                f"needs --arch v{form.first_arch}"
                if is_newer
                else f"needs --{form.feature}".replace("_", "-")
            )
        return "is illegal, or not what this text assembles to"

    def _datum_line(self, piece: _Piece) -> str:
        assert piece.datum is not None
        _, variant = datum_form(piece.datum.kind) or (0, None)
        return datum_line(
            piece.size, self._names.target(piece.datum, piece.datum.addend, variant, self._boundaries)
        )

    def _fixed_lines(self, section: ObjectSection) -> dict[int, tuple[int, list[str]]]:
        """By offset, the size and text of all but plain bytes. This makes the labels that they need."""
        relocations = {
            each.offset: each for each in section.relocations if each.offset not in self._data[section]
        }
        fixed = {}
        for piece in self._code.get(section) or self._data[section].values():
            if piece.datum is not None:
                fixed[piece.offset] = piece.size, [self._datum_line(piece)]
            elif piece.packet is not None:
                fixed[piece.offset] = piece.size, self._packet_lines(section, piece, relocations)
                for offset in range(piece.offset, piece.offset + piece.size) if relocations else ():
                    relocations.pop(offset, None)
        if relocations:
            fixed[len(section.content)] = 0, list(map(_lost, relocations.values()))
        return fixed

    def _body(self, section: ObjectSection, fixed: dict[int, tuple[int, list[str]]]) -> Iterator[str]:
        labels, size = self._names.labels[section], len(section.content)
        stops = sorted({0, *labels, *fixed, size})
        position = 0
        for index, offset in enumerate(stops):
            if offset < position:
                yield from (f"\t.set {name}, .-{position - offset}" for name in labels.get(offset, ()))
                continue
            yield from (f"{name}:" for name in labels.get(offset, ()))
            length, lines = fixed.get(offset, (0, []))
            yield from lines
            end = stops[max(index + 1, bisect_left(stops, offset + length))] if offset < size else size
            yield from data_lines(section.content[offset + length : end])
            position = end

    def _header(self, section: ObjectSection, number: int, is_repeated: bool) -> list[str]:
        flags = section.flags & ~(SHF_GROUP * (section.group is None) | SHF_MERGE * (not section.entry_size))
        letters = "".join(letter for letter, bit in FLAG_LETTERS.items() if flags & bit)
        kind = next(
            (name for name, value in SECTION_TYPES.items() if value == section.kind), f"{section.kind:#x}"
        )
        fields = [written(section.name or ".unnamed"), f'"{letters}"', f"@{kind}"]
        fields += [str(section.entry_size)] * bool(flags & SHF_MERGE)
        if flags & SHF_LINK_ORDER:
            fields.append(self._names.place(section.linked, 0) if section.linked else "0")
        if section.group is not None and flags & SHF_GROUP:
            fields += [self._names.of(section.group[0]), *["comdat"] * section.group[1]]
        fields += ["unique", str(number)] * is_repeated
        power = min(section.alignment.bit_length() - 1, 28)
        return ["", f"\t.section {','.join(fields)}", *[f"\t.p2align {power}"] * (power > 0)]

    def _declaration(self, symbol: ObjectSymbol) -> Iterator[str]:
        if symbol.kind == "FILE":
            yield f"\t.file {quoted(symbol.name.encode('utf-8', 'surrogateescape'))}"
        if symbol.kind in ("FILE", "SECTION"):
            return
        name = self._names.of(symbol)
        if symbol.binding != "LOCAL":
            yield f"\t{'.weak' if symbol.binding == 'WEAK' else '.globl'} {name}"
        elif symbol.section == SHN_UNDEF and not any(
            each.group and each.group[0] is symbol for each in self._source.sections
        ):
            yield f"\t.local {name}"
        if symbol.visibility != "DEFAULT":
            yield f"\t.{symbol.visibility.lower()} {name}"
        if symbol.kind in _TYPES:
            yield f"\t.type {name},@{_TYPES[symbol.kind]}"
        if isinstance(symbol.section, ObjectSection):
            if not 0 <= symbol.value <= len(symbol.section.content):
                yield f"\t.set {name}, {self._names.place(symbol.section, 0)}{symbol.value:+d}"
        elif symbol.section == SHN_ABS:
            yield f"\t.set {name}, {symbol.value:#x}"
        elif symbol.section != SHN_UNDEF:
            access = "" if symbol.section == SHN_COMMON else f",{1 << (symbol.section & 7) >> 1}"
            yield f"\t.comm {name},{symbol.size},{symbol.value}{access}"
            return
        if symbol.size:
            yield f"\t.size {name}, {symbol.size}"

    def text(self) -> str:
        source, target = self._source, self._source.target
        options = f"--arch {target}" + "".join(
            f" --{name.replace('_', '-')}"
            for name in ("ieee_fp", "audio", "cabac", "hmx")
            if getattr(target, name)
        )
        lines = [f"// Disassembled by hvxdsl. Assemble with: hvx asm {options}"]
        lines += [line for symbol in source.symbols for line in self._declaration(symbol)]
        seen: Counter[tuple[str, object]] = Counter()
        parts = []
        for number, section in enumerate(source.sections):
            seen[section.name, section.group] += 1
            parts.append(
                (
                    section,
                    self._header(section, number, seen[section.name, section.group] > 1),
                    self._fixed_lines(section),
                )
            )
        for section, header, fixed in parts:
            lines += [*header, *self._body(section, fixed)]
        lines += [f"\t.set {name}, {value}" for value, name in self._names.constants.items()]
        return "\n".join(lines) + "\n"


def _lost(relocation: Relocation) -> str:
    name = ascii(relocation.symbol.name if relocation.symbol else "")
    message = (
        f"no text gives the R_HEX_{relocation.kind} of {name}{relocation.addend:+d} at {relocation.offset:#x}"
    )
    return f"\t.error {quoted(message.encode())}"


def losses(text: str) -> list[str]:
    """What a disassembly could not express, and so marks with `.error`."""
    return re.findall(r'^\t\.error "(.*)"$', text, re.MULTILINE)


def disassemble(code: bytes | ObjectFile, target: Target | None = None) -> str:
    """Text for bare code or an object. A packet that no text for `target` gives becomes `.word`."""
    if not isinstance(code, ObjectFile):
        code = ObjectFile(
            Target(), [ObjectSection(".text", SHT_PROGBITS, SHF_ALLOC | SHF_EXECINSTR, 4, bytes(code))], []
        )
    return _Disassembler(replace(code, target=target or code.target)).text()
