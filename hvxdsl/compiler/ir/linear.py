"""SSA values, and the linear expressions over them that indices and addresses are made of."""

from __future__ import annotations

import math
from collections.abc import Mapping

INT_MIN, INT_MAX = -(1 << 31), (1 << 31) - 1


def wrap(number: int) -> int:
    """The signed 32-bit integer with the same low bits."""
    return (number - INT_MIN & 0xFFFF_FFFF) + INT_MIN


class Value:
    """What one register holds, defined once. A register pair is two values."""

    __slots__ = ("file", "high", "low", "qfloat")

    def __init__(self, file: str, low: int = INT_MIN, high: int = INT_MAX, qfloat: int = 0) -> None:
        self.file = file
        self.low = low
        self.high = high
        self.qfloat = qfloat  # The lane size of a qfloat vector, else 0.

    def twin(self) -> Value:
        return Value(self.file, self.low, self.high, self.qfloat)

    def __repr__(self) -> str:
        return f"{self.file.lower()}_{id(self) >> 4 & 0xFFFF:04x}"


class Linear:
    """constant + sum(coefficient * value), modulo 2**32."""

    __slots__ = ("constant", "terms")

    def __init__(self, constant: int = 0, terms: Mapping[Value, int] | None = None) -> None:
        self.constant = wrap(constant)
        self.terms: Mapping[Value, int] = terms or {}

    @staticmethod
    def of(source: Linear | Value | int) -> Linear:
        if isinstance(source, Linear):
            return source
        if isinstance(source, Value):
            return Linear(source.low) if source.low == source.high else Linear(0, {source: 1})
        return Linear(source)

    def __add__(self, other: Linear | int) -> Linear:
        if isinstance(other, int):
            return Linear(self.constant + other, self.terms)
        terms = dict(self.terms)
        for value, coefficient in other.terms.items():
            if total := wrap(terms.get(value, 0) + coefficient):
                terms[value] = total
            else:
                del terms[value]
        return Linear(self.constant + other.constant, terms)

    def __mul__(self, factor: int) -> Linear:
        scaled = ((value, wrap(coefficient * factor)) for value, coefficient in self.terms.items())
        return Linear(self.constant * factor, {value: each for value, each in scaled if each})

    def __neg__(self) -> Linear:
        return self * -1

    def __sub__(self, other: Linear | int) -> Linear:
        return self + -other

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Linear) and (self.constant, self.terms) == (other.constant, other.terms)

    def __hash__(self) -> int:
        return hash((self.constant, frozenset(self.terms.items())))

    def __repr__(self) -> str:
        return " + ".join([*(f"{each}*{value}" for value, each in self.terms.items()), str(self.constant)])

    @property
    def known(self) -> int | None:
        """Its value, if that is a constant."""
        return None if self.terms else self.constant

    @property
    def extremes(self) -> tuple[int, int]:
        """Its least and greatest value if nothing wraps, as holds for an index."""
        low = high = self.constant
        for value, coefficient in self.terms.items():
            ends = (coefficient * value.low, coefficient * value.high)
            low += min(ends)
            high += max(ends)
        return low, high

    @property
    def bounds(self) -> tuple[int, int]:
        """The least and greatest signed value that a register holding it can have."""
        low, high = self.extremes
        return (low, high) if low >= INT_MIN and high <= INT_MAX else (INT_MIN, INT_MAX)

    @property
    def grain(self) -> int:
        """It differs from `constant` by a multiple of this, which is 0 if it is constant."""
        return math.gcd(*self.terms.values())

    def remainder(self, modulus: int) -> int | None:
        """Its remainder, if that is always the same."""
        return None if self.grain % modulus else self.constant % modulus

    def without(self, value: Value) -> Linear:
        return Linear(
            self.constant, {other: each for other, each in self.terms.items() if other is not value}
        )

    def substitute(self, mapping: Mapping[Value, Value | Linear]) -> Linear:
        if not any(value in mapping for value in self.terms):
            return self
        total = Linear(self.constant)
        for value, coefficient in self.terms.items():
            total += Linear.of(mapping.get(value, value)) * coefficient
        return total
