import itertools
import random

import numpy as np
import pytest

import hvxdsl as hx
from hvxdsl.compiler.ir.linear import Linear, Value
from hvxdsl.compiler.ir.nodes import Access, Buffer
from hvxdsl.compiler.packets.dependences import may_overlap
from hvxdsl.compiler.witness import can_meet

FAR = 3 << 29


@hx.kernel
def far_index(k):
    """Four times `at` overflows, though the index is small."""
    at, x = k.scalar("at", hx.i32, FAR, FAR + 15), k.input("x", hx.i32, 4)
    y, z = k.output("y", hx.i32, 32), k.output("z", hx.i32, 1)
    y.vector[0] = 0
    y[at - FAR] = x[0] * x[1] * x[2] * x[3]
    z[0] = y[5]


@pytest.mark.parametrize("opt", [1, 2])
def test_a_load_waits_for_a_store_whose_address_wraps(opt):
    with hx.load(far_index.build(opt=opt)) as dsp:
        assert [dsp(at=FAR + index, x=[1, 2, 3, 4])["z"][0] for index in (4, 5)] == [0, 24]


def test_a_recurrence_whose_address_wraps():
    @hx.kernel
    def kernel(k):
        back, y = k.scalar("back", hx.i32, FAR + 1, FAR + 2) - FAR, k.output("y", hx.i32, 42)
        y[0] = y[1] = 1
        for i in k.range(2, 42):
            y[i] = y[i - back] * 3

    with hx.load(kernel.build()) as dsp:
        np.testing.assert_array_equal(dsp(back=FAR + 2)["y"], (3 ** (np.arange(42) // 2)).astype("i4"))


@pytest.mark.parametrize("trips", [3, 60])
def test_stores_that_follow_a_variable(trips):
    @hx.kernel
    def kernel(k):
        x, y = k.input("x", hx.i32, 64), k.output("y", hx.i32, (3, 64))
        count = k.var(hx.i32, 0, scalar=True)
        for i in k.range(trips, peel=False):
            for row in range(3):
                y[row, count] = x[i] + row
            count += x[i] & 1
        for i in k.range(count, 64):
            y[0, i] = y[1, i] = y[2, i] = -1

    x = np.random.default_rng(0).integers(0, 100, 64)
    odd, expected = x[:trips][x[:trips] % 2 == 1], np.full((3, 64), -1)
    expected[:, : len(odd)] = odd + np.arange(3)[:, None]
    with hx.load(kernel.build()) as dsp:
        np.testing.assert_array_equal(dsp(x=x)["y"], expected)


def test_both_alias_tests_agree_with_trying_every_value():
    rng, buffer = random.Random(0), Buffer("b", 1 << 20, writable=True)
    meetings = 0
    for _ in range(1500):
        lows = [rng.choice([0, -3, 1 << 30, -(1 << 31), 3 << 23]) for _ in range(rng.randint(0, 3))]
        terms = {
            Value("R", low, low + rng.randint(1, 4)): rng.choice([1, 4, -4, 128, 384, 1 << 30, (1 << 31) - 4])
            for low in lows
        }
        ranges = (range(value.low, value.high + 1) for value in terms)
        sums = [sum(map(int.__mul__, terms.values(), numbers)) for numbers in itertools.product(*ranges)]
        start, sizes = rng.choice([0, (1 << 31) - 2]), rng.choices([1, 4, 128], k=2)
        constant = start - rng.choice(sums) + rng.choice([0, 3, -3, 4, -128, 127, 1000])
        first = Access(buffer, Linear(constant, terms), sizes[0])
        second = Access(buffer, Linear(start), sizes[1])
        meets = any((constant + each - start + sizes[0] - 1) % 2**32 < sum(sizes) - 1 for each in sums)
        assert may_overlap(first, second) >= meets and can_meet(first, second) == meets
        meetings += meets
    assert 300 < meetings < 1200
