"""One hardware thread's registers and counters, laid out as generated code sees them."""

from __future__ import annotations

import ctypes
from ctypes import c_uint8, c_uint32
from enum import IntEnum

import numpy as np

from hvxdsl.sim.poison import REGISTERS, Poison
from hvxdsl.sim.semantics.context import File
from hvxdsl.sim.timing.records import Clock, words

VECTOR_BYTES = 128
_Vector = c_uint8 * VECTOR_BYTES


class Layout(ctypes.Structure):
    _fields_ = (
        *words("r c", c_uint32 * 32),
        ("p", c_uint8 * 4),
        ("all_ones", c_uint32),
        # Which of the last packet's branches was taken, counting from 1, and where it went.
        *words("taken target", c_uint32),
        # If the node has `finished`, the dispatcher must first follow that outcome.
        *words("node previous_node finished fault_address reservation stack_limit", c_uint32),
        *words("packets packet_limit"),
        # Rs and Rt of the HMX instruction in slot 0, and then of the one in slot 1.
        ("matrix_operands", c_uint32 * 4),
        ("to_a_whole_vector", c_uint8 * 184),
        ("v", _Vector * 32),
        ("q", _Vector * 4),
        *words("masked_value masked_mask", _Vector),
        ("hidden_v", _Vector * 3),
        ("spare", _Vector * 64),
        ("clock", Clock),
    )


def _offsets(names: str) -> list[int]:
    return [getattr(Layout, name).offset for name in names.split()]


_R, _C, _P, ALL_ONES, TAKEN, TARGET, NODE = _offsets("r c p all_ones taken target node")
FAULT_ADDRESS, RESERVATION, STACK_LIMIT = _offsets("fault_address reservation stack_limit")
PACKETS, PACKET_LIMIT, FIRST_VECTOR, _Q, _HIDDEN_V = _offsets("packets packet_limit v q hidden_v")
MASKED_VALUE, MASKED_MASK, SPARE, CLOCK = _offsets("masked_value masked_mask spare clock")
FRONT, BACK, CURSOR, PREDICTORS = (
    CLOCK + getattr(Clock, name).offset for name in ("front", "back", "cursor", "predictors")
)
# No slot from here on outlives its packet, so a compiled region need not store it.
PACKET_LOCAL = MASKED_VALUE
SPARE_END = CLOCK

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
    MASKED_PAGE = 10
    TWO_WRITES = 11
    MATRIX = 12


STOP_MASK = 0xF
# The rest of an ACCESS stop's code. A TRAP's number is in FAULT_ADDRESS.
IS_WRITE, IS_ALIGNED, SIZE_SHIFT = 0x10, 0x20, 8


def slot(file: File, number: int) -> int:
    if file == "R":
        return _R + 4 * (number & 31)
    if file == "V":
        return (FIRST_VECTOR if number < 32 else _HIDDEN_V) + number % 32 * VECTOR_BYTES
    if file == "P":
        return _P + (number & 3)
    if file == "Q":
        return _Q + (number & 3) * VECTOR_BYTES
    return _C + 4 * (number & 31)


class State:
    def __init__(self) -> None:
        size = ctypes.sizeof(Layout)
        storage = np.zeros(size + VECTOR_BYTES, np.uint8)
        self.bytes = storage[-storage.ctypes.data % VECTOR_BYTES :][:size]
        self.fields = Layout.from_buffer(self.bytes.data)
        self.clock: Clock = self.fields.clock
        self.address = ctypes.addressof(self.fields)
        # Memory views, since they index several times faster than arrays and give plain ints.
        self.r = self.bytes.data[_R:_C].cast("I")
        self.c = self.bytes.data[_C:_P].cast("I")
        self.p = self.bytes.data[_P:ALL_ONES]
        self.v = self.bytes[FIRST_VECTOR:_Q].reshape(32, VECTOR_BYTES)
        self.q = self.bytes[_Q:PACKET_LOCAL].reshape(4, VECTOR_BYTES)
        self.fields.all_ones, self.fields.reservation = 0xFF, NO_RESERVATION

    def poison(self, junk: Poison) -> None:
        """All but the control registers."""
        for registers in (self.bytes[_R:_C], self.bytes[_P:ALL_ONES], self.bytes[FIRST_VECTOR:PACKET_LOCAL]):
            junk.fill(REGISTERS, registers)
        self.q[:] = (self.q.view(np.int8) >> 7).view(np.uint8)

    @property
    def cycles(self) -> int:
        """The thread's place on the machine's modelled clock."""
        return int(self.clock.now)

    def spend(self, cycles: int) -> None:
        self.clock.now += cycles
        self.clock.core += cycles
