"""The values that an integer tensor can hold, and the checks and approximations that knowing them spares."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from hvxdsl.graph import nodes, sizes
from hvxdsl.graph.arithmetic import FUNCTIONS
from hvxdsl.graph.nodes import INT, Type
from hvxdsl.graph.sizes import UNBOUNDED, Size
from hvxdsl.graph.views import View

if TYPE_CHECKING:
    from hvxdsl.graph.graph import Graph

Range = tuple[Size, Size]  # The least and the greatest.

_DEEPEST = 12
_LONGEST_TABLE = 1 << 16


def _either(a: Range, b: Range) -> Range:
    return sizes.minimum(a[0], b[0]), sizes.maximum(a[1], b[1])


def _product(a: Range, b: Range) -> Range:
    corners = [x * y for x in _widest(a) for y in _widest(b)]
    return min(corners), max(corners)


def _widest(span: Range) -> tuple[int, int]:
    return sizes.bounds(span[0])[0], sizes.most(span[1])


_RULES: Mapping[str, Callable[..., Range]] = {
    "add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "subtract": lambda a, b: (a[0] - b[1], a[1] - b[0]),
    "multiply": _product,
    "negate": lambda a: (-a[1], -a[0]),
    "abs": lambda a: (0, sizes.maximum(-a[0], a[1])),
    "minimum": lambda a, b: (sizes.minimum(a[0], b[0]), sizes.minimum(a[1], b[1])),
    "maximum": lambda a, b: (sizes.maximum(a[0], b[0]), sizes.maximum(a[1], b[1])),
    "where": lambda test, a, b: _either(a, b),
    "convert": lambda a: a,
}


def range_of(x: View, depth: int = 0) -> Range | None:
    """None if it depends on data."""
    operation = x.node.operation
    if x.dtype == nodes.BOOL:
        return 0, 1
    if x.dtype.kind != "i" or x.dtype.itemsize < 4 or depth > _DEEPEST:
        return None
    found: Range | None = None
    if isinstance(operation, nodes.Iota):
        found = 0, x.node.shape[0] - 1
    elif (value := x.uniform) is not None:
        found = value, value
    elif (array := x.compact().numbers) is not None and array.size:
        found = int(array.min()), int(array.max())
    elif rule := _RULES.get(x.function or ""):
        operands = [range_of(each, depth + 1) for each in x.node.inputs]
        found = None if None in operands else rule(*operands)
    # Past 32 bits it would wrap.
    return found if found and max(map(abs, _widest(found))) < UNBOUNDED else None


def is_within(x: View, low: Size, high: Size) -> bool:
    """Whether that is certain."""
    span = range_of(x)
    return span is not None and sizes.at_most(low, span[0]) and sizes.at_most(span[1], high)


def tabulated(g: Graph, function: str, views: list[View], dtype: Type) -> View | None:
    """A rounding of an approximate function of one small integer, as a look-up in the host's results.

    Relative positions are put in buckets by their logarithm, which falls exactly on some of the boundaries.
    """
    if function not in ("floor", "ceil", "round", "truncate"):
        return None
    leaves: dict[View, Any] = {}
    kinds: set[str] = set()

    def evaluate(x: View, depth: int = 0) -> Any:
        if x.is_float and x.uniform is not None:
            return x.dtype.type(x.uniform)
        if not x.is_float and (span := range_of(x)):
            low, high = _widest(span)
            return leaves.setdefault(x, np.arange(low, high + 1)) if high - low < _LONGEST_TABLE else None
        if depth > _DEEPEST or x.function is None or not (sources := x.sources()):
            return None
        operands = [evaluate(each, depth + 1) for each in sources]
        if len(leaves) > 1 or any(each is None for each in operands):
            return None
        kinds.add(FUNCTIONS[x.function].kind)
        return np.asarray(FUNCTIONS[x.function].host(*operands), x.dtype)

    with np.errstate(all="ignore"):
        values = evaluate(views[0])
    if values is None or len(leaves) != 1 or "approximation" not in kinds:
        return None
    ((index, domain),) = leaves.items()
    table = np.nan_to_num(FUNCTIONS[function].host(values), posinf=2**30, neginf=-(2**30))
    table = table if dtype.kind == "f" else np.clip(table.astype(float), -UNBOUNDED, UNBOUNDED)
    return g.take(g.constant(table, dtype), 0, g.cast(index, INT) - int(domain[0]))
