"""Truth values: one for each lane of a vector, or one for a scalar."""

from __future__ import annotations

from typing import TypeVar, overload

from hvxdsl.compiler.linear import Linear, Value
from hvxdsl.lang.recorder import Recorder, Traced, mistake
from hvxdsl.lang.types import DType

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

    __hash__ = Traced.__hash__

    def _combine(self, operator: str, other: object) -> Truth:
        if isinstance(other, bool):
            other = constant_condition(self._recorder, other)
        if not isinstance(other, Truth):
            hint = "& and | bind tighter than comparisons: write (a < b) & (c < d)."
            raise mistake(f"a truth value cannot be combined with {other!r}", hint)
        if isinstance(self, Condition) and isinstance(other, Condition):
            return Condition(
                self._recorder, self._recorder.apply(f"C2_{operator}", self._value(), other._value())
            )
        a, b = as_predicate(self), as_predicate(other)
        dtype = a._dtype or b._dtype
        b._check_lanes(dtype)
        return Predicate(
            self._recorder, self._recorder.apply(f"V6_pred_{operator}", a._value(), b._value()), dtype=dtype
        )


class Predicate(Truth):
    """One truth value for each lane. Combine with `& | ^ ~`, and use with `hx.where`."""

    def __repr__(self) -> str:
        return "a predicate" + (f" of {self._dtype.lanes} lanes" if self._dtype else "")

    def _check_lanes(self, dtype: DType | None) -> None:
        if dtype is not None and self._dtype is not None and dtype.size != self._dtype.size:
            raise mistake(
                f"this is {self!r}, but {dtype} has {dtype.lanes}",
                f"Compare {dtype} values, or pass k.valid that type.",
            )

    def __and__(self, other: Predicate | Condition | bool) -> Predicate:
        return as_predicate(self._combine("and", other))

    def __or__(self, other: Predicate | Condition | bool) -> Predicate:
        return as_predicate(self._combine("or", other))

    def __xor__(self, other: Predicate | Condition | bool) -> Predicate:
        return as_predicate(self._combine("xor", other))

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__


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


def as_predicate(truth: Truth) -> Predicate:
    if isinstance(truth, Predicate):
        return truth
    recorder = truth._recorder
    word = recorder.scalar("C2_mux", truth._raw(), Linear(-1), Linear(0))
    return Predicate(recorder, recorder.apply("V6_vandvrt", recorder.splat(-1), word), truth._negated)
