"""Finding what loops read from DDR, and the loop of each nest that should fetch it ahead.

What an inner loop reads in all is left to the loop around it, as long as one request can hold it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from hvxdsl.compiler.ir.boxes import LINE_BYTES, REQUEST_BYTES, Box, united
from hvxdsl.compiler.ir.linear import Linear, Value
from hvxdsl.compiler.ir.nodes import (
    Buffer,
    Feed,
    Kind,
    Loop,
    Node,
    Op,
    Pseudo,
    Routine,
    Stream,
    buffers_of,
    defined_in,
    operations,
)
from hvxdsl.compiler.ir.writer import Writer
from hvxdsl.compiler.passes.prefetch import is_one_strip

# What was touched less than this many bytes ago is taken to be in L2, which four threads may share.
_STILL_CACHED = 256 * 1024
# The vector queue overlaps the misses of anything smaller.
_LEAST_FETCH = 8 * LINE_BYTES


def prefetched(nodes: Iterable[Node]) -> set[Buffer]:
    return {each for op in operations(nodes) if op.code is Pseudo.PREFETCH for each in buffers_of(op)}


def mark_fed_routines(kernels: Iterable[Routine]) -> None:
    """Find the routines, and the windows of routines, that their callers prefetch for."""
    pending, seen = list(kernels), set()
    while pending:
        caller = pending.pop()
        own = prefetched(caller.body)
        for node in caller.body:
            is_managed = caller.is_fed or bool(prefetched([node]))
            for op in operations([node]):
                if op.code is Pseudo.WILL_READ:
                    reader, home = op.args
                    assert isinstance(reader, Routine) and isinstance(home, int)
                    list(reader.homes)[home].is_fed = True
                elif op.code is Pseudo.CALL and isinstance(callee := op.args[0], Routine):
                    callee.is_fed |= is_managed or not own.isdisjoint(buffers_of(op))
                    pending += [callee] * ((callee, callee.is_fed) not in seen)
                    seen.add((callee, callee.is_fed))


def find_streams(nodes: list[Node], routine: Routine, collapsing: Collection[Loop]) -> None:
    """Give loops their `feed`. The nodes are a procedure of the routine, and `collapsing` are outer loops."""
    if not routine.is_fed:
        _Finder(prefetched(routine.body), collapsing).outermost(nodes)


class _Motion(NamedTuple):
    start: Linear
    step: Linear


class _Tracker(Writer):
    """Follows scalars through a loop. What their first values and steps need is written before it."""

    def __init__(
        self, loop: Loop, made: dict[Hashable, tuple[Value, ...]], unclamped: Mapping[Value, Linear]
    ) -> None:
        super().__init__()
        self.location, self.made, self.unclamped = loop.location, made, unclamped
        self.inner = defined_in(loop)
        self.makers = {value: op for op in operations(loop.body) for value in op.results}
        self.motions: dict[Value, _Motion | None] = {loop.counter: _Motion(Linear(0), Linear(1))}

    def add(self, op: Op) -> tuple[Value, ...]:
        if (op.code, op.args) not in self.made:
            self.made[op.code, op.args] = super().add(op)
        return self.made[op.code, op.args]

    def follow(self, expression: Linear) -> _Motion | None:
        """None unless it moves by equal steps."""
        expression = expression.substitute(self.unclamped)
        start, step = Linear(expression.constant), Linear(0)
        for value, factor in expression.terms.items():
            if value not in self.motions:
                self.motions[value] = self._follow(value)
            if (motion := self.motions[value]) is None:
                return None
            start, step = start + motion.start * factor, step + motion.step * factor
        return _Motion(start, step)

    def steady(self, expression: Linear) -> Linear | None:
        motion = self.follow(expression)
        return motion.start if motion and motion.step.known == 0 else None

    def _follow(self, value: Value) -> _Motion | None:
        if value not in self.inner:
            return _Motion(Linear.of(value), Linear(0))
        op = self.makers.get(value)
        if op is None or isinstance(op.code, Pseudo) or len(op.results) > 1:
            return None
        operands = [self.follow(each) if isinstance(each, Linear) else each for each in op.args]
        if not all(isinstance(each, _Motion | int) for each in operands):
            return None
        motions = [each for each in operands if isinstance(each, _Motion)]
        match op.name, [each for each in motions if each.step.known != 0]:
            case _, []:
                args = (each.start if isinstance(each, _Motion) else each for each in operands)
                known = (each for each in args if each is not None)
                # Its bounds may rest on a clamp that is ignored, or on the loop's running at all.
                return _Motion(self.scalar(op.name, *known), Linear(0))
            case "M2_mpyi", [moving]:
                (factor,) = (each.start for each in motions if each is not moving)
                return _Motion(self._product(moving.start, factor), self._product(moving.step, factor))
        return None

    def _product(self, expression: Linear, factor: Linear) -> Linear:
        terms = expression.terms.items()
        products = (self.scalar("M2_mpyi", Linear.of(value), factor) * each for value, each in terms)
        return sum(products, factor * expression.constant)


class _Touch(NamedTuple):
    """What one iteration reads or writes: by itself, or in an inner loop."""

    stream: Stream
    inner: Loop | None = None
    is_store: bool = False


class _Finder:
    def __init__(self, managed: set[Buffer], collapsing: Collection[Loop]) -> None:
        self.managed, self.collapsing = managed, collapsing
        self.traffic = 0  # The bytes touched so far.
        self.touched: dict[Hashable, int] = {}  # The traffic before each stream's last use.
        self.written: set[Buffer] = set()
        self.counters: set[Value] = set()
        self.unclamped: dict[Value, Linear] = {}

    def outermost(self, nodes: list[Node]) -> None:
        for touch in self.region(nodes, is_outermost=True):
            self.fetch_before(touch)

    def fetch_before(self, touch: _Touch) -> None:
        if touch.inner and touch.stream.box.size >= _LEAST_FETCH:
            feed = touch.inner.feed or Feed((), touch.inner.trips)
            touch.inner.feed = replace(feed, streams=(*feed.streams, touch.stream))

    def region(self, nodes: list[Node], *, is_outermost: bool = False, whole: bool = False) -> list[_Touch]:
        """With `whole`, its loops leave everything to the loop around them."""
        touches: list[_Touch] = []
        body: list[Node] = []
        made: dict[Hashable, tuple[Value, ...]] = {}
        for node in nodes:
            if isinstance(node, Op):
                self.note_clamp(node)
                touches += self.access(node)
            elif is_outermost and prefetched([node]):
                # Its author has planned the queue, and more requests would push theirs out.
                self.written.update(op.access.buffer for op in operations([node]) if op.access)
            elif node.kind is Kind.LOOP:
                self.counters.add(node.counter)
                inside = self.region(node.body, whole=node in self.collapsing)
                tracker = _Tracker(node, made, self.unclamped)
                touches += (_Touch(each, node) for each in self.loop(node, tracker, inside, whole))
                body += tracker.nodes
            else:
                # A loop that may not run fetches for itself.
                inner = defined_in(node)
                for touch in self.region(node.body, is_outermost=is_outermost):
                    self.fetch_before(touch)
                    touches += [touch] * (not touch.inner and inner.isdisjoint(touch.stream.uses()))
            body.append(node)
        nodes[:] = body
        return touches

    def note_clamp(self, op: Op) -> None:
        """One that only catches the ends of a loop is ignored."""
        if op.name in ("A2_min", "A2_max", "A2_tfr"):
            operands = (each.substitute(self.unclamped) for each in op.args if isinstance(each, Linear))
            moving, (result,) = (
                [each for each in operands if not self.counters.isdisjoint(each.terms)],
                op.results,
            )
            if (
                len(moving) == 1
                and moving[0].bounds[1] - moving[0].bounds[0] <= 2 * (result.high - result.low) + 1
            ):
                self.unclamped[result] = moving[0]

    def access(self, op: Op) -> list[_Touch]:
        access = op.access
        if access is None or access.address is None or op.code is Pseudo.PREFETCH:
            return []
        buffer = access.buffer
        self.traffic += access.size
        if access.is_store and buffer.size <= _STILL_CACHED:
            self.written.add(buffer)
        if buffer.in_vtcm or buffer.is_fed or buffer in self.managed or buffer in self.written:
            return []
        stream = Stream(
            buffer, Box(access.address, access.size), Linear(0), access.end or Linear(buffer.size)
        )
        return [_Touch(stream, None, access.is_store)]

    def loop(self, loop: Loop, tracker: _Tracker, touches: list[_Touch], whole: bool) -> list[Stream]:
        """Give it the streams that it should fetch, and return those that it leaves."""
        most = loop.counter.high + 1
        self.note_leaps(loop, tracker)
        groups: dict[tuple[Buffer, Linear, Linear], list[Box]] = defaultdict(list)
        seen: dict[Hashable, int] = {}
        for touch in touches:
            stream = touch.stream
            motion, stride = tracker.follow(stream.box.start), tracker.steady(stream.box.stride)
            end = tracker.steady(stream.end)
            if motion is None or stride is None or end is None:
                if loop not in self.collapsing:
                    self.fetch_before(touch)
                continue
            key = stream.buffer, motion, stream.box.width, stream.box.height
            is_cached = key in seen or self.traffic - self.touched.get(key, -_STILL_CACHED) < _STILL_CACHED
            seen[key] = stream.box.size * (most - 1) * (motion.step.known != 0)
            if not (touch.is_store or is_cached):
                box = stream.box._replace(start=motion.start, stride=stride)
                groups[stream.buffer, motion.step, end].append(box)
        self.touched.update(dict.fromkeys(seen, self.traffic))
        self.traffic += sum(seen.values())
        streams = [
            Stream(buffer, box, step, end)
            for (buffer, step, end), boxes in groups.items()
            for box in united(boxes)
        ]
        moving = [each for each in streams if each.step.known != 0]
        is_short = whole or (bool(moving) and is_one_strip(moving, most))
        kept: list[Stream] = []
        left: list[Stream] = []
        for each in streams:
            if is_short or each.box.size * most <= REQUEST_BYTES // 4 or each.step.known == 0:
                boxes = each.box.swept(each.step, most)
                left += (replace(each, box=box, step=Linear(0)) for box in boxes)
            elif each.box.size >= _LEAST_FETCH or len(each.box.swept(each.step, 2)) == 1:
                kept.append(each)
        loop.feed = Feed(tuple(kept), loop.trips) if kept else None
        return left

    def note_leaps(self, loop: Loop, tracker: _Tracker) -> None:
        """Tell each inner loop where its next run starts."""

        def marked(stream: Stream, inner: Loop) -> Stream:
            motion = tracker.follow(stream.box.start)
            if motion is None or motion.step.known == 0 or stream.step.known == 0:
                return stream
            gap = (motion.step - stream.step * (inner.counter.high + 1)).known
            # Rows whose distance is known only at run time are taken to be as long as their loop.
            continues = stream.step.known is not None and stream.box.height == 1
            if gap is not None:
                continues = abs(gap) <= _LEAST_FETCH and inner.trips.known is not None
            return replace(stream, leap=motion.step, continues=continues)

        for inner in loop.body:
            if isinstance(inner, Loop) and inner.feed:
                streams = tuple(marked(each, inner) for each in inner.feed.streams)
                inner.feed = replace(inner.feed, streams=streams)
