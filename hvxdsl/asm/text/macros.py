"""Macro definitions, their arguments, and substitution."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from hvxdsl.asm.text.source import CHARACTER, NAME, STRING, Source
from hvxdsl.errors import HvxError

_PIECE = re.compile(rf"{STRING}|{CHARACTER}|\s+|[\w.$]+|.", re.DOTALL)
_OPERATORS = frozenset("+-~/*=|^&!<>%")
_PARAMETER = re.compile(rf"({NAME})(?::(req|vararg))?(?:=(.*))?", re.ASCII | re.DOTALL | re.IGNORECASE)
_KEYWORD = re.compile(rf"({NAME})=(?!=)(.*)", re.ASCII | re.DOTALL)
_REFERENCE = re.compile(r"\\(\(\)|[@+]|[\w.$]+)", re.ASCII)


@dataclass(frozen=True)
class Parameter:
    name: str
    default: str = ""
    is_required: bool = False
    takes_rest: bool = False


@dataclass
class Macro:
    name: str
    parameters: list[Parameter]
    body: str
    origin: tuple[Source, int]
    calls: int = 0


def split_arguments(text: str) -> list[tuple[str, int]]:
    """Each argument with its offset. Commas part them, and so do spaces, except beside an operator."""
    arguments: list[tuple[str, int]] = []
    pieces = [(match[0], match.start()) for match in _PIECE.finditer(text.rstrip())]
    current: list[str] = []
    start = depth = 0
    for index, (piece, offset) in enumerate(pieces):
        if piece.isspace() and not depth:
            following = pieces[index + 1][0]
            if current and following != "," and _OPERATORS.isdisjoint((current[-1], following)):
                arguments.append(("".join(current), start))
                current = []
        elif piece == "," and not depth:
            arguments.append(("".join(current), start if current else offset))
            current = []
        else:
            start = start if current else offset
            depth += (piece == "(") - (piece == ")" and depth > 0)
            current.append(piece)
    if depth:
        raise HvxError("a parenthesis in these arguments is not closed")
    return [*arguments, ("".join(current), start if current else len(text))] if pieces else []


def unquoted(argument: str) -> str:
    return argument[1:-1] if re.fullmatch(STRING, argument) else argument


def parse_header(text: str) -> tuple[str, list[Parameter]]:
    """The name and parameters that follow `.macro`."""
    name, *rest = [argument for argument, _ in split_arguments(text) if argument] or [""]
    if not re.fullmatch(NAME, name, re.ASCII):
        raise HvxError(".macro needs a name")
    parameters: list[Parameter] = []
    for argument in rest:
        match = _PARAMETER.fullmatch(argument)
        if match is None:
            raise HvxError(f"`{argument}` is no parameter: write name, name=default, name:req or name:vararg")
        if any(earlier.name == match[1] or earlier.takes_rest for earlier in parameters):
            raise HvxError(f"the parameter {match[1]} is repeated, or follows a :vararg")
        qualifier = (match[2] or "").lower()
        parameters.append(
            Parameter(match[1], unquoted(match[3] or ""), qualifier == "req", qualifier == "vararg")
        )
    return name, parameters


def bind_arguments(macro: Macro, text: str) -> dict[str, str]:
    values: dict[str, str] = {}
    names = [parameter.name for parameter in macro.parameters]
    for position, (argument, offset) in enumerate(split_arguments(text)):
        parameter = macro.parameters[position] if position < len(names) else None
        keyword = _KEYWORD.fullmatch(argument)
        if keyword and keyword[1] in names:
            values[keyword[1]] = unquoted(keyword[2])
        elif parameter is None:
            raise HvxError(f"{macro.name} takes {len(names)} argument{'s' * (len(names) != 1)}, but has more")
        elif parameter.takes_rest:
            values[parameter.name] = text[offset:].strip()
            break
        elif keyword:
            raise HvxError(
                f"{macro.name} has no parameter {keyword[1]}", hint="Quote an argument that holds `=`."
            )
        else:
            values[parameter.name] = unquoted(argument)
    for parameter in macro.parameters:
        if parameter.is_required and not values.get(parameter.name):
            raise HvxError(f"{macro.name} needs a value for {parameter.name}")
        values[parameter.name] = values.get(parameter.name) or parameter.default
    return values


def substitute(body: str, values: Mapping[str, str], spend: Callable[[int], None]) -> str:
    """Put each value in place of its `\\name`. `spend` learns the size before the text is made."""
    values = {"()": "", **values}
    pieces = _REFERENCE.split(body)
    pieces[1::2] = [values.get(name, f"\\{name}") for name in pieces[1::2]]
    spend(sum(map(len, pieces)))
    return "".join(pieces)
