"""The cold tier: one host function per instruction form, which finds its operands in a step record.

A record is the handler's address followed by one u32 per binding. Each handler ends by jumping to the
handler of the next record.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from hvxdsl.sim.engine import runtime, state
from hvxdsl.sim.engine.emitter import Action, Binding, Emitter
from hvxdsl.sim.host.linker import ENTRY, Effort, linker
from hvxdsl.sim.semantics import REGISTER_TYPES, Value
from hvxdsl.sim.semantics.values import S64, U32, select

# Gathers, scatters and histograms take long to compile, and gain nothing from being inlined.
_MOST_INLINED_LINES = 600


IeeeMode = bool | Literal["zeros"]


class Dialect(NamedTuple):
    """The settings of a machine that change what an instruction does."""

    ieee_fp: IeeeMode = False
    strict_alignment: bool = True


@dataclass(frozen=True, eq=False)
class Handler:
    action: Action
    address: int
    bindings: tuple[Binding, ...]
    # The operand values that the code was specialised for.
    constants: dict[str, int]
    record: struct.Struct
    uses_memory: bool
    branches: bool
    traps: bool
    meets: bool
    inlinable: bool


class _HandlerEmitter(Emitter):
    def __init__(self, strict: bool, operand_value: Callable[[str], int]) -> None:
        super().__init__(strict)
        self.bindings: dict[Binding, int] = {}
        self.constants: dict[str, int] = {}
        self._operand_value = operand_value

    def constant(self, operand: str) -> int:
        return self.constants.setdefault(operand, self._operand_value(operand))

    def argument(self, binding: Binding) -> Value:
        index = self.bindings.setdefault(binding, len(self.bindings))
        return self.fetch(self.pointer("%step", 8 + 4 * index), U32, 4)

    def get(self, binding: Binding) -> Value:
        return self.field(self.argument(binding), REGISTER_TYPES[binding.file])

    def put(self, binding: Binding, value: Value) -> None:
        self.set_field(self.argument(binding), value)

    def stop_unless(self, condition: Value, code: int, address: Value) -> None:
        onward, stop = self.ir.fresh(), self.ir.fresh()
        self.branch_likely(condition, onward, stop)
        self.start(stop)
        self.set_field(state.FAULT_ADDRESS, address)
        self.line(f"ret i32 {code:d}")
        self.start(onward)

    def stamp(self) -> Value:
        return self.field(state.FRONT, S64)

    def log_room(self, size: int) -> str:
        cursor = "%" + self.ir.fresh()
        self.line(f"{cursor} = load ptr, ptr {self.pointer('%state', state.CURSOR)}")
        self.line(f"store ptr {self.pointer(cursor, size)}, ptr {self.pointer('%state', state.CURSOR)}")
        return cursor

    def has_branched(self) -> Value:
        return self.field(state.TAKEN, U32).ne(0)

    def branch(self, target: Value, when: Value | None = None) -> None:
        prior = self.field(state.TAKEN, U32)
        taken = prior.eq(0) if when is None else prior.eq(0) & when
        self.set_field(state.TARGET, select(taken, target.view(U32), self.field(state.TARGET, U32)))
        self.set_field(state.TAKEN, select(taken, self.argument(Binding("branch")), prior))


_variants: dict[tuple[object, bool], list[Handler]] = {}


def handler(key: object, action: Action, dialect: Dialect, operand_value: Callable[[str], int]) -> Handler:
    """The handler of the action that `key` names, compiled if it is the first with these constants."""
    variants = _variants.setdefault((key, dialect.strict_alignment), [])
    for variant in variants:
        if not variant.constants or all(operand_value(n) == v for n, v in variant.constants.items()):
            return variant
    variants.append(_compile(action, dialect.strict_alignment, operand_value))
    return variants[-1]


def _compile(action: Action, strict: bool, operand_value: Callable[[str], int]) -> Handler:
    runtime.routines()
    emitter = _HandlerEmitter(strict, operand_value)
    emitter.run(action)
    arguments = len(emitter.bindings)
    record = struct.Struct(f"=Q{arguments}I{arguments % 2 * 4}x")
    following = emitter.pointer("%step", record.size)
    emitter.line(f"%handler = load ptr, ptr {following}")
    emitter.line(f"%code = musttail call i32 %handler(ptr %state, ptr %memory, ptr {following})")
    emitter.line("ret i32 %code")
    text = emitter.module(f"define i32 {ENTRY}(ptr %state, ptr %memory, ptr %step)")
    has_vectors = any(binding.file in ("V", "Q") for binding in emitter.bindings)
    is_special = emitter.traps or emitter.reads_counters or emitter.meets
    return Handler(
        action,
        linker().function(text, emitter.ir.helpers.values(), Effort.USUAL if has_vectors else Effort.QUICK),
        tuple(emitter.bindings),
        emitter.constants,
        record,
        emitter.uses_memory,
        Binding("branch") in emitter.bindings,
        emitter.traps,
        emitter.meets,
        not (is_special or len(emitter.ir.lines) > _MOST_INLINED_LINES),
    )
