"""Products of bytes on the matrix unit, which requantises them itself."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

import hvxdsl as hx
from hvxdsl.graph import integers, nodes
from hvxdsl.graph.fusion import Step
from hvxdsl.graph.nodes import Array
from hvxdsl.graph.views import View
from hvxdsl.ops.hmx.tables import byte_tables


@dataclass(frozen=True, eq=False)
class ByteProduct:
    """The unit takes unsigned activations, so signed ones are 128 higher there, both in and out."""

    taps: Array  # i8 [down, across, channel, column]
    zero: int
    tables: Array
    rest: Step  # Its anchor is the requantised product, and its chain what follows that.


def _by_column(x: View) -> Array | None:
    array = x.compact().numbers
    return array.reshape(-1) if array is not None and array.size == array.shape[-1] else None


def byte_product(step: Step) -> ByteProduct | None:
    """None unless its zero points are constants, and its sums are only requantised."""
    anchor = step.anchor
    if anchor is None or not integers.is_product(anchor):
        return None
    how, (x, w, x_zero, w_zero) = anchor.operation, anchor.inputs
    path = [anchor]
    for function in ("convert", "requantise"):
        readers = [node for node in step.chain if any(each.node is path[-1] for each in node.inputs)]
        if [node.operation for node in readers] != [nodes.Apply(function)]:
            return None
        path += readers
    gain, offset = map(_by_column, path[-1].inputs[1:3])
    values, zeros = w.numbers, w_zero.numbers
    if gain is None or offset is None or values is None or zeros is None or x_zero.uniform is None:
        return None
    if isinstance(how, nodes.Conv):
        if how.transposed or how.groups > 1:
            return None
        values = values.transpose(2, 3, 1, 0)
    elif values.ndim > 2:
        return None
    centred = values.astype(np.int16) - zeros.astype(np.int16)
    taps, zero = centred.astype(np.int8), int(x_zero.uniform) - int(np.iinfo(x.dtype).min)
    tables = byte_tables(taps.reshape(-1, taps.shape[-1]), zero, gain, offset)
    if tables is None or (taps != centred).any():
        return None
    rest = Step(path[-1], [node for node in step.chain if node not in path])
    return ByteProduct(taps.reshape(*[1] * (4 - taps.ndim), *taps.shape), zero, tables, rest)


def flipped(vector: hx.Vector) -> hx.Vector:
    """From unsigned bytes to signed ones, or back."""
    return (vector.bitcast(hx.u8) ^ 0x80).bitcast(hx.i8 if vector.dtype is hx.u8 else hx.u8)


@dataclass(frozen=True)
class WeightedSum:
    """An epilogue that requantises a weighted sum of bytes, such as a residual, in 16-bit lanes."""

    gains: tuple[int, ...]
    offset: int
    fraction_bits: int
    is_signed: bool

    @classmethod
    def of(cls, rest: Step) -> WeightedSum | None:
        """None unless the step is that, and sixteen bits hold it to a small part of a step."""
        sources = [rest.nodes[0], *(x.node for x in rest.operands)]
        terms = rest.formula.terms
        if (
            not terms
            or terms[-1].function != "requantise"
            or not all(integers.is_byte(each.dtype) for each in sources)
        ):
            return None
        # Each value is a gain for every source, taken as unsigned, and then a constant.
        *units, one = np.eye(len(sources) + 1)
        values = [unit + np.iinfo(each.dtype).min * one for unit, each in zip(units, sources, strict=True)]
        for term in terms:
            a, *others = (
                each[0] * one if isinstance(each, tuple) else values[each] for each in term.arguments
            )
            if term.function == "convert" and term.held_as is hx.f32:
                values.append(a)
            elif term.function == "add" and term.held_as is hx.f32:
                values.append(a + others[0])
            elif term.held_as is hx.f32 and term.function == "multiply" and not others[0][:-1].any():
                values.append(a * others[0][-1])
            elif term is terms[-1] and not others[0][:-1].any():
                values.append(a * others[0][-1] + others[1])
            else:
                return None
        *gains, offset = values[-1]
        for bits in (6, 5):
            if 0 <= min(gains) <= max(gains) < 2 ** (7 - bits) - 0.01 and abs(offset) < 2 ** (15 - bits) - 1:
                fixed = tuple(round(each * 2 ** (8 + bits)) for each in gains)
                return cls(fixed, int(offset * 2**bits // 1), bits, rest.result.dtype.kind == "i")
        return None

    def __call__(self, *vectors: hx.Vector) -> hx.Vector:
        total: Any = self.offset
        for vector, gain in zip(vectors, self.gains, strict=True):
            wide = hx.widening_multiply(vector if vector.dtype is hx.u8 else flipped(vector), 128).bitcast(
                hx.i16
            )
            total = hx.saturating_add(hx.fractional_multiply(wide, gain), total)
        result = hx.narrow(total, hx.u8, self.fraction_bits)
        return flipped(result) if self.is_signed else result
