"""Which tensors stay in tiles from one step on the matrix unit to the next."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import hvxdsl as hx
from hvxdsl.graph import sizes
from hvxdsl.graph.fusion import Step
from hvxdsl.graph.nodes import Node
from hvxdsl.graph.tiling import TileStep, geometry_of, is_by_channel
from hvxdsl.graph.views import View
from hvxdsl.ops.hmx.geometry import SIDE, VECTORS, Geometry


def tiles_shape(node: Node, dtype: hx.DType) -> tuple[int, ...]:
    rows, columns = sizes.most(sizes.product(node.shape[:-1])), sizes.most(node.shape[-1])
    return -(-rows // Geometry(dtype, columns).tile_rows), columns // SIDE, VECTORS, dtype.lanes


def _is_same(x: View) -> bool:
    return x.is_whole and x.shape[-1:] == x.node.shape[-1:]


def _is_flat(step: TileStep) -> bool:
    """Whether it takes all its pixels as one line."""
    assert step.anchor is not None
    x, geometry = step.anchor.inputs[0], geometry_of(step.anchor)
    is_pointwise = geometry == Geometry(hx.f16, geometry.channels) and x.shape[:-1] == step.result.shape[:-1]
    is_unpadded = not any(getattr(step.anchor.operation, "padding", ()))
    operands = (each for each in step.operands if not is_by_channel(each))
    return (
        step.is_simple and is_pointwise and is_unpadded and all(map(_is_same, (step.factors[0], *operands)))
    )


def _can_write(step: TileStep) -> bool:
    """No vector of a tile may hold rows of two blocks."""
    shape, dtype = step.result.shape, hx.u8 if step.bytes else hx.f16
    if not step.is_simple or not all(isinstance(each, int) for each in shape):
        return False
    line = sizes.product(shape[:-1]) if _is_flat(step) else shape[-2]
    is_unsigned = not step.bytes or (step.bytes.rest.nodes[0].dtype.kind == "u")
    return is_unsigned and shape[-1] % SIDE == 0 and line % (dtype.lanes // SIDE) == 0


def choose_tiled(
    steps: Sequence[Step],
    outputs: Iterable[View],
    dtype: Callable[[Node], hx.DType],
    is_near: Callable[[Node], bool],
) -> frozenset[Node]:
    """Those in VTCM that only pointwise products read, as their rows or as operands of their epilogues."""
    makers = {step.result: step for step in steps if isinstance(step, TileStep) and _can_write(step)}
    found = {
        node
        for node, step in makers.items()
        if is_near(node) and dtype(node) is (hx.u8 if step.bytes else hx.f16)
    }
    found -= {x.node for x in outputs}
    operands: dict[Node, list[Node]] = defaultdict(list)
    for step in steps:
        if isinstance(step, TileStep) and _is_flat(step):
            found -= {x.node for x in step.reads if not _is_same(x)}
            found -= {step.factors[0].node} if step.prologue else set()
        else:
            found -= {x.node for x in step.reads}
        operands[step.result] = [x.node for x in step.operands if not is_by_channel(x)]
    # An epilogue that writes tiles can read nothing else that varies by row.
    for node in makers:
        if not found.issuperset(operands[node]):
            found.discard(node)
    return frozenset(found)
