"""Catching `total = total + v` in a DSP loop.

The body runs once while it is recorded, so a Python name that it rebinds does not change on the DSP.
We compare the names before and after.
"""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Iterator
from itertools import islice
from types import FrameType, ModuleType

from hvxdsl.errors import HvxError, Location
from hvxdsl.lang.tracing.bytecode import assignment_line, may_read_next, stored_globals
from hvxdsl.lang.tracing.recorder import Traced

# How far into lists, dictionaries and objects we look.
_DEEPEST, _MOST_ITEMS = 4, 512


def _leaves(path: str, thing: object, depth: int) -> Iterator[tuple[str, object]]:
    if isinstance(thing, Traced | numbers.Number) or thing is None:
        yield path, thing
        return
    members: Iterator[tuple[str, object]]
    if isinstance(thing, list | tuple) or type(thing).__name__ == "deque":
        members = ((f"[{index}]", each) for index, each in enumerate(thing))  # type: ignore[arg-type, var-annotated]
    elif isinstance(thing, dict):
        members = ((f"[{key!r}]", each) for key, each in thing.items())
    elif isinstance(thing, ModuleType | type) or type(thing).__module__.startswith("hvxdsl.lang"):
        return
    else:
        members = ((f".{key}", each) for key, each in getattr(thing, "__dict__", {}).items())
    for suffix, member in islice(members, _MOST_ITEMS if depth < _DEEPEST else 0):
        yield from _leaves(path + suffix, member, depth + 1)


def _bindings(frame: FrameType) -> dict[tuple[str, str], object]:
    names = {name: frame.f_globals.get(name) for name in stored_globals(frame.f_code)} | dict(frame.f_locals)
    return {(name, path): leaf for name, thing in names.items() for path, leaf in _leaves(name, thing, 0)}


class Watch:
    """The names of the frame that runs a loop or branch; and of its callers, if it is a generator."""

    def __init__(self, frame: FrameType | None, clock: int) -> None:
        self.clock = clock
        self.before: list[tuple[FrameType, dict[tuple[str, str], object]]] = []
        while frame is not None:
            self.before.append((frame, _bindings(frame)))
            frame = frame.f_back if frame.f_code.co_flags & inspect.CO_GENERATOR else None

    def changes(self) -> Iterator[tuple[FrameType, str, str, object, object, bool]]:
        """Each frame, name, path, old and new value, and whether the old one has moved to another name."""
        for frame, before in self.before:
            after = _bindings(frame)
            changed = {
                key: new for key, new in after.items() if key in before and not _same(before[key], new)
            }
            for (name, path), new in changed.items():
                old = before[name, path]
                if not isinstance(old, Traced) or old._scope.is_open:
                    yield frame, name, path, old, new, any(each is old for each in changed.values())

    def check_loop(self) -> None:
        for frame, name, path, old, new, has_moved in self.changes():
            if isinstance(old, Traced):
                # A nested function may read the name without that showing in this frame's code.
                is_shared = name in frame.f_code.co_cellvars + frame.f_code.co_freevars
                is_read = old._last_read >= self.clock
                is_wrong = (is_read or has_moved) and ((is_read and is_shared) or may_read_next(frame, name))
            else:
                is_plain = path == name or (old is not None and isinstance(new, Traced))
                is_wrong = is_plain and may_read_next(frame, name)
            if is_wrong:
                raise HvxError(
                    f"the loop reads {path} and rebinds it, but every iteration would see its first value",
                    location=Location(frame.f_code.co_filename, assignment_line(frame, name)),
                    hint=f"Declare it before the loop with k.var, and change it with += or {path}.set(...).",
                )

    def check_branch(self, line: int) -> None:
        """A value made in the branch is refused where it is used. Any other would silently outlive it."""
        for frame, name, path, _, new, _ in self.changes():
            outlives = new._scope.is_open if isinstance(new, Traced) else path == name
            if outlives and may_read_next(frame, name):
                raise HvxError(
                    f"the branch rebinds {path}, but Python does that whether or not the DSP takes it",
                    location=Location(frame.f_code.co_filename, line),
                    hint=f"Use hx.where, or declare it before with k.var and call {path}.set(...).",
                )


def _same(old: object, new: object) -> bool:
    return old is new or (isinstance(old, numbers.Number) and isinstance(new, numbers.Number) and old == new)
