"""Traces and breakpoints."""

import numpy as np
import pytest

from hvxdsl.errors import HvxError
from tests.sim.guest import has_regions, load, run

COUNT = "loop0(1f,r0)\n1: { r1 = add(r1,#1) }:endloop0\nr0 = r1"


def test_a_trace_shows_each_packet_and_its_changes_in_their_lane_type():
    events = []
    body = """v0 = vsplat(r0)
        { v1.qf32 = vmpy(v0.sf,v0.sf); r2 = #5 }
        v2.sf = v1.qf32
        v5:4.h = vunpack(v0.b)
        q1 = vsetq(r2)"""
    result = run(body, 1.5, trace=events.append)
    assert [set(event.changes) for event in events] == [
        {"v0"},
        {"r2", "v1.qf32"},
        {"v2.sf"},
        {"v4.h", "v5.h"},
        {"q1"},
        set(),
    ]
    assert events[1].changes["v1.qf32"] == pytest.approx([2.25] * 32, rel=1e-6)
    assert events[3].changes["v4.h"][:4].tolist() == [0, 0, -64, 63]
    assert "v0 = [3fc00000 3fc00000" in str(events[0]) and "q1 = 11111000" in str(events[4])
    assert "r2 = 0x00000005" in str(events[1])
    assert [event.cycles for event in events] == [2, 4, 6, 8, 10, 11]
    assert result.cycles == run(body, 1.5).cycles


def test_a_breakpoint_stops_before_its_packet_each_time_and_may_change_registers():
    machine, module = load(COUNT)
    plain = module.call("f", 3, 0)
    assert module.call("f", 2_000_000, 0).value == 2_000_000 and has_regions(machine)
    seen = []

    def double(registers):
        seen.append(int(registers.r[1]))
        registers.r[1] *= 2

    machine.set_breakpoint(module.base + 4, double)
    result = module.call("f", 3, 0)
    assert (seen, result.value, result.packets, result.cycles) == ([0, 1, 3], 7, plain.packets, plain.cycles)
    machine.set_breakpoint(module.base + 4, None)
    assert module.call("f", 3, 0).value == 3


def test_a_trace_and_a_breakpoint_together_see_each_packet_once():
    machine, module = load(COUNT)
    events, stops = [], []
    machine.set_breakpoint(module.base + 4, stops.append)
    machine.set_trace(events.append)
    assert module.call("f", 3, 0).packets == len(events) == 6 and len(stops) == 3


def test_an_exception_in_a_breakpoint_ends_the_call():
    machine, module = load("v3 = vsplat(r0)\nnop")

    def stop(registers):
        raise LookupError(registers.vector(3, "hf")[:2].tolist())

    machine.set_breakpoint(module.base + 4, stop)
    with pytest.raises(LookupError, match=r"\[1.0, -2.0\]"):
        module.call("f", int(np.array([1, -2], "f2").view("u4")[0]))
    with pytest.raises(HvxError, match="no packet there"):
        machine.set_breakpoint(12, stop)
