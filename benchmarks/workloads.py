"""One operator on random arrays, built, run in the simulator and checked against NumPy in float64."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

import hvxdsl as hx
from hvxdsl.lang.types import DTYPES

Array = NDArray[Any]

_RANDOM = np.random.default_rng(0)


def normal(*shape: int, dtype: str = "f4") -> Array:
    return _RANDOM.standard_normal(shape).astype(dtype)


def any_bytes(*shape: int, dtype: str = "u1") -> Array:
    return _RANDOM.integers(0, 256, shape, np.uint8).view(dtype)


def softmax(x: Array) -> Array:
    weights = np.exp(x.astype(float) - x.max(-1, keepdims=True))
    normalised: Array = weights / weights.sum(-1, keepdims=True)
    return normalised


def gelu(x: Array) -> Array:
    exact: Array = x * (np.vectorize(math.erf)(x.astype(float) * math.sqrt(0.5)) + 1) / 2
    return exact


def gelu_of_vector(v: hx.Vector) -> Any:
    return v * (hx.math.erf(v * math.sqrt(0.5)) * 0.5 + 0.5)


def windows(x: Array, taps: int, stride: int = 1) -> Array:
    """As [batch, row, column, channel, tap, tap], with "same" padding."""
    bordered = np.pad(x.astype(float), [(0, 0), *[(taps // 2, taps // 2)] * 2, (0, 0)])
    return sliding_window_view(bordered, (taps, taps), (1, 2))[:, ::stride, ::stride]


@dataclass(frozen=True)
class Workload:
    """`operator(k, y, *inputs)` should give `expected`, to within `db` if that is given, and else exactly."""

    operator: Callable[..., None]
    inputs: Sequence[Array]
    expected: Array
    db: float | None = 110
    dtype: hx.DType = hx.f32
    # The axes of the first input and of the output whose sizes come at run time, with their bounds.
    bounds: Mapping[int, int] = field(default_factory=dict)
    layout: str = "padded"

    def _kernel(self, k: hx.Builder) -> None:
        dims = {axis: k.dim(f"n{axis}", most) for axis, most in self.bounds.items()}
        types = {each.numpy: each for each in DTYPES.values()}

        def shape(array: Array, dims: Mapping[int, hx.Scalar]) -> list[hx.Scalar | int]:
            return [dims.get(axis, size) for axis, size in enumerate(array.shape)]

        tensors = [
            k.input(f"x{at}", types[each.dtype], shape(each, {} if at else dims), self.layout)
            for at, each in enumerate(self.inputs)
        ]
        self.operator(k, k.output("y", self.dtype, shape(self.expected, dims), self.layout), *tensors)

    def measure(self, name: str, threads: int = 1) -> tuple[int, int]:
        """Its modelled cycles with free memory, and with memory charged."""

        @hx.kernel
        def workload(k: hx.Builder) -> None:
            self._kernel(k)

        with hx.load(workload.build(threads=threads)) as dsp:
            actual = dsp(**{f"x{at}": each for at, each in enumerate(self.inputs)})["y"]
            core_cycles, cycles = dsp.last.core_cycles, dsp.last.cycles
        noise, signal = (
            np.square(each, dtype=float).sum()
            for each in (actual - self.expected.astype(float), self.expected)
        )
        if not noise <= (0 if self.db is None else signal / 10 ** (self.db / 10)):
            raise SystemExit(f"{name} is wrong: {10 * np.log10(signal / noise):.1f} dB")
        assert core_cycles is not None and cycles is not None
        return core_cycles, cycles
