"""What a profile says of memory, threads and copies."""

import json
import re

import numpy as np
import pytest

import hvxdsl as hx
from hvxdsl.ops import stream
from hvxdsl.profile import profile_function, profile_kernel
from tests.sim.guest import object_file

LINES, LATENCY, LINE_CYCLES = 1000, 406, 128 / 18.5
FETCH = f"r5 = #128\nr4 = ##{128 << 16 | LINES}\nl2fetch(r0,r5:4)\n"


def reading(before, work):
    """Each trip reads a new line of the first argument, and the same one of the second."""
    products = "v1.w = vmpyie(v2.w,v2.uh)\n" * work
    loop = f"loop0(1f,#{LINES})\n1: v0 = vmem(r0++#1)\n{products}{{ v3 = vmem(r1+#0) }}:endloop0"
    return profile_function(
        object_file(before + loop), "f", np.zeros((LINES, 128), "u1"), np.zeros(128, "u1")
    )


@pytest.mark.parametrize(
    ("before", "work", "verdict", "cycles"),
    [("", 14, "latency", LATENCY), (FETCH, 0, "bandwidth", LINE_CYCLES), (FETCH, 14, "pipe", 32)],
    ids=["no prefetch", "little work", "much work"],
)
def test_a_loop_is_bound_by_what_sets_its_time(before, work, verdict, cycles):
    report = reading(before, work)
    (loop,) = report.loops
    assert loop.cycles / LINES == pytest.approx(cycles, rel=0.07)
    if verdict != "pipe":
        assert (
            loop.tensors[0].name == "argument 0" and loop.tensors[0].memory_cycles > 0.8 * loop.memory_cycles
        )
        assert re.search(rf"waits for memory: argument 0 \d+\.\d% \({verdict}\)", str(report))
    assert loop.bound_by == json.loads(json.dumps(report.as_dict()))["loops"][0]["bound_by"] == verdict
    assert report.cycles - report.core_cycles == sum(each.memory_cycles for each in report.tensors)


@hx.kernel
def halves(k):
    x, y = k.input("x", hx.i32, (2, 64, 512)), k.output("y", hx.i32, (2, 64, 512))
    for half in k.parallel(2):
        for source, target in stream(k, [x.at(half)], [y.at(half)], rows=16):
            for r in k.range(16):
                for t in k.range(0, 512, 32):
                    target.vector[r, t] = source.vector[r, t] + 1


def test_the_timeline_has_a_row_for_each_thread_and_for_its_copies():
    report = profile_kernel(halves, threads=2)
    copies = [each for each in report.intervals if each.activity == "dma"]
    # Each thread brings in four tiles, and sends four out.
    assert len(copies) == 16 and len({each.thread for each in copies}) == 2
    assert {each.name for each in report.tensors[:2]} == {"x", "y"}
    rows = re.findall(
        r'<td class="text">([\w ]+)</td><td class="number">\d+%</td><td><svg.*?</svg>', report.html()
    )
    assert rows == ["caller", "its DMA", "worker 1", "its DMA"]
    assert "Timeline" not in reading("", 0).html()
