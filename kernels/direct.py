"""Direct convolution: a matrix product for each tap, over blocks of time that stay in the cache."""

from __future__ import annotations

import hvxdsl as hx
from hvxdsl.kernels.blocks import Blocks
from hvxdsl.kernels.frames import Sink, Source, Workspace, loose_windows
from hvxdsl.kernels.lanes import LANES
from hvxdsl.kernels.tiles import GROUP, Filter, Weights, add_tap, multiply, tiles

# Half of a 512 KiB cache: while a block is copied in, the frames that it comes from need as much again.
BLOCK_BYTES = 256 * 1024


def convolve_direct(
    k: hx.Builder,
    workspace: Workspace,
    conv: Filter,
    source: Source,
    sink: Sink,
    length: hx.Scalar,
    tile: int,
) -> None:
    capacity, lanes = sink.tensor.shape[1], sink.tensor.dtype.lanes
    blocks = Blocks.fitting(conv.in_channels, conv.reach, capacity, tile, BLOCK_BYTES)
    weights = Weights(k, workspace, conv, once=capacity <= blocks.step)
    inputs = workspace.get("inputs", hx.f32, (conv.in_channels, blocks.vectors * LANES), per_thread=True)
    reach = (blocks.vectors + conv.dilation // LANES + 2) * LANES
    partial = workspace.with_margins("partial", hx.f32, GROUP, reach)
    tidy = _without_noise if source.tensor.dtype == hx.f16 else lambda value: value

    for block in blocks.each(k, length, conv.groups):
        first = block.start - conv.lead * conv.dilation
        for t in k.range(0, block.vectors * LANES, LANES, peel=False):
            source.prefetch(k, first + t + LANES, LANES, range(conv.in_channels))
            for i in k.range(conv.in_channels):
                (inputs.vector[i, t],) = source.read(k, i, first + t, 1)

        for group, taps in weights.in_turn(block):
            for done in k.range(conv.taps):
                for each in tiles(k, block.vectors, tile):
                    sums = multiply(k, taps.at(conv.taps - 1 - done), inputs, each)
                    is_first = None if conv.taps == 1 else done == 0
                    add_tap(partial, each, sums, conv.dilation, is_first, tidy)

            for t, store in sink.covering(k, block.start, block.frames):
                for row, o in conv.channels_of(k, group):
                    store(o, conv.biased(o, loose_windows(partial, row, t, lanes // LANES)))


def _without_noise(value: hx.Vector) -> hx.Vector:
    """Round to 20 bits, still nine more than f16 has.

    qfloat disturbs the last bits even of exact results, so taps that should cancel would leave a denormal.
    """
    rounded: hx.Vector = (value.bitcast(hx.i32) + 8) & -16
    return rounded.bitcast(hx.f32)
