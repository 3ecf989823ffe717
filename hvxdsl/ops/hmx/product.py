"""The loops of a product or convolution on the matrix unit.

Threads take turns at the unit, so one multiplies while the others pack and run epilogues, and DMA brings in
what they need next. Each loop nest has two phases, so that the first block is packed while weights arrive.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import hvxdsl as hx
from hvxdsl.ops.checks import misuse
from hvxdsl.ops.elements import require_operands, tensors_in
from hvxdsl.ops.hmx.blocking import Blocking, Problem, choose_blocking
from hvxdsl.ops.hmx.geometry import DEFAULT_VTCM, SIDE, Geometry
from hvxdsl.ops.hmx.patches import Block, Columns, Patches, ReadyTiles, channels_first
from hvxdsl.ops.hmx.results import Results, is_far
from hvxdsl.ops.hmx.sweeps import Stage
from hvxdsl.ops.sharing import maybe_range, threads_of
from hvxdsl.ops.views import Frame, Size, at_most, broadcast_strides, ceil_div, is_known, round_up, unravel

_HALF_ONE = 0x3C00


@dataclass(frozen=True)
class Product:
    """`y = epilogue(prologue(x) convolved with the panels)`. Both are [..., line, pixel, channel].

    The prologue's tensors have an element for each channel.
    """

    y: hx.Tensor
    x: hx.Tensor
    panels: hx.Tensor  # [column of tiles, depth, 32], as the unit reads them.
    geometry: Geometry
    origin: Sequence[Size] = (0, 0)  # The input that the first tap of the first output reads.
    epilogue: Stage = field(default_factory=Stage)
    prologue: Stage = field(default_factory=Stage)
    vtcm: int = DEFAULT_VTCM
    # For bytes: the input's zero point, and a conversion table for each column of tiles.
    fill: int = 0
    tables: hx.Tensor | None = None
    # Whole tensors in VTCM may lie in tiles, if the product is pointwise or for `y` if its lines fill whole
    # vectors. `y` and the epilogue's operands count from 0.
    x_tiles: hx.Tensor | None = None
    output_tiles: Mapping[int, hx.Tensor] = field(default_factory=dict)
    moments: hx.Tensor | None = (
        None  # See `moments.new_moments`. Those of the columns of an f16 `y` are added.
    )


def _aligned(product: Product) -> tuple[hx.Tensor, list[Any]]:
    """The input, and the target and the operands in one shape. With one tap, lines may be joined."""
    y, x, geometry = product.y, product.x, product.geometry
    outputs = [y, *product.epilogue.operands]
    groups: list[Sequence[int]] = [[axis] for axis in range(len(y.shape) - 1)]
    is_pointwise = geometry == Geometry(geometry.dtype, geometry.channels) and all(
        is_known(each, 0) for each in product.origin
    )
    if is_pointwise and x.max_shape[:-1] == y.max_shape[:-1] and all(map(at_most, y.shape[:-1], x.shape)):
        rows = x.view((*y.shape[:-1], 1), strides=(*x.strides[:-1], 0))
        groups = Frame(y.shape, y.max_shape, [rows, *outputs]).merged(range(len(y.shape) - 1))
        groups = [*[[]] * (2 - len(groups)), *groups]
        x = _grouped(x, x.strides, (*y.shape[:-1], x.shape[-1]), groups)
    return x, [
        _grouped(each, broadcast_strides(each, y.shape, y.max_shape), y.shape, groups)
        if isinstance(each, hx.Tensor)
        else each
        for each in outputs
    ]


def _grouped(
    tensor: hx.Tensor, strides: Sequence[Size], shape: Sequence[Size], groups: Sequence[Sequence[int]]
) -> hx.Tensor:
    sizes = [math.prod(shape[axis] for axis in group) for group in groups]
    steps = [strides[group[-1]] if group else 0 for group in groups]
    return tensor.view((*sizes, shape[-1]), strides=(*steps, 1 if is_known(shape[-1], 1) else strides[-1]))


def run_product(k: hx.Builder, product: Product) -> None:
    require_operands([*product.epilogue.operands, *product.prologue.operands])
    x, outputs = _aligned(product)
    far = [each.dtype for each in outputs if is_far(each)]
    is_planar = product.geometry.takes_planes and not is_known(x.strides[-1], 1)
    lines, width, columns = outputs[0].max_shape[-3:]
    problem = Problem(
        product.geometry,
        lines,
        width,
        columns,
        x.dtype if is_far(channels_first(x) if is_planar else x) else None,
        far,
        is_planar,
        product.x_tiles is None,
        frozenset(product.output_tiles),
    )
    vtcm = product.vtcm // (k.threads if k.in_parallel else 1)
    blocking = choose_blocking(problem, threads_of(k), vtcm)
    if blocking is None:
        raise misuse(f"a row of this product's tiles does not fit in {vtcm:,} bytes of VTCM")
    buffers = {
        name: k.scratch(*each, per_thread=k.in_parallel, memory="vtcm")
        for name, each in blocking.buffers.items()
    }
    for each in tensors_in([*outputs, *product.prologue.operands]):
        if each.memory != "vtcm" and not is_far(each) and is_known(each.strides[-1], 1):
            k.prefetch(
                each, *[0] * len(each.shape), count=hx.minimum(each.shape[-1], 0xFFFF // each.dtype.size)
            )
    nest = _Nest(k, product, x, outputs, blocking, buffers)
    nest.share_rows() if blocking.shares_rows else nest.share_columns()


class _Thread(NamedTuple):
    number: Size
    left: Patches | ReadyTiles
    right: hx.Tensor
    tables: hx.Tensor
    results: Results


class _Nest:
    def __init__(
        self,
        k: hx.Builder,
        product: Product,
        x: hx.Tensor,
        outputs: Sequence[Any],
        blocking: Blocking,
        buffers: dict[str, hx.Tensor],
    ) -> None:
        self._k, self._product, self._x, self._outputs = k, product, x, outputs
        self._blocking, self._buffers = blocking, buffers
        self._y, rows = outputs[0], product.geometry.tile_rows
        *images, lines, width, self._columns = self._y.shape
        self._steps = [blocking.lines, blocking.width]
        if blocking.lines == 1 and not is_known(width):
            # The blocks of a line whose length is known only now are as even as those of one that was known.
            tiles, sharers = (
                hx.maximum(ceil_div(width, rows), 1),
                blocking.threads if blocking.shares_rows else 1,
            )
            tall = ceil_div(tiles, round_up(ceil_div(tiles, blocking.tall), sharers))
            self._steps[1] = hx.clip(tall, 1, blocking.tall) * rows
        self._counts = [*images, *map(ceil_div, (lines, width), self._steps)]
        *most_images, most_lines, most_width, _ = self._y.max_shape
        narrowest = self._steps[1] if is_known(self._steps[1]) else rows
        self._most = [*most_images, ceil_div(most_lines, blocking.lines), ceil_div(most_width, narrowest)]

    def _block(self, number: Size) -> Block:
        blocking, geometry = self._blocking, self._product.geometry
        *image, down, across = unravel(number, self._counts, self._most)
        corner, shape = [down * self._steps[0], across * self._steps[1]], []
        for first, step, size, most in zip(
            corner, self._steps, self._y.shape[-3:], (blocking.lines, blocking.width), strict=False
        ):
            is_even = is_known(size) and size % step == 0
            shape.append(step if is_even else hx.clip(hx.minimum(size - first, step), 1, most))
        rows = shape[0] * blocking.pitch if blocking.lines > 1 else shape[1]
        return Block(image, corner, shape, ceil_div(rows, geometry.tile_rows))

    def _phases(self) -> Iterator[tuple[Size, _Thread]]:
        """All threads end the first before any starts the second."""
        k, product, blocking = self._k, self._product, self._blocking
        for phase in k.range(2, peel=False):
            loop: Iterable[Size] = k.parallel(blocking.threads, peel=False) if blocking.threads > 1 else [0]
            for number in loop:
                own = {
                    name: each.at(number if each.shape[0] > 1 else 0) for name, each in self._buffers.items()
                }
                left = (
                    Patches(k, self._x, product.origin, product.prologue, product.fill, blocking, own)
                    if product.x_tiles is None
                    else ReadyTiles(product.x_tiles, product.geometry)
                )
                moments = None if product.moments is None else product.moments.at(number)
                results = Results(
                    k, self._outputs, product.output_tiles, product.epilogue, moments, blocking, own
                )
                yield phase, _Thread(number, left, own["right"], own["tables"], results)
                k.wait()

    def _share(self, count: Size, thread: _Thread) -> tuple[Size, Size]:
        first, stop = (ceil_div(count * (thread.number + each), self._blocking.threads) for each in (0, 1))
        return first, stop

    def share_rows(self) -> None:
        k, channels, columns = self._k, Columns(0, self._x.shape[-1]), Columns(0, self._columns)
        for phase, thread in self._phases():
            first, stop = self._share(math.prod(self._counts), thread)
            with k.when(phase == 0):
                with k.when(first < stop):
                    thread.left.fetch(self._block(first), channels)
                self._fetch_tables(thread.tables, columns)
                low, high = self._share(ceil_div(self._columns, SIDE), thread)
                self._fetch_weights(thread.right, low, low, high - low)
                k.wait(leave=1)
            # Each trip finishes one block and packs the next.
            for number in k.range(first + phase, hx.where(phase == 0, first, stop) + 1, peel=False):
                with k.when(number > first):
                    block = self._block(number - 1)
                    self._multiply(thread, block, columns)
                    k.wait()
                    thread.results.finish(block, columns)
                with k.when(number < stop):
                    thread.left.pack(self._block(number), channels)
                with k.when(number + 1 < stop):
                    thread.left.fetch(self._block(number + 1), channels)

    def _own_columns(self, total: Size, thread: _Thread) -> tuple[Size, Size]:
        """Where a share of whole vectors starts and stops."""
        lanes = self._product.geometry.dtype.lanes
        first, stop = self._share(ceil_div(total, lanes), thread)
        return first * lanes, hx.minimum(stop * lanes, total)

    def share_columns(self) -> None:
        k, step = self._k, self._blocking.wide * SIDE
        for number in maybe_range(k, math.prod(self._counts)):
            block = self._block(number)
            for phase, thread in self._phases():
                first, stop = self._own_columns(self._columns, thread)
                with k.when(phase == 0):
                    low, high = self._own_columns(self._x.shape[-1], thread)
                    channels = Columns(low, hx.clip(high - low, 0, self._blocking.channel_share))
                    with k.when(channels.number > 0):
                        thread.left.fetch(block, channels)
                    self._stream_weights(thread, first, stop)
                    k.wait(leave=1)
                    with k.when(channels.number > 0):
                        thread.left.pack(block, channels)
                with k.otherwise():
                    for start in k.range(first, stop, step, peel=False):
                        columns = Columns(start, hx.clip(stop - start, 1, step))
                        self._multiply(thread, block, columns)
                        self._stream_weights(thread, start + step, stop)
                        k.wait(leave=1)
                        k.wait(leave=thread.results.finish(block, columns))

    def _stream_weights(self, thread: _Thread, first: Size, stop: Size) -> None:
        columns = Columns(first, hx.clip(stop - first, 0, self._blocking.wide * SIDE))
        self._fetch_tables(thread.tables, columns)
        self._fetch_weights(thread.right, 0, first // SIDE, ceil_div(columns.number, SIDE))

    def _fetch_weights(self, right: hx.Tensor, place: Size, first: Size, count: Size) -> None:
        geometry, panels = self._product.geometry, self._product.panels
        length = geometry.segments * geometry.segment_tiles(self._x.shape[-1]) * SIDE**2
        target, source = (
            each.view((each.shape[0], length), strides=(each.strides[0], 1)).part(
                hx.minimum(start, each.shape[0] - 1), count
            )
            for each, start in ((right, place), (panels, first))
        )
        self._k.copy(target, source)

    def _fetch_tables(self, own: hx.Tensor, columns: Columns) -> None:
        k, tables, count = self._k, self._product.tables, ceil_div(columns.number, SIDE)
        if tables is None:
            for first, word in ((0, _HALF_ONE), (SIDE, 0)):
                own.vector[0, first] = k.splat(hx.u32, word)
        else:
            k.copy(
                own.part(0, count),
                tables.part(hx.minimum(columns.first // SIDE, tables.shape[0] - 1), count),
            )

    def _multiply(self, thread: _Thread, block: Block, columns: Columns) -> None:
        thread.results.fetch(block, columns)
        left, count, tables = thread.left.tiles(block), ceil_div(columns.number, SIDE), thread.tables
        self._k.multiply_tiles(
            thread.results.tiles(block, columns),
            left,
            thread.right.part(0, count).part(0, left.shape[1] * left.shape[2], axis=1),
            tables if self._product.tables is None else tables.part(0, count),
        )
