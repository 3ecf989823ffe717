"""map, reduce, softmax and the norms, in each of the directions that their loops can take."""

import numpy as np
import pytest

import hvxdsl as hx
from hvxdsl import ops
from tests.ops.support import check, integers, normal, run


def softmax(x, axis=-1):
    weights = np.exp(x.astype(float) - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


@pytest.mark.parametrize(
    ("shapes", "options"),
    [
        ([(37, 77), (77,), (37, 1)], {}),
        ([(2, 3, 5, 64), (3, 1, 64), (1,)], {"threads": 3}),
        ([(3, 4500), (1, 4500), (3, 1)], {"dims": {3: 5, 4500: 9000}, "threads": 2}),
        ([(35, 3), (35, 3), (1, 1)], {"layout": "dense", "dims": {35: 100}}),
        ([(2, 40, 45), (2, 1, 45), (40, 1)], {"layout": "dense", "dims": {40: 40, 45: 200}}),
    ],
)
def test_map_broadcasts(shapes, options):
    a, b, c = (normal(*shape, seed=seed) for seed, shape in enumerate(shapes))
    check(
        lambda k, y, *x: ops.map(k, y, lambda a, b, c: a * b + c, *x),
        a.astype(float) * b + c,
        a,
        b,
        c,
        **options,
    )


def test_map_widens_and_narrows_mixed_types():
    a, b, flags = normal(5, 150, dtype="f2"), integers("i1", 150), integers("u2", 5, 1)

    def scaled(k, y, *x):
        ops.map(k, y, lambda a, b, c: hx.where(c > 30000, a * b.astype(hx.f32), a), *x)

    check(scaled, np.where(flags > 30000, a.astype(float) * b, a), a, b, flags, dtype=hx.f16, db=65)
    check(lambda k, y, a: ops.map(k, y, lambda a: a > 0, a), a > 0, a, dtype=hx.u8)
    check(
        lambda k, y, b: ops.map(k, y, lambda b: b * 3, b, widen=True),
        np.clip(b * 3.0, 0, 255),
        b,
        dtype=hx.u8,
    )


def test_map_takes_scalars_and_several_targets():
    x = integers("i2", 4, 100)

    def both(k, y, x):
        other = k.scratch(hx.i16, x.shape)
        ops.map(k, (y, other), lambda v, first, three: (v & first, v >> three), x, x[0, 0], 3)
        ops.map(k, y, lambda a, b: a ^ b, y, other)

    check(both, x & x[0, 0] ^ x >> 3, x, dtype=hx.i16)


@pytest.mark.parametrize(
    ("kind", "shape", "axis", "keep", "options"),
    [
        ("sum", (37, 77), -1, False, {"threads": 2}),
        ("max", (2, 3, 33), -1, True, {"layout": "dense"}),
        ("min", (2, 4200), 1, True, {"dims": {4200: 5000}}),
        ("mean", (2, 70, 3, 40), 1, False, {"dims": {70: 200}, "threads": 4}),
        ("max", (5, 45), 0, True, {"layout": "dense"}),
    ],
)
def test_reduce(kind, shape, axis, keep, options):
    # Zeros from beyond the row's end would be the extreme of these.
    x = normal(*shape) + (9 if kind == "min" else -9)
    expected = getattr(x.astype(float), kind)(axis, keepdims=keep)
    check(lambda k, y, x: ops.reduce(k, y, kind, x, axis=axis), expected, x, **options)


def test_reduce_of_a_function_of_integers():
    a, b = integers("i1", 3, 200), integers("u1", 200)

    def dot(k, y, a, b):
        ops.reduce(k, y, "sum", a, b, function=lambda a, b: a * b, epilogue=abs)

    check(dot, abs(a.astype(int) @ b), a, b, dtype=hx.i32)


@pytest.mark.parametrize(("shape", "axis"), [((34, 77), -1), ((2, 4200), -1), ((2, 66, 35), 1)])
def test_softmax(shape, axis):
    x = normal(*shape) * 3
    check(lambda k, y, x: ops.softmax(k, y, x, axis), softmax(x, axis), x)


def test_log_softmax_of_halves():
    x = normal(3, 100, dtype="f2")
    check(lambda k, y, x: ops.softmax(k, y, x, log=True), np.log(softmax(x)), x, dtype=hx.f16, db=65)


@pytest.mark.parametrize("cols", [45, 1030])
def test_softmax_at_run_time_sizes_is_the_same_on_any_threads(cols):
    x = normal(33, cols)
    x[0, 1::2], x[1, :-1] = -np.inf, np.finfo("f4").min
    results = [check(ops.softmax, softmax(x), x, dims={33: 40, cols: 2000}, threads=each) for each in (1, 3)]
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize(("shape", "axis"), [((35, 77), -1), ((70, 40), 0)])
def test_layer_norm_survives_a_large_mean(shape, axis):
    x, gain, bias = normal(*shape) + 100, normal(shape[-1]), normal(shape[-1], seed=1)
    wide = x.astype(float)
    expected = (wide - wide.mean(axis, keepdims=True)) / np.sqrt(wide.var(axis, keepdims=True) + 1e-5)
    check(
        lambda k, *tensors: ops.layer_norm(k, *tensors, axis=axis),
        expected * gain + bias,
        x,
        gain,
        bias,
        db=95,
    )


def test_rms_norm_with_an_epilogue_in_a_routine_in_a_parallel_loop():
    x, skip = normal(3, 4, 50), normal(3, 4, 50, seed=1)

    def norm(k, y, x, skip):
        ops.rms_norm(k, y, x, epilogue=lambda v, other: v + other, operands=[skip])

    expected = x / np.sqrt(np.square(x.astype(float)).mean(-1, keepdims=True) + 1e-5) + skip
    for body in (norm, hx.function(norm)):

        def each(k, *tensors, body=body):
            for i in k.parallel(3):
                body(k, *(tensor.at(i) for tensor in tensors))

        check(each, expected, x, skip, threads=2)


@pytest.mark.parametrize(
    ("operator", "message"),
    [
        (lambda k, y, x: ops.map(k, y, abs, x.view((4, 39))), "cannot be broadcast to"),
        (lambda k, y, x: ops.map(k, y, abs, x.view((4, 40), strides=(1, 4))), "not adjacent"),
        (lambda k, y, x: ops.map(k, y, lambda v: v.astype(hx.i32), x), "needs a vector of f32"),
        (lambda k, y, x: ops.map(k, y, abs, np.ones(40)), "not ndarray"),
        (lambda k, y, x: ops.reduce(k, y, "sum", x), "cannot hold a reduction"),
        (lambda k, y, x: ops.reduce(k, y, "product", x), "must be one of sum"),
        (lambda k, y, x: ops.softmax(k, y, x, axis=2), "must be -2..1"),
        (lambda k, y, x: ops.softmax(k, y.at(0), x), "smaller than the result"),
    ],
)
def test_mistakes_are_refused_at_the_callers_line(operator, message):
    x = normal(4, 40)
    with pytest.raises(hx.HvxError, match=message) as caught:
        run(operator, x, x)
    assert caught.value.location.file == __file__


def test_a_row_that_ends_inside_a_step_does_not_race_with_the_next():
    @hx.kernel
    def kernel(k):
        shape = (200, k.dim("n", 96))
        ops.softmax(k, k.output("y", hx.f32, shape), k.input("x", hx.f32, shape))

    with hx.load(kernel.build(threads=4)) as dsp:
        np.testing.assert_allclose(dsp(x=np.ones((200, 80)))["y"], 1 / 80, rtol=1e-5)


def test_softmax_and_norms_write_dense_outputs_of_any_size():
    @hx.kernel
    def kernel(k):
        x = k.input("x", hx.f32, (k.dim("rows", 40), 5), "dense")
        ops.softmax(k, k.output("shares", hx.f32, x.shape, "dense"), x)
        ops.layer_norm(k, k.output("scores", hx.f32, x.shape, "dense"), x, epsilon=0)

    with hx.load(kernel.build(threads=2)) as dsp:
        for rows in (1, 40):
            x = np.random.default_rng(0).standard_normal((rows, 5))
            got, centred = dsp(x=x), x - x.mean(1, keepdims=True)
            np.testing.assert_allclose(got["shares"], np.exp(x) / np.exp(x).sum(1, keepdims=True), atol=1e-5)
            np.testing.assert_allclose(got["scores"], centred / x.std(1, keepdims=True), atol=1e-5)
