"""A way to cut a convolution up, and what it costs in packets and in cache traffic.

Every dense convolution is the same nest of loops, which `nest.py` records:

    for each run of output channels
        for each span of time
            for each slab of input channels
                for each block of the span
                    load the slab's frames into scratch, then multiply them by each group of the run

A plan gives the four sizes, and says what stays in the cache while the rest passes through. An LRU cache
would give up what is reused for what has just passed, so the kernel *renews* what should stay: it
prefetches it all again, before enough has passed to fill the room that is left.
"""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from hvxdsl.ops.conv.microkernel import GROUP
from hvxdsl.ops.partition import even_size
from hvxdsl.ops.permutes import LANES, ceil_div

LINE = 128
CACHE = 500 * 1024  # Of 512 KiB. The rest is for the mask, tables, biases and stacks.
LEAST_ROOM = 24 * 1024
# Guesses, since the cycle model makes both almost free. They keep a plan from using many for a small gain.
FORK_PACKETS, RENEWAL_PACKETS = 500, 150

Order = tuple[int, bool]  # Of summation: a plan's `slab` and `sums_apart`.


class Keep(enum.Enum):
    """What stays in the cache, beside the scratch."""

    NOTHING = "the span is one block, and each group's weights are packed when their turn comes"
    WEIGHTS = "those of a run and a slab, while the whole row passes; the outputs return for each slab"
    SUMS = "those of a run and a span, while the slabs pass; the weights return for each span"
    BOTH = "a run's weights for every slab, and the sums of a span of one block"


class Problem(NamedTuple):
    """A convolution's shape. Sizes are of one element, in bytes."""

    in_channels: int
    groups: int
    taps: int
    frames: int
    x_rows: int  # Two for each input channel, if those are pairs.
    x_size: int
    y_size: int
    weight_size: int
    packing_packets: float  # For each weight.
    is_transposed: bool
    has_residual: bool
    others: int  # The bytes that the kernel's other passes move.
    once: int  # Those of all its passes, if each moved its tensors once.


class Costs(NamedTuple):
    """What a method needs. Its unit of time is a vector, which stands for `width` frames."""

    width: int
    overlap: int  # Frames that a block computes, but cannot finish.
    reach: int  # Frames that it reads, beyond as many as it finishes.
    input_bytes: int  # Of scratch, for each input channel and vector.
    weight_bytes: int  # Of each thread's scratch, for each input channel,
    sum_bytes: int  # for each vector,
    margin_bytes: int  # and besides.
    load_packets: float  # For each input channel and vector.
    weight_packets: float  # For each group, input channel and block.
    multiply_packets: float  # For each group, input channel and vector.
    vector_packets: float  # For each group, slab and vector.
    block_packets: float  # For each group, slab and block.
    most_channels: (
        int | None
    )  # In a slab, since long qfloat sums lose digits. None if there is only one slab.


class Residence(NamedTuple):
    """How a plan uses the cache."""

    fits: bool
    kept_bytes: float
    kept_weights: float  # The fraction of the packed weights that stays.
    keeps_edges: bool  # So do the lines of input and output that a block shares with the next.
    renews: bool
    # What each thread does between renewals: input channels to load, groups to multiply and groups to pack.
    band: int
    batch: int
    packing_batch: int


