"""`hvx emit`: build a kernel and write it out."""

from __future__ import annotations

import click

from hvxdsl.cli.options import BuildOptions, build_options, resolve_kernel
from hvxdsl.skel.library import form_of


@click.command("emit")
@click.argument("kernel")
@click.option(
    "-o", "--output", "outputs", multiple=True, required=True, metavar="OUT", help="May be repeated."
)
@build_options
def command(kernel: str, outputs: tuple[str, ...], build: BuildOptions) -> None:
    """Build KERNEL, a shipped kernel's name or file.py:function.

    The suffix of OUT picks the form: .so (a FastRPC library), .o (a plain function), .h (a C header
    for both), .s (assembly) or .bin (the code's bytes).
    """
    for output in outputs:
        form_of(output)
    library = build.build(resolve_kernel(kernel))
    for output in outputs:
        library.save(output)
