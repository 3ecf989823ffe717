"""The matrix product at the heart of every dense convolution here: weights times a block of frames."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import hvxdsl as hx
from hvxdsl.kernels.blocks import Block
from hvxdsl.kernels.frames import Workspace, prefetch
from hvxdsl.kernels.lanes import LANES, Index, ceil_div, control_table, permute

GROUP = 8  # Output channels whose weights are packed together.
ROWS = 4  # Output channels in a register tile.


@dataclass(frozen=True)
class Filter:
    """y[o, t] = bias(o) + the sum of weight(o, i, tap) * x[i, t + (tap - lead) * dilation]."""

    out_channels: int
    in_channels: int
    taps: int
    lead: int
    dilation: int
    weight: Callable[[Index, Index, Index], hx.Scalar]
    bias: Callable[[Index], hx.Scalar] | None
    dtype: hx.DType = hx.f32  # Of the weights. A u16 is repeated to fill a lane.

    @property
    def groups(self) -> int:
        return ceil_div(self.out_channels, GROUP)

    @property
    def reach(self) -> int:
        """The frames from the first tap to the last."""
        return (self.taps - 1) * self.dilation

    def of_inputs(self, channels: range) -> Filter:
        return replace(
            self, in_channels=len(channels), weight=lambda o, i, tap: self.weight(o, channels.start + i, tap)
        )

    def biased(self, o: Index, values: list[hx.Vector]) -> list[hx.Vector]:
        return values if self.bias is None else [value + self.bias(o) for value in values]

    def channels_of(self, k: hx.Builder, group: hx.Scalar) -> Iterator[tuple[hx.Scalar, hx.Scalar]]:
        """A loop on the DSP over a group's rows and their output channels."""
        whole = self.out_channels % GROUP == 0
        for row in k.range(
            GROUP if whole else hx.minimum(self.out_channels - group * GROUP, GROUP), peel=False
        ):
            yield row, group * GROUP + row


class Weights:
    """A filter's weights, copied to [tap, input * GROUP + row] for each group, the order of their use.

    If they are used only `once`, each group is packed when its turn comes, and never leaves the cache.
    Otherwise all are kept or, if given, `held` at a time, which `hold` chooses.
    """

    def __init__(
        self, k: hx.Builder, workspace: Workspace, conv: Filter, once: bool, held: int | None = None
    ) -> None:
        self._k, self._workspace, self._conv, self._once = k, workspace, conv, once
        shape = (conv.taps, conv.in_channels * GROUP)
        if once:
            self._packed = workspace.get("group", conv.dtype, shape, per_thread=True).padded()
        else:
            self._packed = workspace.get("weights", conv.dtype, (held or conv.groups, *shape)).padded()
            if held is None and k.threads > 1:
                for group in k.parallel(conv.groups, peel=False):
                    self._pack(group, self._packed.at(group))

    def hold(self, first: hx.Scalar, count: hx.Scalar, scratch: hx.Tensor) -> None:
        """Pack `count` groups from `first`, in place of those that were held. `scratch` is needed next."""
        for place in self._k.parallel(count, peel=False):
            self._pack(first + place, self._packed.at(place))
            # Of all these, the cache should give up only the weights that were copied from.
            prefetch(self._k, scratch, 0, 0, scratch.shape[1], scratch.shape[0])
            for each in self._k.range(count, peel=False):
                self._prefetch(each)

    def in_turn(self, block: Block) -> Iterator[tuple[hx.Scalar, hx.Tensor]]:
        """A loop on the DSP over a block's groups and their weights.

        Odd blocks go backwards, so that each starts with the weights that are still in the cache.
        """
        k, (first, stop) = self._k, block.groups
        for turn in k.range(first, stop, peel=False):
            group = hx.where(block.is_odd, first + stop - 1 - turn, turn)
            if not self._once and k.threads == 1:
                # With no other thread waiting for them, the first block can use them fresh from packing.
                with k.when(block.start == 0):
                    self._pack(group, self._packed.at(group))
            following = hx.clip(group + hx.where(block.is_odd, -1, 1), first, stop - 1)
            yield group, self.of(group, following)

    def of(self, group: hx.Scalar, following: hx.Scalar | None = None) -> hx.Tensor:
        """The weights of one of the groups that are held, in 32-bit lanes. It prefetches the `following`."""
        shape = self._packed.shape[-2:]
        size = math.prod(shape)
        if self._once:
            packed = self._packed
            self._pack(group, packed)
        else:
            packed = self._packed.at(group)
            if following is not None:
                self._prefetch(following)
        if packed.dtype.lanes == LANES:
            return packed
        is_float = packed.dtype == hx.f16
        wide = self._workspace.get("widened", hx.f32 if is_float else hx.u32, shape, per_thread=True)
        for at in self._k.range(0, size, packed.dtype.lanes):
            for j, half in enumerate(hx.unpack(packed.view((size,)).vector[at])):
                wide.view((size,)).vector[at + j * LANES] = half if is_float else half | half << 16
        return wide

    def _prefetch(self, group: hx.Scalar) -> None:
        held, size = self._packed.shape[0], math.prod(self._packed.shape[1:])
        prefetch(self._k, self._packed.view((held, size)), group, 0, size)

    def _pack(self, group: hx.Scalar, packed: hx.Tensor) -> None:
        k, conv = self._k, self._conv
        outputs = [group * GROUP + row for row in range(GROUP)]
        if conv.out_channels % GROUP:
            outputs = [hx.minimum(o, conv.out_channels - 1) for o in outputs]
        for tap in k.range(conv.taps):
            for i in k.range(conv.in_channels):
                for row, o in enumerate(outputs):
                    packed[tap, i * GROUP + row] = conv.weight(o, i, tap)


