"""What a Python function that stands in for an import receives."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hvxdsl.sim import abi
from hvxdsl.sim.faults import SimulationError
from hvxdsl.sim.memory import ADDRESS_SPACE, Memory
from hvxdsl.sim.threads import Thread

if TYPE_CHECKING:
    from hvxdsl.sim.machine import Machine


class ImportCall(abi.Arguments):
    """One call from guest code. `u32()`, `f32()`, `string()` and their kin each take the next argument.

    The import returns None, an int (up to 64 bits), a float (a C `float`) or an np.float64 (a `double`).
    """

    def __init__(self, machine: Machine, memory: Memory, thread: Thread) -> None:
        super().__init__(memory, thread.state.r[: abi.ARGUMENT_REGISTERS].tolist(), thread.state.r[abi.SP])
        self.machine = machine
        self._thread = thread

    def array(self, address: int, dtype: DTypeLike, count: int, *, write: bool = False) -> NDArray[Any]:
        """A view of guest memory, checked as a guest's access is. With `write`, it counts as written."""
        if count < 0:
            raise SimulationError("out-of-bounds", f"an array cannot have {count} elements")
        view = self._memory.view(int(address), int(count) * np.dtype(dtype).itemsize, write=write).view(dtype)
        view.flags.writeable = write
        return view


Import = Callable[[ImportCall], object]


def thread_of(call: ImportCall) -> Thread:
    """The calling thread, which only the firmware's own imports may touch."""
    return call._thread


def stream(call: ImportCall, address: int, size: int, *, write: bool = False) -> None:
    """Charge the thread for a block that the import has read or written, and check it for hazards."""
    call.machine._processor.stream(call._thread, address, size, write)


def text_at(call: ImportCall, address: int, limit: int = ADDRESS_SPACE, terminator: bytes = b"\0") -> bytes:
    return call._memory.string(address, limit, terminator)


def load_word(call: ImportCall, address: int) -> int:
    return int.from_bytes(call.machine.read(address & abi.WORD_MASK, 4), "little")


def store_word(call: ImportCall, address: int, value: int) -> None:
    """Fill in an optional output parameter."""
    if address:
        call.machine.write(address, (value & abi.WORD_MASK).to_bytes(4, "little"))


def arguments_at(call: ImportCall, address: int) -> abi.Arguments:
    """The values of a `va_list`, which is a pointer into the caller's stack."""
    return abi.Arguments(call._memory, (), address)
