"""Single layers of real models, on four threads, against the multipliers' bound.

Run it with `python -m benchmarks.layers [WORD...]`, which takes the layers whose names hold any of the words.
The share of the bound counts a direct product's multiply-adds, so Winograd's form can pass 100%.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import hvxdsl as hx
from benchmarks.workloads import Array, Workload, any_bytes, normal, softmax
from hvxdsl import ops

THREADS = 4
BOUNDS = {hx.f32: 16 * THREADS, hx.u8: 128 * THREADS}


class Layer(NamedTuple):
    multiply_adds: int
    workload: Workload


def linear(rows: int, depth: int, columns: int, most_rows: int | None = None) -> Layer:
    """With a bias and a residual."""
    a, w, bias, skip = normal(rows, depth), normal(depth, columns), normal(columns), normal(rows, columns)

    def operator(k: hx.Builder, y: hx.Tensor, a: hx.Tensor, bias: hx.Tensor, skip: hx.Tensor) -> None:
        operands = bias, skip.view(y.shape, strides=skip.strides)
        ops.matmul(k, y, a, ops.pack_weights(k, w), epilogue=lambda v, b, s: v + b + s, operands=operands)

    expected, bounds = a.astype(float) @ w + bias + skip, {0: most_rows} if most_rows else {}
    return Layer(rows * depth * columns, Workload(operator, [a, bias, skip], expected, bounds=bounds))


def attention(heads: int, tokens: int, features: int, most_tokens: int | None = None) -> Layer:
    """The heads lie side by side in each row."""
    x = normal(tokens, 3 * heads * features)
    query, key, value = x.astype(float).reshape(tokens, 3, heads, features).transpose(1, 2, 0, 3)
    expected = np.hstack(list(softmax(query @ key.swapaxes(1, 2) * features**-0.5) @ value))

    def operator(k: hx.Builder, y: hx.Tensor, x: hx.Tensor) -> None:
        def by_heads(rows: hx.Tensor, part: int) -> hx.Tensor:
            shape, strides = (heads, x.shape[0], features), (features, rows.strides[0], 1)
            return rows.view(shape, offset=part * heads * features, strides=strides)

        ops.attention(k, by_heads(y, 0), by_heads(x, 0), by_heads(x, 1), by_heads(x, 2))

    bounds = {0: most_tokens} if most_tokens else {}
    return Layer(2 * heads * tokens**2 * features, Workload(operator, [x], expected, bounds=bounds))


def _convolved(x: Array, w: Array, stride: int, dilation: int) -> tuple[Array, list[int]]:
    """With "same" padding, which it gives too."""
    padding = [taps // 2 * dilation for taps in w.shape[2:]]
    bordered = np.pad(x.astype(float), [(0, 0), *((each, each) for each in padding), (0, 0)])
    total: Any = sum(
        bordered[:, i * dilation :, j * dilation :][:, : x.shape[1] : stride, : x.shape[2] : stride]
        @ w[:, :, i, j].T.astype(float)
        for i, j in np.ndindex(w.shape[2:])
    )
    return total, padding


def line(frames: int, channels: int, taps: int, dilation: int) -> Layer:
    """A 1-D convolution with a bias and a residual, of a length that comes at run time."""
    x, w = normal(1, 1, frames, channels), normal(channels, channels, 1, taps)
    (sums, padding), bias, skip = _convolved(x, w, 1, dilation), normal(channels), normal(*x.shape)

    def operator(k: hx.Builder, y: hx.Tensor, x: hx.Tensor, bias: hx.Tensor, skip: hx.Tensor) -> None:
        filter = ops.pack_filter(k, w, dilation=dilation)
        ops.conv2d(k, y, x, filter, padding, lambda v, b, s: v + b + s, [bias, skip.view(y.shape)])

    return Layer(
        frames * w.size, Workload(operator, [x, bias, skip], sums + bias + skip, bounds={2: 4 * frames})
    )


def image(side: int, inputs: int, outputs: int, taps: int, stride: int = 1) -> Layer:
    """A 2-D convolution with a bias and a ReLU."""
    x, w, bias = normal(1, side, side, inputs), normal(outputs, inputs, taps, taps), normal(outputs)
    sums, padding = _convolved(x, w, stride, 1)

    def operator(k: hx.Builder, y: hx.Tensor, x: hx.Tensor, bias: hx.Tensor) -> None:
        filter = ops.pack_filter(k, w, stride=stride)
        ops.conv2d(k, y, x, filter, padding, lambda v, b: hx.maximum(v + b, 0.0), [bias])

    return Layer(sums.size * w[0].size, Workload(operator, [x, bias], np.maximum(sums + bias, 0)))


def quantised_image(side: int, inputs: int, outputs: int, taps: int, stride: int = 1) -> Layer:
    """The same on bytes, with signed weights, and requantised."""
    x, w = any_bytes(1, side, side, inputs), any_bytes(outputs, inputs, taps, taps, dtype="i1")
    (sums, padding), bias = _convolved(x, w, stride, 1), (normal(outputs) * 1e4).astype("i4")
    scale = ((abs(normal(outputs)) + 2) * 20 / sums.std()).astype("f4")

    def operator(k: hx.Builder, y: hx.Tensor, x: hx.Tensor, *operands: hx.Tensor) -> None:
        filter = ops.pack_filter(k, w, stride=stride)
        ops.conv2d(k, y, x, filter, padding, lambda v, b, s: (v + b).astype(hx.f32) * s, operands)

    # A result near a tie may round either way.
    expected = np.clip(np.rint((sums + bias) * scale), 0, 255)
    return Layer(
        sums.size * w[0].size, Workload(operator, [x, bias, scale], expected, 70, hx.u8, layout="dense")
    )


_RESNET = {
    "7x7, 3 to 64, at 224, stride 2": (224, 3, 64, 7, 2),
    "3x3, 64, at 56": (56, 64, 64, 3),
    "1x1, 64 to 256, at 56": (56, 64, 256, 1),
    "1x1, 256 to 64, at 56": (56, 256, 64, 1),
    "3x3, 128, at 28": (28, 128, 128, 3),
    "3x3, 256, at 28, stride 2": (28, 256, 256, 3, 2),
    "3x3, 256, at 14": (14, 256, 256, 3),
    "1x1, 1024 to 256, at 14": (14, 1024, 256, 1),
    "3x3, 512, at 7": (7, 512, 512, 3),
    "1x1, 512 to 2048, at 7": (7, 512, 2048, 1),
}
LAYERS: dict[str, Callable[[], Layer]] = {
    "Whisper 1500x384x384": partial(linear, 1500, 384, 384),
    "Whisper 1500x1536x384": partial(linear, 1500, 1536, 384),
    "Whisper attention, 2 heads of 1500x64": partial(attention, 2, 1500, 64),
    "MiniLM 128x384x384": partial(linear, 128, 384, 384, 512),
    "MiniLM 128x384x1536": partial(linear, 128, 384, 1536, 512),
    "MiniLM attention, 12 heads of 128x32": partial(attention, 12, 128, 32, 512),
    "Kokoro 15x768x2048": partial(linear, 15, 768, 2048, 64),
    "Kokoro 15x2048x768": partial(linear, 15, 2048, 768, 64),
    "Kokoro 1x128x2048": partial(linear, 1, 128, 2048),
    "Whisper 1x1536x384": partial(linear, 1, 1536, 384, 448),
    "Kokoro 3 taps, 1024 by 55": partial(line, 55, 1024, 3, 1),
    "Kokoro 3 taps, 128 by 6601": partial(line, 6601, 128, 3, 1),
    "Kokoro 11 taps, dilation 5, 128 by 6601": partial(line, 6601, 128, 11, 5),
    "Kokoro 7 taps, dilation 3, 256 by 1100": partial(line, 1100, 256, 7, 3),
    **{f"ResNet {name}": partial(image, *shape) for name, shape in _RESNET.items()},
    **{f"u8 {name}": partial(quantised_image, *shape) for name, shape in _RESNET.items()},
}


def main(words: list[str]) -> None:
    print("| Layer | Core cycles | Cycles | Multiply-adds a cycle | Of the bound |\n|---|---|---|---|---|")
    for name, make in LAYERS.items():
        if not words or any(word in name for word in words):
            multiply_adds, workload = make()
            core_cycles, cycles = workload.measure(name, THREADS)
            rate = multiply_adds / cycles
            figures = f"{core_cycles:,} | {cycles:,} | {rate:.1f} | {rate / BOUNDS[workload.dtype]:.0%}"
            print(f"| {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
