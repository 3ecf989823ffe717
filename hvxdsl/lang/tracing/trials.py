"""Refusing kernels whose Python state the DSP would not follow.

Python runs the body of a loop or a branch once, however often the DSP will. That is right unless the body
changes some Python state that matters. So we trace once and keep that recording. A loop or branch that may
have changed any state is a suspect, and if there are suspects we trace again, in rehearsals that we throw
away: one runs their loops' bodies again and again, and another undoes what they changed, as if they had not
run. If the DSP's code comes out the same each time, the state did not matter.
"""

from __future__ import annotations

import numbers
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from types import FrameType

from hvxdsl.collector import collector_paused
from hvxdsl.compiler.ir.nodes import Kind, Loop
from hvxdsl.errors import HvxError, Location
from hvxdsl.lang.tracing.bytecode import frames_of_body, hides_state, locate, users_frames
from hvxdsl.lang.tracing.numbering import Numbering, Summary, Take, is_changed
from hvxdsl.lang.tracing.recorder import Part, Recorder, Scope, rehearsing
from hvxdsl.lang.tracing.state import Change, Locals, Snapshot, Stream, assign

# A loop whose state never settles, as when it counts calls, is rehearsed until it passes either of these.
MOST_ITERATIONS, MOST_REPEATED_OPERATIONS = 256, 4000

# Names a loop, a branch or a call in any take: its number in its routine, after those of the calls to that.
Serial = tuple[int, ...]


@dataclass(frozen=True)
class _Suspect:
    serial: Serial
    error: HvxError
    may_repeat: bool
    may_not_run: bool
    has_changes: bool  # Else it only reaches state that we cannot see.


class Trial:
    """One run of a kernel's function. This kind records it and does no more."""

    def __init__(self) -> None:
        self.last: Serial = (0,)
        self.verdict: HvxError | None = None  # Stands if the run ends while it is set.

    def count(self) -> Serial:
        self.last = (*self.last[:-1], self.last[-1] + 1)
        return self.last

    def watches(self, serial: Serial) -> bool:
        return False

    def finish(self, region: Region, scope: Scope) -> bool:
        """Hear that a watched body has ended, and say whether to run it again."""
        return False


_trial: ContextVar[Trial | None] = ContextVar("trial", default=None)


class Region:
    """A loop or a branch whose body Python is about to run."""

    def __init__(self, recorder: Recorder, frame: FrameType, *, repeats: bool) -> None:
        self.recorder, self.frames = recorder, frames_of_body(frame)
        self.trial = trial = _trial.get() or Trial()
        self.serial = trial.count()
        self.snapshot = Snapshot(self.frames, repeats=repeats) if trial.watches(self.serial) else None
        self.scratch = recorder.builder._memory.scratch
        self.buffers = len(self.scratch)
        self.repeats: _Repeats | None = None

    def runs_again(self, scope: Scope) -> bool:
        """Call it once the scope is closed."""
        return self.snapshot is not None and self.trial.finish(self, scope)

    def changes(self) -> list[Change]:
        return self.snapshot.changes() if self.snapshot else []

    def error(self, loop: Loop, changes: list[Change]) -> HvxError:
        names = [*dict.fromkeys(each.name for each in changes)]
        what = f"rebinds {' and '.join(names[:3])}" if names else "changes Python's state"
        if loop.kind is Kind.BRANCH:
            return HvxError(
                f"the branch {what}, but Python does that whether or not the DSP takes it",
                location=loop.location,
                hint="Use hx.where, or declare a k.var before the branch and call its .set(...).",
            )
        location = loop.location
        if changes and isinstance(changes[0].holder, Locals):
            code, here = locate(changes[0].holder.thing)
            for at in [each for each in code.assignments(changes[0].key) if each > here][:1]:
                location = Location(code.code.co_filename, code.line(at))
        return HvxError(
            f"the loop {what}, but Python runs its body once, however often the DSP does",
            location=location,
            hint="Compute it from the loop's index, or declare a k.var before the loop, and change that with "
            "+= or .set(...).",
        )


