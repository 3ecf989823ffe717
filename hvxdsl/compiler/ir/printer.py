"""The intermediate form as text. Values are numbered as they appear, so equal programs print alike.

%r3:[0, 99]     a scalar, with its range where it is defined; V, Q, P and M values are %v, %q, %p and %m
%v4:qf32        a vector that is qfloat
x[128*%r3, 128] the buffer, address and size of an access
{  }            operations that share a packet
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import count, groupby
from pathlib import PurePath

from hvxdsl.compiler.ir.linear import INT_MAX, INT_MIN, Linear, Value
from hvxdsl.compiler.ir.nodes import Access, Argument, Buffer, Fixed, Kind, Loop, Node, Op, Routine

_INDENT = "  "


def format_nodes(
    nodes: list[Node], *, scheduled: bool = False, registers: Mapping[Value, int] | None = None
) -> str:
    """With `scheduled`, every operation has its cycle. With `registers`, each value shows its own."""
    return "".join(f"{line}\n" for line in _Printer(scheduled, registers or {}).region(nodes, scheduled))


class _Printer:
    def __init__(self, scheduled: bool, registers: Mapping[Value, int]) -> None:
        self.scheduled, self.registers = scheduled, registers
        self.values: dict[Value, int] = defaultdict(count().__next__)
        self.others: dict[object, int] = defaultdict(count().__next__)

    def value(self, value: Value) -> str:
        file = value.file.lower()
        register = f"@{file}{self.registers[value]}" if value in self.registers else ""
        return f"%{file}{self.values[value]}{register}"

    def definition(self, value: Value) -> str:
        if value.qfloat:
            return f"{self.value(value)}:qf{8 * value.qfloat}"
        is_bounded = (value.low, value.high) != (INT_MIN, INT_MAX)
        return self.value(value) + f":[{value.low}, {value.high}]" * is_bounded

    def linear(self, expression: Linear) -> str:
        terms = [
            {1: "", -1: "-"}.get(factor, f"{factor}*") + self.value(value)
            for value, factor in expression.terms.items()
        ]
        if expression.constant or not terms:
            terms.append(str(expression.constant))
        return " + ".join(terms).replace("+ -", "- ")

    def argument(self, argument: Argument | None) -> str:
        match argument:
            case Value():
                return self.value(argument)
            case Linear():
                return self.linear(argument)
            case int():
                return f"#{argument}"
            case Fixed(number=int(number)):
                return f"r{number}"
            case Fixed() | None:
                return "undefined"
            case Buffer():
                return f"&{argument.name}"
            case Routine():
                return f"@{argument.name}"
            case str():
                return f"@{argument}"
        return f"{type(argument).__name__.lower()}{self.others[argument]}"

    def access(self, access: Access) -> str:
        address = "?" if access.address is None else self.linear(access.address)
        return f"{access.buffer.name}[{address}, {access.size}]" + " unaligned" * (not access.aligned)

    def op(self, op: Op) -> str:
        words = [", ".join(map(self.definition, op.results)), "="] if op.results else []
        words += [(op.fused or op.code).name, ", ".join(map(self.argument, op.args))]
        if op.lane_bytes:
            words.append(f"as f{8 * op.lane_bytes}")
        if op.access is not None:
            words.append(self.access(op.access))
        if op.guard is not None:
            words.append(f"where 0 <= {self.linear(op.guard.index)} + lane < {self.linear(op.guard.limit)}")
        return " ".join(filter(None, words))

    def header(self, loop: Loop) -> str:
        words = [loop.kind.name.lower()]
        if loop.kind is Kind.LOOP:
            words += [self.definition(loop.counter), "<", self.linear(loop.trips)]
        if loop.condition is not None:
            words += ["if", self.value(loop.condition)]
        traits = {
            "shared": loop.shared,
            "cold": loop.cold,
            "pipelined": loop.scheduled,
            f"{loop.iterations} iterations a trip": loop.iterations > 1,
            f"hardware loop {loop.level}": loop.level is not None,
        }
        if named := ", ".join(name for name, holds in traits.items() if holds):
            words.append(f"({named})")
        return " ".join(words) + _place(loop)

    def loop(self, loop: Loop) -> Iterator[str]:
        yield self.header(loop)
        for each in loop.carried:
            yield f"{_INDENT}{self.definition(each.param)} = carry {self.argument(each.init)}"
        yield from (_INDENT + line for line in self.region(loop.body, self.scheduled or loop.scheduled))
        for each in loop.carried:
            yield f"{_INDENT}next {self.value(each.param)} = {self.argument(each.next)}"
        if loop.again is not None:
            yield f"{_INDENT}again if {self.value(loop.again)}"
        results = ", ".join(self.definition(each.result) for each in loop.carried)
        yield f"end -> {results}" if results else "end"

    def region(self, nodes: list[Node], scheduled: bool) -> Iterator[str]:
        for _, group in groupby(
            nodes, lambda node: node.cycle if scheduled and isinstance(node, Op) else node
        ):
            for index, node in enumerate(members := list(group), 1):
                if isinstance(node, Loop):
                    yield from self.loop(node)
                elif scheduled:
                    opening, closing = "{ " if index == 1 else "  ", " }" * (index == len(members))
                    yield opening + self.op(node) + closing + _place(node)
                else:
                    yield self.op(node) + _place(node)


def _place(node: Node) -> str:
    return f"  // {PurePath(node.location.file).name}:{node.location.line}" if node.location else ""
