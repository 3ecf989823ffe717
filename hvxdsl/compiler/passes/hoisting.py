"""A writer that merges equal operations and places each as far out of the loops as it may go."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from hvxdsl.compiler.ir.linear import Value
from hvxdsl.compiler.ir.machine import MachineWriter
from hvxdsl.compiler.ir.nodes import CALLS, Access, Buffer, Kind, Loop, Node, Op, operations

# A constant is cheap to make again, so it leaves only this many loops and spares the outer ones a register.
_CONSTANT_HOISTS = 2


@dataclass
class _Level:
    nodes: list[Node]
    loop: Loop | None = None
    stored: frozenset[Buffer] | None = frozenset()  # What its loop may write; None for anything.
    known: dict[Hashable, tuple[Value, ...]] = field(default_factory=dict)


class HoistingWriter(MachineWriter):
    def __init__(self, optimise: bool) -> None:
        super().__init__()
        self.optimise = optimise
        self.levels = [_Level(self.nodes)]
        self.depths: dict[Value, int] = {}
        self.constants: set[Value] = set()
        self.versions: dict[Buffer | None, int] = {}  # Counts the stores to each buffer; None, to any.

    @property
    def depth(self) -> int:
        return len(self.levels) - 1

    def depth_of(self, value: Value) -> int:
        return self.depths.get(value, self.depth)

    def note_stores(self, buffers: frozenset[Buffer] | None) -> None:
        for buffer in [None] if buffers is None else buffers:
            self.versions[buffer] = self.versions.get(buffer, 0) + 1

    @contextmanager
    def entering(self, loop: Loop, source: Loop) -> Iterator[None]:
        """Write the body of `loop`, which is a copy of `source`."""
        ops = operations(source.body)
        stored: frozenset[Buffer] | None = None
        if not any(op.code in CALLS for op in ops):
            stored = frozenset(op.access.buffer for op in ops if op.access and op.access.is_store)
        self.note_stores(stored)
        self.levels.append(_Level(loop.body, loop, stored))
        self.depths[loop.counter] = self.depth
        with self.inside(loop):
            yield
        self.levels.pop()
        self.depths.update((each.result, self.depth) for each in loop.carried)
        known = self.levels[-1].known
        for key in [key for key, values in known.items() if values[0] in self.constants]:
            del known[key]

    def place(self, op: Op) -> tuple[Value, ...]:
        depth = self.depth
        if op.has_effect or not self.optimise:
            if op.code in CALLS or (op.access is not None and op.access.is_store):
                self.note_stores(frozenset([op.access.buffer]) if op.access else None)
        else:
            key = self.key(op)
            for level in self.levels:
                if key in level.known:
                    return level.known[key]
            depth = self.outermost_depth(op)
            self.levels[depth].known[key] = op.results
        self.levels[depth].nodes.append(op)
        self.depths.update(dict.fromkeys(op.results, depth))
        return op.results

    def key(self, op: Op) -> Hashable:
        if op.access is None:
            return op.code, op.args, op.results[0].qfloat
        version = op.access.buffer.writable and (self.versions.get(op.access.buffer), self.versions.get(None))
        return op.code, op.args, op.access, version

    def outermost_depth(self, op: Op) -> int:
        uses = op.uses()
        depth = max((self.depth_of(value) for value in uses if value not in self.constants), default=0)
        repeating = [
            at for at, level in enumerate(self.levels) if level.loop and level.loop.kind is Kind.LOOP
        ]
        if op.access is not None:
            depth = max(depth, self.safe_depth(op.access))
        elif self.constants.issuperset(uses):
            self.constants.update(op.results)
            depth = repeating[-_CONSTANT_HOISTS] - 1 if len(repeating) >= _CONSTANT_HOISTS else 0
        depth = max([depth, *map(self.depth_of, uses)])
        # Leaving a branch pays only on the way out of a loop.
        return next((at - 1 for at in repeating if at > depth), self.depth)

    def safe_depth(self, access: Access) -> int:
        """How far out a load may go: past no store to its buffer, nor a test that keeps it in bounds."""
        in_bounds = access.is_in_bounds
        for depth in range(self.depth, 0, -1):
            level = self.levels[depth]
            assert level.loop is not None
            if access.buffer.writable and (level.stored is None or access.buffer in level.stored):
                return depth
            if not in_bounds and (level.loop.condition is not None or level.loop.trips.bounds[0] < 1):
                return depth
        return 0
