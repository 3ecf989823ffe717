"""Prologues and epilogues: a function applied to one vector's worth of columns, down a block's pixels."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import hvxdsl as hx
from hvxdsl.ops import elements
from hvxdsl.ops.elements import WORDS, Function, Operand
from hvxdsl.ops.sharing import maybe_range
from hvxdsl.ops.views import Size, is_known


@dataclass(frozen=True)
class Stage:
    """The function takes vectors of 32 bits, unless a flag says otherwise."""

    function: Function | None = None
    operands: Sequence[Operand] = ()
    is_narrow: bool = False  # Whole vectors of the tiles' own type.
    takes_pairs: bool = False  # The even and the odd lanes of a vector of f16, in f32.


def pixels(k: hx.Builder, block: hx.Tensor) -> Iterator[tuple[Size, Size]]:
    for line in maybe_range(k, block.shape[0]):
        for place in k.range(block.shape[1], peel=False):
            yield line, place


def evaluate(
    k: hx.Builder, stage: Stage, row: hx.Tensor, operands: Sequence[Operand], dtypes: Sequence[hx.DType]
) -> list[Any]:
    """`dtypes` are those of the tiles and of the target. With nothing to do, it leaves a vector as it is."""
    lanes = dtypes[0].lanes
    is_narrow = stage.is_narrow or (stage.function is None and row.dtype is dtypes[0] is dtypes[1])
    function = stage.function or elements.identity
    if stage.takes_pairs:
        pairs = (_as_pair(k, each) for each in (row, *operands))
        return [hx.narrow(function(*pairs), hx.f16, saturate=False)]
    return elements.evaluate(k, function, [row, *operands], 0, lanes, lanes if is_narrow else WORDS)


def _as_pair(k: hx.Builder, row: Operand) -> hx.Pair:
    if isinstance(row, hx.Tensor) and row.dtype is hx.f16 and is_known(row.strides[-1], 1):
        return hx.widen(row.window(0))
    first, second = elements.load(k, row, 0, hx.f16.lanes, WORDS)
    return hx.deinterleave(first, second)


def narrowed(values: Sequence[Any], dtype: hx.DType) -> hx.Vector:
    """What is too large for f16 becomes an infinity or a NaN, which a watch will see."""
    if len(values) == 1:
        return values[0]  # type: ignore[no-any-return]
    return hx.pack(values[0], values[1], dtype, saturate=False)


def beyond(k: hx.Builder, vector: hx.Vector, count: Size, fill: Size) -> hx.Vector:
    """With the lanes from `count` on filled."""
    return vector if is_known(count, vector.dtype.lanes) else hx.where(k.valid(0, count), vector, fill)


def store(
    k: hx.Builder, row: hx.Tensor, values: Sequence[Any], lanes: int, watch: Callable[[hx.Vector], hx.Vector]
) -> None:
    if row.dtype is hx.f16 and all(isinstance(each, hx.Vector) and each.dtype.is_float for each in values):
        row.put(0, value=watch(beyond(k, narrowed(values, hx.f16), row.shape[0], 0)))
    else:
        elements.store(k, row, 0, values, lanes // len(values), row.shape[0])
