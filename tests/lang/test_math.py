"""hx.math against float64, within the bounds that docs/numerics.md states."""

import re

import numpy as np
import pytest

import hvxdsl as hx
from benchmarks.math_errors import DOMAINS, HALF_DOMAINS, OF_TWO, ROUNDINGS, apply, half_errors, pair_errors
from tests.lang import running
from tests.oracles import ROOT

TABLE = re.findall(
    r"^\| `(\w+)` \|[^|]+\| ([\d.]+e-\d)", (ROOT / "docs/numerics.md").read_text("utf-8"), re.M
)
BOUNDS = {name: float(bound) for name, bound in TABLE}
INF, TINY = np.inf, 2.0**-126


def evaluate(name, x, dtype=hx.f32, **options):
    with hx.load(apply.build(function=name, dtype=dtype, count=len(x), **options)) as dsp:
        return dsp(x=np.asarray(x, dtype.numpy))["y"]


def arguments(name, count):
    """Every exponent of the domain, and many more of the arguments that kernels really pass."""
    domain = DOMAINS[name]
    usual = np.random.default_rng(0).uniform(max(domain.low, -10), 10, count).astype("f4")
    near_one = (0x3F80_0000 + np.arange(-40, 40, dtype="i4")).view("f4")
    return np.concatenate([*domain.points(2**32 // count | 1), usual, near_one])


def test_the_docs_state_a_bound_for_every_function():
    assert set(BOUNDS) == set(hx.math.__all__) - set(ROUNDINGS) == {*DOMAINS, *HALF_DOMAINS, *OF_TWO}


@pytest.mark.parametrize(("target", "count"), [("v73", 200_000), ("v68", 4000)])
@pytest.mark.parametrize("name", DOMAINS)
def test_f32_is_within_its_bound(name, target, count):
    x = arguments(name, count)
    worst = DOMAINS[name].errors(x, evaluate(name, x, target=target)).max()
    assert BOUNDS[name] / 4 < worst <= BOUNDS[name]


@pytest.mark.parametrize("name", DOMAINS)
def test_every_f16_is_within_one_unit(name):
    domain = DOMAINS[name]
    x = np.arange(1 << 16, dtype="u2").view("f2")
    x = x[np.isfinite(x) & (x != 0)].astype(float)
    x = x[(x >= domain.low) & (x <= domain.high)]
    exact = np.clip(domain.exact(x), -65504, 65504)
    unit = np.spacing(np.minimum(np.abs(exact), 60000).astype("f2")).astype(float)
    slack = BOUNDS[name] if domain.periodic else 0
    assert (np.abs(evaluate(name, x, hx.f16) - exact) <= unit + slack).all()


@pytest.mark.parametrize(
    ("name", "cases"),
    [
        ("exp", {-INF: 0, -3e38: 0, -100: 0, -88.2: 0, 0: 1, 89: 3.4028e38, INF: 3.4028e38}),
        ("log", {0: -87.33654, -1: -87.33654, 1e-42: -87.33654, INF: 88.72284}),
        ("sin", {0: 0, 1e-30: 1e-30, -1e-5: -1e-5, 1e9: np.sin(2.0**20), -INF: -np.sin(2.0**20)}),
        ("cos", {0: 1, 1e-42: 1, INF: np.cos(2.0**20)}),
        ("reciprocal", {0: 2.0**127, INF: TINY, -INF: -TINY, -3e38: -TINY}),
        ("rsqrt", {0: 2.0**63, -4: 2.0**63, INF: 2.0**-64}),
        ("sqrt", {0: 0, -4: 0, 1e-42: 0, 4: 2, INF: 2.0**64}),
        ("atan", {0: 0, INF: np.pi / 2, -INF: -np.pi / 2}),
        ("softplus", {-INF: 0, -100: 0, 0: np.log(2), INF: 3.4028e38}),
        ("sigmoid", {-INF: TINY, -200: TINY, 0: 0.5, INF: 1}),
    ],
)
def test_at_and_beyond_the_edges(name, cases):
    np.testing.assert_allclose(evaluate(name, list(cases)), list(cases.values()), rtol=2e-4)


@pytest.mark.parametrize("target", ["v73", "v68"])
@pytest.mark.parametrize("name", [*HALF_DOMAINS, *OF_TWO])
def test_halves_and_functions_of_two_are_within_their_bounds(name, target):
    _, errors = (
        pair_errors(name, 20_000, target=target) if name in OF_TWO else half_errors(name, target=target)
    )
    assert BOUNDS[name] / 4 < errors.max() <= BOUNDS[name]


@pytest.mark.parametrize(
    ("name", "low", "high"), [("exp_f16", 0, 65504), ("sigmoid_f16", 0, 1), ("tanh_f16", -1, 1)]
)
def test_every_f16_pattern_stays_in_range(name, low, high):
    x = np.arange(1 << 16, dtype="u2").view("f2")
    y = evaluate(name, x, hx.f16)
    assert ((y >= low) & (y <= high)).all()
    np.testing.assert_allclose(y[x < -10], low)
    np.testing.assert_allclose(y[x > 11.1], high, rtol=0.01 if name == "exp_f16" else 0)
    np.testing.assert_allclose(y[np.abs(x) < 2.0**-14], HALF_DOMAINS[name].exact(0.0), rtol=1e-3, atol=7e-5)


@pytest.mark.parametrize("dtype", [hx.f32, hx.f16], ids=str)
def test_rounding_is_exact(dtype):
    x = np.arange(1 << 16, dtype="u2").view("f2")
    x = x[~np.isnan(x)].astype(dtype.numpy)
    if dtype is hx.f32:
        large = np.random.default_rng(0).uniform(2**20, 2**25, 999).astype("f4")
        x = np.concatenate([x, np.nextafter(x, 0), np.nextafter(x, INF), large, -large])
    results = running.evaluate(lambda v: [getattr(hx.math, name)(v) for name in ROUNDINGS], x)
    assert [each.tobytes() for each in results] == [exact(x).tobytes() for exact in ROUNDINGS.values()]


def test_angles_on_the_axes():
    y, x = np.array(np.meshgrid(*[[0.0, -0.0, 3, -3, 1e-30, INF, -INF]] * 2), "f4").reshape(2, -1)
    (got,) = running.evaluate(lambda a, b: [hx.math.atan2(a, b)], y, x)
    np.testing.assert_allclose(got, np.arctan2(y, x), rtol=1e-6, atol=4e-38)
    assert np.array_equal(np.signbit(got), np.signbit(y))


def test_powers_of_zero_and_negatives_and_by_constants():
    x, y = np.array([(0, 0), (0, 0.01), (0, 3), (-2, 3), (-2, -2), (1, 1e30), (-3, 0), (0.5, INF)], "f4").T
    np.testing.assert_allclose(running.evaluate(lambda a, b: [hx.math.pow(a, b)], x, y)[0], x**y, rtol=3e-6)
    x, exponents = np.linspace(0.1, 9, 32, dtype="f4"), [0, 0.5, -0.5, 1, 3, -2, 1.7, np.float32(2)]
    got = running.evaluate(lambda v: [*(hx.math.pow(v, each) for each in exponents), hx.math.pow(2, v)], x)
    np.testing.assert_allclose(got, [*(x.astype(float) ** each for each in exponents), 2.0**x], rtol=6e-6)


@pytest.mark.parametrize("name", ["tanh", "erf"])
def test_saturating_functions_reach_exactly_one_and_keep_zero(name):
    assert evaluate(name, [-INF, -9.5, 0, 9.5, 1e30, INF]).tolist() == [-1, -1, 0, 1, 1, 1]


@pytest.mark.parametrize("name", DOMAINS)
def test_no_bit_pattern_gives_infinity_or_nan(name):
    x = np.random.default_rng(1).integers(0, 2**32, 50_000, "u4").view("f4")
    y = evaluate(name, x)
    low, high = {"tanh": (-1, 1), "erf": (-1, 1), "sigmoid": (0, 1), "exp": (0, INF)}.get(name, (-INF, INF))
    assert (np.isfinite(y) & (y >= low) & (y <= high)).all()


@pytest.mark.parametrize("dtype", [hx.f32, hx.f16], ids=str)
@pytest.mark.parametrize("name", ["exp", "erf", "rsqrt"])
def test_scalars_and_pairs_give_what_vectors_do(name, dtype):
    function, lanes = getattr(hx.math, name), dtype.lanes

    @hx.kernel
    def every_shape(k):
        x = k.input("x", dtype, (2 * lanes,))
        paired = k.output("paired", dtype, (2 * lanes,))
        singly = k.output("singly", dtype, (2 * lanes,))
        pair = function(hx.Pair(x.vector[0], x.vector[lanes]))
        paired.vector[0], paired.vector[lanes] = pair.lo, pair.hi
        for t in k.range(2 * lanes):
            singly[t] = function(x[t])

    x = np.linspace(0.1, 4, 2 * lanes).astype(dtype.numpy)
    with hx.load(every_shape.build()) as dsp:
        outputs = dsp(x=x)
    assert outputs["paired"].tolist() == outputs["singly"].tolist() == evaluate(name, x, dtype).tolist()


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        (lambda k: k.splat(hx.i32, 1), "hx.math.exp takes f32 or f16, not i32"),
        (lambda k: hx.qfloat(k.splat(hx.f32, 1.5)), "hx.math.exp takes f32 or f16, not qf32"),
        (lambda k: 1.5, "hx.math.exp takes a DSP value"),
    ],
)
def test_other_types_are_refused_at_the_callers_line(argument, message):
    @hx.kernel
    def wrong(k):
        hx.math.exp(argument(k))

    with pytest.raises(hx.HvxError, match=message) as caught:
        wrong.build()
    assert caught.value.location.file == __file__
