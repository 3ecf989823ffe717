"""The options with which `hvx profile --function` calls other people's code."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import click

from hvxdsl.cli.options import Command, run_file
from hvxdsl.fastrpc.npz import read_npz
from hvxdsl.sim.imports.call import Import


def is_code(path: str) -> bool:
    return path.lower().endswith((".o", ".obj", ".so")) or ".so." in path


def arguments(path: str | None) -> list[Any]:
    """A file's arrays in order, as pointers. One with no axes is a C int or float."""
    if path is None:
        return []
    _, names = read_npz(path, ())
    arrays, _ = read_npz(path, names)
    return [array.copy() if array.ndim else array.item() for array in arrays.values()]


def _imports(text: str) -> dict[str, Import]:
    if text.endswith(".py"):
        module = run_file(text)
        functions = inspect.getmembers(module, inspect.isfunction)
        return {name: function for name, function in functions if function.__module__ == module.__name__}
    name, _, number = text.partition("=")
    try:
        result = int(number, 0)
    except ValueError:
        raise click.UsageError(f"--import {text!r} must be NAME=INTEGER or FILE.py") from None
    return {name: lambda call: result}


def call_options(command: Command) -> Command:
    """Passes those that were given as one argument, `call`: keywords for `profile_function`."""

    @click.option("--stack", type=click.IntRange(8, 1 << 30), metavar="BYTES", help="The function's stack.")
    @click.option(
        "--import",
        "imports",
        multiple=True,
        metavar="NAME=N|FILE.py",
        help="Supply an import that returns N, or each function of a Python file.",
    )
    @click.option("--relaxed-alignment", is_flag=True, help="Round a vmem's address down, as a phone does.")
    @click.option(
        "--slack", type=click.IntRange(0, 1 << 30), metavar="BYTES", help="Put zero bytes after each array."
    )
    @functools.wraps(command)
    def gather(
        stack: int | None, imports: tuple[str, ...], relaxed_alignment: bool, slack: int | None, **others: Any
    ) -> Any:
        given = {
            "stack_bytes": stack,
            "imports": {name: each for text in imports for name, each in _imports(text).items()} or None,
            "strict_alignment": False if relaxed_alignment else None,
            "slack": slack,
        }
        return command(call={name: value for name, value in given.items() if value is not None}, **others)

    return gather
