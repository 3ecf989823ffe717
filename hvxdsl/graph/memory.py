"""Where each node lies on the DSP, and its views as tensors of the kernel language."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

import hvxdsl as hx
from hvxdsl.graph import nodes, sizes
from hvxdsl.graph.arithmetic import held_as
from hvxdsl.graph.nodes import Array, Node
from hvxdsl.graph.sizes import Shape, Size, Symbol
from hvxdsl.graph.views import View

Made = TypeVar("Made")

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "//": operator.floordiv,
    "minimum": hx.minimum,
    "maximum": hx.maximum,
}


class Memory:
    def __init__(self, k: hx.Builder) -> None:
        self.k = k
        self.symbols: dict[Symbol, Any] = {}
        self.buffers: dict[Node, hx.Tensor] = {}  # Each is flat.
        self._made: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], Made]) -> Made:
        if key not in self._made:
            self._made[key] = make()
        made: Made = self._made[key]
        return made

    def size(self, size: Size) -> Any:
        """A Python integer or a scalar."""
        return (
            size
            if isinstance(size, int)
            else self.once(size, lambda: sizes.evaluate(size, self.symbols, _OPERATORS))
        )

    def shape(self, shape: Shape) -> tuple[Any, ...]:
        return tuple(map(self._axis, shape)) or (1,)

    def _axis(self, size: Size) -> Any:
        """With bounds as tight as ours, since operators size their scratch by them."""
        symbols, (low, high) = sizes.symbols_in(size), sizes.bounds(size)
        if len(symbols) < 2 and all(atoms in ((), (*symbols,)) for atoms in sizes.terms_of(size)):
            return self.size(size)
        return self.once(("axis", size), lambda: hx.clip(self.size(size), max(low, 0), high))

    def reserve(self, shape: Shape, dtype: nodes.Type) -> hx.Tensor:
        return self.k.scratch(
            held_as(dtype), (max(sizes.most(nodes.row_major(shape, is_dense=False)[0]), 1),)
        )

    def buffer(self, node: Node) -> hx.Tensor:
        if node not in self.buffers:
            self.buffers[node] = self._new_buffer(node)
        return self.buffers[node]

    def _new_buffer(self, node: Node) -> hx.Tensor:
        dtype = held_as(node.dtype)
        if not isinstance(node.operation, nodes.Constant):
            return self.k.scratch(dtype, (max(sizes.most(node.layout[0]), 1),))
        flat = node.operation.array.reshape(-1)
        if flat.dtype != object:
            return self.k.weights(flat.astype(dtype.numpy, copy=False))
        buffer = self.k.scratch(dtype, flat.shape)
        for at, size in enumerate(flat):
            buffer[at] = self.size(size)
        return buffer

    def laid_out(self, buffer: hx.Tensor, shape: Shape, strides: Shape, offset: Size = 0) -> hx.Tensor:
        steps = [*map(self.size, strides)] or [1]
        steps[-1] = 1 if shape[-1:] == (1,) else steps[-1]
        return buffer.view(self.shape(shape), offset=self.size(offset), strides=steps)

    def place(self, x: View) -> hx.Tensor:
        """Its own elements, where they lie."""
        return self.laid_out(self.buffer(x.node), x.shape, x.strides, x.offset)

    def tensor(self, x: View) -> hx.Tensor:
        """To read. A constant is stored in the order of its view, with aligned rows."""
        compact = x.compact()
        if (array := compact.numbers) is None or 0 in array.shape:
            return self.place(x)
        stored = self.once(compact, lambda: self.k.weights(np.atleast_1d(held(array, x))))
        strides = [
            0 if size == 1 else step for size, step in zip(compact.shape, stored.strides, strict=False)
        ]
        return stored if compact == x else self.laid_out(stored, x.shape, tuple(strides))

    def operand(self, x: View) -> Any:
        """A number, a scalar, or a tensor that broadcasts to the view."""
        if (value := x.uniform) is None:
            return self.tensor(x.compact())
        return (
            self.size(value)
            if isinstance(value, sizes.Polynomial)
            else float(value)
            if x.is_float
            else int(value)
        )


def held(array: Array | None, x: View) -> Array:
    assert array is not None
    return array.astype(held_as(x.dtype).numpy, copy=False)
