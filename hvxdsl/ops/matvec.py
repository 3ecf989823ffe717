"""A matrix of unsigned bytes times a vector of them, with zero points, as in asymmetric quantisation."""

from __future__ import annotations

import functools

import numpy as np
from numpy.typing import NDArray

import hvxdsl as hx
from hvxdsl.ops import rowwise
from hvxdsl.ops.linear import matmul
from hvxdsl.ops.permutes import LANES
from hvxdsl.ops.product.packing import pack_weights
from hvxdsl.ops.requantise import WideSum
from hvxdsl.ops.sharing import REQUEST_BYTES, prefetch

# A term is at most 255^2, so an i32 holds the sum of this many.
SAFE_TERMS = 1 << 15


def packed_matvec_u8(
    k: hx.Builder,
    x: hx.Tensor,
    w: NDArray[np.uint8],
    b: hx.Tensor,
    y: hx.Tensor,
    x_zero: int,
    w_zero: int,
    y_zero: int,
    scale: float,
) -> None:
    """Constant weights are packed so that each lane is one unit, and no sum crosses lanes."""
    sums = []
    for start in range(0, w.shape[1], SAFE_TERMS):
        part = w[:, start : start + SAFE_TERMS].T
        sums.append(k.scratch(hx.i32, y.shape))
        matmul(k, sums[-1], x.part(start, len(part)), pack_weights(k, part, zero=w_zero), a_zero=x_zero)
    factor = k.table(np.array([scale], np.float32))[0]

    def requantised(*terms: hx.Vector) -> hx.Vector:
        result: hx.Vector = functools.reduce(WideSum.plus, map(WideSum.of, terms)).scaled(factor) + y_zero
        return result

    rowwise.map(k, y, requantised, b, *sums)


def matvec_u8(
    k: hx.Builder,
    x: hx.Tensor,
    w: hx.Tensor,
    b: hx.Tensor,
    y: hx.Tensor,
    x_zero: int,
    w_zero: int,
    y_zero: int,
    scale: float,
) -> None:
    units, inputs = w.shape
    lane_sums = k.scratch(hx.i32, (LANES, LANES), per_thread=True)
    factor = k.table(np.array([scale], np.float32))

    y.vector[(units - 1) // 128 * 128] = k.splat(hx.u8, 0)
    # Short rows take less time than a miss.
    ahead = LANES * (2 if inputs <= 128 else 1)
    for each in (x, b):
        k.prefetch(each, 0, count=min(each.shape[0], REQUEST_BYTES // each.dtype.size))
    for first in k.parallel(0, units, LANES, peel=False):
        with k.when(first == 0):
            prefetch(k, w, 0, ahead, 0, inputs)
        prefetch(k, w, first + ahead, LANES, 0, inputs)
        total = WideSum.of(b.vector[first])
        for start in range(0, inputs, SAFE_TERMS):
            stop = min(start + SAFE_TERMS, inputs)
            for unit in k.range(LANES):
                row = w.at(hx.minimum(first + unit, units - 1))
                lane_sums.vector[unit, 0] = _lane_sums(k, x, row, range(start, stop, 128), x_zero, w_zero)
            sums = hx.sum_each([lane_sums.vector[unit, 0] for unit in range(LANES)])
            total = total.plus(WideSum.of(sums + (stop - start) * x_zero * w_zero))
        result = total.scaled(factor[0]) + y_zero
        halves = hx.pack(result, result, hx.i16)
        y.put(first, value=hx.pack(halves, halves, hx.u8), where=k.valid(0, LANES, hx.u8))


def _lane_sums(
    k: hx.Builder, x: hx.Tensor, w: hx.Tensor, columns: range, x_zero: int, w_zero: int
) -> hx.Vector:
    """Lanes that add up to the sum of w * x - x_zero * w - w_zero * x, modulo 2^32."""
    products, offsets = k.var(hx.i32, 0), k.var(hx.i32, 0)
    # A short row is unrolled, so that the loop over the units is the one that is pipelined.
    for t in columns if len(columns) <= 4 else k.range(columns.start, columns.stop, columns.step):
        values, weights = x.vector[t], w.window(t)
        products += hx.dot4(values, weights)
        for factor, vector in ((x_zero, weights), (w_zero, values)):
            if factor:
                offsets += hx.dot4(vector, [factor] * 4)
    sums: hx.Vector = products - offsets
    return sums
