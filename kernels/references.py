"""NumPy that the references and samples of the shipped kernels share."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def masked(x: Array, mask: Array) -> Array:
    """A select, not a product: a masked frame becomes zero even if it held NaN."""
    return np.where(mask != 0, x, 0)


def valid_length(mask: Array) -> int:
    return int(np.flatnonzero(mask).max(initial=-1)) + 1


def sample_weights(rng: np.random.Generator, shape: tuple[int, ...], terms: int) -> Array:
    """Weights that leave a sum of `terms` products about as large as its inputs."""
    return rng.normal(0, terms**-0.5, shape).astype(np.float32)


def scale_and_round_reference(total: Array, scale: Array) -> Array:
    """To the nearest integer, ties to even, within ±2^30. Python's integers settle what float64 cannot."""
    total, scale = np.broadcast_arrays(total, np.asarray(scale, np.float32).astype(np.float64))
    product = np.clip(total * scale, -(2**30), 2**30)
    rounded: Array = np.rint(product).astype(np.int64)
    for at in zip(*np.nonzero(product % 1 == 0.5), strict=True):
        rounded[at] = round(int(total[at]) * Fraction(float(scale[at])))
    return rounded
