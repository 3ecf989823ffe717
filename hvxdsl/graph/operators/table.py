"""The table of operators. A formula takes the graph, a node's inputs, and its attributes by name."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from hvxdsl.graph.views import View

Formula = TypeVar("Formula", bound=Callable[..., View | Sequence[View]])


@dataclass(frozen=True)
class Operator:
    """A formula may also ask for `opset`, and for `outputs`, which is how many the node has."""

    formula: Callable[..., View | Sequence[View]]
    only: Mapping[str, Collection[Any]]
    is_lazy: bool

    @cached_property
    def parameters(self) -> Collection[str]:
        return inspect.signature(self.formula).parameters

    def objection(self, attributes: Mapping[str, Any]) -> str | None:
        """What can be refused without knowing the inputs."""
        for name, value in attributes.items():
            if name not in self.parameters and name not in self.only:
                return f"has the attribute {name}, which is not supported"
            if self.only.get(name) and value not in self.only[name]:
                return f"has {name}={value!r}, but can have only {' or '.join(map(repr, self.only[name]))}"
        return None


OPERATORS: dict[str, Operator] = {}


def operator(name: str, *, lazy: bool = False, **only: Collection[Any]) -> Callable[[Formula], Formula]:
    """`only` limits an attribute to some values; with none, it has no effect on inference.

    A `lazy` formula is used for constants too, as it need not make a large one.
    """

    def register(formula: Formula) -> Formula:
        OPERATORS[name] = Operator(formula, only, lazy)
        return formula

    return register
