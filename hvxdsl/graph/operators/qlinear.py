"""The operators of its own domain that onnxruntime's quantiser writes. Each is a float one between scales."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from hvxdsl.graph.graph import Graph
from hvxdsl.graph.nodes import FLOAT
from hvxdsl.graph.operators import quantised, reductions
from hvxdsl.graph.operators.table import OPERATORS, operator
from hvxdsl.graph.operators.windows import AUTO_PADS
from hvxdsl.graph.views import View

DOMAIN = "com.microsoft"


def _between(
    g: Graph, name: str, inputs: list[Any], scale: View, zero: View | None, **attributes: Any
) -> View:
    """`inputs` has the values, the scale and the zero point of each operand."""
    reals = [quantised.dequantise(g, *inputs[at : at + 3]) for at in range(0, len(inputs), 3)]
    result = OPERATORS[name].formula(g, *reals, **attributes)
    assert isinstance(result, View)
    return quantised.quantise(g, result, scale, g.constant(0, inputs[0].dtype) if zero is None else zero)


def _plain(name: str, arity: int, g: Graph, *inputs: Any, **attributes: Any) -> View:
    scale, zero, *_ = (*inputs[3 * arity :], None)
    return _between(g, name, [*inputs[: 3 * arity]], scale, zero, **attributes)


def _own(name: str, **only: Any) -> Callable[[Callable[..., View]], object]:
    return operator(f"{DOMAIN}.{name}", lazy=True, **only)


for _name, _arity in {"Add": 2, "Mul": 2, "Sigmoid": 1}.items():
    _own(f"QLinear{_name}")(functools.partial(_plain, _name, _arity))
_own("QLinearGlobalAveragePool", channels_last=[0])(functools.partial(_plain, "GlobalAveragePool", 1))
_own("QLinearLeakyRelu")(lambda g, *inputs, alpha=0.01: _plain("LeakyRelu", 1, g, *inputs, alpha=alpha))
_own("QLinearSoftmax")(
    lambda g, *inputs, axis=-1, opset=13: _plain("Softmax", 1, g, *inputs, axis=axis, opset=opset)
)
_own("QLinearConcat")(
    lambda g, scale, zero, *inputs, axis: _between(g, "Concat", [*inputs], scale, zero, axis=axis)
)


@_own("QLinearAveragePool", auto_pad=AUTO_PADS, channels_last=[0])
def average_pool(
    g: Graph,
    *inputs: View | None,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> View:
    window = {"kernel_shape": kernel_shape, "auto_pad": auto_pad, "pads": pads, "strides": strides}
    return _plain(
        "AveragePool", 1, g, *inputs, ceil_mode=ceil_mode, count_include_pad=count_include_pad, **window
    )


@_own("QGemm")
def gemm(
    g: Graph,
    a: View,
    a_scale: View,
    a_zero: View,
    b: View,
    b_scale: View,
    b_zero: View,
    bias: View | None = None,
    scale: View | None = None,
    zero: View | None = None,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> View:
    left, right = (
        quantised.dequantise(g, a, a_scale, a_zero),
        quantised.dequantise(g, b, b_scale, b_zero, 1 - transB),
    )
    c = None if bias is None else g.cast(bias, FLOAT) * (a_scale * b_scale)
    y = reductions.gemm(g, left, right, c, alpha, alpha, transA, transB)
    return y if scale is None else quantised.quantise(g, y, scale, zero)
