"""Blocks of rows, on which a formula makes several passes while they are in the cache.

A vector always holds adjacent elements. The innermost loop runs in whichever direction has trips enough
to fill its pipeline.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import hvxdsl as hx
from hvxdsl.ops import elements
from hvxdsl.ops.checks import misuse
from hvxdsl.ops.elements import WORDS, Function, Operand, identity, tensors_in
from hvxdsl.ops.sharing import REQUEST_BYTES, jobs, prefetch
from hvxdsl.ops.views import (
    Frame,
    Size,
    ceil_div,
    checked_axis,
    is_known,
    require_tensors,
    select,
    unravel,
)

# A piece is what one pipelined loop covers, while the next is being fetched.
_PIECE = REQUEST_BYTES // 4
# A block of this many elements is still cached when a later pass comes to it.
_CACHED = 32 << 10


class _Fold(NamedTuple):
    combine: Callable[[Any, Any], Any]
    of_lanes: Callable[[hx.Vector], hx.Scalar]
    of_each: Callable[[list[hx.Vector]], hx.Vector]
    extreme: str | None  # The limit of a type that is neutral.

    def neutral(self, dtype: hx.DType) -> float:
        limits = np.iinfo(dtype.numpy) if dtype.is_integer else np.finfo(dtype.numpy)
        neutral: float = np.asarray(getattr(limits, self.extreme) if self.extreme else 0).item()
        return neutral


_SUM = _Fold(lambda a, b: a + b, hx.reduce_sum, hx.sum_each, None)
_MAX = _Fold(hx.maximum, hx.reduce_max, hx.max_each, "min")
_MIN = _Fold(hx.minimum, hx.reduce_min, hx.min_each, "max")


class _Pass(NamedTuple):
    """Each step of a pass covers `step` columns of a row, as vectors of `lanes`."""

    operands: list[Operand]
    step: int
    lanes: int


class Rows:
    """Some rows of a tensor. A statistic is a vector with a value for each, which later passes can take."""

    # Whether pieces follow one another down the matrix, and not across it.
    _runs_down = False

    def __init__(
        self,
        k: hx.Builder,
        frame: Frame,
        place: Sequence[Size],
        following: Sequence[Size],
        is_first: Any,
        extent: Sequence[Size],
    ) -> None:
        self._k, self._frame, self._is_first = k, frame, is_first
        self._place, self._following = place, following
        *self._outer, self._top, self._left = place
        (self._height, self._width), self._bounds = frame.shape[-2:], frame.bounds[-2:]
        self._extent = extent
        self._cached: list[hx.Tensor] = []

    def map(self, y: hx.Tensor | Sequence[hx.Tensor], function: Function, *operands: Operand) -> None:
        """Store `function(*operands)` in these rows of `y`."""
        self._map(y, function, operands, widen=True)

    def sum(
        self, *operands: Operand, function: Function = identity, into: hx.Tensor | None = None
    ) -> hx.Vector:
        """The sum of `function(*operands)` over each row. The terms may also be stored `into` a tensor."""
        return self._statistic(_SUM, operands, function, into)

    def max(
        self, *operands: Operand, function: Function = identity, into: hx.Tensor | None = None
    ) -> hx.Vector:
        return self._statistic(_MAX, operands, function, into)

    def min(
        self, *operands: Operand, function: Function = identity, into: hx.Tensor | None = None
    ) -> hx.Vector:
        return self._statistic(_MIN, operands, function, into)

    def mean(
        self, *operands: Operand, function: Function = identity, into: hx.Tensor | None = None
    ) -> hx.Vector:
        return self._averaged(self._statistic(_SUM, operands, function, into))

    def mean_square(
        self, *operands: Operand, function: Function = identity, into: hx.Tensor | None = None
    ) -> hx.Vector:
        """The terms are stored before they are squared."""
        return self._averaged(self._statistic(_SUM, operands, function, into, lambda term: term * term))

    def store(self, y: hx.Tensor, statistic: hx.Vector) -> None:
        """Store each row's value in a tensor that has size 1 along the rows."""
        raise NotImplementedError

    def _averaged(self, total: hx.Vector) -> hx.Vector:
        if total.dtype is not hx.f32:
            raise misuse(
                f"a mean needs floats, but its terms are {total.dtype}", "Convert them in its function."
            )
        count = self._height if self._runs_down else self._width
        mean: hx.Vector = total * (1 / count if is_known(count) else 1 / count.astype(hx.f32))
        return mean

    def _matrix(self, tensor: hx.Tensor, place: Sequence[Size] | None = None) -> hx.Tensor:
        return self._frame.view(tensor).at(*(place or self._place)[:-2])

    def _begin(self, operands: Sequence[Operand], targets: Sequence[hx.Tensor], widen: bool) -> _Pass:
        elements.require_operands(operands)
        typed = [each for each in (*operands, *targets) if isinstance(each, hx.Tensor | hx.Scalar)]
        widths = {each.dtype.lanes for each in typed}
        lanes = widths.pop() if len(widths) == 1 and not widen else WORDS
        return _Pass([*operands], self._step(max(elements.widest_step(typed), lanes)), lanes)

    def _row(self, operand: Operand, row: Size) -> Operand:
        return self._matrix(operand).at(row) if isinstance(operand, hx.Tensor) else operand

    def _evaluate(self, work: _Pass, function: Function, row: Size, column: Size) -> list[Any]:
        rows = [self._row(each, row) for each in work.operands]
        return elements.evaluate(self._k, function, rows, column, work.step, work.lanes)

    def _store(self, work: _Pass, target: hx.Tensor, row: Size, column: Size, values: Sequence[Any]) -> None:
        matrix = self._matrix(target)
        if any(
            is_known(step, 0) and most > 1
            for step, most in zip(self._frame.view(target).strides, self._frame.bounds, strict=True)
        ):
            raise misuse(f"{target!r}, is smaller than the result")
        elements.store(self._k, matrix.at(row), column, values, work.lanes, self._width)

    def _map(
        self, y: hx.Tensor | Sequence[hx.Tensor], function: Function, operands: Sequence[Operand], widen: bool
    ) -> None:
        targets = [y] if isinstance(y, hx.Tensor) else [*y]
        work = self._begin(operands, targets, widen)
        for piece in self._pieces(work):
            for row, column in self._steps(work, *piece):
                results = [
                    each if isinstance(each, tuple) else (each,)
                    for each in self._evaluate(work, function, row, column)
                ]
                if len(results[0]) != len(targets):
                    raise misuse(
                        f"the function gives {len(results[0])} results, but there are {len(targets)} targets"
                    )
                for target, values in zip(targets, zip(*results, strict=True), strict=True):
                    self._store(work, target, row, column, values)
        self._cached += targets

    def _statistic(
        self,
        fold: _Fold,
        operands: Sequence[Operand],
        function: Function,
        into: hx.Tensor | None,
        finish: Function = identity,
    ) -> hx.Vector:
        k, targets = self._k, tensors_in([into])
        work = self._begin(operands, targets, widen=True)

        def term(row: Size, column: Size) -> hx.Vector:
            values = self._evaluate(work, function, row, column)
            for target in targets:
                self._store(work, target, row, column, values)
            terms = [finish(each) for each in values]
            if not self._runs_down:
                neutral = fold.neutral(terms[0].dtype)
                terms = [
                    hx.where(k.valid(column + part * WORDS, self._width), each, neutral)
                    for part, each in enumerate(terms)
                ]
            combined: hx.Vector = functools.reduce(fold.combine, terms)
            return combined

        # The accumulators are declared before the loops, so the type of the terms must be found out first.
        samples = [
            k.splat(elements.wide_type(each.dtype), 0) if isinstance(each, hx.Tensor | hx.Scalar) else each
            for each in operands
        ]
        sample = function(*samples)
        if not isinstance(sample, hx.Vector) or sample.dtype.size != 4:
            raise misuse(f"the function gives {sample!r}, but a statistic needs a vector of 32-bit lanes")
        statistic = self._fold(work, fold, term, sample.dtype)
        self._cached += targets
        return statistic

    def _fold(
        self, work: _Pass, fold: _Fold, term: Callable[[Size, Size], hx.Vector], dtype: hx.DType
    ) -> hx.Vector:
        """Lane by lane. Summing each piece apart keeps a long sum accurate."""
        total = self._k.var(dtype, fold.neutral(dtype))
        for piece in self._pieces(work):
            partial = self._k.var(dtype, fold.neutral(dtype))
            for row, column in self._steps(work, *piece):
                partial.set(fold.combine(partial, term(row, column)))
            total.set(fold.combine(total, partial))
        return total.get()

    def _pieces(self, work: _Pass) -> Iterator[tuple[Size, Size]]:
        """A loop on the DSP over each piece's start and length, which fetches the piece after it."""
        k, axis = self._k, -2 if self._runs_down else -1
        most = [
            size if is_known(size) else bound for size, bound in zip(self._extent, self._bounds, strict=True)
        ]
        stays = min(most[0], self._bounds[0]) * min(most[1], self._bounds[1]) <= _CACHED or isinstance(
            self, _ShortRows
        )
        fresh = [
            each
            for each in tensors_in(work.operands)
            if not (stays and any(each is old for old in self._cached))
        ]
        self._cached += fresh
        size = self._piece(work, len(fresh), most[axis])
        if fresh:
            with k.when(self._is_first):
                self._fetch(fresh, self._place, size)
        start, end = self._place[axis], self._frame.shape[axis]
        stop = (
            end
            if is_known(start, 0) and most[axis] >= self._bounds[axis]
            else hx.minimum(start + self._extent[axis], end)
        )
        if size >= min(most[axis], self._bounds[axis]):
            self._fetch(fresh, self._following, size)
            yield start, stop - start
            return
        for first in k.range(start, stop, size, peel=size == work.step and not self._runs_down):
            after = [*self._place]
            after[axis] = first + size
            self._fetch(fresh, select(first + size < stop, after, self._following), size)
            is_whole = is_known(end) and end % size == 0
            yield first, size if is_whole else hx.minimum(stop - first, size)

    def _fetch(self, tensors: Sequence[hx.Tensor], place: Sequence[Size], size: int) -> None:
        for tensor in tensors:
            matrix, (top, left) = self._matrix(tensor, place), place[-2:]
            rows, columns = (size, self._extent[1]) if self._runs_down else (self._extent[0], size)
            rows, columns = min(rows, self._bounds[0]), min(columns, self._bounds[1])
            each = (
                columns if rows > 1 or is_known(matrix.strides[1], 0) else REQUEST_BYTES // tensor.dtype.size
            )
            for offset in range(0, columns, each):
                count = hx.clip(self._width - left - offset, 1, each)
                prefetch(self._k, matrix, top, rows, left + offset, count)

    def _step(self, lanes: int) -> int:
        """The columns of a step, given the most lanes that any tensor has."""
        raise NotImplementedError

    def _piece(self, work: _Pass, streams: int, length: int) -> int:
        raise NotImplementedError

    def _steps(self, work: _Pass, start: Size, length: Size) -> Iterator[tuple[Size, Size]]:
        """The innermost loop, over a piece. It gives each step's row and column."""
        raise NotImplementedError


