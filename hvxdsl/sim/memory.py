"""The guest's 32-bit address space: buffers between unmapped guards, with bounds exact to the byte.

One host reservation holds the data, a shadow that marks each byte the guest has written, and the page
table. Generated code looks up an access's first page and compares it with the bounds stored there, so no
guest address, however wild, reaches host memory outside the reservation.
"""

from __future__ import annotations

import bisect
import mmap
import sys
from collections import deque
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from hvxdsl.errors import HvxError
from hvxdsl.sim.faults import SimulationError
from hvxdsl.sim.poison import Poison

PAGE_BITS = 12
PAGE = 1 << PAGE_BITS
ADDRESS_SPACE = 1 << 32
# Each table holds (first address, length) as two u32 per page. Generated code rotates a scalar's address to
# index it, so that a misaligned one lands in the rows beyond the pages, which stay empty.
WIDEST_SCALAR = 8
_TABLE_BYTES = (ADDRESS_SPACE >> PAGE_BITS) * 8 * WIDEST_SCALAR
# A third table has a byte for each page: the logarithm of the size of VTCM's page there, or 0.
_VTCM_TABLE_BYTES = ADDRESS_SPACE >> PAGE_BITS
_DATA = 2 * _TABLE_BYTES + _VTCM_TABLE_BYTES
# Offsets from guest address 0. The tables come before it, within reach of a 32-bit displacement.
VTCM_PAGES, READ_BOUNDS, WRITE_BOUNDS, WRITTEN = -_DATA, -2 * _TABLE_BYTES, -_TABLE_BYTES, ADDRESS_SPACE

_FIRST_ALLOCATED = 0x2000_0000
_LAST_ALLOCATED = 0xF000_0000
# Wide enough that an index which is wrong by many rows still lands in no other buffer.
GUARD = 1 << 20
_NULL_PAGES = 1 << 16
_REMEMBERED_FREES = 4096
_MAP_NORESERVE = 0x4000 if sys.platform == "linux" else 0


def reserve(size: int) -> mmap.mmap:
    """Zeroed host memory that costs nothing until it is touched."""
    try:
        return mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
    except (OSError, AttributeError) as error:
        raise HvxError(
            f"the simulator cannot reserve {size >> 20} MiB of address space: {error}",
            hint="It needs a 64-bit Linux or macOS process without a low `ulimit -v`.",
        ) from None


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


@dataclass(eq=False)
class Buffer:
    """Guest memory. The host's writes through `bytes` are unchecked, and do not count as written."""

    name: str
    address: int
    size: int
    writable: bool
    bytes: NDArray[np.uint8] = field(repr=False)
    _written: NDArray[np.uint8] = field(repr=False)
    executable: bool = False
    is_stack: bool = False

    @property
    def end(self) -> int:
        return self.address + self.size

    def unwritten(self) -> NDArray[np.bool_]:
        """For each byte, whether the guest has yet to store to it."""
        return np.logical_not(self._written)

    def forget_writes(self) -> None:
        self._written[:] = 0


def _pages(buffer: Buffer) -> slice:
    return slice(buffer.address >> PAGE_BITS, round_up(buffer.end, PAGE) >> PAGE_BITS)


