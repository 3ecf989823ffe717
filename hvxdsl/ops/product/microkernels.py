"""For each type of weight, the loop that adds a piece of the product to a tile of sums in registers.

Each lane is one output column, so no sum crosses lanes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import hvxdsl as hx
from hvxdsl.ops.elements import WORDS
from hvxdsl.ops.views import Size, ceil_div, is_known, round_up

# As [row][vector].
Sums = Sequence[Sequence[hx.VectorVar]]
# Four-bit weights have a scale for each block of this many in a column, and so do the rows that meet them.
BLOCK = 32


class Piece(NamedTuple):
    """`count` elements from `first` of the left operand's `rows`, and the packed lines that meet them."""

    rows: Sequence[hx.Tensor]
    first: Size
    count: Size
    lines: hx.Tensor


class Microkernel(NamedTuple):
    sum_type: hx.DType
    depth: int  # The weights of a column that one packed line holds.
    rate: int  # About its multiply-adds a cycle.
    tile_rows: dict[int, int]  # For each width of tile, in vectors.
    multiply: Callable[[hx.Builder, Sums, Piece], None]
    is_interleaved: bool = False  # Each two sums hold the even and the odd columns of 64.


def _floats(k: hx.Builder, sums: Sums, piece: Piece) -> None:
    """A packet holds one multiply, one add and one more vector instruction.

    A splat would take the multiply's place, so the permute network broadcasts each element from a vector.
    """
    is_half, lanes = piece.lines.dtype is hx.f16, piece.lines.dtype.lanes
    for offset in k.range(0, piece.count, WORDS, peel=False):
        if is_half:
            halves = [row.window(piece.first + offset) for row in piece.rows]
            values = [hx.interleave(each, each).lo.bitcast(hx.f32) for each in halves]
        else:
            values = [row.vector[piece.first + offset] for row in piece.rows]
        is_whole = is_known(piece.count) and piece.count % WORDS == 0
        for lane in k.range(WORDS if is_whole else hx.clip(piece.count - offset, 1, WORDS), peel=False):
            weights = [piece.lines.vector[offset + lane, t] for t in range(0, piece.lines.shape[1], lanes)]
            for totals, value in zip(sums, values, strict=True):
                factor = k.splat(hx.f32, hx.lane(value, lane))
                if is_half:
                    products = [
                        half
                        for each in weights
                        for half in hx.widening_multiply(each, factor.bitcast(hx.f16))
                    ]
                else:
                    products = [each * factor for each in weights]
                for total, product in zip(totals, products, strict=True):
                    total += product


def _as_words(row: hx.Tensor, count: Size) -> hx.Tensor:
    return row.view((count,), hx.i32 if row.dtype is hx.i8 else hx.u32)


def _bytes(k: hx.Builder, sums: Sums, piece: Piece) -> None:
    rows = [_as_words(row, ceil_div(row.shape[0], 4)) for row in piece.rows]
    for line in k.range(ceil_div(piece.count, 4), peel=False):
        weights = [piece.lines.vector[line, t] for t in range(0, piece.lines.shape[1], hx.u8.lanes)]
        for totals, row in zip(sums, rows, strict=True):
            word = row[piece.first // 4 + line]
            for total, each in zip(totals, weights, strict=True):
                total += hx.dot4(each, word)


def _nibbles(k: hx.Builder, sums: Sums, piece: Piece) -> None:
    """A line is one block: four vectors of nibbles for each vector of sums, and then the columns' f16 scales.

    The rows are those that `quantise_blocks` gives.
    """
    width, words = len(sums[0]), round_up(piece.rows[0].shape[0], hx.i8.lanes) // 4
    rows = [_as_words(row, words + 2 * row.shape[0] // BLOCK) for row in piece.rows]
    for line in k.range(piece.count // BLOCK, peel=False):
        block, weights = piece.first // BLOCK + line, piece.lines.at(line)
        dots = [[k.splat(hx.i32, row[words + 2 * block + 1])] * width for row in rows]
        for quarter in range(4):
            for vector in range(width):
                halves = hx.unpack_nibbles(weights.vector[(quarter * width + vector) * hx.u8.lanes])
                for row, own in zip(rows, dots, strict=True):
                    for half, nibbles in enumerate(halves):
                        own[vector] += hx.dot4(nibbles, row[block * (BLOCK // 4) + 2 * quarter + half])
        scales = [
            weights.vector[(4 * width + pair) * hx.u8.lanes].bitcast(hx.f16) for pair in range(width // 2)
        ]
        for totals, row, own in zip(sums, rows, dots, strict=True):
            scale = k.splat(hx.i32, row[words + 2 * block]).bitcast(hx.f16)
            factors = [half for each in scales for half in hx.widening_multiply(each, scale)]
            for total, dot, factor in zip(totals, own, factors, strict=True):
                total += dot.astype(hx.f32) * factor


MICROKERNELS = {
    "f32": Microkernel(hx.f32, 1, 16, {4: 4, 2: 6, 1: 8}, _floats),
    "f16": Microkernel(hx.f32, 1, 16, {4: 4, 2: 6}, _floats, is_interleaved=True),
    "8-bit": Microkernel(hx.i32, 4, 128, {4: 4, 2: 8, 1: 8}, _bytes),
    "4-bit": Microkernel(hx.f32, BLOCK, 64, {4: 1, 2: 3}, _nibbles),
}
