"""Directives that define and describe symbols, and those that describe the object."""

from __future__ import annotations

from hvxdsl.asm.objects.encoding import fixed_width, uleb128
from hvxdsl.asm.objects.expression import Symbol
from hvxdsl.asm.objects.objectfile import SHN_COMMON
from hvxdsl.asm.objects.section import (
    MAX_SECTION_BYTES,
    SHF_ALLOC,
    SHF_MERGE,
    SHF_STRINGS,
    SHF_WRITE,
    SHT_NOBITS,
)
from hvxdsl.asm.text.directives.base import Call, directive
from hvxdsl.asm.text.directives.sections import Sections
from hvxdsl.asm.text.scope import Scope
from hvxdsl.asm.text.syntax import Name, String, Tag
from hvxdsl.errors import HvxError

SYMBOL_TYPES = {
    "notype": "NOTYPE",
    "object": "OBJECT",
    "common": "OBJECT",
    "gnu_unique_object": "OBJECT",
    "function": "FUNC",
    "func": "FUNC",
    "gnu_indirect_function": "GNU_IFUNC",
    "gnu_ifunc": "GNU_IFUNC",
    "tls_object": "TLS",
    "tls": "TLS",
}
_RANKS = ("NOTYPE", "OBJECT", "FUNC", "GNU_IFUNC", "TLS", "SECTION")  # Of two types, the later stays.
_BINDINGS = {".globl": "GLOBAL", ".global": "GLOBAL", ".weak": "WEAK", ".local": "LOCAL"}
_ATTRIBUTES = ("arch", "hvx_arch", "hvx_ieeefp", "hvx_qfloat", "zreg", "audio", "cabac")
_FIRST_ATTRIBUTE = 4
_SHT_HEXAGON_ATTRIBUTES = 0x7000_0003
_SHN_HEXAGON_SCOMMON = 0xFF00
_SMALL_DATA_BYTES = 8


def power_of_two(call: Call, index: int, what: str, default: int) -> int:
    value = call.within(index, what, 0, MAX_SECTION_BYTES, default)
    if value & value - 1:
        raise HvxError(f"the {what} of {call.name} is {value}, but must be a power of 2")
    return value


