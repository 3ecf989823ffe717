"""Turns a packet, whose instructions act at once, into steps that give the same result one after another.

Producers run before the instructions that read their `.new`, `.cur` or `.tmp` results. Where an instruction
needs a value that an earlier step overwrites, the packet starts by copying it to a spare slot.
"""

from __future__ import annotations

import itertools
import re
import struct
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from hvxdsl.asm import DecodedPacket
from hvxdsl.asm.packets.legality import broken_rule
from hvxdsl.isa import Form, Instruction
from hvxdsl.sim.engine import actions, runtime, state
from hvxdsl.sim.engine.emitter import Action, Binding
from hvxdsl.sim.engine.handlers import Dialect, Handler
from hvxdsl.sim.engine.tasks import STATUS, Task, engine_task, guard_of, instruction_tasks
from hvxdsl.sim.faults import SimulationError
from hvxdsl.sim.semantics.context import File
from hvxdsl.sim.timing.pipeline import Timing

_STACK_POINTER = state.slot("R", actions.STACK_POINTER)
_SHARED_RESULTS = {STATUS, *(state.slot("P", number) for number in range(4))}
# These wait for the vector unit.
_DRAINS = re.compile(r"vextract|^barrier|^syncht|^release")
_COPIES: dict[File, Action] = {file: actions.copy(file) for file in ("R", "P", "C", "V", "Q")}


class Step(NamedTuple):
    handler: Handler
    # One number for each of the handler's bindings.
    arguments: tuple[int, ...]


@dataclass(eq=False, slots=True)
class Plan:
    address: int
    size: int
    steps: list[Step]
    records: bytes
    timing: Timing
    always_continues: bool
    meets: bool
    inlinable: bool
    matrix_forms: list[Form]


def _must_precede(first: Task, second: Task, in_order: bool) -> bool:
    if first.written & second.new or (first.forwarded and first.forwarded & (second.old | second.new)):
        return True
    if second.shape.sets_status and STATUS in first.written:
        return True
    # Memory sees slot 1 before slot 0, and the first branch wins. Both are the order of the encoding.
    a, b = first.shape.handler, second.shape.handler
    return in_order and ((a.uses_memory and b.uses_memory) or (a.branches and b.branches))


def _is_in_order(tasks: list[Task]) -> bool:
    """Whether the tasks can run as they stand, with nothing copied or forwarded. Most packets can."""
    written: frozenset[int] = frozenset()
    wanted = written
    for task in tasks:
        if task.forwarded or task.shape.sets_status or task.old & written or task.written & wanted:
            return False
        written |= task.written
        wanted |= task.new
    return True


def _order(tasks: list[Task]) -> list[Task]:
    waiting, ordered = list(tasks), []
    while len(waiting) > 1:
        chosen = None
        for index, task in enumerate(waiting):
            others = [(at, other) for at, other in enumerate(waiting) if at != index]
            if any(_must_precede(other, task, at < index) for at, other in others):
                continue
            # A task that overwrites what another reads had better wait, to spare a copy.
            if not any(task.written & other.old for _, other in others):
                chosen = index
                break
            chosen = index if chosen is None else chosen
        ordered.append(waiting.pop(chosen or 0))
    return ordered + waiting


class _Renaming:
    """The spare slots of a packet, which hold forwarded values and copies of overwritten ones."""

    def __init__(self) -> None:
        self.copies: list[Step] = []
        self._spare = iter(range(state.SPARE, state.SPARE_END, state.VECTOR_BYTES))
        self._saved: dict[int, int] = {}
        self._forwarded: dict[int, int] = {}

    def apply(self, task: Task, arguments: list[int], written: set[int]) -> None:
        # A histogram counts in every register, even the one that its `.tmp` load names.
        is_histogram = task.shape.form is not None and "hist" in task.shape.form.name
        forwards = {slot: next(self._spare) for slot in task.forwarded}
        for index, (role, file, _) in enumerate(task.shape.handler.bindings):
            slot = arguments[index]
            if role == "old" and slot in self._forwarded and not is_histogram:
                arguments[index] = self._forwarded[slot]
            elif role == "old" and slot in written:
                if slot not in self._saved:
                    self._saved[slot] = next(self._spare)
                    self.copies.append(_copy_step(file, slot, self._saved[slot]))
                arguments[index] = self._saved[slot]
            elif role == "new" and slot not in written:
                arguments[index] = self._forwarded.get(slot, slot)
            elif role == "forward":
                arguments[index] = forwards[slot]
        self._forwarded.update(forwards)


def _steps(tasks: list[Task], address: int, size: int) -> list[Step]:
    renaming = None
    steps: list[Step] = []
    written: set[int] = set()
    branches = 0
    for task in tasks:
        shape, arguments = task.shape, list(task.arguments)
        branches += shape.handler.branches
        if renaming or task.forwarded or task.old & written:
            renaming = renaming or _Renaming()
            renaming.apply(task, arguments, written)
        for index, role in shape.contextual:
            if role == "and":
                arguments[index] = arguments[index] if arguments[index] in written else state.ALL_ONES
            else:
                arguments[index] = (
                    branches if role == "branch" else address if role == "pc" else address + size
                )
        steps.append(Step(shape.handler, tuple(arguments)))
        written |= task.written
        if shape.sets_status:
            written.add(STATUS)
    return renaming.copies + steps if renaming else steps


