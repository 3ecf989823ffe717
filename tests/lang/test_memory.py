import numpy as np
import pytest

import hvxdsl as hx
from hvxdsl.sim import Machine
from tests.lang.running import edgy, run

CASES = [(hx.i32, 1), (hx.i32, 77), (hx.i32, 96), (hx.i16, 333), (hx.u8, 129)]


def shifted(x, offset):
    columns = np.arange(x.shape[-1]) + offset
    inside = (columns >= 0) & (columns < x.shape[-1])
    return np.where(inside, x[..., np.where(inside, columns, 0)], 0)


@pytest.mark.parametrize("opt", [0, 2])
@pytest.mark.parametrize("layout", ["padded", "dense"])
@pytest.mark.parametrize(("dtype", "cols"), CASES, ids=str)
def test_windows_fill_with_zero_and_puts_drop_what_lies_outside(dtype, cols, layout, opt):
    offsets = (-dtype.lanes - 2, -1, 0, 3, dtype.lanes)

    def kernel(k):
        x, moves = k.input("x", dtype, (3, cols), layout), k.input("moves", hx.i32, len(offsets))
        y, z = (k.output(name, dtype, (2, len(offsets), 3, cols), layout) for name in "yz")
        for case, constant in enumerate(offsets):
            for kind, offset in enumerate((constant, moves[case])):
                for r in k.range(3):
                    for t in k.range(0, cols, dtype.lanes):
                        y.vector[kind, case, r, t] = x.window(r, t + offset)
                        z.vector[kind, case, r, t] = 0
                    for t in k.range(0, cols, dtype.lanes):
                        z.put(kind, case, r, t - offset, value=x.vector[r, t])

    x = edgy(dtype, 3 * cols, 1).reshape(3, cols)
    out = run(kernel, {"x": x, "moves": np.array(offsets)}, opt=opt)
    expected = [[shifted(x, offset) for offset in offsets]] * 2
    np.testing.assert_array_equal(out["y"], expected)
    np.testing.assert_array_equal(out["z"], expected)


@pytest.mark.parametrize("peel", [True, False])
def test_padding_reads_as_zero_and_is_written_as_zero(peel):
    @hx.kernel
    def kernel(k):
        x, y, sums = (
            k.input("x", hx.i32, (2, 77)),
            k.output("y", hx.i32, (2, 77)),
            k.output("sums", hx.i32, 2),
        )
        plain, masked = k.var(hx.i32), k.var(hx.i32)
        for r in k.range(2):
            for t in k.range(0, 77, 32, peel=peel):
                y.vector[r, t] = x.vector[r, t] + 1
                plain += x.vector[r, t]
                masked += hx.where(k.valid(t, 77), x.vector[r, t] + 1, 0)
        sums[0], sums[1] = hx.reduce_sum(plain), hx.reduce_sum(masked)

    with hx.load(kernel.build()) as dsp:
        call = dsp.prepare(x=np.full((2, 77), 2))
        call.stored("x")[:, 77:] = 1000
        assert dsp.invoke(call.scalars, call.buffers) == 0
        assert (call.stored("y")[:, :77] == 3).all() and not call.stored("y")[:, 77:].any()
        assert call.outputs()["sums"].tolist() == [2 * 154, 3 * 154]


def test_a_run_time_length_is_peeled_at_run_time():
    @hx.kernel
    def kernel(k):
        x, y = k.input("x", hx.i32, 1000), k.output("y", hx.i32, 1)
        length, total = k.scalar("length", hx.i32, 0, 1000), k.var(hx.i32)
        for t in k.range(0, length, 32):
            total += hx.where(k.valid(t, length), x.vector[t], 0)
        y[0] = hx.reduce_sum(total)

    x = np.arange(1, 1001)
    with hx.load(kernel.build()) as dsp:
        for length in (0, 1, 31, 32, 33, 64, 500, 991, 992, 993, 1000):
            assert dsp(x=x, length=length)["y"][0] == x[:length].sum()
        call = dsp.prepare(x=x, length=5)
        for wrong in (-1, 1001):
            call.stored("length")[...] = wrong
            assert dsp.invoke(call.scalars, call.buffers) == 14 and call.buffer("y").untouched


