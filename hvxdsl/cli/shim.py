"""`hvx shim`: run a FastRPC client against the simulator."""

from __future__ import annotations

import os
import signal
import subprocess
import sys

import click

from hvxdsl.cli.options import arch_option, ieee_option
from hvxdsl.errors import HvxError
from hvxdsl.fastrpc.native import C_FOLDER, build_shim
from hvxdsl.fastrpc.shim import Shim


@click.command("shim", context_settings={"allow_interspersed_args": False})
@click.argument("program", metavar="-- PROGRAM [ARGUMENT]...", nargs=-1)
@click.option("--flags", is_flag=True, help="Print the compiler flags that build a client against the shim.")
@arch_option
@ieee_option
def command(program: tuple[str, ...], flags: bool, arch: int, ieee_fp: bool) -> None:
    """Run PROGRAM with a libcdsprpc.so that the simulator stands behind, and exit with its status.

    A compiler finds the library too: hvx shim -- cc app.c -o app -lcdsprpc
    """
    if flags:
        click.echo(f"-I{C_FOLDER} -L{build_shim().parent} -lcdsprpc")
        return
    if not program:
        raise click.UsageError("name the program to run, after --")
    with Shim(ieee_fp=ieee_fp, arch=arch) as shim:
        try:
            client = subprocess.Popen(program, env=shim.environment(os.environ))
        except OSError as error:
            raise HvxError(f"cannot run {program[0]}: {error.strerror}") from None
        # The client decides what a signal means. A terminal sends it Ctrl-C itself.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda number, _: client.send_signal(number))
        status = client.wait()
    status = 128 - status if status < 0 else status
    if shim.busy:
        # The client left in the middle of a call, whose code Python's exit would free under it.
        os._exit(status)
    sys.exit(status)
