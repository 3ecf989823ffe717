"""Tensors, and the ways of reading and writing them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hvxdsl.compiler.ir.linear import Linear, Value
from hvxdsl.compiler.ir.nodes import VECTOR_BYTES, Access, Argument, Buffer, Guard, Op, Pseudo
from hvxdsl.lang.sizes import Shape, checked_shape, dense_strides, is_size, largest, linear_size, scaled
from hvxdsl.lang.tracing.recorder import Recorder, Traced, mistake, plain
from hvxdsl.lang.types import DType, i32, integer_limits
from hvxdsl.lang.values.lanes import interleave, shift_lanes
from hvxdsl.lang.values.numeric import (
    Operand,
    Pair,
    Scalar,
    Vector,
    check_dtype,
    describe,
    index_of,
    kind_of,
    parts_of,
    vector_of,
)
from hvxdsl.lang.values.truth import Condition, Predicate, Truth, for_lanes

Index = Scalar | int
Indices = Index | tuple[Index, ...]


@dataclass(eq=False)
class Storage:
    """The memory that a tensor and its views share."""

    buffer: Buffer
    role: str  # "input", "output", "scratch", "table", "weights", "state" or a routine's "parameter"
    end: Linear | None = None  # Its length in bytes, if that is known only at run time.
    is_ragged: bool = False  # It may end inside a vector, the rest of which cannot be read.
    is_written: bool = False

    def note_store(self, subject: str) -> None:
        if not self.buffer.writable:
            noun = {"input": "an input", "table": "a table", "weights": "constant"}.get(self.role, self.role)
            raise mistake(f"{subject} is {noun}, so is read-only", "Write to a k.output or a k.scratch.")
        self.is_written = True


def valid_lanes(recorder: Recorder, guard: Guard) -> Value:
    return recorder.add(Op(Pseudo.VALID, (Value("Q"),), (), None, guard=guard))[0]


class Tensor(Traced):
    """An array in the DSP's memory. Indexing it gives one element; `.vector` gives 128 bytes."""

    def __init__(
        self,
        recorder: Recorder,
        storage: Storage,
        dtype: DType,
        sizes: tuple[Linear, ...],
        steps: tuple[Linear, ...],
        row_capacity: Linear,
        start: Linear,
    ) -> None:
        super().__init__(recorder, [start])
        self.dtype = dtype
        self._storage, self._sizes, self._steps = storage, sizes, steps
        self._row_capacity = row_capacity  # The last axis with its padding.

    def _spelt(self, sizes: Sequence[Linear]) -> tuple[Any, ...]:
        spelt = tuple(Scalar(self._recorder, i32, [each]) if each.terms else each.constant for each in sizes)
        for each in spelt:
            if isinstance(each, Scalar):
                each._scope = self._scope
        return spelt

    @property
    def shape(self) -> tuple[Any, ...]:
        """Each size is an integer, or a scalar if it is known only at run time."""
        return self._spelt(self._sizes)

    @property
    def strides(self) -> tuple[Any, ...]:
        return self._spelt(self._steps)

    @property
    def max_shape(self) -> tuple[int, ...]:
        """The largest that each size can be."""
        return largest(self._sizes)

    @property
    def alignment(self) -> int:
        """The most bytes, up to 128, of which every row's address is known to be a multiple."""
        steps = (step for step, most in zip(self._steps[:-1], self.max_shape, strict=False) if most > 1)
        offsets = [self._offset(()), *(step * self.dtype.size for step in steps)]
        return math.gcd(VECTOR_BYTES, *(each.grain for each in offsets), *(each.constant for each in offsets))

    @property
    def memory(self) -> str:
        """Where it lies: "ddr" or "vtcm"."""
        return "vtcm" if self._storage.buffer.in_vtcm else "ddr"

    @property
    def _is_static(self) -> bool:
        return not any(each.terms for each in (*self._sizes, *self._steps))

    @property
    def _has_known_start(self) -> bool:
        """If a stride may be negative, the first byte may depend on sizes and strides at run time."""
        return self._is_static or all(step.bounds[0] >= 0 for step in self._steps)

    def _span(self) -> tuple[Linear, int]:
        """The first byte that it may hold, and the most bytes from there, padding included."""
        counts = largest((*self._sizes[:-1], self._row_capacity))
        ends = [
            [(count - 1) * end for end in step.bounds]
            for count, step in zip(counts, self._steps, strict=True)
        ]
        before, after = sum(min(0, *each) for each in ends), sum(max(0, *each) for each in ends)
        length = min((after - before + 1) * self.dtype.size, self._storage.buffer.size)
        return self._offset(()) + before * self.dtype.size, length

    @property
    def name(self) -> str:
        return self._storage.buffer.name

    def __repr__(self) -> str:
        sizes = ", ".join(f"{'up to ' * bool(each.terms)}{each.bounds[1]}" for each in self._sizes)
        return f"the tensor {self.name}, {self.dtype} [{sizes}]"

    def __iter__(self) -> Any:
        raise mistake(f"Python cannot iterate over {self!r}", "Loop with k.range, and index it.")

    @property
    def vector(self) -> _VectorIndexer:
        """Whole vectors, at indices that are multiples of the lanes."""
        return _VectorIndexer(self)

    @property
    def unaligned(self) -> _UnalignedIndexer:
        """Whole vectors at any index, with no masking."""
        return _UnalignedIndexer(self)

    def _check_range(self, index: object, value: Linear, limit: int, what: str) -> None:
        """Refuse an index that surely leaves 0..limit - 1."""
        recorder = self._recorder
        is_exact = recorder.scopes[-1].is_certain and recorder.counters.issuperset(value.terms)
        low, high = value.extremes
        if (is_exact or not isinstance(index, Scalar)) and (low < 0 or high >= limit):
            verb = "is" if low == high else "reaches"
            hint = "A negative index does not count from the end. " * (low < 0)
            hint += "For vectors, .window and .put take any last index."
            raise mistake(
                f"{what} of {self.name} {verb} {low if low < 0 else high}, but must be 0..{limit - 1}", hint
            )

    def _offset(self, indices: Sequence[object]) -> Linear:
        """In bytes, of the first element with these leading indices."""
        (address,) = self._read()
        assert isinstance(address, Linear)
        for axis, index in enumerate(indices):
            value = index_of(index)
            self._check_range(index, value, self._sizes[axis].bounds[1], f"index {axis}")
            address += scaled(self._recorder, value, self._steps[axis] * self.dtype.size)
        return address

    def _all(self, indices: object) -> tuple[object, ...]:
        given = indices if isinstance(indices, tuple) else (indices,)
        if len(given) != len(self._sizes):
            raise mistake(
                f"{self!r}, takes {len(self.shape)} indices, but got {len(given)}",
                "x.at(i) fixes leading indices.",
            )
        return given

    def _row(self, indices: object) -> tuple[Linear, object, Linear]:
        """The address of the row, and the last index as given and as an expression."""
        *leading, last = self._all(indices)
        if self._steps[-1].known != 1:
            raise mistake(
                f"a vector needs adjacent elements, but the last stride of this view is {self.strides[-1]}"
            )
        return self._offset(leading), last, index_of(last)

    def _load(self, address: Linear, size: int, aligned: bool = True, guard: Guard | None = None) -> Value:
        buffer, dtype = self._storage.buffer, self.dtype
        result = Value("V")
        if size < VECTOR_BYTES:
            result = Value("R", *integer_limits(dtype)) if dtype.is_integer and size < 4 else Value("R")
        elif self._storage.is_ragged:
            if (buffer.size if buffer.least is None else buffer.least) < VECTOR_BYTES:
                raise mistake(
                    f"{self.name} is a dense output that may be under 128 bytes, "
                    "so it cannot be read as a vector"
                )
            # An aligned load would run past the buffer's end.
            aligned = False
        is_signed = dtype.is_integer and dtype.is_signed
        access = Access(buffer, address, size, aligned=aligned, signed=is_signed, end=self._storage.end)
        return self._recorder.add(Op(Pseudo.LOAD, (result,), (), None, access, guard))[0]

    def _store(
        self, address: Linear, size: int, *args: Argument, aligned: bool = True, guard: Guard | None = None
    ) -> None:
        storage, recorder = self._storage, self._recorder
        storage.note_store(self.name)
        parallel = recorder.parallel_scope
        if parallel and parallel.loop and parallel.loop.counter.high and not storage.buffer.per_thread:
            is_exact = recorder.scopes[-1].is_certain and recorder.counters.issuperset(address.terms)
            if is_exact and parallel.loop.counter not in address.terms:
                hint = "Index it by the loop, or declare the scratch with per_thread=True."
                raise mistake(f"every iteration of k.parallel writes the same part of {self.name}", hint)
        recorder.add(
            Op(Pseudo.STORE, (), args, None, Access(storage.buffer, address, size, True, aligned), guard)
        )

    def _guard(self, index: Linear, limit: Linear | None = None) -> Guard:
        return Guard(index, limit or self._sizes[-1], self.dtype.size, self._storage.end)

    def _zero_past_the_end(self, index: Linear, value: Value) -> Value:
        if self._sizes[-1].remainder(self.dtype.lanes) == 0:
            return value
        recorder = self._recorder
        return recorder.apply(
            "V6_vmux",
            valid_lanes(recorder, Guard(index, self._sizes[-1], self.dtype.size)),
            value,
            recorder.splat(0),
        )

    def _has_whole_vectors(self, row: Linear) -> bool:
        return row.remainder(VECTOR_BYTES) == 0 and self._row_capacity.remainder(self.dtype.lanes) == 0

    def __getitem__(self, indices: Indices) -> Scalar:
        value = self._load(self._offset(self._all(indices)), self.dtype.size)
        return Scalar(self._recorder, self.dtype, [Linear.of(value)])

    def __setitem__(self, indices: Indices, value: Scalar | float) -> None:
        if kind_of(value) is not Scalar:
            raise mistake(
                f"{self.name}[...] is one element, but this is {value!r}",
                "Store it with .vector[...], or reduce it. A k.var is a vector unless scalar=True.",
            )
        scalar = Scalar(self._recorder, self.dtype, parts_of(value, self.dtype))
        self._store(self._offset(self._all(indices)), self.dtype.size, scalar._linear())

    def window(self, *indices: Index) -> Vector:
        """A vector from any last index, with zero in the lanes that lie outside the row."""
        row, _, index = self._row(indices)
        dtype = self.dtype
        misalignment = (row + index * dtype.size).remainder(VECTOR_BYTES)

        def load(first: Linear) -> Vector:
            value = self._load(
                row + first * dtype.size, VECTOR_BYTES, misalignment is not None, self._guard(first)
            )
            return Vector(self._recorder, dtype, [value])

        if not misalignment:
            return load(index)
        lanes = misalignment // dtype.size
        return shift_lanes(load(index - lanes), load(index - lanes + dtype.lanes), lanes)

    def put(self, *indices: Index, value: Operand, where: Predicate | Condition | None = None) -> None:
        """Store at any last index, dropping lanes outside the row and where the predicate is false."""
        if isinstance(value, Pair):
            if where is not None:
                raise mistake(
                    "put cannot take both a pair and a predicate", "Store the halves of hx.interleave(*pair)."
                )
            *leading, last = indices
            for half, vector in enumerate(interleave(value.lo, value.hi)):
                self.put(*leading, plain(last) + half * self.dtype.lanes, value=vector)
            return
        row, _, index = self._row(indices)
        address = row + index * self.dtype.size
        stored, aligned = vector_of(value, self.dtype, self._recorder), address.remainder(VECTOR_BYTES) == 0
        if where is not None:
            if not isinstance(where, Truth):
                raise mistake(f"where must be a comparison, not {describe(where)}")
            predicate = for_lanes(where, self.dtype)
            self._store(
                address, VECTOR_BYTES, stored, predicate._value(), aligned=aligned, guard=self._guard(index)
            )
        elif aligned and self._has_whole_vectors(row):
            self._store(
                address,
                VECTOR_BYTES,
                self._zero_past_the_end(index, stored),
                guard=self._guard(index, self._row_capacity),
            )
        else:
            self._store(address, VECTOR_BYTES, stored, aligned=aligned, guard=self._guard(index))

    def at(self, *indices: Index) -> Tensor:
        """The tensor with its leading indices fixed."""
        count = len(indices)
        if count >= len(self._sizes):
            raise mistake(f"at must leave {self!r}, an axis, but got {count} indices")
        shape, strides = self._sizes[count:], self._steps[count:]
        return Tensor(
            self._recorder,
            self._storage,
            self.dtype,
            shape,
            strides,
            self._row_capacity,
            self._offset(indices),
        )

    def part(self, first: Index, count: Index, axis: int = 0) -> Tensor:
        """`count` indices of one axis, from `first`."""
        if (
            not isinstance(axis := plain(axis), int)
            or not -len(self._sizes) <= axis < len(self._sizes)
            or not is_size(count)
        ):
            raise mistake(
                f"part needs an integer count and an axis of {self!r}, but got {count!r} and {axis!r}"
            )
        recorder, sizes, index = self._recorder, list(self._sizes), index_of(first)
        most = sizes[axis].bounds[1]
        size = linear_size(count)
        if index.extremes[1] < 0 or size.bounds[1] < 0 or index.extremes[0] + size.bounds[0] > most:
            raise mistake(f"this part lies outside axis {axis} of {self!r}")
        sizes[axis] = recorder.clamp(size, 0, most)
        start = self._offset(()) + scaled(recorder, index, self._steps[axis] * self.dtype.size)
        capacity = sizes[-1] if axis % len(sizes) == len(sizes) - 1 else self._row_capacity
        return Tensor(recorder, self._storage, self.dtype, tuple(sizes), self._steps, capacity, start)

    def padded(self) -> Tensor:
        """The same tensor with its padding counted as elements."""
        shape = (*self._sizes[:-1], self._row_capacity)
        return Tensor(
            self._recorder,
            self._storage,
            self.dtype,
            shape,
            self._steps,
            self._row_capacity,
            self._offset(()),
        )

    def view(
        self,
        shape: Shape,
        dtype: DType | None = None,
        offset: Index = 0,
        strides: Sequence[Index] | None = None,
    ) -> Tensor:
        """The same memory in another shape or type. `offset` and `strides` count elements of the new type."""
        sizes, dtype = checked_shape(shape), check_dtype(dtype or self.dtype)
        if strides is not None and (len(strides) != len(sizes) or not all(map(is_size, strides))):
            raise mistake(f"the strides are {strides!r}, but must be {len(sizes)} integers")
        steps = (
            dense_strides(self._recorder, sizes)[1:] if strides is None else tuple(map(linear_size, strides))
        )
        start = self._offset(()) + index_of(offset, "the offset") * dtype.size
        if start.remainder(dtype.size):
            raise mistake(f"this view of {self.name} would not start on a multiple of {dtype.size} bytes")
        # What is known only at run time is trusted, as an index is.
        axes = (
            (size, step) for size, step in zip(sizes, steps, strict=True) if not (size.terms or step.terms)
        )
        spans = [(size.constant - 1) * step.constant * dtype.size for size, step in axes]
        first = start.extremes[1] + sum(span for span in spans if span < 0)
        last = start.extremes[0] + sum(span for span in spans if span > 0) + dtype.size
        if first < 0 or last > self._storage.buffer.size:
            raise mistake(
                f"this view spans bytes {first}..{last} of {self.name}, which has {self._storage.buffer.size}"
            )
        return Tensor(self._recorder, self._storage, dtype, sizes, steps, sizes[-1], start)


