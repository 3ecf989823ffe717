"""The elementwise functions: each in NumPy for constants, and in the kernel language for the DSP."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

import hvxdsl as hx
from hvxdsl.graph import sizes
from hvxdsl.graph.nodes import Type

_GELU_CUBIC = 0.044715
_GELU_SCALE = math.sqrt(2 / math.pi)
_erf = np.vectorize(math.erf, otypes=[float])


@dataclass(frozen=True)
class Function:
    """`kind` says what a last-bit error in a float operand does.

    A "selection" passes it on, "arithmetic" adds one that the scalar unit would not, an "approximation" adds
    one on any unit, and a "decision" may give another answer altogether.
    """

    kind: str
    host: Callable[..., Any]
    dsp: Callable[..., Any]
    cost: int = 1
    of_sizes: Callable[..., Any] | None = None  # Gives None if the bounds cannot tell.


def held_as(dtype: Type) -> hx.DType:
    """In the workspace."""
    return hx.f32 if dtype.kind == "f" else hx.u32 if dtype.kind == "u" and dtype.itemsize >= 4 else hx.i32


def _is_truth(value: Any) -> bool:
    return isinstance(value, hx.Predicate | hx.Condition)


def _truth(value: Any) -> Any:
    return value if _is_truth(value) else value != 0


def _where(test: Any, a: Any, b: Any) -> Any:
    test, a, b = _truth(test), _number(a), _number(b)
    if isinstance(a, int) and isinstance(b, int) and isinstance(test, hx.Predicate):
        a = test.builder.splat(hx.i32, a)
    return hx.where(test, a, b)


def _number(value: Any) -> Any:
    return _where(value, 1, 0) if _is_truth(value) else value


def _truncating_divide(a: Any, b: Any) -> Any:
    quotient = abs(a) // hx.maximum(abs(b), 1)
    return hx.where((a ^ b) < 0, -quotient, quotient)


def _size_quotient(a: sizes.Size, b: sizes.Size) -> sizes.Size | None:
    if isinstance(a, int) and isinstance(b, int) and b:
        return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)
    return a // b if sizes.at_most(0, a) and sizes.at_most(1, b) else None


def _size_less(a: sizes.Size, b: sizes.Size) -> bool | None:
    return True if sizes.at_most(a + 1, b) else False if sizes.at_most(b, a) else None


def _size_equal(a: sizes.Size, b: sizes.Size) -> bool | None:
    return True if sizes.same(a, b) else False if _size_less(a, b) or _size_less(b, a) else None


def _gelu_tanh(x: Any, tanh: Callable[[Any], Any]) -> Any:
    half = x * 0.5
    return half * tanh(x * (x * x * (_GELU_CUBIC * _GELU_SCALE) + _GELU_SCALE)) + half


def _gelu(x: Any, erf: Callable[[Any], Any]) -> Any:
    half = x * 0.5
    return half * erf(x * math.sqrt(0.5)) + half


def _atan_of_ratio(y: Any, x: Any) -> Any:
    return hx.math.atan2(hx.where(x < 0, -y, y), abs(x))


def _to_half(x: Any) -> Any:
    if isinstance(x, hx.Scalar):
        return x.astype(hx.f16).astype(hx.f32)
    return hx.widen(hx.narrow(hx.Pair(x, x), hx.f16)).lo


def _fraction(x: Any) -> Any:
    """For the scalar unit, as a vector's difference would be out by a unit in the last place of `x`."""
    rest = x - x.astype(hx.i32).astype(hx.f32)
    return hx.where(rest < 0, rest + 1.0, rest)


def _requantise(value: Any, gain: Any, offset: Any, lowest: float) -> Any:
    """`offset` counts from half a step below the type's lowest value, so that truncating rounds."""
    return hx.clip(value * gain + offset, 0.0, 255.0).astype(hx.i32) + int(lowest)


def _power_of_integers(base: Any, exponent: Any) -> Any:
    total = hx.where((exponent & 1) != 0, base, 1)
    for bit in range(1, 5):
        base = base * base
        total = hx.where((exponent & (1 << bit)) != 0, total * base, total)
    # Beyond those bits only 0, 1 and -1 have powers that fit.
    is_unit = (base == 1) | (exponent == 0)
    return hx.where(is_unit | ((exponent > 0) & (exponent < 32)), total, 0)


def _approximation(name: str, host: Callable[..., Any], cost: int = 20) -> Function:
    return Function("approximation", host, lambda *operands: getattr(hx.math, name)(*operands), cost)


