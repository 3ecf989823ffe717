"""The epilogue: from a block's tiles of sums to its part of the target."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import hvxdsl as hx
from hvxdsl.ops import elements
from hvxdsl.ops.hmx import sweeps
from hvxdsl.ops.hmx.blocking import Blocking
from hvxdsl.ops.hmx.geometry import SIDE, VECTORS
from hvxdsl.ops.hmx.moments import gathering
from hvxdsl.ops.hmx.overflow import watching
from hvxdsl.ops.hmx.patches import Block, Columns, cut, group_at, parted
from hvxdsl.ops.hmx.sweeps import Stage
from hvxdsl.ops.sharing import maybe_range
from hvxdsl.ops.views import Size, ceil_div, is_known


def is_far(tensor: object) -> bool:
    """Whether DMA should carry it. What is broadcast is small, and goes through the cache."""
    if not isinstance(tensor, hx.Tensor) or tensor.memory == "vtcm":
        return False
    axes = [*zip(tensor.strides[-3:], tensor.max_shape[-3:], strict=True)]
    return not any(is_known(step, 0) and size > 1 for step, size in axes) and is_known(axes[-1][0], 1)


def _rows_in(vector: hx.Vector) -> list[hx.Vector]:
    """Those in a vector of a tile, in 32 bits."""
    if vector.dtype is hx.f16:
        return [*hx.widen(vector)]
    return [each for half in hx.unpack(vector) for each in hx.unpack(half.bitcast(hx.i16))]


def _vector_of(rows: Sequence[hx.Vector], dtype: hx.DType) -> hx.Vector:
    if dtype is hx.f16:
        return hx.narrow(hx.Pair(rows[0], rows[1]), dtype, saturate=False)
    return hx.pack(hx.pack(rows[0], rows[1], hx.i16), hx.pack(rows[2], rows[3], hx.i16), dtype)


class Results:
    """One thread's work. `outputs` are the target and the operands, and `tiles` those of any that lie so."""

    def __init__(
        self,
        k: hx.Builder,
        outputs: Sequence[Any],
        tiles: Mapping[int, hx.Tensor],
        epilogue: Stage,
        moments: hx.Tensor | None,
        blocking: Blocking,
        buffers: Mapping[str, hx.Tensor],
    ) -> None:
        self._k, self._outputs, self._tiles, self._epilogue = k, outputs, tiles, epilogue
        self._moments, self._blocking, self._geometry = moments, blocking, blocking.problem.geometry
        self._lines, results = buffers["lines"], buffers["results"]
        self._sums = results.view((results.shape[0], results.shape[1] * VECTORS, results.shape[3]))
        spare = (each for name, each in buffers.items() if name.startswith("output"))
        self._near = [next(spare, None) if is_far(each) else None for each in outputs]

    def tiles(self, block: Block, columns: Columns) -> hx.Tensor:
        """For the unit to write. Each column of them is one run of vectors."""
        across, vector, lane = self._sums.strides
        shape = block.tall, ceil_div(columns.number, SIDE), VECTORS, self._sums.shape[2]
        return self._sums.view(shape, strides=(VECTORS * vector, across, vector, lane))

    def _places(self, block: Block, columns: Columns) -> list[tuple[Any, Any]]:
        """For each output: the block's part of it, and where the epilogue finds that."""
        places, shape = [], (*block.shape, columns.number)
        for far, near in zip(self._outputs, self._near, strict=True):
            if isinstance(far, hx.Tensor):
                far = cut(far.at(*block.image), (*block.corner, columns.first), shape)
            places.append((far, far if near is None else cut(near, [0] * 3, shape)))
        return places

    def fetch(self, block: Block, columns: Columns) -> None:
        for far, near in self._places(block, columns)[1:]:
            if near is not far:
                self._k.copy(near, far)

    def finish(self, block: Block, columns: Columns) -> int:
        """Gives the number of copies that it starts."""
        places = self._places(block, columns)
        sweep = self._in_tiles if 0 in self._tiles else self._in_rows
        sweep(block, columns, [near for _, near in places])
        far, near = places[0]
        if near is not far:
            self._k.copy(far, near)
        return int(near is not far)

    def _place_in_tiles(self, block: Block, columns: Columns, tile: Size, vector: Size) -> tuple[Size, ...]:
        """In a whole tensor that lies in tiles, of one of the block's."""
        y, row = self._outputs[0], 0
        for index, size in zip((*block.image, *block.corner), y.shape, strict=False):
            row = row * size + index
        vector += row // self._geometry.together
        column = hx.minimum(columns.first // SIDE + tile, y.shape[-1] // SIDE - 1)
        return vector // VECTORS, column, vector % VECTORS, 0

    def _in_tiles(self, block: Block, columns: Columns, outputs: Sequence[Any]) -> None:
        """The operands that are not in tiles too are the same in every row."""
        k, function, together = self._k, self._epilogue.function, self._geometry.together
        with watching(k) as watch:
            for tile in maybe_range(k, columns.number // SIDE):
                rows = (each.at(0, 0) if isinstance(each, hx.Tensor) else each for each in outputs)
                operands = {
                    at: elements.load(k, row, tile * SIDE, SIDE, SIDE) * together
                    for at, row in enumerate(rows)
                    if at not in self._tiles
                }
                for number in k.range(block.shape[0] * (block.shape[1] // together), peel=False):
                    place = self._place_in_tiles(block, columns, tile, number)
                    vector = watch(self._sums.vector[tile, number, 0])
                    if function is not None and self._epilogue.is_narrow:
                        vector = function(
                            vector, *(self._tiles[at].vector[place] for at in range(1, len(outputs)))
                        )
                    elif function is not None:
                        others = (
                            operands.get(at) or _rows_in(self._tiles[at].vector[place])
                            for at in range(1, len(outputs))
                        )
                        values = [function(*each) for each in zip(_rows_in(vector), *others, strict=True)]
                        vector = watch(_vector_of(values, vector.dtype))
                    self._tiles[0].vector[place] = vector

    def _in_rows(self, block: Block, columns: Columns, outputs: Sequence[Any]) -> None:
        k, dtype, together = self._k, self._geometry.dtype, self._geometry.together
        with watching(k) as watch:
            for group in maybe_range(k, ceil_div(columns.number, dtype.lanes)):
                first, tile = columns.first + group * dtype.lanes, group * together
                count = group_at(first, self._outputs[0].shape[-1], dtype.lanes)
                sums = self._unpacked(
                    0, block, count, lambda at, vector, tile=tile: self._sums.vector[tile + at, vector, 0]
                )
                parts = [
                    each.part(group * dtype.lanes, count, 2) if isinstance(each, hx.Tensor) else each
                    for each in outputs
                ]
                for line, (position, tiles) in enumerate(self._tiles.items(), 1):

                    def load(
                        at: Size, vector: Size, tile: Size = tile, tiles: hx.Tensor = tiles
                    ) -> hx.Vector:
                        return tiles.vector[self._place_in_tiles(block, columns, tile + at, vector)]

                    parts[position] = self._unpacked(line, block, count, load)
                with gathering(k, self._moments, first) as gather:
                    for pixel in sweeps.pixels(k, sums):
                        target, *operands = (
                            each.at(*pixel) if isinstance(each, hx.Tensor) else each for each in parts
                        )
                        watch(sums.window(*pixel, 0))
                        values = sweeps.evaluate(
                            k, self._epilogue, sums.at(*pixel), operands, (dtype, target.dtype)
                        )
                        sweeps.store(k, target, values, dtype.lanes, lambda vector: gather(watch(vector)))

    def _unpacked(self, line: int, block: Block, count: Size, load: Callable[..., hx.Vector]) -> hx.Tensor:
        """A few columns of tiles, from which `load(column, vector)` reads, as [line, pixel, column]."""
        k, together, rows = self._k, self._geometry.together, self._lines.at(line)

        def move(vector: Size, row: Size, apart: Size) -> None:
            for number, each in enumerate(parted([load(at, vector) for at in range(together)])):
                rows.vector[row + number * apart, 0] = each

        if self._blocking.is_dealt:
            for vector in k.range(VECTORS, peel=False):
                for tile in k.range(block.tall, peel=False):
                    move(tile * VECTORS + vector, vector * together * block.tall + tile, block.tall)
        else:
            for vector in k.range(block.tall * VECTORS, peel=False):
                move(vector, vector * together, 1)
        return rows.view((*block.shape, count), strides=(self._blocking.pitch * rows.shape[1], *rows.strides))
