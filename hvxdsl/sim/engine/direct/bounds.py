"""The checks of guest addresses, as `Emitter._inside` makes them for the other tiers."""

from __future__ import annotations

from typing import NamedTuple

from hvxdsl.sim import memory
from hvxdsl.sim.engine.direct import x86
from hvxdsl.sim.engine.direct.registers import MEMORY, PINNED, home
from hvxdsl.sim.engine.direct.x86 import Address

_ROW_SCALE = 3


class Span(NamedTuple):
    """Bytes at fixed offsets from a register, which must be a multiple of `alignment`."""

    base_slot: int
    start: int
    end: int
    alignment: int
    is_written: bool

    def joined(self, other: Span) -> Span:
        return Span(
            self.base_slot,
            min(self.start, other.start),
            max(self.end, other.end),
            max(self.alignment, other.alignment),
            self.is_written or other.is_written,
        )


def _row(register: int, is_written: bool) -> tuple[Address, Address]:
    """The first address and the length of the buffer on the page that `register` numbers."""
    table = memory.WRITE_BOUNDS if is_written else memory.READ_BOUNDS
    return Address(MEMORY, table, register, _ROW_SCALE), Address(MEMORY, table + 4, register, _ROW_SCALE)


def _page(register: int, address: int, size: int) -> bytes:
    """A misaligned address gives one of the empty rows beyond the pages."""
    low_bits = size.bit_length() - 1
    start = x86.rotate_right(register, address, low_bits) if low_bits else x86.load(register, address)
    return start + x86.operate_constant("lshr", register, memory.PAGE_BITS - low_bits)


def _overrun(spare: int, row: int, size: int, is_written: bool) -> bytes:
    """From the address in `spare`. The flags then say ABOVE if it passes the end."""
    first, length = _row(row, is_written)
    code = x86.operate("sub", spare, first) + x86.operate_constant("add", spare, size, 8)
    return code + x86.load(row, length) + x86.operate("cmp", spare, row, 8)


def check_page(address: int, size: int, is_written: bool, row: int) -> bytes:
    """Ends with the opcode of a jump, which is taken if the access is bad. It overwrites `row`."""
    test = x86.operate_constant("cmp", _row(row, is_written)[1], 0)
    return _page(row, address, size) + test + x86.jump_if(x86.EQUAL)


def check_exactly(address: int, size: int, is_written: bool, row: int, spare: int) -> bytes:
    """Likewise, for buffers that need not fill their pages."""
    code = _page(row, address, size) + x86.load(spare, address) + _overrun(spare, row, size, is_written)
    return code + x86.jump_if(x86.ABOVE)


def check_span(span: Span) -> list[bytes]:
    """Pieces that each end with the opcode of a jump. If none is taken, base plus offset does not wrap."""
    base = PINNED.get(span.base_slot, x86.RAX)
    code = b"" if span.base_slot in PINNED else x86.load(base, home(span.base_slot))
    pieces = []
    if span.alignment > 1:
        pieces.append(code + x86.test_constant(base, span.alignment - 1) + x86.jump_if(x86.NOT_EQUAL))
        code = b""
    # A sum that wraps downwards is above every buffer, and one that carries indexes an empty row.
    code += x86.load_address(x86.RAX, Address(base, span.start), 4 if span.start < 0 else 8)
    code += x86.load(x86.RCX, x86.RAX, 8) + x86.operate_constant("lshr", x86.RCX, memory.PAGE_BITS, 8)
    code += _overrun(x86.RAX, x86.RCX, span.end - span.start, span.is_written)
    return [*pieces, code + x86.jump_if(x86.ABOVE)]
