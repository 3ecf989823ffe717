"""Snapshots of the Python state that some code can reach."""

from __future__ import annotations

import array
import ctypes
import enum
import functools
import gc
import numbers
import operator
import pickle
import re
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePath
from types import (
    BuiltinMethodType,
    CellType,
    FrameType,
    FunctionType,
    GeneratorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, TypeVar

import numpy as np

from hvxdsl.lang.tracing.bytecode import is_library, locate, names_in
from hvxdsl.lang.tracing.recorder import Traced
from hvxdsl.lang.types import DType

MOST_ITEMS = 5000
_ARRAY_BYTES_AN_ITEM = 256
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_PLAIN = (numbers.Number, str, bytes, range, type(None), np.bool_, np.dtype)
_CONSTANT = (*_PLAIN, Traced, DType, slice, enum.Enum, re.Pattern, PurePath, np.generic, np.finfo, np.iinfo)
_CACHE = type(functools.cache(len))
_WRAPPERS = (MappingProxyType, MethodType, functools.partial, property, staticmethod, classmethod)
_UNBOUND = object()

Contents = dict[Any, Any]
_Answer = TypeVar("_Answer")


class Holder:
    """Something whose contents can change. This one is a dictionary."""

    spelling = "{}[{!r}]"
    can_be_undone = True

    def __init__(self, thing: Any, keys: Iterable[str] = ()) -> None:
        self.thing, self.keys = thing, keys

    def read(self) -> Contents:
        return dict(self.thing)

    def candidates(self, before: Contents, after: Contents) -> Iterable[Any]:
        """The keys at which a difference could matter."""
        return before | after

    def write(self, contents: Contents) -> None:
        now = self.read()
        for key in now.keys() | contents.keys():
            if now.get(key, _UNBOUND) is not contents.get(key, _UNBOUND):
                self.assign(key, contents.get(key, _UNBOUND))

    def assign(self, key: Any, value: object) -> None:
        if value is _UNBOUND:
            del self.thing[key]
        else:
            self.thing[key] = value


class _Attributes(Holder):
    spelling = "{}.{}"


class _Public(_Attributes):
    def read(self) -> Contents:
        return {key: each for key, each in self.thing.items() if not key.startswith("_")}


class _Names(Holder):
    """Some keys of a namespace."""

    spelling = "{1}"

    def read(self) -> Contents:
        namespace = self.thing
        return {key: namespace[key] for key in self.keys if key in namespace}


class Locals(Holder):
    spelling = "{1}"

    def read(self) -> Contents:
        return dict(self.thing.f_locals)

    def live(self) -> list[str]:
        """The names that may be read again, from where the frame is now."""
        code, at = locate(self.thing)
        own = code.code
        names = (*own.co_varnames, *own.co_cellvars) if code.hides_its_reads else sorted(code.live_after[at])
        return [*names, *own.co_freevars]

    def candidates(self, before: Contents, after: Contents) -> Iterable[Any]:
        # The body ran without a name that was unbound, so can come to need it only through some other change.
        hides_its_reads = locate(self.thing)[0].hides_its_reads
        return [
            name for name in dict.fromkeys([*self.live(), *self.keys]) if name in before or hides_its_reads
        ]

    def assign(self, key: str, value: object) -> None:
        if value is not _UNBOUND:
            self.thing.f_locals[key] = value
            if sys.version_info < (3, 13):
                ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(self.thing), 0)


class _Slots(Holder):
    """Attributes that no dictionary of ours holds: those of a class, and slots."""

    spelling = "{}.{}"

    def read(self) -> Contents:
        thing = self.thing
        if isinstance(thing, type):
            return {key: each for key, each in vars(thing).items() if key not in _CLASS_BOOKKEEPING}
        return {key: getattr(thing, key) for key in self.keys if hasattr(thing, key)}

    def assign(self, key: str, value: object) -> None:
        base: Any = type if isinstance(self.thing, type) else object
        if value is _UNBOUND:
            base.__delattr__(self.thing, key)
        else:
            base.__setattr__(self.thing, key, value)


