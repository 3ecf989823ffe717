"""What `--precision f16` holds in f16: weights, and the activations that pass between products and norms.

Sums, statistics and the values inside a step stay in f32, and so does whatever would magnify a rounding.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from hvxdsl.errors import HvxError
from hvxdsl.graph import nodes, sizes
from hvxdsl.graph.fusion import Step
from hvxdsl.graph.importer import Imported, quoted
from hvxdsl.graph.nodes import Node
from hvxdsl.graph.views import View

# Smaller weights save nothing worth having, and are often a transform such as an STFT's.
_FEWEST_WEIGHTS = 1024
_PRODUCTS = (nodes.MatMul, nodes.Conv, nodes.Attention)
_MOVES = (nodes.Copy, nodes.Concat, nodes.Gather, nodes.Reduce)
ONLY_F32 = (nodes.RunningSum, nodes.Ranking, nodes.Recurrence, nodes.Scatter, nodes.Custom, nodes.Companion)
_MAGNIFIERS = frozenset({"floor", "ceil", "round", "truncate", "equal", "exp", "atan_of_ratio"})


@dataclass(frozen=True)
class Halves:
    tensors: frozenset[Node] = frozenset()  # The results that are stored in f16.
    products: frozenset[Node] = frozenset()  # The products and recurrences whose factors are.

    def without(self, kept: set[Node], steps: Sequence[Step]) -> Halves:
        """A step with one of these nodes reads, multiplies and writes f32."""
        own = [step for step in steps if kept.intersection(step.nodes)]
        tensors = {node for step in own for node in (step.result, *(x.node for x in step.reads))}
        return Halves(self.tensors - tensors, self.products - kept)


def kept_nodes(imported: Imported, live: Sequence[Node], patterns: Sequence[str]) -> set[Node]:
    """Those made for an ONNX node whose name, type or output matches one of `--keep-f32`."""
    origins: set[int] = set()
    for pattern in patterns:
        found = [
            index
            for index, node in enumerate(imported.model.graph.node)
            if any(
                name == pattern or fnmatchcase(name, pattern)
                for name in (node.name, node.op_type, *node.output)
            )
        ]
        if not found:
            raise HvxError(
                f"--keep-f32 {quoted(pattern)} matches no node's name, type or output",
                hint="`hvx compile --report` lists the nodes. A * matches any text.",
            )
        origins.update(found)
    # A node that a structure absorbed, such as attention's Softmax, stands for its readers.
    computed, absorbed = {*live}, set[str]()
    for index, node in enumerate(imported.model.graph.node if origins else ()):
        if index in origins or absorbed.intersection(node.input):
            origins.add(index)
            values = ((name, imported.values.get(name)) for name in node.output)
            absorbed.update(
                name for name, x in values if x is not None and x.node.inputs and x.node not in computed
            )
    return {node for node in live if node.origin in origins}


def is_weighty(x: View) -> bool:
    return x.is_float and not x.node.peak and sizes.most(x.compact().count) >= _FEWEST_WEIGHTS


def choose_halves(steps: Sequence[Step], outputs: Sequence[View]) -> Halves:
    live = [node for step in steps for node in step.nodes]
    products = {
        node
        for node in live
        if isinstance(node.operation, (*_PRODUCTS, nodes.Recurrence)) and is_weighty(node.inputs[1])
    }
    delicate, wanted = delicate_nodes(live, products), set[Node]()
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
        return not isinstance(anchor.operation, ONLY_F32) and (
            result in wanted or anchor in products or is_lookup
        )

    return Halves(frozenset(step.result for step in steps if is_half(step)), frozenset(products))


def _is_table(node: Node) -> bool:
    return isinstance(node.operation, nodes.Constant) and node.operation.array.size >= _FEWEST_WEIGHTS


def delicate_nodes(live: Sequence[Node], products: set[Node]) -> set[Node]:
    """Those that lead to a decision, a phase or the like, with no product or norm on the way."""
    found: set[Node] = set()
    for node in reversed(live):
        operation = node.operation
        if isinstance(operation, nodes.Norm) or (node in products and isinstance(operation, _PRODUCTS)):
            continue
        magnifies = isinstance(operation, nodes.Apply) and operation.function in _MAGNIFIERS
        if node in found or magnifies or isinstance(operation, (*ONLY_F32, *_PRODUCTS)):
            found.update(x.node for x in node.inputs)
    return found
