"""Reading what was never written is a fault where it reaches an output, and nowhere else."""

import numpy as np
import pytest

import hvxdsl as hx
from hvxdsl.sim import Machine, SimulationError

COMBINE = {
    "add": (lambda a, b: a + b, np.sum),
    "maximum": (hx.maximum, np.max),
    "minimum": (hx.minimum, np.min),
}


def never_cleared(memory, operation="add", dtype=hx.f32, clears=False):
    combine, reduce = COMBINE[operation]

    @hx.kernel
    def fold(k):
        x, y = k.input("x", dtype, (3, dtype.lanes)), k.output("y", dtype, (dtype.lanes,))
        total = (
            y if memory == "y" else k.scratch(dtype, y.shape, memory="vtcm" if memory == "VTCM" else "ddr")
        )
        if clears:
            total.vector[0] = x.vector[0, 0]
        for r in k.range(int(clears), 3):
            total.vector[0] = combine(total.vector[0], x.vector[r, 0])
        y.vector[0] = total.vector[0]

    fold.reference(snr_db=100.0)(lambda x: reduce(x, 0))
    return fold


@pytest.mark.parametrize(
    ("memory", "operation", "dtype"),
    [
        *((memory, "add", hx.f32) for memory in ("y", "workspace", "VTCM")),
        ("VTCM", "maximum", hx.f32),
        ("y", "minimum", hx.f32),
        ("workspace", "maximum", hx.u8),
        ("workspace", "minimum", hx.u8),
        ("y", "minimum", hx.i16),
    ],
    ids=str,
)
def test_a_call_names_the_memory_and_the_output(memory, operation, dtype):
    x = np.arange(3 * dtype.lanes).reshape(3, -1).astype(dtype.numpy) // 4
    with hx.load(never_cleared(memory, operation, dtype).build()) as dsp:
        for _ in range(2):
            with pytest.raises(
                SimulationError, match=rf"never written in {memory}, .* of y depend"
            ) as caught:
                dsp(x=x)
            assert caught.value.kind == "uninitialised"


@pytest.mark.parametrize("memory", ["y", "workspace", "VTCM"])
def test_verify_passes_only_the_kernel_that_clears(memory):
    assert hx.verify(never_cleared(memory, clears=True)).passed
    assert f"never written in {memory}" in hx.verify(never_cleared(memory)).failures[-1]


def test_an_unchecked_call_still_shows_the_poison():
    for options in ({"check_reads": False}, {"machine": Machine()}):
        with hx.load(never_cleared("y").build(), **options) as dsp:
            assert not (abs(dsp(x=np.ones((3, 32)))["y"]) < 1e30).any()


@hx.kernel
def padded(k, valid: int = 20):
    x, y = k.input("x", hx.i32, (20,)), k.output("y", hx.i32, (32,))
    row = k.scratch(hx.i32, (32,), memory="vtcm")
    for t in k.range(20):
        row[t] = x[t]
    y.vector[0] = hx.where(k.lane_index(hx.i32) < valid, row.vector[0], 0)


def test_junk_that_is_masked_is_legal():
    x = np.arange(20)
    with hx.load(padded.build(), check_reads=True) as dsp:
        assert dsp(x=x)["y"].tolist() == [*x, *[0] * 12]
    with hx.load(padded.build(valid=21)) as dsp, pytest.raises(SimulationError, match=r"1 of .* y\[20\]"):
        dsp(x=x)


@hx.kernel
def count(k):
    y, total = k.output("y", hx.i32, (4, 32)), k.state("total", hx.i32, (4, 32))
    for r in k.parallel(4):
        total.vector[r, 0] += 1
        y.vector[r, 0] = total.vector[r, 0]


@pytest.mark.parametrize("threads", [1, 2])
def test_the_check_leaves_state_and_cycles_alone(threads):
    library, costs = count.build(threads=threads), []
    for check_reads in (True, False):
        with hx.load(library, check_reads=check_reads) as dsp:
            assert [dsp()["y"][3, 0] for _ in range(3)] == [1, 2, 3]
            costs.append(dsp.last.cycles)
    assert costs[0] == pytest.approx(costs[1], rel=0.02)


@hx.kernel
def lookup(k):
    x, y, index = k.input("x", hx.i32, (8,)), k.output("y", hx.i32, (1,)), k.scratch(hx.i32, (1,))
    y[0] = x[index[0] & 7]


def test_junk_that_only_chooses_an_element_is_found():
    with hx.load(lookup.build()) as dsp, pytest.raises(SimulationError, match="in workspace"):
        dsp(x=np.arange(8))
