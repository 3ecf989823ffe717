"""Turns LLVM IR text into host code in this process."""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from functools import cache

import llvmlite.binding as llvm

from hvxdsl.cache import Store
from hvxdsl.sim.semantics import Helper, host_cpu

# What `function` replaces by a name unique to the text.
ENTRY = "@entry.point"
# These decode a jump slowly if it crosses a 32-byte boundary, and checked code is full of jumps.
_SKYLAKES = ("skylake", "skylake-avx512", "cascadelake", "cooperlake")
# An option that LLVM does not know ends the process, so later versions go without.
_LAST_TUNED_LLVM = 22
_OBJECTS = Store("sim-1")


class Effort(IntEnum):
    """How hard LLVM works on a module."""

    # Its fast instruction selector and register allocator: good enough for one scalar instruction.
    QUICK = 0
    USUAL = 1
    THOROUGH = 2
    # Only its usual instruction selector and register allocator.
    LITERAL = 4


def _tuning(triple: str, cpu: str) -> dict[str, bool]:
    """The options of LLVM to turn from their defaults, which changes no result."""
    if not triple.startswith("x86_64") or llvm.llvm_version_info[0] > _LAST_TUNED_LLVM:
        return {}
    # A guest's compiler chose its selects because branches there would be mispredicted.
    options = {"x86-cmov-converter": False}
    if cpu in _SKYLAKES:
        options["x86-branches-within-32B-boundaries"] = True
    return options


@contextmanager
def _options_set(options: dict[str, bool]) -> Iterator[None]:
    """They belong to the whole process, which may have other users of LLVM."""
    for name, value in options.items():
        llvm.set_option("hvx", f"-{name}={value:d}")
    try:
        yield
    finally:
        for name, value in options.items():
            llvm.set_option("hvx", f"-{name}={not value:d}")


class Linker:
    """Compiles modules, or finds them on disk. Their code stays for the life of the process."""

    def __init__(self) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        cpu, features = host_cpu.name_and_features()
        self._triple = llvm.get_process_triple()
        target = llvm.Target.from_triple(self._triple)
        self._quick_machine, self._machine, engine_machine = (
            target.create_target_machine(cpu, features, opt=level, reloc="pic", codemodel="small", jit=True)
            for level in (0, 2, 2)
        )
        # llvmlite's memory manager keeps an object's sections together, as the small code model needs.
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), engine_machine, use_lmm=True)
        self._options = _tuning(self._triple, cpu)
        self._identity = f"{llvm.llvm_version_info} {self._triple} {cpu} {features} {self._options}\n"
        self._addresses: dict[str, int] = {}
        self._lock = threading.RLock()

    def function(self, text: str, helpers: Iterable[Helper] = (), effort: Effort = Effort.USUAL) -> int:
        """The address of the function that `text` defines as ENTRY."""
        name = "hvx." + hashlib.sha256(text.encode()).hexdigest()[:32]
        with self._lock:
            for helper in helpers:
                if helper.name not in self._addresses:
                    self.define(
                        helper.name, helper.module, Effort.LITERAL if helper.is_tuned else Effort.THOROUGH
                    )
            return self.define(name, text.replace(ENTRY, "@" + name), effort)

    def define(self, name: str, text: str, effort: Effort = Effort.USUAL) -> int:
        """Link a module once, for later modules to call, and return the address of its function `name`."""
        with self._lock:
            if name not in self._addresses:
                key = hashlib.sha256(f"{self._identity}{effort:d}{text}".encode()).hexdigest()
                code = _OBJECTS.fetch(key)
                if code is None:
                    code = self._compile(text, effort)
                    _OBJECTS.store(key, code)
                self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
                self._engine.finalize_object()
                self._addresses[name] = self._engine.get_function_address(name)
            return self._addresses[name]

    def address(self, name: str) -> int:
        """Of any function of a module that is linked."""
        with self._lock:
            return int(self._engine.get_function_address(name))

    def _compile(self, text: str, effort: Effort) -> bytes:
        with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
            module.triple = self._triple
            module.data_layout = str(self._machine.target_data)
            # LLVM aborts the process on invalid IR, whereas this raises.
            module.verify()
            tuning = llvm.create_pipeline_tuning_options(speed_level=2)
            with llvm.create_pass_builder(self._machine, tuning) as builder:
                is_whole = effort is Effort.THOROUGH
                passes = builder.getModulePassManager() if is_whole else llvm.create_new_module_pass_manager()
                if effort in (Effort.QUICK, Effort.USUAL):
                    passes.add_sroa_pass()
                    passes.add_instruction_combine_pass()
                    passes.add_simplify_cfg_pass()
                with passes:
                    passes.run(module, builder)
            machine = self._quick_machine if effort is Effort.QUICK else self._machine
            with _options_set(self._options):
                code: bytes = machine.emit_object(module)
            return code


_creation = threading.Lock()
_linker = cache(Linker)


def linker() -> Linker:
    with _creation:
        return _linker()
