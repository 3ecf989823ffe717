"""The Hexagon calling convention, from both sides."""

from __future__ import annotations

import numbers
import struct
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hvxdsl.errors import HvxError
from hvxdsl.sim.engine.state import VECTOR_BYTES
from hvxdsl.sim.memory import Buffer, Memory

ARGUMENT_REGISTERS, VECTOR_ARGUMENT_REGISTERS = 6, 16
SP, FP, LR = 29, 30, 31
WORD_MASK = 0xFFFFFFFF
# Each holds a mark when a call starts, and must hold it again when the call returns.
CALLEE_SAVED = {number: 0xFEED0000 | number << 8 for number in (*range(16, 28), FP)}

Scalar = int | float | np.integer | np.floating | Buffer


def signed(word: int, bits: int = 32) -> int:
    return (word + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def to_words(value: object) -> tuple[int, ...]:
    """One word, or two for NumPy's 64-bit types. A Python float is a C `float`."""
    if isinstance(value, Buffer):
        return (value.address,)
    if isinstance(value, np.float64 | np.int64 | np.uint64):
        return struct.unpack("=2I", value.tobytes())
    if isinstance(value, numbers.Integral | np.bool_):
        if not -(1 << 31) <= int(value) <= WORD_MASK:
            raise HvxError(f"the argument {value} does not fit in 32 bits; pass np.int64 or np.uint64")
        return (int(value) & WORD_MASK,)
    if isinstance(value, float | np.floating):
        with np.errstate(over="ignore"):
            return (int(np.float32(value).view(np.uint32)),)
    raise HvxError(f"cannot pass a {type(value).__name__} to the DSP: use a number, a Buffer or an array")


def lay_out(arguments: Sequence[object]) -> tuple[list[int], list[int]]:
    """The words for r0 onwards, and those for the stack. A pair starts at an even place in either."""
    registers: list[int] = []
    stack: list[int] = []
    for words in map(to_words, arguments):
        registers += [0] * (len(registers) % len(words))
        place = registers if len(registers) + len(words) <= ARGUMENT_REGISTERS else stack
        place += [0] * (len(place) % len(words))
        place += words
    return registers, stack


def lay_out_vectors(vectors: Iterable[NDArray[Any]]) -> dict[int, bytes]:
    """The content of each V register. Each vector or pair takes the first place that is free."""
    registers: dict[int, bytes] = {}
    for position, vector in enumerate(vectors):
        is_plain = isinstance(vector, np.ndarray) and not vector.dtype.hasobject
        if not is_plain or vector.nbytes not in (VECTOR_BYTES, 2 * VECTOR_BYTES):
            raise HvxError(f"vector {position} must be an array of 128 bytes, or of 256 for a pair")
        content, width = (
            vector.astype(vector.dtype.newbyteorder("<")).tobytes(),
            vector.nbytes // VECTOR_BYTES,
        )
        first = next((n for n in range(0, VECTOR_ARGUMENT_REGISTERS, width) if n not in registers), None)
        if first is None:
            raise HvxError(f"vector {position} does not fit in v0 to v15", hint="Pass the rest by pointer.")
        for part in range(width):
            registers[first + part] = content[part * VECTOR_BYTES :][:VECTOR_BYTES]
    return registers


class Arguments:
    """Reads a C function's arguments in order."""

    def __init__(self, memory: Memory, registers: Sequence[int], stack: int) -> None:
        self._memory = memory
        self._registers = registers
        self._used = 0
        self._stack = stack

    def _take(self, words: int) -> int:
        self._used += self._used % words
        if self._used + words <= len(self._registers):
            taken = self._registers[self._used : self._used + words]
            self._used += words
            return sum(word << 32 * index for index, word in enumerate(taken))
        self._stack += -self._stack % (4 * words)
        content = self._memory.view(self._stack, 4 * words).tobytes()
        self._stack += 4 * words
        return int.from_bytes(content, "little")

    def u32(self) -> int:
        """An unsigned int or a pointer."""
        return self._take(1)

    def i32(self) -> int:
        return signed(self._take(1))

    def u64(self) -> int:
        return self._take(2)

    def i64(self) -> int:
        return signed(self._take(2), 64)

    def f32(self) -> float:
        return float(np.uint32(self._take(1)).view(np.float32))

    def f64(self) -> float:
        return float(np.uint64(self._take(2)).view(np.float64))

    def string(self) -> bytes:
        return self._memory.string(self._take(1))

    def variadic(self) -> Arguments:
        """The arguments after `...`, which are all on the stack."""
        return Arguments(self._memory, (), self._stack)
