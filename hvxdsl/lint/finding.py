"""One reason to doubt a library."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """An error is known to go wrong on the target. A warning may, or will on another chip."""

    severity: Literal["error", "warning"]
    kind: str
    message: str
    consequence: str
    address: int | None = None

    def __str__(self) -> str:
        return f"{self.severity}: {self.message} [{self.kind}]\n    On the phone: {self.consequence}."
