"""Writing small ONNX models, and comparing them with onnxruntime."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import hvxdsl as hx


class Model:
    """`m.Add(x, 1.0)` adds a node and gives its output's name. Numbers and arrays become initialisers."""

    def __init__(self, opset=21, seed=0):
        self.opset, self.rng = opset, np.random.default_rng(seed)
        self.nodes, self.inputs, self.constants = [], [], []

    def input(self, name, shape, dtype="f4"):
        self.inputs.append(
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
        )
        return name

    def random(self, *shape, scale=1.0):
        return np.asarray(self.rng.standard_normal(shape) * scale, "f4")

    def constant(self, value):
        array = np.asarray(value)
        array = array.astype("f4") if array.dtype == float and not isinstance(value, np.ndarray) else array
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def node(self, operator, *inputs, outputs=1, name=None, **attributes):
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        results = (
            outputs if isinstance(outputs, list) else [f"t{len(self.nodes)}_{at}" for at in range(outputs)]
        )
        self.nodes.append(helper.make_node(operator, names, results, name, **attributes))
        return results[0] if len(results) == 1 else results

    def __getattr__(self, operator):
        return lambda *inputs, **attributes: self.node(operator, *inputs, **attributes)

    def proto(self, *outputs):
        declared = [
            helper.make_empty_tensor_value_info(each) if isinstance(each, str) else each for each in outputs
        ]
        graph = helper.make_graph(self.nodes, "test", self.inputs, declared, self.constants)
        domains = {node.domain: 1 for node in self.nodes} | {"": self.opset}
        return helper.make_model(
            graph, opset_imports=[helper.make_opsetid(*each) for each in domains.items()], ir_version=10
        )

    def save(self, path, *outputs, **options):
        onnx.save(self.proto(*outputs), path, **options)
        return path


def reference(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(zip((each.name for each in model.graph.output), session.run(None, inputs), strict=True))


def assert_close(got, expected, tolerance=2e-5):
    """Floats are held to a share of their tensor's largest, and the rest exactly."""
    assert got.keys() == expected.keys()
    for name, wanted in expected.items():
        assert (got[name].shape, got[name].dtype) == (wanted.shape, wanted.dtype), name
        limit = tolerance * max(np.abs(wanted).max(initial=0), 0.1) if wanted.dtype.kind == "f" else 0
        np.testing.assert_allclose(got[name], wanted, 0, limit, err_msg=name)


def assert_agrees(model, *calls, tolerance=2e-5, **options):
    """One library gives onnxruntime's results for each set of inputs."""
    with hx.load(hx.compile(model, **options)) as dsp:
        for inputs in calls:
            assert_close(dsp(**inputs), reference(model, inputs), tolerance)
