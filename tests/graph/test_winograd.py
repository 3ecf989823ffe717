"""Winograd's method in compiled models."""

import pytest

from hvxdsl.graph.driver import plan
from hvxdsl.graph.report import kind_of
from tests.graph.support import Model, assert_agrees


@pytest.mark.parametrize(
    ("taps", "dilation", "channels", "options"),
    [
        (7, 3, 32, {"vtcm": 0.2}),
        (3, 1, 40, {"vtcm": 0}),
        (7, 1, 40, {"vtcm": 0}),
        (7, 1, 32, {"precision": "f16", "tolerance": 5e-3}),
    ],
    ids=["pieces", "padded", "padded pieces", "half a vector"],
)
def test_a_sequence(taps, dilation, channels, options):
    m = Model()
    x, weights = m.input("x", [2, channels, "n"]), m.random(channels, channels, taps, scale=0.1)
    pads = [(taps - 1) * dilation - 1, 1]
    model = m.proto(m.Add(m.Conv(x, weights, m.random(channels), dilations=[dilation], pads=pads), x))
    assert "winograd + add, add" in map(kind_of, plan(model, maxima={"n": 600}).steps)
    calls = [{"x": m.random(2, channels, n)} for n in (600, 1, 14, 401)]
    assert_agrees(model, *calls, max={"n": 600}, **{"tolerance": 1e-5, **options})


@pytest.mark.parametrize(
    ("taps", "dilations", "pads", "channels"),
    [
        ((3, 3), [1, 1], [1, 1, 1, 1], 32),
        ((2, 5), [3, 2], [4, 0, 0, 9], 35),
        ((1, 3), [1, 1], [4, 1, 1, 2], 32),
    ],
    ids=["down", "across", "margins that no tap needs"],
)
def test_an_image(taps, dilations, pads, channels):
    m = Model()
    x, weights = m.input("x", [2, channels, "h", "w"]), m.random(33, channels, *taps, scale=0.1)
    model, bounds = m.proto(m.Relu(m.Conv(x, weights, dilations=dilations, pads=pads))), {"h": 50, "w": 30}
    assert "winograd + maximum" in map(kind_of, plan(model, maxima=bounds).steps)
    calls = [{"x": m.random(2, channels, *sizes)} for sizes in ((50, 30), (1, 1), (9, 17))]
    assert_agrees(model, *calls, tolerance=1e-5, max=bounds)


def test_sums_of_integers_stay_exact():
    m = Model()
    weights = m.rng.integers(0, 32, (64, 64, 3), "u1")
    model = m.proto(m.ConvInteger(m.input("x", [1, 64, 200], "u1"), weights))
    assert "winograd" not in " ".join(map(kind_of, plan(model).steps))
    assert_agrees(model, {"x": m.rng.integers(0, 256, (1, 64, 200), "u1")})
