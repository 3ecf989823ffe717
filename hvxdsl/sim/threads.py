"""Guest threads, which take turns on one host thread.

The thread that is earliest on the modelled clock always goes next, so a run is repeatable, and a thread's
clock at its end is the length of the critical path that leads there.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from dataclasses import dataclass, field

from hvxdsl.sim.engine.state import State
from hvxdsl.sim.timing.model import Moment, TimingModel

CALL_PRIORITY = 192

Condition = Callable[[], object]
# An import that can block yields the conditions that it waits for, and returns its result.
Blocking = Generator[Condition, None, object]


@dataclass(eq=False)
class Thread:
    id: int
    timing: TimingModel
    state: State = field(default_factory=State)
    name: bytes = b""
    # Among threads that wait for one thing, the lowest number goes first.
    priority: int = CALL_PRIORITY
    at_host_node: bool = False
    done: bool = False
    # It ended by a call that does not return, so it had no registers to restore.
    exited: bool = False
    faulted: bool = False
    waits_for: Condition | None = None
    blocked_import: tuple[str, Blocking] | None = None
    # When it last began to run, and the periods before that.
    running_since: int = 0
    runs: list[tuple[int, int]] = field(default_factory=list)

    def jump(self, address: int) -> None:
        fields = self.state.fields
        fields.taken, fields.target, fields.finished = 1, address, True

    def release(self) -> Moment:
        """Now, for another thread to come after."""
        return self.timing.release(self.state.clock)

    def acquire(self, moment: Moment) -> None:
        self.timing.acquire(self.state.clock, moment)

    def wake(self, moment: Moment) -> None:
        """Go on after a moment, which costs a wake-up if the thread has had to sleep until then."""
        slept_at = self.state.cycles
        self.acquire(moment)
        if self.state.cycles > slept_at:
            self.state.spend(self.timing.chip.wake)
            if self.timing.shared.profiles:
                self.runs.append((self.running_since, slept_at))
            self.running_since = self.state.cycles

    @property
    def needs_python(self) -> bool:
        return self.at_host_node or self.blocked_import is not None

    def can_run(self) -> bool:
        return not self.done and (self.waits_for is None or bool(self.waits_for()))
