"""The matrix product at the heart of every dense convolution here: weights times a block of frames."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import hvxdsl as hx
from hvxdsl.ops.partition import stretches
from hvxdsl.ops.permutes import LANES, Index, control_table, permute

GROUP = 8  # Output channels whose weights are packed together.
ROWS = 4  # Output channels in a register tile.
HALF = LANES // 2


@dataclass(frozen=True)
class Tile:
    """The sums that are in registers at once: some rows of a group, by some vectors of time."""

    rows: list[Index]
    frames: list[Index]


def tiles(k: hx.Builder, vectors: hx.Scalar, width: int) -> Iterator[Tile]:
    """Loops on the DSP that cover a group with tiles `width` vectors wide, and the rest with tall ones."""
    for vector, count in stretches(k, vectors, width):
        if count == 1:
            yield Tile(list(range(GROUP)), [vector * LANES])
        else:
            for row in k.range(0, GROUP, ROWS, peel=False):
                yield Tile([row + r for r in range(ROWS)], [(vector + j) * LANES for j in range(count)])


class Sums:
    """A tile of sums in registers.

    A packet holds one multiply, one add and one more vector instruction. `vsplat` would take the
    multiply's place, so each weight is broadcast by the permute network, which is otherwise idle.

    One broadcast for every multiply would be too many. So a tile that is one vector wide broadcasts two
    weights at once, each to half of the lanes, and meets them with the inputs' halves both ways round.
    """

    def __init__(self, k: hx.Builder, tile: Tile) -> None:
        self._k, self._tile, self._is_tall = k, tile, len(tile.frames) == 1
        rows = range(0, len(tile.rows), 2 if self._is_tall else 1)
        broadcasts = control_table(k, [[row] * HALF + [row + self._is_tall] * HALF for row in rows])
        self._controls = [broadcasts.vector[index, 0] for index in range(len(rows))]
        self._totals = [[k.var(hx.f32, 0.0) for _ in range(max(len(tile.frames), 2))] for _ in rows]

    def add(self, x: hx.Tensor, channels: Index, *taps: tuple[hx.Tensor, Index]) -> None:
        """Add each tap's packed weights times `x`, its number of lanes later, summed over the channels.

        The taps of one call must all start in the same vector.
        """
        k, tile = self._k, self._tile
        skipped, last = taps[0][1] // LANES * LANES, x.shape[1] - LANES
        # Lanes that are shifted in from past the row's end reach only outputs that the next block redoes.
        places = [hx.minimum(t + skipped, last) for t in (*tile.frames, tile.frames[-1] + LANES)]
        for i in k.range(channels):
            byte = 4 * (i * GROUP + tile.rows[0])
            loaded = [x.vector[i, t] for t in places]
            for weights, lanes in taps:
                stream = weights.view((4 * weights.shape[0],), hx.u8)
                next_weights = hx.rotate_lanes(stream.vector[byte & -128], byte).bitcast(hx.f32)
                inputs = [hx.shift_lanes(low, high, lanes % LANES) for low, high in pairwise(loaded)]
                if self._is_tall:
                    inputs.append(hx.rotate_lanes(inputs[0], HALF))
                for control, totals in zip(self._controls, self._totals, strict=True):
                    weight = permute(k, next_weights, control)
                    for total, value in zip(totals, inputs, strict=True):
                        total += weight * value

    def get(self) -> list[list[hx.Vector]]:
        """As [row][vector]. They are rounded alike in every shape of tile."""
        sums = [[hx.normalise(total.get()) for total in totals] for totals in self._totals]
        if not self._is_tall:
            return sums
        is_low = self._k.valid(0, HALF)
        halves = [(straight, hx.rotate_lanes(swapped, HALF)) for straight, swapped in sums]
        return [[hx.where(is_low, *order)] for both in halves for order in (both, both[::-1])]


def add_tap(
    partial: hx.Tensor,
    tile: Tile,
    sums: list[list[hx.Vector]],
    spacing: int,
    is_first: hx.Condition | None,
    tidy: Callable[[hx.Vector], hx.Vector] = lambda value: value,
) -> None:
    """partial[row, t] = sums + partial[row, t + spacing].

    Taking the taps last to first, this is Horner's rule in time. It shifts each sum once, however far, and
    leaves the inputs alone. `is_first` is None if there is only one tap.
    `tidy` is applied to what is added and to what is stored.
    """
    for row, values in zip(tile.rows, sums, strict=True):
        if is_first is not None:
            later = [partial.window(row, t + spacing) for t in tile.frames]
            values = [tidy(new) + hx.where(is_first, 0, old) for new, old in zip(values, later, strict=True)]
        for t, value in zip(tile.frames, values, strict=True):
            partial.vector[row, t] = tidy(value)
