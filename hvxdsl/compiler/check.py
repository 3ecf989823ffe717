"""Replaying schedules against what the operations read and write.

It uses none of the schedulers' edges, live ranges or alias tests.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from itertools import permutations

from hvxdsl.compiler.ir.linear import Linear, Value
from hvxdsl.compiler.ir.nodes import (
    CALLS,
    Access,
    Buffer,
    Loop,
    Node,
    Op,
    defined_in,
    free_values,
    layout,
    operations,
)
from hvxdsl.compiler.registers.liveness import packets_and_loops
from hvxdsl.compiler.witness import can_meet
from hvxdsl.errors import HvxError
from hvxdsl.isa import Form


class ScheduleError(HvxError):
    """The compiler produced wrong code, and caught itself."""

    def __init__(self, node: Node, problem: str) -> None:
        hint = "This is a bug in hvxdsl; please report it. Building with opt=0 may avoid it."
        super().__init__(f"the schedule is wrong: {problem}", location=node.location, hint=hint)


def _forwards(maker: Op, reader: Op, value: Value) -> bool:
    """Whether a value can pass between two operations of one packet."""
    if maker.fused is not None and maker.fused.loads and value.file == "V":
        return True
    return reader.fused is not None and reader.fused.stores and value is reader.args[-1]


def check_overlap(loop: Loop, interval: int) -> None:
    """Check a modulo schedule, in which iteration n runs each operation at its cycle plus n intervals."""
    ops = operations(loop.body)
    makers = {value: op for op in ops for value in op.results}
    previous = {each.param: each.next for each in loop.carried}
    for op in ops:
        for used in op.uses():
            value, made = used, 0
            while value in previous:
                source = previous[value]
                assert isinstance(source, Value)
                value, made = source, made - interval
            if (maker := makers.get(value)) is not None:
                made += maker.cycle
                if made > op.cycle or (
                    made == op.cycle and not (used is value and _forwards(maker, op, value))
                ):
                    raise ScheduleError(op, f"{op.name} runs before {maker.name} has made its operand")
    varying = defined_in(loop)
    touches = [(at, op, op.access) for at, op in enumerate(ops) if op.access and op.access.buffer.writable]
    for (first_at, first, earlier), (second_at, second, later) in permutations(touches, 2):
        if earlier.buffer is later.buffer and (earlier.is_store or later.is_store):
            overtaken = min((first.cycle - second.cycle) // interval, loop.counter.high)
            for distance in range(0 if first_at < second_at else 1, overtaken + 1):
                if can_meet(*_iterations_apart(earlier, later, distance, loop.counter, varying)):
                    raise ScheduleError(
                        second, f"{second.name} overtakes {first.name}, {distance} iterations before it"
                    )


def _iterations_apart(
    earlier: Access, later: Access, distance: int, counter: Value, varying: set[Value]
) -> tuple[Access, Access]:
    if not distance or earlier.address is None or later.address is None:
        return earlier, later
    count = Linear.of(Value("R", 0, counter.high - distance))
    unknown = {value: value.twin() for value in later.address.terms if value in varying}
    return (
        replace(earlier, address=earlier.address.substitute({counter: count})),
        replace(later, address=later.address.substitute({**unknown, counter: count + distance})),
    )


def check_memory_order(nodes: list[Node], sequence: Mapping[Op, int]) -> None:
    """Check that accesses which may meet are in different packets, and in the order of `sequence`."""
    done: dict[Buffer, list[tuple[int, Op, Access]]] = defaultdict(list)
    for step in packets_and_loops(nodes):
        if isinstance(step, Loop):
            # `check_overlap` has seen a kernel's accesses, while more was known of their addresses.
            check_memory_order([] if step.scheduled else step.body, sequence)
            continue
        # Taken last to first, the packet's own accesses all look overtaken.
        for op in sorted(step, key=sequence.__getitem__, reverse=True):
            if (access := op.access) is not None and access.buffer.writable:
                earlier = done[access.buffer]
                at = bisect_left(earlier, sequence[op], key=lambda entry: entry[0])
                for _, other, touched in earlier[at:]:
                    if (access.is_store or touched.is_store) and can_meet(access, touched):
                        raise ScheduleError(other, f"{other.name} overtakes {op.name}")
                earlier.insert(at, (sequence[op], op, access))


def check_registers(nodes: list[Node], registers: Mapping[Value, int]) -> None:
    """Run the packets on symbolic registers, and check that every operation finds its operands."""
    _Replay(registers).region(nodes)


class _Replay:
    def __init__(self, registers: Mapping[Value, int]) -> None:
        self.registers = registers
        self.contents: dict[tuple[str, int], Value] = {}

    def place(self, value: Value) -> tuple[str, int]:
        return value.file, self.registers[value]

    def expect(self, node: Node, values: list[Value]) -> None:
        if any(self.contents.get(self.place(value)) is not value for value in values):
            raise ScheduleError(node, "an operand is not in its register when it is read")

    def region(self, nodes: list[Node]) -> None:
        for step in packets_and_loops(nodes):
            if isinstance(step, Loop):
                self.loop(step)
            else:
                self.packet(step)

    def packet(self, ops: list[Op]) -> None:
        makers = {value: op for op in ops for value in op.results}
        written = {self.place(value): value for value in makers}
        if len(written) < len(makers):
            raise ScheduleError(ops[0], "a packet writes one register twice")
        fresh = [op.results[0] for op in ops if op.fused is not None and op.fused.loads]
        self.contents.update((self.place(value), value) for value in fresh)
        for op in ops:
            if op.fused is not None and op.fused.stores and op.args[-1] not in makers:
                raise ScheduleError(op, "a .new store is apart from its producer")
            self.expect(
                op,
                [each for each in op.uses() if each not in makers or not _forwards(makers[each], op, each)],
            )
            if isinstance(op.code, Form):
                self.shape(op)
        self.contents.update(written)
        for op in ops:
            if op.fused is not None and op.fused.is_tmp:
                del self.contents[self.place(op.results[0])]
            if op.code in CALLS:
                self.contents.clear()

    def shape(self, op: Op) -> None:
        shape, number = layout(op.form), self.registers
        pairs = [(op.value(low), op.value(low + 1)) for low in shape.arg_pairs]
        pairs += [(op.results[low], op.results[low + 1]) for low in shape.result_pairs]
        if any(number[low] % 2 or number[high] != number[low] + 1 for low, high in pairs):
            raise ScheduleError(op, f"{op.name} is given registers that are no pair")
        if any(number[op.value(position)] != number[op.results[result]] for position, result in shape.ties):
            raise ScheduleError(op, f"{op.name} does not accumulate in its operand's register")

    def loop(self, loop: Loop) -> None:
        self.expect(loop, loop.entry_uses())
        for each in loop.carried:
            values = [
                value for value in (each.init, each.param, each.next, each.result) if isinstance(value, Value)
            ]
            if len(set(map(self.place, values))) > 1:
                raise ScheduleError(loop, "a carried value changes register")
        if len({self.place(each.param) for each in loop.carried}) < len(loop.carried):
            raise ScheduleError(loop, "two carried values share a register")
        self.contents.update((self.place(each.param), each.param) for each in loop.carried)
        before = dict(self.contents)
        self.region(loop.body)
        self.expect(loop, loop.exit_uses() + free_values(loop))
        # The body may have run any number of times, so only what it left alone is known.
        self.contents = {place: value for place, value in self.contents.items() if before.get(place) is value}
        self.contents.update((self.place(each.result), each.result) for each in loop.carried)
