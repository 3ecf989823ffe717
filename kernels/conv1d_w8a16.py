"""Dilated convolution of int16 activations with int8 weights, exact at any scale of either."""

from __future__ import annotations

import numpy as np

import hvxdsl as hx
from hvxdsl.kernels.conv1d import conv1d_reference
from hvxdsl.kernels.references import Array, masked, scale_and_round_reference
from hvxdsl.ops.checks import MAX_FRAMES, require_odd_taps, require_range, require_shape, require_vtcm
from hvxdsl.ops.conv.integer import convolve_w8a16
from hvxdsl.ops.frames import Extent, Sink, Source, clear_tail

MAX_TERMS = 1 << 16


@hx.kernel(choices={"tile": (2, 3, 4, 5)})
def conv1d_w8a16(
    k: hx.Builder,
    in_channels: int = 128,
    out_channels: int = 128,
    frames: int = 7681,
    taps: int = 3,
    dilation: int = 1,
    tile: int | None = None,
    vtcm: int = 0,
) -> None:
    """Convolve in integers, then scale each channel's sum and bias, round to nearest even and saturate."""
    require_shape(frames, in_channels=in_channels, out_channels=out_channels)
    require_odd_taps(taps)
    require_vtcm(vtcm)
    require_range(1, MAX_FRAMES, dilation=dilation)
    if tile is not None:
        require_range(2, 6, tile=tile)
    require_range(1, MAX_TERMS, **{"in_channels * taps": in_channels * taps})
    x = k.input("x", hx.i16, (in_channels, frames))
    extent = Extent.of(k.mask("mask", over=x))
    w = k.input("w", hx.i8, (out_channels, in_channels, taps), layout="dense")
    b = k.input("b", hx.i32, (out_channels,))
    scale = k.input("scale", hx.f32, (out_channels,))
    y = k.output("y", hx.i16, (out_channels, frames), valid=lambda n: n)

    clear_tail(k, y, extent.length)
    convolve_w8a16(k, Source(x, extent), w, b, scale, Sink(y, extent), dilation, tile, vtcm << 20)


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
