"""Sizes that may be known only at run time, and views that broadcast, merge and cut a tensor's axes."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any, TypeGuard

import hvxdsl as hx
from hvxdsl.ops.checks import misuse

# A Python integer, or an i32 scalar.
Size = Any
# Original axes, outermost first, that are walked as one. No axes make one of size 1.
Group = Sequence[int]

# Below this, (index + 1/2) / size is further from a whole number than two roundings of an f32 can take it.
_EXACT_IN_FLOATS = 1 << 21


def is_known(size: Size, value: int | None = None) -> TypeGuard[int]:
    return isinstance(size, int) and value in (None, size)


def differ(a: Size, b: Size) -> bool:
    """Sizes that are known only at run time are trusted."""
    return is_known(a) and is_known(b) and a != b


def at_most(a: Size, b: Size) -> bool:
    """Whether that is certain."""
    excess = a - b
    return bool((excess if is_known(excess) else excess._linear().bounds[1]) <= 0)


def ceil_div(size: Size, divisor: Size) -> Size:
    return (size + (divisor - 1)) // divisor


def round_up(size: Size, multiple: int) -> Size:
    return ceil_div(size, multiple) * multiple


def select(condition: hx.Condition | bool, chosen: Sequence[Size], other: Sequence[Size]) -> list[Size]:
    pairs = zip(chosen, other, strict=True)
    return [a if a is b or (is_known(a) and is_known(b, a)) else hx.where(condition, a, b) for a, b in pairs]


def unravel(index: Size, sizes: Sequence[Size], bounds: Sequence[int]) -> list[Size]:
    """The indices of the element that is `index` in row-major order. No size is over its bound."""
    indices: list[Size] = [0] * len(sizes)
    axes = [axis for axis, bound in enumerate(bounds) if bound > 1]
    for axis in reversed(axes):
        index, place = (
            (0, index) if axis == axes[0] else divide(index, sizes[axis], math.prod(bounds[: axis + 1]))
        )
        # The compiler learns the range from this, and it costs nothing where that is known already.
        indices[axis] = hx.clip(place, 0, bounds[axis] - 1)
    return indices


def divide(index: Size, size: Size, most: int) -> tuple[Size, Size]:
    """The quotient and remainder of an index that is from 0 to `most`."""
    if is_known(size) or is_known(index, 0):
        return (index // size, index % size) if is_known(size) else (0, 0)
    if most < _EXACT_IN_FLOATS and not is_known(index):
        # The machine has no divider, but the reciprocal can leave the loops.
        quotient = ((2 * index + 1).astype(hx.f32) * (0.5 / size.astype(hx.f32))).astype(hx.i32)
    else:
        quotient = index // size
    return quotient, index - quotient * size


def checked_axis(axis: int, tensor: hx.Tensor) -> int:
    rank = len(tensor.shape)
    if not isinstance(axis, numbers.Integral) or not -rank <= axis < rank:
        raise misuse(f"the axis is {axis!r}, but must be {-rank}..{rank - 1} for {tensor!r}")
    return axis % rank


def require_tensors(**tensors: object) -> None:
    for name, tensor in tensors.items():
        if not isinstance(tensor, hx.Tensor):
            raise misuse(
                f"{name} must be a tensor, but is {type(tensor).__name__}", "Constants go in k.weights."
            )


def require_adjacent(tensor: hx.Tensor) -> None:
    if not is_known(tensor.shape[-1], 1) and not any(is_known(tensor.strides[-1], step) for step in (0, 1)):
        raise misuse(f"the elements of a row of {tensor!r}, are not adjacent", "Copy it with ops.transpose.")


def broadcast_strides(tensor: hx.Tensor, shape: Sequence[Size], bounds: Sequence[int]) -> list[Size]:
    """As NumPy would give them."""
    extra = len(tensor.shape) - len(shape)
    sizes, strides = ([1] * -extra + [*each] for each in (tensor.shape, tensor.strides))
    wanted = [1] * extra + [*shape]
    if any(differ(size, other) and size != 1 for size, other in zip(sizes, wanted, strict=True)):
        raise misuse(f"{tensor!r}, cannot be broadcast to {[*bounds]}")
    return [0 if is_known(size, 1) else each for size, each in zip(sizes, strides, strict=True)][
        max(extra, 0) :
    ]


def rearranged(tensor: hx.Tensor, axes: Sequence[int | None]) -> hx.Tensor:
    """These of its axes, with one of size 1 for each None. The last must stay last, or have size 1."""
    shape, strides = (
        [1 if axis is None else each[axis] for axis in axes] for each in (tensor.shape, tensor.strides)
    )
    return tensor.view(shape, strides=strides)


class Frame:
    """A shape to which tensors are broadcast, with its axes gathered in groups. The last group is a row."""

    def __init__(self, shape: Sequence[Size], bounds: Sequence[int], tensors: Iterable[object]) -> None:
        self._shape, self._bounds = shape, bounds
        self._strides = [
            broadcast_strides(each, shape, bounds) for each in tensors if isinstance(each, hx.Tensor)
        ]
        self.groups: list[Group] = []

    def _continues(self, strides: Sequence[Size], outer: int, inner: int) -> bool:
        if is_known(strides[outer], 0) and is_known(strides[inner], 0):
            return True
        sizes = strides[outer], strides[inner], self._shape[inner]
        return all(map(is_known, sizes)) and sizes[0] == sizes[1] * sizes[2]

    def merged(self, axes: Iterable[int]) -> list[Group]:
        """The fewest groups of these axes in which every tensor has one stride."""
        groups: list[list[int]] = []
        for axis in axes:
            if is_known(self._shape[axis], 1):
                continue
            if groups and all(self._continues(each, groups[-1][-1], axis) for each in self._strides):
                groups[-1].append(axis)
            else:
                groups.append([axis])
        return [*groups]

    def merged_into_rows(self, axes: Sequence[int]) -> list[Group]:
        """The same, but the last group's elements are adjacent in every tensor that has them."""
        groups = self.merged(axes)
        if groups and all(
            is_known(each[groups[-1][-1]], 0) or is_known(each[groups[-1][-1]], 1) for each in self._strides
        ):
            return groups
        return [*self.merged(axes[:-1]), axes[-1:]]

    @property
    def shape(self) -> list[Size]:
        return [math.prod(self._shape[axis] for axis in group) for group in self.groups]

    @property
    def bounds(self) -> list[int]:
        return [math.prod(self._bounds[axis] for axis in group) for group in self.groups]

    def view(self, tensor: hx.Tensor) -> hx.Tensor:
        """The tensor with an axis for each group. Rows include their padding, so that loads need no masks."""
        strides, shape = broadcast_strides(tensor, self._shape, self._bounds), self.shape
        pairs = (pair for group in self.groups for pair in pairwise(group))
        if not all(self._continues(strides, *pair) for pair in pairs):
            raise misuse(f"{tensor!r}, is laid out unlike the others", "Pass it to ops.row_blocks too.")
        steps = [strides[group[-1]] if group else 0 for group in self.groups]
        if is_known(shape[-1], 1):
            steps[-1] = 1
        elif not is_known(steps[-1], 0) and not is_known(steps[-1], 1):
            raise misuse(
                f"the elements of a row of {tensor!r}, are not adjacent", "Copy it with ops.transpose."
            )
        is_own_row = [*self.groups[-1]] == [len(self._shape) - 1] and steps[-1] == 1
        if is_own_row and is_known(tensor.strides[-1], 1):
            shape[-1] = tensor.padded().shape[-1]
        return tensor.view(shape, strides=steps)