class _LongRow(Rows):
    """One row, along which the innermost loop runs. A statistic is the same in every lane."""

    def _step(self, lanes: int) -> int:
        return lanes

    def _piece(self, work: _Pass, streams: int, length: int) -> int:
        if not streams:
            return length
        size = max(each.dtype.size for each in tensors_in(work.operands))
        return REQUEST_BYTES // size * (2 if streams == 1 else 1)

    def _steps(self, work: _Pass, start: Size, length: Size) -> Iterator[tuple[Size, Size]]:
        for offset in self._k.range(0, length, work.step):
            yield self._top, start + offset

    def _fold(
        self, work: _Pass, fold: _Fold, term: Callable[[Size, Size], hx.Vector], dtype: hx.DType
    ) -> hx.Vector:
        return self._k.splat(dtype, fold.of_lanes(super()._fold(work, fold, term, dtype)))

    def store(self, y: hx.Tensor, statistic: hx.Vector) -> None:
        _store_one(self._k, self._matrix(y).at(self._top), statistic)


class _ShortRows(Rows):
    """Up to 32 rows, down which the innermost loop runs. A statistic has a lane for each."""

    def _step(self, lanes: int) -> int:
        return lanes if self._bounds[1] <= lanes else max(lanes, 2 * WORDS)

    def _piece(self, work: _Pass, streams: int, length: int) -> int:
        return work.step

    def _each_row(self) -> Iterator[hx.Scalar]:
        rows = self._extent[0]
        is_whole = is_known(self._height) and self._height % rows == 0
        yield from self._k.range(rows if is_whole else hx.minimum(self._height - self._top, rows), peel=False)

    def _steps(self, work: _Pass, start: Size, length: Size) -> Iterator[tuple[Size, Size]]:
        for row in self._each_row():
            yield self._top + row, start

    def _row(self, operand: Operand, row: Size) -> Operand:
        return (
            hx.lane(operand, row - self._top)
            if isinstance(operand, hx.Vector)
            else super()._row(operand, row)
        )

    def _fold(
        self, work: _Pass, fold: _Fold, term: Callable[[Size, Size], hx.Vector], dtype: hx.DType
    ) -> hx.Vector:
        k, rows = self._k, self._extent[0]
        partial = k.scratch(dtype, (rows, WORDS), per_thread=True)
        for row in range(rows):
            partial.vector[row, 0] = k.splat(dtype, fold.neutral(dtype))
        for piece in self._pieces(work):
            for row, column in self._steps(work, *piece):
                own = partial.at(row - self._top)
                own.vector[0] = fold.combine(term(row, column), own.vector[0])
        return fold.of_each([partial.vector[row, 0] for row in range(rows)])

    def store(self, y: hx.Tensor, statistic: hx.Vector) -> None:
        for row in self._each_row():
            _store_one(self._k, self._matrix(y).at(self._top + row), hx.lane(statistic, row))


