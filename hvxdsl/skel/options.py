"""The build settings that every kernel accepts."""

from __future__ import annotations

from dataclasses import dataclass, field

from hvxdsl.errors import HvxError
from hvxdsl.isa import Target

MAX_THREADS = 4
# The voltage corners of HAP_power_set.
POWER_CORNERS = {"nominal": 4, "turbo": 6, "turbo_plus": 7, "max": 255}
CONVENTIONS = ("standard", "kokoro")


@dataclass(frozen=True)
class Options:
    target: Target = field(default_factory=Target)
    threads: int = 1
    power: str | None = None
    opt: int = 2
    convention: str = "standard"

    def __post_init__(self) -> None:
        if type(self.threads) is not int or not 1 <= self.threads <= MAX_THREADS:
            raise HvxError(f"threads is {self.threads!r}, but must be 1..{MAX_THREADS}")
        if self.power not in (None, *POWER_CORNERS):
            raise HvxError(f"power is {self.power!r}, but must be one of {', '.join(POWER_CORNERS)}")
        if type(self.opt) is not int or not 0 <= self.opt <= 2:
            raise HvxError(f"opt is {self.opt!r}, but must be 0, 1 or 2")
        if self.convention not in CONVENTIONS:
            raise HvxError(f"convention is {self.convention!r}, but must be one of {', '.join(CONVENTIONS)}")
