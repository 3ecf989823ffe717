"""The intermediate form: operations in SSA, nested in loops and branches."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache

from hvxdsl.compiler.ir.boxes import Box
from hvxdsl.compiler.ir.linear import INT_MAX, INT_MIN, Linear, Value
from hvxdsl.elf.signature import VECTOR_BYTES as VECTOR_BYTES
from hvxdsl.errors import Location
from hvxdsl.isa import Form, Operand, table


class Pseudo(enum.Enum):
    """Operations that are no instruction. The comments give the arguments."""

    VALID = enum.auto()  # The predicate of the lanes that its guard admits.
    LOAD = enum.auto()  # perhaps a condition
    STORE = enum.auto()  # value, and perhaps a predicate or a condition
    PREFETCH = enum.auto()  # the two words of the descriptor, and the buffer's length
    WILL_READ = enum.auto()  # routine, which of its homes: does nothing, but the call that follows reads this
    ADD = enum.auto()  # a, b: floats in whichever representation suits
    SUBTRACT = enum.auto()
    MULTIPLY = enum.auto()
    WIDENING_MULTIPLY = enum.auto()  # a, b: f16
    WIDEN = enum.auto()  # a: f16
    NARROW = enum.auto()  # even, odd: f32
    TO_IEEE = enum.auto()  # a
    TO_QFLOAT = enum.auto()  # a
    SPILL = enum.auto()  # value, slot
    RELOAD = enum.auto()  # slot
    ENTRY = enum.auto()  # Gives the address of the arguments, the thread's share, and the handle's context.
    ARGUMENT = enum.auto()  # offset: gives that word of the arguments
    REQUIRE = enum.auto()  # predicate: refuse the call unless it holds
    FORK = enum.auto()  # procedure; once lowered, also its arguments and the context
    # routine or service, then a word for each argument, where a Buffer's address is added to the next word;
    # once lowered: routine, the number of words, the context
    CALL = enum.auto()
    AGAIN = enum.auto()  # predicate: the loop whose body this ends stops early unless it holds
    # The name of a gather, a scatter or their release, then its operands, with Buffers as in a call. A gather
    # ends with its target. Each is alone in its packet, as the machine takes only one in several anyway.
    INDEXED = enum.auto()
    FENCE = enum.auto()


# These may change every register, and any memory.
CALLS = frozenset({Pseudo.FORK, Pseudo.CALL})
# Nothing is scheduled across these.
BARRIERS = CALLS | {Pseudo.ENTRY, Pseudo.REQUIRE, Pseudo.AGAIN, Pseudo.INDEXED, Pseudo.FENCE}
_EFFECTS = BARRIERS | {Pseudo.PREFETCH, Pseudo.WILL_READ, Pseudo.SPILL}


@dataclass(eq=False)
class Buffer:
    """Memory that starts on a vector, and overlaps no other buffer while it is live.

    If its length is known only at run time, that is from `least` to `size`.
    """

    name: str
    size: int
    writable: bool
    per_thread: bool = False
    content: bytes | None = None  # Of a table, which lies beside the code.
    least: int | None = None
    is_for_one_call: bool = False  # A callee's scratch.
    in_vtcm: bool = False
    is_fed: bool = False  # A routine's window, which its caller fetches.


@dataclass(frozen=True)
class Home:
    """Where a buffer is: `offset` past the address in a word of the arguments, or of the handle's context."""

    word: int  # In bytes.
    offset: int = 0
    in_context: bool = False


@dataclass(frozen=True)
class Access:
    """The bytes that an operation touches. Without an address, any in the buffer."""

    buffer: Buffer
    address: Linear | None
    size: int
    is_store: bool = False
    aligned: bool = True
    signed: bool = False
    end: Linear | None = None  # For a load, the buffer's length if that is not its size.

    @property
    def is_in_bounds(self) -> bool:
        """Whether that is so whatever the values in its address, and the buffer's length."""
        low, high = (-1, 0) if self.address is None else self.address.extremes
        return low >= 0 and high + self.size <= (
            self.buffer.size if self.buffer.least is None else self.buffer.least
        )


