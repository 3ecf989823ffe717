"""Cutting a range of channels into parts, and sharing them among the threads."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import hvxdsl as hx
from hvxdsl.ops.permutes import Index, ceil_div


@dataclass(frozen=True)
class Part:
    """`count` indices from `first`. The count is never over `most`."""

    first: Index
    count: Index
    most: int

    @staticmethod
    def whole(count: int) -> Part:
        return Part(0, count, count)

    @property
    def stop(self) -> Index:
        return self.first + self.count

    def times(self, factor: int) -> Part:
        """The rows of these indices, if each has `factor` of them."""
        return Part(self.first * factor, self.count * factor, self.most * factor)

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
                # A loop is quicker if its count is a Python integer.
                is_even = size == 1 or (isinstance(self.count, int) and self.count % size == 0)
                yield Part(
                    self.first + offset, size if is_even else hx.minimum(self.count - offset, size), size
                )

    def shared(self, k: hx.Builder) -> Iterator[Part]:
        """A parallel loop that gives each thread its share, which may be empty."""
        if k.threads == 1:
            yield self
            return
        is_even = isinstance(self.count, int) and self.count % k.threads == 0
        for thread in k.parallel(k.threads, peel=False):
            first, stop = (self.count * each // k.threads for each in (thread, thread + 1))
            most = ceil_div(self.most, k.threads)
            count = self.count // k.threads if is_even else hx.clip(stop - first, 0, most)
            yield Part(self.first + (thread * count if is_even else first), count, most)


def even_size(total: int, most: int) -> int:
    """The size of the fewest parts that hold `total`, with no more than `most` in each (but at least one)."""
    return ceil_div(total, ceil_div(total, max(most, 1)))


def stretches(k: hx.Builder, vectors: hx.Scalar, width: int) -> Iterator[tuple[Index, int]]:
    """Loops on the DSP over `vectors`, `width` at a time and then singly. It gives each start and width."""
    whole: Index = 0
    if width > 1:
        whole = vectors // width * width
        for vector in k.range(0, whole, width, peel=False):
            yield vector, width
    for vector in k.range(whole, vectors, peel=False):
        yield vector, 1
