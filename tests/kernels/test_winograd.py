import numpy as np
import pytest

from hvxdsl.ops.conv.winograd import Transforms


@pytest.mark.parametrize("taps", [2, 3, 4])
def test_winograd_transforms_correlate(taps):
    rng = np.random.default_rng(0)
    x, w, t = rng.normal(size=taps + 3), rng.normal(size=taps), Transforms.for_taps(taps)
    np.testing.assert_allclose(t.outputs @ ((t.weights @ w) * (t.inputs @ x)), np.correlate(x, w))
