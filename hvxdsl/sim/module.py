"""A loaded library, object file or program."""

from __future__ import annotations

import bisect
import difflib
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hvxdsl.errors import HvxError, Location
from hvxdsl.sim.abi import Scalar
from hvxdsl.sim.loader import Image
from hvxdsl.sim.memory import Buffer
from hvxdsl.sim.results import CallResult

if TYPE_CHECKING:
    from hvxdsl.sim.machine import Machine


class Module:
    """Get one from `Machine.load`. An address in the file lies at `base` plus that address."""

    def __init__(self, machine: Machine, image: Image) -> None:
        self.name = image.name
        self.base = image.base
        self.symbols: Mapping[str, int] = image.symbols
        self._machine = machine
        self._read_lines = image.read_lines
        self._lines: list[tuple[int, Location | None]] | None = None

    def symbol(self, name: str) -> int:
        if name not in self.symbols:
            similar = difflib.get_close_matches(name, self.symbols, cutoff=0.4)
            hint = f"It has {', '.join(similar)}." if similar else None
            raise HvxError(f"{self.name} has no symbol {name!r}", hint=hint)
        return self.symbols[name]

    def set_lines(self, lines: Iterable[tuple[int, Location | None]]) -> None:
        """Give faults their source lines. Each (address in the file, location) holds until the next."""
        self._lines = sorted(lines, key=lambda row: row[0])

    def location(self, address: int) -> Location | None:
        """The source line of the packet at a guest address, if it is known."""
        if self._lines is None:
            self._lines = self._read_lines()
        index = bisect.bisect_right(self._lines, address - self.base, key=lambda row: row[0])
        return self._lines[index - 1][1] if index else None

    def describe(self, address: int) -> str:
        """A guest address as the nearest symbol before it and an offset."""
        before = [(start, name) for name, start in self.symbols.items() if self.base <= start <= address]
        start, name = max(before, default=(self.base, self.name))
        return f"{name}+{address - start:#x}"

    def call(
        self,
        name: str,
        *arguments: Scalar | NDArray[Any],
        outputs: Iterable[NDArray[Any]] = (),
        vectors: Iterable[NDArray[Any]] = (),
        slack: int = 0,
    ) -> CallResult:
        """Call a function. An array goes as a pointer to a guarded, 128-byte aligned copy in C order.

        What the function writes is copied back, unless the array is read-only, which makes a write a fault.
        It must write every element of the arguments that are listed in `outputs`.
        `vectors` are the HVX vectors and pairs that it takes by value, in order.
        Each copy is followed by `slack` zero bytes, for code that runs past the end by design.
        """
        if not isinstance(slack, int | np.integer) or slack < 0:
            raise HvxError(f"slack is {slack!r}, but must be a number of bytes")
        self._machine._require_loaded(self)
        address = self.symbol(name)
        copies: dict[object, tuple[NDArray[Any], Buffer]] = {}
        try:
            for position, array in enumerate(arguments):
                if isinstance(array, np.ndarray) and _identity(array) not in copies:
                    copies[_identity(array)] = array, self._copy_in(array, f"argument {position}", slack)
            values: list[Any] = [
                copies[_identity(value)][1] if isinstance(value, np.ndarray) else value for value in arguments
            ]
            required = [_identity(output) if isinstance(output, np.ndarray) else None for output in outputs]
            if not copies.keys() >= set(required):
                raise HvxError("each of `outputs` must be an array that is also an argument")
            result = self._machine.call(address, *values, vectors=vectors)
            for array, buffer in map(copies.__getitem__, required):
                self._machine.require_written(buffer, array.itemsize)
            _copy_out(list(copies.values()))
            return result
        finally:
            for _, buffer in copies.values():
                self._machine.free(buffer)

    def _copy_in(self, array: NDArray[Any], name: str, slack: int) -> Buffer:
        if array.dtype.hasobject:
            raise HvxError(f"{name} is an array of Python objects, which the DSP cannot read")
        buffer = self._machine.allocate(array.nbytes + slack, name, writable=array.flags.writeable)
        if buffer.writable:
            self._machine.write(buffer.address + array.nbytes, bytes(slack))
        buffer.bytes[: array.nbytes].view(array.dtype.newbyteorder("<"))[:] = array.reshape(-1)
        return buffer


def _identity(array: NDArray[Any]) -> object:
    """Equal for two views of the same elements, which then go as one pointer."""
    return array.__array_interface__["data"], array.shape, array.strides, array.dtype


def _copy_out(copies: list[tuple[NDArray[Any], Buffer]]) -> None:
    changed = [(array, buffer) for array, buffer in copies if not buffer.unwritten()[: array.nbytes].all()]
    for array, buffer in changed:
        for other, its_buffer in copies:
            if other is not array and np.shares_memory(array, other):
                raise HvxError(
                    f"the function writes to {buffer.name}, which overlaps {its_buffer.name}",
                    hint="Each array is copied apart. Pass addresses within one Buffer instead.",
                )
    for array, buffer in changed:
        array[...] = buffer.bytes[: array.nbytes].view(array.dtype.newbyteorder("<")).reshape(array.shape)
