"""The DSP's side of buffers that the host has mapped by file descriptor: `Machine.descriptors`."""

from __future__ import annotations

from collections import Counter

from hvxdsl.sim.imports.call import Import, ImportCall, store_word
from hvxdsl.sim.memory import Buffer

_NO_SUCH_MAP, _BAD_REFERENCE_COUNT, _MAP_FAILED = 0x48, 0x85, -1
_READ, _WRITE = 1, 2


class Mappings:
    def __init__(self) -> None:
        self._references: Counter[Buffer] = Counter()
        self._views: Counter[tuple[int, int]] = Counter()

    def _get(self, call: ImportCall) -> int:
        buffer, virtual, physical = call.machine.descriptors.get(call.i32()), call.u32(), call.u32()
        if buffer is None:
            return _NO_SUCH_MAP
        store_word(call, virtual, buffer.address)
        if physical:
            call.machine.write(physical, buffer.address.to_bytes(8, "little"))
        self._references[buffer] += 1
        return 0

    def _put(self, call: ImportCall) -> int:
        buffer = call.machine.descriptors.get(call.i32())
        if buffer is None:
            return _NO_SUCH_MAP
        if buffer not in self._references:
            return _BAD_REFERENCE_COUNT
        self._references -= Counter([buffer])
        return 0

    def _map(self, call: ImportCall) -> int:
        _wish, size, rights, _flags = call.u32(), call.i32(), call.u32(), call.u32()
        buffer, offset = call.machine.descriptors.get(call.i32()), call.u32()
        if buffer is None or not 0 < size <= buffer.size - offset:
            return _MAP_FAILED
        if rights & ~(_READ | _WRITE * buffer.writable):
            return _MAP_FAILED
        self._views[buffer.address + offset, size] += 1
        return buffer.address + offset

    def _unmap(self, call: ImportCall) -> int:
        view = call.u32(), call.i32()
        if view not in self._views:
            return _NO_SUCH_MAP
        self._views -= Counter([view])
        return 0

    def imports(self) -> dict[str, Import]:
        return {
            "HAP_mmap_get": self._get,
            "HAP_mmap_put": self._put,
            **dict.fromkeys(("HAP_mmap", "HAP_mmap2"), self._map),
            **dict.fromkeys(("HAP_munmap", "HAP_munmap2"), self._unmap),
        }
