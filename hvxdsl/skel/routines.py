"""Compiled routines, and placing them in a library."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from hvxdsl.elf.signature import VECTOR_BYTES, Loop, Routine
from hvxdsl.encoders import Function, scalar
from hvxdsl.errors import Location
from hvxdsl.isa import Label, Target

# A routine calls out through a stub for each target. They follow its code, and are all that linking writes.
_STUB_BYTES = 8
_FETCH_BYTES = 16


@dataclass(frozen=True)
class Code:
    """Bytes that run at any address with their alignment.

    It holds no file or line, so that it outlasts edits which move the source: a `place` is an index into
    the locations of whichever recording it is linked for.
    """

    content: bytes
    text: str
    alignment: int
    # The label of each stub in `text`, and its target: a callee by its number, or a service by its name.
    stubs: tuple[tuple[str, int | str], ...]
    lines: tuple[tuple[int, int], ...]  # offset, place
    loops: tuple[tuple[int, int | None, int], ...]  # offset, place, iterations a trip
    notes: tuple[tuple[int | None, str], ...]
    stack_bytes: int  # Without its callees'.
    mailbox_bytes: int


@dataclass(frozen=True, eq=False)
class Compiled:
    """A routine with its source's locations, and the routines that it calls."""

    name: str
    code: Code
    locations: Sequence[Location]
    callees: Sequence[Compiled]

    def at(self, place: int | None) -> Location | None:
        return None if place is None else self.locations[place]

    @property
    def notes(self) -> Iterator[str]:
        return (text if place is None else f"{self.at(place)}: {text}" for place, text in self.code.notes)


class Draft:
    """Code that is being written into `code`, to become a `Code`."""

    def __init__(self, target: Target) -> None:
        self.code = Function("routine", target)
        # llvm-mc pads packets that come before every label, as these will not once they are linked.
        self.code.data(bytes(VECTOR_BYTES))
        self._start = self.code.label("start")
        self.code.bind(self._start)
        self._stubs: dict[int | str, Label] = {}
        self._tables: dict[bytes, Label] = {}
        self._loops: list[tuple[Label, Location | None, int]] = []

    def stub(self, target: int | str) -> Label:
        if target not in self._stubs:
            self._stubs[target] = self.code.label("stub")
        return self._stubs[target]

    def table(self, content: bytes) -> Label:
        if content not in self._tables:
            self._tables[content] = self.code.label("table")
        return self._tables[content]

    def note_loop(self, start: Label, location: Location | None, iterations: int) -> None:
        """Record for the profiler a loop whose every trip does `iterations` of the source's."""
        self._loops.append((start, location, iterations))

    def finish(
        self,
        places: Mapping[Location, int],
        notes: Iterable[tuple[int | None, str]] = (),
        stack_bytes: int = 0,
        mailbox_bytes: int = 0,
    ) -> Code:
        code, end = self.code, self.code.label("end")
        if self._tables:
            code.align(VECTOR_BYTES)
        for content, label in self._tables.items():
            code.bind(label)
            code.data(content)
        code.bind(end)
        for label in self._stubs.values():
            code.bind(label)
            code.data(bytes(_STUB_BYTES))
        return Code(
            *code._part(self._start, end),
            VECTOR_BYTES if self._tables else _FETCH_BYTES,
            tuple((str(label), target) for target, label in self._stubs.items()),
            tuple((offset - VECTOR_BYTES, places[location]) for offset, location in code.line_table()),
            tuple(
                (code.offset(at) - VECTOR_BYTES, places[where] if where else None, count)
                for at, where, count in self._loops
            ),
            tuple(notes),
            stack_bytes,
            mailbox_bytes,
        )


class Linker:
    """Asking for a routine's label links it in, with all that it calls."""

    def __init__(self, code: Function) -> None:
        self._code = code
        self.labels: dict[Compiled, Label] = {}

    def label(self, routine: Compiled) -> Label:
        if routine not in self.labels:
            self.labels[routine] = self._code.label(routine.name)
            for callee in routine.callees:
                self.label(callee)
        return self.labels[routine]

    def place(self, services: dict[str, Label]) -> None:
        code = self._code
        for routine, label in self.labels.items():
            stubs = {name: code.label("stub") for name, _ in routine.code.stubs}
            code.align(routine.code.alignment)
            code.bind(label)
            code._include(routine.code.content, routine.code.text, stubs)
            for name, target in routine.code.stubs:
                code.bind(stubs[name])
                far = services[target] if isinstance(target, str) else self.labels[routine.callees[target]]
                code.packet(scalar.jump(far).with_extender())

    def services_called(self) -> set[str]:
        return {target for each in self.labels for _, target in each.code.stubs if isinstance(target, str)}

    def _offsets(self) -> Iterator[tuple[int, Compiled]]:
        return ((self._code.offset(label), routine) for routine, label in self.labels.items())

    @property
    def routines(self) -> list[Routine]:
        return [Routine(start, routine.name) for start, routine in self._offsets()]

    @property
    def lines(self) -> list[tuple[int, Location]]:
        return [
            (start + offset, routine.locations[place])
            for start, routine in self._offsets()
            for offset, place in routine.code.lines
        ]

    @property
    def loops(self) -> list[Loop]:
        return [
            Loop(start + offset, routine.at(place), iterations)
            for start, routine in self._offsets()
            for offset, place, iterations in routine.code.loops
        ]
