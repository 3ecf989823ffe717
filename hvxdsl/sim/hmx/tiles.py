"""Where a tile keeps its elements. A run of tiles is read as one matrix that is deeper than a tile."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
SIDE, TILE_BYTES = 32, 2048
# A product reads each operand many times, and comparing its bytes is far quicker than decoding them.
_REMEMBERED = 256


@cache
def _half_values() -> Array:
    """The unit has no infinity or NaN: 31 is an exponent like any other."""
    bits = np.arange(1 << 16)
    exponent, fraction = bits >> 10 & 31, bits & 1023
    magnitude = np.ldexp(np.where(exponent > 0, fraction + 1024.0, fraction), np.maximum(exponent, 1) - 25)
    values: Array = np.where(bits >> 15, -magnitude, magnitude)
    return values


def half_values(bits: Array) -> Array:
    values: Array = _half_values().take(bits)
    return values


def _rows(elements: Array, together: int) -> Array:
    """[tile, row, column], from tiles in which so many rows take turns."""
    return elements.reshape(-1, SIDE, together).swapaxes(1, 2)


@lru_cache(_REMEMBERED)
def activations(content: bytes, kind: str) -> Array:
    """[row, depth]. `kind` is "hf", "ub" or "cm"."""
    rows, together = {"hf": (SIDE, 2), "ub": (2 * SIDE, 4), "cm": (2 * SIDE, 1)}[kind]
    tiles = _rows(np.frombuffer(content, "<u2" if kind == "hf" else "u1"), together).reshape(-1, rows, SIDE)
    matrix = tiles.swapaxes(0, 1).reshape(rows, -1)
    return half_values(matrix) if kind == "hf" else matrix.astype(np.float64)


@lru_cache(_REMEMBERED)
def weights(content: bytes, kind: str) -> Array:
    """[depth, column]. `kind` is "hf", "b" or "n"."""
    if kind == "hf":
        return half_values(_rows(np.frombuffer(content, "<u2"), 2).reshape(-1, SIDE))
    rows = _rows(np.frombuffer(content, np.int8), 4)
    if kind == "n":
        rows = np.concatenate([rows << 4 >> 4, rows >> 4], axis=1)
    return rows.reshape(-1, SIDE).astype(np.float64)


def laid_out(matrix: Array, kind: str) -> Array:
    """A result's bytes, which are an activation's."""
    together = {"hf": 2, "ub": 4, "cm": 1}[kind]
    return np.ascontiguousarray(matrix.reshape(-1, together, SIDE).swapaxes(1, 2)).reshape(-1).view(np.uint8)
