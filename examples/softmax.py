"""Softmax along each row. Try `hvx verify examples/softmax.py:softmax -p cols=77`."""

import numpy as np

import hvxdsl as hx
from hvxdsl import ops


@hx.kernel
def softmax(k: hx.Builder, rows: int = 16, cols: int = 4096) -> None:
    """What `ops.softmax(k, y, x)` does, spelt out."""
    x = k.input("x", hx.f32, (rows, cols))
    y = k.output("y", hx.f32, (rows, cols))
    for block in ops.row_blocks(k, x):
        peak = block.max(x)
        total = block.sum(x, peak, function=lambda v, m: hx.math.exp(v - m), into=y)
        block.map(y, lambda weight, scale: weight * scale, y, 1 / total)


@softmax.reference(snr_db=115.0)
def reference(x: np.ndarray) -> np.ndarray:
    weights = np.exp(x - x.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)
