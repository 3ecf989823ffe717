"""Memory that lanes address for themselves: `k.gather`, `k.scatter` and `k.histogram`."""

from __future__ import annotations

from collections.abc import Iterator

from hvxdsl.compiler.ir.linear import Linear
from hvxdsl.compiler.ir.nodes import (
    VECTOR_BYTES,
    Access,
    Argument,
    Op,
    Pseudo,
)
from hvxdsl.lang.sizes import linear_size
from hvxdsl.lang.tensors import Index, Indices, Tensor
from hvxdsl.lang.tracing.recorder import mistake
from hvxdsl.lang.types import DType, i32, integer_type, u8, u16, u32
from hvxdsl.lang.values.functions import minimum, saturating_add
from hvxdsl.lang.values.lanes import deinterleave
from hvxdsl.lang.values.numeric import Operand, Vector, describe, vector_of
from hvxdsl.lang.values.truth import Condition, Predicate, Truth, for_lanes
from hvxdsl.lang.values.widths import unpack
from hvxdsl.skel.histogram import COUNT_BYTES, COUNTERS

# A halfword's offset must be positive, and the largest, where any greater saturates, must miss the table.
MOST_HALFWORDS = (1 << 14) - 1
BINS = 256
# The vectors whose bytes a 16-bit count can hold.
_MOST_COUNTED = 511


def _in_vtcm(what: str, tensor: Tensor) -> None:
    if not isinstance(tensor, Tensor) or not tensor._storage.buffer.in_vtcm:
        hint = 'Declare it with k.scratch(..., memory="vtcm"), and move its data with k.copy.'
        raise mistake(f"{what} needs tensors in VTCM, but got {describe(tensor)}", hint)


