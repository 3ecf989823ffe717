"""Reading a call's run-time sizes from the shapes of its arrays."""

from __future__ import annotations

import bisect
from collections.abc import Mapping
from typing import Any

import numpy as np

from hvxdsl.elf.formulas import Dim, Formula, evaluate, names_in
from hvxdsl.elf.signature import Variant
from hvxdsl.errors import HvxError
from hvxdsl.fastrpc.transport import StatusError
from hvxdsl.skel import abi


def sizes_shown(variant: Variant, given: Mapping[str, Any]) -> dict[str, int]:
    """The sizes that are given by name, or that follow from the inputs that are given."""
    dims = {dim.name: dim for dim in variant.dims}
    sizes = {name: _whole_number(name, given[name]) for name in dims if name in given}
    axes = [
        (formula, size)
        for tensor in variant.inputs
        if tensor.formulas and tensor.name in given
        for formula, size in zip(tensor.formulas[::-1], np.shape(given[tensor.name])[::-1], strict=False)
    ]
    for formula, size in axes:
        if isinstance(formula, str):
            sizes.setdefault(formula, size)
    for _ in dims:
        for formula, size in axes:
            unknown = set(names_in(formula)).difference(sizes)
            if len(unknown) == 1:
                sizes |= _solve(formula, size, dims[unknown.pop()], sizes)
    return sizes


def read_sizes(kernel: str, variant: Variant, given: Mapping[str, Any]) -> dict[str, int]:
    sizes = sizes_shown(variant, given)
    for dim in variant.dims:
        if dim.name not in sizes:
            shapes = "; ".join(f"{each.name} is {each}" for each in variant.inputs if each.formulas)
            raise HvxError(
                f"{kernel} needs the size {dim.name}, and the inputs' shapes fit no one value of it",
                hint=f"Check them, or pass {dim.name} as one more input. {shapes}".rstrip(),
            )
        if not dim.admits(sizes[dim.name]):
            raise StatusError(kernel, abi.BAD_PARAMETER, dim.complaint(sizes[dim.name]))
    return sizes


def _whole_number(name: str, value: Any) -> int:
    array = np.asarray(value)
    if array.dtype.kind not in "iu" or array.size != 1:
        raise HvxError(f"{name} is a size, so must be one integer, not {value!r}")
    return int(array.item())


def _solve(formula: Formula, size: int, dim: Dim, known: Mapping[str, int]) -> dict[str, int]:
    """The value for which a rising formula gives the size, if there is just one. It may be out of bounds."""

    def size_at(value: int) -> int:
        return evaluate(formula, {**known, dim.name: value})

    for values in (range(dim.least, dim.most + 1), range(1, 2**31)):
        found = values[bisect.bisect_left(values, size, key=size_at) :][:2]
        if matches := [value for value in found if size_at(value) == size]:
            return {dim.name: matches[0]} if len(matches) == 1 else {}
    return {}
