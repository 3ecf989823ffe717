"""The IEEE-layout floating-point formats, and rounding an integer significand to one of them."""

from __future__ import annotations

from dataclasses import dataclass

from hvxdsl.sim.semantics.values import Type, Value, select, unsigned


@dataclass(frozen=True)
class Format:
    name: str
    exponent_bits: int
    precision: int  # the stored fraction's bits

    def __str__(self) -> str:
        return self.name

    @property
    def bits(self) -> int:
        return 1 + self.exponent_bits + self.precision

    @property
    def lane(self) -> Type:
        return unsigned(self.bits)

    @property
    def bias(self) -> int:
        return (1 << self.exponent_bits - 1) - 1

    @property
    def sign(self) -> int:
        return 1 << self.bits - 1

    @property
    def infinity(self) -> int:
        return self.sign - (1 << self.precision)

    def magnitude(self, bits: Value) -> Value:
        return bits & self.sign - 1

    def is_negative(self, bits: Value) -> Value:
        return bits.bit(self.bits - 1)

    def is_nan(self, bits: Value) -> Value:
        return self.magnitude(bits) > self.infinity

    def is_infinite(self, bits: Value) -> Value:
        return self.magnitude(bits).eq(self.infinity)

    def is_zero(self, bits: Value) -> Value:
        return self.magnitude(bits).eq(0)

    def exponent_field(self, bits: Value) -> Value:
        return self.magnitude(bits) >> self.precision

    def split(self, bits: Value) -> tuple[Value, Value]:
        """The magnitude's significand and biased exponent. The all-ones exponent is an ordinary one."""
        exponent = self.exponent_field(bits).maximum(1)
        return self.magnitude(bits) - (exponent - 1 << self.precision), exponent.signed

    def ordinal(self, bits: Value) -> Value:
        """A signed number in the order of the values, with -0 just below +0."""
        return bits.signed ^ (bits.signed >> self.bits - 1).unsigned >> 1

    def nearest(self, magnitude: Value, scale: Value | int) -> Value:
        """The pattern nearest to `magnitude * 2**scale`, ties to even, counting on past infinity.

        The lanes are wider than the format's, and the magnitude leaves their top two bits clear.
        """
        width = magnitude.type.bits
        zeros = magnitude.leading_zeros().minimum(width - 1)
        significand = magnitude << zeros - 2
        exponent = (width - 1 + self.bias - zeros).signed + scale
        dropped = ((1 - exponent).maximum(0) + width - 3 - self.precision).minimum(width - 1)
        rounded = (significand + (1 << dropped - 1) - 1 + (significand >> dropped & 1)) >> dropped
        field = exponent.clamp(1, 1 << self.exponent_bits) - 1
        return select(magnitude.eq(0), 0, rounded + (field << self.precision))


HALF, BRAIN = Format("hf", 5, 10), Format("bf", 8, 7)
SINGLE, DOUBLE = Format("sf", 8, 23), Format("df", 11, 52)