def _lanes_in(what: str, table: Tensor, indices: Vector) -> list[Argument]:
    """The table's address, the offset of its last byte, and each lane's offset."""
    _in_vtcm(what, table)
    size = table.dtype.size
    if len(table.shape) != 1 or table._steps[0].known != 1 or size == 1:
        raise mistake(f"{what} needs one axis of adjacent 16-bit or 32-bit elements, but got {table!r}")
    if size == 2 and table.max_shape[0] > MOST_HALFWORDS:
        raise mistake(f"{table!r}, is too long: 16-bit lanes reach {MOST_HALFWORDS:,} elements")
    if not (isinstance(indices, Vector) and indices.dtype.is_integer and indices.dtype.size == size):
        raise mistake(f"{table!r}, takes a vector of {8 * size}-bit integers, not {describe(indices)}")
    # Saturation keeps a wild index from wrapping round into the table.
    offsets = indices.bitcast(integer_type(size))
    for _ in range(size // 2):
        offsets = saturating_add(offsets, offsets)
    last = table._recorder.maximum(table._sizes[0] * size - 1, Linear(0))
    return [table._storage.buffer, table._offset(()), last, offsets._value()]


def _record(name: str, written: Tensor, *args: Argument) -> None:
    written._storage.note_store(written.name)
    access = Access(written._storage.buffer, None, VECTOR_BYTES, is_store=True)
    written._recorder.add(Op(Pseudo.INDEXED, (), (name, *args), None, access))


def _width(dtype: DType) -> str:
    return "h" if dtype.size == 2 else "w"


def record_gather(target: Tensor, place: Indices, table: Tensor, indices: Vector) -> None:
    lanes = _lanes_in("k.gather", table, indices)
    _in_vtcm("k.gather", target)
    if target.dtype is not table.dtype:
        raise mistake(f"k.gather needs one type, but got {target!r}, and {table!r}")
    row, _, address = target.vector.locate(place)
    if not target._has_whole_vectors(row):
        raise mistake(f"k.gather writes whole vectors, but the rows of {target!r}, are not padded to them")
    _record(f"V6_vgatherm{_width(table.dtype)}", target, *lanes, target._storage.buffer, address)


def record_scatter(
    table: Tensor, indices: Vector, value: Operand, where: Predicate | Condition | None, add: bool
) -> None:
    if where is not None and isinstance(indices, Vector) and indices.dtype.is_integer:
        if not isinstance(where, Truth):
            raise mistake(f"where must be a comparison, not {describe(where)}")
        # The accumulating form takes no predicate, but every form drops a negative offset.
        recorder, chosen = indices._recorder, for_lanes(where, indices.dtype)._value()
        indices = indices._like([recorder.apply("V6_vmux", chosen, indices._value(), recorder.splat(-1))])
    lanes = _lanes_in("k.scatter", table, indices)
    if add and not table.dtype.is_integer:
        raise mistake(f"k.scatter can add only integers, but got {table!r}")
    name = f"V6_vscatterm{_width(table.dtype)}{'_add' * bool(add)}"
    _record(name, table, *lanes, vector_of(value, table.dtype, table._recorder))


def record_histogram(counts: Tensor, source: Tensor) -> None:
    if not isinstance(counts, Tensor) or counts.dtype not in (i32, u32) or counts.max_shape != (BINS,):
        raise mistake(f"k.histogram counts into {BINS} elements of i32 or u32, not {describe(counts)}")
    if not isinstance(source, Tensor) or source.dtype is not u8 or len(source.shape) > 2:
        raise mistake(f"k.histogram takes one or two axes of u8, not {describe(source)}")
    k = source.builder
    if len(source.shape) == 1 or source._steps[0] == source._sizes[1]:
        length = source.shape[0] * (source.shape[1] if source.shape[1:] else 1)
        source = source.view((1, length), strides=(0, source.strides[-1]))
    if source.alignment < VECTOR_BYTES or source._steps[1].known != 1:
        hint = "Copy it to a k.scratch first."
        raise mistake(
            f"k.histogram needs rows of adjacent bytes that start on a vector, not {source!r}", hint
        )
    counters = k.scratch(u16, (COUNTERS, u16.lanes), per_thread=k.in_parallel)
    rows, columns = source.shape
    width = min(-(-max(source.max_shape[1], 1) // VECTOR_BYTES), _MOST_COUNTED)
    height = _MOST_COUNTED // width if abs(source._steps[0].bounds[1]) < 1 << 16 else 1
    for t in range(0, BINS, counts.dtype.lanes):
        counts.vector[t] = 0
    for top in k.range(0, rows, height):
        for left in k.range(0, columns, width * VECTOR_BYTES):
            piece = minimum(rows - top, height), minimum(columns - left, width * VECTOR_BYTES)
            _count(counters, source, top, left, *piece)
            for t, found in zip(range(0, BINS, i32.lanes), _totals(counters), strict=True):
                counts.vector[t] += found.bitcast(counts.dtype)


def _count(counters: Tensor, source: Tensor, top: Index, left: Index, rows: Index, length: Index) -> None:
    is_block = source._steps[0].bounds[0] > 0 and source._steps[0].bounds[1] < 1 << 16
    source.builder.prefetch(source, top, left, count=length, rows=rows if is_block else 1)
    counters._storage.note_store(counters.name)
    first = source._offset((top,)) + linear_size(left)
    words = source._storage.buffer, first, linear_size(rows), source._steps[0], linear_size(length)
    source._recorder.add(
        Op(Pseudo.CALL, (), (COUNT_BYTES, *words, counters._storage.buffer, Linear(0)), None)
    )


def _totals(counters: Tensor) -> Iterator[Vector]:
    """Each vector of counters holds eight bins, eight times over."""
    for first in range(0, COUNTERS, 8):
        sums = [counters.vector[first + each, 0] for each in range(8)]
        while sums[1:]:
            sums = [even + odd for even, odd in map(deinterleave, sums[::2], sums[1::2], [8] * 4)]
        yield from unpack(sums[0])
