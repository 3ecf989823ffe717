"""From an accumulator to a tile's elements, by the two words that the bias table has for each column."""

from __future__ import annotations

from functools import cached_property, lru_cache

import numpy as np

from hvxdsl.sim.faults import SimulationError
from hvxdsl.sim.hmx.tiles import SIDE, Array, half_values

_KEPT_BITS = 15
_LARGEST_HALF, _LARGEST_IEEE = 0x7FFF, 65504


def undescribed(what: str) -> SimulationError:
    return SimulationError("unsupported", f"{what} is not modelled, as too little is published about it")


def _half_bits(values: Array) -> Array:
    """Rounded to nearest even. Adding the rounded fraction to the exponent's field carries as it should."""
    magnitude = np.abs(values)
    if magnitude.max() <= _LARGEST_IEEE:
        return (values + 0.0).astype("<f2").view("<u2")
    exponent = np.frexp(np.maximum(magnitude, 2.0**-14))[1]
    bits = (exponent + 13 << 10) + np.rint(np.ldexp(magnitude, 11 - exponent))
    result: Array = np.minimum(bits, _LARGEST_HALF).astype("<u2") | (values < 0).astype("<u2") << 15
    return result


class Table:
    """`bias = mxmem2` loads both words of each column, and `bias = mxmem` only the low one."""

    def __init__(self, words: Array) -> None:
        self.words = words
        self._is_whole = len(words) > SIDE
        self._low = words[:SIDE].astype(np.int64)
        self._high = words[SIDE:].view("<i4").astype(np.int64) if self._is_whole else np.zeros(SIDE, np.int64)

    @staticmethod
    @lru_cache(maxsize=256)
    def of(content: bytes) -> Table:
        return Table(np.frombuffer(content, "<u4"))

    @cached_property
    def _scale_and_bias(self) -> tuple[Array, Array]:
        low, high = self._low, self._high
        if (high >> 8).any():
            raise undescribed("a bias table with a shape")
        if not self._is_whole and (low & 0xFFFF).any():
            raise undescribed("an f16 scale that `bias = mxmem` loads")

        def value(bits: Array, extra: Array) -> Array:
            """With four more bits of fraction."""
            tail = np.ldexp(extra.astype(float), np.maximum(bits >> 10 & 31, 1) - 29)
            extended: Array = half_values(bits) + np.where(bits >> 15, -tail, tail)
            return extended

        return value(low & 0xFFFF, high & 15) if self._is_whole else np.ones(SIDE), value(
            low >> 16, high >> 4
        )

    def to_halves(self, sums: Array, *, keeps_negatives: bool) -> Array:
        scale, bias = self._scale_and_bias
        fraction, exponent = np.frexp(sums)
        # What is cut off leaves a sticky bit: an inexact value becomes the odd one of its two neighbours.
        halved = np.ldexp(fraction, _KEPT_BITS - 1)
        values = np.ldexp(np.floor(halved) + np.ceil(halved), exponent - _KEPT_BITS) * scale + bias
        return _half_bits(values if keeps_negatives else np.maximum(values, 0))

    def to_bytes(self, sums: Array, *, saturates: bool) -> Array:
        low = self._low
        scale = (1 - (low >> 16 & 1)) * 2048 + (low & 1023) * 2 + (low >> 31)
        if (low & 0b1101 << 15).any() or (scale < 2048 if saturates else scale != 2048).any():
            raise undescribed("this shape or scale in a bias table")
        if not self._is_whole and (low >> 16).any():
            raise undescribed("an 8-bit offset that `bias = mxmem` loads")
        total = (sums.astype(np.int64) + self._high).astype(np.int32).astype(np.int64)
        sixteenths = ((total << (low >> 10 & 31) >> 20) * scale >> 11) + (low >> 19 & 0xFFF)
        result: Array = (np.clip(sixteenths >> 4, 0, 255) if saturates else sixteenths >> 4).astype(np.uint8)
        return result
