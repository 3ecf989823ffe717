"""Matrix products, softmax, and the attention that they make together."""

from __future__ import annotations

from hvxdsl.graph import integers, nodes, patterns
from hvxdsl.graph.elementwise import INFINITE, LARGEST, follows_product, tamed
from hvxdsl.graph.graph import Graph
from hvxdsl.graph.nodes import BOOL, FLOAT, UnsupportedError
from hvxdsl.graph.sizes import Shape, at_most, product, spell
from hvxdsl.graph.views import View

_MOST_MASKS = 3
# A score that is replaced by this or less is taken to have no weight beside any that is not.
_HIDDEN = -1e4


def matmul(g: Graph, a: View, b: View) -> View:
    """As numpy.matmul."""
    if not (a.rank and b.rank and a.is_float and b.is_float):
        raise UnsupportedError(
            f"multiplies {a.dtype} {spell(a.shape)} by {b.dtype} {spell(b.shape)}, but needs arrays of floats"
        )
    if b.rank == 1:
        return matmul(g, a, b.pick([0, None])).at(-1, 0)
    if a.rank == 1:
        return matmul(g, a.with_rank(2), b).at(-2, 0)
    depth = g.agree(a.shape[-1], b.shape[-2], f"cannot multiply {spell(a.shape)} by {spell(b.shape)}")
    batch = g.common_shape(a.shape[:-2], b.shape[:-2])
    a, b = a.broadcast((*batch, a.shape[-2], depth)), b.broadcast((*batch, depth, b.shape[-1]))
    shape = (*a.shape[:-1], b.shape[-1])
    if 0 in (depth, *shape):
        return g.full(shape, 0, a.dtype)
    g.require_at_least(product(a.shape) * b.shape[-1], 1, "multiplies an empty tensor")
    if (attended := _attention(g, a, b)) is not None:
        return attended
    if product(_unbatched(b).shape[:-2]) == 1 and (found := integers.factors(g, a, b.pick([-2, -1]), 1)):
        return found.real(_product(g, found.x, found.weights.with_rank(b.rank), shape, found.zeros))
    if shape[-1] == 1 and _is_weights(b) and a.has_rows and at_most(depth, nodes.LANES):
        # A product would pad each row of its one column to a vector.
        return g.reduce("sum", a * b.moved(-1, -2), [a.rank - 1])
    if not _is_weights(b) and (_is_weights(a) or not a.has_rows):
        # The transpose of the product keeps weights on the right, and spares copying both factors.
        flipped = _product(g, b.moved(-1, -2), a.moved(-1, -2), (*batch, shape[-1], shape[-2]))
        return flipped.moved(-1, -2)
    return _product(g, a, b, shape)


def _is_weights(x: View) -> bool:
    return _unbatched(x).numbers is not None


def _unbatched(x: View) -> View:
    """Without the broadcasting of its batch axes."""
    return x.broadcast((*x.compact().shape[:-2], *x.shape[-2:]))


def _matrices(g: Graph, x: View) -> View:
    """With rows of adjacent elements, and no broadcasting inside a matrix."""
    x = _unbatched(x)
    return x if x.has_rows and x.compact() == x else g.copy(x)


def _product(g: Graph, a: View, b: View, shape: Shape, zeros: tuple[View, ...] = ()) -> View:
    is_weights = _is_weights(b)
    transposed = not is_weights and not b.has_rows
    b = _unbatched(b) if is_weights else _matrices(g, b.moved(-1, -2) if transposed else b)
    order = list(range(len(shape)))
    if product(b.shape[:-2]) == 1:
        # Every row meets the same matrix, so they may come in any order, and as one batch.
        order = [*(axis for axis in a.order() if axis != a.rank - 1), a.rank - 1]
        a = g.rows(a.pick(order), broadcasts=False)
        merged = a.reshaped((product(a.shape[:-1]), a.shape[-1]))
        a, b = a if merged is None else merged, b.pick([-2, -1])
    made = g.node(
        nodes.MatMul(transposed),
        [_matrices(g, a), b, *zeros],
        (*a.shape[:-1], shape[-1]),
        integers.SUM if zeros else a.dtype,
    )
    return g.reshape(made, [shape[axis] for axis in order]).placed(order, len(shape))


def softmax(g: Graph, x: View, axes: list[int], *, log: bool = False) -> View:
    if pair := patterns.operands(x, "add"):
        # The caller's own mask may hold anything.
        x = _safe(g, pair[0]) + _safe(g, pair[1])

    def make(rows: View, axis: int) -> View:
        g.require_at_least(rows.shape[axis], 1, "has an empty axis")
        return g.node(nodes.Softmax(axis, log), [rows], rows.shape, x.dtype)

    return g.along(make, tamed(g, x), axes)