_CLASS_BOOKKEEPING = ("_abc_impl", "__annotations__", "__dataclass_fields__", "__dataclass_params__")


class _Cell(_Slots):
    spelling = "{}"

    def read(self) -> Contents:
        return dict(zip(["cell_contents"], gc.get_referents(self.thing), strict=False))


class _Sequence(Holder):
    def read(self) -> Contents:
        return dict(enumerate(self.thing))

    def write(self, contents: Contents) -> None:
        while self.thing:
            self.thing.pop()
        (self.thing.update if isinstance(self.thing, set) else self.thing.extend)(contents.values())


class _Order(Holder):
    """The order of a dictionary's keys."""

    def read(self) -> Contents:
        return {0: tuple(self.thing)}

    def assign(self, key: int, value: Any) -> None:
        for each in [each for each in value if each in self.thing]:
            self.thing[each] = self.thing.pop(each)


class _Array(Holder):
    spelling = "{}"

    def read(self) -> Contents:
        values = self.thing
        return dict(enumerate(values.flat)) if values.dtype.hasobject else {0: values.tobytes()}

    def assign(self, key: int, value: Any) -> None:
        values = self.thing
        if values.dtype.hasobject:
            values.flat[key] = value
        else:
            values.flat = np.frombuffer(value, values.dtype)


class _Random(Holder):
    """A generator of random numbers. A table that is drawn in a branch is as random as any other."""

    spelling = "{}"
    can_be_undone = False

    def read(self) -> Contents:
        return {0: pickle.dumps(self.thing.__getstate__())}

    def assign(self, key: int, value: Any) -> None:
        self.thing.__setstate__(pickle.loads(value))


class _Sealed(Holder):
    """An object written in C, of which we see only what it refers to."""

    spelling = "{}"
    can_be_undone = False

    def read(self) -> Contents:
        return dict(enumerate(gc.get_referents(self.thing)))

    def write(self, contents: Contents) -> None:
        pass


class Stream(_Sealed):
    """An iterator, which cannot be wound back."""

    def read(self) -> Contents:
        thing = self.thing
        if not isinstance(thing, GeneratorType):
            return super().read() | {"place": (operator.length_hint(thing), repr(thing))}
        if thing.gi_running or thing.gi_frame is None:
            return {}
        return super().read() | {"place": thing.gi_frame.f_lasti}


# A name for the user, as the name of its parent, the parent's spelling, and its key there.
_Path = tuple[Any, str, object] | None


def _spell(path: _Path) -> str:
    return "" if path is None else path[1].format(_spell(path[0]), path[2])


@dataclass(frozen=True)
class Change:
    holder: Holder
    key: Any
    old: object
    new: object
    name: str

    @property
    def is_addition(self) -> bool:
        return self.old is _UNBOUND or self.old is None


