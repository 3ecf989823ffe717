"""The tensors of a product, by batch, row and segment."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import hvxdsl as hx
from hvxdsl.ops.product.packing import Weights
from hvxdsl.ops.views import Frame, Size, broadcast_strides, unravel


class Operands:
    """`c[batch, row, column] = epilogue(sum of a[batch, row, segment, i] * w[batch, segment, i, column])`.

    Batches, rows and segments may each have several axes. So a convolution is a product whose `a` is a view
    in which rows overlap, and whose segments are its taps.
    """

    _out: Frame  # Of `c` and the epilogue's operands.

    def __init__(self, k: hx.Builder, c: hx.Tensor, a: hx.Tensor, w: Weights, batch_axes: int) -> None:
        self._k, self._c, self._w, self._batch_axes = k, c, w, batch_axes
        lead = len(c.shape) - 1
        self._rows, self._most_rows = (math.prod(each[batch_axes:lead]) for each in (c.shape, c.max_shape))
        self._segments, self._depth, self._most_depth = a.shape[lead:-1], a.shape[-1], a.max_shape[-1]
        self._left = self._frame([a.view((*a.shape[:lead], 1), strides=(*a.strides[:lead], 0))])
        strides = broadcast_strides(
            a.view(a.shape[:lead], strides=a.strides[:lead]), c.shape[:lead], c.max_shape[:lead]
        )
        steps = [strides[group[-1]] if group else 0 for group in self._left.groups[:-1]]
        self._a = a.view((*self._left.shape[:-1], *a.shape[lead:]), strides=(*steps, *a.strides[lead:]))
        panels = w.panels
        shape, bounds = (
            (*own[:batch_axes], *theirs[-3:])
            for own, theirs in ((c.shape, panels.shape), (c.max_shape, panels.max_shape))
        )
        self._panels = panels.view(
            shape, strides=[*broadcast_strides(panels, shape, bounds)[:-2], *panels.strides[-2:]]
        )

    def _frame(self, tensors: Sequence[object]) -> Frame:
        c = self._c
        frame, last = Frame(c.shape, c.max_shape, tensors), len(c.shape) - 1
        rows = frame.merged(range(self._batch_axes, last)) or [[]]
        frame.groups = [*([axis] for axis in range(self._batch_axes)), *rows, [last]]
        return frame

    def _row_indices(self, frame: Frame, row: Size) -> list[Size]:
        rows = slice(self._batch_axes, -1)
        return unravel(row, frame.shape[rows], frame.bounds[rows])

    def _left_row(self, batch: Sequence[Size], row: Size, segment: Size) -> hx.Tensor:
        return self._a.at(
            *batch, *self._row_indices(self._left, row), *unravel(segment, self._segments, self._segments)
        )

    def _out_row(self, operand: Any, batch: Sequence[Size], row: Size) -> Any:
        if not isinstance(operand, hx.Tensor):
            return operand
        return self._out.view(operand).at(*batch, *self._row_indices(self._out, row))
