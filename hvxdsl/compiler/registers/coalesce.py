"""Joining the values that must share a register or form a pair into webs, with copies where they cannot."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from hvxdsl.compiler.ir.linear import Value
from hvxdsl.compiler.ir.machine import MachineWriter
from hvxdsl.compiler.ir.nodes import Carried, Loop, Node, Op, layout, loops, operations
from hvxdsl.compiler.passes.cleanup import remove_dead_code
from hvxdsl.compiler.registers.liveness import Liveness, Timeline
from hvxdsl.isa import Form


class Web:
    """Values in one register. A pair is two webs that are each other's partner."""

    __slots__ = ("is_high", "partner", "timeline")

    def __init__(self) -> None:
        self.timeline: Timeline[Value] = Timeline()
        self.partner: Web | None = None
        self.is_high = False


class Webs:
    def __init__(self, liveness: Liveness) -> None:
        self.liveness = liveness
        self.of: dict[Value, Web] = {}

    def web(self, value: Value) -> Web:
        if value not in self.of:
            self.of[value] = Web()
            self.of[value].timeline.add(self.liveness.starts[value], self.liveness.ends[value], value)
        return self.of[value]

    def share(self, first: Value, second: Value) -> bool:
        return self._join(self.web(first), self.web(second))

    def adjoin(self, low_value: Value, high_value: Value) -> bool:
        low, high = self.web(low_value), self.web(high_value)
        if low.partner is not None:
            return not low.is_high and self._join(low.partner, high)
        if high.partner is not None:
            return high.is_high and self._join(high.partner, low)
        if low is not high:
            low.partner, high.partner, high.is_high = high, low, True
        return low is not high

    def _join(self, first: Web, second: Web) -> bool:
        if first is second:
            return True
        couples = [(first, second)]
        if first.partner is not None and second.partner is not None:
            if first.is_high != second.is_high:
                return False
            couples.append((first.partner, second.partner))
        couples = [(a, b) if len(a.timeline.starts) >= len(b.timeline.starts) else (b, a) for a, b in couples]
        if not all(large.timeline.is_free(small.timeline.ranges()) for large, small in couples):
            return False
        for large, small in couples:
            for (start, end), value in zip(small.timeline.ranges(), small.timeline.owners, strict=True):
                large.timeline.add(start, end, value)
                self.of[value] = large
            if small.partner is not None:
                large.partner, large.is_high = small.partner, small.is_high
                small.partner.partner = large
        return True


@dataclass(frozen=True)
class _Demand:
    """What one operand asks for. Given a copy of its own, it can always be met."""

    node: Node
    operand: range | Carried  # Positions among an operation's arguments.
    is_next: bool = False


def coalesce(nodes: list[Node]) -> Webs:
    """Change the nodes in place. The webs hold for their present order, and for any that keeps each web's."""
    _save_exchanged_values(nodes)
    copied: set[_Demand] = set()
    while True:
        remove_dead_code(nodes)
        webs = Webs(Liveness(nodes, scheduled=False))
        for op in operations(nodes):
            for low in layout(op.code).result_pairs if isinstance(op.code, Form) else ():
                webs.adjoin(*op.results[low : low + 2])
        for each in (each for loop in loops(nodes) for each in loop.carried):
            webs.share(each.param, each.result)
        ranked = sorted(_demands(nodes, 0), key=lambda entry: (entry[0] not in copied, -entry[1]))
        unmet = [demand for demand, _ in ranked if not _meet(webs, demand)]
        if not unmet:
            return webs
        assert copied.isdisjoint(unmet)
        copied.update(unmet)
        by_node = defaultdict(list)
        for demand in unmet:
            by_node[demand.node].append(demand)
        _Copier(nodes, by_node).region(nodes, None)


def _save_exchanged_values(nodes: list[Node]) -> None:
    """A carried value that moves to another's register is saved first, as the moves happen one by one."""
    for loop in loops(nodes):
        params = {each.param for each in loop.carried}
        writer = MachineWriter()
        writer.location = loop.location
        for each in loop.carried:
            if isinstance(each.next, Value) and each.next in params and each.next is not each.param:
                each.next = writer.move(each.next)
                loop.scheduled = False
        loop.body[:0] = writer.nodes


def _demands(nodes: list[Node], weight: int) -> Iterator[tuple[_Demand, int]]:
    for node in nodes:
        if isinstance(node, Loop):
            inner = weight + (100 if node.scheduled else 0 if node.cold else 1)
            yield from _demands(node.body, inner)
            for each in node.carried:
                yield _Demand(node, each, is_next=True), inner
                if each.init is not None:
                    yield _Demand(node, each), weight
        elif isinstance(node.code, Form):
            shape = layout(node.code)
            paired = {position for low in shape.arg_pairs for position in (low, low + 1)}
            yield from ((_Demand(node, range(low, low + 2)), weight) for low in shape.arg_pairs)
            yield from (
                (_Demand(node, range(at, at + 1)), weight) for at, _ in shape.ties if at not in paired
            )


def _meet(webs: Webs, demand: _Demand) -> bool:
    node, operand = demand.node, demand.operand
    if isinstance(operand, Carried):
        source = operand.next if demand.is_next else operand.init
        assert isinstance(source, Value)
        return webs.share(source, operand.param)
    assert isinstance(node, Op)
    ties = [(at, result) for at, result in layout(node.form).ties if at in operand]
    if ties:
        return all(webs.share(node.value(at), node.results[result]) for at, result in ties)
    return webs.adjoin(*map(node.value, operand))


class _Copier(MachineWriter):
    def __init__(self, nodes: list[Node], unmet: dict[Node, list[_Demand]]) -> None:
        super().__init__()
        self.unmet = unmet
        plain = (op for op in operations(nodes) if isinstance(op.code, Form) and op.access is None)
        self.constants = {op.results[0]: op for op in plain if len(op.results) == 1 and not op.uses()}

    def duplicate(self, value: object) -> Value:
        assert isinstance(value, Value)
        if (maker := self.constants.get(value)) is None:
            return self.move(value)
        return self.add(Op(maker.code, (value.twin(),), maker.args, self.location))[0]

    def region(self, nodes: list[Node], loop: Loop | None) -> None:
        outer, self.nodes = self.nodes, []
        for node in nodes:
            if isinstance(node, Loop):
                self.region(node.body, node)
            self.location = node.location
            for demand in self.unmet.get(node, ()):
                operand = demand.operand
                if isinstance(operand, range) and isinstance(node, Op):
                    node.args = tuple(
                        self.duplicate(each) if at in operand else each for at, each in enumerate(node.args)
                    )
                elif isinstance(operand, Carried) and not demand.is_next:
                    operand.init = self.duplicate(operand.init)
            self.nodes.append(node)
        if loop is not None:
            for demand in self.unmet.get(loop, ()):
                if isinstance(demand.operand, Carried) and demand.is_next:
                    demand.operand.next = self.duplicate(demand.operand.next)
            loop.scheduled &= len(self.nodes) == len(nodes)
        nodes[:], self.nodes = self.nodes, outer
