"""A norm down each column as a scale and a shift, which the next product's prologue can apply."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce

import hvxdsl as hx
from hvxdsl.ops import elements
from hvxdsl.ops.elements import WORDS
from hvxdsl.ops.hmx.overflow import watching
from hvxdsl.ops.sharing import maybe_range
from hvxdsl.ops.streaming import stream
from hvxdsl.ops.views import Size, ceil_div, round_up

_STREAMED_BYTES = 32 << 10


def new_moments(k: hx.Builder, columns: int) -> hx.Tensor:
    """[thread, sums or sums of squares, column], in f32."""
    return k.scratch(hx.f32, (k.threads, 2, round_up(columns, hx.f16.lanes)))


def clear_moments(k: hx.Builder, moments: hx.Tensor) -> None:
    flat = moments.view((math.prod(moments.shape),))
    for first in k.range(0, flat.shape[0], WORDS, peel=False):
        flat.vector[first] = 0.0


@contextmanager
def gathering(
    k: hx.Builder, own: hx.Tensor | None, first: Size
) -> Iterator[Callable[[hx.Vector], hx.Vector]]:
    """A function that adds f16 vectors to a thread's moments, and gives them back.

    A large mean cancels in the variance, but by less than f16's own rounding adds to it.
    """
    if own is None:
        yield elements.identity
        return
    totals = [k.var(hx.f32, hx.Pair(*[k.splat(hx.f32, 0.0)] * 2)) for _ in range(2)]

    def gather(vector: hx.Vector) -> hx.Vector:
        for total, term in zip(totals, (hx.widen(vector), hx.widening_multiply(vector, vector)), strict=True):
            total.set(total + term)
        return vector

    yield gather
    for kind, total in enumerate(totals):
        for half, vector in enumerate(hx.interleave(total.get().lo, total.get().hi)):
            own.vector[kind, first + half * WORDS] += vector


def column_norm(k: hx.Builder, affine: hx.Tensor, x: hx.Tensor, epsilon: float, *, centred: bool) -> None:
    """`x * affine[0] + affine[1]` is then normalised. It reads `x` once, and sums in f32.

    The sums are of distances from the first row, so that a large mean does not cancel the variance.
    """
    (rows, columns), lanes, moments = x.shape, hx.f16.lanes, new_moments(k, x.max_shape[1])
    width = moments.shape[2]
    pivots = k.scratch(hx.f32, (width,))
    k.prefetch(x, 0, 0, count=hx.minimum(columns, 0xFFFF // x.dtype.size))
    clear_moments(k, moments)
    for first in k.range(0, width, lanes, peel=False):
        for part, pivot in enumerate(elements.load(k, x.at(0), first, lanes, WORDS)):
            pivots.vector[first + part * WORDS] = pivot if centred else 0.0
    for thread in k.parallel(k.threads, peel=False):
        top, bottom = (ceil_div(rows * each, k.threads) for each in (thread, thread + 1))
        share, height = x.part(top, bottom - top), max(_STREAMED_BYTES // (width * x.dtype.size), 1)
        for (block,) in [[share]] if x.memory == "vtcm" else stream(k, [share], rows=height):
            _add(k, moments.at(thread), block, pivots)
    affine_of(k, affine, moments, rows, epsilon, centred=centred, pivots=pivots)


def affine_of(
    k: hx.Builder,
    affine: hx.Tensor,
    moments: hx.Tensor,
    rows: hx.Scalar,
    epsilon: float,
    *,
    centred: bool,
    pivots: hx.Tensor | None = None,
) -> None:
    share = hx.math.reciprocal(k.splat(hx.i32, rows).astype(hx.f32))
    for first in k.range(0, affine.shape[1], WORDS, peel=False):
        mean, square = (
            reduce(operator.add, (moments.vector[each, kind, first] for each in range(moments.shape[0])))
            * share
            for kind in (0, 1)
        )
        scale = hx.math.rsqrt(hx.maximum(square - mean * mean if centred else square, 0.0) + epsilon)
        affine.vector[0, first] = scale
        affine.vector[1, first] = (
            -(mean if pivots is None else mean + pivots.vector[first]) * scale if centred else 0.0
        )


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
