"""Every way of cutting a convolution gives the right bits."""

import collections
from dataclasses import replace

import numpy as np
import pytest

import hvxdsl as hx
from hvxdsl.kernels import SHIPPED
from hvxdsl.ops.conv.cache import spread_scratch
from hvxdsl.verification import generate_inputs
from tests.kernels.support import assert_matches, prefix_mask, reference, run, sample, spy_on_plans

# Neither the slabs, the groups nor the blocks come out even.
SHAPE = {"in_channels": 21, "out_channels": 19, "frames": 700, "taps": 7}


@pytest.mark.parametrize(
    ("parameters", "ways"),
    [
        ({"method": "winograd"}, [(1, 6, {}), (3, 1, {"splits_time": True, "in_vtcm": True})]),
        ({"method": "winograd", "dtype": hx.f16}, [(1, 1, {"in_vtcm": True}), (2, 2, {"splits_time": True})]),
        ({"method": "direct", "dilation": 2}, [(1, 5, {}), (4, 3, {"splits_time": False, "in_vtcm": True})]),
    ],
)
def test_plans_of_one_slab_give_the_same_right_bits(monkeypatch, parameters, ways):
    mask = prefix_mask(700, 650) * (np.arange(700) % 31 != 5)
    outputs = set()
    for threads, vectors, choices in ways:
        forced = {"slab": 8, "tile": min(vectors, 4), "vectors": vectors, **choices}
        spy_on_plans(monkeypatch, lambda plan, forced=forced: replace(plan, **forced))
        library = SHIPPED["conv1d"].build(**SHAPE, **parameters, threads=threads)
        inputs = sample(library, mask)
        y = run(library, inputs)
        assert_matches(y, reference(library, inputs), mask, 70 if "dtype" in parameters else 110)
        outputs.add(y.tobytes())
    assert len(outputs) == 1


def test_vtcm_is_used_only_when_asked_for_and_within_what_is_given():
    shape = {"in_channels": 64, "out_channels": 8, "frames": 4000}
    plain, staged = (SHIPPED["conv1d_w8a16"].build(**shape, vtcm=each) for each in (0, 1))
    assert plain.signature.vtcm_bytes == 0 < staged.signature.vtcm_bytes <= 1 << 20
    inputs = sample(plain)
    assert np.array_equal(run(staged, inputs), reference(plain, inputs))


@pytest.mark.parametrize("lines", [160, 241, 256, 512])
def test_scratch_rows_do_not_crowd_the_sets_of_the_cache(lines):
    pitches = []

    @hx.kernel
    def declare(k):
        pitches.append(spread_scratch(k, hx.f32, 128, 32 * lines).strides[0] // 32)
        k.output("y", hx.f32, (32,)).vector[0] = k.splat(hx.f32, 0.0)

    declare.build()
    sets = collections.Counter((row * pitches[0] + line) % 1024 for row in range(128) for line in range(17))
    assert max(sets.values()) <= 4 and pitches[0] <= lines + 8


def test_a_column_of_transposed_weights_does_not_evict_the_slab():
    kernel = SHIPPED["conv_transpose1d"]
    library = kernel.build(in_channels=512, out_channels=64, frames=64, taps=16, stride=8)
    with hx.load(library) as dsp:
        dsp(**generate_inputs(kernel, library))
        assert dsp.last.cycles < 1.15 * dsp.last.core_cycles
