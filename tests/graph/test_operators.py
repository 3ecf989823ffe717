"""A slice of ONNX's node tests, random graphs, and the traps of qfloat, against onnxruntime."""

import random

import numpy as np
import pytest

import hvxdsl as hx
from benchmarks import onnx_nodes
from hvxdsl.graph.driver import plan
from hvxdsl.graph.report import kind_of
from tests.graph import random_graphs
from tests.graph.support import Model, assert_agrees, reference


def kinds(model, **options):
    return [kind_of(step) for step in plan(model, **options).steps]


def test_a_slice_of_the_node_tests():
    cases = random.Random(0).sample(sorted(onnx_nodes.cases(), key=lambda case: case.name), 12)
    outcomes = {case.name: onnx_nodes.outcome(case)[0] for case in cases}
    assert "wrong" not in outcomes.values() and [*outcomes.values()].count("passed") >= 10, outcomes
    case = next(case for case in cases if outcomes[case.name] == "passed" and case.inputs)
    for name, array in case.outputs.items():
        case.outputs[name] = np.asarray(~array if array.dtype == bool else array + 1)
    assert onnx_nodes.outcome(case)[0] == "wrong"


@pytest.mark.parametrize("seed", range(3))
def test_random_graph(seed):
    random_graphs.check(seed)


def test_spelt_structures_become_single_steps():
    m = Model(opset=17)
    x = m.input("x", [1, "n", 32])
    centred = m.Sub(x, m.ReduceMean(x, axes=[-1]))
    y = m.Div(centred, m.Sqrt(m.Add(m.ReduceMean(m.Pow(centred, 2.0), axes=[-1]), 1e-5)))
    y = m.MatMul(y, m.random(32, 64, scale=0.2))
    y = m.Mul(m.Mul(y, m.Add(m.Erf(m.Div(y, 2**0.5)), 1.0)), 0.5)
    heads = m.Reshape(y, [1, -1, 2, 32])
    queries, keys = m.Transpose(heads, perm=[0, 2, 1, 3]), m.Transpose(heads, perm=[0, 2, 3, 1])
    y = m.MatMul(m.Softmax(m.Div(m.MatMul(queries, keys), 4.0), axis=-1), queries)
    y = m.MatMul(m.Reshape(m.Transpose(y, perm=[0, 2, 1, 3]), [1, -1, 64]), m.random(64, 5))
    curve = m.Tanh(m.Mul(m.Add(y, m.Mul(m.Pow(y, 3.0), 0.044715)), (2 / np.pi) ** 0.5))
    model = m.proto(m.Mul(m.Mul(y, 0.5), m.Add(curve, 1.0)))
    assert kinds(model, maxima={"n": 40}) == ["norm", "matmul + gelu", "attention", "matmul + gelu_tanh"]
    assert_agrees(model, *({"x": m.random(1, n, 32)} for n in (1, 37)), max={"n": 40})


def test_a_near_miss_of_gelu_is_left_alone():
    m = Model()
    x = m.input("x", [40])
    assert "gelu" not in kinds(m.proto(m.Mul(m.Mul(x, m.Add(m.Erf(m.Div(x, 1.414)), 1.0)), 0.5)))[0]


def test_channels_stay_last_between_convolutions():
    m = Model()
    y = m.Conv(m.input("x", [1, 8, 50]), m.random(32, 8, 3), m.random(32), pads=[1, 1])
    z = m.InstanceNormalization(y, m.random(32), m.random(32))
    z = m.Add(z, m.Pow(m.Sin(m.Mul(z, m.random(32, 1))), 2.0))
    model = m.proto(m.Add(m.Conv(z, m.random(32, 32, 1)), y))
    assert [kind.partition(" ")[0] for kind in kinds(model)] == ["copy", "conv", "norm", "conv", "copy"]


