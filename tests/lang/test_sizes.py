"""Run-time sizes, from Python and from C."""

import os
import subprocess

import numpy as np
import pytest

import hvxdsl as hx
from hvxdsl.fastrpc import Buffer, StatusError
from hvxdsl.fastrpc.shim import Shim
from tests.oracles import tool

RNG = np.random.default_rng(0)


@hx.kernel
def pairs(k, layout="padded"):
    """Sums of neighbouring rows, with a column more."""
    n, m = k.dim("n", 9), k.dim("m", 200)
    x, y = k.input("x", hx.i16, (2 * n + 1, m), layout), k.output("y", hx.i16, (n, m + 1), layout)
    for r in k.range(n):
        for t in k.range(0, m + 1, 64):
            y.put(r, t, value=x.window(2 * r, t) + x.window(2 * r + 1, t))


@pairs.reference
def pairs_reference(x):
    return np.pad(x[:-1:2] + x[1::2], [(0, 0), (0, 1)])


@hx.kernel
def positives(k):
    x = k.input("x", hx.i32, (k.dim("n", 100),))
    y, count = k.output("y", hx.i32, (60,)), k.var(hx.i32, 0, scalar=True)
    for i in k.range(x.shape[0]):
        with k.when(x[i] > 0):
            y[hx.minimum(count, 59)] = x[i]
            count += 1
    k.resize(y, (count,))


@hx.kernel
def ramp(k):
    n = k.dim("n", 50)
    y = k.output("y", hx.i32, (2, k.dim("m", 90, k.scalar("times", hx.i32) * n)))
    for r in k.range(2):
        for t in k.range(0, y.shape[1], 32):
            y.vector[r, t] = k.lane_index() + t + r


@pytest.mark.parametrize("layout", ["padded", "dense"])
def test_buffers_and_work_follow_the_sizes(layout):
    library, packets = pairs.build(layout=layout), []
    with hx.load(library) as dsp:
        for n, m in ((1, 1), (2, 63), (3, 64), (4, 65), (9, 200)):
            x = RNG.integers(-999, 999, (2 * n + 1, m), dtype="i2")
            call = dsp.prepare(x=x)
            assert len(call.buffer("x")) == 2 * (2 * n + 1) * (m if layout == "dense" else -(-m // 64) * 64)
            assert np.array_equal(dsp.run(call)["y"], pairs_reference(x))
            packets.append(dsp.last.packets)
    assert packets[-1] > 3 * packets[0]
    assert hx.verify(pairs, library).passed


def test_verification_tries_smaller_sizes():
    @hx.kernel
    def assumes_the_most(k):
        x, y = k.input("x", hx.i32, (k.dim("n", 20),)), k.output("y", hx.i32, (1,))
        y[0] = x[0] + 20

    assumes_the_most.reference(lambda x, n: x[:1] + n)
    failures = hx.verify(assumes_the_most).failures
    assert len(failures) == 2 and "differs from the reference" in failures[0]


def test_a_size_out_of_bounds_or_a_buffer_too_short_for_it_gives_14():
    with hx.load(pairs.build()) as dsp:
        call = dsp.prepare(x=np.ones((5, 64), "i2"))
        for sizes in ((0, 64), (10, 64), (2, 0), (2, 201), (2**31 + 2, 64), (3, 64), (2, 65)):
            geometry = Buffer(np.array([*call.variant.geometry[:-2], *sizes], "u4"))
            assert dsp.invoke(call.scalars, [geometry, *call.buffers[1:]]) == 14
            assert call.buffer("y").untouched
        with pytest.raises(StatusError, match=r"14: n is 10, but must be 1\.\.9"):
            dsp(x=np.ones((21, 3), "i2"))
        with pytest.raises(hx.HvxError, match=r"(?s)needs the size n.*x is i16 \[\(2 \* n\) \+ 1, m\]"):
            dsp(x=np.ones((4, 3), "i2"))


def test_an_output_has_the_size_that_the_kernel_computes():
    with hx.load(hx.library("computed", [positives, ramp])) as dsp:
        for x in (RNG.integers(-9, 9, 100), np.array([-1]), np.ones(60, int)):
            assert np.array_equal(dsp["positives"](x=x)["y"], x[x > 0])
        with pytest.raises(StatusError, match=r"is 61, but must be 0\.\.60"):
            dsp["positives"](x=np.ones(61, int))
        assert np.array_equal(dsp["ramp"](n=11, times=3)["y"], np.arange(33) + np.arange(2)[:, None])
        with pytest.raises(StatusError, match="m is -11"):
            dsp["ramp"](n=11, times=-1)


CLIENT = r"""
#include "sized.h"
int main(void) {
    static int16_t x[5 * 128], y[2 * 128];
    static int32_t some[32] = {4, -1, 7}, kept[SIZED_POSITIVES_Y_STRIDE];
    hvxdsl_session dsp;
    uint32_t count;
    x[3 * SIZED_PAIRS_X_STRIDE_AT(2, 64) + 63] = 5;
    if (sized_open(&dsp) || sized_invoke_pairs(&dsp, 2, 64, x, y)) return 1;
    if (sized_invoke_positives(&dsp, 3, some, kept, &count)) return 2;
    printf("%d %d ", y[SIZED_PAIRS_Y_STRIDE_AT(2, 64) + 63], (int)SIZED_PAIRS_Y_BYTES_AT(2, 64));
    printf("%u %d ", count, kept[1]);
    printf("%d %d", sized_invoke_pairs(&dsp, 0, 64, x, y), sized_invoke_pairs(&dsp, 2, 201, x, y));
    return sized_close(&dsp);
}
"""


@pytest.mark.parametrize("compiler", [["gcc", "-std=c99", "-xc"], ["g++", "-std=c++11", "-xc++"]])
def test_a_c_client_passes_sizes_and_gets_them_back(compiler, tmp_path):
    library = hx.library("sized", [pairs, positives])
    for name in ("libsized_skel.so", "sized.h"):
        library.save(tmp_path / name)
    with Shim() as shim:
        place = {"cwd": tmp_path, "env": shim.environment({"PATH": os.environ["PATH"]}), "text": True}
        strict = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Werror"]
        subprocess.run(
            [tool(compiler[0]), *compiler[1:], *strict, "-I.", "-", "-lcdsprpc"],
            input=CLIENT,
            check=True,
            **place,
        )
        assert subprocess.check_output(["./a.out"], **place) == "5 512 2 7 14 14"
