"""Sizes that are known only at run time, and what happens at their bounds."""

import itertools
import random

import numpy as np
import pytest
from onnx import helper

import hvxdsl as hx
from hvxdsl.fastrpc import StatusError
from hvxdsl.graph import sizes
from tests.graph.support import Model, assert_agrees, assert_close, reference


def test_simplifying_keeps_every_value():
    rng, symbols = random.Random(0), [sizes.Symbol("a", 0, 9), sizes.Symbol("b", 2, 7)]
    points = list(itertools.product(range(10), range(2, 8)))
    rules = [
        (int.__add__, lambda a, b: a + b),
        (int.__sub__, lambda a, b: a - b),
        (int.__mul__, lambda a, b: a * b),
    ]
    rules += [(min, sizes.minimum), (max, sizes.maximum)]

    def grow(depth):
        if not depth:
            at, number = rng.randrange(3), rng.randint(-4, 9)
            return (
                (number, [number] * len(points))
                if at == 2
                else (sizes.size_of(symbols[at]), [p[at] for p in points])
            )
        size, values = grow(depth - 1)
        if rng.random() < 0.3:
            divisor = rng.choice([2, 3, 4, 6, -2])
            return size // divisor, [each // divisor for each in values]
        (other, others), (plain, symbolic) = grow(depth - 1), rng.choice(rules)
        return symbolic(size, other), list(map(plain, values, others))

    for _ in range(100):
        size, values = grow(3)
        assert [sizes.evaluate(size, dict(zip(symbols, point, strict=True))) for point in points] == values
        assert sizes.bounds(size)[0] <= min(values) and max(values) <= sizes.bounds(size)[1]


@pytest.fixture(scope="module")
def stretcher():
    """Its output is twice as long as the sum of its input."""
    m = Model()
    frames = m.Range(0, m.ReduceSum(m.input("durations", ["tokens"], "i8"), keepdims=0), 1)
    m.Tile(m.Gather(m.random(30), frames, name="lookup"), [2], outputs=["wave"])
    return m.proto(helper.make_tensor_value_info("wave", 1, ["samples"]))


def test_a_size_that_depends_on_data(stretcher):
    with hx.load(hx.compile(stretcher, max={"tokens": 4, "samples": 81})) as dsp:
        for durations in ([1], [9, 20, 1]):
            assert_close(dsp(durations=durations), reference(stretcher, {"durations": np.array(durations)}))
        with pytest.raises(
            StatusError, match=r"14: .*\(Range\) takes, which samples=81 bounds, is 41, but must be 1..40"
        ):
            dsp(durations=[40, 1])
        with pytest.raises(
            StatusError, match=r'14: node 2 "lookup" \(Gather\) has an index outside an axis of size 30'
        ):
            dsp(durations=[31])
        with pytest.raises(StatusError, match=r"tokens is 5, but must be 1..4"):
            dsp(durations=[1] * 5)
        with pytest.raises(hx.HvxError, match="durations holds 4294967297, which does not fit in i32"):
            dsp(durations=[2**32 + 1])


@pytest.mark.parametrize(
    ("maxima", "message"),
    [
        ({"samples": 80}, "no size is given for tokens\nGive --max tokens=N"),
        (
            {"tokens": 4},
            r"\(Range\) takes a size from data, which has no bound\nGive one with --max samples=N",
        ),
        ({"token": 4}, "no free dimension 'token'; did you mean tokens"),
        ({"tokens": 0}, "must be a positive integer"),
        ({"tokens": 4, "wave:0": 2**30}, "must be under 2 GiB"),
    ],
)
def test_missing_and_wrong_bounds(stretcher, maxima, message):
    with pytest.raises(hx.HvxError, match=message):
        hx.compile(stretcher, max=maxima)


def test_the_count_of_top_k_is_bounded_by_its_axis():
    m = Model()
    model = m.proto(*m.TopK(m.input("x", [2, 40]), m.input("k", [1], "i8"), outputs=2))
    with hx.load(hx.compile(model, threads=1, opt=1)) as dsp:
        inputs = {"x": m.random(2, 40), "k": np.array([3])}
        assert_close(dsp(**inputs), reference(model, inputs))
        with pytest.raises(StatusError, match=r"\(TopK\) wants .* of 40 elements"):
            dsp(**inputs | {"k": [41]})


def test_a_cache_may_start_empty():
    m = Model()
    x = m.input("x", [2, "n", 32])
    keys = m.Concat(m.input("past", [2, "seen", 32]), x, axis=1)
    model = m.proto(m.MatMul(x, m.Transpose(keys, perm=[0, 2, 1])), keys)
    calls = ({"x": m.random(2, n, 32), "past": m.random(2, seen, 32)} for n, seen in ((3, 0), (1, 3)))
    assert_agrees(model, *calls, max={"n": 4, "seen": 9}, threads=1, opt=1)


def test_sizes_that_must_agree_are_checked_in_each_call():
    m = Model()
    model = m.proto(m.Add(m.input("a", ["batch", "n"]), m.input("b", [None])))
    with hx.load(hx.compile(model, max={"n": 50, "b:0": 40})) as dsp:
        inputs = {"a": m.random(1, 33), "b": m.random(33)}
        assert_close(dsp(**inputs), reference(model, inputs))
        with pytest.raises(StatusError, match=r"\(Add\) cannot broadcast \[1, n\] with \[b:0\]"):
            dsp(a=m.random(1, 50), b=m.random(3))
