"""`hvx calibrate`: measure the cycle model's constants on a device."""

from __future__ import annotations

import click

from hvxdsl.calibration import calibrate
from hvxdsl.calibration.measuring import DEFAULT_ROUNDS
from hvxdsl.cli import options
from hvxdsl.skel.options import POWER_CORNERS


@click.command("calibrate")
@options.device_option
@options.timeout_option
@click.option("-o", "--output", default="chip.ini", metavar="CHIP.ini", help="The default is chip.ini.")
@click.option(
    "--power", type=click.Choice(list(POWER_CORNERS)), default="turbo", help="The clock to vote for: turbo."
)
@click.option("--hmx", is_flag=True, help="Time the matrix unit too.")
@click.option(
    "--rounds",
    type=click.IntRange(1, 1000),
    default=DEFAULT_ROUNDS,
    metavar="N",
    help=f"Each time is the median of N. The default is {DEFAULT_ROUNDS}.",
)
def command(device: str | None, timeout: float, output: str, power: str, hmx: bool, rounds: int) -> None:
    """Time a small loop for each constant of the cycle model, and write a chip file that fits them.

    The simulator uses that file if HVXDSL_CHIP names it.
    """
    result = calibrate(device or "sim", power=power, hmx=hmx, rounds=rounds, timeout=timeout)
    click.echo(result)
    result.save(output)
    click.echo(f"The constants are in {output}. Name it in HVXDSL_CHIP to model this chip.", err=True)
