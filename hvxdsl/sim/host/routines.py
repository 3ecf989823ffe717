"""Host routines with loops and records, written in Python and compiled through LLVM.

A routine's function runs once, to emit its code. Its integers are 64-bit `Value`s, and a parameter that is
annotated with a ctypes structure is a reference to one, which Python can therefore read as well.
"""

from __future__ import annotations

import ctypes
import typing
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from hvxdsl.sim.host.linker import linker
from hvxdsl.sim.semantics.values import BOOL, S64, Builder, Operand, Type, Value, make_type

Record = TypeVar("Record")


class _Body(Builder):
    def __init__(self) -> None:
        super().__init__()
        self.variables: list[str] = []
        self.callees: list[Routine] = []


_body: ContextVar[_Body] = ContextVar("body")


def integer(value: Any) -> Value:
    """A number, a narrower value or a reference's address, in 64 bits."""
    if isinstance(value, _Reference):
        return value._ir.emit(S64, f"ptrtoint ptr {value._pointer} to i64")
    return value.to(S64) if isinstance(value, Value) else _body.get().constant(S64, value)


def quotient(dividend: Value, divisor: Operand) -> Value:
    """Of two numbers that are not negative."""
    return dividend.ir.emit(S64, f"udiv {dividend}, {integer(divisor).ref}")


def remainder(dividend: Value, divisor: Operand) -> Value:
    return dividend - quotient(dividend, divisor) * divisor


def _value_type(kind: Any) -> Type:
    if issubclass(kind, ctypes.Array):
        return _value_type(kind._type_) * int(kind._length_)
    return make_type("s" if kind(-1).value < 0 else "u", 8 * ctypes.sizeof(kind), 1)


class _Reference:
    """A structure or an array in host memory. Reading a number loads it, and assigning to one stores it."""

    _ir: Builder
    _kind: Any
    _pointer: str

    def __init__(self, kind: Any, pointer: str) -> None:
        vars(self).update(_ir=_body.get(), _kind=kind, _pointer=pointer)

    def _part(self, kind: Any, offset: Operand) -> _Reference:
        name = "%" + self._ir.fresh()
        self._ir.lines.append(f"{name} = getelementptr inbounds i8, ptr {self._pointer}, {integer(offset)}")
        return _Reference(kind, name)

    def _field(self, name: str) -> _Reference:
        return self._part(dict(self._kind._fields_)[name], getattr(self._kind, name).offset)

    def _element(self, index: Operand) -> _Reference:
        return self._part(self._kind._type_, integer(index) * ctypes.sizeof(self._kind._type_))

    def _load(self) -> Value:
        type_ = _value_type(self._kind)
        return self._ir.emit(type_, f"load {type_.ir}, ptr {self._pointer}, align {type_.lane.size}")

    def _read(self) -> Any:
        return self if issubclass(self._kind, ctypes.Structure | ctypes.Array) else self._load().to(S64)

    def _write(self, value: Any) -> None:
        type_ = _value_type(self._kind)
        is_vector = isinstance(value, Value) and value.type.lanes > 1
        stored = value if is_vector else integer(value).to(type_.lane).splat(type_.lanes)
        self._ir.lines.append(f"store {stored}, ptr {self._pointer}, align {type_.lane.size}")

    def __getattr__(self, name: str) -> Any:
        return self._field(name)._read()

    def __setattr__(self, name: str, value: Any) -> None:
        self._field(name)._write(value)

    def __getitem__(self, index: Operand) -> Any:
        return self._element(index)._read()

    def __setitem__(self, index: Operand, value: Any) -> None:
        self._element(index)._write(value)


def at(address: Value, kind: type[Record]) -> Record:
    name = "%" + address.ir.fresh()
    address.ir.lines.append(f"{name} = inttoptr {address} to ptr")
    return typing.cast("Record", _Reference(kind, name))


def array_at(address: Value, kind: Any) -> Any:
    return at(address, kind * 1)


