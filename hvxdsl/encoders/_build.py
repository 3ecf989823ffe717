"""What every generated encoder calls."""

from __future__ import annotations

import operator

from hvxdsl.encoders.registers import Modifier, Register
from hvxdsl.errors import HvxError, user_location
from hvxdsl.isa import Alias, Instruction, Label, Operand, Spelling, Value, expand, table
from hvxdsl.isa.instruction import check_values, describe_operand, takes_label
from hvxdsl.isa.registers import describe_registers

_FIRST_MODIFIER = 6


def _value(spelling: Spelling, operand: Operand, argument: object) -> Value:
    if operand.file is None:
        if isinstance(argument, Label) and takes_label(spelling, operand):
            return argument
        if hasattr(argument, "__index__"):
            return operator.index(argument)
        wanted = "a label or an integer" if operand.pc_relative else "an integer"
    else:
        if isinstance(argument, Register) and (argument.file, argument.width) == (
            operand.file,
            operand.width,
        ):
            return argument.number
        if isinstance(argument, Modifier) and (operand.file, operand.width) == ("C", 1):
            return _FIRST_MODIFIER + argument.number
        wanted = describe_registers(operand.file, operand.choices, operand.width)
    raise HvxError(f"{describe_operand(spelling, operand)} is {argument!r}, but must be {wanted}")


def build(name: str, *arguments: object) -> Instruction:
    spelling = table().forms.get(name) or table().aliases[name]
    try:
        values = tuple([_value(spelling, *pair) for pair in zip(spelling.operands, arguments, strict=True)])
        if isinstance(spelling, Alias):
            return expand(spelling, values)
        check_values(spelling, values)
    except HvxError as error:
        raise HvxError(error.message, location=user_location(), hint=error.hint) from None
    return Instruction(spelling, values)
