"""Elementwise functions that have no Python operator."""

from __future__ import annotations

import builtins
import numbers
from typing import Any

from hvxdsl.compiler.ir.linear import Linear
from hvxdsl.compiler.ir.nodes import Pseudo
from hvxdsl.lang.tracing.recorder import mistake, plain
from hvxdsl.lang.types import DType, f16, f32, i32, integer_type, plain_type, qfloat_type
from hvxdsl.lang.values import vector_ops
from hvxdsl.lang.values.numeric import (
    Numeric,
    Operand,
    Pair,
    Scalar,
    Self,
    Vector,
    binary,
    common_type,
    describe,
    kind_of,
    make,
    parts_of,
    unary,
)
from hvxdsl.lang.values.truth import Condition, Predicate, Truth, for_lanes


def minimum(a: Operand, b: Operand) -> Any:
    return (
        binary("minimum", a, b)
        if isinstance(a, Numeric) or isinstance(b, Numeric)
        else min(plain(a), plain(b))
    )


def maximum(a: Operand, b: Operand) -> Any:
    return (
        binary("maximum", a, b)
        if isinstance(a, Numeric) or isinstance(b, Numeric)
        else max(plain(a), plain(b))
    )


def clip(value: Operand, low: Operand, high: Operand) -> Any:
    return minimum(maximum(value, low), high)


def abs(value: Self) -> Self:
    """The magnitude. That of a signed type's least integer wraps to itself."""
    return unary("abs", value) if isinstance(value, Numeric) else builtins.abs(plain(value))


def saturating_add(a: Operand, b: Operand) -> Any:
    return binary("saturating_add", a, b)


def saturating_sub(a: Operand, b: Operand) -> Any:
    return binary("saturating_sub", a, b)


def average(a: Operand, b: Operand, round: bool = False) -> Any:
    """(a + b) >> 1, or (a + b + 1) >> 1, without overflow."""
    return binary("rounding_average" if round else "average", a, b)


def fractional_multiply(a: Operand, b: Operand) -> Any:
    """The high half of 2 * a * b, rounded and saturated."""
    return binary("fractional_multiply", a, b)


def where(test: Predicate | Condition | bool, a: Operand, b: Operand) -> Any:
    """`a` where the test holds and `b` elsewhere. Both are computed, but the other's bits have no effect."""
    test, a, b = plain(test), plain(a), plain(b)
    if isinstance(test, bool):
        chosen: Any = a if test else b
        return +chosen
    if not isinstance(test, Truth):
        raise mistake(f"hx.where needs a comparison first, but got {describe(test)}")
    recorder = test._recorder
    is_typed = isinstance(a, Numeric) or isinstance(b, Numeric)
    dtype = common_type("hx.where", a, b)[1] if is_typed else _type_of_numbers(test, a, b)
    kind = Vector if isinstance(test, Predicate) else kind_of(a, b)
    if kind is not Scalar:
        test = for_lanes(test, dtype)
    if test._negated:
        a, b = b, a
    xs, ys = (parts_of(each, dtype, 2 if kind is Pair else 1) for each in (a, b))
    if isinstance(xs[0], Linear) and isinstance(ys[0], Linear) and kind is Scalar:
        (a_low, a_high), (b_low, b_high) = xs[0].bounds, ys[0].bounds
        result = recorder.scalar(
            "C2_mux", test._raw(), *xs, *ys, low=min(a_low, b_low), high=max(a_high, b_high)
        )
        return Scalar(recorder, dtype, [result])
    predicate = for_lanes(test, dtype)
    halves = (
        [vector_ops.broadcast(recorder, dtype, part) for part in each] for each in zip(xs, ys, strict=True)
    )
    return make(
        recorder, kind, dtype, [recorder.apply("V6_vmux", predicate._raw(), *each) for each in halves]
    )


def _type_of_numbers(test: Truth, a: Operand, b: Operand) -> DType:
    """The type of what was compared, unless that cannot hold a fraction."""
    compared = test._dtype or i32
    if isinstance(a, numbers.Integral) and isinstance(b, numbers.Integral):
        return compared if min(a, b) >= 0 or compared.is_signed else integer_type(compared.size)
    return f16 if compared.size == 2 else f32


def normalise(value: Self) -> Self:
    """The value as an ordinary float, converted from qfloat here if it is not one yet."""
    if not isinstance(value, Numeric) or value.dtype.is_integer:
        raise mistake(f"hx.normalise needs a float, but got {describe(value)}")
    recorder, size = value._recorder, value.dtype.size
    parts = [
        part
        if isinstance(part, Linear)
        else vector_ops.float_operation(recorder, Pseudo.TO_IEEE, size, part)[0]
        for part in value._read()
    ]
    return value._like(parts, plain_type(value.dtype))


def qfloat(value: Numeric) -> Any:
    """The value as qf32 or qf16, which the compiler will not convert until `hx.normalise`."""
    if not isinstance(value, Numeric) or value.dtype.is_integer:
        raise mistake(f"hx.qfloat needs a float, but got {describe(value)}")
    parts = [vector_ops.to_qfloat(value._recorder, value.dtype, part) for part in value._read()]
    return make(value._recorder, Pair if len(parts) == 2 else Vector, qfloat_type(value.dtype.size), parts)
