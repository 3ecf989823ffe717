"""Holds a decoded packet to the rules by which the assembler forms one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache

from hvxdsl.asm.packets.decode import DecodedPacket
from hvxdsl.asm.packets.member import CHECK_ALL, NEW_PREDICATE, NEW_VALUE, profile_of, result_mask
from hvxdsl.asm.packets.pairing import unpair
from hvxdsl.asm.packets.rules import PacketError, check_registers, company_conflict
from hvxdsl.asm.packets.shuffle import (
    SLOT0,
    SLOT1,
    SLOT_COUNT,
    Conflict,
    duplex_needs,
    needs_of,
    shuffle,
    slot_names,
)
from hvxdsl.isa import Form, Instruction

# Words a reason, given the packet's instructions.
_Wording = Callable[[Sequence[Instruction]], str]


def broken_rule(packet: DecodedPacket, arch: int = 73) -> str | None:
    """Why no assembler would make the packet, or None if it is legal.

    Writes of one register under unrelated conditions are legal here: only a run shows whether both happen.
    """
    instructions, loops = packet.instructions, (packet.endloop0, packet.endloop1)
    forms = tuple([each.form for each in instructions])
    if wording := _layout_fault(forms, packet.size // 4, True in loops, arch):
        return wording(instructions)
    whole = [part for instruction in instructions for part in unpair(instruction)]
    if True in loops or _registers_may_clash(whole, arch):
        try:
            check_registers(whole, loops, arch)
        except PacketError as error:
            return error.message
    return None


@lru_cache(maxsize=1 << 16)
def _layout_fault(forms: tuple[Form, ...], words: int, endloop: bool, arch: int) -> _Wording | None:
    """The rules that depend on the forms alone: company, slots, pipes and order."""
    if len(forms) > SLOT_COUNT:
        return lambda _: f"a packet holds at most four instructions, but this has {len(forms)}"
    if company := company_conflict(forms, words, endloop):
        return lambda names: f"`{names[company[0]]}` {company[1]}"
    needs = [needs_of(form, arch) for form in forms if not form.is_duplex_half]
    if len(needs) < len(forms):
        needs.append(duplex_needs(forms[-2].is_branch or forms[-1].is_branch))
    if isinstance(conflict := shuffle(tuple(needs), False), Conflict):
        return lambda names: conflict.explain(names, needs)
    slots = [SLOT0 | SLOT1 if form.is_duplex_half else form.resources(arch)[0] for form in forms]
    if late := _first_without_slot(slots):
        return lambda names: (
            f"the words are out of order: `{names[late]}` needs {slot_names(slots[late])}, "
            f"so it cannot follow `{names[late - 1]}`"
        )
    return None


def _first_without_slot(slots: Sequence[int]) -> int | None:
    """The hardware hands out slots by position: each word takes the highest that it can below the last."""
    slot = SLOT_COUNT
    for index, wanted in enumerate(slots):
        slot = (wanted & (1 << slot) - 1).bit_length() - 1
        if slot < 0:
            return index
    return None


def _registers_may_clash(packet: Sequence[Instruction], arch: int) -> bool:
    written = count = 0
    for instruction in packet:
        _, steps, implicit_mask, result_count = profile_of(instruction.form, arch)
        if steps & (CHECK_ALL | NEW_PREDICATE | NEW_VALUE):
            return True
        written |= implicit_mask
        count += result_count
        for operand, value in zip(instruction.form.operands, instruction.values, strict=True):
            if operand.written and isinstance(value, int):
                written |= result_mask(operand, value)
    return written.bit_count() != count