class Symbols:
    def __init__(self, scope: Scope, sections: Sections) -> None:
        self._scope, self._sections = scope, sections
        self._attributes: dict[int, int] = {}
        self._has_comment = False
        self._weakly_referenced: list[Symbol] = []

    def _symbol(self, call: Call, index: int = 0) -> Symbol:
        symbol = self._scope.symbol(call.symbol_name(index))
        self._scope.unit.use(symbol, self._scope.where)
        return symbol

    @directive(*_BINDINGS, ".hidden", ".protected", ".internal")
    def attribute_of_symbols(self, call: Call) -> None:
        binding = _BINDINGS.get(call.name)
        for index in range(len(call)):
            symbol = self._symbol(call, index)
            if symbol.temporary:
                raise HvxError(f"{symbol} is private to this file, as its name begins with .L")
            if binding is None:
                symbol.visibility = call.name[1:].upper()
            elif symbol.binding in (None, binding) or binding == "WEAK":
                symbol.binding = binding
            else:
                raise HvxError(f"{symbol} is already {symbol.binding.lower()}")

    @directive(".extern")
    def extern(self, call: Call) -> None:
        """Every undefined symbol is external anyway."""

    @directive(".type")
    def type(self, call: Call) -> None:
        words = [word for argument in call.arguments for word in argument]
        name = words[0] if words else None
        if isinstance(name, Name) and name.variant:
            words = [Name(name.text), Tag(name.variant), *words[1:]]
        if (
            len(words) != 2
            or not isinstance(words[0], Name | String)
            or not isinstance(words[1], Name | String | Tag)
        ):
            raise HvxError(".type needs a name and a type, as in `.type f,@function`")
        text = words[1].text.lower().removeprefix("stt_")
        if text not in SYMBOL_TYPES:
            raise HvxError(
                f"{text} is no symbol type", hint="Use @function, @object, @tls_object or @notype."
            )
        symbol = self._scope.symbol(words[0].text)
        self._scope.unit.use(symbol, self._scope.where)
        symbol.kind = max(symbol.kind, SYMBOL_TYPES[text], key=_RANKS.index)
        if text == "gnu_unique_object":
            symbol.binding = "GNU_UNIQUE"

    @directive(".size")
    def size(self, call: Call) -> None:
        self._scope.symbol(call.expect(2).symbol_name(0)).size = self._scope.value(call.node(1))

    @directive(".set", ".equ", ".equiv")
    def set(self, call: Call) -> None:
        self._scope.assign(call.expect(2).symbol_name(0), call.node(1), once=call.name == ".equiv")

    @directive(".weakref")
    def weak_reference(self, call: Call) -> None:
        alias = self._scope.symbol(call.expect(2).symbol_name(0))
        if alias.is_defined:
            raise HvxError(f"{alias} is already defined")
        alias.value = self._symbol(call, 1)
        alias.temporary = True
        self._weakly_referenced.append(alias.value)

    @directive(".comm", ".common", ".lcomm", ".lcommon")
    def common(self, call: Call) -> None:
        symbol = self._symbol(call.expect(2, 4))
        size = call.within(1, "size", 0, 0xFFFF_FFFF)
        alignment = power_of_two(call, 2, "alignment", 1) or 1
        access = power_of_two(call, 3, "access size", 0)
        is_small = 0 < access <= _SMALL_DATA_BYTES and size <= _SMALL_DATA_BYTES
        if symbol.is_defined or (symbol.common and (symbol.common[0], symbol.size) != (alignment, size)):
            raise HvxError(f"{symbol} is already defined")
        symbol.binding = "LOCAL" if call.name.startswith(".l") else symbol.binding or "GLOBAL"
        symbol.kind, symbol.size = "OBJECT", size
        if symbol.binding != "LOCAL":
            symbol.common = alignment, _SHN_HEXAGON_SCOMMON + access.bit_length() if is_small else SHN_COMMON
            return
        name = f".sbss.{access}" if is_small and size else ".bss"
        section = self._sections.get(name, SHT_NOBITS, SHF_ALLOC | SHF_WRITE)
        section.align(alignment, self._scope.where)
        self._scope.unit.bind(symbol, section, self._scope.where)
        section.add_bytes(b"\0", size)

    @directive(".ident")
    def ident(self, call: Call) -> None:
        content = call.expect(1).string(0).content
        section = self._sections.get(".comment", flags=SHF_MERGE | SHF_STRINGS, entry_size=1)
        section.add_bytes(bytes(not self._has_comment) + content + b"\0")
        self._has_comment = True

    @directive(".addrsig", ".addrsig_sym")
    def address_significance(self, call: Call) -> None:
        unit = self._scope.unit
        unit.significant = unit.significant or []
        if call.name == ".addrsig_sym":
            unit.significant.append(self._scope.symbol(call.expect(1).symbol_name(0)))

    @directive(".attribute")
    def attribute(self, call: Call) -> None:
        node = call.expect(2).node(0)
        name = node.text.removeprefix("Tag_") if isinstance(node, Name) else None
        tag = (
            _FIRST_ATTRIBUTE + _ATTRIBUTES.index(name)
            if name in _ATTRIBUTES
            else call.within(0, "tag", 0, 0xFFFF)
        )
        self._attributes[tag] = call.within(1, "value", 0, 0xFFFF_FFFF)

    @directive(".error", ".err", ".warning", ".print")
    def message(self, call: Call) -> None:
        text = call.expect(0, 1).string(0).text if call.has(0) else f"{call.name} was reached"
        if call.name.startswith(".err"):
            raise HvxError(text)
        self._scope.unit.diagnostics.warn(self._scope.where, text)

    def finish(self) -> None:
        for symbol in self._weakly_referenced:
            if not (symbol.is_defined or symbol.referenced or symbol.binding):
                symbol.binding = "WEAK"
        if self._attributes:
            values = b"".join(uleb128(tag) + uleb128(value) for tag, value in self._attributes.items())
            vendor = b"hexagon\0\1" + fixed_width(5 + len(values), 4) + values
            section = self._sections.get(".hexagon.attributes", _SHT_HEXAGON_ATTRIBUTES)
            section.add_bytes(b"A" + fixed_width(4 + len(vendor), 4) + vendor)
