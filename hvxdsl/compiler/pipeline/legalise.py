"""Copies that let iterations overlap although some values must share or adjoin registers."""

from __future__ import annotations

from collections import defaultdict

from hvxdsl.compiler.ir.linear import Value
from hvxdsl.compiler.ir.machine import MachineWriter
from hvxdsl.compiler.ir.nodes import Loop, Node, Op, layout, operations
from hvxdsl.compiler.packets.dependences import carried_sources


def legalise(writer: MachineWriter, loop: Loop) -> None:
    """Change the loop in place. Copies that can stay outside it go to the writer."""
    outside, writer.nodes = writer.nodes, loop.body
    _give_every_carried_value_a_maker(writer, loop)
    sources = carried_sources(loop)
    ops = operations(loop.body)
    last_read: dict[Value, tuple[int, int]] = defaultdict(lambda: (0, 0))
    reads = [(value, index) for index, op in enumerate(ops) for value in op.uses()]
    for used, index in [*reads, *((each.param, -1) for each in loop.carried)]:
        if used in sources:
            value, distance = sources[used]
            last_read[value] = max(last_read[value], (distance, index))
    pairs = _Pairs(sources)
    for op in ops:
        for low in layout(op.form).result_pairs:
            pairs.join(*op.results[low : low + 2])
    writer.nodes = loop.body = []
    for index, op in enumerate(ops):
        writer.location = op.location
        shape = layout(op.form)
        args = list(op.args)
        for position, _ in shape.ties:
            source = sources.get(used := op.value(position))
            if source is None or last_read[source[0]] != (source[1], index) or _overwritten_twice(op, used):
                args[position] = pairs.fresh(writer.move(used))
        op.args = tuple(args)
        for low in shape.arg_pairs:
            args[low : low + 2] = pairs.adjacent(writer, outside, op.value(low), op.value(low + 1))
        op.args = tuple(args)
        for position, result in shape.ties:
            pairs.inherit(op.results[result], op.value(position))
        loop.body.append(op)
    writer.nodes = outside


def _overwritten_twice(op: Op, value: Value) -> bool:
    return sum(op.args[position] is value for position, _ in layout(op.form).ties) > 1


def _give_every_carried_value_a_maker(writer: MachineWriter, loop: Loop) -> None:
    taken = set()
    for each in loop.carried:
        assert isinstance(each.next, Value)
        if each.next in taken:
            each.next = writer.move(each.next)
        taken.add(each.next)
    sources = carried_sources(loop)
    params = {each.param for each in loop.carried}
    # Those fed from outside go first, as that may settle a whole chain; what is left are cycles.
    for each in sorted(loop.carried, key=lambda each: each.next in params):
        if each.param not in sources:
            assert isinstance(each.next, Value)
            each.next = writer.move(each.next)
            sources = carried_sources(loop)


class _Pairs:
    """Which values of an iteration are the two halves of a register pair."""

    def __init__(self, sources: dict[Value, tuple[Value, int]]) -> None:
        self.sources = sources
        self.partners: dict[Value, tuple[Value, Value]] = {}
        self.overwritten: dict[Value, Value] = {}
        self.invariant: dict[tuple[Value, Value], list[Value]] = {}

    def fresh(self, value: Value) -> Value:
        self.sources[value] = (value, 0)
        return value

    def inherit(self, result: Value, operand: Value) -> None:
        if result not in self.partners:
            self.overwritten[result] = self.root(operand)

    def root(self, value: Value) -> Value:
        maker = self.sources[value][0]
        return self.overwritten.get(maker, maker)

    def join(self, low: Value, high: Value) -> None:
        pair = (self.root(low), self.root(high))
        self.partners.update(dict.fromkeys(pair, pair))

    def adjacent(self, writer: MachineWriter, outside: list[Node], low: Value, high: Value) -> list[Value]:
        halves = [low, high]
        if low not in self.sources and high not in self.sources:
            if (low, high) not in self.invariant:
                inside, writer.nodes = writer.nodes, outside
                self.invariant[low, high] = [writer.move(half) for half in halves]
                writer.nodes = inside
            return self.invariant[low, high]
        if low in self.sources and high in self.sources and self.sources[low][1] == self.sources[high][1]:
            pair = (self.root(low), self.root(high))
            if pair[0] is not pair[1] and all(self.partners.get(half, pair) == pair for half in pair):
                self.join(low, high)
                return halves
        free = [
            self.sources.get(half) == (half, 0) and self.root(half) not in self.partners for half in halves
        ]
        if not any(free) and low.file == "V" and not low.qfloat:
            halves = [*map(self.fresh, writer.instruction("V6_vcombine", high, low))]
        else:
            kept = free.index(True) if any(free) else None
            halves = [
                half if side == kept else self.fresh(writer.move(half)) for side, half in enumerate(halves)
            ]
        self.join(*halves)
        return halves
