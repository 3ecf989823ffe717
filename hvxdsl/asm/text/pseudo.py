"""Statements that are no instruction of the table: literal-pool loads and a written extender."""

from __future__ import annotations

import re

from hvxdsl.asm.objects.encoding import fixed_width
from hvxdsl.asm.objects.section import SHF_ALLOC, SHF_WRITE
from hvxdsl.asm.text.directives.sections import Sections
from hvxdsl.asm.text.operands import register_names
from hvxdsl.asm.text.scope import Scope
from hvxdsl.asm.text.syntax import parse_expression
from hvxdsl.errors import HvxError
from hvxdsl.isa import Instruction, table

LITERAL_LOAD = re.compile(r"([\w: \t]{1,20})=\s*const(32|64)\s*\(\s*#(.*)\)\s*", re.IGNORECASE | re.DOTALL)
EXTENDER = re.compile(r"immext\s*\(\s*#(.*)\)\s*", re.IGNORECASE | re.DOTALL)


def load_literal(match: re.Match[str], scope: Scope, sections: Sections) -> Instruction:
    """`Rd = CONST32(#value)`: a load relative to gp, from a section that the linker keeps one copy of."""
    size, text = int(match[2]) // 8, match[3].strip()
    file, width, number = register_names().get("".join(match[1].lower().split()), ("", 0, 0))
    if (file, width) != ("R", size // 4):
        raise HvxError(
            f"CONST{match[2]} needs {'a register pair' if size == 8 else 'a register'} before its ="
        )
    value = scope.folded(parse_expression(text))
    if isinstance(value, int):
        name = f".CONST_{fixed_width(value, size)[::-1].hex().upper()}"
        section = sections.get(f".gnu.linkonce.l{size}{name}", flags=SHF_ALLOC | SHF_WRITE)
    else:
        name, section = f".CONST_#{text}", sections.get(".lita", flags=SHF_ALLOC | SHF_WRITE)
    section.align(size, scope.where)
    symbol = scope.symbol(name)
    if not symbol.is_defined:
        scope.unit.bind(symbol, section, scope.where)
        if isinstance(value, int):
            symbol.binding = "GLOBAL"
            section.add_bytes(fixed_width(value, size))
        else:
            scope.unit.use(value, scope.where)
            section.add_datum(value, 4, scope.where)
    return Instruction(table().forms["L2_loadrigp" if size == 4 else "L2_loadrdgp"], (number, symbol))


def apply_extender(upper: int, instruction: Instruction) -> Instruction:
    """The instruction that follows `immext(#upper)`, with its whole value."""
    index = instruction.form.extendable
    value = None if index is None else instruction.values[index]
    if index is None or not isinstance(value, int):
        raise HvxError(f"`{instruction}` follows immext, but has no extendable constant")
    if instruction.needs_extender:
        raise HvxError(
            f"`{instruction}` follows immext, but gets an extender of its own", hint="Remove the immext."
        )
    if upper % 64 or not -(1 << 31) <= upper < 1 << 32 or not 0 <= value < 64:
        raise HvxError("immext needs a 32-bit multiple of 64, and the next instruction a value of 0..63")
    whole = instruction.form.operands[index].wrap(upper | value)
    return Instruction(
        instruction.form, (*instruction.values[:index], whole, *instruction.values[index + 1 :]), True
    )
