"""Lane arithmetic that the scalar and the vector instructions share."""

from __future__ import annotations

from functools import reduce

from hvxdsl.sim.semantics.values import Operand, Type, Value, make_type, select, signed, unsigned


def widen(value: Value) -> Value:
    """Each lane as a signed number of twice the width."""
    return value.to(signed(2 * value.type.bits))


def parts(value: Value, wide: Type) -> list[Value]:
    """Each wide lane's narrow lanes, lowest first, extended in place. Shifts cost less than shuffles."""
    bits = value.type.bits
    whole = value.view(make_type(value.type.kind, wide.bits, 1))
    return [
        ((whole << wide.bits - end) >> wide.bits - bits).view(wide)
        for end in range(bits, wide.bits + 1, bits)
    ]


def even_odd(value: Value) -> list[Value]:
    """The even and the odd lanes, as signed numbers of twice the width."""
    return parts(value, signed(2 * value.type.bits))


def join(even: Value, odd: Value) -> Value:
    """The inverse of `even_odd`: the low half of every lane."""
    half = even.type.bits // 2
    return (even.field(0, half) | odd << half).view(unsigned(half))


def add_up(values: list[Value]) -> Value:
    return reduce(Value.__add__, values)


def dot(a: Value, b: Value, wide: Type) -> Value:
    """The sum of the products within each wide lane."""
    return add_up([x * y for x, y in zip(parts(a, wide), parts(b, wide), strict=True)])


def absolute_difference(a: Value, b: Value) -> Value:
    return (a.maximum(b) - a.minimum(b)).unsigned


def average(a: Value, b: Value, round_up: bool) -> Value:
    """Without overflow, in the lanes' own width."""
    half = (a ^ b) >> 1
    return (a | b) - half if round_up else (a & b) + half


def leading_sign_bits(value: Value) -> Value:
    value = value.signed
    return (value ^ value >> value.type.bits - 1).leading_zeros()


def shift_left(value: Value, count: Value) -> Value:
    """By any unsigned count."""
    return select(count.unsigned < value.type.bits, value << (count & value.type.bits - 1), 0)


def shift_right(value: Value, count: Value) -> Value:
    """By any unsigned count."""
    shifted = value >> count.unsigned.minimum(value.type.bits - 1)
    return shifted if value.type.signed else select(count.unsigned < value.type.bits, shifted, 0)


def shift_either_way(value: Value, left: Value) -> Value:
    """A negative count shifts right."""
    left = left.to(signed(value.type.bits))
    return select(left < 0, shift_right(value, -left), shift_left(value, left))


def round_shift(value: Value, count: Operand) -> Value:
    """`(value + half) >> count`, without overflow."""
    return (value >> count) + ((value << 1) >> count & 1)


def sticky_shift(value: Value, count: Value) -> Value:
    """Shift right, and set the lowest bit if any one was lost. The count is below the width."""
    shifted = value >> count
    return select((shifted << count).ne(value), shifted | 1, shifted)
