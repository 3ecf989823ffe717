"""The instructions for each operator on vectors. An operand that is a scalar is broadcast."""

from __future__ import annotations

from hvxdsl.compiler.ir.linear import Linear, Value
from hvxdsl.compiler.ir.nodes import Op, Pseudo
from hvxdsl.compiler.ir.writer import Writer
from hvxdsl.lang.tracing.recorder import Part
from hvxdsl.lang.types import DType, integer_type, plain_type

_WIDTH = {1: "b", 2: "h", 4: "w"}
_FLOAT_OPERATIONS = {"+": Pseudo.ADD, "-": Pseudo.SUBTRACT, "*": Pseudo.MULTIPLY}


def lane_name(dtype: DType) -> str:
    """As the instructions spell it."""
    if dtype.is_integer:
        return ("" if dtype.is_signed else "u") + _WIDTH[dtype.size]
    return {"f32": "sf", "f16": "hf"}.get(dtype.name, dtype.name)


def broadcast(writer: Writer, dtype: DType, part: Part) -> Value:
    if isinstance(part, Value):
        return part
    if part.known is not None:
        return writer.splat(part.known, dtype.size)
    return writer.apply(f"V6_lvsplat{_WIDTH[dtype.size]}", part)


def float_operation(
    writer: Writer, code: Pseudo, lane_bytes: int, *args: Value, results: int = 1
) -> tuple[Value, ...]:
    made = tuple(Value("V", qfloat=lane_bytes * (code is Pseudo.TO_QFLOAT)) for _ in range(results))
    return writer.add(Op(code, made, args, None, lane_bytes=lane_bytes))


def to_qfloat(writer: Writer, dtype: DType, part: Part) -> Value:
    value = broadcast(writer, dtype, part)
    return value if value.qfloat else float_operation(writer, Pseudo.TO_QFLOAT, dtype.size, value)[0]


def binary(writer: Writer, operator: str, dtype: DType, a: Part, b: Part) -> Value:
    if operator in ("<<", ">>"):
        return _shift(writer, operator, dtype, broadcast(writer, dtype, a), b)
    if operator == "*" and dtype.is_integer:
        return _multiply(writer, dtype, *((b, a) if isinstance(a, Linear) else (a, b)))
    x, y = broadcast(writer, dtype, a), broadcast(writer, dtype, b)
    if dtype.is_qfloat:
        return _qfloat(writer, operator, dtype, x, y)
    if dtype.is_float and operator in _FLOAT_OPERATIONS:
        return float_operation(writer, _FLOAT_OPERATIONS[operator], dtype.size, x, y)[0]
    lanes, width = lane_name(dtype), _WIDTH[dtype.size]
    if operator in ("minimum", "maximum"):
        if lanes == "uw":
            return writer.apply(
                "V6_vmux", writer.apply("V6_vgtuw", x, y), *((y, x) if operator == "minimum" else (x, y))
            )
        return writer.apply(f"V6_v{operator[:3]}{'_' * dtype.is_float}{lanes}", x, y)
    if operator == "fractional_multiply" and dtype.size == 4:
        return writer.apply("V6_vmpyowh_rnd_sacc", writer.apply("V6_vmpyewuh", x, y), x, y)
    name = {
        "+": f"vadd{width}",
        "-": f"vsub{width}",
        "&": "vand",
        "|": "vor",
        "^": "vxor",
        "saturating_add": f"vadd{lanes}sat",
        "saturating_sub": f"vsub{lanes}sat",
        "average": f"vavg{lanes}",
        "rounding_average": f"vavg{lanes}rnd",
        "fractional_multiply": "vmpyhvsrs",
    }[operator]
    return writer.apply(f"V6_{name}", x, y)


def _qfloat(writer: Writer, operator: str, dtype: DType, x: Value, y: Value) -> Value:
    if operator == "*" and dtype.size == 2 and not (x.qfloat and y.qfloat):
        return writer.apply("V6_vmpy_qf16_mix_hf", *((x, y) if x.qfloat else (y, x)))
    if operator == "*":
        return writer.apply(f"V6_vmpy_{dtype.name}", to_qfloat(writer, dtype, x), to_qfloat(writer, dtype, y))
    if operator == "-":
        x = to_qfloat(writer, dtype, x)
    return to_qfloat(writer, dtype, binary(writer, operator, plain_type(dtype), x, y))


