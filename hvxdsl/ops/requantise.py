"""Integer sums wider than 32 bits, and their exact product with an f32 scale."""

from __future__ import annotations

from typing import NamedTuple

import hvxdsl as hx


class WideSum(NamedTuple):
    """A sum of i32 terms that needs no carries: its low 32 bits, and the sum of the terms' top halves."""

    low: hx.Vector
    coarse: hx.Vector

    @staticmethod
    def of(term: hx.Vector) -> WideSum:
        return WideSum(term, term >> 16)

    def plus(self, other: WideSum) -> WideSum:
        return WideSum(self.low + other.low, self.coarse + other.coarse)

    def high(self) -> hx.Vector:
        """The sum is `high * 2^32 + low`. Each term leaves `coarse` short by less than 1."""
        top: hx.Vector = (self.coarse - (self.low >> 16) + (1 << 15)) >> 16
        return top

    def scaled(self, scale: hx.Scalar) -> hx.Vector:
        """Times `scale`, to the nearest integer, ties to even, saturated to ±2^30. Exact under 2^39."""
        return hx.requantise(self.low, scale, hx.i32, high=self.high())
