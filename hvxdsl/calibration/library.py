"""Builds the library that times the loops, and calls it on a device or in the model."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import resources
from typing import NamedTuple

import numpy as np

from hvxdsl.asm import assemble
from hvxdsl.calibration import loops
from hvxdsl.calibration.loops import Loop
from hvxdsl.elf.object_link import link_shared
from hvxdsl.fastrpc import Buffer, Session
from hvxdsl.fastrpc.transport import StatusError
from hvxdsl.isa import Target
from hvxdsl.sim import Chip, Machine
from hvxdsl.skel import abi, hmx, pool, power

NAME = "calibrate"
_RUN = abi.Scalars(abi.RUN_METHOD, 1, 2).word
_OLDEST_ARCH = 68


class Reading(NamedTuple):
    """Both are 0 if the loop could not run."""

    cycles: int
    ticks: int


class Timer:
    def __init__(self, timed: Sequence[Loop], level: str, with_hmx: bool) -> None:
        self._numbers = {loop: number for number, loop in enumerate(dict.fromkeys(timed))}
        parts = [(resources.files(__package__) / "harness.s").read_text(), ".Lloops:"]
        parts += [f"jump ##.Lloop{number}" for number in self._numbers.values()]
        for loop, number in self._numbers.items():
            parts += [".p2align 5", f".Lloop{number}:", "allocframe(#0)", loop.before]
            parts += ["start_clocks", loop.body, "stop_clocks", loop.after, "dealloc_return"]
        names = {
            **{name: getattr(abi, name) for name in ("OPEN", "CLOSE", "UNSUPPORTED", "NO_VTCM", "NO_HMX")},
            **{f"VOTE_{offset}": word for offset, word in power.vote_words(level).items()},
            **{f"THREAD_{offset}": word for offset, word in pool.ATTRIBUTE_WORDS.items()},
            **{"THREAD_PRIORITY": pool.PRIORITY, "THREAD_STACK": pool.STACK},
            **{"POWER_HVX": hmx.POWER_HVX, "POWER_HMX": hmx.POWER_HMX, "HMX": int(with_hmx)},
            **{"RUN": _RUN, "DATA": loops.DATA, "VTCM_BYTES": loops.VTCM_BYTES},
        }
        target = Target(hmx=True) if with_hmx else Target(_OLDEST_ARCH)
        self.library = link_shared(assemble("\n".join(parts), target, define=names), f"lib{NAME}_skel.so")

    def on_device(self, dsp: Session, timed: Sequence[Loop]) -> list[Reading]:
        numbers, arena = np.array([self._numbers[loop] for loop in timed], "<u4"), Buffer(loops.ARENA_BYTES)
        readings, arena._is_scratch = Buffer(16 * len(timed)), True
        if (status := dsp.invoke(_RUN, [Buffer(numbers), readings, arena])) != abi.OK:
            raise StatusError(NAME, status)
        return [Reading(*pair) for pair in readings.bytes.view("<u8").reshape(-1, 2).tolist()]

    def in_model(self, chip: Chip, loop: Loop) -> int:
        number, reading = np.array([self._numbers[loop]], "<u4"), np.zeros(2, "<u8")
        with Machine(chip=chip, check_races=False) as machine:
            arena = machine.allocate(loops.ARENA_BYTES, "arena")
            machine.load(self.library).call("measure", number, number.nbytes, reading, arena)
        return int(reading[0])
