"""Puts a shared library or a static program into guest memory, by its program headers alone."""

from __future__ import annotations

import contextlib
import os
import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hvxdsl.asm.objects.objectfile import SHN_ABS
from hvxdsl.asm.packets.narrow import narrow_vector_sign
from hvxdsl.errors import HvxError, Location
from hvxdsl.files import read_file
from hvxdsl.sim.faults import MissingImportError
from hvxdsl.sim.memory import PAGE, Buffer, Memory, round_up

if TYPE_CHECKING:
    from hvxdsl.elf.shared import SharedObject

ET_REL, ET_EXEC, ET_DYN = 1, 2, 3
_EM_HEXAGON = 164
_PT_LOAD, _PT_DYNAMIC, _PT_INTERP = 1, 2, 3
_PF_X, _PF_W = 1, 2
_SHT_SYMTAB, _STT_FUNC = 2, 2
_DT_INIT, _DT_FINI, _DT_INIT_ARRAY, _DT_FINI_ARRAY, _DT_INIT_ARRAYSZ, _DT_FINI_ARRAYSZ = (
    12,
    13,
    25,
    26,
    27,
    28,
)
_R_NONE, _R_32, _R_32_PCREL, _R_GLOB_DAT, _R_JMP_SLOT, _R_RELATIVE = 0, 6, 31, 33, 34, 35
# RELR, and Android's packings.
_PACKED_RELOCATION_TAGS = {36, 0x6000000F, 0x60000011, 0x6FFFE000}
_LARGEST_ALIGNMENT = 1 << 20

# The address of an import, or None if nothing provides it.
Resolver = Callable[[str], int | None]


@dataclass
class Image:
    """A file in guest memory."""

    name: str
    base: int = 0
    arch: int = 73
    entry: int = 0
    global_pointer: int = 0
    # The address of each of a static program's headers, if it loads them.
    program_headers: range = range(0)
    buffers: list[Buffer] = field(default_factory=list)
    symbols: dict[str, int] = field(default_factory=dict)
    exports: frozenset[str] = frozenset()
    # The source lines that hvxdsl or `-g` left in the file. They are read only when a fault needs one.
    read_lines: Callable[[], list[tuple[int, Location | None]]] = list
    notes: list[str] = field(default_factory=list)
    initialisers: list[int] = field(default_factory=list)
    finalisers: list[int] = field(default_factory=list)

    def holds(self, address: int) -> bool:
        return any(buffer.address <= address < buffer.end for buffer in self.buffers)


def damaged(name: str, reason: str) -> HvxError:
    return HvxError(f"{name} is truncated or corrupt: {reason}")


def file_type(content: bytes, name: str) -> int:
    if not content.startswith(b"\x7fELF"):
        raise HvxError(f"{name} is not an ELF file")
    if len(content) < 52:
        raise damaged(name, "it ends inside its header")
    kind, machine = (int.from_bytes(content[at : at + 2], "little") for at in (16, 18))
    if content[4:6] != b"\x01\x01" or machine != _EM_HEXAGON:
        raise HvxError(f"{name} is an ELF file for another processor, not for Hexagon")
    if kind not in (ET_REL, ET_EXEC, ET_DYN):
        raise HvxError(f"{name} is no object file, program or shared library")
    return kind


def read_source(source: object) -> tuple[str, bytes]:
    """The name and content of a file, from its path or its bytes."""
    if isinstance(source, bytes | bytearray | memoryview):
        return "the module", bytes(source)
    if not isinstance(source, str | os.PathLike):
        raise HvxError(f"cannot load {source!r}: give a path, or the bytes of a file")
    return os.fsdecode(source), read_file(source)


def common_type(files: Sequence[tuple[str, bytes]], name: str | None) -> int:
    kinds = [file_type(content, name or label) for label, content in files]
    if len(kinds) != 1 and set(kinds) != {ET_REL}:
        raise HvxError("a list to load must hold object files", hint="Load each library by itself.")
    return kinds[0]


def architecture(content: bytes) -> int:
    """The version in e_flags, whose hex digits are to be read as decimal."""
    return 10 * (content[36] >> 4) + (content[36] & 15)


def bind(name: str, imports: Iterable[tuple[str, bool]], resolve: Resolver) -> dict[str, int]:
    """The address of each (symbol, is weak). A weak symbol that nothing provides is null."""
    found = [(symbol, weak, resolve(symbol)) for symbol, weak in imports]
    if missing := sorted({symbol for symbol, weak, address in found if address is None and not weak}):
        raise MissingImportError(name, missing)
    return {symbol: address or 0 for symbol, _, address in found}


