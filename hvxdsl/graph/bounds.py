"""The sizes and bounds that the user gives, and the bounds that follow for sizes which depend on data."""

from __future__ import annotations

import difflib
import numbers
from collections import defaultdict
from collections.abc import Mapping

import onnx

from hvxdsl.errors import HvxError
from hvxdsl.graph import sizes
from hvxdsl.graph.graph import first_where
from hvxdsl.graph.sizes import UNBOUNDED, Size, Symbol
from hvxdsl.graph.views import View

# A dimension with no bound gets this one, so that the rest of the model can still be reported on.
_STAND_IN = 64


class Bounds:
    def __init__(self, dims: Mapping[str, int], maxima: Mapping[str, int]) -> None:
        for name, value in (*dims.items(), *maxima.items()):
            if not isinstance(value, numbers.Integral) or not (name in maxima) <= value < UNBOUNDED:
                raise HvxError(f"the size of {name} is {value!r}, but must be a positive integer under 2**31")
        if both := [name for name in dims if name in maxima]:
            raise HvxError(f"{both[0]} has both a fixed size and a bound; give one")
        self._dims, self._maxima = dict(dims), dict(maxima)
        self._known: set[str] = set()
        self._may_be_empty: set[str] = set()
        self.symbols: dict[str, Symbol] = {}
        self.missing: list[str] = []
        self.reasons: dict[Symbol, str] = {}  # Which bound each computed size has its own from.

    def allow_empty_caches(self, graph: onnx.GraphProto) -> None:
        """A dimension may be 0 if its tensors are only joined along it, as a decoder's past keys are."""
        axes = defaultdict[str, set[int | None]](set)
        for node in graph.node:
            axis = next((each.i for each in node.attribute if node.op_type == "Concat"), None)
            for name in node.input if node.op_type != "Shape" else ():
                axes[name].add(axis)
        caches, others = set[str](), set[str]()
        for each in graph.input:
            dims = each.type.tensor_type.shape.dim
            for at, dim in enumerate(dims):
                is_joined = axes[each.name] and axes[each.name] <= {at, at - len(dims)}
                (caches if is_joined else others).add(dim.dim_param)
        self._may_be_empty = caches - others

    def size(self, tensor: str, axis: int, dim: onnx.TensorShapeProto.Dimension) -> Size:
        """Of an input's axis."""
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return dim.dim_value
        place = f"{tensor}:{axis}"
        name = (
            place
            if place in self._dims or place in self._maxima or dim.dim_param in ("", "?")
            else dim.dim_param
        )
        self._known |= {name, place}
        if name in self._dims or (name not in self._maxima and "batch" in dim.dim_param.lower()):
            return int(self._dims.get(name, 1))
        if name not in self._maxima and name not in self.missing:
            self.missing.append(name)
        most = int(self._maxima.get(name, _STAND_IN))
        least = int(name not in self._may_be_empty)
        return 1 if most == least else sizes.size_of(self.symbols.setdefault(name, Symbol(name, least, most)))

    def settle(self, graph: onnx.GraphProto, values: Mapping[str, View | None]) -> None:
        """Bound each size that depends on data by the tensors that follow from it."""
        for declared in graph.output:
            value = values.get(declared.name)
            for axis, dim in enumerate(declared.type.tensor_type.shape.dim):
                self._known.add(dim.dim_param)
                given = self._maxima.get(dim.dim_param, self._dims.get(dim.dim_param))
                if value is not None and axis < value.rank and (limit := given or max(dim.dim_value, 0)):
                    self._limit(
                        value.shape[axis], limit, f"{dim.dim_param or f'{declared.name}:{axis}'}={limit}"
                    )
        for name, limit in self._maxima.items():
            tensor, _, axis_text = name.rpartition(":")
            value = values.get(tensor)
            if tensor in values and axis_text.isdecimal() and (value is None or int(axis_text) < value.rank):
                self._known.add(name)
                if value is not None:
                    self._limit(value.shape[int(axis_text)], limit, f"{name}={limit}")
        for name in (*self._dims, *self._maxima):
            if name not in self._known:
                names = sorted(each for each in self._known if each and ":" not in each)
                close = difflib.get_close_matches(name, names, n=1)
                advice = (
                    f"did you mean {close[0]}?"
                    if close
                    else f"its named ones are {', '.join(names) or 'none'}"
                )
                raise HvxError(f"the model has no free dimension {name!r}; {advice}")

    def _limit(self, size: Size, limit: int, reason: str) -> None:
        for symbol in sizes.symbols_in(size):
            if symbol not in self.symbols.values():
                most = _greatest(symbol, size, limit)
                if most < symbol.least:
                    raise HvxError(
                        f"the bound {reason} is too small: that size is at least {sizes.bounds(size)[0]}"
                    )
                if most < symbol.most:
                    symbol.most, self.reasons[symbol] = most, reason


def _greatest(symbol: Symbol, size: Size, limit: int) -> int:
    """The value past which the size is sure to be over the limit."""
    return first_where(lambda n: sizes.bounds(size, {symbol: (n, symbol.most)})[0] > limit, symbol) - 1
