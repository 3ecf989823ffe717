"""The memory of one remote_arg, between guards."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hvxdsl.errors import HvxError

POISON = 0xA5
GUARD = 0x5A
GUARD_BYTES = 4096


class Buffer:
    """Made from a size, it holds the poison 0xa5; made from bytes or an array, a copy of them.

    `misalign` moves it that many bytes off a vector boundary, and `null` passes a null pointer with
    its length. Only a `writable` input may be written by the DSP.
    """

    def __init__(
        self,
        content: int | bytes | NDArray[Any],
        *,
        name: str | None = None,
        misalign: int = 0,
        null: bool = False,
        writable: bool = False,
    ) -> None:
        if not 0 <= misalign < 128:
            raise HvxError(f"misalign is {misalign}, but must be 0..127 bytes")
        data: NDArray[np.uint8]
        if isinstance(content, int):
            if not 0 <= content < 2**31:
                raise HvxError(f"a buffer of {content:,} bytes is outside 0 to 2 GiB")
            data = np.full(content, POISON, np.uint8)
        elif isinstance(content, np.ndarray):
            data = np.ascontiguousarray(content).reshape(-1).view(np.uint8)
        else:
            data = np.frombuffer(content, np.uint8)
        self.name = name
        self.misalign = misalign
        self.null = null
        self.writable = writable
        self.start = GUARD_BYTES + misalign
        self.block = np.full(self.start + data.size + GUARD_BYTES, GUARD, np.uint8)
        self.bytes = self.block[self.start : self.start + data.size]
        self.bytes[:] = data
        # A workspace, whose bytes need not travel to a device and back.
        self._is_scratch = False
        # Which bytes the last call left unwritten. Only the simulator can know.
        self.unwritten: NDArray[np.bool_] | None = None

    def __len__(self) -> int:
        return self.bytes.size

    @property
    def guards_intact(self) -> bool:
        before, after = self.block[: self.start], self.block[self.start + len(self) :]
        return bool((before == GUARD).all() and (after == GUARD).all())

    @property
    def untouched(self) -> bool:
        """Whether it holds nothing but poison, between whole guards."""
        return self.guards_intact and bool((self.bytes == POISON).all())
