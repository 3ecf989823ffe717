"""A tensor as strides over a node's memory. Slicing, transposing and broadcasting it move nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from hvxdsl.graph.nodes import Apply, Array, Constant, Node, Type, UnsupportedError
from hvxdsl.graph.sizes import Shape, Size, bounds, exact_quotient, product, same

if TYPE_CHECKING:
    from hvxdsl.graph.graph import Graph


def _operator(function: str, *, reflected: bool = False) -> Callable[[View, Any], View]:
    def apply(self: View, other: Any) -> View:
        return self.graph.apply(function, *((other, self) if reflected else (self, other)))

    return apply


@dataclass(frozen=True)
class View:
    """Strides and the offset count elements. An axis of size 1 has the stride 0."""

    graph: Graph = field(compare=False, repr=False)
    node: Node
    shape: Shape
    strides: Shape
    offset: Size = 0

    __array_ufunc__ = None
    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __lt__, __gt__ = _operator("less"), _operator("less", reflected=True)
    __le__, __ge__ = _operator("less_or_equal"), _operator("less_or_equal", reflected=True)
    __and__, __or__ = _operator("and"), _operator("or")

    def __post_init__(self) -> None:
        pairs = zip(self.shape, self.strides, strict=True)
        object.__setattr__(self, "strides", tuple(0 if size == 1 else step for size, step in pairs))

    def __neg__(self) -> View:
        return self.graph.apply("negate", self)

    def __bool__(self) -> bool:
        raise TypeError("a tensor has no truth value")

    @property
    def dtype(self) -> Type:
        return self.node.dtype

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def count(self) -> Size:
        return product(self.shape)

    @property
    def function(self) -> str | None:
        """The elementwise function that made it."""
        return self.node.operation.function if isinstance(self.node.operation, Apply) else None

    @property
    def array(self) -> Array | None:
        """Its value, if that is known now. It may hold sizes."""
        operation, layout = self.node.operation, (self.offset, *self.shape, *self.strides)
        if not isinstance(operation, Constant) or not all(isinstance(each, int) for each in layout):
            return None
        flat = operation.array.reshape(-1)[cast(int, self.offset) :]
        steps = [step * flat.itemsize for step in cast(tuple[int, ...], self.strides)]
        return np.lib.stride_tricks.as_strided(
            flat, cast(tuple[int, ...], self.shape), steps, writeable=False
        )

    @property
    def numbers(self) -> Array | None:
        """Its value, if that is known now and holds no sizes."""
        array = self.array
        if array is None or array.dtype != object:
            return array
        return array.astype(self.dtype) if all(isinstance(each, int) for each in array.flat) else None

    @property
    def uniform(self) -> Any:
        """The one number or size that fills it, or else None."""
        array = self.compact().array
        return array.item() if array is not None and array.size == 1 else None

    @property
    def is_whole(self) -> bool:
        """Whether it is all of its node in order, apart from axes of size 1."""
        return self.squeezed() == self.graph.whole(self.node).squeezed()

    def axis(self, axis: int) -> int:
        if not -self.rank <= axis < self.rank:
            raise UnsupportedError(f"names axis {axis} of a tensor with {self.rank}")
        return int(axis % self.rank)

    def pick(self, axes: Iterable[int | None]) -> View:
        """These axes in this order, with one of size 1 for each None. The others are at their index 0."""
        pairs = [(1, 0) if axis is None else (self.shape[axis], self.strides[axis]) for axis in axes]
        shape, strides = zip(*pairs, strict=True) if pairs else ((), ())
        return View(self.graph, self.node, shape, strides, self.offset)

    def placed(self, axes: Sequence[int], rank: int) -> View:
        """The inverse of `pick`: its axes become these of `rank`."""
        return self.pick(axes.index(axis) if axis in axes else None for axis in range(rank))

    def moved(self, source: int, target: int) -> View:
        order = [axis for axis in range(self.rank) if axis != self.axis(source)]
        order.insert(self.axis(target), self.axis(source))
        return self.pick(order)

    def squeezed(self) -> View:
        return self.pick(axis for axis, size in enumerate(self.shape) if size != 1)

    def with_rank(self, rank: int) -> View:
        return self.pick([*[None] * (rank - self.rank), *range(self.rank)])

    def compact(self) -> View:
        """Without its broadcasting."""
        if 0 not in self.strides:
            return self
        sizes = (
            1 if step == 0 and size != 0 else size
            for size, step in zip(self.shape, self.strides, strict=True)
        )
        return View(self.graph, self.node, tuple(sizes), self.strides, self.offset)

    def broadcast(self, shape: Shape) -> View:
        """The caller has checked that the sizes agree."""
        return replace(self.with_rank(len(shape)), shape=tuple(shape))

    def slice(self, axis: int, start: Size, count: Size, step: int = 1) -> View:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = count, strides[axis] * step
        return View(
            self.graph, self.node, tuple(shape), tuple(strides), self.offset + start * self.strides[axis]
        )

    def at(self, axis: int, index: Size) -> View:
        return self.slice(axis, index, 1).pick(each for each in range(self.rank) if each != self.axis(axis))

    def flipped(self, axis: int) -> View:
        return self.slice(axis, self.shape[axis] - 1, self.shape[axis], -1)

    def windows(self, axis: int, count: Size, step: int, taps: int, dilation: int = 1) -> View:
        """With `count` windows along the axis, and their taps on a new last axis."""
        first = self.slice(axis, 0, count, step)
        return replace(
            first, shape=(*first.shape, taps), strides=(*first.strides, self.strides[axis] * dilation)
        )

    def reshaped(self, shape: Shape) -> View | None:
        """None if no strides can give that shape."""
        runs: list[tuple[Size, Size]] = []
        squeezed = self.squeezed()
        for size, step in zip(squeezed.shape, squeezed.strides, strict=True):
            if runs and same(runs[-1][1], size * step):
                size = size * runs.pop()[0]
            runs.append((size, step))
        strides: list[Size] = []
        left: Size | None = 1
        stride: Size = 0
        for size in reversed(shape):
            if left == 1 and size != 1 and runs:
                left, stride = runs.pop()
            # The outermost run is long enough, as the counts agree.
            left = None if left is None else 1 if same(left, size) else exact_quotient(left, size)
            if left is None and runs:
                return None
            strides.insert(0, stride)
            stride = stride * size
        return None if runs else replace(self, shape=tuple(shape), strides=tuple(strides))

    def order(self) -> list[int]:
        """Its axes that are not of size 1, from the outermost in memory. Broadcast ones come first."""
        axes = [axis for axis, size in enumerate(self.shape) if size != 1]
        return sorted(axes, key=lambda axis: -(max(map(abs, bounds(self.strides[axis]))) or float("inf")))

    @property
    def has_rows(self) -> bool:
        """Whether a vector can be loaded along its last axis."""
        return not self.shape or self.strides[-1] in (0, 1)

    def sources(self) -> tuple[View, ...] | None:
        """The inputs of its node in its own shape, if it only permutes, splits or broadcasts that node."""
        node, whole = self.node, self.graph.whole(self.node)
        compact = self.compact()
        order = compact.order()
        ordered = compact.pick(order)
        if not same(ordered.count, whole.count) or whole.reshaped(ordered.shape) != ordered:
            return None
        inputs = [each.reshaped(ordered.shape) for each in node.inputs]
        if any(each is None for each in inputs):
            return None
        return tuple(
            each.placed(order, self.rank).broadcast(self.shape) for each in inputs if each is not None
        )
