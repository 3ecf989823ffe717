"""A program with two methods, state, weights, a run-time size and a routine."""

import numpy as np
import pytest

import hvxdsl as hx

GAIN = np.arange(1, 78, dtype="i4")


@hx.function
def scale_row(k, source, gain, target):
    for t in k.range(0, source.shape[0], 32):
        target.vector[t] = source.vector[t] * gain.vector[t]


@hx.kernel
def push(k, bias: int = 0):
    n = k.dim("n", 64)
    x, y = k.input("x", hx.i32, (n, 77)), k.output("y", hx.i32, (n, 77))
    gain, total = k.weights(GAIN + bias), k.state("total", hx.i32, (77,))
    for r in k.parallel(n):
        scale_row(k, x.at(r), gain, y.at(r))
    for r in k.range(n):
        for t in k.range(0, 77, 32):
            total.vector[t] += y.vector[r, t]


@hx.kernel
def read(k):
    total, y = k.state("total", hx.i32, (77,)), k.output("y", hx.i32, (77,))
    for t in k.range(0, 77, 32):
        y.vector[t] = total.vector[t]


@hx.kernel
def crash(k):
    k.output("y", hx.i32, (1,))[k.scalar("at", hx.i32)] = 1


def meter(**parameters):
    return hx.library("meter", [push, read, crash], **parameters)


def check_two_handles(load):
    """Each has its own state, until a crash ends it."""
    with load() as first, load() as second:
        for rows in (3, 64):
            assert np.array_equal(first["push"](x=np.ones((rows, 77), int))["y"], np.tile(GAIN, (rows, 1)))
        second["push"](x=np.full((1, 77), 5))
        assert np.array_equal(first["read"]()["y"], 67 * GAIN)
        assert np.array_equal(second["read"]()["y"], 5 * GAIN)
        with pytest.raises(hx.HvxError):
            first["crash"](at=1 << 17)
        with pytest.raises(hx.HvxError, match=r"state of .* died"):
            first["read"]()
    with load() as third:
        assert not third["read"]()["y"].any()
