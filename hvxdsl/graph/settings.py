"""The choices that shape a model's steps and memory."""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from typing import Any

from hvxdsl.errors import HvxError
from hvxdsl.lang.memory import MOST_VTCM_BYTES

PRECISIONS = ("f32", "f16", "int8")
# Every chip that we know of grants this.
DEFAULT_VTCM_MIB = 4
MOST_VTCM_MIB = MOST_VTCM_BYTES >> 20


@dataclass(frozen=True)
class Settings:
    precision: str = "f32"
    vtcm: float = DEFAULT_VTCM_MIB  # The most to ask for, in MiB.
    hmx: bool = False
    keep_f32: tuple[str, ...] = ()  # Patterns of the nodes that no precision applies to.

    @classmethod
    def of(cls, precision: str | None = None, *, hmx: bool = False, **others: Any) -> Settings:
        return cls(precision or ("f16" if hmx else "f32"), hmx=hmx, **others)

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise HvxError(f"the precision is {self.precision!r}, but must be one of {', '.join(PRECISIONS)}")
        if not isinstance(self.vtcm, numbers.Real) or not 0 <= self.vtcm <= MOST_VTCM_MIB:
            raise HvxError(f"the VTCM is {self.vtcm!r} MiB, but must be from 0 to {MOST_VTCM_MIB}")
        if not all(isinstance(each, str) for each in self.keep_f32):
            raise HvxError(f"keep_f32 is {self.keep_f32!r}, but must be a list of names")
        if self.hmx and self.precision == "f32":
            raise HvxError(
                "the matrix unit has no f32", hint="Leave out --hmx, or name nodes with --keep-f32."
            )
        if self.hmx and self.vtcm < 1:
            raise HvxError(f"the VTCM is {self.vtcm!r} MiB, but the matrix unit needs at least 1")

    @property
    def vtcm_bytes(self) -> int:
        return int(self.vtcm * 2**20)
