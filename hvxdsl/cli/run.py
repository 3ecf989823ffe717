"""`hvx run`: call a library on the tensors of an .npz file."""

from __future__ import annotations

import json
import sys

import click

from hvxdsl.cli.options import device_option, ieee_option, read_inputs, timeout_option
from hvxdsl.cli.progress import running
from hvxdsl.elf.shared import SharedObject
from hvxdsl.fastrpc import Outcome, StatusError, load
from hvxdsl.fastrpc.marshal import marshal
from hvxdsl.fastrpc.npz import write_npz
from hvxdsl.fastrpc.session import missing_signature


@click.command("run")
@click.argument("library", metavar="LIB.so")
@click.argument("inputs", metavar="IN.npz")
@click.option("-o", "--output", required=True, metavar="OUT.npz", help="Where the outputs go.")
@click.option("--method", "method_name", metavar="NAME", help="Which to call, if the library has several.")
@click.option("--weights", metavar="FILE", help="The weights file, if it is not beside the library.")
@device_option
@timeout_option
@ieee_option
@click.option("--json", "as_json", is_flag=True, help="Print one object with status, packets and cycles.")
def command(
    library: str,
    inputs: str,
    output: str,
    method_name: str | None,
    weights: str | None,
    device: str | None,
    timeout: float,
    ieee_fp: bool,
    as_json: bool,
) -> None:
    """Run a library that `hvx emit` or `hvx compile` wrote. Tensors go by name."""
    signature = SharedObject.read(library).signature or missing_signature(library)
    method = signature.method(method_name)
    last = None
    try:
        call = marshal(method, read_inputs(inputs, method))
        with load(library, device or "sim", ieee_fp=ieee_fp, timeout=timeout, weights=weights) as dsp:
            try:
                with running(f"Running {method.name}"):
                    outputs = dsp.run(call)
            finally:
                last = dsp._last
    except StatusError as error:
        if not as_json:
            raise
        click.echo(f"hvx: {error}", err=True)
        _print_json(last or Outcome(error.status, ()))
        sys.exit(1)
    write_npz(output, outputs)
    last = dsp.last
    if as_json:
        _print_json(last)
        return
    shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in outputs.items())
    on_device = f"{1e3 * last.seconds[0]:.3f} ms"
    cost = on_device if last.packets is None else f"{last.packets:,} packets, {last.cycles:,} modelled cycles"
    click.echo(f"{click.format_filename(output)}: {shapes} ({cost})")


def _print_json(outcome: Outcome) -> None:
    fields = ("status", "packets", "cycles", "core_cycles")
    click.echo(json.dumps({name: getattr(outcome, name) for name in fields}))
