"""The passes, in order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from hvxdsl.compiler.check import check_memory_order, check_registers
from hvxdsl.compiler.emit import Allocated
from hvxdsl.compiler.ir.linear import Value
from hvxdsl.compiler.ir.machine import MachineWriter
from hvxdsl.compiler.ir.nodes import Buffer, Loop, Node, Op, Procedure, layout, operations
from hvxdsl.compiler.ir.registers import Limits
from hvxdsl.compiler.passes.cleanup import remove_dead_code, sink_sources
from hvxdsl.compiler.passes.control import add_loop_control
from hvxdsl.compiler.passes.floats import place_conversions
from hvxdsl.compiler.passes.lower import lower
from hvxdsl.compiler.passes.peel import peel_loops
from hvxdsl.compiler.passes.threads import outline_threads
from hvxdsl.compiler.pipeline.loops import pipeline_loops
from hvxdsl.compiler.registers.allocate import Failure, allocate
from hvxdsl.compiler.registers.coalesce import coalesce
from hvxdsl.compiler.registers.frame import MOST_FRAME_BYTES, Frame
from hvxdsl.compiler.registers.schedule import schedule_blocks, schedule_sequentially
from hvxdsl.compiler.registers.spill import spill
from hvxdsl.errors import HvxError, Location
from hvxdsl.isa import Form
from hvxdsl.skel import THREAD_AREA_BYTES, Options

# A predicate is spilled through a vector or a scalar, and a vector through a scalar address.
_SPILL_ORDER = {"Q": "vector predicate", "P": "predicate", "V": "vector", "R": "scalar"}


def split_procedures(
    nodes: list[Node], options: Options, reserve: Callable[[int], Buffer]
) -> list[Procedure]:
    """The passes that settle what is computed, and how much workspace that takes."""
    nodes = peel_loops(nodes, split=options.opt > 0)
    remove_dead_code(nodes)
    nodes = place_conversions(nodes)
    remove_dead_code(nodes)
    return outline_threads(nodes, options.threads, reserve, THREAD_AREA_BYTES * (options.threads - 1))


def compile_procedure(procedure: Procedure, options: Options) -> tuple[Allocated, list[str]]:
    """The scheduled, allocated and checked procedure, and what its author should know."""
    lowered = lower(procedure.body, optimise=options.opt > 0)
    remove_dead_code(lowered)
    limits = Limits()
    shared_low_registers = [0, 5]
    while True:
        result = _attempt(procedure, lowered, limits, options)
        if not isinstance(result, list):
            return result
        if shared_low_registers and any(failure.is_restricted for failure in result):
            keep = shared_low_registers.pop()
            for node in lowered:
                _copy_restricted_operands(node.body if isinstance(node, Loop) else [], keep, {})
            _copy_restricted_operands(lowered, 0, {}, nested=False)
            continue
        worst = {(failure.origin, failure.file): failure.pressure for failure in result}
        if not sum(limits.lower(origin, file, pressure) for (origin, file), pressure in worst.items()):
            raise HvxError(
                "no assignment of registers was found", hint="This is a bug in hvxdsl; please report it."
            )


def _attempt(
    procedure: Procedure, lowered: list[Node], limits: Limits, options: Options
) -> tuple[Allocated, list[str]] | list[Failure]:
    arch, frame = options.target.arch, Frame()
    nodes, notes = pipeline_loops(lowered, limits, frame, arch, enabled=options.opt > 1)
    add_loop_control(nodes)
    remove_dead_code(nodes)
    sink_sources(nodes)
    for file, noun in _SPILL_ORDER.items():
        spilled: Counter[Location | None] = spill(nodes, file, limits)
        frame.place_spills(nodes, file)
        notes += [
            f"{place}: short of registers, so it spills {count} {noun}{'s' * (count > 1)}"
            for place, count in spilled.items()
        ]
        if frame.size > MOST_FRAME_BYTES:
            raise HvxError(
                f"spilled values need {frame.size:,} bytes of stack, but may use {MOST_FRAME_BYTES:,}",
                location=next(iter(spilled), None),
                hint="Keep fewer vectors live at once, or hold them in k.scratch.",
            )
    webs = coalesce(nodes)
    sequence = {op: index for index, op in enumerate(operations(nodes))}
    if options.opt > 0:
        schedule_blocks(nodes, webs, limits, arch)
    else:
        schedule_sequentially(nodes)
    allocation = allocate(nodes, webs)
    if allocation.failures:
        return allocation.failures
    check_memory_order(nodes, sequence)
    check_registers(nodes, allocation.registers)
    return Allocated(procedure, nodes, allocation.registers, frame), notes


def _copy_restricted_operands(
    nodes: list[Node], keep: int, kept: dict[Value, None], nested: bool = True
) -> None:
    """Some operands must be in r0 to r7. Beyond the first few, each is copied there just before its use."""
    writer = MachineWriter()
    for node in nodes:
        if isinstance(node, Op) and isinstance(node.code, Form):
            writer.location = node.location
            for position in layout(node.code).restricted:
                value = node.value(position)
                if len(kept) < keep:
                    kept[value] = None
                if value not in kept:
                    node.args = (*node.args[:position], writer.move(value), *node.args[position + 1 :])
        elif isinstance(node, Loop) and nested:
            _copy_restricted_operands(node.body, keep, kept)
        writer.nodes.append(node)
    nodes[:] = writer.nodes