@cache
def _copy_step(file: File, source: int, destination: int) -> Step:
    compiled = engine_task(_COPIES[file]).shape.handler
    slots = {Binding("old", file): source, Binding("write", file): destination}
    return Step(compiled, tuple(slots[binding] for binding in compiled.bindings))


@cache
def _drains(form: Form) -> bool:
    return bool(_DRAINS.search(form.syntax))


def _hinted(tasks: list[Task]) -> tuple[bool, ...]:
    """A conditional branch without a hint counts as `:nt`."""
    syntaxes = [
        task.shape.form.syntax if task.shape.form else "" for task in tasks if task.shape.handler.branches
    ]
    if not any("if " in syntax for syntax in syntaxes):
        return ()
    outcomes, passed = [], True
    for syntax in syntaxes:
        is_conditional, is_likely = "if " in syntax, ":t" in syntax
        outcomes.append(passed and (is_likely or not is_conditional))
        passed = passed and not is_likely
    return passed, *outcomes


def _timing(packet: DecodedPacket, tasks: list[Task]) -> Timing:
    forms = [instruction.form for instruction in packet.instructions]
    reads: tuple[list[tuple[int, int]], ...] = [], []
    writes: tuple[list[tuple[int, int]], ...] = [], []
    forwarded = frozenset[int]().union(*[task.forwarded for task in tasks])
    qfloats: frozenset[int] = frozenset()
    for task in tasks:
        for read in task.read_stages:
            if read[0] not in forwarded:
                reads[read[0] >= state.FIRST_VECTOR].append(read)
        for write in task.write_stages:
            writes[write[0] >= state.FIRST_VECTOR].append(write)
        if task.shape.form and ".qf" in task.shape.form.syntax.partition("=")[0]:
            qfloats |= task.written
    return Timing(
        sum([form.is_hvx for form in forms]),
        tuple(reads[0]),
        tuple(writes[0]),
        tuple(reads[1]),
        tuple(writes[1]),
        qfloats,
        _hinted(tasks),
        any("vmemu" in form.syntax for form in forms),
        any("loop" in form.syntax for form in forms),
        packet.endloop0 or packet.endloop1,
        any(map(_drains, forms)),
    )


def _write_checks(parts: list[tuple[Instruction, frozenset[int]]]) -> list[Task]:
    """Two conditional writes of one register are legal, and an exception if both happen."""
    checks = []
    for (first, its), (second, others) in itertools.combinations(parts, 2):
        if any(slot < state.PACKET_LOCAL for slot in (its & others) - _SHARED_RESULTS):
            a, b = guard_of(first), guard_of(second)
            if a and b and a != b._replace(is_negated=not b.is_negated):
                checks.append(engine_task(actions.forbid_both(a, b)))
    return checks


def _stack_checks(tasks: list[Task]) -> list[Task]:
    """A frame's release needs none."""
    for task in tasks:
        if _STACK_POINTER in task.written:
            if _STACK_POINTER in task.old:
                return [engine_task(actions.check_stack)]
            if not task.shape.handler.uses_memory:
                return [engine_task(actions.check_new_stack)]
    return []


@cache
def _last_record() -> bytes:
    return struct.pack("=Q", runtime.final_step())


def plan_packet(packet: DecodedPacket, address: int, dialect: Dialect) -> Plan:
    """Raises SimulationError if the packet is illegal, or holds an instruction that this machine refuses."""
    instructions = packet.instructions
    tasks: list[Task] = []
    # Two compounds may compare into one predicate, and then both compares must run before either jump.
    split = len(instructions) > 1 and sum([instruction.form.is_compound for instruction in instructions]) > 1
    writers = []
    for instruction in instructions:
        tasks += instruction_tasks(instruction, dialect, split and instruction.form.is_compound)
        if instruction.form.is_predicated:
            writers.append((instruction, tasks[-1].written))
    if rule := broken_rule(packet):
        hint = "A phone takes an exception, or gives a result that is not defined."
        raise SimulationError("invalid-packet", f"the packet is illegal: {rule}", hint=hint)
    if len(tasks) > 1 and not _is_in_order(tasks):
        tasks = _order(tasks)
    tasks += _stack_checks(tasks) + _write_checks(writers)
    if any(_drains(instruction.form) for instruction in instructions):
        tasks.append(engine_task(actions.drain))
    if packet.endloop0:
        tasks.append(engine_task(actions.end_loop0))
    if packet.endloop1:
        tasks.append(engine_task(actions.end_loop1))
    if matrix_forms := [instruction.form for instruction in instructions if instruction.form.is_hmx]:
        tasks += [engine_task(actions.drain), engine_task(actions.run_matrix_unit)]
    steps = _steps(tasks, address, packet.size)
    records, continues, meets, inlinable = b"", True, False, True
    for handler, arguments in steps:
        records += handler.record.pack(handler.address, *arguments)
        continues = continues and not (handler.branches or handler.traps)
        meets, inlinable = meets or handler.meets, inlinable and handler.inlinable
    timing = _timing(packet, tasks)
    return Plan(
        address,
        packet.size,
        steps,
        records + _last_record(),
        timing,
        continues,
        meets,
        inlinable,
        matrix_forms,
    )
