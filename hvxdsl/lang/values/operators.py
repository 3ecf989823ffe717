"""Python's operators as descriptors, so that a type checker knows what kind of value each gives."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, overload

if TYPE_CHECKING:
    from hvxdsl.lang.values.numeric import Numeric, Operand, Pair, Scalar, Vector
    from hvxdsl.lang.values.truth import Condition, Predicate


class _ScalarArithmetic(Protocol):
    @overload
    def __call__(self, other: Scalar | float, /) -> Scalar: ...
    @overload
    def __call__(self, other: Vector, /) -> Vector: ...
    @overload
    def __call__(self, other: Pair, /) -> Pair: ...


class _ScalarComparison(Protocol):
    @overload
    def __call__(self, other: Scalar | float, /) -> Condition: ...
    @overload
    def __call__(self, other: Vector, /) -> Predicate: ...


class Arithmetic:
    def __init__(self, operator: str, reflected: bool = False) -> None:
        self.operator, self.reflected = operator, reflected

    @overload
    def __get__(self, value: Vector, owner: object) -> Callable[[Vector | Scalar | float], Vector]: ...
    @overload
    def __get__(self, value: Pair, owner: object) -> Callable[[Pair | Scalar | float], Pair]: ...
    @overload
    def __get__(self, value: Scalar, owner: object) -> _ScalarArithmetic: ...
    @overload
    def __get__(self, value: Numeric | None, owner: object) -> Callable[[Operand], Any]: ...
    def __get__(self, value: Numeric | None, owner: object) -> Any:
        if value is None:
            return self
        if self.reflected:
            return lambda other: value._compute(self.operator, other, value)
        return lambda other: value._compute(self.operator, value, other)


class Comparison:
    def __init__(self, operator: str) -> None:
        self.operator = operator

    @overload
    def __get__(self, value: Vector, owner: object) -> Callable[[Vector | Scalar | float], Predicate]: ...
    @overload
    def __get__(self, value: Scalar, owner: object) -> _ScalarComparison: ...
    @overload
    def __get__(self, value: Numeric | None, owner: object) -> Callable[[Operand], Any]: ...
    def __get__(self, value: Numeric | None, owner: object) -> Any:
        return self if value is None else lambda other: value._compare(self.operator, value, other)
