"""The instructions for each operator on scalars. A narrow integer is kept extended to 32 bits."""

from __future__ import annotations

from hvxdsl.compiler.ir.linear import INT_MAX, INT_MIN, Linear, Value
from hvxdsl.compiler.ir.writer import Writer
from hvxdsl.lang.types import DType, integer_limits, u32

_SIGN = Linear(INT_MIN)
_ONE = Linear(0x3F80_0000)
_FLOAT = {"+": "F2_sfadd", "-": "F2_sfsub", "*": "F2_sfmpy", "minimum": "F2_sfmin", "maximum": "F2_sfmax"}
OPERATORS = frozenset({*_FLOAT, "/", "//", "%", "&", "|", "^", "<<", ">>"})


def extend(writer: Writer, dtype: DType, x: Linear) -> Linear:
    """Wrap to the type's range."""
    low, high = integer_limits(dtype)
    if dtype.size == 4 or (x.bounds[0] >= low and x.bounds[1] <= high):
        return x
    if x.known is not None:
        return Linear((x.known - low) % (high - low + 1) + low)
    if not dtype.is_signed:
        return writer.scalar("A2_and", x, Linear(high), low=low, high=high)
    return writer.scalar("A2_sxtb" if dtype.size == 1 else "A2_sxth", x, low=low, high=high)


def binary(writer: Writer, operator: str, dtype: DType, a: Linear, b: Linear) -> Linear:
    if dtype.is_float:
        return _divide_floats(writer, a, b) if operator == "/" else writer.scalar(_FLOAT[operator], a, b)
    return extend(writer, dtype, _integer(writer, operator, dtype, a, b))


def _integer(writer: Writer, operator: str, dtype: DType, a: Linear, b: Linear) -> Linear:
    (a_low, a_high), (b_low, b_high) = a.bounds, b.bounds
    # Only then do signed instructions give the wrong answer.
    is_huge = dtype is u32 and min(a_low, b_low) < 0
    match operator:
        case "+":
            return a + b
        case "-":
            return a - b
        case "*":
            return multiply(writer, a, b)
        case "//":
            return _quotient(writer, a, b, is_huge)
        case "%":
            if b.known is not None and b.known > 0:
                if not is_huge and (remainder := a.remainder(b.known)) is not None and a.bounds == a.extremes:
                    return Linear(remainder)
                if b.known.bit_count() == 1:
                    return _integer(writer, "&", dtype, a, b - 1)
                exact = a - _quotient(writer, a, b, is_huge) * b.known
                return writer.scalar("A2_tfr", exact, low=0, high=b.known - 1)
            return a - multiply(writer, _quotient(writer, a, b, is_huge), b)
        case "minimum" | "maximum":
            if is_huge:
                return writer.scalar(f"A2_{operator[:3]}u", a, b)
            return writer.minimum(a, b) if operator == "minimum" else writer.maximum(a, b)
        case "<<":
            return writer.scalar("S2_asl_r_r", a, b) if b.known is None else a * (1 << b.known)
        case ">>":
            if dtype is u32 and a_low < 0:
                low, high = (0, 0xFFFF_FFFF >> b.known) if b.known else (INT_MIN, INT_MAX)
                return writer.scalar("S2_lsr_r_r", a, b, low=low, high=high)
            return (
                writer.scalar("S2_asr_r_r", a, b) if b.known is None else writer.floor_divide(a, 1 << b.known)
            )
        case "&":
            if a.known is not None:
                a, b = b, a
            limits = [high for low, high in ((a_low, a_high), (b_low, b_high)) if low >= 0]
            return writer.scalar(
                "A2_and", a, b, low=0 if limits else INT_MIN, high=min(limits, default=INT_MAX)
            )
    high = (1 << max(a_high, b_high).bit_length()) - 1
    low, high = (0, high) if min(a_low, b_low) >= 0 else (INT_MIN, INT_MAX)
    return writer.scalar("A2_or" if operator == "|" else "A2_xor", a, b, low=low, high=high)


def multiply(writer: Writer, a: Linear, b: Linear) -> Linear:
    if a.known is not None or b.known is not None:
        return b * a.constant if a.known is not None else a * b.constant
    corners = [x * y for x in a.bounds for y in b.bounds]
    if min(corners) < INT_MIN or max(corners) > INT_MAX:
        return writer.scalar("M2_mpyi", a, b)
    return writer.scalar("M2_mpyi", a, b, low=min(corners), high=max(corners))


