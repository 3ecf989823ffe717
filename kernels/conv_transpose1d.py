"""Transposed convolution by polyphase decomposition, which never multiplies an inserted zero.

Output frame q * stride + p, counted before the padding is cut off, sees only taps p, p + stride... and
inputs q, q - 1... So each of the `stride` phases is a short ordinary convolution of the input.
"""

from __future__ import annotations

import numpy as np

import hvxdsl as hx
from hvxdsl.kernels.blocks import bytes_of
from hvxdsl.kernels.checks import (
    MAX_FRAMES,
    Array,
    masked,
    require_range,
    require_shape,
    sample_weights,
    valid_length,
)
from hvxdsl.kernels.convolution import MAX_PHASES, TILES, Convolver
from hvxdsl.kernels.frames import Extent, Sink, Source, Workspace, bands, clear_tail, prefetch_frames
from hvxdsl.kernels.lanes import LANES, Index, ceil_div, interleave
from hvxdsl.kernels.parts import Part
from hvxdsl.kernels.phases import write_interleaved
from hvxdsl.kernels.tiles import Filter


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
    convolve = Convolver(k, Workspace(k), method, tile)

    x = k.input("x", hx.f32, (in_channels, frames))
    source = Source(x, Extent.of(k.mask("mask", over=x)))
    w = k.input("w", hx.f32, (in_channels, out_channels // groups, taps), layout="dense")
    b = k.input("b", hx.f32, (out_channels,))
    y = k.output("y", hx.f32, (out_channels, frames * stride + beyond), valid=lambda n: n * stride + beyond)
    n = source.extent.length
    length = hx.where(n > 0, hx.maximum(n * stride + beyond, 0), 0)
    clear_tail(k, y, length)
    sink = Sink(y, Extent(length))
    if groups == 1:
        _dense(convolve, source, w, b, sink, length, stride, padding)
    else:
        _grouped(k, source, w, b, sink, length, stride, padding)


def _dense(
    convolve: Convolver,
    source: Source,
    w: hx.Tensor,
    b: hx.Tensor,
    sink: Sink,
    length: hx.Scalar,
    stride: int,
    padding: int,
) -> None:
    """One convolution whose output channels are the phases of `y`'s, then a pass that interleaves them."""
    k = convolve.k
    in_channels, out_channels, taps = w.shape
    phase_taps = ceil_div(taps, stride)

    def weight(row: Index, i: Index, phase_tap: Index) -> hx.Scalar:
        o, tap = row // stride, row % stride + (phase_taps - 1 - phase_tap) * stride
        if taps % stride == 0:
            return w[i, o, tap]
        value: hx.Scalar = hx.where(tap < taps, w[i, o, hx.minimum(tap, taps - 1)], 0.0)
        return value

    rows = out_channels * stride
    shape = (rows, in_channels, phase_taps, phase_taps - 1, 1)
    conv = Filter(*shape, weight, bias=lambda row: b[row // stride], is_transposed=True)
    phases = k.scratch(hx.f32, (rows, ceil_div(sink.tensor.shape[1] + padding, stride)))
    convolve(conv, source, Sink(phases), (length + padding + stride - 1) // stride, 2 * bytes_of(phases))
    for band in bands(k, out_channels, lines=5 * stride):
        for q in k.range(0, (length + stride - 1) // stride, LANES, peel=False):
            prefetch_frames(k, phases, band.times(stride), q + LANES, LANES)
            for o in band.each(k):

                def read(p: Index, o: Index = o, q: Index = q) -> list[hx.Vector]:
                    ahead, uncut = (p + padding) // stride, (p + padding) % stride
                    return [phases.padded().window(o * stride + uncut, q + ahead)]

                write_interleaved(k, sink, o, q * stride, stride, read)


def _grouped(
    k: hx.Builder,
    source: Source,
    w: hx.Tensor,
    b: hx.Tensor,
    sink: Sink,
    length: hx.Scalar,
    stride: int,
    padding: int,
) -> None:
    """Each output channel has few inputs (one, if depthwise), so its phases stay in registers."""
    in_channels, group_outputs, taps = w.shape
    out_channels = sink.tensor.shape[0]
    group_inputs = in_channels * group_outputs // out_channels
    lines = stride + ceil_div(4 * group_inputs, group_outputs)
    for band in bands(k, out_channels, lines):
        first, last = (o // group_outputs for o in (band.first, band.stop - 1))
        inputs = Part(first, last + 1 - first, band.most).times(group_inputs)
        for q in k.range(0, (length + stride - 1) // stride, LANES, peel=False):
            prefetch_frames(k, source.tensor, inputs, q + LANES, LANES)
            for o in band.each(k):
                phases = [k.var(hx.f32, b[o]) for _ in range(stride)]
                for member in k.range(group_inputs) if group_inputs > 1 else [0]:
                    i = o // group_outputs * group_inputs + member
                    for tap in range(taps):
                        behind, p = divmod(tap - padding, stride)
                        phases[p] += source.read(k, i, q - behind, 1)[0] * w[i, o % group_outputs, tap]
                sink.write(k, o, q * stride, interleave(k, [phase.get() for phase in phases]))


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
