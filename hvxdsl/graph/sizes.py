"""Sizes that are known only at run time: polynomials in bounded symbols, with floor division, min and max."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Union

import numpy as np

UNBOUNDED = 2**31 - 1
# Intervals forget that two terms move together, so a small domain is tried point by point.
_MOST_POINTS = 1 << 16
_NUMPY: Mapping[str, Callable[[Any, Any], Any]] = {
    "//": lambda a, b: a // np.maximum(b, 1),
    "minimum": np.minimum,
    "maximum": np.maximum,
}


@dataclass(eq=False)
class Symbol:
    """A size that is never negative. Its bounds only ever tighten, so what was proved of it stays true."""

    name: str
    least: int = 1
    most: int = UNBOUNDED
    origin: int = -1  # The ONNX node that first takes it, if the DSP computes it.

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Derived:
    operator: str  # A key of _NUMPY. A divisor is positive.
    left: Size
    right: Size

    def __str__(self) -> str:
        if self.operator == "//":
            return f"(({self.left}) // {self.right})"
        return f"{self.operator[:3]}({self.left}, {self.right})"


Atom = Symbol | Derived
Terms = dict[tuple[Atom, ...], int]


@dataclass(frozen=True)
class Polynomial:
    """Never a constant: arithmetic gives an int wherever the symbols cancel."""

    terms: tuple[tuple[tuple[Atom, ...], int], ...]

    def __add__(self, other: Size) -> Size:
        if not isinstance(other, int | np.integer | Polynomial):
            return NotImplemented
        total = terms_of(self)
        for atoms, factor in terms_of(other).items():
            total[atoms] = total.get(atoms, 0) + factor
        return _from_terms(total)

    def __mul__(self, other: Size) -> Size:
        if not isinstance(other, int | np.integer | Polynomial):
            return NotImplemented
        if other == 1:
            return self
        total: Terms = {}
        for (left, a), (right, b) in itertools.product(self.terms, terms_of(other).items()):
            atoms = tuple(sorted(left + right, key=str))
            total[atoms] = total.get(atoms, 0) + a * b
        return _from_terms(total)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _floor_divide(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: Size) -> Size:
        return other - other // self * self

    def __str__(self) -> str:
        spelt = (
            "*".join(map(str, atoms if atoms and factor == 1 else (factor, *atoms)))
            for atoms, factor in self.terms
        )
        return " + ".join(spelt).replace("+ -", "- ")

    __repr__ = __str__


Size = Union[int, Polynomial]  # noqa: UP007
Shape = tuple[Size, ...]


def size_of(atom: Atom) -> Polynomial:
    return Polynomial((((atom,), 1),))


def terms_of(size: Size) -> Terms:
    return dict(size.terms) if isinstance(size, Polynomial) else {(): int(size)}


def _from_terms(terms: Terms) -> Size:
    kept = [(atoms, factor) for atoms, factor in terms.items() if factor]
    if not any(atoms for atoms, _ in kept):
        return terms.get((), 0)
    return Polynomial(tuple(sorted(kept, key=lambda term: (-len(term[0]), *map(str, term[0])))))


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def exact_quotient(a: Size, b: Size) -> Size | None:
    """a / b, if b divides it as a polynomial."""
    if b == 0:
        return None
    (divisor, by), *_ = terms_of(b).items()
    quotient: Size = 0
    for _ in range(len(terms_of(a)) * len(terms_of(b)) + 1):
        if a == 0:
            return quotient
        (atoms, factor), *_ = terms_of(a).items()
        if factor % by or any(atoms.count(atom) < divisor.count(atom) for atom in divisor):
            return None
        left = list(atoms)
        for atom in divisor:
            left.remove(atom)
        term = _from_terms({tuple(left): factor // by})
        quotient, a = quotient + term, a - term * b
    return None


def _floor_divide(a: Size, b: Size) -> Size:
    if (quotient := exact_quotient(a, b)) is not None:
        return quotient
    if isinstance(b, Polynomial):
        return _derived("//", a, b)
    if b < 0:
        return -a // -b
    terms = terms_of(a)
    whole = _from_terms({atoms: each // b for atoms, each in terms.items() if not (atoms and each % b)})
    rest = a - whole * b
    if not isinstance(rest, Polynomial):
        return whole
    common = math.gcd(b, *(each for atoms, each in rest.terms if atoms))
    rest = _from_terms({atoms: each // common for atoms, each in rest.terms})
    return _settled(whole + _derived("//", rest, b // common))


def _derived(operator: str, a: Size, b: Size) -> Size:
    return _settled(size_of(Derived(operator, a, b)))


def _settled(size: Size) -> Size:
    low, high = bounds(size)
    return low if low == high else size


def ceil_divide(a: Size, b: int) -> Size:
    return (a + (b - 1)) // b


def minimum(a: Size, b: Size) -> Size:
    return a if at_most(a, b) else b if at_most(b, a) else _derived("minimum", a, b)


def maximum(a: Size, b: Size) -> Size:
    return b if at_most(a, b) else a if at_most(b, a) else _derived("maximum", a, b)


def at_most(a: Size, b: Size) -> bool:
    """Whether that is certain."""
    return bounds(b - a)[0] >= 0


def same(a: Size, b: Size) -> bool:
    return a == b or bounds(a - b) == (0, 0)


def symbols_in(*sizes: Size) -> list[Symbol]:
    found: dict[Symbol, None] = {}
    for size in sizes:
        for atoms, _ in size.terms if isinstance(size, Polynomial) else ():
            for atom in atoms:
                found |= dict.fromkeys(
                    [atom] if isinstance(atom, Symbol) else symbols_in(atom.left, atom.right)
                )
    return list(found)


def evaluate(
    size: Size, values: Mapping[Symbol, Any], operators: Mapping[str, Callable[[Any, Any], Any]] = _NUMPY
) -> Any:
    """Its value in any arithmetic: that of integers, arrays or the kernel language."""
    total: Any = 0
    for atoms, factor in terms_of(size).items():
        term: Any = 1
        for atom in atoms:
            if isinstance(atom, Symbol):
                term = term * values[atom]
            else:
                left, right = (evaluate(each, values, operators) for each in (atom.left, atom.right))
                term = term * operators[atom.operator](left, right)
        # Multiplying by the factor last lets the compiler see the alignment.
        total = total + term * factor
    return total


def bounds(size: Size, given: Mapping[Symbol, tuple[int, int]] | None = None) -> tuple[int, int]:
    """Its least and greatest values. `given` overrides the bounds of some symbols."""
    if not isinstance(size, Polynomial):
        return size, size
    return _bounds(
        size, tuple((each, *(given or {}).get(each, (each.least, each.most))) for each in symbols_in(size))
    )


def most(size: Size) -> int:
    return bounds(size)[1]


@functools.lru_cache(4096)
def _bounds(size: Polynomial, domain: tuple[tuple[Symbol, int, int], ...]) -> tuple[int, int]:
    given = {symbol: (low, high) for symbol, low, high in domain}
    low = high = 0
    for atoms, factor in size.terms:
        ends = [_atom_bounds(atom, given) for atom in atoms]
        corners = [factor * math.prod(corner) for corner in itertools.product(*ends)]
        low, high = low + min(corners), high + max(corners)
    is_linear = all(len(atoms) < 2 and all(isinstance(a, Symbol) for a in atoms) for atoms, _ in size.terms)
    points = math.prod(last - first + 1 for first, last in given.values())
    if is_linear or not 0 < points <= _MOST_POINTS or max(-low, high) > UNBOUNDED:
        return low, high
    grid = np.ix_(*(np.arange(first, last + 1) for first, last in given.values()))
    values = evaluate(size, dict(zip(given, grid, strict=True)))
    return int(values.min()), int(values.max())


def _atom_bounds(atom: Atom, given: Mapping[Symbol, tuple[int, int]]) -> tuple[int, int]:
    if isinstance(atom, Symbol):
        return given[atom]
    left, right = bounds(atom.left, given), bounds(atom.right, given)
    if atom.operator == "//":
        corners = [a // max(b, 1) for a in left for b in right]
        return min(corners), max(corners)
    choose = min if atom.operator == "minimum" else max
    return choose(left[0], right[0]), choose(left[1], right[1])


def spell(shape: Iterable[Size]) -> str:
    return f"[{', '.join(map(str, shape))}]"
