"""What a kernel declares: its tensors, its sizes and its geometry; and the checks of a call against them."""

from __future__ import annotations

from dataclasses import dataclass, replace

from hvxdsl.compiler.ir.linear import Linear, Value
from hvxdsl.compiler.ir.nodes import Access, Buffer, Home, Node, Op, Pseudo, form_named
from hvxdsl.compiler.ir.writer import Writer
from hvxdsl.elf.formulas import Dim
from hvxdsl.elf.signature import MAX_INPUTS, MAX_OUTPUTS, TensorSpec, Variant, check_name
from hvxdsl.errors import HvxError, Location, user_location
from hvxdsl.lang.sizes import dense_strides, record_formula, rounded_up
from hvxdsl.lang.tensors import Storage
from hvxdsl.lang.tracing.recorder import mistake, rehearsing
from hvxdsl.lang.types import DTYPES
from hvxdsl.skel.abi import ARGUMENT_BYTES

FAILURE = "failure"


@dataclass(frozen=True)
class State:
    """A tensor that lasts as long as a handle. A library's kernels share it by name."""

    spec: TensorSpec
    storage: Storage
    location: Location | None


def require_within(writer: Writer, value: Linear, low: int, high: Linear) -> None:
    """The call returns 14 unless low <= value <= high."""
    outside = writer.apply("C2_cmpgtu", value - low, high - low)
    writer.add(Op(Pseudo.REQUIRE, (), (writer.apply("C2_not", outside),), writer.location))


class Interface:
    def __init__(self) -> None:
        self.specs: dict[str, TensorSpec] = {}
        self.storages: dict[str, Storage] = {}
        self.locations: dict[str, Location | None] = {}
        self.dims: dict[Dim, Value] = {}
        self.computed: dict[Dim, Linear] = {}
        self.sizes = Buffer("sizes", 0, writable=True)  # Where the computed ones are reported.
        self.failures: list[str] = []  # The message of each check.
        self.states: dict[str, State] = {}
        self.weights: dict[Buffer, bytes] = {}
        self.geometry: tuple[int, ...] | None = None
        self.mask: str | None = None

    def claim(self, name: str) -> None:
        check_name("tensor or size", name)
        if name in self.locations and not rehearsing.get():
            raise mistake(f"the name {name} is already declared, at {self.locations[name]}")
        self.locations[name] = user_location()

    def declare(self, spec: TensorSpec, storage: Storage) -> None:
        """A rehearsal may pass one declaration many times."""
        self.claim(spec.name)
        self.specs[spec.name], self.storages[spec.name] = spec, storage
        most = MAX_INPUTS if storage.role == "input" else MAX_OUTPUTS
        if len(self.with_role(storage.role)) > most:
            raise mistake(
                f"a FastRPC call carries at most {most} {storage.role}s", "Join some into one tensor."
            )

    @property
    def given_sizes(self) -> dict[str, Linear]:
        return {dim.name: Linear.of(value) for dim, value in self.dims.items()}

    def follow_mask(self, name: str) -> None:
        self.specs[name] = replace(self.specs[name], valid=(1, 0))

    def with_role(self, role: str) -> tuple[TensorSpec, ...]:
        return tuple(spec for name, spec in self.specs.items() if self.storages[name].role == role)

    def check_outputs(self, kernel: Location | None) -> None:
        if not self.with_role("output") and not any(each.storage.is_written for each in self.states.values()):
            raise HvxError("this kernel has no output", location=kernel, hint="Declare one with k.output.")
        for spec in self.with_role("output"):
            if not self.storages[spec.name].is_written:
                raise HvxError(f"the output {spec.name} is never written", location=self.locations[spec.name])
            if spec.valid is not None and self.mask is None:
                raise HvxError(
                    f"{spec.name} has a valid length, but there is no k.mask",
                    location=self.locations[spec.name],
                )

    def variant(self, workspace_bytes: int) -> Variant:
        inputs, outputs = self.with_role("input"), self.with_role("output")
        first = next((spec.shape for spec in (*inputs, *outputs) if spec.shape), ())
        geometry = first[::-1] if self.geometry is None else self.geometry
        computed = (
            replace(dim, failures=(*self.failures,)) if dim.name == FAILURE else dim for dim in self.computed
        )
        return Variant(geometry, inputs, outputs, workspace_bytes, self.mask, (*self.dims,), (*computed,))

    def homes(self, variant: Variant) -> dict[Buffer, Home]:
        places = {storage.buffer: variant.buffer_index(name) for name, storage in self.storages.items()}
        places[self.sizes] = len(variant.buffers) - 1
        return {buffer: Home(index * ARGUMENT_BYTES) for buffer, index in places.items()}

    def size_checks(self, variant: Variant, geometry: Buffer) -> list[Node]:
        """Reads the caller's sizes, and checks them and the length of every tensor that follows from them."""
        writer = Writer()
        for index, (dim, value) in enumerate(self.dims.items(), len(variant.geometry)):
            writer.location, given = self.locations[dim.name], Value("R")
            writer.add(Op(Pseudo.LOAD, (given,), (), writer.location, Access(geometry, Linear(4 * index), 4)))
            require_within(writer, Linear.of(given), dim.least, Linear(dim.most))
            writer.add(Op(form_named("A2_tfr"), (value,), (Linear.of(given),), writer.location))
        for spec in variant.tensors:
            if spec.formulas is None:
                continue
            writer.location, dtype, length = self.locations[spec.name], DTYPES[spec.dtype], Value("R")
            *rows, last = sizes = [record_formula(writer, each, self.given_sizes) for each in spec.formulas]
            for size, most in zip(sizes, spec.shape, strict=True):
                if size.bounds[0] < 0:
                    require_within(writer, size, 0, Linear(most))
            stored = [*rows, last if spec.layout == "dense" else rounded_up(writer, last, dtype.lanes)]
            offset = variant.buffer_index(spec.name) * ARGUMENT_BYTES + 4
            writer.add(Op(Pseudo.ARGUMENT, (length,), (offset,), writer.location))
            require_within(writer, dense_strides(writer, stored)[0] * dtype.size, 0, Linear.of(length))
        return writer.nodes
