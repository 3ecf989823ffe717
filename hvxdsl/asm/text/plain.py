"""The quick way to read an instruction that holds only plain registers and numbers, and perhaps a label.

One regular expression finds the operands, and the text between them is the key to the patterns. Each
operand's text then looks up its value and its bits. Anything unusual is left to `Matcher`, which gives every
error, and which proves each key before it is used here.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hvxdsl.asm.packets.member import SYMBOLIC, Member, profile_of, result_mask
from hvxdsl.asm.text.operands import Token
from hvxdsl.asm.text.patterns import Pattern, Slot
from hvxdsl.asm.text.scope import Scope
from hvxdsl.asm.text.source import NAME
from hvxdsl.isa import Alias, Form, Instruction, Operand, Spelling, expand
from hvxdsl.isa.instruction import extender_word

# It begins with one character class, to which the engine can skip. Then comes a number, or a register.
_OPERAND = re.compile(
    r"([#rvpqmcgsfl](?:(?<=#)#?-?(?:0x[0-9a-f]{1,8}|[1-9]\d{0,9}|0)"
    r"|(?<![\w#].)(?<!#)(?:\d+(?::\d+)?|(?<=[sf])p|(?<=l)r))\b)",
    re.ASCII,
)
_TARGET = re.compile(
    rf"(?:(?:jump(?::n?t)?|call)[ \t]+|loop[01]\()(?:({NAME})|(-?\d\w*))(?=\s*(?:,|$))", re.ASCII
)
# An operand's code holds its bits of the word, then these, so that one sum gives all for an instruction.
_WORD, _EXTENDER_SHIFT, _HAS_EXTENDER, _FORCED, _MASK_SHIFT = 0xFFFF_FFFF, 32, 1 << 64, 1 << 65, 66

_Table = dict[str, tuple[int, int]]  # From an operand's text to its value and its code.


_look_up = dict.get


class _Reading:
    """One pattern, with a table for each slot."""

    __slots__ = ("bits", "is_direct", "pattern", "profile", "tables")

    def __init__(self, pattern: Pattern, tables: list[_Table], arch: int) -> None:
        form = pattern.spelling if isinstance(pattern.spelling, Form) else None
        self.pattern, self.tables = pattern, tables
        self.bits = form.bits if form else 0
        self.profile = profile_of(form, arch) if form else None
        # Whether the slots are just the operands, and an extender is optional.
        self.is_direct = form is not None and len(tables) == len(form.operands) and not form.always_extended

    def learn(self, texts: list[str]) -> bool:
        """Add the numbers that are new, and say whether every operand is now known."""
        for slot, table, text in zip(self.pattern.slots, self.tables, texts, strict=True):
            if text not in table:
                is_number = text[0] == "#" and slot.registers is None
                entry = _immediate(slot.operand, text) if is_number and slot.operand else None
                if entry is None:
                    return False
                table[text] = entry
        return True

    def instruction(self, found: tuple[int, ...], is_forced: bool) -> Instruction | None:
        """For a reading that is not direct."""
        spelling, slots = self.pattern
        values: list[int] = []
        for slot, value in zip(slots, found, strict=True):
            if slot.number == len(values):
                values.append(value)
            elif slot.number is not None and values[slot.number] != value:
                return None
        if isinstance(spelling, Alias):
            return expand(spelling, tuple(values), is_forced)
        assert isinstance(spelling, Form)
        return (
            Instruction(spelling, tuple(values), is_forced)
            if is_forced or not spelling.always_extended
            else None
        )


def _immediate(operand: Operand, text: str) -> tuple[int, int] | None:
    value, is_forced = int(text.lstrip("#"), 0), text[1] == "#"
    if not is_forced and operand.holds(value):
        return value, operand.scatter(value // operand.step)
    if not operand.extendable or not -(1 << 31) <= value < 1 << 32:
        return None
    if operand.pc_relative and (not is_forced or value % 4 or value >= 1 << 31):
        return None
    value = operand.wrap(value)
    if not is_forced and operand.minimum <= value < operand.maximum + operand.step:
        return None
    return value, operand.scatter(value & 0x3F) | extender_word(
        value
    ) << _EXTENDER_SHIFT | _HAS_EXTENDER | _FORCED * is_forced


class PlainMatcher:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._target = scope.unit.target
        self._readings: dict[str, list[_Reading]] = {}
        self._tables: dict[object, _Table] = {}

    def match(self, text: str) -> Member | None:
        parts = _OPERAND.split(text.lower())
        readings = self._readings.get("\n".join(parts[::2]))
        if readings is None:
            return self._branch(text)
        texts = parts[1::2]
        for reading in readings:
            entries: list[Any] = list(map(_look_up, reading.tables, texts))
            if None in entries:
                if texts[entries.index(None)][0] != "#" or not reading.learn(texts):
                    continue
                entries = list(map(_look_up, reading.tables, texts))
            values, codes = zip(*entries) if entries else ((), ())  # noqa: B905
            code = sum(codes)
            if not reading.is_direct:
                instruction = reading.instruction(values, code & _FORCED != 0)
                return None if instruction is None else Member.of(instruction, self._target.arch)
            return Member(
                Instruction(reading.pattern.spelling, values, code & _FORCED != 0),  # type: ignore[arg-type]
                reading.profile,  # type: ignore[arg-type]
                reading.bits | code & _WORD,
                code >> _EXTENDER_SHIFT & _WORD if code & _HAS_EXTENDER else None,
                code >> _MASK_SHIFT,
            )
        return None

    def _branch(self, text: str) -> Member | None:
        match = _TARGET.search(text)
        if match is None:
            return None
        member = self.match(self._with_number(text, match))
        if member is None or match[1] is None:
            return member
        label = self._scope.label_named(match[1])
        if label is None:
            return None
        operands = member.instruction.form.operands
        values = [
            label if each.pc_relative else value
            for each, value in zip(operands, member.instruction.values, strict=True)
        ]
        member.instruction = member.source = replace(member.instruction, values=tuple(values))
        member.steps |= SYMBOLIC
        return member

    @staticmethod
    def _with_number(text: str, target: re.Match[str]) -> str:
        return f"{text[: target.start(target.lastindex or 0)]}#{target[2] or 0}{text[target.end() :]}"

    def _table(self, slot: Slot) -> _Table:
        operand = slot.operand
        key = operand or slot.text
        if key not in self._tables:
            names = slot.registers or {} if slot.constant is None else {slot.text: slot.constant}
            self._tables[key] = {
                name: (
                    value,
                    operand.register_bits[value] | result_mask(operand, value) << _MASK_SHIFT
                    if operand
                    else 0,
                )
                for name, value in names.items()
            }
        return self._tables[key]

    def _is_simple(self, spelling: Spelling) -> bool:
        form = spelling.form if isinstance(spelling, Alias) else spelling
        return form is not None and self._target.supports(form) and self._target.supports(spelling)

    def remember(self, text: str, tokens: Sequence[Token], patterns: Sequence[Pattern]) -> None:
        """Learn the key of a statement that `Matcher` has read, if its operands are the ones that we find."""
        written = ["#" * (token.hashes or 0) + token.text.lower() for token in tokens]
        if target := _TARGET.search(text):
            text = self._with_number(text, target)
            written = [
                f"#{target[2] or 0}" if token.hashes == 0 else each
                for each, token in zip(written, tokens, strict=True)
            ]
        parts = _OPERAND.split(text.lower())
        key = "\n".join(parts[::2])
        if parts[1::2] == written and key not in self._readings:
            self._readings[key] = [
                _Reading(pattern, [self._table(slot) for slot in pattern.slots], self._target.arch)
                for pattern in patterns
                if self._is_simple(pattern.spelling)
            ]