def multiply_instruction(writer: Writer, dtype: DType, a: Part, b: Part) -> tuple[str, Part, Part] | None:
    """The one instruction that gives the low bits of an integer product, if there is one."""
    if isinstance(a, Linear):
        a, b = b, a
    x = broadcast(writer, dtype, a)
    if isinstance(b, Linear) and b.known is not None and dtype.size > 1:
        factor = int.from_bytes(
            b.known.to_bytes(4, "little", signed=True)[: dtype.size], "little", signed=True
        )
        if -128 <= factor < 128:
            return f"V6_vmpyi{_WIDTH[dtype.size]}b", x, Linear((factor & 0xFF) * 0x0101_0101)
        if -32768 <= factor < 32768 and dtype.size == 4:
            return "V6_vmpyiwh", x, Linear((factor & 0xFFFF) * 0x0001_0001)
    return ("V6_vmpyih", x, broadcast(writer, dtype, b)) if dtype.size == 2 else None


def _multiply(writer: Writer, dtype: DType, a: Part, b: Part) -> Value:
    if instruction := multiply_instruction(writer, dtype, a, b):
        return writer.apply(*instruction)
    x, y = broadcast(writer, dtype, a), broadcast(writer, dtype, b)
    if dtype.size == 4:
        return writer.apply("V6_vmpyiewuh_acc", writer.apply("V6_vmpyieoh", x, y), x, y)
    even, odd = writer.instruction("V6_vmpyubv", x, y)
    return writer.apply("V6_vshuffeb", odd, even)


def _shift(writer: Writer, operator: str, dtype: DType, x: Value, count: Part) -> Value:
    if count == Linear(0):
        return x
    kind = "asl" if operator == "<<" else "asr" if dtype.is_signed else "lsr"
    if dtype.size > 1 or (kind == "lsr" and isinstance(count, Linear)):
        return writer.apply(f"V6_v{kind}{_WIDTH[dtype.size]}{'v' * isinstance(count, Value)}", x, count)
    halves = writer.instruction("V6_vsb" if dtype.is_signed else "V6_vzb", x)
    counts: tuple[Part, ...] = (
        (count, count) if isinstance(count, Linear) else writer.instruction("V6_vzb", count)
    )
    wide = integer_type(2, dtype.is_signed)
    even, odd = (
        _shift(writer, operator, wide, half, each) for half, each in zip(halves, counts, strict=True)
    )
    return writer.apply("V6_vshuffeb", odd, even)


def unary(writer: Writer, operator: str, dtype: DType, x: Value) -> Value:
    sign = 1 << dtype.bits - 1
    if operator == "~":
        return writer.apply("V6_vnot", x)
    if dtype.is_float:
        name, mask = ("V6_vxor", sign) if operator == "-" else ("V6_vand", sign - 1)
        return writer.apply(name, x, writer.splat(mask, dtype.size))
    if operator == "-":
        return binary(writer, "-", dtype, Linear(0), x)
    return writer.apply(f"V6_vabs{lane_name(dtype)}", x) if dtype.is_signed else x


def compare(writer: Writer, operator: str, dtype: DType, a: Part, b: Part) -> tuple[Value, bool]:
    """The predicate, and whether it is the opposite of what was asked."""
    x, y = broadcast(writer, dtype, a), broadcast(writer, dtype, b)
    greater = f"V6_vgt{lane_name(dtype)}"
    if operator in ("==", "!="):
        if dtype.is_integer:
            return writer.apply(f"V6_veq{_WIDTH[dtype.size]}", x, y), operator == "!="
        return writer.apply(f"{greater}_or", writer.apply(greater, x, y), y, x), operator == "=="
    return writer.apply(greater, *((x, y) if operator in (">", "<=") else (y, x))), operator in ("<=", ">=")
