"""The matrix unit's rate, and layers on it against the same in f32 on HVX. Cycles are modelled.

Run it with `python -m benchmarks.hmx [NAME...]`. It exits with 1 if tiles reach under 90% of the rate.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

import hvxdsl as hx
from hvxdsl import ops
from hvxdsl.sim import Chip

HMX, THREADS, REQUIRED_SHARE = "v73+hmx", 4, 0.9
Layer = tuple[dict[str, tuple[int, ...]], Callable[..., None]]


def _normal(*shape: int) -> Any:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def _linear(rows: int, depth: int, columns: int) -> Layer:
    def layer(k: hx.Builder, dtype: hx.DType, y: hx.Tensor, x: hx.Tensor) -> None:
        weights, bias = ops.pack_weights(k, _normal(depth, columns), dtype), k.weights(_normal(columns))
        ops.matmul(k, y, x, weights, epilogue=lambda v, b: v + b, operands=[bias])

    return {"y": (rows, columns), "x": (rows, depth)}, layer


def _convolution(image: tuple[int, int], channels: int, taps: tuple[int, int]) -> Layer:
    def layer(k: hx.Builder, dtype: hx.DType, y: hx.Tensor, x: hx.Tensor) -> None:
        weights = ops.pack_filter(k, _normal(channels, channels, *taps), dtype=dtype)
        bias, padding = k.weights(_normal(channels)), (taps[0] // 2, taps[1] // 2)
        ops.conv2d(k, y, x, weights, padding, lambda v, b: hx.maximum(v + b, 0.0), [bias])

    return dict.fromkeys("yx", (1, *image, channels)), layer


def _attention(*shape: int) -> Layer:
    def layer(k: hx.Builder, dtype: hx.DType, y: hx.Tensor, *inputs: hx.Tensor) -> None:
        query, key, value = inputs
        ops.attention(k, y, query, key, value, precision=dtype)

    return dict.fromkeys("yqkv", shape), layer


LAYERS = {
    "linear": _linear(1500, 384, 1536),
    "wide": _linear(64, 2048, 2048),
    "conv1d": _convolution((1, 4000), 128, (1, 7)),
    "conv2d": _convolution((28, 28), 128, (3, 3)),
    "attention": _attention(4, 750, 64),
}


def build(layer: Layer, dtype: hx.DType) -> hx.Library:
    shapes, body = layer

    @hx.kernel
    def measured(k: hx.Builder) -> None:
        tensors = [
            (k.output if name == "y" else k.input)(name, hx.f32, each) for name, each in shapes.items()
        ]
        body(k, dtype, *tensors)

    return measured.build(target=HMX, threads=THREADS)


def inputs_of(layer: Layer) -> dict[str, Any]:
    return {name: np.roll(_normal(*each), ord(name)) for name, each in layer[0].items() if name != "y"}


def _run(library: hx.Library, inputs: dict[str, Any]) -> tuple[Any, int]:
    with hx.load(library) as dsp:
        return dsp(**inputs)["y"], dsp.last.cycles or 0


@hx.kernel
def resident(k: hx.Builder, repeats: int = 1, side: int = 32) -> None:
    a, b, c = (k.tiles(hx.f16, (side, side)) for _ in range(3))
    x = k.input("x", hx.f16, a.shape)
    k.copy(a, x)
    k.copy(b, x)
    k.wait()
    for _ in k.range(repeats):
        k.multiply_tiles(c, a, b)
    k.copy(k.output("y", hx.f16, c.shape), c)
    k.wait()


def main(names: list[str]) -> int:
    x = {"x": _normal(32, 32, 16, 64)}
    once, twice = (_run(resident.build(target=HMX, repeats=each), x)[1] for each in (1, 2))
    share = 32**3 * Chip.load().hmx_f16 / (twice - once)
    print(f"1024 x 1024 x 1024 from VTCM: {twice - once:,} cycles, {share:.1%} of the unit's rate")
    for name in names or LAYERS:
        (exact, slow), (rounded, fast) = (
            _run(build(LAYERS[name], each), inputs_of(LAYERS[name])) for each in (hx.f32, hx.f16)
        )
        decibels = 10 * np.log10(
            np.square(exact, dtype=float).sum() / np.square(rounded - exact, dtype=float).sum()
        )
        print(
            f"{name:10} {slow:12,} on HVX {fast:11,} on HMX {slow / fast:5.1f}x {decibels:5.1f} dB",
            flush=True,
        )
    return int(share < REQUIRED_SHARE)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
