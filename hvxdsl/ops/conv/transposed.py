"""Transposed convolution by polyphase decomposition, which never multiplies an inserted zero.

Output frame q * stride + p, counted before the padding is cut off, sees only taps p, p + stride... and
inputs q, q - 1... So each of the `stride` phases is a short ordinary convolution of the input.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import hvxdsl as hx
from hvxdsl.ops.conv.methods import Convolver
from hvxdsl.ops.conv.microkernel import GROUP, Filter
from hvxdsl.ops.conv.nest import bytes_of
from hvxdsl.ops.conv.phases import PERMUTED_PHASES, write_interleaved
from hvxdsl.ops.frames import Extent, Sink, Source, bands, prefetch_frames
from hvxdsl.ops.partition import Part, stretches
from hvxdsl.ops.permutes import LANES, Index, ceil_div, interleave_by_permutes

_UNROLLED_TAPS, _TWO_VECTOR_TAPS = 32, 4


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
        w, stride, (in_channels, out_channels, taps) = self.w, self.stride, self.w.shape
        phase_taps = ceil_div(taps, stride)

        def weight(row: Index, i: Index, phase_tap: Index) -> hx.Scalar:
            o, tap = row // stride, row % stride + (phase_taps - 1 - phase_tap) * stride
            if taps % stride == 0:
                return w[i, o, tap]
            value: hx.Scalar = hx.where(tap < taps, w[i, o, hx.minimum(tap, taps - 1)], 0.0)
            return value

        shape = (out_channels * stride, in_channels, phase_taps, phase_taps - 1, 1)
        return Filter(*shape, weight, bias=lambda row: self.b[row // stride], is_transposed=True)

    def _by_phases(self, conv: Filter, columns: int) -> None:
        """Each row is one phase of an output channel, before the padding is cut off."""
        stride, padding = self.stride, self.padding
        rows = self._convolved(conv, columns, (self.length + padding + stride - 1) // stride)

        def phase(o: Index, p: Index, q: Index) -> hx.Vector:
            return rows.padded().window(o * stride + (p + padding) % stride, q + (p + padding) // stride)

        self._interleave(rows, phase)

    def _of_taps(self) -> Filter:
        in_channels, rows = self.w.shape[0], math.prod(self.w.shape[1:])
        flat = self.w.view((in_channels * rows,))
        shape, matrix = (rows, in_channels, 1, 0, 1), None if rows % GROUP else flat
        return Filter(*shape, lambda row, i, _: flat[i * rows + row], None, is_transposed=True, matrix=matrix)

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
        self.convolve(conv, self.source, Sink(rows), length, others=2 * bytes_of(rows))
        return rows

    def _interleave(self, rows: hx.Tensor, phase: Callable[[Index, Index, Index], hx.Vector]) -> None:
        """`phase(o, p, q)` is output channel o's frames p + stride * q, p + stride * (q + 1)..."""
        k, stride, out_channels = self.convolve.k, self.stride, self.w.shape[1]
        rows_each = rows.shape[0] // out_channels
        for band in bands(k, out_channels, lines=4 * rows_each + stride):
            for q in k.range(0, (self.length + stride - 1) // stride, LANES, peel=False):
                prefetch_frames(k, rows, band.times(rows_each), q + LANES, LANES)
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
    lines = min(widest, most) * (stride + ceil_div(4 * group_inputs, group_outputs))
    for band in bands(k, out_channels, lines):
        first, last = (o // group_outputs for o in (band.first, band.stop - 1))
        inputs = Part(first, last + 1 - first, band.most).times(group_inputs)
        for vector, width in [(0, most)] if most <= widest else stretches(k, vectors, widest):
            q = vector * LANES
            prefetch_frames(k, source.tensor, inputs, q + width * LANES, width * LANES)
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
