"""What a library says about itself: its buffers, how it was built, and its source lines."""

from __future__ import annotations

import bisect
import itertools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hvxdsl.elf.formulas import Dim, Formula, evaluate, spell
from hvxdsl.elf.weights import WeightsSpec
from hvxdsl.errors import HvxError, Location, user_location

VECTOR_BYTES = 128
MAX_NAME_LENGTH = 100
# rpcmem_alloc takes an int.
MAX_BUFFER_BYTES = 2**31 - VECTOR_BYTES
# The scalars word counts in 8 bits, and a call also has a geometry, a workspace and a tick buffer.
MAX_INPUTS = 253
MAX_OUTPUTS = 254

NUMPY_TYPES: Mapping[str, np.dtype[Any]] = {
    "f32": np.dtype("<f4"),
    "f16": np.dtype("<f2"),
    "i8": np.dtype("i1"),
    "u8": np.dtype("u1"),
    "i16": np.dtype("<i2"),
    "u16": np.dtype("<u2"),
    "i32": np.dtype("<i4"),
    "u32": np.dtype("<u4"),
}

ParameterValue = bool | int | float | str | tuple["ParameterValue", ...] | None


def check_name(kind: str, name: object) -> None:
    """Names go into C, assembly, URIs and file names, so they are plain identifiers."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise HvxError(
            f"the {kind} name {name!r} must be ASCII letters, digits and _, and not start with a digit",
            location=user_location(),
        )
    if len(name) > MAX_NAME_LENGTH:
        raise HvxError(
            f"the {kind} name {name[:20]}... is longer than {MAX_NAME_LENGTH} characters",
            location=user_location(),
        )


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise HvxError(message, location=user_location())


@dataclass(frozen=True)
class ModelTensor:
    """A tensor as its ONNX model knows it. `shape` is there if it has no axes or no elements."""

    name: str
    dtype: str  # NumPy's name for it.
    shape: tuple[int, ...] | None = None


@dataclass(frozen=True)
class TensorSpec:
    """One input or output. A shape of () is a run-time scalar.

    With `valid` = (scale, offset), the last axis holds n * scale + offset valid frames, n being the
    mask's last valid frame plus one. `limits` are the least and greatest values of an integer scalar.

    `shape` is the largest that it can have. With `formulas`, it is laid out by the sizes that they give in
    each call. An output's axis that is named in `computed` is then cut to the size that the call reports.
    """

    name: str
    dtype: str
    shape: tuple[int, ...]
    layout: str = "padded"
    valid: tuple[int, int] | None = None
    limits: tuple[int, int] | None = None
    formulas: tuple[Formula, ...] | None = None
    computed: tuple[str | None, ...] | None = None
    model: ModelTensor | None = None

    def __post_init__(self) -> None:
        check_name("tensor", self.name)
        _require(self.dtype in NUMPY_TYPES, f"{self.name} has the unknown type {self.dtype!r}")
        _require(self.layout in ("padded", "dense"), f'the layout of {self.name} must be "padded" or "dense"')
        _require(all(size >= 0 for size in self.shape), f"{self.name} has the shape {list(self.shape)}")
        _require(self.valid is None or bool(self.shape), f"the scalar {self.name} cannot have a valid length")
        _require(
            self.nbytes <= MAX_BUFFER_BYTES,
            f"{self.name} takes {self.nbytes:,} bytes, but a FastRPC buffer must be under 2 GiB",
        )

    @property
    def label(self) -> str:
        """The name by which a caller knows it."""
        return self.model.name if self.model else self.name

    @property
    def numpy(self) -> np.dtype[Any]:
        return NUMPY_TYPES[self.dtype]

    @property
    def stride(self) -> int:
        """Elements from one row to the next."""
        if not self.shape:
            return 1
        lanes = 1 if self.layout == "dense" else VECTOR_BYTES // self.numpy.itemsize
        return -(-self.shape[-1] // lanes) * lanes

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return (*self.shape[:-1], self.stride)

    @property
    def nbytes(self) -> int:
        return math.prod(self.stored_shape) * self.numpy.itemsize

    def sized(self, sizes: Mapping[str, int]) -> TensorSpec:
        """As it is in a call whose dimensions have these sizes."""
        if self.formulas is None:
            return self
        return replace(self, shape=tuple(evaluate(each, sizes) for each in self.formulas), formulas=None)

    def shape_for(self, frames: int | None) -> tuple[int, ...]:
        """The logical shape when the caller passes `frames` frames, or all of them for None."""
        if frames is None or self.valid is None:
            return self.shape
        scale, offset = self.valid
        length = min(max(frames * scale + offset, 0), self.shape[-1]) if frames else 0
        return (*self.shape[:-1], length)

    def __str__(self) -> str:
        if self.limits is not None:
            return f"{self.dtype} in {self.limits[0]}..{self.limits[1]}"
        axes = zip(self.computed or itertools.repeat(None), self.formulas or self.shape, strict=False)
        shape = f" [{', '.join(name or spell(size) for name, size in axes)}]" if self.shape else ""
        return f"{self.dtype}{shape}{' dense' if self.layout == 'dense' and self.shape else ''}"


@dataclass(frozen=True)
class Variant:
    """The buffers of one capacity: geometry, inputs, a workspace if it has any bytes, outputs, and sizes.

    In the first buffer, the sizes of `dims` follow the geometry. The last is there only if the call
    computes some sizes, and gets those of `computed`.
    """

    geometry: tuple[int, ...]
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    workspace_bytes: int = 0
    mask: str | None = None
    dims: tuple[Dim, ...] = ()
    computed: tuple[Dim, ...] = ()
    workspace_is_input: bool = False  # So it is in the libraries whose record has version 1.

    def __post_init__(self) -> None:
        names = [tensor.name for tensor in self.tensors]
        _require(len(set(names)) == len(names), f"tensor names must differ, but are {', '.join(names)}")
        _require(len(self.inputs) <= MAX_INPUTS, f"a FastRPC call carries at most {MAX_INPUTS} inputs")
        _require(
            len(self.outputs) + bool(self.computed) <= MAX_OUTPUTS,
            f"a FastRPC call carries at most {MAX_OUTPUTS} outputs",
        )
        _require(
            all(0 <= value < 2**32 for value in self.geometry),
            f"the geometry {self.geometry} must be unsigned 32-bit values",
        )
        _require(
            0 <= self.workspace_bytes <= MAX_BUFFER_BYTES,
            f"the workspace takes {self.workspace_bytes:,} bytes, but a FastRPC buffer must be under 2 GiB",
        )
        _require(
            self.mask is None or any(t.name == self.mask and len(t.shape) == 1 for t in self.inputs),
            f"the mask {self.mask} must be an input with one axis",
        )

    @property
    def tensors(self) -> tuple[TensorSpec, ...]:
        return self.inputs + self.outputs

    @property
    def input_names(self) -> list[str]:
        """A caller may also give a size by its name."""
        return [tensor.label for tensor in self.inputs] + [dim.name for dim in self.dims]

    @property
    def capacity(self) -> int | None:
        """The frames that the mask covers."""
        return next((tensor.shape[0] for tensor in self.inputs if tensor.name == self.mask), None)

    @property
    def input_buffers(self) -> int:
        """How many buffers come before the first output tensor."""
        return 1 + len(self.inputs) + bool(self.workspace_bytes)

    @property
    def counts(self) -> tuple[int, int]:
        """The inputs and the outputs that the scalars word counts."""
        inputs = self.input_buffers if self.workspace_is_input else 1 + len(self.inputs)
        return inputs, len(self.buffers) - inputs

    @property
    def workspace_index(self) -> int | None:
        return 1 + len(self.inputs) if self.workspace_bytes else None

    @property
    def buffers(self) -> tuple[tuple[str, int], ...]:
        """The name and length of each remote_arg, in order. An empty one would arrive as a null pointer."""
        return (
            ("geometry", 4 * (len(self.geometry) + len(self.dims))),
            *((tensor.name, max(tensor.nbytes, 1)) for tensor in self.inputs),
            *([("workspace", self.workspace_bytes)] if self.workspace_bytes else []),
            *((tensor.name, max(tensor.nbytes, 1)) for tensor in self.outputs),
            *([("sizes", 4 * len(self.computed))] if self.computed else []),
        )

    def sized(self, sizes: Mapping[str, int]) -> Variant:
        """As it is in a call whose dimensions have these sizes."""
        return replace(
            self,
            geometry=(*self.geometry, *(sizes[dim.name] for dim in self.dims)),
            inputs=tuple(tensor.sized(sizes) for tensor in self.inputs),
            outputs=tuple(tensor.sized(sizes) for tensor in self.outputs),
            dims=(),
        )

    def buffer_index(self, name: str) -> int:
        """A tensor's position in the remote_arg array."""
        position = [tensor.name for tensor in self.tensors].index(name)
        return 1 + position + (position >= len(self.inputs) and bool(self.workspace_bytes))


