"""`hvx check`: say why a phone might refuse or miscompute a library."""

from __future__ import annotations

import dataclasses
import json
import sys

import click

from hvxdsl.cli.options import arch_option, hmx_option, ieee_option
from hvxdsl.elf.shared import SharedObject
from hvxdsl.isa import Target
from hvxdsl.lint import check_library


@click.command("check")
@click.argument("library", metavar="LIB.so")
@arch_option
@ieee_option
@hmx_option
@click.option(
    "--entry",
    metavar="SYMBOL",
    help="The entry point, unless it is NAME_skel_handle_invoke or NAME_skel_invoke.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the findings as a JSON list.")
def command(library: str, arch: int, ieee_fp: bool, hmx: bool, entry: str | None, as_json: bool) -> None:
    """Check a library, ours or foreign, against a phone of --arch. Exits with 1 if there are findings."""
    findings = check_library(SharedObject.read(library), Target(arch, ieee_fp, hmx=hmx), entry)
    name = click.format_filename(library)
    if as_json:
        click.echo(json.dumps([dataclasses.asdict(finding) for finding in findings], indent=2))
    else:
        click.echo(
            "\n".join(f"{name}: {finding}" for finding in findings) or f"{name}: no findings for v{arch}"
        )
    sys.exit(1 if findings else 0)
