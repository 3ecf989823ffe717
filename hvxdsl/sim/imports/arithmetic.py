"""The compiler's helpers for division and double precision, and the common part of libm."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from hvxdsl.sim.faults import SimulationError
from hvxdsl.sim.imports.call import Import, ImportCall, store_word


def _division(read: Callable[[ImportCall], int], want_remainder: bool) -> Import:
    def divide(call: ImportCall) -> int:
        dividend, divisor = read(call), read(call)
        if divisor == 0:
            raise SimulationError("division", f"{dividend} is divided by zero")
        # C truncates towards zero, where Python rounds down.
        quotient = abs(dividend) // abs(divisor) * (-1 if (dividend < 0) != (divisor < 0) else 1)
        return dividend - quotient * divisor if want_remainder else quotient

    return divide


def _floating(function: Callable[..., Any], arity: int, double: bool) -> Import:
    """Single-precision results are worked out in double and rounded, so they hardly depend on the host."""

    def apply(call: ImportCall) -> object:
        with np.errstate(all="ignore"):
            result = np.float64(function(*(_real(call, double) for _ in range(arity))))
            return result if double else np.float32(result)

    return apply


def _round_half_away(x: np.float64) -> Any:
    whole = np.trunc(x)
    return whole + np.sign(x) if abs(x - whole) >= 0.5 else whole


def _real(call: ImportCall, double: bool) -> np.float64:
    return np.float64(call.f64() if double else call.f32())


def _scale(double: bool) -> Import:
    def ldexp(call: ImportCall) -> object:
        with np.errstate(all="ignore"):
            result = np.ldexp(_real(call, double), np.int32(call.i32()))
            return result if double else np.float32(result)

    return ldexp


def _split(double: bool) -> Import:
    def frexp(call: ImportCall) -> object:
        fraction, exponent = math.frexp(_real(call, double))
        store_word(call, call.u32(), exponent)
        return np.float64(fraction) if double else fraction

    return frexp


def _to_long(rounding: Callable[..., Any], double: bool) -> Import:
    """C leaves a result out of range open. This saturates, as the conversion instructions do."""

    def convert(call: ImportCall) -> int:
        with np.errstate(all="ignore"):
            whole = rounding(_real(call, double))
        return -1 if np.isnan(whole) else int(np.clip(whole, -(2**31), 2**31 - 1))

    return convert


def _to_half(double: bool) -> Import:
    def truncate(call: ImportCall) -> int:
        with np.errstate(all="ignore"):
            return int(np.float16(_real(call, double)).view(np.uint16))

    return truncate


def _from_half(call: ImportCall) -> float:
    return float(np.uint16(call.u32() & 0xFFFF).view(np.float16))


_UNARY: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("sqrt", "cbrt", "exp", "exp2", "expm1", "log", "log2", "log10")},
    **{name: getattr(np, name) for name in ("log1p", "sin", "cos", "tan", "sinh", "cosh", "tanh", "fabs")},
    **{name: getattr(np, name) for name in ("floor", "ceil", "trunc", "rint")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan")},
    "erf": math.erf,
    "erfc": math.erfc,
    "nearbyint": np.rint,
    "round": _round_half_away,
}
_BINARY: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("fmod", "fmin", "fmax", "hypot", "copysign")},
    "pow": np.power,
    "atan2": np.arctan2,
}
_INTEGERS = {"si3": (ImportCall.i32, ImportCall.u32), "di3": (ImportCall.i64, ImportCall.u64)}
_HELPERS = {
    "adddf3": _floating(operator.add, 2, True),
    "subdf3": _floating(operator.sub, 2, True),
    "muldf3": _floating(operator.mul, 2, True),
    "divdf3": _floating(operator.truediv, 2, True),
    "divsf3": _floating(operator.truediv, 2, False),
    "sqrtdf2": _floating(np.sqrt, 1, True),
    "sqrtf": _floating(np.sqrt, 1, False),
    **{
        f"{sign}{operation}{suffix}": _division(read, operation == "mod")
        for suffix, readers in _INTEGERS.items()
        for sign, read in zip(("", "u"), readers, strict=True)
        for operation in ("div", "mod")
    },
}

IMPORTS: dict[str, Import] = {
    **{
        prefix + name: helper
        for name, helper in _HELPERS.items()
        for prefix in ("__", "__hexagon_", "__hexagon_fast_", "__hexagon_fast2_", "__qdsp_")
    },
    **{
        name + suffix: _floating(function, arity, not suffix)
        for arity, functions in enumerate((_UNARY, _BINARY), 1)
        for name, function in functions.items()
        for suffix in ("", "f")
    },
    **{
        name + suffix: function
        for suffix, double in (("", True), ("f", False))
        for name, function in {
            "ldexp": _scale(double),
            "scalbn": _scale(double),
            "frexp": _split(double),
            "lrint": _to_long(np.rint, double),
            "lround": _to_long(_round_half_away, double),
        }.items()
    },
    **dict.fromkeys(("__extendhfsf2", "__gnu_h2f_ieee"), _from_half),
    **dict.fromkeys(("__truncsfhf2", "__gnu_f2h_ieee"), _to_half(False)),
    "__truncdfhf2": _to_half(True),
    "abs": lambda call: abs(call.i32()),
    "labs": lambda call: abs(call.i32()),
    "llabs": lambda call: abs(call.i64()),
}
