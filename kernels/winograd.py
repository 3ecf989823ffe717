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
from hvxdsl.kernels.blocks import Block, Blocks
from hvxdsl.kernels.frames import Sink, Source, Workspace, loose_windows
from hvxdsl.kernels.lanes import LANES, ceil_div, deinterleave, interleave
from hvxdsl.kernels.tiles import GROUP, Filter, Weights, add_tap, multiply, tiles

OUTPUTS = 4
SPAN = OUTPUTS * LANES  # The frames in one vector of tiles.
# For each r; infinity is one more. Pairs of opposite sign share their sums, and for r = 3 these amplify
# rounding errors by 3.5 dB less than the usual 0, 1, -1, 2, -2.
POINTS = {2: (1, -1, 0.5, -0.5), 3: (1.5, -1.5, 0.625, -0.625, 0), 4: (1, -1, 2, -2, 0.5, -0.5)}
CACHED_VECTORS = 480 * 1024 // 128
FRUGAL_VECTORS = 496 * 1024 // 128  # The rest is for the mask, tables and lines that blocks share.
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
    frugal: bool = False,
) -> None:
    """For a dilation of 1. Input channels go a slab at a time, each adding to the output of the last.

    A block of frames stays in the cache while the weights pass by or, if `frugal`, the other way round.
    """
    size = ceil_div(conv.in_channels, ceil_div(conv.in_channels, SLAB_CHANNELS))
    for first in range(0, conv.in_channels, size):
        channels = range(first, min(first + size, conv.in_channels))
        slab = _Slab(k, workspace, conv.of_inputs(channels), channels.start, source, tile)
        if frugal:
            slab.keeping_weights(sink, length)
        else:
            slab.keeping_frames(sink, length)
        conv, sink = replace(conv, bias=None), replace(sink, residual=sink.tensor)


