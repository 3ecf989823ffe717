"""Operators on the scalar unit. They take any strides, and their floats are IEEE."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import hvxdsl as hx
from hvxdsl.ops.views import Size, broadcast_strides, is_known

# Fewer elements than this are not worth waking the other threads for.
_WORTH_SHARING = 1024
_ENOUGH_SHARES = 32


def each_index(
    k: hx.Builder, shape: Sequence[Size], bounds: Sequence[int], work: int = 1
) -> Iterator[list[Size]]:
    """Nested loops over a shape. The threads share them if `work` for each index makes that worth while."""
    axes = [axis for axis, size in enumerate(shape) if not is_known(size, 1)]
    shared = None
    if axes and math.prod(bounds) * work >= _WORTH_SHARING and not k.in_parallel:
        shared = max(axes, key=lambda axis: min(bounds[axis], _ENOUGH_SHARES))
        axes.sort(key=lambda axis: axis != shared)

    def nest(index: list[Size], left: list[int]) -> Iterator[list[Size]]:
        if not left:
            yield index
            return
        axis = left[0]
        for at in (k.parallel if axis == shared else k.range)(shape[axis], peel=False):
            yield from nest([*index[:axis], at, *index[axis + 1 :]], left[1:])

    yield from nest([0] * len(shape), axes)


def address(index: Sequence[Size], strides: Sequence[Size]) -> Size:
    return sum(at * step for at, step in zip(index, strides, strict=True))


def _with(index: Sequence[Size], axis: int, at: Size) -> tuple[Size, ...]:
    return (*index[:axis], at, *index[axis + 1 :])


def _lines(k: hx.Builder, x: hx.Tensor, axis: int) -> Iterator[list[Size]]:
    """The first index of each line along an axis."""
    yield from each_index(k, _with(x.shape, axis, 1), _with(x.max_shape, axis, 1), x.max_shape[axis])


def map_scalars(k: hx.Builder, y: hx.Tensor, function: Callable[..., Any], *operands: Any) -> None:
    """`y = function(*operands)`, an element at a time."""
    views = [
        each.view(y.shape, strides=broadcast_strides(each, y.shape, y.max_shape))
        if isinstance(each, hx.Tensor)
        else each
        for each in operands
    ]
    for index in each_index(k, y.shape, y.max_shape):
        y[tuple(index)] = function(
            *(each[tuple(index)] if isinstance(each, hx.Tensor) else each for each in views)
        )


def running_sum(k: hx.Builder, y: hx.Tensor, x: hx.Tensor, axis: int) -> None:
    for index in _lines(k, x, axis):
        total = k.var(x.dtype, 0, scalar=True)
        for at in k.range(x.shape[axis]):
            total += x[_with(index, axis, at)]
            y[_with(index, axis, at)] = total.get()


def exact_sum(k: hx.Builder, y: hx.Tensor, x: hx.Tensor, axis: int, mean: bool = False) -> None:
    """The sum or mean along an axis, which `y` has with size 1."""
    count = x.shape[axis]
    for index in _lines(k, x, axis):
        total = k.var(x.dtype, 0, scalar=True)
        for at in k.range(count):
            total += x[_with(index, axis, at)]
        y[tuple(index)] = (
            total / (count if is_known(count) else count.astype(hx.f32)) if mean else total.get()
        )


def rank(k: hx.Builder, y: hx.Tensor, x: hx.Tensor, largest: bool = True) -> None:
    """Fill each row of `y` with the indices of the best in that row of `x`. Ties keep their order."""
    last = len(x.shape) - 1

    def beats(a: hx.Scalar, b: hx.Scalar) -> Any:
        return a > b if largest else a < b

    for index in _lines(k, x, last):
        row, ranks = x.at(*index[:-1]), y.at(*index[:-1])
        previous = k.var(hx.i32, -1, scalar=True)
        for place in k.range(y.shape[-1]):
            limit = row[hx.maximum(previous, 0)]
            best, value = k.var(hx.i32, -1, scalar=True), k.var(x.dtype, 0, scalar=True)
            for at in k.range(x.shape[-1]):
                each = row[at]
                is_left = (previous < 0) | beats(limit, each) | ((each == limit) & (at > previous))
                wins = is_left & ((best < 0) | beats(each, value.get()))
                best.set(hx.where(wins, at, best))
                value.set(hx.where(wins, each, value))
            # Only a NaN can leave a row with no winner.
            previous.set(hx.maximum(best, 0))
            ranks[place] = previous.get()


def scatter(
    k: hx.Builder,
    memory: hx.Tensor,
    updates: hx.Tensor,
    strides: Sequence[Size],
    offsets: hx.Tensor,
    unit: int,
    combine: Callable[[hx.Scalar, hx.Scalar], hx.Scalar] | None = None,
) -> None:
    """`memory[strides . i + unit * offsets[i]] = updates[i]` in order, or combined with what is there."""
    for index in each_index(k, updates.shape, updates.max_shape, work=0):
        place, value = address(index, strides) + offsets[tuple(index)] * unit, updates[tuple(index)]
        memory[place] = value if combine is None else combine(memory[place], value)
