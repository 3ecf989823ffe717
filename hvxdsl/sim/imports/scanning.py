"""sscanf."""

from __future__ import annotations

import re

import numpy as np

from hvxdsl.sim.faults import SimulationError
from hvxdsl.sim.imports.call import ImportCall
from hvxdsl.sim.imports.strings import parse_float, parse_integer

_DIRECTIVE = re.compile(rb"%(\*?)(\d{0,9})(hh|h|ll|l|j|z|t|L)?(\[\^?\]?[^\]]*\]|.?)|\s+|.", re.DOTALL)
_BASES = {b"d": 10, b"u": 10, b"i": 0, b"o": 8, b"x": 16, b"X": 16, b"p": 16}
_INTEGER_BYTES = {b"hh": 1, b"h": 2, b"ll": 8, b"j": 8}
_END_OF_INPUT = -1


def _members(scan_set: bytes) -> set[int]:
    listed = scan_set[1:-1].removeprefix(b"^")
    spans = re.findall(rb"(.)(?:-(.))?", listed, re.DOTALL)
    members = {code for first, last in spans for code in range(first[0], (last or first)[0] + 1)}
    return set(range(256)) - members if scan_set.startswith(b"[^") else members


def _integer(value: int, length: bytes | None) -> bytes:
    size = _INTEGER_BYTES.get(length or b"", 4)
    return (value % (1 << 8 * size)).to_bytes(size, "little")


def _convert(field: bytes, kind: bytes, length: bytes | None) -> tuple[bytes, int]:
    """What to store, and how much of the field that takes."""
    if kind in _BASES:
        negative, magnitude, used = parse_integer(field, _BASES[kind])
        return _integer(-magnitude if negative else magnitude, length), used
    if kind and kind in b"aefgAEFG":
        value, used = parse_float(field)
        with np.errstate(over="ignore"):
            return np.array(value, "<f8" if length else "<f4").tobytes(), used
    if kind == b"c":
        return field, len(field)
    if kind != b"s" and not kind.endswith(b"]"):
        raise SimulationError("unsupported", f"the conversion %{kind.decode('latin-1')} is not modelled")
    members = _members(b"[^ \t-\r]" if kind == b"s" else kind)
    used = next((index for index, code in enumerate(field) if code not in members), len(field))
    return field[:used] + b"\0", used


def sscanf(call: ImportCall) -> int:
    text, template = call.string(), call.string()
    targets, rest, stored = call.variadic(), text, 0
    for directive in _DIRECTIVE.finditer(template):
        skip, width, length, kind = directive.groups()
        if kind == b"n":
            if not skip:
                call.machine.write(targets.u32(), _integer(len(text) - len(rest), length))
            continue
        if directive[0].isspace() or not (kind is None or kind.startswith((b"c", b"["))):
            rest = rest.lstrip()
        if directive[0].isspace():
            continue
        if not rest:
            return stored or _END_OF_INPUT
        if kind is None or kind == b"%":
            content, used = None, int(rest[:1] == directive[0][-1:])
        else:
            content, used = _convert(rest[: int(width or (kind == b"c") or len(rest))], kind, length)
        if not used:
            break
        if content is not None and not skip:
            call.machine.write(targets.u32(), content)
            stored += 1
        rest = rest[used:]
    return stored
