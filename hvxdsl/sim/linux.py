"""Runs a static Hexagon Linux program, with the few system calls that need no file system."""

from __future__ import annotations

import io
import os
import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, BinaryIO

from hvxdsl.errors import HvxError
from hvxdsl.files import read_file
from hvxdsl.sim import abi, clock, loader
from hvxdsl.sim.engine.handlers import IeeeMode
from hvxdsl.sim.faults import SimulationError
from hvxdsl.sim.machine import Machine, Source
from hvxdsl.sim.memory import PAGE, Buffer, round_up
from hvxdsl.sim.results import CallResult, ProgramResult
from hvxdsl.sim.semantics import Control
from hvxdsl.sim.threads import Thread
from hvxdsl.sim.tracing import TraceEvent

_STACK_BYTES = 8 << 20
_LARGEST_READ = _MOST_KEPT_OUTPUT = 1 << 30
_MOST_PIECES = 1024
# What a program finds under qemu-hexagon. The bits that are set only enable prefetching.
_INITIAL_USR = 0x56000
# Whole programs run far longer than one call of a kernel does.
PROGRAM_PACKET_BUDGET = 50_000_000_000
_SYSTEM_CALL_TRAP, _NUMBER_REGISTER = 1, 6
# The guest's numbers, which are not every host's.
_IOCTL, _READ, _WRITE, _WRITEV, _SET_TID_ADDRESS, _BRK, _MUNMAP, _MMAP = 29, 63, 64, 66, 96, 214, 215, 222
_CLOSE, _LLSEEK, _READV, _SIGACTION, _SIGPROCMASK, _GETPID, _GETTID = 57, 62, 65, 134, 135, 172, 178
_MREMAP, _MPROTECT, _MADVISE, _CLOCK_GETTIME, _CLOCK_GETTIME64 = 216, 226, 233, 113, 403
_GETAFFINITY = 123
_EXITS = 93, 94
# kill, tkill and tgkill, each with the register that holds its signal.
_KILLS = {129: 1, 130: 1, 131: 2}
_EIO, _EBADF, _ENOMEM, _EINVAL, _ENOTTY, _ESPIPE = 5, 9, 12, 22, 25, 29
# Calls that always get the same answer. A C library copes with each of these refusals.
_ANSWERS = {
    **dict.fromkeys((_SET_TID_ADDRESS, _GETPID, _GETTID), 1),
    **dict.fromkeys((_CLOSE, _SIGACTION, _SIGPROCMASK), 0),
    _IOCTL: -_ENOTTY,
    _LLSEEK: -_ESPIPE,
    _MREMAP: -_ENOMEM,
    **dict.fromkeys((_MADVISE, _GETAFFINITY), -_EINVAL),
}
_PROT_EXEC, _MAP_FIXED, _MAP_ANONYMOUS = 0x4, 0x10, 0x20
_AT_PHDR, _AT_PHENT, _AT_PHNUM, _AT_PAGESZ, _AT_RANDOM = 3, 4, 5, 6, 25


