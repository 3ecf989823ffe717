"""Which convolutions take Winograd's method, and along which axis."""

from __future__ import annotations

import numpy as np

from hvxdsl.graph import nodes, sizes
from hvxdsl.graph.nodes import Node
from hvxdsl.ops.winograd import Shape

# The method pays for its transforms from these sizes, and about doubles the weights.
_FRAMES, _PIXELS, _CHANNELS, _MOST_FILTERS = 6, 128, 32, 1 << 17


def axes_of(conv: Node) -> tuple[int, int]:
    """The image's axis that is transformed, and the other. The first is the one with more taps."""
    rows, columns = map(sizes.most, conv.inputs[1].shape[2:])
    return (1, 2) if rows >= columns else (2, 1)


def shape_of(conv: Node) -> Shape:
    down, across = axes_of(conv)
    return Shape(*(sizes.most(conv.inputs[1].shape[axis]) for axis in (0, 1, down + 1, across + 1)))


def suits(node: Node) -> bool:
    if not isinstance(how := node.operation, nodes.Conv):
        return False
    (x, w, *_), shape = node.inputs, shape_of(node)
    frames, width = (sizes.most(node.shape[axis]) for axis in axes_of(node))
    return (
        (how.groups, *how.stride, how.transposed) == (1, 1, 1, False)
        and x.is_float
        and shape.taps > 2
        and frames >= _FRAMES
        and frames * width >= _PIXELS
        and min(shape.inputs, shape.outputs) >= _CHANNELS
        and shape.inputs * shape.outputs <= _MOST_FILTERS
        # Sums of whole numbers, as in ConvInteger, must stay exact.
        and (values := w.numbers) is not None
        and not np.array_equal(np.rint(values), values)
    )
