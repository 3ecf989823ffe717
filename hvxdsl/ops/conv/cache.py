"""What L2 holds. Rows at a pitch such as 160, 241 or 256 lines crowd into a few of its sets."""

from __future__ import annotations

import numpy as np

import hvxdsl as hx
from hvxdsl.ops.lookahead import LINE
from hvxdsl.ops.permutes import ceil_div

SETS, WAYS = 1024, 8
# The sets fill unevenly, so beyond half of the cache the fullest ones lose lines that are still wanted.
USABLE_BYTES = SETS * WAYS * LINE // 2
_BLOCK_ROWS, _BLOCK_LINES = 128, 17


def ways_filled(rows: int, pitch_bytes: int, lines: int) -> int:
    """How many ways of one set a rectangle takes, at worst."""
    touched = np.unique(np.arange(rows)[:, None] * pitch_bytes // LINE + np.arange(lines))
    return int(np.bincount(touched % SETS).max())


def spread_scratch(k: hx.Builder, dtype: hx.DType, rows: int, frames: int) -> hx.Tensor:
    """Scratch in whole vectors, with its rows padded so that a block of them spreads over the sets."""
    lines = ceil_div(frames, dtype.lanes)
    pitch = dtype.lanes * min(
        range(lines, lines + 1 + min(lines // 16, 8)),
        key=lambda pitch: ways_filled(min(rows, _BLOCK_ROWS), pitch * LINE, min(lines, _BLOCK_LINES)),
    )
    return k.scratch(dtype, (rows, pitch)).view((rows, lines * dtype.lanes), strides=(pitch, 1))
