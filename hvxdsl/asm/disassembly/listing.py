"""The disassembler's names for an object's symbols and places, and its text for data."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from hvxdsl.asm.objects.objectfile import ObjectFile, ObjectSection, ObjectSymbol, Relocation
from hvxdsl.asm.objects.relocations import VARIANTS, data_relocation
from hvxdsl.asm.text.source import NAME
from hvxdsl.errors import HvxError
from hvxdsl.isa import Symbolic

_DATA_DIRECTIVES = {1: ".byte", 2: ".half", 4: ".word"}
_RUN = re.compile(rb"(\0{8,})|([ -~\t\n]{4,}\0)")
_BYTES_PER_LINE = 16


@dataclass(frozen=True)
class Text(Symbolic):
    """An expression as the listing shows it."""

    text: str

    def __str__(self) -> str:
        return self.text


def quoted(content: bytes) -> str:
    escapes = {ord('"'): '\\"', ord("\\"): "\\\\", ord("\n"): "\\n", ord("\t"): "\\t"}
    return (
        '"'
        + "".join(
            escapes.get(byte) or (chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}") for byte in content
        )
        + '"'
    )


def written(name: str) -> str:
    is_plain = re.fullmatch(NAME, name, re.ASCII) and name != "."
    return name if is_plain else quoted(name.encode("utf-8", "surrogateescape"))


def _plus(text: str, addend: int) -> str:
    return f"{text}{addend:+d}" if addend else text


class Names:
    def __init__(self, source: ObjectFile) -> None:
        self._numbers = {section: number for number, section in enumerate(source.sections)}
        self._taken = {".text", *(section.name for section in source.sections)}
        self._names: dict[ObjectSymbol, str] = {}
        self.labels: dict[ObjectSection, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
        self._local: dict[tuple[ObjectSection, int], str] = {}
        self.constants: dict[int, str] = {}
        # Global names come first, as only a local one may change to be unique.
        for symbol in sorted(source.symbols, key=lambda symbol: symbol.binding == "LOCAL"):
            if symbol.kind in ("SECTION", "FILE"):
                continue
            name = self._names[symbol] = self._unique(symbol.name or ".Lunnamed")
            if isinstance(symbol.section, ObjectSection) and 0 <= symbol.value <= len(symbol.section.content):
                self.labels[symbol.section][symbol.value].append(name)
                if symbol.binding == "LOCAL":
                    self._local.setdefault((symbol.section, symbol.value), name)

    def _unique(self, name: str) -> str:
        while name in self._taken:
            name = f"{name}.{len(self._taken)}"
        self._taken.add(name)
        return written(name)

    def of(self, symbol: ObjectSymbol) -> str:
        if symbol.kind == "SECTION" and isinstance(symbol.section, ObjectSection):
            return self.place(symbol.section, 0)
        return self._names.get(symbol) or written(symbol.name or ".Lunnamed")

    def place(self, section: ObjectSection, offset: int) -> str:
        """A local label, as a global one would leave a relocation."""
        if (section, offset) not in self._local:
            prefix = f"{self._numbers[section]}_" if self._numbers[section] else ""
            name = self._local[section, offset] = self._unique(f".L{prefix}{section.address + offset:x}")
            self.labels[section][offset].append(name)
        return self._local[section, offset]

    def target(self, relocation: Relocation, addend: int, variant: str | None, boundaries: Boundaries) -> str:
        symbol, suffix = relocation.symbol, f"@{variant}" if variant else ""
        if symbol is None:
            # It is set at the end, as it was in the source: a constant known here would leave no relocation.
            if addend not in self.constants:
                self.constants[addend] = self._unique(f".Lconstant{len(self.constants)}")
            return self.constants[addend] + suffix
        if symbol.kind == "SECTION" and isinstance(symbol.section, ObjectSection):
            starts = boundaries.get(symbol.section)
            if addend in (range(len(symbol.section.content) + 1) if starts is None else starts):
                return self.place(symbol.section, addend) + suffix
        return _plus(self.of(symbol) + suffix, addend)


# For each section of code, the offsets at which a label may stand.
Boundaries = dict[ObjectSection, set[int]]


def datum_form(kind: str) -> tuple[int, str | None] | None:
    """The size and variant of the data directive that leaves this relocation."""
    for size in _DATA_DIRECTIVES:
        for variant in (None, *VARIANTS):
            try:
                if data_relocation(size, variant, False) == kind:
                    return size, variant
            except HvxError:
                continue
    return None


def datum_line(size: int, text: str) -> str:
    return f"\t{_DATA_DIRECTIVES[size]} {text}"


def _byte_lines(content: bytes) -> Iterator[str]:
    for start in range(0, len(content), _BYTES_PER_LINE):
        yield "\t.byte " + ",".join(f"{byte:#04x}" for byte in content[start : start + _BYTES_PER_LINE])


def data_lines(content: bytes) -> Iterator[str]:
    if content and not content.strip(b"\0"):
        yield f"\t.space {len(content)}"
        return
    position = 0
    for match in _RUN.finditer(content):
        yield from _byte_lines(content[position : match.start()])
        yield f"\t.space {len(match[1])}" if match[1] else f"\t.string {quoted(match[2][:-1])}"
        position = match.end()
    yield from _byte_lines(content[position:])
