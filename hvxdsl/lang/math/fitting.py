"""The polynomials behind hx.math, fitted on first use. Coefficients run from the constant term up."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from numpy.typing import NDArray

Function = Callable[[float], float]

SEGMENTS = 8
SEGMENT_DEGREE = 6
# A little over pi / 2, as the count of half turns comes from an inexact product.
REDUCED_ANGLE = 1.64
# The largest |x * y * y - 1| for the first guess y at 1 / sqrt(x).
RSQRT_RESIDUAL = 0.069


def fit(function: Function, low: float, high: float, degree: int) -> tuple[float, ...]:
    """Interpolate at Chebyshev's nodes, which is close to the least maximum error."""
    series = Chebyshev.interpolate(np.vectorize(function), degree, [low, high])
    return tuple(float(np.float32(c)) for c in series.convert(kind=Polynomial).coef)


@functools.cache
def exp2_of_mantissa() -> tuple[float, ...]:
    """2 ** (m - 1) for m in [1, 2]."""
    return fit(lambda m: 2 ** (m - 1), 1, 2, 5)


@functools.cache
def log1p_over_argument(low: float, high: float, degree: int) -> tuple[float, ...]:
    """log(1 + f) / f."""
    return fit(lambda f: math.log1p(f) / f, low, high, degree)


@functools.cache
def atan_over_argument() -> tuple[float, ...]:
    """atan(t) / t in terms of t * t, for t up to 1."""
    return fit(lambda z: math.atan(math.sqrt(z)) / math.sqrt(z), 0, 1, 8)


@functools.cache
def exp2_sag() -> tuple[float, ...]:
    """(1 + f - 2 ** f) / (f * (1 - f)) in terms of f - 1 / 2."""
    return fit(lambda g: (1.5 + g - 2 ** (g + 0.5)) / (0.25 - g * g), -0.35, 0.35, 1)


@functools.cache
def inverse_of_successor() -> tuple[float, ...]:
    """1 / (1 + t) for t from 0 to 1."""
    return fit(lambda t: 1 / (1 + t), 0, 1, 4)


@functools.cache
def tanh_over_argument() -> tuple[tuple[int, ...], ...]:
    """tanh(x) / x in Q15, as 16 parabolas up to 4, each over -1 to 1. A row holds one coefficient of each."""

    def parabola(centre: float) -> tuple[float, ...]:
        return fit(lambda t: math.tanh(centre + t / 8) / (centre + t / 8), -1, 1, 2)

    # The scale leaves room for the error at 0, where the value is 1.
    columns = [[round(each * 32760) for each in parabola((index + 0.5) / 4)] for index in range(16)]
    return tuple(zip(*columns, strict=True))


@functools.cache
def sinc_of_square() -> tuple[float, ...]:
    """sin(r) / r in terms of r * r."""
    return fit(lambda z: math.sin(math.sqrt(z)) / math.sqrt(z), 0, REDUCED_ANGLE**2, 4)


@functools.cache
def rsqrt_correction() -> tuple[float, ...]:
    """1 / sqrt(1 + d) - 1 for the residual d of a first guess."""
    return (0.0, *fit(lambda d: ((1 + d) ** -0.5 - 1) / d, -RSQRT_RESIDUAL, RSQRT_RESIDUAL, 3))


@dataclass(frozen=True)
class Segments:
    """An odd function as eight polynomials on [0, limit), which widen as a float's spacing does.

    With h the high half of a float's bits, its segment is max(h - origin, 0) * slope / 2**15, rounded.
    """

    limit: float
    origin: int
    slope: int
    # rows[0] holds each segment's centre, and rows[1 + n] the coefficient of (x - centre) ** n.
    rows: tuple[tuple[float, ...], ...]

    def lookup_tables(self) -> NDArray[np.uint8]:
        """The rows as vlut32 reads them: four to a vector, with byte b of segment s at index 8 * b + s."""
        entries = np.array(self.rows, "<f4").view(np.uint8).reshape(-1, 2, 2, SEGMENTS, 4)
        # Of a vector's four tables, the first two take the even bytes and the others the odd ones.
        return np.ascontiguousarray(entries.transpose(0, 2, 4, 3, 1)).reshape(-1, 128)


@functools.cache
def segments(function: Function, limit: float, width: int) -> Segments:
    """Fit an odd function, with segments `width` 128ths of an octave wide."""
    slope = round(2**15 / width)
    starts = [math.ceil((index - 0.5) * 2**15 / slope) for index in range(1, SEGMENTS + 1)]
    origin = (int(np.float32(limit).view(np.uint32)) >> 16) - starts[-1]
    edges = [float(np.uint32((origin + start) << 16).view(np.float32)) for start in starts]
    # No constant term near zero, so that the relative error stays small.
    columns = [(0.0, 0.0, *fit(lambda x: function(x) / x, 0, edges[0], SEGMENT_DEGREE - 1))]
    columns += [_centred(function, low, high) for low, high in itertools.pairwise(edges)]
    return Segments(edges[-1], origin, slope, tuple(zip(*columns, strict=True)))


def _centred(function: Function, low: float, high: float) -> tuple[float, ...]:
    centre = (low + high) / 2
    return (centre, *fit(lambda t: function(centre + t), low - centre, high - centre, SEGMENT_DEGREE))


def tanh_segments() -> Segments:
    return segments(math.tanh, 9.0, 79)


def erf_segments() -> Segments:
    return segments(math.erf, 3.92, 67)
