"""The steps that the engine adds to a packet, beside its instructions' meanings."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from hvxdsl.isa import Form
from hvxdsl.isa.hmx import ACTIVATION
from hvxdsl.sim.engine import state
from hvxdsl.sim.engine.emitter import Action, Binding, Emitter
from hvxdsl.sim.memory import GUARD
from hvxdsl.sim.semantics import REGISTER_TYPES, Control
from hvxdsl.sim.semantics.context import File, Part
from hvxdsl.sim.semantics.values import U8, U32
from hvxdsl.sim.timing.records import Event

STACK_POINTER = 29
LPCFG_SHIFT = 8
# No buffer lies this near below the stack of a call.
_LARGEST_ALLOCA = GUARD - 1


def _end_loop(emitter: Emitter, start: Control, count: Control) -> None:
    trips = emitter.read("C", count, new=True)
    again = trips > 1
    if count == Control.LC1:
        # In a packet that ends both loops, the outer one counts only when the inner one is over.
        again &= ~emitter.has_branched()
    emitter.write("C", count, trips - again.to(U32))
    emitter.branch(emitter.read("C", start, new=True), again)


def end_loop0(emitter: Emitter) -> None:
    # After `p3 = spNloop0`, USR counts the trips until p3 becomes true.
    status_slot, p3_slot = state.slot("C", Control.USR), state.slot("P", 3)
    status = emitter.field(status_slot, U32)
    warming = status & 3 << LPCFG_SHIFT
    with emitter.only_if(warming.ne(0), rarely=True):
        emitter.set_field(status_slot, status - (1 << LPCFG_SHIFT))
        emitter.set_field(p3_slot, emitter.field(p3_slot, U8) | warming.eq(1 << LPCFG_SHIFT).mask(U8))
    emitter.reload(status_slot, p3_slot)
    _end_loop(emitter, Control.SA0, Control.LC0)


def end_loop1(emitter: Emitter) -> None:
    _end_loop(emitter, Control.SA1, Control.LC1)


def check_stack(emitter: Emitter) -> None:
    """Catches the overflow of a stack that has other data below it, where no bounds check would."""
    before, after = emitter.read("R", STACK_POINTER), emitter.read("R", STACK_POINTER, new=True)
    limit = emitter.field(state.STACK_LIMIT, U32)
    emitter.stop_unless((after >= limit) | (before < limit), state.Stop.STACK, after)


def check_new_stack(emitter: Emitter) -> None:
    """After a transfer to sp. One far below the stack is a switch to another, and a near one is `alloca`."""
    before, after = emitter.read("R", STACK_POINTER), emitter.read("R", STACK_POINTER, new=True)
    limit = emitter.field(state.STACK_LIMIT, U32)
    is_elsewhere = (limit - after > _LARGEST_ALLOCA) | (before < limit)
    emitter.stop_unless((after >= limit) | is_elsewhere, state.Stop.STACK, after)


def copy(file: File) -> Action:
    """Keeps a register's old value for the instructions that run after its writer."""

    def action(emitter: Emitter) -> None:
        emitter.put(Binding("write", file), emitter.get(Binding("old", file)))

    return action


def store_gathered(meaning: Action) -> Action:
    """A `.new` vector store of `vtmp`."""

    def action(emitter: Emitter) -> None:
        emitter.has_gather = True
        meaning(emitter)
        emitter.has_gather = False

    return action


def drain(emitter: Emitter) -> None:
    """Wait for the vector loads that have missed."""
    emitter.log(Event.DRAIN, emitter.ir.constant(U32, 0))


class Guard(NamedTuple):
    predicate: int
    is_new: bool
    is_negated: bool


@cache
def forbid_both(first: Guard, second: Guard) -> Action:
    """For two conditional instructions of a packet that write one register."""

    def action(emitter: Emitter) -> None:
        a, b = (emitter.read("P", p, is_new).bit(0) ^ is_negated for p, is_new, is_negated in (first, second))
        emitter.stop_unless(~(a & b), state.Stop.TWO_WRITES, emitter.ir.constant(U32, 0))

    return action


def invalidate_code(emitter: Emitter) -> None:
    """`icinva(Rs)`, by which a program says that it has changed its own code."""
    emitter.return_to_python(state.Stop.CODE_CHANGED, emitter.read("R", Part("Rs")))


def note_matrix_operands(form: Form) -> Action:
    """An HMX instruction, which Python runs once the rest of its packet is done."""

    def action(emitter: Emitter) -> None:
        for index, operand in enumerate(form.operands, 2 * (ACTIVATION in form.traits)):
            offset = state.Layout.matrix_operands.offset + U32.size * index
            emitter.set_field(offset, emitter.read("R", Part(operand.name)))

    return action


def run_matrix_unit(emitter: Emitter) -> None:
    emitter.return_to_python(state.Stop.MATRIX, emitter.ir.constant(U32, 0))


def write_zeros(form: Form) -> Action:
    """An IEEE-result instruction, on a chip without them."""

    def action(emitter: Emitter) -> None:
        for operand in form.operands:
            for part in range(operand.width if operand.written else 0):
                emitter.write("V", Part(operand.name, part), emitter.ir.constant(REGISTER_TYPES["V"], 0))

    return action
