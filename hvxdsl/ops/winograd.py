"""Winograd convolution along a sequence whose channels come last, in about half the multiplies.

A tile is four outputs, one dilation apart. Its inputs are evaluated at six or seven points, each point is a
matrix product over the channels, and the outputs are interpolated from those. A longer filter is cut into
pieces of four taps; piece `j` of a tile reads what piece 0 of the `j`th tile after it does, so the pieces
only make the product deeper.

The tiles pass through scratch a chunk at a time, and DMA fetches each chunk during the products of the last.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import hvxdsl as hx
from hvxdsl.ops import rowwise
from hvxdsl.ops.conv.winograd import OUTPUTS, Matrix, Transforms, apply
from hvxdsl.ops.elements import WORDS, Function, Operand, identity
from hvxdsl.ops.linear import matmul
from hvxdsl.ops.product.packing import Array, Weights, pack_weights
from hvxdsl.ops.views import Size, broadcast_strides, ceil_div, round_up, unravel

# Chunks are cut at multiples of this, which the threads can share in whole register tiles.
_TILES = 16
_MOST_TILES = 256


@dataclass(frozen=True)
class Shape:
    taps: int
    inputs: int
    outputs: int

    @property
    def pieces(self) -> int:
        return -(-self.taps // OUTPUTS)

    @property
    def transforms(self) -> Transforms:
        return Transforms.for_taps(min(self.taps, OUTPUTS))

    @property
    def points(self) -> int:
        return min(self.taps, OUTPUTS) + OUTPUTS - 1

    @property
    def share_of_multiplies(self) -> float:
        """Against a direct convolution. A short last piece skips the last point."""
        is_short = self.taps % min(self.taps, OUTPUTS) != 0
        return (self.points * self.pieces - is_short) / (OUTPUTS * self.taps)

    @property
    def is_possible(self) -> bool:
        """A row of the product runs from one tile's channels into the next's, with no padding between."""
        return self.taps > 1 and (self.pieces == 1 or self.inputs % WORDS == 0)

    def frames_read(self, tiles: Size) -> Size:
        return (tiles + self.pieces - 2) * OUTPUTS + self.points

    def scratch_bytes(self, tiles: int) -> int:
        inputs, outputs = (4 * round_up(each, 2 * WORDS) for each in (self.inputs, self.outputs))
        evaluated = self.points * (tiles + self.pieces - 1)
        return int((self.frames_read(tiles) + evaluated) * inputs + (self.points + OUTPUTS) * tiles * outputs)

    def tiles_within(self, nbytes: int) -> int:
        return max(
            (n for n in range(_TILES, _MOST_TILES + 1, _TILES) if self.scratch_bytes(n) <= nbytes), default=0
        )


@dataclass(frozen=True)
class WinogradFilter:
    shape: Shape
    dtype: hx.DType
    # Matrices [point] of [piece, input] by outputs. A short last piece is 0 at the last point, which then
    # has shallower weights of its own.
    weights: tuple[Weights, ...]


def pack_winograd(k: hx.Builder, values: Array, dtype: hx.DType) -> WinogradFilter:
    """From weights [outputs, inputs, taps]."""
    shape = Shape(*values.shape[::-1])
    matrix = np.array(shape.transforms.weights)
    taps = np.pad(values.T, [(0, shape.pieces * matrix.shape[1] - shape.taps), (0, 0), (0, 0)])
    evaluated = np.tensordot(matrix, taps.reshape(shape.pieces, matrix.shape[1], -1, shape.outputs), (1, 1))
    matrices = evaluated.reshape(shape.points, -1, shape.outputs)
    depth = shape.taps // matrix.shape[1] * shape.inputs
    parts = [matrices] if depth == matrices.shape[1] else [matrices[:-1], matrices[-1:, :depth]]
    return WinogradFilter(shape, dtype, tuple(pack_weights(k, each, dtype) for each in parts))


class _Chunk(NamedTuple):
    image: Size
    first: Size  # Its first output.
    tiles: Size


def convolve_winograd(
    k: hx.Builder,
    y: hx.Tensor,
    x: hx.Tensor,
    filter: WinogradFilter,
    dilation: int,
    padding: int,
    vtcm_bytes: int,
    epilogue: Function | None = None,
    operands: Sequence[Operand] = (),
) -> None:
    """As `conv2d` at a stride of 1, on [batch, frames, channels]. It takes at most `vtcm_bytes` of VTCM."""
    shape, (images, frames, _) = filter.shape, y.shape
    fitting = shape.tiles_within(vtcm_bytes)
    most = min(fitting or _MOST_TILES // 4, round_up(ceil_div(y.max_shape[1], OUTPUTS), _TILES))

    def scratch(dtype: hx.DType, *sizes: int) -> hx.Tensor:
        return k.scratch(dtype, sizes, memory="vtcm" if fitting else "ddr")

    staged = scratch(x.dtype, shape.frames_read(most), shape.inputs)
    evaluated = scratch(filter.dtype, shape.points, most + shape.pieces - 1, round_up(shape.inputs, WORDS))
    products = scratch(hx.f32, shape.points, most, shape.outputs)
    results = scratch(hx.f32, most * OUTPUTS, shape.outputs)

    tiles = ceil_div(frames, OUTPUTS * dilation)
    chunks = ceil_div(tiles, most)
    each = hx.minimum(round_up(ceil_div(tiles, hx.maximum(chunks, 1)), _TILES), most)
    counts = images, dilation, chunks
    bounds = y.max_shape[0], dilation, ceil_div(y.max_shape[1], OUTPUTS * dilation * most)

    def chunk_at(number: Size) -> _Chunk:
        image, phase, index = unravel(number, counts, bounds)
        return _Chunk(
            image, phase + index * each * (OUTPUTS * dilation), hx.clip(tiles - index * each, 1, each)
        )

    def fetch(chunk: _Chunk) -> None:
        _fetch(
            k,
            staged.part(0, shape.frames_read(chunk.tiles)),
            x.at(chunk.image),
            chunk.first - padding,
            dilation,
        )

    def part(tensor: Any, chunk: _Chunk, count: Size) -> Any:
        if not isinstance(tensor, hx.Tensor):
            return tensor
        image, frame, channel = broadcast_strides(tensor, y.shape, y.max_shape)
        start = chunk.image * image + chunk.first * frame
        return tensor.view((count, shape.outputs), offset=start, strides=(frame * dilation, channel))

    total = math.prod(counts)
    fetch(chunk_at(0))
    for number in k.range(total, peel=False):
        chunk = chunk_at(number)
        size = hx.clip(chunk.tiles, 1, most)
        k.wait()
        _evaluate(k, evaluated, staged, shape, size)
        with k.when(number + 1 < total):
            fetch(chunk_at(number + 1))
        _multiply(k, products, evaluated, filter.weights, size)
        _interpolate(k, results, products, shape.transforms.outputs, size)
        count = hx.clip(ceil_div(frames - chunk.first, dilation), 0, size * OUTPUTS)
        target, *others = (part(tensor, chunk, count) for tensor in (y, *operands))
        rowwise.map(k, target, epilogue or identity, results.part(0, count), *others, widen=True)
    k.wait()


def _fetch(k: hx.Builder, staged: hx.Tensor, x: hx.Tensor, first: Size, step: int) -> None:
    """Start to copy every `step`th frame from `first`. Those outside `x` are zeros."""
    count, (frames, channels) = staged.shape[0], x.shape
    start = hx.clip(ceil_div(-first, step), 0, count)
    stop = hx.clip(ceil_div(frames - first, step), start, count)
    for index in k.range(count - (stop - start), peel=False):
        for column in k.range(0, channels, x.dtype.lanes, peel=False):
            staged.vector[hx.where(index < start, index, index + stop - start), column] = 0
    inside = staged.part(start, stop - start)
    offset = hx.clip(first + start * step, 0, frames - 1) * x.strides[0]
    k.copy(inside, x.view(inside.shape, offset=offset, strides=(x.strides[0] * step, 1)))


def _every_fourth(frames: hx.Tensor, first: int, count: Size) -> hx.Tensor:
    pitch = frames.strides[0]
    return frames.view((count, frames.shape[1]), offset=first * pitch, strides=(OUTPUTS * pitch, 1))


@hx.function
def _evaluate(k: hx.Builder, evaluated: hx.Tensor, staged: hx.Tensor, shape: Shape, tiles: Size) -> None:
    count, matrix = tiles + shape.pieces - 1, shape.transforms.inputs
    targets = [
        evaluated.at(point).part(0, count).part(0, shape.inputs, axis=1) for point in range(shape.points)
    ]
    frames = [_every_fourth(staged, first, count) for first in range(shape.points)]
    rowwise.map(k, targets, lambda *x: tuple(apply(matrix, x)), *frames, widen=True)


@hx.function
def _multiply(
    k: hx.Builder, products: hx.Tensor, evaluated: hx.Tensor, weights: Sequence[Weights], tiles: Size
) -> None:
    first = 0
    for each in weights:
        count = each.panels.shape[0]
        rows = evaluated.at(first).view((count, tiles, each.depth), strides=evaluated.strides)
        matmul(k, products.part(first, count).part(0, tiles, axis=1), rows, each)
        first += count


@hx.function
def _interpolate(k: hx.Builder, results: hx.Tensor, products: hx.Tensor, matrix: Matrix, tiles: Size) -> None:
    targets = [_every_fourth(results, first, tiles) for first in range(OUTPUTS)]
    points = [products.at(point).part(0, tiles) for point in range(products.shape[0])]
    rowwise.map(k, targets, lambda *m: tuple(apply(matrix, m)), *points)