def place(
    memory: Memory,
    image: Image,
    what: str,
    address: int,
    content: bytes,
    size: int,
    *,
    writable: bool = False,
    executable: bool = False,
) -> None:
    name = f"{what} of {image.name}"
    if len(content) > size:
        raise damaged(image.name, f"its {what} is larger in the file than in memory")
    if size:
        image.buffers.append(memory.map(address, size, name, writable=writable, executable=executable))
        image.buffers[-1].bytes[: len(content)] = np.frombuffer(content, np.uint8)


def _place_segment(memory: Memory, image: Image, address: int, content: bytes, size: int, flags: int) -> None:
    writable, executable = bool(flags & _PF_W), bool(flags & _PF_X)
    what = "code" if executable else "data" if writable else "constants"
    place(memory, image, what, address, content, size, writable=writable, executable=executable)


def note_narrow_vectors(image: Image, code: bytes) -> None:
    if sign := narrow_vector_sign(code):
        image.notes.append(f"{image.name} {sign[1]}")


def patch(memory: Memory, image: Image, address: int, content: bytes) -> None:
    buffer = memory.containing(address)
    if buffer is None or buffer not in image.buffers or address + len(content) > buffer.end:
        raise damaged(image.name, "a relocation lies outside its segments")
    buffer.bytes[address - buffer.address :][: len(content)] = np.frombuffer(content, np.uint8)


