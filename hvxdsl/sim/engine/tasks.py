"""Gives an instruction its handler, and works out what its packet needs to know of it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, lru_cache
from typing import NamedTuple, cast

from hvxdsl.isa import VTMP, Form, Instruction
from hvxdsl.sim.engine import actions, state
from hvxdsl.sim.engine.emitter import Action
from hvxdsl.sim.engine.handlers import Dialect, Handler, IeeeMode, handler
from hvxdsl.sim.faults import SimulationError
from hvxdsl.sim.semantics import Control, lookup, lookup_parts, why_unmodelled
from hvxdsl.sim.semantics.context import File, Part
from hvxdsl.sim.semantics.syntax import parse
from hvxdsl.sim.timing import pipeline

STATUS = state.slot("C", Control.USR)
_NO_SLOTS: frozenset[int] = frozenset()


class _Register(NamedTuple):
    """A binding of a register."""

    argument: int
    role: str
    # Which operand names it, if any, and its slot for each value of that operand.
    operand: int | None
    slots: tuple[int, ...]
    stage: int


@dataclass(frozen=True, eq=False)
class Shape:
    """What the tasks of one handler have in common."""

    handler: Handler
    form: Form | None
    registers: tuple[_Register, ...]
    # For each immediate, the index of its argument and that of its operand.
    immediates: tuple[tuple[int, int], ...]
    extended: int | None
    # The arguments that the packet supplies, whatever its other instructions are.
    contextual: tuple[tuple[int, str], ...]
    sets_status: bool


@dataclass(eq=False, slots=True)
class Task:
    """An instruction with its registers resolved to slots, before its packet's renaming."""

    shape: Shape
    arguments: tuple[int, ...]
    old: frozenset[int]
    new: frozenset[int]
    written: frozenset[int]
    forwarded: frozenset[int]
    read_stages: list[tuple[int, int]]
    write_stages: list[tuple[int, int]]


def _meaning(instruction: Instruction, ieee_fp: IeeeMode) -> tuple[object, Action]:
    form = instruction.form
    if form.feature == "ieee_fp" and ieee_fp == "zeros":
        return (form, "zeros"), actions.write_zeros(form)
    if form.feature == "ieee_fp" and not ieee_fp:
        raise SimulationError(
            "ieee-fp",
            f"`{instruction}` is an optional IEEE-result instruction, which gives zeros on many phones",
            hint="Use the qfloat form and convert its result, or allow these with --ieee-fp (ieee_fp=True).",
        )
    if form.is_hmx:
        return form, actions.note_matrix_operands(form)
    meaning = lookup(form)
    if meaning is None:
        message = f"cannot run `{instruction}` ({form.name}): {why_unmodelled(form)}"
        raise SimulationError("unsupported", message)
    if form.name == "Y2_icinva":
        return form, actions.invalidate_code
    if form.new_operand is not None and instruction.values[form.new_operand] == VTMP:
        return (form, "gathered"), actions.store_gathered(meaning)
    return form, meaning


@lru_cache(maxsize=1 << 16)
def instruction_tasks(instruction: Instruction, dialect: Dialect, split: bool) -> tuple[Task, ...]:
    """One task or, if `split`, one for each statement of a compound."""
    form, values = instruction.form, cast("tuple[int, ...]", instruction.values)
    key, action = _meaning(instruction, dialect.ieee_fp)

    def operand_value(name: str) -> int:
        return values[_operand_index(form, name)]

    if not split:
        return (
            _resolve(
                _shape(handler(key, action, dialect, operand_value), form), values, instruction.extended
            ),
        )
    parts = (
        handler((key, index), part, dialect, operand_value) for index, part in enumerate(lookup_parts(form))
    )
    return tuple(_resolve(_shape(part, form), values, instruction.extended) for part in parts)


@cache
def engine_task(action: Action) -> Task:
    no_operands: dict[str, int] = {}
    return _resolve(_shape(handler(action, action, Dialect(), no_operands.__getitem__), None), (), False)


def _operand_index(form: Form | None, name: str) -> int:
    assert form is not None
    return [operand.name for operand in form.operands].index(name)


@cache
def _slots(file: File, part: int, is_reversible: bool) -> tuple[int, ...]:
    # A reversed vector pair has an odd number, and its low half is the odd register.
    numbers = range(max(32, VTMP + 1))
    return tuple(state.slot(file, number ^ part if is_reversible else number + part) for number in numbers)


def _register(compiled: Handler, form: Form | None, argument: int) -> _Register:
    role, file, subject = compiled.bindings[argument]
    index, stage = None, 0
    if form is not None and isinstance(subject, Part):
        index = _operand_index(form, subject.operand)
        operand = form.operands[index]
        slots = _slots(file, subject.part, operand.is_reversible)
        stage = operand.read_stage if role == "old" else operand.write_stage
    else:
        assert isinstance(subject, int)
        slots = (state.slot(file, subject),)
    if form is None:
        return _Register(argument, role, index, slots, 0)
    if role == "old":
        usual = pipeline.ADDRESS_STAGE if file == "R" and compiled.uses_memory else pipeline.INPUT_STAGE
        stage = stage or (pipeline.VECTOR_STAGE if file in "VQ" else usual)
    else:
        usual = pipeline.LOAD_STAGE if form.loads else pipeline.RESULT_STAGE
        stage = stage or (pipeline.VECTOR_RESULT_STAGE if file in "VQ" else usual)
    return _Register(argument, role, index, slots, stage)


@cache
def _shape(compiled: Handler, form: Form | None) -> Shape:
    bindings = list(enumerate(compiled.bindings))
    roles = [binding.role for binding in compiled.bindings]
    register_roles = ("old", "new", "write", "forward", "status", "and")
    return Shape(
        compiled,
        form,
        tuple(_register(compiled, form, at) for at, role in enumerate(roles) if role in register_roles),
        tuple((at, _operand_index(form, b.subject)) for at, b in bindings if isinstance(b.subject, str)),
        roles.index("extended") if "extended" in roles else None,
        tuple((at, role) for at, role in enumerate(roles) if role in ("and", "branch", "pc", "next")),
        "status" in roles,
    )


def _resolve(shape: Shape, values: tuple[int, ...], extended: bool) -> Task:
    arguments = [0] * len(shape.handler.bindings)
    for argument, index in shape.immediates:
        arguments[argument] = values[index] & 0xFFFFFFFF
    if shape.extended is not None:
        arguments[shape.extended] = int(extended)
    old, written, reads, writes = [], [], [], []
    new = forwarded = _NO_SLOTS
    for argument, role, operand, slots, stage in shape.registers:
        arguments[argument] = slot = slots[0 if operand is None else values[operand]]
        is_timed = stage and slot != STATUS and slot < state.PACKET_LOCAL
        if role == "old":
            old.append(slot)
            if is_timed:
                reads.append((slot, stage))
        elif role == "write":
            written.append(slot)
            if is_timed:
                writes.append((slot, stage))
        elif role == "new":
            new |= {slot}
        elif role == "forward":
            forwarded |= {slot}
    return Task(shape, tuple(arguments), frozenset(old), new, frozenset(written), forwarded, reads, writes)


def guard_of(instruction: Instruction) -> actions.Guard | None:
    """The scalar predicate on which all of an instruction depends."""
    form = instruction.form
    term = parse(form.syntax)[0].guard
    if term is None or term.name[0] not in "Pp":
        return None
    is_named = term.name[1:].isdigit()
    number = term.name[1:] if is_named else instruction.values[_operand_index(form, term.name)]
    return actions.Guard(int(cast("int", number)), "new" in term.suffixes, term.prefix == "!")
