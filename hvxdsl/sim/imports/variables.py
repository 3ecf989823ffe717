"""The firmware's data, each piece of which gets guest memory when it is first wanted."""

from __future__ import annotations

import numpy as np

from hvxdsl.sim.memory import Buffer, Memory

# Hexagon's numbers, which are not every host's.
ESRCH, EAGAIN, ENOMEM, EBUSY, EINVAL, ERANGE = 3, 11, 12, 16, 22, 34


class Variables:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._buffers: dict[str, Buffer] = {}

    def address(self, name: str, content: bytes = bytes(4)) -> int:
        """`content` is what it starts with."""
        if name not in self._buffers:
            self._buffers[name] = self._memory.allocate(len(content), name)
            self._buffers[name].bytes[:] = np.frombuffer(content, np.uint8)
        return self._buffers[name].address

    def set_errno(self, code: int) -> None:
        self._memory.view(self.address("errno"), 4).view("<u4")[0] = code
