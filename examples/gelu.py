"""GELU in its exact form. Try `hvx verify examples/gelu.py:gelu`."""

import math

import numpy as np

import hvxdsl as hx
from hvxdsl import ops


@hx.kernel
def gelu(k: hx.Builder, rows: int = 16, cols: int = 4096) -> None:
    """Weigh each element by the normal distribution's probability of a smaller one."""
    x = k.input("x", hx.f32, (rows, cols))
    y = k.output("y", hx.f32, (rows, cols))
    ops.map(k, y, lambda v: v * (hx.math.erf(v * math.sqrt(0.5)) * 0.5 + 0.5), x)


@gelu.reference(snr_db=115.0, atol=1e-6)
def reference(x: np.ndarray) -> np.ndarray:
    return x * (np.vectorize(math.erf)(x * math.sqrt(0.5)) + 1) / 2
