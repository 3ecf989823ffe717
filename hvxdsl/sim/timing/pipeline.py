"""One thread's core, when every access is a hit.

The scalar front end issues packets, and puts those that hold HVX in a queue. The vector unit takes them from
there and bears the vector interlocks, so these overlap scalar packets for as long as the queue has room.
"""

from __future__ import annotations

from typing import NamedTuple

from hvxdsl.sim.semantics.values import Value, select
from hvxdsl.sim.timing.chip import Chip
from hvxdsl.sim.timing.records import COUNT_SHIFT, PREDICTORS, TIME_SHIFT

FETCH_BYTES = 16

# The stages of registers that an instruction uses without naming them, such as r29 in `allocframe`.
ADDRESS_STAGE, INPUT_STAGE, RESULT_STAGE, LOAD_STAGE = 1, 2, 3, 4
EARLY_VECTOR_STAGE, VECTOR_STAGE, VECTOR_RESULT_STAGE = 5, 7, 9
# Vector results are forgotten after this many scalar packets, or all scalar code would be translated once
# for each vector packet that leads to it.
_LONGEST_SCALAR_GAP = 4
_NEVER = -(1 << 60)

# Pairs of a register's slot and a stage.
Stages = tuple[tuple[int, int], ...]


class InFlight(NamedTuple):
    """The results that could still delay a reader, each with its write stage less the cycles since."""

    scalars: Stages = ()
    vectors: Stages = ()
    scalar_gap: int = 0


class Timing(NamedTuple):
    """What the model needs to know of a packet, on any chip."""

    vector_instructions: int = 0
    scalar_reads: Stages = ()
    scalar_writes: Stages = ()
    vector_reads: Stages = ()
    vector_writes: Stages = ()
    qfloat_results: frozenset[int] = frozenset()
    # Whether each outcome is the hinted one: first no branch, then each in turn. Empty if none has a hint.
    hinted: tuple[bool, ...] = ()
    is_unaligned: bool = False
    sets_up_loop: bool = False
    ends_loop: bool = False
    # It waits for the vector unit to finish all that is queued.
    drains: bool = False


class Advance(NamedTuple):
    """How some packets move the clocks of the front end and the vector unit, as a max-plus matrix.

    Each new clock is the later of the two old ones, each plus its term. Such steps compose exactly, so every
    way of grouping packets gives the same time. The units are those of a stamp in the log.
    """

    front_front: int = 0
    front_back: int = _NEVER
    back_front: int = _NEVER
    back_back: int = 0

    def then(self, other: Advance) -> Advance:
        a, b, c, d = self
        rows = (other[:2], other[2:])
        return Advance(*(max(x + p, y + q, _NEVER) for x, y in rows for p, q in ((a, c), (b, d))))


class Cost(NamedTuple):
    """From one packet's issue to the next one's. The first three are cycles, which a stall may hide."""

    # Lost to the first packet's jump.
    redirect: int = 0
    issue: int = 0
    penalty: int = 0
    advance: Advance = Advance()
    # Whether the first packet's branch went as hinted, if it has a hint.
    as_hinted: bool | None = None


def queue_cycles(chip: Chip) -> int:
    """The most by which the vector unit can be behind."""
    return chip.vector_queue * chip.vector_issue


def _interlock(pending: Stages, reads: Stages, earliest: int) -> int:
    ready = dict(pending)
    return max([earliest, *(ready[slot] - stage for slot, stage in reads if slot in ready)])


def _remaining(pending: Stages, elapsed: int, writes: Stages, harmless: int) -> Stages:
    after = {slot: stage - elapsed for slot, stage in pending} | dict(writes)
    return tuple(sorted(item for item in after.items() if item[1] > harmless))


def issue(
    chip: Chip, in_flight: InFlight, source: Timing | None, taken: int, packet: Timing, straddles: bool
) -> tuple[Cost, InFlight]:
    """What `packet` costs after `source` took its branch number `taken`, and what it leaves in flight."""
    redirect = chip.straddling_target if straddles and taken and source and not source.ends_loop else 0
    slot = chip.vector_issue if packet.vector_instructions else 1
    front = _interlock(in_flight.scalars, packet.scalar_reads, redirect + slot)
    penalty = chip.loop_set_up * packet.sets_up_loop
    front += penalty
    scalars = _remaining(in_flight.scalars, front, packet.scalar_writes, ADDRESS_STAGE + 1)
    if not packet.vector_instructions:
        gap = in_flight.scalar_gap + 1
        is_kept = in_flight.vectors and gap <= _LONGEST_SCALAR_GAP
        after = InFlight(scalars, in_flight.vectors, gap) if is_kept else InFlight(scalars)
        advance = Advance(front << TIME_SHIFT, front << TIME_SHIFT if packet.drains else _NEVER)
        return Cost(redirect, slot, penalty, advance, as_hinted(source, taken)), after
    back = _interlock(in_flight.vectors, packet.vector_reads, slot)
    extra = chip.unaligned_access * packet.is_unaligned + chip.full_packet * (packet.vector_instructions > 3)
    writes = tuple(
        (r, at + chip.qfloat_latency * (r in packet.qfloat_results)) for r, at in packet.vector_writes
    )
    vectors = _remaining(in_flight.vectors, back + extra, writes, EARLY_VECTOR_STAGE + slot)
    lead = -chip.extract_latency if packet.drains else queue_cycles(chip)
    terms = (max(front, front + extra - lead), back + extra - lead, front + extra, back + extra)
    advance = Advance(*((cycles << TIME_SHIFT) + (1 << COUNT_SHIFT) for cycles in terms))
    penalty += extra + max(-lead, 0)
    cost = Cost(redirect, slot, penalty, advance, as_hinted(source, taken))
    return cost, InFlight(scalars, vectors)


def as_hinted(source: Timing | None, taken: int) -> bool | None:
    return source.hinted[taken] if source and taken < len(source.hinted) else None


def leave(source: Timing | None, taken: int) -> Cost:
    """The way into an import or out of the call, before which the vector unit finishes."""
    return Cost(advance=Advance(0, 0), as_hinted=as_hinted(source, taken))


def predictor_of(address: int) -> int:
    return address // 4 % PREDICTORS


def predict(counter: Value, hinted: Value) -> tuple[Value, Value]:
    """Whether a branch was mispredicted, and its next counter, which expects the hint if under 2."""
    return (counter >= 2).eq(hinted), select(hinted, counter.maximum(1) - 1, counter.minimum(2) + 1)
