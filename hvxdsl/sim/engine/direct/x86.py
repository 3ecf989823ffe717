"""Encodes the few x86-64 instructions that the direct tier uses."""

from __future__ import annotations

import struct
from functools import lru_cache
from typing import NamedTuple

RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI, R8, R9, R10, R11, R12, R13, R14, R15 = range(16)
# Condition codes. The lowest bit negates one.
BELOW, NOT_BELOW, EQUAL, NOT_EQUAL, NOT_ABOVE, ABOVE = range(2, 8)
LESS, NOT_LESS, NOT_GREATER, GREATER = range(12, 16)
JUMP, CALL, RETURN, COMPARE_EAX, NO_OPERATION = b"\xe9", b"\xe8", b"\xc3", b"\x3d", b"\x90"
JUMP_BYTES = 5

_ARITHMETIC = {"add": 0, "or": 1, "and": 4, "sub": 5, "xor": 6, "cmp": 7}
_SHIFTS = {"rol": 0, "shl": 4, "lshr": 5, "ashr": 7}
_SHIFT_PREFIXES = {"shl": 1, "ashr": 2, "lshr": 3}
_COUNTS = {"ctpop": b"\x0f\xb8", "cttz": b"\x0f\xbc", "ctlz": b"\x0f\xbd"}
_NO_INDEX = RSP


class Address(NamedTuple):
    """`base + offset + (index << scale)`."""

    base: int
    offset: int = 0
    indexed_by: int = _NO_INDEX
    scale: int = 0


# A register's number, or memory.
Place = int | Address


def immediate(number: int, size: int = 4) -> bytes:
    return (number & (1 << 8 * size) - 1).to_bytes(size, "little")


def fits(number: int, bits: int) -> bool:
    """As a signed number."""
    return -(1 << bits - 1) <= number < 1 << bits - 1


def _operands(register: int, place: Place) -> tuple[int, bytes]:
    """The three bits that extend register numbers, and the bytes from ModRM on."""
    extension, middle = register >> 3 << 2, (register & 7) << 3
    if isinstance(place, int):
        return extension | place >> 3, bytes([0xC0 | middle | place & 7])
    base, offset, index, scale = place
    if not offset and base & 7 != RBP:
        mode, displacement = 0, b""
    elif fits(offset, 8):
        mode, displacement = 0x40, struct.pack("b", offset)
    else:
        mode, displacement = 0x80, struct.pack("<i", offset)
    if index == _NO_INDEX and base & 7 != RSP:
        head = [mode | middle | base & 7]
    else:
        head = [mode | middle | RSP, scale << 6 | (index & 7) << 3 | base & 7]
    return extension | index >> 3 << 1 | base >> 3, bytes(head) + displacement


@lru_cache(maxsize=1 << 14)
def encode(opcode: bytes, register: int, place: Place, size: int = 4) -> bytes:
    """`size` is the operation's, in bytes, except that 1 stands for any use of a byte register."""
    extension, tail = _operands(register, place)
    extension |= (size == 8) << 3
    # Without the prefix, byte registers 4 to 7 would be the second bytes of registers 0 to 3.
    has_prefix = extension or (size == 1 and (register >= RSP or (isinstance(place, int) and place >= RSP)))
    return b"\x66" * (size == 2) + (bytes([0x40 | extension]) if has_prefix else b"") + opcode + tail


def _encode_vex(
    page: int, prefix: int, opcode: int, register: int, place: Place, third: int, size: int
) -> bytes:
    extension, tail = _operands(register, place)
    details = (size == 8) << 7 | (~third & 15) << 3 | prefix
    return bytes([0xC4, (~extension & 7) << 5 | page, details, opcode]) + tail


def load(register: int, place: Place, size: int = 4) -> bytes:
    """Zero-extends."""
    if size < 4:
        return encode(b"\x0f\xb6", register, place, 1) if size == 1 else encode(b"\x0f\xb7", register, place)
    return encode(b"\x8b", register, place, size)


def load_signed(register: int, place: Place, source_size: int, size: int) -> bytes:
    opcode = {1: b"\x0f\xbe", 2: b"\x0f\xbf", 4: b"\x63"}[source_size]
    return encode(opcode, register, place, 1 if source_size == 1 and size == 4 else size)


