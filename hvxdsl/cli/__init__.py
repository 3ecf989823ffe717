"""The `hvx` command. Each subcommand is the `command` of the module of its name, loaded on use."""

from __future__ import annotations

import errno
import gc
import importlib
import io
import os
import sys
from typing import Any

import click

from hvxdsl.errors import HvxError
from hvxdsl.files import guarding_inputs

_OBJECTS_BETWEEN_COLLECTIONS = 2_000_000
_WRITE_FAILURES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EBADF)

_SUMMARIES = {
    "list": "Show the shipped kernels, their parameters and tensors.",
    "emit": "Build a kernel as a .so, .o, .h, .s or .bin file.",
    "compile": "Build an ONNX model as a .so, its weights and a .h file.",
    "run": "Run a library on the tensors of an .npz file.",
    "verify": "Run a kernel between guards and compare it with its reference.",
    "profile": "Show where the modelled cycles go, loop by loop.",
    "tune": "Search a kernel's declared choices for the fewest modelled cycles.",
    "calibrate": "Fit the cycle model's constants to a device.",
    "asm": "Assemble a file.",
    "dis": "Disassemble a file into text that assembles again.",
    "diff": "Compare our bytes with the reference assembler's.",
    "sim": "Run a static Hexagon Linux program.",
    "check": "Say why a phone might refuse or miscompute a library.",
    "shim": "Run a FastRPC client against the simulator.",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        # Once `hvx list` has loaded, `list` here is that submodule.
        return [*_SUMMARIES]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _SUMMARIES:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([*_SUMMARIES.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with guarding_inputs():
                return super().invoke(ctx)
        except HvxError as error:
            click.echo(str(error) if error.location else f"hvx: {error}", err=True)
            ctx.exit(1)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="hvxdsl")
def main() -> None:
    """Write, assemble, simulate and run Hexagon HVX code."""


def run() -> None:
    """Run `main` as a whole process, which can spare itself most garbage collection."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    if sys.argv[1:2] == ["sim"]:
        # It needs no linear algebra, whose idle threads would spin for a tenth of a second.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        main(prog_name="hvx")
    except OSError as error:
        # Files are written through `write_files`, which names them, so this is a standard stream.
        if error.errno not in _WRITE_FAILURES:
            raise
        # Python would try to flush it again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        sys.exit(f"hvx: cannot write to standard output: {error.strerror}")
    finally:
        # Python would otherwise search everything for cycles on its way out.
        gc.freeze()
