"""If-conversion: small branches become predicated accesses and selections, so that their loop pipelines."""

from __future__ import annotations

from hvxdsl.compiler.ir.linear import Linear, Value
from hvxdsl.compiler.ir.nodes import VECTOR_BYTES, Kind, Loop, Node, Op, Pseudo, defined_in, loops, operations
from hvxdsl.compiler.ir.writer import Rewriter

_FEWEST_TRIPS = 4
# A loop that branches idles for about as long as this many operations take, and for its own latencies too.
_FREE_OPERATIONS = 16


def predicate_branches(nodes: list[Node]) -> None:
    """Change the nodes in place."""
    for loop in loops(nodes):
        if loop.kind is Kind.LOOP and loop.counter.high + 1 >= _FEWEST_TRIPS and _is_worth_it(loop):
            local = {value for branch in loops(loop.body) for value in defined_in(branch)}
            if all(_can_convert(branch, local) for branch in loops(loop.body)):
                converter = _Converter(local)
                loop.body = converter.run(loop.body)
                for each in loop.carried:
                    each.next = converter.operand(each.next)


def _is_worth_it(loop: Loop) -> bool:
    inner = loops(loop.body)
    if not inner or loop.early_exit or any(each.kind is not Kind.BRANCH for each in inner):
        return False
    always = sum(isinstance(node, Op) and bool(node.uses()) for node in loop.body)
    sometimes = sum(bool(op.uses()) for op in operations(loop.body)) - always
    return sometimes <= _FREE_OPERATIONS + always // 2


def _can_run_anyway(op: Op, local: set[Value]) -> bool:
    """`local` has the values made in branches. Where those do not run, they may hold anything."""
    access = op.access
    if op.has_effect or access is None:
        return not op.has_effect
    if op.code is not Pseudo.LOAD or access.buffer.writable or not local.isdisjoint(op.uses()):
        return False
    return op.guard is not None or access.is_in_bounds


def _can_predicate(op: Op) -> bool:
    if op.access is None or op.guard is not None:
        return False
    if op.code is Pseudo.LOAD:
        return op.access.aligned or op.access.size < VECTOR_BYTES
    return op.code is Pseudo.STORE and len(op.args) == 1


def _can_convert(branch: Loop, local: set[Value]) -> bool:
    # Selecting a qfloat would drop its hidden bits.
    can_select = all(
        each.param.file in "RV" and not each.param.qfloat and each.init for each in branch.carried
    )
    return can_select and all(
        _can_run_anyway(op, local) or _can_predicate(op) for op in operations(branch.body)
    )


class _Converter(Rewriter):
    def __init__(self, local: set[Value]) -> None:
        super().__init__()
        self.local = local
        self.condition: Value | None = None

    def visit_op(self, op: Op) -> None:
        new = self.copy(op)
        if self.condition is not None and not _can_run_anyway(op, self.local):
            new.args += (self.condition,)
        self.bind(op.results, self.add(new))

    def visit_loop(self, loop: Loop) -> None:
        assert loop.condition is not None
        outer, holds, before = self.condition, self.register(loop.condition), self.initial_values(loop)
        self.condition = holds if outer is None else self.apply("C2_and", outer, holds)
        after = self.iteration(loop, Linear(0), before)
        self.condition = outer
        for each, taken, skipped in zip(loop.carried, after, before, strict=True):
            assert taken is not None and skipped is not None
            if each.param.file == "R":
                self.mapping[each.result] = self.scalar("C2_mux", holds, Linear.of(taken), Linear.of(skipped))
            else:
                word = self.scalar("C2_mux", holds, Linear(-1), Linear(0))
                lanes = self.apply("V6_vandvrt", self.splat(-1), word)
                self.mapping[each.result] = self.apply("V6_vmux", lanes, taken, skipped)
