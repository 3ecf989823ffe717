"""Reads a Hexagon .so, ours or foreign, as the DSP's loader sees it: through its program headers."""

from __future__ import annotations

import io
import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.constants import P_FLAGS, SH_FLAGS, SHN_INDICES
from elftools.elf.elffile import ELFFile

from hvxdsl.elf.record import SECTION, decode_record
from hvxdsl.elf.signature import Signature
from hvxdsl.errors import HvxError
from hvxdsl.files import read_file

DT_NEEDED, DT_PLTRELSZ, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_RELA, DT_RELASZ = 1, 2, 4, 5, 6, 7, 8
DT_STRSZ, DT_SONAME, DT_REL, _DT_RELSZ, DT_PLTREL, DT_TEXTREL, DT_JMPREL = 10, 14, 17, 18, 20, 22, 23
_R_GLOB_DAT, _R_JMP_SLOT = 33, 34
_DT_GNU_HASH, _DT_VERSYM = 0x6FFFFEF5, 0x6FFFFFF0
_ENTRY_SUFFIX = "_skel_handle_invoke"


@dataclass(frozen=True)
class Segment:
    offset: int
    address: int
    content: bytes
    memory_bytes: int
    alignment: int
    writable: bool
    executable: bool


@dataclass(frozen=True)
class Symbol:
    name: str
    address: int
    defined: bool
    weak: bool
    local: bool
    is_function: bool
    absolute: bool


@dataclass(frozen=True)
class Relocation:
    address: int
    kind: int
    symbol: int
    addend: int


