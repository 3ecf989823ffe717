"""Parses directives and expressions with `grammar.lark`. The trees hold names, not yet symbols."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hvxdsl.asm.objects.expression import MAX_EXPRESSION_DEPTH, combine, too_deep, wrap64
from hvxdsl.asm.text.source import NAME
from hvxdsl.errors import HvxError

if TYPE_CHECKING:
    from lark import Lark

_INTEGER = re.compile(
    r"(?:0x([0-9a-f]{1,32})|0b([01]{1,128})|(0[0-7]{0,42})|([1-9][0-9]{0,38}))u?l{0,2}", re.I
)
_PLAIN_NAME = re.compile(NAME, re.ASCII)
_SMALL = "[1-9][0-9]{0,17}|0x[0-9a-fA-F]{1,15}|0"
# A compiler writes little else than these, and so many that the parser would take most of our time.
_SIMPLE = re.compile(
    rf"@({NAME})|(-?(?:{_SMALL}))|({NAME})(?:@(\w+))?(?:([-+])(?:({NAME})|({_SMALL})))?", re.ASCII
)
_ESCAPE = re.compile(rb"\\(?:([0-7]{1,3})|[xX]([0-9a-fA-F]+)|(.))", re.DOTALL)
_ESCAPED = dict(zip(b"bfnrt\"\\'", b"\b\f\n\r\t\"\\'", strict=True))


class TextError(HvxError):
    """An error so many characters into a statement."""

    def __init__(self, column: int, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint=hint)
        self.column = column


@dataclass(frozen=True, slots=True)
class Name:
    text: str
    variant: str | None = None


@dataclass(frozen=True, slots=True)
class String:
    """Where an expression is expected, it names a symbol."""

    content: bytes
    variant: str | None = None

    @property
    def text(self) -> str:
        return self.content.decode("utf-8", "surrogateescape")


@dataclass(frozen=True, slots=True)
class Tag:
    """Such as `@function`, in lower case."""

    text: str


@dataclass(frozen=True, slots=True)
class Binary:
    operator: str
    left: Node
    right: Node
    depth: int


Node = int | Name | String | Tag | Binary
Arguments = list[list[Node]]


def _unescape(match: re.Match[bytes]) -> bytes:
    octal, hexadecimal, other = match.groups()
    if other is not None and other[0] not in _ESCAPED:
        raise HvxError(f"\\{other.decode('latin-1')} is no escape sequence")
    code = _ESCAPED[other[0]] if other else int(octal, 8) if octal else int(hexadecimal, 16)
    if code > 0xFF:
        raise HvxError(f"the escape sequence {match[0][:20].decode()} does not fit in a byte")
    return bytes([code])


def unquote(text: str) -> String:
    try:
        return String(_ESCAPE.sub(_unescape, text[1:-1].encode("utf-8", "surrogateescape")))
    except UnicodeEncodeError:
        raise HvxError("this string is no valid text") from None


def _integer(text: str) -> int | None:
    match = _INTEGER.fullmatch(text)
    return (
        None
        if match is None
        else int(match[match.lastindex or 0], (16, 2, 8, 10)[(match.lastindex or 0) - 1])
    )


def in_64_bits(number: int) -> int:
    """Only `.octa` and a checksum take more."""
    if number >= 1 << 64:
        raise HvxError(f"{number:#x} does not fit in 64 bits")
    return wrap64(number)


def _binary(operator: str, left: Node, right: Node) -> Node:
    if isinstance(left, int) and isinstance(right, int):
        folded = combine(operator, in_64_bits(left), in_64_bits(right))
        assert isinstance(folded, int)
        return folded
    depth = 1 + max(side.depth if isinstance(side, Binary) else 0 for side in (left, right))
    if depth > MAX_EXPRESSION_DEPTH:
        raise too_deep()
    return Binary(operator, left, right, depth)


class _Builder:
    """Lark calls these as it reduces each rule."""

    def directive(self, children: list[Any]) -> Arguments:
        arguments: Arguments = children[1]
        return [] if arguments == [[]] else arguments

    def assignment(self, children: list[Any]) -> tuple[str, Node]:
        return str(children[0]), children[1]

    def arguments(self, children: list[Any]) -> list[Any]:
        return children

    argument = arguments

    def tag(self, children: list[Any]) -> Node:
        return Tag(children[-1].lower())

    def typed(self, children: list[Any]) -> list[Node]:
        return [self.tag(children)]

    def binary(self, children: list[Any]) -> Node:
        return _binary(str(children[1]), children[0], children[2])

    def unary(self, children: list[Any]) -> Node:
        operator, operand = children
        if operator == "!":
            return _binary("&", _binary("==", operand, 0), 1)
        return operand if operator == "+" else _binary("-", 0 if operator == "-" else -1, operand)

    def number(self, children: list[Any]) -> Node:
        value = _integer(children[0])
        if value is None:
            raise TextError(children[0].start_pos, f"{children[0][:40]} is no integer of at most 128 bits")
        return value

    def character(self, children: list[Any]) -> Node:
        content = unquote(children[0]).content
        if len(content) != 1:
            raise TextError(children[0].start_pos, f"{children[0]} is not one byte")
        return content[0]

    def symbol(self, children: list[Any]) -> Node:
        name, _, variant = children[0].partition("@")
        return Name(name, variant or None)

    def string(self, children: list[Any]) -> Node:
        quoted, _, variant = children[0].rpartition('"')
        return String(unquote(quoted + '"').content, variant[1:] or None)


@cache
def _parser() -> Lark:
    from lark import Lark

    grammar = Path(__file__).with_name("grammar.lark").read_text()
    return Lark(
        grammar, parser="lalr", start=["directive", "assignment", "expression"], transformer=_Builder()
    )


def _check_nesting(text: str) -> None:
    depth = 0
    for parenthesis in re.findall(r'"(?:[^"\\]|\\.)*"?|([()])', text):
        depth += {"(": 1, ")": -1, "": 0}[parenthesis]
        if depth > MAX_EXPRESSION_DEPTH:
            raise too_deep()


def _parse(text: str, start: str) -> Any:
    from lark import UnexpectedInput, UnexpectedToken

    if text.count("(") > MAX_EXPRESSION_DEPTH:
        _check_nesting(text)
    try:
        return _parser().parse(text, start)
    except UnexpectedInput as error:
        if isinstance(error, UnexpectedToken) and error.token.type == "$END":
            raise TextError(len(text.rstrip()), "the expression is incomplete") from None
        column = error.pos_in_stream or 0
        if text[column] == '"':
            raise TextError(column, "this string has no closing quote") from None
        if text.startswith("/*", column):
            raise TextError(column, "this comment has no closing */") from None
        raise TextError(column, f"unexpected {text[column]!r}") from None


def _simple(text: str) -> Node | None:
    match = _SIMPLE.fullmatch(text)
    if match is None:
        return None
    tag, number, name, variant, operator, other, offset = match.groups()
    if name is None:
        return Tag(tag.lower()) if tag else int(number, 0)
    first = Name(name, variant)
    return Binary(operator, first, Name(other) if other else int(offset, 0), 1) if operator else first


@lru_cache(maxsize=1 << 12)
def parse_expression(text: str) -> Node:
    node = _simple(text)
    return _parse(text, "expression") if node is None else node


@lru_cache(maxsize=1 << 12)
def parse_directive(text: str) -> Arguments:
    """The arguments between the commas, each a list of words. The result is shared, so leave it unchanged."""
    name, *rest = text.split(None, 1)
    words = [_simple(word.strip()) for each in rest for word in each.split(",")]
    if None not in words and _PLAIN_NAME.fullmatch(name):
        return [[word] for word in words if word is not None]
    arguments: Arguments = _parse(text, "directive")
    return arguments


def parse_assignment(text: str) -> tuple[str, Node]:
    assignment: tuple[str, Node] = _parse(text, "assignment")
    return assignment
