"""Loading two adjacent scalar words at once, in loops where the loads would set the pace."""

from __future__ import annotations

from dataclasses import replace

from hvxdsl.compiler.ir.nodes import VECTOR_BYTES, Loop, form_named, operations
from hvxdsl.compiler.packets.resources import resource_bound
from hvxdsl.compiler.passes.addressing import Streamed
from hvxdsl.isa import Form

_WORD = 4
# A pair holds two adjacent registers until both are read, which a smaller gain does not repay.
_LEAST_GAIN = 1.05


def _even_words(streamed: list[Streamed]) -> list[Streamed]:
    """The loads of a word that starts a double word in the first iteration."""
    return [
        each
        for each in streamed
        if each.op.results and each.access.size == _WORD and each.access.address is not None
        if each.access.address.without(each.counter).remainder(2 * _WORD) == 0
    ]


def _pays(loop: Loop, saved: float) -> bool:
    """Whether the loop's bound falls enough with so many fewer loads in each iteration."""
    forms = []
    for op in operations(loop.body):
        if isinstance(op.code, Form):
            forms.append(op.code)
        elif op.access is not None and op.access.size == VECTOR_BYTES:
            forms.append(form_named("V6_vL32b_tmp_ai" if op.results else "V6_vS32b_new_ai"))
        else:
            forms.append(form_named("L2_loadri_io"))
    items = [(form, False) for form in forms * 2]
    before = resource_bound(items)[0]
    for _ in range(round(2 * saved)):
        items.remove((form_named("L2_loadri_io"), False))
    return before >= _LEAST_GAIN * resource_bound(items)[0]


def pairs_when_doubled(loop: Loop, steady: list[Streamed]) -> bool:
    """Whether two iterations should become one, so that their words can be loaded together."""
    return _pays(loop, sum(each.stride == _WORD for each in _even_words(steady)) / 2)


def pair_loads(loop: Loop, steady: list[Streamed]) -> list[Streamed]:
    """Merge loads of memory that the loop leaves unchanged. Returns those that are gone."""
    words = {(each.start, each.stride): each for each in steady if each.access.size == _WORD}
    pairs = [
        (low, high)
        for low in _even_words(steady)
        if low.stride % (2 * _WORD) == 0 and (high := words.get((low.start + _WORD, low.stride)))
    ]
    if not pairs or not _pays(loop, len(pairs)):
        return []
    for low, high in pairs:
        low.op.results += high.op.results
        low.op.access = replace(low.access, size=2 * _WORD)
        first, second = sorted(map(loop.body.index, (low.op, high.op)))
        loop.body[first] = low.op
        del loop.body[second]
    return [high for _, high in pairs]
