"""Frame masks."""

from __future__ import annotations

from hvxdsl.lang.tensors import Index, Tensor
from hvxdsl.lang.types import DType, f32, i32, integer_type
from hvxdsl.lang.values.functions import maximum, where
from hvxdsl.lang.values.numeric import Scalar, Vector, check_dtype, index_of
from hvxdsl.lang.values.reductions import reduce_max, reduce_sum
from hvxdsl.lang.values.truth import OpenPredicate, Predicate


class Mask(Tensor):
    """An f32 input with 1 at each valid frame, and 0 elsewhere."""

    def valid(self, index: Index, dtype: DType | None = None) -> Predicate:
        """Which frames from `index` on are valid. Without a type, it suits whichever vector it meets."""
        first = Scalar(self._recorder, i32, [index_of(index)])

        def record(dtype: DType) -> Predicate:
            predicate: Predicate = self._top_bits(first, dtype.size) > 0
            return predicate

        return OpenPredicate(self._recorder, record) if dtype is None else record(check_dtype(dtype))

    def _top_bits(self, index: Index, size: int) -> Vector:
        """The leading bytes of each frame's float, which are positive for 1 and zero for 0."""
        if size == 4:
            return self.window(index).bitcast(i32)
        first = self._top_bits(index, 2 * size)
        second = self._top_bits(index + first.dtype.lanes, 2 * size)
        packed = self._recorder.apply(
            "V6_vpackoh" if size == 2 else "V6_vpackob", second._value(), first._value()
        )
        return Vector(self._recorder, integer_type(size), [packed])

    def _at_most_frames(self, scalar: Scalar) -> Scalar:
        bounded = self._recorder.scalar("A2_tfr", scalar._linear(), low=0, high=self.shape[0])
        return Scalar(self._recorder, i32, [bounded])

    def length(self) -> Scalar:
        """The last valid frame plus one."""
        k = self.builder
        longest, ends = k.var(i32, 0), k.var(i32, k.lane_index(i32) + 1)
        for frame in k.range(0, self.shape[0], f32.lanes):
            longest.set(maximum(longest, where(self.valid(frame), ends, 0)))
            ends += f32.lanes
        return self._at_most_frames(reduce_max(longest))

    def count(self) -> Scalar:
        """The number of valid frames."""
        k = self.builder
        total = k.var(i32, 0)
        for frame in k.range(0, self.shape[0], f32.lanes):
            total += where(self.valid(frame), k.splat(i32, 1), 0)
        return self._at_most_frames(reduce_sum(total))
