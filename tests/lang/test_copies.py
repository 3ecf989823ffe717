"""VTCM scratch, DMA, and streaming through a double buffer."""

import numpy as np
import pytest

import hvxdsl as hx
from hvxdsl.ops.streaming import stream
from hvxdsl.sim import Machine

RNG = np.random.default_rng(0)
# The shape in memory, then the same cut of a tensor and of an array.
CUTS = {
    "whole": ((5, 70), lambda t: t, lambda a: a),
    "columns": ((5, 70), lambda t: t.part(3, 41, axis=1), lambda a: a[:, 3:44]),
    "three axes": ((4, 5, 70), lambda t: t.part(1, 3, axis=1), lambda a: a[:, 1:4]),
    "rows far apart": ((3, 20000), lambda t: t.part(7, 50, axis=1), lambda a: a[:, 7:57]),
    "more descriptors than the queue": (
        (150, 2, 33),
        lambda t: t.view((150, 2, 9), strides=(128, 20, 1)),
        None,
    ),
    "transposed": ((6, 32), lambda t: t.view((32, 6), strides=(1, 32)), lambda a: a.T),
    "backwards": ((6, 32), lambda t: t.view((6, 32), offset=160, strides=(-32, 1)), lambda a: a[::-1]),
    "more rows than a descriptor": ((70000, 2), lambda t: t.part(1, 1, axis=1), lambda a: a[:, 1:]),
}


@pytest.mark.parametrize(("cut", "target"), [*((cut, "v73") for cut in CUTS), ("columns", "v75")])
def test_a_copy_through_vtcm_gives_the_elements(cut, target):
    shape, of_tensor, of_array = CUTS[cut]
    x = RNG.integers(-999, 999, shape, dtype="i4")
    expected = of_array(x) if of_array else np.stack([x[:, 0, :9], x[:, 0, 20:29]], axis=1)

    @hx.kernel
    def moved(k):
        source = of_tensor(k.input("x", hx.i32, shape))
        near = k.scratch(hx.i32, source.shape, "dense", memory="vtcm")
        k.copy(near, source)
        k.wait()
        k.copy(k.output("y", hx.i32, source.shape), near)
        k.wait()

    with hx.load(moved.build(target=target)) as dsp:
        assert np.array_equal(dsp(x=x)["y"], expected)


@hx.function
def add_rows(k, y, a, b):
    for out_a, out_b, out_y in stream(k, [a, b], [y], rows=3):
        for r in k.range(out_y.shape[0]):
            for t in k.range(0, out_y.shape[1], hx.i32.lanes):
                out_y.vector[r, t] = out_a.vector[r, t] + out_b.vector[r, t]


@hx.kernel
def streamed(k):
    shape = (4, k.dim("n", 20), k.dim("m", 90))
    a, b, y = k.input("a", hx.i32, shape), k.input("b", hx.i32, shape), k.output("y", hx.i32, shape)
    for i in k.parallel(4):
        add_rows(k, y.at(i), a.at(i), b.at(i))


@pytest.mark.parametrize(("threads", "limit"), [(1, None), (4, None), (4, 1)])
def test_streams_of_any_length_on_any_threads(threads, limit):
    with hx.load(streamed.build(threads=threads), machine=Machine(thread_limit=limit)) as dsp:
        for n, m in ((1, 1), (3, 64), (20, 90), (7, 33)):
            a, b = RNG.integers(-999, 999, (2, 4, n, m), dtype="i4")
            assert np.array_equal(dsp(a=a, b=b)["y"], a + b)


def test_scratch_that_is_being_copied_shares_no_bytes_until_the_wait():
    @hx.kernel
    def fill(k, waits=False):
        y = k.output("y", hx.i32, (2, 3200))
        for row in range(2):
            near = k.scratch(hx.i32, (3200,), memory="vtcm")
            for t in k.range(0, 3200, 32):
                near.vector[t] = k.splat(hx.i32, row + 1)
            k.copy(y.at(row), near)
            if waits or row:
                k.wait()

    assert [fill.build(waits=each).signature.vtcm_bytes for each in (False, True)] == [25600, 12800]


@hx.kernel
def hoard(k, mebibytes=5):
    near, y = k.scratch(hx.u8, (mebibytes << 20,), memory="vtcm"), k.output("y", hx.u8, (128,))
    near.vector[0] = k.splat(hx.u8, 7)
    y.vector[0] = near.vector[0]


def test_a_handle_holds_its_vtcm_until_it_closes():
    library = hoard.build()
    with Machine() as machine:
        with (
            hx.load(library, machine=machine),
            pytest.raises(hx.HvxError, match=r"(?s)VTCM was not granted.*5,242,880"),
        ):
            hx.load(library, machine=machine)
        with hx.load(library, machine=machine) as dsp:
            assert (dsp()["y"] == 7).all()


@pytest.mark.parametrize("name", ["acquire", "attr_get_vtcm_ptr_v2"])
def test_firmware_without_the_resource_manager_fails_the_open(name):
    with pytest.raises(hx.HvxError, match="VTCM was not granted"):
        hx.load(hoard.build(), machine=Machine(imports={f"compute_resource_{name}": None}))


@hx.function
def forgetful(k, x):
    k.copy(k.scratch(hx.f32, x.shape), x)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda k, x, y: k.copy(x, y), "read-only"),
        (lambda k, x, y: k.copy(y, x.part(0, 3)), "one type and shape"),
        (lambda k, x, y: k.copy(y, x.view((4, 32), hx.i32)), "one type and shape"),
        (lambda k, x, y: x.part(2, 3), "outside axis 0"),
        (lambda k, x, y: k.wait(32), "0 to 31"),
        (lambda k, x, y: k.scratch(hx.f32, (4,), memory="l2"), '"ddr" or "vtcm"'),
        (lambda k, x, y: forgetful(k, x), "while its scratch is being copied"),
    ],
)
def test_a_mistake_is_refused(mistake, message):
    @hx.kernel
    def wrong(k):
        mistake(k, k.input("x", hx.f32, (4, 32)), k.output("y", hx.f32, (4, 32)))

    with pytest.raises(hx.HvxError, match=message):
        wrong.build()


def test_more_vtcm_than_any_chip_has_is_refused():
    with pytest.raises(hx.HvxError, match="9,437,184 bytes at once"):
        hoard.build(mebibytes=9)
