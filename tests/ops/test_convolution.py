"""Convolutions against their definition, a tap at a time."""

import itertools

import numpy as np
import pytest

import hvxdsl as hx
from hvxdsl import ops
from tests.ops.support import check, integers, normal, run


def convolve(x, w, size, padding, groups=1, stride=(1, 1), dilation=(1, 1), transposed=False):
    x, w = x.astype(float), w.astype(float).reshape(groups, -1, *w.shape[1:])
    y = np.zeros((len(x), *size, groups, w.shape[2 if transposed else 1]))
    x = x.reshape(*x.shape[:3], groups, -1)
    coarse, fine = (x, y) if transposed else (y, x)
    for i, j, a, b in itertools.product(*map(range, (*coarse.shape[1:3], *w.shape[3:]))):
        m, n = np.multiply((i, j), stride) + np.multiply((a, b), dilation) - padding
        if 0 <= m < fine.shape[1] and 0 <= n < fine.shape[2]:
            if transposed:
                y[:, m, n] += np.einsum("ngi,gio->ngo", x[:, i, j], w[..., a, b])
            else:
                y[:, i, j] += np.einsum("ngi,goi->ngo", x[:, m, n], w[..., a, b])
    return y.reshape(*y.shape[:3], -1)


# The input, the weights, the output's size, the padding, the filter's options and the run's.
CASES = {
    "stem": ((1, 9, 11, 3), (40, 3, 5, 5), (5, 6), (2, 2), {"stride": (2, 2)}, {}),
    "pointwise": ((2, 5, 5, 36), (20, 36, 1, 1), (3, 3), (0, 0), {"stride": (2, 2)}, {"threads": 2}),
    "one tap past the end": ((2, 1, 4, 8), (8, 8, 1, 1), (1, 5), (0, 0), {}, {"dims": {4: 9, 5: 9}}),
    "dilated line": (
        (1, 1, 21, 160),
        (128, 160, 1, 3),
        (1, 21),
        (0, 3),
        {"dilation": (1, 3)},
        {"dims": {21: 90}},
    ),
    "groups": ((1, 4, 7, 15), (9, 5, 2, 3), (4, 6), (1, 0), {"groups": 3}, {"layout": "dense", "threads": 3}),
    "transposed": (
        (1, 3, 5, 6),
        (6, 4, 3, 4),
        (7, 17),
        (0, 2),
        {"stride": (2, 3), "dilation": (1, 2), "groups": 2, "transposed": True},
        {"dims": {5: 8, 17: 30}},
    ),
    "depthwise": (
        (2, 5, 9, 70),
        (70, 1, 3, 3),
        (3, 9),
        (1, 2),
        {"groups": 70, "stride": (2, 1), "dilation": (1, 2)},
        {"threads": 2},
    ),
    "depthwise transposed": (
        (1, 1, 70, 5),
        (5, 1, 1, 3),
        (1, 140),
        (0, 1),
        {"groups": 5, "stride": (1, 2), "transposed": True},
        {"layout": "dense", "dims": {70: 100, 140: 200}},
    ),
}


@pytest.mark.parametrize(
    ("case", "dtype"), [*((each, "f4") for each in CASES), ("stem", "f2"), ("depthwise", "f2")]
)
def test_floats_with_an_epilogue(case, dtype):
    shape, taps, size, padding, geometry, options = CASES[case]
    x, w = normal(*shape, dtype=dtype), normal(*taps, dtype=dtype)
    sums = convolve(x, w, size, padding, **geometry)
    bias, skip = normal(sums.shape[-1]), normal(*sums.shape)

    def layer(k, y, x, *operands):
        ops.conv2d(
            k, y, x, ops.pack_filter(k, w, **geometry), padding, lambda v, b, s: abs(v + b) + s, operands
        )

    check(layer, abs(sums + bias) + skip, x, bias, skip, **options)


@pytest.mark.parametrize(
    ("case", "dtype"), [("stem", "u1"), ("pointwise", "i1"), ("transposed", "u1"), ("depthwise", "u1")]
)
def test_bytes_with_zero_points_are_exact(case, dtype):
    shape, taps, size, padding, geometry, options = CASES[case]
    x, w = integers(dtype, *shape), integers(dtype, *taps)
    zero = 100 if case == "transposed" else np.arange(len(w))
    sums = convolve(x - 9.0, w - np.reshape(zero, (-1, 1, 1, 1)), size, padding, **geometry)

    def layer(k, y, x):
        ops.conv2d(k, y, x, ops.pack_filter(k, w, zero=zero, **geometry), padding, x_zero=9)

    check(layer, sums, x, dtype=hx.i32, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": 3}, "3 groups divide the first"),
        ({"stride": 0}, "at least 1"),
        ({"groups": 2}, r"takes \[n, h, w, 8\]"),
    ],
)
def test_mistakes_are_refused(options, message):
    x = normal(1, 3, 3, 4)
    with pytest.raises(hx.HvxError, match=message):
        run(lambda k, y, x: ops.conv2d(k, y, x, ops.pack_filter(k, normal(4, 4, 1, 1), **options)), x, x)
