"""Placing scratch in one arena, where buffers that are never live together share bytes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count

from hvxdsl.compiler.ir.copies import copying_after
from hvxdsl.compiler.ir.nodes import Buffer, Kind, Node, Op, Pseudo, buffers_of, operations


@dataclass
class _Life:
    """From the first position at which the buffer matters, to the last."""

    first: int
    last: int
    statement: int  # The outermost node that holds the first.


def plan_arena(nodes: list[Node], sizes: Mapping[Buffer, int]) -> tuple[dict[Buffer, int], int]:
    """The offset of each buffer that is used, and the arena's size. It adds the fences that sharing needs."""
    lives = _lives(nodes, sizes)
    offsets: dict[Buffer, int] = {}
    for buffer in sorted(lives, key=lambda each: -sizes[each]):
        life, offset = lives[buffer], 0
        rivals = (
            each for each in offsets if lives[each].first <= life.last and life.first <= lives[each].last
        )
        for rival in sorted(rivals, key=offsets.__getitem__):
            if offsets[rival] < offset + sizes[buffer]:
                offset = max(offset, offsets[rival] + sizes[rival])
        offsets[buffer] = offset
    # The schedulers take distinct buffers not to overlap, so where no call parts two that do, a fence must.
    touched = {op.access.buffer for op in operations(nodes) if op.access is not None}.intersection(offsets)
    heirs = {
        lives[later].statement
        for later in touched
        for earlier in touched
        if lives[earlier].last < lives[later].first
        and -sizes[earlier] < offsets[earlier] - offsets[later] < sizes[later]
    }
    for statement in sorted(heirs, reverse=True):
        nodes.insert(statement, Op(Pseudo.FENCE, (), (), nodes[statement].location))
    return offsets, max((offsets[each] + sizes[each] for each in offsets), default=0)


def _lives(nodes: list[Node], wanted: Mapping[Buffer, int]) -> dict[Buffer, _Life]:
    """A buffer that a loop uses lives for the whole loop, since any iteration may read what another wrote.

    A callee's own scratch lives only for its call, unless other threads may be at other calls meanwhile.
    One that is being copied lives until the wait.
    """
    lives: dict[Buffer, _Life] = {}
    clock = count()

    def visit(node: Node, statement: int, is_outermost: bool) -> list[Buffer]:
        first = next(clock)
        if isinstance(node, Op):
            used = stretched = [each for each in buffers_of(node) if each in wanted]
        else:
            used = [each for inner in node.body for each in visit(inner, statement, False)]
            is_parallel = node.kind is Kind.PARALLEL
            stretched = [each for each in used if (is_parallel if each.is_for_one_call else is_outermost)]
        last = next(clock)
        for buffer in stretched:
            life = lives.setdefault(buffer, _Life(first, last, statement))
            life.first, life.last = min(life.first, first), last
        return list(dict.fromkeys(used))

    copying: frozenset[Buffer] = frozenset()
    for statement, node in enumerate(nodes):
        visit(node, statement, True)
        copying = copying_after([node], copying).buffers
        for buffer in copying.intersection(lives):
            lives[buffer].last = next(clock)
    return lives
