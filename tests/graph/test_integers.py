"""`--precision int8`."""

import numpy as np
import pytest
from onnx import helper

import hvxdsl as hx
from benchmarks.quantising import quantised
from hvxdsl.graph import driver, integers
from hvxdsl.graph.report import anchor_of
from hvxdsl.graph.settings import Settings
from hvxdsl.graph.verification import verify_model
from tests.graph.support import Model, assert_agrees, reference

INT8 = Settings("int8")
ONE_THREAD = driver.options_for(1, None, None, 2)


def network():
    m = Model(17)
    x = m.Conv(m.input("x", [1, 3, 12, 12]), m.random(40, 3, 3, 3, scale=0.3), m.random(40), pads=[1] * 4)
    x = m.MaxPool(m.Relu(x), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    x = m.Relu(m.Add(m.Conv(x, m.random(40, 40, 1, 1, scale=0.2), m.random(40)), x))
    y = m.Gemm(m.Flatten(m.GlobalAveragePool(x)), m.random(20, 40), m.random(20), transB=1)
    return m.proto(helper.make_tensor_value_info(y, 1, [1, 20])), {"x": m.random(1, 3, 12, 12)}


@pytest.mark.parametrize(("form", "activations"), [("QDQ", "QInt8"), ("QOperator", "QUInt8")])
def test_what_onnxruntime_quantises_runs_on_bytes(form, activations):
    model, inputs = network()
    # On many x86 hosts, onnxruntime's own products of u8 and i8 saturate unless the weights have seven bits.
    model = quantised(model, [inputs], form, activations, reduce_range=True)
    plan = driver.plan(model, settings=INT8)
    products = [step for step in plan.steps if anchor_of(step) in ("conv", "matmul")]
    assert [integers.is_product(step.anchor) for step in products] == [True] * 3
    assert integers.is_byte(products[0].result.dtype)
    with hx.load(plan.build(None, ONE_THREAD)) as dsp:
        (got,), (expected,) = dsp(**inputs).values(), reference(model, inputs).values()
    assert abs(got - expected).max() < 1.5 * np.ptp(expected) / 255


def test_sums_past_a_float_are_exact_with_a_zero_point_that_comes_at_run_time():
    m = Model()
    weights, zeros = m.rng.integers(100, 128, (1100, 40), "i1"), m.rng.integers(-128, -100, 40, "i1")
    model = m.proto(
        m.MatMulInteger(m.input("a", ["n", 1100], "u1"), weights, m.input("zero", [], "u1"), zeros)
    )
    a = m.rng.integers(200, 256, (5, 1100), "u1")
    with hx.load(hx.compile(model, max={"n": 8}, precision="int8", threads=1)) as dsp:
        (got,) = dsp(a=a, zero=np.array(3, "u1")).values()
    assert np.array_equal(got, (a.astype(int) - 3) @ (weights.astype(int) - zeros))


def test_scales_along_the_depth_leave_a_product_in_float():
    m = Model()
    x = m.DequantizeLinear(m.input("x", [4, 40], "u1"), 0.1, np.array(7, "u1"))
    weights = m.DequantizeLinear(m.rng.integers(-99, 99, (40, 9), "i1"), abs(m.random(40)), axis=0)
    inputs = {"x": m.rng.integers(0, 256, (4, 40), "u1")}
    assert_agrees(m.proto(m.MatMul(x, weights)), inputs, precision="int8", threads=1)


@pytest.mark.parametrize(("error", "passes"), [(1, True), (2, False)])
def test_verifying_allows_each_rounding_one_step(monkeypatch, error, passes):
    m = Model()
    y = m.DequantizeLinear(m.QuantizeLinear(m.input("x", [100]), 0.1, np.array(100, "u1")), 0.1)
    rounded = integers.rounded
    monkeypatch.setattr(integers, "rounded", lambda g, steps, *rest: rounded(g, steps + error, *rest))
    verdict = verify_model(driver.plan(m.proto(y), settings=INT8), ONE_THREAD, {"x": m.random(100)})
    assert verdict.passed == passes
