"""Products of bytes on the matrix unit, which requantises them itself."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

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
