"""`hvx verify`: build a kernel, run it between guards, and compare it with its reference."""

from __future__ import annotations

import sys

import click

from hvxdsl.cli import models, options
from hvxdsl.files import write_files
from hvxdsl.verification import verify
from hvxdsl.verification.calls import DEVICE_REPEATS


@click.command("verify")
@click.argument("name", metavar="KERNEL|MODEL.onnx")
@options.build_options
@models.model_options
@options.device_option
@options.timeout_option
@click.option("--inputs", metavar="IN.npz", help="Use these inputs, not generated ones.")
@click.option(
    "--seed", type=click.IntRange(min=0), default=0, metavar="N", help="The seed of the generated inputs."
)
@click.option(
    "--repeats",
    type=click.IntRange(0, 100_000),
    metavar="N",
    help="Cold and warm calls to time: 12 with --device, and none without.",
)
@click.option(
    "-o",
    "--receipt",
    "stem",
    metavar="STEM",
    help="Write STEM.txt and STEM.json. With --device, KERNEL-receipt.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the receipt as JSON.")
def command(
    name: str,
    build: options.BuildOptions,
    model: models.ModelOptions,
    device: str | None,
    timeout: float,
    inputs: str | None,
    seed: int,
    repeats: int | None,
    stem: str | None,
    as_json: bool,
) -> None:
    """Check KERNEL's results, its guards, and its refusal of bad calls. Exits with 1 if any check fails.

    A model is compared with onnxruntime, and on a miss so is each of its steps.
    """
    if models.is_model(name):
        if repeats is not None:
            raise click.UsageError("--repeats applies to a KERNEL")
        where = {"device": device or "sim", "ieee_fp": build.target.ieee_fp, "timeout": timeout}
        models.verify(name, model, build, inputs, seed, stem, as_json, **where)
    model.refuse()
    kernel = options.resolve_kernel(name)
    library = build.build(kernel)
    with options.user_errors():
        receipt = verify(
            kernel,
            library,
            device=device or "sim",
            inputs=None if inputs is None else options.read_inputs(inputs, library.signature.method()),
            seed=seed,
            repeats=DEVICE_REPEATS if device and repeats is None else repeats,
            ieee_fp=build.target.ieee_fp,
            timeout=timeout,
        )
    click.echo(receipt.to_json() if as_json else receipt)
    if stem or device:
        stem = (stem or f"{kernel.name}-receipt").removesuffix(".json").removesuffix(".txt")
        write_files(
            {f"{stem}.txt": f"{receipt}\n".encode(), f"{stem}.json": f"{receipt.to_json()}\n".encode()}
        )
        click.echo(f"The receipt is in {stem}.txt and {stem}.json.", err=True)
    sys.exit(0 if receipt.passed else 1)
