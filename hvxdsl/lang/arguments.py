"""Turning the tensors and scalars that a routine is given into its parameters."""

from __future__ import annotations

import copy
import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable
from typing import Any

from hvxdsl.compiler.ir.linear import Linear, Value
from hvxdsl.compiler.ir.nodes import VECTOR_BYTES, Buffer
from hvxdsl.lang.tensors import Storage, Tensor
from hvxdsl.lang.tracing.recorder import Recorder, Scope, Traced, mistake
from hvxdsl.lang.values.numeric import Scalar


def replace_traced(thing: Any, replace: Callable[[Traced], Any]) -> Any:
    """A copy with each DSP value replaced, also inside tuples, lists, dictionaries and dataclasses."""
    if isinstance(thing, Traced):
        return replace(thing)
    if isinstance(thing, tuple | list):
        members: dict[Any, Any] = dict(enumerate(thing))
    elif type(thing) is dict:
        members = thing
    elif dataclasses.is_dataclass(thing) and hasattr(thing, "__dict__") and not isinstance(thing, type):
        members = vars(thing)
    else:
        return thing
    replaced = {key: replace_traced(member, replace) for key, member in members.items()}
    if all(replaced[key] is member for key, member in members.items()):
        return thing
    if isinstance(thing, tuple | list):
        return getattr(thing, "_make", type(thing))(replaced.values())
    if type(thing) is dict:
        return replaced
    other = copy.copy(thing)
    vars(other).update(replaced)
    return other


@dataclasses.dataclass(frozen=True)
class Window:
    """The part of the caller's memory that starts at byte `base`, as the routine sees it."""

    source: Storage
    base: Linear
    storage: Storage


class Binding:
    """The arguments of one call, as the routine sees them.

    A tensor becomes a window with a buffer of its own, so that the routine is the same for any part of any
    memory. Tensors that may overlap must share a buffer, as the compiler orders accesses only within one;
    those, the ones in `pinned` memory, and those whose first byte is not known keep the caller's.
    """

    def __init__(self, recorder: Recorder, scope: Scope, arguments: Any, pinned: Collection[Buffer]) -> None:
        self._recorder, self._scope = recorder, scope
        self.words: dict[Linear, Value] = {}  # What the caller passes, and the parameter that receives it.
        self.windows: list[Window] = []
        self.described: dict[int, Hashable] = {}
        self._window_of: dict[int, Window] = {}
        self._made: dict[int, Traced] = {}
        groups: dict[Buffer, list[Tensor]] = defaultdict(list)

        def gather(each: Traced) -> Traced:
            if isinstance(each, Tensor):
                groups[each._storage.buffer].append(each)
            return each

        replace_traced(arguments, gather)
        for buffer, tensors in groups.items():
            if buffer not in pinned:
                self._open_windows(tensors)
        self.arguments = replace_traced(arguments, self._parameter)

    def _open_windows(self, tensors: list[Tensor]) -> None:
        source = tensors[0]._storage
        is_every_threads = source.buffer.per_thread and self._recorder.parallel_scope is None
        may_change = source.buffer.writable
        spans = [(each, *each._span()) for each in tensors]
        if (
            source.is_ragged
            or is_every_threads
            or not all(each._has_known_start for each in tensors)
            or any(first.remainder(VECTOR_BYTES) is None for _, first, _ in spans)
        ):
            return
        if may_change and any((first - spans[0][1]).known is None for _, first, _ in spans):
            return
        for cluster in _overlapping(spans) if may_change else [[span] for span in spans]:
            first = cluster[0][1]
            base = first - first.constant % VECTOR_BYTES
            size = max((start - base).constant + length for _, start, length in cluster)
            storage = Storage(
                Buffer(source.buffer.name, size, writable=True, in_vtcm=source.buffer.in_vtcm), "parameter"
            )
            if source.end is not None or not all(each._is_static for each, _, _ in cluster):
                end = (source.end or Linear(source.buffer.size)) - base
                clamped = self._recorder.scalar("A2_min", end, Linear(size), low=0, high=size)
                storage.end, storage.buffer.least = self._word(clamped), 0
            self.windows.append(Window(source, base, storage))
            self._window_of.update((id(each), self.windows[-1]) for each, _, _ in cluster)

    def _word(self, given: Linear, *, always: bool = False) -> Linear:
        """A parameter of which the routine knows what the caller does: its range, and its alignment."""
        if given.known is not None and not always:
            return given
        unit = math.gcd(given.grain, VECTOR_BYTES) if given.terms else 1
        remainder = given.constant % unit
        units = Linear(given.constant // unit, {value: each // unit for value, each in given.terms.items()})
        parameter = self.words.setdefault(units, Value("R", *units.bounds) if given.terms else Value("R"))
        return Linear.of(parameter) * unit + remainder

    def _describe(self, linear: Linear) -> Hashable:
        numbers = {value: number for number, value in enumerate(self.words.values())}
        return linear.constant, *(
            (numbers[value], value.low, value.high, each) for value, each in linear.terms.items()
        )

    def _parameter(self, given: Traced) -> Traced:
        if id(given) not in self._made:
            made, description = self._tensor(given) if isinstance(given, Tensor) else self._scalar(given)
            made._scope = self._scope
            self._made[id(given)], self.described[id(made)] = made, description
        return self._made[id(given)]

    def _scalar(self, given: Traced) -> tuple[Traced, Hashable]:
        if not isinstance(given, Scalar):
            raise mistake(
                f"a routine takes tensors and scalars, but this is {given!r}",
                "Store it in a k.scratch, or call a plain function, which is inlined.",
            )
        value = self._word(given._linear(), always=True)
        return Scalar(self._recorder, given.dtype, [value]), (given.dtype, self._describe(value))

    def _tensor(self, given: Tensor) -> tuple[Traced, Hashable]:
        window, start = self._window_of.get(id(given)), given._offset(())
        storage = window.storage if window else given._storage
        sizes, steps = (tuple(map(self._word, each)) for each in (given._sizes, given._steps))
        capacity, start = (
            self._word(given._row_capacity),
            self._word(start - window.base if window else start),
        )
        memory: Hashable = storage
        if window is not None:
            memory = (
                self.windows.index(window),
                storage.buffer.size,
                storage.buffer.in_vtcm,
                storage.end and self._describe(storage.end),
            )
        layout = tuple(map(self._describe, (*sizes, *steps, capacity, start)))
        made = type(given)(self._recorder, storage, given.dtype, sizes, steps, capacity, start)
        return made, (id(type(given)), given.dtype, layout, memory)


_Span = tuple[Tensor, Linear, int]


def _overlapping(spans: list[_Span]) -> list[list[_Span]]:
    """Groups of spans, each in order, such that no two groups share a byte. They differ by constants."""
    origin = spans[0][1]
    clusters: list[list[_Span]] = []
    reach = -math.inf
    for span in sorted(spans, key=lambda each: (each[1] - origin).constant):
        start = (span[1] - origin).constant
        if start >= reach:
            clusters.append([])
        clusters[-1].append(span)
        reach = max(reach, start + span[2])
    return clusters
