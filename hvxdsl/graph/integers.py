"""What `--precision int8` makes of a quantised model: products of bytes, and one multiply-add back to bytes.

Quantised operators are formulas in floats. A product whose factors are both dequantised bytes takes the bytes
instead, and the scales between its sums and the next rounding fold into a gain and an offset.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hvxdsl.graph import nodes, patterns
from hvxdsl.graph.nodes import FLOAT, Node, Type
from hvxdsl.graph.views import View

if TYPE_CHECKING:
    from hvxdsl.graph.graph import Graph

SUM = np.dtype("int32")
_DEEPEST_FOLDING = 8


class Quantised(NamedTuple):
    """`(values - zero) * scale`."""

    values: View
    zero: View
    scale: View


class Factors(NamedTuple):
    """The bytes of a product. Its node takes `x`, `weights` and the two `zeros`, and gives i32 sums."""

    x: View
    weights: View
    zeros: tuple[View, View]  # One for `x`, and one for each output channel.
    scale: View  # For each output channel.

    def real(self, sums: View) -> View:
        """Output channels are the last axis."""
        return sums.graph.cast(sums, FLOAT) * self.scale


def is_byte(dtype: Type) -> bool:
    return dtype.kind in "iu" and dtype.itemsize == 1


def is_product(node: Node) -> bool:
    return isinstance(node.operation, nodes.MatMul | nodes.Conv) and node.dtype == SUM


def dequantised(g: Graph, parts: Quantised) -> View:
    """Constants fold, so their parts are noted."""
    result = (g.cast(parts.values, FLOAT) - g.cast(parts.zero, FLOAT)) * parts.scale
    if g.uses_integers and is_byte(parts.values.dtype) and result.numbers is not None and result.is_whole:
        g.quantised[result.node] = Quantised(*(each.broadcast(result.shape) for each in parts))
    return result


def _integers_of(x: View) -> View | None:
    sources = patterns.operands(x, "convert")
    return sources[0] if sources and sources[0].dtype.kind in "iu" else None


def activations(g: Graph, x: View) -> Quantised | None:
    """The bytes of a tensor that was dequantised with one scale and one zero point."""
    if not g.uses_integers or x.dtype != FLOAT:
        return None
    zero, scale = g.constant(0, FLOAT), g.constant(1, FLOAT)
    if (pair := patterns.operands(x, "multiply")) and pair[1].compact().count == 1:
        x, scale = pair[0], pair[1].pick(())
    if (pair := patterns.operands(x, "subtract")) and pair[1].compact().count == 1:
        x, zero = pair[0], pair[1].pick(())
    if (values := _integers_of(x)) is None or not is_byte(values.dtype):
        return None
    limits = np.iinfo(values.dtype)
    is_constant = zero.uniform in range(limits.min, limits.max + 1)
    point = g.cast(zero, values.dtype) if is_constant else _integers_of(zero)
    return Quantised(values, point, scale) if point is not None and point.dtype == values.dtype else None


def factors(g: Graph, x: View, weights: View, axis: int) -> Factors | None:
    """None unless both are bytes, and the weights' scales and zero points vary only along `axis`."""
    if weights.node not in g.quantised or weights.numbers is None or (left := activations(g, x)) is None:
        return None
    values, *others = (_as_viewed(g, each, weights) for each in g.quantised[weights.node])
    zero, scale = (np.moveaxis(each, axis, 0).reshape(each.shape[axis], -1) for each in others)
    if (zero != zero[:, :1]).any() or (scale != scale[:, :1]).any():
        return None
    zeros = g.cast(left.zero, SUM), g.constant(zero[:, 0], SUM)
    return Factors(left.values, g.constant(values), zeros, left.scale * g.constant(scale[:, 0], FLOAT))


def _as_viewed(g: Graph, part: View, weights: View) -> nodes.Array:
    """The elements of a constant's part that a view of that constant has."""
    array = replace(weights, node=g.copy(part).node).numbers
    assert array is not None
    return array


def nearest(g: Graph, x: View) -> View:
    """As i32, which a product of bytes was before it became a float."""
    sums = _integers_of(x)
    return sums if sums is not None and sums.dtype == SUM else g.apply("nearest", x, dtype=SUM)


def _is_constant(x: View) -> bool:
    return x.compact().numbers is not None


def _linear(x: View, gain: View, depth: int = 0) -> list[tuple[View | None, View]] | None:
    """`x * gain` as a sum of converted integers, each with a constant gain. None stands for 1."""
    if _is_constant(x):
        return [(None, x * gain)]
    if _integers_of(x) is not None:
        return [(x, gain)]
    match x.function if depth < _DEEPEST_FOLDING else None, x.sources():
        case "multiply", (a, b) if _is_constant(a):
            return _linear(b, gain * a, depth + 1)
        case "multiply" | "divide", (a, b) if _is_constant(b):
            return _linear(a, gain * b if x.function == "multiply" else gain / b, depth + 1)
        case "add" | "subtract", (a, b):
            first = _linear(a, gain, depth + 1)
            second = first and _linear(b, gain if x.function == "add" else -gain, depth + 1)
            return first + second if first and second else None
    return None


def rounded(g: Graph, steps: View, zero: View, dtype: Type) -> View:
    """`steps + zero` as bytes, rounded half up and saturated."""
    lowest, one = int(np.iinfo(dtype).min), g.constant(1, FLOAT)
    terms = _linear(steps, one) or [(steps, one)]
    offset = sum((gain for term, gain in terms if term is None), g.cast(zero, FLOAT))
    (term, gain), *others = [(term, gain) for term, gain in terms if term is not None] or [(one, 0 * one)]
    values = _integers_of(term)
    if (
        values is not None
        and values.dtype == dtype
        and not others
        and _is_near(gain, 1)
        and _is_near(offset, 0)
    ):
        return values.broadcast(steps.shape)
    offset = sum((term * gain for term, gain in others), offset + (0.5 - lowest))
    return g.apply("requantise", term, gain, offset, float(lowest), dtype=dtype).broadcast(steps.shape)


def _is_near(x: View, number: float) -> bool:
    """So that no byte would change."""
    return x.uniform is not None and abs(x.uniform - number) < 1e-3
