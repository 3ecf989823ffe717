"""What a calibration found, as a table and as a chip file."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace

from hvxdsl.files import write_file
from hvxdsl.sim import Chip
from hvxdsl.sim.timing.chip import sm8550

# A loop that the model misses by more than this, even at the best value, is pointed out.
_GOOD_FIT = 0.1
_SIMULATED = "The device was the simulator, so these are not measurements of a phone."


@dataclass(frozen=True)
class Constant:
    """The three times are cycles for one `unit`: on the device, and in the model before and after the fit.

    A constant that is read, and not timed, has no unit.
    """

    name: str
    value: float
    unit: str = ""
    measured: float = 0
    before: float = 0
    after: float = 0

    @property
    def fits(self) -> bool:
        return abs(self.after - self.measured) <= _GOOD_FIT * self.measured


@dataclass(frozen=True)
class Calibration:
    """It prints as a table of measured against modelled cycles."""

    constants: tuple[Constant, ...]
    arch: str | None
    simulated: bool
    notes: tuple[str, ...] = ()

    @property
    def chip(self) -> Chip:
        """What was not measured is the SM8550's."""
        return replace(sm8550(), **{each.name: each.value for each in self.constants})  # type: ignore[arg-type]

    def _remarks(self) -> list[str]:
        poor = [each.name for each in self.constants if not each.fits]
        misfit = f"No value brings the model within {_GOOD_FIT:.0%} of the device for {', '.join(poor)}."
        return [*[_SIMULATED] * self.simulated, *self.notes, *[misfit] * bool(poor)]

    def chip_file(self) -> str:
        lines = [f"Written by `hvx calibrate` from a {self.arch or 'Hexagon'} DSP.", *self._remarks()]
        values = [f"{each.name} = {each.value}" for each in self.constants]
        return "\n".join([*(f"# {line}" for line in lines), "", "[measured]", *values, ""])

    def save(self, path: str | os.PathLike[str]) -> None:
        write_file(path, self.chip_file().encode())

    def __str__(self) -> str:
        rows = [["constant", "SM8550", "found", "measured", "modelled", "refitted", "cycles for a"]]
        for each in self.constants:
            times = [f"{time:,.1f}" if each.unit else "" for time in (each.measured, each.before, each.after)]
            rows.append(
                [each.name, f"{getattr(sm8550(), each.name):,}", f"{each.value:,}", *times, each.unit]
            )
        first, *widths, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = [
            "  ".join([name.ljust(first), *map(str.rjust, numbers, widths), unit]).rstrip()
            for name, *numbers, unit in rows
        ]
        return "\n".join([*lines, *(f"note: {remark}" for remark in self._remarks())])
