"""The `k` that a kernel's function receives."""

from __future__ import annotations

import builtins
import numbers
from collections.abc import Callable, Sequence
from typing import Literal, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike

from hvxdsl.compiler.ir.linear import Linear, Value
from hvxdsl.compiler.ir.nodes import Access, Guard, Op, Pseudo
from hvxdsl.compiler.ir.writer import Writer
from hvxdsl.elf.signature import TensorSpec
from hvxdsl.errors import user_location
from hvxdsl.lang.control import Branch, Range
from hvxdsl.lang.instructions import Instructions
from hvxdsl.lang.interface import Interface
from hvxdsl.lang.masks import Mask
from hvxdsl.lang.math import reciprocal
from hvxdsl.lang.tensors import Index, Storage, Tensor, checked_shape, dense_strides, valid_lanes
from hvxdsl.lang.tracing.recorder import Recorder, mistake
from hvxdsl.lang.types import DTYPES, DType, f32, i32, integer_limits, integer_type, u32
from hvxdsl.lang.values import vector_ops
from hvxdsl.lang.values.conversions import convert
from hvxdsl.lang.values.numeric import (
    Operand,
    Pair,
    Scalar,
    Vector,
    check_dtype,
    constant_bits,
    describe,
    index_of,
    vector_of,
)
from hvxdsl.lang.values.truth import Condition, OpenPredicate, Predicate, constant_condition
from hvxdsl.lang.values.variables import PairVar, ScalarVar, Variable, VectorVar
from hvxdsl.skel import Options

Kind = TypeVar("Kind", bound=Tensor)

MOST_TABLE_BYTES = 4 << 20
# Each field of an l2fetch descriptor has 16 bits.
_LARGEST_FETCH = 0xFFFF


