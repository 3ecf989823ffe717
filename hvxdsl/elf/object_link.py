"""Links one object into a shared library.

The code segment holds the code, the constants and a stub for each imported function. The writable segment
holds the imports' words, the rest of the global offset table, and the data. Addresses here count from the
start of the code.
"""

from __future__ import annotations

import re
import struct

from hvxdsl.asm.diagnostics import Diagnostics
from hvxdsl.asm.objects.encoding import fixed_width
from hvxdsl.asm.objects.objectfile import (
    SHN_ABS,
    SHN_UNDEF,
    ObjectFile,
    ObjectSection,
    ObjectSymbol,
    Relocation,
)
from hvxdsl.asm.objects.section import (
    SHF_ALLOC,
    SHF_EXECINSTR,
    SHF_TLS,
    SHF_WRITE,
    SHT_NOBITS,
    SHT_NOTE,
    SHT_PROGBITS,
    check_section_size,
)
from hvxdsl.elf.shared_writer import PAGE, Data, import_slots_offset, write_shared
from hvxdsl.errors import HvxError
from hvxdsl.isa import Instruction, table
from hvxdsl.isa.instruction import PARSE_DUPLEX, PARSE_MASK, extender_word

_TABLE_SYMBOL = "_GLOBAL_OFFSET_TABLE_"
_STUB_BYTES = 16
_STUB_REGISTER = 28  # The ABI leaves it to the code between a caller and its callee.
_THREAD_LOCAL = re.compile(r"TPREL|GD_|LD_|IE_")
_PLAIN_KINDS = (SHT_PROGBITS, SHT_NOBITS, SHT_NOTE)
_USE_LLD = "Only a full linker can place them: write a .o, and link it with ld.lld."
_USE_PIC = "Use add(pc,##symbol@PCREL) or symbol@GOT, or compile with -fPIC."


def _stub(distance: int) -> bytes:
    forms = table().forms
    steps = (
        Instruction(forms["C4_addipc"], (_STUB_REGISTER, distance), True),
        Instruction(forms["L2_loadri_io"], (_STUB_REGISTER, _STUB_REGISTER, 0)),
        Instruction(forms["J2_jumpr"], (_STUB_REGISTER,)),
    )
    return b"".join(step.encode() for step in steps)


def _is_import(symbol: ObjectSymbol | None) -> bool:
    return symbol is not None and symbol.section == SHN_UNDEF and symbol.name != _TABLE_SYMBOL


def _is_written(section: ObjectSection) -> bool:
    """By the program, or by the loader, which must then find it in the writable segment."""
    holds_addresses = any(each.kind == "32" and each.symbol for each in section.relocations)
    return not section.flags & SHF_EXECINSTR and bool(section.flags & SHF_WRITE or holds_addresses)


