"""Turns a packet, whose instructions act at once, into steps that give the same result one after another.

Producers run before the instructions that read their `.new`, `.cur` or `.tmp` results. Where an instruction
needs a value that an earlier step overwrites, the packet starts by copying it to a spare slot.
"""

from __future__ import annotations

import struct
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

from hvxdsl.asm import DecodedPacket
from hvxdsl.isa import VTMP, Form, Instruction
from hvxdsl.sim.engine import actions, runtime, state, timing
from hvxdsl.sim.engine.emitter import Action, Binding
from hvxdsl.sim.engine.handlers import Handler, handler
from hvxdsl.sim.engine.timing import Timing
from hvxdsl.sim.faults import SimulationError
from hvxdsl.sim.semantics import Control, lookup, lookup_parts, why_unmodelled
from hvxdsl.sim.semantics.context import File, Part

IeeeMode = bool | Literal["zeros"]

_STATUS = state.slot("C", Control.USR)
_STACK_POINTER = state.slot("R", actions.STACK_POINTER)
_COPIES: dict[File, Action] = {file: actions.copy(file) for file in ("R", "P", "C", "V", "Q")}


class Dialect(NamedTuple):
    """The settings of a machine that change what an instruction does."""

    ieee_fp: IeeeMode
    strict_alignment: bool


class Step(NamedTuple):
    handler: Handler
    # One number for each of the handler's bindings.
    arguments: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Plan:
    address: int
    size: int
    steps: tuple[Step, ...]
    records: bytes
    timing: Timing
    always_continues: bool
    inlinable: bool


@dataclass(frozen=True, eq=False)
class _Task:
    """An instruction with its registers resolved to slots, before its packet's renaming."""

    handler: Handler
    form: Form | None
    arguments: tuple[int, ...]
    old: frozenset[int]
    new: frozenset[int]
    written: frozenset[int]
    forwarded: frozenset[int]
    sets_status: bool
    read_stages: tuple[tuple[int, int], ...]
    write_stages: tuple[tuple[int, int], ...]


def _no_operand(name: str) -> int:
    raise KeyError(name)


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
def _instruction_tasks(instruction: Instruction, dialect: Dialect, split: bool) -> tuple[_Task, ...]:
    form = instruction.form
    values = {
        operand.name: value
        for operand, value in zip(form.operands, instruction.values, strict=True)
        if isinstance(value, int)
    }
    key, action = _meaning(instruction, dialect.ieee_fp)
    parts: list[tuple[object, Action]]
    parts = (
        [((key, index), part) for index, part in enumerate(lookup_parts(form))] if split else [(key, action)]
    )
    handlers = (handler(*part, dialect.strict_alignment, values.__getitem__) for part in parts)
    return tuple(_resolve(compiled, form, values, instruction.needs_extender) for compiled in handlers)


@lru_cache(maxsize=16)
def _engine_task(action: Action) -> _Task:
    return _resolve(handler(action, action, True, _no_operand), None, {}, False)


def _resolve(compiled: Handler, form: Form | None, values: dict[str, int], extended: bool) -> _Task:
    operands = {operand.name: operand for operand in form.operands} if form else {}
    slots: dict[str, set[int]] = {role: set() for role in ("old", "new", "write", "forward", "status", "and")}
    arguments, reads, writes = [], [], []
    for role, file, subject in compiled.bindings:
        if isinstance(subject, str):
            arguments.append(values[subject] & 0xFFFFFFFF)
            continue
        if role not in slots:
            arguments.append(int(extended))
            continue
        read_stage = write_stage = 0
        if isinstance(subject, Part):
            operand, number = operands[subject.operand], values[subject.operand]
            # A reversed vector pair has an odd number, and its low half is the odd register.
            slot = state.slot(file, number ^ subject.part if operand.is_reversible else number + subject.part)
            read_stage, write_stage = operand.read_stage, operand.write_stage
        else:
            slot = state.slot(file, subject)
        arguments.append(slot)
        slots[role].add(slot)
        if form is None or slot == _STATUS or slot >= state.PACKET_LOCAL:
            continue
        if role == "old":
            is_address = file == "R" and compiled.uses_memory
            usual = timing.ADDRESS_STAGE if is_address else timing.INPUT_STAGE
            reads.append((slot, read_stage or (timing.VECTOR_STAGE if file in "VQ" else usual)))
        elif role == "write":
            usual = timing.LOAD_STAGE if form.loads else timing.RESULT_STAGE
            writes.append((slot, write_stage or (timing.VECTOR_RESULT_STAGE if file in "VQ" else usual)))
    old, new, written, forwarded = (frozenset(slots[role]) for role in ("old", "new", "write", "forward"))
    sets_status = bool(slots["status"])
    return _Task(
        compiled,
        form,
        tuple(arguments),
        old,
        new,
        written,
        forwarded,
        sets_status,
        tuple(reads),
        tuple(writes),
    )


def _must_precede(first: _Task, second: _Task, in_order: bool) -> bool:
    if first.written & second.new or (first.forwarded and first.forwarded & (second.old | second.new)):
        return True
    if second.sets_status and _STATUS in first.written:
        return True
    # Memory sees slot 1 before slot 0, and the first branch wins. Both are the order of the encoding.
    a, b = first.handler, second.handler
    return in_order and ((a.uses_memory and b.uses_memory) or (a.branches and b.branches))


