"""Truth values: one for each lane of a vector, or one for a scalar."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar, cast, overload

from hvxdsl.compiler.ir.linear import Linear, Value
from hvxdsl.lang.tracing.recorder import Recorder, Traced, mistake, plain, refuse_hashing
from hvxdsl.lang.types import DType, f32

Self = TypeVar("Self", bound="Truth")


class Truth(Traced):
    def __init__(
        self, recorder: Recorder, value: Value, negated: bool = False, dtype: DType | None = None
    ) -> None:
        super().__init__(recorder, [value])
        self._negated = negated  # Most instructions can take a predicate either way round, so `~` waits.
        self._dtype = dtype  # Of the lanes that it speaks of, if that is known.

    def _raw(self) -> Value:
        (value,) = self._read()
        assert isinstance(value, Value)
        return value

    def _value(self) -> Value:
        value = self._raw()
        return (
            self._recorder.apply("V6_pred_not" if value.file == "Q" else "C2_not", value)
            if self._negated
            else value
        )

    def __invert__(self: Self) -> Self:
        return type(self)(self._recorder, self._raw(), not self._negated, self._dtype)

    def __eq__(self, other: object) -> bool:
        raise mistake("truth values cannot be compared", "Combine them with & | ^ ~.")

    __hash__ = refuse_hashing

    def _combine(self, operator: str, other: object) -> Truth:
        if isinstance(other := plain(other), bool):
            other = constant_condition(self._recorder, other)
        if not isinstance(other, Truth):
            hint = "& and | bind tighter than comparisons: write (a < b) & (c < d)."
            raise mistake(f"a truth value cannot be combined with {other!r}", hint)
        if isinstance(self, Condition) and isinstance(other, Condition):
            return Condition(
                self._recorder, self._recorder.apply(f"C2_{operator}", self._value(), other._value())
            )
        dtype = next(
            (each._dtype for each in (self, other) if isinstance(each, Predicate) and each._dtype), None
        )

        def combined(dtype: DType | None) -> Predicate:
            a, b = (for_lanes(each, dtype) for each in (self, other))
            return Predicate(
                self._recorder,
                self._recorder.apply(f"V6_pred_{operator}", a._value(), b._value()),
                dtype=dtype,
            )

        is_open = isinstance(self, OpenPredicate) or isinstance(other, OpenPredicate)
        return OpenPredicate(self._recorder, combined) if is_open and dtype is None else combined(dtype)


class Predicate(Truth):
    """One truth value for each lane. Combine with `& | ^ ~`, and use with `hx.where`."""

    def __repr__(self) -> str:
        return "a predicate" + (f" of {self._dtype.lanes} lanes" if self._dtype else "")

    def __and__(self, other: Predicate | Condition | bool) -> Predicate:
        return cast(Predicate, self._combine("and", other))

    def __or__(self, other: Predicate | Condition | bool) -> Predicate:
        return cast(Predicate, self._combine("or", other))

    def __xor__(self, other: Predicate | Condition | bool) -> Predicate:
        return cast(Predicate, self._combine("xor", other))

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__


class OpenPredicate(Predicate):
    """A predicate over frames, which is recorded where it is used, for the lane type that it meets there."""

    def __init__(self, recorder: Recorder, record: Callable[[DType], Predicate]) -> None:
        Traced.__init__(self, recorder, [])
        self._negated, self._dtype, self._record = False, None, record

    def _raw(self) -> Value:
        return for_lanes(self, f32)._value()

    def __invert__(self) -> OpenPredicate:
        self._read()
        return OpenPredicate(self._recorder, lambda dtype: ~self._record(dtype))


class Condition(Truth):
    """One truth value. Combine with `& | ^ ~`, and use with `k.when` or `hx.where`."""

    def __repr__(self) -> str:
        return "a condition"

    @overload
    def __and__(self, other: Condition | bool) -> Condition: ...
    @overload
    def __and__(self, other: Predicate) -> Predicate: ...
    def __and__(self, other: Truth | bool) -> Truth:
        return self._combine("and", other)

    @overload
    def __or__(self, other: Condition | bool) -> Condition: ...
    @overload
    def __or__(self, other: Predicate) -> Predicate: ...
    def __or__(self, other: Truth | bool) -> Truth:
        return self._combine("or", other)

    @overload
    def __xor__(self, other: Condition | bool) -> Condition: ...
    @overload
    def __xor__(self, other: Predicate) -> Predicate: ...
    def __xor__(self, other: Truth | bool) -> Truth:
        return self._combine("xor", other)

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__


def constant_condition(recorder: Recorder, holds: bool) -> Condition:
    return Condition(recorder, recorder.apply("C2_cmpgt", Linear(holds), Linear(0)))


def for_lanes(truth: Truth, dtype: DType | None) -> Predicate:
    """The truth value as a predicate for vectors of a type."""
    recorder = truth._recorder
    if isinstance(truth, OpenPredicate):
        truth._read()
        return truth._record(dtype or f32)
    if not isinstance(truth, Predicate):
        word = recorder.scalar("C2_mux", truth._raw(), Linear(-1), Linear(0))
        return Predicate(recorder, recorder.apply("V6_vandvrt", recorder.splat(-1), word), truth._negated)
    if dtype is not None and truth._dtype is not None and dtype.size != truth._dtype.size:
        raise mistake(f"this is {truth!r}, but {dtype} has {dtype.lanes}", f"Compare {dtype} values.")
    return truth
