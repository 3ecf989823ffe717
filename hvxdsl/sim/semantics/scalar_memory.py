"""Addressing modes, scalar loads and stores, stack frames and cache operations."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache

from hvxdsl.sim.semantics.context import Control
from hvxdsl.sim.semantics.lanes import widen
from hvxdsl.sim.semantics.scalar_alu import pair
from hvxdsl.sim.semantics.site import COMBINE, INTEGER_LANES, Site, flag, scalar
from hvxdsl.sim.semantics.syntax import Term
from hvxdsl.sim.semantics.values import S8, U8, U16, U32, U64, VECTOR, Type, Value, select, unsigned

STACK_POINTER, FRAME_POINTER, LINK_REGISTER = 29, 30, 31
_ZEROED_LINE_BYTES = 32
_ACCESSES = INTEGER_LANES | {"d": U64}


def _word(site: Site, name: str) -> Value:
    value = site.read(Term(name))
    assert isinstance(value, Value)
    return value.unsigned


def _offset(site: Site, name: str) -> Value:
    """HVX counts immediates in vectors."""
    return _word(site, name) * VECTOR.size if site.form.is_hvx else _word(site, name)


def _advance(site: Site, base: str, step: Value) -> Value:
    address = _word(site, base)
    site.write(Term(base), address + step)
    return address


def _circular(site: Site, base: str, step: str | None, modifier: str) -> Value:
    address, setting = _word(site, base), _word(site, modifier)
    if step is None:
        elements = (setting.field(28, 4) << 7 | setting.field(17, 7)).sign_extended(11)
        moved = address + elements * site.form.access_bytes
    else:
        moved = address + _word(site, step)
    # With a K field, or a tiny length, the buffer is aligned to a power of two, as on the first Hexagons.
    length, k = setting.field(0, 17), setting.field(24, 4)
    has_start = k.eq(0) & (length >= 4)
    start = select(has_start, site.control(Control.CS0 + site.modifier_number(modifier)), address & (-4 << k))
    end = select(has_start, start + length, start | length)
    site.write(Term(base), select(moved >= end, moved - length, select(moved < start, moved + length, moved)))
    return address


def _bit_reversed(site: Site, base: str, modifier: str) -> Value:
    address = _advance(site, base, _word(site, modifier))
    return address & ~0xFFFF | address.reversed_bits() >> 16


def _absolute_set(site: Site, register: str, address: str) -> Value:
    site.write(Term(register), _word(site, address))
    return _word(site, address)


def _global(site: Site, offset: str) -> Value:
    """An extender makes the address absolute."""
    return select(site.context.is_extended(), 0, site.control(Control.GP)) + _word(site, offset)


_MODES: dict[str, Callable[..., Value]] = {
    r"gp\+#(\w+)": _global,
    r"#?(\w+)": _word,
    r"(\w+)\+#(\w+)": lambda site, base, offset: _word(site, base) + _offset(site, offset),
    r"(\w+)\+\+#(\w+)": lambda site, base, step: _advance(site, base, _offset(site, step)),
    r"(\w+)\+\+(\w+)": lambda site, base, modifier: _advance(site, base, _word(site, modifier)),
    r"(\w+)\+(\w+)<<#(\w+)": lambda site, b, i, shift: (
        _word(site, b) + (_word(site, i) << _word(site, shift))
    ),
    r"(\w+)<<#(\w+)\+#(\w+)": lambda site, i, shift, b: (
        _word(site, b) + (_word(site, i) << _word(site, shift))
    ),
    r"(\w+)=#(\w+)": _absolute_set,
    r"(\w+)\+\+(\w+):brev": _bit_reversed,
    r"(\w+)\+\+(?:I|#(\w+)):circ\((\w+)\)": _circular,
}


@cache
def _mode(text: str) -> tuple[Callable[..., Value], tuple[str | None, ...]]:
    for pattern, function in _MODES.items():
        if match := re.fullmatch(pattern, text.replace("##", "#")):
            return function, match.groups()
    raise ValueError(f"unknown addressing mode {text}")


def effective_address(site: Site, text: str) -> Value:
    """The address to access. Modes that change their base register do so here."""
    function, names = _mode(text)
    return function(site, *names)


def _access(site: Site) -> Type:
    return _ACCESSES[site.name[3:].rstrip("=").partition("_")[0]]


def _load(site: Site, address: Value, lane: Type) -> Value:
    return site.context.load(address.unsigned, unsigned(lane.bits), site.when).view(lane)


@scalar("memb memub memh memuh memw memd memw_aq memd_aq")
def load(site: Site, address: Value) -> Value:
    return _load(site, address, _access(site))


@scalar("membh memubh")
def load_widening(site: Site, address: Value) -> Value:
    loaded = _load(site, address, U16 if site.target_width == 1 else U32)
    return widen(loaded.view(S8 if site.name == "membh" else U8))


@scalar("memb_fifo memh_fifo")
def load_shifting(site: Site, address: Value) -> Value:
    lane = _access(site)
    old: Value = site.old_target()
    return old.unsigned >> lane.bits | _load(site, address, lane).to(U64) << 64 - lane.bits


@scalar("memb= memh= memw= memd= memw_rl= memd_rl=")
def store(site: Site, address: Value, value: Value) -> None:
    lane = unsigned(_access(site).bits)
    combine, operation = site.statement.combine, site.statement.source.name
    if operation != "copy":
        combine, value = ("|", 1 << value) if operation == "setbit" else ("&", ~(1 << value))
    value = value.to(lane)
    if combine:
        value = COMBINE[combine](_load(site, address, lane), value)
    site.context.store(address, value, site.when)


@scalar("memw_locked memd_locked")
def load_locked(site: Site, address: Value) -> Value:
    return site.context.load_locked(address.unsigned, unsigned(_access(site).bits))


@scalar("memw_locked= memd_locked=")
def store_conditional(site: Site, address: Value, _outcome: Value, value: Value) -> None:
    site.write(site.argument(1), flag(site.context.store_conditional(address.unsigned, value.unsigned)))


def _frame_key(site: Site) -> Value:
    return site.control(Control.FRAMEKEY).to(U64) << 32


@scalar("allocframe")
def allocate_frame(site: Site, *arguments: Value) -> None:
    """The duplex form has no base operand."""
    context = site.context
    has_base = len(arguments) == 2
    frame = (arguments[0].unsigned if has_base else context.read("R", STACK_POINTER)) - 8
    record = pair(context.read("R", LINK_REGISTER), context.read("R", FRAME_POINTER))
    context.store(frame, record ^ _frame_key(site))
    context.write("R", FRAME_POINTER, frame)
    site.write(site.argument(0) if has_base else Term(f"r{STACK_POINTER}"), frame - arguments[-1])


@scalar("deallocframe dealloc_return")
def release_frame(site: Site, base: Value | None = None) -> Value | None:
    context = site.context
    frame = context.read("R", FRAME_POINTER) if base is None else base.unsigned
    record = _load(site, frame, U64) ^ _frame_key(site)
    link = (record >> 32).to(U32)
    context.write("R", STACK_POINTER, frame + 8, site.when)
    if site.name == "dealloc_return":
        context.branch(link, site.when)
    if base is not None:
        return record
    context.write("R", FRAME_POINTER, record.to(U32), site.when)
    context.write("R", LINK_REGISTER, link, site.when)
    return None


@scalar("dczeroa")
def zero_line(site: Site, address: Value) -> None:
    line = address.unsigned & -_ZEROED_LINE_BYTES
    for offset in range(0, _ZEROED_LINE_BYTES, U64.size):
        site.context.store(line + offset, site.ir.constant(U64, 0))


@scalar("l2fetch")
def prefetch(site: Site, address: Value, box: Value) -> None:
    """The box packs height, width and stride: in bytes of a word, or in halves of a pair."""
    fields = box.view(U8 if box.type.bits == 32 else U16).to(U32)
    stride = box.view(U16)[1].to(U32) if box.type.bits == 32 else fields[2]
    site.context.l2fetch(address.unsigned, fields[1], fields[0], stride)
