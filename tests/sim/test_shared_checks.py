"""One bounds check for several accesses must find what a check of each would, and nothing more."""

import numpy as np
import pytest

from hvxdsl.sim.engine import optimiser, region
from hvxdsl.sim.engine.direct import layout
from hvxdsl.sim.engine.spans import shared_checks
from tests.sim.guest import TIERS, fault, load, needs_direct_tier

pytestmark = needs_direct_tier

FOUR_WORDS = """r1 = memw(r0+#-4)
    r2 = memw(r0+#0)
    r1 = add(r1,r2)
    memw(r0+#4) = r1
    r2 = memw(r0+#8)
    r0 = add(r1,r2)"""


@pytest.fixture(params=["direct", "regions"])
def covered(request, monkeypatch):
    """The nodes whose checks the tier has shared."""
    nodes = set()

    def spy(path):
        shared = shared_checks(path)
        nodes.update(shared.covered)
        return shared

    monkeypatch.setattr(optimiser, "THRESHOLDS", TIERS[request.param])
    monkeypatch.setattr(layout if request.param == "direct" else region, "shared_checks", spy)
    return nodes


@pytest.fixture
def four_words(covered):
    machine, module = load(FOUR_WORDS)
    module.call("f", machine.allocate(16).address + 4)
    assert len(covered) == 4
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
def test_a_shared_check_refuses_wild_addresses_that_wrap(covered, base, first):
    machine, module = load("\n".join(f"memw(r0+#{first + 4 * n}) = r1" for n in range(3)))
    module.call("f", machine.allocate(64).address + 16)
    assert len(covered) == 3
    with fault("misaligned" if base % 4 else "out-of-bounds"):
        module.call("f", base)


def test_a_shared_check_does_not_blame_an_access_that_a_branch_skips(covered):
    _, module = load(
        """r2 = memw(r0+#0)
        { p0 = cmp.eq(r1,#0); if (p0.new) jump:nt 1f }
        r3 = memw(r0+#4)
        r2 = memw(r0+#8)
        1: r0 = r2"""
    )
    assert module.call("f", np.array([5, 6, 7], "u4"), 1).value == 7
    assert len(covered) == 3
    assert module.call("f", np.array([5], "u4"), 0).value == 5


def test_a_check_is_not_shared_across_a_change_of_its_base(covered):
    machine, module = load("r2 = memw(r0+#0)\nr2 = memw(r0+#4)\nr0 = r1\nr2 = memw(r0+#0)\nr2 = memw(r0+#4)")
    data = machine.allocate(8)
    module.call("f", data, data)
    with fault("out-of-bounds", "null pointer"):
        module.call("f", data, 0)


def test_registers_and_cycles_are_exact_after_a_shared_check_fails_harmlessly(covered):
    _, module = load(
        """r4 = add(r1,#7)
        r2 = memw(r0+#0)
        r4 = add(r4,r2)
        { p0 = cmp.eq(r1,#0); if (p0.new) jump:nt 1f }
        r3 = memw(r0+#4)
        r2 = memw(r0+#8)
        1: r0 = r4"""
    )
    module.call("f", np.array([5, 6, 7], "u4"), 1)
    roomy, tight = (module.call("f", np.full(size, 5, "u4"), 0) for size in (3, 1))
    assert len(covered) == 3
    assert (tight.value, tight.packets, tight.cycles) == (12, roomy.packets, roomy.cycles)
