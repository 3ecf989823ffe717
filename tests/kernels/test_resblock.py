"""r0sub0 and resblock: real data, masks, guards, capacities and threads."""

import numpy as np
import pytest

import hvxdsl as hx
from hvxdsl.elf.shared import SharedObject
from hvxdsl.fastrpc import Buffer, Scalars
from hvxdsl.sim import Machine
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
)
from tests.oracles import shared

FRAMES = 7681


def first_iteration(inputs):
    return {name: array if name == "x" else array[0] for name, array in inputs.items()}


@pytest.fixture(scope="module")
def dsp():
    with hx.load(built("r0sub0")) as session:
        yield session


@pytest.fixture(scope="module")
def short_inputs():
    return sample(built("r0sub0"), prefix_mask(FRAMES, 33))


@pytest.fixture(scope="module")
def kokoro():
    return dict(np.load(shared("kokoro/resblock3_inputs.npz"))), np.load(
        shared("kokoro/resblock3_expected.npz")
    )


def test_full_size_adain_snake_matches_onnxruntime(kokoro):
    inputs, expected = kokoro
    parameters = {name: inputs[f"{name}1"][0] for name in ("gamma", "beta", "alpha")}
    assert snr(run(built("adain_snake"), {"x": inputs["x"], **parameters}), expected["adain_snake"]) >= 110


def test_full_size_r0sub0_matches_onnxruntime(dsp, kokoro):
    inputs, expected = kokoro
    assert snr(run_on(dsp, first_iteration(inputs)), expected["r0sub0"]) >= 110


def test_full_size_resblock_matches_onnxruntime(kokoro):
    inputs, expected = kokoro
    assert snr(run(built("resblock"), inputs), expected["resblock"]) >= 110


def test_resblock_on_a_real_slice():
    library, inputs = built("resblock", channels=16, frames=500), golden("resblock")
    inputs["mask"] = prefix_mask(500, 470) * (np.arange(500) % 50 != 7)
    assert_matches(run(library, inputs), reference(library, inputs), inputs["mask"])


def test_resblock_with_long_filters_unoptimised():
    library = built("resblock", channels=5, frames=801, taps=11, opt=0)
    inputs = sample(library, prefix_mask(801, 777))
    assert_matches(run(library, inputs), reference(library, inputs), inputs["mask"])


@pytest.mark.parametrize("valid", [0, 1, 31, 32, 33, 6721, 7681, "holes"])
def test_masks(dsp, valid):
    if valid == "holes":
        mask = prefix_mask(FRAMES, 1500) * (np.random.default_rng(0).random(FRAMES) < 0.7)
        mask[:40] = mask[600:1100] = 0
    else:
        mask = prefix_mask(FRAMES, valid)
    inputs = sample(built("r0sub0"), mask)
    assert_matches(run_on(dsp, inputs), reference(built("r0sub0"), inputs), mask)


def assert_refused(dsp, call, status=14, scalars=None):
    assert dsp.invoke(call.scalars if scalars is None else scalars, call.buffers) == status
    assert call.buffer("y").untouched
    assert all(buffer.guards_intact for buffer in call.buffers)


@pytest.mark.parametrize("geometry", [(7680, 128), (7682, 128), (7681, 127), (7681, 129), (128, 7681)])
def test_wrong_geometry_gives_14(dsp, short_inputs, geometry):
    call = dsp.prepare(**short_inputs)
    assert call.buffers[0].bytes.view("<u4").tolist() == [7681, 128]
    call.buffers[0] = Buffer(np.array(geometry, "<u4"))
    assert_refused(dsp, call)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda n: Buffer(n - 1),
        lambda n: Buffer(n, null=True),
        lambda n: Buffer(n, misalign=124),
        lambda n: Buffer(n, misalign=1),
    ],
    ids=["one byte short", "null", "misaligned by a float", "misaligned by a byte"],
)
def test_each_bad_buffer_gives_14(dsp, short_inputs, spoil):
    call = dsp.prepare(**short_inputs)
    assert len(call.buffers) == 15
    for index, good in enumerate(list(call.buffers)):
        call.buffers[index] = bad = spoil(len(good))
        if index == 0:
            bad.bytes[:] = good.bytes[: len(bad)]
        assert_refused(dsp, call)
        call.buffers[index] = good


