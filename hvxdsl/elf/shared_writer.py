"""Writes a .so in the smallest layout that a phone is known to load.

Three page-aligned segments, each at a file offset equal to its address: the tables (read-only), the
code (executable), and one word per import, with any data (writable). Sections only serve tools.
"""

from __future__ import annotations

import struct
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from elftools.elf import enums
from elftools.elf.constants import P_FLAGS, SH_FLAGS

from hvxdsl.elf.object_writer import (
    EM_HEXAGON,
    FILE_HEADER,
    RELOCATION,
    SECTION_HEADER,
    SYMBOL,
    architecture_flags,
    name_bytes,
)

PAGE = 4096
R_HEX_32, R_HEX_GLOB_DAT, R_HEX_RELATIVE = 6, 33, 35
DT_HEXAGON_VER = 0x70000001

_SEGMENT = struct.Struct("<8I")
_SEGMENT_COUNT = 6
_GLOBAL_OBJECT, _GLOBAL_FUNCTION, _WEAK_FUNCTION = 0x11, 0x12, 0x22
_TEXT_INDEX, _STRINGS_INDEX, _SYMBOLS_INDEX, _DATA_INDEX = 1, 2, 3, 5
_DF_BIND_NOW = 8


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step


def import_slots_offset(code_bytes: int) -> int:
    """The distance from the start of the code to the first import's word."""
    return _round_up(code_bytes, PAGE)


class _Strings:
    def __init__(self) -> None:
        self.content = bytearray(1)

    def add(self, text: str) -> int:
        offset = len(self.content)
        self.content += name_bytes(text) + b"\0"
        return offset


@dataclass(frozen=True)
class _Span:
    offset: int
    size: int


def _append(image: bytearray, content: bytes | bytearray, alignment: int = 4) -> _Span:
    image += bytes(-len(image) % alignment) + content
    return _Span(len(image) - len(content), len(content))


def _segment(kind: str, span: _Span, flags: int, alignment: int, zeros: int = 0) -> bytes:
    start, size = span.offset, span.size
    return _SEGMENT.pack(
        enums.ENUM_P_TYPE_BASE[kind], start, start, start, size, size + zeros, flags, alignment
    )


@dataclass(frozen=True)
class Data:
    """What follows the imports' words. Every address here counts from the start of the code."""

    content: bytes = b""
    zeros: int = 0
    pointers: Sequence[
        tuple[int, str | None, int]
    ] = ()  # Each place gets an import or the code, plus so much.
    variables: Mapping[str, tuple[int, int]] = field(default_factory=dict)  # Each one's address and size.


_NO_DATA = Data()


