"""Finds source for a decoded packet: its instructions, in an order that gives the same words again."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice, permutations, product
from typing import NamedTuple

from hvxdsl.asm.packets import pairing
from hvxdsl.asm.packets.decode import DecodedPacket, endloop_suffix
from hvxdsl.asm.packets.packet import Packet
from hvxdsl.errors import HvxError
from hvxdsl.isa import Instruction, Target

_MOST_ORDERS = 720


class Restatement(NamedTuple):
    instructions: tuple[Instruction, ...]
    suffix: str


def statement(instruction: Instruction) -> str | None:
    """Text that the assembler reads as exactly this instruction."""
    if instruction.form.name != "A4_combineii" or instruction.needs_extender:
        return str(instruction)
    # Its own syntax would be read as the other combine(#,#).
    _, high, low = instruction.values
    assert isinstance(high, int) and isinstance(low, int)
    return f"{str(instruction).partition(' =')[0]} = #{(high << 32) + low}" if high else None


def _is_far(instruction: Instruction) -> bool:
    """Whether layout would give it an extender unasked."""
    index = instruction.form.extendable
    if index is None or not instruction.extended or not instruction.form.operands[index].pc_relative:
        return False
    value = instruction.values[index]
    return not isinstance(value, int) or not instruction.form.operands[index].holds(value)


def _spellings(instructions: Sequence[Instruction]) -> Iterator[tuple[list[Instruction], list[Instruction]]]:
    """The instructions as they might have been written, and those whose extender came from layout."""
    yield list(instructions), []
    late = [Instruction(each.form, each.values) if _is_far(each) else each for each in instructions]
    if late != list(instructions):
        yield late, [each for each, was in zip(late, instructions, strict=True) if each is not was]


def _gives(packet: Packet, late: Sequence[Instruction], words: list[int]) -> bool:
    for member in packet.members:
        if any(member.source is each for each in late) and not packet.extend(member):
            return False
    ours, theirs = packet.words(), list(words)
    if len(ours) == len(theirs):
        for position, member, _ in packet.symbolic_operands():
            # The assembler fills the extender of a local `@PCREL`, and the linker only its field.
            if member.extended:
                theirs[position - 1] = ours[position - 1]
    return ours == theirs


def restate(decoded: DecodedPacket, words: list[int], target: Target) -> Restatement | None:
    """None if the packet is illegal, or laid out as llvm-mc never would. Branch targets must be offsets."""
    whole = [part for instruction in decoded.instructions for part in pairing.unpair(instruction)]
    if not all(target.supports(each.form) and statement(each) for each in whole):
        return None
    loops = decoded.endloop0, decoded.endloop1
    has_loads = any(each.form.loads for each in whole)
    # The nops that fill a loop's last packet come after the pairing, which they would otherwise change.
    unpadded = [each for each in whole if each.form.name != "A2_nop"]
    for instructions in (whole, *[unpadded] * (any(loops) and unpadded != whole)):
        for (spelling, late), keeps_order in product(
            _spellings(instructions), (False, True)[: 1 + has_loads]
        ):
            for order in islice(permutations(spelling), _MOST_ORDERS):
                try:
                    if _gives(Packet.of(order, target.arch, loops, keeps_order), late, words):
                        return Restatement(order, endloop_suffix(*loops) + ":mem_noshuf" * keeps_order)
                except HvxError:
                    continue
    return None
