"""The loops of recurrent layers, over inputs that have been projected already.

A history is [steps + 1, batch, hidden], and the caller fills its first row. Gates are in ONNX's order.
"""

from __future__ import annotations

from typing import Any

import hvxdsl as hx
from hvxdsl import ops


def _gates(x: hx.Tensor, count: int) -> list[hx.Tensor]:
    width = x.shape[-1] // count
    return [x.view((*x.shape[:-1], width), offset=gate * width, strides=x.strides) for gate in range(count)]


def _as_factor(k: hx.Builder, state: hx.Tensor, weights: ops.Weights) -> hx.Tensor:
    """The state stays in f32, but f16 weights multiply a rounded copy."""
    if weights.kind == state.dtype.name:
        return state
    rounded = k.scratch(hx.f16, state.shape)
    ops.map(k, rounded, lambda v: v, state)
    return rounded


def lstm(
    k: hx.Builder,
    hidden: hx.Tensor,
    cell: hx.Tensor,
    projected: hx.Tensor,
    weights: Any,
    peepholes: hx.Tensor | None = None,
) -> None:
    gates = k.scratch(hx.f32, projected.shape[1:])
    peeps = [] if peepholes is None else [peepholes.at(gate) for gate in range(3)]

    def update(
        c: hx.Vector, i: hx.Vector, o: hx.Vector, f: hx.Vector, g: hx.Vector, *p: hx.Vector
    ) -> hx.Vector:
        i, f = (i + p[0] * c, f + p[2] * c) if p else (i, f)
        new: hx.Vector = hx.math.sigmoid(f) * c + hx.math.sigmoid(i) * hx.math.tanh(g)
        return new

    def show(c: hx.Vector, o: hx.Vector, *p: hx.Vector) -> hx.Vector:
        shown: hx.Vector = hx.math.sigmoid(o + p[1] * c if p else o) * hx.math.tanh(c)
        return shown

    for t in k.range(projected.shape[0], peel=False):
        ops.matmul(
            k,
            gates,
            _as_factor(k, hidden.at(t), weights),
            weights,
            epilogue=lambda v, x: v + x,
            operands=[projected.at(t)],
        )
        parts = _gates(gates, 4)
        ops.map(k, cell.at(t + 1), update, cell.at(t), *parts, *peeps)
        ops.map(k, hidden.at(t + 1), show, cell.at(t + 1), parts[1], *peeps)


def gru(
    k: hx.Builder,
    hidden: hx.Tensor,
    projected: hx.Tensor,
    gate_weights: Any,
    candidate_weights: Any,
    bias: hx.Tensor,
    reset_first: bool,
) -> None:
    """`bias` is the recurrent one. The reset gate scales the state if `reset_first`, and else its product."""
    batch, width = hidden.shape[1:]
    gates, gated = k.scratch(hx.f32, (batch, 2 * width)), k.scratch(hx.f32, (batch, width))
    update, reset = _gates(gates, 2)

    def blend(
        v: hx.Vector, b: hx.Vector, x: hx.Vector, z: hx.Vector, r: hx.Vector, h: hx.Vector
    ) -> hx.Vector:
        candidate = hx.math.tanh(x + (v + b if reset_first else r * (v + b)))
        new: hx.Vector = candidate + z * (h - candidate)
        return new

    for t in k.range(projected.shape[0], peel=False):
        x, h = projected.at(t), hidden.at(t)
        terms = [x.view(gates.shape, strides=x.strides), bias.view((2 * width,))]
        ops.matmul(
            k,
            gates,
            _as_factor(k, h, gate_weights),
            gate_weights,
            epilogue=lambda v, x, b: hx.math.sigmoid(v + x + b),
            operands=terms,
        )
        if reset_first:
            ops.map(k, gated, lambda r, state: r * state, reset, h)
        terms = [_gates(bias, 3)[2], _gates(x, 3)[2], update, reset, h]
        ops.matmul(
            k,
            hidden.at(t + 1),
            _as_factor(k, gated if reset_first else h, candidate_weights),
            candidate_weights,
            epilogue=blend,
            operands=terms,
        )
