"""The choices that shape a model's steps and memory."""

from __future__ import annotations

import numbers
from dataclasses import dataclass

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

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise HvxError(f"the precision is {self.precision!r}, but must be one of {', '.join(PRECISIONS)}")
        if not isinstance(self.vtcm, numbers.Real) or not 0 <= self.vtcm <= MOST_VTCM_MIB:
            raise HvxError(f"the VTCM is {self.vtcm!r} MiB, but must be from 0 to {MOST_VTCM_MIB}")

    @property
    def vtcm_bytes(self) -> int:
        return int(self.vtcm * 2**20)
