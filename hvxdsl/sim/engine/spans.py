"""Finds the scalar accesses along a path that one bounds check can cover, such as those of a stack frame.

If that check fails, the packet is left to its handlers, which check each access and report the bad one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from hvxdsl.sim.engine import state
from hvxdsl.sim.engine.direct.bounds import Span
from hvxdsl.sim.engine.direct.effects import ALWAYS
from hvxdsl.sim.engine.direct.steps import summarise
from hvxdsl.sim.engine.direct.terms import base_and_offset
from hvxdsl.sim.engine.graph import Node
from hvxdsl.sim.engine.plan import Step

# One check of a span costs about as much as two of single accesses.
_LEAST_ACCESSES = 3
# A span must stay small beside a buffer, or checking it whole would often fail.
_WIDEST_SPAN, _FARTHEST_OFFSET = 1024, 2048


class SharedChecks(NamedTuple):
    # The spans to check before a node, and the indices of its steps that then need no check of their own.
    spans: dict[Node, list[Span]]
    covered: dict[Node, list[int]]


@lru_cache(maxsize=1 << 14)
def _span(step: Step) -> Span | None:
    accesses = summarise(step).effects.accesses
    if not accesses or any(a.address is not accesses[0].address or a.when is not ALWAYS for a in accesses):
        return None
    (base, offset), size = base_and_offset(accesses[0].address), max(access.size for access in accesses)
    if base.kind != "slot" or base.number >= state.PACKET_LOCAL:
        return None
    if offset % size or abs(offset) > _FARTHEST_OFFSET:
        return None
    return Span(base.number, offset, offset + size, size, any(access.value for access in accesses))


def _groups(path: Sequence[Node]) -> Iterator[tuple[Span, list[tuple[Node, int]]]]:
    """Accesses that are near one another, through one value of a register."""
    growing: dict[int, tuple[Span, list[tuple[Node, int]]]] = {}
    for node in path:
        assert node.plan is not None
        written: set[int] = set()
        for index, step in enumerate(node.plan.steps):
            part = _span(step) if step.handler.uses_memory and step.handler.recipe else None
            if part is not None and part.base_slot not in written:
                span, members = growing.get(part.base_slot, (part, []))
                span = span.joined(part)
                if span.end - span.start <= _WIDEST_SPAN:
                    members.append((node, index))
                    growing[span.base_slot] = span, members
            written.update([step.arguments[argument] for argument in step.handler.writes])
        for slot in sorted(written & growing.keys()):
            yield growing.pop(slot)
    yield from growing.values()


def shared_checks(path: Sequence[Node]) -> SharedChecks:
    """Each node of the path must be reachable only from the one before."""
    shared = SharedChecks(defaultdict(list), defaultdict(list))
    for span, members in _groups(path):
        if len(members) >= _LEAST_ACCESSES:
            shared.spans[members[0][0]].append(span)
            for node, index in members:
                shared.covered[node].append(index)
    return shared
