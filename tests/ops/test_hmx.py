"""Products on the matrix unit against float64. f16 operands and results leave about 65 dB."""

import functools

import numpy as np
import pytest

import hvxdsl as hx
from hvxdsl import ops
from hvxdsl.fastrpc import StatusError
from hvxdsl.ops.hmx.matrices import multiply
from hvxdsl.ops.hmx.sweeps import Stage
from tests.ops import support
from tests.ops.support import normal
from tests.ops.test_attention import attend
from tests.ops.test_convolution import CASES, convolve

check = functools.partial(support.check, db=62, target="v73+hmx")


def layer(b):
    def operator(k, y, a, *operands):
        weights = ops.pack_weights(k, b, hx.f16)
        assert weights.kind == "HMX"
        ops.matmul(k, y, a, weights, epilogue=lambda v, *rest: sum(rest, v), operands=operands)

    return operator


@pytest.mark.parametrize(
    ("rows", "depth", "columns", "dtype", "options"),
    [
        (1, 1, 1, "f4", {}),
        (131, 45, 70, "f2", {"layout": "dense", "dtype": hx.f16, "threads": 2}),
        (33, 1100, 200, "f4", {"dims": {33: 100}, "threads": 3}),
    ],
)
def test_a_layer_with_an_epilogue(rows, depth, columns, dtype, options):
    a, b = normal(rows, depth, dtype=dtype), normal(depth, columns, seed=1)
    bias, skip = normal(columns), normal(rows, columns)
    check(layer(b), a.astype(float) @ b + bias + skip, a, bias, skip, **options)


@pytest.mark.parametrize(("rows", "columns", "kib"), [(601, 170, 200), (170, 601, 150), (70, 70, 30)])
def test_operands_that_do_not_fit_go_in_parts(rows, columns, kib):
    a, b = normal(rows, 64), normal(64, columns, seed=1)

    def operator(k, y, a):
        multiply(k, y, a, ops.pack_weights(k, b, hx.f16).panels, Stage(), kib << 10)

    check(operator, a.astype(float) @ b, a, threads=2)


@pytest.mark.parametrize(("transposed", "dtype"), [(False, "f4"), (True, "f4"), (True, "f2")])
def test_batches_of_run_time_operands(transposed, dtype):
    a, b = normal(2, 1, 7, 35, dtype=dtype), normal(3, 35, 70, dtype=dtype)
    given = np.ascontiguousarray(b.swapaxes(1, 2)) if transposed else b

    def operator(k, *tensors):
        ops.matmul(k, *tensors, transposed, precision=hx.f16)

    check(operator, a.astype(float) @ b, a, given, dims={7: 9, 35: 300, 70: 130}, threads=2)


@pytest.mark.parametrize("case", [each for each in CASES if "depthwise" not in each])
def test_convolutions(case):
    shape, taps, size, padding, geometry, options = CASES[case]
    x, w = normal(*shape), normal(*taps)

    def operator(k, y, x):
        ops.conv2d(k, y, x, ops.pack_filter(k, w, dtype=hx.f16, **geometry), padding)

    check(operator, convolve(x, w, size, padding, **geometry), x, **options)


def test_attention():
    q, key, value = normal(2, 70, 8), normal(1, 300, 8), normal(1, 300, 33)
    operator = functools.partial(ops.attention, causal=True, precision=hx.f16)
    expected = attend(q, key, value, np.triu(np.full((70, 300), -np.inf), 231))
    check(operator, expected, q, key, value, dims={70: 100, 300: 600}, threads=3, db=58)


def test_attention_over_more_keys_than_vtcm_holds():
    q, key, value = normal(9, 32), normal(300, 32), normal(300, 32)
    operator = functools.partial(ops.attention, precision=hx.f16)
    check(operator, attend(q, key, value, 0), q, key, value, dims={300: 15_000}, db=55)


def test_nothing_overflows_silently():
    @hx.kernel
    def kernel(k):
        a, b = (k.input(name, hx.f32, (3, 3)) for name in "ab")
        ops.matmul(k, k.output("y", hx.f32, (3, 3)), a, b, precision=hx.f16)

    with hx.load(kernel.build(target="v73+hmx")) as dsp:
        for a, b in ((7e4, 1e-3), (1e-3, -1e30), (np.nan, 0), (0, np.inf), (150, -150)):
            with pytest.raises(StatusError, match="too large for the matrix unit"):
                dsp(a=np.full((3, 3), a, "f4"), b=np.full((3, 3), b, "f4"))
        assert (dsp(a=np.full((3, 3), 128.0), b=np.full((3, 3), -170.0))["y"] == -65280).all()
    with pytest.raises(hx.HvxError, match="--hmx"):
        kernel.build()
