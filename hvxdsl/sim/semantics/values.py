"""Typed scalars and vectors whose operators append LLVM IR text to a `Builder`.

Signedness belongs to the type, as in NumPy, so `>>`, `<` and widening need no variants. A Python number takes
the type of the value beside it, and a scalar beside a vector is splatted. Nothing else converts implicitly.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from hvxdsl.sim.semantics.helpers import Helper

Kind = Literal["u", "s", "f"]


class Type:
    """An unsigned, signed or floating scalar, or a vector of them. `U8 * 128` is a vector type.

    Types are interned by `make_type`, so they compare by identity.
    """

    __slots__ = ("bits", "ir", "kind", "lanes", "suffix")

    def __init__(self, kind: Kind, bits: int, lanes: int) -> None:
        self.kind = kind
        self.bits = bits
        self.lanes = lanes
        lane = {32: "float", 64: "double"}[bits] if kind == "f" else f"i{bits}"
        self.ir = lane if lanes == 1 else f"<{lanes} x {lane}>"
        self.suffix = ("" if lanes == 1 else f"v{lanes}") + ("f" if kind == "f" else "i") + str(bits)

    def __mul__(self, lanes: int) -> Type:
        return make_type(self.kind, self.bits, lanes)

    def __repr__(self) -> str:
        return f"{self.kind}{self.bits}x{self.lanes}"

    @property
    def lane(self) -> Type:
        return self * 1

    @property
    def size(self) -> int:
        """In bytes."""
        return self.bits * self.lanes // 8

    @property
    def signed(self) -> bool:
        return self.kind == "s"

    @property
    def minimum(self) -> int:
        return -(1 << self.bits - 1) if self.signed else 0

    @property
    def maximum(self) -> int:
        return (1 << self.bits - self.signed) - 1

    def literal(self, number: float) -> str:
        if self.kind == "f":
            return "0x" + struct.pack(">d", number).hex()
        half = 1 << self.bits - 1
        return str((int(number) + half) % (2 * half) - half)


@cache
def make_type(kind: Kind, bits: int, lanes: int, /) -> Type:
    return Type(kind, bits, lanes)


def signed(bits: int) -> Type:
    return make_type("s", bits, 1)


def unsigned(bits: int) -> Type:
    return make_type("u", bits, 1)


BOOL, U8, U16, U32, U64, U128 = (unsigned(bits) for bits in (1, 8, 16, 32, 64, 128))
S8, S16, S32, S64, S128 = (signed(bits) for bits in (8, 16, 32, 64, 128))
F32, F64 = make_type("f", 32, 1), make_type("f", 64, 1)
VECTOR = U32 * 32


class Builder:
    """The body of one LLVM function, and what its module must declare."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.declarations: dict[str, str] = {}
        self.helpers: dict[str, Helper] = {}
        self._names = 0

    def fresh(self) -> str:
        """An unused name for a value or a block, without its `%`."""
        self._names += 1
        return f"t{self._names}"

    def emit(self, type_: Type, expression: str) -> Value:
        self._names += 1
        name = f"%t{self._names}"
        self.lines.append(f"{name} = {expression}")
        return Value(self, type_, name)

    def constant(self, type_: Type, number: float) -> Value:
        text = type_.literal(number)
        return Value(self, type_, text if type_.lanes == 1 else f"splat ({type_.lane.ir} {text})")

    def vector(self, lane: Type, numbers: Iterable[int]) -> Value:
        items = [f"{lane.ir} {lane.literal(number)}" for number in numbers]
        return Value(self, lane * len(items), f"<{', '.join(items)}>")

    def intrinsic(self, name: str, result: Type, *arguments: Value) -> Value:
        if name not in self.declarations:
            parameters = ", ".join(argument.type.ir for argument in arguments)
            self.declarations[name] = f"declare {result.ir} @{name}({parameters})"
        return self.emit(result, f"call {result.ir} @{name}({', '.join(map(str, arguments))})")


def _operator(unsigned_: str, signed_: str = "", floating: str = "") -> Callable[[Value, Operand], Value]:
    opcodes = {"u": unsigned_, "s": signed_ or unsigned_, "f": floating}

    def apply(self: Value, other: Operand) -> Value:
        a, b = _unify(self, other)
        opcode = opcodes[a.type.kind]
        result = BOOL * a.type.lanes if "cmp" in opcode else a.type
        return a.ir.emit(result, f"{opcode} {a.type.ir} {a.ref}, {b.ref}")

    return apply