class _Columns(Rows):
    """32 rows that lie side by side, because they run along an axis other than the last. Each has a lane."""

    _runs_down = True

    def _step(self, lanes: int) -> int:
        return WORDS

    def _piece(self, work: _Pass, streams: int, length: int) -> int:
        return _PIECE // WORDS

    def _steps(self, work: _Pass, start: Size, length: Size) -> Iterator[tuple[Size, Size]]:
        for row in self._k.range(length, peel=False):
            yield start + row, self._left

    def store(self, y: hx.Tensor, statistic: hx.Vector) -> None:
        elements.store(self._k, self._matrix(y).at(0), self._left, [statistic], WORDS, self._width)


def _store_one(k: hx.Builder, row: hx.Tensor, value: hx.Vector | hx.Scalar) -> None:
    elements.store(k, row.view((1,)), 0, [value], WORDS, 1)


def _blocks(
    k: hx.Builder, kind: type[Rows], frame: Frame, rows: int | None, columns: int | None
) -> Iterator[Rows]:
    """A loop on the DSP over blocks of the frame's matrices. None stands for a whole axis."""
    shape, bounds = frame.shape, frame.bounds
    extent = [min(size or most, most) for size, most in zip((rows, columns), bounds[-2:], strict=True)]
    if kind is _Columns:
        extent[1] = WORDS
    steps = [1] * (len(shape) - 2) + extent
    most = [ceil_div(each, step) for each, step in zip(bounds, steps, strict=True)]
    counts = [
        1 if bound == 1 and is_known(size) else ceil_div(size, step)
        for size, step, bound in zip(shape, steps, most, strict=True)
    ]
    # An axis that is reduced has a block even if it is empty.
    counts[-2:] = [
        1 if size is None else count for size, count in zip((rows, columns), counts[-2:], strict=True)
    ]
    for job in jobs(k, math.prod(counts), math.prod(most)):
        place, following = (
            [index * step for index, step in zip(unravel(number, counts, most), steps, strict=True)]
            for number in (job.number, job.following)
        )
        yield kind(k, frame, place, following, job.is_first, extent)