def _safe(g: Graph, x: View) -> View:
    if not isinstance(x.node.operation, nodes.Input):
        return x
    result = g.where(
        g.apply("abs", x) < float("inf"), g.clip(x, -LARGEST, LARGEST), g.clip(x, -INFINITE, INFINITE)
    )
    result.node.peak = INFINITE
    return result


def _scores(x: View) -> View | None:
    """What `x` is the softmax of, if that is along its last axis."""
    operation = x.node.operation
    if not isinstance(operation, nodes.Softmax) or operation.log or not (sources := x.sources()):
        return None
    whole = x.graph.whole(x.node)
    is_last = (x.shape[-1], x.strides[-1]) == (whole.shape[operation.axis], whole.strides[operation.axis])
    return sources[0] if is_last else None


def is_nan(g: Graph, x: View) -> View:
    """No arithmetic gives a NaN here, so the one that exporters look for is found from its cause."""
    if not x.rank or (scores := _scores(x)) is None:
        return g.apply("is_nan", x)
    if scores.node.peak < INFINITE:
        return g.full(x.shape, False, BOOL)
    mask = max(patterns.operands(scores, "add") or [scores], key=lambda each: each.node.peak).compact()
    return (g.reduce("max", mask, [x.rank - 1]) < -INFINITE / 2).broadcast(x.shape)


def _attention(g: Graph, weights: View, values: View) -> View | None:
    """softmax(scale * queries @ keys + mask) @ values, which need not hold the scores."""
    if (
        (choice := patterns.operands(weights, "where"))
        and choice[0].strides[-1] == 0
        and choice[1].uniform == 0
    ):
        attended = _attention(g, choice[2], values)
        return None if attended is None else g.where(choice[0].slice(-1, 0, 1), 0.0, attended)
    if (scores := _scores(weights)) is None:
        return None
    if (found := _masked_product(g, scores)) is None:
        return None
    (scale, queries, keys), mask = found
    operands = []
    for each in (queries, keys):
        factor, rest = patterns.factors(each)
        scale, each = (scale * factor, rest[0]) if len(rest) == 1 else (scale, each)
        operands.append(_matrices(g, each))
    operands.append(_matrices(g, values))
    if mask.uniform != 0:
        operands.append(g.rows(tamed(g, mask)).compact())
    # With the heads inside the rows, joining them again is a view.
    rank = weights.rank
    order = [*range(rank - 3), rank - 2, rank - 3, rank - 1] if rank > 2 else [0, 1]
    shape = (*weights.shape[:-1], values.shape[-1])
    made = g.node(nodes.Attention(scale), operands, tuple(shape[axis] for axis in order), values.dtype)
    return made.pick(order)


def _masked_product(g: Graph, x: View, depth: int = 0) -> tuple[tuple[float, View, View], View] | None:
    """What `_scaled_product` gives, and one mask whose addition does all that comes after that."""
    if (found := _scaled_product(x)) is not None:
        return found, g.constant(0, x.dtype)
    pair, choice = patterns.operands(x, "add"), patterns.operands(x, "where")
    if depth > _MOST_MASKS or not (pair or choice):
        return None
    scores, other = sorted(pair or choice[1:], key=lambda each: not follows_product(each))
    if (inner := _masked_product(g, scores, depth + 1)) is None:
        return None
    found, mask = inner
    if pair:
        return found, mask + other
    # A fill must be so large that it absorbs the score, which matters in a row that is hidden whole.
    if not isinstance(fill := other.uniform, float) or fill > (-LARGEST if depth else _HIDDEN):
        return None
    hidden = g.constant(min(fill, -LARGEST), FLOAT)
    return found, g.where(choice[0], *((mask, hidden) if choice[1] == scores else (hidden, mask)))


def _scaled_product(x: View) -> tuple[float, View, View] | None:
    """The scale, queries and keys whose product it is."""
    scale, found = patterns.factors(x)
    if len(found) != 1 or not isinstance(operation := found[0].node.operation, nodes.MatMul):
        return None
    scores, (a, b) = found[0], found[0].node.inputs
    if not scores.is_whole or scores.shape[-2:] != scores.node.shape[-2:] or b.numbers is not None:
        return None
    batch = scores.node.shape[:-2]
    views = (
        each.broadcast((*batch, *each.shape[-2:]))
        for each in (a, b if operation.transposed else b.moved(-1, -2))
    )
    queries, keys = (each.reshaped((*x.shape[:-2], *each.shape[-2:])) for each in views)
    return None if queries is None or keys is None else (scale, queries, keys)
