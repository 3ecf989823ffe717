"""Operations across the lanes, against NumPy."""

import numpy as np
import pytest

import hvxdsl as hx
from hvxdsl.lang.routing import route
from tests.lang.running import edgy, on_rows

WIDTHS = [hx.u8, hx.i16, hx.i32]
each_width = pytest.mark.parametrize("dtype", WIDTHS, ids=str)


def rows_of(dtype, count):
    if dtype.is_float:
        return np.random.default_rng(count).uniform(0.5, 2, (count, dtype.lanes)).astype(dtype.numpy)
    return edgy(dtype, count * dtype.lanes, count).reshape(count, -1)


@pytest.mark.parametrize(
    ("dtype", "count", "block"),
    [(hx.f32, 32, 1), (hx.f16, 8, 8), (hx.u8, 16, 1), (hx.i16, 4, 2), (hx.i8, 1, 4)],
)
def test_transposing_tiles(dtype, count, block):
    x = rows_of(dtype, count)
    tiles = x.reshape(count, -1, count, block).transpose(2, 1, 0, 3)
    assert np.array_equal(on_rows(lambda v: hx.transpose(v, block), x), tiles.reshape(x.shape))


@pytest.mark.parametrize(
    ("dtype", "count", "block"),
    [
        *((hx.i32, count, 1) for count in (1, 2, 6, 7, 33)),
        (hx.u8, 3, 1),
        (hx.u8, 12, 4),
        (hx.f16, 5, 2),
        (hx.f32, 3, 32),
    ],
)
def test_interleaving_any_number_of_vectors(dtype, count, block):
    x = rows_of(dtype, count)
    y = on_rows(lambda v: hx.interleave_all(v, block) + hx.deinterleave_all(v, block), x)
    assert np.array_equal(y[:count].ravel(), x.reshape(count, -1, block).transpose(1, 0, 2).ravel())
    assert np.array_equal(y[count:].ravel(), x.reshape(-1, count, block).transpose(1, 0, 2).ravel())


@pytest.mark.parametrize(
    ("dtype", "count"), [(hx.f32, 32), (hx.f16, 35), (hx.u8, 5), (hx.i16, 1), (hx.u32, 11)]
)
def test_reducing_many_vectors_and_prefix_sums(dtype, count):
    x = rows_of(dtype, count)
    y = on_rows(lambda v: [hx.sum_each(v), hx.min_each(v), hx.max_each(v), hx.prefix_sum(v[0])], x)
    wide, tolerance = (float, 8 * np.finfo(x.dtype).eps) if dtype.is_float else (x.dtype, 0)
    np.testing.assert_allclose(y[0, :count], x.sum(1, dtype=wide), rtol=tolerance)
    assert np.array_equal(y[1:3, :count], [x.min(1), x.max(1)])
    np.testing.assert_allclose(y[3], x[0].cumsum(dtype=wide), rtol=tolerance)


@each_width
def test_lanes_and_truth_as_scalars(dtype):
    x = rows_of(dtype, 1)[0]

    @hx.kernel
    def scalars(k):
        v = k.input("x", dtype, x.shape).vector[0]
        y, truth = k.output("y", dtype, (dtype.lanes + 2,)), k.output("truth", hx.i32, (dtype.lanes + 1, 3))
        for i in k.range(dtype.lanes + 1):
            y[i] = hx.lane(v, i)
            below = k.valid(0, i, dtype)
            truth[i, 0], truth[i, 1] = hx.count(~below), hx.where(hx.any(below), 1, 0)
            truth[i, 2] = hx.where(hx.all(below), 1, 0)
        y[dtype.lanes + 1] = hx.lane(v, 5)

    with hx.load(scalars.build()) as dsp:
        out = dsp(x=x)
    assert out["y"].tolist() == [*x, x[0], x[5]]
    assert out["truth"].tolist() == [[len(x) - i, i > 0, i == len(x)] for i in range(len(x) + 1)]


@each_width
def test_permuting_by_constant_and_run_time_indices(dtype):
    rng, lanes = np.random.default_rng(0), np.arange(dtype.lanes)
    orders = [lanes, lanes[::-1], np.roll(lanes, 3), lanes // 3, np.sort(rng.choice(lanes, len(lanes)))]
    orders += [rng.choice(lanes, len(lanes)), *(rng.permutation(lanes) for _ in range(8))]
    x = np.stack([rows_of(dtype, 1)[0], orders[5].astype(dtype.numpy)])
    y = on_rows(lambda v: [hx.permute(v[0], each) for each in (*orders, v[1])], x)
    assert np.array_equal(y, x[0][np.array([*orders, orders[5]])])
    assert [len(route(each.tolist())) for each in (orders[1], orders[3], orders[-1])] == [1, 1, 2]


@pytest.mark.parametrize(
    ("dtype", "index", "entries"),
    [
        (hx.i8, hx.u8, 256),
        (hx.u8, hx.i8, 16),
        (hx.f16, hx.u8, 256),
        (hx.i16, hx.u8, 20),
        (hx.u16, hx.i16, 200),
        (hx.f32, hx.u32, 256),
        (hx.i32, hx.i32, 9),
    ],
)
def test_table_lookup(dtype, index, entries):
    table = rows_of(dtype, 8).ravel()[:entries]
    x = (np.random.default_rng(0).permutation(256) % entries).astype(index.numpy).reshape(-1, index.lanes)

    def look_up(rows):
        found = [hx.lookup(row.builder.table(table), row) for row in rows]
        return (
            found if index.size == dtype.size else [half for each in found for half in hx.interleave(*each)]
        )

    assert np.array_equal(on_rows(look_up, x).ravel(), table[x.ravel()])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda v: hx.transpose([v] * 3), "got 3 vectors, but needs a power of two up to 32"),
        (lambda v: hx.transpose([v] * 8, block=8), "up to 4"),
        (lambda v: hx.transpose(v), "needs a list of vectors"),
        (lambda v: hx.interleave(v, v, 3), "the block is 3"),
        (lambda v: hx.sum_each([]), "got none"),
        (lambda v: hx.sum_each([v] * 33), "only 32 lanes"),
        (lambda v: hx.max_each([v, v.bitcast(hx.f32)]), "cannot mix"),
        (lambda v: hx.lane(v, 32), "must be 0..31"),
        (lambda v: hx.permute(v, range(1, 33)), "32 Python integers from 0 to 31"),
        (lambda v: hx.permute(v, v.bitcast(hx.u8)), "an index for each lane"),
        (lambda v: hx.lookup([v] * 9, v), "288 entries"),
        (lambda v: hx.lookup(v, v.bitcast(hx.f32)), "32-bit integers"),
        (lambda v: hx.any(v), "a comparison of vectors"),
        (lambda v: hx.all(v.builder.valid(0, 3)), "how many lanes"),
    ],
)
def test_mistakes(function, message):
    with pytest.raises(hx.HvxError, match=message) as caught:
        on_rows(lambda v: function(v[0]), rows_of(hx.i32, 1))
    assert caught.value.location.file == __file__
