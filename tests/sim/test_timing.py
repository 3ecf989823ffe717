"""The core's cycles, against counts worked out by hand from the rules in docs/timing.md."""

import random
from dataclasses import replace

import numpy as np
import pytest

from hvxdsl import HvxError
from hvxdsl.sim import Chip, Machine
from hvxdsl.sim.engine import optimiser
from tests.sim.guest import TIERS, has_regions, load, run

MULTIPLY = "v0.qf32 = vmpy(v1.sf,v2.sf)"


@pytest.mark.parametrize(
    ("body", "cycles"),
    [
        ("r1 = add(r2,r3)\nr4 = add(r1,r1)", 2),
        ("r1 = add(r0,#4)\nr4 = memw(r1)", 3),
        ("r1 = memw(r0)\nr4 = add(r1,r1)", 3),
        ("r1 = memw(r0)\nr4 = mpyi(r1,r1)", 4),
        ("r1 = memw(r0)\nnop\nr4 = mpyi(r1,r1)", 4),
        ("r1 = memw(r0)\nmemw(r0) = r1", 2),
        ("r1 = sfadd(r2,r3)\nr4 = sfadd(r1,r1)", 5),
        ("r1 = memw(r0)\nv0 = vsplat(r1)", 3),
        ("v0 = vmem(r0+#0)\nv1.w = vadd(v0.w,v0.w)", 4),
        (f"{MULTIPLY}\nv3.qf32 = vadd(v0.qf32,v4.qf32)", 5),
        (f"{MULTIPLY}\nnop\nv3.qf32 = vadd(v0.qf32,v4.qf32)", 5),
        (f"{MULTIPLY}\nv5 = v6\nv3.qf32 = vadd(v0.qf32,v4.qf32)", 6),
        ("v1 = v7\n{ v1.cur = vmem(r0+#0); v2.w = vasl(v1.w,r3) }", 4),
        ("v1.w = vasl(v2.w,r3)\n{ v4.w = vadd(v5.w,v6.w); vmem(r0+#0) = v4.new }", 4),
        ("v0 = vmemu(r0+#0)", 3),
        (f"{{ {MULTIPLY}; jump 1f }}\nnop\n1: v3.qf32 = vadd(v0.qf32,v4.qf32)", 5),
        ("p0 = cmp.eq(r0,r0)\nif (p0) jump:t 1f\n1:", 2),
        ("p0 = cmp.eq(r0,r0)\nif (p0) jump:nt 1f\n1:", 17),
        ("p0 = cmp.eq(r0,r0)\nif (!p0) jump:t 1f\n1:", 17),
        ("jump 1f\nnop\n1: { r8 = #1; r9 = #1 }", 2),
        ("jump 1f\nnop\nnop\n1: { r8 = #1; r9 = #1 }", 3),
        ("loop0(1f,#3)\n1: { r1 = add(r1,#1) }:endloop0", 1 + 5 + 3),
        ("v0 = v1\nv0 = vror(v0,r2)\nr1 = vextract(v2,r3)", 2 + 4 + 2 + 15),
    ],
)
def test_cycles_of_short_sequences(body, cycles):
    assert run(body, np.zeros(64, "i4")).core_cycles == cycles + 1  # The return, which a last stall hides.


@pytest.mark.parametrize(
    ("body", "packets", "cycles"),
    [
        ("{ v0.qf32 = vadd(v0.qf32,v1.qf32) }", 1, 4),
        ("v0.qf32 = vadd(v0.qf32,v2.qf32)\n{ v1.qf32 = vadd(v1.qf32,v2.qf32) }", 2, 4),
        ("{ v0.w += vrmpy(v1.ub,r2.b) }", 1, 2),
        ("r1 = mpyi(r2,r2)\n{ r2 = add(r3,r3) }", 2, 3),
        ("v1 = vror(v0,r2)\nr3 = add(r3,#1)\n{ v0.w = vadd(v2.w,v2.w) }", 3, 6),
    ],
)
def test_interlocks_cross_the_back_edge_in_every_tier(body, packets, cycles):
    machine, module = load(f"loop0(1f,r0)\n1: {body}:endloop0")
    short = module.call("f", 10)
    for trips in (11, 3_000_000):
        result = module.call("f", trips)
        assert result.packets == 2 + trips * packets
        assert result.cycles == short.cycles + (trips - 10) * cycles
    assert has_regions(machine)


@pytest.mark.parametrize("trips", [5, 2_000_000])
def test_a_profile_accounts_for_every_packet_and_cycle(trips):
    _, module = load("loop0(1f,r0)\n1: r1 = mpyi(r2,r2)\n{ r2 = add(r3,r3) }:endloop0", profile=True)
    module.call("f", 3)
    result = module.call("f", trips)
    set_up, first, last, leave = result.profile.packets.items()
    assert [counts.executions for _, counts in (set_up, first, last, leave)] == [1, trips, trips, 1]
    assert (first[1].stall_cycles, set_up[1].penalty_cycles, last[1].penalty_cycles) == (trips - 1, 5, 0)
    assert sum(counts.cycles for counts in result.profile.packets.values()) == result.cycles
    assert result.profile.edges[last[0], first[0]] == trips - 1


