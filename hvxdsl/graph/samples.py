"""Inputs for a model when the user gives none."""

from __future__ import annotations

import numpy as np

from hvxdsl.graph.driver import Plan
from hvxdsl.graph.nodes import Array
from hvxdsl.graph.sizes import evaluate

# Short enough to simulate quickly, and not a whole number of vectors.
_LENGTH = 37


def sample_inputs(plan: Plan, seed: int) -> dict[str, Array]:
    """Floats are normal, and indices cover their table. Other integers are 1, which suits a mask."""
    imported, rng = plan.imported, np.random.default_rng(seed)
    lengths = {each: min(max(_LENGTH, each.least), each.most) for each in imported.bounds.symbols.values()}
    rows: dict[str, list[int]] = {}
    for node in imported.model.graph.node:
        table = imported.values.get(node.input[0]) if node.op_type == "Gather" else None
        if table is not None and table.numbers is not None:
            axis = next((each.i for each in node.attribute if each.name == "axis"), 0)
            rows.setdefault(node.input[1], []).append(table.numbers.shape[axis])
    inputs = {}
    for name, x in imported.inputs.items():
        shape = [int(evaluate(size, lengths)) for size in x.shape]
        if name in rows:
            values = rng.integers(0, min(rows[name]), shape)
        elif x.dtype.kind != "f" and x.dtype.itemsize == 1 and x.dtype.kind != "b":
            values = rng.integers(0, 256, shape)
        else:
            values = rng.standard_normal(shape) if x.is_float and x.count != 1 else np.ones(shape)  # type: ignore[assignment]
        inputs[name] = np.asarray(values).astype(x.dtype)
    return inputs
