"""Explains why a statement matches no instruction."""

from __future__ import annotations

import difflib
import re
from collections.abc import Sequence

from hvxdsl.asm.text.operands import SLOT, Token, register_names
from hvxdsl.asm.text.patterns import Pattern, Slot, neighbours, vocabulary
from hvxdsl.asm.text.syntax import TextError
from hvxdsl.isa.instruction import describe_operand
from hvxdsl.isa.registers import describe_registers

_SHOWN_FORMS = 4
_LONGEST = 120
_HMX = re.compile(r"\bmx(mem|clracc|swapacc|accshl)|= acc\b")


def _listed(patterns: Sequence[Pattern]) -> str:
    syntaxes = list(dict.fromkeys(f"`{pattern.spelling.syntax}`" for pattern in patterns))
    return ", ".join(syntaxes[:_SHOWN_FORMS])


def unknown_shape(text: str, shape: str, suggests: bool) -> TextError:
    """Suggestions are slow, so a file that is no assembly at all soon gets none."""
    text = text.rstrip(" \t\v")
    if text.startswith(":"):
        return TextError(0, f"`{text[:_LONGEST]}` must follow its packet's `}}` on the same line")
    if "/*" in text:
        return TextError(text.index("/*"), "this comment has no closing */")
    words = shape.split(" ")
    if _HMX.search(shape):
        message = f"`{text[:_LONGEST]}` is no HMX form that hvxdsl builds"
        return TextError(0, message, "docs/hmx.md lists them. For the others there is too little evidence.")
    for index, word in enumerate(words):
        column = max(text.lower().find(word), 0)
        if not word:
            continue
        if not word.isascii() or not word.isprintable():
            return TextError(column, f"unexpected character U+{ord(word[0]):04X}")
        if word in vocabulary() or not (word[0].isalnum() or word[0] == "_"):
            continue
        follows = words[index - 1] if index else ""
        is_called = words[index + 1 : index + 2] in (["("], ["."]) or follows in ("", ".", ":")
        close = difflib.get_close_matches(
            word[:_LONGEST], vocabulary() if suggests else (), n=3, cutoff=0.6 if is_called else 0.8
        )
        close.sort(key=lambda each: not each.startswith(word))
        if word[0].isdigit() and follows not in ("<", ">"):
            return TextError(column, f"an immediate needs a #, as in #{word[:_LONGEST]}")
        if word[0].isdigit():
            continue
        if not is_called and not close:
            return TextError(
                column, f"`{word[:_LONGEST]}` is no register", "An immediate or a symbol needs a #."
            )
        hint = f"Did you mean {' or '.join(f'`{each}`' for each in close)}?" if close else None
        return TextError(column, f"unknown {'mnemonic' if is_called else 'name'} `{word[:_LONGEST]}`", hint)
    shapes = neighbours(shape) if suggests else {}
    close = difflib.get_close_matches(shape[: 2 * _LONGEST], shapes, n=_SHOWN_FORMS, cutoff=0.6)
    hint = (
        f"The closest forms are {_listed([each for key in close for each in shapes[key]])}."
        if close
        else None
    )
    return TextError(0, f"`{text[:_LONGEST]}` is no instruction", hint if shape != SLOT else None)


def _fit(slot: Slot, token: Token) -> int:
    """2 if the token may stand there, 1 if it is of the right kind, else 0."""
    if slot.registers is None or token.hashes is not None:
        if (slot.registers is None) != (token.hashes is not None):
            return 0
        return 2 if slot.constant is None or token.text == str(slot.constant) else 1
    if token.text in slot.registers:
        return 2
    example = next(name for name in slot.registers if name[1:2].isdigit() or slot.operand is None)
    return int(token.text[0] == example[0] and (":" in token.text) == (":" in example))


def wrong_operand(patterns: Sequence[Pattern], tokens: Sequence[Token]) -> TextError:
    """For a statement whose shape is right. The closest of its patterns names the operand."""

    def fits(pattern: Pattern) -> list[int]:
        return [_fit(slot, token) for slot, token in zip(pattern.slots, tokens, strict=True)]

    best = max(
        patterns, key=lambda pattern: (sum(map(bool, fits(pattern))), sum(fits(pattern)), fits(pattern))
    )
    position = fits(best).index(min(fits(best)))
    slot, token = best.slots[position], tokens[position]
    given = "#" * (token.hashes or 0) + token.text[:_LONGEST]
    hint = None
    if len(patterns) > 1 and not fits(best)[position]:
        hint = f"The forms are {_listed([best, *patterns])}."
    elif token.hashes is None and token.text not in register_names() and ":" in token.text:
        hint = "A pair is an odd register and the even one below it."
    operand = slot.operand
    if operand is None:
        return TextError(token.column, f"`{best.spelling.syntax}` needs {slot.text} here, not {given}", hint)
    legal = (
        describe_registers(operand.file, operand.choices, operand.width) if operand.file else "an immediate"
    )
    return TextError(
        token.column, f"{describe_operand(best.spelling, operand)} is {given}, but must be {legal}", hint
    )
