"""What the shipped kernels ask of their parameters, and the samples that `hvx verify` gives them."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

import hvxdsl as hx

Array = NDArray[Any]

MAX_CHANNELS = 1 << 14
MAX_FRAMES = 1 << 22


def require_range(low: int, high: int, **parameters: int) -> None:
    for name, value in parameters.items():
        if not low <= value <= high:
            raise hx.HvxError(f"{name} is {value}, but must be {low}..{high}")


def require_shape(frames: int, **channels: int) -> None:
    require_range(1, MAX_FRAMES, frames=frames)
    require_range(1, MAX_CHANNELS, **channels)


def require_odd_taps(taps: int) -> None:
    require_range(1, 63, taps=taps)
    if taps % 2 == 0:
        raise hx.HvxError(f'taps is {taps}, but "same" padding needs an odd number')


def require_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise hx.HvxError(f"{name} is {value}, but must be one of {', '.join(choices)}")


def masked(x: Array, mask: Array) -> Array:
    """A select, not a product: a masked frame becomes zero even if it held NaN."""
    return np.where(mask != 0, x, 0)


def valid_length(mask: Array) -> int:
    return int(np.flatnonzero(mask).max(initial=-1)) + 1


def sample_weights(rng: np.random.Generator, shape: tuple[int, ...], terms: int) -> Array:
    """Weights that leave a sum of `terms` products about as large as its inputs."""
    return rng.normal(0, terms**-0.5, shape).astype(np.float32)
