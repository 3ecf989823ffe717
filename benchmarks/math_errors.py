"""The error and cost of each function of hx.math, in the simulator, against float64.

Run it with `python -m benchmarks.math_errors [--all] [NAME...]`. It takes every 63rd f32 of each domain, or
with --all every one. Cycles are modelled, for a loop that loads, applies the function and stores.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import hvxdsl as hx
from hvxdsl.profile import profile_kernel

Floats = NDArray[np.floating[Any]]
SMALLEST, LARGEST = 2.0**-126, float(np.finfo(np.float32).max)
BLOCK = 1 << 20


@dataclass(frozen=True)
class Domain:
    """Errors are relative, except for a periodic function's."""

    exact: Callable[[Floats], Floats]
    low: float
    high: float
    least_magnitude: float = SMALLEST
    periodic: bool = False

    def points(self, step: int) -> Iterator[Floats]:
        """Blocks of every `step`th f32 in the domain, with its ends."""
        for sign, end in ((1, self.high), (-1, -self.low)):
            if end > 0:
                first, last = np.array([self.least_magnitude, end], np.float32).view(np.uint32).tolist()
                for start in range(first, last + 1, step * BLOCK):
                    bits = np.arange(start, min(start + step * BLOCK, last + step), step, dtype=np.uint32)
                    yield sign * np.minimum(bits, last).view(np.float32)

    def errors(self, x: Floats, got: Floats) -> Floats:
        x = x.astype(np.float64)
        exact = self.exact(x)
        # Only log(1) is exactly zero.
        scale = 1 + np.abs(x) / 8192 if self.periodic else np.maximum(np.abs(exact), SMALLEST)
        errors: Floats = np.abs(got - exact) / scale
        return errors


def _erf(x: Floats) -> Floats:
    # NumPy has no erf, and most floats are either too large or too small to need one.
    result: Floats = np.where(np.abs(x) < 1, x * (2 / math.sqrt(math.pi)), np.sign(x))
    between = (np.abs(x) > 1e-8) & (np.abs(x) < 6)
    result[between] = list(map(math.erf, x[between].tolist()))
    return result


DOMAINS = {
    "sin": Domain(np.sin, -(2.0**20), 2.0**20, periodic=True),
    "cos": Domain(np.cos, -(2.0**20), 2.0**20, periodic=True),
    "exp": Domain(np.exp, -87.3, 88.7),
    "log": Domain(np.log, SMALLEST, LARGEST),
    "tanh": Domain(np.tanh, -LARGEST, LARGEST),
    "erf": Domain(_erf, -LARGEST, LARGEST),
    "sigmoid": Domain(lambda x: 1 / (1 + np.exp(-x)), -87.3, LARGEST),
    "reciprocal": Domain(lambda x: 1 / x, -(2.0**125), 2.0**125),
    "rsqrt": Domain(lambda x: 1 / np.sqrt(x), SMALLEST, LARGEST),
}


@hx.kernel
def apply(k: hx.Builder, function: str = "exp", dtype: hx.DType = hx.f32, count: int = BLOCK) -> None:
    x = k.input("x", dtype, (count,))
    y = k.output("y", dtype, (count,))
    for t in k.range(0, count, dtype.lanes):
        y.vector[t] = getattr(hx.math, function)(x.vector[t])


def worst_error(name: str, step: int) -> tuple[float, float]:
    """The largest error, and its argument."""
    domain, worst = DOMAINS[name], (0.0, 0.0)
    with hx.load(apply.build(function=name)) as dsp:
        for x in domain.points(step):
            errors = np.nan_to_num(domain.errors(x, dsp(x=np.resize(x, BLOCK))["y"][: len(x)]), nan=np.inf)
            worst = max(worst, (float(errors.max()), float(x[errors.argmax()])))
    return worst


def main(arguments: list[str]) -> None:
    print("| Function | Worst error | At | Cycles a vector |\n|---|---|---|---|")
    for name in [each for each in arguments if each != "--all"] or DOMAINS:
        # An odd step reaches every pattern of low bits.
        error, place = worst_error(name, 1 if "--all" in arguments else 63)
        (loop,) = profile_kernel(apply, function=name, count=1 << 14).hot_loops()
        cycles = loop.cycles_per_trip / loop.iterations_per_trip
        print(f"| {name} | {error:.2e} | {place:.9g} | {cycles:.1f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