def test_the_counters_follow_the_model_across_calls():
    _, module = load("loop0(1f,r0)\n1: { nop }:endloop0\nr1:0 = c15:14\nr3:2 = c31:30\nr1 = r2")
    first, second = module.call("f", 7300), module.call("f", 7300)
    assert first.value == 1 + 5 + 7300 + 1
    assert second.value - first.value == first.cycles
    assert (first.value64 >> 32, second.value64 >> 32) == (100, 200)


@pytest.mark.parametrize(("scalars", "cycles"), [(60, 400 + 60 - 32), (20, 400)])
def test_scalar_packets_run_under_vector_stalls_as_far_as_the_queue_reaches(scalars, cycles):
    body = "loop0(1f,r0)\n1:" + "v0 = vror(v0,r2)\n" * 100 + "nop\n" * (scalars - 1) + "{ nop }:endloop0"
    _, module = load(body)
    # After a long gap the first rotation does not wait, and so the vector unit has 2 cycles less to do.
    assert module.call("f", 3).cycles - module.call("f", 2).cycles == pytest.approx(cycles, abs=4)


@pytest.mark.parametrize(("pattern", "wrong"), [(0, 0), (0xFFFFFFFF, 1), (0x55555555, 32), (0xFF00FF00, 6)])
def test_branches_are_predicted_by_two_bits(pattern, wrong):
    body = """loop0(1f,#32)
        .p2align 4
        1: { p0 = tstbit(r0,#0); r0 = lsr(r0,#1) }
        { nop; if (p0) jump:nt 2f }
        2: { nop }:endloop0"""
    assert run(body, pattern).cycles - run(body, 0).cycles == 15 * wrong


def test_the_tiers_agree_to_the_cycle(monkeypatch):
    packets = [
        *(f"v{n} = vmem(r0++#1)" for n in range(2)),
        *("v1 = vmemu(r0+#3)", "vmem(r0+#-1) = v0", "if (q0) vmem(r0+#0) = v1", "r4 = memw(r0+#256)"),
        *("v0 = vror(v1,r2)", "v1 = vror(v1,r2)", MULTIPLY, "r2 = mpyi(r4,r4)", "nop", "dcfetch(r0+#1024)"),
        *("l2fetch(r0,r5)", "if (p0) r4 = memw(r0+#512)", "{ p0 = tstbit(r4,#0); if (p0.new) jump:t 2f }"),
    ]
    rng, data = random.Random(1), np.random.default_rng(1).integers(0, 99, 1 << 20, "i4")
    for _ in range(4):
        body = "\n".join(
            ["r0 = add(r0,#128)\nr5 = ##0x02008008\nr4 = #0\nloop0(1f,#900)\n1:", *rng.choices(packets, k=30)]
        )
        results = []
        for tier in TIERS.values():
            monkeypatch.setattr(optimiser, "THRESHOLDS", tier)
            machine, module = load(body + "\n2: { nop }:endloop0", profile=True)
            result = [module.call("f", data.copy()) for _ in range(2)][1]
            assert sum(counts.cycles for counts in result.profile.packets.values()) == result.cycles
            results.append((result.cycles, result.core_cycles, result.profile))
        assert has_regions(machine) and results[0] == results[1]


def test_a_file_changes_the_chip(tmp_path, monkeypatch):
    path = tmp_path / "chip.ini"
    path.write_bytes(b"\xef\xbb\xbf[Measured]\r\nVECTOR_ISSUE =\t3  # slow\r\n")
    assert Machine(chip=path).chip == replace(Chip.load(), vector_issue=3)
    monkeypatch.setenv("HVXDSL_CHIP", str(path))
    assert run("v0 = v1\nv2 = v3").cycles == 7


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("wake = 1", "no section headers"),
        ("[fitted]", r"no section \[fitted\]"),
        ("[manual]\nl2_way = 4", "no constant 'l2_way'"),
        ("[manual]\nl2_ways = 0", "a whole number from 1 to 32"),
        ("[manual]\nl2_ways = 2.5", "a whole number"),
        ("[manual]\nclock_mhz = nan", "a number from 100"),
        ("[manual]\nwake = 1\n[guessed]\nwake = 2", "given twice"),
    ],
)
def test_a_bad_chip_file_is_refused(tmp_path, text, complaint):
    (tmp_path / "chip.ini").write_text(text)
    with pytest.raises(HvxError, match=complaint) as caught:
        Chip.load(tmp_path / "chip.ini")
    assert "chip.ini" in str(caught.value)
