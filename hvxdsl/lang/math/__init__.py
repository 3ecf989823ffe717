"""Elementary functions of f32 and f16 vectors, pairs and scalars. docs/numerics.md has their errors."""

from hvxdsl.lang.math.functions import (
    atan,
    atan2,
    cos,
    erf,
    exp,
    log,
    pow,
    reciprocal,
    rsqrt,
    sigmoid,
    sin,
    softplus,
    sqrt,
    tanh,
)
from hvxdsl.lang.math.halves import exp_f16, sigmoid_f16, tanh_f16
from hvxdsl.lang.math.rounding import ceil, floor, round

__all__ = [
    "atan",
    "atan2",
    "ceil",
    "cos",
    "erf",
    "exp",
    "exp_f16",
    "floor",
    "log",
    "pow",
    "reciprocal",
    "round",
    "rsqrt",
    "sigmoid",
    "sigmoid_f16",
    "sin",
    "softplus",
    "sqrt",
    "tanh",
    "tanh_f16",
]
