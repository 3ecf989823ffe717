"""Cutting a range of channels into parts, and dealing them to the threads."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import hvxdsl as hx
from hvxdsl.ops.permutes import Index, ceil_div


@dataclass(frozen=True)
class Part:
    """`count` indices from `first`, for one `thread`. The count is never over `most`."""

    first: Index
    count: Index
    most: int
    thread: Index = 0

    @staticmethod
    def whole(count: int) -> Part:
        return Part(0, count, count)

    @property
    def stop(self) -> Index:
        return self.first + self.count

    def times(self, factor: int) -> Part:
        """The rows of these indices, if each has `factor` of them."""
        return Part(self.first * factor, self.count * factor, self.most * factor)

    def split(self, at: Index) -> tuple[Part, Part]:
        return Part(self.first, at - self.first, self.most), Part(at, self.stop - at, self.most)

    def each(self, k: hx.Builder) -> Iterator[hx.Scalar]:
        """A loop on the DSP over the indices."""
        for offset in k.range(self.count, peel=False):
            yield self.first + offset

    def cut(self, k: hx.Builder, size: int) -> Iterator[Part]:
        """A loop on the DSP, if one is needed, over parts of `size`. The last may be short."""
        if size >= self.most:
            yield self
        else:
            for offset in k.range(0, self.count, size, peel=False):
                yield self._at(offset, size, self.thread)

    def dealt(self, k: hx.Builder, size: int) -> Iterator[Part]:
        """The same with the threads taking turns, so that they move through the range together."""
        if k.threads == 1:
            yield from self.cut(k, size)
        else:
            for thread in k.parallel(k.threads, peel=False):
                for offset in k.range(thread * size, self.count, k.threads * size, peel=False):
                    yield self._at(offset, size, thread)

    def _at(self, offset: hx.Scalar, size: int, thread: Index) -> Part:
        # A loop is quicker if its count is a Python integer.
        is_even = size == 1 or (isinstance(self.count, int) and self.count % size == 0)
        count = size if is_even else hx.minimum(self.count - offset, size)
        return Part(self.first + offset, count, size, thread)


def even_size(total: int, most: int) -> int:
    """The size of the fewest parts that hold `total`, with no more than `most` in each (but at least one)."""
    return ceil_div(total, ceil_div(total, max(most, 1)))


def starts(k: hx.Builder, stop: hx.Scalar, step: int, capacity: int) -> Iterable[Index]:
    """`k.range(0, stop, step)`, or just 0 if one step covers the most that `stop` can be."""
    return [0] if step >= capacity else k.range(0, stop, step, peel=False)


def stretches(k: hx.Builder, vectors: hx.Scalar, width: int) -> Iterator[tuple[Index, int]]:
    """Loops on the DSP over `vectors`, `width` at a time and then singly. It gives each start and width."""
    whole: Index = 0
    if width > 1:
        whole = vectors // width * width
        for vector in k.range(0, whole, width, peel=False):
            yield vector, width
    for vector in k.range(whole, vectors, peel=False):
        yield vector, 1
