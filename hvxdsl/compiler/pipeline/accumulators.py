"""Splitting a chain of additions that is carried round a loop, when its latency would set the pace."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from dataclasses import dataclass

from hvxdsl.compiler.ir.linear import Value
from hvxdsl.compiler.ir.nodes import ANYTHING, Carried, Loop, Op, form_named, layout, operations
from hvxdsl.compiler.ir.writer import Writer
from hvxdsl.compiler.packets.dependences import flow_latency

_MOST_WAYS = 4
_EXTREME = re.compile(r"V6_v(max|min)(u?[bhw]|_sf|_hf)")
_SUM = re.compile(r"V6_v(add|sub)([bhw]|_qf32|_qf16)(_mix)?")
_WRAPPING_ACCUMULATE = re.compile(r"Vx\.u?([hw]) \+= v\w*mp\w+\([^)]*\)")


@dataclass(frozen=True)
class Chain:
    carried: Carried
    links: list[tuple[Op, int]]  # Each operation, and the position of the running value among its arguments.
    merge: str  # The instruction that joins two partial results.

    def ways(self, interval: float, copies: int = 1) -> int | None:
        """The partial results that hide its latency in a body of this many copies, or None if none do."""
        op, position = self.links[0]
        latency = flow_latency(op, op.results[0], op, position, 2)
        length = len(self.links) * copies
        enough = (
            ways for ways in range(1, min(length, _MOST_WAYS) + 1) if latency * -(-length // ways) <= interval
        )
        return next(enough, None)


def _merge_name(op: Op, position: int) -> str | None:
    if _EXTREME.fullmatch(op.name):
        return op.name
    if match := _SUM.fullmatch(op.name):
        return f"V6_vadd{match[2]}" if position == 0 or (match[1] == "add" and not match[3]) else None
    match = _WRAPPING_ACCUMULATE.fullmatch(op.form.syntax)
    return f"V6_vadd{match[1]}" if match and layout(op.form).ties == ((position, 0),) else None


def find_chains(loop: Loop) -> list[Chain]:
    readers: dict[object, list[tuple[Op, int] | None]] = defaultdict(list)
    for op in operations(loop.body):
        for position, argument in enumerate(op.args):
            readers[argument].append((op, position))
    for each in loop.carried:
        readers[each.next].append(None)
    chains = []
    for each in loop.carried:
        value, links = each.param, []
        while len(readers[value]) == 1 and (link := readers[value][0]) and _merge_name(*link):
            links.append(link)
            value = link[0].results[0]
        merges = {_merge_name(*link) or "" for link in links}
        if value is each.next and len(readers[value]) == 1 and len(merges) == 1:
            chains.append(Chain(each, links, merges.pop()))
    return chains


def split_chains(writer: Writer, loop: Loop, bound: float) -> list[tuple[int, int, str]]:
    """Split in place, and return how to merge afterwards: (into, from, instruction), by carried index."""
    merges = []
    for chain in find_chains(loop):
        ways = chain.ways(math.ceil(bound)) or min(len(chain.links), _MOST_WAYS)
        parts = [chain.carried]
        for _ in range(ways - 1):
            param, init = chain.carried.param, chain.carried.init
            if not _EXTREME.fullmatch(chain.merge):
                (init,) = writer.add(
                    Op(form_named("V6_vxor"), (param.twin(),), (ANYTHING, ANYTHING), loop.location)
                )
            parts.append(Carried(init, param.twin(), param, param.twin()))
            merges.append((loop.carried.index(chain.carried), len(loop.carried), chain.merge))
            loop.carried.append(parts[-1])
        running: list[Value] = [part.param for part in parts]
        for index, (op, position) in enumerate(chain.links):
            op.args = (*op.args[:position], running[index % ways], *op.args[position + 1 :])
            running[index % ways] = parts[index % ways].next = op.results[0]
    return merges
