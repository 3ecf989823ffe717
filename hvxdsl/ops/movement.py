"""Copies between any two layouts, and gathers."""

from __future__ import annotations

from collections.abc import Sequence

import hvxdsl as hx
from hvxdsl.ops import rowwise
from hvxdsl.ops.elements import Operand, identity
from hvxdsl.ops.scalars import address, each_index, map_scalars
from hvxdsl.ops.transpose import transpose
from hvxdsl.ops.views import Size, broadcast_strides, is_known, rearranged

# The vector unit transposes a whole tile in the time that the scalar unit takes to copy this many elements.
_WORTH_A_TILE = 64


def _has_rows(x: hx.Tensor) -> bool:
    return is_known(x.shape[-1], 1) or is_known(x.strides[-1], 1) or is_known(x.strides[-1], 0)


def copy(k: hx.Builder, y: hx.Tensor, x: Operand) -> None:
    """`y = x`, with any strides and broadcasting. Types of different widths convert if rows are adjacent."""
    if _has_rows(y) and (not isinstance(x, hx.Tensor) or _has_rows(x)):
        rowwise.map(k, y, identity, x)
        return
    lanes, last = y.dtype.lanes, len(y.shape) - 1
    if isinstance(x, hx.Tensor) and is_known(y.strides[-1], 1):
        x = x.view(y.shape, strides=broadcast_strides(x, y.shape, y.max_shape))
        across = next((axis for axis in range(last) if is_known(x.strides[axis], 1)), None)
        if (
            across is not None
            and min(y.max_shape[across], lanes) * min(y.max_shape[last], lanes) >= _WORTH_A_TILE
        ):
            others = [axis for axis in range(last) if axis != across]
            targets, sources = rearranged(y, [*others, across, last]), rearranged(x, [*others, last, across])
            for index in each_index(k, targets.shape[:-2], targets.max_shape[:-2], work=0):
                transpose(k, targets.at(*index), sources.at(*index))
            return
    map_scalars(k, y, identity, x)


def iota(k: hx.Builder, y: hx.Tensor) -> None:
    for first in k.range(0, y.shape[0], y.dtype.lanes):
        y.put(first, value=k.lane_index(y.dtype) + first)


def gather(
    k: hx.Builder,
    y: hx.Tensor,
    memory: hx.Tensor,
    start: Size,
    strides: Sequence[Size],
    offsets: hx.Tensor,
    unit: int,
) -> None:
    """`y[i] = memory[start + strides . i + unit * offsets[i]]`. The caller keeps that inside the memory."""
    if not (is_known(strides[-1], 1) and is_known(offsets.strides[-1], 0)):
        for index in each_index(k, y.shape, y.max_shape):
            y[tuple(index)] = memory[start + address(index, strides) + offsets[tuple(index)] * unit]
        return
    for index in each_index(k, y.shape[:-1], y.max_shape[:-1], y.max_shape[-1] // y.dtype.lanes + 1):
        first = start + address(index, strides[:-1]) + offsets[(*index, 0)] * unit
        row = memory.view(y.shape[-1:], offset=first)
        for column in k.range(0, y.shape[-1], y.dtype.lanes):
            y.put(*index, column, value=row.window(column))
