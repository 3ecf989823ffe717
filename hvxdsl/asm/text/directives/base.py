"""How a directive is declared, and how it reads its arguments."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

from hvxdsl.asm.text.scope import Scope
from hvxdsl.asm.text.syntax import Arguments, Name, Node, String, parse_directive
from hvxdsl.errors import HvxError
from hvxdsl.isa import Value

_Handler = TypeVar("_Handler", bound=Callable[..., None])


class Call:
    """One use of a directive."""

    def __init__(self, name: str, text: str, scope: Scope) -> None:
        self.name, self.text, self._scope = name, text, scope

    @property
    def rest(self) -> str:
        return self.text[len(self.name) :].strip()

    @cached_property
    def arguments(self) -> Arguments:
        return parse_directive(self.text)

    def __len__(self) -> int:
        return len(self.arguments)

    def expect(self, least: int, most: int | None = None) -> Call:
        most = least if most is None else most
        if not least <= len(self) <= most:
            wanted = str(least) if least == most else f"{least} to {most}"
            raise HvxError(f"{self.name} takes {wanted} argument{'s' * (most != 1)}, but has {len(self)}")
        return self

    def has(self, index: int) -> bool:
        return index < len(self) and bool(self.arguments[index])

    def node(self, index: int) -> Node:
        if not self.has(index):
            raise HvxError(f"argument {index + 1} of {self.name} is missing")
        if len(self.arguments[index]) > 1:
            raise HvxError(
                f"argument {index + 1} of {self.name} is several words", hint="Is a comma missing?"
            )
        return self.arguments[index][0]

    def value(self, index: int) -> Value:
        value = self._scope.folded(self.node(index))
        self._scope.unit.use(value, self._scope.where)
        return value

    def constant(self, index: int, default: int | None = None) -> int:
        return (
            default if default is not None and not self.has(index) else self._scope.constant(self.node(index))
        )

    def within(self, index: int, what: str, least: int, most: int, default: int | None = None) -> int:
        value = self.constant(index, default)
        if not least <= value <= most:
            raise HvxError(f"the {what} of {self.name} is {value}, but must be {least}..{most}")
        return value

    def symbol_name(self, index: int) -> str:
        node = self.node(index)
        if (
            not isinstance(node, Name | String)
            or node.variant
            or (isinstance(node, Name) and node.text[0].isdigit())
        ):
            raise HvxError(f"argument {index + 1} of {self.name} must be a name")
        return node.text

    def string(self, index: int) -> String:
        node = self.node(index)
        if not isinstance(node, String) or node.variant:
            raise HvxError(f"argument {index + 1} of {self.name} must be a string in double quotes")
        return node


def directive(*names: str) -> Callable[[_Handler], _Handler]:
    """Marks a method as the handler of these directives."""

    def mark(handler: _Handler) -> _Handler:
        handler.directives = names  # type: ignore[attr-defined]
        return handler

    return mark


def handlers(group: Any) -> dict[str, Callable[[Call], None]]:
    methods = vars(type(group)).items()
    return {
        name: getattr(group, key) for key, method in methods for name in getattr(method, "directives", ())
    }
