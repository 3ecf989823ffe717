"""The nest of loops that every dense convolution shares. `cost.py` describes it."""

from __future__ import annotations

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import hvxdsl as hx
from hvxdsl.ops.conv.cost import Costs, Keep, Plan, Problem
from hvxdsl.ops.conv.microkernel import GROUP, Filter
from hvxdsl.ops.frames import (
    FETCH_BYTES,
    Sink,
    Source,
    Workspace,
    loose_windows,
    prefetch,
    prefetch_frames,
)
from hvxdsl.ops.partition import Part, starts
from hvxdsl.ops.permutes import LANES, Index, ceil_div

MARGIN_BYTES = 4 * 128  # Of `Method.rows`.


@dataclass(frozen=True)
class Block:
    """A span's `index`th block: `frames` outputs from frame `start`, from `vectors` of a slab's input."""

    index: Index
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
    """The arithmetic of one block, in the scratch of one thread."""

    k: hx.Builder
    workspace: Workspace
    conv: Filter
    source: Source
    plan: Plan
    thread: Index = field(kw_only=True, default=0)
    # One tensor holds every thread's copy, so that any of them can renew it all.
    scratch: dict[str, hx.Tensor] = field(init=False, default_factory=dict)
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
    def load(self, block: Block, channels: Part) -> None:
        """Bring some of the slab's channels into scratch."""

    @abstractmethod
    def multiply(self, block: Block, packed: hx.Tensor) -> None:
        """Multiply the slab by one group's weights."""

    @abstractmethod
    def outputs(self, block: Block, group: Index) -> Iterator[Outputs]:
        """Loops on the DSP over what `multiply` made."""

    def in_order(self, values: list[hx.Vector]) -> list[hx.Vector]:
        """Put the values of one `Outputs` in the order of their frames."""
        return values

    def shared(self, name: str, dtype: hx.DType, shape: tuple[int, ...]) -> hx.Tensor:
        """Scratch for a block, which all its groups read."""
        self.scratch[name] = self.workspace.get(name, dtype, (self.plan.blocks_at_once, *shape))
        return self.scratch[name].at(self.thread if self.plan.shares_blocks else 0)

    def own(self, name: str, dtype: hx.DType, shape: tuple[int, ...]) -> hx.Tensor:
        """Scratch for a group, which is each thread's own."""
        self.scratch[name] = self.workspace.get(name, dtype, (self.k.threads, *shape))
        return self.scratch[name].at(self.thread)

    def rows(self, name: str, dtype: hx.DType, frames: int, groups: int = 1) -> hx.Tensor:
        """The same as a group's rows, which may be read up to two vectors beyond either end."""
        margin = 2 * LANES
        memory = self.own(name, dtype, (groups * GROUP * frames + 2 * margin,))
        return memory.view((groups * GROUP, frames), offset=margin)


def problem_of(conv: Filter, source: Source, sink: Sink, others: int = 0) -> Problem:
    x, y = source.tensor, sink.tensor
    has_residual = sink.residual is not None
    others += has_residual * bytes_of(y)
    weights = conv.out_channels * conv.in_channels * conv.taps * conv.dtype.size
    once = bytes_of(x) + bytes_of(y) + weights + others
    sizes = (x.dtype.size, y.dtype.size, conv.dtype.size)
    shape = (conv.in_channels, conv.groups, conv.taps, y.shape[1], x.shape[0])
    return Problem(*shape, *sizes, conv.packing_packets, conv.is_transposed, has_residual, others, once)


def bytes_of(tensor: hx.Tensor) -> int:
    return tensor.max_shape[0] * int(tensor.strides[0]) * tensor.dtype.size


def convolve_in_blocks(method: Method, sink: Sink, length: hx.Scalar) -> None:
    """Write the first `length` frames of `sink`."""
    k, conv, plan = method.k, method.conv, method.plan
    for run in Part.whole(conv.groups).cut(k, plan.run):
        for start in starts(k, length, plan.span * plan.step, sink.tensor.shape[1]):
            frames = hx.minimum(length - start, plan.span * plan.step)
            for slab in Part.whole(conv.in_channels).cut(k, plan.slab):
                _Passage(method, sink, run, slab, start, frames).record()


