"""What lasts from a handle's open to its close. The handle is the address of this block on the DSP's heap:

    fields | the pool's workers | mailbox | state | the workers' stacks

A library that needs none of it has no block, and no imports.
"""

from __future__ import annotations

from dataclasses import dataclass

from hvxdsl.elf.signature import VECTOR_BYTES

# Each of these holds an address.
WEIGHTS, STATE, MAILBOX = 0, 4, 8
# The parallel region that the workers are running, and its arguments. A null one ends them.
JOB, JOB_ARGUMENTS = 12, 16
# Semaphores have a cache line each, as a thread may spin on one.
TURN, DONE, WORKERS = 128, 256, 384
WORKER_BYTES = 128
STACK_BYTES = 16384


def whole_vectors(size: int) -> int:
    return size + -size % VECTOR_BYTES


@dataclass(frozen=True)
class Context:
    workers: int
    mailbox_bytes: int
    state_bytes: int
    has_weights: bool

    @property
    def is_needed(self) -> bool:
        return bool(self.workers or self.state_bytes or self.has_weights)

    @property
    def mailbox(self) -> int:
        return WORKERS + self.workers * WORKER_BYTES

    @property
    def state(self) -> int:
        return self.mailbox + whole_vectors(self.mailbox_bytes)

    @property
    def stacks(self) -> int:
        return self.state + whole_vectors(self.state_bytes)

    @property
    def nbytes(self) -> int:
        return self.stacks + self.workers * STACK_BYTES
