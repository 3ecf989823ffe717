"""The examples at awkward shapes and inputs, and their C peers, against their NumPy references."""

import numpy as np
import pytest

import hvxdsl as hx
from benchmarks import c_peers
from benchmarks.examples import SHAPES, Contest, example
from hvxdsl.verification import verify
from tests.oracles import ROOT, tool

ROW_SHAPES = [
    {"rows": 1, "cols": 1},
    {"rows": 2, "cols": 32},
    {"rows": 3, "cols": 77},
    {"rows": 2, "cols": 1001},
]
AWKWARD = {
    "softmax": ROW_SHAPES,
    "layer_norm": ROW_SHAPES,
    "gelu": ROW_SHAPES,
    "matmul": [
        {"rows": 1, "inner": 1, "cols": 1},
        {"rows": 4, "inner": 7, "cols": 64},
        {"rows": 5, "inner": 33, "cols": 300},
    ],
    "blur": [
        {"height": 1, "width": 1},
        {"height": 2, "width": 128},
        {"height": 3, "width": 129},
        {"height": 5, "width": 1407},
    ],
}


def test_every_example_is_covered():
    programs = {"decoder", "export_models", "speak", "transcribe"}
    assert {path.stem for path in (ROOT / "examples").glob("*.py")} == {*AWKWARD, *programs}
    assert set(AWKWARD) == set(SHAPES)


@pytest.mark.parametrize(
    ("name", "shape"), [(n, shape) for n in AWKWARD for shape in [{}, *AWKWARD[n]]], ids=str
)
def test_example_matches_its_reference(name, shape):
    kernel = example(name)
    receipt = verify(kernel, kernel.build(**shape))
    assert receipt.passed, receipt


def test_softmax_of_huge_negative_and_masked_logits():
    x = np.random.default_rng(0).standard_normal((3, 45)).astype("f4")
    x[0] -= 200
    x[1] *= 1e4
    x[2, ::2] = -np.inf
    kernel = example("softmax")
    with hx.load(kernel.build(rows=3, cols=45)) as dsp:
        y = dsp(x=x)["y"]
    expected = kernel.declared_reference.function(x.astype(float))
    # In qfloat, x - peak may be off by a unit of x, both in a weight and in the total.
    np.testing.assert_allclose(y[0], expected[0], rtol=2 * np.spacing(np.float32(200)))
    np.testing.assert_allclose(y[1:], expected[1:], rtol=2e-6, atol=1e-38)


def test_blur_of_white_does_not_overflow():
    kernel = example("blur")
    receipt = verify(
        kernel, kernel.build(height=4, width=200), inputs={"image": np.full((4, 200), 255, "u1")}
    )
    assert receipt.passed, receipt


@pytest.mark.parametrize("name", AWKWARD)
def test_peer_matches_the_same_reference(name):
    clang, contest = tool("clang-22"), Contest(name, AWKWARD[name][-1])
    assert contest.peer(clang, list(c_peers.settings(name))[3]) is not None


def test_a_wrong_peer_cannot_enter_the_benchmark():
    clang, contest = tool("clang-22"), Contest("layer_norm", {"rows": 2, "cols": 40})
    assert contest.peer(clang, {"unroll": 1}) is not None
    assert contest.peer(clang, {"unroll": 1, "epsilon": 1e-3}) is None
