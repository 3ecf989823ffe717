"""`hvx emit`: build a kernel and write it out."""

from __future__ import annotations

import click

from hvxdsl.cli.options import BuildOptions, build_options, checked, resolve_kernels
from hvxdsl.compiler.dump import Pass, dumping
from hvxdsl.elf.signature import check_name
from hvxdsl.files import write_files
from hvxdsl.skel.library import form_of


def _name(name: str) -> str:
    check_name("kernel", name)
    return name


@click.command("emit")
@click.argument("kernels", metavar="KERNEL...", nargs=-1, required=True)
@click.option("-o", "--output", "outputs", multiple=True, metavar="OUT", help="May be repeated.")
@click.option(
    "--name",
    metavar="NAME",
    callback=checked(_name),
    help="Name the symbols, macros and URI so, in place of the kernel's name.",
)
@click.option(
    "--dump",
    "passes",
    multiple=True,
    type=click.Choice([each.value for each in Pass], case_sensitive=False),
    help="Print the compiler's intermediate form after this pass. May be repeated.",
)
@build_options
def command(
    kernels: tuple[str, ...],
    outputs: tuple[str, ...],
    name: str | None,
    passes: tuple[str, ...],
    build: BuildOptions,
) -> None:
    """Build KERNEL, a shipped kernel's name or file.py:function.

    Several kernels become the methods of one library, which needs a --name.

    The suffix of OUT picks the form: .so (a FastRPC library), .o (a plain function), .h (a C header
    for both), .s (assembly) or .bin (the code's bytes). Weights go in a .weights file beside the .so.
    """
    if not outputs and not passes:
        raise click.UsageError("Missing option '-o' / '--output'.")
    for output in outputs:
        form_of(output)
    if len(kernels) > 1 and name is None:
        raise click.UsageError("a library of several kernels needs a --name")
    found = resolve_kernels(kernels)
    with dumping(map(Pass, passes), click.echo):
        if name is not None and len(found) > 1:
            library = build.build_library(name, found)
        else:
            library = build.build(found[0] if name is None else found[0].renamed(name))
    write_files({path: content for output in outputs for path, content in library._files(output).items()})
