"""The nest of loops that every dense convolution shares:

    for each block of time
        for each slab of input channels
            load the slab's frames into scratch
            for each group of output channels
                multiply, and add to the sums of the earlier slabs

Only the loaded slab has to stay in the cache. All else is prefetched just before its use.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import hvxdsl as hx
from hvxdsl.ops.conv.cost import Costs, Plan, Problem
from hvxdsl.ops.conv.filters import Filter
from hvxdsl.ops.conv.microkernel import GROUP
from hvxdsl.ops.frames import Sink, Source, loose_windows
from hvxdsl.ops.lookahead import Lookahead, Region, fetch, step_of, tiles_ahead
from hvxdsl.ops.partition import Part
from hvxdsl.ops.permutes import LANES, Index, ceil_div

# The frames of a row that are fetched together.
LOADED_FRAMES = 128

Turn = Callable[[Index], None]


@dataclass(frozen=True)
class Block:
    """`frames` outputs from frame `start`, from `vectors` of a slab's input."""

    start: Index
    frames: hx.Scalar
    vectors: hx.Scalar
    slab: Part


class Outputs(NamedTuple):
    """The sums for one of a block's vectors, in one row of a group."""

    row: hx.Scalar
    channel: hx.Scalar
    vector: hx.Scalar
    values: list[hx.Vector]


@dataclass
class Method(ABC):
    """The arithmetic of one block."""

    k: hx.Builder
    conv: Filter
    plan: Plan
    # Where a group's outputs wait in order, if blocks do not start on a vector.
    results: hx.Tensor = field(init=False)

    def __post_init__(self) -> None:
        self.allocate()

    @staticmethod
    @abstractmethod
    def costs(conv: Filter) -> Costs: ...

    @abstractmethod
    def allocate(self) -> None:
        """Declare the scratch, with `shared`, `own` and `rows`."""

    @abstractmethod
    def load(self, source: Source, block: Block, channels: Part, vectors: Part) -> None:
        """Bring some of the block's vectors, of some of the slab's channels, into scratch."""

    @property
    @abstractmethod
    def turns(self) -> int:
        """How many even steps `multiply` takes."""

    @abstractmethod
    def multiply(self, block: Block, packed: hx.Tensor, turn: Turn) -> None:
        """Multiply the slab by one group's weights, and call `turn` with the number of each step."""

    @abstractmethod
    def outputs(self, block: Block, group: Index) -> Iterator[Outputs]:
        """Loops on the DSP over what `multiply` made."""

    def in_order(self, values: list[hx.Vector]) -> list[hx.Vector]:
        """Put the values of one `Outputs` in the order of their frames."""
        return values

    def shared(self, dtype: hx.DType, shape: tuple[int, ...]) -> hx.Tensor:
        """Scratch for a block, which all its groups read."""
        return self.k.scratch(dtype, shape, memory="vtcm" if self.plan.in_vtcm else "ddr")

    def own(self, dtype: hx.DType, shape: tuple[int, ...]) -> hx.Tensor:
        """Scratch for a group."""
        return self.k.scratch(dtype, shape, per_thread=True)

    def rows(self, dtype: hx.DType, frames: int, groups: int = 1) -> hx.Tensor:
        """The same as a group's rows, which may be read up to two vectors beyond either end."""
        margin = 2 * LANES
        memory = self.own(dtype, (groups * GROUP * frames + 2 * margin,))
        return memory.view((groups * GROUP, frames), offset=margin)


def problem_of(conv: Filter, source: Source, sink: Sink) -> Problem:
    input_size = ceil_div(source.tensor.shape[0], conv.in_channels) * source.tensor.dtype.size
    shape = (conv.in_channels, conv.groups, conv.taps, sink.tensor.shape[1])
    return Problem(*shape, input_size, conv.dtype.size, conv.channel_pitch, conv.packing_packets)


