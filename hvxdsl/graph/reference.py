"""Running a model, or part of one, in onnxruntime."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import onnx
import onnxruntime
from onnx import helper

from hvxdsl.errors import HvxError
from hvxdsl.graph.importer import names_read
from hvxdsl.graph.nodes import Array


class Reference:
    """The nodes that compute `outputs` from the tensors in `given`, which may lie anywhere in the model."""

    def __init__(self, model: onnx.ModelProto, given: Mapping[str, Array], outputs: Sequence[str]) -> None:
        self.outputs = [*outputs]
        self.nodes, wanted = nodes_between(model.graph, given, outputs)
        self.inputs = [name for name in given if name in wanted]
        graph = helper.make_graph(
            [model.graph.node[index] for index in self.nodes],
            "reference",
            [
                helper.make_tensor_value_info(
                    name, helper.np_dtype_to_tensor_dtype(given[name].dtype), given[name].shape
                )
                for name in self.inputs
            ],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            [each for each in model.graph.initializer if each.name in wanted and each.name not in given],
        )
        part = helper.make_model(graph, opset_imports=model.opset_import, ir_version=max(model.ir_version, 4))
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # The compiler forks afterwards, so no pool of threads may be left.
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        try:
            self._session = onnxruntime.InferenceSession(
                part.SerializeToString(), options, ["CPUExecutionProvider"]
            )
        except Exception as error:  # Its errors have no other base in common.
            raise HvxError(
                f"onnxruntime cannot load the model, so there is nothing to compare with: {error}"
            ) from None

    def __call__(self, given: Mapping[str, Array]) -> dict[str, Array]:
        try:
            results = self._session.run(
                self.outputs, {name: np.asarray(given[name], order="C") for name in self.inputs}
            )
        except Exception as error:
            raise HvxError(
                f"onnxruntime cannot run the model on these inputs: {error}",
                hint="Give others with --inputs.",
            ) from None
        return dict(zip(self.outputs, results, strict=True))


def with_exact_spectra(model: onnx.ModelProto) -> onnx.ModelProto:
    """With each STFT in f64. In f32, onnxruntime's reaches only about 85 dB at 400 samples."""
    if all(node.op_type != "STFT" for node in model.graph.node):
        return model
    exact = onnx.ModelProto()
    exact.CopyFrom(model)
    for index, node in reversed(list(enumerate(exact.graph.node))):
        if node.op_type == "STFT":
            result, wide = node.output[0], f"{node.output[0]} in f64"
            node.output[0] = wide
            casts = [helper.make_node("Cast", [wide], [result], to=onnx.TensorProto.FLOAT)]
            for at in (at for at in (0, 2) if any(node.input[at : at + 1])):
                given, node.input[at] = node.input[at], f"input {at} of {wide}"
                casts.append(helper.make_node("Cast", [given], [node.input[at]], to=onnx.TensorProto.DOUBLE))
            for position, cast in zip((index + 1, index, index), casts, strict=False):
                exact.graph.node.insert(position, cast)
    return exact


def nodes_between(
    graph: onnx.GraphProto, given: Collection[str], outputs: Sequence[str]
) -> tuple[list[int], set[str]]:
    """And every name that they read."""
    wanted, indices = set(outputs), []
    for index, node in reversed(list(enumerate(graph.node))):
        if any(name in wanted and name not in given for name in node.output):
            indices.append(index)
            wanted.update(filter(None, names_read(node)))
    return indices[::-1], wanted
