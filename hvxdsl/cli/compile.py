"""`hvx compile`: build an ONNX model as a library, its weights and a C header."""

from __future__ import annotations

import re
import sys
from pathlib import Path

import click

from hvxdsl.cli import progress
from hvxdsl.cli.models import ModelOptions, model_options
from hvxdsl.cli.options import BuildOptions, build_options, user_errors
from hvxdsl.errors import HvxError
from hvxdsl.files import write_files
from hvxdsl.skel.library import form_of


def _name_in(outputs: tuple[str, ...]) -> str | None:
    """That of libNAME_skel.so, which is the file that the header opens, or else of NAME.h."""
    patterns = r"lib([A-Za-z_]\w{0,99})_skel\.so", r"([A-Za-z_]\w{0,99})\.h"
    matches = (re.fullmatch(pattern, Path(each).name, re.ASCII) for pattern in patterns for each in outputs)
    return next((match[1] for match in matches if match), None)


@click.command("compile")
@click.argument("path", metavar="MODEL.onnx")
@click.option(
    "-o", "--output", "outputs", multiple=True, metavar="OUT", help="LIB.so or NAME.h. May be repeated."
)
@click.option("--name", metavar="NAME", help="Name the symbols, macros and URI so.")
@click.option("--report", is_flag=True, help="List what becomes of each node, and build nothing.")
@model_options
@build_options
def command(
    path: str,
    outputs: tuple[str, ...],
    name: str | None,
    report: bool,
    model: ModelOptions,
    build: BuildOptions,
) -> None:
    """Build MODEL.onnx as one call on the DSP. LIB.weights is written beside LIB.so."""
    if not outputs and not report:
        raise click.UsageError("Missing option '-o' / '--output'.")
    for output in () if report else outputs:
        if form_of(output) == ".o":
            raise HvxError(f"cannot write {output}: a model has weights, which need a .so")
        if not Path(output).parent.is_dir():
            raise HvxError(f"cannot write {output}: its folder does not exist")
    options, plan = model.options(build), model.plan(path, build)
    if report:
        click.echo(plan.report())
        sys.exit(1 if plan.imported.refusals else 0)
    with user_errors(), progress.building():
        library = plan.build(name or _name_in(outputs), options)
    write_files({path: content for output in outputs for path, content in library._files(output).items()})
    variant, weights = library.signature.variants[0], library.signature.weights
    click.echo(
        f"{click.format_filename(outputs[0])}: {len(plan.steps):,} steps, "
        f"{len(library.code):,} bytes of code, "
        f"{weights.nbytes if weights else 0:,} of weights, {variant.workspace_bytes:,} of workspace "
        f"and {library.signature.vtcm_bytes:,} of VTCM"
    )
