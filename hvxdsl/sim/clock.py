"""Time, as the modelled cycles give it."""

from __future__ import annotations

from hvxdsl.sim.threads import Thread
from hvxdsl.sim.timing.chip import TIMER_MHZ

NANOSECONDS = 10**9
# However much a thread sleeps, its clock must still fit in a register pair.
_END_OF_TIME = 1 << 62


def nanoseconds(thread: Thread) -> int:
    return thread.state.cycles * NANOSECONDS // thread.timing.chip.hertz


def ticks(thread: Thread) -> int:
    return thread.state.cycles * round(TIMER_MHZ * 10**6) // thread.timing.chip.hertz


def sleep(thread: Thread, microseconds: int) -> int:
    """Returns the status of success."""
    cycles = microseconds * thread.timing.chip.hertz // 10**6
    thread.state.spend(max(min(cycles, _END_OF_TIME - thread.state.cycles), 0))
    return 0
