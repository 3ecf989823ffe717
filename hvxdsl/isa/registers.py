"""The names of registers."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import groupby

from hvxdsl.isa.form import VTMP

REGISTER_COUNTS = {"R": 32, "P": 4, "V": 32, "Q": 4, "M": 2, "C": 32, "G": 32, "S": 81}


def _numbered(*rows: tuple[int, str]) -> dict[int, str]:
    return {first + index: name for first, names in rows for index, name in enumerate(names.split())}


# Every register also answers to its file's letter and its number.
PROPER_NAMES = {
    "V": {VTMP: "vtmp"},
    "C": _numbered(
        (0, "sa0 lc0 sa1 lc1 p3:0"),
        (6, "m0 m1 usr pc ugp gp cs0 cs1 upcyclelo upcyclehi framelimit framekey pktcountlo pktcounthi"),
        (30, "utimerlo utimerhi"),
    ),
    "G": _numbered(
        (0, "gelr gsr gosp gbadva"),
        (16, "gpmucnt4 gpmucnt5 gpmucnt6 gpmucnt7"),
        (24, "gpcyclelo gpcyclehi gpmucnt0 gpmucnt1 gpmucnt2 gpmucnt3"),
    ),
    "S": _numbered(
        (0, "sgp0 sgp1 stid elr badva0 badva1 ssr ccr htid badva imask"),
        (16, "evb modectl syscfg"),
        (21, "vid"),
        (27, "cfgbase diag rev pcyclelo pcyclehi isdbst isdbcfg0 isdbcfg1"),
        (36, "brkptpc0 brkptcfg0 brkptpc1 brkptcfg1 isdbmbxin isdbmbxout isdben isdbgpr"),
        (48, "pmucnt0 pmucnt1 pmucnt2 pmucnt3 pmuevtcfg pmucfg"),
    ),
}


def register_name(file: str, number: int, width: int = 1) -> str:
    if width == 1:
        return PROPER_NAMES.get(file, {}).get(number) or f"{file.lower()}{number}"
    if file == "V" and width == 2 and number % 2:
        return f"v{number - 1}:{number}"
    return f"{file.lower()}{number + width - 1}:{number}"


def describe_registers(file: str, numbers: Iterable[int], width: int = 1) -> str:
    """Such as "r0..r7 or r16..r23"."""
    spans = []
    for _, members in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0] * width):
        run = [number for _, number in members]
        first, last = (
            f"{file.lower()}{number}" if width == 1 else register_name(file, number, width)
            for number in (run[0], run[-1])
        )
        spans.append(first if first == last else f"{first}..{last}")
    return " or ".join(spans)
