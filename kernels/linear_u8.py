"""A fully connected layer on unsigned bytes with zero points, as in asymmetric quantisation."""

from __future__ import annotations

import numpy as np

import hvxdsl as hx
from hvxdsl.kernels.references import Array, scale_and_round_reference
from hvxdsl.ops.checks import require_range
from hvxdsl.ops.matvec import matvec_u8, packed_matvec_u8


@hx.kernel
def linear_u8(
    k: hx.Builder,
    inputs: int = 128,
    units: int = 256,
    x_zero: int = 0,
    w_zero: int = 0,
    y_zero: int = 0,
    scale: float = 1.0,
    weights: str | None = None,
) -> None:
    """y = ((w - w_zero) @ (x - x_zero) + b) * scale, rounded to nearest even, plus y_zero, saturated.

    If `weights` names a .npy file, that is w, which is then no input.
    """
    require_range(1, 1 << 18, inputs=inputs, units=units)
    require_range(0, 255, x_zero=x_zero, w_zero=w_zero, y_zero=y_zero)
    if not abs(scale) <= float(np.finfo(np.float32).max):
        raise hx.HvxError(f"scale is {scale}, but must be a finite f32")
    x = k.input("x", hx.u8, (inputs,))
    w = (
        k.input("w", hx.u8, (units, inputs), layout="dense")
        if weights is None
        else _load(weights, units, inputs)
    )
    b = k.input("b", hx.i32, (units,))
    y = k.output("y", hx.u8, (units,))
    if isinstance(w, hx.Tensor):
        matvec_u8(k, x, w, b, y, x_zero, w_zero, y_zero, scale)
    else:
        packed_matvec_u8(k, x, w, b, y, x_zero, w_zero, y_zero, scale)


def _load(path: str, units: int, inputs: int) -> Array:
    try:
        with open(path, "rb") as file:
            w = np.lib.format.read_array(file)
    except (OSError, ValueError) as error:
        raise hx.HvxError(f"weights is {path}, which cannot be read as a .npy file: {error}") from None
    if w.dtype != np.uint8 or w.shape != (units, inputs):
        raise hx.HvxError(
            f"{path} holds {w.dtype} {[*w.shape]}, but units and inputs need uint8 {[units, inputs]}"
        )
    return w


@linear_u8.reference
def linear_u8_reference(
    x: Array,
    w: Array | None = None,
    b: Array | int = 0,
    x_zero: int = 0,
    w_zero: int = 0,
    y_zero: int = 0,
    scale: float = 1.0,
    units: int = 0,
    weights: str | None = None,
) -> Array:
    w = _load(str(weights), units, len(x)) if w is None else w
    total = (w.astype(np.int64) - w_zero) @ (x.astype(np.int64) - x_zero) + b
    y: Array = np.clip(scale_and_round_reference(total, np.array(scale)) + y_zero, 0, 255).astype(np.uint8)
    return y


@linear_u8.sample
def _sample(
    rng: np.random.Generator,
    inputs: int,
    units: int,
    x_zero: int,
    w_zero: int,
    y_zero: int,
    scale: float,
    weights: str | None,
) -> dict[str, Array]:
    """Biases that bring the outputs into range: if they all saturated, a wrong sum would not show."""
    x = rng.integers(0, 256, inputs)
    w = (
        rng.integers(0, 256, (units, inputs))
        if weights is None
        else _load(weights, units, inputs).astype(np.int64)
    )
    wanted = (rng.uniform(-10, 265, units) - y_zero) / (scale or 1)
    b = np.clip(wanted - (w - w_zero) @ (x - x_zero), -(2**31), 2**31 - 1)
    given = {"w": w.astype(np.uint8)} if weights is None else {}
    return {"x": x.astype(np.uint8), **given, "b": b.astype(np.int32)}