class _VectorIndexer:
    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def locate(self, indices: Indices) -> tuple[Linear, Linear, Linear]:
        tensor = self.tensor
        row, given, index = tensor._row(indices)
        lanes, recorder = tensor.dtype.lanes, tensor._recorder
        is_exact = recorder.scopes[-1].is_certain and recorder.counters.issuperset(index.terms)
        if index.remainder(lanes) or (is_exact and index.remainder(lanes) is None):
            hint = f"Step by hx.{tensor.dtype}.lanes, or use .window and .put, which take any index."
            raise mistake(f"the last index of {tensor.name}.vector must be a multiple of {lanes}", hint)
        tensor._check_range(given, index, -(-tensor.max_shape[-1] // lanes) * lanes, "the last index")
        return row, index, row + index * tensor.dtype.size

    def __getitem__(self, indices: Indices) -> Vector:
        tensor = self.tensor
        row, index, address = self.locate(indices)
        if tensor._has_whole_vectors(row):
            value = tensor._zero_past_the_end(index, tensor._load(address, VECTOR_BYTES))
        else:
            value = tensor._load(
                address, VECTOR_BYTES, row.remainder(VECTOR_BYTES) == 0, tensor._guard(index)
            )
        return Vector(tensor._recorder, tensor.dtype, [value])

    def __setitem__(self, indices: Indices, value: Operand) -> None:
        tensor = self.tensor
        row, index, address = self.locate(indices)
        if isinstance(value, Pair):
            raise mistake(
                f".vector is one vector, but this is {value!r}",
                "Store it with .put, or narrow it with hx.narrow.",
            )
        stored = vector_of(value, tensor.dtype, tensor._recorder)
        if tensor._has_whole_vectors(row):
            tensor._store(address, VECTOR_BYTES, tensor._zero_past_the_end(index, stored))
        else:
            tensor._store(
                address,
                VECTOR_BYTES,
                stored,
                aligned=row.remainder(VECTOR_BYTES) == 0,
                guard=tensor._guard(index),
            )


class _UnalignedIndexer:
    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    def locate(self, indices: Indices) -> Linear:
        tensor = self.tensor
        row, given, index = tensor._row(indices)
        address = row + index * tensor.dtype.size
        limit = tensor._storage.buffer.size - VECTOR_BYTES + 1
        tensor._check_range(
            Scalar(tensor._recorder, tensor.dtype, [address]) if address.terms else given,
            address,
            limit,
            "the first byte",
        )
        return address

    def __getitem__(self, indices: Indices) -> Vector:
        tensor = self.tensor
        return Vector(
            tensor._recorder, tensor.dtype, [tensor._load(self.locate(indices), VECTOR_BYTES, aligned=False)]
        )

    def __setitem__(self, indices: Indices, value: Operand) -> None:
        tensor = self.tensor
        tensor._store(
            self.locate(indices),
            VECTOR_BYTES,
            vector_of(value, tensor.dtype, tensor._recorder),
            aligned=False,
        )
