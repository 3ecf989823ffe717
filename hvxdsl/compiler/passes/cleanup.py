"""Removing what nothing needs, and moving cheap values down to their first use."""

from __future__ import annotations

from collections import Counter

from hvxdsl.compiler.ir.linear import Linear, Value
from hvxdsl.compiler.ir.nodes import (
    VECTOR_BYTES,
    Loop,
    Node,
    Op,
    form_named,
    layout,
    loops,
    operations,
    uses_of,
    values_in,
    walk,
)
from hvxdsl.isa import Form


def remove_dead_code(nodes: list[Node]) -> None:
    needs: dict[Value | Loop, list[Value | Loop]] = {}
    makers: dict[Value, Op] = {}
    pending: list[Value | Loop] = []

    def survey(region: list[Node], around: list[Loop]) -> None:
        for node in region:
            if isinstance(node, Op):
                needed: list[Value | Loop] = [*node.uses(), *around]
                needs.update(dict.fromkeys(node.results, needed))
                makers.update(dict.fromkeys(node.results, node))
                if node.has_effect:
                    pending.extend(needed)
                continue
            needs[node] = [*values_in([node.trips, node.condition, node.again]), *around]
            needs[node] += node.feed.uses() if node.feed else ()
            for each in node.carried:
                needs[each.param] = [*values_in([each.init, each.next]), node]
                needs[each.result] = [each.param]
            survey(node.body, [node])

    survey(nodes, [])
    live: set[Value | Loop] = set()
    while pending:
        item = pending.pop()
        if item not in live:
            live.add(item)
            pending += needs.get(item, ())

    def is_live(node: Node) -> bool:
        return (
            node in live if isinstance(node, Loop) else node.has_effect or not live.isdisjoint(node.results)
        )

    nodes[:] = filter(is_live, nodes)
    for node in walk(nodes):
        if isinstance(node, Loop):
            node.body[:] = filter(is_live, node.body)
            node.carried[:] = [each for each in node.carried if each.param in live]
        elif node.access is not None and _is_stepping_load(node) and live.isdisjoint(node.results[:-1]):
            _keep_only_the_increment(node, node.access.size, makers)


def _is_stepping_load(op: Op) -> bool:
    return len(op.results) > 1 and bool(layout(op.form).ties)


def _keep_only_the_increment(load: Op, size: int, makers: dict[Value, Op]) -> None:
    pointer, step = load.args
    if isinstance(step, Value):
        step = makers[makers[step].value(0)].args[0]
    elif isinstance(step, int) and size == VECTOR_BYTES:
        step *= size
    load.code, load.fused, load.access = form_named("A2_addi"), None, None
    load.results, load.args = load.results[-1:], (pointer, step)


def unchanged_variables(nodes: list[Node]) -> dict[Value, Value | Linear]:
    """Drop the carried values that their loop never changes, and return what stands for them."""
    same: dict[Value, Value | Linear] = {}

    def original(operand: Value | Linear) -> Value | Linear:
        while True:
            if isinstance(operand, Linear) and operand.constant == 0 and [*operand.terms.values()] == [1]:
                (operand,) = operand.terms
            if not isinstance(operand, Value) or operand not in same:
                return operand
            operand = same[operand]

    for loop in reversed(loops(nodes)):
        for each in loop.carried:
            if original(each.next) is each.param and each.init is not None:
                same[each.param] = same[each.result] = each.init
        loop.carried[:] = [each for each in loop.carried if each.param not in same]
    return same


def sink_sources(nodes: list[Node], loop: Loop | None = None) -> None:
    """Delay constants, splats and loads of inputs until their first use, to spare registers."""
    waiting: dict[Value, Op] = {}
    readers: dict[Value, list[Value]] = {}
    ordered: list[Node] = []
    stepping = {each.param for each in loop.carried} if loop else set()
    for op in (node for node in nodes if isinstance(node, Op) and isinstance(node.code, Form)):
        stepping.update(op.value(position) for position, _ in layout(op.form).ties)

    def release(values: list[Value]) -> None:
        for value in values:
            if source := waiting.pop(value, None):
                release(source.uses())
                ordered.append(source)

    # An operation waits only if that frees a register at least as scarce as those it then holds.
    for node in nodes:
        if isinstance(node, Op) and _is_source(node):
            release([value for value in node.uses() if value.file == node.results[0].file])
            waiting[node.results[0]] = node
            for value in node.uses():
                if value in stepping:
                    readers.setdefault(value, []).append(node.results[0])
            continue
        used = uses_of(node)
        release(used)
        if isinstance(node, Op) and any(result.file == "R" for result in node.results):
            # A pointer or counter can step in place only if its readers come first.
            release([result for value in used for result in readers.pop(value, ())])
        ordered.append(node)
        if isinstance(node, Loop) and not node.scheduled:
            sink_sources(node.body, node)
    release(list(waiting))
    nodes[:] = ordered


def _is_source(op: Op) -> bool:
    if op.has_effect or len(op.results) != 1 or (op.access is not None and op.access.buffer.writable):
        return False
    uses = op.uses()
    if op.results[0].file == "R":
        return not uses or op.access is not None
    return all(value.file == "R" for value in uses)


def count_uses(nodes: list[Node]) -> Counter[Value]:
    used = [value for op in operations(nodes) for value in op.uses()]
    used += [value for loop in loops(nodes) for value in loop.entry_uses() + loop.exit_uses()]
    return Counter(used)
