"""Directives that choose the section."""

from __future__ import annotations

import re

from hvxdsl.asm.objects.section import (
    SHF_ALLOC,
    SHF_EXECINSTR,
    SHF_GROUP,
    SHF_LINK_ORDER,
    SHF_MERGE,
    SHF_STRINGS,
    SHF_TLS,
    SHF_WRITE,
    SHT_NOBITS,
    SHT_NOTE,
    SHT_PROGBITS,
    Section,
)
from hvxdsl.asm.text.directives.base import Call, directive
from hvxdsl.asm.text.scope import Scope
from hvxdsl.asm.text.source import STRING
from hvxdsl.asm.text.syntax import Name, String, Tag, unquote
from hvxdsl.errors import HvxError

FLAG_LETTERS = {
    "a": SHF_ALLOC,
    "w": SHF_WRITE,
    "x": SHF_EXECINSTR,
    "M": SHF_MERGE,
    "S": SHF_STRINGS,
    "T": SHF_TLS,
    "G": SHF_GROUP,
    "o": SHF_LINK_ORDER,
    "R": 0x20_0000,
    "s": 0x1000_0000,
    "e": 0x8000_0000,
}
SECTION_TYPES = {
    "progbits": SHT_PROGBITS,
    "note": SHT_NOTE,
    "nobits": SHT_NOBITS,
    "init_array": 14,
    "fini_array": 15,
    "preinit_array": 16,
}
_DATA, _CODE = SHF_ALLOC | SHF_WRITE, SHF_ALLOC | SHF_EXECINSTR
# The type and flags that a name implies, alone or before a further dot.
_IMPLIED = {
    ".text": (SHT_PROGBITS, _CODE),
    ".rodata": (SHT_PROGBITS, SHF_ALLOC),
    ".data": (SHT_PROGBITS, _DATA),
    ".bss": (SHT_NOBITS, _DATA),
    ".tdata": (SHT_PROGBITS, _DATA | SHF_TLS),
    ".tbss": (SHT_NOBITS, _DATA | SHF_TLS),
    **{f".{name}": (SECTION_TYPES[name], _DATA) for name in ("init_array", "fini_array", "preinit_array")},
}
_IMPLIED_EXACTLY = {
    ".init": _CODE,
    ".fini": _CODE,
    ".rodata1": SHF_ALLOC,
    ".data1": _DATA,
    ".eh_frame": SHF_ALLOC,
}
_SECTION_NAME = re.compile(rf'({STRING}|[^\s,"]+)\s*(?:,(.*))?', re.DOTALL)
_SUBSECTIONS = 8192


def _implied(name: str) -> tuple[int, int]:
    if name.startswith(".note"):
        return SHT_NOTE, 0
    default = SHT_PROGBITS, _IMPLIED_EXACTLY.get(name, 0)
    return _IMPLIED.get("." + name[1:].partition(".")[0], default) if name.startswith(".") else default


class Sections:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        # By name, group, linked symbol and unique number.
        self._known: dict[tuple[object, ...], Section] = {(".text", None, None, None): scope.section}
        self._current = self._previous = scope.section, 0
        self._stack: list[tuple[tuple[Section, int], tuple[Section, int]]] = []

    def get(self, name: str, kind: int | None = None, flags: int = 0, entry_size: int = 0) -> Section:
        """The plain section of this name, made if need be."""
        key = name, None, None, None
        if key not in self._known:
            implied_kind, implied_flags = _implied(name)
            section = Section(name, kind or implied_kind, flags | implied_flags, entry_size)
            self._known[key] = self._scope.add_section(section)
        return self._known[key]

    def _enter(self, section: Section, subsection: int = 0) -> None:
        self._previous, self._current = self._current, (section, subsection)
        self._scope.section = section
        section.enter(subsection)

    @staticmethod
    def _subsection(call: Call) -> int:
        return call.expect(0, 1).within(0, "number", -_SUBSECTIONS, _SUBSECTIONS, default=0) % (
            _SUBSECTIONS + 1
        )

    @directive(".text", ".data", ".bss", ".rodata", ".tdata", ".tbss")
    def standard(self, call: Call) -> None:
        self._enter(self.get(call.name), self._subsection(call))

    @directive(".subsection")
    def subsection(self, call: Call) -> None:
        self._enter(self._scope.section, self._subsection(call))

    @directive(".previous")
    def previous(self, call: Call) -> None:
        call.expect(0)
        self._enter(*self._previous)

    @directive(".popsection")
    def pop(self, call: Call) -> None:
        call.expect(0)
        if not self._stack:
            raise HvxError(".popsection has no .pushsection")
        current, previous = self._stack.pop()
        self._enter(*current)
        self._previous = previous

    @directive(".section", ".pushsection")
    def section(self, call: Call) -> None:
        # A name may hold what no expression can, as .note.GNU-stack does.
        match = _SECTION_NAME.fullmatch(call.rest)
        name = match and (unquote(match[1]).text if match[1][0] == '"' else match[1])
        if not match or not name or "\0" in name:
            raise HvxError(f'{call.name} needs a name, and then perhaps `,"flags",@type`')
        options = Call(
            call.name,
            call.name.ljust(len(call.text.rstrip()) - len(match[2] or "")) + (match[2] or ""),
            self._scope,
        )
        section = self._described(name, options)
        if call.name == ".pushsection":
            self._stack.append((self._current, self._previous))
        self._enter(section)

    def _described(self, name: str, call: Call) -> Section:
        kind, flags = _implied(name)
        given = _flags(call.string(0).text) if call.has(0) else 0
        kind = _kind(call) if call.has(1) else kind
        index = 2
        entry_size, linked, group, is_comdat, unique = 0, None, None, False, None
        if given & SHF_MERGE:
            entry_size = call.within(index, "entry size", 1, 0xFFFF_FFFF)
            index += 1
        if given & SHF_LINK_ORDER:
            linked = None if call.node(index) == 0 else self._scope.symbol(call.symbol_name(index))
            index += 1
        if given & SHF_GROUP:
            group = self._scope.symbol(call.symbol_name(index))
            is_comdat = call.has(index + 1) and call.node(index + 1) == Name("comdat")
            index += 1 + is_comdat
        if call.has(index) and call.node(index) == Name("unique"):
            unique = call.constant(index + 1)
            index += 2
        call.expect(0, index)
        key = name, group, linked, unique
        if key not in self._known:
            section = Section(name, kind, flags | given, entry_size)
            section.group, section.linked = (group, is_comdat) if group else None, linked
            self._known[key] = self._scope.add_section(section)
        section = self._known[key]
        if (given or call.has(1)) and (section.kind, section.flags) != (kind, flags | given):
            raise HvxError(f"{name} was begun with another type or other flags")
        return section


def _flags(letters: str) -> int:
    for letter in letters:
        if letter not in FLAG_LETTERS:
            raise HvxError(f"{letter!r} is no section flag: they are {''.join(FLAG_LETTERS)}")
    return sum({FLAG_LETTERS[letter] for letter in letters})


def _kind(call: Call) -> int:
    node = call.node(1)
    if isinstance(node, Tag | String) and node.text in SECTION_TYPES:
        return SECTION_TYPES[node.text]
    if isinstance(node, Tag) and re.fullmatch(r"0x[0-9a-f]{1,8}|[1-9][0-9]{0,8}", node.text):
        return int(node.text, 0)
    raise HvxError(f"a section's type must be one of {', '.join(f'@{name}' for name in SECTION_TYPES)}")
