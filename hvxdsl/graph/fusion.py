"""Ordering the nodes, and gathering them into the steps that become routines."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from hvxdsl.graph import nodes, sizes, winograd
from hvxdsl.graph.arithmetic import FUNCTIONS, SCALAR_ONLY, Formula, Term, held_as
from hvxdsl.graph.graph import Graph
from hvxdsl.graph.nodes import Apply, Check, Node
from hvxdsl.graph.sizes import Symbol
from hvxdsl.graph.views import View

# A longer chain, or one with more operands, would run out of registers.
_MOST_COST, _MOST_OPERANDS = 110, 7
_TINY = 8
_MOST_COMPARED_EXACTLY = 1 << 16
_TAKE_EPILOGUES = (nodes.MatMul, nodes.Conv, nodes.Norm)
_KEEP_VALUES = (nodes.Copy, nodes.Concat, nodes.Gather, nodes.Scatter, nodes.Reduce, nodes.RunningSum)


@dataclass(eq=False)
class Step:
    """One call: an anchor such as a product, a chain of elementwise nodes, or an anchor and then a chain."""

    anchor: Node | None
    chain: list[Node] = field(default_factory=list)
    is_scalar: bool = False  # Whether it runs on the scalar unit, whose floats are IEEE.

    @property
    def nodes(self) -> list[Node]:
        return self.chain if self.anchor is None else [self.anchor, *self.chain]

    @property
    def result(self) -> Node:
        return self.nodes[-1]

    @property
    def operands(self) -> list[View]:
        """What the chain reads, apart from the anchor and literals."""
        inputs = (x for node in self.chain for x in node.inputs)
        return [x for x in dict.fromkeys(inputs) if x.node not in self.nodes and _literal(x) is None]

    @property
    def reads(self) -> list[View]:
        return [*(() if self.anchor is None else self.anchor.inputs), *self.operands]

    @property
    def is_winograd(self) -> bool:
        return self.anchor is not None and winograd.suits(self.anchor)

    @property
    def formula(self) -> Formula:
        """Of the anchor's result, if there is one, and then the operands."""
        values: list[Node | View] = [*self.nodes[: self.anchor is not None], *self.operands]
        terms = []
        for node in self.chain:
            assert isinstance(node.operation, Apply)
            arguments = tuple(
                _literal(x) or values.index(x.node if x.node in self.nodes else x) for x in node.inputs
            )
            terms.append(Term(node.operation.function, arguments, held_as(node.dtype)))
            values.append(node)
        return Formula(tuple(terms))


def _literal(x: View) -> tuple[float] | None:
    value = x.uniform
    return (
        None
        if value is None or isinstance(value, sizes.Polynomial)
        else (float(value) if x.is_float else int(value),)
    )


Item = Node | Symbol | Check
# Each reader of a node, and its view. The reader is None for an output, a size or a check.
Uses = Mapping[Node, Sequence[tuple[Node | None, View]]]


def _needs(g: Graph, item: Item | View) -> Iterator[Item]:
    match item:
        case Symbol():
            yield from _needs(g, g.definitions[item]) if item in g.definitions else ()
        case Check():
            value = item.value
            yield from [*_needs(g, value)] if isinstance(value, View) else [*sizes.symbols_in(value)]
        case View():
            yield item.node
            yield from sizes.symbols_in(item.offset, *item.shape, *item.strides)
        case Node():
            yield from sizes.symbols_in(*item.shape)
            yield from (each for x in item.inputs for each in _needs(g, x))
            if isinstance(item.operation, nodes.Constant) and item.operation.array.dtype == object:
                yield from sizes.symbols_in(*item.operation.array.flat)


def _ordered(g: Graph, outputs: Sequence[View]) -> list[Item]:
    """Depth first, which keeps few tensors alive. A check comes before all that was made after it."""
    order: dict[Item, None] = {}
    roots = [*g.checks, *(each for x in outputs for each in _needs(g, x))]
    pending: list[tuple[Item, bool]] = [(each, False) for each in reversed(roots)]
    while pending:
        item, is_ready = pending.pop()
        if is_ready:
            order[item] = None
        elif item not in order:
            # The longest path goes first, so that what a short one makes is used at once.
            needs = sorted(
                _needs(g, item), key=lambda each: each.depth if isinstance(each, Node) else sizes.UNBOUNDED
            )
            pending += [(item, True), *((each, False) for each in needs if each not in order)]
    return list(order)


def _count(node: Node) -> int:
    return sizes.most(sizes.product(node.shape))


