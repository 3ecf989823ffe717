"""Guest threads, which take turns on one host thread.

The thread that is earliest on the modelled clock always goes next, so a run is repeatable, and a thread's
clock at its end is the length of the critical path that leads there.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from dataclasses import dataclass, field

from hvxdsl.sim.engine import state
from hvxdsl.sim.engine.state import State

CALL_PRIORITY = 192

Condition = Callable[[], object]
# An import that can block yields the conditions that it waits for, and returns its result.
Blocking = Generator[Condition, None, object]


@dataclass(eq=False)
class Thread:
    id: int
    state: State = field(default_factory=State)
    name: bytes = b""
    # Among threads that wait for one thing, the lowest number goes first.
    priority: int = CALL_PRIORITY
    # Whether its node has run already, so that the dispatcher must first follow the branch outcome.
    node_finished: bool = False
    at_host_node: bool = False
    done: bool = False
    # It ended by a call that does not return, so it had no registers to restore.
    exited: bool = False
    faulted: bool = False
    waits_for: Condition | None = None
    blocked_import: tuple[str, Blocking] | None = None

    def jump(self, address: int) -> None:
        self.state.set_word(state.TAKEN, 1)
        self.state.set_word(state.TARGET, address)
        self.node_finished = True

    def can_run(self) -> bool:
        return not self.done and (self.waits_for is None or bool(self.waits_for()))
