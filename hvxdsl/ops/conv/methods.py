"""Convolution by dilation phases, and the choice among the methods."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TypeVar

import hvxdsl as hx
from hvxdsl.ops.checks import require_choice, require_range, require_vtcm
from hvxdsl.ops.conv.cache import spread_scratch
from hvxdsl.ops.conv.cost import TRANSFER, Plan, Problem
from hvxdsl.ops.conv.direct import Direct, Fused
from hvxdsl.ops.conv.filters import Filter
from hvxdsl.ops.conv.microkernel import GROUP
from hvxdsl.ops.conv.nest import Method, convolve_in_blocks, problem_of
from hvxdsl.ops.conv.phases import PERMUTED_PHASES, merge, split
from hvxdsl.ops.conv.search import best_plan
from hvxdsl.ops.conv.winograd import Winograd
from hvxdsl.ops.frames import Extent, Sink, Source
from hvxdsl.ops.permutes import LANES, ceil_div

# "frugal" is also accepted, as another name for "winograd".
METHODS = ("direct", "phases", "winograd")
TILES = (2, 3, 4)
MAX_PHASES = 64

Length = TypeVar("Length", int, hx.Scalar)


@dataclass(frozen=True)
class Convolver:
    """Records float convolutions by one method, with `tile` vectors of time in a register tile, if given."""

    k: hx.Builder
    method: str
    tile: int | None
    vtcm: int  # MiB

    def __post_init__(self) -> None:
        require_choice("method", self.method, ("auto", *METHODS, "frugal"))
        if self.tile is not None:
            require_range(2, 6, tile=self.tile)
        require_vtcm(self.vtcm)

    def __call__(self, conv: Filter, source: Source, sink: Sink, length: hx.Scalar) -> None:
        """Write the first `length` frames of `sink`."""
        # A tap that is a whole row away meets only zeros, however much further it is.
        conv = replace(conv, dilation=1 if conv.taps == 1 else min(conv.dilation, source.tensor.shape[1]))
        problem = problem_of(conv, source, sink)
        method = self._fastest(conv, problem) if self.method == "auto" else self.method
        arithmetic, plan = (
            _arithmetic(method, conv),
            self._plan(method, conv, problem, self.k.threads, self.vtcm << 20),
        )
        if method != "direct" and conv.dilation > 1:
            self._by_phases(arithmetic, plan, conv, source, sink, length)
        else:
            convolve_in_blocks(self.k, arithmetic, plan, conv, source, sink, length)

    def least_packets(self, conv: Filter, frames: int) -> float:
        """To pack an undilated filter and multiply by it, which is nearly all the work in a short row."""
        methods = METHODS if self.method == "auto" else (self.method,)
        multiplies = min(
            costs.multiply_packets * ceil_div(frames + costs.overlap, costs.width)
            for costs in (_arithmetic(method, conv).costs(conv) for method in methods)
        )
        return conv.groups * conv.in_channels * (multiplies + GROUP * conv.taps * conv.packing_packets)

    def _plan(
        self, method: str, conv: Filter, problem: Problem, threads: int = 1, vtcm_bytes: int = 0
    ) -> Plan:
        if method != "direct" and conv.dilation > 1:
            problem = problem._replace(frames=_phased_capacity(conv, problem.frames))
            conv = replace(conv, dilation=1)
        return best_plan(problem, _arithmetic(method, conv).costs(conv), threads, self.tile, vtcm_bytes)

    def _fastest(self, conv: Filter, problem: Problem) -> str:
        """By the estimates for one thread, so that more of them do the same sums. `hvx tune` measures."""
        if conv.taps == 1 or conv.dilation > PERMUTED_PHASES:
            return "direct"
        # Splitting and merging each read and write a tensor.
        vectors = problem.frames / LANES * (conv.in_channels + conv.out_channels + 20)
        by_phases = (conv.dilation > 1) * vectors * 2 * TRANSFER
        return min(
            METHODS, key=lambda each: self._plan(each, conv, problem).cycles + (each != "direct") * by_phases
        )

    def _by_phases(
        self, method: type[Method], plan: Plan, conv: Filter, source: Source, sink: Sink, length: hx.Scalar
    ) -> None:
        """Frames p, p + d, p + 2d... meet only each other, so each such phase is a convolution of dilation 1.

        The phases are laid end to end, with enough zeros between them, and convolved as one row.
        """
        k, phases, dtype = self.k, conv.dilation, conv.dtype
        if phases > MAX_PHASES:
            raise hx.HvxError(f"dilation is {phases}, but only method=direct goes past {MAX_PHASES}")
        capacity, pitch = _phased_capacity(conv, sink.tensor.shape[1]), _phase_pitch(conv, length)
        phased = spread_scratch(k, dtype, conv.in_channels, capacity + dtype.lanes)
        convolved = spread_scratch(k, dtype, conv.out_channels, capacity)
        split(k, replace(source, tensor=_bits(source.tensor)), _bits(phased), phases, pitch)
        # Memory forgets a value's bounds. Knowing only the capacity, other dilations share the routine.
        stored = k.scratch(hx.i32, (1,))
        stored[0] = phases * pitch
        total = hx.clip(stored[0], 0, capacity)
        row, undilated = Source(phased, Extent(total)), replace(conv, dilation=1)
        convolve_in_blocks(k, method, plan, undilated, row, Sink(convolved), total)
        merge(k, _bits(convolved), replace(sink, tensor=_bits(sink.tensor)), phases, pitch, length)


def _bits(tensor: hx.Tensor) -> hx.Tensor:
    """With its padding, and f16 as i16, which is quicker to widen and narrow when it is only being moved."""
    padded = tensor.padded()
    return padded if tensor.dtype == hx.f32 else padded.view(padded.shape, hx.i16, strides=padded.strides)


def _arithmetic(method: str, conv: Filter) -> type[Method]:
    if method == "direct" or conv.taps == 1:
        return Direct
    if method == "phases":
        return Fused if conv.dtype == hx.f32 else Direct
    return Winograd


def _phase_pitch(conv: Filter, length: Length) -> Length:
    return (length + conv.dilation - 1) // conv.dilation + conv.lead


def _phased_capacity(conv: Filter, frames: int) -> int:
    return ceil_div(conv.dilation * _phase_pitch(conv, frames), LANES) * LANES
