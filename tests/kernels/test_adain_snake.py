import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hvxdsl as hx
from tests.kernels.support import (
    assert_matches,
    built,
    check,
    golden,
    prefix_mask,
    reference,
    run,
    sample,
    snr,
)

CHANNELS, FRAMES = 6, 1000


def outputs(dtype=hx.f32, **changes):
    library = built("adain_snake", channels=CHANNELS, frames=FRAMES, dtype=dtype)
    inputs = sample(library)
    inputs.update(
        {
            name: np.broadcast_to(v, inputs[name].shape).astype(inputs[name].dtype)
            for name, v in changes.items()
        }
    )
    return run(library, inputs), reference(library, inputs)


def noise(mean=0.0, deviation=1.0):
    return np.random.default_rng(1).normal(mean, deviation, (CHANNELS, FRAMES))


def test_the_hardest_real_channels_match_onnxruntime():
    inputs = golden("adain_snake")
    expected = inputs.pop("expected")
    library = built("adain_snake", channels=2, frames=6721)
    y, exact = run(library, inputs), reference(library, {**inputs, "mask": np.ones(6721)})
    assert snr(y, expected) >= 110
    # On the second channel, onnxruntime itself is only 110 dB from float64.
    assert min(map(snr, exact, expected)) >= 110
    assert min(map(snr, y, exact)) >= 120


@settings(max_examples=4)
@given(channels=st.integers(1, 9), frames=st.integers(8, 700), seed=st.integers(0, 99))
def test_any_shape_and_mask(channels, frames, seed):
    mask = (np.random.default_rng(seed).random(frames) < 0.8).astype("f4") if seed % 2 else None
    check("adain_snake", mask, channels=channels, frames=frames)


@pytest.mark.parametrize(
    "alpha", [0.0, -0.0, 1e-40, 1e-13, 1e-11, -1e-6, -0.0064, 30.0, -100.0, 1e4, 1e9, 1e30]
)
def test_any_alpha(alpha):
    assert snr(*outputs(alpha=alpha)) >= 120


def test_large_phases_keep_their_sine():
    y, expected = outputs(alpha=1.0, beta=[100, -100, 100, -100, 1000, -1000], gamma=0.0)
    assert np.abs(y - expected)[:4].max() < 1e-4
    assert np.abs(y - expected).max() < 1e-3


def test_an_outlier_does_not_overflow_the_phase():
    x = noise(deviation=1e-3)
    x[:, 500] = 1e4
    y, expected = outputs(x=x, alpha=5.0, gamma=3.0)
    assert np.abs(y - expected).max() < 2e-4


@pytest.mark.parametrize(("mean", "snr_db"), [(15, 110), (1000, 72)])
def test_a_large_mean_costs_only_its_own_bits(mean, snr_db):
    assert snr(*outputs(x=noise(mean))) >= snr_db


def test_a_pivot_from_unlike_frames_costs_little():
    x = noise(deviation=0.01) + 50 * (np.arange(FRAMES) % 256 < 32)
    assert snr(*outputs(x=x)) >= 110


@pytest.mark.parametrize("level", [0.0, 1.0, -3.7, 100.1, 6e4, 1e-20])
def test_a_constant_channel_gives_its_shift(level):
    assert snr(*outputs(x=level)) >= 120


@pytest.mark.parametrize("level", [1.0, -3.7, 100.1])
def test_almost_no_variance_is_within_the_stated_tolerance(level):
    y, expected = outputs(x=noise(level, 1e-6 * abs(level)), gamma=0.0)
    assert np.abs(y - expected).max() <= 2e-4 * abs(level)


@pytest.mark.parametrize("valid", [0, 1, 33, 64, 65, FRAMES])
def test_f16_masks(valid):
    check(
        "adain_snake",
        prefix_mask(FRAMES, valid),
        70,
        channels=CHANNELS,
        frames=FRAMES,
        dtype=hx.f16,
    )


def test_f16_statistics_do_not_overflow():
    y, expected = outputs(hx.f16, x=noise(60_000, 1500).clip(0, 65504))
    assert snr(y, expected) >= 70
    y, expected = outputs(hx.f16, x=np.sign(noise()) * 60_000)
    assert snr(y, expected) >= 70


def test_f16_stores_saturate():
    y, expected = outputs(hx.f16, gamma=50_000.0)
    assert (y.min(), y.max()) == (-65504, 65504)
    assert_matches(y, expected.clip(-65504, 65504), np.ones(FRAMES), snr_db=70)