def test_an_unknown_method_gives_20_and_a_good_call_follows(dsp, short_inputs):
    call = dsp.prepare(**short_inputs)
    assert_refused(dsp, call, 20, Scalars(3, 14, 1).word)
    assert dsp.invoke(call.scalars, call.buffers) == 0
    assert snr(call.outputs()["y"], reference(built("r0sub0"), short_inputs)) >= 110


def test_a_planted_overrun_of_one_vector_is_caught(monkeypatch):
    def overrun(k, y, length):
        y.padded().vector[y.shape[0] - 1, length // 32 * 32 + 32] = k.splat(hx.f32, 0)

    monkeypatch.setattr("hvxdsl.kernels.resblock.clear_tail", overrun)
    library = hx.kernels.SHIPPED["r0sub0"].build(channels=2, frames=33)
    with pytest.raises(hx.HvxError, match=r"\by\b") as caught:
        run(library, sample(library))
    assert caught.value.kind == "out-of-bounds"


def test_a_call_takes_the_smallest_capacity_and_no_other():
    library = built("r0sub0", channels=4, frames=(97, 385))
    whole = sample(library)
    del whole["mask"]
    with hx.load(library) as dsp:
        for frames, capacity in [(50, 97), (97, 97), (98, 385)]:
            inputs = {**whole, "x": whole["x"][:, :frames]}
            call = dsp.prepare(**inputs)
            assert call.variant.geometry == (capacity, 4)
            assert snr(dsp.run(call)["y"], reference(library, {**inputs, "mask": np.ones(frames)})) >= 110
        call = dsp.prepare(**whole)
        call.buffers[0] = Buffer(np.array([98, 4], "<u4"))
        assert_refused(dsp, call)
        with pytest.raises(hx.HvxError, match="capacity of r0sub0 is 385"):
            dsp(**{**whole, "x": np.zeros((4, 386))})


def test_work_stops_at_the_last_valid_frame(dsp):
    cycles = {}
    for valid in (384, 1536):
        run_on(dsp, sample(built("r0sub0"), prefix_mask(FRAMES, valid)))
        cycles[valid] = dsp.last.cycles
    assert cycles[384] < 0.4 * cycles[1536]


def test_threads_change_no_bit_and_need_not_start():
    single, triple = (built("r0sub0", channels=7, frames=1900, threads=n) for n in (1, 3))
    assert not SharedObject(bytes(single), "one.so").imports
    inputs = sample(single, prefix_mask(1900, 1800))
    expected = run(single, inputs).tobytes()
    cycles = {}
    for limit in (0, 1, None):
        with hx.load(triple, machine=Machine(thread_limit=limit)) as dsp:
            assert run_on(dsp, inputs).tobytes() == expected
            cycles[limit] = dsp.last.cycles
    assert cycles[None] < 0.6 * cycles[0]


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        (
            "conv1d",
            {
                "in_channels": 5,
                "out_channels": 9,
                "frames": 1500,
                "taps": 7,
                "dilation": 3,
                "method": "winograd",
            },
        ),
        ("conv1d_w8a16", {"in_channels": 40, "out_channels": 9, "frames": 5000}),
        ("conv_transpose1d", {"in_channels": 20, "out_channels": 22, "frames": 300}),
        ("linear_u8", {"inputs": 50, "units": 150}),
    ],
)
def test_other_kernels_are_bit_identical_on_four_threads(name, shape):
    single, four = built(name, **shape), built(name, **shape, threads=4)
    inputs = sample(single)
    assert run(four, inputs).tobytes() == run(single, inputs).tobytes()
