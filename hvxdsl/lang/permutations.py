"""Transposes, interleaves of any number of vectors, permutations and table lookup."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from hvxdsl.compiler.ir.linear import Linear, Value
from hvxdsl.compiler.ir.nodes import VECTOR_BYTES
from hvxdsl.lang.routing import network_control, route
from hvxdsl.lang.tensors import Index, Tensor
from hvxdsl.lang.tracing.recorder import Recorder, mistake
from hvxdsl.lang.types import i32, integer_type, u8
from hvxdsl.lang.values.functions import where
from hvxdsl.lang.values.lanes import block_bytes, deinterleave, interleave, rotate_lanes, vectors_of
from hvxdsl.lang.values.numeric import Pair, Scalar, Vector, describe, index_of, uniform_scalar

MOST_ENTRIES = 256
# What one vlut instruction searches. A vector holds four such segments, and an immediate names one of eight.
_SEGMENT_BYTES, _SEGMENTS = 32, 8
_BROADCASTS = np.bitwise_xor.outer(np.arange(0, 128, 4), np.arange(128) & -4).astype(np.uint8)


def transpose(vectors: Iterable[Vector], block: int = 1) -> list[Vector]:
    """Transpose each square tile of `len(vectors)` rows, whose elements are `block` lanes wide."""
    rows = vectors_of("hx.transpose", vectors)
    dtype, count = rows[0].dtype, len(rows)
    width = block_bytes(dtype, block)
    if count.bit_count() != 1 or count * width > VECTOR_BYTES:
        raise mistake(
            f"hx.transpose got {count} vectors, but needs a power of two up to {VECTOR_BYTES // width}",
            "Repeat a vector to fill the tile, or use hx.interleave_all.",
        )
    return _transposed(rows, width)


def _transposed(rows: list[Vector], width: int) -> list[Vector]:
    half = len(rows) // 2
    if not half:
        return [+rows[0]]
    recorder, distance = rows[0]._recorder, Linear(half * width)
    pairs = [
        recorder.instruction("V6_vshuffvdd", lower._value(), upper._value(), distance)
        for upper, lower in zip(_transposed(rows[:half], width), _transposed(rows[half:], width), strict=True)
    ]
    return [rows[0]._like([pair[side]]) for side in (0, 1) for pair in pairs]


def interleave_all(vectors: Iterable[Vector], block: int = 1) -> list[Vector]:
    """The vectors of the sequence that takes a block of lanes from each of these in turn."""
    phases = vectors_of("hx.interleave_all", vectors)
    count, blocks = len(phases), VECTOR_BYTES // block_bytes(phases[0].dtype, block)
    if count == 1:
        return [+phases[0]]
    if count % 2 == 0:
        halves = zip(interleave_all(phases[0::2], block), interleave_all(phases[1::2], block), strict=True)
        return [vector for even, odd in halves for vector in interleave(even, odd, block)]
    # With an odd count no two blocks of a phase want the same place, so each phase is permuted once.
    inverse = pow(count, -1, blocks)
    placed = _strided(phases, [[(i - p) * inverse % blocks for i in range(blocks)] for p in range(count)])
    skewed = _skewed(placed, blocks, +1)
    return [skewed[blocks * j % count] for j in range(count)]


def deinterleave_all(vectors: Iterable[Vector], block: int = 1) -> list[Vector]:
    """The inverse of `interleave_all`: result `p` takes every `len(vectors)`th block, from the `p`th."""
    mixed = vectors_of("hx.deinterleave_all", vectors)
    count, blocks = len(mixed), VECTOR_BYTES // block_bytes(mixed[0].dtype, block)
    if count == 1:
        return [+mixed[0]]
    if count % 2 == 0:
        even, odd = zip(*map(deinterleave, mixed[0::2], mixed[1::2], [block] * count), strict=True)
        halves = zip(deinterleave_all(even, block), deinterleave_all(odd, block), strict=True)
        return [phase for pair in halves for phase in pair]
    by_first_phase = sorted(range(count), key=lambda j: blocks * j % count)
    placed = _skewed([mixed[j] for j in by_first_phase], blocks, -1)
    return _strided(placed, [[(i * count + p) % blocks for i in range(blocks)] for p in range(count)])


def _strided(vectors: list[Vector], sources: list[list[int]]) -> list[Vector]:
    """Permute each vector by an odd stride, which one pass of `vdelta` can always do."""
    rows = np.array([network_control("vdelta", each) for each in sources], np.uint8)
    controls = vectors[0].builder.table(rows)
    return [_through("vdelta", vector, controls.vector[row, 0]) for row, vector in enumerate(vectors)]


def _skewed(vectors: list[Vector], blocks: int, direction: int) -> list[Vector]:
    """Result `j` takes block `i` from vector `(j + direction * i) % count`: a barrel shifter of selects."""
    count, whole = len(vectors), integer_type(vectors[0].dtype.size)
    distance = np.arange(whole.lanes) * blocks // whole.lanes % count
    for bit in (1 << each for each in range(int(distance.max()).bit_length())):
        moves = vectors[0].builder.table(distance & bit, whole).vector[0] > 0
        vectors = [where(moves, vectors[(j + direction * bit) % count], vectors[j]) for j in range(count)]
    return vectors


def _through(network: str, vector: Vector, control: Vector) -> Vector:
    return vector._like([vector._recorder.apply(f"V6_{network}", vector._value(), control._value())])


def lane(vector: Vector, index: Index) -> Scalar:
    """One lane. A scalar index is modulo the lanes. The result stays in a vector register while it can."""
    (vector,) = vectors_of("hx.lane", [vector])
    k, dtype, place = vector.builder, vector.dtype, Scalar(vector._recorder, i32, [index_of(index)])
    if not isinstance(index, Scalar) and not 0 <= index < dtype.lanes:
        raise mistake(f"the lane is {index}, but must be 0..{dtype.lanes - 1} for {dtype}")
    if dtype.size < 4:
        control = k.lane_index(u8) & -dtype.size ^ (place * dtype.size).astype(u8)
    else:
        # A matmul broadcasts in its inner loop, where a splat would take a multiplier and a load does not.
        low, high = place._linear().bounds
        row = place if low >= 0 and high < dtype.lanes else place % dtype.lanes
        control = k.table(_BROADCASTS).vector[row, 0]
    return uniform_scalar(_through("vdelta", vector, control))


def permute(vector: Vector, indices: Vector | Iterable[int]) -> Vector:
    """Lane `i` takes lane `indices[i]`. Constant indices are quicker than a vector of them."""
    (vector,) = vectors_of("hx.permute", [vector])
    k, dtype = vector.builder, vector.dtype
    if isinstance(indices, Vector):
        if indices.dtype.size != dtype.size:
            raise mistake(f"hx.permute needs an index for each lane of {vector!r}, but got {indices!r}")
        found: Vector = lookup(vector, indices)
        return found
    given = list(indices) if isinstance(indices, Iterable) else []
    if len(given) != dtype.lanes or not all(
        isinstance(each, numbers.Integral) and 0 <= each < dtype.lanes for each in given
    ):
        raise mistake(
            f"the indices must be a vector, or {dtype.lanes} Python integers from 0 to {dtype.lanes - 1}"
        )
    sources = [*map(int, given)]
    if all(source == (sources[0] + at) % dtype.lanes for at, source in enumerate(sources)):
        return rotate_lanes(vector, sources[0]) if sources[0] else +vector
    passes = route(sources)
    if passes is None:
        return permute(vector, k.table(sources, integer_type(dtype.size)).vector[0])
    for network, control in passes:
        vector = _through(network, vector, k.table(control, u8).vector[0])
    return vector


def lookup(table: Tensor | Vector | Iterable[Vector], indices: Vector) -> Any:
    """`table[indices]`, for up to 256 entries. An index past the table's end gives an arbitrary value.

    The indices are as wide as the entries, or are bytes for 16-bit entries, which gives a pair.
    """
    if isinstance(table, Tensor):
        if len(table.shape) != 1 or not isinstance(table.shape[0], int):
            raise mistake(f"hx.lookup needs one axis of constant length, but got {table!r}")
        dtype, entries = table.dtype, table.shape[0]
        rows = [table.window(t) for t in range(0, min(entries, MOST_ENTRIES), dtype.lanes)]
    else:
        rows = vectors_of("hx.lookup", [table] if isinstance(table, Vector) else table)
        dtype, entries = rows[0].dtype, len(rows) * rows[0].dtype.lanes
    if entries > MOST_ENTRIES:
        raise mistake(f"this table has {entries:,} entries, but hx.lookup takes at most {MOST_ENTRIES}")
    sizes = (1, 2) if dtype.size == 2 else (dtype.size,)
    if not (isinstance(indices, Vector) and indices.dtype.is_integer and indices.dtype.size in sizes):
        bits = " or ".join(str(8 * each) for each in sizes)
        raise mistake(f"a table of {dtype} takes a vector of {bits}-bit integers, not {describe(indices)}")
    recorder, widens = indices._recorder, indices.dtype.size < dtype.size
    shuffled = [recorder.apply("V6_vshuffh" if widens else "V6_vshuffb", row._value()) for row in rows]
    segments = -(-entries * dtype.size // _SEGMENT_BYTES)
    if widens:
        found: tuple[Value, ...] = ()
        for first in range(0, segments, _SEGMENTS):
            places = indices ^ 0x80 if first else indices
            found = _search(recorder, "vlutvwh", places._value(), shuffled, first, segments, found)
        return Pair(*(Vector(recorder, dtype, [half]) for half in found))
    pages = [
        Vector(
            recorder, dtype, _search(recorder, "vlutvvb", _byte_indices(indices), shuffled, first, segments)
        )
        for first in range(0, segments, _SEGMENTS)
    ]
    result = pages[0]
    for number, page in enumerate(pages[1:], 1):
        result = where(indices >= number * _SEGMENTS * _SEGMENT_BYTES // dtype.size, page, result)
    return result


def _byte_indices(indices: Vector) -> Value:
    """Where each byte of each lane's entry lies, modulo 256."""
    recorder, size = indices._recorder, indices.dtype.size
    if size == 1:
        return indices._value()
    doubled = indices + indices
    spread = (doubled if size == 2 else doubled + doubled)._value()
    for name in ("V6_vshuffeb", "V6_vshufeh")[: size // 2]:
        spread = recorder.apply(name, spread, spread)
    return recorder.apply("V6_vor", spread, recorder.splat(0x0302_0100, size))


def _search(
    recorder: Recorder,
    name: str,
    indices: Value,
    rows: Sequence[Value],
    first: int,
    stop: int,
    found: tuple[Value, ...] = (),
) -> tuple[Value, ...]:
    """Search up to eight segments. Each gives zero for the indices that belong to another."""
    for segment in range(first, min(first + _SEGMENTS, stop)):
        row = rows[segment * _SEGMENT_BYTES // VECTOR_BYTES]
        found = recorder.instruction(
            f"V6_{name}{'_oracc' * bool(found)}i", *found, indices, row, segment - first
        )
    return found