def lanes(array: Any) -> Value:
    """A whole array of numbers, as one vector."""
    return typing.cast("_Reference", array)._load()


class Variable:
    def __init__(self, initial: Any) -> None:
        body = _body.get()
        self._place = _Reference(ctypes.c_int64, "%" + body.fresh())
        body.variables.append(f"{self._place._pointer} = alloca i64")
        self._place._write(initial)

    @property
    def value(self) -> Value:
        return self._place._load()

    @value.setter
    def value(self, value: Operand) -> None:
        self._place._write(value)


@contextmanager
def _guarded(condition: Value, then_to: str | None, weights: str = "") -> Iterator[None]:
    body = _body.get()
    inside, after = body.fresh(), body.fresh()
    test = condition if condition.type is BOOL else condition.ne(0)
    body.lines += [f"br {test}, label %{inside}, label %{after}{weights}", f"{inside}:"]
    yield
    body.lines += [f"br label %{then_to or after}", f"{after}:"]


def when(condition: Value, rarely: bool = False) -> Any:
    """`with when(condition):` is an `if`."""
    return _guarded(condition, None, ', !prof !{!"branch_weights", i32 1, i32 50}' if rarely else "")


@contextmanager
def during(condition: Callable[[], Value]) -> Iterator[None]:
    """A `while` loop."""
    body = _body.get()
    top = body.fresh()
    body.lines += [f"br label %{top}", f"{top}:"]
    with _guarded(condition(), top):
        yield


def forever() -> Any:
    return during(lambda: integer(1))


@contextmanager
def each(start: Operand, stop: Operand) -> Iterator[Value]:
    """A loop over `range(start, stop)`."""
    index = Variable(start)
    with during(lambda: index.value < stop):
        yield index.value
        index.value += 1


def give(result: Any = 0) -> None:
    """Return from the routine."""
    body = _body.get()
    body.lines += [f"ret {integer(result)}", f"{body.fresh()}:"]


def call(function: Value | str, *arguments: Any, result: Type = S64) -> Value:
    """Call the host code at an address."""
    target = function if isinstance(function, str) else at(function, _Reference)._pointer
    values = ", ".join(str(integer(argument)) for argument in arguments)
    return _body.get().emit(result, f"call {result.ir} {target}({values})").to(S64)


class Routine:
    """A decorator. Calling the routine from another emits a call."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.name = f"hvx.{function.__name__}"

    def __call__(self, *arguments: Any) -> Value:
        _body.get().callees.append(self)
        return call(f"@{self.name}", *arguments)

    def define(self, body: _Body, linkage: str) -> str:
        kinds = [kind for name, kind in typing.get_type_hints(self.function).items() if name != "return"]
        words = [Value(body, S64, f"%a{index}") for index in range(len(kinds))]
        token = _body.set(body)
        try:
            arguments = [w if kind is Value else at(w, kind) for w, kind in zip(words, kinds, strict=True)]
            result = self.function(*arguments)
            give(0 if result is None else result)
        finally:
            _body.reset(token)
        # Each routine is compiled once. What should be inlined is a plain function.
        head = f"define {linkage} i64 @{self.name}({', '.join(map(str, words))}) nounwind noinline {{"
        return "\n".join([head, "entry:", *body.variables, *body.lines, "unreachable", "}"])


routine = Routine


def link(*exports: Routine) -> dict[Routine, Any]:
    """Compile routines with all that they call. Python, and code that is linked later, can call these."""
    functions, declarations, work = [], {}, list(exports)
    for each_routine in work:
        body = _Body()
        functions.append(each_routine.define(body, "" if each_routine in exports else "internal"))
        declarations.update(body.declarations)
        work += [callee for callee in dict.fromkeys(body.callees) if callee not in work]
    text = "\n".join([*declarations.values(), *functions])
    linker().define(exports[0].name, text)
    return {
        export: ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * export.function.__code__.co_argcount)(
            linker().address(export.name)
        )
        for export in exports
    }
