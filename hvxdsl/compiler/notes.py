"""Telling a kernel's author which loops miss their resource bound, and why."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from hvxdsl.compiler.ir.linear import Value
from hvxdsl.compiler.ir.nodes import BARRIERS, Kind, Loop, Node, Op, Pseudo, layout, loops, operations
from hvxdsl.compiler.packets.dependences import cycles_per_packet
from hvxdsl.compiler.packets.resources import ideal_packets
from hvxdsl.compiler.registers.liveness import packets_and_loops

_TOLERANCE, _FEWEST_TRIPS = 1.15, 4


class Outcome(NamedTuple):
    """What the pipeliner made of a loop."""

    cause: str  # Of any miss while it runs.
    ramp: float = 0  # The packets that filling and draining the pipeline add.


def missed_bounds(
    lowered: list[Node], final: list[Node], outcomes: Mapping[object, Outcome], arch: int
) -> Iterator[str]:
    """`outcomes` is by the loops' origins."""
    repeating = [loop for loop in loops(final) if loop.kind is Kind.LOOP and not loop.cold]
    nested = {inner for loop in loops(lowered) if loop.kind is Kind.LOOP for inner in loops(loop.body)}
    for loop in filter(_is_hot, loops(lowered)):
        ops = [op for op in operations(loop.body) if op.code is not Pseudo.AGAIN]
        trips = loop.counter.high + 1
        copies = [each for each in repeating if each.origin == loop.origin]
        pace = cycles_per_packet(ops)
        bound = max(ideal_packets(ops, arch), 1) * pace
        steady = min((_cycles(each) * loop.iterations / each.iterations for each in copies), default=bound)
        unplanned = "it is too long to overlap its iterations" if loop.is_innermost else "it branches"
        cause, ramp = outcomes.get(loop.origin, Outcome(unplanned))
        # A loop that runs once is seldom worth a word about its ends.
        cycles = steady + pace * ramp / trips * (loop in nested)
        if cycles > _TOLERANCE * bound:
            cause = (
                cause if steady > _TOLERANCE * bound else f"{trips} trips do not repay filling its pipeline"
            )
            figures = f"about {cycles:.0f} cycles a trip, not {bound:.0f}"
            yield f"{loop.location}: this loop takes {figures}: {cause}"


def _is_hot(loop: Loop) -> bool:
    is_inner = all(each.kind is Kind.BRANCH for each in loops(loop.body))
    is_plain = not any(op.code in BARRIERS - {Pseudo.AGAIN} for op in operations(loop.body))
    return (
        is_inner
        and is_plain
        and loop.kind is Kind.LOOP
        and not loop.cold
        and loop.counter.high + 1 >= _FEWEST_TRIPS
    )


def _packets(nodes: list[Node]) -> Iterator[list[Op]]:
    for step in packets_and_loops(nodes):
        if isinstance(step, Loop):
            yield []  # The jump past it.
            yield from _packets(step.body)
        else:
            yield step


def _cycles(loop: Loop) -> int:
    """Of one trip that follows another, with its stalls, and with every branch taken."""
    packets = list(_packets(loop.body))
    written: dict[Value, int] = {}
    starts, now = [], 0
    for _ in range(2):
        starts.append(now)
        for packet in packets:
            made = {value for op in packet for value in op.results}
            for op in packet:
                for argument, operand in zip(op.args, layout(op.form).args, strict=True):
                    if isinstance(argument, Value) and argument not in made:
                        now = max(now, written.get(argument, 0) - operand.read_stage)
            for op in packet:
                for value, operand in zip(op.results, layout(op.form).results, strict=True):
                    written[value] = now + operand.write_stage
            now += cycles_per_packet(packet)
        params = {each.next: each.param for each in loop.carried}
        written = {params[value]: time for value, time in written.items() if value in params}
    return now - starts[-1]