def convolve_in_blocks(
    k: hx.Builder,
    method: type[Method],
    plan: Plan,
    conv: Filter,
    source: Source,
    sink: Sink,
    length: hx.Scalar,
) -> None:
    """Write the first `length` frames of `sink`."""
    blocks = Part(0, (length + plan.step - 1) // plan.step, plan.blocks)
    for share in blocks.shared(k) if plan.splits_time else [blocks]:
        convolve(k, method, plan, conv, source, sink, share, length)


@hx.function
def convolve(
    k: hx.Builder,
    method: type[Method],
    plan: Plan,
    conv: Filter,
    source: Source,
    sink: Sink,
    blocks: Part,
    length: hx.Scalar,
) -> None:
    _Nest(method(k, conv, plan), source, sink, blocks, length).record()


class _Nest:
    def __init__(self, method: Method, source: Source, sink: Sink, blocks: Part, length: hx.Scalar) -> None:
        self.method, self.source, self.sink, self.blocks, self.length = method, source, sink, blocks, length
        self.k, self.conv, self.plan = k, conv, plan = method.k, method.conv, method.plan
        self.rows_each = ceil_div(source.tensor.shape[0], conv.in_channels)  # Of x, for an input channel.
        # The first block packs the weights as their turn comes, and keeps them if there are more blocks.
        self.is_kept = blocks.most > 1
        places = plan.slabs * conv.groups if self.is_kept else 1
        self.packed = k.scratch(conv.dtype, (places, conv.taps, plan.packed_row), per_thread=not self.is_kept)
        self.sums = k.scratch(hx.f32, (conv.groups, plan.vectors, GROUP, plan.costs.width))
        staged_shape = (2, plan.slab * self.rows_each, plan.staged_frames)
        self.staged = k.scratch(source.tensor.dtype, staged_shape, memory="vtcm") if plan.in_vtcm else None

    def record(self) -> None:
        k, plan, costs = self.k, self.plan, self.plan.costs
        if self.staged is not None:
            self._stage(self.blocks.first, 0)
        indices: Iterable[Index] = self.blocks.each(k) if plan.blocks > 1 or plan.splits_time else [0]
        for index in indices:
            frames = hx.minimum(self.length - index * plan.step, plan.step)
            vectors = (frames + costs.overlap + costs.width - 1) // costs.width
            for slab in Part.whole(self.conv.in_channels).cut(k, plan.slab):
                block = Block(index * plan.step, frames, vectors, slab)
                self._load(block, index)
                for groups in Part.whole(self.conv.groups).shared(k):
                    with k.when((index == self.blocks.first) & (slab.first == 0)):
                        fetch(k, self.conv.region(groups.first, slab))
                    for group in groups.each(k):
                        self._multiply(block, index, groups, group)
                        self._add_up(block, group)
        if self.staged is not None:
            k.wait()

    def _slab_at(self, first: Index) -> Part:
        return Part(first, hx.minimum(self.conv.in_channels - first, self.plan.slab), self.plan.slab)

    def _after(self, index: Index, slab: Part) -> tuple[Index, Index]:
        """The next block and the first channel of the next slab."""
        is_last = slab.stop == self.conv.in_channels
        return index + hx.where(is_last, 1, 0), hx.where(is_last, 0, slab.stop)

    def _load(self, block: Block, index: Index) -> None:
        k, x, costs = self.k, self.source.tensor, self.plan.costs
        vectors = Part(0, block.vectors, self.plan.vectors)
        if self.staged is not None:
            self._stage(*self._after(index, block.slab))
            k.wait(leave=1)
            source = self._staged(index, block.slab.first)
            for channels in block.slab.shared(k):
                self.method.load(source, block, channels, vectors)
            return
        first, each = (
            block.start - self.conv.lead * self.conv.dilation,
            min(LOADED_FRAMES // costs.width, vectors.most),
        )
        steps = 1 if each == vectors.most else (block.vectors + each - 1) // each

        def frames_of(band: Part, step: Index) -> Region:
            return step_of(
                x, band.times(self.rows_each), step, each * costs.width, costs.reach - costs.overlap, first
            )

        for share in block.slab.shared(k):
            for band, step in tiles_ahead(k, share, steps, frames_of):
                count = 1 if each == 1 else hx.minimum(block.vectors - step * each, each)
                self.method.load(self.source, block, band, Part(step * each, count, each))

    def _staged(self, index: Index, channel: Index) -> Source:
        """The half of the double buffer for a block and a slab."""
        assert self.staged is not None
        lanes = self.staged.dtype.lanes
        first = hx.maximum(index * self.plan.step - self.conv.lead * self.conv.dilation, 0) // lanes * lanes
        tile = self.staged.at((index * self.plan.slabs + channel // self.plan.slab) % 2)
        return replace(self.source, tensor=tile, origin=(channel * self.rows_each, first))

    def _stage(self, index: Index, channel: Index) -> None:
        x, near = self.source.tensor.padded(), self._staged(index, channel)
        row, column = near.origin
        rows = hx.minimum(x.shape[0] - row, near.tensor.shape[0])
        frames = hx.clip(x.shape[1] - column, 0, near.tensor.shape[1])
        frames = hx.where(index < self.blocks.stop, frames, 0)
        far = x.part(row, rows).part(hx.minimum(column, x.shape[1]), frames, axis=1)
        self.k.copy(near.tensor.part(0, rows).part(0, frames, axis=1), far)

    def _packed(self, channel: Index, group: Index) -> hx.Tensor:
        return self.packed.at(channel // self.plan.slab * self.conv.groups + group if self.is_kept else 0)

    def _multiply(self, block: Block, index: Index, groups: Part, group: hx.Scalar) -> None:
        """Meanwhile it fetches what this group adds to, and the weights of the next."""
        k, conv, sink = self.k, self.conv, self.sink
        is_last = group == groups.stop - 1
        later = zip(self._after(index, block.slab), (index, block.slab.first), strict=True)
        next_index, channel = (hx.where(is_last, then, now) for then, now in later)
        next_group = hx.where(is_last, groups.first, group + 1)
        regions, unpacked = [], conv.region(next_group, self._slab_at(channel))
        if self.plan.slabs > 1:
            regions.append(Region.of_all(self.sums.at(group)))
        if sink.residual is not None:
            frames = Part(block.start, block.frames, self.plan.step)
            regions.append(Region(sink.residual, Part(group, 1, 1).times(GROUP), frames))
        packed = self._packed(block.slab.first, group)
        if self.is_kept:
            is_new = next_index == self.blocks.first
            either = [(is_new, unpacked), (~is_new, Region.of_all(self._packed(channel, next_group)))]
            ahead = Lookahead(k, self.method.turns, regions, either)
        else:
            ahead = Lookahead(k, self.method.turns, [*regions, unpacked])
        with k.when(index == self.blocks.first if self.is_kept else True):
            conv.pack(k, group, block.slab, packed)
        self.method.multiply(block, packed, ahead.turn)

    def _add_up(self, block: Block, group: hx.Scalar) -> None:
        k = self.k
        if self.plan.slabs == 1:
            self._write(block, group)
            return
        with k.when(block.slab.stop == self.conv.in_channels):
            self._write(block, group)
        with k.otherwise():
            for each in self.method.outputs(block, group):
                sums = self.sums.at(group, each.vector, each.row)
                for j, value in enumerate(each.values):
                    sums.vector[j * LANES] = value + hx.where(
                        block.slab.first == 0, 0.0, sums.vector[j * LANES]
                    )

    def _write(self, block: Block, group: hx.Scalar) -> None:
        k, method, sink, costs = self.k, self.method, self.sink, self.plan.costs
        lanes = sink.tensor.dtype.lanes
        is_aligned = costs.overlap == 0 and costs.width % lanes == 0
        for each in method.outputs(block, group):
            values = each.values
            if self.plan.slabs > 1:
                sums = self.sums.at(group, each.vector, each.row)
                values = [value + sums.vector[j * LANES] for j, value in enumerate(values)]
            values = method.in_order(self.conv.biased(each.channel, values))
            if is_aligned:
                sink.write(k, each.channel, block.start + each.vector * costs.width, values)
            else:
                for j, value in enumerate(values):
                    method.results.vector[each.row, each.vector * costs.width + j * LANES] = value
        if not is_aligned:
            for t, store in sink.covering(k, block.start, block.frames):
                for row, o in self.conv.channels_of(k, group):
                    store(o, loose_windows(method.results, row, t, lanes // LANES))
