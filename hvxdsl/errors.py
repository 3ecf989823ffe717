"""The base of every error that we raise, and the place in the user's code that it names."""

from __future__ import annotations

import contextlib
import inspect
import linecache
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any, TypeVar

_PACKAGE = os.path.dirname(os.path.abspath(__file__)) + os.sep
# Shipped kernels and operators are written as a user would write them, so their lines can stand for a user's.
_KERNELS = tuple(_PACKAGE + name + os.sep for name in ("kernels", "ops"))
_COMMANDS = _PACKAGE + "cli" + os.sep
_SHIPPED = "hvxdsl.kernels."  # In a checkout, their folder is outside the package's.

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Location:
    """A place in a Python or assembly source file. `caller` is the line that called its function."""

    file: str
    line: int
    column: int | None = None
    caller: Location | None = None

    def __str__(self) -> str:
        column = "" if self.column is None else f":{self.column}"
        return f"{self.file}:{self.line}{column}"

    def chain(self) -> Iterator[Location]:
        """It and its callers, innermost first."""
        place: Location | None = self
        while place is not None:
            yield place
            place = place.caller


def call_traced(function: Callable[..., _Result], /, *arguments: Any, **named: Any) -> _Result:
    """Call a kernel's or a routine's function. The chains of its locations end here."""
    return function(*arguments, **named)


def _user_frames(through_routines: bool) -> list[FrameType]:
    """The frames that a location names, innermost first.

    They are those of the user's own code, or if there are none, those of our kernels and operators.
    """
    own: list[FrameType] = []
    shipped: list[FrameType] = []
    traced: list[FrameType] | None = None
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        code = frame.f_code
        file = code.co_filename
        if file == "<string>":
            # A dataclass's generated __init__ belongs to the module that defines the class.
            file = frame.f_globals.get("__file__", file)
        if code is call_traced.__code__:
            traced = list(own or shipped)
            if not through_routines:
                break
        elif file.startswith(_COMMANDS) and traced is None:
            # Its callers are click's.
            break
        elif not file.startswith(_PACKAGE) and file != contextlib.__file__:
            (shipped if frame.f_globals.get("__name__", "").startswith(_SHIPPED) else own).append(frame)
        elif file.startswith(_KERNELS):
            shipped.append(frame)
        frame = frame.f_back
    return (shipped[:1] or own[:1]) if traced is None else traced


def _chained(frames: list[FrameType]) -> Location | None:
    place = None
    for frame in reversed(frames):
        place = Location(frame.f_code.co_filename, frame.f_lineno, None, place)
    return place


def user_location() -> Location | None:
    """The line of the user's code that is calling us, without its callers."""
    return _chained(_user_frames(False)[:1])


def call_chain(*, through_routines: bool = False) -> Location | None:
    """The same with its callers, up to the kernel's function or else the nearest routine's."""
    return _chained(_user_frames(through_routines))


def loop_location() -> Location | None:
    """The `for` statement that is opening a loop, rather than a generator that does it for many."""
    frames = _user_frames(False)
    while len(frames) > 1 and (
        frames[0].f_code.co_flags & inspect.CO_GENERATOR or frames[0].f_code.co_name == "__enter__"
    ):
        del frames[0]
    return _chained(frames)


class HvxError(Exception):
    """Says what went wrong, where, and what would work."""

    def __init__(self, message: str, *, location: Location | None = None, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.location = location
        self.hint = hint

    def __reduce__(self) -> tuple[Any, ...]:
        """Subclasses' constructors take other arguments than `args`, so unpickling goes round them."""
        return _blank_error, (type(self), self.args), vars(self)

    def __str__(self) -> str:
        lines = [self.message]
        if self.location is not None:
            lines = [f"{self.location}: {self.message}"]
            if source := linecache.getline(self.location.file, self.location.line).strip():
                lines.append(f"    {source}")
            lines += [f"  called from {place}" for place in self.location.chain()][1:]
        if self.hint:
            lines.append(self.hint)
        return "\n".join(lines)


def _blank_error(kind: type[HvxError], args: tuple[Any, ...]) -> HvxError:
    return kind.__new__(kind, *args)
