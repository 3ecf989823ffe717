"""Values that change: the only kind that a loop or a branch can carry."""

from __future__ import annotations

import weakref
from typing import TypeVar

from hvxdsl.lang.tracing.aliases import Aliases
from hvxdsl.lang.tracing.recorder import Part, Recorder, mistake
from hvxdsl.lang.types import DType, plain_type
from hvxdsl.lang.values import vector_ops
from hvxdsl.lang.values.numeric import Numeric, Operand, Pair, Scalar, Vector, binary, kind_of, parts_of

Self = TypeVar("Self", bound="Variable")


class Variable(Numeric):
    def __init__(self, recorder: Recorder, dtype: DType, initial: Operand) -> None:
        Numeric.__init__(self, recorder, dtype, [])
        self._parts = self._converted(initial)
        self._aliases = Aliases()
        recorder.variables.append(weakref.ref(self))

    def __copy__(self) -> Variable:
        return type(self)(self._recorder, self.dtype, self)

    def _converted(self, value: Operand) -> list[Part]:
        recorder, dtype = self._recorder, self.dtype
        if isinstance(self, Scalar):
            if kind_of(value) is not Scalar:
                raise mistake(
                    f"a scalar variable cannot hold {value!r}", "Reduce it, or leave out scalar=True."
                )
            return [Scalar(recorder, dtype, parts_of(value, dtype))._linear()]
        is_plain = isinstance(value, Numeric) and value.dtype is plain_type(dtype)
        parts = parts_of(value, plain_type(dtype) if is_plain else dtype, 2 if isinstance(self, Pair) else 1)
        convert = vector_ops.to_qfloat if dtype.is_qfloat else vector_ops.broadcast
        return [convert(recorder, dtype, part) for part in parts]

    def set(self, value: Operand) -> None:
        """Give it a new value, from here on."""
        self._read()
        parallel = self._recorder.parallel_scope
        scopes = self._recorder.scopes
        if self._scope not in scopes:
            raise mistake("a routine cannot change its caller's variable", "Store the result in a tensor.")
        if self._scope not in scopes:
            raise mistake("a routine cannot change its caller's variable", "Store the value in a tensor.")
        if parallel is not None and scopes.index(self._scope) < scopes.index(parallel):
            raise mistake(
                "the iterations of k.parallel must be independent, so they cannot change an outer variable",
                "Store each iteration's result in a k.scratch, and combine them afterwards.",
            )
        self._parts = self._converted(value)
        self._aliases.check(self)

    def _update(self: Self, operator: str, other: Operand) -> Self:
        self.set(binary(operator, self, other))
        return self

    def __iadd__(self: Self, other: Operand) -> Self:
        return self._update("+", other)

    def __isub__(self: Self, other: Operand) -> Self:
        return self._update("-", other)

    def __imul__(self: Self, other: Operand) -> Self:
        return self._update("*", other)

    def __itruediv__(self: Self, other: Operand) -> Self:
        return self._update("/", other)

    def __ifloordiv__(self: Self, other: Operand) -> Self:
        return self._update("//", other)

    def __imod__(self: Self, other: Operand) -> Self:
        return self._update("%", other)

    def __iand__(self: Self, other: Operand) -> Self:
        return self._update("&", other)

    def __ior__(self: Self, other: Operand) -> Self:
        return self._update("|", other)

    def __ixor__(self: Self, other: Operand) -> Self:
        return self._update("^", other)

    def __ilshift__(self: Self, other: Operand) -> Self:
        return self._update("<<", other)

    def __irshift__(self: Self, other: Operand) -> Self:
        return self._update(">>", other)

    def __ipow__(self: Self, exponent: int) -> Self:
        self.set(self**exponent)
        return self


class VectorVar(Variable, Vector):
    """A vector that changes by `+=` and its kin, or `.set`."""

    def get(self) -> Vector:
        """Its value now, which later changes leave alone."""
        return +self


class PairVar(Variable, Pair):
    """A pair that changes by `+=` and its kin, or `.set`."""

    def get(self) -> Pair:
        """Its value now, which later changes leave alone."""
        return +self


class ScalarVar(Variable, Scalar):
    """A scalar that changes by `+=` and its kin, or `.set`."""

    def get(self) -> Scalar:
        """Its value now, which later changes leave alone."""
        return +self
