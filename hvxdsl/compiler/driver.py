"""The passes, in order."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import chain

from hvxdsl.compiler.check import check_memory_order, check_registers
from hvxdsl.compiler.dump import Pass, dump
from hvxdsl.compiler.emit import Allocated, emit_procedures
from hvxdsl.compiler.ir.canonical import Canonical
from hvxdsl.compiler.ir.nodes import Buffer, Home, Node, Procedure, Routine, operations
from hvxdsl.compiler.ir.registers import Limits
from hvxdsl.compiler.notes import missed_bounds
from hvxdsl.compiler.passes.cleanup import remove_dead_code, sink_sources
from hvxdsl.compiler.passes.control import add_loop_control
from hvxdsl.compiler.passes.floats import place_conversions
from hvxdsl.compiler.passes.lower import lower
from hvxdsl.compiler.passes.nests import collapse, worth_collapsing
from hvxdsl.compiler.passes.peel import peel_loops
from hvxdsl.compiler.passes.predicate import predicate_branches
from hvxdsl.compiler.passes.streams import find_streams
from hvxdsl.compiler.passes.threads import outline_threads
from hvxdsl.compiler.pipeline.loops import pipeline_loops
from hvxdsl.compiler.registers.allocate import AllocationError, allocate
from hvxdsl.compiler.registers.coalesce import coalesce
from hvxdsl.compiler.registers.frame import MOST_FRAME_BYTES, Frame
from hvxdsl.compiler.registers.relief import Relief
from hvxdsl.compiler.registers.schedule import schedule_blocks, schedule_sequentially
from hvxdsl.compiler.registers.spill import spill
from hvxdsl.errors import HvxError
from hvxdsl.skel import Options, context
from hvxdsl.skel.routines import Code, Draft

# A predicate is spilled through a vector or a scalar, and a vector through a scalar address.
_SPILL_ORDER = {"Q": "vector predicate", "P": "predicate", "V": "vector", "R": "scalar"}
_LINK_BYTES = 8  # The saved frame pointer and return address.


def compile_routine(routine: Routine, form: Canonical, options: Options) -> Code:
    procedures, mailbox = _split_procedures(routine, options)
    homes = {**routine.homes, mailbox: Home(context.MAILBOX, in_context=True)}
    allocated, notes = zip(*(compile_procedure(each, homes, options) for each in procedures), strict=True)
    draft = Draft(options.target)
    emit_procedures(allocated, draft, form.callees, is_kernel=routine.is_kernel, pack=options.opt > 0)
    places = {str(place): number for place, number in form.places.items()}
    parts = (note.partition(": ") for note in dict.fromkeys(chain(*notes)))
    own, *regions = (each.frame.size + _LINK_BYTES for each in allocated)
    return draft.finish(
        form.places,
        [
            (places[place], text) if place in places else (None, place + colon + text)
            for place, colon, text in parts
        ],
        stack_bytes=own + max(regions, default=0),
        mailbox_bytes=mailbox.size,
    )


def _split_procedures(routine: Routine, options: Options) -> tuple[list[Procedure], Buffer]:
    """The passes that settle what is computed."""
    dump(Pass.TRACE, routine.body)
    nodes = peel_loops(routine.body, split=options.opt > 0)
    remove_dead_code(nodes)
    if options.opt > 1:
        predicate_branches(nodes)
    dump(Pass.PEEL, nodes)
    nodes = place_conversions(nodes)
    remove_dead_code(nodes)
    dump(Pass.FLOATS, nodes)
    procedures, mailbox = outline_threads(nodes, routine.threads)
    for procedure in procedures:
        nests = worth_collapsing(procedure.body) if options.opt > 1 else []
        if options.opt > 0:
            find_streams(procedure.body, routine, nests)
        for outer in nests:
            collapse(outer)
        dump(Pass.THREADS, procedure.body)
    return procedures, mailbox


def compile_procedure(
    procedure: Procedure, homes: Mapping[Buffer, Home], options: Options
) -> tuple[Allocated, list[str]]:
    """The scheduled, allocated and checked procedure, and what its author should know."""
    lowered = lower(procedure.body, homes, optimise=options.opt > 0)
    remove_dead_code(lowered)
    dump(Pass.LOWER, lowered)
    relief = Relief(lowered)
    while True:
        try:
            return _attempt(procedure, lowered, relief.limits, options)
        except AllocationError as error:
            relief.give_way(error.failures)


def _attempt(
    procedure: Procedure, lowered: list[Node], limits: Limits, options: Options
) -> tuple[Allocated, list[str]]:
    """The passes that depend on how many registers each region may use. They leave `lowered` as it is."""
    arch, frame = options.target.arch, Frame(lowered)
    nodes, notes, outcomes = pipeline_loops(lowered, limits, frame, arch, enabled=options.opt > 1)
    dump(Pass.PIPELINE, nodes)
    add_loop_control(nodes)
    remove_dead_code(nodes)
    sink_sources(nodes)
    dump(Pass.CONTROL, nodes)
    notes += _spill_every_file(nodes, limits, frame)
    dump(Pass.SPILL, nodes)
    webs = coalesce(nodes)
    dump(Pass.COALESCE, nodes)
    sequence = {op: index for index, op in enumerate(operations(nodes))}
    if options.opt > 0:
        schedule_blocks(nodes, webs, limits, arch)
    else:
        schedule_sequentially(nodes)
    dump(Pass.SCHEDULE, nodes)
    registers = allocate(nodes, webs)
    dump(Pass.ALLOCATE, nodes, registers)
    check_memory_order(nodes, sequence)
    check_registers(nodes, registers)
    if options.opt > 1:
        notes += missed_bounds(lowered, nodes, outcomes, arch)
    return Allocated(procedure, nodes, registers, frame), notes


def _spill_every_file(nodes: list[Node], limits: Limits, frame: Frame) -> list[str]:
    notes = []
    for file, noun in _SPILL_ORDER.items():
        spilled = spill(nodes, file, limits)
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
    return notes
