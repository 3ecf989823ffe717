"""The primitive operations that every ONNX operator is written in."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hvxdsl.graph.sizes import Shape, Size, ceil_divide

if TYPE_CHECKING:
    from hvxdsl.graph.views import View

Array = NDArray[Any]
Type = np.dtype[Any]

FLOAT, HALF, INT, BOOL = map(np.dtype, ("float32", "float16", "int64", "bool"))
TYPES = frozenset({FLOAT, HALF, BOOL, *(np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8))})
LANES = 32  # Every tensor in the workspace has elements of 32 bits.


class UnsupportedError(Exception):
    """Its text finishes a sentence that starts with the node."""


def check_type(dtype: Type) -> None:
    if dtype not in TYPES:
        raise UnsupportedError(f"has a tensor of {dtype}, but the DSP has only f32, f16, bool and integers")


def check_held(x: View) -> None:
    """That the DSP can hold it."""
    check_type(x.dtype)
    if x.dtype.itemsize == 8 and isinstance(x.node.operation, Constant):
        array = x.compact().numbers if x.compact().array is not None else x.node.operation.array
        if (
            array is not None
            and array.dtype != object
            and (lost := array != array.astype(f"{x.dtype.kind}4")).any()
        ):
            raise UnsupportedError(f"has the constant {array[lost][0]}, but integers have 32 bits on the DSP")


@dataclass(frozen=True)
class Input:
    name: str


@dataclass(frozen=True, eq=False)
class Constant:
    """An array of objects holds sizes."""

    array: Array


@dataclass(frozen=True)
class Iota:
    """0, 1, 2 and so on."""


@dataclass(frozen=True)
class Apply:
    """An elementwise function of `arithmetic.FUNCTIONS`. Its inputs have its shape."""

    function: str


@dataclass(frozen=True)
class Copy:
    is_dense: bool = False


@dataclass(frozen=True)
class Concat:
    axis: int


@dataclass(frozen=True)
class Gather:
    """Each element is the one `unit` times the second input's value beyond the first input's."""

    unit: int


@dataclass(frozen=True)
class Scatter:
    """A copy of the first input, with the third written `unit` times the second's value beyond `strides`."""

    unit: int
    strides: Shape
    reduction: str | None


@dataclass(frozen=True)
class Reduce:
    kind: str  # "sum", "mean", "max" or "min"
    axis: int


@dataclass(frozen=True)
class RunningSum:
    axis: int


@dataclass(frozen=True)
class Ranking:
    """The indices of the largest or smallest elements of each row, in order."""

    largest: bool


@dataclass(frozen=True)
class Softmax:
    axis: int
    log: bool


@dataclass(frozen=True)
class Norm:
    axis: int
    epsilon: float
    centred: bool


@dataclass(frozen=True)
class MatMul:
    transposed: bool  # Whether the second input is [N, K].


@dataclass(frozen=True)
class Attention:
    """Of queries, keys, values and perhaps a mask."""

    scale: float


@dataclass(frozen=True)
class Conv:
    """In two dimensions, with channels last. The second input is the filter, in ONNX's order."""

    groups: int
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: tuple[int, ...]
    transposed: bool


@dataclass(frozen=True)
class Recurrence:
    """Each state, the first included, from projected inputs, weights, first states and the cell's extras."""

    cell: str  # "lstm", "gru" or "gru_reset_first"


@dataclass(frozen=True, eq=False)
class Custom:
    """A user's kernel. Its node is its first output, and `Companion` nodes are the others."""

    name: str
    kernel: Callable[..., None]
    attributes: Mapping[str, Any]
    outputs: tuple[tuple[Shape, Type], ...]
    given: tuple[bool, ...]  # Which of its optional inputs are there.


@dataclass(frozen=True)
class Companion:
    position: int


Operation = (
    Input
    | Constant
    | Iota
    | Apply
    | Copy
    | Concat
    | Gather
    | Scatter
    | Reduce
    | RunningSum
    | Ranking
    | Softmax
    | Norm
    | MatMul
    | Attention
    | Conv
    | Recurrence
    | Custom
    | Companion
)


@dataclass(eq=False)
class Node:
    """A tensor and how it is computed. It lies in row-major order, so every other layout is a view."""

    operation: Operation
    inputs: tuple[View, ...] = field(repr=False)
    shape: Shape
    dtype: Type
    origin: int  # The index of the ONNX node that it was made for.
    peak: float = 0.0  # The magnitude of a mask's huge constant that it may hold, or 0.
    depth: int = 0  # The length of the longest path to it.

    @cached_property
    def layout(self) -> Shape:
        """Its number of elements, padding included, and then its strides."""
        operation = self.operation
        is_dense = isinstance(operation, Input | Constant) or operation == Copy(is_dense=True)
        return row_major(self.shape, is_dense=is_dense)


def row_major(shape: Shape, *, is_dense: bool) -> Shape:
    """The number of elements, and then the strides. Unless it is dense, a row is whole vectors."""
    steps: list[Size] = [1]
    for size in reversed(shape):
        is_padded = len(steps) == 1 and not is_dense
        steps.insert(0, steps[0] * (ceil_divide(size, LANES) * LANES if is_padded else size))
    return tuple(steps)


@dataclass(frozen=True)
class Check:
    """The call fails with this message unless the integer is 0."""

    value: View | Size
    message: str
