"""Each hot loop of the examples and shipped kernels against its resource bound. Cycles are modelled.

Run it with `python -m benchmarks.loop_bounds [NAME...]`. It exits with 1 if a loop is over by more than 5%.
"""

from __future__ import annotations

import math
import sys

from benchmarks.examples import SHAPES, example
from hvxdsl.kernels import SHIPPED
from hvxdsl.profile import profile_library
from hvxdsl.verification import generate_inputs

ALLOWED_EXCESS = 0.05


def main(names: list[str]) -> int:
    print(
        "| Kernel | Cycles an output | Hot loops | Their share | Worst loop | Cycles a trip | Bound | Over |"
    )
    print("|---|---|---|---|---|---|---|---|")
    misses = []
    for name in names or [*SHAPES, *SHIPPED]:
        kernel = example(name) if name in SHAPES else SHIPPED[name]
        library = kernel.build()
        report = profile_library(library, generate_inputs(kernel, library), ieee_fp=library.signature.ieee_fp)
        if not (hot := report.hot_loops()):
            continue
        outputs = sum(math.prod(tensor.shape) for tensor in library.signature.variants[-1].outputs)
        worst = max(hot, key=lambda loop: loop.excess)
        misses += [
            f"{name}: {loop.name} by {loop.excess:.1%}" for loop in hot if loop.excess > ALLOWED_EXCESS
        ]
        print(
            f"| {name} | {report.cycles / outputs:.4g} | {len(hot)} | {sum(map(report.share, hot)):.0%} "
            f"| {worst.name} | {worst.cycles_per_trip:.1f} | {worst.bound_per_trip:.1f} ({worst.resource}) "
            f"| {worst.excess:.1%} |",
            flush=True,
        )
    print(
        "\n" + "\n".join(f"Missed: {miss}" for miss in misses) if misses else "\nEvery hot loop is within 5%."
    )
    return int(bool(misses))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