@dataclass(frozen=True)
class Guard:
    """Admits the lanes with 0 <= index + lane < limit."""

    index: Linear
    limit: Linear
    lane_bytes: int
    end: Linear | None = None  # The length of the buffer that it guards, if that is not its size.

    @property
    def slacks(self) -> tuple[Linear, Linear]:
        """Every lane is admitted when neither is negative."""
        return self.index, self.limit - self.index - self.lanes

    @property
    def lanes(self) -> int:
        return VECTOR_BYTES // self.lane_bytes

    @property
    def can_overflow(self) -> bool:
        """Whether the distance from the index to the limit may not fit a register."""
        (first, last), (least, most) = self.index.bounds, self.limit.bounds
        return least - last - self.lanes < INT_MIN or most - first > INT_MAX

    @property
    def has_true_slacks(self) -> bool:
        """The slacks add up to the limit less a vector. If that is not negative, no overflow can hide."""
        return not self.can_overflow or self.limit.bounds[0] >= self.lanes


@dataclass(frozen=True)
class Fixed:
    """A register that is not allocated. With no number, the one that the operation writes."""

    number: int | None


STACK, FRAME, ANYTHING = Fixed(29), Fixed(30), Fixed(None)


class Slot:
    """A place on the stack, for one spilled register."""

    __slots__ = ()


class Op:
    """One operation. An instruction has an argument for each immediate and each register that it reads.

    Until lowering, a scalar register argument is a Linear, and so is the address of a load or store.
    """

    __slots__ = (
        "_uses",
        "access",
        "args",
        "code",
        "cycle",
        "fused",
        "guard",
        "lane_bytes",
        "location",
        "results",
    )

    def __init__(
        self,
        code: Form | Pseudo,
        results: tuple[Value, ...],
        args: tuple[Argument, ...],
        location: Location | None,
        access: Access | None = None,
        guard: Guard | None = None,
        lane_bytes: int = 0,
    ) -> None:
        self.code = code
        self.results = results
        self.args = args
        self.location = location
        self.access = access
        self.guard = guard
        self.lane_bytes = lane_bytes
        self.cycle = 0  # Its packet, in a loop that is already scheduled.
        self.fused: Form | None = None  # The .cur, .tmp or .new form that the schedule chose.
        self._uses: tuple[tuple[Argument, ...], list[Value]] = (), []

    @property
    def name(self) -> str:
        return self.code.name

    @property
    def form(self) -> Form:
        assert isinstance(self.code, Form), self.code
        return self.code

    @property
    def has_effect(self) -> bool:
        if self.access is not None and self.access.is_store:
            return True
        return self.code in _EFFECTS if isinstance(self.code, Pseudo) else not self.results

    def uses(self) -> list[Value]:
        # Every pass asks, and few change the arguments.
        if self._uses[0] is not self.args:
            self._uses = self.args, values_in(self.args)
        found = self._uses[1].copy()
        if isinstance(self.code, Pseudo):
            if self.access is not None:
                found += values_in([self.access.address, self.access.end])
            if self.guard is not None:
                found += values_in([self.guard.index, self.guard.limit, self.guard.end])
        return found

    def value(self, index: int) -> Value:
        """An argument that is known to be a register."""
        argument = self.args[index]
        assert isinstance(argument, Value), self
        return argument

    def __repr__(self) -> str:
        return f"{list(self.results)} = {self.name}{list(self.args)}"


@dataclass(eq=False)
class Carried:
    """`param` is `init` in the first iteration and `next` of the one before in the others."""

    init: Value | Linear | None
    param: Value
    next: Value | Linear
    result: Value


