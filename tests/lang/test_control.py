import itertools

import numpy as np
import pytest

import hvxdsl as hx
from tests.lang.running import run


@pytest.mark.parametrize("opt", [0, 2])
@pytest.mark.parametrize("step", [1, 3, 32, -1, -5])
def test_run_time_ranges_are_pythons(step, opt):
    @hx.kernel
    def kernel(k):
        start, stop, y = k.scalar("start", hx.i32), k.scalar("stop", hx.i32), k.output("y", hx.i32, 2)
        total, trips = k.var(hx.i32, scalar=True), k.var(hx.i32, scalar=True)
        for i in k.range(start, stop, step):
            total += i * i
            trips += 1
        y[0], y[1] = total, trips

    with hx.load(kernel.build(opt=opt)) as dsp:
        for start, stop in itertools.product((-70, -1, 0, 1, 2, 7, 64), repeat=2):
            indices = range(start, stop, step)
            assert dsp(start=start, stop=stop)["y"].tolist() == [sum(i * i for i in indices), len(indices)]


@pytest.mark.parametrize("opt", [0, 2])
def test_deep_triangular_loops_branches_and_swaps(opt):
    def kernel(k):
        y = k.output("y", hx.i32, 2)
        a, b = k.var(hx.i32, 1, scalar=True), k.var(hx.i32, 2, scalar=True)
        for i in k.range(4):
            for j in k.range(i):
                for m in k.range(3):
                    for n in k.range(j, 1100, 500):
                        with k.when((m + n) % 2 == 0):
                            old = a.get()
                            a.set(b)
                            b.set(old)
                        with k.otherwise():
                            a += b + i
        y[0], y[1] = a, b

    a, b = 1, 2
    for i in range(4):
        for j, m in itertools.product(range(i), range(3)):
            for n in range(j, 1100, 500):
                a, b = (b, a) if (m + n) % 2 == 0 else (a + b + i, b)
    assert run(kernel, {}, opt=opt)["y"].tolist() == [a, b]


def test_a_loop_of_no_trips_does_not_run_and_a_long_one_does():
    def kernel(k):
        y, total = k.output("y", hx.i32, 32), k.var(hx.i32, 5)
        for _ in k.range(0):
            total += 1
        for _ in k.range(70_000):
            total += 2
        y.vector[0] = total

    assert (run(kernel, {})["y"] == 140_005).all()


def test_temporaries_helpers_and_lists_of_variables_are_no_mistake():
    def rows(k):
        yield from k.range(4)

    def kernel(k):
        x, y = k.input("x", hx.i32, (4, 32)), k.output("y", hx.i32, 32)
        first = v = x.vector[0, 0]
        sums = [k.var(hx.i32) for _ in range(2)]
        for r in rows(k):
            v = x.vector[r, 0] + first
            for index in range(2):
                part = v if index == 0 else part + v  # noqa: F821
                sums[index] += part
            with k.when(r > 0):
                v = v + x.vector[r - 1, 0]
                sums[0] += v
        y.vector[0] = sums[0] + sums[1]

    x = np.arange(128).reshape(4, 32)
    expected = 3 * (x + x[0]).sum(0) + (x[1:] + x[0] + x[:-1]).sum(0)
    np.testing.assert_array_equal(run(kernel, {"x": x})["y"], expected)


@pytest.mark.parametrize("dtype", [hx.i32, hx.u32], ids=str)
def test_ends_may_be_any_distance_apart(dtype):
    limits = np.iinfo(dtype.numpy)
    ends = [
        limits.min,
        limits.min + 1,
        limits.min + 2**31 - 1,
        limits.min + 2**31,
        5,
        limits.max - 1,
        limits.max,
    ]
    steps = [1 << 28, -(1 << 28), 3 << 27, 999_999_999, -1_000_000_007, 2**31 - 1, -(2**31)]
    pairs = [(a, b) for a in ends for b in ends]

    def spans(a, b):
        return [*((a, b, step) for step in steps), (7, b, steps[0]), (a, 7, steps[3]), (a, 0, steps[4])]

    @hx.kernel
    def count(k):
        x, y = k.input("x", dtype, (len(pairs), 2)), k.output("y", hx.i32, (len(pairs), 10, 2))
        for row in k.range(len(pairs)):
            for column, bounds in enumerate(spans(x[row, 0], x[row, 1])):
                trips, last = k.var(hx.i32, scalar=True), k.var(hx.i32, scalar=True)
                for index in k.range(*bounds):
                    trips += 1
                    last.set(index)
                y[row, column, 0], y[row, column, 1] = trips, last

    expected = [
        [(len(each := range(*bounds)), (*each[-1:], 0)[0]) for bounds in spans(*pair)] for pair in pairs
    ]
    with hx.load(count.build()) as dsp:
        assert np.array_equal(dsp(x=np.array(pairs, dtype.numpy))["y"], np.array(expected).astype("i4"))


@pytest.mark.parametrize("step", [1, -1, 2])
def test_a_loop_whose_ends_are_far_the_wrong_way_round_does_not_run(step):
    @hx.kernel
    def backwards(k):
        y = k.output("y", hx.i32, (1,))
        y[0] = 0
        for _ in k.range(*(5, k.scalar("n", hx.i32))[:: 1 if step > 0 else -1], step):
            y[0] = 1

    with hx.load(backwards.build()) as dsp:
        assert [dsp(n=n)["y"][0] for n in (-(2**31), 5, 6)] == [0, 0, 1]


@pytest.mark.parametrize(
    "ends",
    [
        lambda a, b: (a - (2**31 - 1) - 1, 2**31 - 1 - b),
        lambda a, b: (2**31 - 1 - b, a - (2**31 - 1) - 1),
        lambda a, b: (a * -(2**30), a * 2**30 + b),
    ],
    ids=["the constants overflow", "they do so downward", "the factors overflow"],
)
@pytest.mark.parametrize("step", [2**30, 3 * 2**27 + 1, -(2**29)])
def test_ends_whose_difference_overflows_while_it_is_recorded(ends, step):
    @hx.kernel
    def count(k):
        trips = k.var(hx.i32, 0, scalar=True)
        for _ in k.range(*ends(k.scalar("a", hx.i32, 0, 1), k.scalar("b", hx.i32, 0, 9)), step):
            trips += 1
        k.output("y", hx.i32, 1)[0] = trips

    with hx.load(count.build()) as dsp:
        for a, b in ((0, 0), (1, 0), (0, 9), (1, 9)):
            assert dsp(a=a, b=b)["y"][0] == len(range(*ends(a, b), step))
