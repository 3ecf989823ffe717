"""Gathers the imports that every machine provides."""

from __future__ import annotations

import os
import random
from typing import TYPE_CHECKING

from hvxdsl.sim.imports import arithmetic, characters, frames, mathematics, scanning, strings
from hvxdsl.sim.imports.call import Import, ImportCall
from hvxdsl.sim.imports.cxx import Cxx
from hvxdsl.sim.imports.formatting import Console
from hvxdsl.sim.imports.hap import Hap
from hvxdsl.sim.imports.heap import Heap
from hvxdsl.sim.imports.mapping import Mappings
from hvxdsl.sim.imports.posix import Posix
from hvxdsl.sim.imports.qurt import Qurt
from hvxdsl.sim.imports.variables import ERANGE, Variables
from hvxdsl.sim.processor import Processor

if TYPE_CHECKING:
    from hvxdsl.sim.machine import Machine

# The SDK's RAND_MAX is 0x3fffffff.
_RANDOM_BITS = 30
_DATA = {
    **dict.fromkeys(("__dso_handle", "errno", "stdout", "stderr", "_Stdout", "_Stderr"), bytes(4)),
    "__stack_chk_guard": bytes.fromhex("5ac3e196"),
    **mathematics.DATA,
}


class Firmware:
    def __init__(self, machine: Machine, processor: Processor) -> None:
        memory, qurt = processor.memory, Qurt(processor)
        variables = self._variables = Variables(memory)
        self._random = random.Random(1)
        self.console = Console(machine)
        self.cxx = Cxx(qurt, variables)
        self.functions: dict[str, Import] = {
            **arithmetic.IMPORTS,
            **mathematics.IMPORTS,
            **frames.IMPORTS,
            **strings.IMPORTS,
            **characters.imports(variables),
            **scanning.imports(variables),
            **self.console.imports(),
            **self.cxx.imports(),
            **Heap(memory).imports(),
            **Hap(memory, processor.matrix_unit).imports(),
            **Mappings().imports(),
            **qurt.imports(),
            **Posix(qurt, memory).imports(),
            "strtok": lambda call: strings.next_token(call, variables.address("strtok")),
            **dict.fromkeys(
                ("__errno", "__errno_location", "_Geterrno"), lambda _: variables.address("errno")
            ),
            "strerror": self._describe_error,
            # The environment is empty.
            "getenv": lambda call: 0,
            "rand": lambda call: self._random.getrandbits(_RANDOM_BITS),
            "srand": lambda call: self._random.seed(call.u32()),
        }

    def _describe_error(self, call: ImportCall) -> int:
        """Beyond ERANGE, systems disagree on the numbers."""
        text = os.strerror(code) if (code := call.u32()) <= ERANGE else "Unknown error"
        return self._variables.address(f"the text {text!r}", text.encode() + b"\0")

    def provide(self, name: str) -> Import | int | None:
        """A function, or the address of a variable."""
        if name in _DATA:
            return self._variables.address(name, _DATA[name])
        return self.functions.get(name.removeprefix("__wrap_")) or self.cxx.provide(name)
