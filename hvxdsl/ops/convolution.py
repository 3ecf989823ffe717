"""Convolution of images whose channels come last."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import hvxdsl as hx
from hvxdsl.ops import rowwise
from hvxdsl.ops.checks import misuse
from hvxdsl.ops.depthwise import Depthwise
from hvxdsl.ops.elements import WORDS, Function, Operand, identity, require_operands
from hvxdsl.ops.filters import Filter, pair
from hvxdsl.ops.hmx import product as tiles
from hvxdsl.ops.hmx.geometry import KIND
from hvxdsl.ops.hmx.sweeps import Stage
from hvxdsl.ops.linear import require_left
from hvxdsl.ops.product.nest import Product
from hvxdsl.ops.product.packing import Weights
from hvxdsl.ops.sharing import common_scratch, jobs, maybe_range
from hvxdsl.ops.views import (
    Size,
    at_most,
    broadcast_strides,
    ceil_div,
    differ,
    is_known,
    rearranged,
    require_tensors,
    unravel,
)


class _Phase(NamedTuple):
    y: hx.Tensor
    operands: list[Operand]
    weights: list[Size]  # The indices of its weights.
    origin: list[Size]


def conv2d(
    k: hx.Builder,
    y: hx.Tensor,
    x: hx.Tensor,
    filter: Filter,
    padding: int | Sequence[int] = 0,
    epilogue: Function | None = None,
    operands: Sequence[Operand] = (),
    x_zero: hx.Scalar | int = 0,
) -> None:
    """`y = epilogue(x convolved with the filter, *operands)`. Both are [batch, height, width, channels].

    `padding` is that at the top and the left. The shape of `y` settles the rest.
    """
    require_tensors(y=y, x=x)
    require_operands(operands)
    if not isinstance(filter, Filter):
        raise misuse(f"the filter must be what ops.pack_filter gives, not {type(filter).__name__}")
    is_shaped = len(x.shape) == len(y.shape) == 4 and not differ(x.shape[0], y.shape[0])
    if not is_shaped or differ(x.shape[-1], filter.inputs) or differ(y.shape[-1], filter.outputs):
        raise misuse(
            f"this filter takes [n, h, w, {filter.inputs}] to [n, h, w, {filter.outputs}], "
            f"not {[*x.max_shape]} to {[*y.max_shape]}"
        )
    padding, weights = pair("padding", padding, 0), filter.weights
    kind = "8-bit" if filter.dtype.is_integer else filter.dtype.name
    require_left(x, weights.kind if isinstance(weights, Weights) else kind, x_zero)
    if isinstance(weights, hx.Tensor):
        if x.dtype.is_integer:
            centred = common_scratch(k, hx.i16, x.shape)
            rowwise.map(k, centred, lambda v, zero: v - zero, x, x_zero)
            x = centred
        for phase in _phases(k, y, filter, padding, operands):
            rows = Depthwise(k, x, weights.at(*phase.weights), filter.axes, phase.origin)
            rows.run(phase.y, epilogue or identity, phase.operands)
        return
    if weights.kind == KIND:
        convolve_tiles(
            k,
            tiles.Product(y, x, weights.panels, filter.geometry, epilogue=Stage(epilogue, operands)),
            filter,
            padding,
        )
        return
    image, border = _bordered(k, x, filter, padding, y.shape[1:3], x_zero)
    for phase in _phases(k, y, filter, padding, operands):
        c, *rest = (_by_groups(each, phase.y, filter.groups) for each in (phase.y, *phase.operands))
        corner = [origin + each for origin, each in zip(phase.origin, border, strict=True)]
        a = _patches(image, filter, corner, c.shape[2:4])
        Product(k, c, a, _phase_weights(weights, phase.weights), 1, x_zero).run(epilogue, rest)


def convolve_tiles(k: hx.Builder, whole: tiles.Product, filter: Filter, padding: Sequence[int]) -> None:
    """On the matrix unit, as one product for each phase and group."""

    def own(tensor: Any, like: hx.Tensor, group: Size) -> Any:
        is_grouped = filter.groups > 1 and isinstance(tensor, hx.Tensor)
        return _by_groups(tensor, like, filter.groups).at(group) if is_grouped else tensor

    images = _by_groups(whole.x, whole.x, filter.groups)
    for phase in _phases(k, whole.y, filter, padding, whole.epilogue.operands):
        for group in maybe_range(k, filter.groups):
            y, *operands = (own(each, phase.y, group) for each in (phase.y, *phase.operands))
            part = replace(
                whole,
                y=y,
                x=images.at(group),
                panels=whole.panels.at(*phase.weights, group),
                origin=phase.origin,
                epilogue=replace(whole.epilogue, operands=operands),
            )
            tiles.run_product(k, part)


def _phases(
    k: hx.Builder, y: hx.Tensor, filter: Filter, padding: Sequence[int], operands: Sequence[Operand]
) -> Iterator[_Phase]:
    steps = [axis.phases for axis in filter.axes]

    def part(tensor: Any, phase: list[Size]) -> Any:
        if not isinstance(tensor, hx.Tensor) or steps == [1, 1]:
            return tensor
        strides = broadcast_strides(tensor, y.shape, y.max_shape)
        sizes = [
            size // step if is_known(size) and size % step == 0 else ceil_div(size - first, step)
            for size, first, step in zip(y.shape[1:3], phase, steps, strict=True)
        ]
        first_pixel = tensor.view(y.shape, strides=strides).at(0, *phase)
        strides[1:3] = [stride * step for stride, step in zip(strides[1:3], steps, strict=True)]
        return first_pixel.view((y.shape[0], *sizes, y.shape[3]), strides=strides)

    counts = [hx.minimum(*each) for each in zip(steps, y.shape[1:3], strict=True)]
    for down in maybe_range(k, 1 if steps[0] == 1 else counts[0]):
        for across in maybe_range(k, 1 if steps[1] == 1 else counts[1]):
            each_axis = [*zip(filter.axes, padding, (down, across), strict=True)]
            yield _Phase(
                part(y, [down, across]),
                [part(each, [down, across]) for each in operands],
                [axis.weights_of(*place) for axis, *place in each_axis],
                [axis.origin(*place) for axis, *place in each_axis],
            )


def _phase_weights(weights: Weights, phase: Sequence[Size]) -> Weights:
    parts = {name: each.at(*phase) for name, each in vars(weights).items() if isinstance(each, hx.Tensor)}
    return replace(weights, **parts)  # type: ignore[arg-type]


def _by_groups(tensor: Any, like: hx.Tensor, groups: int) -> Any:
    """As [group, batch, height, width, channel]."""
    if not isinstance(tensor, hx.Tensor):
        return tensor
    if groups == 1:
        return rearranged(tensor, [None, *range(4)]) if tensor is like else tensor
    strides, channels = broadcast_strides(tensor, like.shape, like.max_shape), like.max_shape[3] // groups
    return tensor.view((groups, *like.shape[:3], channels), strides=(strides[3] * channels, *strides))


def _bordered(
    k: hx.Builder, x: hx.Tensor, filter: Filter, padding: Sequence[int], outputs: Sequence[Size], zero: Size
) -> tuple[hx.Tensor, list[int]]:
    """The input by groups, in a border of zeros if any tap would leave it; and where in that it starts."""
    image, pitch = _by_groups(x, x, filter.groups), filter.pitch
    each_axis = [*zip(filter.axes, padding, outputs, strict=True)]
    border = [max(-axis.origin(pad, 0), 0) for axis, pad, _ in each_axis]
    read = [hx.maximum(axis.inputs_read(pad, size), 1) for axis, pad, size in each_axis]
    fits = all(
        at_most(axis.inputs_read(pad, size), given)
        for (axis, pad, size), given in zip(each_axis, x.shape[1:3], strict=True)
    )
    has_words = not x.dtype.is_integer or (image.alignment >= 4 and is_known(image.shape[4], pitch))
    # With few channels the loop over them would be short, unless it can run on into the next pixel.
    is_scattered = pitch < WORDS and filter.axes[1].taps > 1 and not is_known(x.strides[2], pitch)
    if fits and has_words and not is_scattered and not any(border):
        return image, border
    height, width = (first + size for first, size in zip(border, read, strict=True))
    inside = [hx.minimum(*sizes) for sizes in zip(read, x.shape[1:3], strict=True)]
    rows = common_scratch(k, x.dtype, (filter.groups, x.shape[0], height, width * pitch))
    _fill_border(
        k,
        rows,
        (border[0], border[1] * pitch),
        (inside[0], inside[1] * pitch if is_known(image.shape[4], pitch) else 0),
        zero,
    )
    copy = rows.view((*rows.shape[:3], width, pitch), strides=(*rows.strides[:3], pitch, 1))
    shape = (*image.shape[:2], *inside, image.shape[4])
    interior = copy.at(0, 0, *border).view(shape, strides=copy.strides)
    rowwise.map(k, interior, identity, image.view(shape, strides=image.strides))
    return copy, border


def _fill_border(
    k: hx.Builder, rows: hx.Tensor, corner: Sequence[int], inside: Sequence[Size], zero: Size
) -> None:
    """Whole vectors are filled, so this must come before the interior is written."""
    lanes, counts, most = rows.dtype.lanes, rows.shape[:2], rows.max_shape[:2]
    fill = k.splat(rows.dtype, zero if is_known(zero) else zero.astype(rows.dtype))
    for job in jobs(k, counts[0] * counts[1], most[0] * most[1]):
        image = rows.padded().at(*unravel(job.number, counts, most))
        for row in k.range(image.shape[0], peel=False):
            for column in k.range(0, corner[1], lanes, peel=False):
                image.vector[row, column] = fill
            is_inside = (row >= corner[0]) & (row < corner[0] + inside[0])
            first = hx.where(is_inside, (corner[1] + inside[1]) // lanes, 0)
            for vector in k.range(first, image.shape[1] // lanes, peel=False):
                image.vector[row, vector * lanes] = fill


def _patches(image: hx.Tensor, filter: Filter, corner: Sequence[Size], outputs: Sequence[Size]) -> hx.Tensor:
    """As [group, batch, output row, output column, tap, tap, channel], with adjacent taps joined."""
    (down, across), pitch, (*outer, row, pixel, _) = filter.axes, filter.pitch, image.strides
    taps, tap_strides = [down.taps, across.taps, pitch], [row * down.dilation, pixel * across.dilation, 1]
    if is_known(tap_strides[1], pitch):
        taps[1:], tap_strides[1:] = [across.taps * pitch], [1]
    strides = (*outer, row * down.stride, pixel * across.stride, *tap_strides)
    return image.at(0, 0, *corner).view((*image.shape[:2], *outputs, *taps), strides=strides)
