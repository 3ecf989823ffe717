"""A packet's instructions act at once, in every tier."""

import itertools
from contextlib import nullcontext

import numpy as np
import pytest

from hvxdsl.sim.engine import optimiser
from tests.sim.guest import TIERS, fault, has_regions, load, run

TWO_COMPOUNDS = """{ p1 = cmp.gtu(r0,r1); if (!p1.new) jump:nt 2f
      p1 = tstbit(r0,#0); if (p1.new) jump:nt 1f }
    r1 = #99
    1: r1 = #7
    2:"""


@pytest.fixture(params=TIERS)
def call(request, monkeypatch):
    """Calls `f`. It first runs on copies, so that the tier has taken over by the call that counts."""

    def call(body, *arguments):
        monkeypatch.setattr(optimiser, "THRESHOLDS", TIERS[request.param])
        machine, module = load(body)
        first = module.call("f", *(a.copy() if isinstance(a, np.ndarray) else a for a in arguments))
        assert has_regions(machine) == (request.param == "regions")
        result = module.call("f", *arguments)
        assert (result.packets, result.cycles) == (first.packets, first.cycles)
        return result

    return call


@pytest.mark.parametrize(
    ("body", "arguments", "r0", "r1"),
    [
        ("{ r0 = r1; r1 = r0 }", (1, 2), 2, 1),
        ("{ r0 = add(r1,#1); r1 = add(r2,#1); r2 = add(r0,#1) }\nr1 = add(r1,r2)", (10, 20, 30), 21, 42),
        ("{ if (p0.new) r0 = #5; if (!p0.new) r0 = #6; p0 = cmp.gt(r0,r1) }", (2, 1), 5, 1),
        ("{ if (p0.new) r0 = #5; if (!p0.new) r0 = #6; p0 = cmp.gt(r0,r1) }", (1, 2), 6, 2),
        ("p0 = cmp.eq(r0,r0)\n{ p0 = cmp.gt(r0,r0); r1 = mux(p0,#7,#8) }\nr0 = p0", (1,), 0, 7),
        ("{ p1 = cmp.gt(r0,#0); p1 = cmp.gt(r1,#0) }\nr0 = p1", (1, 1), 0xFF, 1),
        ("{ p1 = cmp.gt(r0,#0); p1 = cmp.gt(r1,#0) }\nr0 = p1", (0, 1), 0, 1),
        ("{ p1 = cmp.gt(r0,#0); p1 = cmp.gt(r1,#0) }\nr0 = p1", (1, 0), 0, 0),
        ("{ r0 = add(r0,r0):sat; r1 = usr }\nr0 = usr", (0x7FFFFFFF,), 1, 0),
        ("p0 = cmp.eq(r0,#1)\n{ if (p0) jump 1f; jump 2f }\n1: r1 = #9\n2:", (1, 4), 1, 9),
        ("p0 = cmp.eq(r0,#1)\n{ if (p0) jump 1f; jump 2f }\n1: r1 = #9\n2:", (0, 4), 0, 4),
        ("{ r2 = add(r0,#1); if (cmp.eq(r2.new,#4)) jump:t 1f }\nr1 = #0\n1:", (3, 8), 3, 8),
        (TWO_COMPOUNDS, (2, 1), 2, 1),
        (TWO_COMPOUNDS, (3, 1), 3, 7),
        ("loop0(1f,r0)\n1: { r1 = add(r1,#1) }:endloop0\nr0 = lc0", (5, 0), 1, 5),
        ("loop0(1f,r0)\n1: { r1 = add(r1,#1) }:endloop0\nr0 = lc0", (0, 0), 0, 1),
        ("loop1(1f,#3)\n1: loop0(2f,#4)\n2: { r0 = add(r0,#1) }:endloop0:endloop1", (0, 0), 12, 0),
        ("p3 = sp2loop0(1f,#5)\n1: { if (p3) r0 = add(r0,#1); r1 = add(r1,#1) }:endloop0", (0, 0), 3, 5),
    ],
)
def test_scalar_packets(call, body, arguments, r0, r1):
    assert call(body, *arguments).value64 == r1 << 32 | r0


@pytest.mark.parametrize(
    ("body", "value", "stored"),
    [
        ("{ memw(r0) = r1; r0 = memw(r0) }", 7, 9),
        ("{ memw(r0) = r1; r0 = memw(r0) }:mem_noshuf", 9, 9),
        ("{ r2 = add(r1,#1); memw(r0) = r2.new }\nr0 = r2", 10, 10),
        ("r2 = #3\n{ memw(r0) = r1; memb(r0) = r2 }\nr0 = memw(r0)", 3, 3),
        ("r2 = memw_locked(r0)\nmemw_locked(r0,p0) = r1\nmemw_locked(r0,p1) = r2\nr0 = p1", 0, 9),
    ],
)
def test_memory_order_in_a_packet(call, body, value, stored):
    cell = np.array([7], "u4")
    assert (call(body, cell, 9).value, cell[0]) == (value, stored)