class Builder:
    """Declares a kernel's tensors, and records its loops and branches."""

    # `astype` and `/` are written in the language themselves, so values reach them through their builder.
    _convert = staticmethod(convert)
    _reciprocal = staticmethod(reciprocal)

    def __init__(self, options: Options) -> None:
        self.target = options.target
        self.threads = options.threads
        self._recorder = Recorder(self, options.target)
        self._interface = Interface(options.threads)
        self._preamble = Writer()  # Loads and checks the run-time scalars before anything is stored.
        self.op = Instructions(self._recorder)

    def _tensor(self, kind: type[Kind], storage: Storage, spec: TensorSpec) -> Kind:
        strides = dense_strides(spec.stored_shape)
        tensor = kind(
            self._recorder, storage, DTYPES[spec.dtype], spec.shape, strides, spec.stride, Linear(0)
        )
        tensor._scope = self._recorder.scopes[0]
        return tensor

    def input(self, name: str, dtype: DType, shape: Sequence[int], layout: str = "padded") -> Tensor:
        """A tensor that the caller passes. Unless it is "dense", its last axis is padded to 128 bytes."""
        spec = TensorSpec(name, check_dtype(dtype).name, checked_shape(shape), layout)
        return self._tensor(Tensor, self._interface.declare(spec, "input"), spec)

    def output(
        self,
        name: str,
        dtype: DType,
        shape: Sequence[int],
        layout: str = "padded",
        valid: Callable[[int], int] | None = None,
    ) -> Tensor:
        """A tensor that the kernel writes. `valid` gives its valid frames from the mask's."""
        rule = None
        if valid is not None:
            lengths = [valid(n) for n in (1, 2, 3, 1001)] if callable(valid) else [0.0]
            scale = (
                lengths[1] - lengths[0] if all(isinstance(each, numbers.Integral) for each in lengths) else -1
            )
            if scale < 0 or lengths[2:] != [lengths[0] + 2 * scale, lengths[0] + 1000 * scale]:
                raise mistake("valid must map n to scale * n + offset in integers, as lambda n: 2 * n does")
            rule = (int(scale), int(lengths[0] - scale))
        spec = TensorSpec(name, check_dtype(dtype).name, checked_shape(shape), layout, rule)
        return self._tensor(Tensor, self._interface.declare(spec, "output"), spec)

    def scratch(
        self, dtype: DType, shape: Sequence[int], layout: str = "padded", per_thread: bool = False
    ) -> Tensor:
        """Working memory, which starts undefined. With `per_thread`, each thread has its own."""
        spec = TensorSpec("scratch", check_dtype(dtype).name, checked_shape(shape), layout)
        return self._tensor(
            Tensor, Storage(self._interface.reserve(spec.nbytes, per_thread), "scratch"), spec
        )

    def table(self, values: ArrayLike, dtype: DType | None = None) -> Tensor:
        """A constant tensor. Without a type it takes the array's, or else f32 or i32."""
        array = np.asarray(values)
        if array.dtype.kind not in "biuf":
            raise mistake(f"a table holds numbers, not {array.dtype}")
        own = next((each for each in DTYPES.values() if each.numpy == array.dtype.newbyteorder("<")), None)
        dtype = check_dtype(dtype or own or (f32 if array.dtype.kind == "f" else i32))
        spec = TensorSpec("table", dtype.name, checked_shape(array.shape))
        if spec.nbytes > MOST_TABLE_BYTES:
            raise mistake(
                f"this table takes {spec.nbytes:,} bytes, but may take {MOST_TABLE_BYTES:,}",
                "Pass it as an input.",
            )
        finite = array[np.isfinite(array)] if dtype.is_float else array
        for extreme in (finite.min(), finite.max()) if finite.size else ():
            constant_bits(dtype, extreme.item())
        stored = np.zeros(spec.stored_shape, dtype.numpy)
        stored[..., : array.shape[-1]] = array
        return self._tensor(Tensor, self._interface.table(stored.tobytes()), spec)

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
        buffer = self._interface.declare(
            TensorSpec(name, dtype.name, (), "dense", limits=limits), "input"
        ).buffer
        writer = self._preamble
        writer.location = user_location()
        loaded = Value("R", *integer_limits(dtype)) if dtype.is_integer and dtype.size < 4 else Value("R")
        access = Access(buffer, Linear(0), dtype.size, signed=dtype.is_integer and dtype.is_signed)
        value = Linear.of(writer.add(Op(Pseudo.LOAD, (loaded,), (), writer.location, access))[0])
        if limits is not None:
            outside = writer.apply("C2_cmpgtu", value - limits[0], Linear(limits[1] - limits[0]))
            writer.add(Op(Pseudo.REQUIRE, (), (writer.apply("C2_not", outside),), writer.location))
            if dtype is not u32 or limits[1] < 1 << 31:
                value = writer.scalar("A2_tfr", value, low=limits[0], high=limits[1])
        scalar = Scalar(self._recorder, dtype, [value])
        scalar._scope = self._recorder.scopes[0]
        return scalar

    def mask(self, name: str, over: Tensor) -> Mask:
        """An input that marks the valid frames of the last axis of `over`."""
        interface = self._interface
        if (
            not isinstance(over, Tensor)
            or over._storage.role != "input"
            or over.shape != interface.specs[over.name].shape
        ):
            raise mistake(f"a mask must be over a whole input, not {describe(over)}")
        if interface.mask is not None:
            raise mistake(f"a kernel has one mask, and this one has {interface.mask} already")
        spec = TensorSpec(name, f32.name, over.shape[-1:])
        storage, interface.mask = interface.declare(spec, "input"), name
        interface.follow_mask(over.name)
        return self._tensor(Mask, storage, spec)

    def geometry(self, *values: int) -> None:
        """The numbers that a caller must repeat. By default, the first input's shape, reversed."""
        if not values or not all(
            isinstance(each, numbers.Integral) and 0 <= each < 1 << 32 for each in values
        ):
            raise mistake(
                f"the geometry is {values!r}, but must be one or more unsigned 32-bit Python integers"
            )
        self._interface.geometry = tuple(map(int, values))

    def range(self, *bounds: Index, peel: bool = True) -> Range:
        """A loop on the DSP, with the arguments of Python's range."""
        return Range(self._recorder, bounds, peel=peel, parallel=False)

    def parallel(self, *bounds: Index, peel: bool = True) -> Range:
        """A loop whose iterations are independent, and are shared out among the threads."""
        return Range(self._recorder, bounds, peel=peel, parallel=True)

    def when(self, condition: Condition | bool) -> Branch:
        """`with k.when(a < b):` runs its body only if the condition holds on the DSP."""
        if isinstance(condition, bool | np.bool_):
            condition = constant_condition(self._recorder, bool(condition))
        if not isinstance(condition, Condition):
            hint = (
                "Lanes cannot branch apart: use hx.where, or put(..., where=...)."
                if isinstance(condition, Predicate)
                else None
            )
            raise mistake(f"k.when needs a comparison of scalars, but got {describe(condition)}", hint)
        return Branch(self._recorder, condition)

    def otherwise(self) -> Branch:
        """`with k.otherwise():` runs its body if the `k.when` just before it did not."""
        scope = self._recorder.scopes[-1]
        branch, condition = scope.last_branch or (None, None)
        if not isinstance(condition, Condition) or scope.nodes[-1] is not branch:
            raise mistake("k.otherwise must directly follow a k.when")
        return Branch(self._recorder, ~condition)

    @overload
    def var(self, dtype: DType, initial: Pair) -> PairVar: ...
    @overload
    def var(
        self, dtype: DType, initial: Vector | Scalar | float = 0, *, scalar: Literal[False] = False
    ) -> VectorVar: ...
    @overload
    def var(self, dtype: DType, initial: Scalar | float = 0, *, scalar: Literal[True]) -> ScalarVar: ...
    def var(self, dtype: DType, initial: Operand = 0, *, scalar: bool = False) -> Variable:
        """A value that can change: a vector, unless `initial` is a pair or `scalar` is set."""
        kind = ScalarVar if scalar else PairVar if isinstance(initial, Pair) else VectorVar
        return kind(self._recorder, check_dtype(dtype, qfloat=not scalar), initial)

    def splat(self, dtype: DType, value: Scalar | float) -> Vector:
        """A vector with the value in every lane."""
        return Vector(self._recorder, dtype, [vector_of(value, check_dtype(dtype), self._recorder)])

    def lane_index(self, dtype: DType = i32) -> Vector:
        """0, 1, 2 and so on."""
        recorder, whole = self._recorder, integer_type(check_dtype(dtype).size)
        one_bit_a_lane = recorder.apply("V6_vandvrt", recorder.splat(1, whole.size), Linear(-1))
        counts = recorder.apply(f"V6_vprefixq{vector_ops.lane_name(whole)}", one_bit_a_lane)
        indices: Vector = (Vector(recorder, whole, [counts]) - 1).astype(dtype)
        return indices

    def valid(self, index: Index, length: Index, dtype: DType | None = None) -> Predicate:
        """The lanes with 0 <= index + lane < length. Without a type, it suits whichever vector it meets."""
        recorder, first, limit = self._recorder, index_of(index), index_of(length, "the length")

        def record(dtype: DType) -> Predicate:
            return Predicate(recorder, valid_lanes(recorder, Guard(first, limit, dtype.size)), dtype=dtype)

        return OpenPredicate(recorder, record) if dtype is None else record(check_dtype(dtype))

    def prefetch(self, tensor: Tensor, *indices: Index, count: Index, rows: Index = 1) -> None:
        """Start fetching `count` elements of `rows` rows into L2. The indices may lie outside."""
        if not isinstance(tensor, Tensor):
            raise mistake(f"k.prefetch needs a tensor, but got {describe(tensor)}")
        size, recorder = tensor.dtype.size, self._recorder
        address = tensor._offset(())
        for index, stride in zip(tensor._all(indices), tensor.strides, strict=True):
            address += index_of(index) * (stride * size)
        width = index_of(count, "the count") * size
        if width.known is not None and not 0 < width.known <= _LARGEST_FETCH:
            raise mistake(f"l2fetch takes 1..{_LARGEST_FETCH} bytes of a row, but this is {width.known}")
        step = tensor.strides[-2] * size if len(tensor.shape) > 1 else 0
        is_block = 0 < step <= _LARGEST_FETCH
        most = _LARGEST_FETCH if is_block else 64 if step else 1
        if is_block and isinstance(rows, Scalar):
            height, fetches = recorder.clamp(index_of(rows, "rows"), 1, _LARGEST_FETCH), 1
        elif isinstance(rows, int) and 1 <= rows <= most:
            height, fetches = (Linear(rows), 1) if is_block else (Linear(1), rows)
        else:
            hint = f"It may be a scalar only if rows are at most {_LARGEST_FETCH} bytes apart."
            raise mistake(
                f"rows is {rows!r}, but must be 1..{most} for {tensor!r}",
                hint if isinstance(rows, Scalar) else None,
            )
        # A zero field would cancel the fetches that are under way.
        low = recorder.clamp(width, 1, _LARGEST_FETCH) * (1 << 16) + height
        for row in builtins.range(fetches):
            access = Access(tensor._storage.buffer, address + row * step, 1)
            recorder.add(
                Op(Pseudo.PREFETCH, (), (low, Linear(step if is_block else _LARGEST_FETCH)), None, access)
            )
