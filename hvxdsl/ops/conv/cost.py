"""A way to cut a convolution up, and an estimate of its cycles. `nest.py` has the loops."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import hvxdsl as hx
from hvxdsl.ops.conv.cache import USABLE_BYTES
from hvxdsl.ops.conv.microkernel import GROUP
from hvxdsl.ops.lookahead import LINE
from hvxdsl.ops.permutes import LANES, ceil_div

# In cycles: a vector packet, a miss, a line on the bus that all threads share, and a parallel loop.
PACKET, MISS, TRANSFER, FORK = 2, 406, 6.9, 300


class Problem(NamedTuple):
    """A convolution's shape."""

    in_channels: int
    groups: int
    taps: int
    frames: int
    input_size: int  # The bytes of one channel's frame.
    weight_size: int
    weight_pitch: int  # The bytes from one input channel's weights to the next one's.
    packing_packets: float  # For each weight.


class Costs(NamedTuple):
    """What a method needs. Its unit of time is a vector, which stands for `width` frames."""

    width: int
    overlap: int  # Frames that a block computes, but cannot finish.
    reach: int  # Frames that it reads, beyond as many as it finishes.
    input_bytes: int  # Of scratch, for each input channel and vector.
    sum_bytes: int  # Of each thread's scratch, for each vector.
    load_packets: float  # For each input channel and vector.
    weight_packets: float  # For each group, input channel and block.
    multiply_packets: float  # For each group, input channel and vector.
    vector_packets: float  # For each group, slab and vector.
    block_packets: float  # For each group, slab and block.
    # In a slab, since long qfloat sums lose digits. None if there is only one slab.
    most_channels: int | None


@dataclass(frozen=True)
class Plan:
    """One set of choices. Only `slab` affects the output's bits."""

    problem: Problem
    costs: Costs
    threads: int
    slab: int  # Input channels.
    tile: int  # Vectors in a register tile.
    vectors: int  # In a block.
    splits_time: bool = False  # Each thread takes some blocks, instead of some channels of every block.
    in_vtcm: bool = False  # A slab's frames come by DMA, and stay in VTCM.

    @property
    def step(self) -> int:
        """The frames that a block finishes."""
        return self.vectors * self.costs.width - self.costs.overlap

    @property
    def blocks(self) -> int:
        return ceil_div(self.problem.frames, self.step)

    @property
    def slabs(self) -> int:
        return ceil_div(self.problem.in_channels, self.slab)

    @property
    def packed_row(self) -> int:
        """A group's weights for one tap of a slab, in whole vectors."""
        lanes = LINE // self.problem.weight_size
        return ceil_div(self.slab * GROUP, lanes) * lanes

    @property
    def staged_frames(self) -> int:
        """What a block reads, from and to the edges of vectors of any type."""
        return (ceil_div(self.step + self.costs.reach, 2 * LANES) + 1) * 2 * LANES

    @property
    def input_bytes(self) -> int:
        """The scratch for a slab, in all threads."""
        staged = self.in_vtcm * 2 * self.staged_frames * self.problem.input_size
        copies = self.threads if self.splits_time else 1
        return copies * self.slab * (self.vectors * self.costs.input_bytes + staged)

    def fits(self, vtcm_bytes: int) -> bool:
        # Between two reads of the slab pass each thread's outputs, residual and two groups' weights.
        weights = self.problem.taps * self.packed_row * self.problem.weight_size
        passing = 2 * (GROUP * self.step * hx.f32.size + weights)
        cached = self.threads * (self.vectors * self.costs.sum_bytes + passing)
        if self.in_vtcm:
            return self.input_bytes <= vtcm_bytes and cached <= USABLE_BYTES
        return self.input_bytes + cached <= USABLE_BYTES

    @property
    def cycles(self) -> float:
        """On the slowest thread. It is good enough to rank plans; `hvx tune` measures."""
        problem, costs, channels = self.problem, self.costs, self.problem.in_channels
        sharers = 1 if self.splits_time else self.threads
        blocks = ceil_div(self.blocks, self.threads) if self.splits_time else self.blocks
        row = ceil_div(problem.frames + self.blocks * costs.overlap, costs.width)
        vectors = min(row, blocks * self.vectors)

        packets = channels * (costs.multiply_packets * vectors + costs.weight_packets * blocks)
        packets += self.slabs * (costs.vector_packets * vectors + costs.block_packets * blocks)
        packets += vectors * costs.width / LANES * GROUP * (7 if costs.overlap else 2)
        packets += GROUP * channels * problem.taps * problem.packing_packets
        multiplying = PACKET * packets * ceil_div(problem.groups, sharers)

        # Weights and sums arrive during the multiplies, but a slab's frames only just before their use.
        loading = PACKET * costs.load_packets * vectors * channels / sharers
        if not self.in_vtcm:
            lines = channels * (row * costs.width * problem.input_size / LINE + self.blocks)
            loading = max(loading, TRANSFER * lines) + MISS * self.slabs * blocks
        return multiplying + loading + (sharers > 1) * 2 * FORK * self.slabs * blocks
