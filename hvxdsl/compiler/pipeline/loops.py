"""Software pipelining: replacing each hot innermost loop by its overlapped form."""

from __future__ import annotations

import math
from functools import partial

from hvxdsl.compiler.check import check_overlap
from hvxdsl.compiler.ir.linear import Linear, Value
from hvxdsl.compiler.ir.machine import MachineWriter
from hvxdsl.compiler.ir.nodes import Carried, Kind, Loop, Node, Op, free_values, operations
from hvxdsl.compiler.ir.registers import Limits
from hvxdsl.compiler.notes import Outcome
from hvxdsl.compiler.packets.dependences import loop_edges
from hvxdsl.compiler.packets.fusion import fuse
from hvxdsl.compiler.packets.resources import forms_of, resource_bound
from hvxdsl.compiler.passes.prefetch import fetch_ahead
from hvxdsl.compiler.pipeline.accumulators import find_chains, split_chains
from hvxdsl.compiler.pipeline.backoff import Savings, choose_plan
from hvxdsl.compiler.pipeline.expansion import Expansion
from hvxdsl.compiler.pipeline.legalise import legalise
from hvxdsl.compiler.pipeline.problem import Schedule
from hvxdsl.compiler.pipeline.rematerialise import rematerialise
from hvxdsl.compiler.registers.frame import Frame

State = list[Value | Linear | None]

# A longer body fills its packets by itself, and the search would take seconds.
_LONGEST_BODY = 1200
# With few trips of a long body, overlap saves little beside the code that it adds.
_OPERATIONS_A_TRIP = 100
_LONGEST_UNROLLED_BODY = 200
# Rounding the bound up to whole packets may waste this much before the body is unrolled.
_ROUNDING_WASTE = 1.04
_MOST_COPIES, _SLOTS = 4, 4
# The invariant vectors that usually leave enough registers, and what reloading the others may cost.
_MOST_RESIDENTS, _RELOADING_WASTE, _LONGEST_SHARING_BODY = 20, 1.08, 500


def pipeline_loops(
    nodes: list[Node], limits: Limits, frame: Frame, arch: int, *, enabled: bool
) -> tuple[list[Node], list[str], dict[object, Outcome]]:
    """A copy of the nodes, which later passes may change in place, notes, and each loop's outcome."""
    pipeliner = _Pipeliner(limits, frame, arch, enabled)
    return pipeliner.run(nodes), pipeliner.notes, pipeliner.outcomes


