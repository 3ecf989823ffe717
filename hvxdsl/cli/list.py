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
        yield "inputs", ", ".join(f"{tensor.name} {tensor}" for tensor in variant.inputs)
        yield "outputs", ", ".join(f"{tensor.name} {tensor}" for tensor in variant.outputs)


@click.command("list")
@click.argument("names", metavar="[KERNEL|FILE.py]...", nargs=-1)
@build_options
def command(names: tuple[str, ...], build: BuildOptions) -> None:
    """Show the shipped kernels, or the named ones, with their parameters and tensors."""
    formatter = click.HelpFormatter(max_width=120)
    for name in names or SHIPPED:
        for kernel in kernels_in(name).values() if name.endswith(".py") else [resolve_kernel(name)]:
            summary = (inspect.getdoc(kernel.function) or "").partition("\n")[0]
            formatter.write_paragraph()
            formatter.write(f"{click.style(kernel.name, bold=True)}  {summary}".rstrip() + "\n")
            with formatter.indentation():
                formatter.write_dl(
                    [row for row in _rows(kernel, build) if row[1]] or [("parameters", "none")]
                )
    formatter.write_paragraph()
    formatter.write_text(f"Every kernel also takes {', '.join(RESERVED)}.")
    click.echo(formatter.getvalue(), nl=False)
