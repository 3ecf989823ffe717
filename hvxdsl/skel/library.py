"""A built kernel or program, and the files that it can be saved as."""

from __future__ import annotations

import dataclasses
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hvxdsl.asm import assemble
from hvxdsl.elf import weights
from hvxdsl.elf.object_writer import write_object
from hvxdsl.elf.record import SECTION, encode_record
from hvxdsl.elf.shared_writer import write_shared
from hvxdsl.elf.signature import Method, ParameterValue, Signature, Variant
from hvxdsl.encoders import Function
from hvxdsl.errors import HvxError
from hvxdsl.files import write_files
from hvxdsl.skel import abi, dma, hmx
from hvxdsl.skel.context import Context
from hvxdsl.skel.entry import Entry
from hvxdsl.skel.handle import FORK_JOIN, Handle
from hvxdsl.skel.header import has_plain_function, plain_function_name, write_header
from hvxdsl.skel.histogram import COUNT_BYTES, emit_histogram
from hvxdsl.skel.imports import Imports
from hvxdsl.skel.options import Options
from hvxdsl.skel.routines import Compiled, Linker

SUFFIXES = (".so", ".o", ".h", ".s", ".bin", weights.SUFFIX)
MOST_METHODS = abi.BIND_METHOD - abi.RUN_METHOD
_NOMINAL_NOTE = "power=nominal may be slower than no vote, as any vote replaces FastRPC's own, which is high"


@dataclass(frozen=True)
class Body:
    """The code for one capacity: a C function of the checked remote_arg array that returns a status."""

    variant: Variant
    routine: Compiled


@dataclass(frozen=True)
class Program:
    """All that goes into a library. `weights` are the parts of its weights file, in order."""

    name: str
    methods: Mapping[str, Sequence[Body]]
    options: Options
    parameters: Mapping[str, object]
    state_bytes: int = 0
    weights: Sequence[bytes] = ()
    is_lone_kernel: bool = True
    vtcm_bytes: int = 0


