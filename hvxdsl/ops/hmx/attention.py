"""Attention on the matrix unit. The scores stay in their tiles from one product to the next."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import hvxdsl as hx
from hvxdsl.ops import elements
from hvxdsl.ops.hmx.geometry import DEFAULT_VTCM, SIDE, TILE_BYTES, VECTORS
from hvxdsl.ops.hmx.matrices import batch_of
from hvxdsl.ops.hmx.overflow import watching
from hvxdsl.ops.hmx.packing import has_unit, pack_right
from hvxdsl.ops.hmx.sweeps import store
from hvxdsl.ops.sharing import jobs, maybe_range, prefetch
from hvxdsl.ops.views import Size, broadcast_strides, ceil_div, round_up, unravel

_MOST_TALL = 6
# The best key weighs e to this power, since a weight under f16's least normal number is taken for 0.
_HEADROOM = 5.0
# The score of a key that is masked out, and the lower one of those that only fill the last tile.
_MASKED, _ABSENT = -60000.0, -65504.0


def tallest(keys: int, depth: int, features: int, vtcm: int) -> int:
    """The rows of tiles of queries that a thread can take in so many bytes, beside the keys and values."""
    across, deep, wide = ceil_div(keys, SIDE), ceil_div(depth, SIDE), round_up(features, 2 * SIDE) // SIDE + 1
    spare = vtcm // TILE_BYTES - 1 - across * (deep + wide)
    return int(min(max(spare, 0) // (across + deep + wide), _MOST_TALL))


def can_attend(k: hx.Builder, key: hx.Tensor, value: hx.Tensor) -> bool:
    return (
        has_unit(k)
        and tallest(key.max_shape[-2], key.max_shape[-1], value.max_shape[-1], DEFAULT_VTCM // k.threads) > 0
    )


def attend(
    k: hx.Builder,
    y: hx.Tensor,
    query: hx.Tensor,
    key: hx.Tensor,
    value: hx.Tensor,
    scale: hx.Scalar | float,
    mask: hx.Tensor | None,
    causal: bool,
    vtcm: int = DEFAULT_VTCM,
) -> None:
    (*batches, queries, _), (*most_batches, most_queries, _), keys = y.shape, y.max_shape, key.shape[-2]
    tall = tallest(key.max_shape[-2], key.max_shape[-1], value.max_shape[-1], vtcm // k.threads)
    # There should be a few jobs for each thread.
    tall = max(min(tall, ceil_div(most_queries, SIDE) * math.prod(most_batches) // (2 * k.threads)), 1)
    height = min(tall, ceil_div(most_queries, SIDE)) * SIDE
    packed = pack_right(k, key, True), pack_right(k, value, False)
    counts, most = [*batches, ceil_div(queries, height)], [*most_batches, ceil_div(most_queries, height)]
    for job in jobs(k, math.prod(counts), math.prod(most)):
        *batch, number = unravel(job.number, counts, most)
        top, rows = number * height, hx.clip(queries - number * height, 1, height)
        block = _Block(k, rows, height // SIDE, key, value)
        own_query, own_mask = batch_of(query, y, batch).part(top, rows), None
        if query.memory != "vtcm":
            prefetch(k, own_query, 0, rows, 0, own_query.shape[1])
        if mask is not None:
            shape, bounds = (*y.shape[:-1], keys), (*y.max_shape[:-1], key.max_shape[-2])
            own_mask = (
                mask.view(shape, strides=broadcast_strides(mask, shape, bounds)).at(*batch).part(top, rows)
            )
            prefetch(k, own_mask, 0, rows, 0, keys)
        with k.when((number == 0) | job.is_first):
            block.fetch(*(batch_of(each, y, batch, 3) for each in packed))
        block.score(own_query, scale)
        block.weigh(own_mask, top + (keys - queries) if causal else None)
        block.finish(batch_of(y, y, batch).part(top, rows))


class _Block:
    """Some queries of one head. A last column of ones beside the values adds up each row's weights."""

    def __init__(self, k: hx.Builder, rows: Size, tall: int, key: hx.Tensor, value: hx.Tensor) -> None:
        self._k, self._rows, (self._count, self._depth) = k, rows, key.shape[-2:]
        across, deep = (ceil_div(each, SIDE) for each in key.max_shape[-2:])
        wide, own = round_up(value.max_shape[-1], 2 * SIDE) // SIDE + 1, k.in_parallel
        self._queries, self._keys, self._scores, self._values, self._results = (
            k.tiles(hx.f16, shape, per_thread=own)
            for shape in ((tall, deep), (across, deep), (tall, across), (wide, across), (tall, wide))
        )
        self._table = k.scratch(hx.u32, (1, 2 * SIDE), per_thread=own, memory="vtcm")
        # It keeps the results near the values, whether one key has all the weight or all have the same.
        self._shrink = 2.0 ** -math.ceil(math.log2(math.exp(_HEADROOM) * math.sqrt(key.max_shape[-2])))
        self._tall, self._across, self._deep, self._wide = (
            hx.maximum(ceil_div(each, SIDE), 1) for each in (rows, *key.shape[-2:], value.shape[-1])
        )

    def fetch(self, keys: hx.Tensor, values: hx.Tensor) -> None:
        k = self._k
        for tiles, panels, deep in ((self._keys, keys, self._deep), (self._values, values, self._across)):
            shape = panels.shape[0], deep * SIDE**2
            k.copy(*(each.view(shape, strides=(each.strides[0], 1)) for each in (tiles, panels)))
        for at in k.range(self._across * VECTORS, peel=False):
            self._values.vector[self._wide, at // VECTORS, at % VECTORS, 0] = k.splat(hx.f16, 1.0)
        for first, word in ((0, int(np.float16(self._shrink).view(np.uint16))), (SIDE, 0)):
            self._table.vector[0, first] = k.splat(hx.u32, word)

    def _pair(self, number: Size) -> list[Size]:
        """An odd last row is done twice."""
        return [2 * number, hx.minimum(2 * number + 1, self._rows - 1)]

    def _pairs(self) -> Any:
        return self._k.range(ceil_div(self._rows, 2), peel=False)

    def score(self, query: hx.Tensor, scale: hx.Scalar | float) -> None:
        k = self._k
        with watching(k) as watch:
            for tile in maybe_range(k, self._deep):
                for pair in self._pairs():
                    rows = (
                        elements.load(k, query.at(row), tile * SIDE, SIDE, SIDE)[0]
                        for row in self._pair(pair)
                    )
                    for row in self._pair(pair):
                        watch(query.window(row, tile * SIDE))
                    halves = hx.narrow(hx.Pair(*(each * scale for each in rows)), hx.f16, saturate=False)
                    self._queries.vector[pair // VECTORS, tile, pair % VECTORS, 0] = watch(halves)
        k.wait()
        k.multiply_tiles(
            _corner(self._scores, self._tall, self._across),
            _corner(self._queries, self._tall, self._deep),
            _corner(self._keys, self._across, self._deep),
        )

    def weigh(self, mask: hx.Tensor | None, diagonal: Size | None) -> None:
        k, is_plain = self._k, mask is None and diagonal is None
        with watching(k) as watch:
            for pair in self._pairs():
                scores = self._scores.at(pair // VECTORS)
                vector, last, peak = pair % VECTORS, self._across - 1, k.var(hx.f16, _ABSENT)
                for tile in [] if is_plain else k.range(self._across, peel=False):
                    rows = zip(self._pair(pair), hx.widen(watch(scores.vector[tile, vector, 0])), strict=True)
                    masked = (self._masked(*each, tile * SIDE, mask, diagonal) for each in rows)
                    scores.vector[tile, vector, 0] = hx.narrow(hx.Pair(*masked), hx.f16)
                is_key = k.valid(2 * SIDE * last, 2 * self._count)
                scores.vector[last, vector, 0] = hx.where(is_key, scores.vector[last, vector, 0], _ABSENT)
                for tile in k.range(self._across, peel=False):
                    peak.set(hx.maximum(peak, scores.vector[tile, vector, 0]))
                highest = peak.get()
                for lanes in (2, 4, 8, 16, 32):
                    highest = hx.maximum(highest, hx.rotate_lanes(highest, lanes))
                # A difference in f16 would keep the error of its larger operand.
                offset = _HEADROOM - hx.widen(watch(highest))
                for tile in k.range(self._across, peel=False):
                    power = hx.narrow(
                        hx.widen(scores.vector[tile, vector, 0]) + offset, hx.f16, saturate=False
                    )
                    scores.vector[tile, vector, 0] = hx.math.exp_f16(power)

    def _masked(
        self, row: Size, score: hx.Vector, first: Size, mask: hx.Tensor | None, diagonal: Size | None
    ) -> hx.Vector:
        k = self._k
        if mask is not None:
            bias = elements.load(k, mask.at(row), first, SIDE, SIDE)[0]
            score = hx.where(bias > _MASKED, hx.maximum(score + bias, _MASKED), _MASKED)
        return score if diagonal is None else hx.where(k.valid(first, diagonal + row + 1), score, _MASKED)

    def finish(self, y: hx.Tensor) -> None:
        k, results, lanes = self._k, self._results, hx.f16.lanes
        k.multiply_tiles(
            _corner(results, self._tall, self._wide + 1),
            _corner(self._scores, self._tall, self._across),
            _corner(self._values, self._wide + 1, self._across),
            self._table,
        )
        with watching(k) as watch:
            for group in maybe_range(k, ceil_div(y.shape[1], lanes)):
                some = y.part(group * lanes, hx.minimum(y.shape[1] - group * lanes, lanes), 1)
                for pair in self._pairs():
                    tiles = (2 * group, hx.minimum(2 * group + 1, self._wide), self._wide)
                    *sums, total = (
                        hx.widen(watch(results.vector[pair // VECTORS, each, pair % VECTORS, 0]))
                        for each in tiles
                    )
                    inverse = hx.math.reciprocal(total)
                    for row, *values in zip(
                        self._pair(pair), *(each * inverse for each in sums), strict=True
                    ):
                        store(k, some.at(row), values, lanes, watch)


def _corner(tiles: hx.Tensor, rows: Size, columns: Size) -> hx.Tensor:
    return tiles.part(0, rows).part(0, columns, axis=1)
