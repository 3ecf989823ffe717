"""`hvx emit`: build a kernel and write it out."""

from __future__ import annotations

import click

from hvxdsl.cli.options import BuildOptions, build_options, checked, resolve_kernel
from hvxdsl.compiler.dump import Pass, dumping
from hvxdsl.elf.signature import check_name
from hvxdsl.skel.library import form_of


def _name(name: str) -> str:
    check_name("kernel", name)
    return name


@click.command("emit")
@click.argument("kernel")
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
    kernel: str, outputs: tuple[str, ...], name: str | None, passes: tuple[str, ...], build: BuildOptions
) -> None:
    """Build KERNEL, a shipped kernel's name or file.py:function.

    The suffix of OUT picks the form: .so (a FastRPC library), .o (a plain function), .h (a C header
    for both), .s (assembly) or .bin (the code's bytes).
    """
    if not outputs and not passes:
        raise click.UsageError("Missing option '-o' / '--output'.")
    for output in outputs:
        form_of(output)
    found = resolve_kernel(kernel)
    with dumping(map(Pass, passes), click.echo):
        library = build.build(found if name is None else found.renamed(name))
    for output in outputs:
        library.save(output)
