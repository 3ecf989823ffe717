"""The base of every error that we raise, and the place in the user's code that it names."""

from __future__ import annotations

import linecache
import os
import sys
from dataclasses import dataclass
from types import FrameType

_PACKAGE = os.path.dirname(os.path.abspath(__file__)) + os.sep
# Shipped kernels and operators are written as a user would write them, so their lines count as a user's.
_KERNELS = tuple(_PACKAGE + name + os.sep for name in ("kernels", "ops"))


@dataclass(frozen=True)
class Location:
    """A place in a Python or assembly source file."""

    file: str
    line: int
    column: int | None = None

    def __str__(self) -> str:
        column = "" if self.column is None else f":{self.column}"
        return f"{self.file}:{self.line}{column}"


def user_frame() -> FrameType | None:
    """The innermost stack frame outside this package."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        file = frame.f_code.co_filename
        if file == "<string>":
            # A dataclass's generated __init__ belongs to the module that defines the class.
            file = frame.f_globals.get("__file__", file)
        if file.startswith(_KERNELS) or not file.startswith(_PACKAGE):
            return frame
        frame = frame.f_back
    return None


def user_location() -> Location | None:
    """The line of the user's code that is calling us."""
    frame = user_frame()
    return None if frame is None else Location(frame.f_code.co_filename, frame.f_lineno)


class HvxError(Exception):
    """Says what went wrong, where, and what would work."""

    def __init__(self, message: str, *, location: Location | None = None, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.location = location
        self.hint = hint

    def __str__(self) -> str:
        lines = [self.message]
        if self.location is not None:
            lines = [f"{self.location}: {self.message}"]
            if source := linecache.getline(self.location.file, self.location.line).strip():
                lines.append(f"    {source}")
        if self.hint:
            lines.append(self.hint)
        return "\n".join(lines)
