"""How many times a loop runs, whatever the distance between its ends."""

from __future__ import annotations

from hvxdsl.compiler.ir.linear import INT_MAX, INT_MIN, Linear
from hvxdsl.compiler.ir.writer import Writer
from hvxdsl.lang.tensors import Index
from hvxdsl.lang.types import u32
from hvxdsl.lang.values.numeric import Scalar, index_of


def count_trips(writer: Writer, start: Index, stop: Index, step: int) -> Linear:
    """As `len(range(start, stop, step))`, but a count that is known only at run time stops at 2 ** 31 - 1."""
    ends = [index_of(start, "the start"), index_of(stop, "the stop")]
    may_be_huge = [
        isinstance(each, Scalar) and each.dtype is u32 and end.bounds[0] < 0
        for each, end in zip((start, stop), ends, strict=True)
    ]
    is_unsigned = any(may_be_huge) and all(
        is_huge or end.bounds[0] >= 0 for is_huge, end in zip(may_be_huge, ends, strict=True)
    )
    if not is_unsigned:
        # Beside an end that may be negative, a u32 stops at the largest i32.
        ends = [
            writer.scalar("A2_minu", end, Linear(INT_MAX), low=0) if is_huge else end
            for is_huge, end in zip(may_be_huge, ends, strict=True)
        ]
        if not any(end.terms for end in ends):
            return index_of(len(range(ends[0].constant, ends[1].constant, step)))
    low, high = ends if step > 0 else ends[::-1]
    span, stride = high - low, abs(step)
    may_wrap = span.bounds != span.extremes or not _is_exact(span, high, low)
    is_whole = span.remainder(stride) == 0 and (stride.bit_count() == 1 or not may_wrap)
    least, most = high.bounds[0] - low.bounds[1], high.bounds[1] - low.bounds[0]
    if (is_unsigned and span.terms) or (may_wrap and most > INT_MAX and stride > 1):
        is_ahead = writer.apply("C2_cmpgtu" if is_unsigned else "C2_cmpgt", high, low)
        steps, limit = _steps_in(writer, span, stride), min((1 << 32) // stride + 1, INT_MAX)
        return writer.scalar("C2_mux", is_ahead, steps, Linear(0), low=0, high=limit)
    if may_wrap and (least < INT_MIN or most > INT_MAX):
        span = writer.scalar("A2_subsat", high, low, high=min(most, INT_MAX))
    if is_whole:
        return writer.maximum(writer.floor_divide(span, stride), Linear(0))
    # Rounding up by adding first could overflow.
    return writer.floor_divide(writer.maximum(span, Linear(0)) - 1, stride) + 1


def _is_exact(span: Linear, high: Linear, low: Linear) -> bool:
    """Whether neither the constant nor any coefficient wrapped in the subtraction."""
    factors = (high.terms.get(value, 0) - low.terms.get(value, 0) for value in (*high.terms, *low.terms))
    return span.constant == high.constant - low.constant and all(
        INT_MIN <= each <= INT_MAX for each in factors
    )


def _steps_in(writer: Writer, span: Linear, stride: int) -> Linear:
    """A positive, unsigned span over the stride, rounded up."""
    last = span - 1
    quotient = last
    if stride > 1:
        # Half of it is a signed number, and gives the quotient to within one.
        even = writer.floor_divide(writer.scalar("S2_lsr_i_r", last, 1, low=0), stride) * 2
        is_short = writer.apply("C2_cmpgtu", last - even * stride, Linear(stride - 1))
        quotient = writer.scalar("C2_mux", is_short, even + 1, even)
    return (quotient if stride > 2 else writer.scalar("A2_minu", quotient, Linear(INT_MAX - 1))) + 1