class _Watch(Trial):
    def __init__(self) -> None:
        super().__init__()
        self.suspects: list[_Suspect] = []

    def watches(self, serial: Serial) -> bool:
        # Our own kernels and models, with none of the user's code on the stack, are spared the cost.
        return any(users_frames())

    def finish(self, region: Region, scope: Scope) -> bool:
        loop, changes = scope.loop, region.changes()
        assert loop is not None and region.snapshot is not None
        may_not_run = loop.kind is Kind.BRANCH or loop.trips.bounds[0] < 1 or scope.has_left is not None
        may_repeat = loop.trips.bounds[1] > 1
        if not may_repeat and may_not_run and any(isinstance(each.holder, Stream) for each in changes):
            raise region.error(loop, [each for each in changes if isinstance(each.holder, Stream)])
        if may_repeat and any(frame.f_code.co_name == "__enter__" for frame in region.frames):
            # The body of a with statement cannot be run again.
            if changes:
                raise region.error(loop, changes)
        elif changes or (may_repeat and (not region.snapshot.is_whole or hides_state(region.frames))):
            error = region.error(loop, changes)
            self.suspects.append(_Suspect(region.serial, error, may_repeat, may_not_run, bool(changes)))
        return False


class _Rehearsal(Trial):
    def __init__(self, suspects: Collection[_Suspect]) -> None:
        super().__init__()
        self.errors = {each.serial: each.error for each in suspects}

    def watches(self, serial: Serial) -> bool:
        return serial in self.errors


class _Undo(_Rehearsal):
    """Puts back what each suspect changed."""

    keeps_additions = False

    def finish(self, region: Region, scope: Scope) -> bool:
        # Scratch exists whether or not the DSP passes its declaration, so it may be memoised there.
        keeps = self.keeps_additions or len(region.scratch) > region.buffers
        changes = [each for each in region.changes() if each.holder.can_be_undone]
        assign([each for each in changes if not (keeps and each.is_addition)], old=True)
        return False


class _UndoRebinding(_Undo):
    keeps_additions = True


@dataclass
class _Repeats:
    """What the first iteration of a loop left behind."""

    scope: Scope
    summary: Summary
    parts: list[list[Part]]
    count: int
    last: Serial
    buffers: int
    iterations: int = 1


class _Repeat(_Rehearsal):
    """Runs each suspect loop's body until its state settles, and keeps the first iteration."""

    def __init__(self, suspects: Collection[_Suspect]) -> None:
        super().__init__(suspects)
        self.numbering = Numbering()

    def watches(self, serial: Serial) -> bool:
        # Inner loops had their turn in the first iteration, so nesting adds to the cost without doubling it.
        return self.verdict is None and serial in self.errors

    def finish(self, region: Region, scope: Scope) -> bool:
        recorder, loop, first = region.recorder, scope.loop, region.repeats
        assert loop is not None
        take = Take(recorder.builder, [loop], region.scratch, not recorder.call_depth)
        summary = self.numbering.summarise(take)
        summary.effects.append(tuple(at for at, each in enumerate(loop.carried) if is_changed(each)))
        if first is None:
            self.numbering.retire(take)
            parts = [variable._parts for variable, _ in scope.carrying]
            first = _Repeats(scope, summary, parts, recorder.count, self.last, len(region.scratch))
            region.repeats, self.verdict, again = first, self.errors[region.serial], True
        else:
            recorder.nodes.pop()
            first.iterations += 1
            again = self._is_unsettled(region, first, loop, summary)
        for (variable, before), after in zip(first.scope.carrying, first.parts, strict=True):
            variable._parts = before if again else after
        if again:
            region.snapshot = Snapshot(region.frames, repeats=True)
        else:
            recorder.count, self.last, self.verdict = first.count, first.last, None
        return again

    def _is_unsettled(self, region: Region, first: _Repeats, loop: Loop, summary: Summary) -> bool:
        recorder, error = region.recorder, self.errors[region.serial]
        declared = [*region.scratch]
        # Each iteration may declare its own scratch.
        older, earlier = set(declared[: region.buffers]), set(declared[: first.buffers])
        pairs = zip(first.summary.buffers, summary.buffers, strict=False)
        if not (
            summary.effects == first.summary.effects
            and summary.values <= first.summary.values
            and all(a is b or (a not in older and b not in earlier) for a, b in pairs)
        ):
            raise error
        changes = region.changes()
        if first.iterations >= loop.trips.bounds[1] or not (changes or hides_state(region.frames)):
            return False
        if first.iterations < MOST_ITERATIONS and recorder.count - first.count < MOST_REPEATED_OPERATIONS:
            return True
        for change in changes:
            if isinstance(change.holder, Locals) and isinstance(change.new, numbers.Number):
                code, at = locate(change.holder.thing)
                if change.key in code.live_after[at]:
                    # The loop reads this count itself, and may be waiting for a later value.
                    raise error
        return False


