"""Kernels as objects: their parameters, and what `build` makes of them."""

from __future__ import annotations

from typing import Literal

import numpy as np
import pytest

import hvxdsl as hx


@hx.kernel
def fill(
    k: hx.Builder,
    frames: int = 40,
    value: float = 1,
    dtype: hx.DType = hx.f32,
    negate: bool = False,
    tile: int | None = None,
    method: Literal["a", "12"] = "a",
    shape: tuple[int, ...] = (1, 2),
    loose=1,
) -> None:
    """Fill a row."""
    k.geometry(frames)
    y = k.output("y", dtype, (frames,))
    for t in k.range(0, frames, dtype.lanes):
        y.vector[t] = k.splat(dtype, -value if negate else value)


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("frames", "0x20", 32),
        ("frames", " 007 ", 7),
        ("frames", "7_681", 7681),
        ("frames", "9, 5", (9, 5)),
        ("value", "2", 2.0),
        ("value", "-1e-3", -0.001),
        ("dtype", "F16", hx.f16),
        ("negate", "False", False),
        ("negate", "1", True),
        ("tile", "none", None),
        ("tile", "4", 4),
        ("method", "12", "12"),
        ("shape", "3,", (3,)),
        ("loose", "0.5", 0.5),
        ("threads", "4", 4),
        ("power", "turbo", "turbo"),
    ],
)
def test_text_takes_the_type_of_its_parameter(name, text, value):
    parsed = fill.parameters.parse(name, text)
    assert (parsed, type(parsed)) == (value, type(value))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("frames", "7.5", "frames is '7.5', but fill needs an integer"),
        ("frames", "", "needs an integer"),
        ("frames", "1,,2", "needs an integer"),
        ("value", "1,5", "needs a number"),
        ("dtype", "f64", "needs one of f32, f16"),
        ("negate", "maybe", "needs true or false"),
        ("frame", "1", "no parameter 'frame'; did you mean frames"),
    ],
)
def test_text_of_another_type_is_refused(name, text, message):
    with pytest.raises(hx.HvxError, match=message):
        fill.parameters.parse(name, text)


@pytest.mark.parametrize(
    "bad", [{"frames": 7.0}, {"frames": True}, {"frames": ()}, {"dtype": np.float32}, {"x": 1}]
)
def test_build_refuses_a_value_of_another_type(bad):
    with pytest.raises(hx.HvxError, match=next(iter(bad))):
        fill.build(**bad)


def test_build_records_its_parameters_and_orders_the_capacities():
    library = fill.build(frames=[np.int64(90), 33, 90], dtype="f16", value=2, target="v75", opt=0)
    signature = library.signature
    assert [variant.geometry for variant in signature.variants] == [(33,), (90,)]
    assert (signature.arch, signature.parameters["dtype"]) == (75, "f16")
    with hx.load(library) as dsp:
        assert dsp()["y"].tolist() == [2] * 33


def test_a_function_that_cannot_be_a_kernel_is_refused_where_it_is_declared():
    def takes_power(k, power=2): ...
    def takes_anything(k, **parameters): ...
    def größe(k): ...

    cases = {
        takes_power: "power is reserved",
        takes_anything: "named parameters only",
        größe: "must be ASCII",
    }
    for function, message in cases.items():
        with pytest.raises(hx.HvxError, match=message) as caught:
            hx.kernel(function)
        assert caught.value.location.file == __file__
    with pytest.raises(hx.HvxError, match="the choice tiles is not a parameter"):
        hx.kernel(choices={"tiles": (1, 2)})(fill.function)


def test_a_parameter_without_a_default_must_be_given():
    @hx.kernel
    def needy(k, rows): ...

    with pytest.raises(hx.HvxError, match="no default for rows"):
        needy.build()


def test_calling_or_loading_a_kernel_says_to_build_it():
    for mistake in (fill, lambda: hx.load(fill)):
        with pytest.raises(hx.HvxError, match=r"\.build\(\)"):
            mistake()
