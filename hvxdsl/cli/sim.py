"""`hvx sim`: run a static Hexagon Linux program."""

from __future__ import annotations

import io
import sys

import click

from hvxdsl.sim.linux import PROGRAM_PACKET_BUDGET, Process


@click.command("sim")
@click.argument("program")
@click.argument("arguments", nargs=-1)
@click.option("--ieee-fp", is_flag=True, help="Allow the optional IEEE-result HVX instructions.")
@click.option("--strict", is_flag=True, help="Report an unaligned vmem, and bound segments to the byte.")
@click.option("--trace", is_flag=True, help="Show each packet and the registers that it changed.")
@click.option("--stats", is_flag=True, help="Show the packets and modelled cycles at the end.")
@click.option(
    "--budget",
    type=click.IntRange(min=0, max=2**62),
    default=PROGRAM_PACKET_BUDGET,
    show_default=True,
    metavar="PACKETS",
    help="Stop after this many packets. 0 means no limit.",
)
def command(
    program: str,
    arguments: tuple[str, ...],
    ieee_fp: bool,
    strict: bool,
    trace: bool,
    stats: bool,
    budget: int,
) -> None:
    """Run a static Hexagon Linux PROGRAM, and exit with its status.

    Put `--` before ARGUMENTS that start with a dash. The trace and the counts go to standard error.
    """
    process = Process(ieee_fp=ieee_fp, strict_alignment=strict, packet_budget=budget or None)
    if trace:
        process.set_trace(lambda event: click.echo(event, err=True))
    # A stream is None if the shell closed it.
    streams = [io.BytesIO() if s is None else s.buffer for s in (sys.stdin, sys.stdout, sys.stderr)]
    result = process.execute(program, arguments, *streams)
    if stats:
        click.echo(f"{result.packets:,} packets, {result.cycles:,} modelled cycles", err=True)
        click.echo(f"{result.core_cycles:,} core cycles, with every access a hit", err=True)
    sys.exit(result.value)
