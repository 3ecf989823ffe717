"""Puts relocatable object files into guest memory, doing a linker's work for them."""

from __future__ import annotations

import re
import struct
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from hvxdsl.asm.objects.objectfile import (
    SHN_ABS,
    SHN_COMMON,
    SHN_UNDEF,
    ObjectFile,
    ObjectSection,
    ObjectSymbol,
    Relocation,
)
from hvxdsl.asm.objects.section import SHF_ALLOC, SHF_EXECINSTR, SHF_TLS, SHF_WRITE, SHT_NOBITS
from hvxdsl.asm.packets.decode import DUPLEX_CLASSES, decode_word
from hvxdsl.elf.object_link import field_bits
from hvxdsl.elf.object_reader import read_object
from hvxdsl.errors import HvxError
from hvxdsl.isa import Instruction, Operand, table
from hvxdsl.isa.instruction import PARSE_DUPLEX, PARSE_MASK
from hvxdsl.sim import loader
from hvxdsl.sim.abi import WORD_MASK, signed
from hvxdsl.sim.loader import Image, Resolver
from hvxdsl.sim.memory import PAGE, Memory, round_up

_TABLE_SYMBOL = "_GLOBAL_OFFSET_TABLE_"
_SHF_SMALL_DATA = 0x1000_0000
_SMALL_COMMONS = range(0xFF00, 0xFF05)
_LARGEST_ALIGNMENT = 1 << 16
_STRONG = (2, 0)
# An import is out of a branch's reach, so a stub jumps there through the register that the ABI leaves for it.
_STUB_REGISTER, _STUB_BYTES = 28, 12

_DATA_BYTES = {"32": 4, "16": 2, "8": 1, "32_PCREL": 4, "GOT_32": 4, "GOTREL_32": 4}
_BRANCH = re.compile(r"(PLT_)?B\d+_PCREL")
_MODELLED = re.compile(
    r"(PLT_)?B\d+_PCREL(_X)?|6_PCREL_X|GPREL16_\d|GOT_16|(GOT_|GOTREL_)?(LO16|HI16|(32_)?\d+_X)"
)


class _Piece(NamedTuple):
    # A section, a common symbol, or the name of a table of ours.
    owner: ObjectSection | ObjectSymbol | str
    size: int
    alignment: int = 4
    content: bytes = b""


class _Group(NamedTuple):
    """The pieces that make one buffer."""

    name: str
    flags: int
    pieces: list[_Piece]


def _stub(target: int) -> bytes:
    forms = table().forms
    load = Instruction(forms["A2_tfrsi"], (_STUB_REGISTER, target), True)
    return load.encode() + Instruction(forms["J2_jumpr"], (_STUB_REGISTER,)).encode()


def _operand(word: int, kind: str) -> Operand | None:
    """The field that a relocation fills. In a duplex it is in the high half, which alone can be extended."""
    extended = kind.endswith("_X")
    if word & PARSE_MASK != PARSE_DUPLEX:
        found = decode_word(word & ~PARSE_MASK, None, extended)
    else:
        duplex_class = min(word >> 28 & 0xE | word >> 13 & 1, len(DUPLEX_CLASSES) - 1)
        found = decode_word(word >> 16 & 0x1FFF, DUPLEX_CLASSES[duplex_class][0], extended)
    for operand in found[0].operands if found else ():
        if (
            operand.extendable
            if extended
            else operand.pc_relative
            if "PCREL" in kind
            else operand.file is None
        ):
            return operand
    return None


def _strength(symbol: ObjectSymbol) -> tuple[int, int]:
    """A strong definition beats a common one, and that a weak one. Of two common ones, the larger wins."""
    if symbol.section == SHN_COMMON or symbol.section in _SMALL_COMMONS:
        return 1, symbol.size
    is_shared = isinstance(symbol.section, ObjectSection) and symbol.section.group is not None
    return _STRONG if symbol.binding == "GLOBAL" and not is_shared else (0, 0)


def _definitions(sources: Sequence[tuple[str, ObjectFile]]) -> dict[str, ObjectSymbol]:
    chosen: dict[str, tuple[str, ObjectSymbol]] = {}
    for name, source in sources:
        for symbol in source.symbols:
            if symbol.binding != "LOCAL" and symbol.section != SHN_UNDEF:
                owner, rival = chosen.setdefault(symbol.name, (name, symbol))
                if rival is not symbol and _strength(rival) == _strength(symbol) == _STRONG:
                    raise HvxError(f"cannot link {owner} with {name}: both define {symbol.name}")
                if _strength(symbol) > _strength(rival):
                    chosen[symbol.name] = name, symbol
    return {name: symbol for name, (_, symbol) in chosen.items()}


