"""Out-of-line functions. LLVM takes tens of milliseconds over each, so they are compiled once, apart."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, cached_property, wraps
from typing import ParamSpec

from hvxdsl.sim.semantics.values import Builder, Type, Value

Parameters = ParamSpec("Parameters")
_ATTRIBUTES = "nounwind willreturn memory(none)"
_tuned: set[Callable[..., Value]] = set()


class Helper:
    """A pure function, specialised for its arguments' types and for those arguments that are not values."""

    def __init__(self, function: Callable[..., Value], signature: tuple[object, ...]) -> None:
        ir = Builder()
        arguments = [
            Value(ir, item.type, f"%a{index}") if isinstance(item, _Dynamic) else item
            for index, item in enumerate(signature)
        ]
        result = function(*arguments)
        if ir.helpers:
            raise TypeError(f"{function.__name__} calls another helper, but each module must stand alone")
        module = function.__module__.rpartition(".")[2]
        words = ["".join(c for c in str(item) if c.isalnum()) for item in signature]
        self.name = ".".join(["hvx", module, function.__name__, *words])
        self.result = result.type
        self.is_tuned = function in _tuned
        self._parameters = [argument for argument in arguments if isinstance(argument, Value)]
        self._ir = ir
        ir.lines.append(f"ret {result}")

    @cached_property
    def declaration(self) -> str:
        """`nonlazybind` calls through a pointer, as the helper may be out of a direct call's reach."""
        parameters = ", ".join(parameter.type.ir for parameter in self._parameters)
        return f"declare {self.result.ir} @{self.name}({parameters}) {_ATTRIBUTES} nonlazybind"

    @cached_property
    def module(self) -> str:
        """A whole LLVM module that defines `name`. Compile it for the same host features as its callers."""
        head = (
            f"define {self.result.ir} @{self.name}({', '.join(map(str, self._parameters))}) {_ATTRIBUTES} {{"
        )
        return "\n".join([*self._ir.declarations.values(), head, "entry:", *self._ir.lines, "}", ""])


class _Dynamic:
    """Stands for a run-time argument in a helper's signature."""

    def __init__(self, type_: Type) -> None:
        self.type = type_

    def __str__(self) -> str:
        return str(self.type)


_dynamic = cache(_Dynamic)
_specialise = cache(Helper)


def return_if(condition: Value, result: Value) -> None:
    """Leave a helper early. Only helpers may branch."""
    ir = condition.ir
    leave, stay = ir.fresh(), ir.fresh()
    ir.lines += [f"br {condition}, label %{leave}, label %{stay}", f"{leave}:", f"ret {result}", f"{stay}:"]


def tuned(function: Callable[Parameters, Value]) -> Callable[Parameters, Value]:
    """Out of line, and compiled as it is written. LLVM would turn its masked operations into longer ones."""
    _tuned.add(function)
    return out_of_line(function)


def out_of_line(function: Callable[Parameters, Value]) -> Callable[Parameters, Value]:
    """Makes each use of `function` a call. Arguments are positional; constant ones must differ in `str()`."""

    @wraps(function)
    def call(*arguments: Parameters.args, **_: Parameters.kwargs) -> Value:
        values = [argument for argument in arguments if isinstance(argument, Value)]
        signature = tuple(_dynamic(item.type) if isinstance(item, Value) else item for item in arguments)
        helper = _specialise(function, signature)
        ir = values[0].ir
        ir.helpers[helper.name] = helper
        ir.declarations[helper.name] = helper.declaration
        return ir.emit(
            helper.result, f"call {helper.result.ir} @{helper.name}({', '.join(map(str, values))})"
        )

    return call
