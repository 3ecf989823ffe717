"""A 2-D convolution's weights, packed, and its geometry along each axis."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

import hvxdsl as hx
from hvxdsl.ops.checks import misuse
from hvxdsl.ops.hmx import packing as tiles
from hvxdsl.ops.hmx.geometry import KIND, Geometry, Taps
from hvxdsl.ops.product.packing import Array, Weights, constant, pack_weights, zero_points
from hvxdsl.ops.views import Size, ceil_div, round_up


class Axis(NamedTuple):
    """Output `i` of a phase reads the inputs `origin + i * stride + tap * dilation`.

    A transposed convolution is an ordinary one for each phase: each remainder of an output's index by the
    stride. An ordinary convolution has one phase.
    """

    taps: int
    stride: int
    dilation: int
    phases: int
    is_transposed: bool

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation

    def origin(self, padding: int, phase: Size) -> Size:
        return (phase + padding) // self.phases - self.reach if self.is_transposed else -padding

    def weights_of(self, padding: int, phase: Size) -> Size:
        return (phase + padding) % self.phases

    def inputs_read(self, padding: int, outputs: Size) -> Size:
        """The last input that any output reads, plus one."""
        if self.is_transposed:
            return (outputs - 1 + padding) // self.phases + 1
        return (outputs - 1) * self.stride + (self.reach + 1 - padding)


@dataclass(frozen=True)
class Filter:
    """What `pack_filter` gives."""

    dtype: hx.DType
    inputs: int
    outputs: int
    groups: int
    axes: tuple[Axis, Axis]
    # Matrices [phase, phase, group] of [tap, tap, input] by outputs. If each group has one channel, it is
    # a tensor [phase, phase, tap, tap, channel], in which a last row of zeros serves rows outside the image.
    weights: Weights | hx.Tensor

    @property
    def pitch(self) -> int:
        return _pitch(self.dtype, self.inputs // self.groups)

    @property
    def geometry(self) -> Geometry:
        return _geometry(self.dtype, self.inputs // self.groups, self.axes)


def _geometry(dtype: hx.DType, channels: int, axes: Sequence[Axis]) -> Geometry:
    """As the matrix unit would see it."""
    return Geometry(hx.u8 if dtype.is_integer else hx.f16, channels, *(Taps(*axis[:3]) for axis in axes))


def _pitch(dtype: hx.DType, channels: int) -> int:
    """The elements from one tap of a group to the next. Bytes are multiplied a word at a time."""
    return round_up(channels, 4) if dtype.is_integer else channels


def pair(name: str, given: int | Sequence[int], least: int) -> tuple[int, int]:
    both = [*given] if isinstance(given, Sequence) else [given] * 2
    if len(both) != 2 or not all(isinstance(each, numbers.Integral) and each >= least for each in both):
        raise misuse(f"the {name} is {given!r}, but must be one or two integers of at least {least}")
    return int(both[0]), int(both[1])


def _split_phases(taps: Array, stride: int, dilation: int, transposed: bool) -> tuple[Array, Axis]:
    """The first axis becomes two: phases, and the taps of each."""
    if not transposed:
        return taps[None], Axis(len(taps), stride, dilation, 1, False)
    if stride == 1:
        return taps[None, ::-1], Axis(len(taps), 1, dilation, 1, True)
    count = ceil_div((len(taps) - 1) * dilation + 1, stride)
    spread = np.zeros((count * stride, *taps.shape[1:]), taps.dtype)
    spread[::dilation][: len(taps)] = taps
    return spread.reshape(count, stride, *taps.shape[1:])[::-1].swapaxes(0, 1), Axis(
        count, 1, 1, stride, True
    )


def pack_filter(
    k: hx.Builder,
    values: ArrayLike,
    groups: int = 1,
    stride: int | Sequence[int] = 1,
    dilation: int | Sequence[int] = 1,
    transposed: bool = False,
    dtype: hx.DType | None = None,
    zero: ArrayLike = 0,
) -> Filter:
    """Constant weights [outputs, inputs / groups, height, width] for `conv2d`.

    If `transposed`, they are [inputs, outputs / groups, height, width].
    """
    array, dtype = constant(values, dtype, 4)
    if array.ndim != 4 or not isinstance(groups, numbers.Integral) or groups < 1 or len(array) % groups:
        raise misuse(
            f"a filter needs four axes, of which {groups!r} groups divide the first, not {[*array.shape]}"
        )
    taps = array.reshape(groups, -1, *array.shape[1:]).transpose(
        (3, 4, 0, 1, 2) if transposed else (3, 4, 0, 2, 1)
    )
    inputs, outputs = taps.shape[-2:]
    zeros = zero_points(zero, dtype, (groups * outputs,)).reshape(groups, 1, outputs)
    # Without their zero points, the taps that are added to fill out a phase or a word can be zeros.
    taps = taps - zeros if dtype.is_integer else taps
    strides, dilations = pair("stride", stride, 1), pair("dilation", dilation, 1)
    taps, across = _split_phases(taps.swapaxes(0, 1), strides[1], dilations[1], transposed)
    taps, down = _split_phases(np.moveaxis(taps, 2, 0), strides[0], dilations[0], transposed)
    taps = taps.swapaxes(1, 2)
    weights: Weights | hx.Tensor
    if inputs == outputs == 1:
        weights = k.weights(
            np.pad(taps[..., 0, 0], [(0, 0), (0, 0), (0, 1), (0, 0), (0, 0)]),
            hx.i16 if dtype.is_integer else dtype,
        )
    elif dtype is hx.f16 and tiles.can_take(k, geometry := _geometry(dtype, inputs, (down, across))):
        weights = Weights(KIND, inputs, outputs, 1, tiles.pack_taps(k, np.moveaxis(taps, 4, 2), geometry))
    else:
        taps = np.pad(taps, [(0, 0)] * 5 + [(0, _pitch(dtype, inputs) - inputs), (0, 0)])
        matrices = np.moveaxis(taps, 4, 2).reshape(down.phases, across.phases, groups, -1, outputs)
        zero = np.broadcast_to(zeros[:, 0], (*matrices.shape[:3], outputs))
        weights = pack_weights(k, matrices + zeros if dtype.is_integer else matrices, dtype, zero)
    return Filter(dtype, groups * inputs, groups * outputs, groups, (down, across), weights)
