"""Elementary functions of f32 and f16 vectors, pairs and scalars. docs/numerics.md has their errors."""

from hvxdsl.lang.math.functions import cos, erf, exp, log, reciprocal, rsqrt, sigmoid, sin, tanh

__all__ = ["cos", "erf", "exp", "log", "reciprocal", "rsqrt", "sigmoid", "sin", "tanh"]
