"""`--hmx`: what goes on the matrix unit, what stays in f32, and that nothing overflows in silence."""

import numpy as np
import pytest
from onnx import helper

import hvxdsl as hx
from benchmarks.models import snr
from benchmarks.quantising import quantised
from hvxdsl.fastrpc import StatusError
from hvxdsl.graph.byte_tiles import WeightedSum
from hvxdsl.graph.driver import plan
from hvxdsl.graph.report import kind_of
from hvxdsl.graph.settings import Settings
from hvxdsl.graph.storage import plan_storage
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
    frequency = np.geomspace(-0.003, -3, 40, dtype="f4")[:, None]
    wave = m.Sin(m.Mul(normal, frequency))
    weights = m.random(40, 40, 5, scale=0.1)
    model = m.proto(
        m.Add(
            m.Conv(
                m.Add(normal, m.Mul(1 / frequency, m.Mul(wave, wave))), weights, dilations=[3], pads=[6, 6]
            ),
            x,
        )
    )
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
    assert "hmx attention" in kinds(model) and "attention" in kinds(model, keep_f32=("Softmax",))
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
    np.savez(tmp_path / "in.npz", x=ones * 700, bias=ones[0])
    advice = hvx("verify", path, "--hmx", "--threads", "1", "--inputs", tmp_path / "in.npz", status=1).stderr
    assert "Give --keep-f32 t0_0 " in advice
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


def stem_and_block():
    m = Model()
    x = m.Relu(
        m.Conv(
            m.input("x", [1, 3, 20, 150]),
            m.random(40, 3, 5, 5, scale=0.1),
            m.random(40),
            strides=[2, 2],
            pads=[2] * 4,
        )
    )
    y = m.Add(m.Conv(x, m.random(40, 40, 3, 3, scale=0.05), m.random(40), pads=[1] * 4), x)
    y = m.MaxPool(y, kernel_shape=[2, 1])
    return m.proto(helper.make_tensor_value_info(y, 1, None)), {"x": m.random(1, 3, 20, 150)}


def test_an_image_is_read_with_its_channels_first():
    model, inputs = stem_and_block()
    assert kinds(model)[:2] == ["hmx conv + add, maximum", "hmx conv + add, add"]
    assert_near(model, inputs, threads=2)


@pytest.mark.parametrize("activations", ["QUInt8", "QInt8"])
def test_bytes_are_requantised_by_the_unit(activations):
    exact, inputs = stem_and_block()
    model = quantised(exact, [inputs], activations=activations)
    steps = plan(model, settings=Settings("int8", hmx=True)).steps
    _, block = (step.bytes for step in steps if "hmx conv" in kind_of(step))
    assert WeightedSum.of(block.rest)
    with hx.load(hx.compile(model, hmx=True, precision="int8", threads=2)) as dsp:
        (got,), (expected,) = dsp(**inputs).values(), reference(model, inputs).values()
    steps = np.rint((got - expected) / np.diff(np.unique(expected)).min())
    assert abs(steps).max() <= 2 and abs(steps.mean()) < 0.01 and (steps != 0).mean() < 0.15


@pytest.mark.parametrize("precision", ["f16", "int8"])
def test_activations_stay_in_tiles_between_pointwise_layers(precision):
    m = Model()
    x = m.Transpose(m.input("x", [1, 15, 24, 8]), perm=[0, 3, 1, 2])
    first = m.Relu(m.Conv(x, m.random(96, 8, 3, 1, scale=0.2), m.random(96), pads=[1, 0, 1, 0]))
    second = m.Add(m.Conv(first, m.random(96, 96, 1, 1, scale=0.1)), first)
    last = m.Add(m.Conv(second, m.random(96, 96, 1, 1, scale=0.1)), second)
    model, inputs = m.proto(helper.make_tensor_value_info(last, 1, None)), {"x": m.random(1, 15, 24, 8)}
    model = model if precision == "f16" else quantised(model, [inputs])
    planned = plan(model, settings=Settings(precision, 8, hmx=True))
    assert len(plan_storage(planned.imported, planned.items, planned.settings).tiled) == 2
    assert_near(model, inputs, db=60 if precision == "f16" else 34, precision=precision, vtcm=8, threads=2)


def test_a_product_gathers_the_moments_that_the_next_norm_needs():
    m = Model()
    x = m.Conv(m.input("x", [1, 16, "n"]), m.random(70, 16, 1), m.random(70, scale=9))
    normal = m.InstanceNormalization(x, m.random(70), m.random(70))
    model = m.proto(m.Conv(m.Relu(normal), m.random(16, 70, 1)))
    steps = plan(model, None, {"n": 700}, (), Settings.of(hmx=True)).steps
    assert [step.is_measured for step in steps if "hmx" in kind_of(step)] == [True, False]
    assert_near(model, {"x": m.random(1, 16, 333)}, max={"n": 700}, threads=3)
