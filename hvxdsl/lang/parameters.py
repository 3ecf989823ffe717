"""A kernel's build parameters: their defaults and types, and their spelling on the command line."""

from __future__ import annotations

import contextlib
import difflib
import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from hvxdsl.errors import HvxError, user_location
from hvxdsl.lang.types import DTYPES, DType

RESERVED: Mapping[str, tuple[type, ...]] = {
    "target": (str,),
    "threads": (int,),
    "power": (type(None), str),
    "opt": (int,),
}

_TRUTH = {
    "true": True,
    "yes": True,
    "on": True,
    "1": True,
    "false": False,
    "no": False,
    "off": False,
    "0": False,
}


def _integer(text: str) -> int:
    return int(text, 0 if text.lstrip("+-").lower().startswith(("0x", "0b", "0o")) else 10)


# In the order in which they are tried on a text.
_KINDS: Mapping[type, tuple[str, Callable[[str], Any]]] = {
    type(None): ("none", lambda text: {"none": None}[text.lower()]),
    int: ("an integer", _integer),
    float: ("a number", float),
    bool: ("true or false", lambda text: _TRUTH[text.lower()]),
    DType: (f"one of {', '.join(DTYPES)}", lambda text: DTYPES[text.lower()]),
    tuple: ("values with commas between", lambda text: tuple(_parse(p, _ANY) for p in text.split(",") if p)),
    str: ("text", str),
}
_ANY: tuple[type, ...] = (type(None), int, float, bool, DType, str)


def _parse(text: str, kinds: Sequence[type]) -> Any:
    for kind, (_, parse) in _KINDS.items():
        if kind in kinds:
            with contextlib.suppress(ValueError, KeyError):
                return parse(text.strip())
    raise ValueError(text)


def _annotated_kinds(annotation: Any) -> tuple[Any, ...]:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return tuple(kind for argument in arguments for kind in _annotated_kinds(argument))
    if origin is typing.Literal:
        return tuple(type(argument) for argument in arguments)
    return (tuple,) if (origin or annotation) in (list, Sequence) else (origin or annotation,)


def spell(value: object) -> str:
    """A value as -p takes it."""
    if isinstance(value, tuple | list):
        return ",".join(map(spell, value))
    if isinstance(value, DType):
        return value.name
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


class Parameters:
    """What a kernel function takes after its Builder."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function
        self._kernel = function.__name__
        declared = list(inspect.signature(function).parameters.values())
        if not declared or any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in declared):
            raise HvxError(
                f"{self._kernel} must take a Builder, then named parameters only", location=user_location()
            )
        self.names = tuple(p.name for p in declared[1:])
        self.defaults = {p.name: p.default for p in declared[1:] if p.default is not p.empty}
        if taken := [name for name in self.names if name in RESERVED]:
            raise HvxError(
                f"the parameter name {taken[0]} is reserved: every kernel accepts {', '.join(RESERVED)}",
                location=user_location(),
            )

    def parse(self, name: str, text: str) -> Any:
        """The value of `-p name=text`."""
        self._check_known(name)
        if name == "frames" and "," in text:
            return tuple(self.parse(name, part) for part in text.split(","))
        kinds = RESERVED.get(name) or self._annotated(name)
        if not kinds and self.defaults.get(name) is not None:
            # Without an annotation, a default of 1 does not rule out 0.5.
            kind = type(self.defaults[name])
            kinds = (int, float) if kind is int else (tuple,) if kind is list else (kind,)
        if kinds and not all(kind in _KINDS for kind in kinds):
            raise HvxError(f"{name} cannot be set from text: set it in Python, with {self._kernel}.build()")
        try:
            return _parse(text, kinds or _ANY)
        except ValueError:
            raise self._wrong_kind(name, text, kinds) from None

    def bind(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Every parameter's value, in the order of declaration."""
        for name in given:
            self._check_known(name)
        values = {**self.defaults, **{name: self._convert(name, value) for name, value in given.items()}}
        if missing := [name for name in self.names if name not in values]:
            raise HvxError(
                f"{self._kernel} has no default for {', '.join(missing)}: give -p {missing[0]}=VALUE"
            )
        return {name: values[name] for name in self.names}

    def _convert(self, name: str, value: Any) -> Any:
        if name == "frames" and isinstance(value, tuple | list | range):
            return tuple(self._convert(name, one) for one in value)
        if isinstance(value, np.generic):
            value = value.item()
        kinds = self._annotated(name)
        if isinstance(value, str) and (DType in kinds or isinstance(self.defaults.get(name), DType)):
            return self.parse(name, value)
        if not kinds or not all(kind in _KINDS for kind in kinds) or type(value) in kinds:
            return value
        if (type(value) is int and float in kinds) or (isinstance(value, list) and tuple in kinds):
            return value
        if DType in kinds and isinstance(value, DType):
            return value
        raise self._wrong_kind(name, value, kinds)

    def _annotated(self, name: str) -> tuple[Any, ...]:
        """The types that the annotation admits, or none if it does not say."""
        try:
            annotation = typing.get_type_hints(self._function).get(name)
        except (NameError, AttributeError, TypeError):
            # It names something that is imported only for type checkers.
            return ()
        return () if annotation in (None, Any, object) else _annotated_kinds(annotation)

    def _check_known(self, name: str) -> None:
        known = [*self.names, *RESERVED]
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            advice = f"did you mean {close[0]}?" if close else f"it has {', '.join(known)}"
            raise HvxError(f"{self._kernel} has no parameter {name!r}; {advice}")

    def _wrong_kind(self, name: str, value: object, kinds: Sequence[type]) -> HvxError:
        wanted = " or ".join(dict.fromkeys(_KINDS[kind][0] for kind in kinds))
        return HvxError(f"{name} is {value!r}, but {self._kernel} needs {wanted}")