class _Pipeliner(MachineWriter):
    def __init__(self, limits: Limits, frame: Frame, arch: int, enabled: bool) -> None:
        super().__init__()
        self.limits, self.frame, self.arch, self.enabled = limits, frame, arch, enabled
        self.notes: list[str] = []
        self.outcomes: dict[object, Outcome] = {}
        self.leads: dict[object, int] = {}  # The iterations that each prologue starts.
        self.is_in_strips = False

    def visit_loop(self, loop: Loop) -> None:
        start, is_inner = len(self.nodes), self.is_in_strips
        self.is_in_strips |= loop.feed is not None and loop.feed.moves
        self.write_loop(loop)
        self.is_in_strips = is_inner
        if loop.feed is not None and self.nodes[start:]:
            feed, lead = loop.feed.rewritten(self.linear), self.leads.pop(loop.origin, 0)
            self.nodes[start:] = fetch_ahead(self.nodes[start:], loop.origin, feed, lead, is_inner=is_inner)

    def write_loop(self, loop: Loop) -> None:
        longest = min(_LONGEST_BODY, _OPERATIONS_A_TRIP * loop.counter.high)
        if not (self.enabled and loop.is_innermost and not loop.cold and 0 < len(loop.body) <= longest):
            super().visit_loop(loop)
            return
        trips, state = self.linear(loop.trips), self.initial_values(loop)
        trial = self.detached(loop, trips, state, 1)
        legalise(MachineWriter(), trial)
        copies = self.copies_to_make(trial)
        if copies == 1:
            state = self.overlap(self.detached(loop, trips, state, 1))
        else:
            passes = self.floor_divide(trips, copies)
            state = self.overlap(self.detached(loop, passes, state, copies))
            state = self.remainder(loop, state, passes * copies, trips, copies - 1)
        self.bind((each.result for each in loop.carried), state)

    def detached(self, loop: Loop, trips: Linear, state: State, copies: int) -> Loop:
        """A copy of the loop that is not yet in the program."""
        shell = self.shell(loop, trips)
        shell.iterations *= copies
        self.repeat(loop, shell, state, copies=copies)
        self.nodes.pop()
        return shell

    def remainder(self, loop: Loop, state: State, done: Linear, trips: Linear, most: int) -> State:
        """Write the iterations from `done` on, of which there are at most `most`, without overlap."""
        left = trips - done
        if left.known is not None:
            for index in range(left.known):
                state = self.iteration(loop, done + index, state)
            return state
        if most == 0:
            return state
        shell = self.shell(loop, self.scalar("A2_tfr", left, low=0, high=most))
        shell.cold, shell.origin = True, (loop.origin, "remainder")
        return self.repeat(loop, shell, state, done)

    def bound(self, loop: Loop) -> float:
        ops = operations(loop.body)
        edges = loop_edges(loop)
        units = fuse(ops, edges, self.arch, unfused=(), escapes=lambda _: False, use_cur=False)
        return resource_bound(forms_of(item for unit in units.contents for item in unit), self.arch)[0]

    def copies_to_make(self, loop: Loop) -> int:
        """How far to unroll, so that the bound is nearly whole and accumulators can alternate."""
        bound, chains = self.bound(loop), find_chains(loop)
        options = []
        for copies in range(1, _MOST_COPIES + 1):
            if copies == 1 or (
                len(loop.body) * copies <= _LONGEST_UNROLLED_BODY and loop.counter.high >= 4 * copies
            ):
                interval = math.ceil(bound * copies)
                while any(chain.ways(interval, copies) is None for chain in chains):
                    interval += 1
                options.append((max(interval / copies, bound * _ROUNDING_WASTE), copies))
        invariants = sum(value.file == "V" for value in free_values(loop))
        has_room = len(loop.body) * _MOST_COPIES <= _LONGEST_SHARING_BODY and loop.counter.high >= 32
        if has_room and len(loop.body) + invariants - _MOST_RESIDENTS > _SLOTS * bound * _RELOADING_WASTE:
            # No slots are free for reloading the invariants, so several iterations share each load.
            return _MOST_COPIES if invariants > _MOST_RESIDENTS else min(options)[1]
        return min(options)[1]

    def overlap(self, loop: Loop) -> State:
        """Write a detached loop in its best form, and return its results."""
        count = len(loop.carried)
        merges = split_chains(self, loop, self.bound(loop)) if loop.counter.high >= 3 else []
        legalise(self, loop)
        choice = choose_plan(loop, self.limits.of(loop.origin), self.arch, partial(self.saving, loop))
        loop, plan = choice.planner.loop, choice.plan
        self.nodes += choice.setup
        self.frame.reserve_staging(len(choice.savings.invariants))
        if count_spilled := len(choice.savings.invariants):
            plural = "s" * (count_spilled > 1)
            self.notes.append(
                f"{loop.location}: short of registers, so this loop spills {count_spilled} invariant{plural}"
            )
        self.outcomes[loop.origin] = choice.outcome
        self.location = loop.location
        state: State = [each.init for each in loop.carried]
        if plan is None:
            state = self.repeat(loop, self.shell(loop), state)
        else:
            plan.apply(loop)
            check_overlap(loop, plan.schedule.interval)
            state = self.expand(loop, plan.schedule, state)
        self.location = loop.location
        for into, other, merge in merges:
            state[into] = self.apply(
                merge, *(each for each in (state[into], state[other]) if each is not None)
            )
        return state[:count]

    def saving(self, loop: Loop, savings: Savings) -> tuple[Loop, list[Node]] | None:
        copy = self.detached(loop, loop.trips, [each.init for each in loop.carried], 1)
        if savings.inputs and not rematerialise(copy):
            return None
        outside, self.nodes = self.nodes, []
        self.frame.stage(self, copy, savings.invariants, once=savings.once)
        legalise(self, copy)
        setup, self.nodes = self.nodes, outside
        return copy, setup

    def expand(self, loop: Loop, schedule: Schedule, state: State) -> State:
        ramp, unroll = schedule.stages - 1, schedule.unroll
        trips = loop.trips
        low, high = trips.bounds[0], min(trips.bounds[1], loop.counter.high + 1)
        if trips.known is not None and trips.known < ramp + 2 * unroll:
            return Expansion(self, loop, schedule, state).flat(trips.known)
        # Rounds that do not fill a pass of the kernel are written out for the likeliest count: the most.
        usual = trips.remainder(unroll)
        extra = (
            ((high if usual is None else usual) - ramp) % unroll if usual is not None or high < 1 << 20 else 0
        )
        fewest = ramp + unroll + extra
        # In the schedule's order, the plain loop needs no more registers than the kernel.
        loop.body.sort(key=lambda op: op.cycle if isinstance(op, Op) else 0)
        if high < fewest:
            return self.repeat(loop, self.shell(loop), state)

        self.leads[loop.origin] = ramp * loop.iterations

        def pipelined(state: State) -> tuple[State, Linear]:
            passes = self.floor_divide(trips - (ramp + extra), unroll)
            if passes.bounds[0] < 1:
                passes = self.scalar("A2_tfr", passes, low=1, high=(high - ramp - extra) // unroll)
            return Expansion(self, loop, schedule, state).looped(passes, extra), passes * unroll + (
                ramp + extra
            )

        if low >= fewest:
            state, done = pipelined(state)
            return self.remainder(loop, state, done, trips, 0 if usual is not None else unroll - 1)
        branch = Loop(Kind.BRANCH, Value("R", 0, 0), Linear(1), loop.location, origin=(loop.origin, "ramps"))
        branch.condition = self.apply("C2_cmpgt", trips, Linear(fewest - 1))
        inits = [*state, self.in_register(Linear(0))]
        params = [*(each.param.twin() for each in loop.carried), Value("R")]
        with self.inside(branch):
            state, done = pipelined([*params[:-1]])
            nexts = [*state, self.in_register(done)]
        for init, param, following in zip(inits, params, nexts, strict=True):
            assert following is not None
            branch.carried.append(Carried(init, param, following, param.twin()))
        *results, counted = (each.result for each in branch.carried)
        return self.remainder(loop, [*results], Linear.of(counted), trips, fewest - 1)
