"""The numbers that a FastRPC host and a library agree on."""

from __future__ import annotations

from typing import NamedTuple

from hvxdsl.errors import HvxError

OK = 0
BAD_PARAMETER = 14
UNSUPPORTED = 20
# Code on the DSP that is built with the SDK adds this to its statuses.
DSP_OFFSET = 0x80000400
CANNOT_LOAD = 0x80000406
CRASHED = 0x8000040D

RUN_METHOD = 2
# On the DSP a remote_arg is a 32-bit pointer and a 32-bit length.
ARGUMENT_BYTES = 8
# Two 64-bit readings of the 19.2 MHz timer: before the kernel and after it.
TICK_BYTES = 16
TICKS_PER_SECOND = 19_200_000

_MEANINGS = {
    BAD_PARAMETER: "bad parameter: wrong geometry, or a short, null or misaligned buffer",
    UNSUPPORTED: "unsupported method",
    CANNOT_LOAD - DSP_OFFSET: "the DSP could not load the library",
    CRASHED - DSP_OFFSET: "the DSP process crashed",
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


def uri(file_name: str, entry: str) -> str:
    return f"file:///{file_name}?{entry}&_modver=1.0&_dom=cdsp"


def plain_status(status: int) -> int:
    """The status without the SDK's offset."""
    return status - DSP_OFFSET if DSP_OFFSET < status < DSP_OFFSET + 0x400 else status


def describe_status(status: int) -> str:
    number = f"{status:#x}" if status > 0xFFFF else str(status)
    meaning = _MEANINGS.get(plain_status(status))
    return f"{number} ({meaning})" if meaning else number
