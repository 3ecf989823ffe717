import numpy as np
import pytest

import hvxdsl as hx
from benchmarks.plain_loops import LOOPS
from tests.lang.running import edgy


@hx.kernel
def dot_tile(k, first: int = 0, trips: int = -1, unused: int = -1):
    a, b = k.input("a", hx.u32, (8, 64)), k.input("b", hx.u8, (64, 128))
    c, count = k.output("c", hx.u32, (8, 32)), k.scalar("count", hx.i32, 0, 60)
    sums = [k.var(hx.u32) for _ in range(8)]
    for q in k.range(first, first + (count if trips < 0 else trips)):
        for row, total in enumerate(sums):
            total.set(k.op.Vuw_vrmpyacc_VuwVubRub(total.get(), b.vector[q, 0], a[row, q]))
    for row, total in enumerate(sums):
        c.vector[row, 0] = 0 if row == unused else total


@pytest.mark.parametrize(
    ("first", "trips", "unused"), [(0, -1, -1), (2, 31, 3), (0, 40, -1), (1, -1, -1)], ids=str
)
def test_adjacent_words_are_loaded_in_pairs_where_they_are_aligned(first, trips, unused):
    a, b = edgy(hx.u32, 8 * 64, 1).reshape(8, 64), edgy(hx.u8, 64 * 128, 2).reshape(64, 128)
    library = dot_tile.build(first=first, trips=trips, unused=unused)
    assert ("++#8)" in library.assembly) == (first % 2 == 0)
    with hx.load(library) as dsp:
        for count in (0, 1, 2, 3, 7, 59, 60) if trips < 0 else (trips,):
            used = slice(first, first + count)
            left, right = a.view("u1").reshape(8, 64, 4)[:, used], b.reshape(64, 32, 4)[used]
            expected = np.einsum("rqi,qci->rc", left.astype("i8"), right)
            expected[np.arange(8) == unused] = 0
            np.testing.assert_array_equal(dsp(a=a, b=b, count=count)["c"], expected)


@pytest.mark.parametrize("apart", ["constant", "run-time"])
@pytest.mark.parametrize("order", [range(30), range(29, -1, -1), [7 * i % 30 for i in range(30)]], ids=str)
def test_many_rows_share_one_pointer(order, apart):
    @hx.kernel
    def kernel(k):
        x, y = k.input("x", hx.i32, (60, 640)), k.output("y", hx.i32, (30, 576))
        step = 2 if apart == "constant" else k.scalar("step", hx.i32, 1, 2)
        for t in k.range(0, 576, 32):
            for row in order:
                y.vector[row, t] = x.vector[row * step, t] - x.vector[row * step, t + 64]

    x, library = edgy(hx.i32, 60 * 640, 3).reshape(60, 640), kernel.build()
    assert not any("scalar" in note for note in library.notes)
    with hx.load(library) as dsp:
        y = dsp(x=x, **({} if apart == "constant" else {"step": 2}))["y"]
    np.testing.assert_array_equal(y, x[::2, :576] - x[::2, 64:])


def test_rows_that_are_read_in_step_keep_a_pointer_each():
    """Unrolled, the pool has more clusters than registers, but only three are in use at once."""
    kernel, x = LOOPS["max_pool"], np.random.default_rng(0).normal(size=(33, 33, 64)).astype("f2")
    taps = [x[row : row + 31 : 2, column : column + 31 : 2] for row in range(3) for column in range(3)]
    with hx.load(kernel.build()) as dsp:
        np.testing.assert_array_equal(dsp(x=x)["y"], np.max(taps, 0))
        # Each row of outputs loads three rows of 33, at two cycles a load.
        assert dsp.last.core_cycles < 1.1 * 16 * 3 * 33 * 2
