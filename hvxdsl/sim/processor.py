"""Runs threads, and deals with every reason for which generated code stops."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Callable, Generator, Sequence
from typing import NoReturn

import numpy as np

from hvxdsl.asm import DecodedPacket, decode_packet
from hvxdsl.errors import HvxError
from hvxdsl.sim import abi
from hvxdsl.sim.engine import state
from hvxdsl.sim.engine.cache_model import CacheModel
from hvxdsl.sim.engine.graph import Graph, Node
from hvxdsl.sim.engine.handlers import Dialect
from hvxdsl.sim.engine.optimiser import Optimiser
from hvxdsl.sim.engine.plan import Plan, plan_packet
from hvxdsl.sim.engine.region import RegionOptions
from hvxdsl.sim.engine.state import Stop
from hvxdsl.sim.faults import SimulationError
from hvxdsl.sim.memory import Memory
from hvxdsl.sim.semantics import Control, dma
from hvxdsl.sim.threads import Blocking, Thread
from hvxdsl.sim.tracing import Registers, TraceEvent, changed_registers

# Addresses at which Python takes over. No buffer can lie here.
RETURN_ADDRESS = 0xFFFF_FFF0
_FIRST_HOST_FUNCTION = 0xF100_0000
# Python regains control this often, which is what lets Ctrl-C through.
_SLICE_PACKETS = 1 << 18
# A lone thread gets longer slices as it goes on, since each return takes as long as 30,000 hot packets.
_LONGEST_SLICE, _SLICES_PER_CALL = 1 << 22, 64
# Threads drift apart by at most one turn, so turns stay a small share of the call so far.
_SHORTEST_TURN, _TURNS_PER_CALL = 256, 512
# Each call from an import back into the guest takes a dozen of Python's frames.
_DEEPEST_CALLBACK = 32
_END_OF_STUB = "{ jumpr r28 }"

HostFunction = Callable[[Thread], object]


class Processor:
    def __init__(
        self,
        memory: Memory,
        dialect: Dialect,
        locate: Callable[[SimulationError, int], None],
        options: RegionOptions,
    ) -> None:
        self.memory = memory
        self.graph = Graph(self._plan_or_none, memory.host_address)
        self.optimiser = Optimiser(self.graph, options)
        self.cache = CacheModel() if options.cache_model else None
        self.threads: list[Thread] = []
        self.current: Thread | None = None
        self.packets = 0
        self.clock = 0
        self.trace: Callable[[TraceEvent], object] | None = None
        self.breakpoints: dict[int, Callable[[Registers], object]] = {}
        self.system_call: Callable[[Thread, int], None] | None = None
        self._dialect = dialect
        self._locate = locate
        self._host_functions: dict[int, tuple[str, HostFunction]] = {}
        self._thread_ids = itertools.count(1)
        self._started_at = 0
        self._budget: int | None = None
        self._import_calls = 0
        self._depth = 0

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
            return decode_packet(buffer.bytes.data, address - buffer.address, address)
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
        self.optimiser.discard_regions()

    def start_thread(self, entry: int, registers: Sequence[int], stack_top: int, stack_limit: int) -> Thread:
        thread = Thread(next(self._thread_ids))
        new = thread.state
        for number, value in (*enumerate(registers), (abi.SP, stack_top), (abi.LR, RETURN_ADDRESS)):
            new.r[number] = value
        new.set_word(state.STACK_LIMIT, stack_limit)
        new.set_long(state.CACHE, self.cache.host_address if self.cache else 0)
        if self.current is None:
            new.wait_until(self.clock)
        else:
            new.wait_until(self.current.state.cycles)
            new.c[Control.GP] = self.current.state.c[Control.GP]
        thread.jump(entry)
        self.threads.append(thread)
        return thread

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
            if self._depth > _DEEPEST_CALLBACK:
                raise SimulationError("stack-overflow", f"callbacks nest more than {_DEEPEST_CALLBACK} deep")
            while not main.done:
                self._take_turn(main)
        except BaseException:
            for thread in self.threads:
                if thread.id >= main.id or (thread is self.current and thread is not caller):
                    thread.done = thread.faulted = True
            raise
        finally:
            self._depth -= 1
            self.threads = [thread for thread in self.threads if not thread.done]
            self.current = caller
            self.clock = max(self.clock, main.state.cycles)
            if caller is not None:
                caller.waits_for = None
                caller.state.wait_until(main.state.cycles)

    def _take_turn(self, main: Thread) -> None:
        ready = [thread for thread in self.threads if thread.can_run()]
        if not ready:
            raise self._deadlock(main)
        thread = ready[0] if len(ready) == 1 else min(ready, key=lambda thread: thread.state.cycles)
        if thread is not self.current:
            thread.state.set_word(state.RESERVATION, state.NO_RESERVATION)
            self.current = thread
        thread.waits_for = None
        if thread.blocked_import is not None:
            self._continue_import(thread, *thread.blocked_import)
        elif thread.at_host_node:
            thread.at_host_node = False
            self._arrive(thread, self._node(thread))
        elif self.trace is None:
            self._advance(thread, self._turn_packets(len(ready)))
        elif thread.node_finished or self._node(thread).address in self.graph.held:
            self._advance(thread, 0)
        else:
            self._step(thread)

    def _turn_packets(self, ready: int) -> int:
        spent = self.packets - self._started_at
        if len(self.threads) == 1:
            return min(max(spent // _SLICES_PER_CALL, _SLICE_PACKETS), _LONGEST_SLICE)
        return (
            _SLICE_PACKETS if ready == 1 else min(spent // _TURNS_PER_CALL + _SHORTEST_TURN, _SLICE_PACKETS)
        )

    def _node(self, thread: Thread, which: int = state.NODE) -> Node:
        return self.graph.nodes[thread.state.word(which)]

    def _advance(self, thread: Thread, packets: int) -> None:
        before = thread.state.packets
        if self._budget is not None:
            packets = min(packets, self._started_at + self._budget + 1 - self.packets)
        thread.state.set_long(state.PACKET_LIMIT, before + packets)
        code = self.graph.run(thread.state, thread.node_finished)
        thread.node_finished = False
        executed = thread.state.packets - before
        self.packets += executed
        if code == Stop.HOST_NODE:
            thread.at_host_node = True
        elif code != Stop.LIMIT:
            try:
                self._handle_stop(thread, code)
            except SimulationError as error:
                raise self.blame(error, self._node(thread).address) from None
        self._check_budget(thread, self.packets - self._started_at)
        if self.trace is None and not self.breakpoints:
            self.optimiser.note(executed)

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
        self._advance(thread, 1)
        if self.trace is not None and node.records:
            packet = self.packet_at(node.address)
            changes = changed_registers(before, thread.state.bytes, packet)
            self.trace(TraceEvent(thread.id, node.address, cycles, str(packet), changes))

    def _handle_stop(self, thread: Thread, code: int) -> None:
        address, stop = thread.state.word(state.FAULT_ADDRESS), code & state.STOP_MASK
        if stop == Stop.TRAP:
            if self.system_call is None:
                raise SimulationError("unsupported", f"trap0(#{address}) has no meaning in a library")
            self.system_call(thread, address)
        elif stop == Stop.DMA:
            dma.run_chain(self.memory, address)
        elif stop == Stop.CODE_CHANGED:
            buffer = self.memory.containing(address)
            if buffer is not None and buffer.executable and buffer.writable:
                self.forget_code(buffer.address, buffer.end)
        else:
            self._raise_fault(thread, code, address)
        thread.node_finished = True

    def _raise_fault(self, thread: Thread, code: int, address: int) -> NoReturn:
        stop = code & state.STOP_MASK
        if stop == Stop.PREFETCH:
            message = "l2fetch starts at {place}, outside every buffer"
            hint = "A phone faults on a bad start address, as it does for a load."
            raise self.memory.fault_at("prefetch", address, message, hint)
        if stop == Stop.STACK:
            excess = thread.state.word(state.STACK_LIMIT) - address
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
        if node.address == RETURN_ADDRESS:
            thread.done = True
        elif node.address in self._host_functions:
            # An import that returns to itself would loop for ever without a packet.
            self._import_calls += 1
            self._check_budget(thread, self._import_calls)
            self._continue_import(thread, *self._host_functions[node.address])
        elif not self.graph.is_current(node):
            thread.state.set_word(state.NODE, self.graph.node(node.address, node.in_flight).index)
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
        if not thread.node_finished:
            thread.jump(thread.state.r[abi.LR])

    def _jump_site(self, thread: Thread) -> int:
        """The packet that jumped here or, if that is only an import's stub, the call of it."""
        previous = self._node(thread, state.PREVIOUS_NODE)
        return self._call_site(thread) if self._ends_stub(previous) else previous.address

    def _call_site(self, thread: Thread) -> int:
        """The packet that called an import, perhaps through a stub."""
        link = thread.state.r[abi.LR]
        sites = (
            node.address for node in self.graph.nodes if node.plan and node.address + node.plan.size == link
        )
        return next(sites, None) or self._tail_call(self._node(thread, state.PREVIOUS_NODE))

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
        return self._node(thread, state.PREVIOUS_NODE).address

    def _deadlock(self, main: Thread) -> SimulationError:
        waits = [f"thread {t.id} waits in {t.blocked_import[0]}" for t in self.threads if t.blocked_import]
        return self.blame(SimulationError("deadlock", "deadlock: " + ", ".join(waits)), self._call_site(main))

    def blame(self, error: SimulationError, address: int) -> SimulationError:
        """Complete an error with the packet that caused it."""
        buffer = self.memory.containing(address)
        if buffer is not None and buffer.executable:
            error.address = address
            try:
                error.disassembly = str(self.packet_at(address))
            except SimulationError:
                error.disassembly = None
            self._locate(error, address)
        return error