class SharedObject:
    """Raises HvxError, naming the file, for anything but a whole Hexagon shared library."""

    def __init__(self, content: bytes, name: str = "the library") -> None:
        self.content = content
        self.name = name
        if not content.startswith(b"\x7fELF"):
            raise HvxError(f"{name} is not an ELF library; build one with: hvx emit KERNEL -o lib.so")
        try:
            self._parse(ELFFile(io.BytesIO(content)))
        except (ELFError, ConstructError, struct.error, ValueError, LookupError, OverflowError) as error:
            raise self._damaged("its ELF tables cannot be read") from error

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> SharedObject:
        return cls(read_file(path), os.fspath(path))

    @property
    def arch(self) -> int:
        """The version in e_flags, whose hex digits are to be read as decimal."""
        return 10 * (self.content[36] >> 4) + (self.content[36] & 15)

    @cached_property
    def signature(self) -> Signature | None:
        """None for a library that hvxdsl did not emit."""
        if self._record is None:
            return None
        try:
            return decode_record(self._record, self.code.content)
        except HvxError as error:
            raise HvxError(f"cannot use {self.name}: {error.message}") from None

    @property
    def is_ours(self) -> bool:
        return self._record is not None

    @property
    def code(self) -> Segment:
        """The first executable segment, which in our libraries is the only one."""
        for segment in self.segments:
            if segment.executable:
                return segment
        raise HvxError(f"{self.name} has no executable segment")

    @property
    def exports(self) -> dict[str, Symbol]:
        return {symbol.name: symbol for symbol in self.symbols if symbol.defined and not symbol.local}

    @property
    def imports(self) -> list[Symbol]:
        """An undefined symbol that no relocation uses is never looked up."""
        used = {relocation.symbol for relocation in self.relocations}
        return [s for index, s in enumerate(self.symbols) if s.name and not s.defined and index in used]

    @property
    def entries(self) -> list[str]:
        """The exports that are named as FastRPC entry points."""
        return [name for name in self.exports if name.endswith(_ENTRY_SUFFIX)]

    def at(self, address: int, size: int) -> bytes:
        """The file's bytes that are loaded at this address."""
        for segment in self.segments:
            start = address - segment.address
            if 0 <= start <= len(segment.content) - size:
                return segment.content[start : start + size]
        raise self._damaged(f"a table at {address:#x} lies outside its segments")

    def _damaged(self, reason: str) -> HvxError:
        return HvxError(f"{self.name} is truncated or corrupt: {reason}")

    def _slice(self, offset: int, size: int) -> bytes:
        if size and offset + size > len(self.content):
            raise self._damaged(f"it has {len(self.content):,} bytes, but its headers need {offset + size:,}")
        return self.content[offset : offset + size]

    def _parse(self, elf: Any) -> None:
        if elf["e_machine"] != "EM_QDSP6" or elf.elfclass != 32 or not elf.little_endian:
            machine = str(elf["e_machine"]).removeprefix("EM_")
            raise HvxError(f"{self.name} is a {elf.elfclass}-bit ELF file for {machine}, not for Hexagon")
        if elf["e_type"] != "ET_DYN":
            kind = {"ET_REL": "an object file", "ET_EXEC": "a program"}.get(
                elf["e_type"], "of an unknown type"
            )
            raise HvxError(f"{self.name} is {kind}, not a shared library")
        self.flags: int = elf["e_flags"]
        self.os_abi: int = self.content[7]
        self._slice(elf["e_shoff"], elf["e_shnum"] * elf["e_shentsize"])
        table = self._slice(elf["e_phoff"], elf["e_phnum"] * 32)
        headers = [elf.structs.Elf_Phdr.parse(table[at : at + 32]) for at in range(0, len(table), 32)]
        self.segment_kinds: list[str | int] = [header.p_type for header in headers]
        self.segments = [
            Segment(
                header.p_offset,
                header.p_vaddr,
                self._slice(header.p_offset, header.p_filesz),
                header.p_memsz,
                header.p_align,
                bool(header.p_flags & P_FLAGS.PF_W),
                bool(header.p_flags & P_FLAGS.PF_X),
            )
            for header in headers
            if header.p_type == "PT_LOAD"
        ]
        dynamic = next((header for header in headers if header.p_type == "PT_DYNAMIC"), None)
        if dynamic is None:
            raise self._damaged("it has no dynamic segment")
        self._parse_dynamic(self._slice(dynamic.p_offset, dynamic.p_filesz // 8 * 8))
        self._record: bytes | None = None
        self.code_ranges: list[range] = []
        for section in elf.iter_sections():
            if section.name == SECTION:
                self._record = self._slice(section["sh_offset"], section["sh_size"])
            if section["sh_flags"] & SH_FLAGS.SHF_EXECINSTR:
                self.code_ranges.append(range(section["sh_addr"], section["sh_addr"] + section["sh_size"]))

    def _parse_dynamic(self, table: bytes) -> None:
        entries = []
        for tag, value in struct.iter_unpack("<II", table):
            if tag == 0:
                break
            entries.append((tag, value))
        self.tags: dict[int, int] = dict(entries)
        strings = self.at(self.tags[DT_STRTAB], self.tags[DT_STRSZ])

        def text(offset: int) -> str:
            return strings[offset : strings.index(0, offset)].decode(errors="replace")

        self.soname = text(self.tags[DT_SONAME]) if DT_SONAME in self.tags else None
        self.needed = [text(value) for tag, value in entries if tag == DT_NEEDED]
        self.relocations = [
            *self._relocations(DT_RELA, DT_RELASZ, has_addends=True),
            *self._relocations(DT_REL, _DT_RELSZ, has_addends=False),
            *self._relocations(DT_JMPREL, DT_PLTRELSZ, has_addends=self.tags.get(DT_PLTREL) != DT_REL),
        ]
        if DT_HASH in self.tags:
            (count,) = struct.unpack("<I", self.at(self.tags[DT_HASH] + 4, 4))
        else:
            # Nothing else states the count, but linkers put the next table straight after the symbols.
            starts = (self.tags.get(tag, 0) for tag in (DT_STRTAB, _DT_GNU_HASH, _DT_VERSYM))
            tables = [start for start in starts if start > self.tags[DT_SYMTAB]]
            count = (min(tables) - self.tags[DT_SYMTAB]) // 16
        self.symbols = [
            Symbol(
                text(name),
                address,
                section != 0,
                info >> 4 == 2,
                info >> 4 == 0,
                info & 15 == 2,
                section == SHN_INDICES.SHN_ABS,
            )
            for name, address, _, info, _, section in struct.iter_unpack(
                "<IIIBBH", self.at(self.tags[DT_SYMTAB], 16 * count)
            )
        ]

    def _relocations(self, start: int, size: int, *, has_addends: bool) -> Iterator[Relocation]:
        table = self.at(self.tags[start], self.tags[size]) if self.tags.get(size) else b""
        for address, info, *addend in struct.iter_unpack("<IIi" if has_addends else "<II", table):
            kind = info & 0xFF
            # A REL addend is the word to be patched, unless that is a slot of the offset table.
            if not has_addends and kind not in (0, _R_GLOB_DAT, _R_JMP_SLOT):
                addend += struct.unpack("<i", self.at(address, 4))
            yield Relocation(address, kind, info >> 8, sum(addend))
