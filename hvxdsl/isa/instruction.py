"""A form with values for its operands."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import ClassVar

from hvxdsl.errors import HvxError, user_location
from hvxdsl.isa.form import Form, Operand, Spelling
from hvxdsl.isa.registers import describe_registers, register_name

# Bits 15:14 of a word.
PARSE_MASK, PARSE_LAST, PARSE_ENDLOOP, PARSE_MORE, PARSE_DUPLEX = 0xC000, 0xC000, 0x8000, 0x4000, 0


class Symbolic:
    """An immediate that is not known until the code is laid out."""

    __slots__ = ()
    extends: ClassVar[bool] = True  # Whether it may have an extender.


class Label(Symbolic):
    """A place in a function. Get one from `Function.label`."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"Label({self.name!r})"


Value = int | Symbolic


class OperandError(HvxError):
    """An operand that its instruction cannot take."""

    def __init__(self, index: int, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint=hint)
        self.index = index


def extender_word(value: int) -> int:
    """The word, without parse bits, that carries bits 31:6 of a value."""
    return (value >> 20 & 0xFFF) << 16 | value >> 6 & 0x3FFF


def describe_operand(spelling: Spelling, operand: Operand) -> str:
    """What an error calls the operand, such as "vmem post-increment"."""
    if operand.pc_relative:
        return "the branch offset"
    if operand.file is not None:
        return f"{operand.name} of `{spelling.syntax}`"
    before = spelling.syntax.partition(f"#{operand.name}")[0]
    access = before.rpartition("(")[0].rpartition(" ")[2]
    if "mem" in access and before.endswith("+"):
        return f"{access} post-increment" if before.endswith("++") else f"{access} offset"
    return f"#{operand.name} of `{spelling.syntax}`"


def takes_label(spelling: Spelling, operand: Operand) -> bool:
    """Whether the operand can hold a label's distance from the packet, and so needs no linker."""
    return operand.pc_relative or (spelling.name == "C4_addipc" and operand.file is None)


def _refuse_immediate(spelling: Spelling, index: int, value: int) -> OperandError:
    operand = spelling.operands[index]
    subject = f"{describe_operand(spelling, operand)} is {value if abs(value) < 1 << 64 else 'enormous'}"
    if operand.extendable and not operand.pc_relative and not -(1 << 31) <= value < 1 << 32:
        return OperandError(index, f"{subject}, but must fit in 32 bits: -2147483648..4294967295")
    legal = f"{operand.minimum}..{operand.maximum}"
    hint = None
    if operand.step > 1:
        legal = f"a multiple of {operand.step} in {legal}"
    if operand.pc_relative and operand.extendable:
        hint = "A label gets an extender when it needs one. With ##, a number may be any signed 32 bits."
    if "vmem" in spelling.syntax:
        legal += " vectors"
        hint = "Use a modifier register for longer steps." if "++" in spelling.syntax else None
    return OperandError(index, f"{subject}, but must be {legal}", hint)


def check_values(spelling: Spelling, values: tuple[Value, ...], extended: bool = False) -> None:
    """Raise OperandError unless every value is encodable, if need be with an extender."""
    for index, (operand, value) in enumerate(zip(spelling.operands, values, strict=True)):
        if not isinstance(value, int):
            continue
        if operand.file is not None:
            if value not in operand.register_bits:
                given = register_name(operand.file, value, operand.width)
                legal = describe_registers(operand.file, operand.choices, operand.width)
                message = f"{describe_operand(spelling, operand)} is {given}, but must be {legal}"
                raise OperandError(index, message)
        elif not operand.holds(value) and not _extends(spelling, operand, value, extended):
            raise _refuse_immediate(spelling, index, value)


def _extends(spelling: Spelling, operand: Operand, value: int, extended: bool) -> bool:
    if not operand.extendable or not -(1 << 31) <= value < 1 << 32:
        return False
    if operand.pc_relative:
        return extended and value < 1 << 31 and not value % 4
    value = operand.wrap(value)
    if extended or (isinstance(spelling, Form) and spelling.always_extended):
        return True
    # In range but off the step is a mistake, which llvm-mc would round down.
    return operand.holds(value) or not operand.minimum <= value < operand.maximum + operand.step


