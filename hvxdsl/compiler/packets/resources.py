"""What fits in a packet, and the fewest packets that some instructions can take."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from functools import cache

from hvxdsl.asm import fits
from hvxdsl.compiler.ir.machine import needs_extender
from hvxdsl.compiler.ir.nodes import Op, form_named
from hvxdsl.isa import Form
from hvxdsl.isa.form import MULTIPLY0, MULTIPLY1, PERMUTE, SHIFT

# A packet's contents, sorted: each a form's name and whether it is extended.
Contents = tuple[tuple[str, bool], ...]

_MULTIPLIERS = MULTIPLY0 | MULTIPLY1
_PIPE_SETS = {
    "multipliers": _MULTIPLIERS,
    "shift": SHIFT,
    "permute": PERMUTE,
    "shift and permute": SHIFT | PERMUTE,
    "pipes": _MULTIPLIERS | SHIFT | PERMUTE,
}
_SLOT_SETS = {
    "slot 0": 0b0001,
    "slot 2": 0b0100,
    "slot 3": 0b1000,
    "memory slots": 0b0011,
    "slots 2 and 3": 0b1100,
}
_WITHOUT_PIPE = {
    f"V6_v{way}32b_{addressing}": f"V6_v{way}32b_{kind}_{addressing}"
    for way, kind in (("L", "tmp"), ("S", "new"))
    for addressing in ("ai", "pi", "ppu")
}


def item_of(op: Op, fused: Form | None = None) -> tuple[str, bool]:
    return (fused or op.form).name, needs_extender(op)


def forms_of(contents: Iterable[tuple[str, bool]]) -> list[tuple[Form, bool]]:
    return [(form_named(name), extended) for name, extended in contents]


@cache
def combine(packet: Contents, more: Contents, arch: int) -> Contents | None:
    """The packet with more instructions, or None if they do not fit."""
    combined = tuple(sorted(packet + more))
    if len(combined) <= 1:
        return combined
    # The bound is the cheaper test, and settles most refusals.
    totals: dict[str, float] = {}
    items = forms_of(combined)
    for form, extended in items:
        for name, share in _demands(form, extended, arch):
            totals[name] = totals.get(name, 0) + share
    return combined if max(totals.values()) <= 1 and fits(items, arch=arch) else None


@cache
def _demands(form: Form, extended: bool, arch: int) -> tuple[tuple[str, float], ...]:
    """The share of a packet that an instruction takes, of each resource."""
    slots, pipes = form.resources(arch)
    demands = {}
    for name, mask in _PIPE_SETS.items():
        demands[name] = min(((choice & mask).bit_count() for choice in pipes), default=0) / mask.bit_count()
    demands["loads"] = form.is_hvx and form.loads
    demands["stores"] = form.is_hvx and form.stores
    blocked = form.blocked_slots
    for name, mask in _SLOT_SETS.items():
        demands[name] = (int(not slots & ~mask) + (blocked & mask).bit_count()) / mask.bit_count()
    demands["slots"] = 1 if form.is_solo else (1 + blocked.bit_count()) / 4
    demands["words"] = (0.5 if form.is_duplex_half else 1 + extended) / 4
    return tuple((name, share) for name, share in demands.items() if share)


def resource_totals(items: Iterable[tuple[Form, bool]], arch: int) -> dict[str, float]:
    """The packets' worth of each resource that the (form, extended) items take."""
    totals = dict.fromkeys([*_PIPE_SETS, "loads", "stores", *_SLOT_SETS, "slots", "words"], 0.0)
    for (form, extended), count in Counter(items).items():
        for name, share in _demands(form, extended, arch):
            totals[name] += share * count
    return totals


def resource_bound(items: Iterable[tuple[Form, bool]], arch: int = 73) -> tuple[float, str]:
    """The fewest packets that can hold the (form, extended) items, and the resource that says so."""
    totals = resource_totals(items, arch)
    name = max(totals, key=totals.__getitem__)
    return totals[name], name


def ideal_packets(ops: Iterable[Op], arch: int) -> float:
    """The bound, were every vector load and store that could be fused to take no pipe."""
    fused = ((form_named(_WITHOUT_PIPE.get(op.name, op.name)), needs_extender(op)) for op in ops)
    return resource_bound(fused, arch)[0]
