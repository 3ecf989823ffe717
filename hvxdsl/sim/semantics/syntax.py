"""Parses a form's syntax, such as `if (!Pu.new) Rx += add(Rs,#i):sat`, into statements.

The syntax already says what is guarded, accumulated, negated or saturated and in which lane types, so only
the mnemonics need a meaning of their own.
"""

from __future__ import annotations

import re
from typing import NamedTuple


class Term(NamedTuple):
    """An operand, a fixed register, a number, an address, or an operation on other terms."""

    name: str
    arguments: tuple[Term, ...] | None = None
    suffixes: tuple[str, ...] = ()
    prefix: str = ""
    is_address: bool = False


class Statement(NamedTuple):
    guard: Term | None
    targets: tuple[Term, ...]
    combine: str  # the "+" of "+=", or empty
    source: Term
    modifiers: frozenset[str]


_MODIFIER = re.compile(r":(?!circ|brev)(\w+|<<\d+|>>\d+)")
_ASSIGNMENT = re.compile(r" ([-+&|^]?)= ")
_BARE_MNEMONIC = re.compile(r"[a-z]{3,}")
_MEMORY = re.compile(r"v?mem(?!\w*_locked)\w*|dcfetch")
_REWRITES = (
    (r"\((\w+)==#0\)", r"(cmp.eq(\1,#0))"),
    (r"\((\w+)!=#0\)", r"(!cmp.eq(\1,#0))"),
    (r"\((\w+)<=#0\)", r"(!cmp.gt(\1,#0))"),
    (r"\((\w+)>=#0\)", r"(!cmp.gt(#0,\1))"),
    (r"\b(jump\w*|call\w*) +(\S+)$", r"\1(\2)"),
    (r"\)\.[hw]\b", ")"),
)


def parse(syntax: str) -> tuple[Statement, ...]:
    return tuple(_statement(text.strip()) for text in syntax.split(";"))


def _statement(text: str) -> Statement:
    modifiers = frozenset(_MODIFIER.findall(text))
    text = _MODIFIER.sub("", text)
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    guard = None
    if text.startswith("if "):
        condition, text = _split(text[3:], " ", limit=1)
        guard = _term(condition[1:-1])
    if assignment := _ASSIGNMENT.search(text):
        targets = tuple(map(_term, _split(text[: assignment.start()], ",")))
        source = _term(text[assignment.end() :])
        if _BARE_MNEMONIC.fullmatch(source.name):
            source = source._replace(arguments=source.arguments or ())
        elif source.arguments is None:
            source = Term("copy", (source,))
        return Statement(guard, targets, assignment[1], source, modifiers)
    source = _term(text)
    return Statement(guard, (), "", source._replace(arguments=source.arguments or ()), modifiers)


def _split(text: str, separator: str, limit: int = -1) -> list[str]:
    """Split outside parentheses."""
    parts = [""]
    depth = 0
    for character in text:
        depth += (character == "(") - (character == ")")
        if character == separator and depth == 0 and len(parts) != limit + 1:
            parts.append("")
        else:
            parts[-1] += character
    return parts


def _term(text: str) -> Term:
    text = text.strip()
    prefix = text[0] if text[0] in "!~+-" else ""
    name, is_call, inside = text[len(prefix) :].partition("(")
    if not is_call:
        name, *suffixes = name.lstrip("#").replace("*", ".conjugate").split(".")
        return Term(name, None, tuple(suffixes), prefix)
    if _MEMORY.fullmatch(name):
        return Term(name, (Term(inside[:-1], is_address=True),))
    return Term(name, tuple(map(_term, _split(inside[:-1], ","))), (), prefix)
