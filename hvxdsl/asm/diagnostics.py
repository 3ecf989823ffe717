"""Errors and warnings, gathered so that one run reports them all."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from hvxdsl.errors import HvxError, Location

MAX_ERRORS = 100_000
_MOST_ECHOES = 1000  # Of errors that have been reported already, as in a repeat.
_EXCERPT_WIDTH = 160


@dataclass(frozen=True)
class Excerpt:
    """A place as a message shows it. `notes` trace the macro calls that led there."""

    location: Location | None
    line: str = ""
    notes: tuple[str, ...] = ()


class Text(Protocol):
    def excerpt(self, offset: int) -> Excerpt: ...


# Counting lines for every statement would be slow, so a place in text is (the text, an offset) until needed.
Where = tuple[Text, int] | Location | None


def excerpt_of(where: Where) -> Excerpt:
    return where[0].excerpt(where[1]) if isinstance(where, tuple) else Excerpt(where)


@dataclass(frozen=True)
class Diagnostic:
    """One error or warning."""

    severity: str  # "error" or "warning"
    message: str
    hint: str | None
    excerpt: Excerpt

    @property
    def location(self) -> Location | None:
        return self.excerpt.location

    def __str__(self) -> str:
        location, line = self.location, self.excerpt.line.replace("\t", " ").rstrip()
        lines = [f"{location}: " * (location is not None) + f"{self.severity}: {self.message}"]
        if line and location is not None:
            column = (location.column or 1) - 1
            start = max(min(len(line) - len(line.lstrip()), column), column - _EXCERPT_WIDTH // 2)
            lines += [f"    {line[start : start + _EXCERPT_WIDTH]}", f"    {' ' * (column - start)}^"]
        lines += filter(None, (self.hint, *self.excerpt.notes))
        # The text is the user's and may hold terminal escapes, or bytes that are no UTF-8.
        return "\n".join(each if each.isprintable() else _defused(each) for each in lines)


def _defused(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)


class AssemblyError(HvxError):
    """All the errors of a run, in `diagnostics`, with its warnings."""

    def __init__(self, diagnostics: list[Diagnostic]) -> None:
        first = next(each for each in diagnostics if each.severity == "error")
        super().__init__(first.message, location=first.location, hint=first.hint)
        self.diagnostics = tuple(diagnostics)

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


class LimitError(HvxError):
    """Input past a stated limit. It ends the run at once."""


class Diagnostics:
    def __init__(self) -> None:
        self._found: dict[Diagnostic, None] = {}
        self._errors = self._echoes = 0

    def _add(self, severity: str, where: Where, message: str, hint: str | None) -> None:
        self._found[Diagnostic(severity, message, hint, excerpt_of(where))] = None

    def warn(self, where: Where, message: str, hint: str | None = None) -> None:
        self._add("warning", where, message, hint)

    def error(self, where: Where, error: HvxError) -> None:
        if isinstance(error, AssemblyError):
            raise error
        known = len(self._found)
        self._add("error", where, error.message, error.hint)
        self._errors += 1
        self._echoes += len(self._found) == known
        is_enough = self._errors == MAX_ERRORS or self._echoes == _MOST_ECHOES
        if is_enough:
            self._add("error", where, f"stopping after {self._errors:,} errors", None)
        if is_enough or isinstance(error, LimitError):
            self.raise_errors()

    def raise_errors(self) -> None:
        if self._errors:
            raise AssemblyError(self.all())

    def all(self) -> list[Diagnostic]:
        return list(self._found)
