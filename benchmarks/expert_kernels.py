"""`hvxdsl.ops` against experts' HVX kernels, in modelled cycles with free memory, on one thread.

Run it with `python -m benchmarks.expert_kernels`. It exits with 1 if a row is lost, or is over 10% slower
than a kernel of ours that was tuned for its one shape, or if the geometric mean is under 1.8.

The peers are not run here. Their figures are quoted from one run in this simulator, at commit ae94921, of
XNNPACK 75db3c09, ggml d99724f2 and nnlib df7ad3c1, with their C built by clang 22 at -O3. The tuned figures
are from the same run. The peers take their sizes at run time, and so do we, unless packed weights fix them.
"""

from __future__ import annotations

import statistics
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import hvxdsl as hx
from benchmarks.workloads import Array, Workload, any_bytes, gelu, gelu_of_vector, normal, softmax, windows
from hvxdsl import ops

REQUIRED_MEAN, ALLOWED_EXCESS, SHORT_ROW_RATIO = 1.8, 1.1, 1.5
ROWS_AND_COLUMNS = {0: 512, 1: 4096}


class Row(NamedTuple):
    name: str
    peer: str
    peer_cycles: int
    tuned_cycles: int
    workload: Workload


def product(a: Array, w: Array) -> Workload:
    def operator(k: hx.Builder, y: hx.Tensor, a: hx.Tensor) -> None:
        ops.matmul(k, y, a, ops.pack_weights(k, w))

    is_float = a.dtype.kind == "f"
    bounds = {0: 512} if a.ndim > 1 else {}
    return Workload(
        operator, [a], a.astype(float) @ w, 110 if is_float else None, hx.f32 if is_float else hx.i32, bounds
    )


def requantised_product() -> Workload:
    a, w = any_bytes(128, 256, dtype="i1"), any_bytes(256, 256, dtype="i1")
    bias, scale = (normal(256) * 1e4).astype("i4"), (abs(normal(256)) + 2) * np.float32(2e-4)

    def operator(k: hx.Builder, y: hx.Tensor, a: hx.Tensor, *operands: hx.Tensor) -> None:
        ops.matmul(
            k,
            y,
            a,
            ops.pack_weights(k, w),
            epilogue=lambda v, b, s: (v + b).astype(hx.f32) * s,
            operands=operands,
        )

    # A result near a tie may round either way.
    expected = np.clip(np.rint((a.astype(float) @ w + bias) * scale), -128, 127)
    return Workload(operator, [a, bias, scale], expected, 70, hx.i8, {0: 512})


def convolution() -> Workload:
    x, w = any_bytes(1, 32, 32, 64), any_bytes(64, 64, 3, 3)

    def operator(k: hx.Builder, y: hx.Tensor, x: hx.Tensor) -> None:
        ops.conv2d(k, y, x, ops.pack_filter(k, w), padding=1)

    return Workload(
        operator,
        [x],
        np.tensordot(windows(x, 3), w, ([3, 4, 5], [1, 2, 3])),
        None,
        hx.i32,
        {1: 64, 2: 64},
        "dense",
    )


def four_bit_product() -> Workload:
    a, w, scales = normal(2048), any_bytes(2048, 512, dtype="i1") >> 4, normal(64, 512, dtype="f2")

    def operator(k: hx.Builder, y: hx.Tensor, a: hx.Tensor) -> None:
        ops.matmul(k, y, a, ops.pack_4bit(k, w, scales))

    # Rounding `a` to bytes, which is counted here, is the only loss.
    return Workload(operator, [a], a @ (w * np.repeat(scales.astype(float), 32, axis=0)), 42)


def depthwise() -> Workload:
    x, w, bias = normal(1, 28, 28, 128), normal(128, 1, 3, 3), normal(128)

    def operator(k: hx.Builder, y: hx.Tensor, x: hx.Tensor, bias: hx.Tensor) -> None:
        ops.conv2d(
            k, y, x, ops.pack_filter(k, w, groups=128), 1, lambda v, b: hx.clip(v + b, -6.0, 6.0), [bias]
        )

    return Workload(
        operator,
        [x, bias],
        np.clip((windows(x, 3) * w[:, 0]).sum((-2, -1)) + bias, -6, 6),
        bounds={1: 64, 2: 64},
    )


