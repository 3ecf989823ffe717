"""Operators that read or write at indices which a tensor holds."""

from __future__ import annotations

from hvxdsl.graph import nodes
from hvxdsl.graph.graph import Graph
from hvxdsl.graph.nodes import UnsupportedError
from hvxdsl.graph.operators.table import operator
from hvxdsl.graph.sizes import Shape, spell
from hvxdsl.graph.views import View

_REDUCTIONS = {
    "none": None,
    "add": "add",
    "mul": "multiply",
    "max": "maximum",
    "min": "minimum",
    "mean": "add",
}


@operator("Gather", lazy=True)
def gather(g: Graph, x: View, indices: View, axis: int = 0) -> View:
    axis = x.axis(axis)
    if isinstance(index := indices.uniform, int) and indices.count == 1:
        size = x.shape[axis]
        g.require_at_least(size, max(index + 1, -index), f"has the index {index} for an axis of size {size}")
        one = x.slice(axis, index + size if index < 0 else index, 1)
        return one.pick([*range(axis), *[None] * indices.rank, *range(axis + 1, x.rank)])
    return g.take(x, axis, g.checked_index(indices, x.shape[axis]))


def _within(g: Graph, x: View, indices: View, axis: int) -> None:
    for other, (size, count) in enumerate(zip(x.shape, indices.shape, strict=True)):
        if other != axis:
            g.require_at_least(size - count, 0, f"has indices of {spell(indices.shape)} for {spell(x.shape)}")


@operator("GatherElements")
def gather_elements(g: Graph, x: View, indices: View, axis: int = 0) -> View:
    axis = x.axis(axis)
    _within(g, x, indices, axis)
    return g.gather(
        x, indices.shape, [*range(axis), g.checked_index(indices, x.shape[axis]), *range(axis + 1, x.rank)]
    )


def _coordinates(g: Graph, shape: Shape, indices: View) -> list[View]:
    """Each member of the index tuples, with an axis of 1 for each of `shape` that they leave whole."""
    if not isinstance(depth := indices.shape[-1], int) or depth > len(shape):
        raise UnsupportedError(f"has tuples of {depth} indices for {len(shape)} axes")
    members = (g.checked_index(indices.at(-1, axis), shape[axis]) for axis in range(depth))
    return [each.pick([*range(each.rank), *[None] * (len(shape) - depth)]) for each in members]


@operator("GatherND")
def gather_nd(g: Graph, x: View, indices: View, batch_dims: int = 0) -> View:
    coordinates = _coordinates(g, x.shape[batch_dims:], indices)
    for size, count in zip(x.shape[:batch_dims], indices.shape, strict=False):
        g.agree(size, count, f"has indices of {spell(indices.shape)} for {spell(x.shape)}")
    shape = (*indices.shape[:-1], *x.shape[batch_dims + len(coordinates) :])
    return g.gather(x, shape, [*range(batch_dims), *coordinates, *range(indices.rank - 1, len(shape))])


def _scatter(
    g: Graph, x: View, offsets: tuple[View, int], strides: Shape, updates: View, reduction: str
) -> View:
    def scattered(data: View, values: View) -> View:
        operation = nodes.Scatter(offsets[1], strides, _REDUCTIONS[reduction])
        inputs = data, offsets[0].broadcast(values.shape), values
        return g.node(operation, inputs, x.shape, x.dtype, max(data.node.peak, values.node.peak))

    if 0 in updates.shape:
        return x
    if reduction != "none" and x.dtype.itemsize < 4 and not x.is_float:
        raise UnsupportedError(f"cannot reduce {x.dtype}")
    total = scattered(x, updates)
    if reduction != "mean":
        return total
    count = scattered(g.full(x.shape, 1, x.dtype), g.full(updates.shape, 1, x.dtype))
    return (total if x.is_float else total - g.apply("modulo", total, count)) / count


@operator("ScatterND", reduction=list(_REDUCTIONS))
def scatter_nd(g: Graph, x: View, indices: View, updates: View, reduction: str = "none") -> View:
    coordinates = _coordinates(g, x.shape, indices)
    depth, strides = len(coordinates), nodes.row_major(x.shape, is_dense=False)[1:]
    for size, wanted in zip(updates.shape, shape := (*indices.shape[:-1], *x.shape[depth:]), strict=True):
        g.agree(size, wanted, f"has updates of {spell(updates.shape)}, not {spell(shape)}")
    offsets = g.offsets(coordinates, strides[:depth])
    return _scatter(g, x, offsets, (*[0] * (indices.rank - 1), *strides[depth:]), updates, reduction)


@operator("ScatterElements", reduction=list(_REDUCTIONS))
def scatter_elements(
    g: Graph, x: View, indices: View, updates: View, axis: int = 0, reduction: str = "none"
) -> View:
    axis, strides = x.axis(axis), nodes.row_major(x.shape, is_dense=False)[1:]
    _within(g, x, indices, axis)
    for size, wanted in zip(updates.shape, indices.shape, strict=True):
        g.agree(size, wanted, f"has updates of {spell(updates.shape)}, not {spell(indices.shape)}")
    offsets = g.offsets([g.checked_index(indices, x.shape[axis])], (strides[axis],))
    return _scatter(g, x, offsets, (*strides[:axis], 0, *strides[axis + 1 :]), updates, reduction)
