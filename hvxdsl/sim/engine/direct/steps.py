"""Steps as terms and as host code, each worked out once for all the packets that hold it."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from hvxdsl.sim.engine import state
from hvxdsl.sim.engine.direct import terms
from hvxdsl.sim.engine.direct.bounds import Span
from hvxdsl.sim.engine.direct.effects import ALWAYS, Access, Effects, IndirectError, Put
from hvxdsl.sim.engine.direct.selection import base_and_offset
from hvxdsl.sim.engine.direct.statements import Checks, StepCode, translate
from hvxdsl.sim.engine.plan import Step

# A span must stay small beside a buffer, or checking it whole would often fail.
_FARTHEST_OFFSET = 2048


class Summary(NamedTuple):
    """What a packet needs to know of its step before it asks for the code."""

    effects: Effects
    writes: frozenset[int]
    # If a check of this span can stand for all of the step's own checks.
    span: Span | None


@lru_cache(maxsize=1 << 14)
def summarise(step: Step) -> Summary:
    if step.handler.recipe is None:
        raise IndirectError
    effects = step.handler.recipe.follow(map(terms.constant, step.arguments))
    writes = [place.number for place in effects.puts]
    writes += [terms.MEMORY for access in effects.accesses if access.value]
    return Summary(effects, frozenset(writes), _span(effects.accesses))


def _span(accesses: list[Access]) -> Span | None:
    if not accesses or any(a.address is not accesses[0].address or a.when is not ALWAYS for a in accesses):
        return None
    (base, offset), size = base_and_offset(accesses[0].address), max(access.size for access in accesses)
    if base.kind != "slot" or base.number >= state.PACKET_LOCAL:
        return None
    if offset % size or abs(offset) > _FARTHEST_OFFSET:
        return None
    return Span(base.number, offset, offset + size, size, any(access.value for access in accesses))


@lru_cache(maxsize=1 << 14)
def step_code(step: Step, extra: tuple[Put, ...], checks: Checks, is_checked: bool) -> StepCode:
    return translate(summarise(step).effects, extra, checks, is_checked)
