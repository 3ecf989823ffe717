"""From an ONNX graph to primitives: constants fold, formulas are applied, and every refusal is collected."""

from __future__ import annotations

import json
import warnings
from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from hvxdsl.errors import HvxError
from hvxdsl.graph import custom, nodes
from hvxdsl.graph.bounds import Bounds
from hvxdsl.graph.graph import Graph, check_size
from hvxdsl.graph.loading import OLDEST_OPSET, STANDARD_DOMAINS, opset_of
from hvxdsl.graph.nodes import UnsupportedError
from hvxdsl.graph.operators import OPERATORS
from hvxdsl.graph.sizes import spell
from hvxdsl.graph.views import View

# None stands for the result of a node that was refused.
Scope = MutableMapping[str, View | None]

_RANDOM = ("Random", "Bernoulli", "Multinomial")
_MOST_NESTED = 32


def quoted(name: str) -> str:
    """Names are the model's own text, so they are shown with anything unprintable escaped."""
    return json.dumps(str(name)) if not str(name).isprintable() else f'"{name}"'


@dataclass
class Imported:
    """`values` has every ONNX tensor, and `refusals` the reason for each node that has one."""

    model: onnx.ModelProto
    graph: Graph
    bounds: Bounds
    inputs: dict[str, View] = field(default_factory=dict)
    outputs: dict[str, View] = field(default_factory=dict)
    values: dict[str, View | None] = field(default_factory=dict)
    refusals: dict[int, str] = field(default_factory=dict)

    def subject(self, index: int) -> str:
        node = self.model.graph.node[index]
        return f"node {index} {quoted(node.name) + ' ' if node.name else ''}({quoted(node.op_type)[1:-1]})"


def needed_nodes(graph: onnx.GraphProto) -> set[int]:
    wanted, needed = {each.name for each in graph.output}, set()
    for index, node in reversed(list(enumerate(graph.node))):
        if wanted.intersection(node.output):
            needed.add(index)
            wanted.update(filter(None, names_read(node)))
    return needed


def names_read(node: onnx.NodeProto) -> Iterable[str]:
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from names_read(inner)
        yield from (each.name for each in attribute.g.output)


def import_model(
    model: onnx.ModelProto, bounds: Bounds, operators: Sequence[custom.Operator], *, uses_integers: bool
) -> Imported:
    result = Imported(model, g := Graph(uses_integers=uses_integers), bounds)
    translator, values = _Translator(model, g, operators), result.values
    translator.define_constants(model.graph, values)
    bounds.allow_empty_caches(model.graph)
    for declared in model.graph.input:
        if declared.name not in values:
            result.inputs[declared.name] = x = _input(g, declared, bounds)
            is_narrow = x.dtype.itemsize < 4
            values[declared.name] = (
                g.full(x.shape, 0, x.dtype) if 0 in x.shape else g.copy(x, is_dense=True) if is_narrow else x
            )
    for index in sorted(needed_nodes(model.graph)):
        node = model.graph.node[index]
        g.origin, g.subject = index, result.subject(index)
        try:
            translator.translate(node, values)
        except UnsupportedError as error:
            result.refusals[index] = str(error)
            values.update(dict.fromkeys(node.output))
    producers = {name: index for index, node in enumerate(model.graph.node) for name in node.output}
    for name in (each.name for each in model.graph.output):
        if name not in values:
            raise HvxError(f"nothing computes the output {quoted(name)}")
        if (value := values[name]) is not None:
            g.origin = producers.get(name, -1)
            try:
                nodes.check_held(value)
                result.outputs[name] = g.rows(value)
            except UnsupportedError as error:
                raise HvxError(f"the output {quoted(name)} {error}") from None
    return result


def _input(g: Graph, declared: onnx.ValueInfoProto, bounds: Bounds) -> View:
    subject, tensor = f"the input {quoted(declared.name)}", declared.type.tensor_type
    if not tensor.HasField("shape"):
        raise HvxError(f"{subject} is not a tensor of known rank")
    dtype = tensor.elem_type in helper.get_all_tensor_dtypes() and helper.tensor_dtype_to_np_dtype(
        tensor.elem_type
    )
    if dtype is False or dtype not in nodes.TYPES:
        raise HvxError(
            f"{subject} is {dtype or 'of no known type'}, but the DSP has only f32, f16, bool and integers"
        )
    shape = tuple(bounds.size(declared.name, axis, dim) for axis, dim in enumerate(tensor.shape.dim))
    return g.node(nodes.Input(declared.name), (), shape, dtype)


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_decoded, value)]
    if isinstance(value, onnx.TensorProto):
        return _array(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _array(tensor: onnx.TensorProto) -> nodes.Array:
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError, onnx.checker.ValidationError) as error:
        raise HvxError(f"the tensor {quoted(tensor.name)} is damaged: {error}") from None


