"""The loops of a product on the matrix unit.

As much of the smaller operand as fits stays in VTCM, and the threads share out the larger. Each brings in a
block of it, takes its turn at the unit, and runs the epilogue. So one multiplies while others move data.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import hvxdsl as hx
from hvxdsl.ops import elements
from hvxdsl.ops.elements import Function, Operand, identity, tensors_in
from hvxdsl.ops.product.operands import Operands
from hvxdsl.ops.product.tiles import PAIRS, SIDE, TILE_BYTES, row_pair, watching
from hvxdsl.ops.sharing import jobs, maybe_range, prefetch, threads_of
from hvxdsl.ops.views import Frame, Size, ceil_div, is_known, round_up, unravel

# In tiles: of the operand that stays, among all threads; and for each thread, of the other and of the result.
RESIDENT, STREAMED, RESULTS = 1024, 128, 64
_FETCH_ELEMENTS = 1024


class _Span(NamedTuple):
    """Consecutive rows, or columns, of tiles."""

    first: Size
    count: Size
    most: int


def _spans(k: hx.Builder, first: Size, stop: Size, step: int, most: int) -> Iterator[_Span]:
    """A loop on the DSP. `stop - first` is never over `most`."""
    if most <= step and is_known(stop - first):
        yield _Span(first, stop - first, most)
        return
    for start in k.range(first, stop, step, peel=False):
        is_even = is_known(first) and is_known(stop) and (stop - first) % step == 0
        yield _Span(start, step if is_even else hx.clip(stop - start, 1, step), step)


def _shares(k: hx.Builder, count: Size, unit: int) -> Iterator[tuple[Size, Size]]:
    """Where each thread's share of a count starts and stops. It starts at a multiple of `unit`."""
    threads, units = threads_of(k), ceil_div(count, unit)
    for thread in k.parallel(threads, peel=False) if threads > 1 else [0]:
        first, stop = (ceil_div(units * each, threads) * unit for each in (thread, thread + 1))
        yield first, hx.minimum(stop, count)


