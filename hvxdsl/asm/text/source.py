"""Assembly text, cut into statements."""

from __future__ import annotations

import codecs
import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate

from hvxdsl.asm.diagnostics import Excerpt
from hvxdsl.errors import Location

# The kinds of statement, which are the groups of _STATEMENT.
OPEN, CLOSE, LABEL, OTHER = 1, 2, 3, 4
Statement = re.Match[str]  # Its `lastindex` is its kind, or None if it is empty.

NAME = r"[A-Za-z_.$][\w.$]*"
STRING = r'"(?:[^"\\\n]|\\.)*"'
CHARACTER = r"'(?:\\.|[^\\\n])'"
_QUOTED = f"{STRING}?|{CHARACTER}"
_COMMENT = re.compile(rf"{_QUOTED}|//[^\n]*|/\*[\s\S]*?(?:\*/|\Z)|\n[ \t]*#[^\n]*")
# These begin an instruction, although they look like a label.
_NO_LABEL = (
    r"(?i:(?:[rvpcgsm]|cs|sgp)\d+\s*:[ \t]*\d|lr\s*:[ \t]*fp|lc\d\s*:[ \t]*sa\d|vwhist256\s*:[ \t]*sat)"
)
_STATEMENT = re.compile(
    r"[\s;]*(?:(\{)|(\}(?:[ \t\v]*:[ \t\v]*\w*)*)"
    rf'|(?=[\w.$]+[ \t\v]*:|")(?!{_NO_LABEL})({NAME}|\d+|{STRING})[ \t\v]*:'
    rf"""|#[^\n]*|\Z|([^;\n{{}}"']+(?=[;\n{{}}])|(?:[^;\n{{}}"']+|{_QUOTED}|')+))""",
    re.ASCII,
)
_LINE_MARKER = re.compile(r'\n#[ \t]*(?:line[ \t]+)?(\d{1,9})[ \t]+"([^"\n]*)"')
# A line break inside a block comment ends no statement.
_SOFT_BREAK = "\v"
_SHOWN_CALLS = 4


def decode_text(content: bytes) -> str:
    """Bytes that are no UTF-8 pass through, so that a comment or string may be in any encoding."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", "replace")
    return content.decode("utf-8", "surrogateescape")


def _blank(match: re.Match[str]) -> str:
    text = match[0]
    # The parser reports a comment that has no end.
    if text[0] in "\"'" or (text.startswith("/*") and not text[2:].endswith("*/")):
        return text
    if text[0] == "\n":
        return "\n".ljust(len(text))
    return _SOFT_BREAK.join(" " * len(line) for line in text.split("\n"))


class Source:
    """Text without comments. An offset in it leads back to a line and column of a file."""

    text: str

    def excerpt(self, offset: int) -> Excerpt:
        raise NotImplementedError

    def statements(self) -> Iterator[Statement]:
        return _STATEMENT.finditer(self.text)


class File(Source):
    def __init__(self, name: str, text: str) -> None:
        self.name = name
        text = text.removeprefix("\ufeff").removesuffix("\x1a")
        self._written = text.replace("\r\n", "\n").replace("\r", "\n").replace(_SOFT_BREAK, " ")
        self.text = _COMMENT.sub(_blank, "\n" + self._written)[1:]

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *accumulate(len(line) + 1 for line in self._written.split("\n")[:-1])]

    @cached_property
    def _markers(self) -> list[tuple[int, int, str]]:
        """The C preprocessor's notes: from this line of ours on, it is that line of that file."""
        return [
            (bisect_right(self._line_starts, match.start()) + 1, int(match[1]), match[2])
            for match in _LINE_MARKER.finditer("\n" + self._written)
        ]

    def excerpt(self, offset: int) -> Excerpt:
        number = bisect_right(self._line_starts, offset)
        start = self._line_starts[number - 1]
        end = self._written.find("\n", start)
        name = self.name
        if index := bisect_right(self._markers, number, key=lambda marker: marker[0]):
            ours, theirs, name = self._markers[index - 1]
            number += theirs - ours
        return Excerpt(
            Location(name, number, offset - start + 1), self._written[start : end if end >= 0 else None]
        )


class Expansion(Source):
    """The body of a macro or repeat, with its arguments put in. It keeps the body's lines."""

    def __init__(self, text: str, body: tuple[Source, int], call: tuple[Source, int] | None) -> None:
        self.text, self._body, self._call = text, body, call

    def excerpt(self, offset: int) -> Excerpt:
        before = self.text[:offset].replace(_SOFT_BREAK, "\n")
        start = before.rfind("\n") + 1
        origin = self._body[0].excerpt(self._body[1])
        assert origin.location is not None
        location = Location(
            origin.location.file, origin.location.line + before.count("\n"), offset - start + 1
        )
        notes = origin.notes
        if self._call is not None:
            call = self._call[0].excerpt(self._call[1])
            notes = (f"{call.location}: note: in this macro call", *call.notes[-_SHOWN_CALLS + 1 :])
        return Excerpt(location, re.split("[\n\v]", self.text[start:], maxsplit=1)[0], notes)
