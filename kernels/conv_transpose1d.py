"""Transposed convolution, as PyTorch defines it."""

from __future__ import annotations

import numpy as np

import hvxdsl as hx
from hvxdsl.kernels.references import Array, masked, sample_weights, valid_length
from hvxdsl.ops.checks import MAX_FRAMES, require_range, require_shape
from hvxdsl.ops.conv.methods import MAX_PHASES, TILES, Convolver
from hvxdsl.ops.conv.transposed import Dense, grouped
from hvxdsl.ops.frames import Extent, Sink, Source, clear_tail
from hvxdsl.ops.permutes import LANES


@hx.kernel(choices={"method": ("direct", "winograd"), "tile": TILES})
def conv_transpose1d(
    k: hx.Builder,
    in_channels: int = 256,
    out_channels: int = 128,
    frames: int = 1280,
    taps: int = 12,
    stride: int = 6,
    padding: int = 0,
    output_padding: int = 0,
    groups: int = 1,
    method: str = "auto",
    tile: int | None = None,
    vtcm: int = 0,
) -> None:
    """Upsample by a transposed convolution, as PyTorch defines it."""
    require_shape(frames, in_channels=in_channels, out_channels=out_channels, groups=groups)
    require_range(1, MAX_PHASES, stride=stride)
    require_range(1, 256, taps=taps)
    require_range(0, MAX_FRAMES, padding=padding)
    require_range(0, stride - 1, output_padding=output_padding)
    if in_channels % groups or out_channels % groups:
        raise hx.HvxError(
            f"groups is {groups}, but must divide both {in_channels} and {out_channels} channels"
        )
    beyond = taps + output_padding - 2 * padding - stride
    if frames * stride + beyond < 1:
        raise hx.HvxError(f"padding is {padding}, which leaves no output from {frames} frames")
    convolve = Convolver(k, method, tile, vtcm)

    x = k.input("x", hx.f32, (in_channels, frames))
    source = Source(x, Extent.of(k.mask("mask", over=x)))
    w = k.input("w", hx.f32, (in_channels, out_channels // groups, taps), layout="dense")
    b = k.input("b", hx.f32, (out_channels,))
    y = k.output("y", hx.f32, (out_channels, frames * stride + beyond), valid=lambda n: n * stride + beyond)
    n = source.extent.length
    length = hx.where(n > 0, hx.maximum(n * stride + beyond, 0), 0)
    # The vector that holds the last valid frame is written whole.
    clear_tail(k, y, length + LANES - 1)
    sink = Sink(y, Extent(length))
    if groups == 1:
        Dense(convolve, source, w, b, sink, length, stride, padding).record()
    else:
        grouped(k, source, w, b, sink, length, stride, padding)


@conv_transpose1d.reference(snr_db=110.0)
def conv_transpose1d_reference(
    x: Array,
    mask: Array,
    w: Array,
    b: Array,
    stride: int,
    padding: int = 0,
    output_padding: int = 0,
    groups: int = 1,
) -> Array:
    frames, taps = x.shape[1], w.shape[2]
    inputs = masked(x, mask).reshape(groups, -1, frames)
    weights = w.reshape(groups, -1, *w.shape[1:]).transpose(3, 0, 2, 1).copy()
    full = np.zeros((len(b), (frames - 1) * stride + taps + output_padding))
    for tap in range(taps):
        full[:, tap::stride][:, :frames] += (weights[tap] @ inputs).reshape(-1, frames)
    y = full[:, padding : full.shape[1] - padding] + b[:, None]
    n = valid_length(mask)
    return masked(y, np.arange(y.shape[1]) < (n and y.shape[1] - (frames - n) * stride))


@conv_transpose1d.sample
def _sample(
    rng: np.random.Generator, in_channels: int, out_channels: int, taps: int, groups: int
) -> dict[str, Array]:
    return {"w": sample_weights(rng, (in_channels, out_channels // groups, taps), in_channels // groups)}
