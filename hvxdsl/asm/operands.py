"""Cuts an instruction into its shape and its operands. The table's syntax is cut the same way."""

from __future__ import annotations

import re
from functools import cache
from typing import NamedTuple

from hvxdsl.asm.source import CHARACTER, STRING
from hvxdsl.isa import VTMP
from hvxdsl.isa.registers import PROPER_NAMES, REGISTER_COUNTS, register_name

SLOT = "$"
Register = tuple[str, int, int]  # Its file, its width and its number.

_NICKNAMES: dict[str, Register] = {
    "sp": ("R", 1, 29),
    "fp": ("R", 1, 30),
    "lr": ("R", 1, 31),
    "lr:fp": ("R", 2, 30),
    "vtmp": ("V", 1, VTMP),
    "lc0:sa0": ("C", 2, 0),
    "lc1:sa1": ("C", 2, 2),
    "m1:0": ("C", 2, 6),
    "cs1:0": ("C", 2, 12),
    "upcycle": ("C", 2, 14),
    "pktcount": ("C", 2, 18),
    "utimer": ("C", 2, 30),
    "sgp1:0": ("S", 2, 0),
}
NUMBERED_REGISTER = re.compile(r"[rvpqmcgs]\d+(?::\d+)?", re.ASCII | re.IGNORECASE)
_TOKEN = re.compile(
    r"[\s,]*(?:((?:[rvpqmcgs]|cs|sgp)\d+\s*:\s*\d+\b|lr\s*:\s*fp\b|lc\d\s*:\s*sa\d\b|\w+)|(#\s*#|#)|(\S))",
    re.ASCII | re.IGNORECASE,
)
_ATOM = re.compile(rf"\s*(?:([-+~!(])|(?:[\w.$]+|{STRING}|{CHARACTER})(?:@\w+)?)", re.ASCII)
_OPERATOR = re.compile(r"\s*(?:(\))|\+(?!\s*#)|<<|>>|[<>=!]=|<>|&&|\|\||[-*/%&|^!<>])")
_HALF = re.compile(r"\s*(hi|lo)\s*(?=\()", re.IGNORECASE)
_BEFORE_TARGET = re.compile(r"(?:^| )(?:call|jump|jump : n?t|(?:loop[01]|sp[123]loop0) \()$")


class Token(NamedTuple):
    """A register, in lower case, or an immediate."""

    text: str
    column: int
    hashes: int | None = None  # None for a register.
    half: str | None = None  # "hi" or "lo"


@cache
def register_names() -> dict[str, Register]:
    names = dict(_NICKNAMES)
    for file, count in REGISTER_COUNTS.items():
        names |= {f"{file.lower()}{number}": (file, 1, number) for number in range(count)}
        if file in "RVCGS":
            numbers = range(count) if file == "V" else range(0, count - 1, 2)
            names |= {register_name(file, number, 2): (file, 2, number) for number in numbers}
    names |= {register_name("V", number, 4): ("V", 4, number) for number in range(0, 32, 4)}
    # m0 and m1 are control registers that some operands number apart.
    for file, proper in PROPER_NAMES.items():
        names |= {name: (file, 1, number) for number, name in proper.items()}
    return names


def _expression_end(text: str, position: int) -> int:
    """Where the expression that begins at `position` stops. The grammar then judges it."""
    depth = 0
    while atom := _ATOM.match(text, position):
        position = atom.end()
        depth += atom[1] == "("
        while not atom[1]:
            operator = _OPERATOR.match(text, position)
            if operator is None or (operator[1] and not depth):
                return position
            position = operator.end()
            if not operator[1]:
                break
            depth -= 1
    return position


def _immediate(text: str, start: int, position: int, hashes: int) -> tuple[Token, int]:
    half = _HALF.match(text, position) if hashes else None
    position = half.end() if half else position
    end = _expression_end(text, position)
    return Token(text[position:end].strip(), start, hashes, half[1].lower() if half else None), end


def split(text: str) -> tuple[str, list[Token], bool]:
    """The shape, such as `$ = add ( $ $ )`, the operands, and whether one stands where a branch target does."""
    words: list[str] = []
    operands = []
    position = 0
    has_target = False
    while match := _TOKEN.match(text, position):
        group = match.lastindex or 0
        word, start, position = match[group], match.start(group), match.end()
        if word == ",":
            break
        at_target = bool(words) and words[-1] in ("call", "jump", "t", "nt", "(") and word != ":"
        at_target = at_target and _BEFORE_TARGET.search(" ".join(words[-3:])) is not None
        has_target |= at_target
        name = "".join(word.lower().split())
        if group == 2 or at_target:
            operand, position = _immediate(text, start, position if group == 2 else start, word.count("#"))
            position = max(position, start + 1)
        elif (name in register_names() or NUMBERED_REGISTER.fullmatch(name)) and words[-1:] != ["."]:
            if name == "diag" and not words and "=" not in text:
                words.append(name)  # Both a register and an instruction.
                continue
            operand = Token(name, start)
        else:
            words.append(name if name != SLOT else "'$'")
            continue
        operands.append(operand)
        words.append(SLOT)
    return " ".join(words), operands, has_target
