"""The constants of the cycle model, and the file that holds them."""

from __future__ import annotations

import configparser
import difflib
import os
from dataclasses import dataclass, field, fields, replace
from functools import cache
from pathlib import Path
from typing import Any

from hvxdsl.errors import HvxError
from hvxdsl.files import read_file

SOURCES = ("measured", "manual", "guessed")
_DEFAULT = Path(__file__).with_name("sm8550.ini")
# The rate of skel.abi's timer. Importing that would slow the start of every static program.
TIMER_MHZ = 19.2


def _within(least: float, most: float) -> Any:
    return field(metadata={"range": (least, most)})


@dataclass(frozen=True)
class Chip:
    """`Chip.load()` gives the SM8550, whose file, sim/timing/sm8550.ini, explains each constant."""

    clock_mhz: float = _within(100, 5000)
    vector_issue: int = _within(1, 8)
    full_packet: int = _within(0, 8)
    qfloat_latency: int = _within(0, 16)
    unaligned_access: int = _within(0, 16)
    extract_latency: int = _within(0, 255)
    vector_queue: int = _within(4, 64)
    misprediction: int = _within(0, 63)
    loop_set_up: int = _within(0, 63)
    straddling_target: int = _within(0, 15)
    l2_kib: int = _within(64, 4096)
    l2_ways: int = _within(1, 32)
    miss_latency: int = _within(20, 4000)
    scalar_miss_latency: int = _within(20, 4000)
    read_bandwidth: float = _within(0.5, 128)
    write_bandwidth: float = _within(0.5, 128)
    prefetch_queue: int = _within(0, 15)
    dma_bandwidth: float = _within(0.5, 256)
    dma_latency: int = _within(0, 10_000)
    gather_interval: int = _within(1, 255)
    gather_latency: int = _within(0, 1000)
    scatter_latency: int = _within(0, 1000)
    import_call: int = _within(0, 10_000)
    memcpy_line: int = _within(0, 10_000)
    wake: int = _within(0, 1_000_000)
    thread_creation: int = _within(0, 10_000_000)
    hvx_contexts: int = _within(1, 8)
    hmx_units: int = _within(0, 1)
    hmx_f16: float = _within(1, 255)
    hmx_u8: float = _within(1, 255)
    hmx_u8_deep: float = _within(1, 255)
    hmx_store: int = _within(0, 1000)
    hmx_lock: int = _within(0, 100_000)

    def __post_init__(self) -> None:
        for name, (least, most) in RANGES.items():
            value, is_whole = getattr(self, name), name not in FRACTIONAL
            if not isinstance(value, int if is_whole else int | float) or not least <= value <= most:
                kind = "a whole number" if is_whole else "a number"
                raise HvxError(f"{name} is {value!r}, but must be {kind} from {least:,} to {most:,}")

    @staticmethod
    def load(path: str | os.PathLike[str] | None = None) -> Chip:
        """The SM8550 with what a file changes. The file is by default the one that HVXDSL_CHIP names."""
        path = path or os.environ.get("HVXDSL_CHIP")
        if not path:
            return sm8550()
        try:
            return replace(sm8550(), **_read(path))
        except HvxError as error:
            name = os.fspath(path)
            raise (
                error if name in error.message else HvxError(f"{name}: {error.message}", hint=error.hint)
            ) from None

    @property
    def hertz(self) -> int:
        return round(self.clock_mhz * 10) * 100_000


RANGES: dict[str, tuple[float, float]] = {each.name: each.metadata["range"] for each in fields(Chip)}
FRACTIONAL = frozenset(each.name for each in fields(Chip) if each.type == "float")


def _number(text: str) -> Any:
    try:
        return int(text) if text.isdigit() else float(text)
    except ValueError:
        return text


def _read(path: str | os.PathLike[str]) -> dict[str, Any]:
    parser = configparser.ConfigParser(inline_comment_prefixes="#", interpolation=None, default_section="")
    layout = "A chip file has lines such as `miss_latency = 406`, under [measured], [manual] or [guessed]."
    try:
        parser.read_string(read_file(path).decode("utf-8-sig", "replace"), os.fspath(path))
    except configparser.Error as error:
        raise HvxError(" ".join(error.message.split())[:300], hint=layout) from None
    constants = {}
    for section in parser.sections():
        if section.lower() not in SOURCES:
            raise HvxError(f"there is no section [{section}]", hint=layout)
        for name, text in parser[section].items():
            if name not in RANGES:
                similar = difflib.get_close_matches(name, RANGES, cutoff=0.3)
                raise HvxError(f"there is no constant {name!r}", hint=f"Try {', '.join(similar or RANGES)}.")
            if name in constants:
                raise HvxError(f"{name} is given twice")
            constants[name] = _number(text)
    return constants


@cache
def sm8550() -> Chip:
    return Chip(**_read(_DEFAULT))
