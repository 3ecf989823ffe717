"""Nearest-neighbour upsampling: one permute for each vector of output."""

from __future__ import annotations

import numpy as np

import hvxdsl as hx
from hvxdsl.kernels.checks import Array, masked, require_range, require_shape
from hvxdsl.kernels.frames import Extent, clear_tail, prefetch
from hvxdsl.kernels.lanes import LANES, control_table, permute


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
    for t in k.parallel(0, extent.length, LANES, peel=False):
        prefetch(k, x, 0, t + LANES, LANES, channels)
        for part in k.range(hx.minimum((length - t * factor + LANES - 1) // LANES, factor)):
            for c in k.range(channels):
                value = extent.keep(k, t, x.padded().vector[c, t])
                y.padded().vector[c, t * factor + part * LANES] = permute(k, value, controls.vector[part, 0])


@upsample_nearest.reference(atol=0.0)
def upsample_nearest_reference(x: Array, mask: Array, factor: int) -> Array:
    return np.repeat(masked(x, mask), factor, axis=1)