def _quotient(writer: Writer, a: Linear, b: Linear, is_huge: bool) -> Linear:
    if is_huge:
        if b.known is not None and b.known > 0 and b.known.bit_count() == 1:
            return _integer(writer, ">>", u32, a, Linear(b.known.bit_length() - 1))
        return _divide_unsigned(writer, a, b)[0]
    if b.known is not None and b.known > 0:
        return writer.floor_divide(a, b.known)
    quotient, remainder = _divide_unsigned(writer, writer.scalar("A2_abs", a), writer.scalar("A2_abs", b))
    if min(a.bounds[0], b.bounds[0]) >= 0:
        return quotient
    # With opposite signs, rounding down is rounding the magnitude up.
    rounded = writer.scalar(
        "C2_mux", writer.apply("C2_cmpeq", remainder, Linear(0)), -quotient, -quotient - 1
    )
    return writer.scalar(
        "C2_mux", writer.apply("C2_cmpgt", writer.scalar("A2_xor", a, b), Linear(-1)), quotient, rounded
    )


def _divide_unsigned(writer: Writer, a: Linear, b: Linear) -> tuple[Linear, Linear]:
    """Long division, a bit at a time: the machine has no divider."""
    quotient, remainder = Linear(0), a
    for bit in reversed(range(32 if a.bounds[0] < 0 else a.bounds[1].bit_length())):
        too_large = writer.apply("C2_cmpgtu", b, writer.scalar("S2_lsr_i_r", remainder, bit))
        remainder = writer.scalar("C2_mux", too_large, remainder, remainder - b * (1 << bit))
        quotient = writer.scalar("C2_mux", too_large, quotient, quotient + (1 << bit))
    return quotient, remainder


def _divide_floats(writer: Writer, a: Linear, b: Linear) -> Linear:
    """Two Newton steps on the reciprocal and two on the quotient, which round correctly."""
    estimate, scale = writer.instruction("F2_sfrecipa", a, b)
    inverse = Linear.of(estimate)
    numerator, denominator = writer.scalar("F2_sffixupn", a, b), writer.scalar("F2_sffixupd", a, b)

    def refine(guess: Linear, target: Linear, slope: Linear) -> Linear:
        return writer.scalar(
            "F2_sffma_lib", guess, writer.scalar("F2_sffms_lib", target, denominator, guess), slope
        )

    inverse = refine(inverse, _ONE, inverse)
    quotient = writer.scalar("F2_sffma_lib", writer.scalar("A2_and", numerator, _SIGN), numerator, inverse)
    inverse = refine(inverse, _ONE, inverse)
    quotient = refine(quotient, numerator, inverse)
    residual = writer.scalar("F2_sffms_lib", numerator, quotient, denominator)
    return writer.scalar("F2_sffma_sc", quotient, residual, inverse, scale)


def unary(writer: Writer, operator: str, dtype: DType, x: Linear) -> Linear:
    if not dtype.is_integer:
        sign = 1 << dtype.bits - 1
        return (
            writer.scalar("A2_xor", x, Linear(sign))
            if operator == "-"
            else writer.scalar("A2_and", x, Linear(sign - 1))
        )
    if operator != "abs":
        return extend(writer, dtype, -x if operator == "-" else -x - 1)
    if not dtype.is_signed or x.bounds[0] >= 0:
        return x
    return extend(writer, dtype, writer.maximum(x, -x))


def compare(writer: Writer, operator: str, dtype: DType, a: Linear, b: Linear) -> tuple[Value, bool]:
    """The predicate, and whether it is the opposite of what was asked."""
    if operator in ("==", "!="):
        return writer.apply("F2_sfcmpeq" if dtype.is_float else "C2_cmpeq", a, b), operator == "!="
    if dtype.is_float:
        return writer.apply(
            "F2_sfcmpge" if "=" in operator else "F2_sfcmpgt", *((a, b) if ">" in operator else (b, a))
        ), False
    greater = "C2_cmpgtu" if dtype is u32 and min(a.bounds[0], b.bounds[0]) < 0 else "C2_cmpgt"
    return writer.apply(greater, *((a, b) if operator in (">", "<=") else (b, a))), operator in ("<=", ">=")
