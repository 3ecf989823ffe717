"""Each ONNX operator, as a formula in the graph's primitives."""

from hvxdsl.graph.operators import (  # noqa: F401
    indexing,
    movement,
    pointwise,
    qlinear,
    quantised,
    recurrent,
    reductions,
    resize,
    spectra,
    windows,
)
from hvxdsl.graph.operators.table import OPERATORS

__all__ = ["OPERATORS"]
