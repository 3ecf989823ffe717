"""What the host does once, before it calls a kernel: style tables, and quantising weights."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

import hvxdsl as hx
from hvxdsl.kernels.references import Array

__all__ = ["quantise_activations", "quantise_w8a16", "style_tables"]


def style_tables(style: ArrayLike, fc_weight: ArrayLike, fc_bias: ArrayLike) -> tuple[Array, Array]:
    """A voice's (gamma, beta), each [..., channels], from AdaIN's linear layer.

    `fc_weight` is [..., 2 * channels, style] and `fc_bias` [..., 2 * channels], as in PyTorch. Stack the
    three layers of a resblock's stage to get its `gamma{s}` and `beta{s}`.
    """
    vector, weight, bias = _finite(style=np.squeeze(style), fc_weight=fc_weight, fc_bias=fc_bias)
    vector = np.atleast_1d(vector)
    if (
        weight.ndim < 2
        or weight.shape[-2] % 2
        or weight.shape != bias.shape + vector.shape
        or vector.ndim > 1
    ):
        raise hx.HvxError(
            f"style, fc_weight and fc_bias have shapes {list(vector.shape)}, {list(weight.shape)} and "
            f"{list(bias.shape)}, but must be [style], [..., 2 * channels, style] and [..., 2 * channels]"
        )
    gamma, beta = np.split((weight @ vector + bias).astype(np.float32), 2, axis=-1)
    return gamma, beta


def quantise_activations(x: ArrayLike, step: float | None = None) -> tuple[Array, float]:
    """(int16 values, step), where x is about values * step. By default the largest |x| is full scale."""
    (values,) = _finite(x=x)
    step = float(np.abs(values).max(initial=0)) / 32767 or 1.0 if step is None else step
    _require_positive(step=step)
    return np.clip(np.rint(values / step), -32768, 32767).astype(np.int16), step


def quantise_w8a16(w: ArrayLike, b: ArrayLike, x_step: float, y_step: float) -> dict[str, Array]:
    """The `w`, `b` and `scale` inputs of conv1d_w8a16, for activations in steps of `x_step` and `y_step`."""
    weights, bias = _finite(w=w, b=b)
    _require_positive(x_step=x_step, y_step=y_step)
    if weights.ndim != 3 or bias.shape != weights.shape[:1] or not weights.size:
        raise hx.HvxError(
            f"w and b have shapes {list(weights.shape)} and {list(bias.shape)}, "
            "but must be [out, in, taps] and [out]"
        )
    # A channel with tiny weights takes a coarser step if its bias would not otherwise fit an i32.
    steps = np.maximum(np.abs(weights).max((1, 2)) / 127, np.abs(bias) / (x_step * (2**31 - 1)))
    steps[steps == 0] = 1
    return {
        "w": np.rint(weights / steps[:, None, None]).astype(np.int8),
        "b": np.rint(bias / (steps * x_step)).astype(np.int32),
        "scale": (steps * x_step / y_step).astype(np.float32),
    }


def _finite(**arrays: ArrayLike) -> list[Array]:
    converted = [np.asarray(array, np.float64) for array in arrays.values()]
    for name, array in zip(arrays, converted, strict=True):
        if not np.isfinite(array).all():
            raise hx.HvxError(f"{name} holds NaN or infinity")
    return converted


def _require_positive(**steps: float) -> None:
    for name, step in steps.items():
        if not 0 < step < np.inf:
            raise hx.HvxError(f"{name} is {step}, but must be positive and finite")
