"""What `--precision f16` holds in f16: weights, and the activations that pass between products and norms.

Sums, statistics and the values inside a step stay in f32, and so does whatever would magnify a rounding.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from hvxdsl.graph import nodes, sizes
from hvxdsl.graph.fusion import Step
from hvxdsl.graph.nodes import Node
from hvxdsl.graph.views import View

# Smaller weights save nothing worth having, and are often a transform such as an STFT's.
_FEWEST_WEIGHTS = 1024
_PRODUCTS = (nodes.MatMul, nodes.Conv, nodes.Attention)
_MOVES = (nodes.Copy, nodes.Concat, nodes.Gather, nodes.Reduce)
_ONLY_F32 = (nodes.RunningSum, nodes.Ranking, nodes.Recurrence, nodes.Scatter, nodes.Custom, nodes.Companion)
_MAGNIFIERS = frozenset({"floor", "ceil", "round", "truncate", "equal", "exp", "atan_of_ratio"})


@dataclass(frozen=True)
class Halves:
    tensors: frozenset[Node] = frozenset()  # The results that are stored in f16.
    products: frozenset[Node] = frozenset()  # The products and recurrences whose factors are.


def is_weighty(x: View) -> bool:
    return x.is_float and not x.node.peak and sizes.most(x.compact().count) >= _FEWEST_WEIGHTS


def choose_halves(steps: Sequence[Step], outputs: Sequence[View]) -> Halves:
    live = [node for step in steps for node in step.nodes]
    products = {
        node
        for node in live
        if isinstance(node.operation, (*_PRODUCTS, nodes.Recurrence)) and is_weighty(node.inputs[1])
    }
    delicate, wanted = _delicate(live, products), set[Node]()
    for node in reversed(live):
        is_passed_on = node in wanted and isinstance(node.operation, _MOVES)
        if node in products or is_passed_on or isinstance(node.operation, nodes.Norm):
            wanted.update(x.node for x in node.inputs)
    delicate.update(x.node for x in outputs)

    def is_half(step: Step) -> bool:
        result, anchor = step.result, step.anchor
        if result.dtype.kind != "f" or result.peak or result in delicate or step.is_scalar:
            return False
        if anchor is None:
            return result in wanted
        source = anchor.inputs[0] if isinstance(anchor.operation, nodes.Gather) else None
        is_lookup = source is not None and _is_table(source.node)
        return not isinstance(anchor.operation, _ONLY_F32) and (
            result in wanted or anchor in products or is_lookup
        )

    return Halves(frozenset(step.result for step in steps if is_half(step)), frozenset(products))


def _is_table(node: Node) -> bool:
    return isinstance(node.operation, nodes.Constant) and node.operation.array.size >= _FEWEST_WEIGHTS


def _delicate(live: Sequence[Node], products: set[Node]) -> set[Node]:
    """Those that lead to a decision, a phase or the like, with no product or norm on the way."""
    found: set[Node] = set()
    for node in reversed(live):
        operation = node.operation
        if isinstance(operation, nodes.Norm) or (node in products and isinstance(operation, _PRODUCTS)):
            continue
        magnifies = isinstance(operation, nodes.Apply) and operation.function in _MAGNIFIERS
        if node in found or magnifies or isinstance(operation, (*_ONLY_F32, *_PRODUCTS)):
            found.update(x.node for x in node.inputs)
    return found