@dataclass(frozen=True)
class _Slab:
    """The convolution of the source's channels from `first_channel`, in blocks of `tile` vectors of tiles."""

    k: hx.Builder
    workspace: Workspace
    conv: Filter
    first_channel: int
    source: Source
    tile: int

    def keeping_frames(self, sink: Sink, length: hx.Scalar) -> None:
        k, conv = self.k, self.conv
        blocks = blocks_for(conv.taps, self.tile)
        weights = Weights(k, self.workspace, conv, once=sink.tensor.shape[1] <= blocks.step)
        for block in blocks.each(k, length, conv.groups):
            inputs = self._transform(block, range(conv.in_channels))
            for group, taps in weights.in_turn(block):
                products = self._multiply(block, taps, inputs, 0)
                self._write(block, products, conv, group, sink)

    def keeping_weights(self, sink: Sink, length: hx.Scalar) -> None:
        """Each run of groups reads the whole source, and holds its weights in the cache meanwhile."""
        k, conv = self.k, self.conv
        parts = [range(conv.in_channels)]
        half = conv.in_channels // 2
        # Halves need less room, but add up in the output, and must start on a vector of weights.
        may_halve = conv.dtype == sink.tensor.dtype == hx.f32 and conv.in_channels * GROUP % (2 * LANES) == 0
        if may_halve and self._runs(half) < self._runs(conv.in_channels):
            parts = [range(half), range(half, conv.in_channels)]
        runs = self._runs(len(parts[0]))
        weights = Weights(k, self.workspace, conv, once=False, held=ceil_div(conv.groups, runs))
        later = replace(conv, bias=None), replace(sink, residual=sink.tensor)
        scratch = self._inputs(len(parts[0]))
        scratch = scratch.view((scratch.shape[0], math.prod(scratch.shape[1:])))
        for run in k.range(runs, peel=False):
            first = run * conv.groups // runs
            count = (run + 1) * conv.groups // runs - first
            weights.hold(first, count, scratch)
            for block in blocks_for(conv.taps, self.tile).for_groups(k, length, (0, count)):
                for part, (biased, target) in zip(parts, [(conv, sink), later], strict=False):
                    inputs = self._transform(block, part)
                    for held in k.range(*block.groups, peel=False):
                        products = self._multiply(block, weights.of(held), inputs, part.start)
                        self._write(block, products, biased, first + held, target)

    def _runs(self, part_channels: int) -> int:
        """The fewest runs whose weights stay cached beside all else that a block touches."""
        conv = self.conv
        points = shape_of(conv.taps)[1] + OUTPUTS - 1
        row = self.tile * SPAN // conv.dtype.lanes + 1
        group_weights = conv.taps * conv.in_channels * GROUP
        transformed = points * (part_channels * (self.tile + GROUP / LANES) + GROUP * self.tile)
        widened = 0 if conv.dtype == hx.f32 else group_weights / LANES
        room = FRUGAL_VECTORS - conv.in_channels * row - transformed - widened
        return ceil_div(conv.groups, max(int(room / (group_weights / conv.dtype.lanes + GROUP * row)), 1))

    def _inputs(self, channels: int) -> hx.Tensor:
        shape = (shape_of(self.conv.taps)[1] + OUTPUTS - 1, channels, self.tile * LANES)
        return self.workspace.get("inputs", hx.f32, shape, per_thread=True)

    def _transform(self, block: Block, channels: range) -> hx.Tensor:
        """The block's inputs at each point, as [point, channel, tile]."""
        k, piece_taps = self.k, shape_of(self.conv.taps)[1]
        matrix = Transforms.for_taps(piece_taps).inputs
        inputs = self._inputs(len(channels))
        first = self.first_channel + channels.start
        for vector in k.range((block.vectors + OUTPUTS - 1) // OUTPUTS, peel=False):
            t = block.start - self.conv.lead + vector * SPAN
            self.source.prefetch(k, t, SPAN + piece_taps - 1, range(first, first + len(channels)))
            for i in k.range(len(channels)):
                *whole, after = self.source.read(k, first + i, t, OUTPUTS + 1, LANES - (piece_taps - 1))
                x = deinterleave(k, whole)
                x += [hx.shift_lanes(x[j], hx.rotate_lanes(after, j), 1) for j in range(piece_taps - 1)]
                for point, value in enumerate(apply(matrix, x)):
                    inputs.vector[point, i, vector * LANES] = value
        return inputs

    def _multiply(self, block: Block, taps: hx.Tensor, inputs: hx.Tensor, first_input: int) -> hx.Tensor:
        """A group's outputs at each point, as [point, row, tile]."""
        k, (pieces, piece_taps) = self.k, shape_of(self.conv.taps)
        matrix = Transforms.for_taps(piece_taps).weights
        points, channels, _ = inputs.shape
        # Transformed weights would be twice as much to fetch for every block, so they are made on the spot.
        piece = self.workspace.get("piece", hx.f32, (points, channels * GROUP), per_thread=True).padded()
        products = self.workspace.get("products", hx.f32, (points, GROUP, self.tile * LANES), per_thread=True)
        for done in k.range(pieces):
            first_tap = (pieces - 1 - done) * OUTPUTS
            for at in k.range(0, piece.shape[1], LANES):
                w = [_tap_or_zero(taps, first_tap + j, first_input * GROUP + at) for j in range(piece_taps)]
                for point, value in enumerate(apply(matrix, w)):
                    piece.vector[point, at] = value
            for p in k.range(points):
                for each in tiles(k, (block.vectors + OUTPUTS - 1) // OUTPUTS, self.tile):
                    sums = multiply(k, piece.at(p), inputs.at(p), each)
                    add_tap(products.at(p), each, sums, 1, None if pieces == 1 else done == 0)
        return products

    def _write(self, block: Block, products: hx.Tensor, conv: Filter, group: hx.Scalar, sink: Sink) -> None:
        k, (pieces, piece_taps) = self.k, shape_of(conv.taps)
        matrix = Transforms.for_taps(piece_taps).outputs
        results = self.workspace.with_margins("results", hx.f32, GROUP, self.tile * SPAN)
        for vector in k.range((block.frames + SPAN - 1) // SPAN, peel=False):
            for row, o in conv.channels_of(k, group):
                m = [products.vector[point, row, vector * LANES] for point in range(products.shape[0])]
                y = interleave(k, conv.biased(o, apply(matrix, m)))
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
