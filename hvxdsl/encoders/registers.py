"""Typed registers: `R[0]`, `V[1, 0]`, `P[2]`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar, overload

from hvxdsl import isa
from hvxdsl.errors import HvxError, user_location
from hvxdsl.isa.registers import REGISTER_COUNTS, describe_registers, register_name


@dataclass(frozen=True, repr=False)
class Register:
    """One register, or several in a row. `number` is the lowest, and odd for a reversed vector pair."""

    number: int
    file: ClassVar[str]
    width: ClassVar[int] = 1

    def __repr__(self) -> str:
        return register_name(self.file, self.number, self.width)


class Scalar(Register):
    """r0 to r31."""

    file = "R"


class ScalarPair(Register):
    """r1:0 to r31:30."""

    file, width = "R", 2


class Predicate(Register):
    """p0 to p3."""

    file = "P"


class Vector(Register):
    """v0 to v31."""

    file = "V"


class VectorPair(Register):
    """v1:0 to v31:30, or reversed, as v0:1."""

    file, width = "V", 2


class VectorQuad(Register):
    """v3:0 to v31:28."""

    file, width = "V", 4


class VectorPredicate(Register):
    """q0 to q3."""

    file = "Q"


class Modifier(Register):
    """m0 or m1."""

    file = "M"


class Control(Register):
    """c0 to c31."""

    file = "C"


class ControlPair(Register):
    """c1:0 to c31:30."""

    file, width = "C", 2


class Guest(Register):
    """g0 to g31."""

    file = "G"


class GuestPair(Register):
    """g1:0 to g31:30."""

    file, width = "G", 2


class System(Register):
    """s0 to s80."""

    file = "S"


class SystemPair(Register):
    """s1:0 to s79:78."""

    file, width = "S", 2


_Single = TypeVar("_Single", bound=Register)
_Pair = TypeVar("_Pair", bound=Register)


def _number(kind: type[Register], index: object) -> int:
    """The lowest register of `file[index]`."""
    file, width, count = kind.file, kind.width, REGISTER_COUNTS[kind.file]
    numbers = index if isinstance(index, tuple) else (index,)
    if len(numbers) == min(width, 2) and all(hasattr(number, "__index__") for number in numbers):
        high, low = int(numbers[0]), int(numbers[-1])
        if low in range(0, count - width + 1, width) and high == low + width - 1:
            return low
        if kind is VectorPair and high in range(0, count, 2) and low == high + 1:
            return low
    legal = describe_registers(file, range(0, count - width + 1, width), width)
    hint = (
        f"Name the highest register and then the lowest, as in {file}[{width - 1}, 0]." if width > 1 else None
    )
    shown = ", ".join(map(repr, numbers))
    raise HvxError(f"{file}[{shown}] is no register: they are {legal}", location=user_location(), hint=hint)


class RegisterFile(Generic[_Single]):
    """Registers that come only singly."""

    def __init__(self, single: type[_Single]) -> None:
        self._single = single

    def __getitem__(self, index: int) -> _Single:
        return self._single(_number(self._single, index))

    # Otherwise Python would iterate by indexing until our error.
    __iter__ = None


class PairedRegisterFile(Generic[_Single, _Pair]):
    """One index gives a register, and two give a pair."""

    def __init__(self, single: type[_Single], pair: type[_Pair]) -> None:
        self._single, self._pair = single, pair

    @overload
    def __getitem__(self, index: int) -> _Single: ...
    @overload
    def __getitem__(self, index: tuple[int, int]) -> _Pair: ...
    def __getitem__(self, index: int | tuple[int, int]) -> _Single | _Pair:
        if isinstance(index, tuple):
            return self._pair(_number(self._pair, index))
        return self._single(_number(self._single, index))

    __iter__ = None


class VectorFile(PairedRegisterFile[Vector, VectorPair]):
    def quad(self, high: int, low: int) -> VectorQuad:
        """The four registers that a z-buffer multiply writes."""
        return VectorQuad(_number(VectorQuad, (high, low)))


R = PairedRegisterFile(Scalar, ScalarPair)
V = VectorFile(Vector, VectorPair)
C = PairedRegisterFile(Control, ControlPair)
G = PairedRegisterFile(Guest, GuestPair)
S = PairedRegisterFile(System, SystemPair)
P = RegisterFile(Predicate)
Q = RegisterFile(VectorPredicate)
M = RegisterFile(Modifier)
VTMP = Vector(isa.VTMP)

REGISTER_TYPES = {(kind.file, kind.width): kind for kind in Register.__subclasses__()}
