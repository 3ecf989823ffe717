"""The checker's own test of whether two accesses meet: a search for numbers that make them.

The schedulers prove that accesses are apart. This shares none of their reasoning.
"""

from __future__ import annotations

from functools import lru_cache
from itertools import accumulate

from hvxdsl.compiler.ir.nodes import Access

# A coefficient, and the least and greatest number that it may multiply.
_Term = tuple[int, int, int]

_ADDRESS_SPACE = 1 << 32
_MOST_GUESSES, _GUESSES_A_TERM = 200, 16


def can_meet(first: Access, second: Access) -> bool:
    """True only if some values within their ranges make the two touch one byte."""
    if first.buffer is not second.buffer:
        return False
    if first.address is None or second.address is None:
        return True
    apart = first.address - second.address
    terms = [(coefficient, value.low, value.high) for value, coefficient in apart.terms.items()]
    return _has_sum(tuple(terms), 1 - first.size - apart.constant, second.size - 1 - apart.constant)


@lru_cache(maxsize=4096)
def _has_sum(given: tuple[_Term, ...], least: int, most: int) -> bool:
    """Whether a search finds a sum of the terms in least..most, modulo 2**32. Large coefficients go first."""
    positive = [(by, low, high) if by > 0 else (-by, -high, -low) for by, low, high in given]
    terms = [(_ADDRESS_SPACE, -(_ADDRESS_SPACE**2), _ADDRESS_SPACE**2), *sorted(positive, reverse=True)]
    # What the terms after each one can add.
    lows = [*accumulate((by * low for by, low, _ in terms[:0:-1]), initial=0)][::-1]
    highs = [*accumulate((by * high for by, _, high in terms[:0:-1]), initial=0)][::-1]
    pending = [(0, 0)]
    for _ in range(_MOST_GUESSES):
        if not pending:
            break
        index, total = pending.pop()
        by, low, high = terms[index]
        first = max(low, -((total + highs[index] - least) // by))
        last = min(high, (most - total - lows[index]) // by)
        if first <= last and index == len(terms) - 1:
            return True
        # Guesses from the middle leave the other terms the most room.
        first = max(first, (first + last - _GUESSES_A_TERM) // 2 + 1)
        pending += [(index + 1, total + by * guess) for guess in range(first, last + 1)[:_GUESSES_A_TERM]]
    return False
