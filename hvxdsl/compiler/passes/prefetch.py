"""Fetching a loop's streams into L2: it runs in strips, and after each asks for what the next but one reads.

A loop is cut after it is pipelined, so its iterations overlap across the cuts. A strip makes at most two
requests, in turns if there are more streams. Those of two strips then fit the queue, however slow DDR is.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from hvxdsl.compiler.ir.boxes import LONGEST_STRIDE, REQUEST_BYTES, Box
from hvxdsl.compiler.ir.linear import INT_MAX, Linear, Value
from hvxdsl.compiler.ir.machine import MachineWriter
from hvxdsl.compiler.ir.nodes import Carried, Feed, Kind, Loop, Node, Op, Stream, loops
from hvxdsl.errors import Location

# One request runs while three wait, and a fifth drops the oldest.
_QUEUE, _A_STRIP, _MOST_STREAMS = 4, 2, 8
# The shape of a request that cancels all others.
_CANCEL = Linear(0)


def _pace(stream: Stream) -> int:
    """At least so many new bytes come with each step."""
    return min(abs(stream.step.known or INT_MAX), stream.box.width)


def _pieces(stream: Stream, steps: int) -> list[Box]:
    """The requests for its first steps, in the order of need. Any past the queue's length may be missing."""
    pieces = [piece for box in stream.box.swept(stream.step, steps)[: _QUEUE + 1] for piece in box.requests()]
    return pieces[::-1] if stream.step.bounds[1] < 0 else pieces


@dataclass(frozen=True)
class _Strips:
    turns: Sequence[Sequence[Stream]]
    steps: int  # In one strip.
    lead: int = 0  # The steps before the first.
    ahead: int = 2  # With 1, a strip asks for the very next.

    def opening(self, most: int = INT_MAX) -> list[tuple[Stream, Box]]:
        """What to ask for before the loop, to last each stream until its turn."""
        found = []
        for turn, streams in enumerate(self.turns):
            steps = self.lead + (turn + self.ahead) * self.steps
            for each in streams:
                pieces = _pieces(each, steps if each.continues else min(steps, most))
                found += [(index, each, piece) for index, piece in enumerate(pieces)]
        return [(stream, piece) for _, stream, piece in sorted(found, key=lambda each: each[0])]

    def requests(self, streams: Sequence[Stream]) -> list[tuple[Stream, Box]]:
        return [(each, piece) for each in streams for piece in _pieces(each, len(self.turns) * self.steps)]

    @property
    def fits(self) -> bool:
        return all(len(self.requests(each)) <= _A_STRIP for each in self.turns)


