import numpy as np
import pytest

import hvxdsl as hx
from hvxdsl.ops.conv.winograd import Transforms
from hvxdsl.ops.permutes import deinterleave, interleave


@hx.kernel
def both_ways(k, count=2):
    x = k.input("x", hx.i32, (count, 32))
    vectors = [x.vector[j, 0] for j in range(count)]
    for function in (interleave, deinterleave):
        y = k.output(function.__name__, hx.i32, (count, 32))
        for j, vector in enumerate(function(k, vectors)):
            y.vector[j, 0] = vector


@pytest.mark.parametrize("count", [1, 2, 3, 4, 5, 6, 7, 10, 33])
def test_interleaving_is_a_transpose(count):
    x = np.arange(count * 32, dtype="i4").reshape(count, 32)
    with hx.load(both_ways.build(count=count)) as dsp:
        out = dsp(x=x)
    assert out["interleave"].ravel().tolist() == x.T.ravel().tolist()
    assert out["deinterleave"].tolist() == x.reshape(32, count).T.tolist()


@pytest.mark.parametrize("taps", [2, 3, 4])
def test_winograd_transforms_correlate(taps):
    rng = np.random.default_rng(0)
    x, w, t = rng.normal(size=taps + 3), rng.normal(size=taps), Transforms.for_taps(taps)
    np.testing.assert_allclose(t.outputs @ ((t.weights @ w) * (t.inputs @ x)), np.correlate(x, w))