class _Passage:
    """One slab's passage through one run and one span, which is `frames` from `start`."""

    def __init__(
        self, method: Method, sink: Sink, run: Part, slab: Part, start: Index, frames: hx.Scalar
    ) -> None:
        self.method, self.sink = method, sink
        self.run, self.slab, self.start, self.frames = run, slab, start, frames
        self.k, self.conv, self.plan = method.k, method.conv, method.plan
        self.x, self.lead = method.source.tensor, self.conv.lead * self.conv.dilation
        self.costs, self.residence = self.plan.costs, self.plan.residence
        self.packed = method.workspace.get("weights", self.conv.dtype, self.plan.packed_shape)
        self.sums = (
            method.workspace.get("sums", hx.f32, self.plan.sums_shape) if self.plan.sums_apart else None
        )

    def record(self) -> None:
        k, plan = self.k, self.plan
        if plan.keep is Keep.BOTH:
            with k.when(self.start == 0):
                self._pack()
        elif plan.keep is not Keep.NOTHING:
            self._pack()
        blocks = Part(0, (self.frames + plan.step - 1) // plan.step, plan.span)
        for each in blocks.dealt(k, 1) if plan.shares_blocks else blocks.cut(k, 1):
            index = each.first
            frames = hx.minimum(self.frames - index * plan.step, plan.step)
            vectors = (frames + self.costs.overlap + self.costs.width - 1) // self.costs.width
            self._block(Block(index, self.start + index * plan.step, frames, vectors, self.slab), each.thread)

    def _pack(self) -> None:
        for channels in self.slab.cut(self.k, self.plan.packing_band):
            for batch in self.run.dealt(self.k, self.residence.packing_batch):
                self._renew(self.start, self.slab.first, self.run.first)
                for group in batch.each(self.k):
                    packed = self.packed.at(self._place(group))
                    self.conv.pack(self.k, group, channels, packed, self.slab.first)

    def _place(self, group: Index, thread: Index = 0) -> Index:
        """Where a group's weights for this slab are packed."""
        if self.plan.keep is Keep.NOTHING:
            return thread
        earlier_slabs = self.slab.first // self.plan.slab if self.plan.keep is Keep.BOTH else 0
        return earlier_slabs * self.plan.run + group - self.run.first

    def _block(self, block: Block, thread: Index) -> None:
        k, plan = self.k, self.plan
        in_parts = Part.cut if plan.shares_blocks else Part.dealt
        for band in in_parts(replace(self.slab, thread=thread), k, self.residence.band):
            self._renew(block.start, band.first, self.run.first)
            frames = block.frames + self.costs.reach
            prefetch_frames(k, self.x, band.times(plan.x_rows), block.start - self.lead, frames)
            replace(self.method, thread=band.thread).load(block, band)
        for batch in in_parts(replace(self.run, thread=thread), k, self.residence.batch):
            self._renew(block.start, self.slab.stop, batch.first)
            method = replace(self.method, thread=batch.thread)
            for group in batch.each(k):
                packed = self.packed.at(self._place(group, batch.thread))
                if plan.keep is Keep.NOTHING:
                    self.conv.pack(k, group, self.slab, packed, self.slab.first)
                elif self.residence.kept_weights < 1:
                    _prefetch_all(k, packed)
                method.multiply(block, packed)
                self._add_up(method, block, group)

    def _add_up(self, method: Method, block: Block, group: hx.Scalar) -> None:
        """Add a group's outputs to those of the earlier slabs, which are in the sink or in `sums`."""
        k, conv, sink = self.k, self.conv, self.sink
        write = functools.partial(self._write, method, block, group)
        is_first = self.slab.first == 0
        if self.plan.slabs == 1:
            write(conv, sink)
        elif self.sums is None:
            with k.when(is_first):
                write(conv, sink)
            with k.otherwise():
                write(replace(conv, bias=None), replace(sink, residual=sink.tensor))
        else:
            with k.when(self.slab.stop == conv.in_channels):
                write(conv, sink)
            with k.otherwise():
                for each in method.outputs(block, group):
                    sums = self._sums_for(self.sums, block, group, each)
                    for j, value in enumerate(each.values):
                        sums.vector[j * LANES] = value + hx.where(is_first, 0.0, sums.vector[j * LANES])

    def _sums_for(self, sums: hx.Tensor, block: Block, group: hx.Scalar, each: Outputs) -> hx.Tensor:
        row = (group - self.run.first) * GROUP + each.row
        return sums.at(block.index * self.plan.vectors + each.vector, row)

    def _write(self, method: Method, block: Block, group: hx.Scalar, conv: Filter, sink: Sink) -> None:
        k, width, lanes = self.k, self.costs.width, sink.tensor.dtype.lanes
        is_aligned = self.costs.overlap == 0 and width % lanes == 0
        for each in method.outputs(block, group):
            values = each.values
            if self.sums is not None:
                sums = self._sums_for(self.sums, block, group, each)
                values = [value + sums.vector[j * LANES] for j, value in enumerate(values)]
            values = method.in_order(conv.biased(each.channel, values))
            if is_aligned:
                sink.write(k, each.channel, block.start + each.vector * width, values)
            else:
                for j, value in enumerate(values):
                    method.results.vector[each.row, each.vector * width + j * LANES] = value
        if not is_aligned:
            for t, store in sink.covering(k, block.start, block.frames):
                for row, o in conv.channels_of(k, group):
                    store(o, loose_windows(method.results, row, t, lanes // LANES))

    def _renew(self, start: Index, channel: Index, group: Index) -> None:
        """Prefetch all that should stay, so that the oldest lines in the cache are those that have passed.

        The block at `start` has got as far as this input channel and this group.
        """
        k, plan = self.k, self.plan
        if not self.residence.renews:
            return
        for tensor in self.method.scratch.values():
            _prefetch_all(k, tensor)
        held, size = self.packed.shape[0], math.prod(self.packed.shape[1:])
        kept = int(size * self.residence.kept_weights)
        if kept == size:
            _prefetch_all(k, self.packed)
        elif kept >= self.packed.dtype.lanes:
            prefetch(k, self.packed.view((held, size)), 0, 0, kept - kept % self.packed.dtype.lanes, held)
        if plan.keeps_sums:
            if self.sums is None:
                prefetch_frames(k, self.sink.tensor, self.run.times(GROUP), self.start, self.frames)
            else:
                _prefetch_all(k, self.sums)
            if (mask := self.method.source.extent.mask) is not None:
                prefetch_frames(k, mask.view((1, *mask.shape)), Part.whole(1), self.start, self.frames)
        if self.residence.keeps_edges:
            self._renew_edges(start, channel, group)

    def _renew_edges(self, start: Index, channel: Index, group: Index) -> None:
        """The rows that are done share a line with the next block, and the others with the last."""
        k, plan, x = self.k, self.plan, self.x
        edges = (start + plan.step, start)
        is_last = self.slab.stop == self.conv.in_channels
        channels = self.slab
        if plan.keep is Keep.BOTH:
            channels, group = Part.whole(self.conv.in_channels), hx.where(is_last, group, self.run.first)
        if plan.edge_lines:
            for part, edge in zip(channels.split(channel), edges, strict=True):
                line = (edge - self.lead) // x.dtype.lanes * x.dtype.lanes
                prefetch_frames(k, x, part.times(plan.x_rows), line, plan.edge_lines * x.dtype.lanes)
        if plan.step % self.sink.tensor.dtype.lanes:
            with k.when(is_last if plan.keep is Keep.SUMS else True):
                for part, edge in zip(self.run.split(group), edges, strict=True):
                    prefetch_frames(k, self.sink.tensor, part.times(GROUP), edge, 1)


def _prefetch_all(k: hx.Builder, tensor: hx.Tensor) -> None:
    size, rows = bytes_of(tensor) // tensor.dtype.size, ceil_div(bytes_of(tensor), FETCH_BYTES)
    k.prefetch(tensor.view((rows, size // rows)), 0, 0, count=size // rows, rows=rows)
