"""The harness's calls, with its sizes and byte offsets written out and not taken from the kernel."""

import numpy as np
import pytest

import hvxdsl as hx
from hvxdsl.fastrpc import Buffer
from hvxdsl.kernels import SHIPPED
from tests.kernels.support import built, snr
from tests.oracles import shared

SIX_IN, FIVE_IN = 0x02060100, 0x02050200
LEAST_BYTES = [8, 3_948_544, 30_848, 1_195_008, 2_048, 3_948_544, 3_948_544]


@pytest.fixture(scope="module")
def dsp():
    with hx.load(bytes(built("kokoro_r0sub0"))) as session:
        yield session


def blank_call(geometry=(7681, 128)):
    return [
        Buffer(np.array(geometry, "u4")),
        *(Buffer(bytes(n)) for n in LEAST_BYTES[1:5]),
        *map(Buffer, LEAST_BYTES[5:]),
    ]


def test_the_harness_gets_the_true_result_and_its_ticks(dsp):
    real = np.load(shared("kokoro/resblock3_inputs.npz"))
    buffers = blank_call()
    _, z, mask, weights, params, workspace, y = (buffer.bytes for buffer in buffers)
    z.view("f4").reshape(128, 7712)[:, :6721] = real["x"]
    mask.view("f4")[:6721] = 1
    weights[:] = 0xFF
    for s, convolution, alpha in ((1, 0, 1_188_864), (2, 591_360, 1_191_936)):
        weights[convolution:][:197_120].view("f4")[:] = np.append(
            real[f"w{s}"][0].transpose(2, 1, 0), real[f"b{s}"][0]
        )
        weights[alpha:][:1024].view("f4")[:] = np.append(real[f"alpha{s}"][0], 1 / real[f"alpha{s}"][0])
    params.view("f4")[:] = np.concatenate(
        [1 + real["gamma1"][0], real["beta1"][0], 1 + real["gamma2"][0], real["beta2"][0]]
    )
    assert dsp.invoke(FIVE_IN, buffers) == 0
    result = y.view("f4").reshape(128, 7712)
    assert snr(result[:, :6721], np.load(shared("kokoro/resblock3_expected.npz"))["r0sub0"]) >= 110
    assert not result[:, 6721:].view("u4").any()
    start, end = workspace[:16].view("u8").tolist()
    # The entry misses on its arguments before it reads the timer.
    assert end - start == pytest.approx((dsp.last.cycles - 406) / 73, abs=2)


def test_the_names_are_the_harnesss(dsp):
    assert (dsp.signature.file_name, dsp.signature.entry) == (
        "libkokoro_r0sub0_skel.so",
        "kokoro_r0sub0_skel_handle_invoke",
    )


@pytest.mark.parametrize("word", [SIX_IN, FIVE_IN])
def test_both_words_check_the_geometry_and_every_length(dsp, word):
    for geometry in ((7680, 128), (7682, 128), (7681, 127), (7681, 129)):
        assert dsp.invoke(word, blank_call(geometry)) == 14
    buffers = blank_call()
    for index, buffer in enumerate(buffers):
        assert dsp.invoke(word, [*buffers[:index], Buffer(buffer.bytes[:-1]), *buffers[index + 1 :]]) == 14
    assert buffers[5].untouched
    assert buffers[6].untouched
    assert dsp.module.call(dsp.signature.entry, 1, 0, word, 0).value == 14
    assert dsp.invoke(word, buffers) == 0
    assert not buffers[6].bytes.any()


@pytest.mark.parametrize("word", [0x02040300, 0x02070000, 0x03060100, 0x22060100])
def test_any_other_word_gives_20(dsp, word):
    assert dsp.invoke(word, blank_call()) == 20


@pytest.mark.parametrize("frames", [1, 128, 161])
def test_other_lengths_match_the_reference(frames):
    receipt = hx.verify(SHIPPED["kokoro_r0sub0"], built("kokoro_r0sub0", frames=frames), repeats=1)
    assert receipt.failures == []
    # The entry misses on its arguments before it reads the timer.
    assert receipt.times.dsp_ticks.median == pytest.approx((receipt.times.modelled_cycles - 406) / 73, abs=2)
