"""A norm down each column as a scale and a shift, which the next product's prologue can apply."""

from __future__ import annotations

import hvxdsl as hx
from hvxdsl.ops import elements
from hvxdsl.ops.elements import WORDS
from hvxdsl.ops.hmx.overflow import watching
from hvxdsl.ops.sharing import maybe_range, threads_of
from hvxdsl.ops.streaming import stream
from hvxdsl.ops.views import ceil_div, round_up

_STREAMED_BYTES = 32 << 10


def column_norm(k: hx.Builder, affine: hx.Tensor, x: hx.Tensor, epsilon: float, *, centred: bool) -> None:
    """`x * affine[0] + affine[1]` is then normalised. It reads `x` once, and sums in f32.

    The sums are of distances from the first row, so that a large mean does not cancel the variance.
    """
    (rows, columns), threads, lanes = x.shape, threads_of(k), hx.f16.lanes
    width = round_up(x.max_shape[1], lanes)
    pivots, sums = k.scratch(hx.f32, (width,)), k.scratch(hx.f32, (threads, 2, width), memory="vtcm")
    k.prefetch(x, 0, 0, count=hx.minimum(columns, 0xFFFF // x.dtype.size))
    for first in k.range(0, width, lanes, peel=False):
        for part, pivot in enumerate(elements.load(k, x.at(0), first, lanes, WORDS)):
            pivots.vector[first + part * WORDS] = pivot if centred else 0.0
    for thread in k.parallel(threads, peel=False):
        top, bottom = (ceil_div(rows * each, threads) for each in (thread, thread + 1))
        own, share = sums.at(thread), x.part(top, bottom - top)
        for first in k.range(0, width, WORDS, peel=False):
            own.vector[0, first] = own.vector[1, first] = 0.0
        height = max(_STREAMED_BYTES // (width * x.dtype.size), 8)
        for (block,) in [[share]] if x.memory == "vtcm" else stream(k, [share], rows=height):
            _add(k, own, block, pivots)
    share = hx.math.reciprocal(k.splat(hx.i32, rows).astype(hx.f32))
    for first in k.range(0, columns, WORDS, peel=False):
        mean, square = (
            sum((sums.vector[each, kind, first] for each in range(1, threads)), sums.vector[0, kind, first])
            * share
            for kind in (0, 1)
        )
        scale = hx.math.rsqrt(hx.maximum(square - mean * mean if centred else square, 0.0) + epsilon)
        affine.vector[0, first] = scale
        affine.vector[1, first] = -(mean + pivots.vector[first]) * scale if centred else 0.0


def _add(k: hx.Builder, sums: hx.Tensor, block: hx.Tensor, pivots: hx.Tensor) -> None:
    lanes = hx.f16.lanes
    with watching(k) as watch:
        for group in maybe_range(k, ceil_div(block.shape[1], lanes)):
            places = [group * lanes + each for each in (0, WORDS)]
            totals = [[k.var(hx.f32, 0.0) for _ in range(2)] for _ in places]
            for row in k.range(block.shape[0], peel=False):
                watch(block.window(row, places[0]))
                values = elements.load(k, block.at(row), places[0], lanes, WORDS)
                for (total, squares), value, place in zip(totals, values, places, strict=True):
                    distance = value - pivots.vector[place]
                    total += distance
                    squares += distance * distance
            for place, both in zip(places, totals, strict=True):
                for kind, total in enumerate(both):
                    sums.vector[kind, place] += total
