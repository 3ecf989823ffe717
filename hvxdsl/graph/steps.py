"""Recording the calls for one step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import hvxdsl as hx
from hvxdsl import ops
from hvxdsl.graph import nodes, routines
from hvxdsl.graph.arithmetic import FUNCTIONS
from hvxdsl.graph.fusion import Step
from hvxdsl.graph.graph import Graph
from hvxdsl.graph.memory import Memory, held
from hvxdsl.graph.sizes import Size
from hvxdsl.graph.views import View


def record_step(g: Graph, memory: Memory, step: Step) -> None:
    k, result = memory.k, g.whole(step.result)
    operands = [memory.operand(x) for x in step.operands]
    if step.anchor is None:
        routine = routines.scalar_elementwise if step.is_scalar else routines.elementwise
        routine(k, memory.place(result), step.formula, operands)
        return
    how, inputs, epilogue = step.anchor.operation, step.anchor.inputs, step.formula if step.chain else None
    match how:
        case nodes.MatMul():
            a, b = inputs
            weights = memory.tensor(b) if b.numbers is None else _packed(memory, b)
            routines.matmul(
                k, memory.place(result), memory.tensor(a), weights, how.transposed, epilogue, operands
            )
        case nodes.Conv():
            x, w = inputs
            layout = how.groups, how.stride, how.dilation, how.transposed
            taps = memory.once((w, layout), lambda: ops.pack_filter(k, held(w.numbers, w), *layout))
            routines.conv(k, memory.place(result), memory.tensor(x), taps, how.padding, epilogue, operands)
        case nodes.Norm():
            routines.norm(k, memory.place(result), memory.tensor(inputs[0]), how, epilogue, operands)
        case nodes.Softmax():
            routines.softmax(k, memory.place(result), memory.tensor(inputs[0]), how)
        case nodes.Attention():
            y = result.moved(-2, -3) if result.rank > 2 else result
            routines.attention(k, memory.place(y), [memory.tensor(x) for x in inputs], how.scale)
        case nodes.Reduce():
            y = result.placed([axis for axis in range(result.rank + 1) if axis != how.axis], result.rank + 1)
            if step.is_scalar:
                routines.exact_sum(
                    k, memory.place(y), memory.tensor(inputs[0]), how.axis, mean=how.kind == "mean"
                )
            else:
                routines.reduce(k, memory.place(y), memory.tensor(inputs[0]), how)
        case nodes.RunningSum():
            routines.running_sum(k, memory.place(result), memory.tensor(inputs[0]), how.axis)
        case nodes.Ranking():
            routines.rank(k, memory.place(result), memory.tensor(inputs[0]), largest=how.largest)
        case nodes.Recurrence():
            _recur(memory, result, how.cell, inputs)
        case nodes.Custom():
            _call_custom(memory, result, how, inputs)
        case nodes.Companion():
            memory.buffers[step.result] = _companion(memory, inputs[0].node, how.position)
        case _:
            _move(memory, result, how, inputs)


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
            routines.gather(
                k, memory.place(y), memory.buffer(x.node), *layout, memory.tensor(offsets), how.unit
            )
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
    routines.copy(memory.k, memory.place(y), memory.operand(x))


def _packed(memory: Memory, weights: View) -> Any:
    return memory.once(
        ("packed", weights), lambda: ops.pack_weights(memory.k, held(weights.numbers, weights))
    )


def _recur(memory: Memory, states: View, cell: str, inputs: Sequence[View]) -> None:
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
        routines.lstm(k, hidden, memory.place(states.at(0, 1)), x, _packed(memory, weights), *extras)
    else:
        gates = _packed(memory, weights.slice(1, 0, 2 * width))
        candidate = _packed(memory, weights.slice(1, 2 * width, width))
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
