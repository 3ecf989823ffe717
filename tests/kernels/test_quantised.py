from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hvxdsl as hx
from hvxdsl.kernels import SHIPPED
from hvxdsl.kernels.adain_snake import adain_snake_reference
from hvxdsl.kernels.conv1d import conv1d_reference
from hvxdsl.kernels.host import quantise_activations, quantise_w8a16, style_tables
from tests.kernels.support import built, golden, prefix_mask, reference, run, sample, snr


def assert_exact(library, inputs):
    y = run(library, inputs)
    np.testing.assert_array_equal(y, reference(library, inputs))
    return y


@settings(max_examples=3)
@given(
    in_channels=st.integers(1, 60),
    out_channels=st.integers(1, 20),
    frames=st.integers(1, 2500),
    taps=st.sampled_from([3, 7, 11, 1]),
    dilation=st.integers(1, 6),
)
def test_w8a16_is_exact_on_any_shape(**shape):
    library = built("conv1d_w8a16", **shape)
    mask = prefix_mask(shape["frames"], shape["frames"] * 9 // 10 + 1) * (
        np.arange(shape["frames"]) % 29 != 3
    )
    assert_exact(library, sample(library, mask))


@pytest.mark.parametrize(("in_channels", "taps"), [(256, 11), (1025, 3)])
def test_w8a16_at_full_scale(in_channels, taps):
    library = built("conv1d_w8a16", in_channels=in_channels, out_channels=4, frames=70, taps=taps, dilation=5)
    inputs = {
        "x": np.full((in_channels, 70), -32768, "i2"),
        "mask": np.ones(70, "f4"),
        "w": np.broadcast_to(np.array([-128, 127, -128, 127], "i1")[:, None, None], (4, in_channels, taps)),
        "b": np.array([2**31 - 1, -(2**31), 0, 0], "i4"),
        "scale": np.array([2**-20, 2**-20, 1, 1], "f4"),
    }
    terms = in_channels * taps
    expected = [4 * terms + 2048, round(-127 * terms / 32) - 2048, 32767, -32768]
    assert assert_exact(library, inputs)[:, 35].tolist() == expected


def test_w8a16_rounds_as_exact_fractions_do():
    scales = np.array(
        [0.5, -0.5, 0.25, 1 / 3, 0.1, 2**-9, 2**-10, 1.5 * 2**-15, 1e-5, 0, 1e-42, 1e-20, 1, 3, 7e4, -3e38],
        "f4",
    )
    library = built("conv1d_w8a16", in_channels=1, out_channels=16, frames=400, taps=1)
    x = np.concatenate([np.arange(-100, 100), np.arange(-100, 100) * 256]).astype("i2")
    for weight, bias in [(1, 0), (-128, 2**31 - 1), (127, -(2**14))]:
        w, b = np.full((16, 1, 1), weight, "i1"), np.full(16, bias, "i4")
        y = run(library, {"x": x[None], "w": w, "b": b, "scale": scales})
        exact = [[round((int(v) * weight + bias) * Fraction(float(scale))) for v in x] for scale in scales]
        assert y.tolist() == [[min(max(v, -32768), 32767) for v in row] for row in exact]


def test_quantised_real_data_stays_close_to_f32():
    data = golden("resblock")
    mask, w, b = np.ones(500), data["w1"][0], data["b1"][0]
    x = adain_snake_reference(data["x"], mask, data["gamma1"][0], data["beta1"][0], data["alpha1"][0])
    expected = conv1d_reference(x, mask, w, b, dilation=3)
    (x16, x_step), (_, y_step) = quantise_activations(x), quantise_activations(1.1 * expected)
    library = built("conv1d_w8a16", in_channels=16, out_channels=16, frames=500, dilation=3)
    assert snr(run(library, {"x": x16, **quantise_w8a16(w, b, x_step, y_step)}) * y_step, expected) >= 38


def test_quantising_keeps_a_bias_beside_zero_weights():
    inputs = quantise_w8a16(
        np.array([0, 1e-12, 0]).reshape(3, 1, 1), [5.0, -7.0, 0.0], x_step=1e-3, y_step=0.01
    )
    np.testing.assert_allclose(inputs["b"] * inputs["scale"].astype(float), [500, -700, 0], rtol=1e-6)


def test_style_tables_split_the_linear_layer():
    weight = np.arange(24.0).reshape(3, 4, 2)
    gamma, beta = style_tables([[1.0, -2.0]], weight, np.ones((3, 4)))
    assert gamma.tolist() == [[-1, -3], [-9, -11], [-17, -19]]
    assert beta.tolist() == [[-5, -7], [-13, -15], [-21, -23]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: style_tables(np.ones(3), np.ones((4, 2)), np.ones(4)), "must be"),
        (lambda: style_tables(np.ones(2), np.ones((3, 2)), np.ones(3)), "must be"),
        (lambda: quantise_activations([np.nan]), "NaN"),
        (lambda: quantise_w8a16(np.ones((2, 2)), np.ones(2), 1, 1), "out, in, taps"),
        (lambda: quantise_w8a16(np.ones((2, 2, 1)), np.ones(2), 0, 1), "x_step"),
    ],
)
def test_host_helpers_refuse_bad_input(call, message):
    with pytest.raises(hx.HvxError, match=message):
        call()


def test_linear_control_selects_four_bytes():
    inputs = {"x": np.arange(16, dtype="u1"), "w": np.eye(16, dtype="u1")[::5], "b": np.zeros(4, "i4")}
    assert run(built("linear_u8", inputs=16, units=4), inputs).tobytes() == bytes.fromhex("00 05 0a 0f")


@settings(max_examples=6)
@given(
    inputs=st.integers(1, 900),
    units=st.integers(1, 200),
    x_zero=st.integers(0, 255),
    w_zero=st.integers(0, 255),
    y_zero=st.integers(0, 255),
    scale=st.sampled_from([0.003, 0.5, 1e-5, -0.1]),
)
def test_linear_is_exact_on_any_shape(**parameters):
    library = built("linear_u8", **parameters)
    assert_exact(library, sample(library))


def test_linear_sums_past_32_bits():
    library = built("linear_u8", inputs=70_000, units=2, w_zero=255, y_zero=200, scale=2.0**-25)
    w = np.repeat(np.array([[0], [128]], "u1"), 70_000, axis=1)
    y = assert_exact(library, {"x": np.full(70_000, 255, "u1"), "w": w, "b": np.zeros(2, "i4")})
    assert y.tolist() == [200 - 136, 200 - 68]


@pytest.mark.parametrize(("units", "inputs"), [(150, 77), (2, 40_000)])
def test_linear_with_constant_weights_is_exact(units, inputs, tmp_path):
    np.save(path := tmp_path / "w.npy", np.random.default_rng(0).integers(0, 256, (units, inputs), "u1"))
    kernel = SHIPPED["linear_u8"]
    parameters = {
        "inputs": inputs,
        "x_zero": 3,
        "w_zero": 250,
        "y_zero": 9,
        "scale": 1e-3,
        "weights": str(path),
    }
    receipt = hx.verify(kernel, kernel.build(units=units, **parameters))
    assert receipt.passed, receipt
    with pytest.raises(hx.HvxError, match="units and inputs need uint8"):
        kernel.build(units=units + 1, **parameters)