class Process(Machine):
    """A machine that holds one program, and is the kernel beneath it."""

    def execute(
        self, source: Source, arguments: Sequence[str], stdin: BinaryIO, stdout: BinaryIO, stderr: BinaryIO
    ) -> CallResult:
        """The result's value is the exit status."""
        name = "the program" if isinstance(source, bytes) else os.fspath(source)
        content = source if isinstance(source, bytes) else read_file(source)
        if (kind := loader.file_type(content, name)) != loader.ET_EXEC:
            what = "a shared library" if kind == loader.ET_DYN else "an object file"
            hint = "Use `hvx run` for a skel, or call its functions with hvxdsl.sim.Machine."
            raise HvxError(f"{name} is {what}, not a static program", hint=hint)
        image = self._images[self.load(content, name)]
        self._stdin, self._outputs = stdin, {1: stdout, 2: stderr}
        self._mappings: dict[int, Buffer] = {}
        self._heap_start = self._break = round_up(max(buffer.end for buffer in image.buffers), PAGE)
        self._heap: Buffer | None = None
        optimiser, whole_pages = self._processor.optimiser, self._memory.has_only_whole_pages()
        optimiser.options = replace(optimiser.options, marks_writes=False, whole_pages=whole_pages)
        self._calls: dict[int, Callable[[int, int, int, int], int]] = {
            _READ: lambda descriptor, address, size, _: self._read(descriptor, address, size),
            _WRITE: lambda descriptor, address, size, _: self._write(descriptor, self.read(address, size)),
            _READV: lambda descriptor, table, count, _: self._in_pieces(_READ, descriptor, table, count),
            _WRITEV: lambda descriptor, table, count, _: self._in_pieces(_WRITE, descriptor, table, count),
            _CLOCK_GETTIME: lambda _, address, *__: self._tell_time(thread, address, "<2I"),
            _CLOCK_GETTIME64: lambda _, address, *__: self._tell_time(thread, address, "<2Q"),
            _MPROTECT: lambda address, _, protection, __: self._protect(address, protection),
            _BRK: lambda end, *_: self._move_break(end),
            _MUNMAP: lambda address, size, *_: self._unmap(address, size),
            _MMAP: lambda _, size, protection, flags: self._map(size, protection, flags),
        }
        self._processor.system_call = self._system_call
        top = self._build_stack([name, *arguments], image.program_headers)
        # Linux gives a program no VTCM.
        self._processor.timing.shared.gathers_anywhere = not self._strict
        self._processor.begin_call()
        thread = self._processor.start_thread(image.entry, (), top, 0)
        thread.state.r[abi.LR], thread.state.c[Control.USR] = 0, _INITIAL_USR
        try:
            result = self._run(thread)
        except KeyboardInterrupt:
            notice = SimulationError("interrupted", "interrupted")
            self.log(str(self._processor.blame(notice, self._processor.position(thread))))
            raise
        return replace(result, value64=result.value & 0xFF)

    def _build_stack(self, arguments: Sequence[str], headers: range) -> int:
        stack = self.allocate(_STACK_BYTES, "stack")
        stack.is_stack = True
        top = seed = stack.end - 16
        pointers = []
        for argument in arguments:
            text = os.fsencode(argument) + b"\0"
            top -= len(text)
            self.write(top, text)
            pointers.append(top)
        # A C library finds the image of thread-local storage through the program headers.
        words = [len(pointers), *pointers, 0, 0, _AT_PHDR, headers.start, _AT_PHENT, headers.step]
        words += [_AT_PHNUM, len(headers), _AT_PAGESZ, PAGE, _AT_RANDOM, seed, 0, 0]
        top = (top - 4 * len(words)) & -16
        self.write(top, struct.pack(f"<{len(words)}I", *words))
        return top

    def _system_call(self, thread: Thread, trap: int) -> None:
        registers = thread.state.r
        number = registers[_NUMBER_REGISTER]
        if trap != _SYSTEM_CALL_TRAP:
            raise SimulationError("unsupported", f"trap0(#{trap}) is no Linux system call")
        if number in _EXITS:
            thread.done = True
        elif number in self._calls:
            registers[0] = self._calls[number](*registers[:4].tolist()) & abi.WORD_MASK
        elif number in _ANSWERS:
            registers[0] = _ANSWERS[number] & abi.WORD_MASK
        elif number in _KILLS:
            if signal := registers[_KILLS[number]]:
                raise SimulationError("abort", f"the program gave up with signal {signal}")
            registers[0] = 0
        else:
            hint = "A program has its standard streams, memory and a clock, but no files, threads or signals."
            raise SimulationError("unsupported", f"system call {number} is not modelled", hint=hint)

    def _read(self, descriptor: int, address: int, size: int) -> int:
        if descriptor != 0:
            return -_EBADF
        try:
            # Like the system call, `read1` returns what has arrived without waiting for the rest.
            content = getattr(self._stdin, "read1", self._stdin.read)(min(size, _LARGEST_READ))
        except OSError:
            return -_EIO
        self.write(address, content)
        return len(content)

    def _write(self, descriptor: int, content: bytes) -> int:
        if descriptor not in self._outputs:
            return -_EBADF
        try:
            self._outputs[descriptor].write(content)
            self._outputs[descriptor].flush()
        except BrokenPipeError:
            raise
        except OSError:
            return -_EIO
        return len(content)

    def _in_pieces(self, call: int, descriptor: int, table: int, count: int) -> int:
        if count > _MOST_PIECES:
            return -_EINVAL
        total = 0
        for address, size in struct.iter_unpack("<II", self.read(table, 8 * count)):
            if (done := self._calls[call](descriptor, address, size, 0)) < 0:
                return total or done
            total += done
            if done < size:
                break
        return total

    def _tell_time(self, thread: Thread, address: int, layout: str) -> int:
        self.write(address, struct.pack(layout, *divmod(clock.nanoseconds(thread), clock.NANOSECONDS)))
        return 0

    def _move_break(self, end: int) -> int:
        if end < self._heap_start:
            return self._break
        try:
            if self._heap is None:
                self._heap = self._memory.map(self._heap_start, 0, "heap", writable=True)
            self._memory.resize(self._heap, round_up(end, PAGE) - self._heap_start)
            self._break = end
        except HvxError:
            pass
        return self._break

    def _map(self, size: int, protection: int, flags: int) -> int:
        if flags & _MAP_FIXED or not flags & _MAP_ANONYMOUS or not size:
            return -_EINVAL
        try:
            buffer = self._memory.allocate(round_up(size, PAGE), "mmap", guard=PAGE)
        except HvxError:
            return -_ENOMEM
        buffer.executable = bool(protection & _PROT_EXEC)
        self._mappings[buffer.address] = buffer
        return buffer.address

    def _protect(self, address: int, protection: int) -> int:
        """Grants the right to execute, and takes no right away."""
        buffer = self._memory.containing(address)
        if buffer is None:
            return -_ENOMEM
        buffer.executable |= bool(protection & _PROT_EXEC)
        return 0

    def _unmap(self, address: int, size: int) -> int:
        if address in self._mappings and round_up(size, PAGE) >= self._mappings[address].size:
            self.free(self._mappings.pop(address))
        return 0


class _KeptOutput(io.BytesIO):
    """An endless loop that prints would fill the host's memory long before it spent its packets."""

    def write(self, content: Any, /) -> int:
        if self.tell() + len(content) > _MOST_KEPT_OUTPUT:
            message = f"the run was stopped after {_MOST_KEPT_OUTPUT:,} bytes of output"
            raise SimulationError("budget", message, hint="`hvx sim` passes on output of any length.")
        return super().write(content)


def run_program(
    source: Source,
    arguments: Sequence[str] = (),
    *,
    stdin: bytes = b"",
    ieee_fp: IeeeMode = False,
    strict: bool = False,
    packet_budget: int | None = PROGRAM_PACKET_BUDGET,
    trace: Callable[[TraceEvent], object] | None = None,
) -> ProgramResult:
    """Run a static program to its exit. `strict` is as in `hvx sim --strict`."""
    stdout, stderr = _KeptOutput(), _KeptOutput()
    with Process(
        ieee_fp=ieee_fp, strict_alignment=strict, packet_budget=packet_budget, trace=trace
    ) as process:
        result = process.execute(source, arguments, io.BytesIO(stdin), stdout, stderr)
    return ProgramResult(
        result.value, stdout.getvalue(), stderr.getvalue(), result.packets, result.cycles, result.core_cycles
    )
