"""Instructions for loads and stores, and the pointers that step through innermost loops."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass

from hvxdsl.compiler.ir.linear import Linear, Value
from hvxdsl.compiler.ir.machine import MachineWriter
from hvxdsl.compiler.ir.nodes import VECTOR_BYTES, Argument, Carried, Loop, Node, Op, form_named
from hvxdsl.compiler.ir.registers import REGISTERS

_SCALAR_SUFFIX = {1: "b", 2: "h", 4: "i"}


def offset_range(size: int) -> range:
    """The offsets that an instruction can add to its base register, in bytes."""
    reach = 8 if size == VECTOR_BYTES else 1024
    return range(-reach * size, reach * size, size)


def _step_range(size: int) -> range:
    reach = 4 if size == VECTOR_BYTES else 8
    return range(-reach * size, reach * size, size)


def address_with(op: Op, base: Argument, offset: int | Value, stepped: Value | None = None) -> None:
    """Turn a LOAD or STORE into its instruction. With `stepped`, the offset is a post-increment."""
    access = op.access
    assert access is not None
    if access.size == VECTOR_BYTES:
        offset = offset // VECTOR_BYTES if isinstance(offset, int) else offset
        stem = f"V6_v{'S' if access.is_store else 'L'}32{'' if access.aligned else 'U'}b"
        name = (
            stem
            + ("_qpred" if len(op.args) == 2 else "")
            + ("_ppu" if isinstance(offset, Value) else "_pi" if stepped else "_ai")
        )
    else:
        unsigned = "" if access.is_store or access.signed or access.size == 4 else "u"
        stem = "S2_storer" if access.is_store else "L2_loadr"
        name = f"{stem}{unsigned}{_SCALAR_SUFFIX[access.size]}_"
        name += "pr" if isinstance(offset, Value) else "pi" if stepped else "io"
    op.code = form_named(name)
    op.args = (*op.args[1:], base, offset, *op.args[:1])
    op.results += (stepped,) if stepped else ()


@dataclass(frozen=True)
class Streamed:
    """A load or store at `start + stride * counter`, where `start` does not change in the loop."""

    op: Op
    start: Linear
    stride: int


def step_pointers(writer: MachineWriter, before: list[Node], loop: Loop, accesses: list[Streamed]) -> None:
    """Give each group of nearby accesses one pointer.

    The writer is at the end of the loop's body, and the loop will follow `before`.
    """
    groups: dict[tuple[Linear, int, int, bool], list[Streamed]] = defaultdict(list)
    for each in accesses:
        assert each.op.access is not None
        size = each.op.access.size
        # Stores get their own pointer, as they come stages after the loads.
        groups[
            each.start - each.start.constant // size * size, each.stride, size, each.op.access.is_store
        ].append(each)
    long_strides = Counter(stride for _, stride, size, _ in groups if stride not in _step_range(size))
    modifiers: dict[int, Value] = {}
    for stride, _ in long_strides.most_common(len(REGISTERS["M"])):
        # There are only two, so each loop sets its own.
        modifiers[stride], constant = Value("M"), Value("R")
        before.append(Op(form_named("A2_tfrsi"), (constant,), (stride,), loop.location))
        before.append(Op(form_named("A2_tfrrcr"), (modifiers[stride],), (constant,), loop.location))
    for (_, stride, size, _), group in groups.items():
        step = stride if stride in _step_range(size) else modifiers.get(stride)
        reach = offset_range(size)
        while group:
            # Within half the reach, any member can be the one that steps the pointer.
            limit = min(each.start.constant for each in group) + reach.stop - (0 if step else reach.start)
            _step_pointer(writer, loop, [each for each in group if each.start.constant < limit], size, step)
            group = [each for each in group if each.start.constant >= limit]


def _step_pointer(
    writer: MachineWriter, loop: Loop, group: list[Streamed], size: int, step: int | Value | None
) -> None:
    stride = group[0].stride
    offsets = [each.start.constant for each in group]
    param, pointer = Value("R"), Value("R")
    origin = offsets[-1] if step else max(min(offsets), max(offsets) - offset_range(size)[-1])
    for each, offset in zip(group, offsets, strict=True):
        if step and each is group[-1]:
            address_with(each.op, param, step, pointer)
        else:
            address_with(each.op, param, offset - origin)
    if not step and form_named("A2_addi").operands[-1].holds(stride):
        pointer = writer.apply("A2_addi", param, stride)
    elif not step:
        pointer = writer.apply("A2_add", param, Linear(stride))
    start = writer.in_register(group[0].start + (origin - offsets[0]))
    loop.carried.append(Carried(start, param, pointer, Value("R")))
