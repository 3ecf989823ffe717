"""Scaled dot-product attention, a block of scores at a time."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import hvxdsl as hx
from hvxdsl.ops import rowwise
from hvxdsl.ops.blocks import row_blocks
from hvxdsl.ops.checks import misuse
from hvxdsl.ops.elements import WORDS, Operand
from hvxdsl.ops.hmx import attention as tiles
from hvxdsl.ops.linear import matmul
from hvxdsl.ops.product.packing import Weights, pack_tensor
from hvxdsl.ops.sharing import common_scratch, jobs, maybe_range
from hvxdsl.ops.views import (
    Size,
    broadcast_strides,
    ceil_div,
    differ,
    is_known,
    rearranged,
    require_tensors,
    unravel,
)

QUERIES, KEYS = 64, 256
# The score of a key that is masked out. qfloat has no infinity, and differences of these must not overflow.
_MASKED = -1e30


def attention(
    k: hx.Builder,
    y: hx.Tensor,
    query: hx.Tensor,
    key: hx.Tensor,
    value: hx.Tensor,
    scale: hx.Scalar | float | None = None,
    mask: hx.Tensor | None = None,
    causal: bool = False,
    precision: hx.DType | None = None,
) -> None:
    """`y = softmax(query @ key.T * scale + mask) @ value`, for each [tokens, features] matrix.

    If `causal`, the last query sees every key, and each one before it a key fewer.
    """
    _check(y, query, key, value, mask, scale)
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    if hx.f16 in (key.dtype, precision) and tiles.can_attend(k, key, value):
        tiles.attend(k, y, query, key, value, scale, mask, causal)
        return
    (*batches, queries, _), keys = y.shape, key.shape[-2]
    packed_keys, packed_values = pack_tensor(k, key, True, precision), pack_tensor(k, value, False, precision)
    height = min(QUERIES, y.max_shape[-2])
    counts, most = (
        [*batches, ceil_div(queries, height)],
        [*y.max_shape[:-2], ceil_div(y.max_shape[-2], height)],
    )
    for job in jobs(k, math.prod(counts), math.prod(most)):
        *batch, block = unravel(job.number, counts, most)
        top, rows = _part(queries, block, height)

        def own(tensor: hx.Tensor, axes: int = 2, batch: Sequence[Size] = batch) -> hx.Tensor:
            shape, bounds = (*batches, *tensor.shape[-axes:]), (*y.max_shape[:-2], *tensor.max_shape[-axes:])
            strides = broadcast_strides(tensor, shape, bounds)[:-axes]
            return tensor.view(shape, strides=(*strides, *tensor.strides[-axes:])).at(*batch)

        own_mask = None
        if mask is not None:
            shape, bounds = (*batches, queries, keys), (*y.max_shape[:-1], key.max_shape[-2])
            own_mask = (
                mask.view(shape, strides=broadcast_strides(mask, shape, bounds)).at(*batch).part(top, rows)
            )
        _attend(
            k,
            own(y).part(top, rows),
            own(query).part(top, rows),
            replace(packed_keys, panels=own(packed_keys.panels, 3)),
            replace(packed_values, panels=own(packed_values.panels, 3)),
            scale,
            own_mask,
            top + (keys - queries) if causal else None,
        )


def _check(
    y: hx.Tensor, query: hx.Tensor, key: hx.Tensor, value: hx.Tensor, mask: hx.Tensor | None, scale: object
) -> None:
    require_tensors(y=y, query=query, key=key, value=value, mask=y if mask is None else mask)
    if (
        not all(each.dtype.is_float for each in (y, query, y if mask is None else mask))
        or not query.dtype is key.dtype is value.dtype
    ):
        raise misuse("attention needs f32 or f16 tensors, and one type for the query, the key and the value")
    matching = ((query, -2, y, -2), (query, -1, key, -1), (key, -2, value, -2), (value, -1, y, -1))
    if min(len(each.shape) for each in (y, query, key, value)) < 2 or any(
        differ(a.shape[i], b.shape[j]) for a, i, b, j in matching
    ):
        shapes = ", ".join(str([*each.max_shape]) for each in (y, query, key, value))
        raise misuse(
            f"attention needs [..., q, v], [..., q, d], [..., n, d] and [..., n, v], but got {shapes}"
        )
    if scale is None and not is_known(query.shape[-1]):
        raise misuse("attention needs a scale, as the number of features is known only at run time")


def _part(size: Size, index: Size, step: int) -> tuple[Size, Size]:
    """The start and the length of one of the parts into which a size is cut."""
    is_even = is_known(size) and size % step == 0
    return index * step, step if is_even else hx.clip(size - index * step, 1, step)


def _attend(
    k: hx.Builder,
    y: hx.Tensor,
    query: hx.Tensor,
    keys: Weights,
    values: Weights,
    scale: hx.Scalar | float,
    mask: hx.Tensor | None,
    diagonal: Size | None,
) -> None:
    """Some queries, of which the first sees the keys up to `diagonal`.

    Each block of keys is weighed against the highest score so far. When that rises, the earlier sums decay.
    """
    rows, panel = y.shape[0], keys.vectors * WORDS
    step = min(KEYS, values.panels.max_shape[1])
    seen = values.depth if diagonal is None else hx.clip(diagonal + rows, 1, values.depth)
    peak, total, new_peak, new_total, decay = (common_scratch(k, hx.f32, (rows,)) for _ in range(5))
    weighted = common_scratch(k, hx.f32, y.shape)
    rowwise.map(k, (peak, total), lambda: (_MASKED, 0.0))
    is_scaled = query.dtype is hx.f32
    if is_scaled:
        # There are fewer features than keys, as a rule. In f16 this would lose small ones.
        query, given = common_scratch(k, hx.f32, query.shape), query
        rowwise.map(k, query, operator.mul, given, scale)
    is_plain = is_scaled and mask is None and diagonal is None
    blocks = 1 if step == values.panels.max_shape[1] else ceil_div(seen, step)
    for block in maybe_range(k, blocks):
        first, count = _part(seen, block, step)
        scores = common_scratch(k, hx.f32, (rows, count))
        some_keys = keys.panels.part(block * (step // panel), ceil_div(count, panel))
        operands: list[Operand] = [scale, 0.0, 0, 0, 0]
        if mask is not None:
            operands[1] = mask.part(first, count, axis=1)
        if diagonal is not None:
            numbers = k.table(np.arange(KEYS, dtype=np.int32))
            operands[2:] = numbers.view((count,)), _as_column(numbers.view((rows,))), diagonal - first

        def score(product: hx.Vector, scale: Any, bias: Any, column: Any, row: Any, ahead: Any) -> Any:
            result = product if is_scaled else product * scale
            result = result if mask is None else hx.where(bias > _MASKED, result + bias, _MASKED)
            return result if diagonal is None else hx.where(column - ahead > row, _MASKED, result)

        matmul(
            k,
            scores,
            query,
            replace(keys, columns=count, panels=some_keys),
            epilogue=None if is_plain else score,
            operands=() if is_plain else operands,
        )
        weights = scores if query.dtype is hx.f32 else common_scratch(k, query.dtype, (rows, count))
        for some in row_blocks(k, scores):
            highest = some.max(scores, _as_column(peak), function=hx.maximum)
            some.store(_as_column(new_peak), highest)
            some.store(
                _as_column(new_total),
                some.sum(scores, highest, function=lambda s, m: hx.math.exp(s - m), into=weights),
            )
        rowwise.map(k, (peak, total, decay), _merged, peak, total, new_peak, new_total)

        def add(product: hx.Vector, earlier: hx.Vector, factor: hx.Vector, block: Size = block) -> Any:
            return product if is_known(block) else product + hx.where(block > 0, earlier, 0.0) * factor

        some_values = values.panels.part(first, count, axis=1)
        matmul(
            k,
            weighted,
            weights,
            replace(values, depth=count, panels=some_values),
            epilogue=add,
            operands=(weighted, _as_column(decay)),
        )
    rowwise.map(k, total, hx.math.reciprocal, total)
    rowwise.map(k, y, lambda v, factor: v * factor, weighted, _as_column(total))


def _as_column(vector: hx.Tensor) -> hx.Tensor:
    return rearranged(vector, [0, None])


def _merged(peak: hx.Vector, total: hx.Vector, new_peak: hx.Vector, new_total: hx.Vector) -> tuple[Any, ...]:
    decay = hx.math.exp(peak - new_peak)
    return new_peak, total * decay + new_total, decay
