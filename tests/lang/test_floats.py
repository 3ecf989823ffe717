import numpy as np
import pytest

import hvxdsl as hx
from hvxdsl.lang.types import integer_type
from tests.lang.running import edgy, evaluate, run
from tests.lang.test_arithmetic import COMPARISONS

FLOATS = [hx.f32, hx.f16]


def moderate(dtype, seed, count=400):
    rng = np.random.default_rng(seed)
    return (rng.uniform(0.5, 2, count) * rng.choice([-1, 1], count)).astype(dtype.numpy)


@pytest.mark.parametrize("scalar", [False, True], ids=["vector", "scalar"])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_arithmetic_is_within_a_few_units_of_float64(dtype, scalar):
    def expressions(a, b):
        horner = ((0.1 * a + 0.2) * a - 0.3) * a + 0.4
        return [
            a + b,
            a - b,
            a * b,
            a / b,
            a / 3,
            -a,
            abs(a),
            a - a * b,
            1 - a * b,
            a - (a + b),
            a**3 / 4,
            horner,
        ]

    inputs = moderate(dtype, 1), moderate(dtype, 2)
    expected = expressions(*(each.astype(float) for each in inputs))
    # No term is larger than 4, and none takes more than four inexact steps of one unit.
    tolerance = 4 * 4 * np.finfo(dtype.numpy).eps
    np.testing.assert_allclose(
        evaluate(expressions, *inputs, scalar=scalar), expected, rtol=0, atol=tolerance
    )


def test_scalar_f32_is_ieee():
    rng = np.random.default_rng(3)
    a, b = (rng.standard_normal((2, 300)) * 10.0 ** rng.integers(-15, 15, (2, 300))).astype("f4")

    def expressions(a, b):
        return [a + b, a - b, a * b, a / b]

    np.testing.assert_array_equal(evaluate(expressions, a, b, scalar=True), expressions(a, b))


@pytest.mark.parametrize("scalar", [False, True], ids=["vector", "scalar"])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_comparisons_and_extremes_are_exact(dtype, scalar):
    a, b = moderate(dtype, 4), moderate(dtype, 5)
    b[::3] = a[::3]
    a[:2], b[:2] = (0.0, -0.0), (-0.0, 0.0)

    def expressions(a, b, library=hx):
        return [
            *(library.where(compare(a, b), a, 9) for compare in COMPARISONS),
            library.minimum(a, b),
            library.maximum(a, b),
        ]

    np.testing.assert_array_equal(evaluate(expressions, a, b, scalar=scalar), expressions(a, b, np))


def test_the_square_of_a_small_difference_keeps_its_digits():
    x = (1000 + np.random.default_rng(6).standard_normal(320)).astype("f4")
    (square,) = evaluate(lambda x: [(x - 1000.0) * (x - 1000.0)], x)
    # The difference is off by up to one unit of 1000, which is 6e-5.
    np.testing.assert_allclose(np.sqrt(square), abs(x.astype(float) - 1000), atol=1.3e-4)


@pytest.mark.parametrize(("target", "scalar"), [("v73", False), ("v68", False), ("v73", True)])
@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_conversions_round_truncate_and_saturate(dtype, signed, target, scalar):
    whole = integer_type(dtype.size, signed)
    integers = edgy(whole, 400, 7) >> np.arange(400).astype(whole.numpy) % whole.bits
    floats = (moderate(hx.f32, 8) * 2.0 ** (np.arange(400) % (dtype.bits + 4) - 3)).clip(
        -np.finfo(dtype.numpy).max, np.finfo(dtype.numpy).max
    )
    floats = floats.astype(dtype.numpy)
    results = evaluate(
        lambda a, b: [a.astype(dtype), b.astype(whole)], integers, floats, scalar=scalar, target=target
    )
    info = np.iinfo(whole.numpy)
    np.testing.assert_array_equal(
        results[0],
        np.minimum(integers.astype(float), 65504 if dtype is hx.f16 else 2**32).astype(dtype.numpy),
    )
    np.testing.assert_array_equal(results[1], np.trunc(floats.astype(float)).clip(info.min, info.max))


def test_every_finite_f16_widens_exactly_and_narrows_back():
    x = np.arange(1 << 16, dtype="u2").view("f2")
    x = x[np.isfinite(x)]
    results = evaluate(
        lambda x: [x.astype(hx.f32), hx.deinterleave(*hx.unpack(x)), x.astype(hx.f32).astype(hx.f16)], x
    )
    for result in results:
        np.testing.assert_array_equal(result, x)


def test_narrowing_to_f16_saturates():
    def kernel(k):
        x, y = k.input("x", hx.f32, 64), k.output("y", hx.f16, 64)
        y.vector[0] = hx.pack(x.vector[0], x.vector[32], hx.f16)

    x = np.resize(np.array([65504, 65519, 65520, 70000, 1e30, np.inf, 0.1, 0], "f4"), 64) * np.repeat(
        [1, -1], 32
    )
    np.testing.assert_array_equal(run(kernel, {"x": x})["y"], x.clip(-65504, 65504).astype("f2"))


@pytest.mark.parametrize("opt", [0, 2])
def test_a_widening_sum_stays_in_qf32_and_is_narrowed_once(opt):
    def kernel(k):
        x, y = k.input("x", hx.f16, (200, 64)), k.output("y", hx.f16, 64)
        zero = k.splat(hx.f32, 0)
        total = k.var(hx.f32, hx.Pair(zero, zero))
        for row in k.range(200):
            total += hx.widening_multiply(x.vector[row, 0], x.vector[row, 0])
        y.vector[0] = hx.narrow(total, hx.f16)

    x = moderate(hx.f16, 9, 200 * 64).reshape(200, 64)
    np.testing.assert_allclose(
        run(kernel, {"x": x}, opt=opt)["y"], (x.astype(float) ** 2).sum(0), rtol=2**-11 * 1.02
    )


def test_explicit_qfloat_needs_one_conversion():
    def kernel(k):
        x, y = k.input("x", hx.f32, 32), k.output("y", hx.f32, 32)
        square = hx.qfloat(x.vector[0] * x.vector[0])
        y.vector[0] = hx.normalise(1.0 - (square * square + 2.0) * 0.5)

    x = moderate(hx.f32, 10, 32)
    np.testing.assert_allclose(run(kernel, {"x": x})["y"], 1 - (x.astype(float) ** 4 + 2) / 2, atol=1e-5)
    assert hx.kernel(kernel).build().assembly.count(".sf = ") == 1
