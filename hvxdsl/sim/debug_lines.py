"""The source lines of code that was compiled with -g."""

from __future__ import annotations

import io
import posixpath
import struct
from collections.abc import Iterator, Sequence
from typing import Any

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from hvxdsl.errors import Location

Lines = list[tuple[int, Location | None]]
_R_32 = 6


def _relocate(content: bytes, elf: Any, starts: Sequence[int]) -> bytes:
    """pyelftools knows no Hexagon relocations. The debugging sections need only one kind."""
    sections, linked = list(elf.iter_sections()), bytearray(content)
    loaded = [index for index, section in enumerate(sections) if section["sh_flags"] & SH_FLAGS.SHF_ALLOC]
    start_of = dict(zip(loaded, starts, strict=True))
    for table in sections:
        if table.name.startswith(".rela.debug_"):
            symbols, target = list(sections[table["sh_link"]].iter_symbols()), sections[table["sh_info"]]
            for offset, info, addend in struct.iter_unpack("<IIi", table.data()):
                if info & 0xFF == _R_32:
                    symbol = symbols[info >> 8]
                    value = start_of.get(symbol["st_shndx"], 0) + symbol["st_value"] + addend
                    struct.pack_into("<I", linked, target["sh_offset"] + offset, value)
    return bytes(linked)


def _rows(elf: Any) -> Iterator[tuple[int, Location | None]]:
    dwarf = elf.get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)
    for unit in dwarf.iter_CUs():
        if (program := dwarf.line_program_for_CU(unit)) is None:
            continue
        home = unit.get_top_DIE().attributes.get("DW_AT_comp_dir")
        # Before version 5, entry 0 of each list is left out.
        gap = [b""] * (program["version"] < 5)
        folders = [*gap, *program["include_directory"]]
        files = gap + [
            posixpath.join(home.value if home else b"", folders[file.dir_index], file.name)
            for file in program["file_entry"]
        ]
        for state in (entry.state for entry in program.get_entries() if entry.state):
            is_known = state.line and not state.end_sequence
            name = files[state.file].decode(errors="replace")
            yield state.address, Location(name, state.line) if is_known else None


def read_debug_lines(content: bytes, starts: Sequence[int] | None = None) -> Lines:
    """Rows as `Module.set_lines` takes them. For an object file, `starts` places each loaded section."""
    if b".debug_line\0" not in content:
        return []
    try:
        if starts is not None:
            content = _relocate(content, ELFFile(io.BytesIO(content)), starts)
        rows = list(_rows(ELFFile(io.BytesIO(content))))
    except Exception:
        # Damaged tables fail in any number of ways, none of which may hide the fault that is being reported.
        return []
    # One sequence may start where another ends.
    return sorted(rows, key=lambda row: (row[0], row[1] is not None))
