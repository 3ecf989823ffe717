"""`hvx profile`: where a call's modelled cycles go, loop by loop."""

from __future__ import annotations

import json
from typing import Any

import click

from hvxdsl.cli import foreign, models, options
from hvxdsl.elf.shared import SharedObject
from hvxdsl.errors import HvxError
from hvxdsl.profile import Report, profile_function, profile_library
from hvxdsl.profile.summary import render_text
from hvxdsl.verification import generate_inputs


@click.command("profile")
@click.argument("name", metavar="KERNEL|LIB.so|MODEL.onnx")
@click.argument("files", metavar="[IN.npz]", nargs=-1)
@options.build_options
@models.model_options
@click.option(
    "--function", metavar="NAME", help="Call this C function of any .so or .o, on the arrays in order."
)
@foreign.call_options
@click.option("--cache", is_flag=True, help="Also count the bytes that miss L2.")
@click.option("--method", metavar="NAME", help="Which to call, if LIB.so has several.")
@click.option("--html", metavar="PAGE.html", help="Also write a page with the packets laid out by pipe.")
@click.option(
    "--source", metavar="FOLDER", help="Where the page finds a .so's Python files. The default is here."
)
@click.option("--all", "unfolded", is_flag=True, help="List every loop, however few its cycles.")
@click.option("--json", "as_json", is_flag=True, help="Print one object in place of the table.")
def command(
    name: str,
    files: tuple[str, ...],
    build: options.BuildOptions,
    model: models.ModelOptions,
    function: str | None,
    call: dict[str, Any],
    cache: bool,
    method: str | None,
    html: str | None,
    source: str | None,
    unfolded: bool,
    as_json: bool,
) -> None:
    """Run a kernel in the simulator, and show each loop's modelled cycles against its bound.

    KERNEL runs on generated inputs unless IN.npz is given. With --function, more .o and .so files may follow.
    """
    others = [path for path in files if function and foreign.is_code(path)]
    data = [path for path in files if path not in others]
    if len(data) > 1:
        raise click.UsageError(f"got more than one IN.npz: {', '.join(data)}")
    inputs = data[0] if data else None
    if call and function is None:
        raise click.UsageError("--stack, --import, --relaxed-alignment and --slack need --function")
    if models.is_model(name) and function is None:
        models.profile(name, model, build, inputs, html, as_json)
        return
    model.refuse()
    if function is None and not name.lower().endswith((".so", ".o")):
        report = _of_kernel(name, inputs, build, cache)
    elif build.settings or build.opt is not None:
        raise click.UsageError(f"-p and -O apply to a KERNEL, but {name} is already built")
    elif function is not None:
        call |= {"ieee_fp": build.target.ieee_fp, "cache_model": cache}
        with options.user_errors():
            report = profile_function([name, *others], function, *foreign.arguments(inputs), **call)
    else:
        report = _of_library(name, method, inputs, build.target.ieee_fp, cache, source)
    if html is not None:
        report.save_html(html)
    click.echo(json.dumps(report.as_dict()) if as_json else render_text(report, 0) if unfolded else report)


def _of_kernel(name: str, inputs: str | None, build: options.BuildOptions, cache: bool) -> Report:
    kernel = options.resolve_kernel(name)
    with options.user_errors():
        library = kernel.build(**build.parameters(kernel))
        tensors = (
            options.read_inputs(inputs, library.signature.method())
            if inputs
            else generate_inputs(kernel, library)
        )
    return profile_library(library, tensors, ieee_fp=library.signature.ieee_fp, cache_model=cache)


def _of_library(
    path: str, method: str | None, inputs: str | None, ieee_fp: bool, cache: bool, source: str | None
) -> Report:
    signature = None if path.lower().endswith(".o") else SharedObject.read(path).signature
    if signature is None:
        raise HvxError(f"{path} does not describe its tensors; name the C function to call with --function")
    if inputs is None:
        raise click.UsageError(f"{path} needs its inputs: hvx profile LIB.so IN.npz")
    tensors = options.read_inputs(inputs, signature.method(method))
    return profile_library(
        path, tensors, method=method, ieee_fp=ieee_fp, cache_model=cache, source_folder=source
    )
