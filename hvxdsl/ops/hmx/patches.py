"""The left operand: the inputs that a block of outputs reads, as tiles.

A vector's worth of channels at a time goes through the prologue into a line buffer with a border of zeros.
From there each tap's rows are interleaved, which costs no more than copying them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import hvxdsl as hx
from hvxdsl.ops.elements import Operand
from hvxdsl.ops.hmx import sweeps
from hvxdsl.ops.hmx.blocking import Blocking
from hvxdsl.ops.hmx.geometry import SIDE, VECTORS, Geometry
from hvxdsl.ops.hmx.overflow import Watch, watching
from hvxdsl.ops.hmx.sweeps import Stage
from hvxdsl.ops.sharing import maybe_range
from hvxdsl.ops.views import Size, ceil_div, is_known, rearranged, unravel

_MOST_UNROLLED_TAPS = 3


class Block(NamedTuple):
    """A rectangle of one image's outputs."""

    image: Sequence[Size]
    corner: Sequence[Size]
    shape: Sequence[Size]
    tall: Size  # Its rows of tiles.


class Columns(NamedTuple):
    first: Size
    number: Size


def cut(tensor: hx.Tensor, corner: Sequence[Size], shape: Sequence[Size]) -> hx.Tensor:
    """Part of [line, pixel, column]. It may be empty."""
    for axis, (first, size) in enumerate(zip(corner, shape, strict=True)):
        tensor = tensor.part(first, size, axis)
    return tensor


def channels_first(image: hx.Tensor) -> hx.Tensor:
    rank = len(image.shape)
    return rearranged(image, [*range(rank - 3), rank - 1, rank - 3, rank - 2])


def group_at(first: Size, total: Size, lanes: int) -> Size:
    """How many of the columns from `first`, a multiple of the lanes, are in one vector."""
    if is_known(total) and (total < lanes or total % lanes == 0):
        return min(total, lanes)
    return hx.clip(total - first, 1, lanes)


def interleaved(rows: Sequence[hx.Vector]) -> list[hx.Vector]:
    """From a vector of each of a few rows, one of each of as many tiles."""
    return [*hx.interleave(rows[0], rows[1])] if len(rows) == 2 else hx.transpose(rows, SIDE)


def parted(tiles: Sequence[hx.Vector]) -> list[hx.Vector]:
    return [*hx.deinterleave(tiles[0], tiles[1])] if len(tiles) == 2 else hx.transpose(tiles, SIDE)


