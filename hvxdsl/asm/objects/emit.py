"""Writes the bytes of a section that has its layout, and lists what only a linker can fill."""

from __future__ import annotations

from typing import NamedTuple

from hvxdsl.asm.diagnostics import Diagnostics, Where
from hvxdsl.asm.objects.encoding import fixed_width
from hvxdsl.asm.objects.expression import Evaluator, Term, Unextended, references
from hvxdsl.asm.objects.layout import local_address
from hvxdsl.asm.objects.relocations import (
    LOCAL_BRANCHES,
    data_relocation,
    is_pc_relative,
    operand_relocations,
)
from hvxdsl.asm.objects.section import Alignment, Computed, Datum, PendingPacket, Section, pack_words
from hvxdsl.asm.packets.member import Member
from hvxdsl.errors import HvxError
from hvxdsl.isa import Label, Operand
from hvxdsl.isa.instruction import PARSE_LAST, PARSE_MORE, extender_word

_NOP = 0x7F00_0000
_PACKET_BYTES = 16


class Fixup(NamedTuple):
    """A relocation whose symbol is not yet one of the object's."""

    offset: int
    kind: str
    term: Term
    where: Where
    operand: Operand | None = None


def _nops(size: int) -> bytes:
    """A packet closes whenever a multiple of 16 bytes remains."""
    packets, rest = divmod(size, _PACKET_BYTES)
    whole = pack_words([_NOP | PARSE_MORE] * 3 + [_NOP | PARSE_LAST])
    return bytes(size % 4) + whole[_PACKET_BYTES - rest // 4 * 4 :] + whole * packets


def _gap(alignment: Alignment, size: int) -> bytes:
    if alignment.fill is None:
        return _nops(size)
    if size % len(alignment.fill):
        raise HvxError(f"the gap of {size} bytes is no multiple of its {len(alignment.fill)}-byte fill")
    return alignment.fill * (size // len(alignment.fill))


def _out_of_reach(member: Member, operand: Operand, distance: int) -> HvxError:
    source = member.source
    away = f"the target of `{source}` is {distance} bytes away"
    if distance % 4:
        return HvxError(f"{away}, which is no multiple of 4")
    message = f"{away}, but it reaches {operand.minimum}..{operand.maximum}"
    if not operand.extendable:
        return HvxError(
            message, hint="This branch takes no extender: compare into a predicate, and jump on that."
        )
    if any(isinstance(value, Unextended) for value in source.values):
        return HvxError(message, hint="Drop the # to allow an extender.")
    return HvxError(message, hint="Its packet has no room for an extender: move an instruction out.")


class Emitter:
    """`self_contained` also fills `add(pc,##label)`, for code that no linker will see."""

    def __init__(self, section: Section, diagnostics: Diagnostics, self_contained: bool) -> None:
        self._section = section
        self._diagnostics = diagnostics
        self._self_contained = self_contained
        self._evaluator = Evaluator()
        self.content = bytearray()
        self.fixups: list[Fixup] = []
        for fragment in section.fragments:
            self.content += fragment.data
            for datum in fragment.fixups:
                try:
                    self._datum(fragment.address + datum.offset, datum)
                except HvxError as error:
                    diagnostics.error(datum.where, error)
            if fragment.tail is not None:
                try:
                    self.content += self._tail(fragment.tail, fragment.tail_size)
                except HvxError as error:
                    diagnostics.error(fragment.tail.where, error)
                    self.content += bytes(fragment.tail_size)

    def _tail(self, tail: PendingPacket | Alignment | Computed, size: int) -> bytes:
        if isinstance(tail, Alignment):
            return _gap(tail, size)
        if isinstance(tail, Computed):
            return tail.content
        words = tail.packet.words()
        for position, member, index in tail.packet.symbolic_operands():
            self._operand(words, position, member, index, tail.where)
        return pack_words(words)

    def _datum(self, offset: int, datum: Datum) -> None:
        term = self._evaluator.term(datum.value)
        if term.is_constant:
            self.content[offset : offset + datum.size] = fixed_width(term.constant, datum.size)
            return
        is_relative = term.minus is not None
        if term.minus is not None:
            # The linker subtracts the datum's own address, so that must be a known distance away.
            base = self._evaluator.definition(term.minus)
            if base.plus is None or base.plus.section is not self._section:
                raise HvxError(f"{term.minus} can only be subtracted in its own section")
            term = term._replace(
                minus=None, constant=term.constant + offset - base.plus.address - base.constant
            )
        self.fixups.append(
            Fixup(offset, data_relocation(datum.size, term.variant, is_relative), term, datum.where)
        )

    def _operand(self, words: list[int], position: int, member: Member, index: int, where: Where) -> None:
        form, value = member.instruction.form, member.instruction.values[index]
        operand, start = form.operands[index], len(self.content)
        term = self._evaluator.term(value)
        if term.minus is not None:
            raise HvxError(f"{term.minus} can only be subtracted from a label of its own section")
        target = local_address(self._evaluator, term, self._section)
        if (
            self._self_contained
            and isinstance(value, Label)
            and target is not None
            and not operand.pc_relative
        ):
            words[position - 1] |= extender_word(target - start)
            words[position] |= operand.scatter(target - start & 0x3F)
            return
        # llvm-mc gives an expression one relocation for each symbol that it names, all alike.
        choices = [
            operand_relocations(form, index, member.extended, variant) for _, variant in references(value)
        ]
        for word, kinds in enumerate(zip(*choices, strict=True), position - member.extended):
            for kind in kinds:
                if kind not in LOCAL_BRANCHES or target is None:
                    # Offsets count from the packet's start, but the linker counts from the word.
                    constant = term.constant + 4 * word * is_pc_relative(kind)
                    self.fixups.append(
                        Fixup(start + 4 * word, kind, term._replace(constant=constant), where, operand)
                    )
                elif word < position:
                    words[word] |= extender_word(target - start)
                elif member.extended and not (target - start) % 4:
                    words[word] |= operand.scatter(target - start & 0x3F)
                elif operand.holds(target - start):
                    words[word] |= operand.scatter(target - start >> 2)
                else:
                    raise _out_of_reach(member, operand, target - start)