@dataclass(frozen=True)
class Stream:
    """What a loop reads: a box of a buffer that is `end` bytes long, and moves by `step`."""

    buffer: Buffer
    box: Box
    step: Linear
    end: Linear
    leap: Linear = field(default_factory=Linear)  # From one run of the loop to the next, if that is known.
    continues: bool = False  # The next run starts where this one stops.
    base: Linear = field(default_factory=Linear)  # Once lowered, the buffer's address.

    @property
    def leaps(self) -> bool:
        return self.leap.known != 0 and not self.continues

    def uses(self) -> list[Value]:
        return values_in([self.box.start, self.box.stride, self.step, self.end, self.leap, self.base])

    def rewritten(self, new: Callable[[Linear], Linear]) -> Stream:
        box = self.box._replace(start=new(self.box.start), stride=new(self.box.stride))
        step, end, leap, base = map(new, (self.step, self.end, self.leap, self.base))
        return Stream(self.buffer, box, step, end, leap, self.continues, base)


@dataclass(frozen=True)
class Feed:
    """What to fetch into L2 for a loop. Its streams take `steps` steps, one in `period` iterations."""

    streams: tuple[Stream, ...]
    steps: Linear
    period: int = 1

    @property
    def moves(self) -> bool:
        return any(each.step.known != 0 for each in self.streams)

    def uses(self) -> list[Value]:
        return [*self.steps.terms, *(value for each in self.streams for value in each.uses())]

    def rewritten(self, new: Callable[[Linear], Linear]) -> Feed:
        return Feed(tuple(each.rewritten(new) for each in self.streams), new(self.steps), self.period)


class Kind(enum.Enum):
    LOOP = enum.auto()
    BRANCH = enum.auto()  # Runs once if its condition holds.
    PARALLEL = enum.auto()  # Runs once in each thread.


@dataclass(eq=False)
class Loop:
    """A body that runs `trips` times, with `counter` counting from 0."""

    kind: Kind
    counter: Value
    trips: Linear
    location: Location | None
    body: list[Node] = field(default_factory=list)
    carried: list[Carried] = field(default_factory=list)
    condition: Value | None = None  # The whole loop is skipped unless this holds.
    level: int | None = None  # The hardware loop that repeats it.
    again: Value | None = None  # Repeats the body, where no hardware loop is left.
    shared: bool = False  # Its iterations are divided among the threads.
    peel: bool = True
    cold: bool = False  # A remainder, not worth pipelining.
    scheduled: bool = False  # Its operations have their cycles.
    iterations: int = 1  # The source's iterations in one trip. It is 0 in a loop over another's strips.
    origin: object = field(default_factory=object)  # Shared by all its copies.
    feed: Feed | None = None  # From the pass that finds it, until the loop is pipelined.

    @property
    def is_innermost(self) -> bool:
        """Whether it repeats one block of straight-line code."""
        straight = all(isinstance(node, Op) and node.code not in BARRIERS for node in self.body)
        return straight and self.kind is Kind.LOOP

    @property
    def early_exit(self) -> Op | None:
        """With one, `trips` is only the most that it runs, so its iterations must stay one loop."""
        return next((node for node in self.body if isinstance(node, Op) and node.code is Pseudo.AGAIN), None)

    def entry_uses(self) -> list[Value]:
        return values_in([self.trips, self.condition, *(each.init for each in self.carried)])

    def exit_uses(self) -> list[Value]:
        return values_in([self.again, *(each.next for each in self.carried)])


@dataclass(eq=False)
class Procedure:
    body: list[Node]


@dataclass(eq=False)
class Routine:
    """The unit of compilation, as it was recorded. Every buffer that it uses is a table or has a home."""

    name: str
    location: Location | None
    body: list[Node]
    homes: dict[Buffer, Home]
    threads: int
    is_kernel: bool  # It is called as a C function. Other routines leave saving registers to their callers.
    is_fed: bool = False  # A caller prefetches for it.


