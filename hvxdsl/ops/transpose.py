"""Transposing a matrix."""

from __future__ import annotations

from collections.abc import Callable

import hvxdsl as hx
from hvxdsl.ops.permutes import Index, ceil_div
from hvxdsl.ops.sharing import prefetch

Epilogue = Callable[[hx.Vector, Index, Index], hx.Vector]

# The square tiles that go through scratch together, so that the loops over them are long enough to pipeline.
STRIP_BYTES = 32 << 10


def transpose(k: hx.Builder, target: hx.Tensor, source: hx.Tensor, epilogue: Epilogue | None = None) -> None:
    """`target[j, i] = source[i, j]`, for matrices of any size whose rows have adjacent elements.

    `epilogue(vector, j, i)` gives what is stored at `target[j, i]`, and must not read the target.
    """
    if len(source.shape) != 2 or len(target.shape) != 2:
        raise hx.HvxError(f"transpose needs two matrices, but got {target!r} and {source!r}")
    sizes = zip(source.shape, target.shape[::-1], strict=True)
    if any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in sizes):
        raise hx.HvxError(f"{target!r}, cannot hold the transpose of {source!r}")
    (rows, columns), lanes = source.shape, source.dtype.lanes
    # A whole tile would need more registers than there are. So one pass transposes it in blocks of lanes, and
    # a second transposes each block.
    block = 4 if lanes == 32 else 8
    blocks, width = lanes // block, STRIP_BYTES // 128
    strip = k.scratch(source.dtype, (width, lanes), per_thread=True)
    strips = ceil_div(columns, width)
    for job in (k.range if k.in_parallel else k.parallel)(ceil_div(rows, lanes) * strips, peel=False):
        top, left = job // strips * lanes, job % strips * width
        count = hx.minimum(columns - left, width)
        prefetch(k, source, (job + 1) // strips * lanes, lanes, (job + 1) % strips * width, width)
        for step in k.range(ceil_div(count, lanes) * block, peel=False):
            first, phase = step // block * lanes, step % block
            places = [hx.minimum(top + phase + block * each, rows - 1) for each in range(blocks)]
            vectors = hx.transpose([source.window(row, left + first) for row in places], block)
            for each, vector in enumerate(vectors):
                strip.vector[first + phase + block * each, 0] = vector
        for first in k.range(0, count, block, peel=False):
            vectors = hx.transpose([strip.vector[first + each, 0] for each in range(block)])
            # Rows past the end land on the last one, which is therefore stored after them.
            for each in reversed(range(block)):
                row = hx.minimum(left + first + each, columns - 1)
                target.put(row, top, value=epilogue(vectors[each], row, top) if epilogue else vectors[each])
