"""Which tensors `--precision int8` holds as bytes, and the calls for their products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import hvxdsl as hx
from hvxdsl import ops
from hvxdsl.graph import integers, nodes
from hvxdsl.graph.arithmetic import Formula
from hvxdsl.graph.fusion import Step
from hvxdsl.graph.graph import known
from hvxdsl.graph.nodes import Node, Type

if TYPE_CHECKING:
    from hvxdsl.graph.memory import Memory

_TAKE_BYTES = (nodes.MatMul, nodes.Conv, nodes.Norm, nodes.Copy, nodes.Concat, nodes.Reduce)


def byte_type(dtype: Type) -> hx.DType:
    return hx.u8 if dtype.kind == "u" else hx.i8


def choose_bytes(steps: Sequence[Step]) -> frozenset[Node]:
    """The 8-bit results that only vector code writes and reads."""
    found = {step.result for step in steps if integers.is_byte(step.result.dtype)}
    for step in steps:
        if step.is_scalar or not (step.anchor is None or isinstance(step.anchor.operation, _TAKE_BYTES)):
            found -= {step.result, *(x.node for x in step.reads)}
    return frozenset(found)


def record_product(
    memory: Memory, node: Node, y: hx.Tensor, epilogue: Formula | None, operands: Sequence[Any]
) -> None:
    k, how, (x, w, x_zero, w_zero) = memory.k, node.operation, node.inputs
    left, values, zeros = (
        memory.tensor(x, byte_type(x.dtype)),
        known(w, "weights"),
        known(w_zero, "zero points"),
    )
    zero = memory.place(x_zero)[0] if x_zero.uniform is None else x_zero.uniform
    if isinstance(how, nodes.Conv):
        layout = how.groups, how.stride, how.dilation, how.transposed
        taps = memory.once((w, w_zero, layout), lambda: ops.pack_filter(k, values, *layout, zero=zeros))
        integer_conv(k, y, left, taps, how.padding, epilogue, operands, zero)
    else:
        weights = memory.once((w, w_zero), lambda: ops.pack_weights(k, values, zero=zeros))
        integer_matmul(k, y, left, weights, epilogue, operands, zero)


@hx.function
def integer_conv(
    k: hx.Builder,
    y: hx.Tensor,
    x: hx.Tensor,
    taps: Any,
    padding: Any,
    epilogue: Any,
    operands: Any,
    zero: Any,
) -> None:
    ops.conv2d(k, y, x, taps, padding, epilogue, operands, zero)


@hx.function
def integer_matmul(
    k: hx.Builder, y: hx.Tensor, a: hx.Tensor, b: Any, epilogue: Any, operands: Any, zero: Any
) -> None:
    ops.matmul(k, y, a, b, epilogue=epilogue, operands=operands, a_zero=zero)
