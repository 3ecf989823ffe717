"""Loops and branches that run on the DSP."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Callable, Iterator
from types import FrameType, TracebackType

from hvxdsl.compiler.ir.linear import INT_MAX, Linear, Value
from hvxdsl.compiler.ir.nodes import Kind, Loop
from hvxdsl.errors import HvxError, Location, loop_location, user_location
from hvxdsl.lang.tensors import Index
from hvxdsl.lang.tracing.bytecode import is_iterating, locate
from hvxdsl.lang.tracing.recorder import Recorder, Scope, mistake, plain
from hvxdsl.lang.tracing.trials import Region
from hvxdsl.lang.trips import count_trips
from hvxdsl.lang.types import i32
from hvxdsl.lang.values.numeric import Scalar, describe, index_of
from hvxdsl.lang.values.truth import Condition, Predicate, constant_condition


class Range:
    """What `k.range` and `k.parallel` return, for a `for` statement."""

    _recorder: Recorder
    _start: Scalar
    _trips: Scalar
    _step: int
    _peel: bool
    _parallel: bool
    _location: Location | None

    def __init__(self, recorder: Recorder, bounds: tuple[Index, ...], *, peel: bool, parallel: bool) -> None:
        if not 1 <= len(bounds) <= 3:
            raise mistake(
                f"a loop takes a stop, or a start, a stop and perhaps a step, but got {len(bounds)} arguments"
            )
        start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        if not isinstance(step, numbers.Integral) or step == 0:
            raise mistake(f"the step is {describe(step)}, but must be a Python integer other than 0")
        self._recorder, self._peel, self._parallel = recorder, peel, parallel
        self._start, self._step = (
            Scalar(recorder, i32, [index_of(start, "the start")]),
            index_of(step).constant,
        )
        self._trips = Scalar(recorder, i32, [count_trips(recorder, start, stop, self._step)])
        self._location = loop_location()

    def __iter__(self) -> Iterator[Scalar]:
        if not is_iterating(sys._getframe(1)):
            raise mistake(
                "a DSP loop can only be used by a for statement, not by enumerate, zip, list or the like",
                "Its body is recorded once, so compute other indices from the loop's own.",
            )
        return _Iteration(self)


class Unbounded(Range):
    """What `k.loop` returns."""

    def __init__(self, recorder: Recorder, condition: Callable[[], Condition | bool] | None) -> None:
        if condition is not None and not callable(condition):
            hint = "Write k.loop(lambda: a < b), so that each iteration tests it again."
            raise mistake(f"k.loop needs a function that gives a condition, not {describe(condition)}", hint)
        super().__init__(recorder, (INT_MAX,), peel=False, parallel=False)
        self._condition = condition


class _Iteration:
    """Yields the index once, so that the body is recorded once. Only a rehearsal runs it again."""

    def __init__(self, source: Range) -> None:
        self.source: Range = source
        self.scopes: list[Scope] = []
        self.region: Region | None = None

    def __iter__(self) -> _Iteration:
        return self

    def __next__(self) -> Scalar:
        source = self.source
        recorder = source._recorder
        if self.region is None:
            self.trips, self.start = source._trips._linear(), source._start._linear()
            if self.trips.known == 0:
                raise StopIteration
            if source._parallel:
                if recorder.parallel_scope is not None:
                    raise mistake("k.parallel cannot be inside another", "Use k.range for the inner loop.")
                self.scopes.append(
                    recorder.open(Loop(Kind.PARALLEL, Value("R", 0, 0), Linear(1), source._location))
                )
            self.region = Region(recorder, sys._getframe(1), repeats=True)
        else:
            if not self.scopes:
                raise StopIteration
            recorder.close(scope := self.scopes.pop())
            if isinstance(source, Unbounded) and scope.has_left is None:
                hint = "Give it a condition, or call k.leave in it."
                raise HvxError("nothing ends this k.loop", location=source._location, hint=hint)
            if not self.region.runs_again(scope):
                while self.scopes:
                    recorder.close(self.scopes.pop())
                raise StopIteration
        counter = Value("R", 0, max(self.trips.bounds[1] - 1, 0))
        loop = Loop(
            Kind.LOOP, counter, self.trips, source._location, shared=source._parallel, peel=source._peel
        )
        self.scopes.append(recorder.open(loop))
        self.scopes[-1].snapshot = self.region.snapshot
        index = Scalar(recorder, i32, [self.start + Linear.of(counter) * source._step])
        if isinstance(source, Unbounded):
            self.scopes[-1].is_certain = False
            if source._condition is not None:
                leave(recorder, ~condition_of(recorder, source._condition(), "k.loop"))
        return index


def condition_of(recorder: Recorder, given: object, what: str) -> Condition:
    if isinstance(given := plain(given), bool):
        return constant_condition(recorder, given)
    if not isinstance(given, Condition):
        hint = "Lanes cannot branch apart: use hx.any or hx.all, hx.where, or put(..., where=...)."
        raise mistake(
            f"{what} needs a comparison of scalars, but got {describe(given)}",
            hint if isinstance(given, Predicate) else None,
        )
    return given


def leave(recorder: Recorder, condition: Condition) -> None:
    loops = [each.loop for each in recorder.scopes if each.loop and each.loop.kind is Kind.LOOP]
    if not loops:
        raise mistake("k.leave must be inside a k.range or a k.loop of the same kernel or routine")
    if loops[-1].shared:
        raise mistake(
            "the iterations of k.parallel are independent, so one cannot end the rest", "Use k.when."
        )
    stays = (~condition)._value()
    recorder.skip_the_rest(recorder.scalar("C2_mux", stays, Linear(0), Linear(1), low=0, high=1), stays)


class Branch:
    """What `k.when` and `k.otherwise` return, for a `with` statement."""

    def __init__(self, recorder: Recorder, condition: Condition) -> None:
        self._recorder, self._condition = recorder, condition
        self._location = recorder.unentered = user_location()

    def __enter__(self) -> None:
        recorder = self._recorder
        recorder.unentered = None
        loop = Loop(
            Kind.BRANCH, Value("R", 0, 0), Linear(1), self._location, condition=self._condition._value()
        )
        self._region = Region(recorder, sys._getframe(1), repeats=False)
        self._scope = recorder.open(loop)
        self._scope.snapshot = self._region.snapshot
        self._entries = {frame: locate(frame)[1] for frame in self._region.frames}

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if kind is None:
            self._recorder.close(self._scope)
            self._refuse_jumps(sys._getframe())
            branch = self._scope.loop if self._scope.has_left is None else None
            self._recorder.scopes[-1].last_branch = (branch, self._condition)
            self._region.runs_again(self._scope)

    def _refuse_jumps(self, callee: FrameType) -> None:
        """Python would skip what follows, so the DSP would never run it, whatever the condition."""
        while self._entries and (frame := callee.f_back) is not None:
            entry = self._entries.pop(frame, None)
            if entry is not None and callee.f_code.co_name == "__exit__":
                code, at = locate(frame)
                following = code.after_with(entry)
                if following is not None and not code.do_the_same(at + 1, following):
                    raise HvxError(
                        "Python takes a continue, break or return under k.when whether or not the DSP would",
                        location=Location(frame.f_code.co_filename, code.line(entry)),
                        hint="Put what follows under k.otherwise, or end a DSP loop with k.leave.",
                    )
            callee = frame

    def __bool__(self) -> bool:
        raise mistake("k.when and k.otherwise need a with statement, not an if")
