import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hvxdsl as hx
from hvxdsl.kernels.conv_transpose1d import conv_transpose1d_reference
from tests.kernels.support import (
    assert_matches,
    built,
    golden,
    prefix_mask,
    reference,
    run,
    run_on,
    sample,
    snr,
    spy_on_plans,
)
from tests.oracles import shared

DENSE = {"taps": 12, "stride": 6, "padding": 3}
DEPTHWISE = {"taps": 3, "stride": 2, "padding": 1, "output_padding": 1}


def check_transposed(frames, taps, stride, padding=0, output_padding=0, **others):
    shape = {"taps": taps, "stride": stride, "padding": padding, "output_padding": output_padding}
    library = built("conv_transpose1d", frames=frames, **shape, **others)
    with hx.load(library) as dsp:
        for n in (frames, frames // 2 + 1, 1, 0):
            mask = prefix_mask(frames, n)
            mask[2 : max(n - 1, 0) : 7] = 0
            inputs = sample(library, mask)
            y = run_on(dsp, inputs)
            length = n and (n - 1) * stride - 2 * padding + taps + output_padding
            assert_matches(y, reference(library, inputs), prefix_mask(y.shape[1], length))


@pytest.mark.parametrize(
    ("name", "shape", "groups"), [("upsample6", DENSE, 1), ("depthwise_upsample2", DEPTHWISE, 16)]
)
def test_real_slices_match_onnxruntime(name, shape, groups):
    inputs = golden(name)
    expected = inputs.pop("expected")
    channels, frames = inputs["x"].shape
    sizes = {"in_channels": channels, "out_channels": len(expected), "frames": frames, "groups": groups}
    y = run(built("conv_transpose1d", **sizes, **shape), inputs)
    assert snr(y[:, : expected.shape[1]], expected) >= 110
    ours = conv_transpose1d_reference(
        **inputs, mask=np.ones(frames), groups=groups, **{k: v for k, v in shape.items() if k != "taps"}
    )
    assert snr(ours[:, : expected.shape[1]], expected) >= 120


@pytest.mark.parametrize(
    ("name", "shape", "groups"), [("upsample6", DENSE, 1), ("depthwise_upsample2", DEPTHWISE, 1090)]
)
def test_full_size_matches_onnxruntime(name, shape, groups):
    inputs = dict(np.load(shared(f"kokoro/{name}.npz")))
    expected = inputs.pop("expected")
    channels, frames = inputs["x"].shape
    sizes = {"in_channels": channels, "out_channels": len(expected), "frames": frames, "groups": groups}
    assert snr(run(built("conv_transpose1d", **sizes, **shape), inputs), expected) >= 110


@settings(max_examples=6)
@given(
    data=st.data(), stride=st.integers(1, 10), taps=st.integers(1, 20), groups=st.sampled_from([1, 1, 2, 5])
)
def test_any_transposed_shape(data, stride, taps, groups):
    check_transposed(
        data.draw(st.integers(taps, 500)),
        taps,
        stride,
        padding=data.draw(st.integers(0, (taps - 1) // 2)),
        output_padding=data.draw(st.integers(0, stride - 1)),
        groups=groups,
        in_channels=groups * data.draw(st.integers(1, 6)),
        out_channels=groups * data.draw(st.integers(1, 3)),
    )


@pytest.mark.parametrize("method", ["direct", "winograd"])
def test_stride_ten(method):
    check_transposed(450, 20, 10, 5, in_channels=9, out_channels=3, method=method)


@pytest.mark.parametrize(
    ("in_channels", "out_channels", "frames", "taps", "stride", "padding", "threads"),
    [
        (64, 8, 32, 20, 10, 5, 1),  # Each input channel's weights are whole vectors,
        (131, 2, 64, 12, 6, 3, 3),  # whole groups,
        (66, 3, 32, 7, 3, 0, 1),  # or neither.
        (75, 4, 37, 2, 3, 8, 1),  # One phase has no tap.
        (1610, 2, 5, 4, 2, 1, 2),  # There are several slabs.
    ],
)
def test_a_short_row_is_multiplied_by_each_tap(
    monkeypatch, in_channels, out_channels, frames, taps, stride, padding, threads
):
    plans = spy_on_plans(monkeypatch)
    check_transposed(
        frames, taps, stride, padding, in_channels=in_channels, out_channels=out_channels, threads=threads
    )
    assert (plans[-1].problem.taps, plans[-1].problem.frames) == (1, frames)


@pytest.mark.parametrize(("taps", "stride"), [(150, 1), (130, 64)])
def test_the_longest_filters_and_strides(taps, stride):
    check_transposed(300, taps, stride, 9, in_channels=2, out_channels=2)


@pytest.mark.parametrize(("frames", "groups"), [(32, 6), (56, 6), (65, 6), (129, 3)])
def test_groups_at_stride_two_take_one_or_two_vectors_at_a_time(frames, groups):
    check_transposed(frames, **DEPTHWISE, in_channels=6, out_channels=6, groups=groups)


def test_padding_wider_than_the_filter():
    check_transposed(70, 2, 3, 40, in_channels=2, out_channels=2)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"groups": 3}, "must divide"),
        ({"output_padding": 6}, r"0\.\.5"),
        ({"frames": 1, "padding": 6}, "no output"),
    ],
)
def test_bad_parameters_are_refused(parameters, message):
    with pytest.raises(hx.HvxError, match=message):
        built("conv_transpose1d", **parameters)


@pytest.mark.parametrize(("frames", "factor"), [(1, 1), (33, 2), (100, 3), (64, 6), (47, 33), (35, 300)])
def test_nearest_repeats_the_bits(frames, factor):
    library = built("upsample_nearest", channels=3, frames=frames, factor=factor)
    for mask in (np.ones(frames, "f4"), prefix_mask(frames, frames // 2) * (np.arange(frames) % 5 != 1)):
        inputs = sample(library, mask)
        expected = np.repeat(np.where(mask == 1, inputs["x"], np.float32(0)), factor, axis=1)
        assert run(library, inputs).tobytes() == expected.tobytes()


def test_a_short_input_gives_a_short_output():
    with hx.load(built("upsample_nearest", channels=3, frames=100, factor=3)) as dsp:
        assert dsp(x=np.tile([1.0, 2.0], (3, 1)))["y"].tolist() == [[1, 1, 1, 2, 2, 2]] * 3
