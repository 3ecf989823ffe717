"""A chain of elementwise nodes, perhaps after a norm, as the function that packs a convolution's tiles."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import hvxdsl as hx
from hvxdsl.graph.arithmetic import Formula, Term

Argument = int | tuple[float]

# sin(z * pi / 2) - z is z times this polynomial in z * z, to within 1e-6.
_SINE = (0.5707910, -0.6458928, 0.0794343, -0.0043331)
_Q15, _HALF_FRACTION_BITS = 15, 10


@dataclass(frozen=True)
class Chain:
    """`rest(value * scale + shift)`, where `folded` are the gains and biases that join a norm's own.

    It is called with the source, then a norm's scale and shift if it has one, and then the other operands.
    """

    position: int  # Of the source among the formula's operands.
    is_normalised: bool
    folded: tuple[tuple[str, Argument], ...]
    rest: Formula
    snake: tuple[Argument, Argument] | None  # Its frequency and gain, if `rest` is no more than that.

    @classmethod
    def of(cls, formula: Formula, position: int, operands: int, *, is_normalised: bool) -> Chain:
        terms, folded, current = [*formula.terms], list[tuple[str, Argument]](), position
        while is_normalised and terms:
            other = _other(terms[0], terms[0].function, current, operands)
            is_shared = any(current in term.arguments for term in terms[1:])
            if terms[0].function not in ("add", "multiply") or other is None or is_shared:
                break
            current = operands + len(folded)
            folded.append((terms.pop(0).function, other))
        snake = _snake_in(terms, current, operands + len(folded), operands)
        return cls(position, is_normalised, tuple(folded), Formula(tuple(terms)), snake)

    def __call__(self, value: Any, *others: Any) -> Any:
        scale, shift, *values = others if self.is_normalised else (None, None, *others)
        values.insert(self.position, value)

        def given(argument: Argument) -> Any:
            return argument[0] if isinstance(argument, tuple) else values[argument]

        # These are the same for every pixel, so they leave the loop.
        for function, argument in self.folded:
            operand = given(argument)
            scale, shift = (
                (scale * operand, shift * operand) if function == "multiply" else (scale, shift + operand)
            )
        if scale is not None and shift is not None:
            scale, shift = hx.normalise(scale), hx.normalise(shift)
        current = value if scale is None else value * scale + shift
        if self.snake is not None:
            frequency, gain = map(given, self.snake)
            steps = frequency * (2**16 / math.pi)
            phase = value * steps if scale is None else value * (scale * steps) + hx.normalise(shift * steps)
            return _sine_squared(phase) * gain + current
        values += [None] * len(self.folded)
        values[-1 if self.folded else self.position] = current
        return self.rest(*values) if self.rest.terms else current


def _other(term: Term, function: str, value: int, operands: int) -> Argument | None:
    """The operand or number that the term combines with the value."""
    others = [each for each in term.arguments if each != value]
    if term.function != function or len(term.arguments) != 2 or len(others) != 1:
        return None
    return None if isinstance(others[0], int) and others[0] >= operands else others[0]


def _snake_in(
    terms: Sequence[Term], value: int, first: int, operands: int
) -> tuple[Argument, Argument] | None:
    """`value + gain * sin(frequency * value) ** 2`. The terms' results count from `first`."""
    if [term.function for term in terms] != ["multiply", "sin", "multiply", "multiply", "add"]:
        return None
    frequency, gain = (
        _other(terms[0], "multiply", value, operands),
        _other(terms[3], "multiply", first + 2, operands),
    )
    reads = [{*terms[at].arguments} for at in (1, 2, 4)]
    if frequency is None or gain is None or value in (frequency, gain):
        return None
    return (frequency, gain) if reads == [{first}, {first + 1}, {value, first + 3}] else None


def _sine_squared(phase: hx.Pair) -> Any:
    """Its period is 2 ** 16, so 16-bit lanes reduce the phase by wrapping. The sine is good to 1e-4."""
    z = hx.narrow(phase.astype(hx.i32), hx.i16, saturate=False)
    square = hx.fractional_multiply(z, z)
    *others, total = (round(each * 2**_Q15) for each in _SINE)
    for coefficient in reversed(others):
        total = hx.fractional_multiply(square, total) + coefficient
    magnitude = abs(hx.saturating_add(z, hx.fractional_multiply(z, total)).astype(hx.f16))
    sine = hx.saturating_sub(magnitude.bitcast(hx.u16), _Q15 << _HALF_FRACTION_BITS).bitcast(hx.f16)
    return hx.widening_multiply(sine, sine)
