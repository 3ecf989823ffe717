"""Catching `old = total`, which names the variable again where its present value was meant."""

from __future__ import annotations

import sys
from functools import lru_cache
from types import FrameType

from hvxdsl.errors import HvxError, Location
from hvxdsl.lang.tracing.bytecode import Code, locate, users_frames
from hvxdsl.lang.tracing.recorder import Scope, Traced, mistake
from hvxdsl.lang.tracing.state import Snapshot

_HINT = "Write .get() to keep a variable's present value, or use the variable by its own name."
_SHUFFLES = ("STORE_FAST", "STORE_DEREF", "SWAP", "ROT_", "COPY", "DUP_TOP")
_FETCHES = ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_ATTR", "BINARY_SUBSCR")


@lru_cache(maxsize=1024)
def _sources(code: Code) -> dict[str, dict[str, int]]:
    """For each local name, where it is a "copy" of a name, item or attribute, or a loop's "item"."""
    sources: dict[str, dict[str, int]] = {}
    for at, accesses in enumerate(code.accesses):
        for name in (name for kind, name in accesses if kind == "STORE"):
            maker = next(each for each in range(at - 1, -2, -1) if not code.name(each).startswith(_SHUFFLES))
            if code.name(maker).startswith(_FETCHES) or code.instructions[maker].argrepr == "[]":
                sources.setdefault(name, {})["copy"] = at
            elif "FOR_ITER" in (code.name(maker), code.name(maker - 1)):
                sources.setdefault(name, {})["item"] = at
    return sources


def _loaded(code: Code, at: int) -> list[str]:
    return [name for kind, name in code.accesses[at] if kind == "LOAD"]


def _subjects(code: Code, at: int) -> list[str]:
    """The names through which the statement at this place may be changing a variable."""
    if not code.name(at).startswith(("CALL", "PRECALL")):
        return [name for kind, name in code.accesses[at + 1][:1] if kind == "STORE"]
    places = code.statement(at)
    for each in reversed(places):
        if code.instructions[each].argval == "set" and code.name(each) in ("LOAD_METHOD", "LOAD_ATTR"):
            return _loaded(code, each - 1)[-1:]
    # The last statement's store may have been fused with this one's first load.
    return [name for each in range(places.start - 1, at) for name in _loaded(code, each)]


class Aliases:
    """Watches one variable."""

    def __init__(self) -> None:
        frame = next(users_frames(), None)
        self.declarer = frame and frame.f_code
        # How many lists and objects held it at its last change in each scope, and how many references it had.
        self.holders: dict[Scope, tuple[int, int]] = {}

    def check(self, variable: Traced) -> None:
        """It has just changed, so no second name for it may be read again."""
        for depth, frame in enumerate(users_frames()):
            self._check_names(variable, frame, not depth)
            if not depth and frame.f_code is self.declarer:
                self._check_holders(variable, frame)

    def _check_names(self, variable: Traced, frame: FrameType, is_innermost: bool) -> None:
        code, at = locate(frame)
        sources = _sources(code)
        arguments = code.code.co_varnames[: code.code.co_argcount * is_innermost]
        values = frame.f_locals
        names = [each for each in sorted(code.live_after[at]) if values.get(each) is variable]
        subjects = _subjects(code, at) if names else []
        # If it is changed by the name that it was declared with, a name that a call gave it is a second one.
        by_own_name = is_innermost and any(
            values.get(each) is variable and each not in (*sources, *arguments) for each in subjects
        )
        for name in names:
            is_copy = "copy" in sources.get(name, ())
            if name not in subjects and (
                is_copy or name in arguments or (by_own_name and name not in sources)
            ):
                line = code.line(sources[name]["copy"]) if is_copy else frame.f_lineno
                raise HvxError(
                    f"{name} is another name for a k.var, and is read after line {frame.f_lineno} changes it",
                    location=Location(code.code.co_filename, line),
                    hint=_HINT,
                )

    def _check_holders(self, variable: Traced, frame: FrameType) -> None:
        """A list may group variables, but one that takes it between its changes was meant to keep a value."""
        code, at = locate(frame)
        subjects = _subjects(code, at)
        if len(subjects) != 1 or subjects[0] in _sources(code):
            return
        scope, references = variable._recorder.scopes[-1], sys.getrefcount(variable)
        before, referred = self.holders.get(scope, (None, None))
        if references == referred:
            return
        now = Snapshot([frame]).count(variable)
        self.holders[scope] = now, references
        if now and before is None and scope is not variable._scope and scope.snapshot:
            before = scope.snapshot.count(variable)
        if before is not None and now > before:
            raise mistake(
                f"this changes the k.var {subjects[0]}, which has just been put in a list or an object", _HINT
            )
