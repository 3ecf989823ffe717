"""Plain loops whose only work is to stream tensors, against the time that DDR needs. Cycles are modelled.

Run it with `python -m benchmarks.streaming [NAME...]`. None of them prefetches: that is left to the compiler.
The floor is the larger of the core cycles and the time to read each input once.
"""

from __future__ import annotations

import statistics
import sys
from collections.abc import Callable

import hvxdsl as hx
from hvxdsl.sim import Chip
from hvxdsl.verification import generate_inputs

LOOPS: dict[str, hx.Kernel] = {}
# Small enough that the outputs stay in L2, so that only reading takes the bus.
COUNT = 1 << 16


def listed(function: Callable[..., None]) -> None:
    LOOPS[function.__name__] = hx.kernel(function)


def add_sum(inputs: int) -> None:
    def loop(k: hx.Builder) -> None:
        terms = [k.input(f"x{index}", hx.i32, COUNT) for index in range(inputs)]
        total = k.var(hx.i32)
        for t in k.range(0, COUNT, 32):
            total += sum(each.vector[t] for each in terms)
        k.output("y", hx.i32, 32).vector[0] = total

    loop.__name__ = f"sum_of_{inputs}"
    listed(loop)


def add_rows(columns: int, *, is_fixed: bool = True) -> None:
    def loop(k: hx.Builder) -> None:
        width = columns if is_fixed else k.dim("columns", columns)
        rows = COUNT // columns if is_fixed else k.dim("rows", COUNT // columns)
        x, z = k.input("x", hx.f32, (rows, width)), k.input("z", hx.f32, (rows, width))
        gain, y = k.input("gain", hx.f32, width), k.output("y", hx.f32, (rows, width))
        for r in k.parallel(rows):
            total = k.var(hx.f32)
            for t in k.range(0, width, 32):
                total += x.vector[r, t]
            mean = hx.reduce_sum(total) / columns
            for t in k.range(0, width, 32):
                y.vector[r, t] = (x.vector[r, t] - mean) * gain.vector[t] + z.vector[r, t]

    loop.__name__ = f"rows_of_{'' if is_fixed else 'up_to_'}{columns}"
    listed(loop)


for inputs in (1, 2, 3, 4, 6):
    add_sum(inputs)
for columns in (100, 1000, 8000):
    add_rows(columns)
    add_rows(columns, is_fixed=False)


@listed
def backwards(k: hx.Builder) -> None:
    x, y = k.input("x", hx.i32, COUNT), k.output("y", hx.i32, COUNT)
    for t in k.range(COUNT - 32, -1, -32):
        y.vector[t] = x.vector[t] + 1


@listed
def down_columns(k: hx.Builder) -> None:
    x, y = k.input("x", hx.i32, (500, 160)), k.output("y", hx.i32, 160)
    for t in k.range(0, 160, 32):
        total = k.var(hx.i32)
        for r in k.range(500):
            total += x.vector[r, t]
        y.vector[t] = total


@listed
def four_rows_at_once(k: hx.Builder) -> None:
    x, y = k.input("x", hx.f32, (62, 1024)), k.output("y", hx.f32, (62, 1024))
    for first in k.range(0, 62, 4):
        rows = [hx.minimum(first + index, 61) for index in range(4)]
        totals = [k.var(hx.f32) for _ in rows]
        for t in k.range(0, 1024, 32):
            for r, total in zip(rows, totals, strict=True):
                total.set(total + x.vector[r, t])
        for t in k.range(0, 1024, 32):
            for r, total in zip(rows, totals, strict=True):
                y.vector[r, t] = x.vector[r, t] * total


@listed
def starts_of_rows(k: hx.Builder) -> None:
    x, y = k.input("x", hx.f32, (64, 1024)), k.output("y", hx.f32, (64, 32))
    length = k.dim("length", 1024)
    gain = k.input("gain", hx.f32, length)
    for r in k.range(64):
        total = k.var(hx.f32)
        for t in k.range(0, length, 32):
            total += x.vector[r, t] * gain.vector[t]
        y.vector[r, 0] = total


@listed
def scalars(k: hx.Builder) -> None:
    x, total = k.input("x", hx.i32, COUNT), k.var(hx.i32, scalar=True)
    for t in k.range(COUNT):
        total += x[t]
    k.output("y", hx.i32, 1)[0] = total


@listed
def search(k: hx.Builder) -> None:
    x, found = k.input("x", hx.f32, COUNT), k.var(hx.i32, scalar=True)
    for t in k.range(0, COUNT, 32):
        found.set(t)
        k.leave(hx.any(x.vector[t] > 1e30))
    k.output("y", hx.i32, 1)[0] = found


@listed
def windows(k: hx.Builder) -> None:
    x, y = k.input("x", hx.f32, (64, 1000)), k.output("y", hx.f32, (62, 1000))
    for r in k.range(62):
        for t in k.range(0, 1000, 32):
            y.vector[r, t] = x.window(r, t - 1) + x.vector[r + 1, t] + x.window(r + 2, t + 1)


@listed
def row_by_row(k: hx.Builder) -> None:
    @hx.function
    def double(k: hx.Builder, source: hx.Tensor, target: hx.Tensor) -> None:
        for t in k.range(0, 1024, 32):
            target.vector[t] = source.vector[t] * 2

    x, y = k.input("x", hx.f32, (64, 1024)), k.output("y", hx.f32, (64, 1024))
    for r in k.range(64):
        double(k, x.at(r), y.at(r))


def main(names: list[str]) -> int:
    print("| Loop | Core cycles | Reading | Cycles | Over the floor |\n|---|---|---|---|---|")
    ratios = []
    for name in names or LOOPS:
        library = LOOPS[name].build()
        given = generate_inputs(LOOPS[name], library)
        with hx.load(library) as dsp:
            dsp(**given)
            core, cycles = dsp.last.core_cycles or 0, dsp.last.cycles or 0
        reading = sum(each.nbytes for each in given.values()) / Chip.load().read_bandwidth
        ratios.append(cycles / max(core, reading))
        print(f"| {name} | {core:,} | {reading:,.0f} | {cycles:,} | {ratios[-1] - 1:.0%} |", flush=True)
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios) - 1:.1%} over.")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
