"""A graph under construction: its nodes, each made once, and the operations that move data."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hvxdsl.graph import elementwise, nodes, ranges, sizes
from hvxdsl.graph.nodes import FLOAT, INT, LANES, Array, Node, Operation, Type, UnsupportedError
from hvxdsl.graph.sizes import Polynomial, Shape, Size, Symbol, at_most, most, product, spell
from hvxdsl.graph.views import View

# Past this, a float is taken for an attention mask's "minus infinity".
HUGE = 2.0**100
_MOST_ELEMENTS = 1 << 29
_MOST_COMPARED = 64  # Constants of up to this many elements are merged by value.


class Graph:
    def __init__(self, *, uses_integers: bool = False) -> None:
        self.uses_integers = uses_integers  # Whether quantised operators work on their bytes.
        self.quantised: dict[Node, tuple[View, ...]] = {}  # The values, zero points and scales of weights.
        self.origin = -1  # The ONNX node that is being imported.
        self.subject = ""  # How a message names it.
        self.checks: list[nodes.Check] = []
        self.definitions: dict[Symbol, View] = {}
        self._nodes: dict[Hashable, Node] = {}

    def whole(self, node: Node) -> View:
        return View(self, node, node.shape, node.layout[1:])

    def node(
        self, operation: Operation, inputs: Sequence[View], shape: Shape, dtype: Type, peak: float = 0.0
    ) -> View:
        nodes.check_type(dtype)
        for each in inputs:
            nodes.check_held(each)
        if 0 in shape and not isinstance(operation, nodes.Input):
            return self.full(shape, 0, dtype)
        made = Node(operation, tuple(inputs), tuple(shape), dtype, self.origin, peak)
        made.depth = 1 + max((each.node.depth for each in inputs), default=0)
        return self.whole(self._nodes.setdefault((operation, made.inputs, made.shape, dtype), made))

    def constant(self, value: Any, dtype: Type | None = None) -> View:
        """Of numbers, or of sizes."""
        array = np.asarray(value)
        if array.dtype == object and any(isinstance(each, Polynomial) for each in array.flat):
            if dtype is not None and dtype.kind not in "iu":
                return self.cast(self.constant(value), dtype)
            dtype, content = INT if dtype is None else dtype, tuple(array.flat)
        else:
            is_sizes = array.dtype == object and all(isinstance(each, int) for each in array.flat)
            with np.errstate(all="ignore"):
                array = array.astype(
                    (INT if is_sizes else array.dtype) if dtype is None else dtype, copy=False
                )
            dtype, content = array.dtype, (array.tobytes() if array.size <= _MOST_COMPARED else object(),)
        shape = array.shape
        if array.size > 1 and array.flat[0] == array.flat[-1] and (array == array.flat[0]).all():
            return self.constant(array.flat[0], dtype).broadcast(shape)
        peak = float(max(array.max(), -array.min())) if array.size and dtype.kind == "f" else 0.0
        node = Node(
            nodes.Constant(np.asarray(array, order="C")),
            (),
            shape,
            dtype,
            self.origin,
            peak if peak >= HUGE else 0,
        )
        return self.whole(self._nodes.setdefault((content, shape, dtype), node))

    def full(self, shape: Shape, value: Any, dtype: Type = FLOAT) -> View:
        return self.constant(value, dtype).broadcast(shape)

    def iota(self, count: Size) -> View:
        if not isinstance(count, int):
            return self.node(nodes.Iota(), (), (count,), INT)
        check_size((count,))
        return self.constant(np.arange(count, dtype=INT))

    def apply(self, function: str, *operands: Any, dtype: Type | None = None) -> View:
        """An elementwise function of tensors, numbers and sizes."""
        return elementwise.apply(self, function, operands, dtype)

    def cast(self, x: View, dtype: Type) -> View:
        return elementwise.cast(self, x, dtype)

    def where(self, test: View, a: Any, b: Any) -> View:
        return self.apply("where", test, a, b)

    def clip(self, x: View, low: Any, high: Any) -> View:
        return self.apply("minimum", self.apply("maximum", x, low), high)

    def require(self, holds: View, problem: str) -> None:
        """Fail now, or else in any call where some element is false."""
        if (known := holds.compact().numbers) is not None:
            if not known.all():
                raise UnsupportedError(problem)
        elif 0 not in holds.shape:
            self._require_zero(
                self.reduce("max", self.apply("not", holds.compact()), range(holds.rank)), problem
            )

    def _require_zero(self, value: View | Size, problem: str) -> None:
        if not isinstance(value, View):
            low, high = sizes.bounds(value)
            if low > 0 or high < 0:
                raise UnsupportedError(problem)
            if low == high:
                return
        if all(check.value != value for check in self.checks):
            self.checks.append(nodes.Check(value, f"{self.subject} {problem}"))

    def require_at_least(self, size: Size, least: int, problem: str) -> None:
        if at_most(least, size):
            return
        if len(symbols := sizes.symbols_in(size)) == 1:
            (symbol,) = symbols
            # Raising the symbol's bound costs nothing at run time, and lets more sizes simplify.
            first = first_where(lambda n: sizes.bounds(size, {symbol: (symbol.least, n)})[1] >= least, symbol)
            symbol.least = min(first, symbol.most)
        self._require_zero(sizes.minimum(size - least, 0), problem)

    def agree(self, a: Size, b: Size, problem: str) -> Size:
        """The one size that two must be."""
        self._require_zero(a - b, problem)
        return min(a, b, key=lambda size: (not isinstance(size, int), len(str(size))))

    def common_shape(self, *shapes: Shape) -> Shape:
        problem = f"cannot broadcast {' with '.join(map(spell, shapes))}"
        common: list[Size] = [1] * max(map(len, shapes))
        for shape in shapes:
            for axis, size in enumerate(shape, len(common) - len(shape)):
                if size != 1:
                    common[axis] = size if common[axis] == 1 else self.agree(common[axis], size, problem)
        return tuple(common)

    def sizes(self, x: View, least: int = 0) -> list[Size]:
        """The elements of an integer tensor. Each that the DSP computes gets a symbol, from `least` up."""
        if (array := x.array) is not None:
            return list(array.reshape(-1).tolist())
        if not isinstance(count := x.count, int):
            raise UnsupportedError("takes its sizes from a tensor whose own length is not fixed")
        flat = self.reshape(x, (count,))
        return [self._size(flat.at(0, index), least) for index in range(count)]

    def _size(self, x: View, least: int) -> Size:
        if (known := x.uniform) is not None:
            return known  # type: ignore[no-any-return]
        if (
            isinstance(x.node.operation, nodes.Concat)
            and x.node.shape == (x.node.shape[0],)
            and isinstance(index := x.offset, int)
        ):
            for part in x.node.inputs:
                if not isinstance(length := part.shape[0], int):
                    break
                if index < length:
                    return self._size(part.at(0, index), least)
                index -= length
        symbol = next((symbol for symbol, value in self.definitions.items() if value == x), None)
        symbol = symbol or Symbol(f"size{len(self.definitions) + 1}", least, origin=self.origin)
        symbol.least = max(symbol.least, least)
        self.definitions[symbol] = x
        return sizes.size_of(symbol)

    def copy(self, x: View, *, is_dense: bool = False) -> View:
        if x.array is not None:
            check_size(x.shape)
            array = np.array(x.array, order="C")
            return self.whole(Node(nodes.Constant(array), (), x.shape, x.dtype, self.origin, x.node.peak))
        return self.node(nodes.Copy(is_dense), [x], x.shape, x.dtype, x.node.peak)

    def rows(self, x: View, *, broadcasts: bool = True) -> View:
        """The same tensor with adjacent elements along its last axis."""
        if not broadcasts and x.shape[-1] != 1 and x.strides[-1] == 0:
            return self.copy(x)
        compact = x.compact()
        return x if x.has_rows or compact.array is not None else self.copy(compact).broadcast(x.shape)

    def reshape(self, x: View, shape: Sequence[Size]) -> View:
        shape = tuple(shape)
        self.agree(x.count, product(shape), f"cannot reshape {spell(x.shape)} to {spell(shape)}")
        if 0 in shape:
            return self.full(shape, 0, x.dtype)
        if product(shape) == 1:
            return x.pick([None] * len(shape))
        if (view := x.reshaped(shape)) is None:
            x = x.squeezed()
            view = self.copy(
                x, is_dense=not isinstance(x.shape[-1], int) or x.shape[-1] % LANES != 0
            ).reshaped(shape)
        assert view is not None
        return view

    def concat(self, parts: Sequence[View], axis: int) -> View:
        first, problem = parts[0], f"cannot join {' and '.join(spell(part.shape) for part in parts)}"
        if any(part.rank != first.rank or part.dtype != first.dtype for part in parts):
            raise UnsupportedError(problem)
        parts = [part for part in parts if sizes.most(part.shape[axis]) != 0] or [first]
        if len(parts) == 1:
            return parts[0]
        shape = list(parts[0].shape)
        for part in parts[1:]:
            pairs = enumerate(zip(shape, part.shape, strict=True))
            shape = [a + b if at == axis else self.agree(a, b, problem) for at, (a, b) in pairs]
        parts = [part.broadcast((*shape[:axis], part.shape[axis], *shape[axis + 1 :])) for part in parts]
        if all(part.array is not None for part in parts):
            check_size(tuple(shape))
            return self.constant(np.concatenate([part.array for part in parts], axis), first.dtype)
        order = elementwise.memory_order(parts, tuple(shape))
        order = order if axis in order else [axis, *order]
        joined = self.node(
            nodes.Concat(order.index(axis)),
            [part.pick(order) for part in parts],
            tuple(shape[at] for at in order),
            first.dtype,
            max(part.node.peak for part in parts),
        )
        return joined.placed(order, first.rank)

    def pad(self, x: View, axis: int, before: Size, after: Size, value: Any = 0) -> View:
        fill = value.pick(()) if isinstance(value, View) else self.constant(value, x.dtype)
        ends = (fill.broadcast((*x.shape[:axis], count, *x.shape[axis + 1 :])) for count in (before, after))
        return self.concat([next(ends), x, next(ends)], axis)

    def checked_index(self, index: View, size: Size) -> View:
        """From 0, where a negative one counts from the end. One out of range fails the call."""
        if index.dtype.kind not in "iu":
            raise UnsupportedError(f"has indices of {index.dtype}")
        index = self.cast(index, INT)
        if ranges.is_within(index, 0, size - 1):
            return index
        self.require((index >= -size) & (index < size), f"has an index outside an axis of size {size}")
        return self.clip(self.where(index < 0, index + size, index), 0, size - 1)

    def offsets(self, indices: Sequence[View], strides: Shape) -> tuple[View, int]:
        """The sum of each index times its stride, in units of the second result."""
        unit = math.gcd(*(factor for step in strides for factor in sizes.terms_of(step).values())) or 1
        total = self.constant(0, INT)
        for index, step in zip(indices, strides, strict=True):
            total = total + index * (step // unit)
        return total, unit

    def gather(self, x: View, shape: Shape, axes: Sequence[int | View]) -> View:
        """Each axis of `x` follows one of the result's, or indices in range that broadcast to `shape`."""
        indexed = [
            (axis, each.with_rank(len(shape))) for axis, each in enumerate(axes) if isinstance(each, View)
        ]
        strides: list[Size] = [0] * len(shape)
        for axis, each in enumerate(axes):
            if isinstance(each, int):
                strides[each] = x.strides[axis]
        base = replace(x, shape=shape, strides=tuple(strides))
        offsets, unit = self.offsets(
            [each for _, each in indexed], tuple(x.strides[axis] for axis, _ in indexed)
        )
        offsets = offsets.broadcast(shape)
        if 0 in shape:
            return self.full(shape, 0, x.dtype)
        if isinstance(known := offsets.uniform, int | Polynomial):
            return replace(base, offset=base.offset + known * unit)
        if (
            isinstance(source := x.node.operation, nodes.Constant)
            and base.array is not None
            and offsets.numbers is not None
        ):
            grid: Any = np.indices(base.array.shape, sparse=True)
            places = offsets.numbers * unit + base.offset
            for index_grid, step in zip(grid, base.strides, strict=True):
                places = places + index_grid * step
            return self.constant(source.array.reshape(-1)[places], x.dtype)
        # The result's axes lie in memory as those that they come from do.
        steps = list(strides)
        for axis, index in indexed:
            steps = [
                step or (x.strides[axis] if own != 0 else 0)
                for step, own in zip(steps, index.strides, strict=True)
            ]
        order = replace(base, strides=tuple(steps)).order()
        inputs = base.pick(order), offsets.pick(order)
        return self.node(nodes.Gather(unit), inputs, inputs[0].shape, x.dtype, x.node.peak).placed(
            order, len(shape)
        )

    def take(self, x: View, axis: int, index: View) -> View:
        """As numpy.take, with indices that are in range."""
        after = x.rank - axis - 1
        shape = (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :])
        placed = index.pick([*range(index.rank), *[None] * after])
        return self.gather(x, shape, [*range(axis), placed, *range(len(shape) - after, len(shape))])

    def along(self, make: Callable[[View, int], View], x: View, axes: Sequence[int]) -> View:
        """Apply what works along one axis to several, in the order in which the tensor lies in memory."""
        order = x.order()
        chosen = [axis for axis in order if axis in axes]
        axis = order.index(chosen[0]) if chosen else len(order)
        others = [each for each in order if each not in axes]
        order = [*others[:axis], *chosen, *others[axis:]]
        ordered = x.pick(order)
        merged = product(x.shape[each] for each in chosen)
        shape = (*ordered.shape[:axis], merged, *ordered.shape[axis + len(chosen) :])
        made = make(self.rows(self.reshape(ordered, shape), broadcasts=False), axis)
        is_reduced = made.shape[axis] == 1
        restored = tuple(1 if is_reduced and each in axes else x.shape[each] for each in order)
        return self.reshape(made, restored).placed(order, x.rank)

    def reduce(self, kind: str, x: View, axes: Sequence[int]) -> View:
        """The axes stay, with size 1."""
        live = [axis for axis in x.order() if axis in axes]
        if not live:
            return x
        if kind != "sum":
            self.require_at_least(product(x.shape[axis] for axis in live), 1, "reduces an empty tensor")
        if len(live) > 1 and x.pick(live).reshaped((product(x.shape[axis] for axis in live),)) is None:
            return self.reduce(kind, self.reduce(kind, x, live[:1]), live[1:])

        def make(rows: View, axis: int) -> View:
            kept = [each for each in range(rows.rank) if each != axis]
            peak = x.node.peak * (kind in ("max", "min"))
            return self.node(nodes.Reduce(kind, axis), [rows], rows.pick(kept).shape, x.dtype, peak).placed(
                kept, rows.rank
            )

        return self.along(make, x, live)


def first_where(holds: Callable[[int], bool], symbol: Symbol) -> int:
    """The least value of a symbol from which something holds, or one past its greatest."""
    low, high = symbol.least, symbol.most + 1
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle + 1, high)
    return low


def check_size(shape: Shape) -> None:
    if most(product(shape)) >= _MOST_ELEMENTS:
        raise UnsupportedError(f"makes a tensor of {spell(shape)}, but one must be under 2 GiB")


def known(x: View | Sequence[Any] | None, what: str) -> Array:
    """An input or attribute that must be a constant."""
    array = x.numbers if isinstance(x, View) else np.asarray([] if x is None else x)
    if array is None:
        raise UnsupportedError(f"needs constant {what}")
    return array
