"""The registers that can be allocated, and how many of them each region may keep busy."""

from __future__ import annotations

# In order of preference: a scalar register from r16 to r27 must be saved first.
REGISTERS = {
    "V": tuple(range(32)),
    "R": (*range(16), 28, *range(16, 28)),
    "Q": tuple(range(4)),
    "P": tuple(range(4)),
    "M": (0, 1),
}
CALLEE_SAVED = range(16, 28)
# They are saved just below the frame pointer. The arguments of a call lie below them.
SAVE_AREA_BYTES = 4 * len(CALLEE_SAVED)
_FEWEST = {"V": 8, "R": 8, "Q": 2, "P": 2, "M": 2}


class Limits:
    """Pairs and loops can defeat the allocator with registers to spare; their region is then given fewer."""

    def __init__(self) -> None:
        self.lowered: dict[tuple[object, str], int] = {}
        self.ceilings = {file: len(numbers) for file, numbers in REGISTERS.items()}

    def of(self, origin: object) -> dict[str, int]:
        return {
            file: min(self.lowered.get((origin, file), most), most) for file, most in self.ceilings.items()
        }

    def is_lowered(self, file: str) -> bool:
        return self.ceilings[file] < len(REGISTERS[file]) or any(each == file for _, each in self.lowered)

    def lower(self, origin: object, file: str, pressure: int) -> bool:
        """Go below the pressure that failed: in its region, or else in all. False if there is no room to."""
        limit, ceiling, fewest = self.of(origin)[file], self.ceilings[file], _FEWEST[file]
        if limit > fewest:
            # One vector fewer seldom frees a pair, and every attempt takes long.
            step = max(1 + (len(REGISTERS[file]) - limit) // 2, 2 * (file == "V"))
            self.lowered[origin, file] = max(min(limit, pressure) - step, fewest)
        else:
            self.ceilings[file] = max(ceiling // 2, fewest)
        return ceiling > fewest
