"""Every way of cutting a convolution gives the right bits, and the chosen way keeps the traffic low."""

from dataclasses import replace

import numpy as np
import pytest

import hvxdsl as hx
from hvxdsl.kernels import SHIPPED
from hvxdsl.ops.conv.cost import Keep, Residence
from hvxdsl.sim import Machine
from tests.kernels.support import assert_matches, prefix_mask, reference, run, sample, spy_on_plans

# Neither the slabs, the runs, the groups nor the blocks come out even.
SHAPE = {"in_channels": 21, "out_channels": 19, "frames": 700, "taps": 7}


def forced(vectors, span=None, **choices):
    """A plan of these choices that renews as often as it can, with half of its weights and its edges."""

    def change(plan):
        plan = replace(plan, tile=min(vectors, 4), vectors=vectors, slab=8, **{"run": 2, **choices})
        plan = replace(plan, span=span or plan.blocks)
        plan.residence = Residence(True, 0, 0.5, plan.keep is not Keep.NOTHING, True, 3, 1, 1)
        return plan

    return change


@pytest.mark.parametrize(
    ("parameters", "sums_apart", "ways"),
    [
        (
            {"method": "winograd"},
            False,
            [
                (1, forced(2, 1, keep=Keep.NOTHING, run=3)),
                (3, forced(1, keep=Keep.WEIGHTS, shares_blocks=True)),
            ],
        ),
        (
            {"method": "winograd", "dtype": hx.f16},
            True,
            [(1, forced(1, 1, keep=Keep.BOTH)), (2, forced(2, 2, keep=Keep.SUMS, shares_blocks=False))],
        ),
        (
            {"method": "direct", "dilation": 2},
            False,
            [(1, forced(5, 2, keep=Keep.SUMS)), (4, forced(3, 1, keep=Keep.BOTH, shares_blocks=False))],
        ),
    ],
)
def test_plans_of_one_order_give_the_same_right_bits(monkeypatch, parameters, sums_apart, ways):
    mask = prefix_mask(700, 650) * (np.arange(700) % 31 != 5)
    outputs = set()
    for threads, way in ways:
        spy_on_plans(monkeypatch, lambda plan, way=way: way(replace(plan, sums_apart=sums_apart)))
        library = SHIPPED["conv1d"].build(**SHAPE, **parameters, threads=threads)
        inputs = sample(library, mask)
        y = run(library, inputs)
        assert_matches(y, reference(library, inputs), mask, 70 if "dtype" in parameters else 110)
        outputs.add(y.tobytes())
    assert len(outputs) == 1


def traffic(name, **parameters):
    """As a multiple of the kernel's tensors, and the output."""
    library = SHIPPED[name].build(**parameters)
    once = sum(tensor.nbytes for tensor in library.signature.variants[0].tensors)
    with Machine(cache_model=True) as machine, hx.load(library, machine=machine) as dsp:
        y = dsp(**sample(library))["y"]
        return dsp.last.miss_bytes / once, y.tobytes()


@pytest.mark.parametrize("name", ["conv1d", "conv1d_w8a16"])
def test_long_filters_move_their_tensors_at_most_twice(monkeypatch, name):
    plans = spy_on_plans(monkeypatch)
    ratio, _ = traffic(name, in_channels=256, out_channels=256, frames=1280, taps=11)
    assert 1 < ratio <= 2
    assert ratio == pytest.approx(plans[-1].traffic, abs=0.1)


def test_threads_share_the_cache_and_change_no_bit():
    (one, expected), (four, y) = (traffic("conv1d", frames=1921, taps=7, threads=n) for n in (1, 4))
    assert max(one, four) <= 2
    assert y == expected


def test_without_renewals_the_traffic_would_be_noticed(monkeypatch):
    monkeypatch.setattr("hvxdsl.ops.conv.nest._Passage._renew", lambda *place: None)
    assert traffic("conv1d", frames=1921, taps=7)[0] > 2
