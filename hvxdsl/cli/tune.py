"""`hvx tune`: search a kernel's declared choices for the fewest modelled cycles."""

from __future__ import annotations

import dataclasses
import itertools
import json
import math
import shlex
from collections.abc import Mapping
from typing import Any

import click
from rich.console import Console
from rich.progress import track
from rich.table import Table
from rich.text import Text

from hvxdsl.cli import options
from hvxdsl.errors import HvxError
from hvxdsl.fastrpc import load
from hvxdsl.lang.kernel import Kernel
from hvxdsl.lang.parameters import spell
from hvxdsl.skel import Library
from hvxdsl.verification import generate_inputs, verify

MAX_CANDIDATES = 4096


@dataclasses.dataclass
class Candidate:
    choices: dict[str, object]
    library: Library | None = None
    cycles: int | None = None
    problem: str | None = None

    @property
    def arguments(self) -> list[str]:
        return [f"{name}={spell(value)}" for name, value in self.choices.items()]


@click.command("tune")
@click.argument("name", metavar="KERNEL")
@options.build_options
@click.option("--inputs", "path", metavar="IN.npz", help="Use these inputs, not generated ones.")
@click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
def command(name: str, build: options.BuildOptions, path: str | None, as_json: bool) -> None:
    """Try every combination of KERNEL's choices, check the fastest, and print its parameters.

    A choice that is set with -p stays fixed.
    """
    kernel = options.resolve_kernel(name)
    fixed = build.parameters(kernel)
    candidates = _candidates(kernel, fixed)
    progress = Console(stderr=True)
    for candidate in track(candidates, f"Tuning {kernel.name}", console=progress, transient=True):
        _measure(kernel, candidate, fixed, build.target.ieee_fp, path)
    candidates.sort(key=lambda each: math.inf if each.cycles is None else each.cycles)
    # A faster candidate that is wrong must not win, so the next one gets its turn.
    winner = next((each for each in candidates if _passes(kernel, each, build.target.ieee_fp, path)), None)
    if winner is None:
        problems = dict.fromkeys(each.problem or "" for each in candidates)
        raise HvxError(f"no choice of {kernel.name} works: {'; '.join(itertools.islice(problems, 3))}")
    if as_json:
        rows = [
            {"parameters": each.choices, "cycles": each.cycles, "problem": each.problem}
            for each in candidates
        ]
        summary = {"parameters": winner.choices, "cycles": winner.cycles, "candidates": rows}
        click.echo(json.dumps(summary, default=spell))
        return
    Console(highlight=False).print(_table(candidates))
    checked = "matches the reference" if kernel.declared_reference else "has no reference to be compared with"
    click.echo(f"The best takes {winner.cycles:,} modelled cycles, and {checked}:")
    settings = [*(f"{key}={text}" for key, text in build.settings.items()), *winner.arguments]
    click.echo(" ".join(f"-p {shlex.quote(each)}" for each in settings))


def _candidates(kernel: Kernel, fixed: Mapping[str, Any]) -> list[Candidate]:
    if not kernel.choices:
        raise HvxError(
            f"{kernel.name} declares no choices to search; "
            'name them with @hx.kernel(choices={"tile": (2, 4, 8)})'
        )
    free = {name: values for name, values in kernel.choices.items() if name not in fixed}
    count = math.prod(map(len, free.values()))
    if not 1 <= count <= MAX_CANDIDATES:
        raise HvxError(
            f"{kernel.name} has {count:,} combinations of choices, but must have 1..{MAX_CANDIDATES:,}"
        )
    return [Candidate(dict(zip(free, values, strict=True))) for values in itertools.product(*free.values())]


def _measure(
    kernel: Kernel, candidate: Candidate, fixed: Mapping[str, Any], ieee_fp: bool, path: str | None
) -> None:
    try:
        with options.user_errors():
            library = kernel.build(**fixed, **candidate.choices)
    except HvxError as error:
        candidate.problem = error.message
        return
    with options.user_errors():
        inputs = (
            options.read_inputs(path, library.signature.method())
            if path
            else generate_inputs(kernel, library)
        )
    with load(library, ieee_fp=ieee_fp) as dsp:
        call = dsp.prepare(**inputs)
        try:
            dsp.run(call)
        except HvxError as error:
            candidate.problem = error.message
        else:
            candidate.library, candidate.cycles = library, dsp.last.cycles


def _passes(kernel: Kernel, candidate: Candidate, ieee_fp: bool, path: str | None) -> bool:
    if candidate.library is None:
        return False
    inputs = options.read_inputs(path, candidate.library.signature.method()) if path else None
    with options.user_errors():
        receipt = verify(kernel, candidate.library, inputs=inputs, ieee_fp=ieee_fp)
    if not receipt.passed:
        candidate.problem = f"rejected: {receipt.failures[0]}"
    return receipt.passed


def _table(candidates: list[Candidate]) -> Table:
    table = Table(*candidates[0].choices, box=None, pad_edge=False)
    table.add_column("modelled cycles", justify="right")
    table.add_column("")
    for each in candidates:
        cycles = "" if each.cycles is None else f"{each.cycles:,}"
        table.add_row(
            *(Text(spell(value)) for value in each.choices.values()), cycles, Text(each.problem or "")
        )
    return table
