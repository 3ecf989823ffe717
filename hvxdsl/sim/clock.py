"""Time, as the modelled cycles give it."""

from __future__ import annotations

from hvxdsl.sim.engine.emitter import CYCLES_PER_TICK
from hvxdsl.sim.threads import Thread

# The rate of skel.abi's timer. Importing that would slow the start of every static program.
_TICKS_PER_SECOND = 19_200_000
CYCLES_PER_SECOND = _TICKS_PER_SECOND * CYCLES_PER_TICK
NANOSECONDS = 10**9
# However much a thread sleeps, its clock must still fit in a register pair.
_END_OF_TIME = 1 << 62


def nanoseconds(thread: Thread) -> int:
    return thread.state.cycles * NANOSECONDS // CYCLES_PER_SECOND


def sleep(thread: Thread, microseconds: int) -> int:
    """Returns the status of success."""
    thread.state.wait_until(
        min(thread.state.cycles + microseconds * CYCLES_PER_SECOND // 10**6, _END_OF_TIME)
    )
    return 0
