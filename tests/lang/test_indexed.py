"""Gathers, scatters and histograms, against NumPy."""

import numpy as np
import pytest

import hvxdsl as hx
from tests.lang.running import run

ENTRIES, COUNT = 1000, 200


def wild_indices(dtype):
    """A few lie outside the table, some so far that their offsets would wrap round into it."""
    indices = np.random.default_rng(0).integers(0, ENTRIES, (2, COUNT))
    indices[:, :7] = (
        -1,
        ENTRIES,
        ENTRIES - 1,
        0,
        2 ** (dtype.bits - 2) + 1,
        -(2 ** (dtype.bits - 1)),
        2 ** (dtype.bits - 1) - 1,
    )
    return indices.astype(dtype.numpy)


@hx.function
def gather_row(k, found, table, indices):
    for t in k.range(0, COUNT, table.dtype.lanes):
        found.vector[t] = 7
        k.gather(found, t, table, indices.vector[t])


@pytest.mark.parametrize(
    ("dtype", "index", "opt"), [(hx.f32, hx.i32, 2), (hx.u16, hx.i16, 2), (hx.i32, hx.u32, 0)]
)
def test_gathering_in_a_routine_on_two_threads(dtype, index, opt):
    def kernel(k):
        table, indices = k.input("table", dtype, (ENTRIES,)), k.input("indices", index, (2, COUNT))
        near, found = (k.scratch(dtype, each.shape, memory="vtcm") for each in (table, indices))
        for t in k.range(0, ENTRIES, dtype.lanes):
            near.vector[t] = table.vector[t]
        for row in k.parallel(2):
            gather_row(k, found.at(row), near, indices.at(row))
        k.copy(k.output("y", dtype, (2, COUNT)), found)
        k.wait()

    table, indices = np.arange(10, 10 + ENTRIES).astype(dtype.numpy), wild_indices(index)
    expected = np.where((indices >= 0) & (indices < ENTRIES), table[indices.clip(0, ENTRIES - 1)], 7)
    assert np.array_equal(
        run(kernel, {"table": table, "indices": indices}, threads=2, opt=opt)["y"], expected
    )


@pytest.mark.parametrize("add", [False, True])
@pytest.mark.parametrize("dtype", [hx.i32, hx.i16], ids=str)
def test_scattering(dtype, add):
    @hx.kernel
    def scatter(k):
        indices, y = k.input("indices", dtype, (COUNT,)), k.output("y", dtype, (ENTRIES,))
        table = k.scratch(dtype, (ENTRIES,), memory="vtcm")
        for t in k.range(0, ENTRIES, dtype.lanes):
            table.vector[t] = 5
        for t in k.range(0, COUNT, dtype.lanes):
            k.scatter(table, indices.vector[t], indices.vector[t] + 1, k.valid(t, COUNT), add)
        k.copy(y, table)
        k.wait()

    indices, expected = wild_indices(dtype)[0], np.full(ENTRIES, 5)
    inside = indices[(indices >= 0) & (indices < ENTRIES)]
    (np.add.at if add else np.put)(expected, inside, inside + 1)
    library = scatter.build()
    with hx.load(library) as dsp:
        assert np.array_equal(dsp(indices=indices)["y"], expected)
    # Once, after the loop, for the copy.
    assert library.assembly.count("scatter_release") == 1
    assert library.assembly.rindex("vscatter") < library.assembly.index("scatter_release")


@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        ((5,), "padded"),
        ((140_001,), "dense"),
        ((300, 300), "padded"),
        ((9, 77), "dense"),
        ((2, 70_000), "padded"),
    ],
)
def test_histograms(shape, layout):
    def kernel(k):
        k.histogram(k.output("counts", hx.u32, (256,)), k.input("x", hx.u8, shape, layout))

    rng = np.random.default_rng(0)
    x = np.where(rng.random(shape) < 0.8, 200, rng.integers(0, 256, shape)).astype("u1")
    assert np.array_equal(run(kernel, {"x": x})["counts"], np.bincount(x.ravel(), minlength=256))


def test_a_histogram_of_each_plane_at_run_time_sizes():
    @hx.kernel
    def planes(k):
        x, counts = (
            k.input("x", hx.u8, (2, k.dim("h", 400), k.dim("w", 200))),
            k.output("y", hx.i32, (2, 256)),
        )
        for plane in k.parallel(2):
            k.histogram(counts.at(plane), x.at(plane))

    with hx.load(planes.build(threads=2)) as dsp:
        for shape in ((2, 1, 1), (2, 3, 128), (2, 400, 200)):
            x = np.random.default_rng(0).integers(0, 256, shape).astype("u1")
            assert np.array_equal(dsp(x=x)["y"], [np.bincount(each.ravel(), minlength=256) for each in x])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda k, near, far, v: k.gather(near, 0, far, v), "needs tensors in VTCM"),
        (lambda k, near, far, v: k.gather(far, 0, near, v), "needs tensors in VTCM"),
        (lambda k, near, far, v: k.gather(near, 3, near, v), "a multiple of 32"),
        (lambda k, near, far, v: k.gather(near.view((40,)), 0, near, v), "not padded"),
        (lambda k, near, far, v: k.gather(near.view((32,), hx.u32), 0, near, v), "needs one type"),
        (lambda k, near, far, v: k.scatter(near, v.bitcast(hx.i16), 0), "32-bit integers"),
        (lambda k, near, far, v: k.scatter(near.view((32,), hx.u8), v, 0), "16-bit or 32-bit elements"),
        (lambda k, near, far, v: k.scatter(near.view((16384,), hx.i16), v, 0), "reach 16,383"),
        (lambda k, near, far, v: k.scatter(near.view((32,), hx.f32), v, 1.0, add=True), "only integers"),
        (lambda k, near, far, v: k.histogram(near, far), "256 elements"),
        (lambda k, near, far, v: k.histogram(near.part(0, 256), far), "axes of u8"),
        (
            lambda k, near, far, v: k.histogram(near.part(0, 256), far.view((9,), hx.u8, 1)),
            "start on a vector",
        ),
    ],
)
def test_mistakes(body, message):
    @hx.kernel
    def wrong(k):
        far = k.input("x", hx.i32, (64,))
        body(k, k.scratch(hx.i32, (8192,), memory="vtcm"), far, far.vector[0])

    with pytest.raises(hx.HvxError, match=message):
        wrong.declarations()
