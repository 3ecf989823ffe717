"""Convolution of int16 activations with int8 weights, exact at any scale of either."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import hvxdsl as hx
from hvxdsl.ops.conv.cost import Costs
from hvxdsl.ops.conv.direct import Direct
from hvxdsl.ops.conv.filters import Centred, Filter
from hvxdsl.ops.conv.microkernel import GROUP, Tile, add_tap, tiles
from hvxdsl.ops.conv.nest import Block, Outputs, Turn, convolve_in_blocks, problem_of
from hvxdsl.ops.conv.search import best_plan
from hvxdsl.ops.frames import Sink, Source
from hvxdsl.ops.lookahead import Region
from hvxdsl.ops.partition import Part
from hvxdsl.ops.permutes import LANES, Index, ceil_div
from hvxdsl.ops.requantise import WideSum

# A full-scale term is 2^22, so an i32 holds the sum of 511. This many pairs of them are safe.
SAFE_PAIRS = 255


def convolve_w8a16(
    k: hx.Builder,
    source: Source,
    w: hx.Tensor,
    b: hx.Tensor,
    scale: hx.Tensor,
    sink: Sink,
    dilation: int,
    tile: int | None,
    vtcm_bytes: int,
) -> None:
    (out_channels, in_channels, taps), frames = w.shape, source.tensor.shape[1]
    chunks = ceil_div(in_channels, 2 * SAFE_PAIRS)
    pairs = chunks * ceil_div(in_channels, 2 * chunks)
    conv = _Pairs(w, b, out_channels, pairs, taps, taps // 2, min(dilation, frames), scale=scale)
    plan = best_plan(problem_of(conv, source, sink), _Integer.costs(conv), k.threads, tile, vtcm_bytes)
    convolve_in_blocks(k, _Integer, plan, conv, source, sink, source.extent.length)


@dataclass(frozen=True, kw_only=True)
class _Pairs(Centred):
    """vdmpy multiplies two input channels at once, so a 32-bit lane holds one frame of such a pair."""

    scale: hx.Tensor

    @property
    def dtype(self) -> hx.DType:
        return hx.u16

    def weight(self, o: Index, i: Index, tap: Index) -> hx.Scalar:
        w, channels = self.w.view(self.w.shape, hx.u8), self.w.shape[1]
        if channels == 2 * self.in_channels:
            even, odd = (w[o, each, tap].astype(hx.i32) for each in (2 * i, 2 * i + 1))
        else:
            even, odd = (
                hx.where(each < channels, w[o, hx.minimum(each, channels - 1), tap].astype(hx.i32), 0)
                for each in (2 * i, 2 * i + 1)
            )
        both: hx.Scalar = (even | odd << 8).astype(hx.u16)
        return both

    def region(self, group: Index, channels: Part) -> Region:
        return super().region(group, channels.times(2))

    def biased(self, o: Index, values: list[hx.Vector]) -> list[hx.Vector]:
        """The bias is in the sums already, as it goes before the scale."""
        return values


class _Integer(Direct):
    """The direct method on pairs of channels, a chunk of them at a time, with sums of 48 bits."""

    conv: _Pairs

    @staticmethod
    def costs(conv: Filter) -> Costs:
        chunks, direct = ceil_div(conv.in_channels, SAFE_PAIRS), Direct.costs(conv)
        return direct._replace(
            sum_bytes=2 * chunks * direct.sum_bytes,
            multiply_packets=direct.multiply_packets / 2,
            vector_packets=(6 * conv.taps * chunks + 16) * GROUP,
            most_channels=None,
        )

    def allocate(self) -> None:
        pairs, vectors = self.conv.in_channels, self.plan.vectors
        self._chunks = ceil_div(pairs, SAFE_PAIRS)
        self._inputs = self.shared(hx.i32, (pairs, vectors * LANES))
        self._widened = self.own(hx.u32, (self.plan.packed_row,))
        self.results = self.rows(hx.i32, self.partial_frames, self._chunks)
        self._coarse = self.rows(hx.i32, self.partial_frames, self._chunks)

    def load(self, source: Source, block: Block, channels: Part, vectors: Part) -> None:
        k, x_rows, first = self.k, self.conv.w.shape[1], block.start - self.conv.lead * self.conv.dilation
        for t in k.range(vectors.first * LANES, vectors.stop * LANES, 2 * LANES, peel=False):
            unused = hx.maximum(t + 2 * LANES - block.vectors * LANES, 0)
            for pair in channels.each(k):
                rows = [2 * pair, 2 * pair + 1]
                if 2 * self.conv.in_channels > x_rows:
                    rows = [hx.minimum(row, x_rows - 1) for row in rows]
                even, odd = (source.raw(row, first + t, 2 * LANES, unused)[0] for row in rows)
                early, late = hx.interleave(even, odd)
                # In a block of odd length the last half has no place, and its neighbour overwrites it.
                for at, both in ((hx.minimum(t + LANES, self._inputs.shape[1] - LANES), late), (t, early)):
                    self._inputs.vector[pair, at] = source.extent.keep(k, first + at, both.bitcast(hx.i32))

    def multiply(self, block: Block, packed: hx.Tensor, turn: Turn) -> None:
        k, conv = self.k, self.conv
        for done in k.range(conv.taps):
            turn(done)
            weights = self.in_whole_lanes(packed.at(conv.taps - 1 - done))
            is_first = None if conv.taps == 1 else done == 0
            for chunk in k.range(self._chunks):
                low, coarse = self._partial_sums(chunk)
                for tile in tiles(k, block.vectors, self.plan.tile):
                    sums = _multiply(k, weights, self._inputs, chunk, conv.in_channels // self._chunks, tile)
                    tops = [[value >> 16 for value in values] for values in sums]
                    add_tap(low, tile, sums, conv.dilation, is_first)
                    add_tap(coarse, tile, tops, conv.dilation, is_first)

    def outputs(self, block: Block, group: Index) -> Iterator[Outputs]:
        k = self.k
        for row, o in self.conv.channels_of(k, group):
            for vector in k.range((block.frames + LANES - 1) // LANES):
                total = WideSum.of(k.splat(hx.i32, self.conv.b[o]))
                for chunk in range(self._chunks):
                    halves = (each.vector[row, vector * LANES] for each in self._partial_sums(chunk))
                    total = total.plus(WideSum(*halves))
                yield Outputs(row, o, vector, [total.scaled(self.conv.scale[o])])

    def _partial_sums(self, chunk: Index) -> list[hx.Tensor]:
        shape = (GROUP, self.partial_frames)
        return [each.view(shape, offset=chunk * GROUP * shape[1]) for each in (self.results, self._coarse)]


def _multiply(
    k: hx.Builder, weights: hx.Tensor, x: hx.Tensor, chunk: Index, pairs: int, tile: Tile
) -> list[list[hx.Vector]]:
    """A register tile of i32 sums. Weights stay in scalar registers, and two multiplies share a packet."""
    sums = [[k.var(hx.i32, 0) for _ in tile.frames] for _ in tile.rows]
    for pair in k.range(chunk * pairs, chunk * pairs + pairs):
        inputs = [x.vector[pair, t].bitcast(hx.i16) for t in tile.frames]
        for row, totals in zip(tile.rows, sums, strict=True):
            weight = weights[pair * GROUP + row]
            for total, value in zip(totals, inputs, strict=True):
                total.set(k.op.Vw_vdmpyacc_VwVhRb(total.get(), value, weight))
    return [[total.get() for total in totals] for totals in sums]
