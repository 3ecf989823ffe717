"""Operators that combine elements along axes: reductions, norms, softmax, ranks and matrix products."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from hvxdsl.graph import nodes, products
from hvxdsl.graph.graph import Graph
from hvxdsl.graph.nodes import BOOL, FLOAT, INT, UnsupportedError
from hvxdsl.graph.operators.movement import Integers, axes_of
from hvxdsl.graph.operators.table import operator
from hvxdsl.graph.patterns import normalise
from hvxdsl.graph.sizes import minimum, product
from hvxdsl.graph.views import View

_Reduction = Callable[[Graph, View, list[int]], View]


def _kept(x: View, axes: list[int], keepdims: int) -> View:
    return x if keepdims else x.pick(axis for axis in range(x.rank) if axis not in axes)


def _plain(kind: str, g: Graph, x: View, axes: list[int]) -> View:
    count = product(x.shape[axis] for axis in axes)
    if kind == "mean" and not x.is_float:
        return _plain("sum", g, x, axes) / count
    if count != 0:
        if kind == "sum" and not x.is_float and x.dtype.itemsize < 4:
            raise UnsupportedError(f"cannot sum {x.dtype}")
        return g.reduce(kind, x, axes)
    limits = np.iinfo(x.dtype) if x.dtype.kind in "iu" else None
    low, high = (limits.min, limits.max) if limits else (0, 1) if x.dtype == BOOL else (-np.inf, np.inf)
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    return g.full(shape, {"max": low, "min": high}.get(kind, 0), x.dtype)


def _reduce(
    reduction: _Reduction,
    g: Graph,
    x: View,
    axes: Integers = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> View:
    chosen = axes_of(x, axes) or ([] if noop_with_empty_axes else list(range(x.rank)))
    return _kept(reduction(g, x, chosen), chosen, keepdims)


for _kind in ("Sum", "Mean", "Max", "Min"):
    operator(f"Reduce{_kind}")(functools.partial(_reduce, functools.partial(_plain, _kind.lower())))
operator("ReduceL2")(
    functools.partial(_reduce, lambda g, x, axes: g.apply("sqrt", _plain("sum", g, x * x, axes)))
)
operator("GlobalAveragePool")(lambda g, x: g.reduce("mean", x, range(2, x.rank)))
operator("GlobalMaxPool")(lambda g, x: g.reduce("max", x, range(2, x.rank)))


def _index_of(
    kind: str, g: Graph, x: View, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> View:
    axis = x.axis(axis)
    is_best = g.apply("equal", x, g.reduce(kind, x, [axis]))
    index = g.iota(x.shape[axis]).placed([axis], x.rank)
    candidates = g.where(is_best, index, 0 if select_last_index else x.shape[axis] - 1)
    return _kept(g.reduce("max" if select_last_index else "min", candidates, [axis]), [axis], keepdims)


operator("ArgMax")(functools.partial(_index_of, "max"))
operator("ArgMin")(functools.partial(_index_of, "min"))


@operator("TopK", sorted=())
def top_k(g: Graph, x: View, k: View, axis: int = -1, largest: int = 1) -> list[View]:
    rows, (count,) = x.moved(axis, -1), g.sizes(k)
    g.require_at_least(rows.shape[-1] - count, 0, f"wants {count} of {rows.shape[-1]} elements")
    count = minimum(count, rows.shape[-1])
    indices = g.node(nodes.Ranking(bool(largest)), [rows], (*rows.shape[:-1], count), INT)
    values = g.gather(rows, indices.shape, [*range(x.rank - 1), indices])
    return [values.moved(-1, axis), indices.moved(-1, axis)]


@operator("CumSum")
def cumulative_sum(g: Graph, x: View, axis: View, exclusive: int = 0, reverse: int = 0) -> View:
    (at,) = axes_of(x, axis)
    if x.shape[at] == 0:
        return x
    x = x.flipped(at) if reverse else x
    x = g.pad(x, at, 1, 0).slice(at, 0, x.shape[at]) if exclusive else x
    order = x.order()
    if at in order:
        x = g.node(nodes.RunningSum(order.index(at)), [x.pick(order)], x.pick(order).shape, x.dtype).placed(
            order, x.rank
        )
    return x.flipped(at) if reverse else x


def _softmax(log: bool, g: Graph, x: View, *, axis: int | None = None, opset: int) -> View:
    first = x.axis((1 if opset < 13 else -1) if axis is None else axis)
    return products.softmax(g, x, list(range(first, x.rank)) if opset < 13 else [first], log=log)


operator("Softmax")(functools.partial(_softmax, False))
operator("LogSoftmax")(functools.partial(_softmax, True))


def _by_channel(x: View, values: View) -> View:
    return values.placed([1], x.rank)


@operator("LayerNormalization", stash_type=())
def layer_norm(
    g: Graph, x: View, gain: View, bias: View | None = None, axis: int = -1, epsilon: float = 1e-5
) -> list[View]:
    axes = range(x.axis(axis), x.rank)
    y, exact = normalise(g, x, axes, epsilon) * gain, g.cast(x, FLOAT)
    centred = exact - (mean := g.reduce("mean", exact, axes))
    return [
        y if bias is None else y + bias,
        mean,
        g.apply("rsqrt", g.reduce("mean", centred * centred, axes) + epsilon),
    ]


@operator("RMSNormalization", stash_type=())
def rms_norm(g: Graph, x: View, gain: View, axis: int = -1, epsilon: float = 1e-5) -> View:
    return gain * normalise(g, x, range(x.axis(axis), x.rank), epsilon, centred=False)


@operator("InstanceNormalization")
def instance_norm(g: Graph, x: View, gain: View, bias: View, epsilon: float = 1e-5) -> View:
    return normalise(g, x, range(2, x.rank), epsilon) * _by_channel(x, gain) + _by_channel(x, bias)


@operator("GroupNormalization", stash_type=())
def group_norm(
    g: Graph, x: View, gain: View, bias: View, *, num_groups: int, epsilon: float = 1e-5, opset: int
) -> View:
    grouped = g.reshape(x, (x.shape[0], num_groups, x.shape[1] // num_groups, *x.shape[2:]))
    y = normalise(g, grouped, range(2, grouped.rank), epsilon)
    y = y if opset < 21 else g.reshape(y, x.shape)
    return g.reshape(y * _by_channel(y, gain) + _by_channel(y, bias), x.shape)


@operator("BatchNormalization", training_mode=[0], momentum=())
def batch_norm(
    g: Graph, x: View, gain: View, bias: View, mean: View, variance: View, epsilon: float = 1e-5
) -> View:
    scale = g.cast(gain, FLOAT) * g.apply("rsqrt", g.cast(variance, FLOAT) + epsilon)
    return x * _by_channel(x, scale) + _by_channel(x, g.cast(bias, FLOAT) - scale * mean)


operator("MatMul")(products.matmul)


@operator("Gemm")
def gemm(
    g: Graph,
    a: View,
    b: View,
    c: View | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> View:
    y = (
        products.matmul(g, a.moved(-1, -2) if transA and a.rank > 1 else a, b.moved(-1, -2) if transB else b)
        * alpha
    )
    return y if c is None or beta == 0 else y + c * beta
