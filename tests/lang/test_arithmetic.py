import operator

import numpy as np
import pytest

import hvxdsl as hx
from hvxdsl.lang.types import integer_type, wider_type
from tests.lang.running import INTEGERS, edgy, evaluate, run

NARROW = [dtype for dtype in INTEGERS if dtype.size < 4]
WIDE = [dtype for dtype in INTEGERS if dtype.size > 1]
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]


def exact(*arrays):
    return [array.astype(object) for array in arrays]


def wrapped(values, dtype):
    return (values % (1 << dtype.bits)).astype(np.uint64).astype(dtype.numpy)


def saturated(values, dtype):
    info = np.iinfo(dtype.numpy)
    return np.clip(values, int(info.min), int(info.max))


def assert_wrapped_equal(results, expected):
    for index, (result, values) in enumerate(zip(results, expected, strict=True)):
        dtype = integer_type(result.itemsize, result.dtype.kind == "i")
        np.testing.assert_array_equal(
            result, wrapped(np.asarray(values, object), dtype), f"expression {index}"
        )


@pytest.mark.parametrize("scalar", [False, True], ids=["vector", "scalar"])
@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_operators_wrap_as_python_integers_do(dtype, scalar):
    def operators(a, b):
        count = b & (dtype.bits - 1)
        constant = [a * 3, a * 100, a * (1 << dtype.bits - 2), 7 - a, a << 3, a >> 3, a // 8, a % 8, a**3]
        return [
            a + b,
            a - b,
            a * b,
            a * b + a,
            a & b,
            a | b,
            a ^ b,
            ~a,
            -a,
            abs(a),
            a << count,
            a >> count,
            *constant,
        ]

    def functions(a, b):
        chosen = [hx.where(compare(a, b), a, 5) for compare in COMPARISONS]
        extremes = [hx.minimum(a, b), hx.maximum(a, b), hx.clip(a, 3, 99)]
        sums = [
            hx.saturating_add(a, b),
            hx.saturating_sub(a, b),
            hx.average(a, b),
            hx.average(a, b, round=True),
        ]
        return [*operators(a, b), *chosen, *extremes, *sums, hx.where((a > b) & ~(a > 9) | (b == 0), a, b)]

    inputs = edgy(dtype, 300, 1), edgy(dtype, 300, 2)
    a, b = exact(*inputs)
    expected = [*operators(a, b), *(np.where(compare(a, b), a, 5) for compare in COMPARISONS)]
    expected += [np.minimum(a, b), np.maximum(a, b), np.clip(a, 3, 99)]
    expected += [saturated(a + b, dtype), saturated(a - b, dtype), (a + b) >> 1, (a + b + 1) >> 1]
    expected += [np.where((a > b) & ~(a > 9) | (b == 0), a, b)]
    assert_wrapped_equal(evaluate(functions, *inputs, scalar=scalar), expected)


@pytest.mark.parametrize("dtype", [hx.i32, hx.u32, hx.i8, hx.u16], ids=str)
def test_scalar_division_rounds_down(dtype):
    def quotients(a, b):
        return [a // b, a % b, *(each for divisor in (1, 3, 7, 127) for each in (a // divisor, a % divisor))]

    a, b = edgy(dtype, 200, 3), edgy(dtype, 200, 4) >> np.arange(200, dtype=dtype.numpy) % dtype.bits
    b[b == 0] = 1
    assert_wrapped_equal(evaluate(quotients, a, b, scalar=True), quotients(*exact(a, b)))


@pytest.mark.parametrize("dtype", [hx.i16, hx.i32], ids=str)
def test_fractional_multiply(dtype):
    inputs = edgy(dtype, 512, 5), edgy(dtype, 512, 6)
    a, b = exact(*inputs)
    results = evaluate(lambda a, b: [hx.fractional_multiply(a, b)], *inputs)
    assert_wrapped_equal(results, [saturated((2 * a * b + (1 << dtype.bits - 1)) >> dtype.bits, dtype)])


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_widening(dtype):
    other = integer_type(dtype.size, not dtype.is_signed)

    def widened(a, b):
        product = hx.widening_multiply(a, b)
        plain = [hx.widen(a), hx.widening_add(a, b), hx.widening_sub(a, b), product, hx.widen(a) + product]
        return [*plain, hx.widening_multiply(a, b.bitcast(other)), hx.deinterleave(*hx.unpack(a))]

    inputs = edgy(dtype, 300, 7), edgy(dtype, 300, 8)
    a, b, flipped = exact(*inputs, inputs[1].view(other.numpy))
    results = evaluate(widened, *inputs)
    assert results[0].dtype == wider_type(dtype).numpy and results[2].dtype.kind == "i"
    assert_wrapped_equal(results, [a, a + b, a - b, a * b, a + a * b, a * flipped, a])


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("source", WIDE, ids=str)
def test_narrowing(source, signed):
    dtype = integer_type(source.size // 2, signed)
    shifts = (0, 1, dtype.bits - 1, dtype.bits, source.bits - 1)
    cases = [
        (shift, rounds, saturates)
        for shift in shifts
        for rounds in (False, True)
        for saturates in (False, True)
    ]

    def kernel(k):
        x, amounts = k.input("x", source, dtype.lanes), k.input("amounts", hx.i32, len(cases))
        y = k.output("y", dtype, (2 * len(cases) + 2, dtype.lanes))
        halves = x.vector[0], x.vector[source.lanes]
        for row, (shift, rounds, saturates) in enumerate(cases):
            for half, amount in enumerate((shift, amounts[row])):
                y.vector[2 * row + half, 0] = hx.narrow(
                    hx.deinterleave(*halves), dtype, amount, rounds, saturates
                )
        for saturates in (False, True):
            y.vector[2 * len(cases) + saturates, 0] = hx.pack(*halves, dtype, saturates)

    x = edgy(source, dtype.lanes, 9) >> np.arange(dtype.lanes, dtype=source.numpy) % 4 * (source.bits // 4)
    expected = []
    for shift, rounds, saturates in cases:
        shifted = (x.astype(object) + (rounds << shift >> 1)) >> shift
        expected += [saturated(shifted, dtype) if saturates else shifted] * 2
    y = run(kernel, {"x": x, "amounts": np.array([case[0] for case in cases])})["y"]
    assert_wrapped_equal(y, [*expected, x.astype(object), saturated(x.astype(object), dtype)])


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_lane_movement_and_reductions(dtype):
    lanes = dtype.lanes
    counts = (0, 1, 5, lanes // 2 + 1, lanes - 1, lanes)

    def kernel(k):
        x, n = k.input("x", dtype, 2 * lanes), k.scalar("n", hx.i32)
        a, b = x.vector[0], x.vector[lanes]
        rows = [hx.shift_lanes(a, b, count) for count in (*counts, n)]
        rows += [hx.rotate_lanes(a, -3), *hx.interleave(a, b), *hx.deinterleave(a, b), k.lane_index(dtype)]
        y, z = k.output("y", dtype, (len(rows), lanes)), k.output("z", dtype, 4)
        for row, vector in enumerate(rows):
            y.vector[row, 0] = vector
        z[0], z[1], z[2], z[3] = (
            hx.reduce_sum(a),
            hx.reduce_min(a),
            hx.reduce_max(a),
            hx.reduce_sum(hx.Pair(a, b)),
        )

    x = edgy(dtype, 2 * lanes, 10)
    out = run(kernel, {"x": x, "n": 9})
    x = x.astype(object)
    a, mixed = x[:lanes], x.reshape(2, lanes).T.ravel()
    expected = [x[count : count + lanes] for count in (*counts, 9)]
    expected += [np.roll(a, 3), mixed[:lanes], mixed[lanes:], x[::2], x[1::2], np.arange(lanes)]
    assert_wrapped_equal([*out["y"], out["z"]], [*expected, [a.sum(), a.min(), a.max(), x.sum()]])
