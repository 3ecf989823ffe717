"""Named calls: what the host accepts, pads, crops and refuses."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hvxdsl as hx
from hvxdsl.elf.signature import Method, TensorSpec, Variant
from hvxdsl.fastrpc import Buffer, StatusError
from hvxdsl.fastrpc.marshal import marshal
from hvxdsl.fastrpc.simulated import Skel
from hvxdsl.skel import abi
from tests.skel.bodies import doubling, ramp

INPUTS = (
    TensorSpec("x", "f32", (2, 40), valid=(1, 0)),
    TensorSpec("mask", "f32", (40,)),
    TensorSpec("w", "i8", (3, 5), "dense"),
    TensorSpec("h", "f16", (1, 3)),
    TensorSpec("n", "u16", (), "dense", limits=(1, 9)),
)
METHOD = Method(
    "k", 2, (Variant((40, 2), INPUTS, (TensorSpec("y", "f32", (2, 117), valid=(3, -3)),), 0, "mask"),)
)
X = np.arange(80, dtype="f4").reshape(2, 40)
GOOD = {"x": X, "w": np.arange(15, dtype="i1").reshape(3, 5), "h": np.ones((1, 3), "f2"), "n": 7}


def test_rows_are_padded_to_128_bytes_unless_dense():
    call = marshal(METHOD, GOOD, padding=0xFF)
    assert [len(buffer) for buffer in call.buffers] == [8, 512, 256, 15, 128, 2, 1024]
    assert call.buffer("x").bytes.tobytes() == b"".join(row.tobytes() + b"\xff" * 96 for row in X)
    assert call.buffer("w").bytes.tolist() == list(range(15))
    assert call.buffer("n").bytes.tolist() == [7, 0]
    assert call.buffer("y").untouched


@pytest.mark.parametrize(
    "x",
    [
        X.astype("f8"),
        np.asfortranarray(X),
        X.astype(">f4"),
        X[None],
        X.astype(">f8")[None],
        X.astype("f2"),
        X.tolist(),
    ],
)
def test_other_spellings_of_an_array_give_the_same_bytes(x):
    expected = marshal(METHOD, GOOD).buffer("x").bytes
    assert np.array_equal(marshal(METHOD, {**GOOD, "x": x}).buffer("x").bytes, expected)


@pytest.mark.parametrize(("frames", "length"), [(0, 0), (1, 0), (2, 3), (39, 114), (40, 117)])
def test_a_short_input_gets_a_mask_and_a_cropped_output(frames, length):
    call = marshal(METHOD, {**GOOD, "x": X[:, :frames]})
    assert call.stored("mask").tolist() == [1] * frames + [0] * (64 - frames)
    assert call.outputs()["y"].shape == (2, length)


@pytest.mark.parametrize(
    "mask", [[1, 0, 1], np.array([[True, False, True]]), np.array([1, -0.0, 1] + [0] * 37)]
)
def test_a_mask_may_be_as_short_as_the_input_and_of_any_type(mask):
    stored = marshal(METHOD, {**GOOD, "x": X[:, :3], "mask": mask}).stored("mask")
    assert stored.tobytes() == np.array([1, 0, 1] + [0] * 61, "f4").tobytes()


def test_an_input_of_the_masked_ones_shape_may_be_as_short_but_no_other():
    inputs = (*INPUTS[:2], TensorSpec("residual", "f32", (2, 40)), TensorSpec("gain", "f32", (40,)))
    method = Method("k", 2, (Variant((), inputs, (), 0, "mask"),))
    short = {"x": X[:, :3], "residual": X[:, :3]}
    residual = marshal(method, {**short, "gain": X[0]}, padding=0xFF).stored("residual")
    assert residual[1, :40].tolist() == [40, 41, 42] + [0] * 37
    with pytest.raises(hx.HvxError, match=r"gain has shape \[3\], but k needs \[40\]"):
        marshal(method, {**short, "gain": X[0, :3]})


def test_a_masked_frame_may_hold_a_value_that_does_not_fit():
    x = np.array([[1, 1e300], [2, -1e300]])
    assert marshal(METHOD, {**GOOD, "x": x, "mask": [1, 0]}).stored("x")[:, 0].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": X.T}, r"x has shape \[40, 2\], but k needs \[2, 40\]"),
        ({"x": X[0]}, r"x has shape \[40\]"),
        ({"x": np.stack([X, X])}, r"x has shape \[2, 2, 40\]"),
        ({"x": np.zeros((2, 41))}, "41 frames, but the capacity of k is 40"),
        ({"x": X.astype("i4")}, r"x has dtype int32, but must hold floats \(f32\)"),
        ({"x": X.astype("c8")}, "complex64"),
        ({"x": X.astype("U3")}, "x has dtype <U3"),
        ({"x": [[1.0], [1.0, 2.0]]}, "not a rectangular array"),
        ({"x": np.full((2, 40), 1e39)}, r"1e\+39, which does not fit in f32"),
        ({"h": np.full(3, 7e4)[None]}, "70000.0, which does not fit in f16"),
        ({"w": np.full((3, 5), 128)}, "128, which does not fit in i8"),
        ({"w": np.full((3, 5), 200, "u1")}, "200, which does not fit in i8"),
        ({"w": np.ones((3, 5))}, "must hold integers"),
        ({"w": np.ones((3, 4), "i1")}, r"w has shape \[3, 4\], but k needs \[3, 5\]"),
        ({"n": 10}, r"n is 10, but must be u16 in 1\.\.9"),
        ({"n": [1, 2]}, "needs a scalar"),
        ({"mask": np.ones(39)}, r"mask has shape \[39\], but must be \[40\]"),
        ({"mask": np.ones(40), "x": X[:, :5]}, r"but must be \[5\]"),
        ({"mask": np.full(40, 0.5)}, "holds only 0 and 1"),
        ({"maks": np.ones(40)}, "no input 'maks'; did you mean mask"),
        ({"w": None, "h": None}, r"missing the inputs w \(i8 \[3, 5\] dense\), h"),
    ],
)
def test_a_bad_tensor_gets_one_clear_line(change, message):
    tensors = {name: value for name, value in {**GOOD, **change}.items() if value is not None}
    with pytest.raises(hx.HvxError, match=message) as caught:
        marshal(METHOD, tensors)
    assert "\n" not in str(caught.value)


def test_a_session_reports_the_cost_of_its_last_call_and_refuses_use_once_closed(tmp_path):
    doubling(77, 7700).save(tmp_path / "k.so")
    with hx.load(tmp_path / "k.so") as dsp:
        dsp(x=ramp(7700))
        large = dsp.last
        dsp(x=ramp())
        # Three packets for each of 476 more vectors, and a few for the longer dispatch.
        assert 0 <= large.packets - dsp.last.packets - 3 * 476 < 10
        assert large.cycles > 2 * 3 * 476
        with pytest.raises(hx.HvxError, match="counts 4 inputs and 1 outputs, but there are 1 buffers"):
            dsp.invoke(0x02040100, [Buffer(8)])
    with pytest.raises(hx.HvxError, match="is closed"):
        dsp(x=ramp())


def test_threads_may_share_a_session():
    with hx.load(doubling(9000)) as dsp, ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: dsp(x=n * ramp(9000))["y"], range(16)))
    assert all(np.array_equal(y, 2 * n * ramp(9000)) for n, y in enumerate(results))


@pytest.mark.parametrize("place", [0, 4095, 4096 + 10, -1])
def test_a_write_to_either_guard_shows(place):
    buffer = Buffer(10)
    assert buffer.guards_intact
    buffer.block[place] = 0
    assert not buffer.guards_intact


@pytest.mark.parametrize("device", ["phone", "adb:", "sim:1", ""])
def test_an_unknown_device_is_refused(device):
    with pytest.raises(hx.HvxError, match="use sim, local, adb or adb:SERIAL"):
        hx.load(doubling(), device)


@pytest.mark.parametrize(
    ("status", "advice"),
    [
        (39, "process died"),
        (104, "open the library again"),
        (0x72, "unsigned code"),
        (0x4E, "permission"),
        (0x80000402, "memory"),
    ],
)
def test_a_devices_status_says_what_to_do(status, advice):
    assert advice in str(StatusError("k", status))
    assert abi.is_fatal(status) == (status in (39, 104))


def test_options_reach_the_uri_and_stay_text(monkeypatch):
    uris, opened = [], Skel.open
    monkeypatch.setattr(Skel, "open", lambda skel, entry, uri: uris.append(uri) or opened(skel, entry, uri))
    hx.load(doubling(), uri_options={"_idlver": "1.2.3"}).close()
    assert uris[0].endswith("&_modver=1.0&_idlver=1.2.3&_dom=cdsp")
    with pytest.raises(hx.HvxError, match="uri_options"):
        hx.load(doubling(), uri_options={"a": "1&_dom=adsp"})