@pytest.mark.parametrize(
    ("packet", "v0", "v2"),
    [
        ("{ v0 = vmem(r0+#2); v2.w = vadd(v0.w,v1.w) }", 100, 11),
        ("{ v0.cur = vmem(r0+#2); v2.w = vadd(v0.w,v1.w) }", 100, 110),
        ("{ v0.tmp = vmem(r0+#2); v2.w = vadd(v0.w,v1.w) }", 1, 110),
        ("{ if (p0) v0.cur = vmem(r0+#2); v2.w = vadd(v0.w,v1.w) }", 1, 11),
        ("{ if (!p0) v0.tmp = vmem(r0+#2); v2.w = vadd(v0.w,v1.w) }", 1, 110),
        (
            "{ v0.tmp = vmem(r0+#2); v2.w = vadd(v0.w,v1.w); vmem(r0+#3) = v2.new }\nv0 = vmem(r0+#3)",
            110,
            110,
        ),
        ("v2 = v1\n{ v0 = v2; v2 = v0 }", 10, 1),
    ],
)
def test_vector_forwarding(call, packet, v0, v2):
    rows = np.array([1, 10, 100, 0], "i4")[:, None] * np.arange(1, 33, dtype="i4")
    start = "p0 = cmp.gt(r0,r0)\nv0 = vmem(r0+#0)\nv1 = vmem(r0+#1)"
    call(f"{start}\n{packet}\nvmem(r0+#0) = v0\nvmem(r0+#1) = v2", rows)
    assert np.array_equal(rows[:2], np.array([[v0], [v2]]) * np.arange(1, 33))


def test_a_gather_feeds_its_store(call):
    table, offsets, found = (
        np.arange(64, dtype="i4") * 3,
        np.arange(32, dtype="i4")[::-1] * 8,
        np.zeros(32, "i4"),
    )
    body = """allocframe(#16)
        { memd(r29+#0) = r1:0; memw(r29+#8) = r2; r1:0 = combine(#1,##4096) }
        call HAP_request_VTCM
        { r5:4 = memd(r29+#0); r2 = memw(r29+#8); r3 = #255 }
        { v1 = vmem(r4+#0); m0 = r3 }
        { v2 = vmem(r4+#1); vmem(r0+#0) = v1 }
        { v0 = vmem(r5+#0); vmem(r0+#1) = v2 }
        { vtmp.w = vgather(r0,m0,v0.w).w; vmem(r0+#2) = vtmp.new }
        v0 = vmem(r0+#2)
        vmem(r2+#0) = v0
        deallocframe"""
    call(body, table, offsets, found)
    assert np.array_equal(found, table[offsets // 4])


def test_an_illegal_packet_stops_the_run_when_it_is_reached():
    three_stores = "p0 = cmp.eq(r0,#0)\nif (p0) jumpr r31\n.word 0xa1854100, 0xa1854201, 0xa185c302"
    run(three_stores, 0)
    with fault("invalid-packet", r"illegal: .*f\+0x8"):
        run(three_stores, 1)


@pytest.mark.parametrize(
    ("packet", "clashes"),
    [
        ("if (p0) r5 = #3; if (p1) r5 = #4", lambda a, b: a and b),
        ("if (!p0) r5:4 = combine(r2,r2); if (p1) r5 = memw(r2)", lambda a, b: b and not a),
        ("if (p0) v0 = v1; if (!p1) v0 = v2", lambda a, b: a and not b),
        ("p0 = cmp.eq(r1,#0); if (p0.new) r5 = #3; if (!p1) r5 = #4", lambda a, b: not b),
        ("if (p0) r5 = #3; if (p1) r4 = #4", lambda a, b: False),
    ],
)
def test_two_conditional_writes_must_not_both_happen(call, packet, clashes):
    body = f"{{ p0 = cmp.eq(r0,#1); p1 = cmp.eq(r1,#1) }}\n{{ {packet} }}"
    for a, b in itertools.product((0, 1), repeat=2):
        with fault("invalid-packet", "both conditions hold") if clashes(a, b) else nullcontext():
            call(body, a, b, np.zeros(1, "i4"))


@pytest.mark.parametrize(
    ("offset", "writable", "kind"),
    [(128, True, None), (4096, True, "out-of-bounds"), (0, False, "read-only")],
)
def test_a_masked_store_needs_its_page_whatever_its_mask(offset, writable, kind):
    machine, module = load("q0 = vcmp.gt(v0.w,v0.w)\nif (q0) vmem(r0+#0) = v0")
    with fault(kind, "page that cannot be written") if kind else nullcontext():
        module.call("f", machine.allocate(128, writable=writable).address + offset)


@pytest.mark.parametrize(("sums", "lanes"), [("uw", "ub"), ("w", "b")])
def test_vrmpy_by_a_register_pair_is_one_by_each_word(call, sums, lanes):
    rng = np.random.default_rng(0)
    values = rng.integers(0, 256, 128).astype("u1" if lanes == "ub" else "i1")
    factors, found = rng.integers(0, 256, (2, 4)).astype("u1"), np.zeros((2, 32), "i4")
    product = f"vrmpy(v2.{lanes},r5:4.ub)"
    body = f"v2 = vmem(r0+#0)\nr5:4 = memd(r1+#0)\nv1:0.{sums} = {product}\nv1:0.{sums} += {product}\n"
    call(body + "vmem(r2+#0) = v0\nvmem(r2+#1) = v1", values, factors, found)
    assert np.array_equal(found, 2 * factors.astype(int) @ values.reshape(32, 4).T.astype(int))


def test_c21_counts_packets():
    assert run(".word 0x6a15c001\nnop\nnop\n.word 0x6a15c000\nr0 = sub(r0,r1)").value == 3


@pytest.mark.parametrize("word", ["0x6a1dc000", "0xffffffff", "0x1f3f3fff"])
def test_a_word_that_is_no_instruction_is_named_as_it_stands(word):
    with fault("invalid-packet", f"{word} is no "):
        run(f".word {word}")
