"""Lowers what a meaning does to registers, memory and control flow. Both tiers build on this."""

from __future__ import annotations

import ctypes
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

from hvxdsl.sim import memory
from hvxdsl.sim.engine import runtime, state
from hvxdsl.sim.engine.state import VECTOR_BYTES, Stop
from hvxdsl.sim.semantics import REGISTER_TYPES, Builder, Context, Control, Type, Value
from hvxdsl.sim.semantics.context import File, Register
from hvxdsl.sim.semantics.values import BOOL, U8, U32, U64, concat, select
from hvxdsl.sim.timing import records
from hvxdsl.sim.timing.records import Event

Role = Literal[
    "old", "new", "write", "forward", "and", "status", "immediate", "extended", "pc", "next", "branch"
]
_COUNTERS = (Control.UPCYCLELO, Control.PKTCOUNTLO, Control.UTIMERLO)
_ENTRY_BYTES = ctypes.sizeof(records.Entry)
_LIKELY = '!prof !{!"branch_weights", i32 100000, i32 1}'


class Binding(NamedTuple):
    """A number that an instruction's code needs, and that the plan of its packet supplies.

    For the roles that concern a register, it is the offset of a slot in the state.
    """

    role: Role
    file: File = "R"
    subject: Register | str = 0


# A meaning, or one of the engine's own steps, which may use all of an Emitter.
Action = Callable[["Emitter"], None]


