"""r0sub0 behind the calling contract of Kokoro-Hexagon's harness, which can load it in place of its own."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

import hvxdsl as hx
from hvxdsl.kernels.adain_snake import degenerate_atol
from hvxdsl.kernels.references import Array, sample_weights
from hvxdsl.kernels.resblock import r0sub0_reference
from hvxdsl.ops.adain import adain_snake_pass
from hvxdsl.ops.checks import require_shape
from hvxdsl.ops.conv.scratchless import convolve_without_scratch
from hvxdsl.ops.frames import Extent, Sink, clear_tail

CHANNELS, TAPS = 128, 3
FILTER_SHAPE = (TAPS, CHANNELS, CHANNELS)
FILTER_FLOATS = TAPS * CHANNELS * CHANNELS
BLOB_FLOATS = 298_752


@dataclass(frozen=True)
class Stage:
    """Where a stage of the first sub-iteration has its floats in the blob. The bias follows the filter."""

    filter: int
    alpha: int

    @property
    def bias(self) -> int:
        return self.filter + FILTER_FLOATS


STAGES = (Stage(filter=0, alpha=297_216), Stage(filter=147_840, alpha=297_984))


@hx.kernel(convention="kokoro")
def kokoro_r0sub0(k: hx.Builder, frames: int = 7681) -> None:
    """r0sub0 with a weights blob, and rows of gain1, shift1, gain2 and shift2 as `params`."""
    require_shape(frames)
    z = k.input("z", hx.f32, (CHANNELS, frames))
    extent = Extent.of(k.mask("mask", over=z))
    weights = k.input("weights", hx.f32, (BLOB_FLOATS,), layout="dense")
    params = k.input("params", hx.f32, (2 * len(STAGES), CHANNELS))
    # The contract's workspace holds one tensor and no more, so `y` carries the first stage's result.
    activated = k.scratch(hx.f32, z.shape)
    y = k.output("y", hx.f32, z.shape, valid=lambda n: n)

    def run_stage(index: int, source: hx.Tensor, residual: hx.Tensor | None) -> None:
        stage = STAGES[index]
        gains, shifts = params.at(2 * index), params.at(2 * index + 1)
        alphas = weights.view((CHANNELS,), offset=stage.alpha)
        adain_snake_pass(
            k, source, activated, extent, gains=gains, shifts=shifts, alphas=alphas, gain_offset=0.0
        )
        w = weights.view(FILTER_SHAPE, offset=stage.filter)
        bias = weights.view((CHANNELS,), offset=stage.bias)
        convolve_without_scratch(k, activated, Sink(y, extent, residual), w, bias, extent.length)

    clear_tail(k, activated, extent.length)
    clear_tail(k, y, extent.length)
    run_stage(0, z, None)
    run_stage(1, y, z)


@kokoro_r0sub0.reference(snr_db=110.0, atol=degenerate_atol)
def kokoro_r0sub0_reference(z: Array, mask: Array, weights: Array, params: Array) -> Array:
    inputs = {}
    for s, stage in enumerate(STAGES, start=1):
        inputs[f"gamma{s}"], inputs[f"beta{s}"] = params[2 * s - 2] - 1, params[2 * s - 1]
        inputs[f"alpha{s}"] = weights[stage.alpha :][:CHANNELS]
        inputs[f"w{s}"] = weights[stage.filter : stage.bias].reshape(FILTER_SHAPE).T
        inputs[f"b{s}"] = weights[stage.bias :][:CHANNELS]
    return r0sub0_reference(z, mask, **inputs)


@kokoro_r0sub0.sample
def _sample(rng: np.random.Generator) -> dict[str, Array]:
    weights = sample_weights(rng, (BLOB_FLOATS,), TAPS * CHANNELS)
    for stage in STAGES:
        weights[stage.alpha :][:CHANNELS] = rng.standard_normal(CHANNELS)
    return {"weights": weights, "params": rng.normal([[1], [0], [1], [0]], 0.3, (4, CHANNELS))}
