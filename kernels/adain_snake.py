"""Adaptive instance normalisation, then the Snake activation y + sin(alpha * y)^2 / alpha."""

from __future__ import annotations

import numpy as np

import hvxdsl as hx
from hvxdsl.kernels.references import Array, masked
from hvxdsl.ops.adain import EPSILON, adain_snake_pass
from hvxdsl.ops.checks import require_choice, require_shape
from hvxdsl.ops.frames import Extent, clear_tail


@hx.kernel
def adain_snake(k: hx.Builder, channels: int = 128, frames: int = 7681, dtype: hx.DType = hx.f32) -> None:
    """Normalise each channel over its valid frames, scale and shift it, and apply Snake."""
    require_shape(frames, channels=channels)
    require_choice("dtype", dtype.name, ("f32", "f16"))
    x = k.input("x", dtype, (channels, frames))
    extent = Extent.of(k.mask("mask", over=x))
    gamma, beta, alpha = (k.input(name, hx.f32, (channels,)) for name in ("gamma", "beta", "alpha"))
    y = k.output("y", dtype, (channels, frames), valid=lambda n: n)
    clear_tail(k, y, extent.length)
    adain_snake_pass(k, x, y, extent, gains=gamma, shifts=beta, alphas=alpha)


def degenerate_atol(frames: int) -> float | None:
    """A few frames may be almost equal, and then x's rounding is multiplied by up to 316."""
    return 2e-3 if frames < 8 else None


@adain_snake.reference(snr_db=lambda dtype: 110.0 if dtype == hx.f32 else 70.0, atol=degenerate_atol)
def adain_snake_reference(x: Array, mask: Array, gamma: Array, beta: Array, alpha: Array) -> Array:
    count = max(np.count_nonzero(mask), 1)
    x = masked(x, mask)
    centred = masked(x - x.sum(1, keepdims=True) / count, mask)
    variance = (centred**2).sum(1, keepdims=True) / count
    y = (1 + gamma[:, None]) * centred / np.sqrt(variance + EPSILON) + beta[:, None]
    divisor = np.where(alpha == 0, 1, alpha)[:, None]
    return masked(y + np.sin(alpha[:, None] * y) ** 2 / divisor, mask)
