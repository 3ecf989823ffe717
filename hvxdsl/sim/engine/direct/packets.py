"""Joins a packet's steps, and brings its branches to its end."""

from __future__ import annotations

from typing import NamedTuple

from hvxdsl.sim.engine import actions, state
from hvxdsl.sim.engine.direct import statements, steps, terms, x86
from hvxdsl.sim.engine.direct.bounds import Span
from hvxdsl.sim.engine.direct.effects import ALWAYS, Branch, IndirectError, Put
from hvxdsl.sim.engine.direct.registers import in_state
from hvxdsl.sim.engine.direct.selection import flag_condition
from hvxdsl.sim.engine.direct.statements import Checks, StepCode
from hvxdsl.sim.engine.direct.steps import Summary
from hvxdsl.sim.engine.direct.terms import Term
from hvxdsl.sim.engine.emitter import Action, Binding
from hvxdsl.sim.engine.plan import Plan, Step
from hvxdsl.sim.semantics import Control

_STATUS = state.slot("C", Control.USR)
_LOOPS: dict[Action, tuple[Control, Control]] = {
    actions.end_loop0: (Control.SA0, Control.LC0),
    actions.end_loop1: (Control.SA1, Control.LC1),
}
_NOTHING_WARMS_UP = x86.test_constant(in_state(_STATUS), 3 << actions.LPCFG_SHIFT) + x86.jump_if(
    x86.NOT_EQUAL
)


class Way(NamedTuple):
    """One way out of a packet. The first whose test holds is taken."""

    number: int
    # Code that sets the flags, and the condition code. None for the last way, which needs no test.
    test: tuple[bytes, int] | None
    # To run once the way is chosen. If the target is not known, this leaves it in eax.
    code: bytes
    target: int | None


class Part(NamedTuple):
    step: Step
    extra: tuple[Put, ...]
    span: Span | None
    code: StepCode


class PacketCode(NamedTuple):
    # None if the packet runs by its handlers.
    parts: tuple[Part, ...] | None
    ways: tuple[Way, ...]
    writes: frozenset[int] = frozenset()
    # Ends with the opcode of a jump, which is taken if the packet needs its handlers this time.
    condition: bytes = b""


def _way(number: int, target: Term, when: Term, code: bytes = b"") -> Way:
    test = None if when is ALWAYS else statements.test(when)
    if target.kind == "constant":
        return Way(number, test, code, target.number)
    return Way(number, test, code + statements.evaluation(target), None)


def _all_ways(ways: list[Way], plan: Plan) -> tuple[Way, ...]:
    ways.append(Way(0, None, b"", plan.address + plan.size))
    return tuple(ways[: [way.test for way in ways].index(None) + 1])


def _loop_way(step: Step) -> Way:
    """What `actions.end_loop0` and `end_loop1` do, unless USR counts down to a p3."""
    start, count = (state.slot("C", register) for register in _LOOPS[step.handler.action])
    again = terms.compare("ugt", 32, terms.slot(count), terms.constant(1))
    number = step.arguments[step.handler.bindings.index(Binding("branch"))]
    return _way(number, terms.slot(start), again, x86.operate_constant("sub", in_state(count), 1))


def _fresh_condition(when: Term, summaries: list[Summary]) -> Term:
    """For a test of a `.new` predicate, the comparison that made it, which the host resolves sooner."""
    later: frozenset[int] = frozenset()
    for summary in reversed(summaries):
        later |= summary.writes
        for put in summary.effects.puts.values():
            if when.reads == {put.place.number} and put.size == 1:
                truth, is_set = flag_condition(put.value), terms.truncate(terms.slot(put.place.number, 1), 1)
                if truth is None or truth.reads & (later | {terms.MEMORY}):
                    return when
                return (
                    truth
                    if when is is_set
                    else terms.negation(truth)
                    if when is terms.negation(is_set)
                    else when
                )
    return when


def _at_the_end(branch: Branch, index: int, summaries: list[Summary], extra: list[Put]) -> Way:
    """What the rest of the packet would change is put aside by the branch's own step."""
    changed = frozenset([terms.MEMORY]).union(*(summary.writes for summary in summaries[index:]))
    number, when = branch.number.number, branch.when
    if not when.reads & changed:
        fresh = _fresh_condition(when, summaries[:index])
        when = when if fresh.reads & changed else fresh

    def kept(term: Term, slot: int) -> Term:
        if not term.reads & changed:
            return term
        extra.append(Put(terms.constant(slot), 4, term))
        return terms.slot(slot)

    room = state.BRANCHES + 8 * number
    return _way(number, kept(branch.target, room), kept(when, room + 4))


def _translate(plan: Plan, checks: Checks) -> PacketCode:
    loops = [step for step in plan.steps if step.handler.action in _LOOPS]
    plain = plan.steps[: len(plan.steps) - len(loops)]
    summaries = [steps.summarise(step) for step in plain]
    parts, ways = [], []
    writes: frozenset[int] = frozenset()
    for index, (step, summary) in enumerate(zip(plain, summaries, strict=True)):
        extra: list[Put] = []
        ways += [_at_the_end(branch, index, summaries, extra) for branch in summary.effects.branches]
        span = None if summary.span is None or summary.span.base_slot in writes else summary.span
        parts.append(Part(step, tuple(extra), span, steps.step_code(step, tuple(extra), checks, False)))
        writes |= summary.writes
    ends_inner_loop = bool(loops) and loops[0].handler.action is actions.end_loop0
    if ends_inner_loop and (ways or any(_replaces_status(step) for step in plain)):
        raise IndirectError
    ways += map(_loop_way, loops)
    return PacketCode(tuple(parts), _all_ways(ways, plan), writes, _NOTHING_WARMS_UP * ends_inner_loop)


def _replaces_status(step: Step) -> bool:
    bindings = zip(step.handler.bindings, step.arguments, strict=True)
    return any(binding.role == "write" and slot == _STATUS for binding, slot in bindings)


def _by_handlers(plan: Plan) -> PacketCode:
    taken, target = terms.slot(state.TAKEN), terms.slot(state.TARGET)
    numbers = range(1, 1 + sum(step.handler.branches for step in plan.steps))
    ways = [_way(n, target, terms.compare("eq", 32, taken, terms.constant(n))) for n in numbers]
    return PacketCode(None, _all_ways(ways, plan))


def packet_code(plan: Plan, checks: Checks) -> PacketCode:
    try:
        return _translate(plan, checks)
    except IndirectError:
        return _by_handlers(plan)
