"""What routines and mapped weights save: build times, code size, cycles, and a call's host time.

Run it with `python -m benchmarks.whole_programs [HVX]`. HVX is the `hvx` of another release, whose time to
build resblock is then the peer. Times are by the clock, the least of three. It exits with 1 on a miss.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from unittest import mock

import numpy as np

import hvxdsl as hx
from hvxdsl.kernels.resblock import Stage, _declare_stage, _sub_iteration
from hvxdsl.ops.conv.methods import Convolver
from hvxdsl.ops.frames import Extent, clear_tail
from hvxdsl.verification import generate_inputs

RUNS, LAYERS = 3, 32


@hx.function
def layer(k: hx.Builder, y: hx.Tensor, x: hx.Tensor, extent: Extent, first: Stage, second: Stage) -> None:
    clear_tail(k, y, extent.length)
    _sub_iteration(Convolver(k, "auto", None, 0), x, y, extent, first, second, dilation=1)


@hx.kernel
def stack(k: hx.Builder, layers: int = 1) -> None:
    x = k.input("x", hx.f32, (128, 1921))
    extent = Extent.of(k.mask("mask", over=x))
    stages = [_declare_stage(k, s, (layers, 128), 3) for s in (1, 2)]
    for index in range(layers):
        y = k.output("y", hx.f32, x.shape) if index == layers - 1 else k.scratch(hx.f32, x.shape)
        layer(k, y, x, extent, *(Stage(*(tensor.at(index) for tensor in stage)) for stage in stages))
        x = y


@hx.kernel
def first_row(k: hx.Builder, rows: int = 1) -> None:
    table = k.weights(np.arange(rows * 256, dtype=np.int32).reshape(rows, 256))
    k.output("y", hx.i32, (32,)).vector[0] = table.vector[k.scalar("row", hx.i32, 0, rows - 1), 0]


def least_seconds(action: Callable[[], object], runs: int = RUNS) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return min(times)


def row(what: str, value: float, peer: float, unit: str, most: float) -> bool:
    ours, theirs = (f"{figure:,.{2 * (figure < 1000)}f} {unit}" for figure in (value, peer))
    print(f"| {what} | {ours} | {theirs} | {value / peer:.3f} | {most} |")
    return value <= most * peer


def core_cycles(library: hx.Library) -> int:
    with hx.load(library) as dsp:
        dsp(**generate_inputs(stack, library))
        assert dsp.last.core_cycles is not None
        return dsp.last.core_cycles


def inlined_layer() -> hx.Library:
    """With every routine inlined. One layer stands for all, as they do the same work."""

    def inline(k: hx.Builder, name: str, definition: Callable[..., None], *arguments: object) -> None:
        definition(*arguments[0], **arguments[1])  # type: ignore[misc,arg-type]

    with mock.patch("hvxdsl.lang.routines.record_call", inline):
        return stack.build()


def layers() -> list[bool]:
    with mock.patch.dict(os.environ, HVXDSL_CACHE=""):
        times = [least_seconds(lambda n=n: stack.build(layers=n)) for n in (LAYERS, 1)]
    many, one = stack.build(layers=LAYERS), stack.build()
    return [
        row("Building 32 layers, against one", *times, "s", 2),
        row("Their code", len(many.code), len(one.code), "bytes", 1.2),
        row(
            "Their core cycles, against inlined",
            core_cycles(many),
            LAYERS * core_cycles(inlined_layer()),
            "",
            1.01,
        ),
    ]


def resblock(peer: str | None) -> list[bool]:
    with tempfile.TemporaryDirectory() as folder:

        def seconds(command: list[str], cache: str) -> float:
            arguments = [*command, "emit", "resblock", "-o", os.path.join(folder, "lib.so")]
            environment = {**os.environ, "HVXDSL_CACHE": cache}
            return least_seconds(lambda: subprocess.run(arguments, env=environment, check=True))

        cold, warm = (seconds([sys.executable, "-m", "hvxdsl"], cache) for cache in ("", folder))
        passed = [row("`hvx emit resblock` from the cache, against cold", warm, cold, "s", 0.25)]
        if peer is not None:
            passed.append(
                row("The same cold, against the other release", cold, seconds([peer], ""), "s", 0.5)
            )
    return passed


def weights() -> list[bool]:
    times = []
    for megabytes in (300, 1):
        with hx.load(first_row.build(rows=megabytes * 1024)) as dsp:
            assert dsp(row=1000)["y"][0] == 256_000
            times.append(1e3 * least_seconds(lambda: dsp(row=1000), runs=200))
    return [row("A call's host time with 300 MB of weights, against 1 MB", *times, "ms", 1.25)]


def main(peer: str | None = None) -> int:
    print("| What | Ours | Peer | Ratio | At most |\n|---|---|---|---|---|")
    return int(not all([*layers(), *resblock(peer), *weights()]))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:2]))
