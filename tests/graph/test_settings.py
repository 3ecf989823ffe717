"""`--precision` and `--vtcm`."""

import numpy as np
import pytest

import hvxdsl as hx
from benchmarks.models import snr
from hvxdsl.graph.driver import plan
from hvxdsl.graph.report import kind_of
from tests.cli.running import hvx
from tests.graph.support import Model, assert_agrees, reference


def run(library, inputs):
    with hx.load(library) as dsp:
        return dsp(**inputs)


def encoder():
    m = Model()
    x = m.Gather(m.random(300, 64), m.input("ids", [130], "i8"))
    y = m.Add(m.MatMul(m.Relu(m.MatMul(x, m.random(64, 128, scale=0.1))), m.random(128, 64, scale=0.1)), x)
    return m.proto(m.LayerNormalization(y, m.random(64))), {"ids": m.rng.integers(0, 300, 130)}


def test_half_precision_halves_weights_and_activations():
    model, inputs = encoder()
    whole, half = (hx.compile(model, precision=each, vtcm=0, threads=1) for each in ("f32", "f16"))
    assert half.signature.weights.nbytes < 0.51 * whole.signature.weights.nbytes
    assert half.signature.variants[0].workspace_bytes < 0.65 * whole.signature.variants[0].workspace_bytes
    assert 60 < snr(*run(half, inputs).values(), *reference(model, inputs).values()) < 80


def test_half_stores_saturate_and_running_sums_stay_whole():
    m = Model()
    x, mix = m.input("x", [32, 32]), np.eye(32, dtype="f4")
    large = m.MatMul(m.MatMul(x, mix * 1000), mix)
    phase = m.CumSum(m.MatMul(x, mix * 2001), 0)
    given = np.arange(-512, 512, dtype="f4").reshape(32, 32)
    got = run(hx.compile(m.proto(large, phase), precision="f16", threads=1), {"x": given})
    np.testing.assert_allclose(got[large], np.clip(given * 1000, -65504, 65504), 1e-3, 1e-6)
    np.testing.assert_allclose(got[phase], np.cumsum(given * 2001, 0), 1e-6, 8)


def test_vtcm_is_used_within_its_limit_and_changes_no_bit():
    model, inputs = encoder()
    libraries = [hx.compile(model, vtcm=each, threads=1) for each in (0, 0.1)]
    assert libraries[0].signature.vtcm_bytes == 0
    assert 64 << 10 < libraries[1].signature.vtcm_bytes <= 0.1 * 2**20
    assert len({array.tobytes() for each in libraries for array in run(each, inputs).values()}) == 1


def test_bad_settings(tmp_path):
    model, _ = encoder()
    with pytest.raises(hx.HvxError, match="precision is 'bf16', but must be one of f32, f16"):
        hx.compile(model, precision="bf16")
    with pytest.raises(hx.HvxError, match="VTCM is 9 MiB, but must be from 0 to 8"):
        hx.compile(model, vtcm=9)
    assert "apply to a MODEL.onnx" in hvx("verify", "r0sub0", "--vtcm", "2", status=2).stderr


def test_results_with_few_columns_are_not_padded_row_by_row():
    m = Model()
    frames = m.ConvTranspose(
        m.input("x", [2, 5, "n"]), m.random(5, 2, 7), strides=[3], pads=[4, 1], output_padding=[2]
    )
    model = m.proto(frames, m.MatMul(m.Transpose(frames, perm=[0, 2, 1]), m.random(2, 1)))
    steps = plan(model, maxima={"n": 50}).steps
    assert [step.result.shape[-1] for step in steps if "conv" in kind_of(step)] == [6]
    assert "matmul" not in map(kind_of, steps)
    assert_agrees(model, *({"x": m.random(2, 5, n)} for n in (1, 50)), max={"n": 50}, threads=1)
