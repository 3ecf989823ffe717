"""Making elementwise nodes: types, broadcasting, folding, and the order of their axes in memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hvxdsl.graph import nodes, patterns, ranges
from hvxdsl.graph.arithmetic import FUNCTIONS, INTEGER_DIVISIONS, held_as
from hvxdsl.graph.nodes import BOOL, FLOAT, HALF, INT, Type, UnsupportedError
from hvxdsl.graph.sizes import Shape, most, same
from hvxdsl.graph.views import View

if TYPE_CHECKING:
    from hvxdsl.graph.graph import Graph

# qfloat has no infinity, and a sum near the end of its range comes out as a NaN. So arithmetic sees a mask's
# huge constants as these, which keep infinity apart from the largest finite float.
LARGEST, INFINITE = 2.0**100, 2.0**110
_GIVE_TRUTH = frozenset({"less", "less_or_equal", "equal", "is_nan"})
_SATURATE = frozenset({"less", "less_or_equal", "equal", "minimum", "maximum"})
_OF_INTEGERS = {"divide": "quotient", "power": "integer_power"}
_NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1, "quotient": 1, "and": True, "or": False}


def apply(g: Graph, function: str, operands: Sequence[Any], dtype: Type | None) -> View:
    values = operands[1:] if function == "where" else operands
    own = next(
        (each.dtype for each in values if isinstance(each, View)),
        FLOAT if isinstance(values[0], float) else INT,
    )
    # The DSP computes f16 in f32, so a formula's own numbers keep their precision.
    views = [
        each if isinstance(each, View) else g.constant(each, FLOAT if own == HALF else own)
        for each in operands
    ]
    if any(held_as(each.dtype) is not held_as(own) for each in views[function == "where" :]):
        raise UnsupportedError(f"mixes {' and '.join(str(each.dtype) for each in views)}")
    if own.kind == "f" and function in INTEGER_DIVISIONS:
        raise UnsupportedError(f"takes the {function} of {own}, which needs integers")
    if own.kind != "f":
        function = _OF_INTEGERS.get(function, function)
        if FUNCTIONS[function].kind == "approximation" and own.kind in "iub":
            raise UnsupportedError(f"takes {function} of {own}, which needs floats")
    dtype = (BOOL if function in _GIVE_TRUTH else own) if dtype is None else dtype
    shape = g.common_shape(*(each.shape for each in views))
    if 0 in shape:
        return g.full(shape, 0, dtype)
    # What is broadcast is computed once.
    views = [each.compact() for each in views]
    inner = tuple(
        size if any(each.with_rank(len(shape)).shape[axis] != 1 for each in views) else 1
        for axis, size in enumerate(shape)
    )
    views = [each.broadcast(inner) for each in views]
    for attempt in (_folded, _simplified, ranges.tabulated, patterns.recognise):
        if (result := attempt(g, function, views, dtype)) is not None:
            return result.broadcast(shape)
    kind = FUNCTIONS[function].kind
    if kind == "arithmetic":
        views = [tamed(g, each) for each in views]
    views = [_fitted(g, each, function) for each in views]
    peak = max(each.node.peak for each in views) * (kind in ("selection", "arithmetic") and dtype.kind == "f")
    result = _node(g, function, views, dtype, peak)
    if dtype.kind in "iu" and dtype.itemsize < 4 and (kind == "arithmetic" or function in ("negate", "abs")):
        result = _wrapped(g, result, dtype)
    return result.broadcast(shape)


def cast(g: Graph, x: View, dtype: Type) -> View:
    if x.dtype == dtype:
        return x
    if (array := x.compact().numbers) is not None:
        return g.constant(array, dtype).broadcast(x.shape)
    if dtype == BOOL:
        return g.apply("not", g.apply("equal", x, 0))
    if x.function == "nearest" and dtype.kind == "f" and (sources := x.sources()):
        return cast(g, sources[0], dtype)
    if dtype == HALF:
        return g.apply("to_half", cast(g, x, FLOAT), dtype=HALF)
    converted = g.apply("truncate" if x.is_float and dtype.kind in "iu" else "convert", x, dtype=dtype)
    is_narrow = dtype.kind in "iu" and dtype.itemsize < 4
    return _wrapped(g, converted, dtype) if is_narrow and not np.can_cast(x.dtype, dtype) else converted


def tamed(g: Graph, x: View) -> View:
    """With a mask's huge constants small enough to add."""
    if x.node.peak <= INFINITE:
        return x
    compact, limit = x.compact(), INFINITE if x.node.peak == np.inf else LARGEST
    if (array := compact.numbers) is not None:
        limits = np.where(np.isinf(array), INFINITE, LARGEST)
        return g.constant(np.clip(array, -limits, limits), FLOAT).broadcast(x.shape)
    if choice := patterns.operands(x, "where"):
        return g.where(choice[0], tamed(g, choice[1]), tamed(g, choice[2]))
    result = g.clip(compact, -limit, limit)
    result.node.peak = limit
    return result.broadcast(x.shape)


