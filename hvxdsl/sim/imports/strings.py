"""libc's memory and string functions. Every access is checked, as the guest's own are."""

from __future__ import annotations

from collections.abc import Callable
from functools import cmp_to_key

import numpy as np

from hvxdsl.sim.abi import WORD_MASK, signed
from hvxdsl.sim.imports.call import Import, ImportCall, load_word, store_word, stream, text_at


def _order(a: bytes, b: bytes) -> int:
    return (a > b) - (a < b)


def _move(call: ImportCall, target: int, source: int, size: int) -> int:
    content = call.array(source, np.uint8, size)
    call.array(target, np.uint8, size, write=True)[:] = content
    stream(call, source, size)
    stream(call, target, size, write=True)
    return size


def _memmove(call: ImportCall) -> int:
    target = call.u32()
    _move(call, target, call.u32(), call.u32())
    return target


def _memscpy(call: ImportCall) -> int:
    target, room, source, size = call.u32(), call.u32(), call.u32(), call.u32()
    return _move(call, target, source, min(room, size))


def _fill(call: ImportCall, target: int, value: int, size: int) -> int:
    call.array(target, np.uint8, size, write=True)[:] = value & 0xFF
    stream(call, target, size, write=True)
    return target


def _memset(call: ImportCall) -> int:
    return _fill(call, call.u32(), call.u32(), call.u32())


def _bzero(call: ImportCall) -> None:
    _fill(call, call.u32(), 0, call.u32())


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


def span(text: bytes, members: bytes, inside: bool) -> int:
    return next((index for index, byte in enumerate(text) if (byte in members) != inside), len(text))


def _strpbrk(call: ImportCall) -> int:
    address = call.u32()
    text = text_at(call, address)
    index = span(text, call.string(), False)
    return address + index if index < len(text) else 0


def next_token(call: ImportCall, place: int | None = None) -> int:
    """`strtok_r` or, given where to keep its position, `strtok`."""
    start, separators, place = call.u32(), call.string(), place or call.u32()
    start = start or load_word(call, place)
    text = text_at(call, start)
    first = span(text, separators, True)
    end = first + span(text[first:], separators, False)
    if end < len(text):
        call.machine.write(start + end, b"\0")
    store_word(call, place, start + min(end + 1, len(text)))
    return start + first if first < end else 0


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
    "strcoll": _compare(False, bytes),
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
    "strspn": lambda call: span(call.string(), call.string(), True),
    "strcspn": lambda call: span(call.string(), call.string(), False),
    "strpbrk": _strpbrk,
    "strtok_r": next_token,
    "qsort": _qsort,
    "bsearch": _bsearch,
}
