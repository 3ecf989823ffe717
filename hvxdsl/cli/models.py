"""What `hvx compile`, `hvx verify` and `hvx profile` share when they are given an ONNX model."""

from __future__ import annotations

import functools
import json
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from hvxdsl.cli import progress
from hvxdsl.cli.options import BuildOptions, Command, run_file, user_errors
from hvxdsl.errors import HvxError
from hvxdsl.files import write_files
from hvxdsl.graph.settings import DEFAULT_VTCM_MIB, MOST_VTCM_MIB, PRECISIONS, Settings

if TYPE_CHECKING:
    from hvxdsl.graph.driver import Plan
    from hvxdsl.graph.nodes import Array
    from hvxdsl.skel import Options

_THREADS = 4


def is_model(name: str) -> bool:
    return name.lower().endswith(".onnx")


def _sizes(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, int]:
    sizes = {}
    for value in values:
        name, _, number = value.rpartition("=")
        if not name or not number.strip().isdecimal() or len(number) > 20:
            raise click.BadParameter(f"{value!r} must be NAME=N, with a whole number")
        sizes[name.strip()] = int(number)
    return sizes


@dataclass(frozen=True)
class ModelOptions:
    dims: dict[str, int]
    maxima: dict[str, int]
    threads: int | None
    operators: tuple[str, ...]
    settings: dict[str, Any]  # Those that were given.

    def refuse(self) -> None:
        """The command was given a kernel."""
        if self.dims or self.maxima or self.threads or self.operators or self.settings:
            raise click.UsageError(
                "--dim, --max, --threads, --vtcm, --precision, --keep-f32 and --operators "
                "apply to a MODEL.onnx; a kernel takes -p"
            )

    def plan(self, path: str, build: BuildOptions) -> Plan:
        from hvxdsl.graph import Operator, require_extra

        require_extra()
        from hvxdsl.graph.driver import plan

        operators = []
        for file in self.operators:
            if not (found := [each for each in vars(run_file(file)).values() if isinstance(each, Operator)]):
                raise HvxError(f"{file} has no function marked @hx.operator(NAME)")
            operators += found
        with user_errors():
            return plan(
                path, self.dims, self.maxima, operators, Settings.of(hmx=build.target.hmx, **self.settings)
            )

    def options(self, build: BuildOptions) -> Options:
        from hvxdsl.skel import Options

        if unknown := [name for name in build.settings if name != "power"]:
            raise click.UsageError(
                f"a model has no parameter {unknown[0]}: it takes -p power=, --dim, --max and --threads"
            )
        return Options(
            build.target,
            self.threads or _THREADS,
            build.settings.get("power"),
            2 if build.opt is None else build.opt,
        )


def model_options(command: Command) -> Command:
    """Adds them, and passes them as one argument, `model: ModelOptions`."""

    @click.option(
        "--dim",
        "dims",
        multiple=True,
        metavar="NAME=N",
        callback=_sizes,
        help="Fix a model's named dimension.",
    )
    @click.option(
        "--max",
        "maxima",
        multiple=True,
        metavar="NAME=N",
        callback=_sizes,
        help="Let a model's dimension, or TENSOR:AXIS, be anything up to N.",
    )
    @click.option(
        "--threads", type=click.IntRange(1, _THREADS), metavar="N", help="For a model. The default is 4."
    )
    @click.option(
        "--vtcm",
        type=click.FloatRange(0, MOST_VTCM_MIB),
        metavar="MIB",
        help=f"The most VTCM that a model asks for. The default is {DEFAULT_VTCM_MIB}.",
    )
    @click.option(
        "--precision",
        type=click.Choice(PRECISIONS),
        help="For a model. The default is f32, or f16 with --hmx.",
    )
    @click.option(
        "--keep-f32",
        multiple=True,
        metavar="NODE",
        help="Keep a model's nodes of this name, type or output in f32. A * matches any text.",
    )
    @click.option(
        "--operators", multiple=True, metavar="FILE.py", help="Your own kernels for a model's operators."
    )
    @functools.wraps(command)
    def gather(
        dims: dict[str, int],
        maxima: dict[str, int],
        threads: int | None,
        operators: tuple[str, ...],
        vtcm: float | None,
        precision: str | None,
        keep_f32: tuple[str, ...],
        **others: Any,
    ) -> Any:
        settings = {"vtcm": vtcm, "precision": precision, "keep_f32": keep_f32 or None}
        given = {name: each for name, each in settings.items() if each is not None}
        return command(model=ModelOptions(dims, maxima, threads, operators, given), **others)

    return gather


def _inputs(plan: Plan, path: str | None, seed: int) -> dict[str, Array]:
    from hvxdsl.fastrpc.npz import read_npz
    from hvxdsl.graph.samples import sample_inputs

    plan.check()
    return sample_inputs(plan, seed) if path is None else read_npz(path, plan.imported.inputs)[0]


def verify(
    path: str,
    model: ModelOptions,
    build: BuildOptions,
    inputs: str | None,
    seed: int,
    stem: str | None,
    as_json: bool,
    **device: Any,
) -> None:
    from hvxdsl.graph import require_extra

    require_extra("onnxruntime")
    options, plan = model.options(build), model.plan(path, build)
    from hvxdsl.graph.verification import verify_model

    with user_errors(), progress.building():
        verdict = verify_model(plan, options, _inputs(plan, inputs, seed), progress.running, **device)
    as_text = json.dumps(verdict.as_dict())
    click.echo(as_text if as_json else verdict)
    if stem:
        stem = stem.removesuffix(".json").removesuffix(".txt")
        write_files({f"{stem}.txt": f"{verdict}\n".encode(), f"{stem}.json": f"{as_text}\n".encode()})
    sys.exit(0 if verdict.passed else 1)


def profile(
    path: str, model: ModelOptions, build: BuildOptions, inputs: str | None, html: str | None, as_json: bool
) -> None:
    options, plan = model.options(build), model.plan(path, build)
    from hvxdsl.graph.profiling import profile_model

    with user_errors(), progress.building():
        report = profile_model(plan, options, _inputs(plan, inputs, 0), progress.running)
    if html is not None:
        write_files({html: report.page().encode()})
    click.echo(json.dumps(report.as_dict()) if as_json else report)
