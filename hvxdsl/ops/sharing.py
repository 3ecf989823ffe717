"""Sharing work among the threads, and fetching what each will need next."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import hvxdsl as hx
from hvxdsl.ops.views import Size, ceil_div, is_known

# The manual advises against longer requests. One runs while three wait, and a fifth drops the oldest.
REQUEST_BYTES = 8192
LONGEST_FETCH = 0xFFFF  # A request's width or stride.
_MOST_JOBS = 1 << 31  # The bounds of loosely bounded sizes may multiply to more.


class Job(NamedTuple):
    """One of a thread's consecutive jobs. Its last is followed by itself."""

    number: Size
    following: Size
    is_first: hx.Condition | bool


def jobs(k: hx.Builder, count: Size, most: int) -> Iterator[Job]:
    """A loop on the DSP over `count` independent jobs, which is never over `most`."""
    if is_known(count, 1):
        yield Job(0, 0, True)
        return
    threads = threads_of(k)
    for thread in k.parallel(threads, peel=False) if threads > 1 else [0]:
        first, stop = (ceil_div(count * each, threads) for each in (thread, thread + 1))
        for each in k.range(first, stop, peel=False):
            number = hx.clip(each, 0, min(most, _MOST_JOBS) - 1)
            yield Job(number, hx.minimum(number + 1, stop - 1), each == first)


def maybe_range(k: hx.Builder, count: Size) -> Iterable[Size]:
    """A loop on the DSP, unless it is known to have one trip."""
    return [0] if is_known(count, 1) else k.range(count, peel=False)


def threads_of(k: hx.Builder) -> int:
    return 1 if k.in_parallel else k.threads


def common_scratch(
    k: hx.Builder, dtype: hx.DType, shape: Sequence[Size], layout: str = "padded"
) -> hx.Tensor:
    """Scratch for all the threads that share an operator's work."""
    return k.scratch(dtype, shape, layout, per_thread=k.in_parallel)


def prefetch(k: hx.Builder, matrix: hx.Tensor, row: Size, rows: Size, column: Size, columns: Size) -> None:
    """One request for a rectangle, which may overhang the matrix. What is broadcast is fetched once."""
    down, across = matrix.strides
    if is_known(across, 0):
        columns = 1
    elif is_known(columns):
        columns = min(columns, LONGEST_FETCH // matrix.dtype.size)
    farthest = LONGEST_FETCH // matrix.dtype.size
    if is_known(rows, 1) or (is_known(down) and not 0 < down <= farthest):
        k.prefetch(matrix, row, column, count=columns)
        return
    # Rows that turn out to be too far apart for one request are left to miss.
    rows = hx.where(down <= farthest, rows, 1)
    start = 0 if is_known(down) else hx.minimum(row, matrix.max_shape[0] - 1) * down
    near = matrix.view((1, 1), offset=start, strides=(hx.clip(down, 1, farthest), across))
    k.prefetch(near, row if is_known(down) else 0, column, count=columns, rows=rows)
