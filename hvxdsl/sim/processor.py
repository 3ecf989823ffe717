"""Runs threads, and deals with every reason for which generated code stops."""

from __future__ import annotations

import ctypes
import itertools
import math
import numbers
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from hvxdsl.asm import DecodedPacket, decode_packet
from hvxdsl.asm.packets.decode import MAX_WORDS
from hvxdsl.errors import HvxError, Location
from hvxdsl.isa.instruction import PARSE_DUPLEX, PARSE_MASK
from hvxdsl.sim import abi, hazards, poison
from hvxdsl.sim.engine import runtime, state
from hvxdsl.sim.engine.graph import Graph, Node
from hvxdsl.sim.engine.handlers import Dialect
from hvxdsl.sim.engine.optimiser import Optimiser
from hvxdsl.sim.engine.plan import Plan, plan_packet
from hvxdsl.sim.engine.region import RegionOptions
from hvxdsl.sim.engine.state import Stop
from hvxdsl.sim.faults import SimulationError
from hvxdsl.sim.hmx.unit import Issue, MatrixUnit
from hvxdsl.sim.memory import Memory
from hvxdsl.sim.semantics import Control, dma
from hvxdsl.sim.threads import Blocking, Thread
from hvxdsl.sim.timing import records, replay
from hvxdsl.sim.timing.model import TimingModel
from hvxdsl.sim.tracing import Registers, TraceEvent, changed_registers

# Addresses at which Python takes over. No buffer can lie here.
RETURN_ADDRESS = 0xFFFF_FFF0
_FIRST_HOST_FUNCTION = 0xF100_0000
# Python regains control this often, which is what lets Ctrl-C through. Turns get longer as a call goes on,
# since each return takes as long as 30,000 hot packets.
_SHORTEST_TURN, _LONGEST_TURN, _TURNS_PER_CALL = 1 << 18, 1 << 22, 64
# Workers go on for this long between calls, in which time most fall asleep. A FastRPC round trip is longer.
_CALL_GAP_MICROSECONDS = 100
# Each call from an import back into the guest takes a dozen of Python's frames.
_DEEPEST_CALLBACK = 32
# A larger stack would cost each call more time than most take.
_POISONED_STACK_BYTES = 1 << 20
# The high half of `Rd = Cs`, without the register.
_READ_CONTROL = 0x6A00
_END_OF_STUB = "{ jumpr r28 }"

HostFunction = Callable[[Thread], object]


def _decode(code: NDArray[np.uint8], address: int) -> DecodedPacket:
    """c21 is QEMU's count of instructions, by which programs time themselves. Here it counts packets."""
    try:
        return decode_packet(code.data, 0, address)
    except HvxError:
        words = code[: len(code) & -4].view("<u4").copy()
        reads_c21 = (words >> 16 == _READ_CONTROL | 21) & (words & PARSE_MASK != PARSE_DUPLEX)
        words[reads_c21] -= 21 - Control.PKTCOUNTLO << 16
        return decode_packet(words.tobytes(), 0, address)


