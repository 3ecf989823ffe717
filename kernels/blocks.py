"""Cutting time into blocks that stay in the cache, and sharing the blocks among threads."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import hvxdsl as hx
from hvxdsl.kernels.lanes import LANES, Index, ceil_div

MAX_VECTORS = 64


@dataclass(frozen=True)
class Block:
    """`frames` outputs from frame `start`, made from `vectors` of input, for a run of channel groups."""

    start: hx.Scalar
    frames: hx.Scalar
    vectors: hx.Scalar
    groups: tuple[Index, Index]
    is_odd: hx.Condition


@dataclass(frozen=True)
class Blocks:
    """Blocks of `vectors` of input, each overlapping the last by the filter's reach in frames."""

    vectors: int
    overlap: int

    @staticmethod
    def fitting(channels: int, overlap: int, frames: int, tile: int, budget_bytes: int) -> Blocks:
        cached = min(budget_bytes // (128 * channels), MAX_VECTORS)
        # If the two conflict, a block that is mostly overlap is worse than one that misses the cache.
        tiles = max(cached // tile, ceil_div(4 * overlap + 1, LANES * tile))
        return Blocks(min(tiles, ceil_div(frames + overlap, LANES * tile)) * tile, overlap)

    @property
    def step(self) -> int:
        return self.vectors * LANES - self.overlap

    def each(self, k: hx.Builder, length: hx.Scalar, groups: int) -> Iterator[Block]:
        """Loops on the DSP over the first `length` frames.

        Threads share out the groups if there are many, which balances even a short row, and else the blocks.
        """
        if k.threads > 1 and groups >= 4 * k.threads:
            for share in k.parallel(k.threads, peel=False):
                run = (share * groups // k.threads, (share + 1) * groups // k.threads)
                for start in k.range(0, length, self.step, peel=False):
                    yield self._block(start, length, run)
        else:
            yield from self.for_groups(k, length, (0, groups))

    def for_groups(self, k: hx.Builder, length: hx.Scalar, groups: tuple[Index, Index]) -> Iterator[Block]:
        """The same for one run of groups, with the blocks shared out."""
        for start in k.parallel(0, length, self.step, peel=False):
            yield self._block(start, length, groups)

    def _block(self, start: hx.Scalar, length: hx.Scalar, groups: tuple[Index, Index]) -> Block:
        frames = hx.minimum(length - start, self.step)
        return Block(
            start, frames, (frames + self.overlap + LANES - 1) // LANES, groups, start // self.step % 2 == 1
        )
