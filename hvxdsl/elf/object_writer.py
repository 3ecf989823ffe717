"""Writes a relocatable object, laid out as llvm-mc does it, so that the two files can be compared whole."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from dataclasses import dataclass

from hvxdsl.asm.objects.encoding import uleb128
from hvxdsl.asm.objects.objectfile import RELOCATION_NUMBERS, ObjectFile, ObjectSection, ObjectSymbol
from hvxdsl.asm.objects.section import SHF_GROUP, SHT_NOBITS
from hvxdsl.errors import HvxError

EM_HEXAGON = 164
BINDINGS = {"LOCAL": 0, "GLOBAL": 1, "WEAK": 2, "GNU_UNIQUE": 10}
KINDS = {"NOTYPE": 0, "OBJECT": 1, "FUNC": 2, "SECTION": 3, "FILE": 4, "COMMON": 5, "TLS": 6, "GNU_IFUNC": 10}
VISIBILITIES = {"DEFAULT": 0, "INTERNAL": 1, "HIDDEN": 2, "PROTECTED": 3}

FILE_HEADER = struct.Struct("<4s5B7xHHIIIIIHHHHHH")
SECTION_HEADER = struct.Struct("<10I")
SYMBOL = struct.Struct("<IIIBBH")
RELOCATION = struct.Struct("<III")
SHT_SYMTAB, SHT_STRTAB, SHT_RELA, SHT_GROUP, SHT_LLVM_ADDRSIG = 2, 3, 4, 17, 0x6FFF4C03
_SHF_INFO_LINK, _SHF_GNU_RETAIN, _SHF_EXCLUDE = 0x40, 0x20_0000, 0x8000_0000
_MAX_SECTIONS = 0xFF00
_WORD = 0xFFFF_FFFF


def name_bytes(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")


class StringTable:
    """Names sorted by their endings, so that one which ends another shares its bytes."""

    def __init__(self, names: Iterable[str]) -> None:
        self.content = bytearray(1)
        self.offsets = {"": 0}
        for name in sorted(set(names) - {""}, key=lambda name: name_bytes(name)[::-1], reverse=True):
            terminated = name_bytes(name) + b"\0"
            if not self.content.endswith(terminated):
                self.content += terminated
            self.offsets[name] = len(self.content) - len(terminated)


def symbol_entry(symbol: ObjectSymbol, name: int, value: int, section: int) -> bytes:
    info = BINDINGS[symbol.binding] << 4 | KINDS[symbol.kind]
    return SYMBOL.pack(
        name, value & _WORD, symbol.size & _WORD, info, VISIBILITIES[symbol.visibility], section
    )


def architecture_flags(arch: int) -> int:
    return int(str(arch), 16)


@dataclass(eq=False)
class _Part:
    name: str
    kind: int
    flags: int = 0
    alignment: int = 1
    entry_size: int = 0
    content: bytes = b""
    link: int = 0
    info: int = 0
    offset: int = 0


class _Writer:
    def __init__(self, source: ObjectFile) -> None:
        self._source = source
        self._numbers = {symbol: number for number, symbol in enumerate(source.symbols, 1)}
        self._strings = _Part(".strtab", SHT_STRTAB)
        self._parts = [self._strings]
        self._indices: dict[ObjectSection, int] = {}
        self._groups: dict[ObjectSymbol, tuple[int, _Part]] = {}
        self._bodies: list[_Part] = []
        self._relocations: list[_Part] = []
        for section in source.sections:
            self._add_section(section)
        for section in source.sections:
            if section.linked is not None:
                self._parts[self._indices[section] - 1].link = self._indices[section.linked]
        self._linked_to_symbols = [*(part for _, part in self._groups.values()), *self._relocations]
        if source.significant is not None:
            content = b"".join(uleb128(self._numbers[symbol]) for symbol in source.significant)
            self._significant = [_Part(".llvm_addrsig", SHT_LLVM_ADDRSIG, _SHF_EXCLUDE, content=content)]
        else:
            self._significant = []
        self._symbols = _Part(".symtab", SHT_SYMTAB, alignment=4, entry_size=SYMBOL.size, link=1)
        self._parts += [*self._significant, self._symbols]

    def _append(self, part: _Part) -> int:
        self._parts.append(part)
        if len(self._parts) >= _MAX_SECTIONS:
            raise HvxError(f"an object may hold at most {_MAX_SECTIONS:,} sections")
        return len(self._parts)

    def _add_section(self, section: ObjectSection) -> None:
        if section.group is not None and section.group[0] not in self._groups:
            signature, is_comdat = section.group
            group = _Part(
                ".group", SHT_GROUP, 0, 4, 4, struct.pack("<I", is_comdat), info=self._numbers[signature]
            )
            self._groups[signature] = self._append(group), group
        body = _Part(
            section.name, section.kind, section.flags, section.alignment, section.entry_size, section.content
        )
        self._bodies.append(body)
        members = [self._append(body)]
        self._indices[section] = members[0]
        if section.relocations:
            content = b"".join(
                RELOCATION.pack(
                    each.offset,
                    (self._numbers[each.symbol] if each.symbol else 0) << 8 | RELOCATION_NUMBERS[each.kind],
                    each.addend & _WORD,
                )
                for each in section.relocations
            )
            flags = section.flags & SHF_GROUP or _SHF_INFO_LINK
            table = _Part(
                f".rela{section.name}", SHT_RELA, flags, 4, RELOCATION.size, content, info=members[0]
            )
            self._relocations.append(table)
            members.append(self._append(table))
        if section.group is not None:
            self._groups[section.group[0]][1].content += struct.pack(f"<{len(members)}I", *members)

    def _symbol_table(self, names: StringTable) -> bytes:
        entries = [bytes(SYMBOL.size)]
        for symbol in self._source.symbols:
            index = symbol.section if isinstance(symbol.section, int) else self._indices[symbol.section]
            if index == 0 and symbol.binding == "LOCAL" and symbol in self._groups:
                index = self._groups[symbol][0]
            name = 0 if symbol.kind == "SECTION" else names.offsets[symbol.name]
            entries.append(symbol_entry(symbol, name, symbol.value, index))
        return b"".join(entries)

    def write(self) -> bytes:
        symbols = self._source.symbols
        listed = (symbol.name for symbol in symbols if symbol.kind != "SECTION")
        names = StringTable([*(part.name for part in self._parts), *listed])
        self._strings.content = bytes(names.content)
        self._symbols.content = self._symbol_table(names)
        self._symbols.info = 1 + sum(symbol.binding == "LOCAL" for symbol in symbols)
        for part in (*self._linked_to_symbols, *self._significant):
            part.link = len(self._parts)

        image = bytearray(FILE_HEADER.size)
        groups = [part for _, part in self._groups.values()]
        for part in (
            *self._bodies,
            *groups,
            self._symbols,
            *self._relocations,
            *self._significant,
            self._strings,
        ):
            image += bytes(-len(image) % part.alignment)
            part.offset = len(image)
            image += part.content if part.kind != SHT_NOBITS else b""
        image += bytes(-len(image) % 4)
        headers = len(image)
        image += bytes(SECTION_HEADER.size)
        for part in self._parts:
            place = (0, part.offset, len(part.content), part.link, part.info, part.alignment, part.entry_size)
            image += SECTION_HEADER.pack(names.offsets[part.name], part.kind, part.flags, *place)
        is_gnu = any(part.flags & _SHF_GNU_RETAIN for part in self._bodies)
        is_gnu |= any("GNU_" in symbol.kind + symbol.binding for symbol in symbols)
        identity = (b"\x7fELF", 1, 1, 1, 3 * is_gnu, 0)
        sizes = (FILE_HEADER.size, 0, 0, SECTION_HEADER.size, len(self._parts) + 1, 1)
        flags = architecture_flags(self._source.target.arch)
        image[: FILE_HEADER.size] = FILE_HEADER.pack(
            *identity, 1, EM_HEXAGON, 1, 0, 0, headers, flags, *sizes
        )
        return bytes(image)


def write_object(source: ObjectFile) -> bytes:
    return _Writer(source).write()
