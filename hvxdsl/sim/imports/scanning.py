"""Numbers from text: `strtol` and its kin, and `sscanf`."""

from __future__ import annotations

import re
from functools import partial

import numpy as np

from hvxdsl.sim.faults import SimulationError
from hvxdsl.sim.imports.call import Import, ImportCall, arguments_at, store_word, text_at
from hvxdsl.sim.imports.mathematics import DOUBLE, SINGLE, Precision
from hvxdsl.sim.imports.strings import span
from hvxdsl.sim.imports.variables import ERANGE, Variables

_DIGITS = b"0123456789abcdefghijklmnopqrstuvwxyz"
_FLOAT = re.compile(
    rb"\s*([+-]?(?:(0x(?:[0-9a-f]+\.?[0-9a-f]*|\.[0-9a-f]+)(?:p[+-]?\d+)?)"
    rb"|(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf(?:inity)?|nan))",
    re.IGNORECASE,
)
_DIRECTIVE = re.compile(rb"%(\*?)(\d{0,9})(hh|h|ll|l|j|z|t|L)?(\[\^?\]?[^\]]*\]|.?)|\s+|.", re.DOTALL)
_BASES = {b"d": 10, b"u": 10, b"i": 0, b"o": 8, b"x": 16, b"X": 16, b"p": 16}
_INTEGER_BYTES = {b"hh": 1, b"h": 2, b"ll": 8, b"j": 8}
_END_OF_INPUT = -1


def _parse_integer(text: bytes, base: int) -> tuple[bool, int, int]:
    """Whether it is negative, its magnitude, and the number of bytes that it takes."""
    body = text.lstrip().lower()
    negative = body.startswith(b"-")
    body = body[body.startswith((b"-", b"+")) :]
    if base in (0, 16) and re.match(rb"0x[0-9a-f]", body):
        base, body = 16, body[2:]
    base = base or (8 if body.startswith(b"0") else 10)
    length = span(body, _DIGITS[:base], True) if 2 <= base <= len(_DIGITS) else 0
    if not length:
        return False, 0, 0
    # 65 digits overflow every type, in any base.
    return negative, int(body[:length].lstrip(b"0")[:65] or b"0", base), len(text) - len(body) + length


def _to_integer(variables: Variables, bits: int, is_signed: bool, *, simple: bool = False) -> Import:
    def convert(call: ImportCall) -> int:
        address, end, base = (call.u32(), 0, 10) if simple else (call.u32(), call.u32(), call.i32())
        negative, magnitude, length = _parse_integer(text_at(call, address), base)
        store_word(call, end, address + length)
        value, limit = -magnitude if negative else magnitude, 1 << bits - is_signed
        if not (-limit <= value < limit if is_signed else magnitude < limit):
            variables.set_errno(ERANGE)
        if is_signed:
            return min(max(value, -limit), limit - 1)
        return value if magnitude < limit else limit - 1

    return convert


def _parse_float(text: bytes) -> tuple[float, int]:
    """The value, and the number of bytes that it takes."""
    match = _FLOAT.match(text)
    if match is None:
        return 0.0, 0
    try:
        return float.fromhex(match[1].decode()) if match[2] else float(match[1]), match.end()
    except OverflowError:
        return -np.inf if match[1].startswith(b"-") else np.inf, match.end()


def _to_float(variables: Variables, precision: Precision, *, simple: bool = False) -> Import:
    def convert(call: ImportCall) -> object:
        address, end = call.u32(), 0 if simple else call.u32()
        text = text_at(call, address)
        value, length = _parse_float(text)
        store_word(call, end, address + length)
        result = precision.round(value)
        if np.isinf(result) and b"inf" not in text[:length].lower():
            variables.set_errno(ERANGE)
        return result

    return convert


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
        negative, magnitude, used = _parse_integer(field, _BASES[kind])
        return _integer(-magnitude if negative else magnitude, length), used
    if kind and kind in b"aefgAEFG":
        value, used = _parse_float(field)
        with np.errstate(over="ignore"):
            return np.array(value, "<f8" if length else "<f4").tobytes(), used
    if kind == b"c":
        return field, len(field)
    if kind != b"s" and not kind.endswith(b"]"):
        raise SimulationError("unsupported", f"the conversion %{kind.decode('latin-1')} is not modelled")
    members = _members(b"[^ \t-\r]" if kind == b"s" else kind)
    used = next((index for index, code in enumerate(field) if code not in members), len(field))
    return field[:used] + b"\0", used


def _scan(call: ImportCall, takes_list: bool) -> int:
    text, template = call.string(), call.string()
    targets = arguments_at(call, call.u32()) if takes_list else call.variadic()
    rest, stored = text, 0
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


def imports(variables: Variables) -> dict[str, Import]:
    to_integer, to_float = partial(_to_integer, variables), partial(_to_float, variables)
    # The SDK's headers turn the conversions into calls of the names with an underscore.
    return {
        "sscanf": lambda call: _scan(call, takes_list=False),
        "vsscanf": lambda call: _scan(call, takes_list=True),
        **dict.fromkeys(("atoi", "atol"), to_integer(32, True, simple=True)),
        "atoll": to_integer(64, True, simple=True),
        "strtol": to_integer(32, True),
        **dict.fromkeys(("strtoul", "_Stoul"), to_integer(32, False)),
        **dict.fromkeys(("strtoll", "_Stoll"), to_integer(64, True)),
        **dict.fromkeys(("strtoull", "_Stoull"), to_integer(64, False)),
        "atof": to_float(DOUBLE, simple=True),
        **dict.fromkeys(("strtod", "strtold", "_Stod", "_Stold"), to_float(DOUBLE)),
        **dict.fromkeys(("strtof", "_Stof"), to_float(SINGLE)),
    }
