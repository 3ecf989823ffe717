"""What a kernel declares: its tensors, its workspace and its geometry."""

from __future__ import annotations

from dataclasses import replace

from hvxdsl.compiler.ir.nodes import VECTOR_BYTES, Buffer
from hvxdsl.elf.signature import MAX_BUFFER_BYTES, TensorSpec, Variant
from hvxdsl.errors import HvxError, Location, user_location
from hvxdsl.lang.tensors import Storage
from hvxdsl.lang.tracing.recorder import mistake


def whole_vectors(size: int) -> int:
    return size + -size % VECTOR_BYTES


class Interface:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.specs: dict[str, TensorSpec] = {}
        self.storages: dict[str, Storage] = {}
        self.locations: dict[str, Location | None] = {}
        self.workspace: list[Buffer] = []
        self.workspace_bytes = 0
        self.tables: dict[bytes, Storage] = {}
        self.geometry: tuple[int, ...] | None = None
        self.mask: str | None = None

    def declare(self, spec: TensorSpec, role: str) -> Storage:
        if spec.name in self.specs:
            raise mistake(f"the name {spec.name} is already declared, at {self.locations[spec.name]}")
        self.specs[spec.name], self.locations[spec.name] = spec, user_location()
        self.storages[spec.name] = Storage(Buffer(spec.name, spec.nbytes, writable=role == "output"), role)
        return self.storages[spec.name]

    def follow_mask(self, name: str) -> None:
        self.specs[name] = replace(self.specs[name], valid=(1, 0))

    def reserve(self, size: int, per_thread: bool = False) -> Buffer:
        buffer = Buffer(
            "scratch", whole_vectors(size), writable=True, offset=self.workspace_bytes, per_thread=per_thread
        )
        self.workspace.append(buffer)
        self.workspace_bytes += buffer.size * (self.threads if per_thread else 1)
        if self.workspace_bytes > MAX_BUFFER_BYTES:
            raise mistake(f"the workspace takes {self.workspace_bytes:,} bytes, but must be under 2 GiB")
        return buffer

    def table(self, content: bytes) -> Storage:
        content = content.ljust(whole_vectors(len(content)), b"\0")
        return self.tables.setdefault(
            content, Storage(Buffer("table", len(content), False, content=content), "table")
        )

    def with_role(self, role: str) -> tuple[TensorSpec, ...]:
        return tuple(spec for name, spec in self.specs.items() if self.storages[name].role == role)

    def check_outputs(self, kernel: Location | None) -> None:
        if not self.with_role("output"):
            raise HvxError("this kernel has no output", location=kernel, hint="Declare one with k.output.")
        for spec in self.with_role("output"):
            if not self.storages[spec.name].is_written:
                raise HvxError(f"the output {spec.name} is never written", location=self.locations[spec.name])
            if spec.valid is not None and self.mask is None:
                raise HvxError(
                    f"{spec.name} has a valid length, but there is no k.mask",
                    location=self.locations[spec.name],
                )

    def variant(self) -> Variant:
        """The buffers of a call. It also tells each Buffer its place among them."""
        inputs, outputs = self.with_role("input"), self.with_role("output")
        first = next((spec for spec in inputs if spec.shape), outputs[0])
        geometry = first.shape[::-1] if self.geometry is None else self.geometry
        variant = Variant(geometry, inputs, outputs, self.workspace_bytes, self.mask)
        for name, storage in self.storages.items():
            storage.buffer.argument = variant.buffer_index(name)
        for buffer in self.workspace:
            buffer.argument = variant.workspace_index
        return variant
