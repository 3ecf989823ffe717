"""Convolution of each channel by itself, with channels in the lanes and the taps in registers."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence

import hvxdsl as hx
from hvxdsl.ops import elements
from hvxdsl.ops.elements import WORDS, Function, Operand
from hvxdsl.ops.filters import Axis
from hvxdsl.ops.sharing import jobs, maybe_range, prefetch
from hvxdsl.ops.views import Frame, Size, ceil_div, is_known, unravel

_PIXELS = 64


def depthwise(
    k: hx.Builder,
    y: hx.Tensor,
    x: hx.Tensor,
    weights: hx.Tensor,
    axes: Sequence[Axis],
    origin: Sequence[Size],
    epilogue: Function,
    operands: Sequence[Operand],
) -> None:
    """A job is a part of one output row. 16-bit inputs give 32-bit sums."""
    (down, across), lanes = axes, x.dtype.lanes
    (_, height, width, _), channels, pixel = x.shape, weights.shape[-1], x.strides[2]
    frame = Frame(y.shape, y.max_shape, (y, *operands))
    frame.groups = [[axis] for axis in range(4)]
    target, *others = (frame.view(each) if isinstance(each, hx.Tensor) else each for each in (y, *operands))
    assert isinstance(target, hx.Tensor)
    pixels = min(y.max_shape[2], _PIXELS)
    is_cut = pixels < y.max_shape[2]
    counts, most = (
        [each[0], ceil_div(each[2], pixels) if is_cut else 1, each[1]] for each in (y.shape, y.max_shape)
    )

    def top(row: Size, tap: int) -> Size:
        return origin[0] + row * down.stride + tap * down.dilation

    def fetch(place: Sequence[Size], taps: range, channel: Size, count: int) -> None:
        batch, part, row = place
        for tap in taps:
            line = x.at(batch, hx.clip(top(row, tap), 0, height - 1))
            first = hx.maximum(origin[1] + part * pixels * across.stride, 0)
            prefetch(
                k, line, first, min(pixels * across.stride + across.reach, x.max_shape[2]), channel, count
            )
        for each in elements.tensors_in(others):
            if not all(is_known(stride, 0) for stride in each.strides[:3]):
                prefetch(k, each.at(batch, row), part * pixels, pixels, channel, count)

    for job in jobs(k, math.prod(counts), math.prod(most)):
        place, following = (unravel(number, counts, most) for number in job[:2])
        batch, part, row = place
        with k.when(job.is_first):
            fetch(place, range(down.taps), 0, channels)
        for vector in maybe_range(k, ceil_div(channels, lanes)):
            channel = vector * lanes
            fetch(following, range(down.taps)[-down.stride :], channel, lanes)
            # Seen as one row, a line of the image gives zeros to the taps that leave it at either side.
            span = (width - 1) * pixel + (
                lanes if channels % lanes == 0 else hx.minimum(channels - channel, lanes)
            )
            taps = []
            for i in range(down.taps):
                line = x.at(batch, hx.clip(top(row, i), 0, height - 1), 0).view((span,), offset=channel)
                is_inside = (top(row, i) >= 0) & (top(row, i) < height)
                for j in range(across.taps):
                    weight = hx.where(is_inside, weights.padded().vector[i, j, channel], 0)
                    taps.append((line, origin[1] + j * across.dilation, weight))
            for offset in k.range(hx.minimum(y.shape[2] - part * pixels, pixels)):
                column = part * pixels + offset
                factors = [
                    (line.window((column * across.stride + shift) * pixel), weight)
                    for line, shift, weight in taps
                ]
                multiply = operator.mul if lanes == WORDS else hx.widening_multiply
                total = functools.reduce(operator.add, (multiply(*each) for each in factors))
                totals = [total] if lanes == WORDS else hx.interleave(*total)
                rows = [
                    each.at(batch, row, column) if isinstance(each, hx.Tensor) else each for each in others
                ]
                loaded = [elements.load(k, each, channel, lanes, WORDS) for each in rows]
                values = [epilogue(*each) for each in zip(totals, *loaded, strict=True)]
                elements.store(k, target.at(batch, row, column), channel, values, WORDS, channels)
