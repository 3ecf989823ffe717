"""Dot products and requantising, against NumPy and exact fractions."""

import itertools
from fractions import Fraction

import numpy as np
import pytest

import hvxdsl as hx
from tests.lang.running import edgy, on_rows


def dots(a, b, ways):
    return (a.astype("i8") * np.resize(b, a.shape).astype("i8")).reshape(-1, ways).sum(1)


def factor_forms(vector, values, word, ways):
    """The first factors as a scalar in each kind of register, and as constants."""
    k = vector.builder
    packed = k.table(values[:ways].view(word.numpy))[0]
    return [packed, hx.lane(vector.bitcast(word), 0), values[:ways].tolist()]


@pytest.mark.parametrize(("left", "right"), [*itertools.product([hx.u8, hx.i8], repeat=2)], ids=str)
def test_four_way_dot_products(left, right):
    a, b = edgy(left, 128, 1), edgy(right, 128, 2)

    def products(x, y):
        factors = [y[0], *factor_forms(y[0], b, hx.i32 if right is hx.i8 else hx.u32, 4)]
        return [hx.dot4(x[0], y[0]) + hx.dot4(x[0], each) for each in factors]

    expected = dots(a, b, 4) + np.array([dots(a, b, 4), *[dots(a, b[:4], 4)] * 3])
    assert np.array_equal(on_rows(products, a[None], b[None]), expected)


@pytest.mark.parametrize(
    ("left", "right", "word"),
    [
        (hx.i16, hx.i16, hx.i32),
        (hx.i16, hx.u16, hx.u32),
        (hx.i16, hx.i8, hx.i16),
        (hx.u16, hx.u16, hx.u32),
        (hx.u16, hx.i16, hx.i32),
        (hx.u8, hx.i8, hx.i16),
        (hx.u8, hx.u8, hx.u16),
        (hx.i8, hx.i8, hx.i16),
        (hx.i8, hx.u8, hx.u16),
    ],
    ids=str,
)
def test_two_way_dot_products(left, right, word):
    a, b = edgy(left, left.lanes, 3), edgy(right, right.lanes, 4)
    b[:2] = np.iinfo(b.dtype).max, np.iinfo(b.dtype).min + 1
    by_vector = left is not hx.i16 or right is hx.i16

    def products(x, y):
        factors = factor_forms(y[0], b, word, 2) + y * by_vector
        return [hx.dot2(x[0], each, hx.dot2(x[0], each)) for each in factors]

    got = on_rows(products, a[None], b[None])
    once = np.array([dots(a, b[:2], 2)] * 3 + [dots(a, b, 2) for _ in range(by_vector)])
    if left is hx.i16:
        limits = -(2**31), 2**31 - 1
        assert np.array_equal(got, (once.clip(*limits) + once).clip(*limits))
    else:
        assert np.array_equal(got, (2 * once).astype(got.dtype))


def test_halves_are_summed_in_f32():
    x = np.random.default_rng(0).uniform(100, 1000, (2, 64)).astype("f2")
    expected = x.astype(float).prod(0).reshape(-1, 2).sum(1)
    np.testing.assert_allclose(on_rows(lambda v: [hx.dot2(*v)], x)[0], expected, rtol=1e-6)


@pytest.mark.parametrize("dtype", [hx.u8, hx.i8], ids=str)
def test_nibbles(dtype):
    x = np.arange(256, dtype="u1").view(dtype.numpy).reshape(2, 128)
    got = on_rows(lambda v: [half for each in v for half in hx.unpack_nibbles(each)], x)
    assert np.array_equal(got[0::2], x << 4 >> 4) and np.array_equal(got[1::2], x >> 4)


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("source", [hx.i32, hx.f32], ids=str)
@pytest.mark.parametrize(
    ("dtype", "zero"), [(hx.u8, 131), (hx.i8, -7), (hx.i16, 0), (hx.u16, 40000)], ids=str
)
def test_requantising(dtype, zero, source, exact):
    rng, count, limits = np.random.default_rng(5), 4 // dtype.size, np.iinfo(dtype.numpy)
    scales = (rng.choice([-1, 1], (count, 32)) * 2 ** rng.uniform(-20, 0, (count, 32))).astype("f4")
    scales[:, :12], scales[:, 12] = 0.5, 0
    x = np.rint(rng.uniform(-1, 1, scales.shape) * limits.max / np.where(scales, scales, 1)).clip(-2e9, 2e9)
    x[:, 13:16] = -(2**31), 2**31 - 128, 0
    x = x.astype(source.numpy)

    def results(v, s):
        offset = v[0].builder.table([zero])[0]
        forms = [(v, s, zero), (v, 0.5, offset), (v[0], hx.lane(s[0], 20), zero)]
        return [hx.requantise(each, scale, dtype, add, exact) for each, scale, add in forms]

    got = on_rows(results, x, scales)
    for row, values, factors in zip(got, (x, x, x[0]), (scales, 0.5, scales[0, 20]), strict=True):
        pairs = zip(
            values.ravel().tolist(), np.broadcast_to(factors, values.shape).ravel().tolist(), strict=True
        )
        for result, (value, factor) in zip(row.tolist(), pairs, strict=False):
            product = Fraction(value) * Fraction(factor)
            slack = 0 if exact else abs(product) / 2**22 + Fraction(1, 2**14)
            low, high = (
                np.clip(round(product + each) + zero, limits.min, limits.max) for each in (-slack, slack)
            )
            assert low <= result <= high


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda v: hx.dot4(v, v), "multiplies bytes, not i32 by i32"),
        (lambda v: hx.dot4(v.bitcast(hx.u8), [1, 2, 3]), "or 4 constants"),
        (lambda v: hx.dot4(v.bitcast(hx.u8), [-1, 200, 3, 4]), "do not all fit"),
        (lambda v: hx.dot2(v, v), "cannot multiply i32 by i32"),
        (lambda v: hx.unpack_nibbles(v), "u8 or i8"),
        (lambda v: hx.requantise([v] * 3, 1.0, hx.i16), "only 2 fit"),
        (lambda v: hx.requantise(v, [1.0, 2.0], hx.u8), "scale has 2 items"),
        (lambda v: hx.requantise(v, v, hx.u8), "this needs f32"),
        (lambda v: hx.requantise(v, 1.0, hx.f16), "not i32 into f16"),
    ],
)
def test_mistakes(function, message):
    with pytest.raises(hx.HvxError, match=message):
        on_rows(lambda v: function(v[0]), np.zeros((1, 32), "i4"))
