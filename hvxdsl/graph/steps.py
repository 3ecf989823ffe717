"""Recording the calls for one step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import hvxdsl as hx
from hvxdsl import ops
from hvxdsl.graph import integer_steps, integers, nodes, routines, winograd
from hvxdsl.graph.arithmetic import FUNCTIONS, Formula
from hvxdsl.graph.fusion import Step
from hvxdsl.graph.graph import Graph
from hvxdsl.graph.memory import Memory, held
from hvxdsl.graph.precision import is_weighty
from hvxdsl.graph.sizes import Size
from hvxdsl.graph.tile_steps import record_tile_step
from hvxdsl.graph.tiling import TileStep
from hvxdsl.graph.views import View
from hvxdsl.ops.winograd import pack_winograd


def record_step(g: Graph, memory: Memory, step: Step) -> None:
    k, result = memory.k, g.whole(step.result)
    operands = [memory.operand(x, _operand_type(memory, step, x)) for x in step.operands]
    if isinstance(step, TileStep):
        record_tile_step(memory, step, result, operands)
        return
    if step.anchor is None:
        routine = routines.scalar_elementwise if step.is_scalar else routines.elementwise
        routine(k, memory.place(result), step.formula, operands)
        return
    how, inputs, epilogue = step.anchor.operation, step.anchor.inputs, step.formula if step.chain else None
    factors = memory.storage.factors(step.anchor)
    match how:
        case _ if integers.is_product(step.anchor):
            integer_steps.record_product(memory, step.anchor, memory.place(result), epilogue, operands)
        case nodes.MatMul():
            a, b = inputs
            weights = memory.tensor(b, factors) if b.numbers is None else _packed(memory, b, factors)
            routines.matmul(
                k,
                memory.place(result),
                memory.tensor(a, factors),
                weights,
                how.transposed,
                epilogue,
                operands,
            )
        case nodes.Conv() if step.is_winograd:
            _winograd(memory, step, result, how, epilogue)
        case nodes.Conv():
            x, w = inputs
            layout = how.groups, how.stride, how.dilation, how.transposed
            taps = memory.once(
                (w, layout, factors), lambda: ops.pack_filter(k, held(w.numbers, factors), *layout)
            )
            routines.conv(
                k, memory.place(result), memory.tensor(x, factors), taps, how.padding, epilogue, operands
            )
        case nodes.Norm():
            routines.norm(k, memory.place(result), memory.tensor(inputs[0]), how, epilogue, operands)
        case nodes.Softmax():
            routines.softmax(k, memory.place(result), memory.tensor(inputs[0]), how)
        case nodes.Attention():
            y = result.moved(-2, -3) if result.rank > 2 else result
            tensors = [*(memory.tensor(x, factors) for x in inputs[:3]), *map(memory.tensor, inputs[3:])]
            routines.attention(k, memory.place(y), tensors, how.scale)
        case nodes.Reduce():
            y = result.placed([axis for axis in range(result.rank + 1) if axis != how.axis], result.rank + 1)
            if step.is_scalar:
                routines.exact_sum(
                    k, memory.place(y), memory.tensor(inputs[0], hx.f32), how.axis, mean=how.kind == "mean"
                )
            else:
                routines.reduce(k, memory.place(y), memory.tensor(inputs[0]), how)
        case nodes.RunningSum():
            routines.running_sum(k, memory.place(result), memory.tensor(inputs[0]), how.axis)
        case nodes.Ranking():
            routines.rank(k, memory.place(result), memory.tensor(inputs[0]), largest=how.largest)
        case nodes.Recurrence():
            _recur(memory, result, how.cell, inputs, factors)
        case nodes.Custom():
            _call_custom(memory, result, how, inputs)
        case nodes.Companion():
            memory.buffers[step.result] = _companion(memory, inputs[0].node, how.position)
        case _:
            _move(memory, result, how, inputs)


def _winograd(memory: Memory, step: Step, result: View, how: nodes.Conv, epilogue: Formula | None) -> None:
    assert step.anchor is not None
    k, (x, w), factors = memory.k, step.anchor.inputs, memory.storage.factors(step.anchor)
    down, across = winograd.axes_of(step.anchor)
    order, taps = (0, down, across, 3), w.pick((0, 1, down + 1, across + 1))
    packed = memory.once((taps, factors), lambda: pack_winograd(k, held(taps.numbers, hx.f32), factors))
    y, frames = memory.place(result.pick(order)), memory.tensor(x.pick(order))
    operands = [memory.operand(each.pick(order), _operand_type(memory, step, each)) for each in step.operands]
    dilations, padding = ((each[down - 1], each[across - 1]) for each in (how.dilation, how.padding))
    routines.winograd(k, y, frames, packed, dilations, padding, memory.storage.spare_vtcm, epilogue, operands)


def _operand_type(memory: Memory, step: Step, x: View) -> hx.DType | None:
    """None if it is read as it lies."""
    if step.is_scalar and x.is_float:
        return hx.f32
    array = x.compact().numbers
    is_table = array is not None and array.squeeze().ndim > 1 and abs(array).max() < np.finfo(np.float16).max
    return (
        memory.storage.dtype(step.result)
        if is_table and is_weighty(x) and step.result.dtype.kind == "f"
        else None
    )


def _move(memory: Memory, y: View, how: nodes.Operation, inputs: Sequence[View]) -> None:
    k = memory.k
    match how:
        case nodes.Iota():
            routines.iota(k, memory.place(y))
        case nodes.Copy():
            assign(memory, y, inputs[0])
        case nodes.Concat():
            start: Size = 0
            for part in inputs:
                assign(memory, y.slice(how.axis, start, part.shape[how.axis]), part)
                start += part.shape[how.axis]
        case nodes.Gather():
            x, offsets = inputs
            layout = memory.size(x.offset), [*map(memory.size, x.strides or (0,))]
            source = memory.buffer(x.node, memory.storage.dtype(y.node))
            routines.gather(k, memory.place(y), source, *layout, memory.tensor(offsets), how.unit)
        case nodes.Scatter():
            data, offsets, updates = inputs
            assign(memory, y, data)
            combine = how.reduction and FUNCTIONS[how.reduction].dsp
            strides = [*map(memory.size, how.strides or (0,))]
            routines.scatter(
                k,
                memory.buffer(y.node),
                memory.tensor(updates),
                strides,
                memory.tensor(offsets),
                how.unit,
                combine or None,
            )


def assign(memory: Memory, y: View, x: View) -> None:
    """Copy, with as many axes merged as both sides allow."""
    x = x.broadcast(y.shape)
    live = [axis for axis, size in enumerate(y.shape) if size != 1]
    y, x = y.pick(live), x.pick(live)
    for axis in reversed(range(y.rank - 1)):
        shape = (*y.shape[:axis], y.shape[axis] * y.shape[axis + 1], *y.shape[axis + 2 :])
        target, source = y.reshaped(shape), x.reshaped(shape)
        if target is not None and source is not None:
            y, x = target, source
    # Only a copy along rows converts as it goes.
    converts = x.has_rows and y.has_rows and x.numbers is None
    routines.copy(
        memory.k, memory.place(y), memory.operand(x, None if converts else memory.storage.dtype(y.node))
    )


def _packed(memory: Memory, weights: View, dtype: hx.DType) -> Any:
    return memory.once(
        ("packed", weights, dtype), lambda: ops.pack_weights(memory.k, held(weights.numbers, dtype))
    )


def _recur(memory: Memory, states: View, cell: str, inputs: Sequence[View], dtype: hx.DType) -> None:
    projected, weights, *rest = inputs
    k, count, width = memory.k, 2 if cell == "lstm" else 1, weights.shape[0]
    for kind in range(count):
        assign(memory, states.at(0, kind).at(0, 0), rest[kind])
    hidden, x, extras = (
        memory.place(states.at(0, 0)),
        memory.tensor(projected),
        [*map(memory.tensor, rest[count:])],
    )
    if cell == "lstm":
        routines.lstm(k, hidden, memory.place(states.at(0, 1)), x, _packed(memory, weights, dtype), *extras)
    else:
        gates = _packed(memory, weights.slice(1, 0, 2 * width), dtype)
        candidate = _packed(memory, weights.slice(1, 2 * width, width), dtype)
        routines.gru(k, hidden, x, gates, candidate, extras[0], reset_first=cell != "gru")


def _companion(memory: Memory, node: nodes.Node, position: int) -> hx.Tensor:
    how = node.operation
    assert isinstance(how, nodes.Custom)
    return memory.once((node, position), lambda: memory.reserve(*how.outputs[position]))


def _call_custom(memory: Memory, first: View, how: nodes.Custom, inputs: Sequence[View]) -> None:
    outputs = [memory.place(first)]
    for position, (shape, _) in enumerate(how.outputs[1:], 1):
        outputs.append(
            memory.laid_out(
                _companion(memory, first.node, position), shape, nodes.row_major(shape, is_dense=False)[1:]
            )
        )
    given = iter(inputs)
    tensors = [memory.place(next(given)) if is_given else None for is_given in how.given]
    hx.function(how.kernel)(memory.k, *outputs, *tensors, **how.attributes)
