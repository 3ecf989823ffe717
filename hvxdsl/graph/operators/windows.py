"""Operators that slide a window: convolutions and pooling."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hvxdsl.graph import integers, nodes, sizes
from hvxdsl.graph.graph import Graph, known
from hvxdsl.graph.nodes import FLOAT, UnsupportedError
from hvxdsl.graph.operators.table import operator
from hvxdsl.graph.sizes import Size, spell
from hvxdsl.graph.views import View

AUTO_PADS = ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
_FEW = 7
_Numbers = Sequence[int] | None


@dataclass(frozen=True)
class Window:
    """How a filter moves along one axis."""

    taps: int
    stride: int
    dilation: int
    before: Size
    after: Size

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def padded(self, total: Size, auto_pad: str) -> Window:
        before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        return Window(self.taps, self.stride, self.dilation, before, total - before)


def _windows(
    x: View, taps: Sequence[int], strides: _Numbers, dilations: _Numbers, pads: _Numbers
) -> list[Window]:
    count = x.rank - 2
    pads = pads or [0] * 2 * count
    columns = taps, strides or [1] * count, dilations or [1] * count, pads[:count], pads[count:]
    if (
        count < 1
        or any(len(each) != count for each in columns)
        or min(map(min, columns[:3])) < 1
        or min(pads) < 0
    ):
        raise UnsupportedError(f"has a kernel, strides, dilations or pads that do not suit {spell(x.shape)}")
    return [Window(*each) for each in zip(*columns, strict=True)]


def _slid(g: Graph, window: Window, size: Size, auto_pad: str, ceil_mode: int = 0) -> tuple[Window, Size]:
    """With its padding settled, and the number of its positions."""
    if auto_pad.startswith("SAME"):
        count = sizes.ceil_divide(size, window.stride)
        return window.padded(
            sizes.maximum((count - 1) * window.stride + window.span - size, 0), auto_pad
        ), count
    room = size + window.before + window.after - window.span
    count = room // window.stride + 1
    if ceil_mode:
        # No window starts in the padding after the data.
        count = sizes.minimum(
            sizes.ceil_divide(room, window.stride) + 1, sizes.ceil_divide(size + window.before, window.stride)
        )
    g.require_at_least(count, 1, f"has a window of {window.span} for an axis of size {size}")
    return window, count


def _convolve(
    g: Graph, x: View, w: View, windows: list[Window], counts: list[Size], group: int, transposed: bool
) -> View:
    filters, depth = known(w, "weights").shape[:2]
    inputs, outputs = (filters, depth * group) if transposed else (depth * group, filters)
    if not x.is_float or filters % group:
        raise UnsupportedError(f"cannot convolve {x.dtype} with {spell(w.shape)} in {group} groups")
    g.agree(x.shape[1], inputs, f"has weights for {inputs} channels, but gets {spell(x.shape)}")
    g.require_at_least(x.count, 1, "convolves an empty tensor")
    x = x.broadcast((x.shape[0], inputs, *x.shape[2:]))
    if len(windows) == 1 and transposed and group == 1 and _has_narrow_phases(g, windows[0], outputs):
        return _by_phases(g, x, w, windows[0], counts[0])
    if len(windows) == 1:
        x, w = (each.pick([0, 1, None, 2]) for each in (x, w))
        return _convolve(g, x, w, [Window(1, 1, 1, 0, 0), *windows], [1, *counts], group, transposed).at(2, 0)
    if len(windows) > 2:
        return _by_planes(g, x, w, windows, counts, group, transposed)
    padding = []
    for axis, window in enumerate(windows, 2):
        if not isinstance(window.before, int) and transposed:
            raise UnsupportedError("has padding that depends on a run-time size")
        x = x if isinstance(window.before, int) else g.pad(x, axis, window.before, 0)
        padding.append(window.before if isinstance(window.before, int) else 0)
    strides, dilations = tuple(each.stride for each in windows), tuple(each.dilation for each in windows)
    found = None if transposed and group > 1 else integers.factors(g, x, w, int(transposed))
    pixels = (found.x if found else x).moved(1, -1)
    if not pixels.has_rows and inputs <= _FEW:
        # Padding each pixel to a vector would make the image many times its size.
        pixels = g.copy(pixels, is_dense=True)
    pixels = g.rows(pixels) if pixels.compact() == pixels else g.copy(pixels)
    operation = nodes.Conv(group, strides, dilations, tuple(padding), transposed)
    shape = (x.shape[0], *counts, outputs)
    if found:
        return found.real(
            g.node(operation, [pixels, found.weights, *found.zeros], shape, integers.SUM)
        ).moved(-1, 1)
    return g.node(operation, [pixels, w], shape, x.dtype).moved(-1, 1)


def _has_narrow_phases(g: Graph, window: Window, outputs: int) -> bool:
    is_plain = window.dilation == 1 and isinstance(window.before, int) and not g.uses_integers
    return is_plain and window.stride > 1 and outputs * window.stride <= nodes.LANES


def _by_phases(g: Graph, x: View, w: View, window: Window, count: Size) -> View:
    """A transposed convolution as a plain one, whose channels are `stride` frames and fill more lanes."""
    (inputs, outputs, _), stride = (array := known(w, "weights")).shape, window.stride
    split = np.pad(array, ((0, 0), (0, 0), (0, -window.taps % stride))).reshape(inputs, outputs, -1, stride)
    taps, frames = split.shape[2], sizes.ceil_divide(count + window.before, stride)
    filters = g.constant(split[:, :, ::-1].transpose(3, 1, 0, 2).reshape(-1, inputs, taps))
    phases = _convolve(g, x, filters, [Window(taps, 1, 1, taps - 1, 0)], [frames], 1, False)
    joined = g.reshape(phases.moved(1, -1), (x.shape[0], frames * stride, outputs))
    return joined.slice(1, window.before, count).moved(-1, 1)


def _by_planes(
    g: Graph, x: View, w: View, windows: list[Window], counts: list[Size], group: int, transposed: bool
) -> View:
    """One convolution of one axis less for each tap along the first, whose positions join the batch."""
    (window, *others), (count, *rest), size = windows, counts, x.shape[2]
    total = None
    for tap in range(window.taps):
        reach = tap * window.dilation - window.before
        place = g.iota(count) - reach if transposed else g.iota(count) * window.stride + reach
        index = place / window.stride if transposed else place
        is_inside = (
            (place >= 0)
            & (index < size)
            & g.apply("equal", index * (window.stride if transposed else 1), place)
        )
        planes = g.where(is_inside.placed([2], x.rank), g.take(x, 2, g.clip(index, 0, size - 1)), 0).moved(
            2, 1
        )
        batch = g.reshape(planes.moved(2, -1), (x.shape[0] * count, *x.shape[3:], x.shape[1])).moved(-1, 1)
        term = _convolve(g, batch, w.at(2, tap), others, rest, group, transposed)
        total = term if total is None else total + term
    assert total is not None
    return g.reshape(total, (x.shape[0], count, *total.shape[1:])).moved(1, 2)


def biased(y: View, bias: View | None) -> View:
    return y if bias is None else y + bias.placed([1], y.rank)


@operator("Conv", auto_pad=AUTO_PADS, kernel_shape=())
def conv(
    g: Graph,
    x: View,
    w: View,
    bias: View | None = None,
    auto_pad: str = "NOTSET",
    dilations: _Numbers = None,
    group: int = 1,
    pads: _Numbers = None,
    strides: _Numbers = None,
) -> View:
    windows = _windows(x, known(w, "weights").shape[2:], strides, dilations, pads)
    slid = [_slid(g, window, size, auto_pad) for window, size in zip(windows, x.shape[2:], strict=True)]
    return biased(
        _convolve(g, x, w, [each for each, _ in slid], [count for _, count in slid], group, False), bias
    )


@operator("ConvTranspose", auto_pad=AUTO_PADS, kernel_shape=())
def conv_transpose(
    g: Graph,
    x: View,
    w: View,
    bias: View | None = None,
    auto_pad: str = "NOTSET",
    dilations: _Numbers = None,
    group: int = 1,
    output_padding: _Numbers = None,
    output_shape: _Numbers = None,
    pads: _Numbers = None,
    strides: _Numbers = None,
) -> View:
    windows, counts = _windows(x, known(w, "weights").shape[2:], strides, dilations, pads), []
    for axis, (window, size) in enumerate(zip(windows, x.shape[2:], strict=True)):
        whole = (size - 1) * window.stride + window.span + (output_padding[axis] if output_padding else 0)
        count = whole - window.before - window.after
        if output_shape or auto_pad.startswith("SAME"):
            count = output_shape[axis - len(windows)] if output_shape else size * window.stride
            windows[axis] = window.padded(sizes.maximum(whole - count, 0), auto_pad)
        g.require_at_least(count, 1, "crops its whole output")
        counts.append(count)
    return biased(_convolve(g, x, w, windows, counts, group, True), bias)


def _pooled(g: Graph, kind: str, windows: View) -> View:
    """Along the last axis. A reduction would fill only a quarter of each vector with bytes."""
    taps = windows.shape[-1]
    if kind == "max" and integers.is_byte(windows.dtype) and isinstance(taps, int) and taps <= _FEW:
        return functools.reduce(
            functools.partial(g.apply, "maximum"), (windows.at(-1, tap) for tap in range(taps))
        )
    return g.reduce(kind, windows, [windows.rank - 1]).at(-1, 0)


def _pool(
    kind: str,
    g: Graph,
    x: View,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: _Numbers = None,
    pads: _Numbers = None,
    strides: _Numbers = None,
) -> View:
    """One axis at a time, as a maximum or sum over a box is separable."""
    if kind == "max" and (parts := integers.activations(g, x)) and (parts.scale.uniform or 0) > 0:
        x = parts.values
    else:
        parts = None
    lowest = -np.inf if x.is_float else max(np.iinfo(x.dtype).min, -(2**31))
    peak, divisor = x.node.peak, g.constant(1, FLOAT)
    for axis, given in enumerate(_windows(x, kernel_shape, strides, dilations, pads), 2):
        size = x.shape[axis]
        window, count = _slid(g, given, size, auto_pad, ceil_mode)
        after = sizes.maximum((count - 1) * window.stride + window.span - size - window.before, 0)
        if count_include_pad and window.dilation > 1 and not sizes.at_most(after, window.after):
            raise UnsupportedError(
                "counts padding that a dilated window overhangs, on which ONNX and onnxruntime disagree"
            )
        padded = g.pad(x, axis, window.before, after, lowest if kind == "max" else 0)
        # Padding never wins, so it is no mask.
        padded.node.peak = peak
        x = _pooled(g, kind, padded.windows(axis, count, window.stride, window.taps, window.dilation))
        if kind == "sum":
            first = g.iota(count) * window.stride - window.before
            low, high = (-window.before, size + window.after) if count_include_pad else (0, size)
            places = (first + tap * window.dilation for tap in range(window.taps))
            inside = sum(
                (g.cast((each >= low) & (each < high), FLOAT) for each in places), g.constant(0, FLOAT)
            )
            divisor = divisor * inside.placed([axis], x.rank)
    if parts:
        return integers.dequantised(g, parts._replace(values=x))
    return x * (1 / divisor) if kind == "sum" else x


operator("MaxPool", auto_pad=AUTO_PADS, storage_order=())(functools.partial(_pool, "max"))
operator("AveragePool", auto_pad=AUTO_PADS)(functools.partial(_pool, "sum"))
