"""Convolution by dilation phases, and the choice among the methods."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import hvxdsl as hx
from hvxdsl.kernels import winograd
from hvxdsl.kernels.blocks import Blocks
from hvxdsl.kernels.checks import require_choice, require_range
from hvxdsl.kernels.direct import BLOCK_BYTES, convolve_direct
from hvxdsl.kernels.frames import Extent, Sink, Source, Workspace, prefetch
from hvxdsl.kernels.lanes import LANES, Index, ceil_div, deinterleave, interleave
from hvxdsl.kernels.tiles import GROUP, Filter

# There is also "frugal", which tuning need not try: it spends cycles to save misses, which are free there.
METHODS = ("direct", "phases", "winograd")
TILES = (2, 3, 4)
MAX_PHASES = 64
BAND_CHANNELS = 128


@dataclass(frozen=True)
class Convolver:
    """Records f32 convolutions by one method, with `tile` vectors of time in a register tile, if given."""

    k: hx.Builder
    workspace: Workspace
    method: str
    tile: int | None

    def __post_init__(self) -> None:
        require_choice("method", self.method, ("auto", *METHODS, "frugal"))
        if self.tile is not None:
            require_range(2, 6, tile=self.tile)

    def __call__(self, conv: Filter, source: Source, sink: Sink, length: hx.Scalar) -> None:
        """Write the first `length` frames of `sink`."""
        # A tap that is a whole row away meets only zeros, however much further it is.
        conv = replace(conv, dilation=1 if conv.taps == 1 else min(conv.dilation, source.tensor.shape[1]))
        method = self._fastest(conv, sink.tensor.shape[1]) if self.method == "auto" else self.method
        if method != "direct" and conv.dilation > 1:
            replace(self, method=method)._by_phases(conv, source, sink, length)
        elif method in ("winograd", "frugal") and conv.taps > 1:
            if sink.tensor.dtype != hx.f32 and conv.in_channels > winograd.SLAB_CHANNELS:
                # Its slabs add up in the output, which must not be narrowed until they all have.
                self._by_phases(conv, source, sink, length)
            else:
                tile = self._tile(method, conv)
                winograd.convolve_winograd(
                    self.k, self.workspace, conv, source, sink, length, tile, method == "frugal"
                )
        else:
            convolve_direct(self.k, self.workspace, conv, source, sink, length, self._tile("direct", conv))

    def _tile(self, method: str, conv: Filter) -> int:
        if method == "frugal":
            return self.tile or 1
        return self.tile or (winograd.widest_cached_tile(conv) if method == "winograd" else 4)

    def _by_phases(self, conv: Filter, source: Source, sink: Sink, length: hx.Scalar) -> None:
        """Frames p, p + d, p + 2d... meet only each other, so each such phase is a convolution of dilation 1.

        The phases are laid end to end, with enough zeros between them, and convolved as one row.
        """
        k, phases = self.k, conv.dilation
        if phases > MAX_PHASES:
            raise hx.HvxError(f"dilation is {phases}, but only method=direct goes past {MAX_PHASES}")
        capacity = phases * _phase_pitch(conv, sink.tensor.shape[1])
        split = self.workspace.get("split", hx.f32, (conv.in_channels, capacity))
        convolved = self.workspace.get("convolved", hx.f32, (conv.out_channels, capacity + LANES))
        per_phase = (length + phases - 1) // phases
        pitch = (per_phase + conv.lead + LANES - 1) // LANES * LANES
        for first, rows in _bands(k, conv.in_channels):
            for q in k.parallel(0, pitch, LANES, peel=False):
                prefetch(k, source.tensor, first, (q + LANES) * phases, phases * LANES, rows)
                for i in k.range(first, first + rows):
                    for p, phase in enumerate(deinterleave(k, source.read(k, i, q * phases, phases))):
                        split.vector[i, p * pitch + q] = phase
        self(
            replace(conv, dilation=1), Source(split, Extent(phases * pitch)), Sink(convolved), phases * pitch
        )
        lanes = sink.tensor.dtype.lanes
        for first, rows in _bands(k, conv.out_channels):
            for q in k.parallel(0, per_phase, lanes, peel=False):
                for p in range(phases):
                    prefetch(k, convolved, first, p * pitch + q + lanes, lanes, rows)
                for o in k.range(first, first + rows):
                    merged = []
                    for t in range(0, lanes, LANES):
                        each = [convolved.vector[o, p * pitch + q + t] for p in range(phases)]
                        merged += interleave(k, each)
                    sink.write(k, o, q * phases, merged)

    def _fastest(self, conv: Filter, frames: int) -> str:
        methods = ["direct"]
        # Both of these grow in code: with the number of phases, and with the number of slabs.
        if conv.dilation <= 16:
            methods.append("phases")
            if conv.taps > 1 and conv.in_channels <= 8 * winograd.SLAB_CHANNELS:
                methods.append("winograd")
        return min(methods, key=lambda method: self._packets(method, conv, frames))

    def _packets(self, method: str, conv: Filter, frames: int) -> float:
        """An estimate, good enough to rank the methods. `hvx tune` measures them."""
        inputs, outputs = conv.in_channels, conv.groups * GROUP
        packets, tile = 0.0, self._tile(method, conv)
        if method != "direct" and conv.dilation > 1:
            frames = conv.dilation * _phase_pitch(conv, frames)
            packets += frames / LANES * 2 * (inputs + outputs + 20)
            conv = replace(conv, dilation=1)
        if method == "winograd":
            pieces, piece_taps = winograd.shape_of(conv.taps)
            slabs = ceil_div(inputs, winograd.SLAB_CHANNELS)
            blocks = winograd.blocks_for(conv.taps, tile)
            products, span = pieces * (piece_taps + 3), winograd.SPAN
            per_vector = (products * (inputs * 1.02 + 4 * slabs) + 45 * slabs) * outputs + 30 * inputs
        else:
            blocks, span = Blocks.fitting(conv.in_channels, conv.reach, frames, tile, BLOCK_BYTES), LANES
            per_vector = (conv.taps * (inputs + 5) + 10) * outputs + 2 * inputs
        whole, rest = divmod(frames, blocks.step)
        last = ceil_div(rest + blocks.overlap, span) if rest else 0
        # Vectors that do not fill a register tile cost a sixth more.
        return packets + per_vector * (whole * blocks.vectors * LANES / span + last + last % tile / 6)


def _bands(k: hx.Builder, channels: int) -> Iterator[tuple[Index, int]]:
    """A loop on the DSP over equal bands of channels, so that what is prefetched stays cached until its use.

    It gives each one's first channel, and their number. Channels that do not divide well are one band.
    """
    sizes = range(BAND_CHANNELS, BAND_CHANNELS // 4, -1)
    rows = next((size for size in sizes if channels % size == 0), channels)
    for first in k.range(0, channels, rows, peel=False) if rows < channels else [0]:
        yield first, rows


def _phase_pitch(conv: Filter, frames: int) -> int:
    return ceil_div(ceil_div(frames, conv.dilation) + conv.lead, LANES) * LANES
