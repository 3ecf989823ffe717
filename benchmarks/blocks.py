"""Parts of real models, with random weights, as ONNX."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.workloads import Array, normal


class _Writer:
    """Calling it adds a node. Arrays among the inputs become initialisers."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._names = (f"t{number}" for number in itertools.count())

    def __call__(self, operator: str, *inputs: str | Array, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self._nodes.append(helper.make_node(operator, names, [next(self._names)], **attributes))
        return self._nodes[-1].output[0]

    def _constant(self, array: Array) -> str:
        self._constants.append(numpy_helper.from_array(array, next(self._names)))
        return self._constants[-1].name

    def model(self, shape: tuple[int, ...], y: str, y_shape: tuple[int, ...]) -> onnx.ModelProto:
        ends = ([helper.make_tensor_value_info(*each)] for each in (("x", 1, shape), (y, 1, y_shape)))
        graph = helper.make_graph(self._nodes, "block", *ends, self._constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=10)


def minilm_layer(tokens: int = 128, width: int = 384, heads: int = 12, hidden: int = 1536) -> onnx.ModelProto:
    add = _Writer()

    def number(value: float) -> Array:
        return np.array(value, "f4")

    def linear(x: str, inputs: int, outputs: int) -> str:
        return add("Add", add("MatMul", x, normal(inputs, outputs) * inputs**-0.5), normal(outputs))

    def projected(order: list[int]) -> str:
        split = add("Reshape", linear("x", width, width), np.array([1, tokens, heads, -1]))
        return add("Transpose", split, perm=order)

    def normalised(x: str, skip: str) -> str:
        return add("LayerNormalization", add("Add", x, skip), normal(width), normal(width))

    scores = add("MatMul", projected([0, 2, 1, 3]), projected([0, 2, 3, 1]))
    weights = add("Softmax", add("Mul", scores, number((width // heads) ** -0.5)))
    mixed = add("Transpose", add("MatMul", weights, projected([0, 2, 1, 3])), perm=[0, 2, 1, 3])
    x = normalised(linear(add("Reshape", mixed, np.array([1, tokens, width])), width, width), "x")
    wide = linear(x, width, hidden)
    gate = add("Add", add("Erf", add("Mul", wide, number(0.5**0.5))), number(1))
    y = normalised(linear(add("Mul", add("Mul", wide, gate), number(0.5)), hidden, width), x)
    return add.model((1, tokens, width), y, (1, tokens, width))


def resnet_stage(side: int = 56, narrow: int = 64, wide: int = 256, blocks: int = 3) -> onnx.ModelProto:
    """By default the first of ResNet-50's four."""
    add = _Writer()

    def conv(x: str, inputs: int, outputs: int, taps: int = 1) -> str:
        weights = normal(outputs, inputs, taps, taps) * (inputs**-0.5 / taps)
        return add("Conv", x, weights, normal(outputs), pads=[taps // 2] * 4)

    x, skip = "x", conv("x", narrow, wide)
    for block in range(blocks):
        x = add("Relu", conv(x, wide if block else narrow, narrow))
        x = add("Relu", conv(x, narrow, narrow, 3))
        x = skip = add("Relu", add("Add", conv(x, narrow, wide), skip))
    return add.model((1, narrow, side, side), x, (1, wide, side, side))
