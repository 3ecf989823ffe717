"""Random kernels against a NumPy model of the language, at both levels of optimisation, and on outside tools.

For a longer search, set HVXDSL_FUZZ_SCALE to a multiple of the usual number of kernels.
"""

import copy
import os
import random
import re

import numpy as np
import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st

import hvxdsl as hx
from hvxdsl.compiler.ir import boxes
from hvxdsl.compiler.passes import addressing, nests, pairing, predicate, prefetch, streams
from hvxdsl.fastrpc.marshal import marshal
from tests.compiler import numpy_model
from tests.compiler.outside_tools import reference_code, run_on_qemu
from tests.compiler.random_kernels import FAR, LONG, SHORT, write_kernel

SCALE = int(os.environ.get("HVXDSL_FUZZ_SCALE", "1"))
# The run-time trip counts n and m.
TRIPS = ((0, 1), (1, 0), (2, 3), (3, 2), (5, SHORT), (11, 0), (LONG, 1))

# Hypothesis can shrink the second kind, but the first gives larger and more varied kernels.
choices = st.randoms(use_true_random=True) | st.randoms(use_true_random=False)


def defined(source, language, **replacements):
    namespace = {"hx": language, "np": np, "copy": copy}
    exec(compile(source, "<random kernel>", "exec"), namespace)
    namespace.update(replacements)
    return namespace["random_kernel"]


def build(source, **options):
    return hx.kernel(defined(source, hx)).build(**options)


def modelled(source, inputs):
    # A context manager cannot skip its block, so the model runs branches as Python's.
    plain = source.replace("with k.when", "if ").replace("with k.otherwise()", "else")
    plain = re.sub(r"k\.leave(.*)", r"if \1: break", plain)
    builder = numpy_model.Builder(inputs)
    with np.errstate(all="ignore"):
        defined(plain, numpy_model, fill=numpy_model.fill)(builder)
    return builder.outputs


def random_inputs(shapes, trips=TRIPS):
    rng = np.random.default_rng(0)
    tensors = {}
    for name, (dtype, shape) in shapes.items():
        if dtype.is_float:
            tensors[name] = rng.uniform(-2, 2, shape).astype(dtype.numpy)
            continue
        limits = np.iinfo(dtype.numpy)
        anything = rng.integers(limits.min, limits.max, shape, endpoint=True)
        edges = rng.choice([limits.min, limits.max, 0, 1, 2, 3], shape)
        tensors[name] = np.where(rng.random(shape) < 0.2, edges, anything).astype(dtype.numpy)
    if "x_f32" in tensors:
        tensors["mask"] = (rng.random(tensors["x_f32"].shape[1]) < 0.7).astype("f4")
    return [
        {**tensors, "n": n, "m": m, "far": FAR + m, "w": int(rng.integers(-(2**31), 2**31))} for n, m in trips
    ]


def poisoned_calls(library, inputs):
    return [marshal(library.signature.method(), each, padding=0xFF) for each in inputs]


def simulated(library, inputs):
    with hx.load(library) as dsp:
        return [dsp.run(call) for call in poisoned_calls(library, inputs)]


def compare(where, inputs, expected, actual):
    for given_inputs, tensors, outputs in zip(inputs, expected, actual, strict=True):
        for name, tensor in tensors.items():
            if (wrong := numpy_model.mismatches(tensor, outputs[name])).any():
                first = tuple(np.argwhere(wrong)[0].tolist())
                raise AssertionError(
                    f"{where}, n={given_inputs['n']}, m={given_inputs['m']}: {wrong.sum()} elements of "
                    f"{name} are wrong; {first} is {outputs[name][first]}, not {tensor.memory[first]}"
                )


def check(source, shapes, **options):
    inputs = random_inputs(shapes)
    expected = [modelled(source, each) for each in inputs]
    for opt in (0, 2):
        compare(f"opt={opt}", inputs, expected, simulated(build(source, opt=opt, **options), inputs))


@settings(max_examples=18 * SCALE)
@given(choices, st.sampled_from([1, 2, 4]), st.sampled_from(["v73", "v68"]))
def test_optimised_and_plain_code_match_numpy(rng, threads, target):
    source, shapes = write_kernel(rng)
    note(source)
    check(source, shapes, threads=threads, target=target)


@pytest.mark.parametrize("seed", range(10 * SCALE))
def test_each_reshaping_is_right_where_it_would_not_pay(seed, monkeypatch):
    monkeypatch.setattr(nests, "_UNROLLING_RAMPS", 1000)
    monkeypatch.setattr(nests, "_is_worth_collapsing", lambda *_: True)
    monkeypatch.setattr(predicate, "_FREE_OPERATIONS", 1000)
    monkeypatch.setattr(pairing, "_pays", lambda _, saved: saved > 0)
    monkeypatch.setattr(addressing, "_MOST_POINTERS", 0)
    monkeypatch.setattr(addressing, "_FEWEST_TOURED", 2)
    monkeypatch.setattr(streams, "_STILL_CACHED", 0)
    for module in (boxes, prefetch, streams):
        monkeypatch.setattr(module, "REQUEST_BYTES", 512)
    check(*write_kernel(random.Random(seed), nests=True))


@settings(max_examples=4 * SCALE)
@given(choices)
def test_more_values_than_registers(rng):
    source, shapes = write_kernel(rng, crowded=True)
    note(source)
    check(source, shapes)


@settings(max_examples=10 * SCALE)
@given(rng=choices)
def test_integer_kernels_match_numpy_on_qemu(rng, tmp_path_factory):
    source, shapes = write_kernel(rng, floats=False)
    note(source)
    library, inputs = build(source), random_inputs(shapes)
    outputs = run_on_qemu(library, poisoned_calls(library, inputs), tmp_path_factory.mktemp("qemu"))
    compare("QEMU", inputs, [modelled(source, each) for each in inputs], outputs)


@settings(max_examples=12 * SCALE)
@given(rng=choices, opt=st.sampled_from([2, 2, 0]), threads=st.sampled_from([1, 3]))
def test_llvm_mc_assembles_the_same_bytes(rng, opt, threads, tmp_path_factory):
    source, _ = write_kernel(rng)
    note(source)
    library = build(source, opt=opt, threads=threads)
    assert reference_code(library, tmp_path_factory.mktemp("llvm")) == library.code


@pytest.mark.parametrize("dtype", numpy_model.TYPES, ids=str)
def test_the_comparison_catches_a_missing_iteration(dtype):
    source, shapes = write_kernel(random.Random(0), types=[dtype])
    # The random statements may have left a float there of which nothing is promised.
    source += f"    y_{dtype}.vector[0, 0] = x_{dtype}.vector[0, 0]\n"
    source += f"    for i in k.range(n):\n        y_{dtype}.vector[0, 0] = y_{dtype}.vector[0, 0] + 1\n"
    inputs = random_inputs(shapes, trips=[(3, 0)])
    faulty = simulated(build(source.replace("for i in k.range(n)", "for i in k.range(1, n)")), inputs)
    with pytest.raises(AssertionError, match=f"elements of y_{dtype} are wrong"):
        compare("planted", inputs, [modelled(source, each) for each in inputs], faulty)
