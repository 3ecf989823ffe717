"""The processor that code is meant for."""

from __future__ import annotations

import re
from dataclasses import dataclass

from hvxdsl.errors import HvxError
from hvxdsl.isa.form import Spelling

ARCHITECTURES = (68, 69, 71, 73, 75, 79, 81)
_LAST_WITH_CABAC = 71  # It is optional from then on.


def _unknown_architecture(name: object) -> HvxError:
    known = ", ".join(f"v{arch}" for arch in ARCHITECTURES)
    return HvxError(f"unknown architecture {name!r}: it must be one of {known}")


@dataclass(frozen=True)
class Target:
    """An architecture version with 128-byte vectors, and the optional instructions that it has."""

    arch: int = 73
    ieee_fp: bool = False
    audio: bool = False
    cabac: bool = False
    hmx: bool = False

    def __post_init__(self) -> None:
        if self.arch not in ARCHITECTURES:
            raise _unknown_architecture(self.arch)

    @classmethod
    def parse(
        cls, name: str, ieee_fp: bool = False, *, audio: bool = False, cabac: bool = False, hmx: bool = False
    ) -> Target:
        """Accepts "v73", "V73", "73" and "hexagonv73", and any of them with "+hmx"."""
        match = re.fullmatch(r"(?:hexagon)?v?([0-9]{2})(\+hmx)?", name.strip().lower())
        if match is None or int(match[1]) not in ARCHITECTURES:
            raise _unknown_architecture(name)
        return cls(int(match[1]), ieee_fp, audio, cabac, hmx or bool(match[2]))

    def __str__(self) -> str:
        return f"v{self.arch}"

    def supports(self, form: Spelling) -> bool:
        feature = form.feature
        is_standard = feature is None or (feature == "cabac" and self.arch <= _LAST_WITH_CABAC)
        return form.first_arch <= self.arch and (is_standard or getattr(self, feature or ""))

    @property
    def llvm_options(self) -> list[str]:
        """The options that give llvm-mc this target."""
        optional = {"hvx-ieee-fp": self.ieee_fp, "audio": self.audio, "cabac": self.cabac}
        features = [f"hvxv{self.arch}", "hvx-length128b", *(name for name in optional if optional[name])]
        processor = ["-triple=hexagon", f"-mcpu=hexagonv{self.arch}", *["-mhmx"] * self.hmx]
        return [*processor, "-mattr=+" + ",+".join(features)]
