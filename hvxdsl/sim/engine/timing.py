"""The cycle model of one V73 thread whose data is in L2. docs/simulator.md gives each constant's source."""

from __future__ import annotations

from typing import NamedTuple

from hvxdsl.sim.engine.state import FIRST_Q, FIRST_VECTOR

SCALAR_ISSUE, HVX_ISSUE = 1, 2
UNALIGNED_VECTOR_ACCESS = 2
GATHER_OR_SCATTER = 2
LOOP_SET_UP = LOOP_EXIT = MISPREDICTION = 5
STRADDLING_TARGET = 1
FETCH_BYTES = 16

# The stages of registers that an instruction uses without naming them, such as r29 in `allocframe`.
ADDRESS_STAGE, INPUT_STAGE, RESULT_STAGE, LOAD_STAGE = 1, 2, 3, 4
EARLY_VECTOR_STAGE, VECTOR_STAGE, VECTOR_RESULT_STAGE = 5, 7, 9
HISTOGRAM_MASK_STAGE = 3

# Results still in flight after a packet issues: (register's slot, write stage less the cycles since).
InFlight = tuple[tuple[int, int], ...]


class Timing(NamedTuple):
    """What the model knows of a packet. Reads and writes are (register's slot, stage)."""

    issue: int = 0
    penalty: int = 0
    reads: tuple[tuple[int, int], ...] = ()
    writes: tuple[tuple[int, int], ...] = ()
    # The cycles lost after the packet, by which of its branches was taken: first none, then each in turn.
    outcomes: tuple[int, ...] = (0,)
    ends_loop: bool = False


class Cost(NamedTuple):
    """The cycles from one packet's issue to the next one's."""

    # Lost to the first packet's branch.
    redirect: int
    issue: int
    stall: int
    penalty: int


def _harmless_stage(slot: int) -> int:
    """A result this near to done cannot delay any reader in the next packet."""
    if slot < FIRST_VECTOR:
        return ADDRESS_STAGE + SCALAR_ISSUE
    return (EARLY_VECTOR_STAGE if slot < FIRST_Q else HISTOGRAM_MASK_STAGE) + HVX_ISSUE


def redirect_cycles(source: Timing, taken: int, target_address: int, target_size: int) -> int:
    cycles = source.outcomes[taken] if taken < len(source.outcomes) else 0
    is_jump = taken and source.issue and not source.ends_loop
    if is_jump and target_address % FETCH_BYTES + target_size > FETCH_BYTES:
        cycles += STRADDLING_TARGET
    return cycles


def issue(in_flight: InFlight, redirect: int, packet: Timing) -> tuple[Cost, InFlight]:
    """When `packet` issues after the one that left `in_flight`, and what it leaves in turn."""
    earliest = elapsed = redirect + packet.issue
    pending = dict(in_flight)
    if pending:
        for slot, stage in packet.reads:
            elapsed = max(elapsed, pending.get(slot, 0) - stage)
    cost = Cost(redirect, packet.issue, elapsed - earliest, packet.penalty)
    elapsed += packet.penalty
    after = {slot: stage - elapsed for slot, stage in in_flight}
    after.update(packet.writes)
    return cost, tuple(sorted(item for item in after.items() if item[1] > _harmless_stage(item[0])))