def next_call() -> Serial:
    """Number a call of a routine, whether or not that will be recorded again."""
    return (_trial.get() or Trial()).count()


def checked(trace: Callable[[], Take], call: Serial = ()) -> Take:
    """Call `trace`, which records a kernel, or a routine for that call.

    It is called again only if a loop or a branch may have changed Python's state. The state that it can reach
    is then put back as the first call left it.
    """
    outer = _trial.get() if call else None
    if outer is not None and not isinstance(outer, _Watch):
        return _run(trace, outer, call)
    judge, watch = _Judge(trace, call), _Watch()
    with collector_paused():
        try:
            take = _run(trace, watch, call)
        except HvxError:
            # A value that is used after its loop is often one that the loop should have carried.
            if repeating := [each for each in watch.suspects if each.may_repeat and each.has_changes]:
                with judge.leaving_no_mark():
                    judge.rehearse(_Repeat(repeating))
            raise
        if watch.suspects and outer is not None and judge.start.changes():
            # The caller may go on to read what the routine has changed.
            outer.suspects += watch.suspects
        elif watch.suspects:
            with judge.leaving_no_mark():
                judge.clear(take, watch.suspects)
    return take


def _run(trace: Callable[[], Take], trial: Trial, call: Serial) -> Take:
    last, trial.last = trial.last, (*call, 0)
    outer = _trial.set(trial), rehearsing.set(not isinstance(trial, _Watch))
    try:
        return trace()
    finally:
        trial.last = last
        _trial.reset(outer[0])
        rehearsing.reset(outer[1])


class _Judge:
    def __init__(self, trace: Callable[[], Take], call: Serial) -> None:
        self.trace, self.call = trace, call
        self.start, self.numbering = Snapshot(function=trace), Numbering()
        self.recorded: list[Hashable] = []

    @contextmanager
    def leaving_no_mark(self) -> Iterator[None]:
        changes = self.start.changes()
        try:
            yield
        finally:
            assign(self.start.changes(), old=True)
            assign(changes, old=False)

    def rehearse(self, trial: Trial) -> list[Hashable] | None:
        """The effects that it records, unless it fails."""
        assign(self.start.changes(), old=True)
        try:
            return self.numbering.summarise(_run(self.trace, trial, self.call)).effects
        except Exception:
            return None
        finally:
            if trial.verdict is not None:
                raise trial.verdict from None

    def matters(self, kind: type[_Rehearsal], suspects: list[_Suspect]) -> bool:
        effects = self.rehearse(kind(suspects))
        if effects is None and kind is _Undo:
            # What was first defined in a branch may be used after it.
            effects = self.rehearse(_UndoRebinding(suspects))
        if effects == self.recorded:
            return False
        # A kernel with random tables differs from one trace to the next in any case, but only in places.
        control = self.rehearse(Trial())
        if control is None or len(control) != len(self.recorded):
            return False
        if effects is None or len(effects) != len(control):
            return True
        return any(a == b != c for a, b, c in zip(self.recorded, control, effects, strict=True))

    def clear(self, take: Take, suspects: list[_Suspect]) -> None:
        self.recorded = self.numbering.summarise(take).effects
        repeating = [each for each in suspects if each.may_repeat]
        optional = [each for each in suspects if each.may_not_run and each.has_changes]
        # Two changes may cancel, so the last is also undone alone.
        for kind, group in ((_Repeat, repeating), (_Undo, optional), (_Undo, optional[1:][-1:])):
            if group and self.matters(kind, group):
                raise next((each for each in group if self.matters(kind, [each])), group[0]).error
