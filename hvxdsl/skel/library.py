"""A built kernel, and the files that it can be saved as."""

from __future__ import annotations

import dataclasses
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hvxdsl.asm import assemble
from hvxdsl.elf.object_writer import write_object
from hvxdsl.elf.record import SECTION, encode_record
from hvxdsl.elf.shared_writer import write_shared
from hvxdsl.elf.signature import ParameterValue, Signature, Variant
from hvxdsl.encoders import Function
from hvxdsl.errors import HvxError
from hvxdsl.files import write_file
from hvxdsl.skel.entry import Entry
from hvxdsl.skel.header import plain_function_name, write_header
from hvxdsl.skel.options import Options
from hvxdsl.skel.runtime import Runtime

SUFFIXES = (".so", ".o", ".h", ".s", ".bin")


@dataclass(frozen=True)
class Body:
    """The code for one capacity.

    `emit` appends a C function that takes the checked remote_arg array and returns a status.
    """

    variant: Variant
    emit: Callable[[Function, Runtime], None]
    notes: tuple[str, ...] = ()


class Library:
    """A built kernel. `bytes(library)` is the .so, and `code` is its executable segment."""

    def __init__(
        self, name: str, bodies: Sequence[Body], options: Options, parameters: Mapping[str, object]
    ) -> None:
        self._bodies = _by_capacity(name, bodies)
        self._options = options
        self.parameters = dict(parameters)
        self.notes = tuple(dict.fromkeys(note for body in self._bodies for note in body.notes))
        signature = Signature(
            name,
            tuple(body.variant for body in self._bodies),
            {name: _recorded(value) for name, value in parameters.items()},
            options.target.arch,
            options.target.ieee_fp,
            options.threads,
            options.power,
            options.convention,
        )
        self._function, runtime = self._generate(signature.entry, Entry.emit_skel)
        runtime.end_library()
        self._imports = runtime.imports
        self.code = self._function.encode()
        self.signature = dataclasses.replace(
            signature, lines=tuple(self._function.line_table()), loops=runtime.loops
        )

    @cached_property
    def assembly(self) -> str:
        """Text that llvm-mc assembles to exactly `code`."""
        return self._function.assembly()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the form that the suffix names: .so, .o, .h, .s or .bin."""
        forms: dict[str, Callable[[], bytes]] = {
            ".so": self.__bytes__,
            ".o": self._object_file,
            ".h": lambda: write_header(self.signature).encode(),
            ".s": lambda: self.assembly.encode(),
            ".bin": lambda: self.code,
        }
        write_file(path, forms[form_of(path)]())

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

    def _generate(self, symbol: str, emit_entry: Callable[[Entry], None]) -> tuple[Function, Runtime]:
        code = Function(symbol, target=self._options.target)
        runtime = Runtime(code, self._options)
        entry = Entry(code, runtime, [body.variant for body in self._bodies], self._options)
        emit_entry(entry)
        for body, label in zip(self._bodies, entry.bodies, strict=True):
            code.bind(label)
            body.emit(code, runtime)
        runtime.emit_routines()
        return code, runtime

    def _object_file(self) -> bytes:
        code, runtime = self._generate(plain_function_name(self.signature), Entry.emit_plain)
        if not runtime.imports:
            return code.object_file()

        return write_object(assemble(runtime.end_object(), self._options.target))


def link(name: str, bodies: Sequence[Body], options: Options, parameters: Mapping[str, object]) -> Library:
    return Library(name, bodies, options, parameters)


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
        (len(v.geometry), v.input_buffers, v.mask, *((t.name, t.dtype, len(t.shape)) for t in v.tensors))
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
