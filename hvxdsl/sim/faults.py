"""The errors that a run can end in."""

from __future__ import annotations

from collections.abc import Sequence

from hvxdsl.elf import shells
from hvxdsl.errors import HvxError


class SimulationError(HvxError):
    """Guest code did something that a phone would punish, or silently get wrong.

    `kind` is a stable name for the fault, `address` and `disassembly` are the packet's, and `buffer`
    and `offset` place a memory access.
    """

    def __init__(
        self,
        kind: str,
        message: str,
        *,
        buffer: str | None = None,
        offset: int | None = None,
        hint: str | None = None,
    ) -> None:
        super().__init__(message, hint=hint)
        self.kind = kind
        self.buffer = buffer
        self.offset = offset
        self.address: int | None = None
        self.disassembly: str | None = None


class MissingImportError(HvxError):
    """A library needs symbols that nothing provides, so a phone would fail to open it."""

    def __init__(self, library: str, symbols: Sequence[str]) -> None:
        hint = "Declare the import weak, or supply it with Machine(imports={name: function})."
        if replacements := shells.replacements(symbols):
            hint = f"A phone's firmware has {replacements}.\n{hint}"
        super().__init__(f"cannot open {library}: nothing provides {', '.join(symbols)}", hint=hint)
        self.symbols = tuple(symbols)
