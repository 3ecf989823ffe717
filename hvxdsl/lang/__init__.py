"""The kernel language. `hvxdsl` exports all of these names."""

from hvxdsl.lang.builder import Builder
from hvxdsl.lang.masks import Mask
from hvxdsl.lang.tensors import Tensor
from hvxdsl.lang.types import DType, f16, f32, i8, i16, i32, qf16, qf32, u8, u16, u32
from hvxdsl.lang.values.functions import (
    abs,
    average,
    clip,
    fractional_multiply,
    maximum,
    minimum,
    normalise,
    qfloat,
    saturating_add,
    saturating_sub,
    where,
)
from hvxdsl.lang.values.lanes import (
    deinterleave,
    interleave,
    reduce_max,
    reduce_min,
    reduce_sum,
    rotate_lanes,
    shift_lanes,
)
from hvxdsl.lang.values.numeric import Pair, Scalar, Vector
from hvxdsl.lang.values.truth import Condition, Predicate
from hvxdsl.lang.values.variables import PairVar, ScalarVar, VectorVar
from hvxdsl.lang.values.widths import (
    narrow,
    pack,
    unpack,
    widen,
    widening_add,
    widening_multiply,
    widening_sub,
)

__all__ = [
    "Builder",
    "Condition",
    "DType",
    "Mask",
    "Pair",
    "PairVar",
    "Predicate",
    "Scalar",
    "ScalarVar",
    "Tensor",
    "Vector",
    "VectorVar",
    "abs",
    "average",
    "clip",
    "deinterleave",
    "f16",
    "f32",
    "fractional_multiply",
    "i8",
    "i16",
    "i32",
    "interleave",
    "maximum",
    "minimum",
    "narrow",
    "normalise",
    "pack",
    "qf16",
    "qf32",
    "qfloat",
    "reduce_max",
    "reduce_min",
    "reduce_sum",
    "rotate_lanes",
    "saturating_add",
    "saturating_sub",
    "shift_lanes",
    "u8",
    "u16",
    "u32",
    "unpack",
    "where",
    "widen",
    "widening_add",
    "widening_multiply",
    "widening_sub",
]
