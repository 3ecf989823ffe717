"""libm, with the private names that the SDK's <math.h> and <float.h> turn some of it into.

Single-precision results are worked out in double and rounded, so they hardly depend on the host.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from hvxdsl.sim.imports.call import Import, ImportCall, store_word

Function = Callable[..., Any]


class Precision(NamedTuple):
    read: Callable[[ImportCall], float]
    type: type[np.float32 | np.float64]

    def round(self, value: float) -> np.float32 | np.float64:
        with np.errstate(all="ignore"):
            return self.type(value)


SINGLE, DOUBLE = Precision(ImportCall.f32, np.float32), Precision(ImportCall.f64, np.float64)


def real_function(function: Function, arity: int, precision: Precision) -> Import:
    def apply(call: ImportCall) -> object:
        with np.errstate(all="ignore"):
            return precision.type(function(*(precision.read(call) for _ in range(arity))))

    return apply


def _total(function: Function, special: Function) -> Function:
    """NumPy's last bit varies with the host's vector extensions, so it only supplies infinities and NaNs."""

    def apply(*values: float) -> Any:
        try:
            return function(*values)
        except (ValueError, OverflowError):
            return special(*values)

    return apply


def _round_half_away(x: float) -> Any:
    whole = np.trunc(x)
    return whole + np.sign(x) if abs(x - whole) >= 0.5 else whole


def _fused(precision: Precision) -> Function:
    def multiply_add(a: float, b: float, c: float) -> float:
        if not (math.isfinite(a) and math.isfinite(b)):
            return a * b + c
        if not math.isfinite(c):
            return c
        if not (exact := Fraction(a) * Fraction(b) + Fraction(c)):
            return a * b + c
        try:
            result = float(exact)
        except OverflowError:
            return math.inf if exact > 0 else -math.inf
        if precision is SINGLE and result != exact and not struct.pack("<d", result)[0] & 1:
            # Rounding to odd first makes the second rounding harmless.
            return math.nextafter(result, math.inf if exact > result else -math.inf)
        return result

    return multiply_add


def _to_integer(rounding: Function, bits: int, precision: Precision) -> Import:
    """C leaves a result out of range open. This saturates, as the conversion instructions do."""

    def convert(call: ImportCall) -> int:
        with np.errstate(all="ignore"):
            whole, limit = float(rounding(precision.read(call))), 1 << bits - 1
        return -1 if math.isnan(whole) else int(min(max(whole, -limit), limit - 1))

    return convert


def _exponent(x: float) -> float:
    return -math.inf if x == 0 else math.frexp(x)[1] - 1 if math.isfinite(x) else abs(x)


def _classify(x: float, precision: Precision) -> int:
    """The SDK's codes: NaN 2, infinite 1, zero 0, normal -1 and subnormal -2."""
    if not math.isfinite(x):
        return 2 if math.isnan(x) else 1
    return 0 if x == 0 else -1 if abs(x) >= np.finfo(precision.type).tiny else -2


_NUMPY_NAMES = {
    **{name: name for name in ("sqrt", "exp", "expm1", "log", "log2", "log10", "log1p")},
    **{name + h: name + h for name in ("sin", "cos", "tan") for h in ("", "h")},
    **{f"a{name}{h}": f"arc{name}{h}" for name in ("sin", "cos", "tan") for h in ("", "h")},
}
_POWER = _total(math.pow, np.power)
_UNARY: dict[str, Function] = {
    **{name: _total(getattr(math, name), getattr(np, other)) for name, other in _NUMPY_NAMES.items()},
    **{name: getattr(np, name) for name in ("fabs", "floor", "ceil", "trunc", "rint")},
    "cbrt": getattr(math, "cbrt", np.cbrt),
    "exp2": lambda x: _POWER(2.0, x),
    "exp10": lambda x: _POWER(10.0, x),
    "erf": math.erf,
    "erfc": math.erfc,
    "tgamma": _total(
        math.gamma, lambda x: math.nan if x < 0 and x == np.floor(x) else np.copysign(np.inf, x)
    ),
    "logb": _exponent,
    "nearbyint": np.rint,
    "round": _round_half_away,
}
_BINARY: dict[str, Function] = {
    **{name: getattr(np, name) for name in ("fmod", "fmin", "fmax", "hypot", "copysign")},
    "pow": _POWER,
    "atan2": math.atan2,
    "fdim": lambda x, y: 0.0 if x <= y else x - y,
    "remainder": _total(math.remainder, lambda x, y: math.nan),
}


