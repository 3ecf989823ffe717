"""FastRPC on the simulator: the DSP's half of open, invoke and close, with the real argument layout."""

from __future__ import annotations

import contextlib
import struct
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hvxdsl import sim
from hvxdsl.elf.shared import SharedObject
from hvxdsl.elf.signature import VECTOR_BYTES, Signature
from hvxdsl.fastrpc.buffers import Buffer
from hvxdsl.fastrpc.transport import (
    Capabilities,
    Opening,
    Outcome,
    Timing,
    elapsed_ticks,
)
from hvxdsl.sim.poison import Poison
from hvxdsl.skel import abi, context


class Mapped(NamedTuple):
    """An argument in memory that stays mapped between calls."""

    address: int
    length: int


class Skel:
    """A library loaded in a machine, and called through one of its entry points."""

    def __init__(self, machine: sim.Machine, library: SharedObject, signature: Signature | None) -> None:
        self.machine = machine
        self.module = machine.load(library.content, name=library.name, strict_imports=True)
        self.signature = signature
        if signature is not None:
            self.module.set_lines([(library.code.address + at, place) for at, place in signature.lines])

    def open(self, entry: str, uri: str) -> tuple[int, int]:
        """The status, and the handle that the library made."""
        text = uri.encode() + b"\0"
        with (
            self._memory(struct.pack("<I", len(text)), "the URI's length") as length,
            self._memory(text, "the URI") as address,
            self._memory(struct.pack("<4IQ", length.address, 4, address.address, len(text), 0)) as arguments,
        ):
            status = self._call(entry, 0, abi.OPEN, arguments.address).value
            return status, int.from_bytes(arguments.bytes[16:].tobytes(), "little")

    def close(self, entry: str, handle: int) -> int:
        with self._memory(struct.pack("<Q", handle)) as arguments:
            return self._call(entry, handle, abi.CLOSE, arguments.address).value

    def invoke(
        self, entry: str, handle: int, scalars: int, buffers: Sequence[Buffer | Mapped]
    ) -> sim.CallResult:
        number, inputs, *_ = abi.Scalars.of(scalars)
        # A client that was built for record 1 counts the workspace as an input.
        methods = self.signature.methods if self.signature else ()
        workspace = next(
            (each.variants[0].workspace_index for each in methods if each.number == number), None
        )
        with contextlib.ExitStack() as stack:
            array, written = b"", []
            for index, buffer in enumerate(buffers):
                if isinstance(buffer, Mapped):
                    array += struct.pack("<II", *buffer)
                    continue
                address = 0
                if len(buffer) and not buffer.null:
                    writable = index >= inputs or index == workspace or buffer.writable
                    # Our kernels may load the whole last vector of a dense input, which cannot fault.
                    slack = -len(buffer) % VECTOR_BYTES if self.signature and not writable else 0
                    name = buffer.name or f"buffer {index}"
                    memory = self.machine.allocate(
                        len(buffer) + slack, name=name, writable=writable, offset=buffer.misalign
                    )
                    stack.callback(self.machine.free, memory)
                    # The host's poison is nearly zero as a float, and would pass for a cleared sum.
                    if (index >= inputs or index == workspace) and buffer.untouched:
                        self.machine.poison.fill(name, memory.bytes)
                    else:
                        memory.bytes[: len(buffer)] = buffer.bytes
                    memory.bytes[len(buffer) :] = 0xFF
                    address = memory.address
                    if writable:
                        written.append((buffer, memory))
                array += struct.pack("<II", address, len(buffer))
            arguments = stack.enter_context(self._memory(array)).address if array else 0
            result = self._call(entry, handle, scalars, arguments)
            for buffer, memory in written:
                buffer.unwritten = memory.unwritten()
                np.copyto(buffer.bytes, memory.bytes, where=~buffer.unwritten)
        return result

    def _call(self, entry: str, handle: int, scalars: int, arguments: int) -> sim.CallResult:
        return self.machine.call(
            self.module.symbol(entry), handle & 0xFFFFFFFF, handle >> 32, scalars, arguments
        )

    @contextlib.contextmanager
    def _memory(self, content: bytes, name: str = "the remote_arg array") -> Iterator[sim.Buffer]:
        memory = self.machine.allocate(len(content), name=name)
        try:
            memory.bytes[:] = memoryview(content)
            yield memory
        finally:
            self.machine.free(memory)


