"""Joins a packet's steps, and brings its branches to its end."""

from __future__ import annotations

from typing import NamedTuple

from hvxdsl.sim.engine import actions, state
from hvxdsl.sim.engine.direct import statements, steps, terms, x86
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
    puts: tuple[Put, ...]
    code: StepCode


class PacketCode(NamedTuple):
    # None if the packet runs by its handlers.
    parts: tuple[Part, ...] | None
    ways: tuple[Way, ...]
    # Ends with the opcode of a jump, which is taken if the packet needs its handlers this time.
    condition: bytes = b""


def _way(number: int, target: Term, when: Term, code: bytes = b"") -> Way:
    test = None if when is ALWAYS else statements.test(when)
    if target.kind == "constant":
        return Way(number, test, code, target.number)
    return Way(number, test, code + statements.evaluation(target), None)


def _all_ways(ways: list[Way], plan: Plan, otherwise: bytes = b"") -> tuple[Way, ...]:
    ways.append(Way(0, None, otherwise, plan.address + plan.size))
    return tuple(ways[: [way.test for way in ways].index(None) + 1])


def _loop_way(step: Step) -> Way:
    """What `actions.end_loop0` and `end_loop1` do, unless USR counts down to a p3."""
    start, count = (state.slot("C", register) for register in _LOOPS[step.handler.action])
    again = terms.compare("ugt", 32, terms.slot(count), terms.constant(1))
    number = step.arguments[step.handler.bindings.index(Binding("branch"))]
    return _way(number, terms.slot(start), again, x86.operate_constant("sub", in_state(count), 1))


class _Predicate(NamedTuple):
    """One that the packet both sets by a comparison and branches on."""

    step: int
    put: Put
    comparison: Term
    branches_if_set: bool


def _is_set(put: Put) -> Term:
    return terms.truncate(terms.slot(put.place.number, 1), 1)


def _tested_predicate(when: Term, index: int, summaries: list[Summary]) -> _Predicate | None:
    for step, summary in enumerate(summaries[: index + 1]):
        for put in summary.effects.puts.values():
            comparison = flag_condition(put.value) if put.size == 1 else None
            if comparison is None or sum(put.place.number in other.writes for other in summaries) > 1:
                continue
            is_set = comparison if step == index else _is_set(put)
            if when in (is_set, terms.negation(is_set)):
                return _Predicate(step, put, comparison, when is is_set)
    return None


def _changed(summaries: list[Summary]) -> frozenset[int]:
    return frozenset([terms.MEMORY]).union(*(summary.writes for summary in summaries))


def _ways_of(
    branch: Branch, index: int, summaries: list[Summary], puts: list[list[Put]], is_alone: bool
) -> tuple[Way, bytes]:
    """The branch as a test at the packet's end, and code for when it is not taken. It adjusts `puts`."""
    number, changed = branch.number.number, _changed(summaries[index:])

    def kept(term: Term, slot: int) -> Term:
        if not term.reads & changed:
            return term
        puts[index].append(Put(terms.constant(slot), 4, term))
        return terms.slot(slot)

    target = kept(branch.target, state.BRANCHES + 8 * number)
    predicate = None if branch.when is ALWAYS else _tested_predicate(branch.when, index, summaries)
    if predicate is None:
        return _way(number, target, kept(branch.when, state.BRANCHES + 8 * number + 4)), b""
    step, put, comparison, branches_if_set = predicate
    # The host resolves a jump on the comparison sooner than one on the stored predicate.
    is_set = _is_set(put) if comparison.reads & _changed(summaries[step:]) else comparison
    when = is_set if branches_if_set else terms.negation(is_set)
    is_read = any(put.place.number in summary.reads for summary in summaries[step:])
    if is_read or not is_alone or is_set is not comparison:
        return _way(number, target, when), b""
    # Each way then knows the predicate's value.
    puts[step].remove(put)
    clearing, setting = (x86.store_constant(in_state(put.place.number), value, 1) for value in (0, 0xFF))
    taken, not_taken = (setting, clearing) if branches_if_set else (clearing, setting)
    return _way(number, target, when, taken), not_taken


def _translate(plan: Plan, checks: Checks) -> PacketCode:
    loops = [step for step in plan.steps if step.handler.action in _LOOPS]
    plain = plan.steps[: len(plan.steps) - len(loops)]
    summaries = [steps.summarise(step) for step in plain]
    puts = [list(summary.effects.puts.values()) for summary in summaries]
    branches = [(b, index) for index, summary in enumerate(summaries) for b in summary.effects.branches]
    ends_inner_loop = bool(loops) and loops[0].handler.action is actions.end_loop0
    if ends_inner_loop and (branches or any(_replaces_status(step) for step in plain)):
        raise IndirectError
    ways, otherwise = [], b""
    for branch, index in branches:
        way, otherwise = _ways_of(branch, index, summaries, puts, len(branches) == 1 and not loops)
        ways.append(way)
    ways += map(_loop_way, loops)
    parts = [
        Part(step, its_puts, steps.step_code(step, its_puts, checks, False))
        for step, its_puts in zip(plain, map(tuple, puts), strict=True)
    ]
    condition = _NOTHING_WARMS_UP * ends_inner_loop
    return PacketCode(tuple(parts), _all_ways(ways, plan, otherwise), condition)


def _replaces_status(step: Step) -> bool:
    return any(step.arguments[index] == _STATUS for index in step.handler.writes)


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