@dataclass
class Plan:
    """One set of choices. Only those of its `order` affect the output's bits."""

    problem: Problem
    costs: Costs
    threads: int
    slab: int  # Input channels.
    sums_apart: bool  # Slabs add up in scratch, not in the output.
    tile: int  # Vectors in a register tile.
    vectors: int  # In a block.
    run: int  # Groups of output channels.
    span: int  # Blocks.
    keep: Keep
    shares_blocks: bool = False  # Threads take a block each, instead of sharing the channels of one.

    def __post_init__(self) -> None:
        problem, costs = self.problem, self.costs
        self.order: Order = self.slab, self.sums_apart
        self.step = self.vectors * costs.width - costs.overlap  # The frames that a block finishes.
        self.blocks = ceil_div(problem.frames, self.step)
        self.spans = ceil_div(self.blocks, self.span)
        self.slabs = ceil_div(problem.in_channels, self.slab)
        self.runs = ceil_div(problem.groups, self.run)
        self.row_vectors = ceil_div(problem.frames + self.blocks * costs.overlap, costs.width)
        self.keeps_sums = self.keep in (Keep.SUMS, Keep.BOTH)
        self.keeps_weights = self.keep in (Keep.WEIGHTS, Keep.BOTH)
        self.keeps_outputs = self.keeps_sums and not self.sums_apart
        self.x_rows = ceil_div(problem.x_rows, problem.in_channels)  # For each input channel.
        self.blocks_at_once = self.threads if self.shares_blocks else 1
        self.sharers = self.threads // self.blocks_at_once

    @property
    def packed_shape(self) -> tuple[int, int, int]:
        """The weights that are packed at one time: groups, taps, and each tap's row in whole vectors."""
        groups = self.slabs * self.run if self.keep is Keep.BOTH else self.run
        lanes = LINE // self.problem.weight_size
        row = ceil_div(self.slab * GROUP, lanes) * lanes
        return self.threads if self.keep is Keep.NOTHING else groups, self.problem.taps, row

    @property
    def packing_band(self) -> int:
        """The input channels to pack at a time: the fewest whose weights are whole lines."""
        return LINE // self.problem.weight_size

    @property
    def sums_shape(self) -> tuple[int, int, int]:
        """If they are apart: a span's vectors, a run's rows, and each vector's frames."""
        return min(self.span * self.vectors, self.row_vectors), self.run * GROUP, self.costs.width

    @property
    def scratch_bytes(self) -> int:
        """The method's, for all threads."""
        costs = self.costs
        own = self.packed_shape[2] // GROUP * costs.weight_bytes + self.vectors * costs.sum_bytes
        inputs = self.slab * self.vectors * costs.input_bytes
        return self.blocks_at_once * inputs + self.threads * (own + costs.margin_bytes)

    @property
    def _edges(self) -> tuple[int, int]:
        """The bytes that one row of input, and one of output, has in common between two blocks."""
        if self.costs.overlap == 0 and self.step * self.problem.y_size % LINE == 0:
            return min(self.costs.reach, 2) * LINE, 0
        return LINE + self.costs.reach * self.problem.x_size, LINE

    @property
    def edge_lines(self) -> int:
        """Those that a row of input shares at every cut. At some cuts it shares one more."""
        return self._edges[0] // LINE

    @property
    def _sums_bytes(self) -> int:
        if self.sums_apart:
            return 4 * math.prod(self.sums_shape)
        row = 4 * min(self.span * self.step, self.problem.frames) + self._edges[1] * (self.spans > 1)
        return self.keeps_sums * self.run * GROUP * row

    def _packed_from(self, channels: int) -> int:
        """The bytes of the lines that hold a group's weights for some input channels."""
        problem = self.problem
        ends = 2 * channels if problem.is_transposed else GROUP
        return GROUP * channels * problem.taps * problem.weight_size + ends * LINE

    @cached_property
    def residence(self) -> Residence:
        """Scratch and sums stay, then as many weights as there is room for, and then the edges."""
        problem, threads, (x_edge, y_edge) = self.problem, self.threads, self._edges
        packed = math.prod(self.packed_shape) * problem.weight_size
        group_weights = packed // self.packed_shape[0]
        kept: float = self.scratch_bytes + self._sums_bytes + packed

        # What passes through for one input channel, for one group, and for one step of packing.
        channel = self.x_rows * (self.step * problem.x_size + x_edge + y_edge)
        group: float = GROUP * (self.step * problem.y_size + 2 * y_edge) * (1 + problem.has_residual)
        packing: float = self._packed_from(min(self.slab, self.packing_band))
        if self.keep is Keep.NOTHING:
            group += self._packed_from(self.slab)
        room = max(LEAST_ROOM, threads * max(channel, group, packing))

        lost = 0.0
        if self.keeps_weights and kept + room > CACHE:
            # Each group gives up the same part of its weights, which then needs room to pass.
            lost = min((kept + room - CACHE) / max(packed - threads * group_weights, 1), 1)
            kept, room = kept - lost * packed, room + threads * lost * group_weights
            group, packing = group + lost * group_weights, packing * (1 + lost)
        fits = kept + room <= CACHE + LINE

        # If all that passes between two uses of a line fits as well, the cache needs no help.
        channels = problem.in_channels if self.keep is Keep.BOTH else self.slab
        blocks = self.span if self.keep is Keep.SUMS else self.blocks_at_once
        renews = fits and kept + packed + blocks * (channels * channel + self.run * group) > CACHE

        edges = channels * self.x_rows * self.edge_lines * LINE + self.run * GROUP * y_edge
        has_edges = (self.keeps_weights or (self.span > 1 and self.sums_apart)) and not self.shares_blocks
        keeps_edges = renews and has_edges and not lost and kept + edges + room <= CACHE
        kept += keeps_edges * edges

        each_thread = (CACHE - kept) / threads if renews else 1 << 40
        band = even_size(ceil_div(self.slab, self.sharers), int(each_thread / channel))
        batch = _divisor(ceil_div(self.run, self.sharers), int(each_thread / group))
        packing_batch = _divisor(ceil_div(self.run, threads), int(each_thread / packing))
        return Residence(fits, kept, 1 - lost, keeps_edges, renews, band, batch, packing_batch)

    @cached_property
    def traffic(self) -> float:
        """The bytes missed, as a multiple of moving each of the kernel's tensors once."""
        problem, residence, (x_again, y_again) = self.problem, self.residence, self._edges_missed
        rows, frames = problem.groups * GROUP, problem.frames
        x, y = (
            problem.x_rows * (frames * problem.x_size + x_again),
            rows * (frames * problem.y_size + y_again),
        )
        w = rows * problem.in_channels * problem.taps * problem.weight_size
        # A line of weights that two slabs share, or two runs, is fetched for each.
        slab_bytes = self.slab * problem.taps * problem.weight_size
        w_again = rows * (self.slabs - 1) * max(LINE - (slab_bytes & -slab_bytes), 0)
        if problem.is_transposed:
            w_again = problem.in_channels * (self.runs - 1) * 2 * LINE

        visits = 1 if self.keeps_sums else self.slabs
        mask = self.runs * visits * frames * 4
        moved: float = self.runs * x + visits * y + self._packings * (w + w_again) + mask
        moved += (1 - residence.kept_weights) * w * (self.blocks + 1)
        # Scratch is missed once if it fits, and else by every group.
        scratch = residence.kept_bytes - self.keeps_outputs * self._sums_bytes
        moved += (
            scratch if residence.fits else residence.kept_bytes * problem.groups * self.slabs * self.blocks
        )
        return (moved + 1.05 * problem.others) / problem.once

    @property
    def _edges_missed(self) -> tuple[int, int]:
        """The bytes of a row of input, and of output, that are fetched again at the cuts between blocks."""
        residence, (x_edge, y_edge) = self.residence, self._edges
        cuts = self.blocks - 1
        # The others have a passage of every slab between their two sides.
        near_cuts = cuts if self.keeps_weights else self.blocks - self.spans
        x_kept = y_kept = 0
        if residence.keeps_edges:
            x_kept, y_kept = self.edge_lines * LINE, y_edge
        # While the sums stay, all that passes between two blocks is a slab's frames.
        is_one_band = self.keep is Keep.SUMS and residence.band * self.sharers >= self.slab
        if is_one_band or not residence.renews:
            x_kept = x_edge
        if (self.keep is Keep.SUMS and self.keeps_outputs) or not residence.renews:
            y_kept = y_edge
        return cuts * x_edge - near_cuts * x_kept, cuts * y_edge - near_cuts * y_kept

    @property
    def _packings(self) -> int:
        return 1 if self.keeps_weights else self.spans

    @cached_property
    def packets(self) -> float:
        """On the slowest thread, without renewals. It is good enough to rank plans; `hvx tune` measures."""
        problem, costs, vectors = self.problem, self.costs, self.row_vectors
        channels, groups = problem.in_channels, problem.groups
        per_group = channels * (costs.multiply_packets * vectors + costs.weight_packets * self.blocks)
        per_group += self.slabs * (costs.vector_packets * vectors + costs.block_packets * self.blocks)
        stores = (1 if self.sums_apart else self.slabs) * vectors * costs.width / LANES
        per_group += stores * GROUP * (7 if costs.overlap else 2)

        last_run = groups - (self.runs - 1) * self.run
        turns = (self.runs - 1) * ceil_div(self.run, self.sharers) + ceil_div(last_run, self.sharers)
        packets = turns * per_group + self.runs * channels * costs.load_packets * vectors / self.sharers
        packets *= ceil_div(self.span, self.blocks_at_once) / self.span
        weights = groups * GROUP * channels * problem.taps
        packets += self._packings * weights * problem.packing_packets / min(self.threads, self.run)
        forks = 2 * self.runs * self.slabs * (self.spans if self.shares_blocks else self.blocks)
        return packets + (self.threads > 1) * forks * FORK_PACKETS

    @property
    def renewal_packets(self) -> float:
        residence = self.residence
        each_block = ceil_div(self.slab, residence.band) + ceil_div(self.run, residence.batch)
        renewals = self.runs * self.slabs * self.blocks * each_block / self.threads
        return residence.renews * renewals * RENEWAL_PACKETS


def _divisor(total: int, most: int) -> int:
    """The largest divisor of `total` that is no more than `most`, or else 1."""
    return next((size for size in range(min(most, total), 1, -1) if total % size == 0), 1)
