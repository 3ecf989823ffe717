"""`hvx compile`, `verify` and `profile` on models: their files, their refusals, and users' own kernels."""

import json
import os
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import helper

import hvxdsl as hx
from hvxdsl.files import write_files
from hvxdsl.graph.arithmetic import FUNCTIONS
from tests.cli.running import hvx
from tests.graph.support import Model, assert_agrees, assert_close, reference
from tests.oracles import ROOT

ODD = "a/b */ <i>\n#include ü"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        yield


def layer():
    m = Model()
    y = m.MatMul(m.input("x", ["n", 8]), m.random(8, 40), name=ODD)
    return m, m.Softmax(m.Sin(m.CumSum(y, 1), name="wave"))


def mixed_types():
    m = Model()
    flag, pixels, scale = m.input(ODD, [], bool), m.input("1", [2, 3], "u1"), m.input("workspace", [3], "f2")
    m.Where(flag, m.Mul(m.Cast(pixels, to=10), scale), np.float16(1), outputs=["y:0"])
    m.ArgMax(m.Reshape(pixels, [-1]), keepdims=0, outputs=["Y:0"])
    m.Greater(pixels, np.uint8(2), outputs=["y.0"])
    inputs = {
        ODD: np.array(True),
        "1": np.uint8([[1, 200, 3], [4, 0, 6]]),
        "workspace": np.float16([1, -2, 0.5]),
    }
    return m.proto("y:0", "Y:0", "y.0"), inputs


def test_tensors_keep_their_names_types_and_shapes(tmp_path):
    model, inputs = mixed_types()
    onnx.save(model, "m.onnx")
    np.savez("in.npz", **inputs)
    hvx("compile", "m.onnx", "-o", "libodd_skel.so", "-o", "odd.h")
    hvx("run", "libodd_skel.so", "in.npz", "-o", "out.npz")
    assert_close(dict(np.load("out.npz")), reference(model, inputs))
    assert (tmp_path / "libodd_skel.weights").exists()
    assert (
        "odd_invoke" in (header := (tmp_path / "odd.h").read_text("ascii")) and "\n#include \\u" not in header
    )
    subprocess.run(["cc", "-fsyntax-only", "-Wall", "-Werror", "-xc", "odd.h"], check=True)


def test_a_stored_model_library_still_runs():
    model, inputs = mixed_types()
    with hx.load(ROOT / "golden" / "models" / "libmixed_skel.so") as dsp:
        assert_close(dsp(**inputs), reference(model, inputs))


def test_one_run_lists_every_refusal(tmp_path):
    m = Model()
    x = m.input("x", [1, 2, 4])
    found = m.Cast(m.NonZero(x, name="/dp/NonZero"), to=1)
    outputs = (
        m.LSTM(found, x, x, clip=1.0),
        m.Cast(x, to=11),
        m.node("Magic", x, domain="com.example"),
        m.Relu(x),
    )
    m.save("m.onnx", *outputs, m.Conv(x, m.Transpose(x, perm=[0, 1, 2])))
    lines = hvx("compile", "m.onnx", "-o", "m.so", status=1).stderr.splitlines()
    assert lines[0] == 'hvx: m.onnx: node 0 "/dp/NonZero" (NonZero) is not supported'
    assert lines[1] == "m.onnx: node 2 (LSTM) has the attribute clip, which is not supported"
    assert "node 3 (Cast)" in lines[2] and "com.example" in lines[3] and "needs constant weights" in lines[4]
    report = hvx("compile", "m.onnx", "--report", status=1).stdout.splitlines()
    assert report[1].endswith("waits on a refused node") and report[5].endswith("step 0: scalar maximum")
    assert [*tmp_path.iterdir()] == [tmp_path / "m.onnx"]


