"""Steps as terms and as host code, each worked out once for all the packets that hold it."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from hvxdsl.sim.engine.direct import terms
from hvxdsl.sim.engine.direct.effects import ALWAYS, Effects, IndirectError, Put
from hvxdsl.sim.engine.direct.statements import Checks, StepCode, translate
from hvxdsl.sim.engine.plan import Step


class Summary(NamedTuple):
    """What a packet needs to know of its step before it asks for the code."""

    effects: Effects
    # What it reads other than to decide a branch.
    reads: frozenset[int]
    writes: frozenset[int]


@lru_cache(maxsize=1 << 14)
def summarise(step: Step) -> Summary:
    if step.handler.recipe is None:
        raise IndirectError
    effects = step.handler.recipe.follow(map(terms.constant, step.arguments))
    writes = [place.number for place in effects.puts]
    writes += [terms.MEMORY for access in effects.accesses if access.value]
    inputs = [put.value for put in effects.puts.values()] + [branch.target for branch in effects.branches]
    for access in effects.accesses:
        inputs += access.address, access.when, access.value or ALWAYS
    reads = frozenset().union(*[term.reads for term in inputs])
    return Summary(effects, reads, frozenset(writes))


def step_code(step: Step, puts: tuple[Put, ...], checks: Checks, is_checked: bool) -> StepCode:
    effects = summarise(step).effects
    return _code(tuple(effects.accesses), tuple(effects.requirements), puts, checks, is_checked)


# Steps that differ only in where they jump share their code.
_code = lru_cache(maxsize=1 << 14)(translate)
