"""Telling whether a Python function would record the same operations again, without running it."""

from __future__ import annotations

import enum
import functools
import hashlib
import numbers
import sys
import sysconfig
from collections.abc import Hashable, Iterable, Mapping
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType

import numpy as np

from hvxdsl.lang.tracing.bytecode import names_in
from hvxdsl.lang.tracing.recorder import Traced
from hvxdsl.lang.types import DType

# Past these, recording the function again is quicker.
_MOST_OBJECTS, _MOST_ARRAY_BYTES = 20_000, 16 << 20
_MAY_HAVE_ATTRIBUTES = tuple, list, set, frozenset, dict, np.ndarray, FunctionType, functools.partial
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


class _OpaqueError(Exception):
    pass


def fingerprint(thing: object, known: Mapping[int, Hashable], kept: list[object]) -> Hashable | None:
    """A snapshot of all that `thing` can reach in the user's code, or None if some of that cannot be seen.

    `known` describes some objects, by their ids. Those that count by identity are added to `kept`, which must
    outlive the result.
    """
    try:
        return _Snapshot(known, kept).of(thing)
    except (_OpaqueError, RecursionError):
        return None


@functools.cache
def _is_library(module: str | None) -> bool:
    """Installed code is taken not to change while a kernel is recorded."""
    name = (module or "").partition(".")[0]
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    return name == "hvxdsl" or name in sys.stdlib_module_names or file.startswith(_INSTALLED)


class _Snapshot:
    def __init__(self, known: Mapping[int, Hashable], kept: list[object]) -> None:
        self.seen, self.kept = dict(known), kept
        self.visited: list[object] = []  # So that no id is used twice.

    def identity(self, thing: object) -> int:
        self.kept.append(thing)
        return id(thing)

    def each(self, things: Iterable[object]) -> Hashable:
        return tuple(map(self.of, things))

    def of(self, thing: object) -> Hashable:
        if thing is None or isinstance(
            thing, str | bytes | range | slice | numbers.Number | np.generic | np.dtype | DType
        ):
            return id(type(thing)), repr(thing)
        if id(thing) in self.seen:
            return self.seen[id(thing)]
        self.seen[id(thing)] = len(self.visited)
        self.visited.append(thing)
        if len(self.visited) > _MOST_OBJECTS:
            raise _OpaqueError
        if any(
            vars(kind).get("__slots__") and not _is_library(kind.__module__) for kind in type(thing).__mro__
        ):
            raise _OpaqueError
        if isinstance(thing, _MAY_HAVE_ATTRIBUTES) and getattr(thing, "__dict__", None):
            return self.contents(thing), self.of(vars(thing))
        return self.contents(thing)

    def contents(self, thing: object) -> Hashable:
        match thing:
            case Traced():
                return self.identity(thing), tuple(thing._parts)
            case tuple() | list() | set() | frozenset():
                return self.of(type(thing)), self.each(thing)
            case dict():
                return self.of(type(thing)), self.each(thing), self.each(thing.values())
            case np.ndarray() if thing.nbytes <= _MOST_ARRAY_BYTES and not thing.dtype.hasobject:
                return thing.dtype, thing.shape, hashlib.sha256(thing.tobytes()).digest()
            case FunctionType():
                return self.function(thing)
            case MethodType():
                return self.each((thing.__func__, thing.__self__))
            case functools.partial():
                return self.each((thing.func, thing.args, thing.keywords))
            case staticmethod() | classmethod():
                return self.of(thing.__func__)
            case property():
                return self.of(thing.fget)
            case type() if not _is_library(thing.__module__):
                own = {name: each for name, each in vars(thing).items() if not name.startswith("_abc_")}
                members = (each for name, each in own.items() if callable(each) or not name.startswith("__"))
                return self.identity(thing), self.each(thing.__bases__), self.each(members)
            case ModuleType() if not _is_library(thing.__name__):
                return self.each(each for name, each in vars(thing).items() if not name.startswith("__"))
            case BuiltinFunctionType():
                return thing.__name__, self.of(thing.__self__)
            case type() | ModuleType() | enum.Enum() | np.ufunc():
                return self.identity(thing)
        if hasattr(type(thing), "__get__") and not callable(thing):
            # A descriptor, such as a named tuple's field.
            return self.identity(thing)
        if not hasattr(thing, "__dict__") or hasattr(thing, "__next__"):
            raise _OpaqueError
        module = type(thing).__module__
        if _is_library(module) and not module.startswith(("hvxdsl.", "types")):
            raise _OpaqueError
        return self.of(type(thing)), self.of(vars(thing))

    def function(self, function: FunctionType) -> Hashable:
        cells = []
        for cell in function.__closure__ or ():
            try:
                cells.append(cell.cell_contents)
            except ValueError:
                cells.append(None)
        scope = {} if _is_library(function.__globals__.get("__name__")) else function.__globals__
        names = (name for name in names_in(function.__code__) if name in scope)
        reached = (function.__defaults__, function.__kwdefaults__, *cells, *map(scope.__getitem__, names))
        return self.identity(function.__code__), self.each(reached)
