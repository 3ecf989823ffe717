"""Dilated convolution of int16 activations with int8 weights, exact at any scale of either."""

from __future__ import annotations

import numpy as np

import hvxdsl as hx
from hvxdsl.kernels.blocks import Blocks
from hvxdsl.kernels.checks import MAX_FRAMES, Array, masked, require_odd_taps, require_range, require_shape
from hvxdsl.kernels.conv1d import conv1d_reference
from hvxdsl.kernels.frames import Extent, Sink, Workspace, clear_tail, loose_windows, prefetch, raw_windows
from hvxdsl.kernels.lanes import LANES, Index, ceil_div
from hvxdsl.kernels.requantise import WideSum, scale_and_round, scale_and_round_reference
from hvxdsl.kernels.tiles import GROUP, Filter, Tile, Weights, add_tap, tiles

# A full-scale term is 2^22, so an i32 holds the sum of 511. This many pairs of them are safe.
SAFE_PAIRS = 255
MAX_TERMS = 1 << 16
BLOCK_BYTES = 192 * 1024


@hx.kernel(choices={"tile": (2, 3, 4, 5)})
def conv1d_w8a16(
    k: hx.Builder,
    in_channels: int = 128,
    out_channels: int = 128,
    frames: int = 7681,
    taps: int = 3,
    dilation: int = 1,
    tile: int = 4,
) -> None:
    """Convolve in integers, then scale each channel's sum and bias, round to nearest even and saturate."""
    require_shape(frames, in_channels=in_channels, out_channels=out_channels)
    require_odd_taps(taps)
    require_range(1, MAX_FRAMES, dilation=dilation)
    require_range(2, 6, tile=tile)
    require_range(1, MAX_TERMS, **{"in_channels * taps": in_channels * taps})
    x = k.input("x", hx.i16, (in_channels, frames))
    extent = Extent.of(k.mask("mask", over=x))
    w = k.input("w", hx.i8, (out_channels, in_channels, taps), layout="dense")
    b = k.input("b", hx.i32, (out_channels,))
    scale = k.input("scale", hx.f32, (out_channels,))
    y = k.output("y", hx.i16, (out_channels, frames), valid=lambda n: n)

    # vdmpy multiplies two input channels at once, so a 32-bit lane holds one frame of such a pair.
    runs = ceil_div(in_channels, 2 * SAFE_PAIRS)
    run_pairs = ceil_div(in_channels, 2 * runs)
    pairs = runs * run_pairs

    def channel(i: Index) -> Index:
        return i if 2 * pairs == in_channels else hx.minimum(i, in_channels - 1)

    def weight_pair(o: Index, pair: Index, tap: Index) -> hx.Scalar:
        even, odd = (
            w.view(w.shape, hx.u8)[o, channel(i), tap].astype(hx.i32) for i in (2 * pair, 2 * pair + 1)
        )
        if 2 * pairs != in_channels:
            even, odd = (
                hx.where(2 * pair < in_channels, even, 0),
                hx.where(2 * pair + 1 < in_channels, odd, 0),
            )
        both: hx.Scalar = (even | odd << 8).astype(hx.u16)
        return both

    conv = Filter(
        out_channels, pairs, taps, taps // 2, min(dilation, frames), weight_pair, bias=None, dtype=hx.u16
    )
    blocks = Blocks.fitting(conv.in_channels, conv.reach, frames, tile, BLOCK_BYTES)
    workspace = Workspace(k)
    weights = Weights(k, workspace, conv, once=frames <= blocks.step)
    inputs = k.scratch(hx.i32, (pairs, (blocks.vectors + 1) * LANES), per_thread=True)
    reach = (blocks.vectors + conv.dilation // LANES + 2) * LANES
    low, coarse = (k.scratch(hx.i32, (runs, GROUP, reach), per_thread=True) for _ in range(2))
    results = workspace.with_margins("results", hx.i32, GROUP, blocks.vectors * LANES)

    clear_tail(k, y, extent.length)
    for block in blocks.each(k, extent.length, conv.groups):
        first = block.start - conv.lead * conv.dilation
        for t in k.range(0, block.vectors * LANES, 2 * LANES, peel=False):
            prefetch(k, x, 0, first + t + 2 * LANES, 2 * LANES, in_channels)
            for pair in k.range(pairs):
                even, odd = (
                    raw_windows(x, channel(i), first + t, 2 * LANES)[0] for i in (2 * pair, 2 * pair + 1)
                )
                for j, both in zip((0, LANES), hx.interleave(even, odd), strict=True):
                    inputs.vector[pair, t + j] = extent.keep(k, first + t + j, both.bitcast(hx.i32))

        for group, packed in weights.in_turn(block):
            for done in k.range(taps):
                is_first = None if taps == 1 else done == 0
                for run in k.range(runs):
                    for each in tiles(k, block.vectors, tile):
                        sums = _multiply(k, packed.at(taps - 1 - done), inputs, run, run_pairs, each)
                        tops = [[value >> 16 for value in values] for values in sums]
                        add_tap(low.at(run), each, sums, conv.dilation, is_first)
                        add_tap(coarse.at(run), each, tops, conv.dilation, is_first)

            for row, o in conv.channels_of(k, group):
                for t in k.range(0, block.frames, LANES):
                    total = WideSum.of(k.splat(hx.i32, b[o]))
                    for index in range(runs):
                        total = total.plus(WideSum(low.vector[index, row, t], coarse.vector[index, row, t]))
                    results.vector[row, t] = scale_and_round(k, total, scale[o])
            for t, store in Sink(y, extent).covering(k, block.start, block.frames):
                for row, o in conv.channels_of(k, group):
                    store(o, loose_windows(results, row, t, 2))


def _multiply(
    k: hx.Builder, weights: hx.Tensor, x: hx.Tensor, run: Index, pairs: int, tile: Tile
) -> list[list[hx.Vector]]:
    """A register tile of i32 sums. Weights stay in scalar registers, and two multiplies share a packet."""
    sums = [[k.var(hx.i32, 0) for _ in tile.frames] for _ in tile.rows]
    for pair in k.range(run * pairs, run * pairs + pairs):
        inputs = [x.vector[pair, t].bitcast(hx.i16) for t in tile.frames]
        for row, totals in zip(tile.rows, sums, strict=True):
            weight = weights[pair * GROUP + row]
            for total, value in zip(totals, inputs, strict=True):
                total.set(k.op.Vw_vdmpyacc_VwVhRb(total.get(), value, weight))
    return [[total.get() for total in totals] for totals in sums]


@conv1d_w8a16.reference
def conv1d_w8a16_reference(
    x: Array, mask: Array, w: Array, b: Array, scale: Array, dilation: int = 1
) -> Array:
    # These sums are whole numbers below 2^53, so float64 is exact, and far quicker than int64.
    total = conv1d_reference(x.astype(float), mask, w.astype(float), b.astype(float), dilation)
    rounded = scale_and_round_reference(total, scale[:, None])
    return masked(np.clip(rounded, -32768, 32767), mask).astype(np.int16)


@conv1d_w8a16.sample
def _sample(rng: np.random.Generator, in_channels: int, out_channels: int, taps: int) -> dict[str, Array]:
    """Scales that saturate a few full-range outputs, and leave the rest in range."""
    return {"scale": (rng.uniform(0.3, 1, out_channels) / (74 * (in_channels * taps) ** 0.5)).astype("f4")}
