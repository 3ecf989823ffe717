"""What only the direct tier does: shared bounds checks, late links, and handing hot loops to LLVM."""

import numpy as np
import pytest

from hvxdsl.sim.engine import optimiser
from tests.sim.guest import TIERS, fault, load, needs_direct_tier, tiers_used

pytestmark = needs_direct_tier

FOUR_WORDS = """r1 = memw(r0+#-4)
    r2 = memw(r0+#0)
    r1 = add(r1,r2)
    memw(r0+#4) = r1
    r2 = memw(r0+#8)
    r0 = add(r1,r2)"""


@pytest.fixture
def eagerly(monkeypatch):
    monkeypatch.setattr(optimiser, "THRESHOLDS", TIERS["direct"])


def sharing_checks(machine):
    return len(machine._processor.optimiser._layout.sharing_checks)


@pytest.fixture
def four_words(eagerly):
    machine, module = load(FOUR_WORDS)
    module.call("f", machine.allocate(16).address + 4)
    assert sharing_checks(machine) == 4
    return machine, module


def test_accesses_that_share_a_check_reach_the_right_bytes_and_mark_them(four_words):
    machine, module = four_words
    data = machine.allocate(16)
    data.bytes.view("u4")[:] = 1, 20, 0, 300
    assert module.call("f", data.address + 4).value == 321
    assert data.bytes.view("u4").tolist() == [1, 20, 21, 300]
    assert np.flatnonzero(~data.unwritten()).tolist() == [8, 9, 10, 11]


@pytest.mark.parametrize(
    ("size", "writable", "base", "kind", "packet", "offset"),
    [
        (15, True, 4, "out-of-bounds", 4, 12),
        (11, True, 4, "out-of-bounds", 3, 8),
        (16, True, 0, "out-of-bounds", 0, -4),
        (16, False, 4, "read-only", 3, 8),
        (32, True, 6, "misaligned", 0, 2),
    ],
)
def test_a_failed_shared_check_finds_the_one_bad_access(
    four_words, size, writable, base, kind, packet, offset
):
    machine, module = four_words
    with fault(kind) as caught:
        module.call("f", machine.allocate(size, "x", writable=writable).address + base)
    assert (caught.value.address, caught.value.offset) == (module.base + 4 * packet, offset)


@pytest.mark.parametrize("base", [0, 2, 0xFFFF_FFFC, 0x8000_0000])
@pytest.mark.parametrize("first", [-8, 8])
def test_a_shared_check_refuses_wild_addresses_that_wrap(eagerly, base, first):
    machine, module = load("\n".join(f"memw(r0+#{first + 4 * n}) = r1" for n in range(3)))
    module.call("f", machine.allocate(64).address + 16)
    assert sharing_checks(machine) == 3
    with fault("misaligned" if base % 4 else "out-of-bounds"):
        module.call("f", base)


def test_a_shared_check_does_not_blame_an_access_that_a_branch_skips(eagerly):
    machine, module = load(
        """r2 = memw(r0+#0)
        { p0 = cmp.eq(r1,#0); if (p0.new) jump:nt 1f }
        r3 = memw(r0+#4)
        r2 = memw(r0+#8)
        1: r0 = r2"""
    )
    assert module.call("f", np.array([5, 6, 7], "u4"), 1).value == 7
    assert sharing_checks(machine) == 3
    assert module.call("f", np.array([5], "u4"), 0).value == 5


def test_a_check_is_not_shared_across_a_change_of_its_base(eagerly):
    machine, module = load("r2 = memw(r0+#0)\nr2 = memw(r0+#4)\nr0 = r1\nr2 = memw(r0+#0)\nr2 = memw(r0+#4)")
    data = machine.allocate(8)
    module.call("f", data, data)
    with fault("out-of-bounds", "null pointer"):
        module.call("f", data, 0)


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
    machine, module = load("loop0(1f,r0)\n1: { r1 = add(r1,#3) }:endloop0\nr0 = r1")
    assert module.call("f", 2_000_000, 0).value == 6_000_000
    assert tiers_used(machine) == {"direct"}
    for _ in range(2):
        result = module.call("f", 50_000_000, 0)
        assert (result.value, result.packets) == (150_000_000, 50_000_003)
        assert tiers_used(machine) == {"direct", "regions"}


def test_the_budget_stops_an_endless_loop(eagerly):
    _, module = load(
        "1: r0 = add(r0,#1)\n{ p0 = cmp.eq(r1,#0); if (p0.new) jump:t 1b }", packet_budget=5_000_000
    )
    module.call("f", 0, 1)
    with fault("budget"):
        module.call("f", 0, 0)
