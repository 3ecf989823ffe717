"""Direct convolution: a matrix product for each tap, over blocks of time that stay in the cache."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import hvxdsl as hx
from hvxdsl.kernels.frames import Sink, Source, Workspace
from hvxdsl.kernels.lanes import LANES, ceil_div
from hvxdsl.kernels.tiles import GROUP, Filter, add_tap, multiply, pack_weights, tiles

# Half of a 512 KiB cache: while a block is copied in, the frames that it comes from need as much again.
BLOCK_BYTES = 256 * 1024


@dataclass(frozen=True)
class Blocks:
    """Time, cut into blocks of input that overlap by the filter's reach."""

    vectors: int
    overlap: int

    @staticmethod
    def fitting(conv: Filter, frames: int, tile: int, budget: int = BLOCK_BYTES) -> Blocks:
        overlap = (conv.taps - 1) * conv.dilation
        cached = budget // (128 * conv.in_channels)
        # If the two conflict, a block that is mostly overlap is worse than one that misses the cache.
        vectors = max(min(cached, 64) // tile, ceil_div(4 * overlap + 1, LANES * tile)) * tile
        return Blocks(min(vectors, ceil_div(frames + overlap, LANES * tile) * tile), overlap)

    @property
    def step(self) -> int:
        return self.vectors * LANES - self.overlap

    def each(self, k: hx.Builder, length: hx.Scalar) -> Iterator[tuple[hx.Scalar, hx.Scalar, hx.Scalar]]:
        """A parallel loop that gives a block's first output frame, its outputs, and its vectors of input."""
        for start in k.parallel(0, length, self.step):
            frames = hx.minimum(length - start, self.step)
            yield start, frames, (frames + self.overlap + LANES - 1) // LANES


def convolve_direct(
    k: hx.Builder,
    workspace: Workspace,
    conv: Filter,
    source: Source,
    sink: Sink,
    length: hx.Scalar,
    tile: int,
) -> None:
    blocks = Blocks.fitting(conv, sink.tensor.shape[1], tile)
    weights = pack_weights(k, workspace, conv, hx.f32)
    block = workspace.get("block", hx.f32, (conv.in_channels, blocks.vectors * LANES), per_thread=True)
    reach = (blocks.vectors + conv.dilation // LANES + 2) * LANES
    partial = workspace.get("partial", hx.f32, (GROUP, reach), per_thread=True)
    lanes = sink.tensor.dtype.lanes
    for start, frames, vectors in blocks.each(k, length):
        first = start - conv.lead * conv.dilation
        source.prefetch(k, first, blocks.vectors * LANES, range(conv.in_channels))
        for vector in k.range(vectors, peel=False):
            for i in k.range(conv.in_channels):
                (block.vector[i, vector * LANES],) = source.read(k, i, first + vector * LANES, 1)
        for group in k.range(conv.groups):
            for done in k.range(conv.taps):
                is_first = None if conv.taps == 1 else done == 0
                for each in tiles(k, vectors, tile):
                    sums = multiply(k, weights.at(group, conv.taps - 1 - done), block, each)
                    add_tap(partial, each, sums, conv.dilation, is_first)
            for t in k.range(0, frames, lanes, peel=False):
                for row, o in conv.channels_of(k, group):
                    values = [partial.vector[row, t + j] for j in range(0, lanes, LANES)]
                    if conv.bias is not None:
                        values = [value + conv.bias(o) for value in values]
                    sink.write_part(k, o, start + t, values, frames - t)
