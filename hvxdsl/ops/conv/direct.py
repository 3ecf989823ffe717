"""Direct convolution: a matrix product for each tap."""

from __future__ import annotations

from collections.abc import Iterator

import hvxdsl as hx
from hvxdsl.ops.conv.cost import Costs
from hvxdsl.ops.conv.filters import Filter
from hvxdsl.ops.conv.microkernel import GROUP, Sums, add_tap, tiles
from hvxdsl.ops.conv.nest import Block, Method, Outputs, Turn
from hvxdsl.ops.frames import Source
from hvxdsl.ops.lookahead import LINE
from hvxdsl.ops.partition import Part
from hvxdsl.ops.permutes import LANES, Index

MOST_TERMS = 1536  # In one sum.


class Direct(Method):
    """Each tap is summed by itself, which rounds least."""

    @staticmethod
    def costs(conv: Filter) -> Costs:
        is_narrow = conv.dtype.lanes > LANES
        return Costs(
            width=LANES,
            overlap=conv.reach,
            reach=conv.reach,
            input_bytes=LINE,
            sum_bytes=GROUP * LINE,
            load_packets=2,
            weight_packets=is_narrow * conv.taps * 0.6,
            multiply_packets=conv.taps * GROUP,
            vector_packets=(4 * conv.taps + 3) * GROUP,
            block_packets=100 + 20 * conv.taps,
            most_channels=MOST_TERMS,
        )

    def allocate(self) -> None:
        plan = self.plan
        self._inputs = self.shared(hx.f32, (plan.slab, plan.vectors * LANES))
        self.results = self.rows(hx.f32, self.partial_frames)
        if self.conv.dtype != hx.f32:
            self._widened = self.own(hx.f32, (plan.packed_row,))

    @property
    def turns(self) -> int:
        return self.conv.taps

    @property
    def partial_frames(self) -> int:
        return (self.plan.vectors + _vectors_beyond(self.conv)) * LANES

    def load(self, source: Source, block: Block, channels: Part, vectors: Part) -> None:
        k, first = self.k, block.start - self.conv.lead * self.conv.dilation
        for t in k.range(vectors.first * LANES, vectors.stop * LANES, LANES, peel=False):
            for i in channels.each(k):
                (self._inputs.vector[i - block.slab.first, t],) = source.read(k, i, first + t, 1)

    def multiply(self, block: Block, packed: hx.Tensor, turn: Turn) -> None:
        k, conv = self.k, self.conv
        tidy = _without_noise if conv.dtype == hx.f16 else lambda value: value
        for done in k.range(conv.taps):
            turn(done)
            weights = self.in_whole_lanes(packed.at(conv.taps - 1 - done))
            is_first = None if conv.taps == 1 else done == 0
            for tile in tiles(k, block.vectors, self.plan.tile):
                sums = Sums(k, tile)
                sums.add(self._inputs, block.slab.count, (weights, 0))
                add_tap(self.results, tile, sums.get(), conv.dilation, is_first, tidy)

    def in_whole_lanes(self, weights: hx.Tensor) -> hx.Tensor:
        """One tap's weights with 32 bits each: an f16 is widened, and a u16 repeated."""
        if weights.dtype.lanes == LANES:
            return weights
        for at in self.k.range(0, weights.shape[0], weights.dtype.lanes):
            for j, half in enumerate(hx.unpack(weights.vector[at])):
                self._widened.vector[at + j * LANES] = half if half.dtype == hx.f32 else half | half << 16
        return self._widened

    def outputs(self, block: Block, group: Index) -> Iterator[Outputs]:
        for row, o in self.conv.channels_of(self.k, group):
            for vector in self.k.range((block.frames + LANES - 1) // LANES):
                yield Outputs(row, o, vector, [self.results.vector[row, vector * LANES]])


class Fused(Direct):
    """For f32. A tile stays in registers for every tap, and the inputs are shifted in place of the sums."""

    @staticmethod
    def costs(conv: Filter) -> Costs:
        vector_packets = (0.7 * conv.taps + 3) * GROUP
        return Direct.costs(conv)._replace(
            vector_packets=vector_packets, most_channels=MOST_TERMS // conv.taps
        )

    def multiply(self, block: Block, packed: hx.Tensor, turn: Turn) -> None:
        k, conv = self.k, self.conv
        for tile in tiles(k, block.vectors, self.plan.tile):
            sums = Sums(k, tile)
            for tap in k.range(conv.taps):
                # The turns are the taps of the first tile.
                turn(tap + (tile.frames[0] + tile.rows[0]) * conv.taps)
                sums.add(self._inputs, block.slab.count, (packed.at(tap), tap * conv.dilation))
            add_tap(self.results, tile, sums.get(), conv.dilation, None)


def _vectors_beyond(conv: Filter) -> int:
    """What `add_tap` reads past a block's end."""
    return conv.dilation // LANES + 2


def _without_noise(value: hx.Vector) -> hx.Vector:
    """Round to 20 bits, still nine more than f16 has.

    qfloat disturbs the last bits even of exact results, so taps that should cancel would leave a denormal.
    """
    rounded: hx.Vector = (value.bitcast(hx.i32) + 8) & -16
    return rounded.bitcast(hx.f32)
