"""Bytes to packets."""

from __future__ import annotations

import struct
from collections import defaultdict
from dataclasses import dataclass
from functools import cache, lru_cache

from hvxdsl.errors import HvxError
from hvxdsl.isa import VTMP, Form, Instruction, table
from hvxdsl.isa.instruction import PARSE_DUPLEX, PARSE_ENDLOOP, PARSE_LAST, PARSE_MASK

MAX_WORDS = 4
# The groups of a duplex's high and low halves, for each value of its class field.
DUPLEX_CLASSES = (
    *(("L1", "L1"), ("L1", "L2"), ("L2", "L2"), ("A1", "A1"), ("A1", "L1")),
    *(("A1", "L2"), ("A1", "S1"), ("A1", "S2"), ("L1", "S1"), ("L2", "S1")),
    *(("S1", "S1"), ("S1", "S2"), ("L1", "S2"), ("L2", "S2"), ("S2", "S2")),
)
_OPCODE_SHIFT = 21


class DecodeError(HvxError):
    """Bytes that are no packet."""


def duplex_group(form: Form) -> str:
    return form.name[1:3]


def endloop_suffix(endloop0: bool, endloop1: bool) -> str:
    return ":endloop0" * endloop0 + ":endloop1" * endloop1


@dataclass(frozen=True)
class DecodedPacket:
    """Extenders are folded in, `.new` operands are registers and branch targets are addresses.

    A duplex comes last, as its high half (slot 1) and then its low half (slot 0).
    """

    instructions: tuple[Instruction, ...]
    size: int
    endloop0: bool = False
    endloop1: bool = False

    def __str__(self) -> str:
        return f"{{ {'; '.join(map(str, self.instructions))} }}{endloop_suffix(self.endloop0, self.endloop1)}"


@cache
def _forms_by_group() -> dict[str | int, list[Form]]:
    """Duplex halves by their group, and the other forms by their top four bits."""
    groups: dict[str | int, list[Form]] = defaultdict(list)
    for form in table().forms.values():
        groups[duplex_group(form) if form.is_duplex_half else form.bits >> 28].append(form)
    return groups


@cache
def _candidates(opcode: int) -> list[Form]:
    word = opcode << _OPCODE_SHIFT
    return [
        form
        for form in _forms_by_group()[word >> 28]
        if not ((word ^ form.bits) & form.mask) >> _OPCODE_SHIFT
    ]


@lru_cache(maxsize=1 << 16)
def decode_word(word: int, group: str | None, extended: bool) -> tuple[Form, tuple[int, ...]] | None:
    forms = _forms_by_group()[group] if group else _candidates(word >> _OPCODE_SHIFT)
    matches = [form for form in forms if word & form.mask == form.bits]
    # One encoding is gp-relative alone and absolute after an extender.
    matches.sort(key=lambda form: form.name.startswith("PS_") != extended)
    for form in matches:
        values = [operand.decode(word) for operand in form.operands]
        if None not in values:
            return form, tuple(value or 0 for value in values)
    return None


def new_value(producer: Instruction, odd: int, file: str | None) -> int | None:
    """The register that a `.new` operand gets from `producer`. `odd` is the low bit of its field."""
    form = producer.form
    if "VTMP" in form.implicit_writes:
        return VTMP if file == "V" and not odd else None
    results = [
        (operand, value)
        for operand, value in zip(form.operands, producer.values, strict=True)
        if operand.written and operand.file == file and isinstance(value, int)
    ]
    if not results or results[0][0].width > (1 if file == "R" else 2) or (file == "R" and odd):
        return None
    operand, value = results[0]
    if file == "R" and (form.is_hvx or ((form.loads or form.stores) and operand.name in ("Rx", "Re"))):
        return None
    if len(results) == 2 and file == "V":
        return results[1 - odd][1]
    if operand.width == 2:
        return value ^ odd
    return None if odd else value


def _resolve_new(form: Form, values: list[int], earlier: list[Instruction]) -> None:
    index = form.new_operand
    assert index is not None
    file = form.operands[index].file
    distance, odd = divmod(values[index], 2)
    if file == "V":
        earlier = [instruction for instruction in earlier if instruction.form.hvx_class]
    register = new_value(earlier[-distance], odd, file) if 0 < distance <= len(earlier) else None
    if register is None:
        raise DecodeError("a .new operand has no producer")
    values[index] = register


def _decode(
    whole: int, word: int, group: str | None, extender: int | None, address: int, earlier: list[Instruction]
) -> Instruction:
    """`word` is the instruction's own bits of the `whole` word in the code."""
    found = decode_word(word, group, extender is not None)
    if found is None:
        raise DecodeError(f"{whole:#010x} is no {'duplex' if group else 'instruction'}")
    form, values = found[0], list(found[1])
    if extender is not None:
        if form.extendable is None:
            raise DecodeError(f"an extender precedes `{form.syntax}`, which takes none")
        operand = form.operands[form.extendable]
        # Only six bits of an extended field count, and ld.lld leaves more of the address in some.
        values[form.extendable] = operand.wrap(extender | operand.gather(word) & 0x3F)
    elif form.always_extended:
        raise DecodeError(f"`{form.syntax}` lacks its extender")
    for index, operand in enumerate(form.operands):
        if operand.pc_relative:
            values[index] += address
    if form.new_operand is not None:
        _resolve_new(form, values, earlier)
    return Instruction(form, tuple(values), extender is not None)


def packet_words(code: bytes | bytearray | memoryview, offset: int) -> list[int]:
    words: list[int] = []
    for position in range(offset, offset + 4 * MAX_WORDS, 4):
        if not 0 <= position <= len(code) - 4:
            raise DecodeError("the code ends inside it")
        words += struct.unpack_from("<I", code, position)
        if words[-1] & PARSE_MASK in (PARSE_LAST, PARSE_DUPLEX):
            return words
    raise DecodeError("it has more than four words")


def _instructions(words: list[int], address: int) -> tuple[Instruction, ...]:
    instructions: list[Instruction] = []
    extender = None
    for word in words:
        if word & PARSE_MASK == PARSE_DUPLEX:
            kind = word >> 28 & 0xE | word >> 13 & 1
            if kind == len(DUPLEX_CLASSES):
                raise DecodeError(f"{word:#010x} is no duplex")
            high, low = DUPLEX_CLASSES[kind]
            instructions.append(_decode(word, word >> 16 & 0x1FFF, high, extender, address, instructions))
            instructions.append(_decode(word, word & 0x1FFF, low, None, address, instructions))
        elif word >> 28:
            instructions.append(_decode(word, word & ~PARSE_MASK, None, extender, address, instructions))
        elif extender is None and word & PARSE_MASK != PARSE_LAST:
            extender = (word >> 16 & 0xFFF) << 20 | (word & 0x3FFF) << 6
            continue
        else:
            raise DecodeError("an extender has no instruction")
        extender = None
    return tuple(instructions)


def decode_packet(code: bytes | bytearray | memoryview, offset: int = 0, address: int = 0) -> DecodedPacket:
    """The packet at `offset` in `code`, which runs at `address`. The packet rules are not checked."""
    try:
        words = packet_words(code, offset)
        marks = [word & PARSE_MASK == PARSE_ENDLOOP for word in words] + [False]
        if any(marks[2:]):
            raise DecodeError("its third word is marked as the end of a loop")
        return DecodedPacket(_instructions(words, address), 4 * len(words), marks[0], marks[1])
    except DecodeError as error:
        raise DecodeError(f"no valid packet at {address:#x}: {error.message}") from None
