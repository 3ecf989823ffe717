"""The mask contract in one place: masked input counts as zero, and masked output is +0.0."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import hvxdsl as hx
from hvxdsl.ops.permutes import LANES, Index, ceil_div

Store = Callable[[Index, Sequence[hx.Vector]], None]


@dataclass(frozen=True)
class Extent:
    """Which frames are valid: those before `length`, less any holes in `mask`."""

    length: hx.Scalar
    mask: hx.Mask | None = None

    @staticmethod
    def of(mask: hx.Mask) -> Extent:
        return Extent(mask.length(), mask)

    def valid(self, k: hx.Builder, t: Index) -> hx.Predicate:
        """The valid ones of 32 frames from any `t`."""
        return k.valid(t, self.length) if self.mask is None else self.mask.valid(t)

    def keep(self, k: hx.Builder, t: Index, value: hx.Vector) -> hx.Vector:
        """Zero the invalid lanes. A loop can hold many masks as vectors, but only four as predicates."""
        ones = hx.where(self.valid(k, t), k.splat(hx.i32, -1), 0)
        kept: hx.Vector = (value.bitcast(hx.i32) & ones).bitcast(value.dtype)
        return kept


def row_vector(tensor: hx.Tensor, t: Index, ahead: int) -> Index:
    """The first frame of the vector `ahead` of the one that holds frame `t`, kept inside the row."""
    lanes = tensor.dtype.lanes
    first: Index = hx.clip(t // lanes + ahead, 0, (tensor.shape[-1] - 1) // lanes) * lanes
    return first


def raw_windows(
    tensor: hx.Tensor, channel: Index, t: Index, frames: int, unused: Index = 0
) -> list[hx.Vector]:
    """The vectors that hold `frames` frames from any `t`.

    The last `unused` of those may hold anything, as may the lanes past them or past the row.
    """
    places = [row_vector(tensor, t, j) for j in range(ceil_div(frames, tensor.dtype.lanes))]
    # Ending at the last frame that is wanted often spares a cache line.
    places.append(row_vector(tensor, t + frames - unused - 1, 0))
    loaded = [tensor.padded().vector[channel, at] for at in places]
    return [hx.shift_lanes(low, high, t % tensor.dtype.lanes) for low, high in pairwise(loaded)]


def loose_windows(tensor: hx.Tensor, row: Index, t: Index, count: int) -> list[hx.Vector]:
    """The same from a tensor with margins of two vectors, which one pointer can serve."""
    loaded = [tensor.vector[row, (t // LANES + j) * LANES] for j in range(count + 1)]
    return [hx.shift_lanes(low, high, t % LANES) for low, high in pairwise(loaded)]


def as_f32(vector: hx.Vector) -> list[hx.Vector]:
    return [vector] if vector.dtype == hx.f32 else list(hx.unpack(vector))


def as_type(values: Sequence[hx.Vector], dtype: hx.DType) -> hx.Vector:
    """One vector of 32-bit lanes as it is, or two narrowed with saturation."""
    return values[0] if dtype.lanes == LANES else hx.pack(values[0], values[1], dtype)


@dataclass(frozen=True)
class Source:
    """A [channels, frames] tensor that reads as zero outside its valid frames.

    It may be a copy of one tile, which starts at `origin`, a channel and a frame.
    """

    tensor: hx.Tensor
    extent: Extent
    origin: tuple[Index, Index] = (0, 0)

    def raw(self, channel: Index, t: Index, frames: int, unused: Index = 0) -> list[hx.Vector]:
        return raw_windows(self.tensor, channel - self.origin[0], t - self.origin[1], frames, unused)

    def read(self, k: hx.Builder, channel: Index, t: Index, count: int, unused: int = 0) -> list[hx.Vector]:
        """`count` f32 vectors from any frame `t`. The last `unused` lanes may hold anything."""
        raw = self.raw(channel, t, count * LANES, unused)
        values = [half for vector in raw for half in as_f32(vector)]
        return [self.extent.keep(k, t + j * LANES, values[j]) for j in range(count)]


@dataclass(frozen=True)
class Sink:
    """A [channels, frames] tensor whose writes add an optional residual, and zero the invalid frames.

    Without an extent it is scratch, whose readers do the masking.
    """

    tensor: hx.Tensor
    extent: Extent | None = None
    residual: hx.Tensor | None = None

    def write(self, k: hx.Builder, channel: Index, t: Index, values: Sequence[hx.Vector]) -> None:
        """Store vectors of 32-bit lanes from frame `t`, which starts one of the row's vectors."""
        parts = self.tensor.dtype.lanes // LANES
        places = [row_vector(self.tensor, t, j) for j in range(len(values) // parts)]
        finished = [
            self._finished(k, channel, at, values[j * parts :][:parts]) for j, at in enumerate(places)
        ]
        # Vectors past the row's end land on its last one, so going backwards leaves the right one there.
        for at, value in reversed(list(zip(places, finished, strict=True))):
            self.tensor.padded().vector[channel, at] = value

    def covering(self, k: hx.Builder, start: Index, frames: hx.Scalar) -> Iterator[tuple[hx.Scalar, Store]]:
        """A loop on the DSP over the tensor's vectors that hold `frames` frames from any `start`.

        It gives each one's first frame less `start`, and a store that leaves all other frames alone.
        """
        dtype = self.tensor.dtype
        for vector in k.range(start // dtype.lanes, (start + frames - 1) // dtype.lanes + 1, peel=False):

            def store(
                channel: Index, values: Sequence[hx.Vector], t: hx.Scalar = vector * dtype.lanes
            ) -> None:
                value = self._finished(k, channel, t, values)
                self.tensor.padded().put(channel, t, value=value, where=k.valid(t - start, frames, dtype))

            yield vector * dtype.lanes - start, store

    def _finished(self, k: hx.Builder, channel: Index, t: Index, values: Sequence[hx.Vector]) -> hx.Vector:
        """The tensor's vector at `t`, from one f32 vector or two halves."""
        if self.residual is not None:
            values = [values[0] + self.residual.padded().vector[channel, t]]
        if self.extent is not None:
            values = [self.extent.keep(k, t + j * LANES, value) for j, value in enumerate(values)]
        return as_type(values, self.tensor.dtype)


def clear_tail(k: hx.Builder, y: hx.Tensor, length: Index) -> None:
    """Zero each row from the vector that holds frame `length`. Call it before the rest is written."""
    lanes = y.dtype.lanes
    for vector in k.range(length // lanes, ceil_div(y.shape[1], lanes)):
        for channel in k.range(y.shape[0]):
            y.padded().vector[channel, vector * lanes] = k.splat(y.dtype, 0)