def function_table(memory: Memory, address: int, size: int) -> list[int]:
    entries: list[int] = memory.view(address, size // 4 * 4).view("<u4").tolist()
    return [entry for entry in entries if entry not in (0, 0xFFFFFFFF)]


class _Section(NamedTuple):
    name: bytes
    kind: int
    address: int
    offset: int
    size: int
    link: int


def _text(content: bytes, start: int) -> bytes:
    return content[start : content.index(0, start)]


def _sections(content: bytes) -> list[_Section]:
    """Loading does without them, so a file may lack or garble its sections."""
    table_offset, count, names = struct.unpack_from("<I12xHH", content, 32)
    try:
        rows = [struct.unpack_from("<II4x4I", content, table_offset + 40 * index) for index in range(count)]
        return [_Section(_text(content, rows[names][3] + row[0]), *row[1:]) for row in rows]
    except (struct.error, LookupError, ValueError):
        return []


def _static_symbols(content: bytes, base: int) -> dict[str, int]:
    sections = _sections(content)
    symbols = {}
    with contextlib.suppress(struct.error, LookupError, ValueError):
        for table in (section for section in sections if section.kind == _SHT_SYMTAB):
            entries = struct.iter_unpack("<IIIBBH", content[table.offset : table.offset + table.size])
            for name, value, _, info, _, section in entries:
                if name and section and info & 15 <= _STT_FUNC:
                    text = _text(content, sections[table.link].offset + name)
                    symbols[text.decode(errors="replace")] = value if section == SHN_ABS else base + value
    return symbols


def load_program(memory: Memory, image: Image, content: bytes, *, whole_pages: bool) -> None:
    """With `whole_pages`, each segment extends to the bounds of its pages, as it does under Linux."""
    image.entry, table_offset, count = struct.unpack_from("<II12xH", content, 24)
    table = content[table_offset : table_offset + 32 * count]
    if len(table) < 32 * count:
        raise damaged(image.name, "it ends inside its program headers")
    headers = list(struct.iter_unpack("<8I", table))
    if any(header[0] in (_PT_INTERP, _PT_DYNAMIC) for header in headers):
        raise HvxError(f"{image.name} is dynamically linked; link it with -static")
    segments = sorted(
        (header for header in headers if header[0] == _PT_LOAD and header[5]), key=lambda h: h[2]
    )
    if not segments:
        raise damaged(image.name, "it has no segment to load")
    floor = 0
    for index, (_, offset, address, _, file_bytes, memory_bytes, flags, _) in enumerate(segments):
        data = content[offset : offset + file_bytes]
        if len(data) < file_bytes:
            raise damaged(image.name, f"it has {len(content):,} bytes, but needs {offset + file_bytes:,}")
        if offset <= table_offset <= offset + file_bytes - len(table):
            first = address + table_offset - offset
            image.program_headers = range(first, first + len(table), 32)
        start, end = address, address + memory_bytes
        if whole_pages:
            ceiling = segments[index + 1][2] if index + 1 < len(segments) else round_up(end, PAGE)
            start = min(start, max(address - address % PAGE, floor))
            floor = end = max(end, min(round_up(end, PAGE), ceiling))
        _place_segment(memory, image, start, bytes(address - start) + data, end - start, flags)
        if flags & _PF_X:
            note_narrow_vectors(image, data)
    image.symbols = _static_symbols(content, 0)
    image.read_lines = lambda: debug_lines(content)


def debug_lines(content: bytes, starts: Sequence[int] | None = None) -> list[tuple[int, Location | None]]:
    from hvxdsl.sim.debug_lines import read_debug_lines

    return read_debug_lines(content, starts)


def _read_library(content: bytes, name: str) -> SharedObject:
    # Imported here because pyelftools is slow to load, and a static program does without it.
    from hvxdsl.elf.shared import SharedObject

    try:
        return SharedObject(content, name)
    except HvxError:
        # The fault may lie in the section headers, which a loader does not need.
        return SharedObject(content[:32] + bytes(4) + content[36:48] + bytes(4) + content[52:], name)


def load_library(memory: Memory, image: Image, content: bytes, resolve: Resolver) -> None:
    library = _read_library(content, image.name)
    if not library.segments:
        raise damaged(image.name, "it has no segment to load")
    if "PT_TLS" in library.segment_kinds:
        raise HvxError(f"cannot open {image.name}: thread-local storage is not modelled")
    if library.tags.keys() & _PACKED_RELOCATION_TAGS:
        raise HvxError(f"cannot open {image.name}: it has packed relocations; link without --pack-dyn-relocs")
    imports = bind(image.name, ((symbol.name, symbol.weak) for symbol in library.imports), resolve)
    extent = max(segment.address + segment.memory_bytes for segment in library.segments)
    alignment = max(PAGE, *(min(segment.alignment, _LARGEST_ALIGNMENT) for segment in library.segments))
    base = image.base = memory.find_room(extent, round_up(alignment, PAGE))
    for segment in library.segments:
        flags = _PF_X * segment.executable | _PF_W * segment.writable
        address = base + segment.address
        _place_segment(memory, image, address, segment.content, segment.memory_bytes, flags)
        if segment.executable and not library.is_ours:
            note_narrow_vectors(image, segment.content)

    values = [
        s.address + base * (not s.absolute) if s.defined else imports.get(s.name, 0) for s in library.symbols
    ]
    for relocation in library.relocations:
        if relocation.kind != _R_NONE:
            address = base + relocation.address
            value = _relocated(image, relocation.kind, address, values, relocation.symbol) + relocation.addend
            patch(memory, image, address, struct.pack("<I", value & 0xFFFFFFFF))

    image.symbols = _static_symbols(content, base)
    image.symbols.update((name, s.address + base * (not s.absolute)) for name, s in library.exports.items())
    image.exports = frozenset(library.exports)
    image.read_lines = lambda: _lines(library)
    tags = library.tags
    image.initialisers = [base + tags[_DT_INIT]] if tags.get(_DT_INIT) else []
    image.initialisers += function_table(
        memory, base + tags.get(_DT_INIT_ARRAY, 0), tags.get(_DT_INIT_ARRAYSZ, 0)
    )
    image.finalisers = function_table(
        memory, base + tags.get(_DT_FINI_ARRAY, 0), tags.get(_DT_FINI_ARRAYSZ, 0)
    )
    image.finalisers.reverse()
    image.finalisers += [base + tags[_DT_FINI]] if tags.get(_DT_FINI) else []
    if not tags.get(_DT_INIT):
        _add_orphan_constructors(memory, image, content)


def _lines(library: SharedObject) -> list[tuple[int, Location | None]]:
    with contextlib.suppress(HvxError):
        if library.signature is not None:
            return [(library.code.address + offset, line) for offset, line in library.signature.lines]
    return debug_lines(library.content)


def _add_orphan_constructors(memory: Memory, image: Image, content: bytes) -> None:
    """clang lists constructors in .ctors for the SDK's start files to run, and a bare link has none."""
    tables = {
        section.name: function_table(memory, image.base + section.address, section.size)
        for section in _sections(content)
        if section.name in (b".ctors", b".dtors")
    }
    if any(tables.values()):
        image.initialisers += tables.get(b".ctors", [])[::-1]
        image.finalisers += tables.get(b".dtors", [])
        image.notes.append(
            f"{image.name} has .ctors or .dtors but no DT_INIT; they run here, but a loader that reads only "
            "program headers will miss them. Compile with -fuse-init-array."
        )


def _relocated(image: Image, kind: int, address: int, values: Sequence[int], symbol: int) -> int:
    if kind == _R_RELATIVE:
        return image.base
    if kind not in (_R_32, _R_32_PCREL, _R_GLOB_DAT, _R_JMP_SLOT):
        message = f"cannot open {image.name}: it has a dynamic relocation of type {kind}"
        raise HvxError(message, hint="Compile it with -fPIC.")
    if symbol >= len(values):
        raise damaged(image.name, "a relocation names no symbol")
    return values[symbol] - (address if kind == _R_32_PCREL else 0)
