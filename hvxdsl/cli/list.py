"""`hvx list`: kernels, their parameters and their tensors."""

from __future__ import annotations

import inspect
from collections.abc import Iterator

import click

from hvxdsl.cli.options import BuildOptions, build_options, kernels_in, resolve_kernel, user_errors
from hvxdsl.kernels import SHIPPED
from hvxdsl.lang.kernel import Kernel
from hvxdsl.lang.parameters import RESERVED, spell


def _rows(kernel: Kernel, build: BuildOptions) -> Iterator[tuple[str, str]]:
    given = build.parameters(kernel)
    values = {**kernel.parameters.defaults, **given}
    names = kernel.parameters.names
    yield "parameters", " ".join(f"{name}={spell(values.get(name, '?'))}" for name in names)
    yield "choices", " ".join(f"{name}={'|'.join(map(spell, each))}" for name, each in kernel.choices.items())
    if all(name in values for name in names):
        with user_errors():
            variant = kernel.declarations(**given)
        yield (
            "sizes",
            " ".join(f"{dim.name}={dim.least}..{dim.most}" for dim in variant.dims + variant.computed),
        )
        width = max((len(tensor.name) for tensor in variant.tensors), default=0)
        for label, tensors in (("inputs", variant.inputs), ("outputs", variant.outputs)):
            for index, tensor in enumerate(tensors):
                yield "" if index else label, f"{tensor.name:<{width}}  {tensor}"


@click.command("list")
@click.argument("names", metavar="[KERNEL|FILE.py]...", nargs=-1)
@build_options
def command(names: tuple[str, ...], build: BuildOptions) -> None:
    """Show the shipped kernels, or the named ones, with their parameters and tensors."""
    for name in names or SHIPPED:
        for kernel in kernels_in(name).values() if name.endswith(".py") else [resolve_kernel(name)]:
            summary = (inspect.getdoc(kernel.function) or "").partition("\n")[0]
            rows = [f"  {label:<12}{text}" for label, text in _rows(kernel, build) if text]
            click.echo("\n".join([f"{click.style(kernel.name, bold=True)}  {summary}".rstrip(), *rows, ""]))
    click.echo(f"Every kernel also takes {', '.join(RESERVED)}.")
