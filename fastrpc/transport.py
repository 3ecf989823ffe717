"""What every way of reaching a DSP provides."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from hvxdsl.elf.shared import SharedObject
from hvxdsl.elf.signature import Signature
from hvxdsl.errors import HvxError
from hvxdsl.fastrpc.buffers import Buffer
from hvxdsl.skel import abi

if TYPE_CHECKING:
    from hvxdsl.sim import Profile

CDSP_DOMAIN = 3
# The attributes of remote_handle_control: HVX contexts, VTCM bytes and the architecture.
CAPABILITY_ATTRIBUTES = (3, 4, 6)
SYSTEM_SEARCH_PATH = "/vendor/lib/rfsa/adsp;/vendor/dsp/cdsp;/dsp;/usr/lib/rfsa/adsp;/usr/lib/dsp"


class StatusError(HvxError):
    """A call returned something other than 0."""

    def __init__(self, kernel: str, status: int, reason: str | None = None) -> None:
        meaning = abi.describe_status(status) if reason is None else f"{status}: {reason}"
        super().__init__(f"{kernel} returned status {meaning}")
        self.status = status


@dataclass(frozen=True)
class Opening:
    """What to open. `weights` is the content of the weights file, already checked."""

    library: SharedObject
    signature: Signature | None
    entry: str
    uri_options: str = ""
    weights: bytes | None = None

    @property
    def file_name(self) -> str:
        return f"lib{self.entry.removesuffix('_handle_invoke')}.so"

    def uri(self, file_name: str | None = None) -> str:
        return abi.uri(file_name or self.file_name, self.entry, self.uri_options)

    def check_chip(self, chip: Capabilities) -> None:
        """Newer code would open, and then kill the DSP's process with no word of why."""
        if chip.arch is not None and int(chip.arch[1:], 16) < int(str(self.library.arch), 16):
            raise HvxError(
                f"{self.library.name} is built for v{self.library.arch}, but the device's DSP is {chip.arch}",
                hint=f"Build it with --arch {chip.arch}.",
            )

    def check_reopening(self) -> None:
        """A new handle in place of a dead one would silently start again from zero."""
        if self.signature is not None and self.signature.state_bytes:
            raise HvxError(f"the state of {self.library.name} died with the DSP's process: load it again")

    def error(self, status: int, unsigned_status: int = abi.OK, hint: str | None = None) -> HvxError:
        message = f"cannot open {self.library.name}: status {abi.describe_status(status)}"
        if abi.plain_status(status) in (abi.NO_VTCM, abi.NO_HMX) and self.signature is not None:
            hint = f"It asks for {self.signature.vtcm_bytes:,} bytes of VTCM, in one page."
        if unsigned_status != abi.OK:
            message += f"; the device refused to run unsigned code, with status {unsigned_status:#x}"
        return HvxError(message, hint=hint)

    def weights_error(self, status: int) -> HvxError:
        return HvxError(
            f"cannot map the weights of {self.library.name}: status {abi.describe_status(status)}",
            hint="The device needs fastrpc_mmap, which came with the Snapdragon 888, and room for them.",
        )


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
