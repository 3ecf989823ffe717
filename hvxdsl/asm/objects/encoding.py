"""Integers as data."""

from __future__ import annotations

from hvxdsl.errors import HvxError


def fixed_width(value: int, size: int) -> bytes:
    """Signed or unsigned, whichever fits."""
    bits = 8 * size
    if not -(1 << bits - 1) <= value < 1 << bits:
        raise HvxError(f"{value} does not fit in {bits} bits: {-(1 << bits - 1)}..{(1 << bits) - 1}")
    return (value & (1 << bits) - 1).to_bytes(size, "little")


def _leb128(value: int, bits: int) -> bytes:
    count = max(1, -(-bits // 7))
    return bytes(value >> 7 * index & 0x7F | 0x80 * (index < count - 1) for index in range(count))


def uleb128(value: int) -> bytes:
    value &= (1 << 64) - 1
    return _leb128(value, value.bit_length())


def sleb128(value: int) -> bytes:
    return _leb128(value, max(value, ~value).bit_length() + 1)
