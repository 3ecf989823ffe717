"""<ctype.h> in the C locale, as functions and as the tables that the SDK's macros index."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable

from hvxdsl.sim.imports.call import Import
from hvxdsl.sim.imports.variables import Variables

_PUNCTUATION, _CONTROL = rb"[!-/:-@\[-`{-~]", rb"[\0-\x1f\x7f]"
_CLASSES = {
    "alnum": rb"[A-Za-z0-9]",
    "alpha": rb"[A-Za-z]",
    "ascii": rb"[\0-\x7f]",
    "blank": rb"[ \t]",
    "cntrl": _CONTROL,
    "digit": rb"\d",
    "graph": rb"[!-~]",
    "lower": rb"[a-z]",
    "print": rb"[ -~]",
    "punct": _PUNCTUATION,
    "space": rb"\s",
    "upper": rb"[A-Z]",
    "xdigit": rb"[A-Fa-f0-9]",
}
# The characters that have each bit in the SDK's table.
_BITS = {
    0x001: _CLASSES["xdigit"],
    0x002: _CLASSES["upper"],
    0x004: rb" ",
    0x008: _PUNCTUATION,
    0x010: _CLASSES["lower"],
    0x020: _CLASSES["digit"],
    0x040: rb"[\t-\r]",
    0x080: _CONTROL,
    0x400: rb"\t",
}


def _has(pattern: bytes, code: int) -> bool:
    return 0 <= code < 128 and re.match(pattern, bytes([code])) is not None


def _lower(code: int) -> int:
    return code + 32 * _has(_CLASSES["upper"], code)


def _upper(code: int) -> int:
    return code - 32 * _has(_CLASSES["lower"], code)


def _test(pattern: bytes) -> Import:
    return lambda call: int(_has(pattern, call.i32()))


def _table(variables: Variables, name: str, entry: Callable[[int], int]) -> Import:
    """An array of shorts that starts at index -1, for EOF."""
    content = b""

    def address(_: object) -> int:
        nonlocal content
        content = content or struct.pack("<257h", *map(entry, range(-1, 256)))
        return variables.address(name, content) + 2

    return address


def imports(variables: Variables) -> dict[str, Import]:
    def bits(code: int) -> int:
        return sum(bit for bit, pattern in _BITS.items() if _has(pattern, code))

    return {
        **{f"is{name}": _test(pattern) for name, pattern in _CLASSES.items()},
        "tolower": lambda call: _lower(call.i32()),
        "toupper": lambda call: _upper(call.i32()),
        "_Getpctype": _table(variables, "the table of character classes", bits),
        "_Getptolower": _table(variables, "the table of tolower", _lower),
        "_Getptoupper": _table(variables, "the table of toupper", _upper),
    }
