"""Element types."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from hvxdsl.elf.signature import NUMPY_TYPES, VECTOR_BYTES


class DType:
    """The type of one element, such as `hx.f32`. There is one object for each, however it is copied."""

    __slots__ = ("name", "size")
    _made: ClassVar[dict[tuple[str, int], DType]] = {}

    name: str
    size: int

    def __new__(cls, name: str, size: int) -> DType:
        dtype = object.__new__(cls)
        object.__setattr__(dtype, "name", name)
        object.__setattr__(dtype, "size", size)
        return cls._made.setdefault((name, size), dtype)

    def __reduce__(self) -> tuple[type[DType], tuple[str, int]]:
        return DType, (self.name, self.size)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"the type {self} cannot be changed")

    def __repr__(self) -> str:
        return self.name

    @property
    def lanes(self) -> int:
        """The elements in one vector."""
        return VECTOR_BYTES // self.size

    @property
    def bits(self) -> int:
        return 8 * self.size

    @property
    def numpy(self) -> np.dtype[Any]:
        return NUMPY_TYPES[self.name.removeprefix("q")]

    @property
    def is_integer(self) -> bool:
        return self.name[0] in "iu"

    @property
    def is_float(self) -> bool:
        return self.name[0] == "f"

    @property
    def is_qfloat(self) -> bool:
        return self.name[0] == "q"

    @property
    def is_signed(self) -> bool:
        return self.name[0] != "u"


f32, f16 = DType("f32", 4), DType("f16", 2)
i8, i16, i32 = DType("i8", 1), DType("i16", 2), DType("i32", 4)
u8, u16, u32 = DType("u8", 1), DType("u16", 2), DType("u32", 4)
qf32, qf16 = DType("qf32", 4), DType("qf16", 2)

# The types that memory can hold.
DTYPES: Mapping[str, DType] = {each.name: each for each in (f32, f16, i8, u8, i16, u16, i32, u32)}


def integer_type(size: int, signed: bool = True) -> DType:
    return DTYPES[f"{'i' if signed else 'u'}{8 * size}"]


def plain_type(dtype: DType) -> DType:
    return DTYPES[dtype.name.removeprefix("q")]


def qfloat_type(size: int) -> DType:
    return qf32 if size == 4 else qf16


def wider_type(dtype: DType) -> DType | None:
    return DTYPES.get(f"{dtype.name[0]}{2 * dtype.bits}")


def integer_limits(dtype: DType) -> tuple[int, int]:
    low = -(1 << dtype.bits - 1) if dtype.is_signed else 0
    return low, low + (1 << dtype.bits) - 1
