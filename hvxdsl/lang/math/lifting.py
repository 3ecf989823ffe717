"""Extends a function of f32 vectors to f16, pairs and scalars."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Protocol, cast

from hvxdsl.lang.tracing.recorder import mistake
from hvxdsl.lang.types import f16
from hvxdsl.lang.values.numeric import Numeric, Pair, Scalar, Self, Vector, describe, uniform_scalar
from hvxdsl.lang.values.widths import narrow, widen


class Elementwise(Protocol):
    def __call__(self, x: Self, /) -> Self: ...


def elementwise(of_f32: Callable[[Vector], Vector]) -> Elementwise:
    def of_vector(x: Vector) -> Vector:
        return narrow(Pair(*map(of_f32, widen(x))), f16) if x.dtype is f16 else of_f32(x)

    @functools.wraps(of_f32, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
    def of_anything(x: Numeric, /) -> Numeric:
        name = f"hx.math.{of_f32.__name__}"
        if not isinstance(x, Numeric):
            hint = "For a Python number, use Python's math module."
            raise mistake(f"{name} takes a DSP value, not {describe(x)}", hint)
        if not x.dtype.is_float:
            hint = f"Convert it with {'hx.normalise' if x.dtype.is_qfloat else '.astype'}."
            raise mistake(f"{name} takes f32 or f16, not {x.dtype}", hint)
        if isinstance(x, Scalar):
            return uniform_scalar(of_vector(x.builder.splat(x.dtype, x)))
        return Pair(*map(of_vector, x)) if isinstance(x, Pair) else of_vector(cast(Vector, x))

    return cast(Elementwise, of_anything)
