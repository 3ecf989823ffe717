"""Structures that exporters spell out node by node, recognised as their last node is made."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from hvxdsl.graph import nodes
from hvxdsl.graph.nodes import Type
from hvxdsl.graph.views import View

if TYPE_CHECKING:
    from hvxdsl.graph.graph import Graph

_MOST_FACTORS = 8


def recognise(g: Graph, function: str, views: Sequence[View], dtype: Type) -> View | None:
    if dtype.kind == "f":
        for rule in _RULES.get(function, ()):
            if (result := rule(g, *views)) is not None:
                return g.apply("convert", result, dtype=dtype) if result.dtype != dtype else result
    return None


def operands(x: View, function: str) -> tuple[View, ...]:
    """Those of the function if it made `x`, in the shape of `x`."""
    return (x.function == function and x.sources()) or ()


def factors(*views: View) -> tuple[float, list[View]]:
    """A product as a number and the tensors that it multiplies."""
    scale, pending, found = 1.0, list(views), list[View]()
    while pending:
        x = pending.pop()
        if x.uniform is not None:
            scale *= x.uniform
        elif len(found) + len(pending) < _MOST_FACTORS and (pair := operands(x, "multiply")):
            pending += pair
        elif (pair := operands(x, "divide")) and pair[1].uniform:
            scale /= pair[1].uniform
            pending.append(pair[0])
        else:
            found.append(x)
    return scale, found


def _near(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=2e-7)


def _plus_number(x: View) -> tuple[View, float]:
    for a, b in (pair, pair[::-1]) if (pair := operands(x, "add")) else ():
        if b.uniform is not None:
            return a, b.uniform
    return x, 0.0


def _polynomial(p: View, x: View, depth: int = 0) -> dict[int, float] | None:
    """The coefficient of each power of `x`, if `p` is a small polynomial in it."""
    if p == x or p.uniform is not None:
        return {1: 1.0} if p == x else {0: p.uniform}
    pair = depth < 6 and p.function in ("add", "multiply", "divide") and p.sources()
    if (
        not pair
        or (a := _polynomial(pair[0], x, depth + 1)) is None
        or (b := _polynomial(pair[1], x, depth + 1)) is None
    ):
        return None
    if p.function == "add":
        return {power: a.get(power, 0) + b.get(power, 0) for power in a | b}
    if p.function == "divide":
        return {power: each / b[0] for power, each in a.items()} if list(b) == [0] and b[0] else None
    total: dict[int, float] = {}
    for i, left in a.items():
        for j, right in b.items():
            total[i + j] = total.get(i + j, 0) + left * right
    return total


_GELUS = {
    "erf": ("gelu", {1: math.sqrt(0.5)}),
    "tanh": ("gelu_tanh", {1: math.sqrt(2 / math.pi), 3: 0.044715 * math.sqrt(2 / math.pi)}),
}


def _gelu(g: Graph, a: View, b: View) -> View | None:
    """x * (1 + erf(x / sqrt(2))) / 2 or its tanh form, with the products in any order."""
    scale, found = factors(a, b)
    for x, gate in (found, found[::-1]) if len(found) == 2 and _near(scale, 0.5) else ():
        curve, one = _plus_number(gate)
        if one == 1 and curve.function in _GELUS and (sources := curve.sources()):
            name, wanted = _GELUS[curve.function]
            actual = _polynomial(sources[0], x) or {}
            if actual.keys() == wanted.keys() and all(
                _near(actual[power], wanted[power]) for power in wanted
            ):
                return g.apply(name, x)
    return None


def normalise(g: Graph, x: View, axes: Sequence[int], epsilon: float, *, centred: bool = True) -> View:
    def make(rows: View, axis: int) -> View:
        g.require_at_least(rows.shape[axis], 1, "normalises an empty tensor")
        return g.node(nodes.Norm(axis, epsilon, centred), [rows], rows.shape, x.dtype)

    return g.along(make, x, axes)


def _is_mean(g: Graph, mean: View, x: View, axes: Sequence[int]) -> bool:
    operation = mean.node.operation
    return (
        isinstance(operation, nodes.Reduce)
        and operation.kind == "mean"
        and g.reduce("mean", x, axes) == mean.compact()
    )


def _norm(g: Graph, x: View, inverse: View) -> View | None:
    """x * rsqrt(mean(x * x) + epsilon), where x may be y - mean(y)."""
    if not (root := operands(inverse, "rsqrt")):
        return None
    mean_square, epsilon = _plus_number(root[0])
    axes = [axis for axis, step in enumerate(inverse.strides) if step == 0 and x.shape[axis] != 1]
    if (
        not axes
        or not isinstance(mean_square.node.operation, nodes.Reduce)
        or not _is_mean(g, mean_square, x * x, axes)
    ):
        return None
    if (pair := operands(x, "subtract")) and _is_mean(g, pair[1], pair[0], axes):
        return normalise(g, pair[0], axes, epsilon)
    return normalise(g, x, axes, epsilon, centred=False)


def _divide_by_root(g: Graph, a: View, b: View) -> View | None:
    return a * g.apply("rsqrt", root[0]) if b.uniform is None and (root := operands(b, "sqrt")) else None


def _atan_of_ratio(g: Graph, x: View) -> View | None:
    """The divisor may be 0, and qfloat has no infinity."""
    pair = operands(x, "divide")
    return g.apply("atan_of_ratio", *pair) if pair and all(each.uniform is None for each in pair) else None


_RULES: Mapping[str, Sequence[Callable[..., View | None]]] = {
    "multiply": (_norm, lambda g, a, b: _norm(g, b, a), _gelu),
    "divide": (_divide_by_root,),
    "atan": (_atan_of_ratio,),
}
