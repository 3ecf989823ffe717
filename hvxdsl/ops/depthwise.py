"""Convolution of each channel by itself, with channels in the lanes."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import hvxdsl as hx
from hvxdsl.ops import elements
from hvxdsl.ops.elements import WORDS, Function, Operand
from hvxdsl.ops.filters import Axis
from hvxdsl.ops.sharing import jobs, maybe_range, prefetch
from hvxdsl.ops.views import Frame, Size, ceil_div, is_known, unravel

_PIXELS = 64
# Up to this many taps stay in registers. Beyond it, the sums of a tile of pixels do, and the taps pass them.
_MOST_HELD_TAPS, _TILE_PIXELS = 25, 6
_MOST_UNROLLED_TAPS = 11


class _Place(NamedTuple):
    batch: Size
    left: Size
    row: Size


class _Tap(NamedTuple):
    line: hx.Tensor
    shift: Size  # In pixels.
    weight: hx.Vector


class Depthwise:
    """A job is a part of one output row. 16-bit inputs give 32-bit sums."""

    def __init__(
        self, k: hx.Builder, x: hx.Tensor, weights: hx.Tensor, axes: Sequence[Axis], origin: Sequence[Size]
    ) -> None:
        self._k, self._x, self._weights, self._origin = k, x, weights, origin
        self._down, self._across = axes
        self._lanes, self._channels = x.dtype.lanes, weights.shape[-1]

    def run(self, y: hx.Tensor, epilogue: Function, operands: Sequence[Operand]) -> None:
        k, lanes, taps = self._k, self._lanes, range(self._down.taps)
        frame = Frame(y.shape, y.max_shape, (y, *operands))
        frame.groups = [[axis] for axis in range(4)]
        self._y, self._epilogue = frame.view(y), epilogue
        self._operands = [frame.view(each) if isinstance(each, hx.Tensor) else each for each in operands]
        self._pixels = pixels = min(y.max_shape[2], _PIXELS)
        row = self._row if self._down.taps * self._across.taps <= _MOST_HELD_TAPS else self._row_in_tiles
        is_cut = pixels < y.max_shape[2]
        counts, most = (
            [each[0], ceil_div(each[2], pixels) if is_cut else 1, each[1]] for each in (y.shape, y.max_shape)
        )
        for job in jobs(k, math.prod(counts), math.prod(most)):
            place, following = (
                _Place(batch, part * pixels, top)
                for batch, part, top in (unravel(number, counts, most) for number in job[:2])
            )
            with k.when(job.is_first):
                self._fetch(place, taps, 0, self._channels)
            # A short row is fetched whole, and a long one a vector of channels at a time.
            is_short = self._channels <= 4 * lanes
            if is_short:
                self._fetch(following, taps[-self._down.stride :], 0, self._channels)
            for vector in maybe_range(k, ceil_div(self._channels, lanes)):
                if not is_short:
                    self._fetch(following, taps[-self._down.stride :], vector * lanes, lanes)
                row(place, hx.minimum(y.shape[2] - place.left, pixels), vector * lanes)

    def _input_row(self, place: _Place, tap: Size) -> tuple[hx.Tensor, Any]:
        """The nearest row of the image to the one that a tap reads, and whether it is that one."""
        row, height = (
            self._origin[0] + place.row * self._down.stride + tap * self._down.dilation,
            self._x.shape[1],
        )
        return self._x.at(place.batch, hx.clip(row, 0, height - 1)), (row >= 0) & (row < height)

    def _fetch(self, place: _Place, taps: range, channel: Size, count: int) -> None:
        first = hx.maximum(self._origin[1] + place.left * self._across.stride, 0)
        pixels = min(self._pixels * self._across.stride + self._across.reach, self._x.max_shape[2])
        for tap in taps:
            prefetch(self._k, self._input_row(place, tap)[0], first, pixels, channel, count)
        for each in elements.tensors_in(self._operands):
            if not all(is_known(stride, 0) for stride in each.strides[:3]):
                prefetch(self._k, each.at(place.batch, place.row), place.left, self._pixels, channel, count)

    def _line(self, place: _Place, tap: Size, channel: Size) -> tuple[hx.Tensor, hx.Tensor]:
        """What a row of taps reads, and their weights.

        Seen as one row, a line of the image gives zeros to the taps that leave it at either side.
        """
        x, lanes = self._x, self._lanes
        used = lanes if self._channels % lanes == 0 else hx.minimum(self._channels - channel, lanes)
        line, is_inside = self._input_row(place, tap)
        weights = self._weights.padded().at(hx.where(is_inside, tap, self._down.taps))
        return line.view(((x.shape[2] - 1) * x.strides[2] + used,), offset=channel), weights

    def _row(self, place: _Place, count: Size, channel: Size) -> None:
        taps = [
            _Tap(line, self._origin[1] + j * self._across.dilation, weights.vector[j, channel])
            for line, weights in (self._line(place, i, channel) for i in range(self._down.taps))
            for j in range(self._across.taps)
        ]
        # Only the ends are likely to need masks, and together they fill each other's gaps.
        self._outputs(place, taps, [place.left, place.left + count - 1], channel)
        for offset in self._k.range(1, count - 1):
            self._outputs(place, taps, [place.left + offset], channel)

    def _outputs(self, place: _Place, taps: Sequence[_Tap], columns: Sequence[Size], channel: Size) -> None:
        lanes, results = self._lanes, []
        multiply = operator.mul if lanes == WORDS else hx.widening_multiply
        for column in columns:
            places = [(each, column * self._across.stride + each.shift) for each in taps]
            inside = [
                (each, place) for each, place in places if not (is_known(place) and place < 0)
            ] or places
            total = _sum(
                [
                    multiply(each.line.window(place * self._x.strides[2]), each.weight)
                    for each, place in inside
                ]
            )
            results.append(self._finished(place, column, channel, [total] if lanes == WORDS else [*total]))
        # The two ends may be one pixel, and an operand may be the target.
        for column, values in zip(columns, results, strict=True):
            self._store(place, column, channel, values)

    def _row_in_tiles(self, place: _Place, count: Size, channel: Size) -> None:
        k, across, parts = self._k, self._across, self._lanes // WORDS
        pixels, dtype = min(_TILE_PIXELS // parts, self._pixels), elements.wide_type(self._x.dtype)
        loop = range if across.taps <= _MOST_UNROLLED_TAPS else functools.partial(k.range, peel=False)
        for first in k.range(0, count, pixels, peel=False):
            sums = [[k.var(dtype, 0) for _ in range(parts)] for _ in range(pixels)]
            start = (place.left + first) * across.stride + self._origin[1]
            for i in maybe_range(k, self._down.taps):
                line, weights = self._line(place, i, channel)
                for j in loop(across.taps):
                    weight = weights.vector[j, channel]
                    for pixel, totals in enumerate(sums):
                        at = start + pixel * across.stride + j * across.dilation
                        value = line.window(at * self._x.strides[2])
                        terms = [value * weight] if parts == 1 else hx.widening_multiply(value, weight)
                        for total, term in zip(totals, terms, strict=True):
                            total += term
            for pixel, totals in enumerate(sums):
                with k.when(first + pixel < count):
                    column, values = place.left + first + pixel, [each.get() for each in totals]
                    self._store(place, column, channel, self._finished(place, column, channel, values))

    def _finished(self, place: _Place, column: Size, channel: Size, sums: Sequence[hx.Vector]) -> list[Any]:
        """Two sums hold the even and the odd channels."""
        rows = [
            each.at(place.batch, place.row, column) if isinstance(each, hx.Tensor) else each
            for each in self._operands
        ]
        loaded = [elements.load(self._k, each, channel, self._lanes, WORDS) for each in rows]
        totals = sums if self._lanes == WORDS else hx.interleave(sums[0], sums[1])
        return [self._epilogue(*each) for each in zip(totals, *loaded, strict=True)]

    def _store(self, place: _Place, column: Size, channel: Size, values: Sequence[Any]) -> None:
        target = self._y.at(place.batch, place.row, column)
        elements.store(self._k, target, channel, values, WORDS, self._channels)


def _sum(terms: Sequence[Any]) -> Any:
    """Two chains are half as long as one, so the loop's pipeline is quicker to fill."""
    chains = (functools.reduce(operator.add, each) for each in (terms[0::2], terms[1::2]) if each)
    return functools.reduce(operator.add, chains)
