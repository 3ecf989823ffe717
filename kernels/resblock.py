"""Kokoro's residual block, and its first sub-iteration alone."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

import hvxdsl as hx
from hvxdsl.kernels.adain_snake import adain_snake_reference, degenerate_atol
from hvxdsl.kernels.conv1d import conv1d_reference
from hvxdsl.kernels.references import Array, masked, sample_weights
from hvxdsl.ops.adain import adain_snake_pass
from hvxdsl.ops.checks import require_odd_taps, require_shape
from hvxdsl.ops.conv.cache import spread_scratch
from hvxdsl.ops.conv.filters import Centred
from hvxdsl.ops.conv.methods import METHODS, TILES, Convolver
from hvxdsl.ops.frames import Extent, Sink, Source, clear_tail

DILATIONS = (1, 3, 5)


class Stage(NamedTuple):
    """The parameters of one AdaIN, Snake and convolution."""

    gamma: hx.Tensor
    beta: hx.Tensor
    alpha: hx.Tensor
    w: hx.Tensor
    b: hx.Tensor


@hx.kernel(choices={"method": ("direct", "winograd"), "tile": TILES})
def r0sub0(
    k: hx.Builder,
    channels: int = 128,
    frames: int = 7681,
    method: str = "auto",
    tile: int | None = None,
    vtcm: int = 0,
) -> None:
    """Twice AdaIN, Snake and a 3-tap convolution, then the residual: a third of a resblock."""
    require_shape(frames, channels=channels)
    x = k.input("x", hx.f32, (channels, frames))
    extent = Extent.of(k.mask("mask", over=x))
    first, second = (_declare_stage(k, s, (channels,), 3) for s in (1, 2))
    y = k.output("y", hx.f32, (channels, frames), valid=lambda n: n)
    clear_tail(k, y, extent.length)
    _sub_iteration(Convolver(k, method, tile, vtcm), x, y, extent, first, second, dilation=1)


@hx.kernel(choices={"method": METHODS, "tile": TILES})
def resblock(
    k: hx.Builder,
    channels: int = 128,
    frames: int = 7681,
    taps: int = 3,
    method: str = "auto",
    tile: int | None = None,
    vtcm: int = 0,
) -> None:
    """A whole residual block: three sub-iterations, with dilations 1, 3 and 5."""
    require_shape(frames, channels=channels)
    require_odd_taps(taps)
    x = k.input("x", hx.f32, (channels, frames))
    extent = Extent.of(k.mask("mask", over=x))
    stages = [_declare_stage(k, s, (len(DILATIONS), channels), taps) for s in (1, 2)]
    y = k.output("y", hx.f32, (channels, frames), valid=lambda n: n)
    clear_tail(k, y, extent.length)
    convolve = Convolver(k, method, tile, vtcm)
    between = k.scratch(hx.f32, (channels, frames))
    for j, (source, target) in enumerate([(x, y), (y, between), (between, y)]):
        first, second = (Stage(*(tensor.at(j) for tensor in stage)) for stage in stages)
        _sub_iteration(convolve, source, target, extent, first, second, DILATIONS[j])


def _declare_stage(k: hx.Builder, s: int, shape: tuple[int, ...], taps: int) -> Stage:
    gamma, beta, alpha = (k.input(f"{name}{s}", hx.f32, shape) for name in ("gamma", "beta", "alpha"))
    w = k.input(f"w{s}", hx.f32, (*shape, shape[-1], taps), layout="dense")
    return Stage(gamma, beta, alpha, w, k.input(f"b{s}", hx.f32, shape))


def _sub_iteration(
    convolve: Convolver,
    x: hx.Tensor,
    y: hx.Tensor,
    extent: Extent,
    first: Stage,
    second: Stage,
    dilation: int,
) -> None:
    """y = x + second(first(x)). Between the stages, `y` holds the first one's result."""
    activated = spread_scratch(convolve.k, hx.f32, *x.max_shape)

    def run(stage: Stage, source: hx.Tensor, sink: Sink, dilation: int) -> None:
        adain_snake_pass(
            convolve.k, source, activated, extent, gains=stage.gamma, shifts=stage.beta, alphas=stage.alpha
        )
        conv = Centred.of(stage.w, stage.b, dilation)
        convolve(conv, Source(activated, extent), sink, extent.length)

    run(first, x, Sink(y, extent), dilation)
    run(second, y, Sink(y, extent, residual=x), 1)


def _sub_iteration_reference(inputs: Mapping[str, Array], x: Array, mask: Array, dilation: int) -> Array:
    y = x
    for s, stage_dilation in ((1, dilation), (2, 1)):
        gamma, beta, alpha, w, b = (inputs[f"{name}{s}"] for name in Stage._fields)
        y = conv1d_reference(adain_snake_reference(y, mask, gamma, beta, alpha), mask, w, b, stage_dilation)
    return masked(x + y, mask)


@r0sub0.reference(snr_db=110.0, atol=degenerate_atol)
def r0sub0_reference(x: Array, mask: Array, **inputs: Any) -> Array:
    return _sub_iteration_reference(inputs, x, mask, 1)


@resblock.reference(snr_db=110.0, atol=degenerate_atol)
def resblock_reference(x: Array, mask: Array, **inputs: Any) -> Array:
    for j, dilation in enumerate(DILATIONS):
        stages = {f"{name}{s}": inputs[f"{name}{s}"][j] for name in Stage._fields for s in (1, 2)}
        x = _sub_iteration_reference(stages, x, mask, dilation)
    return x


def _sample_stages(rng: np.random.Generator, shape: tuple[int, ...], taps: int) -> dict[str, Array]:
    """Gains of Kokoro's size: much larger ones would make the block chaotic, and any rounding visible."""
    inputs = {}
    for s in (1, 2):
        inputs[f"gamma{s}"] = rng.normal(0, 0.3, shape).astype(np.float32)
        inputs[f"w{s}"] = sample_weights(rng, (*shape, shape[-1], taps), shape[-1] * taps)
    return inputs


@r0sub0.sample
def _sample_r0sub0(rng: np.random.Generator, channels: int) -> dict[str, Array]:
    return _sample_stages(rng, (channels,), 3)


@resblock.sample
def _sample_resblock(rng: np.random.Generator, channels: int, taps: int) -> dict[str, Array]:
    return _sample_stages(rng, (len(DILATIONS), channels), taps)
