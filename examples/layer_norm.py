"""LayerNorm along each row. Try `hvx verify examples/layer_norm.py:layer_norm -p cols=768`."""

import numpy as np

import hvxdsl as hx


@hx.kernel
def layer_norm(k: hx.Builder, rows: int = 16, cols: int = 4096, epsilon: float = 1e-5) -> None:
    """Give each row zero mean and unit variance, then scale and shift each column."""
    x = k.input("x", hx.f32, (rows, cols))
    gamma = k.input("gamma", hx.f32, (cols,))
    beta = k.input("beta", hx.f32, (cols,))
    y = k.output("y", hx.f32, (rows, cols))
    for r in k.range(rows):
        total = k.var(hx.f32, 0.0)
        for t in k.range(0, cols, hx.f32.lanes):
            total += x.vector[r, t]
        mean = hx.reduce_sum(total) * (1 / cols)

        # A second pass, as sum(x * x) - sum(x) ** 2 / n cancels badly when the mean is large.
        squares = k.var(hx.f32, 0.0)
        for t in k.range(0, cols, hx.f32.lanes):
            centred = hx.where(k.valid(t, cols), x.vector[r, t] - mean, 0.0)
            y.vector[r, t] = centred
            squares += centred * centred
        scale = hx.math.rsqrt(hx.reduce_sum(squares) * (1 / cols) + epsilon)

        for t in k.range(0, cols, hx.f32.lanes):
            y.vector[r, t] = y.vector[r, t] * scale * gamma.vector[t] + beta.vector[t]


@layer_norm.reference(snr_db=115.0)
def reference(x: np.ndarray, gamma: np.ndarray, beta: np.ndarray, epsilon: float) -> np.ndarray:
    centred = x - x.mean(axis=1, keepdims=True)
    return centred / np.sqrt(x.var(axis=1, keepdims=True) + epsilon) * gamma + beta