def _even_step(count: int, most: int, unit: int = 1) -> int:
    """The step, a multiple of `unit` and if possible at most `most`, that cuts a count most evenly."""
    units = ceil_div(count, unit)
    step: int = ceil_div(units, ceil_div(units, max(most // unit, 1))) * unit
    return step


class TileProduct(Operands):
    def run(self, epilogue: Function | None, operands: Sequence[Operand]) -> None:
        k = self._k
        elements.require_operands(operands)
        self._epilogue, self._operands = epilogue or identity, operands
        self._out = self._frame([self._c, *operands])
        # The columns of tiles that fill a vector of every tensor in the epilogue.
        self._unit = elements.widest_step([self._c, *operands]) // SIDE
        segments = math.prod(self._segments)
        self._deep, self._most_deep = (
            hx.maximum(ceil_div(segments * each, SIDE), 1) for each in (self._depth, self._most_depth)
        )
        batches, most = self._panels.shape[:-3], self._panels.max_shape[:-3]
        if math.prod(most) >= 2 * threads_of(k):
            for job in jobs(k, math.prod(batches), math.prod(most)):
                self._run_batch(unravel(job.number, batches, most))
        else:
            for number in maybe_range(k, math.prod(batches)):
                self._run_batch(unravel(number, batches, most))

    def _run_batch(self, batch: list[Size]) -> None:
        k, deep, threads = self._k, self._most_deep, threads_of(self._k)
        rows, most_rows = (ceil_div(each, SIDE) for each in (self._rows, self._most_rows))
        columns, most_columns = (ceil_div(each[-1], SIDE) for each in (self._c.shape, self._c.max_shape))
        resident = (RESIDENT // 4 if k.in_parallel else RESIDENT) // deep
        if most_rows >= most_columns:
            wide = _even_step(most_columns, resident, self._unit)
            tall = _even_step(ceil_div(most_rows, threads), min(STREAMED // deep, RESULTS // min(wide, 8)))
            right = k.tiles(hx.f16, (wide, deep), per_thread=k.in_parallel)
            for across in _spans(k, 0, columns, wide, most_columns):
                self._load_right(right, batch, across)
                for first, stop in _shares(k, rows, 1):
                    self._stream_rows(batch, first, stop, tall, ceil_div(most_rows, threads), right, across)
            return
        tall = _even_step(most_rows, resident)
        share = round_up(ceil_div(most_columns, threads), self._unit)
        wide = _even_step(share, min(STREAMED // deep, RESULTS // min(tall, 8)), self._unit)
        left = self._left_tiles(tall)
        for down in _spans(k, 0, rows, tall, most_rows):
            for first, stop in _shares(k, self._pairs_in(down), 1):
                self._fetch_left(batch, down.first * SIDE + 2 * first, 2 * (stop - first))
                self._pack_left(left, batch, down.first * SIDE, first, stop)
            for first, stop in _shares(k, columns, self._unit):
                right = k.tiles(hx.f16, (wide, deep), per_thread=k.in_parallel)
                for across in _spans(k, first, stop, wide, share):
                    self._load_right(right, batch, across)
                    for part in _spans(k, 0, down.count, _even_step(tall, RESULTS // wide), tall):
                        some = left.part(part.first, part.count)
                        self._multiply(
                            batch, some, right, part._replace(first=down.first + part.first), across
                        )

    def _stream_rows(
        self,
        batch: list[Size],
        first: Size,
        stop: Size,
        tall: int,
        most: int,
        right: hx.Tensor,
        across: _Span,
    ) -> None:
        k, left = self._k, self._left_tiles(tall)
        wide = _even_step(across.most, RESULTS // tall, self._unit)
        self._fetch_left(batch, first * SIDE, hx.minimum(tall, stop - first) * SIDE)
        for down in _spans(k, first, stop, tall, most):
            self._pack_left(left, batch, down.first * SIDE, 0, self._pairs_in(down))
            following = down.first + tall
            self._fetch_left(batch, following * SIDE, hx.minimum(tall, stop - following) * SIDE)
            for part in _spans(k, 0, across.count, wide, across.most):
                some = right.part(part.first, part.count)
                self._multiply(batch, left, some, down, part._replace(first=across.first + part.first))

    def _row_indices(self, frame: Frame, row: Size) -> list[Size]:
        """With no clamp, rows along one axis are stepped through by a pointer."""
        return [row] if len(frame.groups) == self._batch_axes + 2 else super()._row_indices(frame, row)

    def _pairs_in(self, down: _Span) -> Size:
        if is_known(self._rows) and self._rows % SIDE == 0:
            return down.count * PAIRS
        return hx.minimum(down.count * PAIRS, ceil_div(self._rows, 2) - down.first * PAIRS)

    def _two_rows(self, even: Size) -> list[Size]:
        """An odd last row is done twice."""
        is_paired = is_known(self._rows) and self._rows % 2 == 0
        return [even, even + 1 if is_paired else hx.minimum(even + 1, self._rows - 1)]

    @property
    def _together(self) -> int:
        """The tiles of a segment that are packed in one loop."""
        count = ceil_div(self._most_depth, SIDE)
        sizes = (4, 6, 5, 3) if self._a.dtype is hx.f32 else (4, 6)
        return count if count <= 6 else next((each for each in sizes if count % each == 0), 4)

    def _left_tiles(self, tall: int) -> hx.Tensor:
        """With room for the zeros that the last loop may pack past the depth."""
        spare = -ceil_div(self._most_depth, SIDE) % self._together
        return self._k.tiles(hx.f16, (tall, self._most_deep + spare), per_thread=self._k.in_parallel)

    def _pack_left(self, left: hx.Tensor, batch: list[Size], top: Size, first: Size, stop: Size) -> None:
        k, segments, together = self._k, math.prod(self._segments), self._together

        def vectors(pair: Size, segment: Size, column: Size, count: int) -> Any:
            even, odd = (self._left_row(batch, row, segment) for row in self._two_rows(top + 2 * pair))
            return enumerate(row_pair(k, even, odd, column, count))

        with watching(k) as watch:
            if segments == 1 or self._most_depth % SIDE == 0:
                steps = hx.maximum(ceil_div(self._depth, together * SIDE), 1)
                for segment in maybe_range(k, segments):
                    for step in maybe_range(k, steps):
                        start = segment * (self._most_depth // SIDE) + step * together
                        for pair in k.range(first, stop, peel=False):
                            for t, vector in vectors(pair, segment, step * together * SIDE, together):
                                left.vector[pair // PAIRS, start + t, pair % PAIRS, 0] = watch(vector)
                return
            # Segments that end inside a tile are first joined in a line, each over the zeros of the last.
            lanes, depth = hx.f16.lanes, self._most_depth
            line = k.scratch(hx.f16, ((self._most_deep + 1) * lanes,), per_thread=k.in_parallel)
            for pair in k.range(first, stop, peel=False):
                line.vector[(self._most_deep - 1) * lanes] = 0.0
                for segment in k.range(segments, peel=False):
                    for t, vector in vectors(pair, segment, 0, ceil_div(depth, SIDE)):
                        line.unaligned[2 * segment * depth + t * lanes] = vector
                for t in k.range(self._most_deep, peel=False):
                    left.vector[pair // PAIRS, t, pair % PAIRS, 0] = watch(line.vector[t * lanes])

    def _fetch_left(self, batch: list[Size], top: Size, rows: Size) -> None:
        """Rows that are not evenly spaced are fetched with all that lies between them."""
        k, a, axes = self._k, self._a, slice(self._batch_axes, -1)
        rows = hx.minimum(rows, self._rows - top)
        with k.when(rows > 0):
            top = hx.clip(top, 0, self._most_rows - 1)
            start = self._left_row(batch, top, 0)
            if len(a.shape[axes]) == 1:
                prefetch(
                    k, start.view((1, 1), strides=a.strides[-2:]), 0, hx.maximum(rows, 1), 0, self._depth
                )
                return
            ends = (
                [*self._row_indices(self._left, top), *[0] * len(self._segments)],
                [*self._row_indices(self._left, top + rows - 1), *(each - 1 for each in self._segments)],
            )
            span = self._depth + sum(
                (last - first) * step for first, last, step in zip(*ends, a.strides[axes], strict=True)
            )
            lines = start.view((1, 1), strides=(_FETCH_ELEMENTS, 1))
            prefetch(k, lines, 0, hx.maximum(ceil_div(span, _FETCH_ELEMENTS), 1), 0, _FETCH_ELEMENTS)

    def _load_right(self, right: hx.Tensor, batch: list[Size], across: _Span) -> None:
        shape = across.count, self._deep * (TILE_BYTES // hx.f16.size)
        source = self._panels.at(*batch, across.first).view(shape, strides=(self._panels.strides[-3], 1))
        self._k.copy(right.view(shape, strides=(right.strides[0], 1)), source)
        self._k.wait()

    def _multiply(
        self, batch: list[Size], left: hx.Tensor, right: hx.Tensor, down: _Span, across: _Span
    ) -> None:
        k, unit, top = self._k, self._unit, down.first * SIDE
        for operand in tensors_in(self._operands):
            strides = self._out.view(operand).strides[-2:]
            corner = self._out_row(operand, batch, top).view((1, 1), strides=strides)
            prefetch(k, corner, 0, down.count * SIDE, across.first * SIDE, across.count * SIDE)
        # Column by column, so that the epilogue finds a column's pairs of rows in one run.
        results = k.tiles(hx.f16, (round_up(across.most, unit), down.most), per_thread=k.in_parallel)
        between, *within = results.strides
        k.multiply_tiles(
            results.view(
                (down.count, across.count, *results.shape[2:]), strides=(within[0], between, *within[1:])
            ),
            left.part(0, down.count).part(0, self._deep, axis=1),
            right.part(0, across.count).part(0, self._deep, axis=1),
        )
        sums = results.view((results.shape[0], down.most * PAIRS, hx.f16.lanes))
        with watching(k) as watch:
            for group in maybe_range(k, ceil_div(across.count, unit)):
                # A last group that is short does its final column again.
                columns = [
                    group * unit,
                    *(hx.minimum(group * unit + each, across.count - 1) for each in range(1, unit)),
                ]
                for pair in k.range(self._pairs_in(down), peel=False):
                    totals = [hx.widen(watch(sums.vector[each, pair, 0])) for each in columns]
                    self._finish(batch, top + 2 * pair, (across.first + group * unit) * SIDE, totals)

    def _finish(self, batch: list[Size], even: Size, column: Size, totals: Sequence[hx.Pair]) -> None:
        """Both rows are read before either is stored, as an operand may be the target, and the rows one."""
        k, rows, step, values = self._k, self._two_rows(even), self._unit * SIDE, []
        for row, sums in zip(rows, zip(*totals, strict=True), strict=True):
            operands = (self._out_row(each, batch, row) for each in self._operands)
            loaded = [elements.load(k, each, column, step, SIDE) for each in operands]
            values.append([self._epilogue(*each) for each in zip(sums, *loaded, strict=True)])
        for row, finished in zip(rows, values, strict=True):
            elements.store(k, self._out_row(self._c, batch, row), column, finished, SIDE, self._w.columns)
