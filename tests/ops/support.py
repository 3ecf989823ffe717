"""Running an operator on arrays, with NaNs in every padding, and comparing it with NumPy in float64."""

import numpy as np

import hvxdsl as hx
from hvxdsl.fastrpc.marshal import marshal
from tests.lang.running import type_of


def normal(*shape, seed=0, dtype="f4"):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def integers(dtype, *shape, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def run(operator, like, *arrays, dtype=hx.f32, layout="padded", dims=None, threads=1, target="v73"):
    """`operator(k, y, *tensors)`, where y has the shape of `like`.

    Each size that is a key of `dims` is given at run time, and its value is the bound.
    """

    @hx.kernel
    def kernel(k):
        sizes = {size: k.dim(f"n{size}", most) for size, most in (dims or {}).items()}

        def shape(array):
            return [sizes.get(size, size) for size in array.shape]

        tensors = [k.input(f"x{at}", type_of(each), shape(each), layout) for at, each in enumerate(arrays)]
        operator(k, k.output("y", dtype, shape(like), layout), *tensors)

    given = {f"x{at}": each for at, each in enumerate(arrays)}
    given |= {f"n{size}": size for size in dims or {} if not any(size in each.shape for each in arrays)}
    with hx.load(kernel.build(threads=threads, target=target)) as dsp:
        call = marshal(dsp.signature.method(), given, padding=0xFF)
        if call.variant.workspace_index is not None:
            call.buffers[call.variant.workspace_index].bytes[:] = 0xFF
        return dsp.run(call)["y"]


def snr(actual, expected):
    assert actual.shape == expected.shape
    noise = np.square(actual.astype(float) - expected).sum()
    return 10 * np.log10(np.square(expected.astype(float)).sum() / max(noise, 1e-300))


def check(operator, expected, *arrays, db=115, **options):
    actual = run(operator, expected, *arrays, **options)
    if actual.dtype.kind == "f":
        assert snr(actual, expected) > db
    else:
        np.testing.assert_array_equal(actual, expected)
    return actual