def render(spelling: Spelling, values: tuple[Value, ...], extended: bool = False) -> str:
    fields = []
    for operand, value in zip(spelling.operands, values, strict=True):
        if operand.file is not None and isinstance(value, int):
            fields.append(register_name(operand.file, value, operand.width))
            continue
        prefix = "##" if extended and operand.extendable else "" if operand.pc_relative else "#"
        if isinstance(value, int):
            fields.append(f"{prefix}{value:#x}" if operand.pc_relative else f"{prefix}{value}")
        else:
            is_distance = isinstance(value, Label) and spelling.name == "C4_addipc"
            fields.append(f"{prefix}{value}" + "@PCREL" * is_distance)
    return spelling.template.format(*fields)


@dataclass(frozen=True, slots=True, init=False)
class Instruction:
    """One value for each operand of a form. A number as a branch target counts from the packet's start.

    `extended` asks for an extender even where the value needs none, as `##` does.
    """

    form: Form
    values: tuple[Value, ...]
    extended: bool = False

    def __init__(self, form: Form, values: tuple[Value, ...], extended: bool = False) -> None:
        # Twice as fast as what a frozen dataclass generates, and an assembler makes many.
        _set_form(self, form)
        _set_values(self, values)
        _set_extended(self, extended)

    @property
    def needs_extender(self) -> bool:
        """Whether an extender word precedes it. Layout may add one to a branch that is out of reach."""
        form = self.form
        index = form.extendable
        if index is None:
            return False
        if self.extended or form.always_extended:
            return True
        operand, value = form.operands[index], self.values[index]
        if operand.pc_relative:
            return False
        if not isinstance(value, int):
            return value.extends
        return not (operand.holds(value) or operand.holds(operand.wrap(value)))

    def with_extender(self) -> Instruction:
        """The same instruction with `##`."""
        if self.form.extendable is None:
            raise HvxError(f"`{self.form.syntax}` has no extendable operand", location=user_location())
        return Instruction(self.form, self.values, True)

    def __str__(self) -> str:
        return render(self.form, self.values, self.needs_extender)

    def __repr__(self) -> str:
        return f"<Instruction {self}>"

    def words(self) -> list[int]:
        """Its extender if it has one, then itself. Parse bits, `.new` fields and symbolic values are zero."""
        form = self.form
        word = form.bits
        words = []
        for operand, value in zip(form.operands, self.values, strict=True):
            if operand.file is not None:
                bits = operand.register_bits.get(value)  # type: ignore[arg-type]
                if bits is None:
                    check_values(form, self.values, self.extended)
                    raise HvxError(f"{describe_operand(form, operand)} must be a register")
                word |= bits
                continue
            number = value if isinstance(value, int) else 0
            if not operand.holds(number):
                check_values(form, self.values, self.extended)
            if operand.extendable and self.needs_extender:
                words.append(extender_word(number))
                word |= operand.scatter(number & 0x3F)
            else:
                word |= operand.scatter(number // operand.step)
        words.append(word)
        return words

    def encode(self) -> bytes:
        """The bytes of a packet that holds only this instruction."""
        form = self.form
        if form.new_operand is not None or form.is_duplex_half or any(map(_is_symbolic, self.values)):
            message = f"the bytes of `{self}` depend on the code around it"
            raise HvxError(message, location=user_location(), hint="Put it in a packet of a Function.")
        *extender, word = self.words()
        words = [*(each | PARSE_MORE for each in extender), word | PARSE_LAST]
        return struct.pack(f"<{len(words)}I", *words)


_set_form, _set_values, _set_extended = (
    vars(Instruction)[name].__set__ for name in ("form", "values", "extended")
)


def _is_symbolic(value: Value) -> bool:
    return isinstance(value, Symbolic)