class Value:
    """An SSA value or a constant. `str()` gives it as an LLVM operand, with its type."""

    __slots__ = ("ir", "ref", "type")

    def __init__(self, ir: Builder, type_: Type, ref: str) -> None:
        self.ir = ir
        self.type = type_
        self.ref = ref

    def __str__(self) -> str:
        return f"{self.type.ir} {self.ref}"

    def __bool__(self) -> bool:
        raise TypeError("a Value is not known until run time: use select()")

    __add__ = __radd__ = _operator("add", floating="fadd")
    __sub__ = _operator("sub", floating="fsub")
    __mul__ = __rmul__ = _operator("mul", floating="fmul")
    __and__ = __rand__ = _operator("and")
    __or__ = __ror__ = _operator("or")
    __xor__ = __rxor__ = _operator("xor")
    # A count of the lane's width or more is undefined in LLVM, so callers bound it.
    __lshift__ = _operator("shl")
    __rshift__ = _operator("lshr", "ashr")
    __lt__ = _operator("icmp ult", "icmp slt", "fcmp olt")
    __le__ = _operator("icmp ule", "icmp sle", "fcmp ole")
    __gt__ = _operator("icmp ugt", "icmp sgt", "fcmp ogt")
    __ge__ = _operator("icmp uge", "icmp sge", "fcmp oge")
    eq = _operator("icmp eq", floating="fcmp oeq")
    ne = _operator("icmp ne", floating="fcmp une")

    def __rsub__(self, other: int) -> Value:
        return self.like(other) - self

    def __rlshift__(self, other: int) -> Value:
        return self.like(other) << self

    def __rrshift__(self, other: int) -> Value:
        return self.like(other) >> self

    def __neg__(self) -> Value:
        return 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        return self._intrinsic("abs", self.ir.constant(BOOL, 0))

    def like(self, number: float) -> Value:
        """A constant of this type."""
        return self.ir.constant(self.type, number)

    def view(self, lane: Type) -> Value:
        """The same bits, cut into lanes of another type."""
        result = lane * (self.type.bits * self.type.lanes // lane.bits)
        if result.ir == self.type.ir:
            return Value(self.ir, result, self.ref)
        return self.ir.emit(result, f"bitcast {self} to {result.ir}")

    def to(self, lane: Type) -> Value:
        """Each lane converted: extended by its own signedness, or truncated."""
        source, result = self.type, lane * self.type.lanes
        if result.ir == source.ir:
            return Value(self.ir, result, self.ref)
        wider = lane.bits > source.bits
        if source.kind == "f":
            cast = ("fpext" if wider else "fptrunc") if lane.kind == "f" else f"fpto{lane.kind}i"
        elif lane.kind == "f":
            cast = f"{source.kind}itofp"
        else:
            cast = ("sext" if source.signed else "zext") if wider else "trunc"
        return self.ir.emit(result, f"{cast} {self} to {result.ir}")

    @property
    def signed(self) -> Value:
        return self.view(signed(self.type.bits))

    @property
    def unsigned(self) -> Value:
        return self.view(unsigned(self.type.bits))

    def mask(self, lane: Type) -> Value:
        """All ones where this condition holds, zero elsewhere."""
        return self.signed.to(lane)

    def bit(self, index: int) -> Value:
        return (self >> index if index else self).to(BOOL)

    def field(self, low: int, width: int) -> Value:
        return (self >> low if low else self) & (1 << width) - 1

    def sign_extended(self, width: int) -> Value:
        """The low `width` bits, read as a signed number."""
        spare = self.type.bits - width
        return (self.signed << spare) >> spare

    def minimum(self, other: Operand) -> Value:
        a, b = _unify(self, other)
        return a._intrinsic(f"{a.type.kind}min", b)

    def maximum(self, other: Operand) -> Value:
        a, b = _unify(self, other)
        return a._intrinsic(f"{a.type.kind}max", b)

    def clamp(self, low: int, high: int) -> Value:
        return (self.maximum(low) if low > self.type.minimum else self).minimum(high)

    def saturate(self, lane: Type) -> Value:
        return self.clamp(lane.minimum, lane.maximum).to(lane)

    def saturating_add(self, other: Value) -> Value:
        return self._intrinsic(f"{self.type.kind}add.sat", other)

    def saturating_sub(self, other: Value) -> Value:
        return self._intrinsic(f"{self.type.kind}sub.sat", other)

    def leading_zeros(self) -> Value:
        return self._intrinsic("ctlz", self.ir.constant(BOOL, 0))

    def trailing_zeros(self) -> Value:
        return self._intrinsic("cttz", self.ir.constant(BOOL, 0))

    def count_ones(self) -> Value:
        return self._intrinsic("ctpop")

    def reversed_bits(self) -> Value:
        return self._intrinsic("bitreverse")

    def reversed_bytes(self) -> Value:
        return self._intrinsic("bswap")

    def rotate_left(self, count: Operand) -> Value:
        return self._intrinsic("fshl", *_unify(self, count))

    def _intrinsic(self, name: str, *others: Value) -> Value:
        return self.ir.intrinsic(f"llvm.{name}.{self.type.suffix}", self.type, self, *others)

    def any(self) -> Value:
        """Is any bit of any lane set?"""
        return self.view(unsigned(self.type.bits * self.type.lanes)).ne(0)

    def total(self) -> Value:
        """The wrapping sum of the lanes."""
        if self.type.lanes == 1:
            return self
        return self.ir.intrinsic(f"llvm.vector.reduce.add.{self.type.suffix}", self.type.lane, self)

    def __getitem__(self, index: int | slice | Value) -> Value:
        if isinstance(index, slice):
            return self.pick(range(self.type.lanes)[index])
        if self.type.lanes == 1:
            return self
        position = f"i32 {index % self.type.lanes}" if isinstance(index, int) else index
        return self.ir.emit(self.type.lane, f"extractelement {self}, {position}")

    def with_lane(self, index: int, lane: Value) -> Value:
        return self.ir.emit(self.type, f"insertelement {self}, {lane}, i32 {index}")

    def pick(self, indices: Sequence[int], second: Value | None = None) -> Value:
        """The lanes at `indices`, which go on counting through `second`."""
        if len(indices) == 1 and second is None:
            return self[indices[0]]
        other = f"{self.type.ir} poison" if second is None else second
        return self.ir.emit(
            self.type * len(indices), f"shufflevector {self}, {other}, {_mask(tuple(indices))}"
        )

    def splat(self, lanes: int) -> Value:
        """This scalar, or this vector over and over, in `lanes` lanes."""
        if lanes == self.type.lanes:
            return self
        if self.type.lanes > 1:
            return self.pick([index % self.type.lanes for index in range(lanes)])
        result = self.type * lanes
        first = Value(self.ir, result, "poison").with_lane(0, self)
        return self.ir.emit(
            result, f"shufflevector {first}, {result.ir} poison, <{lanes} x i32> zeroinitializer"
        )


Operand = Value | int


@cache
def _mask(indices: tuple[int, ...]) -> str:
    return f"<{len(indices)} x i32> <{', '.join(f'i32 {index}' for index in indices)}>"


def _unify(a: Value, b: Operand) -> tuple[Value, Value]:
    if not isinstance(b, Value):
        return a, a.like(b)
    if a.type.lanes == 1:
        a = a.splat(b.type.lanes)
    elif b.type.lanes == 1:
        b = b.splat(a.type.lanes)
    if a.type.ir != b.type.ir:
        raise TypeError(f"cannot combine {a.type} with {b.type}")
    return a, b


def select(condition: Value, chosen: Operand, otherwise: Operand) -> Value:
    """Lane by lane if the condition is a vector. Two plain numbers give an S32."""
    if isinstance(chosen, Value):
        a, b = _unify(chosen, otherwise)
    elif isinstance(otherwise, Value):
        b, a = _unify(otherwise, chosen)
    else:
        a, b = _unify(condition.ir.constant(S32 * condition.type.lanes, chosen), otherwise)
    return condition.ir.emit(a.type, f"select {condition}, {a}, {b}")


def concat(*parts: Value) -> Value:
    """One vector of all the lanes, the first part lowest. The parts are alike, and 2, 4, 8... in number."""
    first = parts[0]
    if len(parts) == 1:
        return first
    if first.type.lanes == 1:
        result = Value(first.ir, first.type * len(parts), "poison")
        for index, part in enumerate(parts):
            result = result.with_lane(index, part)
        return result
    low, high = concat(*parts[: len(parts) // 2]), concat(*parts[len(parts) // 2 :])
    return low.pick(range(2 * low.type.lanes), high)


def interleave(even: Value, odd: Value) -> Value:
    lanes = even.type.lanes
    if lanes == 1:
        return concat(even, odd)
    return even.pick([index // 2 + index % 2 * lanes for index in range(2 * lanes)], odd)
