"""Splitting loops so that the iterations in the middle need no masks, and folding what is then known."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from hvxdsl.compiler.ir.linear import Linear, Value
from hvxdsl.compiler.ir.nodes import Guard, Kind, Loop, Node, Op, Pseudo, defined_in, operations
from hvxdsl.compiler.ir.writer import Rewriter
from hvxdsl.compiler.passes.cleanup import unchanged_variables
from hvxdsl.compiler.passes.nests import worth_unrolling

_MOST_UNROLLED_TRIPS, _MOST_UNROLLED_OPERATIONS = 8, 80


def peel_loops(nodes: list[Node], *, split: bool) -> list[Node]:
    return _Peeler(unchanged_variables(nodes), split).run(nodes)


class _Peeler(Rewriter):
    def __init__(self, same: dict[Value, Value | Linear], split: bool) -> None:
        super().__init__()
        self.split = split
        self.truth: dict[Value, bool] = {}  # Predicates that are the same in every lane and iteration.
        self.facts: list[Linear] = []  # None of these is negative here.
        self.same = same
        self.flattened: set[Loop] = set()

    def original(self, old: Value | Linear) -> Value | Linear:
        while True:
            new = self.same.get(old, old) if isinstance(old, Value) else old.substitute(self.same)
            if new is old:
                return old
            old = new

    def operand(self, old: Value | Linear) -> Value | Linear:
        return super().operand(self.original(old))

    def is_proven(self, slack: Linear) -> bool:
        return slack.bounds[0] >= 0 or any((slack - fact).bounds[0] >= 0 for fact in self.facts)

    def verdict(self, guard: Guard) -> bool | None:
        """True if the guard admits every lane, False if none."""
        if guard.has_true_slacks and all(map(self.is_proven, guard.slacks)):
            return True
        is_past = not guard.can_overflow and (guard.limit - guard.index).bounds[1] <= 0
        if is_past or guard.index.bounds[1] <= -guard.lanes:
            return False
        return None

    def visit_op(self, op: Op) -> None:
        new = self.copy(op)
        folded = self.fold(new)
        self.bind(op.results, self.add(new) if folded is None else folded)

    def fold(self, op: Op) -> tuple[Value | Linear, ...] | None:
        """Simpler values for the results, if there are any."""
        if op.guard is not None and (verdict := self.verdict(op.guard)) is not None:
            if op.code is Pseudo.VALID:
                self.truth[op.results[0]] = verdict
            elif verdict:
                op.guard = None
            else:
                return (self.splat(0),) if op.results else ()
        truths = [self.truth.get(each) if isinstance(each, Value) else None for each in op.args]
        scalars = [each for each in op.args if isinstance(each, Linear)]
        match op.name, truths:
            case (("V6_vmux" | "C2_mux"), [bool(holds), *_]):
                chosen = op.args[1 if holds else 2]
                assert isinstance(chosen, Value | Linear)
                return (chosen,)
            case (("V6_pred_not" | "C2_not"), [bool(holds)]):
                self.truth[op.results[0]] = not holds
            case (("V6_pred_and" | "C2_and" | "V6_pred_or" | "C2_or"), _) if truths != [None, None]:
                known = 0 if truths[0] is not None else 1
                decides = truths[known] == op.name.endswith("_or")
                return (op.value(known if decides else 1 - known),)
            case "STORE", [_, True]:
                op.args = op.args[:1]
            case "A2_min", _:
                return (self.minimum(*scalars),)
            case "A2_max", _:
                return (self.maximum(*scalars),)
            case (("C2_cmpgt" | "C2_cmpeq"), _):
                (a_low, a_high), (b_low, b_high) = (each.bounds for each in scalars)
                if op.name == "C2_cmpgt" and (a_low > b_high or a_high <= b_low):
                    self.truth[op.results[0]] = a_low > b_high
                elif op.name == "C2_cmpeq" and (a_low > b_high or a_high < b_low or scalars[0] == scalars[1]):
                    self.truth[op.results[0]] = scalars[0] == scalars[1]
        return None

    def visit_loop(self, loop: Loop) -> None:
        state = self.initial_values(loop)
        trips = self.linear(loop.trips)
        if loop.early_exit is not None:
            state = self.repeat(loop, self.shell(loop), state)
        elif loop.kind is Kind.LOOP:
            self.flattened.update(worth_unrolling(loop) if self.split else ())
            begin, end, facts = self.unmasked_run(loop, trips)
            for first, last, known in ((Linear(0), begin, None), (begin, end, facts), (end, trips, None)):
                state = self.segment(loop, state, first, last, known)
        elif (holds := self.truth.get(self.register(loop.condition)) if loop.condition else None) is None:
            state = self.repeat(loop, self.shell(loop), state)
        elif holds:
            state = self.iteration(loop, Linear(0), state)
        self.bind((each.result for each in loop.carried), state)

    def segment(
        self,
        loop: Loop,
        state: list[Value | Linear | None],
        first: Linear,
        last: Linear,
        facts: list[Linear] | None,
    ) -> list[Value | Linear | None]:
        """Write iterations `first` up to `last`. Only the middle segment has facts."""
        trips = last - first
        if trips.bounds[1] <= 0:
            return state
        if trips.known is not None and self.is_worth_unrolling(loop, trips.known, is_masked=facts is None):
            for index in range(trips.known):
                with self.assuming(loop, first + index, facts):
                    state = self.iteration(loop, first + index, state)
            return state
        shell = self.shell(loop, trips)
        shell.counter.high = max(min(shell.counter.high, loop.counter.high - first.bounds[0]), 0)
        shell.cold = facts is None and trips.known is None
        with self.assuming(loop, Linear.of(shell.counter) + first, facts):
            return self.repeat(loop, shell, state, first)

    @contextmanager
    def assuming(self, loop: Loop, counter: Linear, facts: list[Linear] | None) -> Iterator[None]:
        outer = self.facts
        self.facts = outer + [fact.substitute({loop.counter: counter}) for fact in facts or ()]
        yield
        self.facts = outer

    def is_worth_unrolling(self, loop: Loop, trips: int, is_masked: bool) -> bool:
        """Without a short loop, its masks are constants, and the loop around it can be pipelined."""
        if loop.shared or trips == 1:
            return not loop.shared
        if loop in self.flattened:
            return True
        if not (self.split and loop.peel and loop.is_innermost):
            return False
        return trips <= _MOST_UNROLLED_TRIPS and trips * len(loop.body) <= _MOST_UNROLLED_OPERATIONS * (
            1 + is_masked
        )

    def unmasked_run(self, loop: Loop, trips: Linear) -> tuple[Linear, Linear, list[Linear]]:
        """The run of iterations in which the guards that depend on the counter admit every lane."""
        begin, end = Linear(0), trips
        facts: list[Linear] = []
        if not (self.split and loop.peel) or trips.bounds[1] <= 1:
            return begin, end, facts
        most = trips.bounds[1]
        for rest, step in self.conditions(loop):
            # The iterations to skip at the start (step > 0), or to keep (step < 0), in the worst case.
            worst = rest.bounds[0]
            edge = -(worst // step) if step > 0 else worst // -step + 1
            admitted = most - edge if step > 0 else edge
            if admitted >= most:
                continue
            if 2 * admitted >= most or (admitted > 0 and rest.known is not None):
                limit = Linear(edge)
            elif rest.known is None and (step < 0 or -(rest.bounds[1] // step) < most):
                if step < 0 and rest.bounds[1] < 0:
                    continue
                limit = self.floor_divide(rest, abs(step))
                limit = -limit if step > 0 else limit + 1
            else:
                continue
            if step > 0:
                begin = self.maximum(begin, limit)
            else:
                end = self.minimum(end, self.maximum(limit, Linear(0)))
            facts.append(rest + Linear(0, {loop.counter: step}))
        return self.minimum(begin, end), end, facts

    def conditions(self, loop: Loop) -> list[tuple[Linear, int]]:
        """Each (rest, step) for which `rest + step * counter >= 0` proves guards, in inner loops too."""
        inner = defined_in(loop) - {loop.counter}
        tightest: dict[tuple[Linear, int], int] = {}
        for op in operations(loop.body):
            for slack in map(self.linear, op.guard.slacks if op.guard and op.guard.has_true_slacks else ()):
                step = slack.terms.get(loop.counter, 0)
                if not step or self.is_proven(slack):
                    continue
                varying = Linear(0, {value: each for value, each in slack.terms.items() if value in inner})
                rest = (slack - varying).without(loop.counter)
                if varying.terms and (rest.terms or (rest + varying).bounds != (rest + varying).extremes):
                    continue
                constant = rest.constant + varying.extremes[0]
                if not rest.terms and constant + max(step * loop.counter.high, 0) < 0:
                    continue
                key = (rest - rest.constant, step)
                tightest[key] = min(tightest.get(key, constant), constant)
        return [(terms + constant, step) for (terms, step), constant in tightest.items()]
