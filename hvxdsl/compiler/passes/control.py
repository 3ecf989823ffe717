"""Choosing what repeats each loop, and writing the tests and counters that this needs."""

from __future__ import annotations

from hvxdsl.compiler.ir.linear import Linear, Value
from hvxdsl.compiler.ir.machine import MachineWriter
from hvxdsl.compiler.ir.nodes import CALLS, Carried, Kind, Loop, Node, Op, form_named

_HARDWARE_LOOPS = 2


def add_loop_control(nodes: list[Node]) -> int:
    """Change the nodes in place, and return how many hardware loops they leave unusable around them."""
    writer = MachineWriter()
    height = 0
    for node in nodes:
        if isinstance(node, Loop):
            height = max(height, _control(writer, node))
        elif node.code in CALLS:
            height = _HARDWARE_LOOPS
        writer.nodes.append(node)
    nodes[:] = writer.nodes
    return height


def _control(writer: MachineWriter, loop: Loop) -> int:
    height = add_loop_control(loop.body)
    if loop.kind is not Kind.LOOP:
        return height
    writer.location = loop.location
    if (early_exit := loop.early_exit) is not None:
        loop.body.remove(early_exit)
    trips, loop.trips = loop.trips, Linear(1)
    is_short = trips.known is not None and form_named("J2_loop0i").operands[-1].holds(trips.known)
    is_hardware = height < _HARDWARE_LOOPS and early_exit is None
    is_short = is_short and trips.known != 0 and is_hardware
    count = None if is_short else writer.in_register(trips)
    if count is not None and trips.bounds[0] < 1:
        # A hardware loop runs once even when its count is zero.
        loop.condition = writer.apply("C2_cmpgti", count, 0)
    if trips.bounds[1] <= 1 or loop.counter.high == 0:
        loop.kind = Kind.BRANCH
        return height
    if is_hardware:
        loop.level, loop.trips = height, trips if count is None else Linear(0, {count: 1})
        return height + 1
    left, following, loop.again = Value("R"), Value("R"), Value("P")
    loop.body.append(Op(form_named("C2_cmpgti"), (loop.again,), (left, 1), loop.location))
    loop.body.append(Op(form_named("A2_addi"), (following,), (left, -1), loop.location))
    if early_exit is not None:
        tests, loop.again = (loop.again, early_exit.value(0)), Value("P")
        loop.body.append(Op(form_named("C2_and"), (loop.again,), tests, loop.location))
    loop.carried.append(Carried(count, left, following, Value("R")))
    return height