def elementwise(
    function: Callable[..., Any],
    reference: Callable[[Array], Array],
    dtype: hx.DType = hx.f32,
    db: float = 110,
) -> Workload:
    x = normal(16, 4096).astype(dtype.numpy)
    return Workload(
        lambda k, y, x: ops.map(k, y, function, x),
        [x],
        reference(x.astype(float)),
        db,
        dtype,
        ROWS_AND_COLUMNS,
    )


def softmax_of(x: Array) -> Workload:
    return Workload(ops.softmax, [x], softmax(x), bounds=ROWS_AND_COLUMNS)


def rows() -> Iterator[Row]:
    yield Row(
        "f32 GEMM 120x256x256", "XNNPACK", 598_339, 525_533, product(normal(120, 256), normal(256, 256))
    )
    yield Row("i8 GEMM 128x256x256, requantised", "XNNPACK", 116_491, 76_451, requantised_product())
    yield Row(
        "u8 GEMM 128x1024x256", "nnlib", 269_935, 264_466, product(any_bytes(128, 1024), any_bytes(1024, 256))
    )
    yield Row("u8 conv 3x3, 32x32, 64 to 64", "nnlib", 378_147, 302_231, convolution())
    yield Row(
        "u8 mat-vec 1024x1024", "nnlib", 19_983, 16_883, product(any_bytes(1024), any_bytes(1024, 1024))
    )
    yield Row("q4_0 mat-vec 512x2048", "ggml", 78_687, 16_681, four_bit_product())
    yield Row("f32 depthwise 3x3, 28x28x128", "XNNPACK", 254_045, 66_832, depthwise())
    yield Row("GELU 16x4096", "XNNPACK", 165_947, 55_100, elementwise(gelu_of_vector, gelu))
    yield Row("tanh 16x4096", "XNNPACK", 139_835, 43_801, elementwise(hx.math.tanh, np.tanh))
    yield Row("Softmax 16x4096", "ggml", 171_297, 52_592, softmax_of(normal(16, 4096)))
    yield Row("Softmax 512x128", "ggml", 336_449, 141_904, softmax_of(normal(512, 128)))
    # These must be as accurate as their peers.
    yield Row("f16 exp 16x4096", "ggml", 32_853, 46_352, elementwise(hx.math.exp_f16, np.exp, hx.f16, 54))
    sigmoid = elementwise(hx.math.sigmoid_f16, lambda x: 1 / (1 + np.exp(-x)), hx.f16, 61)
    yield Row("f16 sigmoid 16x4096", "ggml", 74_383, 80_001, sigmoid)


def main() -> int:
    print("| Work | Peer | Its cycles | Ours | Ratio | Over the tuned kernel | With memory charged |")
    print("|---|---|---|---|---|---|---|")
    ours, ratios, misses = {}, [], []
    for row in rows():
        ours[row.name], charged = row.workload.measure(row.name)
        ratios.append(row.peer_cycles / ours[row.name])
        excess = ours[row.name] / row.tuned_cycles
        misses += [row.name] * (ratios[-1] < 1 or excess > ALLOWED_EXCESS)
        figures = (
            f"{row.peer_cycles:,} | {ours[row.name]:,} | {ratios[-1]:.2f}x | {excess - 1:+.1%} | {charged:,}"
        )
        print(f"| {row.name} | {row.peer} | {figures} |", flush=True)
    mean, short = statistics.geometric_mean(ratios), ours["Softmax 512x128"] / ours["Softmax 16x4096"]
    print(
        f"\nGeometric mean {mean:.2f}x. An element of softmax costs {short:.2f}x as much in the short rows."
    )
    misses += ["the mean"] * (mean < REQUIRED_MEAN) + ["short rows"] * (short > SHORT_ROW_RATIO)
    print(f"Missed: {'; '.join(misses)}" if misses else "Nothing is missed.")
    return int(bool(misses))


if __name__ == "__main__":
    sys.exit(main())
