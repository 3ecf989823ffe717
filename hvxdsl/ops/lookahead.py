"""Prefetching what comes next, in requests that `l2fetch`'s queue can hold."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import hvxdsl as hx
from hvxdsl.ops.partition import Part, even_size
from hvxdsl.ops.permutes import Index, ceil_div
from hvxdsl.ops.sharing import LONGEST_FETCH, REQUEST_BYTES

LINE = 128
QUEUE = 4  # One request runs while three wait.


@dataclass(frozen=True)
class Region:
    """A rectangle of a matrix. Its columns may overhang."""

    matrix: hx.Tensor
    rows: Part
    columns: Part

    @staticmethod
    def of_all(tensor: hx.Tensor) -> Region:
        size = tensor.max_shape[0] * tensor.strides[0]
        return Region(tensor.view((1, size)), Part.whole(1), Part.whole(size))

    def _request_shape(self, most_bytes: int) -> tuple[int, int]:
        size = self.matrix.dtype.size
        columns = even_size(self.columns.most, most_bytes // size)
        is_near = self.matrix.strides[0] * size <= LONGEST_FETCH
        return even_size(self.rows.most, most_bytes // max(columns * size, LINE) if is_near else 1), columns

    def requests(self, most_bytes: int = REQUEST_BYTES) -> int:
        rows, columns = self._request_shape(most_bytes)
        return ceil_div(self.rows.most, rows) * ceil_div(self.columns.most, columns)

    def fetch(self, k: hx.Builder, request: Index, most_bytes: int = REQUEST_BYTES) -> None:
        rows, columns = self._request_shape(most_bytes)
        across, width = ceil_div(self.columns.most, columns), self.matrix.shape[1]
        row, column = request // across * rows, request % across * columns
        first = hx.clip(self.columns.first + column, 0, width - 1)
        count = hx.clip(hx.minimum(self.columns.stop, width) - first, 1, columns + 1)
        height = hx.clip(self.rows.count - row, 1, rows) if rows > 1 else 1
        k.prefetch(self.matrix, self.rows.first + row, first, count=count, rows=height)


def fetch(k: hx.Builder, *regions: Region) -> None:
    """All at once, so they should be small."""
    for region in regions:
        for request in range(min(region.requests(), QUEUE)):
            region.fetch(k, request)


class Lookahead:
    """Regions to fetch in `turns` turns, each of which fills the queue and then gives it time to drain.

    Of those in `either`, only the one with the true condition is wanted. If there are too few turns for
    requests of the advised size, they are longer.
    """

    def __init__(
        self,
        k: hx.Builder,
        turns: int,
        regions: Sequence[Region],
        either: Sequence[tuple[hx.Condition, Region]] = (),
    ) -> None:
        self._k, self._regions, self._either = k, regions, either
        sizes = (REQUEST_BYTES, 2 * REQUEST_BYTES, 4 * REQUEST_BYTES)
        self._size = next(
            (size for size in sizes if self._requests(size) <= turns * QUEUE), LONGEST_FETCH - LINE
        )

    def _requests(self, size: int) -> int:
        chosen = max((region.requests(size) for _, region in self._either), default=0)
        return chosen + sum(region.requests(size) for region in self._regions)

    def turn(self, number: Index) -> None:
        """A number past the last turn does nothing."""
        k, first = self._k, number * QUEUE
        is_needed = first < self._requests(self._size)
        with contextlib.nullcontext() if isinstance(is_needed, bool) else k.when(is_needed):
            for region in self._regions:
                self._fetch(region, first)
                first -= region.requests(self._size)
            for condition, region in self._either:
                with k.when(condition):
                    self._fetch(region, first)

    def _fetch(self, region: Region, first: Index) -> None:
        start, stop = hx.maximum(first, 0), hx.minimum(first + QUEUE, region.requests(self._size))
        requests: Iterable[Index] = (
            range(start, stop) if isinstance(first, int) else self._k.range(start, stop, peel=False)
        )
        for request in requests:
            region.fetch(self._k, request, self._size)


def tiles_ahead(
    k: hx.Builder, rows: Part, steps: Index, region: Callable[[Part, Index], Region], *whole: Region
) -> Iterator[tuple[Part, Index]]:
    """Loops on the DSP over bands of rows, and the steps along each, while the next tile's region is fetched.

    A band is as tall as half of the queue allows, since the tile before it may still be arriving.
    Regions in `whole` are fetched first, with one request each, which leaves less of the queue.
    """
    one = region(Part(0, 1, 1), 0)
    tallest = REQUEST_BYTES // max(one.columns.most * one.matrix.dtype.size, LINE) // one.rows.most
    size = even_size(rows.most, tallest * ((QUEUE - len(whole)) // 2))

    def band_at(first: Index) -> Part:
        return Part(first, hx.minimum(rows.stop - first, size), size)

    for each in whole:
        each.fetch(k, 0, LONGEST_FETCH - LINE)
    fetch(k, region(band_at(rows.first), 0))
    for band in rows.cut(k, size):
        if isinstance(steps, int) and steps == 1:
            if size < rows.most:
                fetch(k, region(band_at(band.stop), 0))
            yield band, 0
            continue
        for step in k.range(steps, peel=False):
            is_last = step == steps - 1
            fetch(
                k, region(band_at(hx.where(is_last, band.stop, band.first)), hx.where(is_last, 0, step + 1))
            )
            yield band, step


def step_of(
    matrix: hx.Tensor, rows: Part, step: Index, width: int, halo: int = 0, start: Index = 0
) -> Region:
    """The columns that a step adds to those of the steps before, if it reads `halo` past its own `width`."""
    known = hx.minimum(step, 1) * halo
    return Region(matrix, rows, Part(start + step * width + known, width + halo - known, width + halo))
