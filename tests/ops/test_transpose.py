import numpy as np
import pytest

import hvxdsl as hx
from hvxdsl.ops.transpose import transpose
from tests.lang.running import run


@pytest.mark.parametrize(
    ("dtype", "shape", "layout", "threads"),
    [
        (hx.f32, (64, 32), "padded", 1),
        (hx.i32, (37, 301), "dense", 3),
        (hx.f16, (70, 3), "padded", 1),
        (hx.u8, (130, 141), "padded", 2),
    ],
)
def test_ragged_matrices(dtype, shape, layout, threads):
    def kernel(k):
        transpose(k, k.output("y", dtype, shape[::-1], layout), k.input("x", dtype, shape, layout))

    x = np.random.default_rng(0).integers(0, 256, shape).astype(dtype.numpy)
    assert np.array_equal(run(kernel, {"x": x}, threads=threads)["y"], x.T)


def test_the_epilogue_knows_its_place():
    def kernel(k):
        x, skip = k.input("x", hx.i32, (40, 35)), k.input("skip", hx.i32, (35, 40))
        transpose(k, k.output("y", hx.i32, (35, 40)), x, lambda v, j, i: v + skip.vector[j, i])

    x = np.arange(1400, dtype="i4").reshape(40, 35)
    assert np.array_equal(run(kernel, {"x": x, "skip": x.reshape(35, 40)})["y"], x.T + x.reshape(35, 40))