def load_constant(register: int, number: int) -> bytes:
    """Leaves the flags alone. `number` is unsigned."""
    wide = number >> 32 != 0
    prefix = bytes([0x40 | wide << 3 | register >> 3]) if wide or register >= R8 else b""
    return prefix + bytes([0xB8 | register & 7]) + immediate(number, 8 if wide else 4)


def load_address(register: int, address: Address, size: int = 4) -> bytes:
    return encode(b"\x8d", register, address, size)


def point_at(register: int) -> bytes:
    """To be followed by a distance, as a jump is. The register is one of the first eight."""
    return b"\x48\x8d" + bytes([register << 3 | RBP])


def store(place: Place, register: int, size: int = 4) -> bytes:
    return encode(b"\x88" if size == 1 else b"\x89", register, place, size)


def store_constant(place: Place, number: int, size: int = 4) -> bytes:
    return encode(b"\xc6" if size == 1 else b"\xc7", 0, place, size) + immediate(number, min(size, 4))


def operate(name: str, register: int, place: Place, size: int = 4) -> bytes:
    """`register = register <name> place`."""
    opcode = b"\x0f\xaf" if name == "mul" else bytes([_ARITHMETIC[name] << 3 | 3])
    return encode(opcode, register, place, size)


def operate_on(name: str, place: Place, register: int, size: int = 4) -> bytes:
    """`place = place <name> register`."""
    return encode(bytes([_ARITHMETIC[name] << 3 | 1]), register, place, size)


def operate_constant(name: str, place: Place, number: int, size: int = 4) -> bytes:
    """`number` is signed."""
    if name in _SHIFTS:
        return encode(b"\xc1", _SHIFTS[name], place, size) + immediate(number, 1)
    opcode, length = (b"\x83", 1) if fits(number, 8) else (b"\x81", 4)
    return encode(opcode, _ARITHMETIC[name], place, size) + immediate(number, length)


def multiply_constant(register: int, place: Place, number: int, size: int = 4) -> bytes:
    opcode, length = (b"\x6b", 1) if fits(number, 8) else (b"\x69", 4)
    return encode(opcode, register, place, size) + immediate(number, length)


def shift(name: str, register: int, place: Place, count_register: int, size: int = 4) -> bytes:
    return _encode_vex(2, _SHIFT_PREFIXES[name], 0xF7, register, place, count_register, size)


def rotate_right(register: int, place: Place, count: int, size: int = 4) -> bytes:
    return _encode_vex(3, 3, 0xF0, register, place, 0, size) + immediate(count, 1)


def count_bits(name: str, register: int, place: Place, size: int) -> bytes:
    return b"\xf3" + encode(_COUNTS[name], register, place, size)


def swap_bytes(register: int) -> bytes:
    return b"\x41" * (register >= R8) + bytes([0x0F, 0xC8 | register & 7])


def negate(register: int, size: int = 4) -> bytes:
    return encode(b"\xf6" if size == 1 else b"\xf7", 3, register, size)


def set_bit(register: int, index: int) -> bytes:
    return encode(b"\x0f\xba", 5, register, 8) + immediate(index, 1)


def test(place: Place, register: int, size: int = 4) -> bytes:
    return encode(b"\x85", register, place, size)


def test_constant(place: Place, mask: int) -> bytes:
    if mask < 0x100:
        return encode(b"\xf6", 0, place, 1) + immediate(mask, 1)
    return encode(b"\xf7", 0, place) + immediate(mask)


def set_if(condition: int, register: int) -> bytes:
    """Changes the low byte alone."""
    return encode(bytes([0x0F, 0x90 | condition]), 0, register, 1)


def move_if(condition: int, register: int, place: Place, size: int) -> bytes:
    return encode(bytes([0x0F, 0x40 | condition]), register, place, size)


def jump_if(condition: int) -> bytes:
    """To be followed by a distance of four bytes, as JUMP and CALL are."""
    return bytes([0x0F, 0x80 | condition])


def jump_through(place: Place) -> bytes:
    return encode(b"\xff", 4, place)


def call_through(place: Place) -> bytes:
    return encode(b"\xff", 2, place)


def push(register: int) -> bytes:
    return b"\x41" * (register >= R8) + bytes([0x50 | register & 7])


def pop(register: int) -> bytes:
    return b"\x41" * (register >= R8) + bytes([0x58 | register & 7])
