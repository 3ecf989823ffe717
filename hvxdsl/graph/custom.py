"""Users' own kernels for ONNX operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hvxdsl.errors import HvxError, user_location

Outputs = Callable[..., Sequence[tuple[Sequence[Any], Any]]]


@dataclass(frozen=True)
class Operator:
    """What `hx.operator` makes of a function."""

    name: str
    domain: str
    kernel: Callable[..., None]
    outputs: Outputs


def _like_first(first: Any, *inputs: Any, **attributes: Any) -> list[tuple[Sequence[Any], np.dtype[Any]]]:
    return [(first.shape, first.dtype)]


def operator(
    name: str, /, *, domain: str = "", outputs: Outputs = _like_first
) -> Callable[[Callable[..., None]], Operator]:
    """Make a function the kernel of an ONNX operator, for `hx.compile(..., operators=[...])`.

    It takes a Builder, a tensor for each output and then each input, and the node's attributes by name.
    `outputs` takes the inputs, each with a `shape` and a NumPy `dtype`, and the attributes. It gives a
    list with the (shape, dtype) of each output. By default there is one, like the first input.
    """
    if not isinstance(name, str):
        raise HvxError(
            '@hx.operator needs the ONNX name, as in @hx.operator("Mish")', location=user_location()
        )
    return lambda kernel: Operator(name, "" if domain == "ai.onnx" else domain, kernel, outputs)
