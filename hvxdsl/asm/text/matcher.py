"""Reads one instruction against the table."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache

from hvxdsl.asm.diagnostics import LimitError
from hvxdsl.asm.objects.expression import Unextended, references
from hvxdsl.asm.objects.relocations import SHORT_VARIANTS, operand_relocations
from hvxdsl.asm.packets.pairing import COMPOUND_JUMPS, DUPLEX_FORMS
from hvxdsl.asm.text import advice
from hvxdsl.asm.text.features import unsupported
from hvxdsl.asm.text.operands import Token, split
from hvxdsl.asm.text.patterns import Pattern, patterns_of
from hvxdsl.asm.text.plain import PlainMatcher
from hvxdsl.asm.text.scope import Scope
from hvxdsl.asm.text.syntax import TextError, parse_expression
from hvxdsl.errors import HvxError
from hvxdsl.isa import Alias, Form, Instruction, Operand, Spelling, Symbolic, Value, expand, table
from hvxdsl.isa.instruction import OperandError, check_values, describe_operand

_BARE_CONDITION = re.compile(r"^if ((?:! )?\$(?: \. new)?) ")
_MOST_SUGGESTIONS = 1000
# Pairing may give these the narrow field that `@PCREL` needs, so only their packet can be judged.
_NARROWED = DUPLEX_FORMS | COMPOUND_JUMPS
_HALVES = {"A2_tfril": "lo", "A2_tfrih": "hi"}


@cache
def _gp_relative(absolute: Form) -> Form:
    forms = table().forms.values()
    return next(form for form in forms if form.bits == absolute.bits and "GP" in form.implicit_reads)


class Matcher:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._target = scope.unit.target
        self._unknown = 0
        self._plain = PlainMatcher(scope)
        self.match_plain = self._plain.match

    def match(self, text: str) -> Instruction:
        shape, tokens = split(text)
        patterns = patterns_of(shape)
        if patterns:
            self._plain.remember(text, tokens, patterns)
        elif patterns := patterns_of(_BARE_CONDITION.sub(r"if ( \1 ) ", shape)):
            self._scope.unit.diagnostics.warn(self._scope.where, "a condition should be in parentheses")
        else:
            self._unknown += 1
            raise advice.unknown_shape(text, shape, self._unknown <= _MOST_SUGGESTIONS)
        return self._match_any(text, patterns, tokens)

    def _evaluate(self, text: str, token: Token) -> Value:
        try:
            if not token.text:
                raise HvxError("expected an expression")
            value = self._scope.folded(parse_expression(token.text))
        except LimitError:
            raise
        except HvxError as error:
            column = token.column
            if isinstance(error, TextError):
                column = text.find(token.text, column) + error.column
            raise TextError(column, error.message, error.hint) from None
        if token.half and isinstance(value, int):
            return value >> 16 * (token.half == "hi") & 0xFFFF
        return value

    def _match_any(self, text: str, patterns: Sequence[Pattern], tokens: Sequence[Token]) -> Instruction:
        immediates = {token: self._evaluate(text, token) for token in tokens if token.hashes is not None}
        errors = []
        for pattern in patterns:
            values = [
                immediates.get(token) if slot.registers is None else slot.registers.get(token.text)
                for slot, token in zip(pattern.slots, tokens, strict=True)
            ]
            if any(
                value is None
                or (slot.registers is not None and token.hashes is not None)
                or (slot.constant is not None and (value, token.hashes) != (slot.constant, 1))
                for slot, token, value in zip(pattern.slots, tokens, values, strict=True)
            ):
                continue
            try:
                return self._build(text, pattern, tokens, [value for value in values if value is not None])
            except TextError as error:
                errors.append(error)
        raise errors[0] if errors else advice.wrong_operand(patterns, tokens)

    def _build(self, text: str, pattern: Pattern, tokens: Sequence[Token], found: list[Value]) -> Instruction:
        spelling = pattern.spelling
        values: list[Value] = []
        given: list[Token] = []
        for slot, token, value in zip(pattern.slots, tokens, found, strict=True):
            if slot.number == len(values):
                values.append(value)
                given.append(token)
            elif slot.number is not None and values[slot.number] != value:
                name, first = spelling.operands[slot.number].name, given[slot.number].text
                raise TextError(
                    token.column, f"{name} of `{spelling.syntax}` is {first}, so this must be too"
                )
        if not self._target.supports(spelling):
            error = unsupported(spelling, text.strip(), self._target)
            raise TextError(0, error.message, error.hint)
        try:
            return self._instruction(spelling, values, given)
        except OperandError as error:
            raise TextError(given[error.index].column, error.message, error.hint) from None

    def _instruction(self, spelling: Spelling, values: list[Value], tokens: list[Token]) -> Instruction:
        extended = any(token.hashes == 2 for token in tokens)
        if isinstance(spelling, Form) and spelling.name.startswith("PS_") and not extended:
            spelling = self._small_data_access(spelling, values)
        for index, (operand, token) in enumerate(zip(spelling.operands, tokens, strict=True)):
            if operand.file is None:
                values[index] = self._immediate(spelling, index, operand, values[index], token)
        if isinstance(spelling, Alias):
            instruction = expand(spelling, tuple(values), extended)
            if not self._target.supports(instruction.form):
                # llvm-mc forgets to ask for the audio feature of vdmpyw.
                problem = unsupported(instruction.form, str(instruction), self._target)
                self._scope.unit.diagnostics.warn(self._scope.where, problem.message, problem.hint)
        else:
            assert isinstance(spelling, Form)
            check_values(spelling, tuple(values), extended)
            instruction = Instruction(spelling, tuple(values), extended)
        for index, value in enumerate(instruction.values):
            if isinstance(value, Symbolic):
                try:
                    for _, variant in references(value):
                        is_extended = instruction.needs_extender and index == instruction.form.extendable
                        if variant != "PCREL" or instruction.form.name not in _NARROWED:
                            operand_relocations(instruction.form, index, is_extended, variant)
                except HvxError as error:
                    raise OperandError(values.index(value), error.message, error.hint) from None
        return instruction

    def _small_data_access(self, absolute: Form, values: list[Value]) -> Form:
        """With one `#`, llvm-mc takes an address as relative to gp, as old code for small data meant it."""
        index = absolute.extendable
        assert index is not None
        hint = "Write ## for an absolute address, or gp+# for one in small data."
        if isinstance(values[index], int):
            raise OperandError(index, "llvm-mc would take this address as relative to gp", hint)
        self._scope.unit.diagnostics.warn(self._scope.where, "this address is relative to gp", hint)
        return _gp_relative(absolute)

    @staticmethod
    def _immediate(spelling: Spelling, index: int, operand: Operand, value: Value, token: Token) -> Value:
        if token.hashes == 2 and not operand.extendable:
            subject = describe_operand(spelling, operand)
            raise OperandError(index, f"{subject} takes no extender, so it cannot be written with ##")
        if isinstance(value, int):
            if spelling.name == "M2_mpysmi" and token.hashes == 1 and not operand.holds(value):
                subject = describe_operand(spelling, operand)
                raise OperandError(
                    index, f"{subject} is {value}, but must be -255..255", "Write ## for more."
                )
            is_word = (
                operand.extendable
                and not operand.pc_relative
                and spelling.name != "A2_tfrpi"
                and -(1 << 31) <= value < 1 << 32
            )
            return operand.wrap(value) if is_word else value
        if token.half not in (None, _HALVES.get(spelling.name)):
            hint = "Use `Rx.l = #lo(x)` and `Rx.h = #hi(x)`, or define the constant above."
            raise OperandError(index, f"llvm-mc would ignore {token.half}() of a symbol here", hint)
        is_thread_offset = any(variant in SHORT_VARIANTS for _, variant in references(value))
        if token.hashes == 1 and (operand.pc_relative or is_thread_offset):
            return Unextended(value)
        return value
