"""Reads a Hexagon ELF file for `hvx dis` and `hvx diff`. Of a linked file, it reads only the code."""

from __future__ import annotations

import io
import struct
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.constants import P_FLAGS
from elftools.elf.elffile import ELFFile

from hvxdsl.asm.objects.objectfile import (
    RELOCATION_NUMBERS,
    ObjectFile,
    ObjectSection,
    ObjectSymbol,
    Relocation,
)
from hvxdsl.asm.objects.section import (
    SHF_ALLOC,
    SHF_EXECINSTR,
    SHF_LINK_ORDER,
    SHT_NOBITS,
    SHT_PROGBITS,
    check_section_size,
)
from hvxdsl.elf.object_writer import (
    BINDINGS,
    KINDS,
    RELOCATION,
    SECTION_HEADER,
    SHT_GROUP,
    SHT_LLVM_ADDRSIG,
    SHT_RELA,
    SHT_STRTAB,
    SHT_SYMTAB,
    SYMBOL,
    VISIBILITIES,
)
from hvxdsl.errors import HvxError
from hvxdsl.isa import ARCHITECTURES, Target

MAGIC = b"\x7fELF"
_SHT_DYNSYM, _FIRST_SPECIAL_INDEX = 11, 0xFF00
_TABLES = (0, SHT_SYMTAB, SHT_STRTAB, SHT_RELA, SHT_GROUP, SHT_LLVM_ADDRSIG)
_RELOCATION_NAMES, _BINDING_NAMES, _KIND_NAMES, _VISIBILITY_NAMES = (
    {number: name for name, number in numbers.items()}
    for numbers in (RELOCATION_NUMBERS, BINDINGS, KINDS, VISIBILITIES)
)


def _target(flags: int) -> Target:
    """The oldest architecture of ours that runs the file."""
    digits = f"{flags & 0x3FF:x}"
    version = int(digits) if digits.isdigit() else 0
    return Target(next((arch for arch in ARCHITECTURES if arch >= version), ARCHITECTURES[-1]))


