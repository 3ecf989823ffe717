"""Winograd convolution down an image whose channels come last, in about half the multiplies.

A frame is a row of the image, and a sequence is an image of one column. A tile is four frames of output, one
dilation apart. Its inputs are evaluated at six or seven points, each point is a matrix product over the
channels and the filter's columns, and the outputs are interpolated from those. A taller filter is cut into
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
from hvxdsl.ops.product.nest import Product
from hvxdsl.ops.product.packing import Array, Weights, pack_weights
from hvxdsl.ops.sharing import maybe_range
from hvxdsl.ops.views import Size, broadcast_strides, ceil_div, is_known, round_up, unravel

# A chunk's products have a multiple of so many rows, which the threads can share in whole register tiles.
_ROWS = 16
_MOST_ROWS = 256


@dataclass(frozen=True)
class Shape:
    """A filter's, in ONNX's order."""

    outputs: int
    inputs: int
    taps: int
    columns: int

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

    def frames_read(self, tiles: Size) -> Size:
        return (tiles + self.pieces - 2) * OUTPUTS + self.points

    def scratch_bytes(self, tiles: int, width: int, width_read: int) -> int:
        inputs, outputs = (4 * round_up(each, 2 * WORDS) for each in (self.inputs, self.outputs))
        frames = self.frames_read(tiles) + self.points * (tiles + self.pieces - 1)
        return int(frames * width_read * inputs + (self.points + OUTPUTS) * tiles * width * outputs)


@dataclass(frozen=True)
class WinogradFilter:
    shape: Shape
    dtype: hx.DType
    # Matrices [point] of [piece, column, input] by outputs. A short last piece is 0 at the last point, which
    # then has shallower weights of its own.
    weights: tuple[Weights, ...]


def pack_winograd(k: hx.Builder, values: Array, dtype: hx.DType) -> WinogradFilter:
    """From weights [outputs, inputs, taps, columns]."""
    shape = Shape(*values.shape)
    matrix = np.array(shape.transforms.weights)
    taps = np.pad(
        values.transpose(2, 3, 1, 0), [(0, shape.pieces * matrix.shape[1] - shape.taps), *[(0, 0)] * 3]
    )
    evaluated = np.tensordot(matrix, taps.reshape(shape.pieces, matrix.shape[1], -1, shape.outputs), (1, 1))
    matrices = evaluated.reshape(shape.points, -1, shape.outputs)
    depth = shape.taps // matrix.shape[1] * shape.columns * shape.inputs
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
    dilations: Sequence[int],
    padding: Sequence[int],
    vtcm_bytes: int,
    epilogue: Function | None = None,
    operands: Sequence[Operand] = (),
) -> None:
    """As `conv2d` at a stride of 1. It takes at most `vtcm_bytes` of VTCM."""
    shape, (images, frames, width, _), (dilation, spacing) = filter.shape, y.shape, dilations
    reach, most_width = (shape.columns - 1) * spacing, y.max_shape[2]
    unit = ceil_div(_ROWS, most_width)
    choices = range(unit, ceil_div(_MOST_ROWS, most_width) + 1, unit)
    fitting = [n for n in choices if shape.scratch_bytes(n, most_width, most_width + reach) <= vtcm_bytes]
    most = max(fitting, default=choices[(len(choices) - 1) // 4])
    most = min(most, round_up(ceil_div(y.max_shape[1], OUTPUTS), unit))

    def scratch(dtype: hx.DType, *sizes: Size) -> hx.Tensor:
        return k.scratch(dtype, sizes, memory="vtcm" if fitting else "ddr")

    staged = scratch(x.dtype, shape.frames_read(most), width + reach, shape.inputs)
    evaluated = scratch(filter.dtype, shape.points, most + shape.pieces - 1, width + reach, shape.inputs)
    products = scratch(hx.f32, shape.points, most, width, shape.outputs)
    results = scratch(hx.f32, most * OUTPUTS, width, shape.outputs)

    # Nothing else writes the margins at the sides of the frames.
    if not (is_known(width) and is_known(x.shape[2], width + reach)):
        _clear(k, staged, 0, 0)
    inside = staged.part(padding[1], x.shape[2], axis=1)

    tiles = ceil_div(frames, OUTPUTS * dilation)
    chunks = ceil_div(tiles, most)
    each = hx.minimum(round_up(ceil_div(tiles, hx.maximum(chunks, 1)), unit), most)
    counts = images, dilation, chunks
    bounds = y.max_shape[0], dilation, ceil_div(y.max_shape[1], OUTPUTS * dilation * most)

    def chunk_at(number: Size) -> _Chunk:
        image, phase, index = unravel(number, counts, bounds)
        return _Chunk(
            image, phase + index * each * (OUTPUTS * dilation), hx.clip(tiles - index * each, 1, each)
        )

    def fetch(chunk: _Chunk) -> None:
        target = inside.part(0, shape.frames_read(chunk.tiles))
        _fetch(k, target, x.at(chunk.image), chunk.first - padding[0], dilation)

    def part(tensor: Any, chunk: _Chunk, count: Size) -> Any:
        if not isinstance(tensor, hx.Tensor):
            return tensor
        image, frame, *rest = broadcast_strides(tensor, y.shape, y.max_shape)
        start = chunk.image * image + chunk.first * frame
        return tensor.view((count, *y.shape[2:]), offset=start, strides=(frame * dilation, *rest))

    total = math.prod(counts)
    fetch(chunk_at(0))
    for number in k.range(total, peel=False):
        chunk = chunk_at(number)
        size = hx.clip(chunk.tiles, 1, most)
        k.wait()
        _evaluate(k, evaluated, staged, shape, size)
        with k.when(number + 1 < total):
            fetch(chunk_at(number + 1))
        _multiply(k, products, evaluated, filter, spacing, size)
        _interpolate(k, results, products, shape.transforms.outputs, size)
        count = hx.clip(ceil_div(frames - chunk.first, dilation), 0, size * OUTPUTS)
        target, *others = (part(tensor, chunk, count) for tensor in (y, *operands))
        rowwise.map(k, target, epilogue or identity, results.part(0, count), *others, widen=True)
    k.wait()


def _clear(k: hx.Builder, staged: hx.Tensor, start: Size, stop: Size) -> None:
    """All frames but those from `start` to `stop`."""
    count, width, channels = staged.shape
    for index in k.range(count - (stop - start), peel=False):
        frame = staged.padded().at(hx.where(index < start, index, index + stop - start))
        for column in maybe_range(k, width):
            for channel in k.range(0, channels, staged.dtype.lanes, peel=False):
                frame.vector[column, channel] = 0


def _fetch(k: hx.Builder, staged: hx.Tensor, x: hx.Tensor, first: Size, step: int) -> None:
    """Start to copy every `step`th frame from `first`. Those outside `x` are zeros."""
    count, frames, (pitch, *rest) = staged.shape[0], x.shape[0], x.strides
    start = hx.clip(ceil_div(-first, step), 0, count)
    stop = hx.clip(ceil_div(frames - first, step), start, count)
    _clear(k, staged, start, stop)
    inside = staged.part(start, stop - start)
    offset = hx.clip(first + start * step, 0, frames - 1) * pitch
    k.copy(inside, x.view(inside.shape, offset=offset, strides=(pitch * step, *rest)))


def _every_fourth(frames: hx.Tensor, first: int, count: Size) -> hx.Tensor:
    pitch, *rest = frames.strides
    return frames.view((count, *frames.shape[1:]), offset=first * pitch, strides=(OUTPUTS * pitch, *rest))


@hx.function
def _evaluate(k: hx.Builder, evaluated: hx.Tensor, staged: hx.Tensor, shape: Shape, tiles: Size) -> None:
    count, matrix = tiles + shape.pieces - 1, shape.transforms.inputs
    targets = [evaluated.at(point).part(0, count) for point in range(shape.points)]
    frames = [_every_fourth(staged, first, count) for first in range(shape.points)]
    rowwise.map(k, targets, lambda *x: tuple(apply(matrix, x)), *frames, widen=True)


@hx.function
def _multiply(
    k: hx.Builder,
    products: hx.Tensor,
    evaluated: hx.Tensor,
    filter: WinogradFilter,
    spacing: int,
    tiles: Size,
) -> None:
    shape, first, (point, tile, pixel, _) = filter.shape, 0, evaluated.strides
    for each in filter.weights:
        c = products.part(first, each.panels.shape[0]).part(0, tiles, axis=1)
        pieces = each.depth // (shape.columns * shape.inputs)
        sizes, strides = [shape.inputs], [1]
        # Taps with no gap between them make one longer loop.
        for count, stride in (shape.columns, pixel * spacing), (pieces, tile):
            if count == 1 or is_known(stride, sizes[0] * strides[0]):
                sizes[0] *= count
            else:
                sizes, strides = [count, *sizes], [stride, *strides]
        a = evaluated.at(first).view((*c.shape[:3], *sizes), strides=(point, tile, pixel, *strides))
        Product(k, c, a, each, 1).run(None, ())
        first += each.panels.shape[0]


@hx.function
def _interpolate(k: hx.Builder, results: hx.Tensor, products: hx.Tensor, matrix: Matrix, tiles: Size) -> None:
    targets = [_every_fourth(results, first, tiles) for first in range(OUTPUTS)]
    points = [products.at(point).part(0, tiles) for point in range(products.shape[0])]
    rowwise.map(k, targets, lambda *m: tuple(apply(matrix, m)), *points)
