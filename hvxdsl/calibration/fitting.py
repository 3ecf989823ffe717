"""Finds the value of one constant at which the model comes nearest to a measurement."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Sequence
from functools import cache

from hvxdsl.sim.timing.chip import FRACTIONAL, RANGES

_L2_STEP_KIB = 64
_INTERPOLATIONS = 3


def _values(name: str) -> Sequence[float]:
    least, most = RANGES[name]
    if name in FRACTIONAL:
        return [tenths / 10 for tenths in range(round(10 * least), round(10 * most) + 1)]
    if name == "l2_ways":
        return [1 << bits for bits in range(int(most).bit_length())]
    return range(int(least), int(most) + 1, _L2_STEP_KIB if name == "l2_kib" else 1)


def fit(name: str, start: float, error_at: Callable[[float], float], tolerance: float) -> float:
    """The error must rise or fall with the value. If it does neither, `start` stays."""
    values = _values(name)
    origin = min(bisect.bisect_left(values, start), len(values) - 1)
    tried: set[int] = set()

    @cache
    def error(index: int) -> float:
        tried.add(index)
        return error_at(values[index])

    if abs(error(origin)) <= tolerance:
        return values[origin]
    # Time goes as the inverse of a rate.
    scale: Callable[[float], float] = (lambda x: -1 / x) if name.endswith("bandwidth") else float
    near = origin
    far = next((end for end in (len(values) - 1, 0) if error(end) * error(origin) <= 0), origin)
    for step in itertools.count():
        if abs(far - near) <= 1 or not error(near):
            break
        middle = (near + far) // 2
        if step < _INTERPOLATIONS or step % 2:
            a, b = scale(values[near]), scale(values[far])
            root = a + (b - a) * error(near) / (error(near) - error(far))
            middle = bisect.bisect_left(values, root, key=scale)
        middle = min(max(middle, min(near, far) + 1), max(near, far) - 1)
        near, far = (middle, far) if error(middle) * error(origin) > 0 else (near, middle)
    return values[min(tried, key=lambda index: (abs(error(index)), abs(index - origin)))]
