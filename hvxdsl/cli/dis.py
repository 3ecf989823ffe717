"""`hvx dis`: disassemble a file."""

from __future__ import annotations

from pathlib import Path

import click

from hvxdsl.asm import ObjectFile, disassemble
from hvxdsl.asm.disassembly.disassembler import losses
from hvxdsl.cli.assembly import feature_options
from hvxdsl.cli.options import checked, hmx_option, ieee_option
from hvxdsl.elf.object_reader import MAGIC, read_object
from hvxdsl.errors import HvxError
from hvxdsl.files import read_file, write_file
from hvxdsl.isa import Target


@click.command("dis")
@click.argument("file")
@click.option("-o", "--output", metavar="OUT", help="Write the text here, and not to standard output.")
@click.option(
    "--arch",
    metavar="VERSION",
    callback=checked(lambda name: Target.parse(name).arch),
    help="v68 to v81. The default is the file's own, or v73.",
)
@ieee_option
@hmx_option
@feature_options
def command(file: str, output: str | None, arch: int | None, **features: bool) -> None:
    """Disassemble FILE: a .o, a .so, a program, or raw bytes.

    The text assembles to the same bytes again. Of a linked file it holds only the code.
    """
    content, suffix = read_file(file), Path(file).suffix.lower()
    is_elf = suffix in (".o", ".so") or (content.startswith(MAGIC) and suffix != ".bin")
    code = read_object(content, file) if is_elf else content
    own = code.target if isinstance(code, ObjectFile) else Target()
    text = disassemble(code, Target(arch or own.arch, **features))
    if output is None:
        click.echo(text.encode(), nl=False)
    else:
        write_file(output, text.encode())
    if lost := losses(text):
        more = f", and {len(lost) - 1} more" * (len(lost) > 1)
        raise HvxError(f"the text of {file} will not assemble again: {lost[0]}{more}")
