"""Typed values, and the rules by which their operators combine them."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar, Union, cast

import numpy as np

from hvxdsl.compiler.ir.linear import Linear, Value
from hvxdsl.lang.tracing.recorder import Part, Recorder, Traced, mistake, plain, refuse_hashing
from hvxdsl.lang.types import DTYPES, DType, f16, i32, integer_limits, plain_type, qf16, qf32
from hvxdsl.lang.values import scalar_ops, vector_ops
from hvxdsl.lang.values.operators import Arithmetic, Comparison
from hvxdsl.lang.values.truth import Condition, Predicate

Self = TypeVar("Self", bound="Numeric")
Operand = Union["Numeric", int, float]

_INTEGERS_ONLY = frozenset(
    [
        "&",
        "|",
        "^",
        "~",
        "<<",
        ">>",
        "//",
        "%",
        "saturating_add",
        "saturating_sub",
        "average",
        "rounding_average",
    ]
)
_BITWISE = frozenset("&|^")


class Numeric(Traced):
    """A vector, a pair or a scalar. The operators give the widest of these that their operands have."""

    def __init__(self, recorder: Recorder, dtype: DType, parts: Sequence[Part]) -> None:
        super().__init__(recorder, list(parts))
        self.dtype = dtype
        # The instruction that made it, with its operands, if that has an accumulating form.
        self._product: tuple[str, Part, Part] | None = None

    def __repr__(self) -> str:
        article = "a" if self.dtype.name[0] in "uq" else "an"
        return f"{article} {self.dtype} {kind_of(self).__name__.lower()}"

    def _like(self: Self, parts: Sequence[Part], dtype: DType | None = None) -> Self:
        return cast(Self, make(self._recorder, kind_of(self), dtype or self.dtype, parts))

    def astype(self, dtype: DType) -> Any:
        """The same numbers in another type. A vector widens to a pair, and a pair narrows to a vector."""
        return self.builder._convert(self, dtype)

    def bitcast(self: Self, dtype: DType) -> Self:
        """The same bits as another type."""
        check_dtype(dtype)
        if self.dtype.is_qfloat:
            raise mistake(f"the bits of {self!r} are not portable", "Convert it first, with hx.normalise.")
        if isinstance(self, Scalar) and dtype.size != self.dtype.size:
            raise mistake(
                f"{self!r} has {self.dtype.bits} bits, but {dtype} has {dtype.bits}",
                "Use .astype to convert.",
            )
        parts = self._read()
        if isinstance(parts[0], Linear) and dtype.is_integer:
            parts = [scalar_ops.extend(self._recorder, dtype, parts[0])]
        return self._like(parts, dtype)

    @staticmethod
    def _compute(operator: str, a: object, b: object) -> Numeric:
        return binary(operator, a, b)

    @staticmethod
    def _compare(operator: str, a: object, b: object) -> Predicate | Condition:
        return compare(operator, a, b)

    def __neg__(self: Self) -> Self:
        return unary("-", self)

    def __pos__(self: Self) -> Self:
        return self._like(self._read())

    def __abs__(self: Self) -> Self:
        return unary("abs", self)

    def __invert__(self: Self) -> Self:
        return unary("~", self)

    def __pow__(self: Self, exponent: int) -> Self:
        exponent = plain(exponent)
        if not isinstance(exponent, int | float) or exponent not in range(1, 65):
            raise mistake(
                f"the exponent is {exponent!r}, but must be a whole number from 1 to 64", "See hx.math."
            )
        if exponent == 1:
            return +self
        root = self ** (int(exponent) // 2)
        result: Self = root * root * self if exponent % 2 else root * root
        return result

    __add__, __radd__ = Arithmetic("+"), Arithmetic("+", reflected=True)
    __sub__, __rsub__ = Arithmetic("-"), Arithmetic("-", reflected=True)
    __mul__, __rmul__ = Arithmetic("*"), Arithmetic("*", reflected=True)
    __truediv__, __rtruediv__ = Arithmetic("/"), Arithmetic("/", reflected=True)
    __floordiv__, __rfloordiv__ = Arithmetic("//"), Arithmetic("//", reflected=True)
    __mod__, __rmod__ = Arithmetic("%"), Arithmetic("%", reflected=True)
    __lshift__, __rlshift__ = Arithmetic("<<"), Arithmetic("<<", reflected=True)
    __rshift__, __rrshift__ = Arithmetic(">>"), Arithmetic(">>", reflected=True)
    __xor__, __rxor__ = Arithmetic("^"), Arithmetic("^", reflected=True)
    __and__, __rand__ = Arithmetic("&"), Arithmetic("&", reflected=True)
    __or__, __ror__ = Arithmetic("|"), Arithmetic("|", reflected=True)
    __lt__ = Comparison("<")
    __le__ = Comparison("<=")
    __gt__ = Comparison(">")
    __ge__ = Comparison(">=")
    __eq__ = Comparison("==")  # type: ignore[assignment]
    __ne__ = Comparison("!=")  # type: ignore[assignment]

    __hash__ = refuse_hashing

    def __getitem__(self, index: object) -> Any:
        raise mistake(
            f"{self!r} cannot be indexed",
            "Index the tensor, or use hx.rotate_lanes, a reduction, or .lo and .hi.",
        )


class Vector(Numeric):
    """128 bytes of one type."""

    def _value(self) -> Value:
        (value,) = self._read()
        assert isinstance(value, Value)
        return value


class Pair(Numeric):
    """Two vectors of one type. After widening, `lo` holds the even lanes and `hi` the odd ones."""

    def __init__(self, lo: Vector, hi: Vector) -> None:
        if not (isinstance(lo, Vector) and isinstance(hi, Vector) and lo.dtype is hi.dtype):
            raise mistake(f"a pair is two vectors of one type, not {lo!r} and {hi!r}")
        super().__init__(lo._recorder, lo.dtype, [lo._value(), hi._value()])

    @property
    def lo(self) -> Vector:
        return Vector(self._recorder, self.dtype, self._read()[:1])

    @property
    def hi(self) -> Vector:
        return Vector(self._recorder, self.dtype, self._read()[1:])

    def __iter__(self) -> Iterator[Vector]:
        return iter((self.lo, self.hi))


class Scalar(Numeric):
    """One element. The result of a reduction fills a vector register, and leaves it only when it must."""

    def _linear(self) -> Linear:
        (part,) = self._read()
        if isinstance(part, Linear):
            return part
        word = self._recorder.scalar("V6_extractw", part, Linear(0))
        return scalar_ops.extend(self._recorder, self.dtype, word)


def uniform_scalar(vector: Vector) -> Scalar:
    """The scalar that every lane of the vector is known to hold. It costs nothing."""
    return Scalar(vector._recorder, vector.dtype, vector._read())


def kind_of(*operands: object) -> type[Numeric]:
    return next((kind for kind in (Pair, Vector) if any(isinstance(each, kind) for each in operands)), Scalar)


def make(recorder: Recorder, kind: type[Numeric], dtype: DType, parts: Sequence[Part]) -> Numeric:
    if kind is Pair:
        return Pair(Vector(recorder, dtype, parts[:1]), Vector(recorder, dtype, parts[1:]))
    return kind(recorder, dtype, parts)


def check_dtype(dtype: object, *, qfloat: bool = False) -> DType:
    if not isinstance(dtype, DType) or dtype not in (*DTYPES.values(), *(qf32, qf16) * qfloat):
        raise mistake(f"the type is {dtype!r}, but must be one of hx.{', hx.'.join(DTYPES)}")
    return dtype


def constant_bits(dtype: DType, number: object, *, any_sign: bool = False) -> Linear:
    if not isinstance(number, numbers.Real | np.bool_):
        hint = (
            "Use hx.where to turn a truth value into numbers."
            if isinstance(number, Predicate | Condition)
            else None
        )
        raise mistake(f"{describe(number)} is not a number, a scalar or a vector", hint)
    if dtype.is_integer:
        low, high = integer_limits(dtype)
        if any_sign:
            low, high = -(1 << dtype.bits - 1), (1 << dtype.bits) - 1
        if not isinstance(number, numbers.Integral | np.bool_):
            raise mistake(
                f"{number!r} is a float, but the other operand is {dtype}",
                "Convert with .astype, or write an integer.",
            )
        if not low <= int(number) <= high:
            raise mistake(f"{number} does not fit in {dtype}, which holds {low}..{high}")
        return Linear(int(number))
    real = 1e300 if isinstance(number, int) and number.bit_length() > 1000 else float(number)
    with np.errstate(over="ignore"):
        rounded = dtype.numpy.type(real)
    if np.isinf(rounded) and not math.isinf(real):
        raise mistake(
            f"{number} does not fit in {dtype}, whose largest number is {np.finfo(dtype.numpy).max}"
        )
    return Linear(int.from_bytes(rounded.tobytes(), "little"))


def describe(thing: object) -> str:
    return repr(thing) if isinstance(thing, Traced | numbers.Real | None) else f"a {type(thing).__name__}"


def parts_of(operand: object, dtype: DType, count: int = 1, *, any_sign: bool = False) -> list[Part]:
    """An operand as `count` parts of a type that it must have already, unless it is a Python number."""
    if not isinstance(operand, Numeric):
        return [constant_bits(plain_type(dtype), operand, any_sign=any_sign)] * count
    if operand.dtype is not dtype:
        hint = (
            "Convert it with hx.normalise."
            if operand.dtype.is_qfloat
            else f"Convert it with .astype(hx.{dtype})."
        )
        raise mistake(f"this needs {dtype}, but got {operand!r}", hint)
    parts = operand._read()
    if len(parts) != count and not isinstance(operand, Scalar):
        hint = (
            "Use the pair's .lo and .hi, or hx.narrow."
            if count == 1
            else "Widen the vector first, or make an hx.Pair."
        )
        raise mistake(f"this needs {'a vector' if count == 1 else 'a pair'}, but got {operand!r}", hint)
    return parts * (count // len(parts))


def common_type(what: str, *operands: object) -> tuple[Recorder, DType]:
    traced = [each for each in operands if isinstance(each, Numeric)]
    if not traced:
        raise mistake(f"{what} needs a vector or scalar, but got {' and '.join(map(describe, operands))}")
    first = max(traced, key=lambda each: each.dtype.is_qfloat)
    if first.dtype.is_qfloat and what not in ("+", "-", "*"):
        raise mistake(
            f"{what} cannot take {first!r}: {first.dtype} is not {plain_type(first.dtype)}",
            "Convert it with hx.normalise.",
        )
    for other in traced:
        if plain_type(other.dtype) is not plain_type(first.dtype):
            raise mistake(f"{what} cannot mix {first!r} with {other!r}", "Convert one of them with .astype.")
    return first._recorder, first.dtype


def vector_of(operand: object, dtype: DType, recorder: Recorder) -> Value:
    return vector_ops.broadcast(recorder, dtype, parts_of(operand, dtype)[0])


def index_of(operand: object, what: str = "an index") -> Linear:
    if isinstance(operand, Scalar) and operand.dtype.is_integer:
        return operand._linear()
    if not isinstance(operand, numbers.Integral | np.bool_):
        hint = (
            "Slices are not supported: use .vector, .window or .at." if isinstance(operand, slice) else None
        )
        raise mistake(f"{what} must be an integer or an integer scalar, not {describe(operand)}", hint)
    return constant_bits(i32, operand)


def _check_operator(operator: str, dtype: DType) -> None:
    if operator in _INTEGERS_ONLY and not dtype.is_integer:
        raise mistake(
            f"{operator} needs integers, but got {dtype}", "Use .bitcast to work on a float's bits."
        )
    if operator == "/" and dtype.is_integer:
        raise mistake(f"/ needs floats, but got {dtype}", "Use //, or convert with .astype.")
    if operator == "fractional_multiply" and dtype.name not in ("i16", "i32"):
        raise mistake(f"fractional_multiply needs i16 or i32, but got {dtype}")


def binary(operator: str, a: object, b: object) -> Numeric:
    a, b = plain(a), plain(b)
    is_shift = operator in ("<<", ">>")
    has_plain_count = is_shift and isinstance(a, Numeric) and not isinstance(b, Vector | Pair)
    recorder, dtype = common_type(operator, a, *([] if has_plain_count else [b]))
    _check_operator(operator, dtype)
    kind = kind_of(a, b)
    count = 2 if kind is Pair else 1

    def parts(operand: object) -> list[Part]:
        own = operand.dtype if isinstance(operand, Numeric) else dtype
        return parts_of(operand, own, count, any_sign=operator in _BITWISE)

    lefts, rights = parts(a), [index_of(b, "a shift count")] * count if has_plain_count else parts(b)
    constant = rights[0].known if isinstance(rights[0], Linear) else None
    if is_shift and constant is not None and not 0 <= constant < dtype.bits:
        raise mistake(f"the shift count is {constant}, but must be 0..{dtype.bits - 1} for {dtype}")
    if operator in ("/", "//", "%") and not isinstance(b, Numeric) and b == 0:
        raise mistake("this divides by zero")
    in_registers = all(isinstance(part, Linear) for part in (*lefts, *rights))
    if (
        kind is Scalar
        and dtype is not f16
        and (operator in ("//", "%") or (in_registers and operator in scalar_ops.OPERATORS))
    ):
        x, y = (Scalar(recorder, dtype, each)._linear() for each in (lefts, rights))
        value = scalar_ops.binary(recorder, operator, dtype, x, y)
        if dtype is i32:
            recorder.derive(value, operator, x, y)
        return Scalar(recorder, dtype, [value])
    if operator in ("/", "//", "%"):
        return _divide_vectors(operator, a, b, constant)
    for operand, other in ((a, b), (b, a)) if operator == "+" else ():
        # Python's sum starts from 0.
        if isinstance(operand, Numeric) and isinstance(other, int) and other == 0:
            return +operand
    if operator == "+" and (fused := _accumulated(a, b) or _accumulated(b, a)):
        return make(recorder, kind, dtype, fused)
    result = make(
        recorder,
        kind,
        dtype,
        [vector_ops.binary(recorder, operator, dtype, *each) for each in zip(lefts, rights, strict=True)],
    )
    if operator == "*" and dtype.is_integer and kind is Vector:
        result._product = vector_ops.multiply_instruction(recorder, dtype, lefts[0], rights[0])
    return result


def _accumulated(total: object, term: object) -> tuple[Value, ...] | None:
    if not isinstance(term, Numeric) or term._product is None or not isinstance(total, kind_of(term)):
        return None
    name, *operands = term._product
    return term._recorder.instruction(f"{name}_acc", *total._read(), *operands)


def _divide_vectors(operator: str, a: object, b: object, constant: int | None) -> Numeric:
    if operator != "/":
        if constant is None or constant <= 0 or constant.bit_count() != 1:
            hint = (
                "Multiply by a fixed-point reciprocal, with hx.fractional_multiply or hx.widening_multiply."
            )
            raise mistake(f"{operator} on vectors needs a constant power of two, but got {describe(b)}", hint)
        return (
            binary(">>", a, constant.bit_length() - 1) if operator == "//" else binary("&", a, constant - 1)
        )
    if not isinstance(b, Numeric):
        return _scaled(a, 1 / cast(float, b))
    if isinstance(b._parts[0], Linear) and b.dtype is not f16:
        return binary("*", a, 1.0 / b)
    inverse: Numeric = b.builder._reciprocal(b)
    return inverse if not isinstance(a, Numeric) and a == 1 else binary("*", a, inverse)


def _scaled(a: object, factor: float) -> Numeric:
    assert isinstance(a, Numeric)
    smallest = float(np.finfo(a.dtype.numpy).smallest_normal)
    if smallest <= abs(factor) <= 1 / smallest or factor == 0:
        return binary("*", a, factor)
    # The reciprocal would lose bits, or overflow.
    root = 2.0 ** round(math.log2(abs(factor)) / 2)
    return binary("*", binary("*", a, root), factor / root)


def unary(operator: str, a: Self) -> Self:
    recorder, dtype = common_type(operator, a)
    _check_operator(operator, dtype)
    return a._like(
        [
            scalar_ops.unary(recorder, operator, dtype, part)
            if isinstance(part, Linear)
            else vector_ops.unary(recorder, operator, dtype, part)
            for part in a._read()
        ]
    )


def compare(operator: str, a: object, b: object) -> Predicate | Condition:
    recorder, dtype = common_type(operator, a, b)
    if kind_of(a, b) is not Scalar:
        x, y = (parts_of(each, dtype)[0] for each in (a, b))
        return Predicate(recorder, *vector_ops.compare(recorder, operator, dtype, x, y), dtype)
    scalars = [Scalar(recorder, dtype, parts_of(each, dtype)) for each in (a, b)]
    if dtype is f16:
        scalars = [each.astype(DTYPES["f32"]) for each in scalars]
    left, right = (each._linear() for each in scalars)
    return Condition(recorder, *scalar_ops.compare(recorder, operator, scalars[0].dtype, left, right))
