"""Choosing a product's blocks so that their buffers fit in VTCM."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import hvxdsl as hx
from hvxdsl.ops.hmx.geometry import SIDE, TILE_BYTES, VECTORS, Geometry
from hvxdsl.ops.views import ceil_div, round_up

_VECTOR_BYTES = 128
# In pairs of tiles. A turn at the unit must be long beside its lock, and short beside the whole product.
_TURN, _FEWEST_TALL, _MOST_TALL = 2048, 6, 32
# In tiles: the weights that a thread streams at a time.
_STREAMED = 128
# With fewer rows, loading the weights would take longer than using them.
_MANY_ROWS = 512


class Buffer(NamedTuple):
    """Its first axis is the thread's, or has size 1 if they share it."""

    dtype: hx.DType
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        row = round_up(self.shape[-1] * self.dtype.size, _VECTOR_BYTES)
        return int(round_up(math.prod(self.shape[:-1]) * row, TILE_BYTES))


@dataclass(frozen=True)
class Problem:
    """Every size is a bound."""

    geometry: Geometry
    lines: int
    width: int
    columns: int
    # The types of what DMA would carry: the input, and then the target and the epilogue's operands.
    far_input: hx.DType | None = None
    far_outputs: Sequence[hx.DType] = ()
    is_planar: bool = False
    packs: bool = True
    tiled_outputs: frozenset[int] = frozenset()


@dataclass(frozen=True)
class Blocking:
    """A block is a rectangle of outputs, whose pixels are the rows of the left operand.

    If `shares_rows`, all the weights stay in VTCM and each thread takes whole blocks. Otherwise the threads
    pack one block together, and each streams its own columns of the weights past it.
    """

    problem: Problem
    threads: int
    shares_rows: bool
    lines: int
    width: int
    wide: int  # The columns of tiles that are multiplied in one turn.

    @property
    def pitch(self) -> int:
        """The rows from one line of a block to the next."""
        return int(round_up(self.width, self.problem.geometry.together))

    @property
    def tall(self) -> int:
        return int(ceil_div(self.lines * self.pitch, self.problem.geometry.tile_rows))

    @property
    def is_dealt(self) -> bool:
        """Whether row `r` of tile `i` is pixel `r * tall + i`. Each tap is then a later tile, not a copy."""
        geometry = self.problem.geometry
        is_line = self.lines == geometry.down.number == 1 and not (
            geometry.joins_taps or self.problem.tiled_outputs
        )
        return is_line and geometry.across.span(self.tall) < self.tall * geometry.across.number

    @property
    def channel_share(self) -> int:
        """The most channels that one thread packs."""
        geometry = self.problem.geometry
        lanes, sharers = geometry.dtype.lanes, 1 if self.shares_rows else self.threads
        return min(int(round_up(ceil_div(geometry.channels, sharers), lanes)), geometry.channels)

    @property
    def buffers(self) -> dict[str, Buffer]:
        problem, geometry, threads = self.problem, self.problem.geometry, self.threads
        dtype, lanes, rows = geometry.dtype, geometry.dtype.lanes, self.tall * geometry.tile_rows
        lines = geometry.down.span(self.lines)
        width = geometry.across.span(rows if self.is_dealt else self.pitch)
        left = geometry.across.span(self.tall) if self.is_dealt else self.tall * geometry.segments
        left_owners, right_owners = (threads, 1) if self.shares_rows else (1, threads)
        columns, weight = min(self.wide * SIDE, problem.columns), geometry.weight_type
        buffers = {
            "staged": Buffer(
                dtype,
                (
                    threads,
                    lines,
                    ((width + lanes) * geometry.channels + lanes) if geometry.joins_taps else width * lanes,
                ),
            ),
            "left": Buffer(dtype, (left_owners, left, geometry.segment_room, VECTORS, lanes)),
            "right": Buffer(
                weight,
                (right_owners, self.wide, geometry.depth_tiles, SIDE**2 // weight.lanes, weight.lanes),
            ),
            "tables": Buffer(hx.u32, (threads, self.wide if dtype is hx.u8 else 1, 2 * SIDE)),
            "results": Buffer(dtype, (threads, self.wide, self.tall, VECTORS, lanes)),
            "lines": Buffer(dtype, (threads, 1 + len(problem.tiled_outputs - {0}), rows, lanes)),
        }
        if not problem.packs:
            del buffers["staged"], buffers["left"]
        if problem.far_input:
            shape: tuple[int, ...] = (lines, width, self.channel_share)
            if geometry.joins_taps:
                shape = (
                    (geometry.channels, lines, width)
                    if problem.is_planar
                    else (lines, width * geometry.channels + lanes)
                )
            buffers["input"] = Buffer(problem.far_input, (threads, *shape))
        for number, each in enumerate(problem.far_outputs):
            buffers[f"output {number}"] = Buffer(each, (threads, self.lines, self.width, columns))
        return buffers

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self.buffers.values())


def _even(count: int, most: int, multiple: int = 1) -> int:
    """The step of at most `most` that cuts a count most evenly, if it can into a multiple of parts."""
    return int(ceil_div(count, round_up(ceil_div(count, most), multiple)))


def _rectangles(problem: Problem, tallest: int, sharers: int) -> Iterator[tuple[int, int]]:
    """Lines and widths, from the largest block down."""
    rows = problem.geometry.tile_rows
    pitch, tiles = round_up(problem.width, problem.geometry.together), ceil_div(problem.width, rows)
    for tall in range(tallest, 0, -1):
        if problem.lines > 1 and pitch <= tall * rows:
            yield _even(problem.lines, tall * rows // pitch, sharers), problem.width
        else:
            yield 1, min(_even(tiles, tall, sharers) * rows, problem.width)


def _candidates(problem: Problem, threads: int) -> Iterator[Blocking]:
    geometry, rows = problem.geometry, problem.lines * problem.width
    depth, together = geometry.depth_tiles, geometry.together
    groups = ceil_div(problem.columns, geometry.dtype.lanes)
    if rows >= _MANY_ROWS or (groups < threads and rows >= threads * geometry.tile_rows):
        tallest = min(max(_TURN // (depth * groups * together), _FEWEST_TALL), _MOST_TALL)
        for rectangle in _rectangles(problem, tallest, threads):
            yield Blocking(problem, threads, True, *rectangle, groups * together)
    streamed = max(_STREAMED // (depth * geometry.weight_type.size), 1)
    widest = _even(ceil_div(groups, threads), streamed)
    for rectangle in _rectangles(problem, _MOST_TALL, 1):
        for wide in dict.fromkeys((widest, 1)):
            yield Blocking(problem, threads, False, *rectangle, wide * together)


def choose_blocking(problem: Problem, threads: int, vtcm: int) -> Blocking | None:
    """With too little room it gives up threads, and at last DMA for all but the weights."""
    for each in (problem, replace(problem, far_input=None, far_outputs=())):
        for count in range(threads, 0, -1):
            if found := next((one for one in _candidates(each, count) if one.nbytes <= vtcm), None):
                return found
    return None


def fits(geometry: Geometry, vtcm: int) -> bool:
    """Whether there is a blocking for any number of rows and columns."""
    problem = Problem(geometry, 1, geometry.tile_rows, geometry.dtype.lanes)
    return Blocking(problem, 1, False, 1, problem.width, geometry.together).nbytes <= vtcm
