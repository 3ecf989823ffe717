import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hvxdsl as hx
from hvxdsl.kernels import SHIPPED
from hvxdsl.kernels.conv1d import conv1d_reference
from hvxdsl.ops.conv.methods import METHODS
from tests.kernels.support import (
    assert_matches,
    built,
    check,
    prefix_mask,
    reference,
    run,
    run_on,
    sample,
    snr,
    spy_on_plans,
)


def holes(frames, seed=0):
    rng = np.random.default_rng(seed)
    return prefix_mask(frames, rng.integers(frames // 2, frames) + 1) * (rng.random(frames) < 0.9)


def test_the_reference_is_a_dilated_correlation():
    x, w = np.arange(1.0, 8)[None], np.array([[[1.0, 10, 100]]])
    y = conv1d_reference(x, np.array([1, 1, 1, 0, 1, 1, 1]), w, np.array([0.5]), dilation=2)
    assert y.tolist() == [[310.5, 20.5, 531.5, 0, 753.5, 60.5, 75.5]]


@settings(max_examples=7)
@given(
    in_channels=st.integers(1, 40),
    out_channels=st.integers(1, 20),
    frames=st.integers(20, 2500),
    taps=st.sampled_from([3, 5, 7, 9, 11, 1]),
    dilation=st.integers(1, 7),
    method=st.sampled_from(METHODS),
)
def test_any_shape(**parameters):
    check("conv1d", holes(parameters["frames"]), **parameters)


@pytest.mark.parametrize(
    ("method", "frames", "taps", "dilation", "in_channels"),
    [
        ("auto", 1, 11, 5, 3),
        ("winograd", 33, 7, 3, 5),
        ("auto", 19_201, 11, 5, 4),
        ("direct", 900, 3, 200, 2),
        ("auto", 40, 5, 1000, 2),
        ("winograd", 500, 3, 1, 131),
        ("frugal", 500, 5, 2, 132),
        ("winograd", 2500, 63, 64, 2),
    ],
)
def test_extreme_shapes(method, frames, taps, dilation, in_channels):
    check(
        "conv1d",
        method=method,
        frames=frames,
        taps=taps,
        dilation=dilation,
        in_channels=in_channels,
        out_channels=9,
    )


@pytest.mark.parametrize("method", ["direct", "winograd"])
def test_every_length_near_a_block_edge(method, monkeypatch):
    plans = spy_on_plans(monkeypatch)
    library = SHIPPED["conv1d"].build(in_channels=3, out_channels=2, frames=4300, taps=7, method=method)
    with hx.load(library) as dsp:
        step = plans[-1].step
        for valid in (0, 1, 127, 128, step - 1, step, step + 1, -(-step // 32) * 32):
            inputs = sample(library, prefix_mask(4300, valid))
            assert_matches(run_on(dsp, inputs), reference(library, inputs), inputs["mask"], atol=2e-6)


@pytest.mark.parametrize(
    ("method", "dilation"), [("direct", 2), ("winograd", 3), ("frugal", 1), ("phases", 17)]
)
def test_f16(method, dilation):
    shape = {"in_channels": 7, "out_channels": 9, "frames": 2301, "taps": 7, "dilation": dilation}
    check("conv1d", holes(2301), snr_db=72, dtype=hx.f16, method=method, **shape)


def f16_filter(x, w):
    library = built("conv1d", in_channels=1, out_channels=1, frames=16, taps=3, dtype=hx.f16)
    return run(library, {"x": np.array([x], "f2"), "w": np.array([[w]], "f2"), "b": np.zeros(1, "f2")})[0]


@pytest.mark.parametrize("size", [1, 3, 1000])
def test_f16_control_cancels_exactly(size):
    assert f16_filter([size, -size] * 8, [0.25, 0.5, 0.25]).tolist() == [size / 4, *[0] * 14, -size / 4]


def test_f16_sums_may_overflow_on_the_way_and_saturate_at_the_end():
    assert f16_filter([60_000] * 16, [4, -7, 4]).tolist() == [-65504, *[60_000] * 14, -65504]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"taps": 4}, "odd"),
        ({"frames": 0}, "frames is 0"),
        ({"dilation": 0}, "dilation is 0"),
        ({"dtype": hx.i16}, "f32, f16"),
        ({"method": "fft"}, "winograd"),
        ({"method": "phases", "dilation": 65}, "method=direct"),
    ],
)
def test_bad_parameters_are_refused(parameters, message):
    with pytest.raises(hx.HvxError, match=message):
        built("conv1d", **parameters)


def test_a_wrong_weight_would_be_noticed():
    library = built("conv1d", in_channels=3, out_channels=2, frames=2100, taps=7, method="direct")
    inputs = sample(library)
    expected = reference(library, inputs)
    inputs["w"][1, 2, 6] += 1e-4
    assert snr(run(library, inputs), expected) < 110
