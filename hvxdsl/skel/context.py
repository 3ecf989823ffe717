"""What lasts from a handle's open to its close. The handle is the address of this block on the DSP's heap:

    fields | the pool's workers | DMA queues | mailbox | state | the workers' stacks

A library that needs none of it has no block, and no imports.
"""

from __future__ import annotations

from dataclasses import dataclass

from hvxdsl.elf.signature import VECTOR_BYTES

# Each of these holds an address.
WEIGHTS, STATE, MAILBOX, VTCM = 0, 4, 8, 12
# The parallel region that the workers are running, and its arguments. A null one ends them.
JOB, JOB_ARGUMENTS = 16, 20
# The resource manager's name for the grant, its size, and the 160 bytes that ask for it.
VTCM_GRANT, VTCM_BYTES, VTCM_REQUEST = 24, 28, 32
# Semaphores have a cache line each, as a thread may spin on one.
TURN, DONE, WORKERS = 256, 384, 512
# The status that a service has left for the call, and the matrix unit's semaphore. No worker waits on TURN.
FAILURE, HMX_TURN = 192, TURN + 32
WORKER_BYTES = 128
STACK_BYTES = 16384
# A DMA queue is its counters, a word for each of the latest copies, and descriptors of 32 bytes.
COPIES_KEPT, DESCRIPTORS = 32, 64
QUEUE_ENDS, QUEUE_RING = 128, 256
QUEUE_BYTES = QUEUE_RING + 32 * DESCRIPTORS


def whole_vectors(size: int) -> int:
    return size + -size % VECTOR_BYTES


@dataclass(frozen=True)
class Context:
    workers: int
    mailbox_bytes: int
    state_bytes: int
    has_weights: bool
    vtcm_bytes: int
    has_copies: bool
    has_hmx: bool = False

    @property
    def is_needed(self) -> bool:
        return bool(
            self.workers
            or self.state_bytes
            or self.has_weights
            or self.vtcm_bytes
            or self.has_copies
            or self.has_hmx
        )

    @property
    def queues(self) -> int:
        return WORKERS + self.workers * WORKER_BYTES

    @property
    def mailbox(self) -> int:
        return self.queues + self.has_copies * (1 + self.workers) * QUEUE_BYTES

    @property
    def state(self) -> int:
        return self.mailbox + whole_vectors(self.mailbox_bytes)

    @property
    def stacks(self) -> int:
        return self.state + whole_vectors(self.state_bytes)

    @property
    def nbytes(self) -> int:
        return self.stacks + self.workers * STACK_BYTES
