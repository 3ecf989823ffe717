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


def scale_and_round(k: hx.Builder, total: WideSum, scale: hx.Scalar) -> hx.Vector:
    """`total * scale` to the nearest integer, ties to even, saturated to ±2^30. Exact if |total| < 2^39."""
    bits = scale.bitcast(hx.i32)
    magnitude = bits & 0x7F_FFFF | 0x80_0000
    significand = k.splat(hx.i32, hx.where(bits < 0, -magnitude, magnitude))
    # The shift that leaves one bit after the binary point. Past its limits, every result is 0 or saturated.
    shift = hx.clip(149 - (bits >> 23 & 0xFF), 0, 63)

    product = k.op.W_vmpye_VwVuh(total.low, significand.bitcast(hx.u16))
    product = k.op.W_vmpyoacc_WVwVh(product, total.low, significand.bitcast(hx.i16))
    low, high = product.lo.bitcast(hx.i32), product.hi.bitcast(hx.i32) + total.high() * significand

    whole_word = shift >= 32
    dropped = hx.where(whole_word, low, 0)
    low, high = hx.where(whole_word, high, low), hx.where(whole_word, high >> 31, high)
    shift &= 31
    dropped |= low & ~(-1 << shift)
    shifted = (low.bitcast(hx.u32) >> shift.bitcast(hx.u32)).bitcast(hx.i32) | (high + high) << 31 - shift
    doubled: hx.Vector = k.op.Vw_vsatdw_VwVw(high >> shift, shifted)
    # A half rounds up if anything followed it, or if that makes the result even.
    is_tie_to_keep = (dropped | doubled & 2) == 0
    rounded: hx.Vector = hx.average(doubled, hx.where(is_tie_to_keep, k.splat(hx.i32, 0), 1))
    return rounded
