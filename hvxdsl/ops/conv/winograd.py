"""Winograd convolution F(4, r): four outputs of an r-tap filter from r + 3 multiplies in place of 4r.

Each lane holds one tile of four frames. The inputs and the filter are read as polynomials and evaluated at
r + 3 points; each point is then a plain matrix product over the channels, and the outputs are interpolated.
A longer filter is cut into pieces of four taps, which are one lane apart.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

import hvxdsl as hx
from hvxdsl.ops.conv.cost import Costs
from hvxdsl.ops.conv.filters import Filter
from hvxdsl.ops.conv.microkernel import GROUP, Sums, tiles
from hvxdsl.ops.conv.nest import Block, Method, Outputs, Turn
from hvxdsl.ops.frames import Source, as_f32
from hvxdsl.ops.lookahead import LINE
from hvxdsl.ops.partition import Part
from hvxdsl.ops.permutes import LANES, Index, ceil_div

OUTPUTS = 4
SPAN = OUTPUTS * LANES  # The frames in one vector of tiles.
# For each r; infinity is one more. Pairs of opposite sign share their sums, and for r = 3 these amplify
# rounding errors by 3.5 dB less than the usual 0, 1, -1, 2, -2.
POINTS = {2: (1, -1, 0.5, -0.5), 3: (1.5, -1.5, 0.625, -0.625, 0), 4: (1, -1, 2, -2, 0.5, -0.5)}
UNROLLED_PIECES = 3
MOST_TERMS = 264  # In one f32 sum.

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


class Winograd(Method):
    """For a dilation of 1."""

    @staticmethod
    def costs(conv: Filter) -> Costs:
        pieces, piece_taps = _pieces(conv)
        points, overlap = piece_taps + OUTPUTS - 1, (pieces - 1) * OUTPUTS
        products = pieces * (points - 1) + conv.taps // piece_taps
        return Costs(
            width=SPAN,
            overlap=overlap,
            reach=overlap + piece_taps - 1,
            input_bytes=points * LINE,
            sum_bytes=(points + (OUTPUTS if overlap else 0)) * GROUP * LINE,
            load_packets=8 * piece_taps,
            weight_packets=conv.taps * (1.3 if conv.dtype == hx.f32 else 3),
            multiply_packets=products * GROUP,
            vector_packets=(2 * points + 26) * GROUP,
            block_packets=50 * points,
            most_channels=(MOST_TERMS if conv.dtype == hx.f32 else 4 * MOST_TERMS) // pieces,
        )

    def allocate(self) -> None:
        plan, (pieces, piece_taps) = self.plan, _pieces(self.conv)
        self._transforms = Transforms.for_taps(piece_taps)
        points, tiles_wide = len(self._transforms.inputs), plan.vectors * LANES
        self._inputs = self.shared(hx.f32, (points, plan.slab, tiles_wide))
        self._weights = self.own(hx.f32, (2, pieces, plan.packed_row))
        self._products = self.own(hx.f32, (points, GROUP, tiles_wide))
        if pieces > 1:
            self.results = self.rows(hx.f32, plan.vectors * SPAN)

    def load(self, source: Source, block: Block, channels: Part, vectors: Part) -> None:
        k, beyond = self.k, len(self._transforms.inputs) - OUTPUTS
        for vector in vectors.each(k):
            t = block.start - self.conv.lead + vector * SPAN
            for i in channels.each(k):
                *whole, after = source.read(k, i, t, OUTPUTS + 1, LANES - beyond)
                x = hx.deinterleave_all(whole)
                x += [hx.shift_lanes(x[j], hx.rotate_lanes(after, j), 1) for j in range(beyond)]
                for point, value in enumerate(apply(self._transforms.inputs, x)):
                    self._inputs.vector[point, i - block.slab.first, vector * LANES] = value

    @property
    def turns(self) -> int:
        return len(self._transforms.weights) - 1

    def multiply(self, block: Block, packed: hx.Tensor, turn: Turn) -> None:
        k, (pieces, piece_taps) = self.k, _pieces(self.conv)
        points = len(self._transforms.weights)
        # A piece's value at infinity is its last tap, which a short one lacks.
        full_pieces = self.conv.taps // piece_taps
        for point in k.range(points - (full_pieces < pieces), peel=False):
            turn(point)
            # Transformed weights are nearly twice the size, so they are made on the spot, in pairs of points.
            for first in range(0, points - (full_pieces < pieces), 2):
                with k.when(point == first):
                    self._transform_weights(packed, self._transforms.weights[first : first + 2], pieces)
            self._multiply_at(block, point, pieces)
        if full_pieces < pieces:
            self._transform_weights(packed, self._transforms.weights[-1:], full_pieces)
            self._multiply_at(block, points - 1, full_pieces)

    def _transform_weights(self, packed: hx.Tensor, matrix: Matrix, pieces: int) -> None:
        for together in self._together(pieces):
            for at in self.k.range(0, packed.shape[1], packed.dtype.lanes):
                for piece, count in together:
                    taps = [as_f32(packed.vector[piece * OUTPUTS + j, at]) for j in range(count)]
                    for half, w in enumerate(zip(*taps, strict=True)):
                        for place, value in enumerate(apply([row[:count] for row in matrix], w)):
                            self._weights.vector[place, piece, at + half * LANES] = value

    def _together(self, pieces: int) -> Iterator[list[tuple[Index, int]]]:
        """The pieces to take in each inner loop, with their numbers of taps: all, unless there are many."""
        each: list[tuple[Index, int]] = [
            (j, min(self.conv.taps - j * OUTPUTS, OUTPUTS)) for j in range(pieces)
        ]
        if pieces <= UNROLLED_PIECES:
            yield each
        else:
            for piece in self.k.range(pieces - 1):
                yield [(piece, OUTPUTS)]
            yield each[-1:]

    def _multiply_at(self, block: Block, point: Index, pieces: int) -> None:
        for tile in tiles(self.k, block.vectors, self.plan.tile):
            sums = Sums(self.k, tile)
            for together in self._together(pieces):
                weights = [(self._weights.at(point % 2, piece), piece) for piece, _ in together]
                sums.add(self._inputs.at(point), block.slab.count, *weights)
            for row, values in zip(tile.rows, sums.get(), strict=True):
                for t, value in zip(tile.frames, values, strict=True):
                    self._products.vector[point, row, t] = value

    def outputs(self, block: Block, group: Index) -> Iterator[Outputs]:
        for vector in self.k.range((block.frames + SPAN - 1) // SPAN, peel=False):
            for row, o in self.conv.channels_of(self.k, group):
                m = [self._products.vector[p, row, vector * LANES] for p in range(self._products.shape[0])]
                yield Outputs(row, o, vector, apply(self._transforms.outputs, m))

    def in_order(self, values: list[hx.Vector]) -> list[hx.Vector]:
        return hx.interleave_all(values)


def _pieces(conv: Filter) -> tuple[int, int]:
    """The number of pieces that a filter is cut into, and the taps in each."""
    return ceil_div(conv.taps, OUTPUTS), min(conv.taps, OUTPUTS)
