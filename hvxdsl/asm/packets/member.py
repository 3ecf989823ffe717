"""An instruction with all that forming a packet needs to know of it, worked out once."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from hvxdsl.asm.packets import pairing
from hvxdsl.asm.packets.hazards import sets_up_loop
from hvxdsl.asm.packets.rules import IMPLICIT_REGISTERS, PacketError
from hvxdsl.asm.packets.shuffle import Needs, needs_of
from hvxdsl.isa import Form, Instruction, Operand

# Which of the slower steps a packet needs because of a member. Most packets need none.
CHECK_ALL, CHECK_COMPANY, CHECK_HAZARDS, NEW_PREDICATE, NEW_VALUE, MAY_JOIN, SYMBOLIC = 1, 2, 4, 8, 16, 32, 64
SHARED_RESULT = 128
# These two are counted, as it takes two to matter.
ONE_BRANCH, ONE_HALF = 1 << 8, 1 << 12

_MASK_SHIFTS = {"R": 0, "V": 32, "Q": 65, "P": 69, "C": 73, "G": 105, "S": 137}


def register_mask(file: str, number: int, width: int = 1) -> int:
    return (1 << width) - 1 << _MASK_SHIFTS[file] + (number & -width)


def result_mask(operand: Operand, number: int) -> int:
    return register_mask(operand.file, number, operand.width) if operand.written and operand.file else 0


class Profile(NamedTuple):
    """What holds for every instruction of a form."""

    needs: Needs
    steps: int
    implicit_mask: int
    result_count: int  # If a mask has fewer bits, the instruction writes one register twice.


@cache
def profile_of(form: Form, arch: int) -> Profile:
    if form.is_duplex_half:
        raise PacketError(None, f"{form.name} is half of a duplex: give the full instruction")
    implicit = [IMPLICIT_REGISTERS[name] for name in form.implicit_writes if name in IMPLICIT_REGISTERS]
    results = [operand for operand in form.operands if operand.written]
    is_temporary = form.is_tmp or "VTMP" in form.implicit_writes
    writes_control = any(
        file not in ("R", "P", "V", "Q") for file in [*(each.file for each in results), *dict(implicit)]
    )
    reasons = {
        CHECK_ALL: is_temporary
        or (writes_control and not sets_up_loop(form))
        or "late_predicate" in form.traits,
        CHECK_COMPANY: form.is_solo or form.is_hmx or "alu_company_only" in form.traits,
        CHECK_HAZARDS: is_temporary or writes_control or form.is_cur or form.hvx_class == "HIST",
        NEW_PREDICATE: "if_new" in form.traits,
        NEW_VALUE: form.new_operand is not None,
        MAY_JOIN: form.name in pairing.COMPOUND_JUMPS,
        ONE_BRANCH: form.is_branch,
        ONE_HALF: form.name in pairing.DUPLEX_FORMS,
    }
    return Profile(
        needs_of(form, arch),
        sum(step for step, applies in reasons.items() if applies),
        sum(register_mask(*register) for register in implicit),
        len(implicit) + sum(operand.width for operand in results),
    )


class Member:
    """What takes one word of a packet, besides an extender: an instruction, a compound or a duplex."""

    __slots__ = ("extender", "instruction", "low", "needs", "source", "steps", "word", "writes")

    def __init__(
        self, instruction: Instruction, profile: Profile, word: int, extender: int | None, writes: int
    ) -> None:
        self.instruction = instruction  # Of a duplex, the high half.
        self.source = instruction  # What the user wrote.
        self.low: Instruction | None = None
        self.needs, self.steps, implicit_mask, result_count = profile
        self.word, self.extender = word, extender
        self.writes = writes | implicit_mask
        if self.writes.bit_count() != result_count:
            self.steps |= CHECK_ALL

    @classmethod
    def of(cls, instruction: Instruction, arch: int) -> Member:
        profile = profile_of(instruction.form, arch)
        *extender, word = instruction.words()
        writes = steps = 0
        for operand, value in zip(instruction.form.operands, instruction.values, strict=True):
            if not isinstance(value, int):
                steps = SYMBOLIC
            elif operand.written:
                writes |= result_mask(operand, value)
        member = cls(instruction, profile, word, extender[0] if extender else None, writes)
        member.steps |= steps
        return member

    def copy(self) -> Member:
        twin = Member.__new__(Member)
        twin.instruction, twin.source, twin.low = self.instruction, self.source, self.low
        twin.needs, twin.steps, twin.writes = self.needs, self.steps, self.writes
        twin.word, twin.extender = self.word, self.extender
        return twin

    @property
    def extended(self) -> bool:
        return self.extender is not None

    def __str__(self) -> str:
        return str(self.instruction) if self.low is None else f"{self.instruction}; {self.low}"
