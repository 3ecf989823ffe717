"""`@hx.function`: Python functions that are compiled once for each distinct use, and called."""

from __future__ import annotations

import functools
import inspect
import numbers
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, ParamSpec

from hvxdsl.compiler.ir.boxes import REQUEST_BYTES
from hvxdsl.compiler.ir.copies import copying_after
from hvxdsl.compiler.ir.linear import Linear, Value
from hvxdsl.compiler.ir.nodes import (
    Access,
    Argument,
    Buffer,
    Home,
    Kind,
    Loop,
    Op,
    Pseudo,
    Routine,
    buffers_of,
    free_values,
    operations,
)
from hvxdsl.compiler.passes.streams import prefetched
from hvxdsl.errors import HvxError, Location, call_traced, user_location
from hvxdsl.lang.arguments import Binding, Window
from hvxdsl.lang.builder import Builder
from hvxdsl.lang.memory import Arena, OwnMemory
from hvxdsl.lang.tracing.fingerprint import fingerprint
from hvxdsl.lang.tracing.numbering import Take
from hvxdsl.lang.tracing.recorder import Recorder, Scope, mistake, plain, rehearsing
from hvxdsl.lang.tracing.trials import Serial, checked, next_call
from hvxdsl.lang.types import f32, i32
from hvxdsl.lang.values.numeric import Scalar, constant_bits

Arguments = ParamSpec("Arguments")


@dataclass(frozen=True)
class _Recording:
    """Its arguments are the binding's words, captured values, windows, captured buffers, then scratch."""

    routine: Routine
    values: list[Value]
    buffers: list[Buffer]
    written: list[bool]  # For each window.
    arenas: list[Arena]


def function(definition: Callable[Arguments, None], /) -> Callable[Arguments, None]:
    """Make a routine of a function that takes a Builder, tensors, scalars and any Python values.

    It is compiled once for each distinct use, and called. A number that is given for a parameter which is
    annotated `hx.Scalar` is passed at run time.
    """
    if not inspect.isfunction(definition) or inspect.isgeneratorfunction(definition):
        raise HvxError("@hx.function must decorate a function, and not a generator", location=user_location())
    signature = inspect.signature(definition)
    scalars = {name for name, each in signature.parameters.items() if _is_scalar(each.annotation)}

    @functools.wraps(definition)
    def call(*arguments: Arguments.args, **named: Arguments.kwargs) -> None:
        try:
            bound = signature.bind(*arguments, **named)
        except TypeError as error:
            raise mistake(f"{definition.__name__} cannot be called so: {error}") from None
        bound.apply_defaults()
        k = next((each for each in bound.arguments.values() if isinstance(each, Builder)), None)
        if k is None:
            raise mistake(f"{definition.__name__} runs on the DSP, so a kernel must call it, and pass its k")
        for name in scalars:
            if isinstance(number := plain(bound.arguments[name]), numbers.Real):
                dtype = i32 if isinstance(number, numbers.Integral) else f32
                bound.arguments[name] = Scalar(k._recorder, dtype, [constant_bits(dtype, number)])
        record_call(k, definition.__name__, definition, bound.args, bound.kwargs)

    return call


def _is_scalar(annotation: object) -> bool:
    return annotation is Scalar or (isinstance(annotation, str) and annotation.split(".")[-1] == "Scalar")