class _Reader:
    """pyelftools finds the tables. Their many entries are unpacked here, which is much faster."""

    def __init__(self, content: bytes, elf: Any) -> None:
        self._content, self._elf = content, elf
        self._is_linked = elf["e_type"] != "ET_REL"
        start = elf["e_shoff"]
        self._headers = [
            SECTION_HEADER.unpack_from(content, start + index * SECTION_HEADER.size)
            for index in range(elf["e_shnum"])
        ]
        self._sections: dict[int, ObjectSection] = {}

    def _bytes(self, offset: int, size: int) -> bytes:
        if offset + size > len(self._content):
            raise ValueError("a table runs past the end")
        return self._content[offset : offset + size]

    def _body(self, index: int) -> bytes:
        return self._bytes(*self._headers[index][4:6])

    def _name(self, table: int, offset: int) -> str:
        start = self._headers[table][4] + offset
        return self._content[start : self._content.index(b"\0", start)].decode("utf-8", "surrogateescape")

    def _indices(self, kind: int) -> list[int]:
        return [index for index, header in enumerate(self._headers) if header[1] == kind]

    def _read_sections(self) -> None:
        for index, (name, kind, flags, address, _, size, _, _, alignment, entry_size) in enumerate(
            self._headers
        ):
            if kind in _TABLES or (self._is_linked and not flags & SHF_EXECINSTR):
                continue
            text = self._name(self._elf["e_shstrndx"], name)
            check_section_size(text, size)
            content = bytes(size) if kind == SHT_NOBITS else self._body(index)
            self._sections[index] = ObjectSection(
                text, kind, flags, max(alignment, 1), content, entry_size, address=address
            )
        for index, section in self._sections.items():
            if section.flags & SHF_LINK_ORDER:
                section.linked = self._sections.get(self._headers[index][6])

    def _read_symbols(self) -> list[ObjectSymbol | None]:
        symbols: list[ObjectSymbol | None] = []
        for table in (self._indices(SHT_SYMTAB) or self._indices(_SHT_DYNSYM))[:1]:
            for name, value, size, info, other, index in SYMBOL.iter_unpack(self._body(table)):
                section = self._sections.get(index)
                if not symbols or (section is None and self._is_linked):
                    symbols.append(None)
                    continue
                kind = _KIND_NAMES.get(info & 0xF, "NOTYPE")
                text = (
                    section.name
                    if section and kind == "SECTION"
                    else self._name(self._headers[table][6], name)
                )
                place = section or (index if index >= _FIRST_SPECIAL_INDEX else 0)
                binding = _BINDING_NAMES.get(info >> 4, "GLOBAL")
                offset = value - section.address if section else value
                symbols.append(
                    ObjectSymbol(text, place, offset, size, binding, kind, _VISIBILITY_NAMES[other & 3])
                )
        return symbols

    def _read_segments(self) -> ObjectFile:
        """A library built with the SDK has no sections."""
        sections: list[ObjectSection] = []
        symbols = []
        for segment in self._elf.iter_segments("PT_LOAD"):
            if segment["p_flags"] & P_FLAGS.PF_X:
                content = self._bytes(segment["p_offset"], segment["p_filesz"])
                name = f".text.{len(sections)}" if sections else ".text"
                sections.append(
                    ObjectSection(
                        name, SHT_PROGBITS, SHF_ALLOC | SHF_EXECINSTR, 4, content, address=segment["p_vaddr"]
                    )
                )
        for segment in self._elf.iter_segments("PT_DYNAMIC"):
            for symbol in segment.iter_symbols():
                for section in sections:
                    offset = symbol["st_value"] - section.address
                    if (
                        symbol["st_shndx"] != "SHN_UNDEF"
                        and symbol.name
                        and 0 <= offset < len(section.content)
                    ):
                        kind = "FUNC" if symbol["st_info"]["type"] == "STT_FUNC" else "OBJECT"
                        symbols.append(
                            ObjectSymbol(symbol.name, section, offset, symbol["st_size"], "GLOBAL", kind)
                        )
        return ObjectFile(_target(self._elf["e_flags"]), sections, symbols)

    def read(self) -> ObjectFile:
        self._read_sections()
        if self._is_linked and not self._sections:
            return self._read_segments()
        symbols = self._read_symbols()
        for index in () if self._is_linked else self._indices(SHT_RELA):
            relocations = self._sections[self._headers[index][7]].relocations
            for offset, info, addend in RELOCATION.iter_unpack(self._body(index)):
                kind = _RELOCATION_NAMES.get(info & 0xFF, str(info & 0xFF))
                relocations.append(
                    Relocation(offset, kind, symbols[info >> 8], (addend ^ 1 << 31) - (1 << 31))
                )
        for index in self._indices(SHT_GROUP):
            flags, *members = (word for (word,) in struct.iter_unpack("<I", self._body(index)))
            signature = symbols[self._headers[index][7]]
            for member in members:
                if member in self._sections and signature is not None:
                    self._sections[member].group = signature, bool(flags & 1)
        return ObjectFile(
            _target(self._elf["e_flags"]), list(self._sections.values()), list(filter(None, symbols))
        )


def read_object(content: bytes, name: str) -> ObjectFile:
    try:
        elf = ELFFile(io.BytesIO(content))
        if (elf["e_machine"], elf.elfclass, elf.little_endian) != ("EM_QDSP6", 32, True):
            raise HvxError(f"{name} is not for Hexagon, but for {str(elf['e_machine']).removeprefix('EM_')}")
        return _Reader(content, elf).read()
    except (
        ELFError,
        ConstructError,
        struct.error,
        ValueError,
        LookupError,
        OverflowError,
        AssertionError,
        TypeError,
        AttributeError,
    ):
        raise HvxError(f"{name} is damaged, or no ELF file: its tables cannot be read") from None
