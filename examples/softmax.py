"""Softmax along each row. Try `hvx verify examples/softmax.py:softmax -p cols=77`."""

import numpy as np

import hvxdsl as hx

LOWEST = float(np.finfo(np.float32).min)


@hx.kernel
def softmax(k: hx.Builder, rows: int = 16, cols: int = 4096) -> None:
    """Softmax along each row."""
    x = k.input("x", hx.f32, (rows, cols))
    y = k.output("y", hx.f32, (rows, cols))
    for r in k.range(rows):
        # A load gives zero past the row's end, which would count towards both the peak and the total.
        peaks = k.var(hx.f32, LOWEST)
        for t in k.range(0, cols, hx.f32.lanes):
            peaks.set(hx.maximum(peaks, hx.where(k.valid(t, cols), x.vector[r, t], LOWEST)))
        peak = hx.reduce_max(peaks)

        total = k.var(hx.f32, 0.0)
        for t in k.range(0, cols, hx.f32.lanes):
            weight = hx.where(k.valid(t, cols), hx.math.exp(x.vector[r, t] - peak), 0.0)
            y.vector[r, t] = weight
            total += weight
        scale = hx.math.reciprocal(hx.reduce_sum(total))

        for t in k.range(0, cols, hx.f32.lanes):
            y.vector[r, t] = y.vector[r, t] * scale


@softmax.reference(snr_db=115.0)
def reference(x: np.ndarray) -> np.ndarray:
    weights = np.exp(x - x.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)