def _wrapped(g: Graph, x: View, dtype: Type) -> View:
    limits = np.iinfo(dtype)
    return g.apply(
        "wrap", x, g.constant(limits.min, INT), g.constant(limits.max - limits.min, INT), dtype=dtype
    )


def _fitted(g: Graph, x: View, function: str) -> View:
    """Exporters spell "no limit" as the end of int64."""
    if x.dtype.itemsize < 8 or function not in _SATURATE or (array := x.compact().numbers) is None:
        return x
    limits = np.iinfo(held_as(x.dtype).numpy)
    return g.constant(np.clip(array, limits.min, limits.max), x.dtype).broadcast(x.shape)


def _folded(g: Graph, function: str, views: list[View], dtype: Type) -> View | None:
    if any(each.array is None for each in views):
        return None
    entry, arrays = FUNCTIONS[function], [each.numbers for each in views]
    if all(each is not None for each in arrays):
        with np.errstate(all="ignore"):
            return g.constant(entry.host(*arrays), dtype)
    if entry.of_sizes is None or not (dtype == BOOL or (dtype.kind == "i" and dtype.itemsize >= 4)):
        return None
    results = np.asarray(
        np.frompyfunc(entry.of_sizes, len(views), 1)(*(each.array for each in views)), object
    )
    return None if any(each is None for each in results.flat) else g.constant(results, dtype)


def _simplified(g: Graph, function: str, views: list[View], dtype: Type) -> View | None:
    first, last = views[0], views[-1]
    result = None
    if function == "where" and (test := first.uniform) is not None:
        result = views[1] if test else last
    elif function in _NEUTRAL and last.uniform == _NEUTRAL[function]:
        result = first
    elif function in ("add", "multiply", "and", "or") and first.uniform == _NEUTRAL[function]:
        result = last
    elif function == "not" and first.function == "not" and (sources := first.sources()):
        result = sources[0]
    return result if result is not None and result.dtype == dtype else None


def follows_product(x: View, depth: int = 0) -> bool:
    """Whether it is a matrix product, or a short chain that could be one's epilogue."""
    is_inside = (
        x.function is not None
        and depth < 6
        and any(follows_product(each, depth + 1) for each in x.node.inputs)
    )
    return (is_inside or isinstance(x.node.operation, nodes.MatMul)) and x.is_whole


def _principal(views: Sequence[View]) -> View:
    """The operand that it would cost most to transpose."""

    weights = {x: (not isinstance(x.node.operation, nodes.Constant), most(x.compact().count)) for x in views}
    first, *tied = (x for x, weight in weights.items() if weight == max(weights.values()))
    return max(first, *tied, key=lambda x: (follows_product(x), x.node.depth)) if tied else first


def memory_order(views: Sequence[View], shape: Shape) -> list[int]:
    """The order in which to store a result, so that its operands are read along their rows."""
    principal = _principal(views)
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    own = [axis for axis in principal.order() if principal.strides[axis] != 0]
    if own == sorted(own) and (len(own) < 2 or axes[-1] == own[-1] or len(own) == len(axes)):
        return axes
    return [axis for axis in axes if axis not in own] + own


def _node(g: Graph, function: str, views: list[View], dtype: Type, peak: float) -> View:
    shape, principal = views[0].shape, _principal(views)
    order = memory_order(views, shape)
    inputs = [each.pick(order) for each in views]
    ordered, own = inputs[0].shape, principal.node.shape
    # In the shape of the node that it reads, it can become part of that node's step.
    if own and own[-1] != 1 and same(principal.count, g.whole(principal.node).count):
        reshaped = [view for each in inputs if (view := each.reshaped(own)) is not None]
        standard = View(g, principal.node, own, nodes.row_major(own, is_dense=False)[1:])
        is_direct = len(reshaped) == len(inputs) and g.whole(principal.node) in reshaped
        if is_direct and standard.reshaped(ordered) is not None:
            inputs = reshaped
    made = g.node(nodes.Apply(function), [g.rows(each) for each in inputs], inputs[0].shape, dtype, peak)
    return g.reshape(made, ordered).placed(order, len(shape))
