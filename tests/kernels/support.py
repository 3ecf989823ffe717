"""Running a kernel with junk wherever its contract allows it, and measuring it against its reference."""

import functools

import numpy as np

import hvxdsl as hx
from hvxdsl.kernels import SHIPPED
from hvxdsl.lang.kernel import call_by_name
from hvxdsl.ops.conv import integer
from hvxdsl.ops.conv import methods as convolution
from hvxdsl.ops.conv import search as tiling
from hvxdsl.verification import generate_inputs
from tests.oracles import ROOT


@functools.cache
def built(name, **parameters):
    return SHIPPED[name].build(**parameters)


def spy_on_plans(monkeypatch, change=lambda plan: plan):
    """The plans that builds use from now on, each after `change`."""
    plans = []

    def best_plan(*arguments):
        plans.append(change(tiling.best_plan(*arguments)))
        return plans[-1]

    for module in (convolution, integer):
        monkeypatch.setattr(module, "best_plan", best_plan)
    return plans


def golden(name):
    return dict(np.load(ROOT / "golden" / "kokoro" / f"{name}.npz"))


def snr(got, expected):
    noise = np.square(got.astype(float) - expected).sum()
    return np.inf if noise == 0 else 10 * np.log10(np.square(expected.astype(float)).sum() / noise)


def prefix_mask(frames, valid):
    return (np.arange(frames) < valid).astype("f4")


def sample(library, mask=None, seed=0):
    inputs = generate_inputs(SHIPPED[library.signature.name], library, seed=seed)
    return inputs if mask is None else {**inputs, "mask": mask}


def reference(library, inputs):
    wide = {name: array.astype(float) if array.dtype.kind == "f" else array for name, array in inputs.items()}
    return call_by_name(
        SHIPPED[library.signature.name].declared_reference.function, {**library.parameters, **wide}
    )


def junk_filled_call(dsp, inputs):
    """All bits are set (a NaN) in the masked frames, in every input's padding, and in the workspace."""
    call = dsp.prepare(**inputs)
    for tensor in call.variant.inputs:
        stored = call.stored(tensor.name)
        bits = stored.view(f"i{stored.itemsize}")
        bits[..., tensor.shape[-1] :] = -1
        if tensor.name == "x" and call.variant.mask:
            bits[..., np.flatnonzero(call.stored("mask") == 0)] = -1
    if call.variant.workspace_bytes:
        call.buffers[call.variant.workspace_index].bytes[:] = 0xFF
    return call


def run_on(dsp, inputs):
    """The output, once its padding is known to be +0."""
    call = junk_filled_call(dsp, inputs)
    y = dsp.run(call)["y"]
    assert not np.ascontiguousarray(call.stored("y")[..., y.shape[-1] :]).view("u1").any()
    return y


def run(library, inputs, **options):
    with hx.load(library, **options) as dsp:
        return run_on(dsp, inputs)


def assert_matches(y, expected, valid, snr_db=110.0, atol=0.0):
    """Invalid frames hold +0 to the bit, and the others meet either bound."""
    assert y.shape == expected.shape
    assert not np.ascontiguousarray(y[:, valid == 0]).view("u1").any()
    assert snr(y, expected) >= snr_db or np.abs(y - expected).max() <= atol, f"{snr(y, expected):.1f} dB"


def check(name, mask=None, snr_db=110.0, atol=0.0, **parameters):
    """Build, run on a sample and compare, for a kernel whose output has its input's frames."""
    library = built(name, **parameters)
    inputs = sample(library, mask)
    y = run(library, inputs)
    assert_matches(y, reference(library, inputs), inputs["mask"], snr_db, atol)
    return y