class SimulatedTransport:
    def __init__(self, opening: Opening, machine: sim.Machine, owned: bool) -> None:
        self._opening = opening
        self._handle: int | None = None
        self._weights: sim.Buffer | None = None
        self._state_before_call = b""
        with contextlib.ExitStack() as cleanup:
            if owned:
                cleanup.callback(machine.close)
            self.skel = Skel(machine, opening.library, opening.signature)
            if not owned:
                cleanup.callback(machine.unload, self.skel.module)
            if opening.weights is not None:
                self._weights = machine.allocate(len(opening.weights), "weights", writable=False)
                self._weights.bytes[:] = memoryview(opening.weights)
                cleanup.callback(machine.free, self._weights)
            cleanup.callback(self._close_handle)
            self._open()
            self._cleanup = cleanup.pop_all()

    def invoke(self, scalars: int, buffers: Sequence[Buffer], timing: Timing) -> Outcome:
        seconds, ticks = [], []
        for _ in range(timing.repeats):
            start = time.perf_counter()
            if timing.cold:
                self._close_handle()
            elif self._handle is None:
                self._opening.check_reopening()
            self._state_before_call = self._read_state()
            result = self._invoke(scalars, buffers)
            seconds.append(time.perf_counter() - start)
            if result.value != abi.OK:
                break
            if timing.tick_buffer is not None:
                ticks.append(elapsed_ticks(buffers[timing.tick_buffer].bytes[: abi.TICK_BYTES].tobytes()))
        costs = (result.packets, result.cycles, result.profile, result.miss_bytes, result.core_cycles)
        return Outcome(result.value, tuple(seconds), tuple(ticks), *costs)

    def rehearse(self, scalars: int, buffers: Sequence[Buffer], poison: Poison) -> int:
        """Make a call in the latest one's place, under another poison, and leave no trace of it."""
        machine, signature = self.skel.machine, self._opening.signature
        state, usual, log = self._read_state(), machine.poison, machine.log
        machine.poison, machine.log = poison, lambda line: None
        try:
            # VTCM and the workers' stacks last as long as the handle.
            if signature is not None and (signature.vtcm_bytes or signature.threads > 1):
                self._close_handle()
            self._write_state(self._state_before_call)
            return self._invoke(scalars, buffers).value
        finally:
            machine.poison, machine.log = usual, log
            self._write_state(state)

    def _state_address(self) -> int:
        return int.from_bytes(self.skel.machine.read(self._open() + context.STATE, 4), "little")

    def _read_state(self) -> bytes:
        size = self._opening.signature.state_bytes if self._opening.signature else 0
        return self.skel.machine.read(self._state_address(), size) if size else b""

    def _write_state(self, state: bytes) -> None:
        if state:
            self.skel.machine.write(self._state_address(), state)

    def capabilities(self) -> Capabilities:
        return Capabilities(self.skel.machine.chip.hvx_contexts, 8 << 20, "v73", simulated=True)

    def close(self) -> None:
        self._cleanup.close()

    def _invoke(self, scalars: int, buffers: Sequence[Buffer | Mapped]) -> sim.CallResult:
        handle = self._open()
        try:
            return self.skel.invoke(self._opening.entry, handle, scalars, buffers)
        except BaseException:
            # A fault ends a phone's process. Here it leaves the handle in mid-call, without its workers.
            self._handle = None
            raise

    def _open(self) -> int:
        if self._handle is not None:
            return self._handle
        status, handle = self.skel.open(self._opening.entry, self._opening.uri())
        if status == abi.OK:
            self._handle = handle
            if self._weights is not None:
                status = self._invoke(abi.BIND, [Mapped(self._weights.address, self._weights.size)]).value
        if status != abi.OK:
            raise self._opening.error(status)
        return handle

    def _close_handle(self) -> None:
        handle, self._handle = self._handle, None
        if handle is not None:
            self.skel.close(self._opening.entry, handle)
