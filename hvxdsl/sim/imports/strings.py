"""libc's memory, string and conversion functions. Every access is checked, as the guest's own are."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cmp_to_key

import numpy as np

from hvxdsl.sim.abi import WORD_MASK, signed
from hvxdsl.sim.imports.call import Import, ImportCall, store_word, text_at

_DIGITS = b"0123456789abcdefghijklmnopqrstuvwxyz"
_FLOAT = re.compile(
    rb"\s*([+-]?(?:(0x(?:[0-9a-f]+\.?[0-9a-f]*|\.[0-9a-f]+)(?:p[+-]?\d+)?)"
    rb"|(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|inf(?:inity)?|nan))",
    re.IGNORECASE,
)


def _order(a: bytes, b: bytes) -> int:
    return (a > b) - (a < b)


def _memmove(call: ImportCall) -> int:
    target, source, size = call.u32(), call.u32(), call.u32()
    content = call.array(source, np.uint8, size)
    call.array(target, np.uint8, size, write=True)[:] = content
    return target


def _memscpy(call: ImportCall) -> int:
    target, room, source, size = call.u32(), call.u32(), call.u32(), call.u32()
    call.machine.write(target, call.machine.read(source, min(room, size)))
    return min(room, size)


def _memset(call: ImportCall) -> int:
    target, value, size = call.u32(), call.u32(), call.u32()
    call.array(target, np.uint8, size, write=True)[:] = value & 0xFF
    return target


def _bzero(call: ImportCall) -> None:
    call.array(call.u32(), np.uint8, call.u32(), write=True)[:] = 0


def _memcmp(call: ImportCall) -> int:
    a, b, size = call.u32(), call.u32(), call.u32()
    return _order(call.machine.read(a, size), call.machine.read(b, size))


def _found(address: int, index: int) -> int:
    return 0 if index < 0 else address + index


def _memchr(call: ImportCall) -> int:
    address, value, size = call.u32(), call.u32() & 0xFF, call.u32()
    index = len(text_at(call, address, size, bytes([value])))
    return address + index if index < size else 0


def _compare(limited: bool, fold: Callable[[bytes], bytes]) -> Import:
    def compare(call: ImportCall) -> int:
        a, b, limit = call.u32(), call.u32(), call.u32() if limited else 1 << 32
        return _order(fold(text_at(call, a, limit)), fold(text_at(call, b, limit)))

    return compare


def _copy(append: bool, return_end: bool = False) -> Import:
    def copy(call: ImportCall) -> int:
        target, text = call.u32(), call.string()
        call.machine.write(target + (len(text_at(call, target)) if append else 0), text + b"\0")
        return target + len(text) if return_end else target

    return copy


def _strncpy(call: ImportCall) -> int:
    target, source, size = call.u32(), call.u32(), call.u32()
    text = text_at(call, source, size)
    call.array(target, np.uint8, size, write=True)[:] = 0
    call.machine.write(target, text)
    return target


def _strncat(call: ImportCall) -> int:
    target, source, size = call.u32(), call.u32(), call.u32()
    call.machine.write(target + len(text_at(call, target)), text_at(call, source, size) + b"\0")
    return target


def _bounded_copy(append: bool) -> Import:
    def copy(call: ImportCall) -> int:
        target, text, size = call.u32(), call.string(), call.u32()
        used = len(text_at(call, target, size)) if append else 0
        if used < size:
            call.machine.write(target + used, text[: size - used - 1] + b"\0")
        return used + len(text)

    return copy


def _find_character(find: Callable[[bytes, int], int]) -> Import:
    def search(call: ImportCall) -> int:
        address = call.u32()
        return _found(address, find(text_at(call, address) + b"\0", call.u32() & 0xFF))

    return search


def _strstr(call: ImportCall) -> int:
    address = call.u32()
    return _found(address, text_at(call, address).find(call.string()))


def _span(text: bytes, members: bytes, inside: bool) -> int:
    return next((index for index, byte in enumerate(text) if (byte in members) != inside), len(text))


def _strpbrk(call: ImportCall) -> int:
    address = call.u32()
    text = text_at(call, address)
    index = _span(text, call.string(), False)
    return address + index if index < len(text) else 0


def next_token(call: ImportCall, place: int | None = None) -> int:
    """`strtok_r` or, given where to keep its position, `strtok`."""
    start, separators, place = call.u32(), call.string(), place or call.u32()
    start = start or int.from_bytes(call.machine.read(place, 4), "little")
    text = text_at(call, start)
    first = _span(text, separators, True)
    end = first + _span(text[first:], separators, False)
    if end < len(text):
        call.machine.write(start + end, b"\0")
    store_word(call, place, start + min(end + 1, len(text)))
    return start + first if first < end else 0


def parse_integer(text: bytes, base: int) -> tuple[bool, int, int]:
    """Whether it is negative, its magnitude, and the number of bytes that it takes."""
    body = text.lstrip().lower()
    negative = body.startswith(b"-")
    body = body[body.startswith((b"-", b"+")) :]
    if base in (0, 16) and re.match(rb"0x[0-9a-f]", body):
        base, body = 16, body[2:]
    base = base or (8 if body.startswith(b"0") else 10)
    length = _span(body, _DIGITS[:base], True) if 2 <= base <= len(_DIGITS) else 0
    if not length:
        return False, 0, 0
    # 65 digits overflow every type, in any base.
    return negative, int(body[:length].lstrip(b"0")[:65] or b"0", base), len(text) - len(body) + length


def _to_integer(bits: int, is_signed: bool, *, simple: bool = False) -> Import:
    def convert(call: ImportCall) -> int:
        address, end, base = (call.u32(), 0, 10) if simple else (call.u32(), call.u32(), call.i32())
        negative, magnitude, length = parse_integer(text_at(call, address), base)
        store_word(call, end, address + length)
        value, limit = -magnitude if negative else magnitude, 1 << bits - is_signed
        if is_signed:
            return min(max(value, -limit), limit - 1)
        return value if magnitude < limit else limit - 1

    return convert


def parse_float(text: bytes) -> tuple[float, int]:
    """The value, and the number of bytes that it takes."""
    match = _FLOAT.match(text)
    if match is None:
        return 0.0, 0
    try:
        return float.fromhex(match[1].decode()) if match[2] else float(match[1]), match.end()
    except OverflowError:
        return -np.inf if match[1].startswith(b"-") else np.inf, match.end()


def _to_float(result: Callable[[float], object], *, simple: bool = False) -> Import:
    def convert(call: ImportCall) -> object:
        address, end = call.u32(), 0 if simple else call.u32()
        value, length = parse_float(text_at(call, address))
        store_word(call, end, address + length)
        with np.errstate(over="ignore"):
            return result(value)

    return convert


def _character_test(pattern: bytes) -> Import:
    members = frozenset(code for code in range(128) if re.match(pattern, bytes([code])))
    return lambda call: int(call.i32() in members)


def _change_case(change: Callable[[bytes], bytes]) -> Import:
    return lambda call: change(bytes([code]))[0] if 0 <= (code := call.i32()) < 128 else code


def _qsort(call: ImportCall) -> None:
    base, count, size, compare = call.u32(), call.u32(), call.u32(), call.u32()
    items = call.array(base, np.uint8, count * size, write=True).reshape(count, size)

    def by_guest(a: int, b: int) -> int:
        return signed(call.machine.call(compare, base + a * size, base + b * size).value)

    if size:
        items[:] = items[sorted(range(count), key=cmp_to_key(by_guest))]


def _bsearch(call: ImportCall) -> int:
    key, base, count, size, compare = (call.u32() for _ in range(5))
    low, high = 0, count
    while low < high:
        middle = (low + high) // 2
        order = signed(call.machine.call(compare, key, base + middle * size & WORD_MASK).value)
        if order == 0:
            return base + middle * size
        low, high = (low, middle) if order < 0 else (middle + 1, high)
    return 0


IMPORTS: dict[str, Import] = {
    **dict.fromkeys(("memcpy", "memmove", "__hexagon_memcpy_likely_aligned_min32bytes_mult8bytes"), _memmove),
    **dict.fromkeys(("memscpy", "memsmove"), _memscpy),
    **dict.fromkeys(("memcmp", "bcmp"), _memcmp),
    "memset": _memset,
    "bzero": _bzero,
    "memchr": _memchr,
    "strlen": lambda call: len(call.string()),
    "strnlen": lambda call: len(text_at(call, call.u32(), call.u32())),
    "strcmp": _compare(False, bytes),
    "strncmp": _compare(True, bytes),
    "strcasecmp": _compare(False, bytes.lower),
    "strncasecmp": _compare(True, bytes.lower),
    "strcpy": _copy(False),
    "stpcpy": _copy(False, True),
    "strcat": _copy(True),
    "strncpy": _strncpy,
    "strncat": _strncat,
    "strlcpy": _bounded_copy(False),
    "strlcat": _bounded_copy(True),
    "strchr": _find_character(bytes.find),
    "strrchr": _find_character(bytes.rfind),
    "strstr": _strstr,
    "strspn": lambda call: _span(call.string(), call.string(), True),
    "strcspn": lambda call: _span(call.string(), call.string(), False),
    "strpbrk": _strpbrk,
    "strtok_r": next_token,
    **dict.fromkeys(("atoi", "atol"), _to_integer(32, True, simple=True)),
    "atoll": _to_integer(64, True, simple=True),
    "strtol": _to_integer(32, True),
    "strtoul": _to_integer(32, False),
    "strtoll": _to_integer(64, True),
    "strtoull": _to_integer(64, False),
    "atof": _to_float(np.float64, simple=True),
    "strtod": _to_float(np.float64),
    "strtof": _to_float(np.float32),
    # The SDK's headers turn the conversions into calls of these, whose further arguments are zero.
    "_Stoul": _to_integer(32, False),
    "_Stoull": _to_integer(64, False),
    "_Stod": _to_float(np.float64),
    "_Stof": _to_float(np.float32),
    "isalnum": _character_test(rb"[A-Za-z0-9]"),
    "isalpha": _character_test(rb"[A-Za-z]"),
    "isdigit": _character_test(rb"\d"),
    "isxdigit": _character_test(rb"[A-Fa-f0-9]"),
    "islower": _character_test(rb"[a-z]"),
    "isupper": _character_test(rb"[A-Z]"),
    "isspace": _character_test(rb"\s"),
    "isprint": _character_test(rb"[ -~]"),
    "tolower": _change_case(bytes.lower),
    "toupper": _change_case(bytes.upper),
    "qsort": _qsort,
    "bsearch": _bsearch,
}
