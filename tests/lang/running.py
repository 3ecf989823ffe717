"""Small kernels, built and run in one step."""

import numpy as np

import hvxdsl as hx
from hvxdsl.lang.types import DTYPES

INTEGERS = [dtype for dtype in DTYPES.values() if dtype.is_integer]


def run(function, inputs, **parameters):
    with hx.load(hx.kernel(function).build(**parameters)) as dsp:
        return dsp(**inputs)


def type_of(array):
    return next(dtype for dtype in DTYPES.values() if dtype.numpy == array.dtype)


def edgy(dtype, count, seed):
    """Random integers, a third of them at or next to the type's limits and zero."""
    rng = np.random.default_rng(seed)
    info = np.iinfo(dtype.numpy)
    edges = np.array([info.min, info.min + 1, info.max - 1, info.max, 0, 1, 2, info.max // 2 + 1])
    values = np.where(
        rng.random(count) < 0.35, rng.choice(edges, count), rng.integers(info.min, info.max + 1, count)
    )
    return values.astype(dtype.numpy)


def evaluate(expressions, *arrays, scalar=False, **parameters):
    """Each of the values that `expressions` makes from the arrays' vectors, or from their elements."""
    (count,) = arrays[0].shape

    def kernel(k):
        inputs = [k.input(f"x{index}", type_of(array), count) for index, array in enumerate(arrays)]
        outputs = {}
        for t in k.range(0, count, 1 if scalar else inputs[0].dtype.lanes):
            for index, value in enumerate(expressions(*(x[t] if scalar else x.vector[t] for x in inputs))):
                outputs[index] = k.output(f"y{index}", value.dtype, count)
                if scalar:
                    outputs[index][t] = value
                else:
                    outputs[index].put(t, value=value)

    results = run(kernel, {f"x{index}": array for index, array in enumerate(arrays)}, **parameters)
    return [results[f"y{index}"] for index in range(len(results))]


def on_rows(function, *arrays, **parameters):
    """The vectors that `function` makes from each array's rows, as the rows of an array."""

    def kernel(k):
        inputs = [k.input(f"x{index}", type_of(array), array.shape) for index, array in enumerate(arrays)]
        vectors = list(function(*([x.vector[r, 0] for r in range(x.shape[0])] for x in inputs)))
        y = k.output("y", vectors[0].dtype, (len(vectors), vectors[0].dtype.lanes))
        for r, vector in enumerate(vectors):
            y.vector[r, 0] = vector

    return run(kernel, {f"x{index}": array for index, array in enumerate(arrays)}, **parameters)["y"]
