"""From loads, stores and guards to instructions."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from hvxdsl.compiler.ir.linear import INT_MAX, INT_MIN, Linear, Value
from hvxdsl.compiler.ir.nodes import (
    FRAME,
    VECTOR_BYTES,
    Access,
    Argument,
    Buffer,
    Carried,
    Feed,
    Guard,
    Home,
    Loop,
    Node,
    Op,
    Pseudo,
    form_named,
    results_of,
)
from hvxdsl.compiler.ir.registers import SAVE_AREA_BYTES
from hvxdsl.compiler.passes.addressing import Streamed, address_with, offset_range, step_pointers
from hvxdsl.compiler.passes.hoisting import HoistingWriter
from hvxdsl.compiler.passes.pairing import pair_loads, pairs_when_doubled

# A short loop would not repay the loads before it, and many carried vectors would crowd the registers.
_FEWEST_SLIDES, _MOST_CARRIED_LOADS = 8, 9


def lower(nodes: list[Node], homes: Mapping[Buffer, Home], *, optimise: bool) -> list[Node]:
    return _Lowerer(homes, optimise).run(nodes)


class _Lowerer(HoistingWriter):
    def __init__(self, homes: Mapping[Buffer, Home], optimise: bool) -> None:
        super().__init__(optimise)
        self.homes = homes
        self.blocks = [Buffer(name, INT_MAX, writable=False) for name in ("arguments", "context")]
        self.outgoing = Buffer("outgoing arguments", INT_MAX, writable=True)
        self.passed: dict[int, Argument] = {}  # What it holds from the calls since the last loop or branch.
        self.entry: tuple[Value, ...] = ()
        self.zeros: set[Value] = set()
        self.masks: dict[Value, Value] = {}  # Vectors that are zero wherever a predicate is false.
        # Addresses keep speaking of a loop's counter, for the dependence tests. This register holds it.
        self.counters: dict[Value, Value] = {}
        self.streamed: list[Streamed] | None = None  # A list while inside an innermost loop.

    def in_register(self, expression: Linear | Value) -> Value:
        if isinstance(expression, Linear):
            expression = expression.substitute(self.counters)
        return super().in_register(expression)

    def visit_loop(self, loop: Loop) -> None:
        trips, state = self.linear(loop.trips), self.initial_values(loop)
        feed = loop.feed and self.located(loop.feed)
        shell, should_double = self.write_loop(loop, trips, state)
        shell.feed = feed
        if should_double:
            self.nodes.remove(shell)
            passes = self.floor_divide(trips, 2)
            shell, _ = self.write_loop(loop, passes, state, copies=2)
            shell.feed = feed
            if (left := trips - passes * 2).known != 0:
                once = left if left.known else self.scalar("A2_tfr", left, low=0, high=1)
                shell, _ = self.write_loop(loop, once, [*results_of(shell)[: len(state)]], passes * 2)
        self.bind(results_of(loop), results_of(shell)[: len(state)])

    def located(self, feed: Feed) -> Feed:
        """The same in terms of registers, with the address of each buffer."""
        feed = feed.rewritten(lambda each: self.linear(each).substitute(self.counters))
        streams = []
        for each in feed.streams:
            base = self.base(each.buffer)
            if each.end.bounds[0] < 1:
                # An empty buffer may have no address, and fetching from that would fault.
                exists = self.apply("C2_cmpgt", each.end, Linear(0))
                base = self.scalar("C2_mux", exists, base, Linear.of(self.entry[0]))
            streams.append(replace(each, base=base))
        return replace(feed, streams=tuple(streams))

    def write_loop(
        self,
        loop: Loop,
        trips: Linear,
        state: list[Value | Linear | None],
        first: Linear | int = 0,
        copies: int = 1,
    ) -> tuple[Loop, bool]:
        """Write `copies` of the body a trip, from iteration `first`. Also say if two would be faster."""
        shell = self.shell(loop, trips)
        shell.trips = shell.trips.substitute(self.counters)
        shell.iterations *= copies
        count = self.counters[shell.counter] = shell.counter.twin()
        zero = self.in_register(Linear(0))
        inits = [None if each is None else self.in_register(each) for each in state]
        params = [each.param.twin() for each in loop.carried]
        streamed = self.streamed = [] if self.optimise and loop.is_innermost else None
        should_double, self.passed = False, {}
        with self.entering(shell, loop):
            self.depths.update(dict.fromkeys([count, *params], self.depth))
            state = [*params]
            for copy in range(copies):
                state = self.iteration(loop, Linear.of(shell.counter) * copies + first + copy, state)
            for init, param, after in zip(inits, params, state, strict=True):
                assert after is not None
                shell.carried.append(Carried(init, param, self.in_register(after), param.twin()))
            self.streamed, self.passed = None, {}
            if streamed:
                stored = self.levels[-1].stored
                steady = [
                    each
                    for each in streamed
                    if stored is not None and each.access.buffer not in stored and not each.op.args
                ]
                is_hot = shell.counter.high >= _FEWEST_SLIDES and not loop.cold
                should_double = is_hot and pairs_when_doubled(shell, steady)
                gone = self.reuse_loads(shell, steady) + pair_loads(shell, steady)
                step_pointers(
                    self, self.levels[-2].nodes, shell, [each for each in streamed if each not in gone]
                )
            shell.carried.append(Carried(zero, count, self.apply("A2_addi", count, 1), Value("R")))
        return shell, should_double

    def reuse_loads(self, loop: Loop, steady: list[Streamed]) -> list[Streamed]:
        """Carry a vector that the iteration before has loaded, as a sliding window does. Return those."""
        loads = {(each.start, each.stride): each for each in steady if each.access.size == VECTOR_BYTES}
        repeated = [each for (start, stride), each in loads.items() if (start + stride, stride) in loads]
        if loop.counter.high < _FEWEST_SLIDES or len(repeated) > _MOST_CARRIED_LOADS:
            return []
        carried = []
        for each in repeated:
            access = each.op.access
            assert access is not None and access.address is not None
            first = replace(access, address=access.address.without(loop.counter))
            if self.safe_depth(first) < self.depth:
                (init,) = self.touch(Op(Pseudo.LOAD, (Value("V"),), (), each.op.location, first))
                following = loads[each.start + each.stride, each.stride].op.results[0]
                loop.carried.append(Carried(init, each.op.results[0], following, Value("V")))
                loop.body.remove(each.op)
                carried.append(each)
        return carried

    def visit_op(self, op: Op) -> None:
        new = self.copy(op)
        results: tuple[Value, ...] = ()
        match op.code:
            case Pseudo.ENTRY:
                results = self.entry = self.add(new)
            case Pseudo.TO_QFLOAT:
                results = (new.value(0),)
            case Pseudo.VALID:
                assert new.guard is not None
                results = (self.admitted(new.guard),)
            case Pseudo.LOAD:
                results = (self.load(new),)
            case Pseudo.STORE:
                self.store(new)
            case Pseudo.PREFETCH:
                assert new.access is not None and new.access.address is not None
                *descriptor, end = new.args
                assert isinstance(end, Linear)
                start = self.maximum(self.minimum(new.access.address, end - 1), Linear(0))
                self.instruction("Y5_l2fetch", self.base(new.access.buffer) + start, *descriptor)
            case Pseudo.WILL_READ:
                pass
            case Pseudo.ARGUMENT:
                assert isinstance(new.args[0], int)
                results = (self.word(new.args[0], False, new.results[0]),)
            case Pseudo.FORK:
                self.add(Op(Pseudo.FORK, (), (new.args[0], self.entry[0], self.entry[2]), op.location))
            case Pseudo.CALL:
                self.call(new)
            case Pseudo.INDEXED:
                new.args = tuple(self.addressed(new.args))
                results = self.add(new)
            case _ if op.name == "V6_vmux" and new.args[2] in self.zeros:
                results = (self.masked(new.value(0), new.value(1)),)
            case _ if op.name == "V6_vmux" and new.args[1] in self.zeros:
                results = (self.apply("V6_vandvnqv", new.args[0], new.args[2]),)
            case _:
                is_zero = op.name == "V6_lvsplatw" and new.args == (Linear(0),)
                results = self.add(new)
                self.zeros.update(results if is_zero else ())
        self.bind(op.results, results)

    def word(self, offset: int, in_context: bool, result: Value) -> Value:
        """A word of the arguments or of the context."""
        access = Access(self.blocks[in_context], Linear(offset), 4)
        block = self.entry[2 if in_context else 0]
        return self.add(Op(form_named("L2_loadri_io"), (result,), (block, offset), self.location, access))[0]

    def base(self, buffer: Buffer) -> Linear:
        if buffer not in self.homes:
            return Linear.of(self.apply("C4_addipc", buffer))
        home, share = self.homes[buffer], Linear.of(self.entry[1])
        pointer = self.word(home.word, home.in_context, Value("R"))
        return Linear.of(pointer) + share * (buffer.size * buffer.per_thread) + home.offset

    def addressed(self, args: Iterable[Argument]) -> Iterator[Argument]:
        """The same, but each Buffer's address is added to the word that follows it."""
        remaining = iter(args)
        for each in remaining:
            if isinstance(each, Buffer):
                offset = next(remaining)
                assert isinstance(offset, Linear)
                yield self.base(each) + offset
            else:
                yield each

    def call(self, op: Op) -> None:
        routine, *given = op.args
        count = sum(isinstance(each, Linear) for each in given)
        offsets = range(-SAVE_AREA_BYTES - 4 * count, -SAVE_AREA_BYTES, 4)
        words = dict(zip(offsets, self.addressed(given), strict=True))
        changed = [offset for offset in offsets if self.passed.get(offset) != words[offset]]
        # A compiled routine only reads its arguments, but a service makes no such promise.
        self.passed = {} if isinstance(routine, str) else self.passed | words
        for _, (first, *rest) in itertools.groupby(changed, lambda offset: offset // 8):
            access = Access(self.outgoing, Linear(first), 8 if rest else 4, True)
            store = Op(Pseudo.STORE, (), tuple(words[each] for each in (first, *rest)), op.location, access)
            address_with(store, FRAME, first)
            self.add(store)
        self.add(Op(Pseudo.CALL, (), (routine, count, self.entry[2]), op.location))

    def prefix(self, count: Linear) -> Value:
        """The predicate of the first `count` bytes."""
        count = self.clamp(count, 0, VECTOR_BYTES)
        low, high = count.bounds
        # Both instructions see only seven bits: one cannot give every byte, and the other cannot give none.
        if low > 0:
            return self.apply("V6_pred_scalar2v2", count)
        some = self.apply("V6_pred_scalar2", count)
        if high < VECTOR_BYTES:
            return some
        return self.apply("V6_vandvrt_acc", some, self.apply("V6_lvsplatb", count), Linear(0x8080_8080))

    def admitted(self, guard: Guard) -> Value:
        index, lanes = guard.index, guard.lanes
        room = self.scalar("A2_subsat", guard.limit, index) if guard.can_overflow else guard.limit - index
        below = self.prefix(self.clamp(room, 0, lanes) * guard.lane_bytes)
        if index.bounds[0] >= 0:
            return below
        skipped = self.clamp(-index, 0, lanes) if index.bounds[0] > INT_MIN else -self.clamp(index, -lanes, 0)
        return self.apply("V6_pred_and_n", below, self.prefix(skipped * guard.lane_bytes))

    def load(self, op: Op) -> Value:
        access = op.access
        assert access is not None and access.address is not None
        if op.guard is None:
            return self.touch(op)[0]
        address = access.address
        if access.buffer.writable and not access.buffer.per_thread:
            address -= self.overshoot(op.guard)
        admitted, inside = self.admitted(op.guard), self.contained(replace(access, address=address), op.guard)
        op.guard = None
        op.access = replace(access, address=inside)
        (loaded,) = self.touch(op)
        if not access.aligned and inside != access.address:
            loaded = self.apply("V6_vror", loaded, access.address - inside)
        return self.masked(admitted, loaded)

    def overshoot(self, guard: Guard) -> Linear:
        """The bytes of whole vectors by which a load is past its row, where another thread may write."""
        if guard.can_overflow:
            return Linear(0)
        past = self.floor_divide(guard.index - guard.limit + guard.lanes, guard.lanes)
        return self.maximum(past, Linear(0)) * VECTOR_BYTES

    def masked(self, predicate: Value, vector: Value) -> Value:
        if self.masks.get(vector) is not predicate:
            vector = self.apply("V6_vandvqv", predicate, vector)
            self.masks[vector] = predicate
        return vector

    def contained(self, access: Access, guard: Guard | None) -> Linear:
        """The nearest address at which the whole vector lies in the buffer."""
        assert access.address is not None
        end = (guard and guard.end) or Linear(access.buffer.size)
        last = (
            self.floor_divide(end - 1, VECTOR_BYTES) * VECTOR_BYTES if access.aligned else end - VECTOR_BYTES
        )
        return self.minimum(self.maximum(access.address, Linear(0)), self.maximum(last, Linear(0)))

    def store(self, op: Op) -> None:
        access = op.access
        assert access is not None and access.address is not None
        address = access.address
        value, *chosen = op.args
        if op.guard is not None:
            admitted = self.admitted(op.guard)
            chosen = [self.apply("V6_pred_and", admitted, chosen[0]) if chosen else admitted]
        if access.aligned or not chosen or (op.guard is None and op.value(1).file == "P"):
            if op.guard is not None:
                access = replace(access, address=self.contained(access, op.guard))
            self.touch(Op(Pseudo.STORE, (), (value, *chosen), op.location, access))
            return
        # No unaligned store takes a predicate, so this is two aligned ones.
        shift = self.scalar("A2_and", address, Linear(VECTOR_BYTES - 1), low=0, high=VECTOR_BYTES - 1)
        rotated = self.apply("V6_vror", value, -shift)
        mask, zero = self.apply("V6_vandqrt", chosen[0], Linear(-1)), self.splat(0)
        for offset, halves in ((0, (mask, zero)), (VECTOR_BYTES, (zero, mask))):
            part = replace(access, address=address - shift + offset, aligned=True)
            bytes_chosen = self.apply("V6_vandvrt", self.apply("V6_vlalignb", *halves, shift), Linear(-1))
            part = replace(part, address=self.contained(part, op.guard))
            self.touch(Op(Pseudo.STORE, (), (rotated, bytes_chosen), op.location, part))

    def touch(self, op: Op) -> tuple[Value, ...]:
        """Write an unguarded load or store."""
        access = op.access
        assert access is not None and access.address is not None
        address = self.base(access.buffer) + access.address
        if access.size < VECTOR_BYTES and len(op.args) > access.is_store:
            # A conditional scalar access has few ways to form its address.
            address_with(op, address, 0)
            return self.add(op)
        loop = self.levels[-1].loop
        if self.streamed is not None and loop is not None and (stride := address.terms.get(loop.counter)):
            start = address.without(loop.counter)
            if all(self.depth_of(value) < self.depth for value in start.terms):
                results = self.add(op)
                if results is op.results:
                    self.streamed.append(Streamed(op, start, stride, loop.counter))
                return results
        # Nearby accesses share a base register.
        reach = offset_range(access.size)
        offset = address.constant % reach.stop // access.size * access.size
        address_with(op, address - offset, offset)
        return self.add(op)
