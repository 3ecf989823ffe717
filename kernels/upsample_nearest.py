"""Nearest-neighbour upsampling: one permute for each vector of output."""

from __future__ import annotations

import numpy as np

import hvxdsl as hx
from hvxdsl.kernels.references import Array, masked
from hvxdsl.ops.checks import require_range, require_shape
from hvxdsl.ops.frames import Extent, clear_tail
from hvxdsl.ops.lookahead import step_of, tiles_ahead
from hvxdsl.ops.partition import Part
from hvxdsl.ops.permutes import LANES, control_table, permute


@hx.kernel
def upsample_nearest(k: hx.Builder, channels: int = 512, frames: int = 1280, factor: int = 2) -> None:
    """Repeat each frame `factor` times."""
    require_shape(frames, channels=channels)
    require_range(1, 1024, factor=factor)
    x = k.input("x", hx.f32, (channels, frames))
    extent = Extent.of(k.mask("mask", over=x))
    y = k.output("y", hx.f32, (channels, frames * factor), valid=lambda n: n * factor)
    length = extent.length * factor
    clear_tail(k, y, length)
    controls = control_table(k, (np.arange(factor * LANES) // factor).reshape(factor, LANES).tolist())
    steps = (extent.length + LANES - 1) // LANES
    for share in Part.whole(channels).shared(k):
        for band, step in tiles_ahead(k, share, steps, lambda band, step: step_of(x, band, step, LANES)):
            t = step * LANES
            for part in k.range(hx.minimum((length - t * factor + LANES - 1) // LANES, factor)):
                for c in band.each(k):
                    value = permute(k, extent.keep(k, t, x.padded().vector[c, t]), controls.vector[part, 0])
                    y.padded().vector[c, t * factor + part * LANES] = value


@upsample_nearest.reference(atol=0.0)
def upsample_nearest_reference(x: Array, mask: Array, factor: int) -> Array:
    return np.repeat(masked(x, mask), factor, axis=1)