class Processor:
    def __init__(
        self,
        memory: Memory,
        dialect: Dialect,
        locate: Callable[[int], tuple[Location | None, str]],
        options: RegionOptions,
        timing: TimingModel,
    ) -> None:
        self.memory = memory
        self.graph = Graph(self._plan_or_none, memory.host_address, timing.chip)
        self.optimiser = Optimiser(self.graph, options)
        self.timing = timing
        self.matrix_unit = MatrixUnit(memory)
        self.threads: list[Thread] = []
        # Under a profile, every thread that has run in this call.
        self.profiled: list[Thread] = []
        self.current: Thread | None = None
        self.packets = 0
        self.clock = 0
        self.trace: Callable[[TraceEvent], object] | None = None
        self.breakpoints: dict[int, Callable[[Registers], object]] = {}
        self.system_call: Callable[[Thread, int], None] | None = None
        self._dialect = dialect
        self._locate = locate
        self._host_functions: dict[int, tuple[str, HostFunction]] = {}
        self._call_sites: dict[int, int] = {}
        self._thread_ids = itertools.count(1)
        self._started_at = 0
        self._budget: int | None = None
        self._import_calls = 0
        self._depth = 0

    def close(self) -> None:
        """Unmap the reservations now. These objects refer to one another, so would wait for the collector."""
        self.memory.detach_buffers()
        for owner in (self.memory, self.graph, self.timing, self.matrix_unit, self):
            vars(owner).clear()

    def host_function(self, name: str, function: HostFunction) -> int:
        """An address that guest code can call to reach `function`."""
        address = _FIRST_HOST_FUNCTION + 16 * len(self._host_functions)
        self._host_functions[address] = name, function
        return address

    def packet_at(self, address: int) -> DecodedPacket:
        buffer = self.memory.containing(address)
        if address % 4:
            raise self.memory.fault_at("bad-jump", address, "jump to {place}, which is not a multiple of 4")
        if buffer is None or not buffer.executable:
            hint = "A weak import that nothing provides is null: test it first." if address == 0 else None
            raise self.memory.fault_at("bad-jump", address, "jump to {place}, which is not code", hint)
        try:
            return _decode(buffer.bytes[address - buffer.address :][: 4 * MAX_WORDS], address)
        except HvxError as error:
            raise SimulationError("invalid-packet", error.message) from None

    def _plan_or_none(self, address: int) -> Plan | None:
        # Translation runs ahead of execution, so a fault has to wait until a thread gets there.
        if address >= _FIRST_HOST_FUNCTION:
            return None
        try:
            return plan_packet(self.packet_at(address), address, self._dialect)
        except SimulationError:
            return None

    def forget_code(self, start: int, end: int) -> None:
        self.graph.forget(start, end)
        self._call_sites.clear()
        self.optimiser.discard_regions()

    def begin_call(self) -> None:
        """Unless an import is calling back, let the time between calls pass, and make the caches cold."""
        if self.current is not None:
            return
        self._started_at, self._budget, self._import_calls = self.packets, None, 0
        if self.threads:
            self.clock += self.timing.chip.hertz * _CALL_GAP_MICROSECONDS // 10**6
            with self._abandoning_on_error(math.inf, None):
                while ready := [t for t in self._ready() if t.state.cycles < self.clock]:
                    self._take_turn(ready, self.clock)
        self.timing.start_call(self.clock, [thread.state.clock for thread in self.threads])
        for thread in self.threads:
            thread.runs.clear()
        self.profiled = list(self.threads)

    def poison_stack(self, stack: NDArray[np.uint8]) -> None:
        self.memory.poison.fill(poison.STACK, stack[-_POISONED_STACK_BYTES:])

    def start_thread(self, entry: int, registers: Sequence[int], stack_top: int, stack_limit: int) -> Thread:
        thread = Thread(next(self._thread_ids), self.timing)
        new = thread.state
        # Linux clears a program's registers.
        if self.system_call is None:
            new.poison(self.memory.poison)
        for number, value in (*enumerate(registers), (abi.SP, stack_top), (abi.LR, RETURN_ADDRESS)):
            new.r[number] = value
        new.fields.stack_limit = stack_limit
        others = [other.state.clock for other in self.threads if not other.done]
        self.timing.attach(new.clock, thread.id, others)
        self.timing.set_shared(bool(others))
        if self.current is None:
            new.spend(self.clock)
        else:
            thread.acquire(self.current.release())
            new.c[Control.GP] = self.current.state.c[Control.GP]
        thread.running_since = new.cycles
        thread.jump(entry)
        self.threads.append(thread)
        if self.timing.shared.profiles:
            self.profiled.append(thread)
        return thread

    @contextmanager
    def _abandoning_on_error(self, first_id: float, caller: Thread | None) -> Iterator[None]:
        """An error ends the thread that caused it, and every thread from that number on."""
        try:
            yield
        except BaseException:
            self.timing.forget_copies([thread.state.clock for thread in self.threads])
            for thread in self.threads:
                if thread.id >= first_id or (thread is self.current and thread is not caller):
                    thread.done = thread.faulted = True
            raise
        finally:
            self.threads = [thread for thread in self.threads if not thread.done]
            self.timing.set_shared(len(self.threads) > (caller is not None))
            self.current = caller

    def run(self, main: Thread, budget: int | None) -> None:
        """Run until `main` ends. Other threads may outlive it, as a skel's pool of workers does."""
        caller = self.current
        if caller is None:
            self._started_at, self._budget, self._import_calls = self.packets, budget, 0
        else:
            # An import is calling back into the guest, and its thread is in Python until that returns.
            caller.waits_for = lambda: False
        self._depth += 1
        try:
            with self._abandoning_on_error(main.id, caller):
                if self._depth > _DEEPEST_CALLBACK:
                    raise SimulationError(
                        "stack-overflow", f"callbacks nest more than {_DEEPEST_CALLBACK} deep"
                    )
                while not main.done:
                    if not (ready := self._ready()):
                        raise self._deadlock(main)
                    self._take_turn(ready, records.NEVER)
                if caller is None and self.system_call is None:
                    self._require_copies_over(main)
        finally:
            self._depth -= 1
            self.clock = max(self.clock, main.state.cycles)
            if caller is not None:
                caller.waits_for = None
                caller.acquire(main.release())

    def _ready(self) -> list[Thread]:
        return [thread for thread in self.threads if thread.can_run()]

    def _take_turn(self, ready: list[Thread], until: int) -> None:
        thread = ready[0] if len(ready) == 1 else min(ready, key=lambda thread: thread.state.cycles)
        if thread is not self.current:
            thread.state.fields.reservation = state.NO_RESERVATION
            self.current = thread
        thread.waits_for = None
        if thread.needs_python:
            if thread.blocked_import is not None:
                self._continue_import(thread, *thread.blocked_import)
            else:
                thread.at_host_node = False
                self._arrive(thread, self._node(thread))
        elif self.trace is None:
            until = min([until, *(other.state.cycles for other in ready if other.needs_python)])
            spent = self.packets - self._started_at
            packets = min(max(spent // _TURNS_PER_CALL, _SHORTEST_TURN), _LONGEST_TURN)
            self._advance([other for other in ready if not other.needs_python], packets, until)
        elif thread.state.fields.finished or self._node(thread).address in self.graph.held:
            self._advance([thread], 0)
        else:
            self._step(thread)

    def _node(self, thread: Thread) -> Node:
        node: Node = self.graph.nodes[thread.state.fields.node]
        return node

    def _previous_node(self, thread: Thread) -> Node:
        node: Node = self.graph.nodes[thread.state.fields.previous_node]
        return node

    def _advance(self, threads: list[Thread], packets: int, until: int = records.NEVER) -> None:
        if self._budget is not None:
            packets = min(packets, self._started_at + self._budget + 1 - self.packets)
        code, index, executed = self.graph.run([thread.state for thread in threads], packets, until)
        thread = self.current = threads[index]
        self.packets += executed
        self._raise_hazard()
        if code == Stop.HOST_NODE:
            thread.at_host_node = True
        elif code != Stop.LIMIT:
            try:
                self._handle_stop(thread, code)
            except SimulationError as error:
                raise self.blame(error, self._node(thread).address) from None
            self._raise_hazard()
        self._check_budget(thread, self.packets - self._started_at)
        if self.trace is None and not self.breakpoints:
            self.optimiser.note(executed)

    def _raise_hazard(self) -> None:
        if not self.timing.shared.finding.hazard:
            return
        finding = self.timing.take_finding()
        reader = finding.other_site if finding.kind & records.WRITE else finding.site
        if finding.hazard == records.Hazard.SUSPECT and hazards.is_poll(self.packet_at, reader):
            self.timing.allow_polling(reader)
        else:
            raise self.blame(hazards.fault_of(finding, self.memory, self._describe), finding.site)

    def _require_copies_over(self, main: Thread) -> None:
        if copy := next(self.timing.held_copies(), None):
            raise self.blame(hazards.unfinished(copy, self.memory, self._describe), self.last_packet(main))

    def stream(self, thread: Thread, address: int, size: int, write: bool) -> None:
        if size:
            kind, clock = records.VECTOR | records.WRITE * write, ctypes.addressof(thread.state.clock)
            runtime.routines()[replay.stream](clock, address, size, kind, self._call_site(thread))
            self._raise_hazard()

    def _check_budget(self, thread: Thread, spent: int) -> None:
        if self._budget is not None and spent > self._budget:
            message = f"the run was stopped at its budget of {self._budget:,} packets"
            hint = "If it is not an endless loop, raise the packet budget."
            raise self.blame(SimulationError("budget", message, hint=hint), self.position(thread))

    def position(self, thread: Thread) -> int:
        """The packet that a thread is at or, if it is in an import, the one that it came from."""
        node = self._node(thread)
        return node.address if node.plan else self.last_packet(thread)

    def _step(self, thread: Thread) -> None:
        node, cycles, before = self._node(thread), thread.state.cycles, thread.state.bytes.copy()
        self._advance([thread], 1)
        if self.trace is not None and node.records:
            packet = self.packet_at(node.address)
            changes = changed_registers(before, thread.state.bytes, packet)
            self.trace(TraceEvent(thread.id, node.address, cycles, str(packet), changes))

    def _handle_stop(self, thread: Thread, code: int) -> None:
        address, stop = thread.state.fields.fault_address, code & state.STOP_MASK
        if stop == Stop.TRAP:
            if self.system_call is None:
                raise SimulationError("unsupported", f"trap0(#{address}) has no meaning in a library")
            self.system_call(thread, address)
        elif stop == Stop.DMA:
            for transfer in dma.run_chain(self.memory, address):
                self.timing.start_copy(thread.state.clock, self._node(thread).address, transfer)
        elif stop == Stop.MATRIX:
            self._run_matrix_unit(thread, self._node(thread))
        elif stop == Stop.CODE_CHANGED:
            buffer = self.memory.containing(address)
            if buffer is not None and buffer.executable and buffer.writable:
                self.forget_code(buffer.address, buffer.end)
        else:
            self._raise_fault(thread, code, address)
        thread.state.fields.finished = True

    def _run_matrix_unit(self, thread: Thread, node: Node) -> None:
        assert node.plan is not None
        rs, rt, *activation = thread.state.fields.matrix_operands
        *first, last = node.plan.matrix_forms
        issues = [*(Issue(form, *activation) for form in first), Issue(last, rs, rt)]
        self.matrix_unit.run(thread, node.address, issues)

    def _raise_fault(self, thread: Thread, code: int, address: int) -> NoReturn:
        stop = code & state.STOP_MASK
        if stop == Stop.PREFETCH:
            message = "l2fetch starts at {place}, outside every buffer"
            hint = "A phone faults on a bad start address, as it does for a load."
            raise self.memory.fault_at("prefetch", address, message, hint)
        if stop == Stop.TWO_WRITES:
            message = "two conditional instructions write one register, and both conditions hold"
            raise SimulationError("invalid-packet", message, hint="A phone takes an exception.")
        if stop == Stop.MASKED_PAGE:
            message = "a masked store reaches {place}, in a page that cannot be written"
            hint = "A phone needs the right to write there, even where the mask is clear."
            kind = "read-only" if self.memory.containing(address) else "out-of-bounds"
            raise self.memory.fault_at(kind, address, message, hint)
        if stop == Stop.STACK:
            excess = thread.state.fields.stack_limit - address
            message = f"stack overflow: sp goes {excess} bytes below the stack, to {{place}}"
            hint = "Keep large arrays in a workspace or on the heap."
            raise self.memory.fault_at("stack-overflow", address, message, hint)
        size, write = code >> state.SIZE_SHIFT, bool(code & state.IS_WRITE)
        if not (code & state.IS_ALIGNED and address % size):
            raise self.memory.access_fault(address, size, write=write)
        access = "write" if write else "read"
        message = f"aligned {access} of {size} bytes at {{place}}, which is unaligned by {address % size}"
        is_vector = size == state.VECTOR_BYTES
        advice = "A phone would silently round the address down. Align it, or use vmemu."
        raise self.memory.fault_at("misaligned", address, message, advice if is_vector else None)

    def _arrive(self, thread: Thread, node: Node) -> None:
        clock = thread.state.clock
        if node.plan is None and clock.misses_in != clock.misses_out:
            runtime.routines()[replay.drain](ctypes.addressof(clock))
        if node.address == RETURN_ADDRESS:
            thread.done = True
        elif node.address in self._host_functions:
            # An import that returns to itself would loop for ever without a packet.
            self._import_calls += 1
            self._check_budget(thread, self._import_calls)
            thread.state.spend(self.timing.chip.import_call)
            self._continue_import(thread, *self._host_functions[node.address])
        elif not self.graph.is_current(node):
            thread.state.fields.node = self.graph.node(node.address, node.in_flight).index
        elif node.plan is None:
            self._refuse(thread, node)
        else:
            self._break(thread, node)

    def _refuse(self, thread: Thread, node: Node) -> None:
        try:
            plan_packet(self.packet_at(node.address), node.address, self._dialect)
        except SimulationError as error:
            culprit = self._jump_site(thread) if error.kind == "bad-jump" else node.address
            raise self.blame(error, culprit) from None
        # Code has been put here since the node was made.
        self.forget_code(node.address, node.address + 1)

    def _break(self, thread: Thread, node: Node) -> None:
        if node.address in self.breakpoints:
            self.breakpoints[node.address](Registers(thread, node.address))
        self.graph.set_runnable(node, True)
        try:
            self._step(thread)
        finally:
            self.graph.set_runnable(node, node.address not in self.graph.held)

    def _continue_import(self, thread: Thread, name: str, function: HostFunction | Blocking) -> None:
        thread.blocked_import = None
        try:
            result = function if isinstance(function, Generator) else function(thread)
            if isinstance(result, Generator):
                try:
                    thread.waits_for, thread.blocked_import = next(result), (name, result)
                    return
                except StopIteration as end:
                    result = end.value
        except SimulationError as error:
            if error.address is not None:
                raise
            error.message = f"in {name}: {error.message}"
            raise self.blame(error, self._call_site(thread)) from None
        if isinstance(result, numbers.Integral):
            result = np.uint64(int(result) % (1 << 64))
        for number, word in enumerate(() if result is None else abi.to_words(result)):
            thread.state.r[number] = word
        if not thread.state.fields.finished:
            thread.jump(thread.state.r[abi.LR])

    def _jump_site(self, thread: Thread) -> int:
        """The packet that jumped here or, if that is only an import's stub, the call of it."""
        previous = self._previous_node(thread)
        return self._call_site(thread) if self._ends_stub(previous) else previous.address

    def _call_site(self, thread: Thread) -> int:
        """The packet that called an import, perhaps through a stub."""
        link = thread.state.r[abi.LR]
        if link not in self._call_sites:
            nodes = self.graph.nodes
            sites = (node.address for node in nodes if node.plan and node.address + node.plan.size == link)
            self._call_sites[link] = next(sites, 0)
        return self._call_sites[link] or self._tail_call(self._previous_node(thread))

    def _tail_call(self, last: Node) -> int:
        """The packet that jumped to an import or, if there is just one, to the stub that ends at `last`."""
        if not self._ends_stub(last):
            return last.address
        ways_in = last.edges_in()
        while len(ways_in) == 1 and not ways_in[0].taken:
            ways_in = ways_in[0].source.edges_in()
        jumps = {edge.source.address for edge in ways_in if edge.source.plan}
        return jumps.pop() if len(jumps) == 1 else last.address

    def _ends_stub(self, node: Node) -> bool:
        try:
            return str(self.packet_at(node.address)) == _END_OF_STUB
        except SimulationError:
            return False

    def last_packet(self, thread: Thread) -> int:
        return self._previous_node(thread).address

    def _deadlock(self, main: Thread) -> SimulationError:
        waits = [f"thread {t.id} waits in {t.blocked_import[0]}" for t in self.threads if t.blocked_import]
        return self.blame(SimulationError("deadlock", "deadlock: " + ", ".join(waits)), self._call_site(main))

    def _disassembly(self, address: int) -> str | None:
        try:
            return str(self.packet_at(address))
        except SimulationError:
            return None

    def _packet_text(self, address: int) -> str:
        disassembly = self._disassembly(address)
        return f"the packet at {self._locate(address)[1]}" + (f": {disassembly}" if disassembly else "")

    def _describe(self, address: int) -> str:
        """A fault's other place."""
        location = self._locate(address)[0]
        return (f"{location}, " if location else "") + self._packet_text(address)

    def blame(self, error: SimulationError, address: int) -> SimulationError:
        """Complete an error with the packet that caused it."""
        buffer = self.memory.containing(address)
        if buffer is not None and buffer.executable:
            error.address, error.disassembly = address, self._disassembly(address)
            error.location = self._locate(address)[0]
            error.message += f", in {self._packet_text(address)}"
            error.args = (error.message,)
        return error
