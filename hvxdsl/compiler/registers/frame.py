"""The stack frame. Vectors lie above the aligned stack pointer, and scalars below the frame pointer."""

from __future__ import annotations

from collections.abc import Sequence

from hvxdsl.compiler.ir.linear import Linear, Value
from hvxdsl.compiler.ir.machine import MachineWriter
from hvxdsl.compiler.ir.nodes import (
    FRAME,
    STACK,
    VECTOR_BYTES,
    Access,
    Argument,
    Buffer,
    Loop,
    Node,
    Op,
    Pseudo,
    Slot,
    operations,
)
from hvxdsl.compiler.ir.registers import SAVE_AREA_BYTES
from hvxdsl.compiler.passes.addressing import address_with, offset_range
from hvxdsl.compiler.registers.liveness import Liveness, Timeline

# A FastRPC thread has 16 KiB, of which the framework uses some.
MOST_FRAME_BYTES = 12 * 1024
_REACH = offset_range(VECTOR_BYTES)


class Frame:
    def __init__(self, nodes: list[Node]) -> None:
        self.vector_slots = 0
        counts = (op.args[1] for op in operations(nodes) if op.code is Pseudo.CALL)
        self.scalar_slots = max((each for each in counts if isinstance(each, int)), default=0)
        self.vectors = Buffer("vector spills", MOST_FRAME_BYTES, writable=True)
        self.scalars = Buffer("scalar spills", MOST_FRAME_BYTES, writable=True)

    @property
    def size(self) -> int:
        """With room to align the vectors."""
        vectors = self.vector_slots and (self.vector_slots + 1) * VECTOR_BYTES
        return SAVE_AREA_BYTES + -(-self.scalar_slots // 2) * 8 + vectors

    def reserve_staging(self, count: int) -> None:
        self.vector_slots = max(self.vector_slots, count)

    def stage(self, writer: MachineWriter, loop: Loop, invariants: Sequence[Value], *, once: bool) -> None:
        """Store the vectors before the loop, and reload them at each use or `once`. Loops share slots."""
        offsets = {value: index * VECTOR_BYTES for index, value in enumerate(invariants)}
        bases: dict[int, Argument] = {}
        for value, offset in offsets.items():
            self._touch_vector(writer, Op(Pseudo.STORE, (), (value,), loop.location), offset, bases)
        outside, writer.nodes = writer.nodes, []
        reloaded: dict[Argument, Value] = {}
        for op in operations(loop.body):
            reloaded = reloaded if once else {}
            for value in op.uses():
                if value in offsets and value not in reloaded:
                    reloaded[value] = value.twin()
                    load = Op(Pseudo.LOAD, (reloaded[value],), (), op.location)
                    self._touch_vector(writer, load, offsets[value], bases)
            op.args = tuple(reloaded.get(each, each) for each in op.args)
            writer.add(op)
        loop.body, writer.nodes = writer.nodes, outside

    def _touch_vector(self, writer: MachineWriter, op: Op, offset: int, bases: dict[int, Argument]) -> None:
        span = _REACH.stop - _REACH.start
        middle = (offset - _REACH.start) // span * span
        if middle not in bases:
            bases[middle] = writer.apply("A2_addi", STACK, middle) if middle else STACK
        op.access = Access(self.vectors, Linear(offset), VECTOR_BYTES, not op.results)
        address_with(op, bases[middle], offset - middle)
        writer.add(op)

    def place_spills(self, nodes: list[Node], file: str) -> None:
        """Turn one register file's spills into instructions. Slots never live together overlap."""
        spills = [op for op in operations(nodes) if op.code in (Pseudo.SPILL, Pseudo.RELOAD)]
        spills = [op for op in spills if (op.results or op.uses())[0].file == file]
        if not spills:
            return
        liveness = Liveness(nodes, scheduled=False)
        first = self.vector_slots if file == "V" else self.scalar_slots
        numbers: dict[Argument, int] = {}
        timelines: list[Timeline[None]] = []
        for slot in dict.fromkeys(op.args[-1] for op in spills):
            assert isinstance(slot, Slot)
            extent = (liveness.starts[slot], liveness.ends[slot])
            number = next((at for at, each in enumerate(timelines) if each.is_free([extent])), len(timelines))
            timelines += [Timeline()] * (number == len(timelines))
            timelines[number].add(*extent, None)
            numbers[slot] = first + number
        if file == "V":
            self.vector_slots += len(timelines)
        else:
            self.scalar_slots += len(timelines)
        self._rewrite(nodes, file, numbers)

    def _rewrite(self, nodes: list[Node], file: str, numbers: dict[Argument, int]) -> None:
        writer = MachineWriter()
        for node in nodes:
            if isinstance(node, Loop):
                self._rewrite(node.body, file, numbers)
            elif node.code in (Pseudo.SPILL, Pseudo.RELOAD) and node.args[-1] in numbers:
                number, node.args, writer.location = numbers[node.args[-1]], node.args[:-1], node.location
                if file == "V":
                    self._touch_vector(writer, node, number * VECTOR_BYTES, {})
                    continue
                node.access = Access(self.scalars, Linear(4 * number), 4, not node.results)
                address_with(node, FRAME, -SAVE_AREA_BYTES - 4 * (number + 1))
            writer.nodes.append(node)
        nodes[:] = writer.nodes
