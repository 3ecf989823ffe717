"""How a product's depth is cut into tiles. A matrix product is a convolution with one tap."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import hvxdsl as hx
from hvxdsl.ops.views import Size, ceil_div, round_up

KIND = "HMX"
SIDE, VECTORS = 32, 16  # A tile's columns, and an activation tile's vectors.
TILE_BYTES, FIRST_ARCH = 2048, 73
# What an operator takes at most, so that it fits a chip with 4 MiB.
DEFAULT_VTCM = 7 << 19
_MOST_PLANES = 4


class Taps(NamedTuple):
    """Along one axis, output `i` reads the inputs `i * stride + tap * dilation`."""

    number: int = 1
    stride: int = 1
    dilation: int = 1

    def span(self, outputs: Size) -> Size:
        """The inputs from the first that so many outputs read, to the last."""
        return (outputs - 1) * self.stride + ((self.number - 1) * self.dilation + 1)


@dataclass(frozen=True)
class Geometry:
    """The depth is in segments of whole tiles: one for each tap, or with few channels, each line of taps."""

    dtype: hx.DType  # Of the activations: f16 or u8.
    channels: int  # The most.
    down: Taps = Taps()  # noqa: RUF009 - it is immutable
    across: Taps = Taps()  # noqa: RUF009

    @property
    def together(self) -> int:
        """The rows that share a vector of a tile. So many tiles, side by side, hold a vector of each row."""
        return self.dtype.lanes // SIDE

    @property
    def tile_rows(self) -> int:
        return VECTORS * self.together

    @property
    def weight_type(self) -> hx.DType:
        return hx.f16 if self.dtype is hx.f16 else hx.i8

    @property
    def joins_taps(self) -> bool:
        return self.channels < SIDE and self.across.number > 1 and self.across.dilation == 1

    @property
    def takes_planes(self) -> bool:
        """Whether the input may have adjacent pixels, and not adjacent channels."""
        return self.joins_taps and 1 < self.channels <= _MOST_PLANES

    @property
    def segments(self) -> int:
        return self.down.number * (1 if self.joins_taps else self.across.number)

    def segment_tiles(self, channels: Size) -> Size:
        return ceil_div(channels * (self.across.number if self.joins_taps else 1), SIDE)

    @property
    def segment_room(self) -> int:
        """With the tiles that are packed beside a segment's last."""
        tiles: int = self.segment_tiles(self.channels)
        return tiles if tiles < self.together else int(round_up(tiles, self.together))

    @property
    def depth_tiles(self) -> int:
        return self.segments * int(self.segment_tiles(self.channels))
