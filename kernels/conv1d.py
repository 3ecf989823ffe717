"""Dilated convolution with "same" padding, in f32 or f16."""

from __future__ import annotations

import numpy as np

import hvxdsl as hx
from hvxdsl.kernels.references import Array, masked, sample_weights
from hvxdsl.ops.checks import MAX_FRAMES, require_choice, require_odd_taps, require_range, require_shape
from hvxdsl.ops.conv.filters import Centred
from hvxdsl.ops.conv.methods import METHODS, TILES, Convolver
from hvxdsl.ops.frames import Extent, Sink, Source, clear_tail


@hx.kernel(choices={"method": METHODS, "tile": TILES})
def conv1d(
    k: hx.Builder,
    in_channels: int = 128,
    out_channels: int = 128,
    frames: int = 7681,
    taps: int = 3,
    dilation: int = 1,
    dtype: hx.DType = hx.f32,
    method: str = "auto",
    tile: int | None = None,
    vtcm: int = 0,
) -> None:
    """Convolve the valid frames with "same" zero padding. Sums are f32 whatever the type."""
    require_shape(frames, in_channels=in_channels, out_channels=out_channels)
    require_odd_taps(taps)
    require_range(1, MAX_FRAMES, dilation=dilation)
    require_choice("dtype", dtype.name, ("f32", "f16"))
    x = k.input("x", dtype, (in_channels, frames))
    extent = Extent.of(k.mask("mask", over=x))
    w = k.input("w", dtype, (out_channels, in_channels, taps), layout="dense")
    b = k.input("b", dtype, (out_channels,))
    y = k.output("y", dtype, (out_channels, frames), valid=lambda n: n)
    clear_tail(k, y, extent.length)
    convolve = Convolver(k, method, tile, vtcm)
    convolve(Centred.of(w, b, dilation), Source(x, extent), Sink(y, extent), extent.length)


@conv1d.reference(snr_db=lambda dtype: 110.0 if dtype == hx.f32 else 70.0)
def conv1d_reference(x: Array, mask: Array, w: Array, b: Array, dilation: int = 1) -> Array:
    taps, frames = w.shape[2], x.shape[1]
    step = min(dilation, frames)
    padded = np.pad(masked(x, mask), [(0, 0), (taps // 2 * step,) * 2])
    sums = sum(
        np.ascontiguousarray(w[:, :, tap]) @ padded[:, tap * step :][:, :frames] for tap in range(taps)
    )
    return masked(sums + b[:, None], mask)


@conv1d.sample
def _sample(rng: np.random.Generator, in_channels: int, out_channels: int, taps: int) -> dict[str, Array]:
    return {"w": sample_weights(rng, (out_channels, in_channels, taps), in_channels * taps)}
