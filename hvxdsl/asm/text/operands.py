"""Cuts an instruction into its shape and its operands. The table's syntax is cut the same way."""

from __future__ import annotations

import re
from functools import cache
from typing import NamedTuple

from hvxdsl.asm.text.source import CHARACTER, STRING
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
_LAST_BEFORE_TARGET = frozenset({"call", "jump", "t", "nt", "("})
_LOOPS = frozenset({"loop0", "loop1", "sp1loop0", "sp2loop0", "sp3loop0"})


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


def _is_at_target(words: list[str]) -> bool:
    """A branch's target needs no `#`."""
    if words[-1] == "(":
        return len(words) > 1 and words[-2] in _LOOPS
    return words[-1] in ("call", "jump") or words[-3:-1] == ["jump", ":"]


def split(text: str) -> tuple[str, list[Token]]:
    """The shape, such as `$ = add ( $ $ )`, and the operands."""
    words: list[str] = []
    operands = []
    position = 0
    names = register_names()
    while match := _TOKEN.match(text, position):
        group = match.lastindex or 0
        word, start, position = match[group].lower(), match.start(group), match.end()
        if group == 2 or (
            words and words[-1] in _LAST_BEFORE_TARGET and word != ":" and _is_at_target(words)
        ):
            operand, position = _immediate(text, start, position if group == 2 else start, word.count("#"))
            position = max(position, start + 1)
        elif group == 3:
            words += {",": (), SLOT: ("'$'",)}.get(word, (word,))
            continue
        else:
            word = "".join(word.split()) if ":" in word else word
            is_register = word in names or (word[-1].isdigit() and NUMBERED_REGISTER.fullmatch(word))
            # `diag` is both a register and an instruction.
            if not is_register or words[-1:] == ["."] or (word == "diag" and "=" not in text):
                words.append(word)
                continue
            operand = Token(word, start)
        operands.append(operand)
        words.append(SLOT)
    return " ".join(words), operands
