"""The error and cost of each function of hx.math, in the simulator, against float64.

Run it with `python -m benchmarks.math_errors [--all] [NAME...]`. It takes every 63rd f32 of each domain, or
with --all every one; every f16; and a million random pairs for a function of two.
Cycles are modelled, for a loop that loads, applies the function and stores.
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
        scale = (
            1 + np.maximum(np.abs(x) - 1e5, 0) / 2e5 if self.periodic else np.maximum(np.abs(exact), SMALLEST)
        )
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
    "sqrt": Domain(np.sqrt, SMALLEST, LARGEST),
    "atan": Domain(np.arctan, -LARGEST, LARGEST),
    "softplus": Domain(lambda x: np.logaddexp(x, 0), -87.3, 3e38),
}
HALF_DOMAINS = {
    "exp_f16": Domain(np.exp, -9.7, 11.08),
    "sigmoid_f16": Domain(DOMAINS["sigmoid"].exact, -9.7, 65504),
    "tanh_f16": Domain(np.tanh, -65504, 65504),
}
ROUNDINGS = {"floor": np.floor, "ceil": np.ceil, "round": np.rint}
OF_TWO = ("atan2", "pow")


@hx.kernel
def apply(k: hx.Builder, function: str = "exp", dtype: hx.DType = hx.f32, count: int = BLOCK) -> None:
    x = k.input("x", dtype, (count,))
    y = k.output("y", dtype, (count,))
    for t in k.range(0, count, dtype.lanes):
        y.vector[t] = getattr(hx.math, function)(x.vector[t])


@hx.kernel
def apply_to_two(k: hx.Builder, function: str = "pow", count: int = BLOCK) -> None:
    x = k.input("x", hx.f32, (2, count))
    y = k.output("y", hx.f32, (count,))
    for t in k.range(0, count, hx.f32.lanes):
        y.vector[t] = getattr(hx.math, function)(x.vector[0, t], x.vector[1, t])


def half_errors(name: str, **options: Any) -> tuple[Floats, Floats]:
    """Every normal f16 of the domain, and its error."""
    domain, x = HALF_DOMAINS[name], np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    x = x[(x >= domain.low) & (x <= domain.high) & (np.abs(x) >= 2.0**-14)]
    with hx.load(apply.build(function=name, dtype=hx.f16, count=len(x), **options)) as dsp:
        return x, domain.errors(x, dsp(x=x)["y"])


def pair_errors(name: str, count: int, **options: Any) -> tuple[Floats, Floats]:
    """Random first operands, and their relative errors. That of a power is divided by 1 + |y log x|."""
    rng = np.random.default_rng(0)
    first = np.exp2(rng.uniform(-1, 1, count) * rng.choice([0.01, 2, 100], count)).astype(np.float32)
    if name == "pow":
        logarithm = rng.uniform(-1, 1, count) * rng.choice([1, 87], count)
        second = (logarithm / np.log(first.astype(float) + 1e-9 * (first == 1))).clip(-1e9, 1e9)
        x = np.array([first, second], np.float32)
        exact, scale = np.power(*x.astype(float)), 1 + np.abs(logarithm)
    else:
        second = first * np.exp2(rng.uniform(-1, 1, count) * rng.choice([1, 24], count))
        x = (np.array([first, second]) * rng.choice([-1, 1], (2, count))).astype(np.float32)
        exact, scale = np.arctan2(*x.astype(float)), np.ones(count)
    with hx.load(apply_to_two.build(function=name, count=count, **options)) as dsp:
        return x[0], np.abs(dsp(x=x)["y"] / exact - 1) / scale


def measured(name: str, step: int) -> Iterator[tuple[Floats, Floats]]:
    """Blocks of arguments, with their errors."""
    if name in HALF_DOMAINS or name in OF_TWO:
        yield half_errors(name) if name in HALF_DOMAINS else pair_errors(name, BLOCK)
        return
    domain = DOMAINS.get(name) or Domain(ROUNDINGS[name], -LARGEST, LARGEST)
    with hx.load(apply.build(function=name)) as dsp:
        for x in domain.points(step):
            yield x, domain.errors(x, dsp(x=np.resize(x, BLOCK))["y"][: len(x)])


def cycles_a_vector(name: str) -> float:
    options = {"dtype": hx.f16} if name in HALF_DOMAINS else {}
    kernel = apply_to_two if name in OF_TWO else apply
    (loop,) = profile_kernel(kernel, function=name, count=1 << 12, **options).hot_loops()
    return loop.cycles_per_trip / loop.iterations_per_trip


def main(arguments: list[str]) -> None:
    print("| Function | Worst error | At | Cycles a vector |\n|---|---|---|---|")
    for name in [each for each in arguments if each != "--all"] or hx.math.__all__:
        worst = (0.0, 0.0)
        # An odd step reaches every pattern of low bits.
        for x, found in measured(name, 1 if "--all" in arguments else 63):
            errors = np.nan_to_num(found, nan=np.inf)
            worst = max(worst, (float(errors.max()), float(x[errors.argmax()])))
        print(f"| {name} | {worst[0]:.2e} | {worst[1]:.9g} | {cycles_a_vector(name):.1f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