def _short_or_long(k: hx.Builder, frame: Frame, lanes: int, cut: int | None) -> Iterator[Rows]:
    """A row is long if a loop along it has more trips than one down the rows. It may be `cut` in parts."""
    width, trips = frame.shape[-1], min(WORDS, frame.bounds[-2])
    if frame.bounds[-1] < trips * lanes:
        yield from _blocks(k, _ShortRows, frame, WORDS, None)
    elif is_known(width) or trips < WORDS:
        yield from _blocks(k, _LongRow, frame, 1, cut)
    else:
        with k.when(width < trips * lanes):
            yield from _blocks(k, _ShortRows, frame, WORDS, None)
        with k.otherwise():
            yield from _blocks(k, _LongRow, frame, 1, cut)


def row_blocks(k: hx.Builder, x: hx.Tensor, *others: Operand | None, axis: int = -1) -> Iterator[Rows]:
    """A loop over blocks of the rows that run along `axis`, which the threads share.

    `others` are the tensors that its body uses, if they are not laid out as `x` is.
    """
    require_tensors(x=x)
    axis, last = checked_axis(axis, x), len(x.shape) - 1
    frame = Frame(x.shape, x.max_shape, (x, *others))
    if axis != last:
        *between, across = frame.merged_into_rows(range(axis + 1, last + 1))
        frame.groups = [*frame.merged(range(axis)), *between, [axis], across]
        yield from _blocks(k, _Columns, frame, None, WORDS)
        return
    frame.groups = [*(frame.merged(range(last)) or [[]]), [last]]
    yield from _short_or_long(k, frame, WORDS, None)


def map_blocks(
    k: hx.Builder, targets: Sequence[hx.Tensor], function: Function, operands: Sequence[Operand], widen: bool
) -> None:
    """With no statistics, rows may be joined and cut anywhere."""
    y = targets[0]
    frame = Frame(y.shape, y.max_shape, (*targets, *operands))
    groups = frame.merged_into_rows(range(len(y.shape)))
    frame.groups = groups if len(groups) > 1 else [[], *groups]
    lanes = min(each.dtype.lanes for each in tensors_in((*targets, *operands)))
    for rows in _short_or_long(k, frame, lanes, 2 * _PIECE * lanes // WORDS):
        rows._map(targets, function, operands, widen)