class Memory:
    def __init__(self) -> None:
        self._mapping = reserve(_DATA + 2 * ADDRESS_SPACE)
        whole = np.frombuffer(self._mapping, np.uint8)
        self._host = whole[_DATA:]
        self.host_address: int = self._host.ctypes.data
        self._read_bounds, self._write_bounds = (
            whole[_VTCM_TABLE_BYTES:_DATA].view(np.uint32).reshape(2, -1, 2)
        )
        self._vtcm_pages = whole[:_VTCM_TABLE_BYTES]
        self.poison = Poison()
        self._starts: list[int] = []
        self._buffers: list[Buffer] = []
        self._cursor = _FIRST_ALLOCATED
        self._freed: deque[Buffer] = deque(maxlen=_REMEMBERED_FREES)

    def find_room(self, size: int, alignment: int = PAGE, guard: int = GUARD) -> int:
        """A free range with a guard on each side. Freed ranges come last, so a stale pointer faults."""
        for start in (self._cursor, _FIRST_ALLOCATED):
            address = round_up(start + guard, alignment)
            while address + size + guard <= _LAST_ALLOCATED:
                end = round_up(address + size, PAGE)
                obstacles = self._overlapping(address - guard, end + guard)
                if not obstacles:
                    self._cursor = end
                    return address
                address = round_up(round_up(obstacles[-1].end + 1, PAGE) + guard, alignment)
        raise HvxError(f"no room for {size} more bytes in the DSP's 32-bit address space")

    def allocate(
        self, size: int, name: str, *, writable: bool = True, offset: int = 0, guard: int = GUARD
    ) -> Buffer:
        if size < 0 or offset < 0:
            raise HvxError(f"buffer {name!r} cannot have size {size} and offset {offset}")
        return self.map(self.find_room(size + offset, guard=guard) + offset, size, name, writable=writable)

    def allocate_vtcm(self, size: int, name: str, page: int | None = None) -> Buffer:
        """In pages of a power of two, by default one. It is aligned to its size, as callers count on."""
        whole = max(1 << (size - 1).bit_length(), PAGE)
        buffer = self.map(self.find_room(size, max(whole, 1 << 16)), size, name, writable=True)
        self._vtcm_pages[_pages(buffer)] = ((page or whole) - 1).bit_length()
        return buffer

    def map(self, address: int, size: int, name: str, *, writable: bool, executable: bool = False) -> Buffer:
        end = address + size
        if end > _LAST_ALLOCATED:
            raise HvxError(f"{name} does not fit in the address space: it would end at {end:#x}")
        if overlapped := self._overlapping(address, end):
            raise HvxError(f"{name} at {address:#x} overlaps {overlapped[0].name}")
        written = self._host[WRITTEN + address : WRITTEN + end]
        buffer = Buffer(name, address, size, writable, self._host[address:end], written, executable)
        index = bisect.bisect_right(self._starts, address)
        self._starts.insert(index, address)
        self._buffers.insert(index, buffer)
        self._publish(buffer)
        return buffer

    def is_vtcm(self, address: int) -> bool:
        return bool(self._vtcm_pages[address >> PAGE_BITS])

    def require_mapped(self, buffer: Buffer) -> int:
        """Its place in the order of addresses."""
        index = bisect.bisect_right(self._starts, buffer.address) - 1
        if index < 0 or self._buffers[index] is not buffer:
            raise HvxError(f"buffer {buffer.name!r} is already freed, or belongs to another machine")
        return index

    def free(self, buffer: Buffer) -> None:
        index = self.require_mapped(buffer)
        del self._starts[index], self._buffers[index]
        self._freed.appendleft(buffer)
        self._vtcm_pages[_pages(buffer)] = 0
        self._publish(buffer)
        for base in (0, WRITTEN):
            self._zero(base + buffer.address, base + buffer.end)

    def detach_buffers(self) -> None:
        """Buffers outlive their machine, and must not keep its address space."""
        for buffer in (*self._buffers, *self._freed):
            buffer.bytes = buffer._written = np.zeros(0, np.uint8)

    def resize(self, buffer: Buffer, size: int) -> None:
        """Move the end of a buffer that has its pages to itself."""
        end = buffer.address + size
        if end > _LAST_ALLOCATED or any(o is not buffer for o in self._overlapping(buffer.address, end)):
            raise HvxError(f"{buffer.name} has no room to grow to {size} bytes")
        lost = slice(end >> PAGE_BITS, buffer.end >> PAGE_BITS)
        self._read_bounds[lost] = self._write_bounds[lost] = 0
        self._zero(end, buffer.end)
        buffer.size, buffer.bytes = size, self._host[buffer.address : end]
        buffer._written = self._host[WRITTEN + buffer.address : WRITTEN + end]
        self._publish(buffer)

    def _zero(self, start: int, end: int) -> None:
        first, last = round_up(start, mmap.PAGESIZE), end - end % mmap.PAGESIZE
        if sys.platform == "linux" and first < last:
            self._mapping.madvise(mmap.MADV_DONTNEED, _DATA + first, last - first)
            self._host[start:first] = self._host[last:end] = 0
        else:
            self._host[start:end] = 0

    def _publish(self, buffer: Buffer) -> None:
        """Bring the page table up to date where `buffer` lies or lay."""
        first, last = buffer.address >> PAGE_BITS, round_up(buffer.end, PAGE) >> PAGE_BITS
        self._read_bounds[first:last] = self._write_bounds[first:last] = 0
        neighbours = self._overlapping(first << PAGE_BITS, last << PAGE_BITS)
        for table, members in (
            (self._read_bounds, neighbours),
            (self._write_bounds, [member for member in neighbours if member.writable]),
        ):
            for member in members:
                pages = _pages(member)
                table[max(first, pages.start) : min(last, pages.stop)] = member.address, member.size
            if len(members) > 1:
                # Only a file's segments can share a page, which then admits all that lies between them.
                for page in (first, last - 1):
                    sharing = [m for m in members if m.address >> PAGE_BITS <= page <= m.end - 1 >> PAGE_BITS]
                    if sharing:
                        table[page] = sharing[0].address, sharing[-1].end - sharing[0].address

    def _overlapping(self, start: int, end: int) -> list[Buffer]:
        first = max(bisect.bisect_right(self._starts, start) - 1, 0)
        candidates = self._buffers[first : bisect.bisect_left(self._starts, end)]
        return [buffer for buffer in candidates if buffer.end > start or buffer.address >= start]

    def has_only_whole_pages(self) -> bool:
        return not any((buffer.address | buffer.size) % PAGE for buffer in self._buffers)

    def containing(self, address: int) -> Buffer | None:
        index = bisect.bisect_right(self._starts, address) - 1
        return self._buffers[index] if index >= 0 and address < self._buffers[index].end else None

    def _freed_at(self, address: int) -> Buffer | None:
        buffer = next((buffer for buffer in self._freed if buffer.address <= address < buffer.end), None)
        return None if buffer is None or self._overlapping(buffer.address, buffer.end) else buffer

    def nearest(self, address: int) -> Buffer | None:
        """The buffer that an access at `address` most likely meant, which may have been freed."""
        if stale := self._freed_at(address):
            return stale

        def distance(buffer: Buffer) -> int:
            return max(buffer.address - address, address - buffer.end + 1, 0)

        index = bisect.bisect_right(self._starts, address)
        best = min(self._buffers[max(index - 1, 0) : index + 1], key=distance, default=None)
        if best is None or distance(best) > (0 if address < _NULL_PAGES else GUARD):
            return None
        return best

    def view(self, address: int, size: int, *, write: bool = False) -> NDArray[np.uint8]:
        """Guest bytes, checked as a guest's access is."""
        if size == 0:
            return self._host[:0]
        buffer = self.containing(address)
        if buffer is None or not 0 < size <= buffer.end - address or (write and not buffer.writable):
            raise self.access_fault(address, size, write=write)
        if write:
            self._host[WRITTEN + address : WRITTEN + address + size] = 1
        return self._host[address : address + size]

    def rows(
        self, address: int, width: int, height: int, stride: int, *, write: bool = False
    ) -> NDArray[np.uint8]:
        """The same of rows that are not empty, all in one buffer."""
        buffer = self.containing(address)
        if buffer is None or (write and not buffer.writable):
            raise self.access_fault(address, width, write=write)
        if (room := buffer.end - address - width) < (height - 1) * stride:
            first_outside = 0 if room < 0 else room // stride + 1
            raise self.access_fault(address + first_outside * stride, width, write=write)
        if write:
            np.ndarray((height, width), np.uint8, self._host, WRITTEN + address, (stride, 1))[:] = 1
        return np.ndarray((height, width), np.uint8, self._host, address, (stride, 1))

    def string(self, address: int, limit: int = ADDRESS_SPACE, terminator: bytes = b"\0") -> bytes:
        """The C string at `address`, or its first `limit` bytes."""
        if limit == 0:
            return b""
        buffer = self.containing(address)
        if buffer is None:
            raise self.access_fault(address, 1, write=False)
        end = (
            self._mapping.find(terminator, _DATA + address, _DATA + min(buffer.end, address + limit)) - _DATA
        )
        if end < 0 and address + limit > buffer.end:
            raise self.access_fault(address, buffer.end - address + 1, write=False)
        return self._host[address : address + limit if end < 0 else end].tobytes()

    def fault_at(self, kind: str, address: int, message: str, hint: str | None = None) -> SimulationError:
        """An error whose message has `{place}` replaced by the buffer and offset of `address`."""
        buffer = self.nearest(address)
        if buffer is None:
            return SimulationError(kind, message.replace("{place}", f"address {address:#x}"), hint=hint)
        offset = address - buffer.address
        place = f"offset {offset} of {buffer.name!r} ({buffer.size} bytes)"
        return SimulationError(
            kind, message.replace("{place}", place), buffer=buffer.name, offset=offset, hint=hint
        )

    def access_fault(self, address: int, size: int, *, write: bool) -> SimulationError:
        access = f"{'write' if write else 'read'} of {size} byte{'s' * (size != 1)} at {{place}}"
        if self._freed_at(address):
            return self.fault_at("out-of-bounds", address, f"{access}, which has been freed")
        buffer = self.nearest(address)
        if buffer is None:
            reason = "goes through a null pointer" if address < _NULL_PAGES else "is outside every buffer"
            return self.fault_at("out-of-bounds", address, f"{access} {reason}")
        if address < buffer.address:
            if buffer.is_stack:
                hint = "Keep large arrays in a workspace or on the heap."
                return self.fault_at("stack-overflow", address, f"stack overflow: {access}", hint)
            return self.fault_at("out-of-bounds", address, f"{access} starts before the buffer")
        if (excess := address + size - buffer.end) > 0:
            message = f"{access} ends {excess} byte{'s' * (excess != 1)} past the buffer"
            return self.fault_at("out-of-bounds", address, message)
        return self.fault_at("read-only", address, f"{access}, which is read-only")
