"""Operators on tensors, written in the public language. Kernels are made of these."""

from hvxdsl.ops.blocks import Rows, row_blocks
from hvxdsl.ops.linear import matmul
from hvxdsl.ops.product.packing import Weights, pack_weights
from hvxdsl.ops.rowwise import layer_norm, map, reduce, rms_norm, softmax
from hvxdsl.ops.transpose import transpose

__all__ = [
    "Rows",
    "Weights",
    "layer_norm",
    "map",
    "matmul",
    "pack_weights",
    "reduce",
    "rms_norm",
    "row_blocks",
    "softmax",
    "transpose",
]
