"""Sizes that are known only at run time, as arithmetic on named dimensions."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Union

# A number, a dimension's name, or (operator, left, right). Division rounds down, as Python's does.
Formula = Union[int, str, tuple[str, "Formula", "Formula"]]  # noqa: UP007

OPERATORS: Mapping[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": lambda left, right: left // right if right else 0,
    "%": lambda left, right: left % right if right else 0,
    "minimum": min,
    "maximum": max,
}


@dataclass(frozen=True)
class Dim:
    """A named size, from `least` to `most`. Messages call it by its `label`, if it has one.

    One with `failures` is no size, but 0 or the number from 1 of the check that failed.
    """

    name: str
    least: int
    most: int
    label: str | None = None
    failures: tuple[str, ...] = ()

    def admits(self, size: int) -> bool:
        return self.least <= size <= self.most

    def complaint(self, size: int) -> str:
        if 0 < size <= len(self.failures):
            return self.failures[size - 1]
        return f"{self.label or self.name} is {size}, but must be {self.least}..{self.most}"


def evaluate(formula: Formula, sizes: Mapping[str, int]) -> int:
    if isinstance(formula, tuple):
        name, left, right = formula
        return OPERATORS[name](evaluate(left, sizes), evaluate(right, sizes))
    return sizes[formula] if isinstance(formula, str) else formula


def names_in(formula: Formula) -> Iterator[str]:
    if isinstance(formula, tuple):
        yield from names_in(formula[1])
        yield from names_in(formula[2])
    elif isinstance(formula, str):
        yield formula


def spell(formula: Formula, nested: bool = False) -> str:
    if not isinstance(formula, tuple):
        return str(formula)
    name, left, right = formula
    if name.isalpha():
        return f"{name[:3]}({spell(left)}, {spell(right)})"
    text = f"{spell(left, True)} {name} {spell(right, True)}"
    return f"({text})" if nested else text


def from_json(stored: Any) -> Formula:
    if not isinstance(stored, list):
        return stored if isinstance(stored, str) else int(stored)
    name, left, right = stored
    if name not in OPERATORS:
        raise ValueError(name)
    return name, from_json(left), from_json(right)
