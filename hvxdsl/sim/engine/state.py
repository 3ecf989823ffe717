"""One hardware thread's registers and counters, laid out as generated code sees them."""

from __future__ import annotations

import ctypes
from enum import IntEnum

import numpy as np

from hvxdsl.sim.semantics.context import File

VECTOR_BYTES = 128

# Byte offsets in the state.
_R, _C, _P = 0, 128, 256
ALL_ONES = 260
# Which of the last packet's branches was taken, counting from 1, and where it went.
TAKEN, TARGET = 264, 268
NODE, FAULT_ADDRESS = 272, 276
PACKETS, CYCLES, PACKET_LIMIT = 280, 288, 296
CACHE = 304
RESERVATION, STACK_LIMIT, PREVIOUS_NODE = 312, 316, 320
# The graph's tables, which the dispatcher leaves here for regions.
NODES, BUCKETS = 328, 336
_V = FIRST_VECTOR = 512
_Q = FIRST_Q = _V + 32 * VECTOR_BYTES
# Nothing from here on outlives its packet, so a compiled region need not store it.
PACKET_LOCAL = _Q + 4 * VECTOR_BYTES
MASKED_VALUE, MASKED_MASK = PACKET_LOCAL, PACKET_LOCAL + VECTOR_BYTES
_HIDDEN_V = MASKED_MASK + VECTOR_BYTES
SPARE = _HIDDEN_V + 3 * VECTOR_BYTES
SPARE_END = _SIZE = SPARE + 64 * VECTOR_BYTES

NO_RESERVATION = 0xFFFFFFFF


class Stop(IntEnum):
    """Why generated code came back to Python: the low bits of what it returns."""

    LIMIT = 1
    NEW_EDGE = 2
    HOST_NODE = 3
    TRAP = 4
    ACCESS = 5
    PREFETCH = 6
    STACK = 7
    CODE_CHANGED = 8
    DMA = 9


STOP_MASK = 0xF
# The rest of an ACCESS stop's code. A TRAP's number is in FAULT_ADDRESS.
IS_WRITE, IS_ALIGNED, SIZE_SHIFT = 0x10, 0x20, 8


def slot(file: File, number: int) -> int:
    if file == "R":
        return _R + 4 * (number & 31)
    if file == "V":
        return _V + number * VECTOR_BYTES if number < 32 else _HIDDEN_V + (number - 32) * VECTOR_BYTES
    if file == "P":
        return _P + (number & 3)
    if file == "Q":
        return _Q + (number & 3) * VECTOR_BYTES
    return _C + 4 * (number & 31)


class State:
    def __init__(self) -> None:
        storage = np.zeros(_SIZE + VECTOR_BYTES, np.uint8)
        self.bytes = storage[-storage.ctypes.data % VECTOR_BYTES :][:_SIZE]
        self.pointer = ctypes.c_void_p(self.bytes.ctypes.data)
        # Memory views, since they index several times faster than arrays and give plain ints.
        self._words = self.bytes.data.cast("I")
        self._longs = self.bytes.data.cast("Q")
        self.r = self._words[_R // 4 : _R // 4 + 32]
        self.c = self._words[_C // 4 : _C // 4 + 32]
        self.p = self.bytes.data[_P : _P + 4]
        self.v = self.bytes[_V:_Q].reshape(32, VECTOR_BYTES)
        self.q = self.bytes[_Q:PACKET_LOCAL].reshape(4, VECTOR_BYTES)
        self.bytes[ALL_ONES] = 0xFF
        self.set_word(RESERVATION, NO_RESERVATION)

    def word(self, offset: int) -> int:
        return self._words[offset >> 2]

    def set_word(self, offset: int, value: int) -> None:
        self._words[offset >> 2] = value

    def set_long(self, offset: int, value: int) -> None:
        self._longs[offset >> 3] = value

    @property
    def packets(self) -> int:
        return self._longs[PACKETS >> 3]

    @property
    def cycles(self) -> int:
        """The thread's place on the machine's modelled clock."""
        return self._longs[CYCLES >> 3]

    def wait_until(self, cycles: int) -> None:
        self._longs[CYCLES >> 3] = max(cycles, self.cycles)