class Snapshot:
    """The contents of every holder that can be reached, nearest first, up to `MOST_ITEMS` in all."""

    def __init__(
        self, frames: Iterable[FrameType] = (), function: object = None, repeats: bool = False
    ) -> None:
        self.held: list[tuple[Holder, Contents, _Path]] = []
        self.is_whole = True  # Nothing that can be reached can change without our seeing it.
        self._room = MOST_ITEMS
        self._seen: dict[int, object] = {}
        self._pending: deque[tuple[Any, _Path]] = deque([(function, None)])
        for frame in frames:
            holder, names = Locals(frame), names_in(frame.f_code)
            contents, live = holder.read(), holder.live()
            # What a body reads on entry, its next iteration reads too, even if Python never goes back.
            holder.keys = live if repeats else ()
            self.held.append((holder, contents, None))
            self._follow(((key, contents[key]) for key in live if key in contents), None, "{1}", names)
            self._hold(_Names(frame.f_globals, names), None, names)
        while self._pending and self._room > 0:
            thing, path = self._pending.popleft()
            if (visit := _visitor(type(thing))) is not None:
                visit(self, thing, path)
        self.is_whole &= not self._pending

    def _hold(self, holder: Holder, path: _Path, names: tuple[str, ...] = (), size: int = 0) -> None:
        if size > self._room:
            self.is_whole = False
            return
        contents = holder.read()
        self.held.append((holder, contents, path))
        self._room -= max(size, len(contents))
        self._follow(contents.items(), path, holder.spelling, names)

    def _follow(
        self, items: Iterable[tuple[object, object]], path: _Path, spelling: str, names: tuple[str, ...] = ()
    ) -> None:
        """`names` are those of the code that refers to the items, and pick from a library's module."""
        seen = self._seen
        for key, each in items:
            if _visitor(type(each)) is None:
                continue
            if isinstance(each, ModuleType) and is_library(each.__name__):
                members = _Names(vars(each), names).read()
                rest = tuple(name for name in names if name not in members)
                self._follow(members.items(), (path, spelling, key), "{}.{}", rest)
            elif id(each) not in seen:
                seen[id(each)] = each
                self._pending.append((each, (path, spelling, key)))

    def _container(self, thing: Any, path: _Path) -> None:
        if isinstance(thing, tuple | frozenset):
            self._room -= len(thing)
            self._follow(enumerate(thing), path, "{}[{}]")
        else:
            self._hold((Holder if isinstance(thing, dict) else _Sequence)(thing), path, size=len(thing))
        if isinstance(thing, dict) and len(thing) <= MOST_ITEMS:
            self._follow(enumerate(thing), path, "a key of {}")
        if type(thing).__flags__ & _HEAP_TYPE:
            self._instance(thing, path)

    def _array(self, values: Any, path: _Path) -> None:
        if values.flags.writeable:
            size = values.size if values.dtype.hasobject else values.nbytes // _ARRAY_BYTES_AN_ITEM
            self._hold(_Array(values), path, size=size)

    def _instance(self, thing: Any, path: _Path) -> None:
        kind = type(thing)
        if slots := _slots(kind):
            self._hold(_Slots(thing, slots), path)
        if kind.__dictoffset__:
            self._hold(_Attributes(vars(thing)), path)
        self._follow([(0, kind)], path, "{}")

    def _frozen(self, thing: Any, path: _Path) -> None:
        self._follow(vars(thing).items(), path, "{}.{}")

    def _ours(self, thing: Any, path: _Path) -> None:
        """What a user has hung on the builder, say."""
        self._hold(_Public(getattr(thing, "__dict__", {})), path)

    def _class(self, kind: type, path: _Path) -> None:
        if not is_library(kind.__module__):
            self._hold(_Slots(kind), path)
            self._follow(enumerate(kind.__bases__), path, "{}")

    def _module(self, module: ModuleType, path: _Path) -> None:
        self._hold(_Names(vars(module), [name for name in vars(module) if not name.startswith("__")]), path)

    def _function(self, function: FunctionType, path: _Path) -> None:
        code = function.__code__
        self._follow(zip(code.co_freevars, function.__closure__ or (), strict=True), None, "{1}")
        self._follow(enumerate([function.__defaults__, function.__kwdefaults__]), path, "a default of {}")
        if not is_library(function.__globals__.get("__name__")):
            self._hold(_Attributes(vars(function)), path)
            self._hold(_Names(function.__globals__, names_in(code)), None, names_in(code))

    def _wrapper(self, thing: Any, path: _Path) -> None:
        self._follow(enumerate(gc.get_referents(thing)), path, "{}")

    def _builtin(self, function: Any, path: _Path) -> None:
        self._follow([(0, function.__self__)], path, "{}")

    def _cache(self, function: Any, path: _Path) -> None:
        if not is_library(function.__module__):
            self._hold(_Sealed(function), path)

    def _random(self, thing: Any, path: _Path) -> None:
        self._hold(_Random(getattr(thing, "bit_generator", thing)), path)

    def _cell(self, cell: CellType, path: _Path) -> None:
        self._hold(_Cell(cell), path)

    def _opaque(self, thing: Any, path: _Path) -> None:
        self.is_whole = False
        if isinstance(thing, Iterator):
            self._hold(Stream(thing), path)

    def changes(self) -> list[Change]:
        """What differs now, nearest first."""
        found = []
        for holder, before, path in self.held:
            after = holder.read()
            if [*before] == [*after] and all(map(operator.is_, before.values(), after.values())):
                continue
            for key in holder.candidates(before, after):
                old, new = before.get(key, _UNBOUND), after.get(key, _UNBOUND)
                if not _is_same(old, new):
                    found.append(Change(holder, key, old, new, _spell((path, holder.spelling, key))))
            if type(holder) is Holder and [*before] != [*after][: len(before)]:
                found.append(Change(_Order(holder.thing), 0, (*before,), (*after,), _spell(path)))
        return found

    def count(self, thing: object) -> int:
        """How many places other than local names held this."""
        kept = (contents for holder, contents, _ in self.held if not isinstance(holder, Locals))
        tuples = (each for each in self._seen.values() if isinstance(each, tuple))
        return sum(each is thing for items in (*map(dict.values, kept), *tuples) for each in items)


