"""Where each node lies on the DSP, and its views as tensors of the kernel language."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

import hvxdsl as hx
from hvxdsl.graph import nodes, routines, sizes
from hvxdsl.graph.arithmetic import held_as
from hvxdsl.graph.nodes import Array, Node
from hvxdsl.graph.sizes import Shape, Size, Symbol
from hvxdsl.graph.storage import Storage
from hvxdsl.graph.views import View

Made = TypeVar("Made")

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "//": operator.floordiv,
    "minimum": hx.minimum,
    "maximum": hx.maximum,
}


class Memory:
    def __init__(self, k: hx.Builder, storage: Storage) -> None:
        self.k, self.storage = k, storage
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

    def buffer(self, node: Node, dtype: hx.DType | None = None) -> hx.Tensor:
        """Asked for in another type than its own, it is a copy to read."""
        if isinstance(node.operation, nodes.Constant):
            array, stored = node.operation.array, dtype or held_as(node.dtype)
            return self.once((node, stored), lambda: self._constant(array.reshape(-1), stored))
        if node not in self.buffers:
            self.buffers[node] = self._new_buffer(node)
        own = self.buffers[node]
        if dtype is None or dtype is own.dtype:
            return own
        return self.once((node, dtype), lambda: self._converted(own, node, dtype))

    def _new_buffer(self, node: Node) -> hx.Tensor:
        dtype, vtcm = self.storage.dtype(node), self.storage.vtcm
        shape = (self.storage.nbytes(node) // dtype.size,)
        if node not in vtcm.offsets:
            return self.k.scratch(dtype, shape)
        arena = self.once("vtcm", lambda: self.k.scratch(hx.u8, (vtcm.nbytes,), memory="vtcm"))
        return arena.view(shape, dtype, vtcm.offsets[node] // dtype.size)

    def _converted(self, own: hx.Tensor, node: Node, dtype: hx.DType) -> hx.Tensor:
        copy, shape = self.k.scratch(dtype, own.max_shape), self.shape(node.layout[:1])
        routines.copy(self.k, copy.view(shape), own.view(shape))
        return copy

    def _constant(self, flat: Array, dtype: hx.DType) -> hx.Tensor:
        if flat.dtype != object:
            return self.k.weights(held(flat, dtype))
        buffer = self.k.scratch(dtype, flat.shape)
        for at, size in enumerate(flat):
            buffer[at] = self.size(size)
        return buffer

    def laid_out(self, buffer: hx.Tensor, shape: Shape, strides: Shape, offset: Size = 0) -> hx.Tensor:
        steps = [*map(self.size, strides)] or [1]
        steps[-1] = 1 if shape[-1:] == (1,) else steps[-1]
        return buffer.view(self.shape(shape), offset=self.size(offset), strides=steps)

    def place(self, x: View, dtype: hx.DType | None = None) -> hx.Tensor:
        """Its own elements, where they lie."""
        return self.laid_out(self.buffer(x.node, dtype), x.shape, x.strides, x.offset)

    def tensor(self, x: View, dtype: hx.DType | None = None) -> hx.Tensor:
        """To read. A constant is stored in the order of its view, with aligned rows."""
        compact = x.compact()
        if (array := compact.numbers) is None or 0 in array.shape:
            return self.place(x, dtype)
        kept = dtype or held_as(x.dtype)
        stored = self.once((compact, kept), lambda: self.k.weights(np.atleast_1d(held(array, kept))))
        strides = [
            0 if size == 1 else step for size, step in zip(compact.shape, stored.strides, strict=False)
        ]
        return stored if compact == x else self.laid_out(stored, x.shape, tuple(strides))

    def operand(self, x: View, dtype: hx.DType | None = None) -> Any:
        """A number, a scalar, or a tensor that broadcasts to the view."""
        if (value := x.uniform) is None:
            return self.tensor(x.compact(), dtype)
        return (
            self.size(value)
            if isinstance(value, sizes.Polynomial)
            else float(value)
            if x.is_float
            else int(value)
        )


def held(array: Array | None, dtype: hx.DType) -> Array:
    """As a store would leave it."""
    assert array is not None
    largest = float(np.finfo(np.float16).max)
    array = np.clip(array, -largest, largest) if dtype is hx.f16 else array
    return array.astype(dtype.numpy, copy=False)