def _order(tasks: list[_Task]) -> list[_Task]:
    waiting, ordered = list(tasks), []
    while len(waiting) > 1:
        ready = (
            index
            for index, task in enumerate(waiting)
            if not any(
                _must_precede(other, task, at < index) for at, other in enumerate(waiting) if at != index
            )
        )
        ordered.append(waiting.pop(next(ready, 0)))
    return ordered + waiting


def _steps(tasks: list[_Task], address: int, size: int) -> list[Step]:
    spare = iter(range(state.SPARE, state.SPARE_END, state.VECTOR_BYTES))
    copies: list[Step] = []
    steps: list[Step] = []
    saved: dict[int, int] = {}
    forwarded: dict[int, int] = {}
    written: set[int] = set()
    branches = 0
    for task in tasks:
        branches += task.handler.branches
        arguments = list(task.arguments)
        # A histogram counts in every register, even the one that its `.tmp` load names.
        is_histogram = task.form is not None and "hist" in task.form.name
        forwards = {slot: next(spare) for slot in task.forwarded}
        for index, (role, file, _) in enumerate(task.handler.bindings):
            slot = arguments[index]
            if role == "old":
                if slot in forwarded and not is_histogram:
                    arguments[index] = forwarded[slot]
                elif slot in written:
                    if slot not in saved:
                        saved[slot] = next(spare)
                        copies.append(_copy_step(file, slot, saved[slot]))
                    arguments[index] = saved[slot]
            elif role == "new":
                if slot not in written:
                    arguments[index] = forwarded.get(slot, slot)
            elif role == "forward":
                arguments[index] = forwards[slot]
            elif role == "and":
                arguments[index] = slot if slot in written else state.ALL_ONES
            elif role == "branch":
                arguments[index] = branches
            elif role == "pc":
                arguments[index] = address
            elif role == "next":
                arguments[index] = address + size
        steps.append(Step(task.handler, tuple(arguments)))
        written |= task.written
        forwarded.update(forwards)
        if task.sets_status:
            written.add(_STATUS)
    return copies + steps


def _copy_step(file: File, source: int, destination: int) -> Step:
    compiled = _engine_task(_COPIES[file]).handler
    slots = {Binding("old", file): source, Binding("write", file): destination}
    return Step(compiled, tuple(slots[binding] for binding in compiled.bindings))


def _own_penalty(form: Form) -> int:
    if "vmemu" in form.syntax:
        return timing.UNALIGNED_VECTOR_ACCESS
    if "vgather" in form.syntax or "vscatter" in form.syntax:
        return timing.GATHER_OR_SCATTER
    return timing.LOOP_SET_UP if "loop" in form.syntax else 0


def _outcomes(branches: list[_Task]) -> tuple[int, ...]:
    """The cycles lost if no branch is taken, if the first is, and so on."""
    passed, outcomes = 0, []
    for task in branches:
        if task.form is None:
            if_taken, if_not = 0, timing.LOOP_EXIT
        elif not task.form.syntax.count("if "):
            if_taken = if_not = 0
        elif ":t" in task.form.syntax:
            if_taken, if_not = 0, timing.MISPREDICTION
        else:
            if_taken, if_not = timing.MISPREDICTION, 0
        outcomes.append(passed + if_taken)
        passed += if_not
    return (passed, *outcomes)


def _timing(tasks: list[_Task], ends_loop: bool) -> Timing:
    forms = [task.form for task in tasks if task.form is not None]
    forwarded = {slot for task in tasks for slot in task.forwarded}
    return Timing(
        timing.HVX_ISSUE if any(form.is_hvx for form in forms) else timing.SCALAR_ISSUE,
        sum(map(_own_penalty, forms)),
        tuple(read for task in tasks for read in task.read_stages if read[0] not in forwarded),
        tuple(sorted(write for task in tasks for write in task.write_stages)),
        _outcomes([task for task in tasks if task.handler.branches]),
        ends_loop,
    )


def plan_packet(packet: DecodedPacket, address: int, dialect: Dialect) -> Plan:
    """Raises SimulationError if the packet holds an instruction that this machine refuses."""
    # Two compounds may compare into one predicate, and then both compares must run before either jump.
    split = sum(instruction.form.is_compound for instruction in packet.instructions) > 1
    tasks = _order(
        [
            task
            for instruction in packet.instructions
            for task in _instruction_tasks(instruction, dialect, split and instruction.form.is_compound)
        ]
    )
    if any(_STACK_POINTER in task.written and _STACK_POINTER in task.old for task in tasks):
        tasks.append(_engine_task(actions.check_stack))
    if packet.endloop0:
        tasks.append(_engine_task(actions.end_loop0))
    if packet.endloop1:
        tasks.append(_engine_task(actions.end_loop1))
    steps = _steps(tasks, address, packet.size)
    records = [step.handler.record.pack(step.handler.address, *step.arguments) for step in steps]
    return Plan(
        address,
        packet.size,
        tuple(steps),
        b"".join(records) + struct.pack("=Q", runtime.final_step()),
        _timing(tasks, packet.endloop0 or packet.endloop1),
        not any(task.handler.branches or task.handler.traps for task in tasks),
        all(task.handler.inlinable for task in tasks),
    )
