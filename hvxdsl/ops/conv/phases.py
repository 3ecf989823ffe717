"""Splitting rows into their phases, the frames p, p + n, p + 2n..., and merging them again."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import hvxdsl as hx
from hvxdsl.ops.frames import (
    Sink,
    Source,
    as_f32,
    as_type,
    raw_windows,
    row_vector,
)
from hvxdsl.ops.lookahead import Region, tiles_ahead
from hvxdsl.ops.partition import Part
from hvxdsl.ops.permutes import LANES, Index

# More than this are moved an element at a time, since their vectors would not fit the registers or the stack.
PERMUTED_PHASES = 16

# Some frames in 32-bit lanes: one vector, or the two halves of a vector of 16-bit ones.
Frames = list[hx.Vector]


@hx.function
def split(k: hx.Builder, source: Source, target: hx.Tensor, phases: int, pitch: hx.Scalar) -> None:
    """Lay each row's phases end to end, `pitch` apart. The target needs a vector to spare."""
    lanes = target.dtype.lanes
    steps = (pitch + lanes - 1) // lanes

    def frames_of(band: Part, step: Index) -> Region:
        return Region(source.tensor, band, Part(steps - 1 - step, 1, 1).times(lanes * phases))

    for share in Part.whole(target.shape[0]).shared(k):
        for band, step in tiles_ahead(k, share, steps, frames_of):
            # A phase's last vector runs into the next phase, whose first is therefore written later.
            q = (steps - 1 - step) * lanes
            for i in band.each(k):

                def read(j: Index, i: Index = i, q: Index = q) -> Frames:
                    t = q * phases + j * lanes
                    values = as_f32(source.tensor.vector[i, row_vector(source.tensor, t, 0)])
                    return [source.extent.keep(k, t + LANES * half, each) for half, each in enumerate(values)]

                for p, values in _deinterleaved(k, phases, target.dtype, read):
                    target.unaligned[i, p * pitch + q] = as_type(values, target.dtype)


@hx.function
def merge(k: hx.Builder, rows: hx.Tensor, sink: Sink, phases: int, pitch: hx.Scalar, length: Index) -> None:
    """The inverse of `split`, for the sink's first `length` frames."""
    lanes = rows.dtype.lanes
    steps, width = (length + phases * lanes - 1) // (phases * lanes), (phases + 1) * lanes

    def frames_of(band: Part, step: Index) -> Region:
        """One request cannot reach every phase, so each has its turn, and fetches until its next."""
        return Region(rows, band, Part(step % phases * pitch + step * lanes, width, width))

    for share in Part.whole(rows.shape[0]).shared(k):
        for band, step in tiles_ahead(k, share, steps, frames_of):
            q = step * lanes
            for o in band.each(k):

                def read(p: Index, o: Index = o, q: Index = q) -> Frames:
                    return as_f32(raw_windows(rows, o, p * pitch + q, lanes)[0])

                write_interleaved(k, sink, o, q * phases, phases, read)


def write_interleaved(
    k: hx.Builder, sink: Sink, channel: Index, t: Index, phases: int, read: Callable[[Index], Frames]
) -> None:
    """Write the frames of every phase, which `read` gives, in turn from frame `t`."""
    lanes = sink.tensor.dtype.lanes
    if phases <= PERMUTED_PHASES:
        halves = zip(*map(read, range(phases)), strict=True)
        sink.write(k, channel, t, [vector for half in halves for vector in hx.interleave_all(half)])
    else:
        merged = _transposed(k, phases, sink.tensor.dtype, read, rows=phases)
        # Backwards, as `Sink.write` goes.
        for j in k.range(phases - 1, -1, -1):
            sink.write(k, channel, t + j * lanes, merged(j))


def _deinterleaved(
    k: hx.Builder, phases: int, dtype: hx.DType, read: Callable[[Index], Frames]
) -> Iterator[tuple[Index, Frames]]:
    if phases <= PERMUTED_PHASES:
        frames = [vector for j in range(phases) for vector in read(j)]
        halves = [hx.deinterleave_all(frames[j : j + phases]) for j in range(0, len(frames), phases)]
        yield from enumerate(map(list, zip(*halves, strict=True)))
    else:
        separated = _transposed(k, phases, dtype, read, rows=dtype.lanes)
        for p in k.range(phases):
            yield p, separated(p)


def _transposed(
    k: hx.Builder, count: int, dtype: hx.DType, read: Callable[[Index], Frames], rows: int
) -> Callable[[Index], Frames]:
    """Take `count` reads as a matrix of `rows` rows, and give the same way to read its transpose."""
    wide, lanes, size = hx.f32 if dtype == hx.f32 else hx.i32, dtype.lanes, count * dtype.lanes
    before, after = (k.scratch(wide, (size,), per_thread=True) for _ in range(2))
    for j in k.range(count):
        for half, vector in enumerate(read(j)):
            before.vector[j * lanes + half * LANES] = vector
    for row in k.range(rows):
        for column in k.range(size // rows):
            after[column * rows + row] = before[row * (size // rows) + column]
    return lambda j: [after.vector[j * lanes + half] for half in range(0, lanes, LANES)]