def test_damaged_models_and_their_data(tmp_path):
    m, y = layer()
    (tmp_path / "in").mkdir()
    path = m.save(
        tmp_path / "in" / "m.onnx", y, save_as_external_data=True, location="m.data", size_threshold=64
    )
    whole, data = path.read_bytes(), path.with_name("m.data")

    def refusal():
        return hvx("compile", path, "--dim", "n=1", "--report", status=1).stderr

    assert "0 refused" in hvx("compile", path, "--dim", "n=1", "--report").stdout
    (tmp_path / "dat").write_bytes(data.read_bytes())
    data.write_bytes(b"short")
    assert "external data" in refusal()
    data.unlink()
    assert "m.data', which is missing" in refusal()
    path.write_bytes(whole.replace(b"m.data", b"../dat"))
    assert "outside the model's folder" in refusal()
    path.write_bytes(whole.replace(b"\x12\x01n", b"\x12\x01\xff"))
    assert "is not UTF-8" in refusal()
    for content in (whole[: len(whole) // 2], b"", b"text\n"):
        path.write_bytes(content)
        assert "is not an ONNX model" in refusal()


def test_an_interrupt_between_the_renames_leaves_a_matching_pair(tmp_path, monkeypatch):
    paths, rename = [tmp_path / "a.so", tmp_path / "a.weights"], os.replace
    write_files(dict.fromkeys(paths, b"old"))
    monkeypatch.setattr(os, "replace", lambda *names: (rename(*names), signal.raise_signal(signal.SIGINT)))
    with pytest.raises(KeyboardInterrupt):
        write_files(dict.fromkeys(paths, b"new"))
    assert [each.read_bytes() for each in paths] == [b"new", b"new"]


def test_local_functions_and_constant_branches():
    m = Model()
    twice = helper.make_function(
        "own",
        "Twice",
        ["a"],
        ["b"],
        [helper.make_node("Add", ["a", "a"], ["b"])],
        [helper.make_opsetid("", 21)],
    )
    y = m.node("Twice", m.input("x", [3]), domain="own")
    arms = [
        helper.make_graph(
            [helper.make_node(name, [y], [name])], name, [], [helper.make_tensor_value_info(name, 1, [3])]
        )
        for name in ("Neg", "Abs")
    ]
    model = m.proto(m.If(m.Equal(m.Size(y), 3), then_branch=arms[0], else_branch=arms[1]))
    model.functions.append(twice)
    assert_agrees(model, {"x": m.random(3)})


def test_a_users_own_kernel():
    @hx.operator("Spread", domain="own", outputs=lambda x, by: [(x.shape, "f4"), (x.shape[:1], "i8")])
    def spread(k, y, counts, x, by):
        for row in k.range(x.shape[0]):
            counts[row] = row
            for t in k.range(0, x.shape[1], 32):
                y.vector[row, t] = x.vector[row, t] * by

    m = Model()
    y, counts = m.node("Spread", m.Transpose(m.input("x", [40, "n"])), domain="own", by=3.0, outputs=2)
    x = m.random(40, 5)
    with hx.load(hx.compile(m.proto(y, m.Add(counts, 1)), max={"n": 6}, operators=[spread])) as dsp:
        tripled, numbers = dsp(x=x).values()
    assert np.allclose(tripled, 3 * x.T) and numbers.tolist() == [1, 2, 3, 4, 5]


def test_verify_names_a_wrong_node(monkeypatch):
    m, y = layer()
    m.save("m.onnx", y)
    monkeypatch.setitem(FUNCTIONS, "sin", replace(FUNCTIONS["sin"], dsp=lambda x: hx.math.sin(x * 1.01)))
    lines = hvx("verify", "m.onnx", "--dim", "n=2", status=1).stdout.splitlines()
    (wrong,) = [line for line in lines if line.endswith("WRONG")]
    assert 'node 2 "wave" (Sin)' in wrong and lines[-1].startswith("FAIL")


def test_verify_tells_a_sensitive_model_from_a_wrong_one():
    m, y = layer()
    m.save("calm.onnx", y)
    m.save("wild.onnx", m.Sin(m.Mul(y, 1e6)))
    assert "PASS: it agrees" in hvx("verify", "calm.onnx", "--max", "n=50").stdout
    verdict = json.loads(hvx("verify", "wild.onnx", "--max", "n=50", "--json").stdout)
    assert verdict["sensitive"] and verdict["outputs"][0]["snr_db"] < 60
    assert [step["is_excused"] for step in verdict["steps"]] == [False] * 4 + [True]


def test_verify_does_not_blame_a_spectrum_for_the_references_error():
    m = Model()
    m.save("m.onnx", m.STFT(m.input("x", [1, 1300, 1]), 100, np.hanning(1200).astype("f4"), 1200))
    verdict = json.loads(hvx("verify", "m.onnx", "--threads", "1", "--json").stdout)
    assert verdict["outputs"][0]["snr_db"] < 90 and min(step["snr_db"] for step in verdict["steps"]) > 110


def test_profile_by_node(tmp_path):
    m, y = layer()
    m.save("m.onnx", y)
    report = json.loads(hvx("profile", "m.onnx", "--max", "n=50", "--json", "--html", "page.html").stdout)
    assert [(step["nodes"], step["multiply_adds"]) for step in report["steps"]] == [
        ([0], 37 * 8 * 40),
        ([1], 0),
        ([2], 0),
        ([3], 0),
    ]
    assert all(step["bound"] < step["cycles"] for step in report["steps"])
    assert 0.5 * report["cycles"] < sum(step["cycles"] for step in report["steps"]) < report["cycles"]
    assert "&lt;i&gt;" in (page := (tmp_path / "page.html").read_text()) and "<i>" not in page


def test_kernels_do_not_load_onnx():
    code = (
        "import sys; from hvxdsl.cli import emit, verify, profile; from hvxdsl import *; print(*sys.modules)"
    )
    loaded = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True
    ).stdout
    assert "hvxdsl.graph" in loaded and "onnx" not in loaded
