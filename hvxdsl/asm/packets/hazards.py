"""What llvm-mc accepts although the manuals forbid it. We give its bytes, and a warning."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations

from hvxdsl.asm.packets.rules import USR, condition, new_register, registers, writes
from hvxdsl.isa import VTMP, Form, Instruction
from hvxdsl.isa.registers import register_name

Hazard = tuple[Instruction, str]

_COUNTERS = {("C", number) for number in (14, 15, 30, 31)}


def sets_up_loop(form: Form) -> bool:
    return "SA0" in form.implicit_writes or "SA1" in form.implicit_writes


def _is_late_branch(form: Form) -> bool:
    is_register_jump = "jumpr" in form.syntax and "if_new" in form.traits
    return is_register_jump or form.kind == "NCJ" or "dealloc_return" in form.syntax


def _may_coincide(first: Instruction, second: Instruction) -> bool:
    one, other = condition(first), condition(second)
    return one is None or other != (one[0], not one[1])


def _vector_hazards(instruction: Instruction, others: list[Instruction]) -> Iterator[str]:
    form = instruction.form
    if form.is_tmp or form.is_cur:
        results = {register for register in writes(instruction) if register[0] == "V"}
        readers = [other for other in others if not results.isdisjoint(registers(other, written=False))]
        if not readers and not any(other.form.hvx_class == "HIST" for other in others):
            yield "has a result that nothing in its packet uses"
        for other in readers if form.is_tmp else ():
            if "accumulates" in other.form.traits and not results.isdisjoint(writes(other)):
                yield f"feeds the accumulator of `{other}`, which the manual forbids"
    stored = (new_register(other) for other in others if other.form.new_operand is not None)
    if "VTMP" in form.implicit_writes and ("V", VTMP) not in stored:
        yield "needs `vmem(...) = vtmp.new` in its packet, or it gathers to nowhere"
    if form.hvx_class == "HIST" and not any(other.form.is_tmp and other.form.loads for other in others):
        yield "needs a .tmp load in its packet"


def _scalar_hazards(instruction: Instruction, others: list[Instruction]) -> Iterator[str]:
    if sets_up_loop(instruction.form):
        for other in others:
            if _is_late_branch(other.form):
                yield f"shares its packet with `{other}`, which the manual forbids"
    elif instruction.form.kind == "CR":
        written = set(registers(instruction, written=True))
        for register in sorted(written & _COUNTERS):
            yield f"writes {register_name(*register)}, which is read-only"
        for other in others if USR in written else ():
            if "float" in other.form.traits:
                yield f"shares its packet with `{other}`, which also writes usr"


def hazards(packet: Sequence[Instruction], suspects: Sequence[int]) -> Iterator[Hazard]:
    for index in suspects:
        instruction = packet[index]
        find = _vector_hazards if instruction.form.is_hvx else _scalar_hazards
        for text in find(instruction, [*packet[:index], *packet[index + 1 :]]):
            yield instruction, f"`{instruction}` {text}"


def shared_results(packet: Sequence[Instruction]) -> Iterator[Hazard]:
    """Writes under unrelated conditions, and any write of the base that a .tmp load updates."""
    for first, second in combinations(packet, 2):
        for file, number in sorted(set(writes(first)) & set(writes(second))):
            is_temporary = file == "V" and (first.form.is_tmp or second.form.is_tmp)
            if file != "P" and not is_temporary and _may_coincide(first, second):
                name = register_name(file, number)
                yield (
                    second,
                    f"`{first}` and `{second}` both write {name}: if both run, that raises an exception",
                )
                break


def pipelined_loop_hazards(last_packet: Sequence[Instruction]) -> Iterator[Hazard]:
    """For the packet that ends a loop set up by spNloop0."""
    for instruction in last_packet:
        if ("P", 3) in writes(instruction):
            yield instruction, f"`{instruction}` writes p3, which the end of an spNloop0 loop also does"


def reordered_accesses(written: Sequence[Instruction], placed: Sequence[Instruction]) -> Iterator[Hazard]:
    """For a packet under `:mem_noshuf`, which cannot lift a store that needs slot 0 above a load."""
    before, after = (
        [each for each in order if each.form.loads or each.form.stores] for order in (written, placed)
    )
    if len(before) == 2 and before[0].form.stores and after == before[::-1] != before:
        yield before[1], f"`{before[1]}` still goes first, although the packet is :mem_noshuf"