def test_arithmetic_that_decides_is_exact():
    m = Model()
    x, mask = m.input("x", [64]), m.input("mask", [64], "i8")
    index = m.Cast(m.Sub(m.Mul(x, 3.0), 9.0), to=7)
    bias = m.Mul(m.Sub(1.0, m.Cast(mask, to=1)), -3.4e38)
    count = m.Cast(m.ReduceSum(m.Neg(m.Cast(mask, to=1))), to=7)
    outputs = index, m.Equal(m.Div(x, 3.0), 7.0), m.Softmax(m.Add(m.Tanh(x), bias)), count
    assert_agrees(m.proto(*outputs), {"x": np.arange(-32, 32, dtype="f4"), "mask": np.arange(64) % 3 // 2})


def test_rows_that_a_mask_hides_whole_are_zero():
    m = Model()
    x, seen = m.input("x", [5, 32]), m.input("seen", [5, 5], bool)
    weights = m.Softmax(m.Add(m.MatMul(x, m.Transpose(x)), m.Where(seen, 0.0, -np.inf)))
    model = m.proto(m.MatMul(m.Where(m.IsNaN(weights), 0.0, weights), x))
    assert "attention" in kinds(model)
    assert_agrees(model, {"x": m.random(5, 32, scale=0.3), "seen": np.tri(5, k=-1, dtype=bool)})


@pytest.mark.parametrize("fill", [-1e4, -3.4e38])
def test_attention_takes_a_fill_and_a_bias_in_any_layout(fill):
    m = Model()
    x, seen = m.input("x", [2, 5, 32]), m.input("seen", [5, 5], bool)
    bias = m.Transpose(m.Tanh(m.Tanh(m.Tanh(m.input("bias", [5, 5, 2])))), perm=[2, 0, 1])
    scores = m.MatMul(x, m.Transpose(x, perm=[0, 2, 1]))
    scores = (
        m.Where(seen, m.Add(scores, bias), fill) if fill == -1e4 else m.Add(m.Where(seen, scores, fill), bias)
    )
    model = m.proto(m.MatMul(m.Softmax(scores), x))
    assert "attention" in kinds(model)
    inputs = {
        "x": m.random(2, 5, 32, scale=0.3),
        "bias": m.random(5, 5, 2),
        "seen": np.tri(5, k=-1, dtype=bool),
    }
    assert_agrees(model, inputs, threads=1, opt=1)


def test_positions_fall_in_the_right_buckets_with_no_checks():
    m = Model()
    places = m.Range(0, m.Squeeze(m.Shape(m.input("x", ["n"]))), 1)
    distance = m.Add(m.Abs(m.Sub(places, m.Unsqueeze(places, [1]))), 8)
    bucket = m.Cast(
        m.Mul(m.Div(m.Log(m.Div(m.Cast(distance, to=1), 8.0)), np.float32(np.log(16))), 8.0), to=7
    )
    model = m.proto(bucket, m.Gather(m.random(130), places))
    assert not plan(model, maxima={"n": 130}).imported.graph.checks
    assert plan(model, maxima={"n": 131}).imported.graph.checks
    assert_agrees(model, {"x": m.random(130)}, max={"n": 130}, threads=1, opt=1)


def test_each_product_of_a_sum_keeps_its_own_epilogue():
    m = Model()
    x = m.input("x", [4, 32])
    terms = [m.Add(m.Relu(m.MatMul(x, m.random(32, 32))), x) for _ in range(3)]
    model = m.proto(m.Sum(*terms))
    assert kinds(model) == ["matmul + maximum, add", *["matmul + maximum, add, add"] * 2]
    assert_agrees(model, {"x": m.random(4, 32)}, threads=1, opt=1)


def test_a_short_stft_has_the_references_phases_where_there_is_no_signal():
    m = Model()
    model = m.proto(m.STFT(m.input("x", [1, 20, 1]), 5, np.hanning(21)[:-1].astype("f4"), 20))
    inputs = {"x": np.full((1, 20, 1), -0.03, "f4")}
    with hx.load(hx.compile(model, threads=1, opt=1)) as dsp:
        (got,), (expected,) = dsp(**inputs).values(), reference(model, inputs).values()
    assert abs(np.angle((got @ [1, 1j]) / (expected @ [1, 1j]))).mean() < 0.4


def test_a_row_that_ends_inside_its_last_prefetch():
    m = Model()
    x = m.input("x", [6144])
    assert_agrees(m.proto(m.Mul(x, x)), {"x": m.random(6144)}, threads=1, opt=1)


@pytest.mark.parametrize(("taps", "stride", "precision"), [((7, 7), 1, "f32"), ((1, 31), 2, "f16")])
def test_depthwise_filters_too_large_for_the_registers(taps, stride, precision):
    m = Model()
    x, pads = m.input("x", [1, 40, 3, "n"]), [each // 2 for each in 2 * taps]
    y = m.Conv(x, m.random(40, 1, *taps), m.random(40), group=40, pads=pads, strides=[1, stride])
    calls = [{"x": m.random(1, 40, 3, n)} for n in (1, 139)]
    options = {"max": {"n": 140}, "precision": precision, "threads": 1}
    assert_agrees(m.proto(y), *calls, tolerance=2e-5 if precision == "f32" else 2e-3, **options)


def test_the_phase_of_a_zero_divisor():
    m = Model()
    model = m.proto(m.Atan(m.Div(m.input("im", [40]), m.input("re", [40]))))
    assert_agrees(model, {"im": m.random(40, scale=100), "re": np.tile(np.float32([0, 1e-38, -2, 3]), 10)})


def test_quantising_keeps_its_clamp():
    m = Model()
    x = m.input("x", [3, 40])
    y = m.DequantizeLinear(m.QuantizeLinear(x, 0.01, np.uint8(0)), 0.01, np.uint8(0))
    assert_agrees(m.proto(y, *m.DynamicQuantizeLinear(x, outputs=3)), {"x": m.random(3, 40, scale=2)})


def test_threads_do_not_change_a_bit():
    m = Model()
    y = m.Softmax(m.MatMul(m.input("x", [70, 40]), m.random(40, 70)), axis=0)
    model, x = m.proto(m.CumSum(y, 1), m.ReduceSum(y)), m.random(70, 40)
    results = []
    for threads in (1, 3):
        with hx.load(hx.compile(model, threads=threads)) as dsp:
            results.append([array.tobytes() for array in dsp(x=x).values()])
    assert results[0] == results[1]
    assert np.isclose(np.frombuffer(results[0][1], "f4"), [*reference(model, {"x": x}).values()][1])


@pytest.mark.parametrize("mode", ["DCR", "CRD"])
def test_pixels_are_shuffled_and_back(mode):
    m = Model()
    shuffled = m.DepthToSpace(m.input("x", [2, 18, "h", 5]), blocksize=3, mode=mode)
    model = m.proto(shuffled, m.SpaceToDepth(m.Relu(shuffled), blocksize=3))
    assert_agrees(model, *({"x": m.random(2, 18, h, 5)} for h in (1, 4)), max={"h": 4})


@pytest.mark.parametrize("stride", [1, 2])
def test_one_tap_is_padded_at_the_end_of_a_run_time_size(stride):
    m = Model()
    x = m.input("x", [2, 4, "n"])
    model = m.proto(m.Conv(x, m.random(32, 4, 1), pads=[0, 1], strides=[stride]))
    assert_agrees(model, *({"x": m.random(2, 4, n)} for n in (4, 9)), max={"n": 9})


def test_interpolation_is_exact_far_along_a_run_time_size():
    m = Model()
    model = m.proto(m.Resize(m.input("x", [1, 1, "n"]), "", [1.0, 1.0, 0.5], mode="linear"))
    assert_agrees(model, {"x": m.random(1, 1, 5000)}, tolerance=1e-6, max={"n": 5000})


def test_a_matrix_times_its_one_row():
    m = Model()
    x = m.input("x", [1, 6])
    assert_agrees(m.proto(m.MatMul(x, m.Transpose(x))), {"x": m.random(1, 6)})


def test_padding_that_is_none_at_any_size():
    m = Model()
    model = m.proto(
        m.MaxPool(m.input("x", [1, 3, "n"]), kernel_shape=[2], strides=[2], auto_pad="SAME_UPPER")
    )
    assert_agrees(model, *({"x": m.random(1, 3, n)} for n in (5, 8)), max={"n": 8})
