"""Loading a vector again for its late readers, where holding it would take a register in every stage."""

from __future__ import annotations

from collections import defaultdict

from hvxdsl.compiler.ir.linear import Value
from hvxdsl.compiler.ir.nodes import Loop, Node, Op, form_named, layout, operations

_LOADS = ("V6_vL32b_ai", "V6_vL32b_pi", "V6_vL32b_ppu")
_ANY_PIPE = 4
# A reader is late if this many dependent operations separate it from the one before.
_FAR = 12


def _repeatable(ops: list[Op], carried: set[Value]) -> set[Op]:
    """Aligned loads, and single operations on them that any pipe can do."""
    varying = carried.union(*(op.results for op in ops))
    loads = {op.results[0]: op for op in ops if op.name in _LOADS}
    found = set(loads.values())
    for op in ops:
        is_cheap = len(op.form.pipes) == _ANY_PIPE and op.access is None and not layout(op.form).ties
        if is_cheap and [each.file for each in op.results] == ["V"]:
            inputs = varying.intersection(op.uses())
            if len(inputs) == 1 and inputs <= loads.keys():
                found.add(op)
    return found


def rematerialise(loop: Loop) -> bool:
    """Change the loop in place, and say whether anything changed."""
    ops = operations(loop.body)
    repeatable = _repeatable(ops, {each.param for each in loop.carried})
    heights: dict[Op, int] = {}
    readers: dict[Value, list[Op]] = defaultdict(list)
    copies: dict[Op, list[Op]] = defaultdict(list)

    def note(op: Op, users: list[Op]) -> None:
        heights[op] = 1 + max((heights[each] for each in users), default=0)
        for value in dict.fromkeys(op.uses()):
            readers[value].append(op)

    for op in reversed(ops):
        users = [each for value in op.results if value.file != "R" for each in readers[value]]
        while op in repeatable and (late := _late_readers(users, heights)):
            copy = Op(op.code, (op.results[0].twin(),), op.args, op.location, op.access)
            for each in late:
                each.args = tuple(copy.results[0] if old is op.results[0] else old for old in each.args)
            users = [each for each in users if each not in late]
            copies[op].append(copy)
            note(copy, late)
        note(op, users)
    body: list[Node] = []
    pointers: dict[Value, Value] = {}
    for op in ops:
        for copy in copies.get(op, ()):
            if op.access is not None:
                # The pointer itself will have moved on by then.
                base = op.value(0)
                if base not in pointers:
                    pointers[base] = Value("R")
                    body.append(Op(form_named("A2_tfr"), (pointers[base],), (base,), op.location))
                offset = op.args[1] if op.name == _LOADS[0] else 0
                copy.code, copy.args = form_named(_LOADS[0]), (pointers[base], offset)
            body.append(copy)
        body.append(op)
    loop.body = body
    return bool(copies)


def _late_readers(readers: list[Op], heights: dict[Op, int]) -> list[Op]:
    """The last of them, if a long gap comes before those."""
    ordered = sorted(readers, key=heights.__getitem__)
    gaps = (at for at in range(1, len(ordered)) if heights[ordered[at]] - heights[ordered[at - 1]] >= _FAR)
    return ordered[: next(gaps, 0)]
