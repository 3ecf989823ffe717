"""Branches, hardware loops, traps, and the instructions that change no visible state."""

from __future__ import annotations

from hvxdsl.sim.semantics.context import Control
from hvxdsl.sim.semantics.scalar_memory import LINK_REGISTER
from hvxdsl.sim.semantics.site import Site, scalar
from hvxdsl.sim.semantics.values import U8, Value

_PIPELINE_COUNT_SHIFT = 8  # USR.LPCFG, two bits


@scalar("jump jumpr jumprh")
def jump(site: Site, target: Value) -> None:
    site.context.branch(target.unsigned, site.when)


@scalar("call callr callrh")
def call(site: Site, target: Value) -> None:
    site.context.write("R", LINK_REGISTER, site.context.next_address(), site.when)
    site.context.branch(target.unsigned, site.when)


@scalar("loop0 loop1 sp1loop0 sp2loop0 sp3loop0")
def start_loop(site: Site, start: Value, count: Value) -> Value | None:
    is_inner = site.name.endswith("0")
    stages = int(site.name[2]) if site.name.startswith("sp") else 0
    site.context.write("C", Control.SA0 if is_inner else Control.SA1, start.unsigned)
    site.context.write("C", Control.LC0 if is_inner else Control.LC1, count.unsigned)
    if is_inner:
        others = site.context.read("C", Control.USR, new=True) & ~(3 << _PIPELINE_COUNT_SHIFT)
        site.context.write("C", Control.USR, others | stages << _PIPELINE_COUNT_SHIFT)
    return site.ir.constant(U8, 0) if stages else None


@scalar("trap0")
def trap(site: Site, number: Value) -> None:
    site.context.trap(number.unsigned)


@scalar("pause")
def pause(site: Site, cycles: Value) -> None:
    site.context.pause(cycles.unsigned)


@scalar("dcfetch")
def fetch_line(site: Site, address: Value) -> None:
    site.context.dcfetch(address.unsigned)


@scalar("nop immext hintjr unpause barrier isync syncht release trace diag diag0 diag1")
@scalar("dccleana dccleaninva dcinva icinva")
def no_effect(site: Site, *arguments: Value) -> None:
    """Memory is coherent and in order here, so hints, fences and cache maintenance have nothing to do."""
