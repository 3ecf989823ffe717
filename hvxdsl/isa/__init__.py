"""The instruction set: forms, operands, registers and targets."""

from hvxdsl.isa.aliases import expand
from hvxdsl.isa.form import VTMP, Alias, Form, Operand, Spelling
from hvxdsl.isa.instruction import Instruction, Label, Symbolic, Value
from hvxdsl.isa.loader import Table, table
from hvxdsl.isa.target import ARCHITECTURES, Target

__all__ = [
    "ARCHITECTURES",
    "VTMP",
    "Alias",
    "Form",
    "Instruction",
    "Label",
    "Operand",
    "Spelling",
    "Symbolic",
    "Table",
    "Target",
    "Value",
    "expand",
    "table",
]
