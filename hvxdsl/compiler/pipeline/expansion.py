"""Writing out a modulo schedule as a prologue, an unrolled kernel and an epilogue, all in SSA."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from hvxdsl.compiler.ir.linear import Linear, Value
from hvxdsl.compiler.ir.nodes import Carried, Loop, Op, defined_in, operations
from hvxdsl.compiler.ir.writer import Writer
from hvxdsl.compiler.packets.dependences import carried_sources
from hvxdsl.compiler.pipeline.problem import Schedule

# A result of the body, and the iteration that makes it. Negative iterations are the initial values.
Instance = tuple[Value, int]


class Expansion:
    """Iterations are numbered as if the kernel ran once. A round is `interval` packets."""

    def __init__(
        self, writer: Writer, loop: Loop, schedule: Schedule, state: Sequence[Value | Linear | None]
    ) -> None:
        self.writer, self.loop, self.schedule = writer, loop, schedule
        interval = schedule.interval
        # Within a packet older iterations come first, so that a reader precedes what overwrites its operand.
        self.ops = sorted(
            operations(loop.body), key=lambda op: (op.cycle % interval, -(op.cycle // interval))
        )
        self.sources = carried_sources(loop)
        self.varying = defined_in(loop)
        self.made: dict[Instance, Value] = {}
        self.unknown: dict[Instance, Value] = {}
        self.missing: Callable[[Instance], Value] = self.made.__getitem__
        for each, init in zip(loop.carried, state, strict=True):
            assert isinstance(init, Value)
            value, distance = self.sources[each.param]
            self.made[value, -distance] = init

    def lookup(self, value: Value, iteration: int) -> Value:
        if value not in self.sources:
            return value
        maker, distance = self.sources[value]
        instance = (maker, iteration - distance)
        return self.made.get(instance) or self.missing(instance)

    def rounds(self, rounds: range, iterations: int | None, skipped: Linear) -> None:
        """Write some rounds. `skipped` is added to an iteration's number to give the loop's counter."""
        interval = self.schedule.interval
        for number in rounds:
            for op in self.ops:
                iteration = number - op.cycle // interval
                if iteration >= 0 and (iterations is None or iteration < iterations):
                    new = self.instance(op, iteration, skipped)
                    new.cycle, new.fused = number * interval + op.cycle % interval, op.fused
                    self.writer.add(new)

    def instance(self, op: Op, iteration: int, skipped: Linear) -> Op:
        args = tuple(self.lookup(each, iteration) if isinstance(each, Value) else each for each in op.args)
        results = tuple(each.twin() for each in op.results)
        self.made.update(((old, iteration), new) for old, new in zip(op.results, results, strict=True))
        access = op.access
        if access is not None and access.address is not None:
            # The accesses of one iteration agree on what they do not know.
            unknown = {
                value: self.unknown.setdefault((value, iteration), value.twin())
                for value in access.address.terms
                if value in self.varying
            }
            address = access.address.substitute({**unknown, self.loop.counter: skipped + iteration})
            access = replace(access, address=address)
        return Op(op.code, results, args, op.location, access)

    def results(self, iterations: int) -> list[Value | Linear | None]:
        return [self.lookup(each.param, iterations) for each in self.loop.carried]

    def flat(self, trips: int) -> list[Value | Linear | None]:
        """Write a known number of iterations with no loop."""
        self.rounds(range(trips + self.schedule.stages - 1), trips, Linear(0))
        return self.results(trips)

    def looped(self, passes: Linear, extra: int) -> list[Value | Linear | None]:
        """Write stages - 1 + passes * unroll + extra iterations. `passes` is at least 1."""
        ramp, unroll = self.schedule.stages - 1, self.schedule.unroll
        self.rounds(range(ramp), None, Linear(0))
        counter = Value("R", 0, passes.bounds[1] - 1)
        kernel = replace(self.loop, counter=counter, trips=passes, body=[], carried=[], scheduled=True)
        kernel.iterations *= unroll
        before = self.made
        carried: dict[Instance, Carried] = {}

        def carry(instance: Instance) -> Carried:
            if instance not in carried:
                param = instance[0].twin()
                carried[instance] = Carried(before.get(instance), param, param, param.twin())
                kernel.carried.append(carried[instance])
            return carried[instance]

        within: dict[Instance, Value] = {}
        self.made = within
        self.missing = lambda instance: carry(instance).param
        with self.writer.inside(kernel):
            self.rounds(range(ramp, ramp + unroll), None, Linear.of(counter) * unroll)
        self.made = {}
        self.missing = lambda instance: carry((instance[0], instance[1] - unroll)).result
        total = ramp + unroll + extra
        self.rounds(range(ramp + unroll, total + ramp), total, (passes - 1) * unroll)
        results = self.results(total)
        done = 0
        while done < len(carried):
            pending = list(carried.items())[done:]
            done = len(carried)
            for (value, iteration), each in pending:
                following = (value, iteration + unroll)
                each.next = within.get(following) or carry(following).param
        return results
