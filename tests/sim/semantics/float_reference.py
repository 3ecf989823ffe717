"""HVX floating point one lane at a time, in exact fractions, straight from its definition."""

from fractions import Fraction
from math import floor

# Fraction bits and exponent bits.
LAYOUTS = {"sf": (23, 8), "qf32": (23, 8), "hf": (10, 5), "qf16": (10, 5), "bf": (7, 8)}


def _power(exponent):
    return Fraction(2) ** exponent


def _bias(kind):
    return (1 << LAYOUTS[kind][1] - 1) - 1


def _sign_bit(kind):
    return 1 << sum(LAYOUTS[kind])


def decode(bits, kind):
    """The signed significand, the exponent, and whether a sign bit is set."""
    p, x = LAYOUTS[kind]
    if kind.startswith("qf"):
        m = (bits - 2 * (bits & _sign_bit(kind))) >> x
        return 2 * m + 1, bits % (1 << x) - _bias(kind), False
    field, negative = bits % _sign_bit(kind) >> p, bits >= _sign_bit(kind)
    magnitude = bits % (1 << p) + ((field > 0) << p)
    return -magnitude if negative else magnitude, max(field, 1) - _bias(kind), negative


def value(bits, kind):
    significand, exponent, _ = decode(bits, kind)
    return significand * _power(exponent - LAYOUTS[kind][0])


def _negate(bits, kind):
    return bits ^ (
        2 * _sign_bit(kind) - (1 << LAYOUTS[kind][1]) if kind.startswith("qf") else _sign_bit(kind)
    )


def _round_qf(e, x, kind):
    p, exponent_bits = LAYOUTS[kind]
    lowest, highest = -_bias(kind), _bias(kind) + 1
    big = not -(2 << p) <= x < 2 << p
    if x == 0:
        return 0
    if e > highest or (e == highest and big):
        s, e = (2 << p) - 1 if x > 0 else 1 - (2 << p), highest
    elif e < lowest - 1:
        s, e = 1 if x > 0 else -1, lowest
    elif big or e in (lowest - 1, highest):
        x, e = (x, e) if e == highest else (x / 2, e + 1)
        s = 4 * floor(x / 4) + (1 if x % 4 <= 2 else 3)
    elif 1.5 < x % 4 <= 2.5:
        s, e = 2 * floor(x / 4) + 1, e + 1
    else:
        s = 4 * floor(x / 4) + (1 if x % 4 <= 1.5 else 3)
    return ((s - 1) // 2 << exponent_bits | e - lowest) % (2 * _sign_bit(kind))


def qfloat(operation, result, a_kind, b_kind, a, b):
    if operation == "vsub":
        b = _negate(b, b_kind)
    (sa, ea, a_negative), (sb, eb, b_negative) = decode(a, a_kind), decode(b, b_kind)
    p = LAYOUTS[a_kind][0]
    if operation == "vmpy":
        flips = a_negative != b_negative
        e, x = ea + eb, sa * sb * _power(LAYOUTS[result][0] - 2 * p)
    else:
        (e_low, _), (e_high, s_high) = sorted([(ea, sa), (eb, sb)])
        flips = a_negative and b_negative
        e = max(e_low, e_high + abs(s_high).bit_length() - 1 - p) if s_high else e_low
        x = sa * _power(ea - e) + sb * _power(eb - e)
    return _negate(_round_qf(e, -x, result), result) if flips else _round_qf(e, x, result)


def nearest(number, kind, overflow):
    """Ties to even. `overflow` is the largest pattern to give."""
    p, magnitude = LAYOUTS[kind][0], abs(number)
    exponent = magnitude.numerator.bit_length() - magnitude.denominator.bit_length() if number else -999
    exponent = max(exponent - (magnitude < _power(exponent)), 1 - _bias(kind))
    bits = (exponent + _bias(kind) - 1 << p) + round(magnitude / _power(exponent - p))
    return min(bits, overflow) | _sign_bit(kind) * (number < 0)


def from_qfloat(bits, source, result):
    return nearest(value(bits, source), result, _sign_bit(result) - 1)


def infinity(kind):
    return _sign_bit(kind) - (1 << LAYOUTS[kind][0])


def to_python(bits, kind):
    """A float, which holds any of these formats and their products exactly."""
    magnitude = bits % _sign_bit(kind)
    special = {-1: None, 0: float("inf"), 1: float("nan")}[
        (magnitude > infinity(kind)) - (magnitude < infinity(kind))
    ]
    number = float(value(magnitude, kind)) if special is None else special
    return -number if bits >= _sign_bit(kind) else number


def ieee_sum(terms, kind):
    """Of Python floats, rounded once."""
    rough = sum(terms[1:], terms[0])
    if rough != rough:
        return _sign_bit(kind) - 1
    if abs(rough) == float("inf"):
        return infinity(kind) | _sign_bit(kind) * (rough < 0)
    exact = sum(map(Fraction, terms))
    is_negative_zero = exact == 0 and all(str(term) == "-0.0" for term in terms)
    return nearest(exact, kind, infinity(kind)) | _sign_bit(kind) * is_negative_zero
