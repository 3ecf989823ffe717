"""Notices code that was compiled for 64-byte HVX, which no ELF flag or attribute records."""

from __future__ import annotations

from array import array
from collections.abc import Iterable

from hvxdsl.asm.packets.decode import decode_word
from hvxdsl.asm.packets.rules import registers, writes
from hvxdsl.isa import Instruction, table
from hvxdsl.isa.instruction import PARSE_DUPLEX, PARSE_MASK

_NEARBY_WORDS = 48
_ADVICE = "compile it with -mhvx-length=128B"


def _instruction(word: int) -> Instruction | None:
    is_whole = word >> 28 and word & PARSE_MASK != PARSE_DUPLEX
    found = decode_word(word & ~PARSE_MASK, None, False) if is_whole else None
    return Instruction(*found) if found else None


def _leaves_half_a_vector(instruction: Instruction) -> bool:
    """Whether its result is an address that is aligned to 64 bytes only."""
    name, (result, source, *_, amount) = instruction.form.name, instruction.values
    if name == "A2_addi":
        return result == source and isinstance(amount, int) and amount % 128 == 64
    return amount == (-64 if name == "A2_andir" else 6)


def _is_vector_base(register: tuple[str, int], words: Iterable[int]) -> bool:
    """An aligned access beside a `valign` of the same address is how compilers load an unaligned vector."""
    users = []
    for instruction in filter(None, map(_instruction, words)):
        if register in registers(instruction, written=False):
            users.append(instruction.form.syntax)
        if register in writes(instruction) or "return" in instruction.form.traits:
            break
    return any("vmem(" in each for each in users) and not any("align(" in each for each in users)


def narrow_vector_sign(code: bytes) -> tuple[int, str] | None:
    """The offset of an instruction that only suits 64-byte vectors, and what to tell the user."""
    words = array("I", code[: len(code) // 4 * 4])
    for form in (table().forms[name] for name in ("A2_andir", "A2_addi", "S2_addasl_rrri")):
        mask, bits = form.mask, form.bits
        for index in [index for index, word in enumerate(words) if word & mask == bits]:
            instruction = _instruction(words[index])
            is_extended = index and not words[index - 1] >> 28
            if instruction is None or is_extended or not _leaves_half_a_vector(instruction):
                continue
            (register,) = writes(instruction)
            sides = [words[index + 1 : index + _NEARBY_WORDS]]
            if form.name == "A2_addi":
                sides.append(words[max(index - _NEARBY_WORDS, 0) : index][::-1])
            if any(_is_vector_base(register, side) for side in sides):
                reason = f"`{instruction}` makes the address of a vmem"
                return 4 * index, f"seems to be built for 64-byte vectors, as {reason}; {_ADVICE}"
    return None
