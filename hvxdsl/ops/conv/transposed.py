"""Transposed convolution by polyphase decomposition, which never multiplies an inserted zero.

Output frame q * stride + p, counted before the padding is cut off, sees only taps p, p + stride... and
inputs q, q - 1... So each of the `stride` phases is a short ordinary convolution of the input.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import hvxdsl as hx
from hvxdsl.ops.conv.filters import Filter, as_matrix
from hvxdsl.ops.conv.methods import Convolver
from hvxdsl.ops.conv.microkernel import GROUP
from hvxdsl.ops.conv.phases import PERMUTED_PHASES, write_interleaved
from hvxdsl.ops.frames import Extent, Sink, Source
from hvxdsl.ops.lookahead import Region, step_of, tiles_ahead
from hvxdsl.ops.partition import Part
from hvxdsl.ops.permutes import LANES, Index, ceil_div, interleave_by_permutes

_UNROLLED_TAPS, _TWO_VECTOR_TAPS = 32, 4


@dataclass(frozen=True)
class _Phases(Filter):
    """Each output row is one phase of an output channel."""

    input_axis = 0

    @property
    def stride(self) -> int:
        return self.out_channels // self.w.max_shape[1]

    def weight(self, o: Index, i: Index, tap: Index) -> hx.Scalar:
        stride, taps = self.stride, self.w.shape[2]
        channel, own_tap = o // stride, o % stride + (self.taps - 1 - tap) * stride
        if taps % stride == 0:
            return self.w[i, channel, own_tap]
        value: hx.Scalar = hx.where(own_tap < taps, self.w[i, channel, hx.minimum(own_tap, taps - 1)], 0.0)
        return value

    def region(self, group: Index, channels: Part) -> Region:
        first, last = (row // self.stride for row in (group * GROUP, group * GROUP + GROUP - 1))
        outputs = Part(first, last + 1 - first, ceil_div(GROUP - 1, self.stride) + 1)
        return Region(as_matrix(self.w), channels, outputs.times(self.w.shape[2]))

    def biased(self, o: Index, values: list[hx.Vector]) -> list[hx.Vector]:
        return [value + self.b[o // self.stride] for value in values]


class _Taps(Filter):
    """Each output row is one tap's product for an output channel, without the bias."""

    input_axis = 0

    def weight(self, o: Index, i: Index, tap: Index) -> hx.Scalar:
        return as_matrix(self.w)[i, o]

    def region(self, group: Index, channels: Part) -> Region:
        return Region(as_matrix(self.w), channels, Part(group, 1, 1).times(GROUP))

    def biased(self, o: Index, values: list[hx.Vector]) -> list[hx.Vector]:
        return values


