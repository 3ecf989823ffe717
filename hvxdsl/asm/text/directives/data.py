"""Directives that put bytes in a section."""

from __future__ import annotations

import struct
from collections.abc import Callable

from hvxdsl.asm.objects.encoding import fixed_width, sleb128, uleb128
from hvxdsl.asm.objects.expression import combine
from hvxdsl.asm.objects.section import MAX_SECTION_BYTES, check_section_size
from hvxdsl.asm.text.directives.base import Call, directive
from hvxdsl.asm.text.directives.symbols import power_of_two
from hvxdsl.asm.text.reader import Reader
from hvxdsl.asm.text.scope import Scope
from hvxdsl.asm.text.syntax import Node, String
from hvxdsl.errors import HvxError
from hvxdsl.isa import Value

INTEGER_SIZES = {
    **dict.fromkeys((".byte", ".dc.b"), 1),
    **dict.fromkeys((".half", ".hword", ".short", ".2byte", ".value", ".dc.w"), 2),
    **dict.fromkeys((".word", ".long", ".int", ".4byte", ".dc.l", ".dc.a"), 4),
    **dict.fromkeys((".quad", ".8byte"), 8),
}
_FILL_SIZES = {"w": 2, "l": 4}


class Data:
    def __init__(self, scope: Scope, reader: Reader) -> None:
        self._scope, self._reader = scope, reader

    def _later(self, value: Value, render: Callable[[int], bytes]) -> None:
        """Add the bytes now if their value is known, or else when layout gives it."""
        if isinstance(value, int):
            self._scope.section.add_bytes(render(value))
        else:
            self._scope.section.add_computed(value, render, self._scope.where)

    @directive(*INTEGER_SIZES)
    def integers(self, call: Call) -> None:
        size, section = INTEGER_SIZES[call.name], self._scope.section
        for index in range(len(call)):
            value = call.value(index)
            if isinstance(value, int):
                section.add_bytes(fixed_width(value, size))
            else:
                section.add_datum(value, size, self._scope.where)

    @directive(".octa")
    def octa(self, call: Call) -> None:
        for index in range(len(call)):
            node = call.node(index)
            self._scope.section.add_bytes(
                fixed_width(node if isinstance(node, int) else call.constant(index), 16)
            )

    @directive(".uleb128", ".sleb128")
    def leb128(self, call: Call) -> None:
        for index in range(len(call)):
            self._later(call.value(index), uleb128 if call.name == ".uleb128" else sleb128)

    @directive(".float", ".single", ".double")
    def floats(self, call: Call) -> None:
        for word in call.rest.split(",") if call.rest else ():
            text = "".join(word.lower().split())
            try:
                number = float.fromhex(text) if "0x" in text else float(text)
                content = struct.pack("<d" if call.name == ".double" else "<f", number)
            except (ValueError, OverflowError):
                raise HvxError(f"`{word.strip()[:40]}` is no number that {call.name} can hold") from None
            if "nan" in text:
                # llvm-mc sets every bit of the payload.
                content = b"\xff" * (len(content) - 1) + (b"\xff" if text[0] == "-" else b"\x7f")
            self._scope.section.add_bytes(content)

    @directive(".ascii", ".asciz", ".string")
    def strings(self, call: Call) -> None:
        end = b"" if call.name == ".ascii" else b"\0"
        for index, words in enumerate(call.arguments):
            joined: list[Node] = words if len(words) > 1 and not end else [call.string(index)]
            for word in joined:
                if not isinstance(word, String):
                    raise HvxError(f"{call.name} takes strings in double quotes")
                self._scope.section.add_bytes(word.content + end)

    def _repeated(self, call: Call, count: Value, pattern: bytes) -> None:
        name = self._scope.section.name

        def render(times: int) -> bytes:
            if times < 0:
                raise HvxError(f"{call.name} would go back {-times * len(pattern)} bytes")
            check_section_size(name, times * len(pattern))
            return pattern * times

        self._later(count, render)

    @directive(".space", ".skip", ".zero")
    def space(self, call: Call) -> None:
        self._repeated(call, call.expect(1, 2).value(0), fixed_width(call.constant(1, default=0), 1))

    @directive(".fill")
    def fill(self, call: Call) -> None:
        size = call.expect(1, 3).within(1, "size", 0, 8, default=1)
        # As in GNU as, only the low four bytes come from the value.
        value = call.constant(2, default=0)
        pattern = fixed_width(value, min(size, 4)).ljust(size, b"\0") if size else b""
        self._repeated(call, call.value(0), pattern)

    @directive(".org")
    def org(self, call: Call) -> None:
        scope = self._scope
        target = call.expect(1, 2).value(0)
        place = combine("+", scope.section.symbol, target) if isinstance(target, int) else target
        gap = combine("-", place, scope.unit.here(scope.section))
        self._repeated(call, gap, fixed_width(call.constant(1, default=0), 1))

    @directive(".align", ".balign", ".balignw", ".balignl", ".p2align", ".p2alignw", ".p2alignl")
    def align(self, call: Call) -> None:
        call.expect(1, 3)
        if call.name.startswith(".p2"):
            boundary = 1 << call.within(0, "power", 0, MAX_SECTION_BYTES.bit_length() - 1)
        else:
            boundary = power_of_two(call, 0, "alignment", 1) or 1
        fill = fixed_width(call.constant(1), _FILL_SIZES.get(call.name[-1], 1)) if call.has(1) else None
        limit = call.within(2, "longest gap", 1, 0xFFFF_FFFF) if call.has(2) else 0
        self._scope.section.align(boundary, self._scope.where, fill, limit)

    @directive(".falign")
    def fetch_align(self, call: Call) -> None:
        """llvm-mc does nothing for it."""
        call.expect(0, 1)

    @directive(".incbin")
    def include_bytes(self, call: Call) -> None:
        content = self._reader.read(self._reader.find(call.expect(1, 3).string(0).text))
        start = call.within(1, "offset", 0, len(content), default=0)
        count = call.within(2, "length", 0, len(content) - start, default=len(content) - start)
        self._scope.section.add_bytes(content[start : start + count])
