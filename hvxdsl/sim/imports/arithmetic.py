"""The compiler's helpers for division, double and half precision, powers and complex numbers."""

from __future__ import annotations

import operator
import struct
from collections.abc import Callable

import numpy as np

from hvxdsl.sim.abi import WORD_MASK
from hvxdsl.sim.faults import SimulationError
from hvxdsl.sim.imports.call import Import, ImportCall
from hvxdsl.sim.imports.mathematics import DOUBLE, SINGLE, Precision, real_function


def _divide(dividend: int, divisor: int) -> tuple[int, int]:
    if divisor == 0:
        raise SimulationError("division", f"{dividend} is divided by zero")
    # C truncates towards zero, where Python rounds down.
    quotient = abs(dividend) // abs(divisor) * (-1 if (dividend < 0) != (divisor < 0) else 1)
    return quotient, dividend - quotient * divisor


def _division(read: Callable[[ImportCall], int], want_remainder: bool) -> Import:
    return lambda call: _divide(read(call), read(call))[want_remainder]


def _div(call: ImportCall) -> int:
    quotient, remainder = _divide(call.i32(), call.i32())
    return remainder << 32 | quotient & WORD_MASK


def _integer_power(precision: Precision) -> Import:
    """By repeated squaring, with each product rounded."""

    def power(call: ImportCall) -> object:
        base, exponent, result = precision.type(precision.read(call)), call.i32(), precision.type(1)
        with np.errstate(all="ignore"):
            for bit in reversed(f"{abs(exponent):b}"):
                result, base = result * base if bit == "1" else result, base * base
            return precision.type(1) / result if exponent < 0 else result

    return power


def _complex(operation: Callable[[np.complex128, np.complex128], complex], precision: Precision) -> Import:
    """A pair of floats returns in r1:0, and a pair of doubles through a hidden first argument."""

    def apply(call: ImportCall) -> int:
        target = call.u32() if precision is DOUBLE else 0
        left, right = (np.complex128(precision.read(call), precision.read(call)) for _ in range(2))
        with np.errstate(all="ignore"):
            result = operation(left, right)
            if precision is SINGLE:
                return int(np.array([result], "<c8").view("<u8")[0])
        call.machine.write(target, struct.pack("<2d", result.real, result.imag))
        return target

    return apply


def _to_half(precision: Precision) -> Import:
    def truncate(call: ImportCall) -> int:
        with np.errstate(all="ignore"):
            return int(np.float16(precision.read(call)).view(np.uint16))

    return truncate


def _from_half(call: ImportCall) -> float:
    return float(np.uint16(call.u32() & 0xFFFF).view(np.float16))


_INTEGERS = {"si3": (ImportCall.i32, ImportCall.u32), "di3": (ImportCall.i64, ImportCall.u64)}
_HELPERS = {
    "adddf3": real_function(operator.add, 2, DOUBLE),
    "subdf3": real_function(operator.sub, 2, DOUBLE),
    "muldf3": real_function(operator.mul, 2, DOUBLE),
    "divdf3": real_function(np.divide, 2, DOUBLE),
    "divsf3": real_function(np.divide, 2, SINGLE),
    "sqrtdf2": real_function(np.sqrt, 1, DOUBLE),
    "sqrtf": real_function(np.sqrt, 1, SINGLE),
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
        name: helper
        for letter, precision in (("s", SINGLE), ("d", DOUBLE))
        for name, helper in {
            f"__powi{letter}f2": _integer_power(precision),
            f"__mul{letter}c3": _complex(operator.mul, precision),
            f"__div{letter}c3": _complex(operator.truediv, precision),
            f"__trunc{letter}fhf2": _to_half(precision),
        }.items()
    },
    **dict.fromkeys(("__extendhfsf2", "__gnu_h2f_ieee"), _from_half),
    "__gnu_f2h_ieee": _to_half(SINGLE),
    **dict.fromkeys(("abs", "labs"), lambda call: abs(call.i32())),
    "llabs": lambda call: abs(call.i64()),
    **dict.fromkeys(("div", "ldiv"), _div),
}
