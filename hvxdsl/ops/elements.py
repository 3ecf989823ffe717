"""Applying a function of vectors to the same columns of several rows, whatever their types."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import hvxdsl as hx
from hvxdsl.ops.checks import misuse
from hvxdsl.ops.views import Size, is_known

Operand = hx.Tensor | hx.Scalar | hx.Vector | float
# It takes a vector for each operand, and gives one, or a tuple with one for each target.
Function = Callable[..., Any]

WORDS = hx.f32.lanes


def tensors_in(operands: Iterable[object]) -> list[hx.Tensor]:
    return [each for each in operands if isinstance(each, hx.Tensor)]


def require_operands(operands: Iterable[object]) -> None:
    for each in operands:
        if not isinstance(each, hx.Tensor | hx.Scalar | hx.Vector | numbers.Real):
            raise misuse(
                f"an operand is a tensor, a scalar or a number, not {type(each).__name__}",
                "Constants go in k.weights.",
            )


def widest_step(operands: Iterable[object]) -> int:
    """The columns that fill a vector of each."""
    return max((each.dtype.lanes for each in tensors_in(operands)), default=WORDS)


def wide_type(dtype: hx.DType) -> hx.DType:
    return dtype if dtype.size == 4 else hx.f32 if dtype is hx.f16 else hx.i32


def _widened(vector: hx.Vector) -> list[hx.Vector]:
    if vector.dtype.size < 4:
        halves = hx.unpack(vector)
        return [
            each
            for half in halves
            for each in _widened(half.bitcast(hx.i16) if half.dtype is hx.u16 else half)
        ]
    return [vector]


def load(k: hx.Builder, row: Operand, column: Size, step: int, lanes: int) -> list[Any]:
    """`step` columns of a row, as vectors of `lanes`. Narrower elements are widened to 32 bits."""
    count = step // lanes
    if isinstance(row, hx.Tensor) and not is_known(row.strides[-1], 0):
        vectors = [row.window(column + first) for first in range(0, step, row.dtype.lanes)]
    elif isinstance(row, hx.Tensor | hx.Scalar):
        vectors = [k.splat(row.dtype, row[0] if isinstance(row, hx.Tensor) else row)] * count
    else:
        return [row] * count
    if row.dtype.lanes > lanes:
        vectors = [each.bitcast(wide_type(row.dtype)) for vector in vectors for each in _widened(vector)]
    return vectors[:count]


def _narrowed(vectors: Sequence[hx.Vector], dtype: hx.DType) -> hx.Vector:
    """If they are too few to fill one vector, its last lanes are of no use."""
    if vectors[0].dtype is dtype:
        return vectors[0]
    if vectors[0].dtype is hx.f32 and dtype.is_integer:
        return hx.requantise(vectors, 1.0, dtype)
    if dtype.size == 1:
        vectors = [_narrowed(half, hx.i16) for half in (vectors[:2], vectors[2:]) if half]
    return hx.pack(vectors[0], vectors[-1], dtype)


def _storable(k: hx.Builder, value: object, target: hx.Tensor, lanes: int) -> hx.Vector:
    dtype = target.dtype if target.dtype.lanes == lanes else wide_type(target.dtype)
    if isinstance(value, hx.Predicate):
        value = hx.where(value, k.splat(dtype, 1), 0)
    elif isinstance(value, hx.Scalar | numbers.Real):
        value = k.splat(getattr(value, "dtype", dtype) if isinstance(value, hx.Scalar) else dtype, value)  # type: ignore[arg-type]
    is_quantised = dtype is hx.i32 and target.dtype.size < 4
    if not isinstance(value, hx.Vector) or not (
        value.dtype is dtype or (is_quantised and value.dtype is hx.f32)
    ):
        raise misuse(
            f"the function gives {value!r}, but {target.name} needs a vector of {dtype}",
            "Convert it with .astype.",
        )
    return value


def store(
    k: hx.Builder, row: hx.Tensor, column: Size, values: Sequence[object], lanes: int, width: Size
) -> None:
    """Store vectors of `lanes` side by side. Any padding after the row's `width` gets zeros."""
    dtype = row.dtype
    vectors, together = [_storable(k, each, row, lanes) for each in values], dtype.lanes // lanes
    has_padding = not (is_known(width) and is_known(row.shape[0], width))
    for first in range(0, len(vectors), together):
        group, place = vectors[first : first + together], column + first * lanes
        vector = _narrowed(group, dtype)
        if has_padding:
            vector = hx.where(k.valid(place, width), vector, 0)
        row.put(place, value=vector, where=k.valid(0, len(group) * lanes) if len(group) < together else None)


def evaluate(
    k: hx.Builder, function: Function, rows: Sequence[Operand], column: Size, step: int, lanes: int
) -> list[Any]:
    """The function's result for each `lanes` of `step` columns."""
    loaded = [load(k, row, column, step, lanes) for row in rows]
    return [function(*(each[part] for each in loaded)) for part in range(step // lanes)]


def identity(value: Any) -> Any:
    return value
