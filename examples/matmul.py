"""An f32 matrix product. Try `hvx verify examples/matmul.py:matmul -p cols=77`."""

import numpy as np

import hvxdsl as hx
from hvxdsl import ops


@hx.kernel
def matmul(k: hx.Builder, rows: int = 32, inner: int = 256, cols: int = 256) -> None:
    """c = a @ b. If b were a constant, `ops.pack_weights` would spare the DSP packing it."""
    a = k.input("a", hx.f32, (rows, inner))
    b = k.input("b", hx.f32, (inner, cols))
    ops.matmul(k, k.output("c", hx.f32, (rows, cols)), a, b)


@matmul.reference(snr_db=110.0)
def reference(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a @ b