def test_views_tables_and_predicated_and_unaligned_accesses():
    table = np.arange(200).reshape(2, 100) * 3

    def kernel(k):
        x, y = k.input("x", hx.i32, (4, 64), "dense"), k.output("y", hx.i32, (5, 32))
        constants = k.table(table)
        k.prefetch(x, -5, 0, count=64, rows=4)
        y.vector[0, 0] = x.at(2).vector[32]
        y.vector[1, 0] = x.view((256,)).unaligned[5]
        y.vector[2, 0] = constants.vector[1, 96] + constants[0, x[0, 7]]
        y.vector[3, 0] = x.view((8, 2), hx.u16, offset=2, strides=(4, 2))[1, 1].astype(hx.i32)
        y.vector[4, 0] = -1
        y.put(4, 0, value=x.vector[0, 0], where=x.vector[0, 0] > 20)

    x = np.arange(256).reshape(4, 64)
    expected = [
        x[2, 32:],
        x.ravel()[5:37],
        np.pad(table[1, 96:], (0, 28)) + 21,
        [4] * 32,
        np.where(x[0, :32] > 20, x[0, :32], -1),
    ]
    np.testing.assert_array_equal(run(kernel, {"x": x})["y"], expected)


@pytest.mark.parametrize("dtype", [hx.i32, hx.i16, hx.u8], ids=str)
def test_a_mask_gives_its_predicate_length_and_count(dtype):
    @hx.kernel
    def kernel(k):
        x = k.input("x", dtype, 300)
        mask = k.mask("mask", over=x)
        y, numbers = k.output("y", dtype, 300, valid=lambda n: n), k.output("numbers", hx.i32, 2)
        for t in k.range(0, 300, dtype.lanes):
            y.vector[t] = hx.where(~(~mask.valid(t) | ~k.valid(t, 300)), x.vector[t], 0)
        numbers[0], numbers[1] = mask.length(), mask.count()

    x, mask = edgy(dtype, 300, 2), (np.arange(300) % 7 < 4) & (np.arange(300) < 261)
    with hx.load(kernel.build()) as dsp:
        out = dsp(x=x, mask=mask.astype("f4"))
        np.testing.assert_array_equal(out["y"], np.where(mask, x, 0))
        assert out["numbers"].tolist() == [261, mask.sum()]
        np.testing.assert_array_equal(dsp(x=x[:40])["y"], x[:40])


def let_prefetches_finish(k):
    idle = k.output("idle", hx.i32, (32,))
    for t in k.range(200_000):
        idle[t % 32] = t


@pytest.mark.parametrize(("rows", "lines"), [(5, 10), (0, 2)])
def test_a_prefetch_takes_a_run_time_number_of_rows(rows, lines):
    def misses(prefetches):
        @hx.kernel
        def fetch(k):
            x, count = k.input("x", hx.i32, (8, 96)), k.scalar("count", hx.i32)
            if prefetches:
                k.prefetch(x, 1, 0, count=64, rows=count)
            # Both versions must read the argument, whose line is a miss too.
            k.output("y", hx.i32, (1,))[0] = count
            let_prefetches_finish(k)

        with Machine(cache_model=True) as machine, hx.load(fetch.build(), machine=machine) as dsp:
            dsp(x=np.zeros((8, 96), "i4"), count=rows)
            return dsp.last.miss_bytes

    assert misses(True) - misses(False) == 128 * lines


def test_a_run_time_number_of_rows_must_fit_one_prefetch():
    @hx.kernel
    def fetch(k):
        k.prefetch(k.input("x", hx.i32, (2, 20_000)), 0, 0, count=64, rows=k.scalar("count", hx.i32))

    with pytest.raises(hx.HvxError, match="at most 65535 bytes apart"):
        fetch.build()


def test_prefetches_keep_their_order():
    """The first has the slower address, but is still the one that the second pushes out."""

    def misses(row_read):
        @hx.kernel
        def fetch(k):
            x, at = k.input("x", hx.i32, (400, 1024)), k.scalar("at", hx.i32)
            k.prefetch(x, at * at * at // 7, 0, count=1024, rows=200)
            k.prefetch(x, 200, 0, count=1024, rows=200)
            let_prefetches_finish(k)
            y = k.output("y", hx.i32, (32, 32))
            for t in k.range(k.scalar("count", hx.i32, 0, 32)):
                y.vector[t, 0] = x.vector[row_read, 32 * t]

        with Machine(cache_model=True) as machine, hx.load(fetch.build(), machine=machine) as dsp:
            dsp(x=np.zeros((400, 1024), "i4"), at=0, count=32)
            return dsp.last.miss_bytes

    assert misses(0) - misses(200) == 32 * 128
