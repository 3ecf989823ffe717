"""A simulated DSP process: its memory, its loaded modules and calls into them."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from hvxdsl.asm import DecodedPacket
from hvxdsl.elf import shells
from hvxdsl.errors import HvxError, Location
from hvxdsl.isa.instruction import PARSE_DUPLEX, PARSE_LAST, PARSE_MASK
from hvxdsl.sim import abi, loader
from hvxdsl.sim.engine.handlers import Dialect, IeeeMode
from hvxdsl.sim.engine.region import RegionOptions
from hvxdsl.sim.engine.state import slot
from hvxdsl.sim.faults import SimulationError
from hvxdsl.sim.host.float_mode import default_float_mode
from hvxdsl.sim.imports.call import Import, ImportCall
from hvxdsl.sim.loader import Image
from hvxdsl.sim.memory import Buffer, Memory, round_up
from hvxdsl.sim.module import Module
from hvxdsl.sim.poison import Poison
from hvxdsl.sim.processor import Processor
from hvxdsl.sim.profiling import Outset, profile_of
from hvxdsl.sim.results import CallResult
from hvxdsl.sim.semantics import Control
from hvxdsl.sim.threads import Thread
from hvxdsl.sim.timing.chip import Chip
from hvxdsl.sim.timing.model import TimingModel
from hvxdsl.sim.timing.records import LINE_BYTES
from hvxdsl.sim.tracing import Registers, TraceEvent

if TYPE_CHECKING:
    from hvxdsl.sim.imports.firmware import Firmware

DEFAULT_PACKET_BUDGET = 4_000_000_000
_FIRST_NEW_QFLOAT_ARCH = 79

Source = str | os.PathLike[str] | bytes
_Machine = TypeVar("_Machine", bound="Machine")


def _to_stderr(message: str) -> None:
    print(message, file=sys.stderr)


def _require_limit(name: str, value: object) -> None:
    if value is not None and not (
        isinstance(value, int | float | np.integer | np.floating) and 0 <= float(value) < 2**63
    ):
        raise HvxError(f"{name} is {value!r}, but must be None or a number from 0 to 2**63")


def _require_function(name: str, value: object) -> None:
    if not callable(value):
        raise HvxError(f"{name} is {value!r}, but must be a function, such as print")


class Machine:
    """A V73 DSP with 128-byte HVX, which checks what a phone does not. See docs/simulator.md.

    One Python thread at a time may use it. It stays usable after a fault.
    """

    def __init__(
        self,
        *,
        ieee_fp: IeeeMode = False,
        packet_budget: int | None = DEFAULT_PACKET_BUDGET,
        imports: Mapping[str, Import | int | None] | None = None,
        strict_alignment: bool = True,
        stack_bytes: int = 16384,
        thread_limit: int | None = None,
        profile: bool = False,
        cache_model: bool = False,
        log: Callable[[str], object] = _to_stderr,
        trace: Callable[[TraceEvent], object] | None = None,
        chip: Chip | str | os.PathLike[str] | None = None,
        check_races: bool = True,
    ) -> None:
        if ieee_fp not in (False, True, "zeros"):
            raise HvxError(f"ieee_fp is {ieee_fp!r}, but must be False, True or 'zeros'")
        if not isinstance(stack_bytes, int | np.integer) or stack_bytes <= 0 or stack_bytes % 8:
            raise HvxError(f"stack_bytes is {stack_bytes!r}, but must be a positive multiple of 8")
        _require_limit("packet_budget", packet_budget)
        _require_limit("thread_limit", thread_limit)
        _require_function("log", log)
        for name, provider in (imports or {}).items():
            is_address = isinstance(provider, int | np.integer) and 0 <= provider <= abi.WORD_MASK
            if not (is_address or provider is None or callable(provider)):
                raise HvxError(f"import {name!r} is {provider!r}, but must be a function, an address or None")
        self.packet_budget = packet_budget
        self.thread_limit = thread_limit
        self.log = log
        # The buffers that the host has mapped by file descriptor, as `fastrpc_mmap` does.
        self.descriptors: dict[int, Buffer] = {}
        self._imports = dict(imports or {})
        self._stack_bytes = stack_bytes
        self._profile, self._reports_misses = profile, cache_model
        self.chip = chip if isinstance(chip, Chip) else Chip.load(chip)
        self._strict = strict_alignment
        memory = Memory()
        self._open_processor: Processor | None = Processor(
            memory,
            Dialect(ieee_fp, strict_alignment),
            self._locate,
            RegionOptions(strict_alignment, profile, self.chip),
            TimingModel(self.chip, memory, profiles=profile, reports_races=check_races),
        )
        self.set_trace(trace)
        self._images: dict[Module, Image] = {}
        self._bound: dict[str, int | None] = {}
        self._idle_stacks: list[Buffer] = []
        self._returned_at = 0

    def __enter__(self: _Machine) -> _Machine:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Give back all memory and address space, without running the modules' finalisers."""
        if self._open_processor is None:
            return
        if self._open_processor.current is not None:
            raise HvxError("a machine cannot be closed during one of its calls")
        self._images.clear()
        self.descriptors.clear()
        vars(self).pop("_firmware", None)
        self._open_processor.close()
        self._open_processor = None

    @property
    def _processor(self) -> Processor:
        if self._open_processor is None:
            raise HvxError("the machine is closed")
        return self._open_processor

    @property
    def _memory(self) -> Memory:
        return self._processor.memory

    @property
    def poison(self) -> Poison:
        """What registers, stacks, heap blocks and VTCM hold when they are new."""
        return self._memory.poison

    @poison.setter
    def poison(self, poison: Poison) -> None:
        self._memory.poison = poison

    # Memory.

    def allocate(
        self, size: int, name: str = "buffer", *, writable: bool = True, offset: int = 0, vtcm: bool = False
    ) -> Buffer:
        """Zeroed memory between guards, `offset` bytes past a page boundary, or else in one page of VTCM."""
        if not vtcm:
            return self._memory.allocate(int(size), name, writable=writable, offset=int(offset))
        if size <= 0 or offset or not writable:
            raise HvxError(
                f"buffer {name!r} is in VTCM, so it must be writable, not empty, and without an offset"
            )
        return self._memory.allocate_vtcm(int(size), name)

    def free(self, buffer: Buffer) -> None:
        self._memory.free(buffer)
        if buffer.executable:
            self._processor.forget_code(buffer.address, buffer.end)

    def read(self, address: int, size: int) -> bytes:
        return self._memory.view(int(address), int(size)).tobytes()

    def write(self, address: int, content: bytes) -> None:
        """Store as the guest would: checked, and counted as written."""
        self._memory.view(int(address), len(content), write=True)[:] = np.frombuffer(content, np.uint8)

    # Modules.

    def load(
        self, source: Source | list[Source], name: str | None = None, *, strict_imports: bool = False
    ) -> Module:
        """Load a .so, a static program, or a .o or a list of them, bind its imports and run its initialisers.

        With `strict_imports`, a library does not get those of our imports that phones lack.
        """
        files = [loader.read_source(each) for each in (source if isinstance(source, list) else [source])]
        image = Image(name or " + ".join(label for label, _ in files))
        kind, content = loader.common_type(files, name), files[0][1]
        image.arch = loader.architecture(content)
        module = None
        try:
            if kind == loader.ET_DYN:
                self._load_library(image, content, strict_imports)
            elif kind == loader.ET_EXEC:
                loader.load_program(self._memory, image, content, whole_pages=not self._strict)
            else:
                from hvxdsl.sim.object_loader import load_objects

                load_objects(self._memory, image, files, self._resolve)
            module = Module(self, image)
            self._images[module] = image
            if image.arch >= _FIRST_NEW_QFLOAT_ARCH:
                image.notes.append(
                    f"{image.name} is built for V{image.arch}, which rounds qfloat differently; "
                    "this run uses V73 arithmetic"
                )
            for note in image.notes:
                self.log(f"note: {note}")
            for initialiser in image.initialisers:
                self.call(initialiser)
        except BaseException:
            self._discard(image)
            raise
        return module

    def _load_library(self, image: Image, content: bytes, strict_imports: bool) -> None:
        """An object may yet be linked with --wrap, but a library's imports are final."""
        supplied = set(self._imports).union(*(other.exports for other in self._images.values()))
        lacking = []

        def resolve(name: str) -> int | None:
            if shells.is_unexported(name) and name not in supplied:
                if strict_imports:
                    return None
                lacking.append(name)
            return self._resolve(name)

        loader.load_library(self._memory, image, content, resolve)
        if lacking:
            image.notes.append(f"{image.name} imports what phones lack: use {shells.replacements(lacking)}")

    def load_code(self, code: bytes, name: str = "the code") -> Module:
        """Load bare packets, which start at the module's `base`."""
        image = Image(name, self._memory.find_room(len(code)))
        loader.place(self._memory, image, "code", image.base, code, len(code), executable=True)
        module = Module(self, image)
        self._images[module] = image
        return module

    def unload(self, module: Module) -> None:
        """Run a module's finalisers and unmap it."""
        self._require_loaded(module)
        image = self._images[module]
        try:
            for finaliser in image.finalisers:
                self.call(finaliser)
            if "_firmware" in vars(self):
                self._firmware.cxx.run_handlers(self, image.holds)
        finally:
            self._discard(image)

    def _require_loaded(self, module: Module) -> None:
        if module not in self._images:
            raise HvxError(f"{module.name} is not loaded in this machine, or the machine is closed")

    def _discard(self, image: Image) -> None:
        self._images = {module: other for module, other in self._images.items() if other is not image}
        if "_firmware" in vars(self):
            self._firmware.cxx.take_handlers(image.holds)
        for buffer in image.buffers:
            self.free(buffer)

    @cached_property
    def _firmware(self) -> Firmware:
        from hvxdsl.sim.imports.firmware import Firmware

        return Firmware(self, self._processor)

    def _resolve(self, name: str) -> int | None:
        """The user's imports come first, then earlier modules' exports, then the firmware's."""
        if name not in self._imports and name.removeprefix("__wrap_") in self._imports:
            name = name.removeprefix("__wrap_")
        if name not in self._imports:
            for image in self._images.values():
                if name in image.exports:
                    return image.symbols[name]
        if name not in self._bound:
            provider = self._imports[name] if name in self._imports else self._firmware.provide(name)
            self._bound[name] = self._entry_to(name, provider) if callable(provider) else provider
        return self._bound[name]

    def _entry_to(self, name: str, function: Import) -> int:
        return self._processor.host_function(
            name, lambda thread: function(ImportCall(self, self._memory, thread))
        )

    def _module_at(self, address: int) -> Module | None:
        buffer = self._memory.containing(address)
        return next((module for module, image in self._images.items() if buffer in image.buffers), None)

    def _locate(self, address: int) -> tuple[Location | None, str]:
        if module := self._module_at(address):
            return module.location(address), f"{address:#x} ({module.describe(address)})"
        return None, f"{address:#x}"

    # Running.

    def call(self, address: int, *arguments: abi.Scalar, vectors: Iterable[NDArray[Any]] = ()) -> CallResult:
        """Call a C function. NumPy's 64-bit scalars go as pairs, and a Python float as a `float`."""
        if not isinstance(address, int | np.integer):
            raise HvxError(f"cannot call {address!r}, which is no address", hint="Module.call takes a name.")
        if not 0 <= address <= abi.WORD_MASK:
            raise HvxError(f"cannot call {address:#x}, which is not a 32-bit address")
        processor = self._processor
        for argument in arguments:
            if isinstance(argument, Buffer):
                self._memory.require_mapped(argument)
        with default_float_mode():
            registers, stacked = abi.lay_out(arguments)
        vector_registers = abi.lay_out_vectors(vectors)
        with default_float_mode():
            processor.begin_call()
        stack = self._take_stack(round_up(4 * len(stacked), 8))
        processor.poison_stack(stack.bytes[: self._stack_bytes])
        top = stack.address + self._stack_bytes
        stack.bytes[self._stack_bytes :].view("<u4")[: len(stacked)] = stacked
        thread = processor.start_thread(int(address), registers, top, stack.address)
        for number, mark in abi.CALLEE_SAVED.items():
            thread.state.r[number] = mark
        for number, content in vector_registers.items():
            thread.state.v[number] = np.frombuffer(content, np.uint8)
        if module := self._module_at(address):
            thread.state.c[Control.GP] = self._images[module].global_pointer
        try:
            result = self._run(thread)
        finally:
            self._idle_stacks.append(stack)
            if "_firmware" in vars(self) and processor.current is None:
                self._firmware.console.flush()
        self._returned_at = processor.last_packet(thread)
        if not thread.exited:
            self._check_preserved(thread, {**abi.CALLEE_SAVED, abi.SP: top})
        return result

    def _take_stack(self, argument_bytes: int) -> Buffer:
        size = self._stack_bytes + argument_bytes
        stack = next((stack for stack in self._idle_stacks if stack.size == size), None)
        if stack is None:
            stack = self._memory.allocate(size, "stack")
            stack.is_stack = True
        else:
            self._idle_stacks.remove(stack)
        return stack

    def _run(self, thread: Thread) -> CallResult:
        processor, clock, model = self._processor, thread.state.clock, self._processor.timing.shared
        packets, start, core, missed = processor.packets, clock.now, clock.core, model.lines_missed
        outset = Outset(processor) if self._profile else None
        with default_float_mode():
            processor.run(thread, None if self.packet_budget is None else int(self.packet_budget))
        return CallResult(
            thread.state.r[1] << 32 | thread.state.r[0],
            processor.packets - packets,
            clock.now - start,
            None if outset is None else profile_of(processor, thread, outset, start),
            (model.lines_missed - missed) * LINE_BYTES if self._reports_misses else None,
            thread.state.v[:2].tobytes(),
            clock.core - core,
        )

    def _check_preserved(self, thread: Thread, expected: Mapping[int, int]) -> None:
        clobbered = sorted(number for number, value in expected.items() if thread.state.r[number] != value)
        if not clobbered:
            return
        names = ", ".join(f"r{number}" for number in clobbered)
        error = SimulationError(
            "clobbered-register",
            f"the function changes callee-saved {names} and returns without restoring",
            hint="Save and restore r16 to r27, sp and fp, or use r0 to r15 and r28.",
        )
        writers = {
            node.address
            for node in self._processor.graph.nodes
            if node.records and node.plan and slot("R", clobbered[0]) in dict(node.plan.timing.scalar_writes)
        }
        raise self._processor.blame(error, writers.pop() if len(writers) == 1 else self._returned_at)

    def require_written(self, buffer: Buffer, element_bytes: int = 1) -> None:
        """Raise SimulationError, naming the packet that ended the last call, if any byte is unwritten."""
        missing = np.flatnonzero(buffer.unwritten())
        if len(missing):
            count, total = len(np.unique(missing // element_bytes)), -(-buffer.size // element_bytes)
            message = (
                f"{count:,} of {total:,} elements are unwritten, from {{place}}, when the function returns"
            )
            error = self._memory.fault_at("unwritten", buffer.address + int(missing[0]), message)
            raise self._processor.blame(error, self._returned_at)

    # Debugging.

    def packet_at(self, address: int) -> DecodedPacket:
        return self._processor.packet_at(address)

    def set_trace(self, trace: Callable[[TraceEvent], object] | None) -> None:
        """Have `trace`, such as `print`, called after every packet. None ends the tracing."""
        if trace is not None:
            _require_function("trace", trace)
        self._processor.trace = trace
        self._processor.optimiser.discard_regions()

    def set_breakpoint(self, address: int, action: Callable[[Registers], object] | None) -> None:
        """Have `action` called before each run of the packet at `address`. None removes the breakpoint."""
        if not isinstance(address, int | np.integer):
            raise HvxError(f"cannot set a breakpoint at {address!r}", hint="Module.symbol gives an address.")
        address = int(address)
        if action is None:
            self._processor.breakpoints.pop(address, None)
        else:
            _require_function("a breakpoint's action", action)
            self._require_packet_start(address)
            self._processor.breakpoints[address] = action
            self._processor.optimiser.discard_regions()
        self._processor.graph.hold(address, action is not None)

    def _require_packet_start(self, address: int) -> None:
        refusal = f"cannot set a breakpoint at {address:#x}"
        try:
            self.packet_at(address)
        except SimulationError:
            raise HvxError(f"{refusal}: there is no packet there") from None
        # A symbol may follow data, which can look like the start of a packet.
        if any(address in module.symbols.values() for module in self._images):
            return
        with contextlib.suppress(SimulationError):
            if int.from_bytes(self.read(address - 4, 4), "little") & PARSE_MASK not in (
                PARSE_LAST,
                PARSE_DUPLEX,
            ):
                raise HvxError(f"{refusal}: it is in the middle of a packet")
