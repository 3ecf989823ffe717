"""The table's spellings, indexed by their shape."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import NamedTuple

from hvxdsl.asm.text.operands import Register, register_names, split
from hvxdsl.isa import Alias, Form, Operand, Spelling, table

_FIRST_MODIFIER = 6
_WORD = re.compile(r"(?<![\w#])[a-z]\w*")


class Slot(NamedTuple):
    """What may stand at one place of a shape: an operand, or something that the syntax fixes."""

    number: int | None  # Which of the operands it is.
    operand: Operand | None
    registers: Mapping[str, int] | None  # The legal names. None for an immediate.
    constant: int | None = None
    text: str = ""


class Pattern(NamedTuple):
    spelling: Spelling
    slots: tuple[Slot, ...]


@cache
def _legal_names(file: str, width: int, numbers: tuple[int, ...]) -> dict[str, int]:
    offset = _FIRST_MODIFIER if file == "M" else 0
    wanted: dict[Register, int] = {
        ("C" if offset else file, width, number + offset): number for number in numbers
    }
    return {name: wanted[register] for name, register in register_names().items() if register in wanted}


@cache
def _operand_names(operand: Operand) -> dict[str, int] | None:
    return _legal_names(operand.file, operand.width, tuple(operand.register_bits)) if operand.file else None


@cache
def _pattern(spelling: Spelling) -> tuple[str, Pattern]:
    # Operand n is written as the register r(100+n), or the immediate #_n, which no syntax holds.
    marks = [
        f"r{100 + index}" if operand.file else f"#_{index}" for index, operand in enumerate(spelling.operands)
    ]
    shape, tokens = split(spelling.template.format(*marks))
    slots = []
    for token in tokens:
        written = "#" * (token.hashes or 0) + token.text
        if written in marks:
            operand = spelling.operands[marks.index(written)]
            names = _operand_names(operand)
            slots.append(Slot(marks.index(written), operand, names))
        elif token.hashes:
            slots.append(Slot(None, None, None, int(token.text), written))
        else:
            file, width, number = register_names()[token.text]
            slots.append(Slot(None, None, _legal_names(file, width, (number,)), None, written))
    return shape, Pattern(spelling, tuple(slots))


def _is_written(spelling: Spelling) -> bool:
    """The assembler makes duplex halves and compounds by itself."""
    if isinstance(spelling, Alias):
        return spelling.assembles
    return isinstance(spelling, Form) and not (spelling.is_duplex_half or spelling.is_compound)


@cache
def spellings() -> list[Spelling]:
    return list(filter(_is_written, [*table().forms.values(), *table().aliases.values()]))


@cache
def vocabulary() -> dict[str, list[Spelling]]:
    """Each word of the syntax, with the spellings that have it."""
    found = defaultdict(list)
    for spelling in spellings():
        for word in set(_WORD.findall(spelling.syntax)):
            found[word].append(spelling)
    return dict(found)


@cache
def _patterns_with(word: str | None) -> dict[str, list[Pattern]]:
    """Cutting every spelling would take longer than most files do, so each waits for its word."""
    chosen = vocabulary()[word] if word else [each for each in spellings() if "(" not in each.syntax]
    patterns = defaultdict(list)
    for spelling in chosen:
        shape, pattern = _pattern(spelling)
        patterns[shape].append(pattern)
    for group in patterns.values():
        # `cmp.eq(Ns.new,#-1)` comes before `cmp.eq(Ns.new,#i)`.
        group.sort(key=lambda pattern: all(slot.constant is None for slot in pattern.slots))
    return dict(patterns)


def rarest_word(shape: str) -> str | None:
    words = vocabulary()
    return min(
        (word for word in shape.split(" ") if word in words), key=lambda word: len(words[word]), default=None
    )


@lru_cache(maxsize=1 << 13)
def patterns_of(shape: str) -> list[Pattern]:
    return _patterns_with(rarest_word(shape)).get(shape, [])


def neighbours(shape: str) -> dict[str, list[Pattern]]:
    """The shapes that share this one's mnemonic."""
    return _patterns_with(rarest_word(shape))
