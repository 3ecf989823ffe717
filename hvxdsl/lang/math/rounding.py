"""Rounding floats to whole numbers. It works on their bits, so it is exact, and keeps infinities and NaNs."""

from __future__ import annotations

from typing import Any

import numpy as np

from hvxdsl.lang.math.lifting import elementwise
from hvxdsl.lang.types import f16, f32, integer_type
from hvxdsl.lang.values.functions import average, clip, where
from hvxdsl.lang.values.numeric import Vector


class _Digits:
    """A float's sign and magnitude as integers, and the mask of the bits after its binary point."""

    def __init__(self, x: Vector) -> None:
        info, whole = np.finfo(x.dtype.numpy), integer_type(x.dtype.size)
        bias, self.dtype = info.maxexp - 1, x.dtype
        self.one, self.half = bias << info.nmant, bias - 1 << info.nmant
        self.bits, self.magnitude = x.bitcast(whole), abs(x).bitcast(whole)
        exponent = clip(self.magnitude - self.one >> info.nmant, 0, info.nmant)
        self.fraction = (1 << info.nmant) - 1 >> exponent

    def rounded(self, increment: Any, threshold: Any) -> Vector:
        """Add to the magnitude and drop its fraction. One under 1 becomes 1 if it is over the threshold."""
        small = where(self.magnitude > threshold, self.one, 0)
        magnitude = where(self.magnitude < self.one, small, self.magnitude + increment & ~self.fraction)
        result: Vector = (magnitude | self.bits ^ self.magnitude).bitcast(self.dtype)
        return result


def _directed(x: Vector, upward: bool) -> Vector:
    digits = _Digits(x)
    outward = digits.bits >= 0 if upward else digits.bits < 0
    return digits.rounded(where(outward, digits.fraction, 0), where(outward, 0, digits.one))


@elementwise(f32, f16)
def floor(x: Vector) -> Vector:
    """The largest whole number that is not above x."""
    return _directed(x, upward=False)


@elementwise(f32, f16)
def ceil(x: Vector) -> Vector:
    """The least whole number that is not below x."""
    return _directed(x, upward=True)


@elementwise(f32, f16)
def round(x: Vector) -> Vector:
    """The nearest whole number. A half goes to the even one."""
    digits = _Digits(x)
    # From 1 to 2 the units bit is the exponent's lowest, which is set, as it should be.
    is_even = digits.magnitude & digits.fraction + 1 == 0
    increment = average(digits.fraction, where(is_even, 0, 1)) & digits.fraction
    return digits.rounded(increment, digits.half)
