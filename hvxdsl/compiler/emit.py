"""Appending allocated procedures to a routine's code: their frames, loops, branches and tables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hvxdsl.asm import fits
from hvxdsl.compiler.ir.linear import Value
from hvxdsl.compiler.ir.nodes import (
    CALLS,
    VECTOR_BYTES,
    Argument,
    Buffer,
    Fixed,
    Loop,
    Node,
    Op,
    Procedure,
    Pseudo,
    Routine,
    form_named,
    layout,
    operations,
)
from hvxdsl.compiler.ir.registers import CALLEE_SAVED, SAVE_AREA_BYTES
from hvxdsl.compiler.packets.resources import item_of
from hvxdsl.compiler.passes.cleanup import count_uses
from hvxdsl.compiler.registers.frame import Frame
from hvxdsl.compiler.registers.liveness import packets_and_loops
from hvxdsl.errors import Location
from hvxdsl.isa import VTMP, Instruction, Label
from hvxdsl.skel.abi import BAD_PARAMETER, OK
from hvxdsl.skel.handle import FORK_JOIN
from hvxdsl.skel.routines import Draft

_SP, _FP, _LR = 29, 30, 31
_FIRST_MODIFIER = 6  # m0 is also c6.
# A conditional jump reaches 64 KiB. Over a body with more operations than this, it may need an extender.
_SURELY_NEAR = 4000


@dataclass(frozen=True)
class Allocated:
    source: Procedure
    nodes: list[Node]
    registers: Mapping[Value, int]
    frame: Frame


def emit_procedures(
    procedures: Sequence[Allocated],
    draft: Draft,
    callees: Mapping[Routine, int],
    *,
    is_kernel: bool,
    pack: bool,
) -> None:
    """A routine's own procedure, and then its parallel regions, which the pool calls as C functions."""
    labels: dict[Argument, Label] = {each.source: draft.code.label("procedure") for each in procedures}
    labels.update((callee, draft.stub(number)) for callee, number in callees.items())
    for index, procedure in enumerate(procedures):
        draft.code.bind(labels[procedure.source])
        _Emitter(procedure, draft, labels, pack, saves=is_kernel or index > 0).run()


def _instruction(name: str, *values: int | Label) -> Instruction:
    return Instruction(form_named(name), values)


