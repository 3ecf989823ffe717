"""The cycle model, against counts worked out by hand from the rules in docs/simulator.md."""

from collections import OrderedDict

import numpy as np
import pytest

from tests.sim.guest import has_regions, load, run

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
        (f"{MULTIPLY}\nv3.qf32 = vadd(v0.qf32,v4.qf32)", 6),
        (f"{MULTIPLY}\nnop\nv3.qf32 = vadd(v0.qf32,v4.qf32)", 6),
        (f"{MULTIPLY}\nv5 = v6\nv3.qf32 = vadd(v0.qf32,v4.qf32)", 6),
        ("v1 = v7\n{ v1.cur = vmem(r0+#0); v2.w = vasl(v1.w,r3) }", 4),
        ("v1.w = vasl(v2.w,r3)\n{ v4.w = vadd(v5.w,v6.w); vmem(r0+#0) = v4.new }", 4),
        ("v0 = vmemu(r0+#0)", 4),
        (f"{{ {MULTIPLY}; jump 1f }}\nnop\n1: v3.qf32 = vadd(v0.qf32,v4.qf32)", 6),
        ("p0 = cmp.eq(r0,r0)\nif (p0) jump:t 1f\n1:", 2),
        ("p0 = cmp.eq(r0,r0)\nif (p0) jump:nt 1f\n1:", 7),
        ("p0 = cmp.eq(r0,r0)\nif (!p0) jump:t 1f\n1:", 7),
        ("jump 1f\nnop\n1: { r8 = #1; r9 = #1 }", 2),
        ("jump 1f\nnop\nnop\n1: { r8 = #1; r9 = #1 }", 3),
        ("loop0(1f,#3)\n1: { r1 = add(r1,#1) }:endloop0", 1 + 5 + 3 + 5),
    ],
)
def test_cycles_of_short_sequences(body, cycles):
    assert run(body, np.zeros(64, "i4")).cycles == cycles + 1  # The return.


@pytest.mark.parametrize(
    ("body", "packets", "cycles"),
    [
        ("{ v0.qf32 = vadd(v0.qf32,v1.qf32) }", 1, 4),
        ("v0.qf32 = vadd(v0.qf32,v2.qf32)\n{ v1.qf32 = vadd(v1.qf32,v2.qf32) }", 2, 4),
        ("{ v0.w += vrmpy(v1.ub,r2.b) }", 1, 2),
        ("r1 = mpyi(r2,r2)\n{ r2 = add(r3,r3) }", 2, 3),
        ("v1 = vror(v0,r2)\nr3 = add(r3,#1)\n{ v0.w = vadd(v2.w,v2.w) }", 3, 7),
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
    assert (first[1].stall_cycles, set_up[1].penalty_cycles, last[1].penalty_cycles) == (trips - 1, 5, 5)
    assert sum(counts.cycles for counts in result.profile.packets.values()) == result.cycles
    assert result.profile.edges[last[0], first[0]] == trips - 1


def test_the_counters_follow_the_model_across_calls():
    _, module = load("loop0(1f,r0)\n1: { nop }:endloop0\nr1:0 = c15:14\nr3:2 = c31:30\nr1 = r2")
    first, second = module.call("f", 7300), module.call("f", 7300)
    assert first.value == 1 + 5 + 7300 + 5 + 1
    assert second.value - first.value == first.cycles
    assert (first.value64 >> 32, second.value64 >> 32) == (100, 200)


SWEEP = """loop1(1f,r2)
    1: { r3 = r0; loop0(2f,r1) }
    2: { v0 = vmem(r3++#1) }:endloop0:endloop1"""


@pytest.mark.parametrize(
    ("lines", "passes", "misses"), [(4096, 500, 4096), (4097, 500, 4097 * 500), (10, 2, 10)]
)
def test_the_cache_holds_512_kib_and_starts_cold(lines, passes, misses):
    machine, module = load(SWEEP, cache_model=True)
    data = machine.allocate(128 * lines)
    assert [module.call("f", data, lines, passes).miss_bytes for _ in range(2)] == [128 * misses] * 2


def test_the_cache_evicts_the_least_recently_used_line():
    offsets = np.random.default_rng(0).integers(0, 6000 * 128, 40_000).astype("u4")
    held, misses = OrderedDict(), 0
    for position, offset in enumerate(offsets.tolist()):
        for line in (("index", position // 32), offset // 128, (offset + 127) // 128):
            misses += line not in held
            held[line] = held.pop(line, None)
            if len(held) > 4096:
                held.popitem(last=False)
    body = "loop0(1f,r2)\n1: r3 = memw(r1++#4)\nr3 = add(r3,r0)\n{ v0 = vmemu(r3+#0) }:endloop0"
    result = run(body, np.zeros(6001 * 128, "u1"), offsets, len(offsets), cache_model=True)
    assert result.miss_bytes == 128 * misses


def test_a_prefetch_is_traffic_that_its_loads_do_not_repeat():
    body = "r2 = ##0x01008004\nl2fetch(r0,r2)\nv0 = vmem(r0+#2)\nv0 = vmem(r0+#1)"
    assert run(body, np.zeros(4096, "u1"), cache_model=True).miss_bytes == 128 * 5
