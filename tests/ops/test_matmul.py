"""Matrix products of each type, with ragged tiles, several steps of depth, batches and run-time sizes."""

import numpy as np
import pytest

import hvxdsl as hx
from hvxdsl import ops
from tests.ops.support import check, integers, normal, run


@pytest.mark.parametrize(
    ("rows", "depth", "columns", "options"),
    [
        (1, 1, 1, {}),
        (9, 45, 60, {"layout": "dense"}),
        (70, 150, 250, {"dims": {70: 100}, "threads": 3}),
    ],
)
def test_packed_floats_with_an_epilogue(rows, depth, columns, options):
    a, b, bias, skip = (
        normal(rows, depth),
        normal(depth, columns, seed=1),
        normal(columns),
        normal(rows, columns),
    )

    def layer(k, y, a, *operands):
        ops.matmul(
            k, y, a, ops.pack_weights(k, b), epilogue=lambda v, b, s: abs(v + b) + s, operands=operands
        )

    check(layer, abs(a.astype(float) @ b + bias) + skip, a, bias, skip, **options)


def test_threads_do_not_change_a_bit():
    a, b = normal(2, 11, 140), normal(140, 128)

    def layer(k, y, a):
        hx.function(lambda k, y, a, w: ops.matmul(k, y, a, w))(k, y, a, ops.pack_weights(k, b))

    np.testing.assert_array_equal(*(check(layer, a.astype(float) @ b, a, threads=each) for each in (1, 4)))


def test_halves_are_summed_in_f32():
    a, b = normal(5, 300, dtype="f2"), normal(300, 100, dtype="f2")
    check(lambda k, y, a: ops.matmul(k, y, a, ops.pack_weights(k, b)), a.astype(float) @ b, a)


@pytest.mark.parametrize(("transposed", "dtype"), [(False, "f4"), (True, "f4"), (True, "f2")])
def test_batches_of_run_time_operands_broadcast(transposed, dtype):
    a, b = normal(2, 1, 7, 35, dtype=dtype), normal(3, 35, 70, dtype=dtype)
    given = np.ascontiguousarray(b.swapaxes(1, 2)) if transposed else b
    dims = {7: 9, 35: 300, 70: 130}
    check(
        lambda k, *each: ops.matmul(k, *each, transposed), a.astype(float) @ b, a, given, dims=dims, threads=2
    )


@pytest.mark.parametrize(
    ("shape", "types", "a_zero", "zero", "options"),
    [
        ((1, 130, 200), ("u1", "u1"), 0, 0, {}),
        ((37, 77, 50), ("i1", "i1"), -3, 0, {"layout": "dense", "dims": {37: 40}}),
        ((6, 600, 128), ("u1", "u1"), 7, np.arange(128), {"threads": 4}),
    ],
)
def test_bytes_with_zero_points_are_exact(shape, types, a_zero, zero, options):
    a, b = integers(types[0], *shape[:2]), integers(types[1], *shape[1:])

    def layer(k, y, a):
        ops.matmul(k, y, a, ops.pack_weights(k, b, zero=zero), a_zero=a_zero)

    check(layer, (a.astype(int) - a_zero) @ (b.astype(int) - zero), a, dtype=hx.i32, **options)


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 1120, 128), (4, 96, 50)])
def test_four_bit_weights_meet_rows_rounded_to_a_byte(rows, depth, columns):
    # With whole numbers and a 127 in each block, scaled by a power of two, the rounding loses nothing.
    a = np.clip(integers("i1", rows, depth // 32, 32), -127, 127).astype("f4")
    a[..., 5] = 127
    a = (a * 2.0 ** (integers("i1", rows, depth // 32, 1) % 5)).reshape(rows, depth).astype("f4")
    b, scales = integers("i1", depth, columns) >> 4, normal(depth // 32, columns, dtype="f2")

    def layer(k, y, a):
        ops.matmul(k, y, a, ops.pack_4bit(k, b, scales))

    weights = b * np.repeat(scales.astype(float), 32, axis=0)
    check(layer, a @ weights, a)
    check(layer, normal(rows, depth) @ weights, normal(rows, depth), db=40)


@pytest.mark.parametrize(
    ("operator", "message"),
    [
        (lambda k, y, a: ops.matmul(k, y, a, a), "is not the product of"),
        (lambda k, y, a: ops.matmul(k, y, a, np.ones((8, 8))), "what ops.pack_weights gives"),
        (
            lambda k, y, a: ops.matmul(k, y, a, ops.pack_weights(k, np.ones((8, 8), "i1"))),
            "multiply u8 or i8",
        ),
        (lambda k, y, a: ops.pack_weights(k, np.full((8, 8), 1e6), hx.f16), "f16 cannot hold"),
        (lambda k, y, a: ops.pack_weights(k, np.ones((8, 8), "u1"), zero=-1), "from 0 to 255"),
    ],
)
def test_mistakes_are_refused(operator, message):
    a = normal(4, 8)
    with pytest.raises(hx.HvxError, match=message):
        run(operator, a, a)
