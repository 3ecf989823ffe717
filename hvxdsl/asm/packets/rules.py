"""The rules of a packet other than its slots and pipes: company, branches, registers and `.new`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from hvxdsl.asm.packets.decode import new_value
from hvxdsl.errors import HvxError
from hvxdsl.isa import VTMP, Form, Instruction
from hvxdsl.isa.hmx import ACTIVATION, WEIGHT
from hvxdsl.isa.registers import register_name

Register = tuple[str, int]
Condition = tuple[int, bool] | None  # The predicate register, and whether it is negated.

PREDICATES, USR, PC = ("C", 4), ("C", 8), ("C", 9)
IMPLICIT_REGISTERS: dict[str, Register] = {
    **{f"P{number}": ("P", number) for number in range(4)},
    **{f"R{number}": ("R", number) for number in (29, 30, 31)},
    **{name: ("C", number) for number, name in enumerate(("SA0", "LC0", "SA1", "LC1"))},
    "VTMP": ("V", VTMP),
    "SGP0": ("S", 0),
    "SGP1": ("S", 1),
    "CCR": ("S", 7),
    "GOSP": ("G", 2),
}
_ALU_KINDS = ("ALU32", "ALU64", "S_2op", "S_3op", "M")


class PacketError(HvxError):
    """Instructions that cannot form a packet. `culprit` is the one to point at."""

    def __init__(self, culprit: Instruction | None, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint=hint)
        self.culprit = culprit


def company_conflict(forms: Sequence[Form], words: int, endloop: bool) -> tuple[int, str] | None:
    """The index of a form that cannot be among these, and why."""
    branches = [index for index, form in enumerate(forms) if form.is_branch]
    for index, form in enumerate(forms):
        if form.is_solo and words > 1:
            return index, "must be alone in its packet" + ", and cannot end a loop" * endloop
        for role, partner, name in ((ACTIVATION, WEIGHT, "a weight"), (WEIGHT, ACTIVATION, "an activation")):
            if role in form.traits and not any(partner in other.traits for other in forms):
                return index, f"needs {name} in its packet"
        if "alu_company_only" in form.traits:
            for other in (*forms[:index], *forms[index + 1 :]):
                is_alu = other.kind.startswith(_ALU_KINDS) or other.name.startswith("SA1_")
                if not is_alu or "float" in other.traits:
                    return index, f"allows only integer ALU instructions beside it, not `{other.syntax}`"
    if branches and endloop:
        return branches[0], "is a branch, which cannot be in the last packet of a hardware loop"
    if len(branches) > 1:
        for index, position in zip(branches, ("first", "second"), strict=False):
            traits = forms[index].traits
            if "lone_branch" in traits and f"may_branch_{position}" not in traits:
                if "may_branch_second" in traits:
                    return index, "is unconditional, so it cannot be the first of two branches"
                return index, "cannot share its packet with another branch"
    return None


def condition(instruction: Instruction) -> Condition:
    form = instruction.form
    if not form.is_predicated:
        return None
    for operand, value in zip(form.operands, instruction.values, strict=True):
        if operand.file == "P" and operand.read and isinstance(value, int):
            return value, "if_not" in form.traits
    named = [IMPLICIT_REGISTERS[name][1] for name in form.implicit_reads if name in ("P0", "P1")]
    return (named[0], "if_not" in form.traits) if named else None


def registers(instruction: Instruction, *, written: bool) -> list[Register]:
    """The single registers that its operands write, or read."""
    found: list[Register] = []
    for operand, value in zip(instruction.form.operands, instruction.values, strict=True):
        if (operand.written if written else operand.read) and operand.file and isinstance(value, int):
            if operand.width == 1:
                found.append((operand.file, value))
            else:
                found += [(operand.file, (value & -operand.width) + part) for part in range(operand.width)]
    return found


def writes(instruction: Instruction) -> list[Register]:
    found = registers(instruction, written=True)
    if PREDICATES in found:
        found += [("P", number) for number in range(4)]
    for name in instruction.form.implicit_writes:
        if name in IMPLICIT_REGISTERS:
            found.append(IMPLICIT_REGISTERS[name])
    return found


def _twice(register: Register, first: Instruction, second: Instruction) -> PacketError:
    name = register_name(*register)
    if first is second:
        return PacketError(first, f"`{first}` writes {name} twice")
    return PacketError(second, f"`{first}` and `{second}` both write {name}")


def _check_writers(register: Register, writers: list[Instruction]) -> None:
    if register[0] == "P":
        # Several compares may write one predicate, which gets their AND, unless one is late.
        if any("late_predicate" in writer.form.traits for writer in writers):
            raise _twice(register, writers[0], writers[1])
        return
    conditions = [condition(writer) for writer in writers]
    for later, each in enumerate(conditions):
        for earlier, other in enumerate(conditions[:later]):
            # With a third writer, one of an opposite pair always coincides with it.
            if each is None or other is None or each == other or (each[0] == other[0] and len(writers) > 2):
                raise _twice(register, writers[earlier], writers[later])


def _check_control_writes(
    packet: Sequence[Instruction], writers: dict[Register, list[Instruction]], loops: tuple[bool, bool]
) -> None:
    if PC in writers:
        raise PacketError(writers[PC][0], "pc is read-only", "Use jumpr.")
    for loop, ends in enumerate(loops):
        for register in (("C", 2 * loop), ("C", 2 * loop + 1)):
            if ends and register in writers:
                writer = writers[register][0]
                raise PacketError(
                    writer, f"`{writer}` and :endloop{loop} both write {register_name(*register)}"
                )
    for other in packet if USR in writers else ():
        if "USR_OVF" in other.form.implicit_writes:
            raise _twice(USR, writers[USR][0], other)
    for whole in writers.get(PREDICATES, ()):
        for other in packet if whole.form.operands[0].width == 1 else ():
            if any(file == "P" for file, _ in registers(other, written=True)):
                raise _twice(PREDICATES, whole, other)


def _check_new_predicate(consumer: Instruction, writers: dict[Register, list[Instruction]]) -> None:
    predicate = condition(consumer)
    if predicate is None:
        return
    name = f"p{predicate[0]}"
    producers = writers.get(("P", predicate[0]))
    if not producers:
        raise PacketError(consumer, f"`{consumer}` uses {name}.new, but nothing in its packet writes {name}")
    whole = [writer for writer in writers.get(PREDICATES, ()) if writer.form.operands[0].width == 1]
    if whole or "late_predicate" in producers[0].form.traits:
        raise PacketError(consumer, f"`{(whole or producers)[0]}` writes {name} too late for `{consumer}`")


def new_register(consumer: Instruction) -> Register:
    index = consumer.form.new_operand
    assert index is not None
    file, value = consumer.form.operands[index].file, consumer.values[index]
    assert file is not None and isinstance(value, int)
    return file, value


def check_new_value(consumer: Instruction, producers: Sequence[Instruction]) -> None:
    register = new_register(consumer)
    name = register_name(*register)
    if not producers:
        raise PacketError(consumer, f"`{consumer}` uses {name}.new, but nothing in its packet writes {name}")
    wanted = condition(consumer)
    producer = next((each for each in producers if condition(each) == wanted), producers[-1])
    reason = None
    if condition(producer) not in (None, wanted):
        reason = "it has another condition"
    elif register[1] not in (new_value(producer, odd, register[0]) for odd in (0, 1)):
        reason = "no scalar pair, vector quad, updated base or implicit result is forwarded"
    elif consumer.form.is_branch and "float" in producer.form.traits:
        reason = "a floating-point result comes too late for a jump"
    if reason:
        raise PacketError(consumer, f"`{producer}` cannot give {name}.new to `{consumer}`: {reason}")


def _check_temporaries(packet: Sequence[Instruction], arch: int) -> None:
    temporaries = [each for each in packet if each.form.is_tmp or "VTMP" in each.form.implicit_writes]
    if len(temporaries) > 1 and arch >= 69:
        first, second = temporaries[:2]
        raise PacketError(
            second, f"`{first}` and `{second}` both have a temporary result: a packet has only one"
        )
    loaded = [register for each in temporaries if each.form.loads for register in writes(each)]
    for instruction in packet if loaded else ():
        results = registers(instruction, written=True)
        if "accumulates" in instruction.form.traits and len(results) == 1 and results[0] in loaded:
            raise PacketError(instruction, f"`{instruction}` cannot accumulate into a .tmp register")


def check_registers(packet: Sequence[Instruction], loops: tuple[bool, bool], arch: int) -> None:
    writers: dict[Register, list[Instruction]] = defaultdict(list)
    for instruction in packet:
        form = instruction.form
        # A .tmp result is never stored. From V69 llvm-mc overlooks the updated base too: see hazards.py.
        for register in writes(instruction):
            if not (form.is_tmp and (register[0] == "V" or arch >= 69)):
                writers[register].append(instruction)
    for register, instructions in writers.items():
        if len(instructions) > 1:
            _check_writers(register, instructions)
    _check_control_writes(packet, writers, loops)
    for instruction in packet:
        if "if_new" in instruction.form.traits:
            _check_new_predicate(instruction, writers)
        if instruction.form.new_operand is not None:
            check_new_value(
                instruction, [each for each in packet if new_register(instruction) in writes(each)]
            )
    _check_temporaries(packet, arch)
