"""A digest of all that decides a routine's code, which is the same wherever and whenever it is recorded."""

from __future__ import annotations

import dataclasses
import enum
import hashlib
from collections import defaultdict
from collections.abc import Callable
from itertools import count
from typing import Any, NamedTuple

from hvxdsl.compiler.ir.linear import Linear, Value
from hvxdsl.compiler.ir.nodes import Buffer, Op, Routine
from hvxdsl.errors import Location
from hvxdsl.isa import Form


class Canonical(NamedTuple):
    """The digest speaks of locations and callees only by their numbers, in the order of first mention."""

    digest: str
    places: dict[Location, int]
    callees: dict[Routine, int]


def canonical(routine: Routine) -> Canonical:
    speller = _Speller(routine)
    text = speller.spell((routine.body, routine.threads, routine.is_kernel, routine.is_fed))
    return Canonical(hashlib.sha256(text.encode()).hexdigest(), dict(speller.places), dict(speller.callees))


class _Speller:
    """It takes whatever fields a dataclass has, so that one which is added later cannot be forgotten."""

    def __init__(self, routine: Routine) -> None:
        self.homes = routine.homes
        self.places: dict[Location, int] = defaultdict(count().__next__)
        self.callees: dict[Routine, int] = defaultdict(count().__next__)
        self.names: dict[object, str] = {}
        self.ways: dict[type, Callable[[Any], str]] = {
            **dict.fromkeys((int, bool, str, type(None)), repr),
            **dict.fromkeys((tuple, list), lambda items: f"({','.join(map(self.spell, items))})"),
            bytes: lambda content: hashlib.sha256(content).hexdigest(),
            object: lambda origin: self.named(origin, ()),
            Location: lambda place: f"@{self.places[place]}",
            Routine: lambda callee: f"call{self.callees[callee]}",
            Form: lambda form: form.name,
            Value: lambda value: self.names.get(value) or self.named(value, self.fields(value)),
            Buffer: lambda buffer: self.names.get(buffer) or self.named(buffer, self.buffer(buffer)),
            Linear: lambda linear: f"{linear.constant}{self.spell([*linear.terms.items()])}",
            Op: lambda op: self.spell(
                (op.code, op.results, op.args, op.location, op.access, op.guard, op.lane_bytes)
            ),
        }

    def spell(self, thing: Any) -> str:
        way = self.ways.get(type(thing))
        if way is not None:
            return way(thing)
        return thing.name if isinstance(thing, enum.Enum) else self.spell(self.fields(thing))

    def fields(self, thing: Any) -> list[object]:
        names = thing.__slots__ if type(thing) is Value else [each.name for each in dataclasses.fields(thing)]
        return [getattr(thing, name) for name in names]

    def buffer(self, buffer: Buffer) -> list[object]:
        return [*self.fields(dataclasses.replace(buffer, name="")), self.homes.get(buffer)]

    def named(self, thing: object, traits: object) -> str:
        name = self.names.setdefault(thing, f"%{len(self.names)}")
        return name + self.spell(traits)