def field_bits(relocation: Relocation, word: int, value: int) -> int:
    kind, operand = relocation.kind, relocation.operand
    if kind.endswith(("32_6_X", "B32_PCREL_X")):
        return extender_word(value)
    assert operand is not None
    if kind.endswith("_X"):
        return operand.scatter(value & 0x3F) << 16 * (word & PARSE_MASK == PARSE_DUPLEX)
    if kind.endswith(("LO16", "HI16")):
        return operand.scatter(value >> 16 * kind.endswith("HI16"))
    if not operand.holds(value):
        raise HvxError(f"the linked value is {value}, but must be {operand.minimum}..{operand.maximum}")
    return operand.scatter(value // operand.step)


class _Linker:
    def __init__(self, source: ObjectFile) -> None:
        self._source = source
        self._diagnostics = Diagnostics()
        self._image = bytearray()
        self._starts: dict[ObjectSection | ObjectSymbol, int] = {}
        self._pointers: list[tuple[int, str | None, int]] = []
        # Nothing in the library would register its unwind tables.
        self._sections = [
            section
            for section in source.sections
            if section.flags & SHF_ALLOC and section.name != ".eh_frame"
        ]
        relocations = [each for section in self._sections for each in section.relocations]
        imported = [each for each in relocations if _is_import(each.symbol)]
        self._imports = list(dict.fromkeys(each.symbol.name for each in imported if each.symbol))
        called = dict.fromkeys(each.symbol.name for each in imported if each.symbol and _is_branch(each))

        written = [section for section in self._sections if _is_written(section)]
        for section in self._sections:
            if section not in written:
                self._place(section, section.content, section.alignment)
        self._image += bytes(-len(self._image) % 4)
        self._stubs = {name: len(self._image) + _STUB_BYTES * index for index, name in enumerate(called)}
        self._table = import_slots_offset(len(self._image) + _STUB_BYTES * len(called))
        for name, address in self._stubs.items():
            self._image += _stub(self._table + 4 * self._imports.index(name) - address)
        self._code_bytes = len(self._image)

        self._data_start = self._table + 4 * max(len(self._imports), 1)
        self._image += bytes(self._data_start - len(self._image))
        own = dict.fromkeys(
            _slot_key(each) for each in relocations if _uses_slot(each) and not _is_import(each.symbol)
        )
        self._slots = {key: self._data_start + 4 * index for index, key in enumerate(own)}
        self._image += bytes(4 * len(own))
        for section in written:
            if section.kind != SHT_NOBITS:
                self._place(section, section.content, section.alignment)
        self._data_end = len(self._image)
        for section in written:
            if section.kind == SHT_NOBITS:
                self._place(section, section.content, section.alignment)
        for symbol in source.symbols:
            if isinstance(symbol.section, int) and symbol.section not in (SHN_UNDEF, SHN_ABS):
                check_section_size(symbol.name, symbol.size)
                self._place(symbol, bytes(symbol.size), symbol.value)

    def _place(self, owner: ObjectSection | ObjectSymbol, content: bytes, alignment: int) -> None:
        if alignment > PAGE:
            raise HvxError(
                f"{owner.name} is aligned to {alignment} bytes, but a library can give at most {PAGE}"
            )
        if (
            isinstance(owner, ObjectSection)
            and content
            and (owner.flags & SHF_TLS or owner.kind not in _PLAIN_KINDS)
        ):
            raise HvxError(f"{owner.name} holds thread-local data or constructors", hint=_USE_LLD)
        self._image += bytes(-len(self._image) % alignment)
        self._starts[owner] = len(self._image)
        check_section_size("the library", len(self._image) + len(content))
        self._image += content

    def _address(self, symbol: ObjectSymbol) -> int:
        if symbol.name == _TABLE_SYMBOL and symbol.section == SHN_UNDEF:
            return self._table
        if symbol in self._starts:
            return self._starts[symbol]
        if isinstance(symbol.section, int) or symbol.section not in self._starts:
            raise HvxError(
                f"{symbol.name} is not in this library, so its distance is unknown",
                hint=f"Use {symbol.name}@GOT.",
            )
        return self._starts[symbol.section] + symbol.value

    def _value(self, relocation: Relocation, place: int) -> int:
        kind, symbol, addend = relocation.kind, relocation.symbol, relocation.addend
        if _THREAD_LOCAL.search(kind) or kind.startswith("GPREL"):
            raise HvxError(
                f"R_HEX_{kind} needs small data or thread-local data",
                hint=_USE_LLD,
            )
        if symbol is None or symbol.section == SHN_ABS:
            if "PCREL" in kind or "GOT" in kind:
                raise HvxError(
                    "a library cannot reach a fixed address by its distance", hint="Load it into a register."
                )
            return addend + (symbol.value if symbol else 0)
        if _uses_slot(relocation):
            if _is_import(symbol):
                return 4 * self._imports.index(symbol.name) + addend
            return self._slots[_slot_key(relocation)] - self._table + addend - _slot_key(relocation)[1]
        if kind.startswith("GOTREL"):
            return self._address(symbol) + addend - self._table
        if "PCREL" in kind:
            is_stub = _is_import(symbol) and _is_branch(relocation)
            return (self._stubs[symbol.name] if is_stub else self._address(symbol)) + addend - place
        if kind != "32" or place < self._table:
            name = f"a label in {symbol.name}" if symbol.kind == "SECTION" else symbol.name
            raise HvxError(f"the address of {name} is not known until the library is loaded", hint=_USE_PIC)
        self._pointers.append(
            (place, symbol.name, addend)
            if _is_import(symbol)
            else (place, None, self._address(symbol) + addend)
        )
        return 0

    def _apply(self, relocation: Relocation, place: int) -> None:
        value = self._value(relocation, place)
        if relocation.operand is None:
            size = {"8": 1, "16": 2}.get(relocation.kind.rpartition("_")[2], 4)
            self._image[place : place + size] = fixed_width(value, size)
        else:
            (word,) = struct.unpack_from("<I", self._image, place)
            struct.pack_into("<I", self._image, place, word | field_bits(relocation, word, value))

    def link(self, soname: str) -> bytes:
        for section in self._sections:
            for relocation in section.relocations:
                try:
                    self._apply(relocation, self._starts[section] + relocation.offset)
                except HvxError as error:
                    self._diagnostics.error(relocation.where, error)
        self._diagnostics.raise_errors()
        self._pointers += [
            (place, None, self._address(key[0]) + key[1]) for key, place in self._slots.items() if key[0]
        ]
        functions, variables = {}, {}
        for symbol in self._source.symbols:
            is_placed = symbol in self._starts or symbol.section in self._starts
            if symbol.binding != "LOCAL" and symbol.visibility in ("DEFAULT", "PROTECTED") and is_placed:
                is_code = isinstance(symbol.section, ObjectSection) and symbol.section.flags & SHF_EXECINSTR
                if is_code and symbol.kind != "OBJECT":
                    functions[symbol.name] = self._address(symbol)
                else:
                    variables[symbol.name] = self._address(symbol), symbol.size
        content = bytes(self._image[self._data_start : self._data_end])
        data = Data(content, len(self._image) - self._data_end, self._pointers, variables)
        code, arch = bytes(self._image[: self._code_bytes]), self._source.target.arch
        return write_shared(code, functions, soname=soname, arch=arch, imports=self._imports, data=data)


def _is_branch(relocation: Relocation) -> bool:
    return relocation.operand is not None and relocation.operand.pc_relative


def _uses_slot(relocation: Relocation) -> bool:
    return relocation.kind.startswith("GOT_")


def _slot_key(relocation: Relocation) -> tuple[ObjectSymbol | None, int]:
    """A local symbol arrives as its section and an offset, and both together name the slot."""
    is_section = relocation.symbol is not None and relocation.symbol.kind == "SECTION"
    return relocation.symbol, relocation.addend if is_section else 0


def link_shared(source: ObjectFile, soname: str) -> bytes:
    """Global symbols are exported, and undefined ones imported."""
    return _Linker(source).link(soname)
