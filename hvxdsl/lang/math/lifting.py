"""Extends a function of vectors to pairs and scalars, and one of f32 to f16."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Protocol, cast

from hvxdsl.lang.tracing.recorder import mistake
from hvxdsl.lang.types import DType, f16, f32
from hvxdsl.lang.values.numeric import (
    Numeric,
    Operand,
    Pair,
    Scalar,
    Self,
    Vector,
    common_type,
    describe,
    kind_of,
    parts_of,
    uniform_scalar,
)
from hvxdsl.lang.values.vector_ops import broadcast
from hvxdsl.lang.values.widths import narrow, widen


class Elementwise(Protocol):
    def __call__(self, x: Self, /) -> Self: ...


def apply(name: str, function: Callable[..., Vector], types: tuple[DType, ...], *operands: Operand) -> Any:
    """Apply a function of vectors of these types. If it lacks f16, that is computed in f32."""
    name, allowed = f"hx.math.{name}", (f32, f16) if f32 in types else types
    if not any(isinstance(each, Numeric) for each in operands):
        hint = "For a Python number, use Python's math module."
        raise mistake(f"{name} takes a DSP value, not {describe(operands[0])}", hint)
    for each in operands:
        if isinstance(each, Numeric) and each.dtype not in allowed:
            hint = f"Convert it with {'hx.normalise' if each.dtype.is_qfloat else '.astype'}."
            raise mistake(f"{name} takes {' or '.join(map(str, allowed))}, not {each.dtype}", hint)
    (recorder, dtype), kind = common_type(name, *operands), kind_of(*operands)
    results = []
    for parts in zip(*(parts_of(each, dtype, 2 if kind is Pair else 1) for each in operands), strict=True):
        vectors = [Vector(recorder, dtype, [broadcast(recorder, dtype, part)]) for part in parts]
        if dtype in types:
            results.append(function(*vectors))
        else:
            results.append(narrow(Pair(*map(function, *map(widen, vectors))), f16))
    return Pair(*results) if kind is Pair else uniform_scalar(results[0]) if kind is Scalar else results[0]


def elementwise(*types: DType) -> Callable[[Callable[[Vector], Vector]], Elementwise]:
    def decorate(function: Callable[[Vector], Vector]) -> Elementwise:
        @functools.wraps(function, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
        def of_anything(x: Numeric, /) -> Any:
            return apply(function.__name__, function, types, x)

        return cast(Elementwise, of_anything)

    return decorate