Node = Op | Loop
Argument = Value | Linear | int | Fixed | Slot | Buffer | Procedure | Routine | str


def values_in(arguments: Iterable[Argument | None]) -> list[Value]:
    found: list[Value] = []
    for argument in arguments:
        if isinstance(argument, Value):
            found.append(argument)
        elif isinstance(argument, Linear):
            found += argument.terms
    return found


def walk(nodes: Iterable[Node]) -> Iterator[Node]:
    # Recursion would pass each node up through a generator for every loop around it.
    unfinished = [iter(nodes)]
    while unfinished:
        for node in unfinished[-1]:
            yield node
            if isinstance(node, Loop):
                unfinished.append(iter(node.body))
                break
        else:
            unfinished.pop()


def operations(nodes: Iterable[Node]) -> list[Op]:
    return [node for node in walk(nodes) if isinstance(node, Op)]


def loops(nodes: Iterable[Node]) -> list[Loop]:
    return [node for node in walk(nodes) if isinstance(node, Loop)]


def buffers_of(op: Op) -> list[Buffer]:
    if op.code in (Pseudo.CALL, Pseudo.INDEXED):
        return [each for each in op.args if isinstance(each, Buffer)]
    return [] if op.access is None else [op.access.buffer]


def results_of(node: Node) -> tuple[Value, ...]:
    return node.results if isinstance(node, Op) else tuple(each.result for each in node.carried)


def defined_in(loop: Loop) -> set[Value]:
    nodes = list(walk(loop.body))
    defined = {value for node in nodes for value in results_of(node)}
    for each in (loop, *nodes):
        if isinstance(each, Loop):
            defined.add(each.counter)
            defined.update(carried.param for carried in each.carried)
    return defined


def free_values(loop: Loop) -> list[Value]:
    """The values from outside that the body reads."""
    used = loop.exit_uses()
    for node in walk(loop.body):
        used += node.uses() if isinstance(node, Op) else node.entry_uses() + node.exit_uses()
    defined = defined_in(loop)
    return [value for value in dict.fromkeys(used) if value not in defined]


def uses_of(node: Node) -> list[Value]:
    return node.uses() if isinstance(node, Op) else node.entry_uses() + free_values(node)


@dataclass(frozen=True)
class Layout:
    """How a form's operands line up with an operation's arguments and results."""

    args: tuple[Operand, ...]
    results: tuple[Operand, ...]
    ties: tuple[tuple[int, int], ...]  # An argument and the result that overwrites it.
    arg_pairs: tuple[int, ...]  # The low half of each register pair.
    result_pairs: tuple[int, ...]
    restricted: tuple[int, ...]  # The arguments that only some scalar registers can hold.


@cache
def layout(form: Form) -> Layout:
    args: list[Operand] = []
    results: list[Operand] = []
    ties: list[tuple[int, int]] = []
    arg_pairs, result_pairs = [], []
    for operand in form.operands:
        if operand.read and operand.written:
            ties += [(len(args) + half, len(results) + half) for half in range(operand.width)]
        if operand.read or operand.file is None:
            arg_pairs += [len(args)] * (operand.width == 2)
            args += [operand] * operand.width
        if operand.written:
            result_pairs += [len(results)] * (operand.width == 2)
            results += [operand] * operand.width
    restricted = [
        at for at, each in enumerate(args) if each.file == "R" and len(each.choices) * each.width < 32
    ]
    return Layout(
        tuple(args), tuple(results), tuple(ties), tuple(arg_pairs), tuple(result_pairs), tuple(restricted)
    )


@cache
def form_named(name: str) -> Form:
    return table().forms[name]


@cache
def qfloat_result(form: Form) -> int:
    """The lane size of the form's result if that is qfloat, else 0."""
    destination = form.syntax.partition("=")[0]
    return 4 if ".qf32" in destination else 2 if ".qf16" in destination else 0
