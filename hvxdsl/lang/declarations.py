"""The half of `k` that declares tensors and sizes."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from hvxdsl.compiler.ir.linear import INT_MAX, Linear, Value
from hvxdsl.compiler.ir.nodes import VECTOR_BYTES, Access, Buffer, Op, Pseudo
from hvxdsl.compiler.ir.writer import Writer
from hvxdsl.elf.formulas import Dim, Formula
from hvxdsl.elf.signature import MAX_BUFFER_BYTES, TensorSpec
from hvxdsl.errors import user_location
from hvxdsl.lang.interface import FAILURE, Interface, State, require_within
from hvxdsl.lang.masks import Mask
from hvxdsl.lang.memory import OwnMemory
from hvxdsl.lang.sizes import Shape, checked_shape, dense_strides, formula_of, largest, rounded_up
from hvxdsl.lang.tensors import Storage, Tensor
from hvxdsl.lang.tracing.recorder import Recorder, Scope, mistake, plain
from hvxdsl.lang.types import DTYPES, DType, f32, i32, integer_limits, u32
from hvxdsl.lang.values.numeric import (
    Scalar,
    check_dtype,
    constant_bits,
    describe,
    index_of,
)
from hvxdsl.skel.context import whole_vectors

Kind = TypeVar("Kind", bound=Tensor)

MOST_TABLE_BYTES = 4 << 20


class Declarations:
    def __init__(self, recorder: Recorder, threads: int) -> None:
        self.threads = threads
        self._recorder = recorder
        self._interface = Interface()
        self._memory = OwnMemory(threads, recorder.target)
        self._preamble = Writer()  # Loads and checks the run-time scalars before anything is stored.

    @contextmanager
    def _in_routine(self, body: Scope, memory: OwnMemory) -> Iterator[None]:
        outer = self.threads, self._memory
        self.threads, self._memory = memory.threads, memory
        try:
            with self._recorder.routine(body):
                yield
        finally:
            self.threads, self._memory = outer

    def _in_kernel(self, what: str, *, outside_loops: bool = False) -> Interface:
        if self._recorder.call_depth:
            raise mistake(
                f"only a kernel can use {what}, and this is a routine", "Pass it in as an argument."
            )
        if outside_loops and len(self._recorder.scopes) > 1:
            raise mistake("a size that the kernel computes must be declared outside every loop and branch")
        return self._interface

    def _tensor(
        self, kind: type[Kind], storage: Storage, spec: TensorSpec, sizes: Sequence[Linear] = ()
    ) -> Kind:
        """It is laid out by the spec's formulas if it has any, and else for its largest shape."""
        recorder, dtype = self._recorder, DTYPES[spec.dtype]
        sizes = tuple(sizes or map(Linear, spec.shape))
        multiple = 1 if spec.layout == "dense" else dtype.lanes
        stored = [Linear(each) for each in spec.shape]
        for axis, formula in enumerate(spec.formulas or ()):
            stored[axis] = stored[axis] if isinstance(formula, int) else sizes[axis]
        elements, *steps = dense_strides(recorder, [*stored[:-1], rounded_up(recorder, stored[-1], multiple)])
        if spec.formulas and storage.role != "scratch":
            storage.end = elements * dtype.size
            storage.buffer.least = max(storage.end.bounds[0], 0)
        storage.is_ragged = storage.role == "output" and (elements * dtype.size).remainder(VECTOR_BYTES) != 0
        capacity = rounded_up(recorder, sizes[-1], multiple)
        tensor = kind(recorder, storage, dtype, sizes, tuple(steps), capacity, Linear(0))
        if tensor._is_static:
            tensor._scope = recorder.scopes[0]
        return tensor

    def _argument(self, kind: type[Kind], role: str, spec: TensorSpec, sizes: Sequence[Linear] = ()) -> Kind:
        storage = Storage(Buffer(spec.name, spec.nbytes, writable=role == "output"), role)
        self._in_kernel(f"k.{role}").declare(spec, storage)
        return self._tensor(kind, storage, spec, sizes)

    def _formulas(self, sizes: Sequence[Linear]) -> list[Formula | None]:
        return [formula_of(self._recorder, size, self._interface.given_sizes) for size in sizes]

    def dim(self, name: str, most: int, value: Scalar | None = None, *, least: int | None = None) -> Scalar:
        """A size from 1 to `most`, which the host reads from the caller's arrays.

        With `value`, it is one that the kernel computed, from 0. Outside its bounds the call returns 14.
        """
        interface = self._in_kernel("k.dim", outside_loops=value is not None)
        least = int(value is None) if least is None else least
        if (
            not all(isinstance(each, numbers.Integral) for each in (least, most))
            or not 0 <= least <= most < 1 << 31
        ):
            raise mistake(
                f"the bounds of {name} are {least!r}..{most!r}, but must be Python integers from 0 to 2**31"
            )
        interface.claim(name)
        dim, recorder = Dim(name, int(least), int(most)), self._recorder
        if value is None:
            size = Scalar(
                recorder, i32, [Linear.of(interface.dims.setdefault(dim, Value("R", dim.least, dim.most)))]
            )
            size._scope = recorder.scopes[0]
            return size
        computed, sizes = index_of(value, "a size"), interface.sizes
        # Reported first, so that the host can say which size it was that broke its bounds.
        recorder.add(Op(Pseudo.STORE, (), (computed,), None, Access(sizes, Linear(sizes.size), 4, True)))
        sizes.size += 4
        require_within(recorder, computed, dim.least, Linear(dim.most))
        interface.computed[dim] = recorder.scalar("A2_tfr", computed, low=dim.least, high=dim.most)
        return Scalar(recorder, i32, [interface.computed[dim]])

    def _require_zero(self, value: Scalar | int, message: str) -> None:
        """Otherwise the call returns 14, and the host gives the message. All such checks share one word."""
        interface, recorder = self._in_kernel("a check", outside_loops=True), self._recorder
        if not interface.failures:
            self.dim(FAILURE, 0, Scalar(recorder, i32, [Linear(0)]))
        interface.failures.append(message)
        holds = recorder.apply("C2_cmpeq", index_of(value), Linear(0))
        number = recorder.scalar("C2_mux", holds, Linear(0), Linear(len(interface.failures)))
        place = Linear(4 * [dim.name for dim in interface.computed].index(FAILURE))
        recorder.add(Op(Pseudo.STORE, (), (number,), None, Access(interface.sizes, place, 4, True)))
        require_within(recorder, number, 0, Linear(0))

    def input(self, name: str, dtype: DType, shape: Shape, layout: str = "padded") -> Tensor:
        """A tensor that the caller passes. Unless it is "dense", its last axis is padded to 128 bytes."""
        sizes = checked_shape(shape)
        formulas = [each for each in self._formulas(sizes) if each is not None]
        if len(formulas) < len(sizes):
            raise mistake(
                f"the host cannot know the shape of {name}",
                "An input's sizes are made of k.dim and integers, by + - * // %, hx.minimum and hx.maximum.",
            )
        spec = TensorSpec(
            name, check_dtype(dtype).name, largest(sizes), layout, formulas=_if_dynamic(formulas)
        )
        return self._argument(Tensor, "input", spec, sizes)

    def output(
        self,
        name: str,
        dtype: DType,
        shape: Shape,
        layout: str = "padded",
        valid: Callable[[int], int] | None = None,
    ) -> Tensor:
        """A tensor that the kernel writes. `valid` gives its valid frames from the mask's."""
        rule = None
        if valid is not None:
            lengths = [plain(valid(n)) for n in (1, 2, 3, 1001)] if callable(valid) else [0.0]
            scale = (
                lengths[1] - lengths[0] if all(isinstance(each, numbers.Integral) for each in lengths) else -1
            )
            if scale < 0 or lengths[2:] != [lengths[0] + 2 * scale, lengths[0] + 1000 * scale]:
                raise mistake("valid must map n to scale * n + offset in integers, as lambda n: 2 * n does")
            rule = (int(scale), int(lengths[0] - scale))
        sizes = checked_shape(shape)
        if rule is not None and any(size.terms for size in sizes):
            raise mistake(f"{name} cannot have both run-time sizes and a valid length")
        formulas, bounds = self._formulas(sizes), _bounded(name, sizes)
        stored = [most if each is None else each for each, most in zip(formulas, bounds, strict=True)]
        spec = TensorSpec(name, check_dtype(dtype).name, bounds, layout, rule, formulas=_if_dynamic(stored))
        tensor = self._argument(Tensor, "output", spec, sizes)
        self._report(
            name, [size if each is None else None for each, size in zip(formulas, sizes, strict=True)]
        )
        return tensor

    def resize(self, output: Tensor, shape: Shape) -> None:
        """Give the caller only this much of an output. The call returns 14 if that is too much."""
        interface, sizes = self._in_kernel("k.resize", outside_loops=True), checked_shape(shape)
        is_output = isinstance(output, Tensor) and output._storage.role == "output"
        if (
            not is_output
            or output.max_shape != interface.specs[output.name].shape
            or len(sizes) != len(output._sizes)
        ):
            raise mistake(
                f"k.resize needs a whole output and a size for each axis, but got {describe(output)}"
            )
        pairs = list(zip(sizes, output._sizes, strict=True))
        self._report(output.name, [None if new == old else new for new, old in pairs])
        for new, old in pairs:
            if new != old and old.terms:
                require_within(self._recorder, new, 0, old)

    def _report(self, name: str, sizes: Sequence[Linear | None]) -> None:
        """Tell the host of those of an output's sizes that it cannot work out."""
        interface = self._interface
        spec = interface.specs[name]
        names = list(spec.computed or [None] * len(sizes))
        for axis, size in enumerate(sizes):
            if size is not None:
                known = (dim for dim, each in interface.computed.items() if each == size)
                names[axis] = next((dim.name for dim in known if dim.most <= spec.shape[axis]), None)
                if names[axis] is None:
                    names[axis] = f"{name}_{axis}"
                    self.dim(f"{name}_{axis}", spec.shape[axis], Scalar(self._recorder, i32, [size]))
        interface.specs[name] = replace(spec, computed=tuple(names) if any(names) else None)

    def scratch(
        self,
        dtype: DType,
        shape: Shape,
        layout: str = "padded",
        per_thread: bool = False,
        *,
        memory: str = "ddr",
    ) -> Tensor:
        """Working memory in "ddr" or "vtcm", which starts undefined. With `per_thread`, each has its own."""
        if memory not in ("ddr", "vtcm"):
            raise mistake(f'memory is {memory!r}, but must be "ddr" or "vtcm"')
        sizes = checked_shape(shape)
        # Constant strides are quicker, so only a dense one closes up when it is smaller than it may be.
        packed = (
            _if_dynamic(["" if each.terms else each.constant for each in sizes])
            if layout == "dense"
            else None
        )
        spec = TensorSpec(
            "scratch", check_dtype(dtype).name, _bounded("scratch", sizes), layout, formulas=packed
        )
        buffer = self._memory.reserve(spec.nbytes, per_thread=per_thread, in_vtcm=memory == "vtcm")
        return self._tensor(Tensor, Storage(buffer, "scratch"), spec, sizes)

    def state(self, name: str, dtype: DType, shape: Shape, layout: str = "padded") -> Tensor:
        """A tensor that is zero when a handle opens, is kept between calls, and is shared by name."""
        sizes, states = checked_shape(shape), self._interface.states
        if any(size.terms for size in sizes):
            raise mistake(f"the state {name} outlasts the call, so its shape must be Python integers")
        spec = TensorSpec(name, check_dtype(dtype).name, largest(sizes), layout)
        storage = Storage(Buffer(name, whole_vectors(spec.nbytes), writable=True), "state")
        state = states.setdefault(name, State(spec, storage, user_location()))
        if state.spec != spec:
            raise mistake(f"the state {name} is {spec} here, but {state.spec} at {state.location}")
        return self._tensor(Tensor, state.storage, spec)

    def table(self, values: ArrayLike, dtype: DType | None = None) -> Tensor:
        """A constant tensor beside the code. Without a type it takes the array's, or else f32 or i32."""
        spec, content = _constant("table", values, dtype, "padded", MOST_TABLE_BYTES)
        return self._tensor(Tensor, self._memory.table(content), spec)

    def weights(self, values: ArrayLike, dtype: DType | None = None, layout: str = "padded") -> Tensor:
        """A constant tensor of any size, which goes in the library's weights file."""
        spec, content = _constant("weights", values, dtype, layout, MAX_BUFFER_BYTES)
        storage = Storage(Buffer("weights", len(content), writable=False), "weights")
        self._interface.weights[storage.buffer] = content
        return self._tensor(Tensor, storage, spec)

    def scalar(
        self, name: str, dtype: DType, minimum: int | None = None, maximum: int | None = None
    ) -> Scalar:
        """A run-time argument. The call returns 14 if an integer lies outside its limits."""
        check_dtype(dtype)
        limits = None
        if minimum is not None or maximum is not None:
            if not dtype.is_integer:
                raise mistake(f"only integers can have limits, but {name} is {dtype}")
            low, high = (
                own if given is None else given
                for given, own in zip((minimum, maximum), integer_limits(dtype), strict=True)
            )
            for limit in (low, high):
                constant_bits(dtype, limit)
            if low > high:
                raise mistake(f"the limits of {name} are {low}..{high}, which is empty")
            limits = (int(low), int(high))
        buffer = Buffer(name, dtype.size, writable=False)
        self._in_kernel("k.scalar").declare(
            TensorSpec(name, dtype.name, (), "dense", limits=limits), Storage(buffer, "input")
        )
        writer = self._preamble
        writer.location = user_location()
        loaded = Value("R", *integer_limits(dtype)) if dtype.is_integer and dtype.size < 4 else Value("R")
        access = Access(buffer, Linear(0), dtype.size, signed=dtype.is_integer and dtype.is_signed)
        value = Linear.of(writer.add(Op(Pseudo.LOAD, (loaded,), (), writer.location, access))[0])
        if limits is not None:
            require_within(writer, value, limits[0], Linear(limits[1]))
            if dtype is not u32 or limits[1] < 1 << 31:
                value = writer.scalar("A2_tfr", value, low=limits[0], high=limits[1])
        scalar = Scalar(self._recorder, dtype, [value])
        scalar._scope = self._recorder.scopes[0]
        return scalar

    def mask(self, name: str, over: Tensor) -> Mask:
        """An input that marks the valid frames of the last axis of `over`."""
        interface = self._in_kernel("k.mask")
        if (
            not isinstance(over, Tensor)
            or over._storage.role != "input"
            or not over._is_static
            or over.shape != interface.specs[over.name].shape
        ):
            raise mistake(f"a mask must be over a whole input of constant shape, not {describe(over)}")
        if interface.mask not in (None, name):
            raise mistake(f"a kernel has one mask, and this one has {interface.mask} already")
        mask = self._argument(Mask, "input", TensorSpec(name, f32.name, over.shape[-1:]))
        interface.mask = name
        interface.follow_mask(over.name)
        return mask

    def geometry(self, *values: int) -> None:
        """The numbers that a caller must repeat. By default, the first input's shape, reversed."""
        if not values or not all(
            isinstance(each, numbers.Integral) and 0 <= each < 1 << 32 for each in values
        ):
            raise mistake(
                f"the geometry is {values!r}, but must be one or more unsigned 32-bit Python integers"
            )
        self._in_kernel("k.geometry").geometry = tuple(map(int, values))


