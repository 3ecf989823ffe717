"""Resize, one axis at a time: each result is a weighted sum of a few gathered neighbours."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from hvxdsl.graph import sizes
from hvxdsl.graph.graph import Graph, known
from hvxdsl.graph.nodes import FLOAT, INT, UnsupportedError
from hvxdsl.graph.operators.movement import axes_of
from hvxdsl.graph.operators.table import operator
from hvxdsl.graph.sizes import Size
from hvxdsl.graph.views import View

_TRANSFORMS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
]
_NEAREST = {
    "round_prefer_floor": ("ceil", -0.5),
    "round_prefer_ceil": ("floor", 0.5),
    "floor": ("floor", 0),
    "ceil": ("ceil", 0),
}
_LARGEST_DENOMINATOR = 4096


def _scaled(size: Size, scale: float) -> Size:
    if isinstance(size, int):
        return int(np.float32(size) * np.float32(scale))
    ratio = Fraction(scale).limit_denominator(_LARGEST_DENOMINATOR)
    # The product is rounded to f32 before its floor is taken, which can lose a whole number.
    multiples = np.arange(1 << 12) * ratio.denominator
    if not np.array_equal(
        np.floor(multiples.astype(FLOAT) * np.float32(scale)), np.arange(1 << 12) * ratio.numerator
    ):
        raise UnsupportedError(f"scales a run-time size by {scale}, which f32 does not do exactly")
    return size * ratio.numerator // ratio.denominator


def _sources(g: Graph, size: Size, count: Size, scale: View, transform: str, crop: Sequence[float]) -> View:
    """Where each result lies in the input."""
    x, before, after = g.cast(g.iota(count), FLOAT), g.constant(size, FLOAT), g.constant(count, FLOAT)
    centred, steps = (x + 0.5) / scale - 0.5, g.apply("maximum", after - 1, 1)
    start, end = crop
    match transform:
        case "asymmetric":
            return x / scale
        case "align_corners":
            return x * (before - 1) / steps
        case "pytorch_half_pixel":
            return g.where(after > 1, centred, 0)
        case "half_pixel_symmetric":
            return before / 2 * (1 - after / (scale * before)) + centred
        case "tf_crop_and_resize":
            cropped = (before - 1) * start + x * (end - start) * (before - 1) / steps
            return g.where(after > 1, cropped, (before - 1) * (0.5 * (start + end)))
    return centred


def _weight(g: Graph, distance: View, mode: str, a: float) -> View:
    if mode == "linear":
        return g.apply("maximum", 1 - distance, 0)
    near = (distance * (a + 2) - (a + 3)) * distance * distance + 1
    far = ((distance * a - 5 * a) * distance + 8 * a) * distance - 4 * a
    return g.where(distance <= 1, near, g.where(distance < 2, far, 0))


def _interpolate(
    g: Graph, x: View, axis: int, places: View, mode: str, a: float, shrink: float, exclude_outside: int
) -> View:
    size, floor = x.shape[axis], g.apply("floor", places)
    reach = math.ceil((1 if mode == "linear" else 2) / shrink)
    indices, weights = [], []
    for tap in range(1 - reach, reach + 1):
        indices.append(index := g.cast(floor, INT) + tap)
        weight = _weight(g, g.apply("abs", g.apply("fraction", places) - tap) * shrink, mode, a)
        weights.append(g.where((index >= 0) & (index < size), weight, 0) if exclude_outside else weight)
    if exclude_outside or shrink < 1:
        weights = [each / sum(weights[1:], weights[0]) for each in weights]
    terms = [
        g.take(x, axis, g.clip(index, 0, size - 1)) * weight.placed([axis], x.rank)
        for index, weight in zip(indices, weights, strict=True)
    ]
    return sum(terms[1:], terms[0])


def _targets(
    g: Graph, before: list[Size], scales: View | None, wanted: View | None, policy: str
) -> list[tuple[Size, View]]:
    """The new size of each axis, and its scale."""
    if wanted is None or wanted.count == 0:
        factors = known(scales, "scales").tolist()
        return [
            (_scaled(size, each), g.constant(each, FLOAT)) for size, each in zip(before, factors, strict=True)
        ]
    pairs = list(zip(before, g.sizes(wanted, 1), strict=True))
    if policy == "stretch":
        return [(new, _ratio(g, new, old)) for old, new in pairs]
    fixed = known(g.constant(np.array(pairs, object)), "sizes")
    scale = (min if policy == "not_larger" else max)(fixed[:, 1] / fixed[:, 0])
    return [(int(scale * old + 0.5), g.constant(scale, FLOAT)) for old in fixed[:, 0]]


def _ratio(g: Graph, new: Size, old: Size) -> View:
    whole = sizes.exact_quotient(new, old)
    return g.constant(new, FLOAT) / g.constant(old, FLOAT) if whole is None else g.constant(whole, FLOAT)


@operator(
    "Resize",
    mode=["nearest", "linear", "cubic"],
    nearest_mode=list(_NEAREST),
    coordinate_transformation_mode=_TRANSFORMS,
    keep_aspect_ratio_policy=["stretch", "not_larger", "not_smaller"],
)
def resize(
    g: Graph,
    x: View,
    roi: View | None = None,
    scales: View | None = None,
    wanted: View | None = None,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> View:
    if mode != "nearest" and not x.is_float:
        raise UnsupportedError(f"cannot interpolate {x.dtype}")
    chosen = list(range(x.rank)) if axes is None else axes_of(x, axes)
    is_crop = coordinate_transformation_mode == "tf_crop_and_resize"
    if is_crop and (wanted is None or wanted.count == 0):
        raise UnsupportedError("crops by scales, but can crop only to sizes")
    crops: Any = known(roi, "regions").reshape(2, -1).T.tolist() if is_crop else [[0, 1]] * len(chosen)
    targets = _targets(g, [x.shape[axis] for axis in chosen], scales, wanted, keep_aspect_ratio_policy)
    inside = g.constant(True)
    for axis, (count, scale), crop in zip(chosen, targets, crops, strict=True):
        size = x.shape[axis]
        if scale.uniform == 1 and crop == [0, 1]:
            continue
        g.require_at_least(size, 1, "resizes an empty tensor")
        places = _sources(g, size, count, scale, coordinate_transformation_mode, crop)
        if is_crop:
            inside &= ((places >= 0) & (places <= g.constant(size - 1, FLOAT))).placed([axis], x.rank)
        if mode == "nearest":
            rounding, offset = _NEAREST[nearest_mode]
            x = g.take(x, axis, g.clip(g.cast(g.apply(rounding, places + offset), INT), 0, size - 1))
        else:
            shrink = min(known(scale, "scales").item(), 1) if antialias else 1
            x = _interpolate(g, x, axis, places, mode, cubic_coeff_a, shrink, exclude_outside)
    return g.where(inside, x, extrapolation_value)