def assign(changes: Iterable[Change], *, old: bool) -> None:
    """Give each place its old value, or its new one."""
    wanted: dict[Holder, Contents] = {}
    for change in changes:
        if change.holder not in wanted:
            wanted[change.holder] = change.holder.read()
        wanted[change.holder][change.key] = change.old if old else change.new
    for holder, contents in wanted.items():
        holder.write({key: each for key, each in contents.items() if each is not _UNBOUND})


def _is_same(old: Any, new: Any) -> bool:
    if old is new:
        return True
    if isinstance(old, Traced) and isinstance(new, Traced):
        # A value whose scope has ended cannot have been used.
        return not old._scope.is_open or (hasattr(old, "shape") and vars(old) == vars(new))
    if type(old) is not type(new):
        return False
    if isinstance(old, tuple):
        return len(old) == len(new) and all(map(_is_same, old, new))
    return isinstance(old, _PLAIN) and bool(old == new)


def _by_type(function: Callable[[type], _Answer]) -> Callable[[type], _Answer]:
    return functools.lru_cache(maxsize=1024)(function)


@_by_type
def _slots(kind: type) -> tuple[str, ...]:
    members = (item for each in kind.__mro__ if "__slots__" in vars(each) for item in vars(each).items())
    return tuple(name for name, member in members if isinstance(member, MemberDescriptorType))


@_by_type
def _visitor(kind: type) -> Callable[[Snapshot, Any, _Path], None] | None:
    """How to look into objects of a type, if they may hold state."""
    module = str(kind.__module__)
    if issubclass(kind, _CONSTANT) or kind is object or module == "typing":
        return None
    for kinds, visit in (
        ((dict, list, tuple, deque, set, frozenset, bytearray, array.array), Snapshot._container),
        (np.ndarray, Snapshot._array),
        (type, Snapshot._class),
        (ModuleType, Snapshot._module),
        (FunctionType, Snapshot._function),
        (CellType, Snapshot._cell),
        (_WRAPPERS, Snapshot._wrapper),
        ((BuiltinMethodType, MethodWrapperType), Snapshot._builtin),
        (_CACHE, Snapshot._cache),
        (SimpleNamespace, Snapshot._instance),
    ):
        if issubclass(kind, kinds):
            return visit
    if module.startswith(("numpy.random", "random")) and kind.__name__ in (
        "Generator",
        "RandomState",
        "Random",
    ):
        return Snapshot._random
    if module.startswith("hvxdsl.") and getattr(getattr(kind, "__dataclass_params__", None), "frozen", False):
        return Snapshot._frozen
    if module.startswith(("hvxdsl.lang", "hvxdsl.compiler")):
        return Snapshot._ours
    is_python = all(
        each.__flags__ & _HEAP_TYPE and not each.__flags__ & _IMMUTABLE_TYPE for each in kind.__mro__[:-1]
    )
    if is_python:
        return Snapshot._instance
    is_definition = any(name in dir(kind) for name in ("__call__", "__get__")) and is_library(module)
    return None if is_definition or module == "types" else Snapshot._opaque
