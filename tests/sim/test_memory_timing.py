"""L2, the bus, prefetches, DMA and gathers, against the rules in docs/timing.md worked out by hand."""

from collections import OrderedDict

import numpy as np
import pytest

from benchmarks.phone_loops import POINTS
from benchmarks.phone_loops import run as run_point
from tests.sim.guest import fault, load, run

LATENCY, LINE_CYCLES, DMA_BYTES = 406, 128 / 18.5, 26.4
SWEEP = """loop1(1f,r2)
    1: { r3 = r0; loop0(2f,r1) }
    2: { v0 = vmem(r3++#1) }:endloop0:endloop1"""


def lost(result):
    return result.cycles - result.core_cycles


@pytest.mark.parametrize(("lines", "misses"), [(8192, 8192), (8193, 8193 + 2 * 9), (9216, 3 * 9216)])
def test_l2_holds_1_mib_in_8_ways_and_starts_cold(lines, misses):
    machine, module = load(SWEEP, cache_model=True)
    first, second = (module.call("f", machine.allocate(128 * lines), lines, 3) for _ in range(2))
    assert first.miss_bytes == 128 * misses and first.cycles == second.cycles


def test_each_set_evicts_its_least_recently_used_line():
    rng = np.random.default_rng(0)
    offsets = rng.integers(0, 12, 5000) * (128 << 10) + rng.integers(0, 600, 5000)
    sets, misses = [OrderedDict() for _ in range(6)], 0
    for line in (end // 128 for offset in offsets.tolist() for end in (offset, offset + 127)):
        held = sets[line % 1024]
        misses += line not in held
        held[line] = held.pop(line, None)
        if len(held) > 8:
            held.popitem(last=False)
    body = "loop0(1f,r2)\n1: r3 = memw(r1++#4)\nr3 = add(r3,r0)\n{ v0 = vmemu(r3+#0) }:endloop0"
    machine, module = load(body, cache_model=True)
    table = machine.allocate(4 * len(offsets), vtcm=True)
    table.bytes.view("u4")[:] = offsets
    assert module.call("f", machine.allocate(12 << 17), table, len(offsets)).miss_bytes == 128 * misses


@pytest.mark.parametrize(("gap", "overlapping"), [(1, 16), (4, 4), (8, 2), (16, 1), (40, 1)])
def test_vector_misses_overlap_within_the_queue(gap, overlapping):
    body = "loop0(1f,#1000)\n1: v0 = vmem(r0++#1)\n" + "v1 = v2\n" * (gap - 1) + "{ nop }:endloop0"
    result = run(body, np.zeros(128_000, "u1"))
    assert result.cycles == pytest.approx(1000 * (LATENCY / overlapping + max(2 * (gap - 16), 0)), rel=0.02)


def test_a_scalar_miss_blocks_and_vtcm_never_misses():
    machine, module = load("r1 = memw(r0+#0)\nr1 = memw(r0+#124)\nr1 = memw(r0+#128)\nv0 = vmem(r0+#1)")
    assert lost(module.call("f", machine.allocate(256))) == pytest.approx(2 * LATENCY, abs=2)
    assert lost(module.call("f", machine.allocate(256, vtcm=True))) == 0


@pytest.mark.parametrize(("store", "transfers"), [("vmem", 1), ("if (q0) vmem", 2)])
def test_stores_wait_only_for_the_bus(store, transfers):
    machine, module = load(f"loop0(1f,r1)\n1: {{ {store}(r0++#1) = v0 }}:endloop0")
    data = machine.allocate(128 * 40_000)
    more = module.call("f", data, 40_000).cycles - module.call("f", data, 20_000).cycles
    assert more == pytest.approx(20_000 * transfers * LINE_CYCLES, rel=0.01)
    assert lost(module.call("f", data, 50)) == 0


def fetch(lines):
    return f"r5 = #128\nr4 = ##{128 << 16 | lines}\nl2fetch(r0,r5:4)\n"


def idle(cycles):
    return f"r6 = ##{cycles}\nloop0(9f,r6)\n9: {{ nop }}:endloop0\n"


def test_a_prefetch_runs_at_the_bus_rate_beside_the_core():
    read = "r1 = ##4000\nloop0(1f,r1)\n1: { v0 = vmem(r0++#1) }:endloop0"
    data = np.zeros(128 * 4000, "u1")
    behind, hidden = (run(fetch(4000) + idle(wait) + read, data, cache_model=True) for wait in (1, 30_000))
    assert behind.cycles == pytest.approx(4000 * LINE_CYCLES + LATENCY, rel=0.02)
    assert lost(hidden) == 0 and hidden.miss_bytes == behind.miss_bytes == data.nbytes


def test_a_fifth_prefetch_drops_the_oldest_that_waits():
    requests = "r2 = r0\n" + (fetch(64) + "r0 = add(r0,##8192)\n") * 5 + idle(5000) + "r1 = memw(r1+r2<<#0)"
    _, module = load(requests)
    waits = [lost(module.call("f", np.zeros(5 * 8192, "u1"), 8192 * n + 4096)) for n in range(5)]
    assert waits == [0, LATENCY, 0, 0, 0]


@pytest.mark.parametrize(("renewal", "misses"), [(fetch(1), 10), ("r1 = memw(r0+#0)\n", 9)])
def test_a_prefetch_does_not_renew_a_line(renewal, misses):
    rivals = [f"r1 = memw(r0+##{way << 17})\n" for way in range(9)]
    body = "".join([*rivals[:8], renewal, idle(1000), rivals[8], rivals[0]])
    assert run(body, np.zeros(9 << 17, "u1"), cache_model=True).miss_bytes == 128 * misses


def test_a_profile_says_which_packet_waited_for_which_buffer_and_why():
    read = "loop0(1f,#1000)\n1: { v0 = vmem(r0++#1) }:endloop0\n"
    data = np.zeros((2, 128_000), "u1")
    result = run(fetch(1000) + read + "r0 = r1\n" + read, data[0], data[1], profile=True)
    fetched, plain = result.profile.stalls
    assert (fetched.buffer, plain.buffer) == ("argument 0", "argument 1")
    assert fetched.cycles + plain.cycles == lost(result)
    assert result.profile.packets[plain.address].memory_cycles == plain.cycles
    assert fetched.bandwidth_cycles > 0.8 * fetched.cycles and plain.bandwidth_cycles < 0.3 * plain.cycles


class Copier:
    """Runs `body` after starting a copy of 64 rows from r1 to r2, by the descriptor at r0."""

    def __init__(self, body, width=1024, **options):
        self.machine, self.module = load("dmstart(r0)\n" + body, **options)
        self.descriptor = self.machine.allocate(32, "descriptor", vtcm=True)
        self.source = self.machine.allocate(1 << 16, "source")
        self.target = self.machine.allocate(1 << 16, "target", vtcm=True)
        self.words = [
            0,
            1 << 24,
            self.source.address,
            self.target.address,
            0,
            64 << 16 | width,
            1024 * 0x10001,
            0,
        ]

    def __call__(self):
        self.descriptor.bytes.view("u4")[:] = self.words
        return self.module.call("f", self.descriptor, self.source, self.target)


@pytest.mark.parametrize(
    "wait",
    ["r0 = dmwait", "r0 = memw(r0+#4)", "1: r0 = dmpoll\n{ p0 = cmp.eq(r0,#0); if (!p0.new) jump:nt 1b }"],
)
def test_a_copy_takes_time_unless_work_hides_it(wait):
    result = Copier(wait + "\nv0 = vmem(r2+#0)", profile=True)()
    assert (
        result.cycles == pytest.approx((1 << 16) / DMA_BYTES + LATENCY, rel=0.03) and result.core_cycles < 50
    )
    [copy] = (each for each in result.profile.intervals if each.activity == "dma")
    assert copy.end - copy.start == pytest.approx((1 << 16) / DMA_BYTES, rel=0.03)
    assert lost(Copier(idle(3000) + wait)()) == 0


def test_a_poll_says_that_the_engine_is_running():
    assert Copier("r0 = dmpoll\nr1 = dmwait")().value64 == 1


@pytest.mark.parametrize(
    ("access", "complaint"),
    [
        ("v0 = vmem(r2+#0)", "read at offset 0 of 'target' .* the target of a DMA"),
        ("memb(r2+#1023+1024) = r3", None),
        ("r3 = memw(r2+#512)", None),
        ("r3 = memw(r2+#1024+508)", "offset 1532 of 'target'"),
        ("v0 = vmem(r1+#0)", None),
        ("vmemu(r1+#3) = v0", "write at offset 384 of 'source' .* the source of a DMA"),
        ("q0 = vsetq(r3)\nif (q0) vmem(r1+#0) = v0", None),
        ("memw(r0+#0) = r3", None),
        ("memw(r0+#8) = r3", "the descriptor of a DMA"),
        (
            "allocframe(#0)\n{ r0 = r1; r1 = #0; r2 = #4 }\ncall memset\ndeallocframe",
            "write at offset 0 of 'source'",
        ),
    ],
)
def test_a_copy_owns_its_bytes_until_it_is_seen_to_end(access, complaint):
    copier = Copier("r3 = #0\n" + idle(9000) + access + "\nr0 = dmwait", width=512)
    if complaint is None:
        copier()
        return
    with fault("dma", rf"(?s){complaint}.*\(f\+0x.*started it in .*\(f\+0x0\): {{ dmstart"):
        copier()


def test_a_call_must_not_return_with_a_copy_in_flight():
    copier = Copier("p0 = cmp.eq(r1,#0)\nif (!p0) jumpr r31\nr0 = dmwait")
    with fault("dma", r"(?s)returns while a DMA copy to .*'target'.*jumpr.*started in .*dmstart"):
        copier()
    assert copier.module.call("f", copier.descriptor, 0).value == 0


GATHER = "m0 = r3\nv0 = vmem(r1+#0)\n{ vtmp.w = vgather(r0,m0,v0.w).w; vmem(r2+#0) = vtmp.new }\n"


@pytest.mark.parametrize(("stride", "latency"), [(4, 48), (512, 48 * 9 // 2)])
def test_a_gathers_result_comes_later_when_lanes_share_a_bank(stride, latency):
    cycles = []
    for line in (0, 1):
        machine, module = load(GATHER + f"v1 = vmem(r2+#{line})")
        table, offsets, found = (machine.allocate(1 << 14, vtcm=True) for _ in range(3))
        offsets.bytes.view("i4")[:32] = np.arange(32) * stride
        cycles.append(module.call("f", table, offsets, found, table.size - 1).core_cycles)
    assert cycles[0] - cycles[1] == latency - 2


@pytest.mark.parametrize(
    ("in_vtcm", "last", "complaint"),
    [
        ((False, True), 127, "region of 128 bytes, from offset 0 of 'table' .* is outside VTCM"),
        ((True, False), 127, "result goes to offset 0 of 'found' .* outside VTCM"),
        ((True, True), 4096, "crosses the end of its page"),
        ((True, True), -1, "crosses the end of its page"),
    ],
)
def test_a_gather_needs_one_page_of_vtcm(in_vtcm, last, complaint):
    machine, module = load(GATHER)
    table, found = (
        machine.allocate(4096, n, vtcm=v) for n, v in zip(("table", "found"), in_vtcm, strict=True)
    )
    with fault("gather", complaint):
        module.call("f", table, np.zeros(32, "i4"), found, last)


@pytest.mark.parametrize("is_single_page", [False, True])
def test_vtcm_comes_in_several_pages_unless_one_is_asked_for(is_single_page):
    body = """allocframe(#0)
        r0 = ##8192
        call HAP_request_VTCM
        { r3 = #8191; v0 = #0 }
        m0 = r3
        vscatter(r0,m0,v0.w).w = v0
        deallocframe"""
    if is_single_page:
        run(body, 0, 1)
        return
    with fault("gather", "a scatter's region .* crosses"):
        run(body, 0, 0)


@pytest.mark.parametrize("point", POINTS, ids=[str(number + 1) for number in range(len(POINTS))])
def test_the_model_is_near_a_phone(point):
    assert run_point(point)[1] == pytest.approx(point.phone_ms, rel=point.goal)
