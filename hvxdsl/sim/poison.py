"""What memory and registers hold before anything is written there. A phone leaves junk in them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from numpy.typing import NDArray

# Words that are huge and positive, and then huge and negative, so that no sum, maximum or minimum hides both.
USUAL = bytes.fromhex("7f7f7f7f fefefefe")
# Each differs from the usual one in every byte. The first has the extremes of the integer types.
OTHERS = (bytes.fromhex("80808080 00000000 ffffffff"), USUAL[::-1])

REGISTERS, STACK, HEAP, VTCM = "a register", "the stack", "the heap", "VTCM"

_BLOCK_REPEATS = 4096


@cache
def _block(pattern: bytes) -> NDArray[np.uint8]:
    return np.frombuffer(pattern * _BLOCK_REPEATS, np.uint8)


@dataclass(frozen=True)
class Poison:
    """A pattern of bytes. `exceptions` has those of single places, which shows what a result depends on."""

    pattern: bytes = USUAL
    exceptions: Mapping[str, bytes] = field(default_factory=dict)

    def fill(self, place: str, target: NDArray[np.uint8]) -> None:
        block = _block(self.exceptions.get(place, self.pattern))
        whole = len(target) - len(target) % len(block)
        target[:whole].reshape(-1, len(block))[:] = block
        target[whole:] = block[: len(target) - whole]