def write_shared(
    code: bytes,
    exports: Mapping[str, int],
    *,
    soname: str,
    arch: int,
    imports: Sequence[str] = (),
    notes: Mapping[str, bytes] | None = None,
    data: Data = _NO_DATA,
) -> bytes:
    """`exports` are offsets in `code`. Imports are weak, and `notes` are sections that are not loaded."""
    names = _Strings()
    soname_offset = names.add(soname)
    name_offsets = {name: names.add(name) for name in (*imports, *exports, *data.variables)}
    count = 1 + len(name_offsets)

    # The tables hold addresses that depend on the tables' sizes, so they are placed first and filled later.
    image = bytearray(FILE_HEADER.size)
    segments = _append(image, bytes(_SEGMENT.size * _SEGMENT_COUNT))
    strings = _append(image, names.content)
    symbols = _append(image, bytes(SYMBOL.size * count))
    # One bucket, whose chain runs from the last symbol to the first.
    chains = (0, *range(count - 1))
    hashes = _append(image, struct.pack(f"<{3 + count}I", 1, count, count - 1, *chains))
    relocations = _append(image, bytes(RELOCATION.size * (len(imports) + len(data.pointers))))
    tags = {
        "DT_SONAME": soname_offset,
        "DT_HASH": hashes.offset,
        "DT_STRTAB": strings.offset,
        "DT_SYMTAB": symbols.offset,
        "DT_STRSZ": strings.size,
        "DT_SYMENT": SYMBOL.size,
        "DT_RELA": relocations.offset,
        "DT_RELASZ": relocations.size,
        "DT_RELAENT": RELOCATION.size,
        "DT_FLAGS": _DF_BIND_NOW,
    }
    entries = [*((enums.ENUM_D_TAG[tag], value) for tag, value in tags.items()), (DT_HEXAGON_VER, 3), (0, 0)]
    dynamic = _append(image, b"".join(struct.pack("<II", *entry) for entry in entries))
    tables = _Span(0, len(image))
    text = _append(image, code, PAGE)
    slots = _append(image, bytes(4 * max(len(imports), 1)) + data.content, PAGE)
    has_data = bool(data.content or data.zeros or data.variables)

    def fill(span: _Span, rows: Sequence[bytes]) -> None:
        image[span.offset : span.offset + span.size] = b"".join(rows)

    ends = sorted({*exports.values(), len(code)})
    fill(
        symbols,
        [
            bytes(SYMBOL.size),
            *(SYMBOL.pack(name_offsets[name], 0, 0, _WEAK_FUNCTION, 0, 0) for name in imports),
            *(
                SYMBOL.pack(
                    name_offsets[name],
                    text.offset + offset,
                    ends[min(bisect_right(ends, offset), len(ends) - 1)] - offset,
                    _GLOBAL_FUNCTION,
                    0,
                    _TEXT_INDEX,
                )
                for name, offset in exports.items()
            ),
            *(
                SYMBOL.pack(
                    name_offsets[name],
                    text.offset + offset,
                    size,
                    _GLOBAL_OBJECT,
                    0,
                    _TEXT_INDEX if offset < len(code) else _DATA_INDEX,
                )
                for name, (offset, size) in data.variables.items()
            ),
        ],
    )
    numbers = {name: number << 8 for number, name in enumerate(imports, 1)}
    rows = [
        (slots.offset + 4 * index, numbers[name] | R_HEX_GLOB_DAT, 0) for index, name in enumerate(imports)
    ]
    for place, name, addend in data.pointers:
        kind, base = (R_HEX_RELATIVE, text.offset) if name is None else (numbers[name] | R_HEX_32, 0)
        rows.append((text.offset + place, kind, base + addend & 0xFFFF_FFFF))
    fill(relocations, [RELOCATION.pack(*row) for row in rows])
    fill(
        segments,
        [
            _segment("PT_PHDR", segments, P_FLAGS.PF_R, 4),
            _segment("PT_LOAD", tables, P_FLAGS.PF_R, PAGE),
            _segment("PT_LOAD", text, P_FLAGS.PF_R | P_FLAGS.PF_X, PAGE),
            _segment("PT_LOAD", slots, P_FLAGS.PF_R | P_FLAGS.PF_W, PAGE, data.zeros),
            _segment("PT_DYNAMIC", dynamic, P_FLAGS.PF_R, 4),
            _segment("PT_GNU_STACK", _Span(0, 0), P_FLAGS.PF_R | P_FLAGS.PF_W, 0),
        ],
    )

    section_names = _Strings()
    headers = [bytes(SECTION_HEADER.size)]

    def section(
        name: int, kind: str, span: _Span, flags: int = 0, link: int = 0, info: int = 0, entry: int = 0
    ) -> None:
        address = span.offset if flags & SH_FLAGS.SHF_ALLOC else 0
        alignment = 128 if flags & SH_FLAGS.SHF_EXECINSTR else 4
        fields = (enums.ENUM_SH_TYPE_BASE[kind], flags, address, span.offset, span.size, link, info)
        headers.append(SECTION_HEADER.pack(name, *fields, alignment, entry))

    loaded, named = SH_FLAGS.SHF_ALLOC, section_names.add
    section(named(".text"), "SHT_PROGBITS", text, loaded | SH_FLAGS.SHF_EXECINSTR)
    section(named(".dynstr"), "SHT_STRTAB", strings, loaded)
    section(named(".dynsym"), "SHT_DYNSYM", symbols, loaded, _STRINGS_INDEX, 1, SYMBOL.size)
    section(named(".dynamic"), "SHT_DYNAMIC", dynamic, loaded, _STRINGS_INDEX, 0, 8)
    if has_data:
        section(named(".data"), "SHT_PROGBITS", slots, loaded | SH_FLAGS.SHF_WRITE)
    if rows:
        section(named(".rela.dyn"), "SHT_RELA", relocations, loaded, _SYMBOLS_INDEX, 0, RELOCATION.size)
    for name, content in (notes or {}).items():
        section(named(name), "SHT_PROGBITS", _append(image, content))
    section(named(".shstrtab"), "SHT_STRTAB", _append(image, section_names.content))
    sections = _append(image, b"".join(headers))

    identity = (b"\x7fELF", 1, 1, 1, 0, 0)
    image[: FILE_HEADER.size] = FILE_HEADER.pack(
        *identity,
        enums.ENUM_E_TYPE["ET_DYN"],
        EM_HEXAGON,
        1,
        0,
        segments.offset,
        sections.offset,
        architecture_flags(arch),
        FILE_HEADER.size,
        _SEGMENT.size,
        _SEGMENT_COUNT,
        SECTION_HEADER.size,
        len(headers),
        len(headers) - 1,
    )
    return bytes(image)
