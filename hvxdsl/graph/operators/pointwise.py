"""Operators that work on each element by itself."""

from __future__ import annotations

import functools

from onnx import helper

from hvxdsl.graph import products
from hvxdsl.graph.graph import Graph
from hvxdsl.graph.nodes import FLOAT, TYPES
from hvxdsl.graph.operators.table import operator
from hvxdsl.graph.views import View

TYPE_CODES = sorted(map(helper.np_dtype_to_tensor_dtype, TYPES))
_MOST_MULTIPLIED = 8

_SAME_NAMES = (
    *("Abs", "Add", "And", "Atan", "Ceil", "Cos", "Equal", "Erf", "Exp", "Floor", "Less", "Log", "Not", "Or"),
    *("Round", "Sigmoid", "Sin", "Softplus", "Sqrt", "Tanh", "Where"),
)
_DIRECT = {
    **{name: name.lower() for name in _SAME_NAMES},
    "Sub": "subtract",
    "Mul": "multiply",
    "Div": "divide",
    "Neg": "negate",
    "LessOrEqual": "less_or_equal",
}


def _direct(function: str, g: Graph, *inputs: View) -> View:
    return g.apply(function, *inputs)


def _chained(function: str, g: Graph, *inputs: View) -> View:
    return functools.reduce(functools.partial(g.apply, function), inputs)


for _name, _function in _DIRECT.items():
    operator(_name)(functools.partial(_direct, _function))
for _name, _function in {"Min": "minimum", "Max": "maximum", "Sum": "add"}.items():
    operator(_name)(functools.partial(_chained, _function))

operator("Identity", lazy=True)(lambda g, x: x)
operator("Greater")(lambda g, a, b: a > b)
operator("GreaterOrEqual")(lambda g, a, b: a >= b)
operator("Xor")(lambda g, a, b: g.apply("not", g.apply("equal", a, b)))
operator("IsNaN")(products.is_nan)
operator("Relu")(lambda g, x: g.apply("maximum", x, 0))
operator("PRelu")(lambda g, x, slope: g.where(x < 0, x * slope, x))
operator("Elu")(lambda g, x, alpha=1.0: g.where(x < 0, (g.apply("exp", x) - 1) * alpha, x))
operator("Reciprocal")(lambda g, x: 1 / x)
operator("Sign")(lambda g, x: g.cast(x > 0, x.dtype) - g.cast(x < 0, x.dtype))
operator("Mod", fmod=[0])(lambda g, a, b: g.apply("modulo", a, b))
operator("Dropout", seed=())(lambda g, x, ratio=None, training_mode=None: _inference(g, x, training_mode))


def _inference(g: Graph, x: View, training_mode: View | None) -> View:
    if training_mode is not None:
        g.require(g.apply("not", training_mode), "is in training mode")
    return x


@operator("LeakyRelu")
def leaky_relu(g: Graph, x: View, alpha: float = 0.01) -> View:
    return g.apply("maximum", x, x * alpha) if 0 <= alpha <= 1 else g.where(x < 0, x * alpha, x)


@operator("HardSigmoid")
def hard_sigmoid(g: Graph, x: View, alpha: float = 0.2, beta: float = 0.5) -> View:
    return g.clip(x * alpha + beta, 0, 1)


@operator("HardSwish")
def hard_swish(g: Graph, x: View) -> View:
    return x * hard_sigmoid(g, x, 1 / 6)


@operator("Gelu", approximate=["none", "tanh"])
def gelu(g: Graph, x: View, approximate: str = "none") -> View:
    return g.apply("gelu" if approximate == "none" else "gelu_tanh", x)


@operator("Clip")
def clip(g: Graph, x: View, low: View | None = None, high: View | None = None) -> View:
    x = x if low is None else g.apply("maximum", x, low)
    return x if high is None else g.apply("minimum", x, high)


@operator("Cast", to=TYPE_CODES, saturate=(), round_mode=())
def cast(g: Graph, x: View, to: int) -> View:
    return g.cast(x, helper.tensor_dtype_to_np_dtype(to))


@operator("CastLike", lazy=True, saturate=(), round_mode=())
def cast_like(g: Graph, x: View, like: View) -> View:
    return g.cast(x, like.dtype)


@operator("Pow")
def power(g: Graph, x: View, y: View) -> View:
    exponent = y.uniform
    if exponent in range(1, _MOST_MULTIPLIED + 1):
        return _multiplied(x, int(exponent)).broadcast(g.common_shape(x.shape, y.shape))
    if x.is_float and exponent in (0.5, -0.5):
        return g.apply("sqrt" if exponent > 0 else "rsqrt", x).broadcast(g.common_shape(x.shape, y.shape))
    if x.is_float or not y.is_float:
        return g.apply("power", x, g.cast(y, FLOAT if x.is_float else x.dtype))
    # The approximation may fall just short of a whole number, so whole exponents use integers.
    whole = g.cast(y, x.dtype)
    inexact = g.cast(g.apply("power", g.cast(x, FLOAT), y) * (1 + 2**-20), x.dtype)
    return g.where(g.apply("equal", g.cast(whole, y.dtype), y), g.apply("power", x, whole), inexact)


def _multiplied(x: View, exponent: int) -> View:
    if exponent == 1:
        return x
    root = _multiplied(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root