def _standard(precision: Precision) -> dict[str, Import]:
    read, rounded = precision.read, precision.round

    def store(call: ImportCall, value: float) -> None:
        call.machine.write(call.u32(), rounded(value).tobytes())

    def ldexp(call: ImportCall) -> object:
        with np.errstate(all="ignore"):
            return rounded(np.ldexp(read(call), np.int32(call.i32())))

    def frexp(call: ImportCall) -> object:
        fraction, exponent = math.frexp(read(call))
        store_word(call, call.u32(), exponent)
        return rounded(fraction)

    def modf(call: ImportCall) -> object:
        fraction, whole = math.modf(read(call))
        store(call, whole)
        return rounded(fraction)

    def sincos(call: ImportCall) -> None:
        x = read(call)
        for function in (math.sin, math.cos):
            store(call, function(x) if math.isfinite(x) else math.nan)

    return {
        **{name: real_function(function, 1, precision) for name, function in _UNARY.items()},
        **{name: real_function(function, 2, precision) for name, function in _BINARY.items()},
        "fma": real_function(_fused(precision), 3, precision),
        "nextafter": real_function(lambda x, y: np.nextafter(rounded(x), rounded(y)), 2, precision),
        "ldexp": ldexp,
        "scalbn": ldexp,
        "frexp": frexp,
        "modf": modf,
        "sincos": sincos,
        "ilogb": _to_integer(lambda x: math.inf if math.isnan(x) else _exponent(x), 32, precision),
        "lrint": _to_integer(np.rint, 32, precision),
        "llrint": _to_integer(np.rint, 64, precision),
        "lround": _to_integer(_round_half_away, 32, precision),
        "llround": _to_integer(_round_half_away, 64, precision),
    }


def _private(precision: Precision) -> dict[str, Import]:
    read = precision.read

    def chosen(choose: Callable[[int], str]) -> Import:
        """A function whose second argument says which of a family is meant."""

        def apply(call: ImportCall) -> object:
            x = read(call)
            with np.errstate(all="ignore"):
                return precision.type(_UNARY[choose(call.i32())](x))

        return apply

    def compare(call: ImportCall) -> int:
        x, y = read(call), read(call)
        return (x < y) | (x == y) << 1 | (x > y) << 2

    return {
        "Sin": chosen(lambda quarter: "cos" if quarter else "sin"),
        "Log": chosen(lambda base: "log" if base == 0 else "log10" if base > 0 else "log2"),
        "Sinh": real_function(lambda x, scale: _UNARY["sinh"](x) * scale, 2, precision),
        "Cosh": real_function(lambda x, scale: _UNARY["cosh"](x) * scale, 2, precision),
        "Dclass": lambda call: _classify(read(call), precision),
        "Dtest": lambda call: _classify(float(call.array(call.u32(), precision.type, 1)[0]), precision),
        "Dsign": lambda call: int(math.copysign(1, read(call)) < 0),
        "Fpcomp": compare,
    }


def _constant(value: float, precision: Precision) -> bytes:
    return precision.round(value).tobytes().ljust(16, b"\0")


def _limits(precision: Precision) -> bytes:
    """Digits and ranges of exponents, and then the values that FLT_EPSILON, FLT_MAX and FLT_MIN read."""
    info = np.finfo(precision.type)
    values = float(info.eps), float(info.max), float(info.tiny)
    decades = int(math.log10(values[1])), int(math.log10(values[2]))
    head = info.precision, info.nmant + 1, decades[0], info.maxexp, decades[1], info.minexp + 1
    return struct.pack("<6i", *head) + b"".join(_constant(value, precision) for value in values)


# A long double is a double.
_KINDS = (("f", "_F", SINGLE), ("", "_", DOUBLE), ("l", "_L", DOUBLE))
IMPORTS: dict[str, Import] = {}
DATA = {"_Flt": _limits(SINGLE), "_Dbl": _limits(DOUBLE), "_Ldbl": _limits(DOUBLE)}
for _suffix, _prefix, _precision in _KINDS:
    IMPORTS.update((name + _suffix, function) for name, function in _standard(_precision).items())
    IMPORTS.update((_prefix + name, function) for name, function in _private(_precision).items())
    DATA[f"{_prefix}Inf"], DATA[f"{_prefix}Nan"] = (_constant(x, _precision) for x in (math.inf, math.nan))
DATA["_Hugeval"] = DATA["_Inf"]
