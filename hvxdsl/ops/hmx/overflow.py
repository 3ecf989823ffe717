"""The unit takes infinity and NaN for numbers, and saturates in silence. So every f16 is looked at."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import hvxdsl as hx

# The largest f16 counts as too large, since it is what a store that saturates leaves.
_MAGNITUDE, _LARGEST = 0x7FFF, 0x7BFF


class Watch:
    """Called on vectors, which it gives back."""

    def __init__(self, k: hx.Builder) -> None:
        self.peak = k.var(hx.i16, 0)

    def __call__(self, vector: hx.Vector) -> hx.Vector:
        if vector.dtype is hx.f16:
            self.peak.set(hx.maximum(self.peak, vector.bitcast(hx.i16) & _MAGNITUDE))
        return vector


@contextmanager
def watching(k: hx.Builder) -> Iterator[Watch]:
    watch = Watch(k)
    yield watch
    with k.when(hx.any(watch.peak >= _LARGEST)):
        k.report_overflow()
