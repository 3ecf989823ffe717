"""Elementwise functions, reductions, softmax and norms."""

from __future__ import annotations

from collections.abc import Sequence

import hvxdsl as hx
from hvxdsl.ops.blocks import Rows, map_blocks, row_blocks
from hvxdsl.ops.checks import misuse
from hvxdsl.ops.elements import Function, Operand, identity
from hvxdsl.ops.views import checked_axis, differ, rearranged, require_tensors

_REDUCTIONS = {
    "sum": Rows.sum,
    "mean": Rows.mean,
    "mean_square": Rows.mean_square,
    "max": Rows.max,
    "min": Rows.min,
}


def map(
    k: hx.Builder,
    y: hx.Tensor | Sequence[hx.Tensor],
    function: Function,
    *operands: Operand,
    widen: bool = False,
) -> None:
    """`y = function(*operands)`, a vector at a time. With several targets, the function gives a tuple."""
    targets = [*y] if isinstance(y, tuple | list) and y else [y]
    for target in targets:
        require_tensors(y=target)
    map_blocks(k, targets, function, operands, widen)  # type: ignore[arg-type]


def reduce(
    k: hx.Builder,
    y: hx.Tensor,
    kind: str,
    x: hx.Tensor,
    *operands: Operand,
    axis: int = -1,
    function: Function | None = None,
    epilogue: Function | None = None,
) -> None:
    """Reduce `function(x, *operands)` along an axis, which `y` lacks or has with size 1."""
    require_tensors(y=y, x=x)
    if kind not in _REDUCTIONS:
        raise misuse(f"the reduction is {kind!r}, but must be one of {', '.join(_REDUCTIONS)}")
    axis, rank = checked_axis(axis, x), len(x.shape)
    kept = rearranged(y, [*range(axis), None, *range(axis, rank - 1)]) if len(y.shape) == rank - 1 else y
    shape = [*x.shape[:axis], 1, *x.shape[axis + 1 :]]
    if len(kept.shape) != rank or any(differ(*sizes) for sizes in zip(kept.shape, shape, strict=True)):
        raise misuse(f"{y!r}, cannot hold a reduction along axis {axis} of {x!r}")
    for rows in row_blocks(k, x, kept, *operands, axis=axis):
        rows.store(
            kept, (epilogue or identity)(_REDUCTIONS[kind](rows, x, *operands, function=function or identity))
        )


def softmax(k: hx.Builder, y: hx.Tensor, x: hx.Tensor, axis: int = -1, log: bool = False) -> None:
    """`exp(x) / sum(exp(x))` along an axis, or its logarithm."""
    _require_floats(y, x)
    kept = None if log or _is_awkward_to_read(y) else y
    for rows in row_blocks(k, x, y, axis=axis):
        peak = rows.max(x)
        total = rows.sum(x, peak, function=lambda v, m: hx.math.exp(v - m), into=kept)
        if log:
            rows.map(y, lambda v, m, offset: v - m - offset, x, peak, hx.math.log(total))
        elif kept is None:
            rows.map(y, lambda v, m, scale: hx.math.exp(v - m) * scale, x, peak, hx.math.reciprocal(total))
        else:
            rows.map(y, lambda weight, scale: weight * scale, y, hx.math.reciprocal(total))


def layer_norm(
    k: hx.Builder,
    y: hx.Tensor,
    x: hx.Tensor,
    gain: Operand | None = None,
    bias: Operand | None = None,
    epsilon: float = 1e-5,
    axis: int = -1,
    epilogue: Function | None = None,
    operands: Sequence[Operand] = (),
) -> None:
    """`(x - mean) / sqrt(variance + epsilon) * gain + bias` along an axis."""
    _require_floats(x, x if epilogue else y)
    # Keeping x - mean in y saves working it out again, if y can hold it and is not needed for anything else.
    centred = y if y.dtype is hx.f32 and not operands and not _is_awkward_to_read(y) else None
    for rows in row_blocks(k, x, y, gain, bias, *operands, axis=axis):
        mean = rows.mean(x)
        # A second pass, as sum(x * x) - sum(x) ** 2 / n cancels badly when the mean is large.
        variance = rows.mean_square(x, mean, function=lambda v, m: v - m, into=centred)
        source, offset = (x, mean) if centred is None else (centred, None)
        _scale(rows, y, source, offset, hx.math.rsqrt(variance + epsilon), gain, bias, epilogue, operands)


def rms_norm(
    k: hx.Builder,
    y: hx.Tensor,
    x: hx.Tensor,
    gain: Operand | None = None,
    bias: Operand | None = None,
    epsilon: float = 1e-5,
    axis: int = -1,
    epilogue: Function | None = None,
    operands: Sequence[Operand] = (),
) -> None:
    """`x / sqrt(mean(x * x) + epsilon) * gain + bias` along an axis."""
    _require_floats(x, x if epilogue else y)
    for rows in row_blocks(k, x, y, gain, bias, *operands, axis=axis):
        _scale(rows, y, x, None, hx.math.rsqrt(rows.mean_square(x) + epsilon), gain, bias, epilogue, operands)


def _scale(
    rows: Rows,
    y: hx.Tensor,
    x: hx.Tensor,
    mean: hx.Vector | None,
    scale: hx.Vector,
    gain: Operand | None,
    bias: Operand | None,
    epilogue: Function | None,
    operands: Sequence[Operand],
) -> None:
    def affine(
        v: hx.Vector, m: hx.Vector, s: hx.Vector, g: hx.Vector, b: hx.Vector, *rest: hx.Vector
    ) -> object:
        v = (v if mean is None else v - m) * s
        v = v if gain is None else v * g
        return (epilogue or identity)(v if bias is None else v + b, *rest)

    rows.map(y, affine, *(0.0 if each is None else each for each in (x, mean, scale, gain, bias)), *operands)


def _is_awkward_to_read(y: hx.Tensor) -> bool:
    """A dense output may end inside a vector, so it may hold no whole one."""
    return y._storage.is_ragged


def _require_floats(y: hx.Tensor, x: hx.Tensor) -> None:
    require_tensors(y=y, x=x)
    for each in (y, x):
        if not each.dtype.is_float:
            raise misuse(f"{each!r}, must be f32 or f16")