def _exact_nodes(live: Sequence[Node]) -> set[Node]:
    """The float nodes whose IEEE result can be reproduced, and decides a size, an index or a mask."""
    reproducible, from_data = set[Node](), set[Node]()
    for node in live:
        operation, sources = node.operation, [x.node for x in node.inputs]
        kind = FUNCTIONS[operation.function].kind if isinstance(operation, Apply) else None
        passes_on = kind in ("selection", "arithmetic") or isinstance(operation, _KEEP_VALUES)
        if (
            node.dtype.kind != "f"
            or not sources
            or kind == "decision"
            or (passes_on and reproducible.issuperset(sources))
        ):
            reproducible.add(node)
        if isinstance(operation, nodes.Input) or from_data.intersection(sources):
            from_data.add(node)
    exact: set[Node] = set()
    for node in reversed(live):
        function = node.operation.function if isinstance(node.operation, Apply) else None
        decides = function is not None and FUNCTIONS[function].kind == "decision"
        if function in ("less", "less_or_equal", "quantise"):
            # On activations these are ramps, where an error of one unit changes few results, and by little.
            decides = node not in from_data or _count(node) <= _MOST_COMPARED_EXACTLY
        # A mask's constant magnifies any error in its factor.
        if decides or node in exact or (function == "multiply" and node.peak):
            exact.update(x.node for x in node.inputs if x.is_float and x.node in reproducible)
    return exact


def _is_scalar(node: Node, exact: set[Node]) -> bool:
    if isinstance(node.operation, nodes.Reduce):
        return node in exact and node.operation.kind in ("sum", "mean")
    if not isinstance(node.operation, Apply):
        return False
    function = node.operation.function
    is_inexact = node in exact and FUNCTIONS[function].kind == "arithmetic"
    return is_inexact or function in SCALAR_ONLY or _count(node) <= _TINY


def _cost(chain: Sequence[Node]) -> int:
    return sum(FUNCTIONS[node.operation.function].cost for node in chain if isinstance(node.operation, Apply))


def _only_reader(
    g: Graph, node: Node, uses: Sequence[tuple[Node | None, View]], steps: Mapping[Node, Step]
) -> Step | None:
    """The chain that is alone in reading the node, if it reads each element in its own place."""
    if any(user is None or not isinstance(user.operation, Apply) or x != g.whole(node) for user, x in uses):
        return None
    step, *others = {steps[user] for user, _ in uses if user is not None}
    return None if others else step


def _takes(step: Step, node: Node, is_scalar: bool) -> bool:
    if not isinstance(node.operation, Apply):
        return isinstance(node.operation, _TAKE_EPILOGUES) and step.anchor is None and not step.is_scalar
    if node.operation.function == "requantise" and step.anchor is not None:
        # Bytes are the cheapest form in which another product's result can wait.
        return False
    longer = Step(step.anchor, [node, *step.chain])
    if step.is_scalar:
        return (is_scalar or _cost([node]) == 1) and len(longer.chain) <= _MOST_COST
    return not is_scalar and _cost(longer.chain) <= _MOST_COST and len(longer.operands) <= _MOST_OPERANDS


def _claim_epilogue(g: Graph, own: Step, uses: Uses, steps: dict[Node, Step]) -> None:
    """A chain that joins several anchors is the epilogue of one. Each other takes what it can do by itself.

    Then it waits as one tensor, and not as its result and each of those operands.
    """
    reader = None if own.chain else _only_reader(g, own.result, uses[own.result], steps)
    if reader is None or reader.is_scalar:
        return
    taken, best = [own.result], 1
    for node in reader.chain:
        inner = {x.node for x in node.inputs if x.node in reader.nodes or x.node is own.anchor}
        if inner and inner.issubset(taken):
            taken.append(node)
            if all(user in taken for each in taken[:-1] for user, _ in uses[each]):
                best = len(taken)
    own.chain = taken[1:best]
    reader.chain = [node for node in reader.chain if node not in own.chain]
    steps.update(dict.fromkeys(own.chain, own))


def plan(g: Graph, outputs: Sequence[View]) -> list[Step | Symbol | Check]:
    order = _ordered(g, outputs)
    live = [each for each in order if isinstance(each, Node)]
    uses: dict[Node, list[tuple[Node | None, View]]] = defaultdict(list)
    for node in live:
        for x in node.inputs:
            uses[x.node].append((node, x))
    for value in (*outputs, *g.definitions.values(), *(check.value for check in g.checks)):
        if isinstance(value, View):
            uses[value.node].append((None, value))
    exact, steps = _exact_nodes(live), dict[Node, Step]()
    for node in reversed(live):
        if isinstance(node.operation, nodes.Input | nodes.Constant):
            continue
        is_scalar, step = _is_scalar(node, exact), _only_reader(g, node, uses[node], steps)
        steps[node] = step = step if step and _takes(step, node, is_scalar) else Step(None, [], is_scalar)
        if isinstance(node.operation, Apply):
            step.chain.insert(0, node)
        else:
            step.anchor = node
    for node in live:
        if isinstance(node.operation, _TAKE_EPILOGUES):
            _claim_epilogue(g, steps[node], uses, steps)
    return [
        steps[each] if isinstance(each, Node) else each
        for each in order
        if not isinstance(each, Node) or (each in steps and steps[each].result is each)
    ]