FUNCTIONS: Mapping[str, Function] = {
    "add": Function("arithmetic", np.add, operator.add, 1, operator.add),
    "subtract": Function("arithmetic", np.subtract, operator.sub, 1, operator.sub),
    "multiply": Function("arithmetic", np.multiply, operator.mul, 1, operator.mul),
    "divide": Function("arithmetic", np.divide, operator.truediv, 12),
    "fraction": Function("decision", lambda x: x % 1, _fraction, 5),
    "quotient": Function(
        "arithmetic", lambda a, b: (a - np.fmod(a, b)) // b, _truncating_divide, 100, _size_quotient
    ),
    "modulo": Function(
        "arithmetic", np.mod, operator.mod, 100, lambda a, b: a % b if sizes.at_most(1, b) else None
    ),
    "integer_power": Function(
        "arithmetic",
        lambda a, b: np.where(b < 0, np.where(abs(a) == 1, a ** (b & 1), 0), a ** abs(b)),
        _power_of_integers,
        40,
    ),
    "negate": Function("selection", np.negative, operator.neg, 1, operator.neg),
    "abs": Function("selection", np.abs, abs, 1, lambda a: sizes.maximum(a, -a)),
    "minimum": Function("selection", np.minimum, hx.minimum, 1, sizes.minimum),
    "maximum": Function("selection", np.maximum, hx.maximum, 1, sizes.maximum),
    "where": Function("selection", np.where, _where, 1, lambda test, a, b: a if test else b),
    "less": Function("decision", np.less, operator.lt, 1, _size_less),
    "less_or_equal": Function("decision", np.less_equal, operator.le, 1, lambda a, b: _size_less(a, b + 1)),
    "equal": Function("decision", np.equal, operator.eq, 1, _size_equal),
    "and": Function("selection", np.logical_and, lambda a, b: _truth(a) & _truth(b)),
    "or": Function("selection", np.logical_or, lambda a, b: _truth(a) | _truth(b)),
    "not": Function("selection", np.logical_not, lambda a: ~_truth(a)),
    "is_nan": Function("selection", np.isnan, lambda x: abs(x).bitcast(hx.i32) > 0x7F80_0000),
    "wrap": Function(
        "selection",
        lambda x, low, mask: ((x - low) & mask) + low,
        lambda x, low, mask: ((x - low) & mask) + low,
    ),
    # The type that these give is their node's.
    "convert": Function("selection", np.asarray, lambda x: x, 1, lambda x: x),
    "truncate": Function("decision", np.trunc, lambda x: x),
    "nearest": Function("approximation", np.rint, lambda x: hx.math.round(x), 6),
    "quantise": Function("decision", np.rint, lambda x: hx.math.round(x), 6),
    "requantise": Function(
        "approximation",
        lambda x, gain, offset, lowest: np.clip(x * gain + offset, 0, 255) // 1 + lowest,
        _requantise,
        5,
    ),
    "to_half": Function("selection", lambda x: x.astype(np.float16), _to_half, 4),
    "floor": Function("decision", np.floor, lambda x: hx.math.floor(x), 6),
    "ceil": Function("decision", np.ceil, lambda x: hx.math.ceil(x), 6),
    "round": Function("decision", np.rint, lambda x: hx.math.round(x), 6),
    "exp": _approximation("exp", np.exp),
    "log": _approximation("log", np.log),
    "sin": _approximation("sin", np.sin),
    "cos": _approximation("cos", np.cos),
    "atan": _approximation("atan", np.arctan),
    "tanh": _approximation("tanh", np.tanh),
    "erf": _approximation("erf", _erf),
    "sqrt": _approximation("sqrt", np.sqrt),
    "rsqrt": _approximation("rsqrt", lambda x: 1 / np.sqrt(x)),
    "sigmoid": _approximation("sigmoid", lambda x: 1 / (1 + np.exp(-x)), 30),
    "softplus": _approximation("softplus", lambda x: np.logaddexp(x, 0), 40),
    "power": _approximation("pow", np.power, 50),
    "atan_of_ratio": Function("approximation", lambda y, x: np.arctan(y / x), _atan_of_ratio, 40),
    "gelu": Function("approximation", lambda x: _gelu(x, _erf), lambda x: _gelu(x, hx.math.erf), 25),
    "gelu_tanh": Function(
        "approximation", lambda x: _gelu_tanh(x, np.tanh), lambda x: _gelu_tanh(x, hx.math.tanh), 28
    ),
}
INTEGER_DIVISIONS = frozenset({"quotient", "modulo"})
# The vector unit has no integer division, and no exact subtraction.
SCALAR_ONLY = INTEGER_DIVISIONS | {"fraction"}
_TAKE_TRUTH = frozenset({"where", "and", "or", "not"})


@dataclass(frozen=True)
class Term:
    """A function of earlier values, which count from the formula's operands, and of (number,) literals."""

    function: str
    arguments: tuple[int | tuple[float], ...]
    held_as: hx.DType


@dataclass(frozen=True)
class Formula:
    """A chain of elementwise functions, as an epilogue. With no terms it gives its first operand."""

    terms: tuple[Term, ...] = ()

    def __call__(self, *operands: Any) -> Any:
        values = list(operands)
        for term in self.terms:
            arguments = [each[0] if isinstance(each, tuple) else values[each] for each in term.arguments]
            if term.function not in _TAKE_TRUTH:
                arguments = [*map(_number, arguments)]
            function = FUNCTIONS[term.function]
            value = function.dsp(*arguments)
            if not _is_truth(value):
                if isinstance(value, hx.Scalar) and function.cost > 1 and value.dtype is hx.f32:
                    # hx.math leaves a scalar in a vector register, where arithmetic on it would not be IEEE.
                    value = (value.bitcast(hx.i32) // 1).bitcast(hx.f32)
                value = value if value.dtype is term.held_as else value.astype(term.held_as)
            values.append(value)
        return _number(values[-1] if self.terms else values[0])
