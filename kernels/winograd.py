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
from hvxdsl.kernels.direct import Blocks
from hvxdsl.kernels.frames import Sink, Source, Workspace
from hvxdsl.kernels.lanes import LANES, ceil_div, deinterleave, interleave
from hvxdsl.kernels.tiles import GROUP, Filter, add_tap, multiply, pack_weights, tiles

OUTPUTS = 4
SPAN = OUTPUTS * LANES  # The frames in one vector of tiles.
POINTS = (0, 1, -1, 2, -2, 0.5)  # The first r + 2 of these, and infinity.
# The transformed inputs of this many channels, three vectors wide, fill most of a 512 KiB cache.
SLAB_CHANNELS = 128

Matrix = list[list[float]]


@dataclass(frozen=True)
class Transforms:
    """y = outputs @ ((weights @ w) * (inputs @ x)), for four y and r + 3 x."""

    inputs: Matrix
    weights: Matrix
    outputs: Matrix

    @staticmethod
    def for_taps(taps: int) -> Transforms:
        points = POINTS[: taps + OUTPUTS - 2]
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

    def weighted_sum(terms: list[tuple[float, hx.Vector]]) -> hx.Vector:
        return functools.reduce(operator.add, [v if factor == 1 else v * factor for factor, v in terms])

    results = []
    for row in matrix:
        # The rows of points p and -p differ only in the sign of their odd terms, so the halves are shared.
        even, odd = ([(f, v) for f, v in list(zip(row, vectors, strict=True))[at::2] if f] for at in (0, 1))
        if even and odd and odd[-1][0] < 0:
            results.append(weighted_sum(even) - weighted_sum([(-f, v) for f, v in odd]))
        else:
            results.append(
                functools.reduce(operator.add, [weighted_sum(half) for half in (even, odd) if half])
            )
    return results


def shape_of(taps: int) -> tuple[int, int]:
    """The number of pieces that a filter is cut into, and the taps in each."""
    return ceil_div(taps, OUTPUTS), min(taps, OUTPUTS)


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
    weights = pack_weights(k, workspace, slab, hx.f32)
    inputs = workspace.get("inputs", hx.f32, (points, len(channels), tile * LANES), per_thread=True)
    # Transformed weights would be twice as much to fetch for every block, so they are made on the spot.
    piece_weights = workspace.get("piece", hx.f32, (points, weights.shape[2]), per_thread=True)
    products = workspace.get("products", hx.f32, (points, GROUP, (tile + 1) * LANES), per_thread=True)

    blocks = Blocks(tile * OUTPUTS, (pieces - 1) * OUTPUTS)
    for start, frames, input_vectors in blocks.each(k, length):
        vectors = (input_vectors + OUTPUTS - 1) // OUTPUTS
        source.prefetch(k, start - conv.lead, tile * SPAN + piece_taps, channels)
        for vector in k.range(vectors, peel=False):
            for i in k.range(len(channels)):
                *whole, after = source.read(
                    k, channels.start + i, start - conv.lead + vector * SPAN, OUTPUTS + 1
                )
                x = deinterleave(k, whole)
                x += [hx.shift_lanes(x[j], hx.rotate_lanes(after, j), 1) for j in range(piece_taps - 1)]
                for point, value in enumerate(apply(transforms.inputs, x)):
                    inputs.vector[point, i, vector * LANES] = value

        for group in k.range(conv.groups):
            for done in k.range(pieces):
                first_tap = (pieces - 1 - done) * OUTPUTS
                for at in k.range(0, weights.shape[2], LANES):
                    w = [_tap_or_zero(weights.at(group), first_tap + tap, at) for tap in range(piece_taps)]
                    for point, value in enumerate(apply(transforms.weights, w)):
                        piece_weights.vector[point, at] = value
                for p in k.range(points):
                    for each in tiles(k, vectors, tile):
                        sums = multiply(k, piece_weights.at(p), inputs.at(p), each)
                        add_tap(products.at(p), each, sums, 1, None if pieces == 1 else done == 0)

            for vector in k.range((frames + SPAN - 1) // SPAN, peel=False):
                for row, o in conv.channels_of(k, group):
                    m = [products.vector[point, row, vector * LANES] for point in range(points)]
                    if conv.bias is not None:
                        # Every power of the point 1 is 1, so a bias there reaches all four outputs.
                        m[POINTS.index(1)] += conv.bias(o)
                    y = interleave(k, apply(transforms.outputs, m))
                    if pieces == 1:
                        sink.write(k, o, start + vector * SPAN, y)
                    else:
                        sink.write_part(k, o, start + vector * SPAN, y, frames - vector * SPAN)


def _tap_or_zero(weights: hx.Tensor, tap: hx.Scalar, at: hx.Scalar) -> hx.Vector:
    taps = weights.shape[0]
    return hx.where(tap < taps, weights.vector[hx.minimum(tap, taps - 1), at], 0.0)
