"""What only the direct tier does: late links, its own tally, and handing hot loops to LLVM."""

import pytest

from hvxdsl.sim.engine import optimiser
from tests.sim.guest import TIERS, fault, load, needs_direct_tier, tiers_used

pytestmark = needs_direct_tier


@pytest.fixture
def eagerly(monkeypatch):
    monkeypatch.setattr(optimiser, "THRESHOLDS", TIERS["direct"])


def test_a_computed_jump_learns_its_targets_one_by_one(eagerly):
    arms = "\n".join(f"{{ r0 = #{3 * n} }}\n{{ jumpr r31 }}" for n in range(40))
    machine, module = load(f"r1 = add(pc,#12)\nr1 = addasl(r1,r0,#3)\njumpr r1\n{arms}")
    first = [module.call("f", n) for n in range(40)]
    heat = machine._processor.graph.node_table["heat"]
    machine._processor.optimiser.thresholds = TIERS["handlers"]
    before = heat[:1000].sum()
    again = [module.call("f", n) for n in range(40)]
    assert [result.value for result in again] == list(range(0, 120, 3))
    assert [(r.packets, r.cycles) for r in again] == [(r.packets, r.cycles) for r in first]
    # Each call meets the dispatcher only at its start.
    assert heat[:1000].sum() - before == 40


def test_a_long_straight_path_is_tallied_exactly(eagerly):
    _, module = load("r0 = mpyi(r0,r1)\nr1 = add(r0,r1)\n" * 3000)
    first, again = (module.call("f", 3, 5) for _ in range(2))
    assert (again.value, again.packets, again.cycles) == (first.value, 6001, first.cycles)


def test_a_hot_loop_moves_on_to_a_region_and_a_warm_one_stays():
    machine, module = load("r8 = r1\nloop0(1f,r0)\n1: { r8 = add(r8,#3) }:endloop0\nr0 = r8")
    assert module.call("f", 2_000_000, 0).value == 6_000_000
    assert tiers_used(machine) == {"direct"}
    for _ in range(2):
        result = module.call("f", 50_000_000, 0)
        assert (result.value, result.packets) == (150_000_000, 50_000_004)
        assert tiers_used(machine) == {"direct", "regions"}


def test_the_budget_stops_an_endless_loop(eagerly):
    _, module = load(
        "1: r0 = add(r0,#1)\n{ p0 = cmp.eq(r1,#0); if (p0.new) jump:t 1b }", packet_budget=5_000_000
    )
    module.call("f", 0, 1)
    with fault("budget"):
        module.call("f", 0, 0)


def test_a_way_out_whose_target_is_translated_inside_another_run_stays_open(eagerly):
    # The third call translates the second branch again, from a new join, and the return with it.
    _, module = load(
        """{ p0 = cmp.eq(r0,#0); if (p0.new) jump:nt 2f }
        1: { p0 = cmp.eq(r1,#0); if (p0.new) jump:nt 3f }
        { r0 = #5; jumpr r31 }
        2: jump 1b
        3: r0 = #7"""
    )
    first = [module.call("f", *arguments).value for arguments in [(1, 1), (1, 1), (0, 0)]]
    assert first == [5, 5, 7]
    assert [module.call("f", a, b).value for a in (0, 1) for b in (0, 1)] == [7, 5, 7, 5]
