"""The right operand of a product, laid out in the order of its use."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

import hvxdsl as hx
from hvxdsl.ops.checks import misuse
from hvxdsl.ops.elements import WORDS
from hvxdsl.ops.hmx import packing as tiles
from hvxdsl.ops.hmx.geometry import KIND, Geometry
from hvxdsl.ops.product.microkernels import BLOCK, MICROKERNELS
from hvxdsl.ops.sharing import common_scratch, jobs, prefetch
from hvxdsl.ops.transpose import transpose
from hvxdsl.ops.views import Size, ceil_div, require_adjacent, unravel

Array = NDArray[Any]

_TYPES = {"float32": hx.f32, "float64": hx.f32, "float16": hx.f16, "uint8": hx.u8, "int8": hx.i8}
_COPIED_LINES = 16


@dataclass(frozen=True)
class Weights:
    """Matrices of `depth` rows by `columns`, cut into panels that are as wide as a register tile."""

    kind: str
    depth: Size
    columns: Size
    vectors: int  # Of sums, across a panel.
    panels: hx.Tensor  # [..., panel, line, element]
    # Bytes are stored unsigned. These are their zero point, and each column's sum once that is taken off.
    zero: int | hx.Tensor = 0
    column_sums: hx.Tensor | None = None


def _panel_vectors(kind: str, columns: int) -> int:
    """A narrower tile is a little slower, so it must save more than that in padding."""
    return min(MICROKERNELS[kind].tile_rows, key=lambda each: ceil_div(columns, each * WORDS) * (each + 0.3))


def _in_panels(matrix: Array, width: int, depth: int = 1) -> Array:
    """As [..., panel, line, column, weight], with zeros to fill the last line and the last panel."""
    *batch, rows, columns = matrix.shape
    whole = np.pad(matrix, [(0, 0)] * len(batch) + [(0, -rows % depth), (0, -columns % width)])
    split = whole.reshape(*batch, ceil_div(rows, depth), depth, ceil_div(columns, width), width)
    return np.moveaxis(split, (-2, -4, -1, -3), (-4, -3, -2, -1))


def _lines(panels: Array) -> Array:
    return panels.reshape(*panels.shape[:-2], -1)


def constant(values: ArrayLike, dtype: hx.DType | None, least_rank: int) -> tuple[Array, hx.DType]:
    """The array in the type in which it will be multiplied."""
    array = np.asarray(values)
    if array.ndim < least_rank or not array.size or array.dtype.kind not in "iuf":
        raise misuse(
            f"the weights must be numbers with {least_rank} axes, not {array.dtype} {[*array.shape]}"
        )
    dtype = dtype or _TYPES.get(array.dtype.name)
    if dtype is None or dtype not in _TYPES.values():
        raise misuse(
            f"the weights are {dtype or array.dtype}, but must be f32, f16, u8 or i8", "Give a dtype."
        )
    limits = np.iinfo(dtype.numpy) if dtype.is_integer else np.finfo(dtype.numpy)
    is_inside = float(limits.min) <= array.min().item() and array.max().item() <= float(limits.max)
    if not is_inside or (dtype.is_integer and array.dtype.kind == "f"):
        raise misuse(
            f"the weights are {array.dtype} from {array.min()} to {array.max()}, which {dtype} cannot hold"
        )
    return array.astype(dtype.numpy, copy=False), dtype


def zero_points(zero: ArrayLike, dtype: hx.DType, shape: tuple[int, ...]) -> Array:
    zeros = np.asarray(zero)
    if not dtype.is_integer and zeros.any():
        raise misuse(f"weights of {dtype} have no zero point")
    low, high = (np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max) if dtype.is_integer else (0, 0)
    if (
        zeros.dtype.kind not in "iu"
        or zeros.shape not in ((), shape[-1:], shape)
        or not low <= zeros.min() <= zeros.max() <= high
    ):
        raise misuse(f"the zero point must be an integer from {low} to {high}, or {shape[-1]} of them")
    return np.broadcast_to(zeros, shape).astype(np.int32)


def pack_weights(
    k: hx.Builder, values: ArrayLike, dtype: hx.DType | None = None, zero: ArrayLike = 0
) -> Weights:
    """Constant matrices [..., depth, columns] for `matmul`. Bytes may have a zero point, or one a column."""
    matrix, dtype = constant(values, dtype, 2)
    *batch, depth, columns = matrix.shape
    zeros, kind = zero_points(zero, dtype, (*batch, columns)), "8-bit" if dtype.is_integer else dtype.name
    if dtype is hx.f16 and tiles.can_take(k, geometry := Geometry(dtype, depth)):
        return Weights(KIND, depth, columns, 1, tiles.pack_taps(k, matrix[..., None, None, :, :], geometry))
    vectors = _panel_vectors(kind, columns)
    if dtype.is_float:
        return Weights(kind, depth, columns, vectors, k.weights(_lines(_in_panels(matrix, vectors * WORDS))))
    sums = matrix.sum(axis=-2, dtype=np.int32) - depth * zeros
    if dtype is hx.i8:
        # The instruction that takes four bytes from a scalar needs the vector's to be unsigned.
        matrix, zeros = matrix.view(np.uint8) ^ 0x80, zeros + 0x80
    panels = k.weights(_lines(_in_panels(matrix, vectors * WORDS, 4)))
    common = int(zeros.max()) if zeros.min() == zeros.max() else k.weights(zeros)
    return Weights(kind, depth, columns, vectors, panels, common, k.weights(sums))


def pack_4bit(k: hx.Builder, values: ArrayLike, scales: ArrayLike) -> Weights:
    """Constant matrices of integers from -8 to 7, with an f16 scale for each 32 rows of each column."""
    (matrix, _), (factors, _) = constant(values, hx.i8, 2), constant(scales, hx.f16, 2)
    *batch, depth, columns = matrix.shape
    if matrix.min() < -8 or matrix.max() > 7:
        raise misuse(f"the weights run from {matrix.min()} to {matrix.max()}, but must be -8..7")
    if depth % BLOCK or factors.shape != (*batch, depth // BLOCK, columns):
        raise misuse(
            f"{[*matrix.shape]} needs a scale for each {BLOCK} whole rows, but has {[*factors.shape]}"
        )
    vectors = _panel_vectors("4-bit", columns)
    blocks = _in_panels((matrix + 8).view(np.uint8), vectors * WORDS, BLOCK)
    outer = blocks.shape[:-2]
    halves = blocks.reshape(*outer, vectors * WORDS, 4, 2, 4)
    nibbles = np.swapaxes(halves[..., 0, :] | halves[..., 1, :] << 4, -2, -3).reshape(*outer, -1)
    # A widening multiply parts the even lanes from the odd ones.
    pairs = np.swapaxes(_in_panels(factors, vectors * WORDS).reshape(*outer, -1, 2, WORDS), -1, -2)
    lines = np.concatenate([nibbles, np.ascontiguousarray(pairs).reshape(*outer, -1).view(np.uint8)], axis=-1)
    return Weights("4-bit", depth, columns, vectors, k.weights(lines))


def pack_tensor(
    k: hx.Builder, b: hx.Tensor, is_transposed: bool, precision: hx.DType | None = None
) -> Weights:
    """Pack floats on the DSP. For the matrix unit, they may be rounded to the `precision` f16."""
    if not b.dtype.is_float:
        raise misuse(f"{b!r}, must be f32 or f16", "Pack constant bytes with ops.pack_weights.")
    require_adjacent(b)
    order = slice(None, None, -1 if is_transposed else 1)
    (depth, columns), (most_depth, most_columns) = b.shape[-2:][order], b.max_shape[-2:][order]
    if precision not in (None, b.dtype) and not (precision is hx.f16 and k.target.hmx):
        raise misuse(f"{b!r}, cannot be multiplied in {precision}", "With --hmx, f32 may be rounded to f16.")
    if hx.f16 in (b.dtype, precision) and tiles.can_take(k, Geometry(hx.f16, most_depth)):
        return Weights(KIND, depth, columns, 1, tiles.pack_right(k, b, is_transposed))
    vectors = _panel_vectors(b.dtype.name, most_columns)
    width = vectors * WORDS
    counts, most = (
        [*b.shape[:-2], ceil_div(columns, width)],
        [*b.max_shape[:-2], ceil_div(most_columns, width)],
    )
    panels = common_scratch(k, b.dtype, (*counts, depth, width))
    if is_transposed:
        for job in jobs(k, math.prod(counts), math.prod(most)):
            *batch, panel = unravel(job.number, counts, most)
            count, target = hx.clip(columns - panel * width, 1, width), panels.at(*batch, panel)
            source = b.at(*batch).part(panel * width, count)
            prefetch(k, source, 0, min(b.dtype.lanes, most_columns), 0, depth)
            transpose(k, target.part(0, count, axis=1), source)
    else:
        counts, most = [*counts, ceil_div(depth, _COPIED_LINES)], [*most, ceil_div(most_depth, _COPIED_LINES)]
        for job in jobs(k, math.prod(counts), math.prod(most)):
            *batch, panel, part = unravel(job.following, counts, most)
            prefetch(k, b.at(*batch), part * _COPIED_LINES, _COPIED_LINES, panel * width, width)
            *batch, panel, part = unravel(job.number, counts, most)
            for line in k.range(
                part * _COPIED_LINES, hx.minimum((part + 1) * _COPIED_LINES, depth), peel=False
            ):
                for t in range(0, width, b.dtype.lanes):
                    panels.vector[(*batch, panel, line, t)] = b.window(*batch, line, panel * width + t)
    return Weights(b.dtype.name, depth, columns, vectors, panels)
