"""A fully associative LRU cache that counts its misses. Generated code updates it."""

from __future__ import annotations

import numpy as np

from hvxdsl.sim.engine.runtime import CACHE_BYTES, CACHE_INDEX, CACHE_LINES, CACHE_RING, LINE_BYTES
from hvxdsl.sim.memory import ADDRESS_SPACE, reserve

_NO_LINE = ADDRESS_SPACE // LINE_BYTES


class CacheModel:
    def __init__(self) -> None:
        storage = np.frombuffer(reserve(CACHE_BYTES), np.uint8)
        self.host_address: int = storage.ctypes.data
        self._misses = storage[:8].view(np.uint64)
        self._ring = storage[CACHE_RING:CACHE_INDEX].view(np.uint32).reshape(-1, 3)
        self._entry_of_line = storage[CACHE_INDEX:].view(np.uint16)
        self.empty()

    def empty(self) -> None:
        self._entry_of_line[self._ring[:, 2]] = 0
        entries = np.arange(CACHE_LINES + 1)
        self._ring[:, 0], self._ring[:, 1], self._ring[:, 2] = (
            np.roll(entries, 1),
            np.roll(entries, -1),
            _NO_LINE,
        )

    @property
    def miss_bytes(self) -> int:
        return int(self._misses[0]) * LINE_BYTES