class Emitter(Context):
    """Emits into a function whose parameters include `%state` and `%memory`."""

    def __init__(self, strict: bool) -> None:
        self.ir = Builder()
        self.block = "entry"
        self.strict = strict
        self.marks_writes = True
        self.whole_pages = False
        self.uses_memory = False
        # It has the log replayed, or must wait its turn among threads. Only a handler can do either.
        self.reads_counters = self.meets = False
        self._atomic = 0
        self.traps = False
        self._writes: list[tuple[Binding, Value]] = []
        self._status: Value | None = None

    @abstractmethod
    def argument(self, binding: Binding) -> Value:
        """A U32."""

    @abstractmethod
    def get(self, binding: Binding) -> Value:
        """The present content of a slot."""

    @abstractmethod
    def put(self, binding: Binding, value: Value) -> None:
        """Overwrite a slot at once."""

    @abstractmethod
    def stop_unless(self, condition: Value, code: int, address: Value) -> None:
        """Return `code` to Python, with `address` as the fault's, if the condition is false."""

    @abstractmethod
    def stamp(self) -> Value:
        """The time at which the front end issues this packet, an S64."""

    @abstractmethod
    def log_room(self, size: int) -> str:
        """A pointer to the next bytes of the log. Whatever the packet's conditions, it must fill them."""

    @abstractmethod
    def has_branched(self) -> Value:
        """A BOOL: has a branch of this packet been taken?"""

    def reload(self, *slots: int) -> None:
        """Note that these slots were changed by `set_field`, and not by `put`."""

    def run(self, action: Action) -> None:
        action(self)
        for binding, value in self._writes:
            self.put(binding, value)
        if self._status is not None:
            status = Binding("status", "C", Control.USR)
            self.put(status, self.get(status) | self._status)
        self._writes, self._status, self._atomic = [], None, 0

    def function(self, header: str) -> str:
        return "\n".join([header + " nounwind {", "entry:", *self.ir.lines, "}"])

    def module(self, header: str) -> str:
        return "\n".join([runtime.DECLARATIONS, *self.ir.declarations.values(), self.function(header)])

    # Plain IR.

    def line(self, text: str) -> None:
        self.ir.lines.append(text)

    def start(self, label: str) -> None:
        self.line(f"{label}:")
        self.block = label

    def pointer(self, base: str, offset: int | Value) -> str:
        name = "%" + self.ir.fresh()
        index = f"i64 {offset}" if isinstance(offset, int) else offset.to(U64)
        self.line(f"{name} = getelementptr i8, ptr {base}, {index}")
        return name

    def fetch(self, pointer: str, type_: Type, alignment: int = 1) -> Value:
        return self.ir.emit(type_, f"load {type_.ir}, ptr {pointer}, align {alignment}")

    def deposit(self, pointer: str, value: Value, alignment: int = 1) -> None:
        self.line(f"store {value}, ptr {pointer}, align {alignment}")

    def field(self, offset: int | Value, type_: Type) -> Value:
        return self.fetch(self.pointer("%state", offset), type_, type_.size)

    def set_field(self, offset: int | Value, value: Value) -> None:
        self.deposit(self.pointer("%state", offset), value, value.type.size)

    def settled(self, value: Value) -> Value:
        """For values that steer control or pass a bounds check, which must not be LLVM's poison."""
        return self.ir.emit(value.type, f"freeze {value}") if value.ref.startswith("%") else value

    def branch_likely(self, condition: Value, likely: str, unlikely: str) -> None:
        self.line(f"br {self.settled(condition)}, label %{likely}, label %{unlikely}, {_LIKELY}")

    @contextmanager
    def only_if(self, when: Value | None, rarely: bool = False) -> Iterator[None]:
        if when is None:
            yield
            return
        inside, after = self.ir.fresh(), self.ir.fresh()
        if rarely:
            self.branch_likely(~when, after, inside)
        else:
            self.line(f"br {self.settled(when)}, label %{inside}, label %{after}")
        self.start(inside)
        yield
        self.line(f"br label %{after}")
        self.start(after)

    # Operands and registers.

    def packet_address(self) -> Value:
        return self.argument(Binding("pc"))

    def next_address(self) -> Value:
        return self.argument(Binding("next"))

    def immediate(self, operand: str) -> Value:
        return self.argument(Binding("immediate", subject=operand))

    def is_extended(self) -> Value:
        return self.argument(Binding("extended")).ne(0)

    def read(self, file: File, register: Register, new: bool = False) -> Value:
        if file == "C" and isinstance(register, int) and register & ~1 in _COUNTERS:
            self.reads_counters = True
            count = self._counter(register & ~1)
            return (count >> 32 * (register & 1)).to(U32)
        if not new:
            return self.get(Binding("old", file, register))
        return self._latest(Binding("write", file, register), self.get(Binding("new", file, register)))

    def _counter(self, register: int) -> Value:
        if register == Control.PKTCOUNTLO:
            return self.field(state.PACKETS, U64)
        clock, in_ticks = self.pointer("%state", state.CLOCK), register == Control.UTIMERLO
        return self.ir.emit(U64, f"call i64 @hvx.read_clock(ptr {clock}, i64 {in_ticks:d})")

    def _latest(self, binding: Binding, otherwise: Value) -> Value:
        """What this instruction has written to a slot so far."""
        return next((value for written, value in reversed(self._writes) if written == binding), otherwise)

    def write(self, file: File, register: Register, value: Value, when: Value | None = None) -> None:
        binding = Binding("write", file, register)
        value = value.view(REGISTER_TYPES[file].lane)
        if file == "P":
            value &= self.get(Binding("and", file, register))
        if when is not None:
            value = select(when, value, self._latest(binding, self.get(binding)))
        self._writes.append((binding, value))

    def forward(self, register: Register, value: Value, when: Value | None = None) -> None:
        value = value.view(U32)
        if when is not None:
            value = select(when, value, self.read("V", register))
        self._writes.append((Binding("forward", "V", register), value))

    def set_status(self, bits: Value) -> None:
        self._status = bits if self._status is None else self._status | bits

    # Memory.

    def _inside(self, address: Value, size: int, table: int, aligned: bool) -> Value:
        """Whether an access is in bounds and, if it must be, aligned."""
        is_scalar = size <= memory.WIDEST_SCALAR
        low_bits = size.bit_length() - 1 if aligned and is_scalar else 0
        row = (address.rotate_left(32 - low_bits) if low_bits else address) >> memory.PAGE_BITS - low_bits
        entry = self.pointer("%memory", row.to(U64) << 3)
        length = self.fetch(self.pointer(entry, table + 4), U32, 4)
        if self.whole_pages and (aligned or size == 1):
            inside = length.ne(0)
        else:
            first = self.fetch(self.pointer(entry, table), U32, 8)
            inside = (address - first).to(U64) + size <= length.to(U64)
        return inside & (address & size - 1).eq(0) if aligned and self.strict and not is_scalar else inside

    def _access(self, address: Value, size: int, aligned: bool) -> tuple[Value, int]:
        """The address that is used, and the code of a fault there."""
        self.uses_memory = True
        address = self.settled(address.view(U32))
        if aligned and size == VECTOR_BYTES and not self.strict:
            address &= -size
        return address, Stop.ACCESS | state.IS_ALIGNED * aligned | size << state.SIZE_SHIFT

    def log(self, kind: int, address: Value, *more: Value, when: Value | None = None) -> None:
        """Add an entry, and the values that follow it. One with a condition has none."""
        entry, offset = self.log_room(_ENTRY_BYTES + sum(value.type.size for value in more)), _ENTRY_BYTES
        stamp = self.stamp()
        kinds = kind if when is None else select(self.settled(when), stamp.like(kind), Event.NOTHING)
        self.deposit(entry, address, 4)
        self.deposit(self.pointer(entry, records.Entry.site.offset), self.packet_address(), 4)
        self.deposit(self.pointer(entry, records.Entry.stamp.offset), stamp + kinds, 8)
        for value in more:
            self.deposit(self.pointer(entry, offset), self.settled(value))
            offset += value.type.size

    def _log_access(
        self,
        kind: int,
        address: Value,
        size: int,
        aligned: bool,
        when: Value | None,
        mask: Value | None = None,
    ) -> None:
        # `note_lanes` has logged the elements of a gather or scatter.
        if size < VECTOR_BYTES and not aligned:
            return
        kind |= size.bit_length() - 1 | self._atomic
        if mask is None:
            self.log(kind, address, when=when)
            return
        enabled = (mask if when is None else select(when, mask, 0)).view(U8).signed < 0
        self.log(kind | records.MASKED | records.GATHERED * self.has_gather, address, enabled)

    def load(self, address: Value, type_: Type, when: Value | None = None, aligned: bool = True) -> Value:
        address, code = self._access(address, type_.size, aligned)
        self._log_access(0, address, type_.size, aligned, when)
        before = self.block
        with self.only_if(when):
            self.stop_unless(self._inside(address, type_.size, memory.READ_BOUNDS, aligned), code, address)
            value = self.fetch(self.pointer("%memory", address), type_)
            loaded = self.block
        if when is None:
            return value
        return self.ir.emit(type_, f"phi {type_.ir} [{value.ref}, %{loaded}], [zeroinitializer, %{before}]")

    def store(
        self,
        address: Value,
        value: Value,
        when: Value | None = None,
        aligned: bool = True,
        mask: Value | None = None,
    ) -> None:
        size = value.type.size
        address, code = self._access(address, size, aligned)
        self._log_access(records.WRITE, address, size, aligned, when, mask)
        with self.only_if(when):
            code |= state.IS_WRITE
            inside = self._inside(address, size, memory.WRITE_BOUNDS, aligned)
            data = self.pointer("%memory", address)
            marks = self.pointer(data, memory.WRITTEN)
            if mask is None:
                self.stop_unless(inside, code, address)
                self.deposit(data, value)
                if self.marks_writes:
                    self.deposit(marks, value.like(-1))
                return
            whole, bytewise, done = (self.ir.fresh() for _ in range(3))
            self.branch_likely(inside, whole, bytewise)
            self.start(bytewise)
            if aligned:
                self.stop_unless((address & size - 1).eq(0), code, address)
            self.set_field(state.MASKED_VALUE, value)
            self.set_field(state.MASKED_MASK, mask)
            call = f"call i64 @hvx.store_bytes(ptr %state, ptr %memory, {address.to(U64)}, i64 {size})"
            fault, culprit = self.ir.emit(U64, call), self.field(state.FAULT_ADDRESS, U32)
            for stop in (runtime.MASKED_BYTE, Stop.MASKED_PAGE):
                self.stop_unless(fault.ne(stop), stop, culprit)
            self.line(f"br label %{done}")
            self.start(whole)
            self.deposit(data, value & mask | self.fetch(data, value.type) & ~mask)
            if self.marks_writes:
                self.deposit(marks, self.fetch(marks, value.type) | mask)
            self.line(f"br label %{done}")
            self.start(done)

    def load_locked(self, address: Value, type_: Type) -> Value:
        self.set_field(state.RESERVATION, address)
        self.meets, self._atomic = True, records.ATOMIC
        return self.load(address, type_)

    def store_conditional(self, address: Value, value: Value) -> Value:
        held = self.field(state.RESERVATION, U32).eq(address)
        self._atomic = records.ATOMIC
        self.store(address, value, held)
        self.set_field(state.RESERVATION, address.like(state.NO_RESERVATION))
        return held

    def l2fetch(self, address: Value, width: Value, height: Value, stride: Value) -> None:
        address = self.settled(address)
        self.log(Event.L2FETCH, address, width, height, stride, stride)
        # A zero in any field cancels prefetching instead.
        with self.only_if(width.ne(0) & height.ne(0) & stride.ne(0)):
            self.stop_unless(self._inside(address, 1, memory.READ_BOUNDS, False), Stop.PREFETCH, address)

    def dcfetch(self, address: Value) -> None:
        self.log(Event.DCFETCH, self.settled(address))

    def note_lanes(self, base: Value, last: Value, addresses: Value, mask: Value, scatters: bool) -> None:
        used = select(mask.ne(0), addresses, 0)
        if used.type.lanes < records.MOST_LANES:
            used = concat(used, used.like(0))
        sizes = [last.like(mask.type.lane.size)] * 3
        self.log(Event.SCATTER if scatters else Event.GATHER, self.settled(base), last, *sizes, used)

    def pause(self, cycles: Value) -> None:
        self.meets = True
        self.log(Event.PAUSE, cycles)

    def poll_dma(self, waits: bool) -> Value:
        self.reads_counters = True
        clock, site = self.pointer("%state", state.CLOCK), self.packet_address().to(U64)
        return self.ir.emit(U64, f"call i64 @hvx.poll_dma(ptr {clock}, i64 {waits:d}, {site})").to(U32)

    def trap(self, number: Value) -> None:
        self.return_to_python(Stop.TRAP, number)

    def start_dma(self, descriptor: Value) -> None:
        self.return_to_python(Stop.DMA, descriptor)

    def return_to_python(self, stop: Stop, detail: Value) -> None:
        """End the packet here, which suits an instruction that stands alone."""
        self.traps = True
        self.stop_unless(self.ir.constant(BOOL, 0), stop, detail)