def _if_dynamic(formulas: Sequence[Formula]) -> tuple[Formula, ...] | None:
    return None if all(isinstance(each, int) for each in formulas) else tuple(formulas)


def _bounded(name: str, sizes: Sequence[Linear]) -> tuple[int, ...]:
    if any(size.terms and size.bounds[1] == INT_MAX for size in sizes):
        raise mistake(f"a size of {name} has no known bound", "Give it one with k.dim(name, most, value).")
    return tuple(max(most, 0) for most in largest(sizes))


def _constant(
    role: str, values: ArrayLike, dtype: DType | None, layout: str, most_bytes: int
) -> tuple[TensorSpec, bytes]:
    """A constant tensor, and its bytes in whole vectors."""
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise mistake(f"{'a table holds' if role == 'table' else 'weights hold'} numbers, not {array.dtype}")
    own = next((each for each in DTYPES.values() if each.numpy == array.dtype.newbyteorder("<")), None)
    dtype = check_dtype(dtype or own or (f32 if array.dtype.kind == "f" else i32))
    spec = TensorSpec(role, dtype.name, largest(checked_shape(array.shape)), layout)
    if spec.nbytes > most_bytes:
        raise mistake(
            f"this table takes {spec.nbytes:,} bytes, but may take {most_bytes:,}", "Use k.weights."
        )
    if dtype is not own:
        finite = array[np.isfinite(array)] if dtype.is_float else array
        for extreme in (finite.min(), finite.max()) if finite.size else ():
            constant_bits(dtype, extreme.item())
    content = np.zeros(whole_vectors(spec.nbytes), np.uint8)
    content[: spec.nbytes].view(dtype.numpy).reshape(spec.stored_shape)[..., : array.shape[-1]] = array
    return spec, content.tobytes()
