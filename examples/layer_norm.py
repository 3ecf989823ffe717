"""LayerNorm along each row. Try `hvx verify examples/layer_norm.py:layer_norm -p cols=768`."""

import numpy as np

import hvxdsl as hx
from hvxdsl import ops


@hx.kernel
def layer_norm(k: hx.Builder, rows: int = 16, cols: int = 4096, epsilon: float = 1e-5) -> None:
    """Give each row zero mean and unit variance, then scale and shift each column."""
    x = k.input("x", hx.f32, (rows, cols))
    gamma = k.input("gamma", hx.f32, (cols,))
    beta = k.input("beta", hx.f32, (cols,))
    y = k.output("y", hx.f32, (rows, cols))
    for block in ops.row_blocks(k, x):
        mean = block.mean(x)
        # A second pass, as sum(x * x) - sum(x) ** 2 / n cancels badly when the mean is large.
        variance = block.mean_square(x, mean, function=lambda v, m: v - m, into=y)
        scale = hx.math.rsqrt(variance + epsilon)
        block.map(y, lambda centred, s, g, b: centred * s * g + b, y, scale, gamma, beta)


@layer_norm.reference(snr_db=115.0)
def reference(x: np.ndarray, gamma: np.ndarray, beta: np.ndarray, epsilon: float) -> np.ndarray:
    centred = x - x.mean(axis=1, keepdims=True)
    return centred / np.sqrt(x.var(axis=1, keepdims=True) + epsilon) * gamma + beta
