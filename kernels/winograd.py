"""Winograd convolution F(4, r): four outputs of an r-tap filter from r + 3 multiplies in place of 4r.

Each lane holds one tile of four frames. The inputs and the filter are read as polynomials and evaluated at
r + 3 points; each point is then a plain matrix product over the channels, and the outputs are interpolated.
A longer filter is cut into pieces of four taps, which are one lane apart.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

import hvxdsl as hx
from hvxdsl.kernels.blocks import Blocks
from hvxdsl.kernels.frames import Sink, Source, Workspace, loose_windows
from hvxdsl.kernels.lanes import LANES, ceil_div, deinterleave, interleave
from hvxdsl.kernels.tiles import GROUP, Filter, Weights, add_tap, multiply, tiles

OUTPUTS = 4
SPAN = OUTPUTS * LANES  # The frames in one vector of tiles.
# For each r; infinity is one more. Pairs of opposite sign share their sums, and for r = 3 these amplify
# rounding errors by 3.5 dB less than the usual 0, 1, -1, 2, -2.
POINTS = {2: (1, -1, 0.5, -0.5), 3: (1.5, -1.5, 0.625, -0.625, 0), 4: (1, -1, 2, -2, 0.5, -0.5)}
CACHED_VECTORS = 480 * 1024 // 128
SLAB_CHANNELS = 128  # With more, even the narrowest tile's block would not stay in a 512 KiB cache.

Matrix = list[list[float]]


@dataclass(frozen=True)
class Transforms:
    """y = outputs @ ((weights @ w) * (inputs @ x)), for four y and r + 3 x."""

    inputs: Matrix
    weights: Matrix
    outputs: Matrix

    @staticmethod
    def for_taps(taps: int) -> Transforms:
        points = POINTS[taps]
        others = [[q for q in points if q != p] for p in points]
        inputs = [[*polyfromroots(roots), 0] for roots in others] + [[*polyfromroots(points)]]
        weights = [
            [p**power / math.prod(p - q for q in roots) for power in range(taps)]
            for p, roots in zip(points, others, strict=True)
        ] + [[0] * (taps - 1) + [1]]
        outputs = [[p**power for p in points] + [power == OUTPUTS - 1] for power in range(OUTPUTS)]
        return Transforms(*(np.array(each, float).tolist() for each in (inputs, weights, outputs)))


def apply(matrix: Matrix, vectors: Sequence[hx.Vector]) -> list[hx.Vector]:
    """The product of a constant matrix and a column of vectors."""
    results = []
    for row in matrix:
        # The rows of points p and -p differ only in the sign of their odd or their even terms. With that
        # sign taken out, the compiler finds the same halves in both.
        added: list[hx.Vector] = []
        subtracted: list[hx.Vector] = []
        for half in (0, 1):
            terms = [(f, vector) for f, vector in zip(row[half::2], vectors[half::2], strict=True) if f]
            if terms:
                sign = math.copysign(1, terms[-1][0])
                scaled = [vector if f == sign else vector * (f * sign) for f, vector in terms]
                (added if sign > 0 else subtracted).append(functools.reduce(operator.add, scaled))
        if added:
            results.append(functools.reduce(operator.sub, subtracted, functools.reduce(operator.add, added)))
        else:
            results.append(-functools.reduce(operator.add, subtracted))
    return results


def shape_of(taps: int) -> tuple[int, int]:
    """The number of pieces that a filter is cut into, and the taps in each."""
    return ceil_div(taps, OUTPUTS), min(taps, OUTPUTS)


def widest_cached_tile(conv: Filter) -> int:
    """A block is one tile wide. Its transformed inputs and the frames behind them should share the cache."""
    per_channel = CACHED_VECTORS // min(conv.in_channels, SLAB_CHANNELS)
    points = shape_of(conv.taps)[1] + OUTPUTS - 1
    return min(max((per_channel - 2) // (points + OUTPUTS * conv.dtype.size // 4), 2), 4)


def blocks_for(taps: int, tile: int) -> Blocks:
    return Blocks(tile * OUTPUTS, (shape_of(taps)[0] - 1) * OUTPUTS)


def convolve_winograd(
    k: hx.Builder,
    workspace: Workspace,
    conv: Filter,
    source: Source,
    sink: Sink,
    length: hx.Scalar,
    tile: int,
) -> None:
    """For a dilation of 1. Input channels go a slab at a time, each adding to the output of the last."""
    slab = ceil_div(conv.in_channels, ceil_div(conv.in_channels, SLAB_CHANNELS))
    for first in range(0, conv.in_channels, slab):
        channels = range(first, min(first + slab, conv.in_channels))
        _convolve_slab(k, workspace, conv, channels, source, sink, length, tile)
        conv, sink = replace(conv, bias=None), replace(sink, residual=sink.tensor)


def _convolve_slab(
    k: hx.Builder,
    workspace: Workspace,
    conv: Filter,
    channels: range,
    source: Source,
    sink: Sink,
    length: hx.Scalar,
    tile: int,
) -> None:
    pieces, piece_taps = shape_of(conv.taps)
    transforms = Transforms.for_taps(piece_taps)
    points = len(transforms.inputs)
    slab = replace(
        conv, in_channels=len(channels), weight=lambda o, i, tap: conv.weight(o, channels.start + i, tap)
    )
    blocks = blocks_for(conv.taps, tile)
    weights = Weights(k, workspace, slab, once=sink.tensor.shape[1] <= blocks.step)
    inputs = workspace.get("inputs", hx.f32, (points, len(channels), tile * LANES), per_thread=True)
    # Transformed weights would be twice as much to fetch for every block, so they are made on the spot.
    piece = workspace.get("piece", hx.f32, (points, len(channels) * GROUP), per_thread=True).padded()
    products = workspace.get("products", hx.f32, (points, GROUP, (tile + 1) * LANES), per_thread=True)
    results = workspace.with_margins("results", hx.f32, GROUP, tile * SPAN)

    for block in blocks.each(k, length, conv.groups):
        vectors = (block.vectors + OUTPUTS - 1) // OUTPUTS
        for vector in k.range(vectors, peel=False):
            t = block.start - conv.lead + vector * SPAN
            source.prefetch(k, t, SPAN + piece_taps - 1, channels)
            for i in k.range(len(channels)):
                *whole, after = source.read(k, channels.start + i, t, OUTPUTS + 1)
                x = deinterleave(k, whole)
                x += [hx.shift_lanes(x[j], hx.rotate_lanes(after, j), 1) for j in range(piece_taps - 1)]
                for point, value in enumerate(apply(transforms.inputs, x)):
                    inputs.vector[point, i, vector * LANES] = value

        for group in k.range(*block.groups, peel=False):
            taps = weights.of(group)
            for done in k.range(pieces):
                first_tap = (pieces - 1 - done) * OUTPUTS
                for at in k.range(0, piece.shape[1], LANES):
                    w = [_tap_or_zero(taps, first_tap + tap, at) for tap in range(piece_taps)]
                    for point, value in enumerate(apply(transforms.weights, w)):
                        piece.vector[point, at] = value
                for p in k.range(points):
                    for each in tiles(k, vectors, tile):
                        sums = multiply(k, piece.at(p), inputs.at(p), each)
                        add_tap(products.at(p), each, sums, 1, None if pieces == 1 else done == 0)

            for vector in k.range((block.frames + SPAN - 1) // SPAN, peel=False):
                for row, o in conv.channels_of(k, group):
                    m = [products.vector[point, row, vector * LANES] for point in range(points)]
                    y = interleave(k, conv.biased(o, apply(transforms.outputs, m)))
                    if pieces == 1:
                        sink.write(k, o, block.start + vector * SPAN, y)
                    else:
                        for j, value in enumerate(y):
                            results.vector[row, vector * SPAN + j * LANES] = value
            if pieces > 1:
                # Overlapping blocks do not start on a vector.
                for t, store in sink.covering(k, block.start, block.frames):
                    for row, o in conv.channels_of(k, group):
                        store(o, loose_windows(results, row, t, sink.tensor.dtype.lanes // LANES))


def _tap_or_zero(weights: hx.Tensor, tap: hx.Scalar, at: hx.Scalar) -> hx.Vector:
    taps = weights.shape[0]
    vector: hx.Vector = hx.where(tap < taps, weights.vector[hx.minimum(tap, taps - 1), at], 0.0)
    return vector
