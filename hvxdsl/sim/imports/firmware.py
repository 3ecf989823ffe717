"""Gathers the imports that every machine provides."""

from __future__ import annotations

import random
from typing import TYPE_CHECKING

from hvxdsl.sim.imports import arithmetic, frames, strings
from hvxdsl.sim.imports.call import Import, ImportCall
from hvxdsl.sim.imports.formatting import Console
from hvxdsl.sim.imports.hap import Hap
from hvxdsl.sim.imports.heap import Heap
from hvxdsl.sim.imports.qurt import Qurt
from hvxdsl.sim.imports.scanning import sscanf
from hvxdsl.sim.processor import Processor

if TYPE_CHECKING:
    from hvxdsl.sim.machine import Machine


class Firmware:
    def __init__(self, machine: Machine, processor: Processor) -> None:
        self._memory = processor.memory
        self._variables: dict[str, int] = {}
        self._random = random.Random(1)
        self.console = Console(machine)
        self.functions: dict[str, Import] = {
            **arithmetic.IMPORTS,
            **frames.IMPORTS,
            **strings.IMPORTS,
            **self.console.imports(),
            **Heap(processor.memory).imports(),
            **Hap(processor.memory).imports(),
            **Qurt(processor).imports(),
            "sscanf": sscanf,
            "strtok": lambda call: strings.next_token(call, self._variable("strtok")),
            **dict.fromkeys(("__errno", "__errno_location", "_Geterrno"), lambda _: self._variable("errno")),
            "rand": self._next_random,
            "srand": self._seed_random,
        }

    def _seed_random(self, call: ImportCall) -> None:
        self._random.seed(call.u32())

    def _next_random(self, call: ImportCall) -> int:
        """Within the least RAND_MAX that C allows, since the caller's headers chose theirs."""
        return self._random.getrandbits(15)

    def _variable(self, name: str) -> int:
        if name not in self._variables:
            self._variables[name] = self._memory.allocate(4, name).address
        return self._variables[name]

    def provide(self, name: str) -> Import | int | None:
        """A function, or the address of a variable."""
        if name in ("__stack_chk_guard", "__dso_handle", "errno", "stdout", "stderr", "_Stdout", "_Stderr"):
            return self._variable(name)
        return self.functions.get(name.removeprefix("__wrap_"))