class _TapsInWholeGroups(_Taps):
    packing_packets = 1 / 8

    def pack(self, k: hx.Builder, group: Index, channels: Part, packed: hx.Tensor) -> None:
        """An input channel's weights for a group are a quarter of one vector, so four channels fill one."""
        matrix = self.w.view((self.in_channels * self.out_channels,))
        each, (whole, skew) = LANES // GROUP, divmod(self.out_channels, LANES)
        for vector in k.range((channels.count + each - 1) // each, peel=False):
            together = k.splat(hx.f32, 0.0)
            for quarter in reversed(range(each)):
                i = channels.first + vector * each + quarter
                if self.in_channels % each:
                    i = hx.minimum(i, self.in_channels - 1)
                # Rows of whole vectors have no skew, and then the loop never changes this.
                column = i * skew + group * GROUP
                weights = matrix.vector[(i * whole + column // LANES) * LANES]
                weights = hx.rotate_lanes(weights, column - quarter * GROUP)
                together = hx.where(k.valid(0, (quarter + 1) * GROUP), weights, together)
            packed.vector[0, vector * LANES] = together


@dataclass(frozen=True)
class Dense:
    """One convolution into scratch, and then a pass that interleaves its rows as the phases of the output."""

    convolve: Convolver
    source: Source
    w: hx.Tensor
    b: hx.Tensor
    sink: Sink
    length: hx.Scalar
    stride: int
    padding: int

    def record(self) -> None:
        (in_channels, frames), taps = self.source.tensor.shape, self.w.shape[2]
        of_phases, of_taps, least_packets = self._of_phases(), self._of_taps(), self.convolve.least_packets
        columns = ceil_div(self.sink.tensor.shape[1] + self.padding, self.stride)
        # A row for each tap takes more scratch, which must stay small beside the weights.
        is_short = frames <= in_channels // 2 and self.stride <= PERMUTED_PHASES and taps <= _UNROLLED_TAPS
        may_be_direct = self.convolve.method in ("auto", "direct")
        if is_short and may_be_direct and least_packets(of_taps, frames) < least_packets(of_phases, columns):
            self._by_taps(of_taps)
        else:
            self._by_phases(of_phases, columns)

    def _of_phases(self) -> Filter:
        in_channels, out_channels, taps = self.w.shape
        phase_taps = ceil_div(taps, self.stride)
        return _Phases(self.w, self.b, out_channels * self.stride, in_channels, phase_taps, phase_taps - 1)

    def _by_phases(self, conv: Filter, columns: int) -> None:
        """Each row is one phase of an output channel, before the padding is cut off."""
        stride, padding = self.stride, self.padding
        rows = self._convolved(conv, columns, (self.length + padding + stride - 1) // stride)

        def phase(o: Index, p: Index, q: Index) -> hx.Vector:
            return rows.padded().window(o * stride + (p + padding) % stride, q + (p + padding) // stride)

        self._interleave(rows, phase)

    def _of_taps(self) -> Filter:
        in_channels, rows = self.w.shape[0], math.prod(self.w.shape[1:])
        return (_Taps if rows % GROUP else _TapsInWholeGroups)(self.w, self.b, rows, in_channels, 1, 0)

    def _by_taps(self, conv: Filter) -> None:
        """Each row is one tap's product, and a phase adds up its own.

        These rows are no longer than the input, where a phase's extra frame can cost it a whole vector.
        """
        k, taps, n = self.convolve.k, self.w.shape[2], self.source.extent.length
        products = Source(self._convolved(conv, self.source.tensor.shape[1], n), Extent(n))

        def phase(o: Index, p: Index, q: Index) -> hx.Vector:
            assert isinstance(p, int)
            total, uncut = k.splat(hx.f32, self.b[o]), p + self.padding
            for tap in range(uncut % self.stride, taps, self.stride):
                total = total + products.read(k, o * taps + tap, q + (uncut - tap) // self.stride, 1)[0]
            return total

        self._interleave(products.tensor, phase)

    def _convolved(self, conv: Filter, capacity: int, length: hx.Scalar) -> hx.Tensor:
        rows = self.convolve.k.scratch(hx.f32, (conv.out_channels, capacity))
        self.convolve(conv, self.source, Sink(rows), length)
        return rows

    def _interleave(self, rows: hx.Tensor, phase: Callable[[Index, Index, Index], hx.Vector]) -> None:
        """`phase(o, p, q)` is output channel o's frames p + stride * q, p + stride * (q + 1)..."""
        k, stride, out_channels = self.convolve.k, self.stride, self.w.shape[1]
        rows_each = rows.shape[0] // out_channels
        steps = (self.length + stride * LANES - 1) // (stride * LANES)
        for share in Part.whole(out_channels).shared(k):
            for band, step in tiles_ahead(
                k, share, steps, lambda band, step: step_of(rows, band.times(rows_each), step, LANES, LANES)
            ):
                q = step * LANES
                for o in band.each(k):

                    def read(p: Index, o: Index = o, q: Index = q) -> list[hx.Vector]:
                        return [phase(o, p, q)]

                    write_interleaved(k, self.sink, o, q * stride, stride, read)


def grouped(
    k: hx.Builder,
    source: Source,
    w: hx.Tensor,
    b: hx.Tensor,
    sink: Sink,
    length: hx.Scalar,
    stride: int,
    padding: int,
) -> None:
    """Each output channel has few inputs (one, if depthwise), so its phases stay in registers."""
    in_channels, group_outputs, taps = w.shape
    out_channels = sink.tensor.shape[0]
    group_inputs = in_channels * group_outputs // out_channels
    # Two vectors of time share each broadcast of a weight, if there are registers for both.
    widest = 2 if max(stride, taps) <= _TWO_VECTOR_TAPS else 1
    vectors = (length + stride * LANES - 1) // (stride * LANES)
    most = ceil_div(sink.tensor.shape[1], stride * LANES)
    # The first vector, the number of steps, and the vectors in each.
    passes: list[tuple[Index, Index, int]] = [(0, 1, most)]
    if most > widest:
        passes = [(0, vectors // widest, widest), *[(vectors // 2 * 2, vectors % 2, 1)] * (widest - 1)]

    def inputs_of(start: Index, width: int, band: Part, step: Index) -> Region:
        first, last = (o // group_outputs for o in (band.first, band.stop - 1))
        rows = Part(first, last + 1 - first, band.most).times(group_inputs)
        return step_of(source.tensor, rows, step, width * LANES, LANES * (most > widest), start * LANES)

    def tiles(share: Part) -> Iterator[tuple[Part, Index, int]]:
        for start, steps, width in passes:
            inputs = functools.partial(inputs_of, start, width)
            for band, step in tiles_ahead(k, share, steps, inputs, Region.of_all(w), Region.of_all(b)):
                yield band, (start + step * width) * LANES, width

    for share in Part.whole(out_channels).shared(k):
        for band, q, width in tiles(share):
            for o in band.each(k):
                sums = [[k.var(hx.f32, b[o]) for _ in range(stride)] for _ in range(width)]
                for member in k.range(group_inputs) if group_inputs > 1 else [0]:
                    i = o // group_outputs * group_inputs + member
                    for tap in range(taps):
                        behind, p = divmod(tap - padding, stride)
                        for j, phases in enumerate(sums):
                            x = _window(k, source, i, q, j * LANES - behind)
                            phases[p] += x * w[i, o % group_outputs, tap]
                outputs = []
                for j, phases in enumerate(sums):
                    values = [phase.get() for phase in phases]
                    # Doing it one way for each vector balances the pipes.
                    outputs += (
                        interleave_by_permutes(k, *values) if j and stride == 2 else hx.interleave_all(values)
                    )
                sink.write(k, o, q * stride, outputs)


def _window(k: hx.Builder, source: Source, channel: Index, t: Index, offset: int) -> hx.Vector:
    """The frames from `t + offset`, where `t` starts a vector. Windows share their loads and masks."""

    def vector(ahead: int) -> hx.Vector:
        at = t + ahead * LANES
        if isinstance(at, int) and not 0 <= at < source.tensor.shape[1]:
            return k.splat(hx.f32, 0.0)
        return source.read(k, channel, at, 1)[0]

    ahead, lanes = divmod(offset, LANES)
    return hx.shift_lanes(vector(ahead), vector(ahead + 1), lanes) if lanes else vector(ahead)
