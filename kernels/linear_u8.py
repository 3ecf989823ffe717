"""A fully connected layer on unsigned bytes with zero points, as in asymmetric quantisation."""

from __future__ import annotations

import numpy as np

import hvxdsl as hx
from hvxdsl.kernels.checks import Array, require_range
from hvxdsl.kernels.frames import prefetch
from hvxdsl.kernels.lanes import LANES
from hvxdsl.kernels.requantise import WideSum, scale_and_round, scale_and_round_reference

# A term is at most 255^2, so an i32 holds the sum of this many.
SAFE_TERMS = 1 << 15


@hx.kernel
def linear_u8(
    k: hx.Builder,
    inputs: int = 128,
    units: int = 256,
    x_zero: int = 0,
    w_zero: int = 0,
    y_zero: int = 0,
    scale: float = 1.0,
) -> None:
    """y = ((w - w_zero) @ (x - x_zero) + b) * scale, rounded to nearest even, plus y_zero, saturated."""
    require_range(1, 1 << 18, inputs=inputs, units=units)
    require_range(0, 255, x_zero=x_zero, w_zero=w_zero, y_zero=y_zero)
    if not abs(scale) <= float(np.finfo(np.float32).max):
        raise hx.HvxError(f"scale is {scale}, but must be a finite f32")
    x = k.input("x", hx.u8, (inputs,))
    w = k.input("w", hx.u8, (units, inputs), layout="dense")
    b = k.input("b", hx.i32, (units,))
    y = k.output("y", hx.u8, (units,))
    lane_sums = k.scratch(hx.i32, (LANES, LANES), per_thread=True)
    factor = k.table(np.array([scale], np.float32))

    y.vector[(units - 1) // 128 * 128] = k.splat(hx.u8, 0)
    for first in k.parallel(0, units, LANES, peel=False):
        prefetch(k, w, first + LANES, 0, inputs, LANES)
        total = WideSum.of(b.vector[first])
        for start in range(0, inputs, SAFE_TERMS):
            stop = min(start + SAFE_TERMS, inputs)
            for unit in k.range(LANES):
                row = w.at(hx.minimum(first + unit, units - 1))
                lane_sums.vector[unit, 0] = _lane_sums(k, x, row, range(start, stop, 128), x_zero, w_zero)
            sums = _sum_each([lane_sums.vector[unit, 0] for unit in range(LANES)])
            total = total.plus(WideSum.of(sums + (stop - start) * x_zero * w_zero))
        result = scale_and_round(k, total, factor[0]) + y_zero
        halves = hx.pack(result, result, hx.i16)
        y.put(first, value=hx.pack(halves, halves, hx.u8), where=k.valid(0, LANES, hx.u8))


def _lane_sums(
    k: hx.Builder, x: hx.Tensor, w: hx.Tensor, columns: range, x_zero: int, w_zero: int
) -> hx.Vector:
    """Lanes that add up to the sum of w * x - x_zero * w - w_zero * x, modulo 2^32."""
    products, offsets = k.var(hx.u32, 0), k.var(hx.u32, 0)
    # A short row is unrolled, so that the loop over the units is the one that is pipelined.
    for t in columns if len(columns) <= 4 else k.range(columns.start, columns.stop, columns.step):
        values, weights = x.vector[t], w.window(t)
        products.set(k.op.Vuw_vrmpyacc_VuwVubVub(products.get(), values, weights))
        for factor, vector in ((x_zero, weights), (w_zero, values)):
            if factor:
                offsets.set(k.op.Vuw_vrmpyacc_VuwVubRub(offsets.get(), vector, factor * 0x0101_0101))
    sums: hx.Vector = (products - offsets).bitcast(hx.i32)
    return sums


def _sum_each(vectors: list[hx.Vector]) -> hx.Vector:
    """Lane i of the result is the sum of the lanes of `vectors[i]`. Each round halves their number."""
    while len(vectors) > 1:
        vectors = [even + odd for even, odd in map(hx.deinterleave, vectors[0::2], vectors[1::2])]
    return vectors[0]


@linear_u8.reference
def linear_u8_reference(
    x: Array, w: Array, b: Array, x_zero: int = 0, w_zero: int = 0, y_zero: int = 0, scale: float = 1.0
) -> Array:
    total = (w.astype(np.int64) - w_zero) @ (x.astype(np.int64) - x_zero) + b
    y: Array = np.clip(scale_and_round_reference(total, np.array(scale)) + y_zero, 0, 255).astype(np.uint8)
    return y


@linear_u8.sample
def _sample(
    rng: np.random.Generator, inputs: int, units: int, x_zero: int, w_zero: int, y_zero: int, scale: float
) -> dict[str, Array]:
    """Biases that bring the outputs into range: if they all saturated, a wrong sum would not show."""
    x, w = rng.integers(0, 256, inputs), rng.integers(0, 256, (units, inputs))
    wanted = (rng.uniform(-10, 265, units) - y_zero) / (scale or 1)
    b = np.clip(wanted - (w - w_zero) @ (x - x_zero), -(2**31), 2**31 - 1)
    return {"x": x.astype(np.uint8), "w": w.astype(np.uint8), "b": b.astype(np.int32)}
