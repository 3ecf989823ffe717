"""Puts a relocatable object file into guest memory, doing a linker's work for that one file."""

from __future__ import annotations

import io
import struct
from collections.abc import Callable
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from hvxdsl.asm.decode import DUPLEX_CLASSES, _decode_word
from hvxdsl.errors import HvxError
from hvxdsl.isa import Form, Operand
from hvxdsl.isa.instruction import PARSE_MASK, extender_word
from hvxdsl.sim import loader
from hvxdsl.sim.abi import WORD_MASK, signed
from hvxdsl.sim.loader import Image, Resolver, damaged
from hvxdsl.sim.memory import PAGE, Memory, round_up

_GOT = "_GLOBAL_OFFSET_TABLE_"
_SHF_SMALL_DATA = 0x1000_0000
_SHN_SMALL_COMMON = range(0xFF00, 0xFF05)
# `{ r28 = ##target }; { jumpr r28 }`, for an import that is out of a branch's reach.
_STUB = struct.Struct("<III")
_SET_R28, _JUMP_R28 = 0x7800C01C, 0x529CC000

# What each relocation type computes, and where it puts the result.
_BRANCH, _EXTENDER, _EXTENDED, _LOW, _HIGH, _FIELD = "branch", "extender", "extended", "low", "high", "field"
_TYPES: dict[int, tuple[str, str | int]] = {
    **dict.fromkeys((1, 2, 3, 14, 15, 36), ("branch", _BRANCH)),
    4: ("absolute", _LOW),
    5: ("absolute", _HIGH),
    6: ("absolute", 4),
    7: ("absolute", 2),
    8: ("absolute", 1),
    **dict.fromkeys((9, 10, 11, 12), ("small", _FIELD)),
    16: ("relative", _EXTENDER),
    17: ("absolute", _EXTENDER),
    **dict.fromkeys((18, 19, 20, 21, 22, 65), ("relative", _EXTENDED)),
    **dict.fromkeys(range(23, 31), ("absolute", _EXTENDED)),
    31: ("relative", 4),
    **{
        number: ("from table", place) for number, place in ((37, _LOW), (38, _HIGH), (39, 4), (66, _EXTENDER))
    },
    **dict.fromkeys((67, 68), ("from table", _EXTENDED)),
    **{
        number: ("table slot", place) for number, place in ((40, _LOW), (41, _HIGH), (42, 4), (69, _EXTENDER))
    },
    43: ("table slot", _FIELD),
    **dict.fromkeys((70, 71), ("table slot", _EXTENDED)),
}


def load_object(memory: Memory, image: Image, content: bytes, resolve: Resolver) -> None:
    try:
        _ObjectLoader(memory, image, content, resolve).load()
    except (ELFError, ConstructError, struct.error, ValueError, LookupError, OverflowError) as error:
        raise damaged(image.name, "its ELF tables cannot be read") from error


