"""Operators on shapes, and those that move elements in a regular pattern."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from hvxdsl.graph import sizes
from hvxdsl.graph.graph import Graph, known
from hvxdsl.graph.nodes import FLOAT, INT, Array, UnsupportedError
from hvxdsl.graph.operators.table import operator
from hvxdsl.graph.sizes import UNBOUNDED, Size, at_most, product, spell
from hvxdsl.graph.views import View

Integers = View | Sequence[int] | None


def axes_of(x: View, axes: Integers) -> list[int]:
    found = [x.axis(axis) for axis in known(axes, "axes").reshape(-1).tolist()]
    if len(set(found)) < len(found):
        raise UnsupportedError("names an axis twice")
    return found


def _shape(g: Graph, x: View, least: int = 1) -> tuple[Size, ...]:
    shape = tuple(g.sizes(x, least))
    for size in shape:
        g.require_at_least(size, 0, f"has the negative size {size}")
    return shape


@operator("Shape", lazy=True)
def shape_of(g: Graph, x: View, start: int = 0, end: int | None = None) -> View:
    return g.constant(np.array(x.shape[start:end], object))


operator("Size", lazy=True)(lambda g, x: g.constant(x.count))


@operator("ConstantOfShape", lazy=True)
def constant_of_shape(g: Graph, shape: View, value: Array | None = None) -> View:
    return (
        g.full(_shape(g, shape), 0) if value is None else g.full(_shape(g, shape), value.item(), value.dtype)
    )


@operator("Expand", lazy=True)
def expand(g: Graph, x: View, shape: View) -> View:
    return x.broadcast(g.common_shape(x.shape, _shape(g, shape)))


@operator("Reshape", lazy=True)
def reshape(g: Graph, x: View, shape: View, allowzero: int = 0) -> View:
    wanted = [
        x.shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(g.sizes(shape, 1))
    ]
    if -1 in wanted:
        wanted[wanted.index(-1)] = x.count // product(size for size in wanted if size != -1)
    for size in wanted:
        g.require_at_least(size, 0, f"cannot reshape to {spell(wanted)}")
    return g.reshape(x, wanted)


@operator("Flatten", lazy=True)
def flatten(g: Graph, x: View, axis: int = 1) -> View:
    return g.reshape(x, (product(x.shape[:axis]), product(x.shape[axis:])))


@operator("Squeeze", lazy=True)
def squeeze(g: Graph, x: View, axes: Integers = None) -> View:
    if axes is None:
        for size in x.shape:
            if not isinstance(size, int):
                g.require_at_least(size, 2, "has no axes, so its rank would depend on a size of 1")
        return x.squeezed()
    dropped = axes_of(x, axes)
    for axis in dropped:
        g.agree(x.shape[axis], 1, f"cannot squeeze axis {axis} of {spell(x.shape)}")
    return x.pick(axis for axis in range(x.rank) if axis not in dropped)


@operator("Unsqueeze", lazy=True)
def unsqueeze(g: Graph, x: View, axes: Integers) -> View:
    rank = x.rank + known(axes, "axes").size
    added = axes_of(x.with_rank(rank), axes)
    return x.placed([axis for axis in range(rank) if axis not in added], rank)


@operator("Transpose", lazy=True)
def transpose(g: Graph, x: View, perm: Sequence[int] | None = None) -> View:
    if perm is not None and len(perm) != x.rank:
        raise UnsupportedError(f"cannot permute {spell(x.shape)} by {perm}")
    return x.pick(reversed(range(x.rank)) if perm is None else axes_of(x, perm))


@operator("DepthToSpace", lazy=True, mode=("DCR", "CRD"))
def depth_to_space(g: Graph, x: View, blocksize: int, mode: str = "DCR") -> View:
    batch, channels, height, width = _image_shape(x, blocksize)
    block, depth = (blocksize, blocksize), channels // blocksize**2
    split, order = (
        ((*block, depth), (0, 3, 4, 1, 5, 2)) if mode == "DCR" else ((depth, *block), (0, 1, 4, 2, 5, 3))
    )
    pixels = g.reshape(x, (batch, *split, height, width)).pick(order).moved(1, -1)
    return g.reshape(pixels, (batch, height * blocksize, width * blocksize, depth)).moved(-1, 1)


@operator("SpaceToDepth", lazy=True, mode=("DCR", "CRD"))
def space_to_depth(g: Graph, x: View, blocksize: int, mode: str = "DCR") -> View:
    batch, channels, height, width = _image_shape(x, blocksize)
    height, width = height // blocksize, width // blocksize
    order = (0, 2, 4, 3, 5, 1) if mode == "DCR" else (0, 2, 4, 1, 3, 5)
    blocks = g.reshape(x, (batch, channels, height, blocksize, width, blocksize)).pick(order)
    return g.reshape(blocks, (batch, height, width, channels * blocksize**2)).moved(-1, 1)


def _image_shape(x: View, blocksize: int) -> tuple[Size, ...]:
    if x.rank != 4 or blocksize < 1:
        raise UnsupportedError(f"cannot cut {spell(x.shape)} into blocks of {blocksize}")
    return x.shape


@operator("Concat", lazy=True)
def concat(g: Graph, *parts: View, axis: int) -> View:
    return g.concat(parts, parts[0].axis(axis))


@operator("Split", lazy=True, num_outputs=())
def split(g: Graph, x: View, split: Integers = None, *, axis: int = 0, outputs: int) -> list[View]:
    axis = x.axis(axis)
    size, problem = x.shape[axis], f"cannot split axis {axis} of {spell(x.shape)} so"
    if split is None:
        each = sizes.ceil_divide(size, outputs)
        counts = [*[each] * (outputs - 1), size - each * (outputs - 1)]
    else:
        counts = g.sizes(split) if isinstance(split, View) else [*split]
    starts = [0, *itertools.accumulate(counts)]
    g.agree(starts[-1], size, problem)
    for count in counts:
        g.require_at_least(count, 0, problem)
    return [x.slice(axis, start, count) for start, count in zip(starts, counts, strict=False)]


def _position(g: Graph, index: View, size: Size, low: int) -> Size:
    """An index, which counts from the end if it is negative, clamped to the `size + 1` places from `low`."""
    position = index.uniform
    if isinstance(position, int) and abs(position) >= UNBOUNDED:
        return size + low if position > 0 else low
    if position is None or not (at_most(0, position) or at_most(position, -1)):
        index = g.cast(index, INT)
        (shifted,) = g.sizes(g.clip(g.where(index < 0, index + size, index), low, size + low) - low)
        return sizes.minimum(shifted, size) + low
    position = position if at_most(0, position) else position + size
    return sizes.minimum(sizes.maximum(position, low), size + low)


@operator("Slice", lazy=True)
def slice_(
    g: Graph, x: View, starts: View, ends: View, axes: View | None = None, steps: View | None = None
) -> View:
    chosen = range(sizes.most(starts.count)) if axes is None else axes_of(x, axes)
    strides = [1] * len(chosen) if steps is None else known(steps, "steps").tolist()
    for at, (axis, step) in enumerate(zip(chosen, strides, strict=True)):
        size, low = x.shape[axis], -(step < 0)
        first, last = (_position(g, each.at(0, at), size, low) for each in (starts, ends))
        if step < 0:
            first = sizes.minimum(sizes.maximum(first, 0), size - 1)
        step = max(min(step, UNBOUNDED), -UNBOUNDED)
        count = sizes.ceil_divide(sizes.maximum(last - first if step > 0 else first - last, 0), abs(step))
        x = x.slice(axis, first, count, step)
    return x


@operator("Tile", lazy=True)
def tile(g: Graph, x: View, repeats: View) -> View:
    pairs = list(zip(_shape(g, repeats), x.shape, strict=True))
    repeated = x.placed(range(1, 2 * x.rank, 2), 2 * x.rank).broadcast(tuple(itertools.chain(*pairs)))
    return g.reshape(repeated, [count * size for count, size in pairs])


@operator("Range", lazy=True, stash_type=[1])
def range_(g: Graph, start: View, limit: View, delta: View) -> View:
    start, limit, delta = (each.pick(()) for each in (start, limit, delta))
    g.require(g.apply("not", g.apply("equal", delta, 0)), "has a step of 0")
    if start.is_float:
        count = g.cast(g.apply("ceil", (limit - start) / delta), INT)
    else:
        span, step = (g.cast(g.where(delta < 0, -each, each), INT) for each in (limit - start, delta))
        count = (g.apply("maximum", span, 0) + (step - 1)) / step
    (size,) = g.sizes(g.apply("maximum", count, 0))
    return g.cast(g.cast(g.iota(size), FLOAT if start.is_float else start.dtype) * delta + start, start.dtype)


@operator("Pad", mode=["constant", "reflect", "edge", "wrap"])
def pad(
    g: Graph, x: View, pads: View, value: View | None = None, axes: View | None = None, mode: str = "constant"
) -> View:
    chosen, amounts = range(x.rank) if axes is None else axes_of(x, axes), g.sizes(pads)
    fill: Any = 0 if value is None or value.count == 0 else value
    for axis, before, after in zip(chosen, amounts[: len(chosen)], amounts[len(chosen) :], strict=True):
        if mode == "constant" and not at_most(-x.shape[axis], sizes.minimum(before, after)):
            # What one end crops may be the other's padding.
            x = g.pad(x, axis, sizes.maximum(before, 0), sizes.maximum(after, 0), fill)
            before, after = sizes.minimum(before, 0), sizes.minimum(after, 0)
        head, tail = sizes.maximum(-before, 0), sizes.maximum(-after, 0)
        size, before, after = x.shape[axis] - head - tail, sizes.maximum(before, 0), sizes.maximum(after, 0)
        g.require_at_least(size, 0, "crops more than there is")
        x = x.slice(axis, head, size)
        if (before, after) != (0, 0):
            x = (
                g.pad(x, axis, before, after, fill)
                if mode == "constant"
                else _extend(g, x, axis, before, after, mode)
            )
    return x


def _extend(g: Graph, x: View, axis: int, before: Size, after: Size, mode: str) -> View:
    size = x.shape[axis]
    g.require_at_least(size, 1, "has nothing to repeat")
    ends = []
    for first, count in ((-before, before), (size, after)):
        index = g.iota(count) + first
        if mode == "wrap":
            index = g.apply("modulo", index, size)
        elif mode == "reflect":
            phase = g.apply("modulo", index, sizes.maximum(2 * size - 2, 1))
            index = g.apply("minimum", phase, 2 * size - 2 - phase)
        ends.append(g.take(x, axis, g.clip(index, 0, size - 1)))
    return g.concat([ends[0], x, ends[1]], axis)


@operator("Trilu")
def trilu(g: Graph, x: View, k: View | None = None, upper: int = 1) -> View:
    rows, columns = g.iota(x.shape[-2]).pick([0, None]), g.iota(x.shape[-1])
    diagonal = rows if k is None else rows + g.clip(k.pick(()), -x.shape[-2], x.shape[-1])
    return g.where(columns >= diagonal if upper else columns <= diagonal, x, 0)
