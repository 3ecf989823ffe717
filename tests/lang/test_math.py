"""hx.math against float64, within the bounds that docs/numerics.md states."""

import re

import numpy as np
import pytest

import hvxdsl as hx
from benchmarks.math_errors import DOMAINS, apply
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
    assert set(BOUNDS) == set(hx.math.__all__) == set(DOMAINS)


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
    slack = BOUNDS[name] * (1 + np.abs(x) / 8192) if domain.periodic else 0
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
        ("sigmoid", {-INF: TINY, -200: TINY, 0: 0.5, INF: 1}),
    ],
)
def test_at_and_beyond_the_edges(name, cases):
    np.testing.assert_allclose(evaluate(name, list(cases)), list(cases.values()), rtol=2e-4)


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
