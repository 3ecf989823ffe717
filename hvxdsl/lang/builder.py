"""The `k` that a kernel's function receives."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Hashable
from typing import Any, Literal, overload

from hvxdsl.compiler.ir.linear import Linear
from hvxdsl.compiler.ir.nodes import Access, Guard, Op, Pseudo
from hvxdsl.lang.control import Branch, Range, Unbounded, condition_of, leave
from hvxdsl.lang.copies import record_copy, record_wait
from hvxdsl.lang.indexed import record_gather, record_histogram, record_scatter
from hvxdsl.lang.instructions import Instructions
from hvxdsl.lang.math import reciprocal
from hvxdsl.lang.sizes import scaled
from hvxdsl.lang.tensors import Index, Indices, Tensor, valid_lanes
from hvxdsl.lang.tiles import MatrixUnit
from hvxdsl.lang.tracing.recorder import Recorder, mistake, plain, rehearsing
from hvxdsl.lang.types import DType, i32, integer_type
from hvxdsl.lang.values import vector_ops
from hvxdsl.lang.values.conversions import convert
from hvxdsl.lang.values.numeric import (
    Operand,
    Pair,
    Scalar,
    Vector,
    check_dtype,
    describe,
    index_of,
    vector_of,
)
from hvxdsl.lang.values.truth import Condition, OpenPredicate, Predicate
from hvxdsl.lang.values.variables import PairVar, ScalarVar, Variable, VectorVar
from hvxdsl.skel import Options

# Each field of an l2fetch descriptor has 16 bits.
_LARGEST_FETCH = 0xFFFF


class Builder(MatrixUnit):
    """Declares a kernel's tensors, and records its loops and branches."""

    # `astype` and `/` are written in the language themselves, so values reach them through their builder.
    _convert = staticmethod(convert)
    _reciprocal = staticmethod(reciprocal)

    def __init__(self, options: Options) -> None:
        super().__init__(Recorder(self, options.target), options.threads)
        self.target = options.target
        self._recordings: dict[Hashable, Any] = {}  # Of routines, by their fingerprints.
        self._kept: list[object] = []
        self._is_rehearsal = rehearsing.get()
        self.op = Instructions(self._recorder)
        self._own_names = {*vars(self), "_own_names"}

    def _additions(self) -> dict[str, object]:
        """The attributes that a kernel has given it."""
        return {name: each for name, each in vars(self).items() if name not in self._own_names}

    def range(self, *bounds: Index, peel: bool = True) -> Range:
        """A loop on the DSP, with the arguments of Python's range."""
        return Range(self._recorder, bounds, peel=peel, parallel=False)

    def parallel(self, *bounds: Index, peel: bool = True) -> Range:
        """A loop whose iterations are independent, and are shared out among the threads."""
        return Range(self._recorder, bounds, peel=peel, parallel=True)

    def loop(self, condition: Callable[[], Condition | bool] | None = None) -> Range:
        """A `while` loop: it counts from 0 until the condition fails at its top, or `k.leave` ends it."""
        return Unbounded(self._recorder, condition)

    def leave(self, condition: Condition | bool = True) -> None:
        """If the condition holds on the DSP, end the innermost `k.range` or `k.loop` here, like `break`."""
        leave(self._recorder, condition_of(self._recorder, condition, "k.leave"))

    @property
    def in_parallel(self) -> bool:
        """Whether this is inside a `k.parallel`, where there cannot be another."""
        return self._recorder.parallel_scope is not None

    def when(self, condition: Condition | bool) -> Branch:
        """`with k.when(a < b):` runs its body only if the condition holds on the DSP."""
        return Branch(self._recorder, condition_of(self._recorder, condition, "k.when"))

    def otherwise(self) -> Branch:
        """`with k.otherwise():` runs its body if the `k.when` just before it did not."""
        scope = self._recorder.scopes[-1]
        branch, condition = scope.last_branch or (None, None)
        if not isinstance(condition, Condition) or next(reversed(scope.nodes), None) is not branch:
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

    def copy(self, target: Tensor, source: Tensor) -> None:
        """Start a DMA between tensors of one type and shape. Both are the copy's until `k.wait`."""
        record_copy(self._recorder, target, source)

    def wait(self, leave: int = 0) -> None:
        """Wait until at most `leave` of this thread's copies, the latest, are unfinished."""
        record_wait(self._recorder, leave)

    def gather(self, target: Tensor, place: Indices, table: Tensor, indices: Vector) -> None:
        """`target.vector[place] = table[indices]`, both in VTCM. A lane outside the table is not written."""
        record_gather(target, place, table, indices)

    def scatter(
        self,
        table: Tensor,
        indices: Vector,
        value: Operand,
        where: Predicate | Condition | None = None,
        add: bool = False,
    ) -> None:
        """`table[indices] = value`, or `+=`, in VTCM. A lane outside the table is dropped."""
        record_scatter(table, indices, value, where, add)

    def histogram(self, counts: Tensor, source: Tensor) -> None:
        """Set each of 256 counts to the number of the source's bytes that have its value."""
        record_histogram(counts, source)

    def prefetch(self, tensor: Tensor, *indices: Index, count: Index, rows: Index = 1) -> None:
        """Start fetching `count` elements of `rows` rows into L2. The indices may lie outside."""
        if not isinstance(tensor, Tensor):
            raise mistake(f"k.prefetch needs a tensor, but got {describe(tensor)}")
        size, recorder, storage = tensor.dtype.size, self._recorder, tensor._storage
        address = tensor._offset(())
        for index, stride in zip(tensor._all(indices), tensor._steps, strict=True):
            address += scaled(recorder, index_of(index), stride * size)
        width = index_of(count, "the count") * size
        if width.known is not None and not 0 < width.known <= _LARGEST_FETCH:
            raise mistake(f"l2fetch takes 1..{_LARGEST_FETCH} bytes of a row, but this is {width.known}")
        step = tensor._steps[-2] * size if len(tensor._steps) > 1 else Linear(0)
        is_block = step.bounds[0] > 0 and step.bounds[1] <= _LARGEST_FETCH
        most = _LARGEST_FETCH if is_block else 1 if step.known == 0 else 64
        if is_block and isinstance(rows, Scalar):
            height, fetches = recorder.clamp(index_of(rows, "rows"), 1, _LARGEST_FETCH), 1
        elif isinstance(rows := plain(rows), int) and 1 <= rows <= most:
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
            access = Access(storage.buffer, address + step * row, 1)
            words = (
                low,
                step if is_block else Linear(_LARGEST_FETCH),
                storage.end or Linear(storage.buffer.size),
            )
            recorder.add(Op(Pseudo.PREFETCH, (), words, None, access))
