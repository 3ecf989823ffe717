"""`hvx asm`: assemble a file."""

from __future__ import annotations

import sys

import click

from hvxdsl.asm import ObjectFile, assemble, assemble_file
from hvxdsl.asm.objects.section import SHF_ALLOC
from hvxdsl.cli.assembly import feature_options, source_options
from hvxdsl.cli.options import arch_option, hmx_option, ieee_option
from hvxdsl.elf.object_output import save_object, suffix_of
from hvxdsl.errors import HvxError
from hvxdsl.isa import Target


def _warn_of_losses(result: ObjectFile, output: str) -> None:
    text, *others = result.sections
    if text.relocations:
        names = dict.fromkeys(
            each.symbol.name if each.symbol else "a late constant" for each in text.relocations
        )
        message = (
            f"{output} has zeros where a linker would put {', '.join(list(names)[:5])}; a .so has them filled"
        )
        click.echo(f"warning: {message}", err=True)
    if lost := [section.name for section in others if section.flags & SHF_ALLOC and section.content]:
        click.echo(f"warning: {output} holds only .text, and not {', '.join(lost[:5])}", err=True)


@click.command("asm")
@click.argument("file")
@click.option("-o", "--output", required=True, metavar="OUT", help="A .o, .so or .bin file.")
@arch_option
@ieee_option
@hmx_option
@feature_options
@source_options
@click.option("--fatal-warnings", is_flag=True, help="Fail if there is any warning.")
def command(
    file: str,
    output: str,
    arch: int,
    include: tuple[str, ...],
    define: dict[str, int],
    fatal_warnings: bool,
    **features: bool,
) -> None:
    """Assemble FILE, or standard input if it is -.

    The suffix of OUT picks the form: .o (a relocatable object), .so (a linked library) or .bin (the bytes
    of .text).
    """
    suffix, target = suffix_of(output), Target(arch, **features)
    if file == "-":
        text = sys.stdin.buffer.read()
        result = assemble(text, target, name="<stdin>", include=include, define=define)
    else:
        result = assemble_file(file, target, include=include, define=define)
    if result.warnings:
        click.echo("\n".join(map(str, result.warnings)), err=True)
        if fatal_warnings:
            raise HvxError(f"{output} was not written, because of --fatal-warnings")
    save_object(result, output)
    if suffix == ".bin":
        _warn_of_losses(result, output)