def record_call(
    k: Builder,
    name: str,
    definition: Callable[..., object],
    arguments: tuple[Any, ...],
    named: dict[str, Any],
) -> None:
    recorder = k._recorder
    is_parallel = recorder.parallel_scope is not None
    threads = 1 if is_parallel else k.threads
    pinned: set[Buffer] = set()
    call = next_call()
    while True:
        scope = Scope(None, [])
        binding = Binding(recorder, scope, (arguments, named), pinned)
        known: dict[int, Hashable] = {**binding.described, id(k): "k"}
        use = name, threads, definition, binding.arguments
        key = fingerprint((use, k._additions()), known, k._kept)
        recording = k._recordings.get(key)
        if recording is None:
            recording = _record(k, name, definition, binding, scope, threads, call)
            # One that has changed Python's state must run again at its next call, to do the same.
            # A routine's own rehearsals share the real builder, which must keep nothing from them.
            if (
                key
                and not recording.values
                and rehearsing.get() == k._is_rehearsal
                and key == fingerprint((use, k._additions()), known, k._kept)
            ):
                k._recordings[key] = recording
        # The routine may also reach a window's memory by itself, through a closure or as state.
        shared = {each.source.buffer for each in binding.windows if each.source.buffer.writable}
        if shared.isdisjoint(recording.buffers):
            break
        pinned |= shared.intersection(recording.buffers)
    words: list[Argument] = [*binding.words, *map(Linear.of, recording.values)]
    for index, (window, is_written) in enumerate(zip(binding.windows, recording.written, strict=True)):
        if is_written:
            window.source.note_store(f"{name} writes to {window.source.buffer.name}, but it")
        elif _is_streamed(recorder, window, recording.routine):
            size, end = window.storage.buffer.size, window.source.end
            access = Access(window.source.buffer, window.base, size, end=end)
            recorder.add(Op(Pseudo.WILL_READ, (), (recording.routine, index), None, access))
        words += [window.source.buffer, window.base]
    reserve = functools.partial(k._memory.reserve, per_thread=is_parallel, is_for_one_call=True)
    own = [reserve(arena.nbytes, in_vtcm=arena.in_vtcm) for arena in recording.arenas]
    words += [word for buffer in (*recording.buffers, *own) for word in (buffer, Linear(0))]
    recorder.add(Op(Pseudo.CALL, (), (recording.routine, *words), None))


def _is_streamed(recorder: Recorder, window: Window, routine: Routine) -> bool:
    """A routine cannot look past its window, so a loop of calls fetches the next for it."""
    is_moving = bool(window.base.terms) and recorder.counters.issuperset(window.base.terms)
    return is_moving and window.storage.buffer.size <= REQUEST_BYTES and not prefetched(routine.body)


def _record(
    k: Builder,
    name: str,
    definition: Callable[..., object],
    binding: Binding,
    scope: Scope,
    threads: int,
    call: Serial,
) -> _Recording:
    code = definition.__code__
    location = Location(code.co_filename, code.co_firstlineno)
    memory, (arguments, named) = OwnMemory(threads, k.target), binding.arguments

    def take() -> Take:
        # The first is kept, and any other is a rehearsal.
        body, own = (scope, memory) if scope.is_open else (Scope(None, []), OwnMemory(threads, k.target))
        with k._in_routine(body, own):
            if call_traced(definition, *arguments, **named) is not None:
                raise HvxError(
                    f"{name} is a routine, so it cannot return a value",
                    location=location,
                    hint="Store it in a tensor.",
                )
        return Take(k, body.nodes, own.scratch, is_kernel=False)

    checked(take, call)
    free = free_values(Loop(Kind.BRANCH, Value("R"), Linear(1), None, scope.nodes))
    parameters = list(binding.words.values())
    captured = [value for value in free if value not in parameters]
    if any(value.file != "R" for value in captured):
        raise mistake(
            f"{name} uses its caller's vector or truth value, but a routine takes only tensors and scalars",
            "Compute it inside, or store it in a k.scratch.",
        )
    loads = (
        Op(Pseudo.ARGUMENT, (value,), (4 * at,), None) for at, value in enumerate([*parameters, *captured])
    )
    body = [*loads, *scope.nodes]
    arenas = [arena for each in (False, True) if (arena := memory.plan(body, in_vtcm=each)).nbytes]
    windows = [window.storage.buffer for window in binding.windows]
    own = {*windows, *memory.scratch, *(table.buffer for table in memory.tables.values())}
    buffers = [
        each
        for each in dict.fromkeys(b for op in operations(body) for b in buffers_of(op))
        if each not in own
    ]
    first = len(parameters) + len(captured)
    homes = {buffer: Home(4 * at) for at, buffer in enumerate([*windows, *buffers], first)}
    for at, arena in enumerate(arenas, first + len(homes)):
        homes |= {buffer: Home(4 * at, offset) for buffer, offset in arena.offsets.items()}
    copying = copying_after(body)
    if not copying.buffers.isdisjoint(memory.scratch):
        raise HvxError(
            f"{name} may return while its scratch is being copied",
            location=location,
            hint="End it with k.wait().",
        )
    written = [window.storage.is_written for window in binding.windows]
    for buffer, is_written in zip(windows, written, strict=True):
        # What is only read can be loaded early, unless a copy that the routine waits for may be writing it.
        buffer.writable = is_written or copying.waits
    routine = Routine(name, location, body, homes, threads, is_kernel=False)
    return _Recording(routine, captured, buffers, written, arenas)
