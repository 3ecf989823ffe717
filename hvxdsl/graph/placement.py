"""Which tensors lie in VTCM, and where."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from hvxdsl.graph import nodes
from hvxdsl.graph.fusion import Step
from hvxdsl.graph.integers import is_byte
from hvxdsl.graph.nodes import Node
from hvxdsl.graph.views import View

# A smaller tensor stays in L2 from one step to the next.
_FEWEST_BYTES = 32 << 10
_VECTOR_STEPS = (
    nodes.MatMul,
    nodes.Conv,
    nodes.Attention,
    nodes.Norm,
    nodes.Softmax,
    nodes.Copy,
    nodes.Concat,
    nodes.Reduce,
)


@dataclass(frozen=True)
class Placement:
    offsets: Mapping[Node, int] = field(default_factory=dict)
    nbytes: int = 0


def _is_vector(step: Step) -> bool:
    """The scalar unit is slow to reach VTCM."""
    if step.anchor is None:
        return not step.is_scalar
    is_move = isinstance(step.anchor.operation, nodes.Copy | nodes.Concat)
    return (
        not step.is_scalar
        and isinstance(step.anchor.operation, _VECTOR_STEPS)
        and (not is_move or all(x.has_rows for x in step.anchor.inputs))
    )


def place_in_vtcm(
    steps: Sequence[Step],
    outputs: Sequence[View],
    others: Sequence[View],
    room: int,
    nbytes: Callable[[Node], int],
) -> Placement:
    """First fit, from the tensors that are used most often while they live. `others` are read as scalars."""
    uses = {step.result: [number] for number, step in enumerate(steps) if _is_vector(step)}
    barred = {x.node for x in others}
    for number, step in enumerate(steps):
        for x in step.reads:
            uses.get(x.node, []).append(number)
            if not _is_vector(step) or x.strides[-1:] != (1,):
                barred.add(x.node)
    for x in outputs:
        uses.get(x.node, []).append(len(steps))
    bulk = (node for node in uses if node.dtype.kind == "f" or is_byte(node.dtype))
    sizes = {node: nbytes(node) for node in bulk if node not in barred}
    lives = {node: range(uses[node][0], uses[node][-1] + 1) for node in sizes}
    candidates = [node for node, size in sizes.items() if _FEWEST_BYTES <= size <= room]
    offsets, held = dict[Node, int](), defaultdict[int, list[Node]](list)
    for node in sorted(candidates, key=lambda each: (len(lives[each]) / len(uses[each]), -sizes[each])):
        offset = 0
        for rival in sorted({each for at in lives[node] for each in held[at]}, key=offsets.__getitem__):
            if offsets[rival] < offset + sizes[node]:
                offset = max(offset, offsets[rival] + sizes[rival])
        if offset + sizes[node] <= room:
            offsets[node] = offset
            for at in lives[node]:
                held[at].append(node)
    return Placement(offsets, max((offset + sizes[node] for node, offset in offsets.items()), default=0))
