"""Batches of matrix products on the matrix unit."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import hvxdsl as hx
from hvxdsl.ops.hmx.geometry import DEFAULT_VTCM, Geometry
from hvxdsl.ops.hmx.product import Product, run_product
from hvxdsl.ops.hmx.sweeps import Stage
from hvxdsl.ops.sharing import maybe_range
from hvxdsl.ops.views import Size, broadcast_strides, unravel


def batch_of(tensor: hx.Tensor, like: hx.Tensor, batch: list[Size], axes: int = 2) -> hx.Tensor:
    """The last axes of a tensor, whose others are broadcast to those of `like` and indexed."""
    shape, bounds = (
        (*theirs[: len(batch)], *own[-axes:])
        for theirs, own in ((like.shape, tensor.shape), (like.max_shape, tensor.max_shape))
    )
    strides = broadcast_strides(tensor, shape, bounds)[:-axes]
    return tensor.view(shape, strides=(*strides, *tensor.strides[-axes:])).at(*batch)


def multiply(
    k: hx.Builder, c: hx.Tensor, a: hx.Tensor, panels: hx.Tensor, epilogue: Stage, vtcm: int = DEFAULT_VTCM
) -> None:
    """Axes that the panels lack are more rows."""
    axes = len(c.shape) - 2 if len(panels.shape) > 3 else 0
    counts, most = c.shape[:axes], c.max_shape[:axes]
    for number in maybe_range(k, math.prod(counts)):
        batch = unravel(number, counts, most)

        def own(tensor: Any, width: Size, most_width: int, batch: list[Size] = batch) -> Any:
            if not isinstance(tensor, hx.Tensor):
                return tensor
            shape = (*c.shape[:-1], width)
            strides = broadcast_strides(tensor, shape, (*c.max_shape[:-1], most_width))
            return tensor.view(shape, strides=(*strides[:-1], 1 if most_width == 1 else strides[-1])).at(
                *batch
            )

        y, *operands = (own(each, c.shape[-1], c.max_shape[-1]) for each in (c, *epilogue.operands))
        x, geometry = own(a, a.shape[-1], a.max_shape[-1]), Geometry(hx.f16, a.max_shape[-1])
        stage = replace(epilogue, operands=operands)
        run_product(k, Product(y, x, batch_of(panels, c, batch, 3), geometry, epilogue=stage, vtcm=vtcm))
