"""Appending operations to a region, and copying regions with substitutions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from hvxdsl.compiler.ir.linear import INT_MAX, INT_MIN, Linear, Value
from hvxdsl.compiler.ir.nodes import (
    Access,
    Argument,
    Carried,
    Guard,
    Loop,
    Node,
    Op,
    form_named,
    layout,
    qfloat_result,
)
from hvxdsl.errors import Location
from hvxdsl.isa import Form


class Writer:
    """Appends operations to `nodes`."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.location: Location | None = None

    def add(self, op: Op) -> tuple[Value, ...]:
        """Append an operation, and return the values that stand for its results."""
        self.nodes.append(op)
        return op.results

    def instruction(
        self, form: Form | str, *args: Argument, access: Access | None = None
    ) -> tuple[Value, ...]:
        if isinstance(form, str):
            form = form_named(form)
        qfloat = qfloat_result(form)
        results = tuple(Value(each.file or "", qfloat=qfloat) for each in layout(form).results)
        return self.add(Op(form, results, args, self.location, access))

    def apply(self, name: str, *args: Argument) -> Value:
        return self.instruction(name, *args)[0]

    def scalar(self, name: str, *args: Argument, low: int = INT_MIN, high: int = INT_MAX) -> Linear:
        """A scalar instruction whose result is known to lie in low..high."""
        if low == high:
            return Linear(low)
        return Linear.of(self.add(Op(form_named(name), (Value("R", low, high),), args, self.location))[0])

    def splat(self, bits: int, lane_bytes: int = 4) -> Value:
        """A vector with the same constant in every lane."""
        lane = (bits % (1 << 8 * lane_bytes)).to_bytes(lane_bytes, "little")
        return self.apply("V6_lvsplatw", Linear(int.from_bytes(lane * (4 // lane_bytes), "little")))

    def minimum(self, a: Linear, b: Linear) -> Linear:
        (a_low, a_high), (b_low, b_high) = a.bounds, b.bounds
        if a_high <= b_low or b_high <= a_low or a == b:
            return a if a_high <= b_low else b
        return self.scalar("A2_min", a, b, low=min(a_low, b_low), high=min(a_high, b_high))

    def maximum(self, a: Linear, b: Linear) -> Linear:
        (a_low, a_high), (b_low, b_high) = a.bounds, b.bounds
        if a_high <= b_low or b_high <= a_low or a == b:
            return b if a_high <= b_low else a
        return self.scalar("A2_max", a, b, low=max(a_low, b_low), high=max(a_high, b_high))

    def clamp(self, a: Linear, low: int, high: int) -> Linear:
        return self.minimum(self.maximum(a, Linear(low)), Linear(high))

    def floor_divide(self, a: Linear, divisor: int) -> Linear:
        """Signed division by a positive constant, rounding down."""
        low, high = a.bounds
        if a.grain % divisor == 0 and a.bounds == a.extremes:
            return Linear(a.constant // divisor, {value: each // divisor for value, each in a.terms.items()})
        if divisor == 1:
            return a
        least, most = low // divisor, high // divisor
        bits = (divisor - 1).bit_length()
        if divisor == 1 << bits:
            return self.scalar("S2_asr_i_r", a, bits, low=least, high=most)
        if low < 0:
            # floor(a / d) is ~(~a / d) for a negative a.
            sign = self.scalar("S2_asr_i_r", a, 31)
            quotient = self.floor_divide(self.scalar("A2_xor", a, sign, low=0), divisor)
            return self.scalar("A2_xor", quotient, sign, low=least, high=most)
        # Exact for every 31-bit dividend (Granlund and Montgomery).
        product = self.scalar("M2_mpyu_up", a, Linear(-(-(1 << 31 + bits) // divisor)))
        return self.scalar("S2_lsr_i_r", product, bits - 1, low=least, high=most)

    @contextmanager
    def inside(self, loop: Loop) -> Iterator[None]:
        """Write the loop's body, then append the loop."""
        outer, self.nodes = self.nodes, loop.body
        yield
        self.nodes = outer
        outer.append(loop)


class Rewriter(Writer):
    """Copies nodes with fresh values. A pass overrides what it changes."""

    def __init__(self) -> None:
        super().__init__()
        self.mapping: dict[Value, Value | Linear] = {}

    def run(self, nodes: Iterable[Node]) -> list[Node]:
        for node in nodes:
            self.location = node.location
            if isinstance(node, Op):
                self.visit_op(node)
            else:
                self.visit_loop(node)
        return self.nodes

    def visit_op(self, op: Op) -> None:
        self.bind(op.results, self.add(self.copy(op)))

    def visit_loop(self, loop: Loop) -> None:
        results = self.repeat(loop, self.shell(loop), self.initial_values(loop))
        self.bind((each.result for each in loop.carried), results)

    def bind(self, old: Iterable[Value], new: Iterable[Value | Linear | None]) -> None:
        self.mapping.update((key, value) for key, value in zip(old, new, strict=True) if value is not None)

    def operand(self, old: Value | Linear) -> Value | Linear:
        return old.substitute(self.mapping) if isinstance(old, Linear) else self.mapping.get(old, old)

    def linear(self, old: Linear) -> Linear:
        return Linear.of(self.operand(old))

    def register(self, old: Argument) -> Value:
        assert isinstance(old, Value)
        new = self.operand(old)
        assert isinstance(new, Value)
        return new

    def copy(self, op: Op) -> Op:
        args = tuple(self.operand(each) if isinstance(each, Value | Linear) else each for each in op.args)
        access, guard = op.access, op.guard
        if access is not None and access.address is not None:
            access = replace(
                access, address=self.linear(access.address), end=access.end and self.linear(access.end)
            )
        if guard is not None:
            end = guard.end and self.linear(guard.end)
            guard = Guard(self.linear(guard.index), self.linear(guard.limit), guard.lane_bytes, end)
        return Op(
            op.code,
            tuple(each.twin() for each in op.results),
            args,
            op.location,
            access,
            guard,
            op.lane_bytes,
        )

    def initial_values(self, loop: Loop) -> list[Value | Linear | None]:
        return [None if each.init is None else self.operand(each.init) for each in loop.carried]

    def shell(self, loop: Loop, trips: Linear | None = None) -> Loop:
        """An empty copy of a loop, perhaps with another trip count."""
        if trips is None:
            trips = self.linear(loop.trips)
        counter = Value("R", 0, max(min(loop.counter.high, trips.bounds[1] - 1), 0))
        condition = loop.condition and self.register(loop.condition)
        return replace(
            loop, counter=counter, trips=trips, body=[], carried=[], condition=condition, feed=None
        )

    def iteration(
        self, loop: Loop, counter: Linear, state: Iterable[Value | Linear | None]
    ) -> list[Value | Linear | None]:
        """Write the body once, from the given carried values, and return the next ones."""
        outer = len(self.mapping)
        self.mapping[loop.counter] = counter
        self.bind((each.param for each in loop.carried), state)
        self.run(loop.body)
        self.location = loop.location
        following = self.next_values(loop)
        while len(self.mapping) > outer:
            self.mapping.popitem()
        return following

    def next_values(self, loop: Loop) -> list[Value | Linear | None]:
        return [self.operand(each.next) for each in loop.carried]

    def repeat(
        self,
        loop: Loop,
        shell: Loop,
        state: list[Value | Linear | None],
        first: Linear | int = 0,
        copies: int = 1,
    ) -> list[Value | Linear | None]:
        """Fill `shell` with `copies` of the body, counting from iteration `first`, and return its results."""
        params = [each.param.twin() for each in loop.carried]
        following: list[Value | Linear | None] = list(params)
        with self.inside(shell):
            for copy in range(copies):
                following = self.iteration(loop, Linear.of(shell.counter) * copies + first + copy, following)
            for init, param, after in zip(state, params, following, strict=True):
                assert after is not None
                shell.carried.append(Carried(init, param, after, param.twin()))
        return [each.result for each in shell.carried]
