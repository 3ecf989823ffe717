"""Sums, extremes and truth across the lanes."""

from __future__ import annotations

from collections.abc import Iterable

from hvxdsl.compiler.ir.linear import Linear
from hvxdsl.compiler.ir.nodes import VECTOR_BYTES
from hvxdsl.lang.tracing.recorder import mistake
from hvxdsl.lang.types import f16, f32, i32
from hvxdsl.lang.values.functions import normalise
from hvxdsl.lang.values.lanes import deinterleave, rotate_lanes, shift_lanes, vectors_of
from hvxdsl.lang.values.numeric import Pair, Scalar, Vector, binary, common_type, describe, uniform_scalar
from hvxdsl.lang.values.truth import Condition, OpenPredicate, Predicate
from hvxdsl.lang.values.widths import pack, unpack, widen


def _reduce(what: str, operator: str, value: Vector | Pair) -> Scalar:
    if not isinstance(value, Vector | Pair):
        raise mistake(f"{what} needs a vector or a pair, but got {describe(value)}")
    common_type(what, value)
    if value.dtype is f16 and operator == "+":
        halves = [value] if isinstance(value, Vector) else [*value]
        total: Scalar = reduce_sum(
            sum((half.astype(f32) for half in halves[1:]), halves[0].astype(f32))
        ).astype(f16)
        return total
    folded = binary(operator, *value) if isinstance(value, Pair) else value
    lanes = value.dtype.lanes
    assert isinstance(folded, Vector)
    while lanes > 1:
        # Every lane must get the same bits, so both sides of each sum have the same shape.
        plain = normalise(folded) if value.dtype.is_float else folded
        lanes //= 2
        folded = binary(operator, plain, rotate_lanes(plain, lanes))
        if lanes > 1 and value.dtype.is_float and operator == "+":
            # Two steps at once save a conversion's latency.
            lanes //= 2
            folded += rotate_lanes(plain, lanes) + rotate_lanes(plain, 3 * lanes)
        assert isinstance(folded, Vector)
    return uniform_scalar(folded)


def reduce_sum(value: Vector | Pair) -> Scalar:
    """The sum of the lanes, in their own type. Integers wrap."""
    return _reduce("hx.reduce_sum", "+", value)


def reduce_min(value: Vector | Pair) -> Scalar:
    return _reduce("hx.reduce_min", "minimum", value)


def reduce_max(value: Vector | Pair) -> Scalar:
    return _reduce("hx.reduce_max", "maximum", value)


def _reduce_each(what: str, operator: str, vectors: Iterable[Vector]) -> Vector:
    rows = vectors_of(what, vectors)
    dtype = rows[0].dtype
    if len(rows) > dtype.lanes:
        raise mistake(f"{what} got {len(rows)} vectors, but {dtype} has only {dtype.lanes} lanes")
    if dtype is f16 and operator == "+":
        wide = [even + odd for even, odd in map(widen, rows)]
        sums = [sum_each(wide[first : first + f32.lanes]) for first in range(0, len(wide), f32.lanes)]
        return pack(sums[0], sums[-1], f16)

    def folded(group: list[Vector], count: int) -> Vector:
        """Each of `count` vectors, in an equal share of the lanes."""
        if count == 1:
            return group[0]
        half = count // 2
        first = folded(group[:half], half)
        result = binary(operator, *deinterleave(first, folded(group[half:], half) if group[half:] else first))
        assert isinstance(result, Vector)
        return result

    return folded(rows, dtype.lanes)


def sum_each(vectors: Iterable[Vector]) -> Vector:
    """Lane `i` is the sum of `vectors[i]`. Any lanes left over repeat some of the others."""
    return _reduce_each("hx.sum_each", "+", vectors)


def min_each(vectors: Iterable[Vector]) -> Vector:
    return _reduce_each("hx.min_each", "minimum", vectors)


def max_each(vectors: Iterable[Vector]) -> Vector:
    return _reduce_each("hx.max_each", "maximum", vectors)


def prefix_sum(vector: Vector) -> Vector:
    """Lane `i` is the sum of lanes 0 to `i`. Integers wrap."""
    (total,) = vectors_of("hx.prefix_sum", [vector])
    if total.dtype is f16:
        first, second = map(prefix_sum, unpack(total))
        return pack(first, second + reduce_sum(unpack(total).lo), f16)
    lanes = total.dtype.lanes
    for step in range(lanes.bit_length() - 1):
        total = total + shift_lanes(0, total, lanes - (1 << step))
    return total


def _true_bytes(what: str, predicate: Predicate, holds: bool) -> Scalar:
    if not isinstance(predicate, Predicate):
        raise mistake(f"{what} needs a comparison of vectors, but got {describe(predicate)}")
    if isinstance(predicate, OpenPredicate):
        raise mistake(
            f"{what} cannot tell how many lanes this has", "Give .valid a type, as its last argument."
        )
    recorder = predicate._recorder
    counts = recorder.apply("V6_vprefixqb", (predicate if holds else ~predicate)._value())
    word = recorder.scalar("V6_extractw", counts, Linear(VECTOR_BYTES - 4))
    return Scalar(recorder, i32, [recorder.scalar("S2_lsr_i_r", word, 24, low=0, high=VECTOR_BYTES)])


def count(predicate: Predicate) -> Scalar:
    """The number of lanes in which it holds."""
    total = _true_bytes("hx.count", predicate, True)
    return total // (predicate._dtype.size if predicate._dtype else 1)


def any(predicate: Predicate) -> Condition:
    return _true_bytes("hx.any", predicate, True) > 0


def all(predicate: Predicate) -> Condition:
    return _true_bytes("hx.all", predicate, False) == 0