class ReadyTiles(NamedTuple):
    """In place of `Patches`, for an input that the last product left in tiles."""

    whole: hx.Tensor
    geometry: Geometry

    def fetch(self, block: Block, channels: Columns) -> None:
        pass

    def pack(self, block: Block, channels: Columns) -> None:
        pass

    def tiles(self, block: Block) -> hx.Tensor:
        return rearranged(
            self.whole.part(block.corner[1] // self.geometry.tile_rows, block.tall), [0, None, 1, 2, 3]
        )


class Patches:
    """One thread's work on `x`, which is [..., line, pixel, channel]. Outside it every input is `fill`."""

    def __init__(
        self,
        k: hx.Builder,
        x: hx.Tensor,
        origin: Sequence[Size],
        prologue: Stage,
        fill: Size,
        blocking: Blocking,
        buffers: Mapping[str, hx.Tensor],
    ) -> None:
        self._k, self._x, self._origin, self._prologue, self._fill = k, x, origin, prologue, fill
        self._blocking, self._geometry = blocking, blocking.problem.geometry
        self._input, self._staged, self._left = buffers.get("input"), buffers["staged"], buffers["left"]
        if self._input is not None and len(self._input.shape) == 2:
            # A few channels lie side by side, so that DMA can take whole lines.
            (lines, room), channels = self._input.shape, self._geometry.channels
            self._input = self._input.view(
                (lines, room // channels, channels), strides=(self._input.strides[0], channels, 1)
            )
        self._step = self._geometry.channels if self._geometry.joins_taps else self._geometry.dtype.lanes

    def _inside(self, block: Block, channels: Columns) -> tuple[hx.Tensor, list[Size]]:
        """The part of the image that the block reads, and the border above it and to its left."""
        image, corner, shape, border = self._x.at(*block.image), [], [], []
        axes = self._geometry.down, self._geometry.across
        for taps, origin, first, count, size in zip(
            axes, self._origin, *block[1:3], image.shape, strict=False
        ):
            start = first * taps.stride + origin
            low, high = (hx.clip(each, 0, size) for each in (start, start + taps.span(count)))
            corner.append(low)
            shape.append(hx.clip(high - low, 0, taps.span(count)))
            border.append(hx.clip(low - start, 0, taps.span(count)))
        return cut(image, [*corner, channels.first], [*shape, channels.number]), border

    def _source(self, inside: hx.Tensor) -> tuple[hx.Tensor, hx.Tensor]:
        """In the order of its memory, and where `pack` finds it."""
        far = channels_first(inside) if self._blocking.problem.is_planar else inside
        return far, far if self._input is None else cut(self._input, [0] * 3, far.shape)

    def fetch(self, block: Block, channels: Columns) -> None:
        far, near = self._source(self._inside(block, channels)[0])
        if near is not far:
            self._k.copy(near, far)

    def pack(self, block: Block, channels: Columns) -> None:
        k, lanes = self._k, self._geometry.dtype.lanes
        inside, border = self._inside(block, channels)
        _, source = self._source(inside)
        self._clear(block, inside)
        with watching(k) as watch:
            for group in maybe_range(k, ceil_div(channels.number, lanes)):
                first = channels.first + group * lanes
                if self._blocking.problem.is_planar:
                    self._stage_planes(source, border, watch)
                else:
                    count = group_at(first, self._x.shape[-1], lanes)
                    self._stage(source.part(group * lanes, count, 2), first, border, watch)
                (self._deal if self._blocking.is_dealt else self._copy_taps)(block, first // SIDE)

    def _converted(self, row: hx.Tensor, operands: Sequence[Operand], watch: Watch) -> hx.Vector:
        k, dtype = self._k, self._geometry.dtype
        if self._prologue.function:
            watch(row.window(0))
        values = sweeps.evaluate(k, self._prologue, row, operands, (dtype, dtype))
        return watch(sweeps.beyond(k, sweeps.narrowed(values, dtype), row.shape[0], self._fill))

    def _stage(self, source: hx.Tensor, first: Size, border: Sequence[Size], watch: Watch) -> None:
        """If taps are joined, each pixel's vector is stored over the end of the last."""
        staged = self._staged.unaligned if self._geometry.joins_taps else self._staged.vector
        operands = [
            each.part(first, source.shape[2]) if isinstance(each, hx.Tensor) else each
            for each in self._prologue.operands
        ]
        for line, place in sweeps.pixels(self._k, source):
            vector = self._converted(source.at(line, place), operands, watch)
            staged[border[0] + line, (border[1] + place) * self._step] = vector

    def _stage_planes(self, planes: hx.Tensor, border: Sequence[Size], watch: Watch) -> None:
        k, lanes, (_, lines, width) = self._k, self._geometry.dtype.lanes, planes.shape
        for place in k.range(0, width, lanes, peel=False):
            some = planes.part(place, hx.minimum(width - place, lanes), 2)
            for line in k.range(lines, peel=False):
                channels = [self._converted(some.at(each, line), (), watch) for each in range(self._step)]
                for number, vector in enumerate(hx.interleave_all(channels)):
                    self._staged.unaligned[
                        border[0] + line, (border[1] + place) * self._step + number * lanes
                    ] = vector

    def _clear(self, block: Block, inside: hx.Tensor) -> None:
        k, geometry, staged = self._k, self._geometry, self._staged.padded()
        lines, width = geometry.down.span(block.shape[0]), geometry.across.span(block.shape[1])
        with k.when(geometry.joins_taps or (inside.shape[0] < lines) | (inside.shape[1] < width)):
            end = staged.shape[1] if geometry.joins_taps else width * self._step
            for line in maybe_range(k, lines):
                for at in k.range(0, end, geometry.dtype.lanes, peel=False):
                    staged.vector[line, at] = k.splat(geometry.dtype, self._fill)

    def _store(self, rows: Sequence[hx.Vector], place: Size, tile: Size, vector: Size) -> None:
        for number, each in enumerate(interleaved(rows)[: self._geometry.segment_room]):
            self._left.vector[place, tile + number, vector, 0] = each

    def _deal(self, block: Block, tile: Size) -> None:
        k, across, together = self._k, self._geometry.across, self._geometry.together
        apart, line = block.tall * across.stride, self._staged.at(0)
        for vector in k.range(VECTORS, peel=False):
            for place in k.range(across.span(block.tall), peel=False):
                pixels = ((vector * together + each) * apart + place for each in range(together))
                self._store([line.vector[each * self._step] for each in pixels], place, tile, vector)

    def _copy_taps(self, block: Block, tile: Size) -> None:
        k, geometry, blocking = self._k, self._geometry, self._blocking
        down, across, together, lanes = (
            geometry.down,
            geometry.across,
            geometry.together,
            geometry.dtype.lanes,
        )
        most = blocking.lines, blocking.pitch // together
        counts = block.shape[0], most[1] if blocking.lines > 1 else ceil_div(block.shape[1], together)
        # The pieces of a line of taps: vectors of it if they are joined, or else each tap.
        pieces = ceil_div(geometry.segment_room, together) if geometry.joins_taps else across.number
        unrolled = pieces if pieces <= _MOST_UNROLLED_TAPS else 1
        load = self._staged.unaligned if geometry.joins_taps else self._staged.vector
        for dy in maybe_range(k, down.number):
            for outer in maybe_range(k, pieces // unrolled):
                for number in k.range(counts[0] * counts[1], peel=False):
                    line, group = unravel(number, most, most)
                    starts = [
                        (group * together + each) * (across.stride * self._step) for each in range(together)
                    ]
                    for piece in (outer + each for each in range(unrolled)):
                        segment, first = (
                            (dy, piece * together) if geometry.joins_taps else (dy * pieces + piece, tile)
                        )
                        skipped = piece * lanes * across.dilation
                        rows = [
                            load[line * down.stride + dy * down.dilation, each + skipped] for each in starts
                        ]
                        self._store(
                            rows, number // VECTORS * geometry.segments + segment, first, number % VECTORS
                        )

    def tiles(self, block: Block) -> hx.Tensor:
        """As [row of tiles, segment, tile]."""
        geometry, (place, tile, *within) = self._geometry, self._left.strides
        count = geometry.segment_tiles(self._x.shape[-1])
        apart = geometry.across[1:] if self._blocking.is_dealt else (geometry.segments, 1)
        shape, strides = [block.tall, geometry.segments, count], [apart[0] * place, apart[1] * place, tile]
        if is_known(count) and strides[1] == count * tile:
            shape[1:] = 1, geometry.segments * count
        return self._left.view((*shape, *self._left.shape[2:]), strides=(*strides, *within))