class _Translator:
    def __init__(self, model: onnx.ModelProto, g: Graph, operators: Sequence[custom.Operator]) -> None:
        self.g, self.opset = g, opset_of(model)
        self.opsets = {each.domain: each.version for each in model.opset_import} | {"": self.opset}
        self.custom = {(each.domain, each.name): each for each in operators}
        self.read = {name for node in model.graph.node for name in names_read(node)} | {
            each.name for each in model.graph.output
        }
        self.depth = 0

    def define_constants(self, graph: onnx.GraphProto, scope: Scope) -> None:
        scope.update((each.name, self.g.constant(_array(each))) for each in graph.initializer)

    def translate(self, node: onnx.NodeProto, scope: Scope) -> None:
        if missing := [name for name in node.input if name and name not in scope]:
            raise UnsupportedError(f"reads {quoted(missing[0])}, which nothing before it computes")
        try:
            results = self._results(node, [scope[name] if name else None for name in node.input], scope)
        except (
            ValueError,
            IndexError,
            TypeError,
            KeyError,
            AttributeError,
            ZeroDivisionError,
            OverflowError,
        ) as error:
            given = ", ".join(
                f"{x.dtype} {spell(x.shape)}" for name in node.input if (x := scope.get(name)) is not None
            )
            raise UnsupportedError(
                f"has attributes or inputs that do not suit it ({given}): {error}"
            ) from error
        for position, name in enumerate(node.output[len(results) :], len(results)):
            if name and name in self.read:
                raise UnsupportedError(f"has output {position}, which is not supported")
        scope.update(pair for pair in zip(node.output, results, strict=False) if pair[0])

    def _results(
        self, node: onnx.NodeProto, inputs: list[View | None], scope: Scope
    ) -> Sequence[View | None]:
        attributes = {each.name: _decoded(helper.get_attribute_value(each)) for each in node.attribute}
        domain = "" if node.domain in STANDARD_DOMAINS else node.domain
        is_blocked = any(name and x is None for name, x in zip(node.input, inputs, strict=True))
        unknown = [None] * len(node.output)
        if own := self.custom.get((domain, node.op_type)):
            return unknown if is_blocked else self._custom(own, inputs, attributes)
        operator = OPERATORS.get(f"{domain}.{node.op_type}" if domain else node.op_type)
        if not (operator if domain else onnx.defs.has(node.op_type, self.opset, "")):
            raise UnsupportedError(
                "is not supported" + (f": it is from the domain {quoted(domain)}" if domain else "")
            )
        if node.op_type == "Constant" and "value" in attributes:
            return [self.g.constant(attributes["value"])]
        if node.op_type == "If":
            return unknown if is_blocked else self._branch(inputs[0], attributes, scope)
        is_constant = not is_blocked and all(x is None or x.numbers is not None for x in inputs)
        has_graphs = any(isinstance(each, onnx.GraphProto) for each in attributes.values())
        if (
            is_constant
            and not (operator and operator.is_lazy)
            and not has_graphs
            and not node.op_type.startswith(_RANDOM)
        ):
            return self._folded(node, inputs)
        if operator is None:
            schema: Any = onnx.defs.get_schema(node.op_type, self.opset, "")
            if not (schema.has_function or schema.has_context_dependent_function):
                raise UnsupportedError("is not supported")
            return unknown if is_blocked else self._expanded(node, schema, inputs)
        if objection := operator.objection(attributes):
            if self.opset < OLDEST_OPSET:
                objection += f" (the model has opset {self.opset}; export it with {OLDEST_OPSET} or later)"
            raise UnsupportedError(objection)
        if self.opset < OLDEST_OPSET and node.op_type == "Resize":
            raise UnsupportedError(f"needs opset {OLDEST_OPSET} or later")
        if is_blocked:
            return unknown
        named = {**attributes, "opset": self.opset, "outputs": len(node.output)}
        results = operator.formula(
            self.g, *inputs, **{key: value for key, value in named.items() if key in operator.parameters}
        )
        return [results] if isinstance(results, View) else results

    def _folded(self, node: onnx.NodeProto, inputs: list[View | None]) -> list[View]:
        from onnx.reference import ReferenceEvaluator

        given = {name: x for name, x in zip(node.input, inputs, strict=True) if x is not None}
        for x in given.values():
            check_size(x.shape)
        read, written = [
            [helper.make_empty_tensor_value_info(name) for name in names if name]
            for names in (given, node.output)
        ]
        try:
            evaluator = ReferenceEvaluator(
                helper.make_graph([node], "fold", read, written), opsets=self.opsets
            )
            with np.errstate(all="ignore"), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                results = iter(evaluator.run(None, {name: np.array(x.numbers) for name, x in given.items()}))
        except (RuntimeError, NotImplementedError, AssertionError, MemoryError) as error:
            raise UnsupportedError(f"cannot be evaluated on its constants: {error}") from None
        arrays = [next(results) if name else np.zeros(()) for name in node.output]
        if not all(isinstance(each, np.ndarray | np.generic) for each in arrays):
            raise UnsupportedError("is not supported")
        return [*map(self.g.constant, arrays)]

    def _inner(self, body: Iterable[onnx.NodeProto], scope: Scope) -> None:
        if self.depth >= _MOST_NESTED:
            raise UnsupportedError("is nested too deeply")
        self.depth += 1
        try:
            for inner in body:
                try:
                    self.translate(inner, scope)
                except UnsupportedError as error:
                    raise UnsupportedError(f"holds a node ({inner.op_type}) that {error}") from None
        finally:
            self.depth -= 1

    def _branch(
        self, condition: View | None, attributes: Mapping[str, Any], scope: Scope
    ) -> list[View | None]:
        if condition is None or condition.uniform is None:
            raise UnsupportedError("is not supported unless its condition is a constant")
        branch, inner = attributes["then_branch" if condition.uniform else "else_branch"], ChainMap({}, scope)
        self.define_constants(branch, inner)
        self._inner(branch.node, inner)
        return [inner[each.name] for each in branch.output]

    def _expanded(self, node: onnx.NodeProto, schema: Any, inputs: list[View | None]) -> list[View | None]:
        """Many operators come with a definition in simpler ones."""
        function = schema.function_body
        if schema.has_context_dependent_function:
            types = [
                onnx.TypeProto()
                if x is None
                else helper.make_tensor_type_proto(
                    helper.np_dtype_to_tensor_dtype(x.dtype),
                    [size if isinstance(size, int) else None for size in x.shape],
                )
                for x in inputs
            ]
            encoded = schema.get_context_dependent_function(
                node.SerializeToString(), [each.SerializeToString() for each in types]
            )
            function = onnx.FunctionProto.FromString(encoded)
        if not function.node:
            raise UnsupportedError("is not supported")
        given = {
            name: each.default_value for name, each in schema.attributes.items() if each.default_value.name
        }
        given |= {each.name: each for each in node.attribute}
        scope: Scope = {name: x for name, x in zip(function.input, inputs, strict=False) if x is not None}
        absent, body = set(function.input).difference(scope), []
        for template in function.node:
            names = ["" if name in absent else name for name in template.input]
            body.append(inner := helper.make_node(template.op_type, names, template.output))
            for attribute in template.attribute:
                if (
                    value := given.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
                ) is not None:
                    inner.attribute.append(value)
                    inner.attribute[-1].name = attribute.name
        outer, self.opset = (
            self.opset,
            opset_of(helper.make_model(onnx.GraphProto(), opset_imports=function.opset_import)),
        )
        try:
            self._inner(body, scope)
        finally:
            self.opset = outer
        return [scope[name] for name in function.output if name in scope]

    def _custom(
        self, own: custom.Operator, inputs: list[View | None], attributes: Mapping[str, Any]
    ) -> list[View]:
        g, present = self.g, [x for x in inputs if x is not None]
        outputs = tuple(
            (tuple(shape), np.dtype(dtype)) for shape, dtype in own.outputs(*inputs, **attributes)
        )
        operation = nodes.Custom(
            own.name, own.kernel, attributes, outputs, tuple(x is not None for x in inputs)
        )
        # A kernel may rely on rows that are aligned, and laid out as those of a k.scratch.
        laid_out = [
            x
            if x == g.whole(x.node) and x.node.layout == nodes.row_major(x.shape, is_dense=False)
            else g.node(nodes.Copy(), [x], x.shape, x.dtype)
            for x in present
        ]
        first = g.node(operation, laid_out, *outputs[0])
        return [first, *(g.node(nodes.Companion(at), [first], *outputs[at]) for at in range(1, len(outputs)))]
