"""The loops of a product or convolution on the matrix unit.

Threads take turns at the unit, so one multiplies while the others pack and run epilogues, and DMA brings in
what they need next. Each loop nest has two phases, so that the first block is packed while weights arrive.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import hvxdsl as hx
from hvxdsl.ops.checks import misuse
from hvxdsl.ops.elements import Operand, require_operands, tensors_in
from hvxdsl.ops.hmx import sweeps
from hvxdsl.ops.hmx.blocking import Blocking, Problem, choose_blocking
from hvxdsl.ops.hmx.geometry import DEFAULT_VTCM, SIDE, VECTORS, Geometry
from hvxdsl.ops.hmx.overflow import watching
from hvxdsl.ops.hmx.patches import Block, Columns, Patches, cut, group_at, parted
from hvxdsl.ops.hmx.sweeps import Stage
from hvxdsl.ops.sharing import maybe_range, threads_of
from hvxdsl.ops.views import Frame, Size, broadcast_strides, ceil_div, is_known, round_up, unravel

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


def _is_far(tensor: Operand) -> bool:
    """Whether DMA should carry it. What is broadcast is small, and goes through the cache."""
    if not isinstance(tensor, hx.Tensor) or tensor.memory == "vtcm":
        return False
    axes = [*zip(tensor.strides[-3:], tensor.max_shape[-3:], strict=True)]
    return not any(is_known(step, 0) and size > 1 for step, size in axes) and is_known(axes[-1][0], 1)


def _aligned(product: Product) -> tuple[hx.Tensor, list[Any]]:
    """The input, and the target and the operands in one shape. With one tap, lines may be joined."""
    y, x, geometry = product.y, product.x, product.geometry
    outputs = [y, *product.epilogue.operands]
    groups: list[Sequence[int]] = [[axis] for axis in range(len(y.shape) - 1)]
    is_pointwise = geometry == Geometry(geometry.dtype, geometry.channels) and all(
        is_known(each, 0) for each in product.origin
    )
    if is_pointwise and x.max_shape[:-1] == y.max_shape[:-1]:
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
    far = [each.dtype for each in outputs if _is_far(each)]
    lines, width, columns = outputs[0].max_shape[-3:]
    problem = Problem(product.geometry, lines, width, columns, x.dtype if _is_far(x) else None, far)
    vtcm = product.vtcm // (k.threads if k.in_parallel else 1)
    blocking = choose_blocking(problem, threads_of(k), vtcm)
    if blocking is None:
        raise misuse(f"a row of this product's tiles does not fit in {vtcm:,} bytes of VTCM")
    buffers = {
        name: k.scratch(*each, per_thread=k.in_parallel, memory="vtcm")
        for name, each in blocking.buffers.items()
    }
    for each in tensors_in([*outputs, *product.prologue.operands]):
        if each.memory != "vtcm" and not _is_far(each) and is_known(each.strides[-1], 1):
            k.prefetch(
                each, *[0] * len(each.shape), count=hx.minimum(each.shape[-1], 0xFFFF // each.dtype.size)
            )
    nest = _Nest(k, product, x, outputs, blocking, buffers)
    nest.share_rows() if blocking.shares_rows else nest.share_columns()


def _share(count: Size, thread: Size, threads: int) -> tuple[Size, Size]:
    return ceil_div(count * thread, threads), ceil_div(count * (thread + 1), threads)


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

    def _phases(self) -> Iterator[tuple[Size, Size, dict[str, hx.Tensor], Patches]]:
        """All threads end the first before any starts the second."""
        k, product, threads = self._k, self._product, self._blocking.threads
        for phase in k.range(2, peel=False):
            loop: Iterable[Size] = k.parallel(threads, peel=False) if threads > 1 else [0]
            for thread in loop:
                own = {
                    name: each.at(thread if each.shape[0] > 1 else 0) for name, each in self._buffers.items()
                }
                patches = Patches(
                    k, self._x, product.origin, product.prologue, product.fill, self._blocking, own
                )
                yield phase, thread, own, patches
                k.wait()

    def share_rows(self) -> None:
        k, threads = self._k, self._blocking.threads
        channels, columns = Columns(0, self._x.shape[-1]), Columns(0, self._columns)
        for phase, thread, own, patches in self._phases():
            first, stop = _share(math.prod(self._counts), thread, threads)
            with k.when(phase == 0):
                with k.when(first < stop):
                    patches.fetch(self._block(first), channels)
                self._fetch_tables(own, columns)
                low, high = _share(ceil_div(self._columns, SIDE), thread, threads)
                self._fetch_weights(own["right"], low, low, high - low)
                k.wait(leave=1)
            # Each trip finishes one block and packs the next.
            for number in k.range(first + phase, hx.where(phase == 0, first, stop) + 1, peel=False):
                with k.when(number > first):
                    block = self._block(number - 1)
                    self._fetch_operands(own, block, columns)
                    self._multiply(own, patches, block, columns)
                    k.wait()
                    self._finish(own, block, columns)
                with k.when(number < stop):
                    patches.pack(self._block(number), channels)
                with k.when(number + 1 < stop):
                    patches.fetch(self._block(number + 1), channels)

    def share_columns(self) -> None:
        k, blocking, lanes = self._k, self._blocking, self._product.geometry.dtype.lanes
        step = blocking.wide * SIDE
        for number in maybe_range(k, math.prod(self._counts)):
            block = self._block(number)
            for phase, thread, own, patches in self._phases():
                first, stop = (
                    each * lanes for each in _share(ceil_div(self._columns, lanes), thread, blocking.threads)
                )
                stop = hx.minimum(stop, self._columns)
                with k.when(phase == 0):
                    low, high = (
                        hx.minimum(each * lanes, self._x.shape[-1])
                        for each in _share(ceil_div(self._x.shape[-1], lanes), thread, blocking.threads)
                    )
                    channels = Columns(
                        _share(ceil_div(self._x.shape[-1], lanes), thread, blocking.threads)[0] * lanes,
                        hx.clip(high - low, 0, blocking.channel_share),
                    )
                    with k.when(channels.number > 0):
                        patches.fetch(block, channels)
                    self._stream_weights(own, first, stop)
                    k.wait(leave=1)
                    with k.when(channels.number > 0):
                        patches.pack(block, channels)
                with k.otherwise():
                    for start in k.range(first, stop, step, peel=False):
                        columns = Columns(start, hx.clip(stop - start, 1, step))
                        self._fetch_operands(own, block, columns)
                        self._multiply(own, patches, block, columns)
                        self._stream_weights(own, start + step, stop)
                        k.wait(leave=1)
                        self._finish(own, block, columns)
                        k.wait(leave=int("output 0" in own and _is_far(self._y)))

    def _stream_weights(self, own: dict[str, hx.Tensor], first: Size, stop: Size) -> None:
        columns = Columns(first, hx.clip(stop - first, 0, self._blocking.wide * SIDE))
        self._fetch_tables(own, columns)
        self._fetch_weights(own["right"], 0, first // SIDE, ceil_div(columns.number, SIDE))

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

    def _fetch_tables(self, own: dict[str, hx.Tensor], columns: Columns) -> None:
        k, tables, count = self._k, self._product.tables, ceil_div(columns.number, SIDE)
        if tables is None:
            for first, word in ((0, _HALF_ONE), (SIDE, 0)):
                own["tables"].vector[0, first] = k.splat(hx.u32, word)
        else:
            k.copy(
                own["tables"].part(0, count),
                tables.part(hx.minimum(columns.first // SIDE, tables.shape[0] - 1), count),
            )

    def _places(self, own: dict[str, hx.Tensor], block: Block, columns: Columns) -> list[tuple[Any, Any]]:
        """For the target and each operand: the block's part of it, and where the epilogue finds that."""
        places, spare = [], (own[name] for name in own if name.startswith("output"))
        for each in self._outputs:
            shape = (*block.shape, columns.number)
            far = (
                cut(each.at(*block.image), (*block.corner, columns.first), shape)
                if isinstance(each, hx.Tensor)
                else each
            )
            buffer = next(spare, None) if _is_far(each) else None
            places.append((far, far if buffer is None else cut(buffer, [0] * 3, shape)))
        return places

    def _fetch_operands(self, own: dict[str, hx.Tensor], block: Block, columns: Columns) -> None:
        for far, near in self._places(own, block, columns)[1:]:
            if near is not far:
                self._k.copy(near, far)

    def _multiply(self, own: dict[str, hx.Tensor], patches: Patches, block: Block, columns: Columns) -> None:
        left, results, count = patches.tiles(block), own["results"], ceil_div(columns.number, SIDE)
        across, down, *within = results.strides
        self._k.multiply_tiles(
            results.view((block.tall, count, *results.shape[2:]), strides=(down, across, *within)),
            left,
            own["right"].part(0, count).part(0, left.shape[1] * left.shape[2], axis=1),
            own["tables"] if self._product.tables is None else own["tables"].part(0, count),
        )

    def _finish(self, own: dict[str, hx.Tensor], block: Block, columns: Columns) -> None:
        k, geometry, epilogue = self._k, self._product.geometry, self._product.epilogue
        places, lanes = self._places(own, block, columns), geometry.dtype.lanes
        with watching(k) as watch:
            for group in maybe_range(k, ceil_div(columns.number, lanes)):
                count = group_at(columns.first + group * lanes, self._columns, lanes)
                self._unpack(own, block, group * geometry.together)
                sums = own["sums"].view(
                    (*block.shape, count), strides=(self._blocking.pitch * lanes, lanes, 1)
                )
                parts = [
                    each.part(group * lanes, count, 2) if isinstance(each, hx.Tensor) else each
                    for _, each in places
                ]
                for pixel in sweeps.pixels(k, sums):
                    target, *operands = (
                        each.at(*pixel) if isinstance(each, hx.Tensor) else each for each in parts
                    )
                    watch(sums.window(*pixel, 0))
                    values = sweeps.evaluate(
                        k, epilogue, sums.at(*pixel), operands, (geometry.dtype, target.dtype)
                    )
                    sweeps.store(k, target, values, lanes, watch)
        far, near = places[0]
        if near is not far:
            k.copy(far, near)

    def _unpack(self, own: dict[str, hx.Tensor], block: Block, first: Size) -> None:
        """From the results' tiles to a vector for each row."""
        k, together, results = self._k, self._product.geometry.together, own["results"]
        vectors = results.view((results.shape[0], results.shape[1] * VECTORS, results.shape[3]))

        def move(vector: Size, row: Size, apart: Size) -> None:
            for number, each in enumerate(
                parted([vectors.vector[first + at, vector, 0] for at in range(together)])
            ):
                own["sums"].vector[row + number * apart, 0] = each

        if self._blocking.is_dealt:
            for vector in k.range(VECTORS, peel=False):
                for tile in k.range(block.tall, peel=False):
                    move(tile * VECTORS + vector, vector * together * block.tall + tile, block.tall)
        else:
            for vector in k.range(block.tall * VECTORS, peel=False):
                move(vector, vector * together, 1)
