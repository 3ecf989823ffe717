"""The right operand as tiles: constants while building, and tensors on the DSP."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import hvxdsl as hx
from hvxdsl.ops.hmx.blocking import fits
from hvxdsl.ops.hmx.geometry import DEFAULT_VTCM, FIRST_ARCH, SIDE, VECTORS, Geometry
from hvxdsl.ops.hmx.overflow import Watch, watching
from hvxdsl.ops.sharing import common_scratch, jobs, prefetch
from hvxdsl.ops.transpose import transpose
from hvxdsl.ops.views import Size, ceil_div, round_up, unravel


def has_unit(k: hx.Builder) -> bool:
    return k.target.hmx and k.target.arch >= FIRST_ARCH


def can_take(k: hx.Builder, geometry: Geometry) -> bool:
    return has_unit(k) and fits(geometry, DEFAULT_VTCM)


def pack_taps(k: hx.Builder, taps: NDArray[Any], geometry: Geometry) -> hx.Tensor:
    """From [..., tap down, tap across, channel, column] to [..., column of tiles, depth, 32]."""
    batch, columns, together = taps.shape[:-4], taps.shape[-1], geometry.together
    segments = taps.reshape(*batch, geometry.segments, -1, columns)
    whole = np.pad(
        segments, [*[(0, 0)] * (len(batch) + 1), *((0, -each % SIDE) for each in segments.shape[-2:])]
    )
    split = whole.reshape(*batch, -1, together, ceil_div(columns, SIDE), SIDE)
    panels = np.moveaxis(split, (-2, -4, -1, -3), (-4, -3, -2, -1))
    return k.weights(panels.reshape(*panels.shape[:-3], -1, SIDE), layout="dense")


def row_pair(k: hx.Builder, even: hx.Tensor, odd: hx.Tensor, column: Size, count: int) -> Iterable[Any]:
    """One vector of each of `count` tiles, which are zero past the rows' end."""
    starts = [column + first for first in range(0, count * SIDE, even.dtype.lanes)]
    if even.dtype is hx.f16:
        return [half for at in starts for half in hx.interleave(even.window(at), odd.window(at))][:count]
    # From qfloat a tie rounds away from zero, at half the cost of sending it to even.
    one = k.splat(hx.f32, 1.0)
    pairs = (hx.Pair(*(k.op.Vqf32_vmpy_VsfVsf(row.window(at), one) for row in (even, odd))) for at in starts)
    return [hx.narrow(pair, hx.f16, saturate=False) for pair in pairs]


def pack_right(k: hx.Builder, b: hx.Tensor, is_transposed: bool) -> hx.Tensor:
    """As [..., column of tiles, depth, 32], though each two lines are interleaved."""
    depth, columns = b.shape[-2:][:: -1 if is_transposed else 1]
    most_depth, most_columns = b.max_shape[-2:][:: -1 if is_transposed else 1]
    counts, most = [*b.shape[:-2], ceil_div(columns, SIDE)], [*b.max_shape[:-2], ceil_div(most_columns, SIDE)]
    lines = round_up(most_depth, 2 * SIDE)
    packed = common_scratch(k, hx.f16, (*counts, lines // 2, 2 * SIDE))
    for job in jobs(k, math.prod(counts), math.prod(most)):
        *batch, panel = unravel(job.number, counts, most)
        source, target, first = b.at(*batch), packed.at(*batch, panel), panel * SIDE
        with watching(k) as watch:
            if is_transposed:
                prefetch(k, source, first, 2 * SIDE, 0, depth)
                _pack_columns(k, target, source, first, watch)
            else:
                prefetch(k, source, 0, depth, first, SIDE)
                for pair in k.range(ceil_div(depth, SIDE) * VECTORS, peel=False):
                    # The lines that fill the last tile meet zeros, so any will do.
                    even, odd = (source.at(hx.minimum(2 * pair + each, depth - 1)) for each in (0, 1))
                    (vector,) = row_pair(k, even, odd, first, 1)
                    target.vector[pair, 0] = watch(vector)
    return packed.view((*counts, depth, SIDE), strides=(*packed.strides[:-2], SIDE, 1))


def _pack_columns(k: hx.Builder, target: hx.Tensor, source: hx.Tensor, first: Size, watch: Watch) -> None:
    """Two steps of depth make a word, and the words are transposed."""
    lanes = hx.f16.lanes
    length = round_up(source.shape[1], lanes)
    halves = k.scratch(hx.f16, (SIDE, round_up(source.max_shape[1], lanes)), per_thread=True)
    for t in k.range(0, length, lanes, peel=False):
        for column in k.range(SIDE, peel=False):
            row = source.at(hx.minimum(first + column, source.shape[0] - 1))
            if row.dtype is hx.f16:
                halves.vector[column, t] = watch(row.window(t))
            else:
                halves.vector[column, t] = watch(
                    hx.pack(row.window(t), row.window(t + SIDE), hx.f16, saturate=False)
                )
    words = halves.view((SIDE, length // 2), hx.u32, strides=(halves.strides[0] // 2, 1))
    transpose(k, target.view((length // 2, SIDE), hx.u32), words)
