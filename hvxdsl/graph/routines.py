"""The routine for each kind of step. Their names are what a profile shows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import hvxdsl as hx
from hvxdsl import ops
from hvxdsl.graph import nodes
from hvxdsl.graph.arithmetic import Formula
from hvxdsl.ops import movement, recurrent, scalars
from hvxdsl.ops.winograd import convolve_winograd

Operands = Sequence[Any]

copy = hx.function(movement.copy)
gather = hx.function(movement.gather)
iota = hx.function(movement.iota)
scatter = hx.function(scalars.scatter)
running_sum = hx.function(scalars.running_sum)
exact_sum = hx.function(scalars.exact_sum)
rank = hx.function(scalars.rank)
lstm = hx.function(recurrent.lstm)
winograd = hx.function(convolve_winograd)
gru = hx.function(recurrent.gru)


@hx.function
def elementwise(k: hx.Builder, y: hx.Tensor, formula: Formula, operands: Operands) -> None:
    ops.map(k, y, formula, *operands, widen=True)


@hx.function
def scalar_elementwise(k: hx.Builder, y: hx.Tensor, formula: Formula, operands: Operands) -> None:
    scalars.map_scalars(k, y, formula, *operands)


@hx.function
def reduce(k: hx.Builder, y: hx.Tensor, x: hx.Tensor, how: nodes.Reduce) -> None:
    ops.reduce(k, y, how.kind, x, axis=how.axis)


@hx.function
def softmax(k: hx.Builder, y: hx.Tensor, x: hx.Tensor, how: nodes.Softmax) -> None:
    ops.softmax(k, y, x, axis=how.axis, log=how.log)


@hx.function
def norm(
    k: hx.Builder, y: hx.Tensor, x: hx.Tensor, how: nodes.Norm, epilogue: Formula | None, operands: Operands
) -> None:
    normalise = ops.layer_norm if how.centred else ops.rms_norm
    normalise(k, y, x, epsilon=how.epsilon, axis=how.axis, epilogue=epilogue, operands=operands)


@hx.function
def matmul(
    k: hx.Builder,
    y: hx.Tensor,
    a: hx.Tensor,
    b: Any,
    transposed: bool,
    epilogue: Formula | None,
    operands: Operands,
) -> None:
    ops.matmul(k, y, a, b, transpose_b=transposed, epilogue=epilogue, operands=operands)


@hx.function
def conv(
    k: hx.Builder,
    y: hx.Tensor,
    x: hx.Tensor,
    taps: Any,
    padding: Any,
    epilogue: Formula | None,
    operands: Operands,
) -> None:
    ops.conv2d(k, y, x, taps, padding=padding, epilogue=epilogue, operands=operands)


@hx.function
def attention(k: hx.Builder, y: hx.Tensor, inputs: Sequence[hx.Tensor], scale: float) -> None:
    queries, keys, values, *mask = inputs
    ops.attention(k, y, queries, keys, values, scale=scale, mask=mask[0] if mask else None)
