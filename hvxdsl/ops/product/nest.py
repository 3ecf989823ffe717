"""The loops round a microkernel.

A job is a block of rows by one panel of weights. It goes through the depth in steps, each small enough that
every thread's piece of weights, and its next, fit in L2 together. The sums wait in scratch, and the epilogue
is a loop of its own over them.

Each tile of a step fetches its share of the next piece of weights. But fetching a line that is in L2 makes it
no younger, so it may be gone when it is wanted. The last tile therefore asks for the whole piece again, and
the rows of `a` are fetched as late as the latency allows.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import hvxdsl as hx
from hvxdsl.ops import elements
from hvxdsl.ops.elements import WORDS, Function, Operand, identity, tensors_in
from hvxdsl.ops.product.microkernels import MICROKERNELS, Piece
from hvxdsl.ops.product.operands import Operands
from hvxdsl.ops.product.packing import Weights
from hvxdsl.ops.sharing import jobs, maybe_range, prefetch, threads_of
from hvxdsl.ops.views import (
    Size,
    ceil_div,
    divide,
    is_known,
    round_up,
    select,
    unravel,
)

PIECE_BYTES = 64 << 10
BLOCK_ROWS = 64
# How long before its use a row is asked for: the latency, and a wait behind other requests.
_LEAD_CYCLES = 1500


class _Place(NamedTuple):
    batch: list[Size]
    panel: Size
    top: Size
    tiles: Size


class Product(Operands):
    """A product on HVX."""

    def __init__(
        self, k: hx.Builder, c: hx.Tensor, a: hx.Tensor, w: Weights, batch_axes: int, a_zero: Size = 0
    ) -> None:
        super().__init__(k, c, a, w, batch_axes)
        self._a_zero, self._threads = a_zero, threads_of(k)
        self._microkernel, self._width = MICROKERNELS[w.kind], w.vectors * WORDS
        self._plan_tiles()
        self._plan_steps()

    def _plan_tiles(self) -> None:
        tallest = self._microkernel.tile_rows[self._w.vectors]
        # A tile costs half a row more than its rows. The number of rows that there may be is no guide.
        heights = range(tallest, tallest // 2, -1) if is_known(self._rows) else [tallest]
        self._height = min(
            self._most_rows, min(heights, key=lambda each: ceil_div(self._most_rows, each) * (each + 0.5))
        )
        self._tiles, most_tiles = (ceil_div(each, self._height) for each in (self._rows, self._most_rows))
        self._block_tiles = min(BLOCK_ROWS // self._height, most_tiles)
        # Rows are cut more finely than need be if the threads could not otherwise have equal shares.
        others, threads = math.prod(self._panels.shape[:-2]), self._threads
        multiple = (
            threads
            if not is_known(others)
            else 1
            if others >= 8 * threads
            else threads // math.gcd(others, threads)
        )
        self._blocks, self._most_blocks = (
            hx.minimum(round_up(ceil_div(each, self._block_tiles), multiple), each)
            for each in (self._tiles, most_tiles)
        )

    def _plan_steps(self) -> None:
        """A step is several whole segments, or a part of one."""
        unit, panels = self._microkernel.depth, self._panels
        # Integer sums are the same however they are cut, so fewer threads can take larger pieces.
        room = PIECE_BYTES * (4 // min(self._k.threads, 4) if self._microkernel.sum_type.is_integer else 1)
        fitting = room // (panels.shape[-1] * panels.dtype.size) * unit
        segments = math.prod(self._segments)
        self._together = max(
            each
            for each in range(1, segments + 1)
            if segments % each == 0 and (each == 1 or each * self._most_depth <= fitting)
        )
        if self._most_depth <= fitting:
            self._length, self._parts, self._most_parts = self._most_depth, 1, 1
        else:
            even = ceil_div(self._depth, ceil_div(self._depth, fitting)) if is_known(self._depth) else fitting
            self._length = round_up(even, WORDS)
            self._parts, self._most_parts = (
                hx.maximum(ceil_div(each, self._length), 1) for each in (self._depth, self._most_depth)
            )
        self._groups = segments // self._together
        self._steps = self._groups * self._parts
        depth = self._together * (self._length if is_known(self._length) else self._most_depth)
        tile_cycles = depth * self._height * self._width // self._microkernel.rate
        self._lead = min(ceil_div(_LEAD_CYCLES, max(tile_cycles, 1)), self._block_tiles)

    @property
    def _piece_lines(self) -> Size:
        return self._together * ceil_div(self._length, self._microkernel.depth)

    def _place(self, number: Size) -> _Place:
        counts, most = (
            [*self._panels.shape[:-2], self._blocks],
            [*self._panels.max_shape[:-2], self._most_blocks],
        )
        # Threads that have different rows go through the panels abreast, so DDR gives each only once. A lone
        # thread reads the larger operand once, and the smaller one again and again.
        is_by_rows = self._threads > 1 or self._most_rows > self._c.max_shape[-1]
        order = slice(None, None, -1 if is_by_rows else 1)
        *batch, outer, inner = unravel(number, counts[:-2] + counts[-2:][order], most[:-2] + most[-2:][order])
        panel, block = [outer, inner][order]
        if is_known(self._tiles) and self._tiles % self._blocks == 0:
            tiles = self._tiles // self._blocks
            return _Place(batch, panel, block * (tiles * self._height), tiles)
        first, stop = (
            divide(self._tiles * each, self._blocks, self._most_rows * self._most_blocks)[0]
            for each in (block, block + 1)
        )
        first = hx.clip(first, 0, (self._most_rows - 1) // self._height)
        return _Place(batch, panel, first * self._height, hx.clip(stop - first, 1, self._block_tiles))

    def _step(self, step: Size) -> tuple[Size, Size, Size]:
        """Its first segment, and where in each segment it starts and how far it goes."""
        group, part = unravel(step, (self._groups, self._parts), (self._groups, self._most_parts))
        first, is_even = part * self._length, is_known(self._depth) and self._depth % self._length == 0
        count = self._length if is_even else hx.clip(self._depth - first, 0, self._length)
        return group * self._together, first, count

    def _inside(self, row: Size) -> Size:
        """A last tile that is short does its final row again."""
        return (
            row
            if is_known(self._rows) and self._rows % self._height == 0
            else hx.minimum(row, self._rows - 1)
        )

    def _lines(self, place: _Place, segment: Size, first: Size) -> tuple[hx.Tensor, Size]:
        """A panel, and the line at which this part of the depth starts."""
        unit = self._microkernel.depth
        return self._panels.at(*place.batch, place.panel), segment * ceil_div(
            self._depth, unit
        ) + first // unit

    def run(self, epilogue: Function | None, operands: Sequence[Operand]) -> None:
        k, w = self._k, self._w
        elements.require_operands(operands)
        self._corrections = self._zero_point_operands()
        self._out = self._frame([self._c, *operands, *self._corrections])
        is_plain = epilogue is None and not self._corrections and is_known(w.zero, 0)
        is_direct = is_plain and is_known(self._steps, 1) and self._c.dtype is self._microkernel.sum_type
        sums = (
            None
            if is_direct
            else k.scratch(
                self._microkernel.sum_type, (self._block_tiles * self._height, self._width), per_thread=True
            )
        )
        others, most_others = (math.prod(each[:-2]) for each in (self._panels.shape, self._panels.max_shape))
        for job in jobs(k, others * self._blocks, most_others * self._most_blocks):
            place, following = self._place(job.number), self._place(job.following)
            with k.when(job.is_first):
                self._fetch_weights(place, 0, 0, self._piece_lines)
                self._fetch_left(place, 0, 0, self._lead * self._height)
            for step in maybe_range(k, self._steps):
                is_last = step + 1 == self._steps
                *batch, panel, top, later = select(
                    is_last, [*following.batch, *following[1:3], 0], [*place.batch, *place[1:3], step + 1]
                )
                ahead = _Place(batch, panel, top, place.tiles)
                for tile in maybe_range(k, place.tiles):
                    self._fetch_ahead(place, step, ahead, later, tile)
                    self._fetch_operands(place, tile, is_last, operands)
                    self._tile(place, step, tile * self._height, sums)
            if sums is not None:
                self._finish(place, sums, epilogue or identity, operands)

    def _tile(self, place: _Place, step: Size, offset: Size, waiting: hx.Tensor | None) -> None:
        k, microkernel, columns = self._k, self._microkernel, range(0, self._width, WORDS)
        rows = [self._inside(place.top + offset + each) for each in range(self._height)]
        sums = [[k.var(microkernel.sum_type, 0) for _ in columns] for _ in rows]
        start, first, count = self._step(step)
        for each in maybe_range(k, self._together):
            panel, line = self._lines(place, start + each, first)
            lines = panel.part(line, ceil_div(self._length, microkernel.depth))
            microkernel.multiply(
                k,
                sums,
                Piece([self._left_row(place.batch, row, start + each) for row in rows], first, count, lines),
            )
        results = [_by_pairs(hx.interleave, each) if microkernel.is_interleaved else each for each in sums]
        if waiting is None:
            for row, values in zip(rows, results, strict=True):
                target = self._out_row(self._c, place.batch, row)
                elements.store(k, target, place.panel * self._width, values, WORDS, self._w.columns)
            return
        places = [(offset + index, t) for index in range(self._height) for t in columns]
        cells = [*zip(places, itertools.chain(*results), strict=True)]
        with k.when(step == 0):
            for at, value in cells:
                waiting.vector[at] = value
        with k.otherwise():
            for at, value in cells:
                waiting.vector[at] = value + waiting.vector[at]

    def _fetch_ahead(self, place: _Place, step: Size, ahead: _Place, later: Size, tile: Size) -> None:
        wanted = tile + hx.minimum(self._lead, place.tiles)
        *batch, top, own, index = select(
            wanted < place.tiles,
            [*place.batch, place.top, step, wanted],
            [*ahead.batch, ahead.top, later, wanted - place.tiles],
        )
        self._fetch_left(place._replace(batch=batch, top=top), own, index * self._height, self._height)
        share, _ = divide(self._piece_lines + place.tiles - 1, place.tiles, PIECE_BYTES)
        first, count = select(tile + 1 == place.tiles, [0, self._piece_lines], [tile * share, share])
        self._fetch_weights(ahead, later, first, count)

    def _fetch_weights(self, place: _Place, step: Size, offset: Size, lines: Size) -> None:
        start, first, _ = self._step(step)
        panel, line = self._lines(place, start, first)
        self._k.prefetch(panel, line + offset, 0, count=panel.shape[1], rows=lines)

    def _fetch_left(self, place: _Place, step: Size, offset: Size, rows: int) -> None:
        start, first, count = self._step(step)
        a, axes = self._a, len(self._left.groups) - 1
        down = a.strides[axes - 1]
        ends = [self._left_row(place.batch, place.top + offset, start)]
        if self._together > 1 or (
            axes - self._batch_axes > 1
            and not (is_known(a.shape[axes - 1]) and a.shape[axes - 1] % rows == 0)
        ):
            # The rows may not be evenly spaced, so they are fetched from both ends.
            last = self._left_row(
                place.batch, self._inside(place.top + offset + rows - 1), start + self._together - 1
            )
            ends.append(last)
        for index, end in enumerate(ends):
            prefetch(
                self._k,
                end.view((1, 1), strides=(down, 1)),
                index * (1 - rows),
                min(rows, self._most_rows),
                first,
                count,
            )

    def _fetch_operands(self, place: _Place, tile: Size, is_last: Any, operands: Sequence[Operand]) -> None:
        for operand in tensors_in(operands):
            view = self._out.view(operand)
            is_shared = all(is_known(each, 0) for each in view.strides[self._batch_axes : -1])
            with self._k.when(is_last & (tile == 0) if is_shared else is_last):
                row = self._out_row(operand, place.batch, place.top + tile * self._height)
                prefetch(
                    self._k,
                    row.view((1, 1), strides=view.strides[-2:]),
                    0,
                    self._height,
                    place.panel * self._width,
                    self._width,
                )

    def _zero_point_operands(self) -> list[hx.Tensor]:
        w, rows = self._w, [1] * (len(self._c.shape) - 1 - self._batch_axes)
        needed = tensors_in([w.zero, None if is_known(self._a_zero, 0) else w.column_sums])
        return [
            each.view((*each.shape[:-1], *rows, each.shape[-1]), strides=(*each.strides[:-1], *rows, 1))
            for each in needed
        ]

    def _row_sums(self, place: _Place, count: Size) -> hx.Tensor:
        """The sums of a block's rows of `a`, times the weights' zero point if they have only one."""
        k, rows, lanes = self._k, round_up(self._block_tiles * self._height, WORDS), hx.u8.lanes
        partial, sums = (k.scratch(hx.i32, shape, per_thread=True) for shape in ((rows, WORDS), (rows,)))
        segments, vectors = math.prod(self._segments), ceil_div(self._depth, lanes)
        # Short rows are unrolled, so that the loop down them is the one that is pipelined.
        loop = range if segments * vectors <= 16 else k.range
        for row in k.range(count, peel=False):
            total = k.var(hx.i32, 0)
            for segment in loop(segments):
                for vector in loop(vectors):
                    total += hx.dot4(
                        self._left_row(place.batch, place.top + row, segment).vector[vector * lanes], [1] * 4
                    )
            partial.vector[row, 0] = total
        for first in k.range(0, count, WORDS, peel=False):
            totals = hx.sum_each(
                [partial.vector[first + row, 0] for row in range(min(WORDS, self._most_rows))]
            )
            sums.vector[first] = totals * self._w.zero if is_known(self._w.zero) else totals
        return sums

    def _finish(
        self, place: _Place, sums: hx.Tensor, epilogue: Function, operands: Sequence[Operand]
    ) -> None:
        k, w, left = self._k, self._w, place.panel * self._width
        count = place.tiles * self._height
        count = (
            count
            if is_known(self._rows) and self._rows % self._height == 0
            else hx.minimum(count, self._rows - place.top)
        )
        row_sums = None if is_known(w.zero, 0) else self._row_sums(place, count)

        def finished(total: hx.Vector, row_sum: hx.Vector, *values: hx.Vector) -> Any:
            corrections = values[: len(self._corrections)]
            if row_sums is not None:
                total = total - (row_sum if is_known(w.zero) else row_sum * corrections[0])
            if not is_known(self._a_zero, 0):
                total = total - corrections[-1] * self._a_zero
            return epilogue(total, *values[len(corrections) :])

        step = min(max(elements.widest_step([self._c, *operands]), WORDS), self._width)
        is_whole = is_known(w.columns) and w.columns % self._width == 0
        for t in (
            [0]
            if step == self._width
            else k.range(
                0, self._width if is_whole else hx.minimum(self._width, w.columns - left), step, peel=False
            )
        ):
            for row in k.range(count, peel=False):
                totals = elements.load(k, sums.at(row), t, step, WORDS)
                row_sum = 0 if row_sums is None else row_sums[row]
                rows = [
                    self._out_row(each, place.batch, place.top + row)
                    for each in (*self._corrections, *operands)
                ]
                loaded = [elements.load(k, each, left + t, step, WORDS) for each in (row_sum, *rows)]
                values = [finished(*each) for each in zip(totals, *loaded, strict=True)]
                elements.store(
                    k,
                    self._out_row(self._c, place.batch, place.top + row),
                    left + t,
                    values,
                    WORDS,
                    w.columns,
                )


def _by_pairs(permute: Function, vectors: Sequence[hx.Vector]) -> list[hx.Vector]:
    return [each for pair in zip(vectors[0::2], vectors[1::2], strict=True) for each in permute(*pair)]