class _ObjectLoader:
    def __init__(self, memory: Memory, image: Image, content: bytes, resolve: Resolver) -> None:
        self._memory, self._image, self._content, self._resolve = memory, image, content, resolve
        self._sections: list[Any] = list(ELFFile(io.BytesIO(content)).iter_sections())
        tables = [section for section in self._sections if section["sh_type"] == "SHT_SYMTAB"]
        self._symbols: list[Any] = list(tables[0].iter_symbols()) if tables else []
        self._addresses: dict[int, int] = {}
        self._values: list[int] = []
        self._table = self._stubs = 0

    def load(self) -> None:
        image = self._image
        undefined = (s for s in self._symbols if s["st_shndx"] == "SHN_UNDEF" and s.name not in ("", _GOT))
        imports = loader.bind(
            image.name, ((s.name, s["st_info"]["bind"] == "STB_WEAK") for s in undefined), self._resolve
        )
        commons = self._lay_out()
        for index, symbol in enumerate(self._symbols):
            section, value = symbol["st_shndx"], symbol["st_value"]
            if section == "SHN_UNDEF":
                value = self._table if symbol.name == _GOT else imports.get(symbol.name, 0)
            else:
                value = commons.get(index) or self._addresses.get(section, 0) + value
                if symbol.name and symbol["st_info"]["type"] not in ("STT_FILE", "STT_SECTION"):
                    image.symbols[symbol.name] = value
                    if symbol["st_info"]["bind"] != "STB_LOCAL":
                        image.exports |= {symbol.name}
            self._values.append(value & WORD_MASK)
        self._fill_tables()
        for section in self._sections:
            if section["sh_type"] == "SHT_RELA" and section["sh_info"] in self._addresses:
                for offset, info, addend in struct.iter_unpack("<IIi", self._bytes(section)):
                    self._relocate(
                        self._addresses[section["sh_info"]] + offset, info & 0xFF, info >> 8, addend
                    )
        image.initialisers = self._functions(".ctors")[::-1] + self._functions(".init_array")
        image.finalisers = self._functions(".fini_array")[::-1] + self._functions(".dtors")

    def _bytes(self, section: Any) -> bytes:
        if section["sh_type"] == "SHT_NOBITS":
            return b""
        content = self._content[section["sh_offset"] :][: section["sh_size"]]
        if len(content) < section["sh_size"]:
            raise damaged(self._image.name, f"it ends inside {section.name}")
        return content

    def _lay_out(self) -> dict[int, int]:
        """Map the sections, and return the address of each common symbol."""
        # Each group is one buffer: (name, flags, members). Small data is one, so that gp reaches all of it.
        small: list[tuple[object, int, int, bytes]] = []
        groups = [("small data", SH_FLAGS.SHF_WRITE, small)]
        for index, section in enumerate(self._sections):
            flags = section["sh_flags"]
            if flags & SH_FLAGS.SHF_TLS:
                raise HvxError(f"cannot open {self._image.name}: thread-local storage is not modelled")
            if flags & SH_FLAGS.SHF_ALLOC:
                member = index, section["sh_size"], section["sh_addralign"], self._bytes(section)
                if flags & _SHF_SMALL_DATA or section.name.startswith((".sdata", ".sbss")):
                    small.append(member)
                else:
                    groups.append((section.name, flags, [member]))
        for index, symbol in enumerate(self._symbols):
            common = ("common", index), symbol["st_size"], symbol["st_value"], b""
            if symbol["st_shndx"] in _SHN_SMALL_COMMON:
                small.append(common)
            elif symbol["st_shndx"] == "SHN_COMMON":
                groups.append((symbol.name, SH_FLAGS.SHF_WRITE, [common]))
        count = len(self._symbols)
        groups.append(("offset table", 0, [("table", 4 * count, 4, b"")]))
        groups.append(("import stubs", SH_FLAGS.SHF_EXECINSTR, [("stubs", _STUB.size * count, 4, b"")]))
        # Code first and together, where branches reach, and with the first code at `base`.
        groups.sort(key=lambda group: not group[1] & SH_FLAGS.SHF_EXECINSTR)

        offsets: dict[Any, int] = {}
        spans: list[tuple[int, int]] = []
        end = 0
        for _, _, members in groups:
            start = end = round_up(end + PAGE, PAGE) if spans else 0
            for key, size, alignment, _ in members:
                offsets[key] = round_up(end, min(max(alignment, 1), 1 << 16))
                end = offsets[key] + size
            spans.append((start, end - start))
        base = self._image.base = self._memory.find_room(end, 1 << 16)
        for (name, flags, members), (start, size) in zip(groups, spans, strict=True):
            writable, executable = bool(flags & SH_FLAGS.SHF_WRITE), bool(flags & SH_FLAGS.SHF_EXECINSTR)
            loader.place(
                self._memory,
                self._image,
                name,
                base + start,
                b"",
                size,
                writable=writable,
                executable=executable,
            )
            if members is small:
                self._image.global_pointer = base + start
            for key, _, _, content in members:
                self._patch(base + offsets[key], content)
        self._table, self._stubs = base + offsets["table"], base + offsets["stubs"]
        self._addresses = {key: base + offset for key, offset in offsets.items() if isinstance(key, int)}
        return {key[1]: base + offset for key, offset in offsets.items() if isinstance(key, tuple)}

    def _patch(self, address: int, content: bytes) -> None:
        if content:
            loader.patch(self._memory, self._image, address, content)

    def _fill_tables(self) -> None:
        """Every symbol gets a slot in the offset table and a stub, whether it needs them or not."""
        self._patch(self._table, struct.pack(f"<{len(self._values)}I", *self._values))
        stubs = (
            _STUB.pack(extender_word(v) | 0x4000, _SET_R28 | (v & 0x3F) << 5, _JUMP_R28) for v in self._values
        )
        self._patch(self._stubs, b"".join(stubs))

    def _functions(self, prefix: str) -> list[int]:
        named = [
            (s.name == prefix, s.name, i) for i, s in enumerate(self._sections) if s.name.startswith(prefix)
        ]
        return [
            function
            for _, _, index in sorted(named)
            for function in loader.function_table(
                self._memory, self._addresses[index], self._sections[index]["sh_size"]
            )
        ]

    def _relocate(self, address: int, kind: int, symbol: int, addend: int) -> None:
        if kind == 0:
            return
        name = self._symbols[symbol].name
        if kind not in _TYPES:
            raise HvxError(
                f"cannot open {self._image.name}: relocation type {kind}, for {name!r}, is not modelled"
            )
        origin, place = _TYPES[kind]
        value = self._values[symbol]
        if origin == "branch" and self._symbols[symbol]["st_shndx"] == "SHN_UNDEF":
            value = self._stubs + _STUB.size * symbol
        elif origin == "table slot":
            value = 4 * symbol
        bases = {
            "branch": address,
            "relative": address,
            "small": self._image.global_pointer,
            "from table": self._table,
        }
        value = signed(value + addend - bases.get(origin, 0))
        if isinstance(place, int):
            self._patch(address, (value & WORD_MASK).to_bytes(4, "little")[:place])
            return
        word = int.from_bytes(self._memory.view(address, 4).tobytes(), "little")
        bits = _encode(word, place, value)
        if bits is None:
            raise HvxError(
                f"cannot open {self._image.name}: {name!r} is out of reach of an instruction that uses it"
            )
        self._patch(address, struct.pack("<I", word | bits))


