"""Evaluates a kernel's reference, and measures an output against it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hvxdsl.elf.signature import TensorSpec, Variant
from hvxdsl.errors import HvxError
from hvxdsl.fastrpc.marshal import Array
from hvxdsl.lang.kernel import Reference, call_by_name

_DEFAULT_SNR_DB = {"f32": 100.0, "f16": 50.0}


@dataclass(frozen=True)
class Difference:
    """`snr_db` is None where the arrays are equal, or where either has no finite ratio to the other."""

    differing: int
    elements: int
    largest: float
    snr_db: float | None
    worst_index: list[int]

    @classmethod
    def between(cls, got: Array, expected: Array) -> Difference:
        got, expected = (np.atleast_1d(np.asarray(array, np.float64)) for array in (got, expected))
        same = (got == expected) | (np.isnan(got) & np.isnan(expected))
        if same.all():
            return cls(0, got.size, 0.0, None, [])
        with np.errstate(all="ignore"):
            error = np.where(same, 0.0, np.abs(got - expected))
            error[np.isnan(error)] = np.inf
            ratio = float(
                10 * np.log10(np.square(expected[np.isfinite(expected)]).sum() / np.square(error).sum())
            )
        worst = [int(index) for index in np.unravel_index(error.argmax(), error.shape)]
        return cls(
            int((~same).sum()), got.size, float(error.max()), ratio if math.isfinite(ratio) else None, worst
        )

    def __str__(self) -> str:
        if not self.differing:
            return "identical"
        snr = "" if self.snr_db is None else f"SNR {self.snr_db:.1f} dB, "
        return f"{snr}largest error {self.largest:.3g} at {self.worst_index}"


@dataclass(frozen=True)
class Tolerance:
    """Either bound suffices. With neither, the output must be exact."""

    snr_db: float | None = None
    atol: float | None = None

    @classmethod
    def of(cls, reference: Reference, tensor: TensorSpec, parameters: Mapping[str, Any]) -> Tolerance:
        if tensor.numpy.kind != "f":
            return cls()
        snr_db, atol = (
            call_by_name(bound, parameters) if callable(bound) else bound
            for bound in (reference.snr_db, reference.atol)
        )
        return cls(_DEFAULT_SNR_DB[tensor.dtype] if snr_db is None and atol is None else snr_db, atol)

    def admits(self, difference: Difference) -> bool:
        if self.snr_db is not None and difference.snr_db is not None and difference.snr_db >= self.snr_db:
            return True
        return difference.largest <= (self.atol or 0.0)

    def __str__(self) -> str:
        bounds = [] if self.snr_db is None else [f"{self.snr_db:g} dB"]
        bounds += [] if self.atol is None else [f"an error of at most {self.atol:g}"]
        return " or ".join(bounds) or "an exact match"


def expected_outputs(
    reference: Reference, variant: Variant, inputs: Mapping[str, Array], parameters: Mapping[str, Any]
) -> dict[str, Array | None]:
    """The reference's outputs by name. None marks one that it declines to predict."""
    wide = {
        name: array.astype(np.float64 if array.dtype.kind == "f" else array.dtype)
        for name, array in inputs.items()
    }
    result = call_by_name(reference.function, {**parameters, **wide})
    names = [tensor.name for tensor in variant.outputs]
    function = reference.function.__name__
    if isinstance(result, tuple) and len(result) == len(names):
        result = dict(zip(names, result, strict=True))
    elif not isinstance(result, Mapping) and len(names) == 1:
        result = {names[0]: result}
    if (
        not isinstance(result, Mapping)
        or set(result) != set(names)
        or all(v is None for v in result.values())
    ):
        raise HvxError(
            f"the reference {function} must return the outputs {', '.join(names)}, in a dict if several"
        )
    expected = {name: None if value is None else np.asarray(value) for name, value in result.items()}
    for tensor in variant.outputs:
        array = expected[tensor.name]
        if array is None:
            continue
        # A size that the kernel computes is compared once it has.
        fits = array.ndim == len(tensor.shape) if tensor.computed else array.shape == tensor.shape
        if not fits or array.dtype.kind not in "biuf":
            raise HvxError(
                f"the reference {function} gives {tensor.name} as {array.dtype} {list(array.shape)}, "
                f"but the kernel's is {tensor}"
            )
    return expected
