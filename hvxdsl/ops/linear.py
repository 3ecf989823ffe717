"""Matrix products."""

from __future__ import annotations

from collections.abc import Sequence

import hvxdsl as hx
from hvxdsl.ops import rowwise
from hvxdsl.ops.checks import misuse
from hvxdsl.ops.elements import Function, Operand, identity
from hvxdsl.ops.hmx.geometry import KIND
from hvxdsl.ops.hmx.matrices import multiply
from hvxdsl.ops.hmx.sweeps import Stage
from hvxdsl.ops.product.nest import Product
from hvxdsl.ops.product.packing import Weights, pack_tensor
from hvxdsl.ops.product.quantising import quantise_blocks
from hvxdsl.ops.sharing import common_scratch
from hvxdsl.ops.views import Size, differ, is_known, rearranged, require_adjacent, require_tensors

_LEFT_TYPES = {
    "f32": (hx.f32,),
    "f16": (hx.f16,),
    "8-bit": (hx.u8, hx.i8),
    **dict.fromkeys(("4-bit", KIND), (hx.f32, hx.f16)),
}


def require_left(a: hx.Tensor, kind: str, zero: Size) -> None:
    require_adjacent(a)
    if a.dtype not in _LEFT_TYPES[kind]:
        raise misuse(f"{kind} weights multiply {' or '.join(map(str, _LEFT_TYPES[kind]))}, not {a!r}")
    low, high = (0, 0) if a.dtype.is_float else (0, 255) if a.dtype is hx.u8 else (-128, 127)
    if not (
        low <= zero <= high
        if is_known(zero)
        else low < high and isinstance(zero, hx.Scalar) and zero.dtype is hx.i32
    ):
        raise misuse(
            f"the zero point of {a!r}, is {zero!r}, but must be {low}..{high}"
            + ", or an i32 scalar" * (low < high)
        )


def matmul(
    k: hx.Builder,
    c: hx.Tensor,
    a: hx.Tensor,
    b: Weights | hx.Tensor,
    transpose_b: bool = False,
    epilogue: Function | None = None,
    operands: Sequence[Operand] = (),
    a_zero: hx.Scalar | int = 0,
    precision: hx.DType | None = None,
) -> None:
    """`c = epilogue(a @ b, *operands)`, with leading axes broadcast as NumPy's are."""
    require_tensors(c=c, a=a)
    if isinstance(b, hx.Tensor) and len(b.shape) > 1:
        b = pack_tensor(k, b, transpose_b, precision)
    elif transpose_b or not isinstance(b, Weights):
        raise misuse(
            "b must be a tensor of matrices, or what ops.pack_weights gives, which cannot be transposed"
        )
    require_left(a, b.kind, a_zero)
    if len(c.shape) == 1:
        c = c.view((1, *c.shape))
    rank, panels = len(c.shape), b.panels
    rows = a.shape[-2] if len(a.shape) > 1 else 1
    if (
        differ(a.shape[-1], b.depth)
        or differ(c.shape[-1], b.columns)
        or differ(rows, c.shape[-2])
        or max(len(a.shape), len(panels.shape) - 1) > rank
    ):
        sizes = [
            "?" if not is_known(each) else str(each) for each in (*panels.shape[:-3], b.depth, b.columns)
        ]
        raise misuse(f"{c!r}, is not the product of {a!r}, and [{', '.join(sizes)}]")
    if b.kind == "8-bit" and (a.alignment < 4 or a.padded().max_shape[-1] % 4):
        copy = common_scratch(k, a.dtype, a.shape)
        rowwise.map(k, copy, identity, a)
        a = copy
    elif b.kind == "4-bit":
        a = quantise_blocks(k, a)
    a = rearranged(a, [None] * (rank - len(a.shape)) + [*range(len(a.shape))])
    if b.kind == KIND:
        multiply(k, c, a, panels, Stage(epilogue, operands))
        return
    # Axes that the weights lack are more rows.
    Product(k, c, a, b, rank - 2 if len(panels.shape) > 3 else 0, a_zero).run(epilogue, operands)