@dataclass(frozen=True)
class Loop:
    """A loop whose first packet is at `offset`. One trip does `iterations` of the source's loop.

    With 0, it only runs the loop inside it in strips.
    """

    offset: int
    location: Location | None
    iterations: int


@dataclass(frozen=True)
class Routine:
    """The code from `offset` up to the next routine's."""

    offset: int
    name: str


@dataclass(frozen=True)
class Method:
    """One kernel of a library. `variants` go from the smallest capacity to the largest."""

    name: str
    number: int
    variants: tuple[Variant, ...]

    def __post_init__(self) -> None:
        check_name("kernel", self.name)
        _require(bool(self.variants), f"{self.name} needs at least one capacity")


@dataclass(frozen=True)
class Signature:
    """A library's description."""

    name: str
    methods: tuple[Method, ...]
    parameters: Mapping[str, ParameterValue] = field(default_factory=dict)
    arch: int = 73
    ieee_fp: bool = False
    threads: int = 1
    power: str | None = None
    convention: str = "standard"
    state_bytes: int = 0
    weights: WeightsSpec | None = None
    vtcm_bytes: int = 0
    routines: tuple[Routine, ...] = field(default=(), repr=False)
    lines: tuple[tuple[int, Location], ...] = field(default=(), repr=False)
    loops: tuple[Loop, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        check_name("kernel", self.name)
        _require(bool(self.methods), f"{self.name} needs at least one kernel")

    @property
    def variants(self) -> tuple[Variant, ...]:
        """Those of its first method."""
        return self.methods[0].variants

    def method(self, name: str | None = None) -> Method:
        """The method of that name, or else the only one."""
        found = [method for method in self.methods if name in (None, method.name)]
        if len(found) != 1:
            problem = "has several methods" if name is None else f"has no method {name!r}"
            raise HvxError(f"{self.name} {problem}: choose from {', '.join(m.name for m in self.methods)}")
        return found[0]

    @property
    def entry(self) -> str:
        return f"{self.name}_skel_handle_invoke"

    @property
    def file_name(self) -> str:
        return f"lib{self.name}_skel.so"

    def location(self, offset: int) -> Location | None:
        """The source line of the packet at this offset in the code."""
        index = bisect.bisect_right(self.lines, offset, key=lambda row: row[0])
        return self.lines[index - 1][1] if index else None
