"""`--hmx`: what goes on the matrix unit, what stays in f32, and that nothing overflows in silence."""

import numpy as np
import pytest

import hvxdsl as hx
from benchmarks.models import snr
from hvxdsl.fastrpc import StatusError
from hvxdsl.graph.driver import plan
from hvxdsl.graph.report import kind_of
from hvxdsl.graph.settings import Settings
from tests.cli.running import hvx
from tests.graph.support import Model, reference


def kinds(model, maxima=None, **settings):
    return [*map(kind_of, plan(model, None, maxima, (), Settings.of(hmx=True, **settings)).steps)]


def assert_near(model, *calls, db=55, **options):
    with hx.load(hx.compile(model, hmx=True, **options)) as dsp:
        for inputs in calls:
            got = dsp(**inputs)
            for name, expected in reference(model, inputs).items():
                assert snr(got[name], expected) > db


def test_a_norm_and_its_snake_are_the_prologue_of_a_dilated_convolution():
    m = Model()
    x = m.Transpose(m.input("x", [1, "n", 40]), perm=[0, 2, 1])
    normal = m.InstanceNormalization(x, m.random(40), m.random(40))
    wave = m.Sin(m.Mul(normal, m.random(40, 1)))
    weights = m.random(40, 40, 5, scale=0.1)
    model = m.proto(m.Add(m.Conv(m.Add(normal, m.Mul(wave, wave)), weights, dilations=[3], pads=[6, 6]), x))
    assert (
        sum("norm" in each and "sin" in each and "into hmx conv" in each for each in kinds(model, {"n": 900}))
        == 1
    )
    calls = [{"x": m.random(1, n, 40) + m.random(40) * 30} for n in (900, 3, 261)]
    assert_near(model, *calls, max={"n": 900}, vtcm=1)


def test_masked_attention_between_products():
    m = Model()
    x, mask = m.input("x", [2, 37, 32]), m.input("mask", [2, 1, 37])
    query, key, value = (m.MatMul(x, m.random(32, 32, scale=0.2)) for _ in range(3))
    scores = m.Add(m.MatMul(query, m.Transpose(key, perm=[0, 2, 1])), mask)
    model = m.proto(m.MatMul(m.Softmax(scores), value))
    assert "hmx attention" in kinds(model)
    hidden = np.where(np.arange(37) < [[[30]], [[1]]], 0, -np.inf).astype("f4")
    assert_near(model, {"x": m.random(2, 37, 32), "mask": hidden}, db=48, threads=2)


def test_sensitive_products_stay_in_f32():
    def on_the_unit(ending, maxima=None, scale=1.0):
        m = Model()
        first = m.Relu(m.MatMul(m.input("x", [32, 32]), m.random(32, 32, scale=scale)))
        model = m.proto(ending(m, m.MatMul(first, m.random(32, 32))))
        return ["hmx" in each for each in kinds(model, maxima) if "matmul" in each]

    def counted(m, y):
        return m.Range(0, m.Cast(m.ReduceMax(y, keepdims=0), to=7), 1, outputs=["range"])

    assert on_the_unit(lambda m, y: m.Tanh(y)) == [True, True]
    for ending in (lambda m, y: m.CumSum(y, 0), lambda m, y: m.Sin(y), lambda m, y: m.Round(y)):
        assert on_the_unit(ending) == [True, False]
    assert on_the_unit(counted, {"range:0": 99}) == [False, False]
    for scale in (1e5, 1e-5):
        assert on_the_unit(lambda m, y: y, scale=scale) == [False, True]


def test_an_overflow_fails_the_call_until_its_node_is_kept(tmp_path):
    m = Model()
    x, mix = m.input("x", [32, 32]), np.eye(32, dtype="f4")
    first = m.Add(m.MatMul(x, mix * 100, name="/layer/up"), m.input("bias", [32]))
    model = m.proto(m.MatMul(m.Softmax(m.Abs(first)), mix))
    ones = np.ones((32, 32), "f4")
    with hx.load(hx.compile(model, hmx=True, threads=1)) as dsp:
        # In the input, in the sum, and in the epilogue.
        for x, bias in ((7e4, 0), (-700, 7e4), (600, 1e4)):
            with pytest.raises(StatusError, match="too large for the matrix unit"):
                dsp(x=ones * x, bias=ones[0] * bias)
        assert np.allclose(*dsp(x=ones * 600, bias=ones[0]).values(), 1 / 32, 1e-3)
    assert_near(model, {"x": mix * 7e4, "bias": ones[0]}, keep_f32=["/layer/*"], threads=1)
    path = m.save(tmp_path / "m.onnx", model.graph.output[0].name)
    report = hvx("compile", path, "--hmx", "--keep-f32", "/layer/up", "--report").stdout
    assert report.count("hmx matmul") == 1
    assert "matches no node" in hvx("compile", path, "--hmx", "--keep-f32", "up", "--report", status=1).stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"precision": "f32"}, "has no f32"),
        ({"vtcm": 0.5}, "at least 1"),
        ({"target": "v69"}, "v73 or later"),
    ],
)
def test_bad_settings(options, words):
    m = Model()
    with pytest.raises(hx.HvxError, match=words):
        hx.compile(m.proto(m.Relu(m.input("x", [3]))), hmx=True, **options)
