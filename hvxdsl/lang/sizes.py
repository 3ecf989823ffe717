"""Shapes whose sizes may be known only at run time, and the formulas by which the host knows them too."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence

from hvxdsl.compiler.ir.linear import Linear, Value
from hvxdsl.compiler.ir.writer import Writer
from hvxdsl.elf.formulas import OPERATORS, Formula
from hvxdsl.lang.tracing.recorder import Recorder, mistake
from hvxdsl.lang.types import i32
from hvxdsl.lang.values import scalar_ops
from hvxdsl.lang.values.numeric import Scalar

Size = Scalar | int
Shape = Sequence[Size] | Size


def is_size(size: object) -> bool:
    return isinstance(size, numbers.Integral) or (isinstance(size, Scalar) and size.dtype.is_integer)


def linear_size(size: Size) -> Linear:
    return size._linear() if isinstance(size, Scalar) else Linear(int(size))


def checked_shape(shape: object) -> tuple[Linear, ...]:
    sizes = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    if not sizes or not all(is_size(size) and (isinstance(size, Scalar) or size > 0) for size in sizes):
        raise mistake(
            f"the shape is {shape!r}, but must be one or more positive integers, or integer scalars"
        )
    if any(not isinstance(size, Scalar) and size >= 1 << 31 for size in sizes):
        raise mistake(f"the shape is {shape!r}, but a tensor must be under 2 GiB")
    return tuple(map(linear_size, sizes))


def largest(sizes: Sequence[Linear]) -> tuple[int, ...]:
    return tuple(size.bounds[1] for size in sizes)


def scaled(writer: Writer, index: Linear, step: Linear) -> Linear:
    """A product that keeps its known alignment. Each term has its own multiply, which can be hoisted."""
    if index.known is not None or step.known is not None:
        return scalar_ops.multiply(writer, index, step)
    unit = math.gcd(step.grain, step.constant)
    units = Linear(step.constant // unit, {value: each // unit for value, each in step.terms.items()})
    total = step * index.constant
    for value, coefficient in index.terms.items():
        total += scalar_ops.multiply(writer, Linear.of(value), units) * (coefficient * unit)
    return total


def rounded_up(writer: Writer, size: Linear, multiple: int) -> Linear:
    return writer.floor_divide(size + (multiple - 1), multiple) * multiple


def dense_strides(writer: Writer, sizes: Sequence[Linear]) -> tuple[Linear, ...]:
    """One more than there are axes: the first is the number of elements."""
    steps = [Linear(1)]
    for size in reversed(sizes):
        steps.insert(0, scaled(writer, size, steps[0]))
    return tuple(steps)


def record_formula(writer: Writer, formula: Formula, dims: Mapping[str, Linear]) -> Linear:
    if not isinstance(formula, tuple):
        return dims[formula] if isinstance(formula, str) else Linear(formula)
    left, right = (record_formula(writer, each, dims) for each in formula[1:])
    return scalar_ops.binary(writer, formula[0], i32, left, right)


def formula_of(recorder: Recorder, size: Linear, dims: Mapping[str, Linear]) -> Formula | None:
    """None if it depends on more than the dimensions, or on an operator that formulas lack."""
    known: dict[Value, Formula] = {value: name for name, dim in dims.items() for value in dim.terms}

    def of(linear: Linear) -> Formula:
        total: Formula | None = None
        for value, factor in linear.terms.items():
            term = of_value(value) if factor == 1 else ("*", factor, of_value(value))
            total = term if total is None else ("+", total, term)
        if total is None or not linear.constant:
            return linear.constant if total is None else total
        return "+" if linear.constant > 0 else "-", total, abs(linear.constant)

    def of_value(value: Value) -> Formula:
        if value not in known:
            result, operator, left, right = recorder.derivations[value]
            if operator in ("<<", ">>") and right.known is not None:
                operator, right = "*" if operator == "<<" else "//", Linear(1 << right.known)
            if operator not in OPERATORS:
                raise KeyError(operator)
            # The result is the value, times a factor, plus terms that came before it.
            rest, factor = result.without(value), result.terms[value]
            formula: Formula = (operator, of(left), of(right))
            formula = formula if rest.known == 0 else ("-", formula, of(rest))
            known[value] = formula if factor == 1 else ("//", formula, factor)
        return known[value]

    try:
        return of(size)
    except (KeyError, RecursionError):
        return None
