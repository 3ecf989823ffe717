"""The options that `hvx asm`, `hvx dis` and `hvx diff` share."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import click

from hvxdsl.asm.text.source import NAME
from hvxdsl.asm.text.syntax import in_64_bits, parse_expression
from hvxdsl.errors import HvxError

Command = Callable[..., Any]


def _definitions(
    context: click.Context, parameter: click.Parameter, values: tuple[str, ...]
) -> dict[str, int]:
    definitions = {}
    for value in values:
        name, _, text = value.partition("=")
        try:
            number = parse_expression(text.strip() or "1")
            if re.fullmatch(NAME, name, re.ASCII) and isinstance(number, int):
                definitions[name] = in_64_bits(number)
                continue
        except HvxError:
            pass
        raise click.BadParameter(f"{value!r} must be NAME=INTEGER")
    return definitions


def feature_options(command: Command) -> Command:
    command = click.option("--cabac", is_flag=True, help="Allow decbin, which is optional from v73.")(command)
    return click.option("--audio", is_flag=True, help="Allow the optional audio instructions.")(command)


def source_options(command: Command) -> Command:
    """Adds `include` and `define`."""
    command = click.option(
        "--defsym",
        "define",
        multiple=True,
        metavar="NAME=VALUE",
        callback=_definitions,
        help="Define a constant.",
    )(command)
    return click.option(
        "-I", "include", multiple=True, metavar="FOLDER", help="Search here for .include and .incbin."
    )(command)
