"""What every way of reaching a DSP provides."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from hvxdsl.errors import HvxError
from hvxdsl.fastrpc.buffers import Buffer
from hvxdsl.skel import abi

if TYPE_CHECKING:
    from hvxdsl.sim import Profile

CDSP_DOMAIN = 3
# The attributes of remote_handle_control: HVX contexts, VTCM bytes and the architecture.
CAPABILITY_ATTRIBUTES = (3, 4, 6)
SYSTEM_SEARCH_PATH = "/vendor/lib/rfsa/adsp;/vendor/dsp/cdsp;/dsp;/usr/lib/rfsa/adsp;/usr/lib/dsp"


@dataclass(frozen=True)
class Outcome:
    """A call's status and cost. Packets, modelled cycles, profile and misses come from the simulator only."""

    status: int
    seconds: tuple[float, ...]
    ticks: tuple[int, ...] = ()
    packets: int | None = None
    cycles: int | None = None
    profile: Profile | None = None
    miss_bytes: int | None = None
    core_cycles: int | None = None


@dataclass(frozen=True)
class Timing:
    """How often to make a call, whether to open the library anew for each, and which buffer gets ticks."""

    repeats: int = 1
    cold: bool = False
    tick_buffer: int | None = None


@dataclass(frozen=True)
class Capabilities:
    """None stands for a question that the driver refused."""

    hvx_contexts: int | None
    vtcm_bytes: int | None
    arch: str | None
    simulated: bool

    @classmethod
    def of(cls, answers: Sequence[int | None], simulated: bool) -> Capabilities:
        contexts, vtcm, arch = answers
        return cls(contexts, vtcm, None if arch is None else f"v{arch & 0xFF:x}", simulated)


class Transport(Protocol):
    def invoke(self, scalars: int, buffers: Sequence[Buffer], timing: Timing) -> Outcome:
        """Make the call until `timing` is met or it fails, and bring the outputs and guards back."""

    def capabilities(self) -> Capabilities: ...

    def close(self) -> None: ...


def elapsed_ticks(readings: bytes) -> int:
    start, end = struct.unpack_from("<QQ", readings)
    return int(end - start)


def library_file_name(entry: str) -> str:
    return f"lib{entry.removesuffix('_handle_invoke')}.so"


def open_error(name: str, status: int, unsigned_status: int = abi.OK) -> HvxError:
    advice = ""
    if unsigned_status != abi.OK:
        advice = f"; the device refused to run unsigned code, with status {unsigned_status:#x}"
    elif status == abi.CANNOT_LOAD:
        advice = "; `hvx check` may say why"
    return HvxError(f"cannot open {name}: status {abi.describe_status(status)}{advice}")
