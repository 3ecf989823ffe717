"""A direct three-tap convolution in register tiles, for a caller that has no workspace to give."""

from __future__ import annotations

import hvxdsl as hx
from hvxdsl.ops.frames import Sink, row_vector
from hvxdsl.ops.lookahead import Region, fetch
from hvxdsl.ops.partition import Part
from hvxdsl.ops.permutes import LANES

TILE_CHANNELS, TILE_VECTORS = 4, 3


@hx.function
def convolve_without_scratch(
    k: hx.Builder, source: hx.Tensor, sink: Sink, w: hx.Tensor, bias: hx.Tensor, length: hx.Scalar
) -> None:
    """`w` is [tap, in, out], and its outputs are a multiple of `TILE_CHANNELS`."""
    rows = source.padded()
    stride = rows.shape[1]
    vectors = min(TILE_VECTORS, stride // LANES)
    for start in k.parallel(0, length, vectors * LANES):
        # The last tile steps back to stay inside the row, and computes some frames again.
        t = hx.minimum(start // LANES, stride // LANES - vectors) * LANES
        # A neighbour outside the row is loaded from inside it, and then zeroed.
        neighbours = [
            (row_vector(source, t, j), hx.where(k.valid(t + j * LANES, stride), k.splat(hx.i32, -1), 0))
            for j in (-1, vectors)
        ]
        for o in k.range(0, w.shape[2], TILE_CHANNELS):
            # As many inputs as outputs, so the next tile's arrive during this one.
            channels, frames = Part(o, TILE_CHANNELS, TILE_CHANNELS), vectors * LANES
            fetch(k, Region(source, channels, Part(t + frames + LANES, frames, frames)))
            if sink.residual is not None:
                fetch(k, Region(sink.residual, channels, Part(t, frames, frames)))
            _fetch_weights(k, w, o)
            sums = [[k.var(hx.f32, bias[o + c]) for _ in range(vectors)] for c in range(TILE_CHANNELS)]
            for i in k.range(w.shape[1]):
                left, right = (
                    (rows.vector[i, at].bitcast(hx.i32) & keep).bitcast(hx.f32) for at, keep in neighbours
                )
                row = [left, *(rows.vector[i, t + j * LANES] for j in range(vectors)), right]
                earlier = [hx.shift_lanes(row[j], row[j + 1], LANES - 1) for j in range(vectors)]
                _accumulate(sums, earlier, w.at(0).at(i), o)
                _accumulate(sums, row[1:-1], w.at(1).at(i), o)
                later = [hx.shift_lanes(row[j + 1], row[j + 2], 1) for j in range(vectors)]
                _accumulate(sums, later, w.at(2).at(i), o)
            for c in range(TILE_CHANNELS):
                sink.write(k, o + c, t, [each.get() for each in sums[c]])


def _fetch_weights(k: hx.Builder, w: hx.Tensor, o: hx.Scalar) -> None:
    """A line of weights serves several tiles of outputs, so each fetches a share of the next lines."""
    taps, inputs, outputs = w.shape
    share = taps * inputs * TILE_CHANNELS // LANES
    rows = Part(o % LANES // TILE_CHANNELS * share, share, share)
    columns = Part((o // LANES + 1) * LANES % outputs, LANES, LANES)
    fetch(k, Region(w.view((taps * inputs, outputs)), rows, columns))


def _accumulate(sums: list[list[hx.VectorVar]], windows: list[hx.Vector], w: hx.Tensor, o: hx.Scalar) -> None:
    for c, channel in enumerate(sums):
        for j, window in enumerate(windows):
            channel[j] += window * w[o + c]
