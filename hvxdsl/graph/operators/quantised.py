"""Quantised operators. They are formulas in float that keep each rounding and clamp; see also `integers`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from onnx import helper

from hvxdsl.graph import integers, products
from hvxdsl.graph.graph import Graph
from hvxdsl.graph.nodes import FLOAT, Type, check_type
from hvxdsl.graph.operators import windows
from hvxdsl.graph.operators.pointwise import TYPE_CODES
from hvxdsl.graph.operators.table import operator
from hvxdsl.graph.views import View

_U8, _I32 = np.dtype("uint8"), np.dtype("int32")


def _spread(g: Graph, x: View, values: View, axis: int, block_size: int) -> View:
    """A scale or zero point in float, for the whole tensor, each index of an axis, or each block along it."""
    values = g.cast(values, FLOAT)
    if values.count == 1:
        return values.pick(())
    axis = x.axis(axis)
    if not block_size:
        return values.placed([axis], x.rank)
    return g.take(values, axis, g.checked_index(g.iota(x.shape[axis]) / block_size, values.shape[axis]))


def _real(g: Graph, x: View, zero: View | None, scale: View | None = None) -> View:
    zero, scale = (
        g.constant(0, FLOAT) if zero is None else zero,
        g.constant(1, FLOAT) if scale is None else scale,
    )
    return integers.dequantised(g, integers.Quantised(x, zero, scale))


def _centred(g: Graph, x: View, zero: View | None, axis: int) -> View:
    return _real(g, x, None if zero is None else _spread(g, x, zero, axis, 0))


def _rounded(g: Graph, steps: View, zero: View | float, dtype: Type) -> View:
    if g.uses_integers and integers.is_byte(dtype) and steps.count != 1:
        return integers.rounded(g, steps, zero if isinstance(zero, View) else g.constant(zero, FLOAT), dtype)
    limits = np.iinfo(dtype)
    whole = g.apply("quantise", g.clip(steps, -(2.0**30), 2.0**30), dtype=_I32)
    clamped = g.clip(whole + (g.cast(zero, _I32) if isinstance(zero, View) else zero), limits.min, limits.max)
    return g.apply("convert", clamped, dtype=dtype)


@operator("QuantizeLinear", output_dtype=[0, *TYPE_CODES], precision=[0, 1], saturate=())
def quantise(
    g: Graph,
    x: View,
    scale: View,
    zero: View | None = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> View:
    dtype = (
        zero.dtype
        if zero is not None
        else helper.tensor_dtype_to_np_dtype(output_dtype)
        if output_dtype
        else _U8
    )
    check_type(dtype)
    offset = 0 if zero is None else _spread(g, x, zero, axis, block_size)
    return _rounded(g, g.cast(x, FLOAT) / _spread(g, x, scale, axis, block_size), offset, dtype)


@operator("DequantizeLinear", lazy=True, output_dtype=[0, *TYPE_CODES])
def dequantise(
    g: Graph,
    x: View,
    scale: View,
    zero: View | None = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> View:
    offset = None if zero is None else _spread(g, x, zero, axis, block_size)
    y = _real(g, x, offset, _spread(g, x, scale, axis, block_size))
    return g.cast(y, helper.tensor_dtype_to_np_dtype(output_dtype) if output_dtype else scale.dtype)


@operator("DynamicQuantizeLinear")
def dynamic_quantise(g: Graph, x: View) -> list[View]:
    low = g.apply("minimum", g.reduce("min", x, range(x.rank)), 0).pick(())
    high = g.apply("maximum", g.reduce("max", x, range(x.rank)), 0).pick(())
    scale = g.where(high > low, (high - low) / 255, 1)
    zero = _rounded(g, -low / scale, 0, _U8)
    return [quantise(g, x, scale, zero), scale, zero]


def _by_row(a: View, values: View) -> View:
    return values.pick([0, None]) if values.rank == 1 and a.rank > 1 else values


def _product(g: Graph, a: View, b: View, a_zero: View | None, b_zero: View | None) -> View:
    return products.matmul(
        g, _real(g, a, None if a_zero is None else _by_row(a, a_zero)), _real(g, b, b_zero)
    )


@operator("MatMulInteger")
def matmul_integer(
    g: Graph, a: View, b: View, a_zero: View | None = None, b_zero: View | None = None
) -> View:
    return integers.nearest(g, _product(g, a, b, a_zero, b_zero))


@operator("QLinearMatMul")
def qlinear_matmul(
    g: Graph,
    a: View,
    a_scale: View,
    a_zero: View,
    b: View,
    b_scale: View,
    b_zero: View,
    scale: View,
    zero: View,
) -> View:
    gain = g.cast(_by_row(a, a_scale), FLOAT) * g.cast(b_scale, FLOAT) / g.cast(scale, FLOAT)
    return _rounded(g, _product(g, a, b, a_zero, b_zero) * gain, zero, zero.dtype)


@operator("ConvInteger", auto_pad=windows.AUTO_PADS, kernel_shape=())
def conv_integer(
    g: Graph,
    x: View,
    w: View,
    x_zero: View | None = None,
    w_zero: View | None = None,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> View:
    y = windows.conv(
        g,
        _centred(g, x, x_zero, 1),
        _centred(g, w, w_zero, 0),
        None,
        auto_pad,
        dilations,
        group,
        pads,
        strides,
    )
    return integers.nearest(g, y)


@operator("QLinearConv", auto_pad=windows.AUTO_PADS, kernel_shape=())
def qlinear_conv(
    g: Graph,
    x: View,
    x_scale: View,
    x_zero: View,
    w: View,
    w_scale: View,
    w_zero: View,
    scale: View,
    zero: View,
    bias: View | None = None,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> View:
    y = g.cast(conv_integer(g, x, w, x_zero, w_zero, auto_pad, dilations, group, pads, strides), FLOAT)
    y = windows.biased(y, None if bias is None else g.cast(bias, FLOAT))
    return _rounded(g, y * _spread(g, y, x_scale * w_scale / scale, 1, 0), zero.pick(()), zero.dtype)