class _Emitter:
    def __init__(
        self, procedure: Allocated, draft: Draft, labels: dict[Argument, Label], pack: bool, saves: bool
    ) -> None:
        self.procedure, self.draft, self.labels, self.pack = procedure, draft, labels, pack
        self.code = draft.code
        self.registers = procedure.registers
        self.refusal: Label | None = None
        # The last packet waits here, in case a jump or the end of a loop can join it.
        self.waiting: list[tuple[Instruction, Location | None]] = []
        self.written: set[tuple[str, int]] = set()
        codes = {op.code for op in operations(procedure.nodes)}
        used = {number for value, number in self.registers.items() if value.file == "R"}
        used.update(CALLEE_SAVED if Pseudo.CALL in codes else ())
        self.saved = [pair for pair in CALLEE_SAVED[::2] if saves and (pair in used or pair + 1 in used)]
        calls = not CALLS.isdisjoint(codes)
        self.has_frame = bool(self.saved) or calls or procedure.frame.size > SAVE_AREA_BYTES

    def run(self) -> None:
        frame = self.procedure.frame
        if self.has_frame:
            self.packet(_instruction("S2_allocframe", _SP, frame.size))
            self.each_saved("S2_storerd_io")
            if frame.vector_slots:
                self.packet(_instruction("A2_andir", _SP, _SP, -VECTOR_BYTES))
        self.region(self.procedure.nodes)
        self.leave(OK)
        if self.refusal is not None:
            self.code.bind(self.refusal)
            self.leave(BAD_PARAMETER)

    def each_saved(self, name: str) -> None:
        moves = []
        for pair in self.saved:
            place = (_FP, 4 * (pair - CALLEE_SAVED.stop))
            moves.append(_instruction(name, *((*place, pair) if "store" in name else (pair, *place))))
        for first in range(0, len(moves), 2):
            self.packet(*moves[first : first + 2])

    def leave(self, status: int) -> None:
        self.each_saved("L2_loadrd_io")
        back = _instruction("L4_return", _FP, _FP) if self.has_frame else _instruction("J2_jumpr", _LR)
        self.packet(_instruction("A2_tfrsi", 0, status), back)

    def flush(self, endloop: int | None = None) -> None:
        if self.waiting:
            instructions, locations = zip(*self.waiting, strict=True)
            self.code.packet(*instructions, endloop=endloop, location=locations[0], locations=locations)
        self.waiting, self.written = [], set()

    def packet(self, *instructions: Instruction, location: Location | None = None) -> None:
        self.flush()
        self.waiting = [(each, location) for each in instructions]
        self.flush()

    def can_join(self, extra: Sequence[tuple[Instruction, bool]] = (), endloop: bool = False) -> bool:
        items = [(each.form, each.needs_extender) for each, _ in self.waiting]
        items += [(each.form, extended) for each, extended in extra]
        return bool(self.waiting) and fits(items, endloop=endloop, arch=self.code.target.arch)

    def control(
        self, instruction: Instruction, reads: Value | None, location: Location | None, far: bool = False
    ) -> None:
        """Add a jump or a loop's set-up to the waiting packet, or else to a new one."""
        is_late = reads is not None and (reads.file, self.registers[reads]) in self.written
        # Loop set-up writes the status register, as saturating and float instructions do.
        is_busy = any(each.form.implicit_writes for each, _ in self.waiting)
        if not self.pack or is_late or is_busy or not self.can_join([(instruction, far)]):
            self.flush()
        self.waiting.append((instruction, location))

    def bind(self, label: Label) -> None:
        self.flush()
        self.code.bind(label)

    def region(self, nodes: list[Node]) -> None:
        for step in packets_and_loops(nodes):
            if isinstance(step, Loop):
                self.loop(step)
            elif isinstance(step[0].code, Pseudo):
                self.barrier(step[0])
            else:
                self.flush()
                read = {value for op in step for value in op.uses()}
                for op in step:
                    if op.fused is not None and op.fused.is_cur and op.results[0] not in read:
                        # Its reader was dead code in this copy of the loop's body.
                        op.fused = None
                ordered = sorted(step, key=lambda op: item_of(op, op.fused))
                self.waiting = [(self.instruction(op), op.location) for op in ordered]
                self.written = {(value.file, self.registers[value]) for op in step for value in op.results}

    def loop(self, loop: Loop) -> None:
        start, end = self.code.label("loop"), self.code.label("end")
        far = len(operations(loop.body)) > _SURELY_NEAR
        if loop.condition is not None:
            self.control(
                _instruction("J2_jumpf", self.registers[loop.condition], end),
                loop.condition,
                loop.location,
                far,
            )
        if loop.level is not None:
            count = next(iter(loop.trips.terms), None)
            name = f"J2_loop{loop.level}{'i' if count is None else 'r'}"
            trips = loop.trips.constant if count is None else self.registers[count]
            self.control(_instruction(name, start, trips), count, loop.location)
        self.bind(start)
        self.region(loop.body)
        if loop.level is not None:
            if not self.can_join(endloop=True):
                self.flush()
                self.waiting = [(_instruction("A2_nop"), loop.location)]
            self.flush(endloop=loop.level)
        elif loop.again is not None:
            self.control(
                _instruction("J2_jumptpt", self.registers[loop.again], start), loop.again, loop.location, far
            )
        if loop.level is not None or loop.again is not None:
            self.draft.note_loop(start, loop.location, loop.iterations)
        self.bind(end)

    def barrier(self, op: Op) -> None:
        if op.code is Pseudo.ENTRY:
            read = count_uses(self.procedure.nodes)
            moves = (
                (self.registers[value], source) for source, value in enumerate(op.results) if read[value]
            )
            self.packet(
                *(_instruction("A2_tfr", target, source) for target, source in moves if target != source)
            )
        elif op.code is Pseudo.REQUIRE:
            self.refusal = self.refusal or self.code.label("refuse")
            self.packet(
                _instruction("J2_jumpf", self.registers[op.value(0)], self.refusal), location=op.location
            )
        elif op.code is Pseudo.CALL:
            routine, words, _ = op.args
            assert isinstance(words, int)
            callee = self.draft.stub(routine) if isinstance(routine, str) else self.labels[routine]
            self.packet(
                _instruction("A2_addi", 0, _FP, -SAVE_AREA_BYTES - 4 * words),
                _instruction("A2_tfr", 2, self.registers[op.value(2)]),
                _instruction("J2_call", callee),
                location=op.location,
            )
        elif op.code is Pseudo.INDEXED:
            self.indexed(op)
        elif op.code is Pseudo.FORK:
            copies = (_instruction("A2_tfr", at, self.registers[op.value(at)]) for at in (1, 2))
            self.packet(_instruction("C4_addipc", 0, self.labels[op.args[0]]), *copies, location=op.location)
            self.packet(_instruction("J2_call", self.draft.stub(FORK_JOIN)), location=op.location)

    def indexed(self, op: Op) -> None:
        """No modifier register is live here, since each innermost loop sets its own."""
        name, (base, *operands) = str(op.args[0]), (self.registers[each] for each in op.uses())
        if op.results:
            # A release holds back only a load from its own address.
            self.packet(_instruction(name, base, 0), location=op.location)
            self.packet(
                _instruction("V6_vL32b_ai", self.registers[op.results[0]], base, 0), location=op.location
            )
            return
        last, offsets, other = operands
        self.control(_instruction("A2_tfrrcr", _FIRST_MODIFIER, last), op.value(2), op.location)
        if form_named(name).stores:
            self.packet(_instruction(name, base, 0, offsets, other), location=op.location)
        else:
            store = _instruction("V6_vS32b_new_ai", other, 0, VTMP)
            self.packet(_instruction(name, base, 0, offsets), store, location=op.location)

    def instruction(self, op: Op) -> Instruction:
        shape = layout(op.form)
        values: list[int | Label] = []
        for operand in op.form.operands:
            is_result = operand.written and not operand.read
            item = (
                op.results[shape.results.index(operand)] if is_result else op.args[shape.args.index(operand)]
            )
            if isinstance(item, Value):
                values.append(self.registers[item] + (_FIRST_MODIFIER if operand.file == "C" else 0))
            elif isinstance(item, Fixed):
                values.append(self.registers[op.results[0]] if item.number is None else item.number)
            elif isinstance(item, int):
                values.append(operand.wrap(item) if operand.extendable else item)
            else:
                assert isinstance(item, Buffer) and item.content is not None
                values.append(self.draft.table(item.content))
        return Instruction(op.fused or op.form, tuple(values))