def _plan(streams: Sequence[Stream], lead: int = 0, grain: int = 1, room: int = _QUEUE) -> _Strips:
    """The longest strips, of a multiple of `grain` steps, whose opening takes at most `room` requests."""
    streams = sorted(streams, key=lambda each: -each.box.size)[:_MOST_STREAMS]
    turns = [streams[at : at + _A_STRIP] for at in range(0, len(streams), _A_STRIP)]

    def is_too_long(steps: int) -> bool:
        strips = _Strips(turns, steps, lead)
        return not strips.fits or len(strips.opening()) > max(room, len(streams))

    lengths = range(grain, _A_STRIP * REQUEST_BYTES // max(map(_pace, streams)) + 1, grain)
    strips = _Strips(turns, max(bisect_left(lengths, True, key=is_too_long), 1) * grain, lead)
    return strips if strips.fits else _Strips([streams], grain, lead, ahead=1)


def is_one_strip(streams: Sequence[Stream], steps: int) -> bool:
    """Whether so many steps are too few to cut. A long row is better cut, as it runs on into the next."""
    rows = (each for each in streams if each.box.height == 1)
    return steps <= _plan(streams).steps and all(len(_pieces(each, steps)) == 1 for each in rows)


def fetch_ahead(nodes: list[Node], origin: object, feed: Feed, lead: int, *, is_inner: bool) -> list[Node]:
    """The nodes that a loop became, with its fetches. `lead` of its iterations start before it repeats.

    An inner loop leaves room in the queue for the strips of the one around it.
    """
    moving = [each for each in feed.streams if each.step.known != 0]
    still = sorted((each for each in feed.streams if each.step.known == 0), key=lambda each: -each.box.size)
    opening = [(each, piece) for each in still for piece in each.box.requests()]
    most, room = max(feed.steps.bounds[1], 1), _QUEUE - _A_STRIP * is_inner - len(opening)
    # A run that may be short had better fetch the next one's start while it works.
    leaps_early = bool(feed.steps.terms) and not is_inner and any(each.leaps for each in moving)
    room -= _A_STRIP * leaps_early
    is_short = all(most * _pace(each) <= _QUEUE * REQUEST_BYTES and not each.continues for each in moving)
    whole = _Strips([moving], most).opening(most) if is_short else []
    if not moving or 0 < len(whole) <= max(room, min(len(moving), _QUEUE)):
        opening = whole + opening
    else:
        main = next((each for each in loops(nodes) if each.origin is origin and each.kind is Kind.LOOP), None)
        grain = math.lcm(main.iterations if main else 1, feed.period) // feed.period
        strips = _plan(moving, lead // feed.period, grain, room)
        opening = strips.opening(most) + opening
        if main:
            body = next(each for each in (nodes, *(loop.body for loop in loops(nodes))) if main in each)
            at, writer = body.index(main), _Fetcher(main.location)
            cut = writer.interrupt if main.early_exit else partial(writer.cut, is_inner=is_inner)
            body[at : at + 1] = cut(main, strips, feed)
    now = [(each, piece, False) for each, piece in opening]
    later = [(each, piece, True) for each, piece in opening if each.leaps]
    if leaps_early and len(now + later) <= _QUEUE:
        now, later = now + later, []
    before, after = (_Fetcher(nodes[-1].location).open(each, feed.steps) for each in (now, later))
    return before + nodes + after


class _Request(NamedTuple):
    address: Linear
    shape: Linear
    stride: Linear


class _Fetcher(MachineWriter):
    def __init__(self, location: Location | None) -> None:
        super().__init__()
        self.location = location
        self.known: dict[Hashable, tuple[Value, ...]] = {}

    def place(self, op: Op) -> tuple[Value, ...]:
        if op.has_effect or (op.code, op.args) not in self.known:
            self.known[op.code, op.args] = super().place(op)
        return self.known[op.code, op.args]

    def request(self, stream: Stream, box: Box) -> _Request:
        """It must start inside its buffer."""
        start = self.maximum(self.minimum(box.start, stream.end - 1), Linear(0))
        height, stride = Linear(box.height), box.stride if box.height > 1 else Linear(LONGEST_STRIDE)
        if stride.bounds[0] < 1 or stride.bounds[1] > LONGEST_STRIDE:
            # Rows that turn out to be too far apart are left to miss.
            is_far = self.apply("C2_cmpgtu", stride - 1, Linear(LONGEST_STRIDE - 1))
            height = self.scalar("C2_mux", is_far, Linear(1), height)
            stride = self.scalar("C2_mux", is_far, Linear(1), stride)
        return _Request(stream.base + start, height + (box.width << 16), stride)

    def fetch(self, request: _Request) -> None:
        self.instruction("Y5_l2fetch", *request)

    def open(self, pieces: Sequence[tuple[Stream, Box, bool]], steps: Linear) -> list[Node]:
        """The first requests of this run of the loop, or where marked, of the next."""
        requests = []
        for stream, box, is_next in pieces[:_QUEUE]:
            request, step = self.request(stream, box.moved(stream.leap * is_next)), stream.step.known
            if steps.terms and box.height == 1 and step and step > 0 and not stream.continues:
                # The loop may be much shorter than its limit.
                left = stream.box.start + (steps - 1) * step + stream.box.width - box.start
                request = request._replace(shape=self.clamp(left, 1, box.width) * (1 << 16) + 1)
            requests.append(request)
        if len(requests) == _QUEUE:
            # Any request that still runs would make the queue drop the first of these.
            self.fetch(requests[0]._replace(shape=_CANCEL))
        for request in requests:
            self.fetch(request)
        return self.nodes

    def cut(self, loop: Loop, strips: _Strips, feed: Feed, *, is_inner: bool) -> list[Node]:
        """The loop, inside one over its strips."""
        trips = self.maximum(loop.trips, Linear(0))
        passes = strips.steps * feed.period // loop.iterations
        counter = Value("R", 0, loop.counter.high // passes)
        count = self.floor_divide(trips - 1, passes) + 1
        outer = Loop(Kind.LOOP, counter, count, loop.location, origin=(loop.origin, "strips"))
        outer.iterations = loop.iterations if passes == 1 else 0
        for each in loop.carried:
            param, following = each.param.twin(), each.result.twin()
            outer.carried.append(Carried(each.init, param, following, each.result))
            each.init, each.result = param, following
        variables: dict[Linear, Carried] = {}

        def variable(first: Linear, low: int, high: int) -> Linear:
            param = Value("R", low, min(high, INT_MAX))
            outer.carried.append(Carried(self.in_register(first), param, param, param.twin()))
            variables[Linear(0, {param: 1})] = outer.carried[-1]
            return Linear(0, {param: 1})

        # Each is ready a strip early, so that little lies between two strips.
        first, last = self.positions(strips, feed)
        free = variable(first, first.constant, first.constant + counter.high * strips.steps)
        inside = variable(self.minimum(first, last), 0, last.bounds[1])
        left = variable(trips - passes, -passes, loop.counter.high)
        length = variable(self.minimum(trips, Linear(passes)), 1, passes)
        turn = variable(Linear(0), 0, len(strips.turns) - 1)
        with self.inside(outer):
            loop.trips = Linear(passes) if trips.remainder(passes) == 0 else length
            self.nodes.append(loop)
            self.known.clear()  # They would hold registers while it runs.
            # The last strip clears the queue for the loop around it.
            clears = is_inner and not any(each.continues for each in feed.streams)
            self.ask(strips, turn, free, inside, self.apply("C2_cmpgt", left, Linear(0)) if clears else None)
            is_last = self.apply("C2_cmpeq", turn, Linear(len(strips.turns) - 1))
            for held, value in {
                free: free + strips.steps,
                inside: self.minimum(inside + strips.steps, last),
                left: left - passes,
                length: self.minimum(left, Linear(passes)),
                turn: self.scalar("C2_mux", is_last, Linear(0), turn + 1),
            }.items():
                variables[held].next = self.in_register(value)
        return self.nodes

    def interrupt(self, loop: Loop, strips: _Strips, feed: Feed) -> list[Node]:
        """A loop that may stop early must stay one, so a branch in it marks the end of each strip."""
        (first, last), done = self.positions(strips, feed), loop.counter.twin()
        zero, before, self.nodes = self.in_register(Linear(0)), self.nodes, []
        strip = self.floor_divide(Linear.of(done), strips.steps)
        branch = Loop(Kind.BRANCH, Value("R", 0, 0), Linear(1), loop.location)
        branch.condition = self.apply(
            "C2_cmpeq", Linear.of(done) - strip * strips.steps, Linear(strips.steps - 1)
        )
        loop.carried.append(Carried(zero, done, self.apply("A2_addi", done, 1), Value("R")))
        with self.inside(branch):
            free, turns = first + strip * strips.steps, len(strips.turns)
            self.ask(strips, strip - self.floor_divide(strip, turns) * turns, free, self.minimum(free, last))
        loop.body[:0] = self.nodes
        return [*before, loop]

    def positions(self, strips: _Strips, feed: Feed) -> tuple[Linear, Linear]:
        """The step at which the first strip's requests start, and the furthest at which any need to."""
        # Asking again for lines that are there costs nothing, and going past the end would.
        last = self.maximum(feed.steps - len(strips.turns) * strips.steps, Linear(0))
        return Linear(strips.lead + strips.ahead * strips.steps), last

    def ask(
        self, strips: _Strips, turn: Linear, free: Linear, inside: Linear, goes_on: Value | None = None
    ) -> None:
        """A strip's requests, which start at step `inside`, or at `free` if they may pass the loop's end."""
        tests = [self.apply("C2_cmpeq", turn, Linear(index)) for index in range(len(strips.turns))]
        options = [
            [self.moved(each, piece, free if each.continues else inside) for each, piece in requests]
            for requests in map(strips.requests, strips.turns)
        ]
        for slot in range(min(max(map(len, options)), _QUEUE)):
            fields = zip(*(each[min(slot, len(each) - 1)] for each in options), strict=True)
            address, shape, stride = (self.chosen(tests, each) for each in fields)
            shape = self.scalar("C2_mux", goes_on, shape, _CANCEL) if goes_on else shape
            self.fetch(_Request(address, shape, stride))

    def moved(self, stream: Stream, box: Box, steps: Linear) -> _Request:
        step = stream.step
        distance = steps * step.constant if step.known else self.scalar("M2_mpyi", steps, step)
        return self.request(stream, box.moved(distance))

    def chosen(self, tests: list[Value], options: Sequence[Linear]) -> Linear:
        result = options[0]
        for test, option in zip(tests, options, strict=True):
            result = result if option == result else self.scalar("C2_mux", test, option, result)
        return result