@dataclass(frozen=True)
class Tile:
    """The sums that are in registers at once: some rows of a group, by some vectors of time."""

    rows: list[Index]
    frames: list[Index]


def tiles(k: hx.Builder, vectors: hx.Scalar, width: int) -> Iterator[Tile]:
    """Loops on the DSP that cover a group with tiles `width` vectors wide, and the rest with tall ones."""
    whole: Index = 0
    if width > 1:
        whole = vectors // width * width
        for vector in k.range(0, whole, width, peel=False):
            for row in k.range(0, GROUP, ROWS, peel=False):
                yield Tile([row + r for r in range(ROWS)], [(vector + j) * LANES for j in range(width)])
    for vector in k.range(whole, vectors, peel=False):
        yield Tile(list(range(GROUP)), [vector * LANES])


def multiply(k: hx.Builder, weights: hx.Tensor, x: hx.Tensor, tile: Tile) -> list[list[hx.Vector]]:
    """A tile of packed `weights` times `x`, summed over its channels.

    A packet holds one multiply, one add and one more vector instruction. `vsplat` would take the
    multiply's place, so each weight is broadcast by the permute network, which is otherwise idle.
    """
    broadcasts = control_table(k, [[lane] * LANES for lane in range(len(tile.rows))])
    controls = [broadcasts.vector[lane, 0] for lane in range(len(tile.rows))]
    stream = weights.view((4 * weights.shape[0],), hx.u8)
    sums = [[k.var(hx.f32, 0.0) for _ in tile.frames] for _ in tile.rows]
    for i in k.range(x.shape[0]):
        byte = 4 * (i * GROUP + tile.rows[0])
        next_weights = hx.rotate_lanes(stream.vector[byte & -128], byte).bitcast(hx.f32)
        inputs = [x.vector[i, t] for t in tile.frames]
        for control, totals in zip(controls, sums, strict=True):
            weight = permute(k, next_weights, control)
            for total, value in zip(totals, inputs, strict=True):
                total += weight * value
    return [[total.get() for total in totals] for totals in sums]


def add_tap(
    partial: hx.Tensor,
    tile: Tile,
    sums: list[list[hx.Vector]],
    spacing: int,
    is_first: hx.Condition | None,
    tidy: Callable[[hx.Vector], hx.Vector] = lambda value: value,
) -> None:
    """partial[row, t] = sums + partial[row, t + spacing].

    Taking the taps last to first, this is Horner's rule in time. It shifts each sum once, where shifting
    the inputs would cost a permute for every input channel. `is_first` is None if there is only one tap.
    `tidy` is applied to what is added and to what is stored.
    """
    for row, values in zip(tile.rows, sums, strict=True):
        if is_first is not None:
            later = [partial.window(row, t + spacing) for t in tile.frames]
            values = [tidy(new) + hx.where(is_first, 0, old) for new, old in zip(values, later, strict=True)]
        for t, value in zip(tile.frames, values, strict=True):
            partial.vector[row, t] = tidy(value)
