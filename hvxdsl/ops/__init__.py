"""Operators on tensors, written in the public language. Kernels are made of these."""

from hvxdsl.ops.attend import attention
from hvxdsl.ops.blocks import Rows, row_blocks
from hvxdsl.ops.convolution import conv2d
from hvxdsl.ops.filters import Filter, pack_filter
from hvxdsl.ops.linear import matmul
from hvxdsl.ops.product.packing import Weights, pack_4bit, pack_weights
from hvxdsl.ops.rowwise import layer_norm, map, reduce, rms_norm, softmax
from hvxdsl.ops.streaming import stream
from hvxdsl.ops.transpose import transpose

__all__ = [
    "Filter",
    "Rows",
    "Weights",
    "attention",
    "conv2d",
    "layer_norm",
    "map",
    "matmul",
    "pack_4bit",
    "pack_filter",
    "pack_weights",
    "reduce",
    "rms_norm",
    "row_blocks",
    "softmax",
    "stream",
    "transpose",
]
