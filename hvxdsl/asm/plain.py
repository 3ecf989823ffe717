"""The quick way to read an instruction that holds only plain registers and numbers, and perhaps a label.

One regular expression finds the operands, and the text between them is the key to the patterns. Each operand's
text then looks up its value and its bits. Anything unusual is left to `Matcher`, which gives every verdict and
error, and which proves each key before it is used here.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from hvxdsl.asm.member import SYMBOLIC, Member, Profile, profile_of, result_mask
from hvxdsl.asm.operands import Token
from hvxdsl.asm.patterns import Pattern, Slot
from hvxdsl.asm.scope import Scope
from hvxdsl.asm.source import NAME
from hvxdsl.isa import Alias, Form, Instruction, Operand, expand
from hvxdsl.isa.instruction import extender_word

_OPERAND = re.compile(
    r"(\b(?:[rvpqmc]\d+(?::\d+)?|sp|fp|lr)\b|##?-?(?:0x[0-9a-f]{1,8}|[1-9]\d{0,9}|0)\b)", re.ASCII
)
_TARGET = re.compile(
    rf"(?:(?:jump(?::n?t)?|call)[ \t]+|loop[01]\()(?:({NAME})|(-?\d\w*))(?=\s*(?:,|$))", re.ASCII
)
# An operand's code holds its bits of the word, then these, so that one sum gives all for an instruction.
_WORD, _EXTENDER_SHIFT, _HAS_EXTENDER, _FORCED, _MASK_SHIFT = 0xFFFF_FFFF, 32, 1 << 64, 1 << 65, 66

_Table = dict[str, int]


class _Reading:
    """One pattern, with two tables for each slot: from an operand's text to its value, and to its code."""

    __slots__ = ("codes", "kept", "profile", "slots", "spelling", "values")

    def __init__(
        self, pattern: Pattern, tables: list[tuple[_Table, _Table]], profile: Profile | None
    ) -> None:
        self.spelling, self.slots = pattern
        self.values, self.codes = [values for values, _ in tables], [codes for _, codes in tables]
        self.profile = profile
        kept = [position for position, slot in enumerate(self.slots) if slot.index is not None]
        self.kept = kept if len(kept) < len(self.slots) else None

    def learn(self, texts: list[str]) -> bool:
        """Add the numbers that are new, and say whether every operand is now known."""
        for slot, values, codes, text in zip(self.slots, self.values, self.codes, texts, strict=True):
            if text not in values:
                if text[0] != "#" or slot.operand is None or slot.registers is not None:
                    return False
                found = _immediate(slot.operand, text)
                if found is None:
                    return False
                values[text], codes[text] = found
        return True


def _immediate(operand: Operand, text: str) -> tuple[int, int] | None:
    value, is_forced = int(text.lstrip("#"), 0), text[1] == "#"
    if not is_forced and operand.holds(value):
        return value, operand.scatter(value // operand.step)
    if not operand.extendable or operand.pc_relative or not -(1 << 31) <= value < 1 << 32:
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
        self._tables: dict[object, tuple[_Table, _Table]] = {}

    def match(self, text: str) -> Member | None:
        parts = _OPERAND.split(text.lower())
        readings = self._readings.get("\n".join(parts[::2]))
        if readings is None:
            return self._branch(text)
        texts = parts[1::2]
        for reading in readings:
            values = tuple(map(dict.get, reading.values, texts))
            if None in values:
                if not reading.learn(texts):
                    continue
                values = tuple(map(dict.get, reading.values, texts))
            code = sum(map(dict.__getitem__, reading.codes, texts))
            if reading.kept is not None:
                values = tuple([values[position] for position in reading.kept])
            spelling, is_forced = reading.spelling, code & _FORCED != 0
            if reading.profile is None:
                return Member.of(expand(spelling, values, is_forced), self._target.arch)  # type: ignore[arg-type]
            return Member(
                Instruction(spelling, values, is_forced),  # type: ignore[arg-type]
                reading.profile,
                spelling.bits | code & _WORD,  # type: ignore[attr-defined]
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

    def _slot_tables(self, slot: Slot) -> tuple[_Table, _Table]:
        operand = slot.operand
        key = operand or slot.text
        if key not in self._tables:
            values = dict(slot.registers or {}) if slot.constant is None else {slot.text: slot.constant}
            codes = dict.fromkeys(values, 0)
            for name, number in values.items() if operand is not None else ():
                assert operand is not None
                codes[name] = operand.register_bits[number] | result_mask(operand, number) << _MASK_SHIFT
            self._tables[key] = values, codes
        return self._tables[key]

    def _is_simple(self, pattern: Pattern) -> bool:
        spelling = pattern.spelling
        has_repeats = sum(slot.index is not None for slot in pattern.slots) > len(spelling.operands)
        is_odd = spelling.form is None if isinstance(spelling, Alias) else spelling.always_extended  # type: ignore[attr-defined]
        return self._target.supports(spelling) and not has_repeats and not is_odd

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
                _Reading(
                    pattern,
                    [self._slot_tables(slot) for slot in pattern.slots],
                    profile_of(pattern.spelling, self._target.arch)
                    if isinstance(pattern.spelling, Form)
                    else None,
                )
                for pattern in patterns
                if self._is_simple(pattern)
            ]
