"""The numbers that a FastRPC host and a library agree on."""

from __future__ import annotations

from typing import NamedTuple

from hvxdsl.errors import HvxError

OK = 0
NO_MEMORY = 2
BAD_STATE = 13
BAD_PARAMETER = 14
UNSUPPORTED = 20
NO_VTCM = 34
# These two are our own, and lie between the ranges that the SDK uses.
NO_HMX, OVERFLOW = 160, 161
# Code on the DSP that is built with the SDK adds this to its statuses.
DSP_OFFSET = 0x80000400
CANNOT_LOAD = 0x80000406
CRASHED = 0x8000040D
NO_PROCESS, DSP_RESTARTED = 39, 104

RUN_METHOD = 2  # A library's first kernel. The others follow, up to the method that binds the weights.
BIND_METHOD = 29
# On the DSP a remote_arg is a 32-bit pointer and a 32-bit length.
ARGUMENT_BYTES = 8
# Two 64-bit readings of the 19.2 MHz timer: before the kernel and after it.
TICK_BYTES = 16
TICKS_PER_SECOND = 19_200_000

_MEANINGS = {
    NO_MEMORY: "out of memory: close other sessions, or build for smaller sizes",
    BAD_STATE: "the library has no weights yet: open it through its header or hx.load",
    BAD_PARAMETER: (
        "bad parameter: wrong geometry, a size out of bounds, or a buffer that is short, null, misaligned "
        "or that the driver cannot map"
    ),
    UNSUPPORTED: "unsupported method",
    NO_VTCM: "VTCM was not granted: close whatever else holds it, or build with less",
    NO_HMX: "the matrix unit was not granted: the chip has none, or another library holds it or its VTCM",
    OVERFLOW: "a value was too large for the matrix unit's f16: scale it down, or keep that part in f32",
    NO_PROCESS: "the DSP process died: run `hvx check`, and run the call in the simulator",
    0x4E: "no permission: this process may not use the DSP, so check its user and SELinux policy",
    DSP_RESTARTED: "the DSP restarted: open the library again",
    0x72: "the DSP refused the session: check access to its node in /dev, and that it runs unsigned code",
    CANNOT_LOAD - DSP_OFFSET: "the DSP could not load the library: `hvx check` may say why",
    CRASHED: "the DSP process crashed, often by an access outside a buffer: the simulator says where",
    0x80000594: 'the library wants its interface\'s version: pass uri_options={"_idlver": "1.2.3"}',
}


class Scalars(NamedTuple):
    """The fields of the word that describes a call."""

    method: int
    inputs: int = 0
    outputs: int = 0
    input_handles: int = 0
    output_handles: int = 0

    @classmethod
    def of(cls, word: int) -> Scalars:
        return cls(word >> 24 & 31, word >> 16 & 255, word >> 8 & 255, word >> 4 & 15, word & 15)

    @property
    def word(self) -> int:
        for name, value, limit in zip(self._fields, self, (31, 255, 255, 15, 15), strict=True):
            if not 0 <= value <= limit:
                raise HvxError(f"a FastRPC call's {name.replace('_', ' ')} must be 0..{limit}, not {value}")
        counts = self.inputs << 16 | self.outputs << 8 | self.input_handles << 4 | self.output_handles
        return self.method << 24 | counts


OPEN = Scalars(0, inputs=2, output_handles=1).word
CLOSE = Scalars(1, input_handles=1).word
BIND = Scalars(BIND_METHOD, inputs=1).word


def uri(file_name: str, entry: str, options: str = "") -> str:
    return f"file:///{file_name}?{entry}&_modver=1.0{options}&_dom=cdsp"


def plain_status(status: int) -> int:
    """The status without the SDK's offset."""
    return status - DSP_OFFSET if DSP_OFFSET < status < DSP_OFFSET + 0x400 else status


def is_fatal(status: int) -> bool:
    """Whether every handle of the DSP's process is now dead."""
    return status == CRASHED or plain_status(status) in (NO_PROCESS, DSP_RESTARTED)


def describe_status(status: int) -> str:
    number = f"{status:#x}" if status > 0xFFFF else str(status)
    meaning = _MEANINGS.get(status) or _MEANINGS.get(plain_status(status))
    return f"{number} ({meaning})" if meaning else number