def _form_of(word: int, extended: bool) -> Form:
    """The form of a word or, in a duplex, of its high half."""
    if word & PARSE_MASK:
        found = _decode_word(word & ~PARSE_MASK, None, extended)
    else:
        found = _decode_word(
            word >> 16 & 0x1FFF, DUPLEX_CLASSES[word >> 28 & 0xE | word >> 13 & 1][0], extended
        )
    if found is None:
        raise ValueError("a relocation applies to no instruction")
    return found[0]


def _encode(word: int, place: str, value: int) -> int | None:
    """The bits that put `value` into an instruction whose field is zero, or None if it does not fit."""
    if place == _EXTENDER:
        return extender_word(value)
    form = _form_of(word, place == _EXTENDED)
    wanted: Callable[[Operand], bool] = {
        _BRANCH: lambda operand: operand.pc_relative,
        _EXTENDED: lambda operand: operand.extendable,
    }.get(place, lambda operand: operand.file is None)
    operand = next(filter(wanted, form.operands), None)
    if operand is None:
        raise ValueError("a relocation does not suit its instruction")
    if place in (_BRANCH, _FIELD):
        return operand.scatter(value // operand.step) if operand.holds(value) else None
    bits = operand.scatter(
        {_EXTENDED: value & 0x3F, _LOW: value & 0xFFFF, _HIGH: value >> 16 & 0xFFFF}[place]
    )
    # Only a duplex's high half can be extended.
    return bits if word & PARSE_MASK else bits << 16