class Library:
    """A built kernel or program. `bytes(library)` is the .so, and `code` is its executable segment."""

    def __init__(self, program: Program) -> None:
        options = program.options
        self._program = program
        self._bodies = {name: _by_capacity(name, bodies) for name, bodies in program.methods.items()}
        self.parameters = dict(program.parameters)
        self.signature = Signature(
            program.name,
            tuple(
                Method(name, number, tuple(body.variant for body in bodies))
                for number, (name, bodies) in enumerate(self._bodies.items(), abi.RUN_METHOD)
            ),
            {name: _recorded(value) for name, value in self.parameters.items()},
            options.target.arch,
            options.target.ieee_fp,
            options.threads,
            options.power,
            options.convention,
            program.state_bytes,
            weights.WeightsSpec.of(program.weights) if program.weights else None,
            program.vtcm_bytes,
        )
        self._function, imports, linker = self._generate(self.signature.entry, Entry.emit_skel)
        imports.end_library()
        self._imports = imports.names
        self.code = self._function.encode()
        self.signature = dataclasses.replace(
            self.signature,
            routines=tuple(linker.routines),
            lines=tuple(linker.lines),
            loops=tuple(linker.loops),
        )
        notes = dict.fromkeys(note for routine in linker.labels for note in routine.notes)
        self.notes = (*notes, *[_NOMINAL_NOTE] * (options.power == "nominal"))

    @cached_property
    def assembly(self) -> str:
        """Text that llvm-mc assembles to exactly `code`."""
        return self._function.assembly()

    @property
    def weights(self) -> bytes | None:
        """The content of its weights file, if it has one."""
        spec = self.signature.weights
        return None if spec is None else spec.file(self._program.weights)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the form that the suffix names: .so, .o, .h, .s, .bin or .weights.

        The weights of a .so are written beside it.
        """
        write_files(self._files(path))

    def _files(self, path: str | os.PathLike[str]) -> dict[str | os.PathLike[str], bytes]:
        forms: dict[str, Callable[[], bytes]] = {
            ".so": self.__bytes__,
            ".o": self._object_file,
            ".h": self._header,
            ".s": lambda: self.assembly.encode(),
            ".bin": lambda: self.code,
            weights.SUFFIX: self._weights_file,
        }
        files = {path: forms[form_of(path)]()}
        if form_of(path) == ".so" and self.signature.weights:
            files[weights.path_beside(path)] = self._weights_file()
        return files

    def __bytes__(self) -> bytes:
        signature = self.signature
        return write_shared(
            self.code,
            {signature.entry: 0},
            soname=signature.file_name,
            arch=signature.arch,
            imports=self._imports,
            notes={SECTION: encode_record(signature, self.code)},
        )

    def __repr__(self) -> str:
        return f"<Library {self.signature.name} for v{self.signature.arch}, {len(self.code):,} bytes of code>"

    def _generate(self, symbol: str, emit_entry: Callable[[Entry], None]) -> tuple[Function, Imports, Linker]:
        program = self._program
        code = Function(symbol, target=program.options.target)
        imports, linker = Imports(code), Linker(code)
        bodies = {name: [linker.label(body.routine) for body in each] for name, each in self._bodies.items()}
        layout = Context(
            workers=program.options.threads - 1 if FORK_JOIN in linker.services_called() else 0,
            mailbox_bytes=max(routine.code.mailbox_bytes for routine in linker.labels),
            state_bytes=program.state_bytes,
            has_weights=bool(program.weights),
            vtcm_bytes=program.vtcm_bytes,
            has_copies=not linker.services_called().isdisjoint({dma.ENQUEUE, dma.WAIT}),
            has_hmx=not linker.services_called().isdisjoint(hmx.SERVICES),
        )
        handle = Handle(code, imports, layout) if layout.is_needed else None
        emit_entry(Entry(code, imports, self.signature, handle, bodies))
        if handle is not None:
            handle.emit(linker.services_called())
        services = dict(handle.services) if handle else {}
        if COUNT_BYTES in linker.services_called():
            services[COUNT_BYTES] = emit_histogram(code)
        linker.place(services)
        return code, imports, linker

    def _header(self) -> bytes:
        variant = self.signature.variants[0]
        is_simple = has_plain_function(self.signature) and not variant.dims and not variant.computed
        return write_header(
            self.signature, is_program=not (self._program.is_lone_kernel and is_simple)
        ).encode()

    def _weights_file(self) -> bytes:
        if (content := self.weights) is None:
            raise HvxError(f"{self.signature.name} has no weights to write")
        return content

    def _object_file(self) -> bytes:
        if not has_plain_function(self.signature):
            raise HvxError(
                f"{self.signature.name} cannot be a .o, which is one plain function with no open or close",
                hint="Several methods, state and weights need a .so.",
            )
        code, imports, _ = self._generate(plain_function_name(self.signature), Entry.emit_plain)
        if not imports.names:
            return code.object_file()
        return write_object(assemble(imports.end_object(), self._program.options.target))


def form_of(path: str | os.PathLike[str]) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise HvxError(
            f"cannot tell what to write to {path}: its suffix must be one of {', '.join(SUFFIXES)}"
        )
    return suffix


def _by_capacity(name: str, bodies: Sequence[Body]) -> list[Body]:
    """The bodies from smallest to largest, once it is clear that one entry can serve them all."""
    variants = [body.variant for body in bodies]
    if len({variant.geometry for variant in variants}) < len(variants):
        raise HvxError(
            f"two capacities of {name} have the same geometry, so a call could not choose between them",
            hint="Name the frames in k.geometry(...).",
        )
    kinds = {
        (
            len(v.geometry),
            len(v.buffers),
            v.mask,
            *(dim.name for dim in (*v.dims, *v.computed)),
            *((t.name, t.dtype, len(t.shape)) for t in v.tensors),
        )
        for v in variants
    }
    if len(kinds) > 1:
        raise HvxError(f"every capacity of {name} must have the same tensors, and all or none a workspace")
    return sorted(
        bodies,
        key=lambda body: (body.variant.capacity or 0, sum(math.prod(t.shape) for t in body.variant.tensors)),
    )


def _recorded(value: object) -> ParameterValue:
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, tuple | list):
        return tuple(map(_recorded, value))
    # A repr could hold an address, and the bytes must be the same on every build.
    return str(getattr(value, "name", None) or getattr(value, "__name__", None) or type(value).__name__)
