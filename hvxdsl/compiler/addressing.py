"""Instructions for loads and stores, and the pointers that step through innermost loops."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

from hvxdsl.compiler.ir import VECTOR_BYTES, Argument, Carried, Loop, Op, form_named
from hvxdsl.compiler.linear import Linear, Value
from hvxdsl.compiler.machine import MachineWriter

_SCALAR_SUFFIX = {1: "b", 2: "h", 4: "i"}


def offset_range(size: int) -> range:
    """The offsets that an instruction can add to its base register, in bytes."""
    reach = 8 if size == VECTOR_BYTES else 1024
    return range(-reach * size, reach * size, size)


def _step_range(size: int) -> range:
    reach = 4 if size == VECTOR_BYTES else 8
    return range(-reach * size, reach * size, size)


def address_with(op: Op, base: Argument, offset: int, stepped: Value | None = None) -> None:
    """Turn a LOAD or STORE into its instruction. With `stepped`, the offset is a post-increment."""
    access = op.access
    assert access is not None
    if access.size == VECTOR_BYTES:
        offset //= VECTOR_BYTES
        stem = f"V6_v{'S' if access.is_store else 'L'}32{'' if access.aligned else 'U'}b"
        name = stem + ("_qpred" if len(op.args) == 2 else "") + ("_pi" if stepped else "_ai")
    else:
        unsigned = "" if access.is_store or access.signed or access.size == 4 else "u"
        stem = "S2_storer" if access.is_store else "L2_loadr"
        name = f"{stem}{unsigned}{_SCALAR_SUFFIX[access.size]}_{'pi' if stepped else 'io'}"
    op.code = form_named(name)
    op.args = (*op.args[1:], base, offset, *op.args[:1])
    op.results += (stepped,) if stepped else ()


@dataclass(frozen=True)
class Streamed:
    """A load or store at `start + stride * counter`, where `start` does not change in the loop."""

    op: Op
    start: Linear
    stride: int


def step_pointers(writer: MachineWriter, loop: Loop, accesses: list[Streamed]) -> None:
    """Give each group of nearby accesses one pointer. The writer is at the end of the loop's body."""
    groups: dict[object, list[Streamed]] = defaultdict(list)
    for each in accesses:
        assert each.op.access is not None
        size = each.op.access.size
        # Stores get their own pointer, as they come stages after the loads.
        key = (each.start - each.start.constant // size * size, each.stride, size, each.op.access.is_store)
        groups[key].append(each)
    for group in groups.values():
        assert group[0].op.access is not None
        size = group[0].op.access.size
        reach = offset_range(size)
        while group:
            # Within half the reach, any member can be the one that steps the pointer.
            span = reach.stop if group[0].stride in _step_range(size) else reach.stop - reach.start
            limit = min(each.start.constant for each in group) + span
            _step_pointer(writer, loop, [each for each in group if each.start.constant < limit], size)
            group = [each for each in group if each.start.constant >= limit]


def _step_pointer(writer: MachineWriter, loop: Loop, group: list[Streamed], size: int) -> None:
    stride = group[0].stride
    offsets = [each.start.constant for each in group]
    steps = [after - before for before, after in pairwise([*offsets, offsets[0] + stride])]
    pointer = param = Value("R")
    if stride in _step_range(size) and all(offset - offsets[-1] in offset_range(size) for offset in offsets):
        origin = offsets[-1]
        for each, offset in zip(group[:-1], offsets, strict=False):
            address_with(each.op, param, offset - origin)
        pointer = Value("R")
        address_with(group[-1].op, param, stride, pointer)
    elif size == VECTOR_BYTES and all(step in _step_range(size) for step in steps):
        origin = offsets[0]
        for each, step in zip(group, steps, strict=True):
            before, pointer = pointer, Value("R")
            address_with(each.op, before, step, pointer)
    else:
        origin = max(min(offsets), max(offsets) - offset_range(size)[-1])
        for each, offset in zip(group, offsets, strict=True):
            address_with(each.op, param, offset - origin)
        if form_named("A2_addi").operands[-1].holds(stride):
            pointer = writer.apply("A2_addi", param, stride)
        else:
            pointer = writer.apply("A2_add", param, Linear(stride))
    start = writer.in_register(group[0].start + (origin - offsets[0]))
    loop.carried.append(Carried(start, param, pointer, Value("R")))