class _ObjectLoader:
    def __init__(self, memory: Memory, image: Image, files: Sequence[tuple[str, bytes]]) -> None:
        self._memory, self._image = memory, image
        sources = [(name, read_object(content, name)) for name, content in files]
        self._files = [
            (content, [section for section in source.sections if section.flags & SHF_ALLOC])
            for (_, content), (_, source) in zip(files, sources, strict=True)
        ]
        self._sections = [section for _, sections in self._files for section in sections]
        self._symbols = [symbol for _, source in sources for symbol in source.symbols]
        self._definitions = _definitions(sources)
        used = {relocation.symbol for section in self._sections for relocation in section.relocations}
        known = {"", _TABLE_SYMBOL, *self._definitions}
        self._undefined = [
            s for s in self._symbols if s.section == SHN_UNDEF and s in used and s.name not in known
        ]
        self._starts: dict[ObjectSection | ObjectSymbol | str, int] = {}
        self._values: dict[ObjectSymbol | None, int] = {None: 0}
        # Every symbol gets a slot in the offset table, whether it needs one or not.
        self._slots = {symbol: 4 * index for index, symbol in enumerate((None, *self._symbols))}

    def load(self, resolve: Resolver) -> None:
        image = self._image
        if any(section.flags & SHF_TLS for section in self._sections):
            raise HvxError(f"cannot open {image.name}: thread-local storage is not modelled")
        imports = loader.bind(image.name, ((s.name, s.binding == "WEAK") for s in self._undefined), resolve)
        self._place(self._groups())
        self._define_symbols({**imports, _TABLE_SYMBOL: self._starts["table"]})
        self._patch(self._starts["table"], struct.pack(f"<{len(self._values)}I", *self._values.values()))
        self._patch(
            self._starts["stubs"], b"".join(_stub(imports[symbol.name]) for symbol in self._undefined)
        )
        for section in self._sections:
            for relocation in section.relocations:
                try:
                    self._relocate(self._starts[section] + relocation.offset, relocation)
                except HvxError as error:
                    subject = f"R_HEX_{relocation.kind} at {section.name}+{relocation.offset:#x}"
                    raise HvxError(f"cannot open {image.name}: {subject}: {error.message}") from None
        code = (section.content for section in self._sections if section.flags & SHF_EXECINSTR)
        loader.note_narrow_vectors(image, b"".join(code))
        placed = [
            (content, [self._starts[s] - image.base for s in sections]) for content, sections in self._files
        ]
        image.read_lines = lambda: sorted(
            (row for file in placed for row in loader.debug_lines(*file)), key=lambda row: row[0]
        )
        image.initialisers = self._functions(".ctors")[::-1] + self._functions(".init_array")
        image.finalisers = self._functions(".fini_array")[::-1] + self._functions(".dtors")

    def _groups(self) -> list[_Group]:
        # Small data is one buffer, so that gp reaches all of it.
        small = _Group("small data", SHF_WRITE | _SHF_SMALL_DATA, [])
        groups = [small]
        for section in self._sections:
            content = b"" if section.kind == SHT_NOBITS else section.content
            piece = _Piece(section, len(section.content), section.alignment, content)
            if section.flags & _SHF_SMALL_DATA or section.name.startswith((".sdata", ".sbss")):
                small.pieces.append(piece)
            else:
                groups.append(_Group(section.name, section.flags, [piece]))
        for symbol in self._symbols:
            piece = _Piece(symbol, symbol.size, symbol.value)
            if symbol.section in _SMALL_COMMONS:
                small.pieces.append(piece)
            elif symbol.section == SHN_COMMON:
                groups.append(_Group(symbol.name, SHF_WRITE, [piece]))
        groups.append(_Group("offset table", 0, [_Piece("table", 4 * len(self._slots))]))
        groups.append(
            _Group("import stubs", SHF_EXECINSTR, [_Piece("stubs", _STUB_BYTES * len(self._undefined))])
        )
        # The code comes first and together, where its branches reach.
        return sorted(groups, key=lambda group: not group.flags & SHF_EXECINSTR)

    def _place(self, groups: list[_Group]) -> None:
        spans, end = [], -PAGE
        for group in groups:
            start = end = round_up(end + PAGE, PAGE)
            for piece in group.pieces:
                self._starts[piece.owner] = round_up(end, min(max(piece.alignment, 1), _LARGEST_ALIGNMENT))
                end = self._starts[piece.owner] + piece.size
            spans.append(range(start, end))
        image = self._image
        base = image.base = self._memory.find_room(end, _LARGEST_ALIGNMENT)
        self._starts = {owner: base + offset for owner, offset in self._starts.items()}
        for (name, flags, pieces), span in zip(groups, spans, strict=True):
            access = {"writable": bool(flags & SHF_WRITE), "executable": bool(flags & SHF_EXECINSTR)}
            loader.place(self._memory, image, name, base + span.start, b"", len(span), **access)
            if flags & _SHF_SMALL_DATA:
                image.global_pointer = base + span.start
            for piece in pieces:
                self._patch(self._starts[piece.owner], piece.content)

    def _define_symbols(self, imports: dict[str, int]) -> None:
        for symbol in self._symbols:
            if isinstance(symbol.section, ObjectSection):
                value = self._starts.get(symbol.section, 0) + symbol.value
            elif symbol.section == SHN_ABS:
                value = symbol.value
            else:
                value = self._starts.get(symbol) or imports.get(symbol.name, 0)
            self._values[symbol] = value & WORD_MASK
        for symbol in self._symbols:
            if symbol.binding != "LOCAL":
                self._values[symbol] = self._values[self._definitions.get(symbol.name, symbol)]
        named = [
            s
            for s in self._symbols
            if s.name and s.section != SHN_UNDEF and s.kind not in ("FILE", "SECTION")
        ]
        # A global name hides another file's local one.
        named.sort(key=lambda symbol: symbol.binding != "LOCAL")
        self._image.symbols = {symbol.name: self._values[symbol] for symbol in named}
        self._image.exports = frozenset(symbol.name for symbol in named if symbol.binding != "LOCAL")

    def _patch(self, address: int, content: bytes) -> None:
        if content:
            loader.patch(self._memory, self._image, address, content)

    def _functions(self, prefix: str) -> list[int]:
        """Those in the sections of one kind. A number after the name is a priority."""
        sections = [section for section in self._sections if section.name.startswith(prefix)]
        plain_is_last = prefix.endswith("_array")
        sections.sort(key=lambda s: ((s.name == prefix) == plain_is_last, len(s.name), s.name))
        tables = (loader.function_table(self._memory, self._starts[s], len(s.content)) for s in sections)
        return [function for functions in tables for function in functions]

    def _value(self, address: int, relocation: Relocation) -> int:
        kind, symbol = relocation.kind, relocation.symbol
        if kind.startswith("GOT_"):
            return self._slots[symbol]
        if kind.startswith("GOTREL_"):
            return self._values[symbol] - self._starts["table"]
        if kind.startswith("GPREL"):
            return self._values[symbol] - self._image.global_pointer
        if _BRANCH.fullmatch(kind) and symbol is not None and symbol in self._undefined:
            return self._starts["stubs"] + _STUB_BYTES * self._undefined.index(symbol) - address
        return self._values[symbol] - (address if "PCREL" in kind else 0)

    def _relocate(self, address: int, relocation: Relocation) -> None:
        kind, value = relocation.kind, signed(self._value(address, relocation) + relocation.addend)
        if kind in _DATA_BYTES:
            self._patch(address, (value & WORD_MASK).to_bytes(4, "little")[: _DATA_BYTES[kind]])
        elif _MODELLED.fullmatch(kind):
            word = int.from_bytes(self._memory.view(address, 4).tobytes(), "little")
            if not kind.endswith(("32_6_X", "B32_PCREL_X")):
                relocation = replace(relocation, operand=_operand(word, kind))
                if relocation.operand is None:
                    raise HvxError("the instruction has no such field")
            self._patch(address, struct.pack("<I", word | field_bits(relocation, word, value)))
        elif kind != "NONE":
            raise HvxError("this relocation is not modelled")


def load_objects(memory: Memory, image: Image, files: Sequence[tuple[str, bytes]], resolve: Resolver) -> None:
    """`files` are (name, content)."""
    _ObjectLoader(memory, image, files).load(resolve)
