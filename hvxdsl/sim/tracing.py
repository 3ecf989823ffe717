"""What a trace or a breakpoint shows of a thread."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hvxdsl.asm import DecodedPacket
from hvxdsl.errors import HvxError
from hvxdsl.isa.registers import register_name
from hvxdsl.sim.engine.state import VECTOR_BYTES, slot
from hvxdsl.sim.semantics.context import File
from hvxdsl.sim.threads import Thread

_LANES = {"b": "i1", "ub": "u1", "h": "<i2", "uh": "<u2", "w": "<i4", "uw": "<u4", "hf": "<f2", "sf": "<f4"}
# For each qfloat: its storage, exponent bits, and the exponent field at which the significand counts in ones.
_QFLOATS = {"qf32": ("<i4", 8, 127 + 23), "qf16": ("<i2", 5, 15 + 10)}
_FILES: tuple[tuple[File, int, int], ...] = (
    ("R", 32, 4),
    ("P", 4, 1),
    ("C", 32, 4),
    ("V", 32, VECTOR_BYTES),
    ("Q", 4, VECTOR_BYTES),
)
_TYPED_RESULT = re.compile(r"(?:^|\) )v(\d+)(?::(\d+))?\.(u?[bhw]|[shb]f|qf16|qf32) \S?=")


def lanes(vector: NDArray[np.uint8], lane_type: str) -> NDArray[Any]:
    """A vector's lanes, for a type as assembly spells it. qfloat is decoded to float64."""
    if lane_type in _QFLOATS:
        storage, exponent_bits, unit = _QFLOATS[lane_type]
        bits = vector.view(storage).astype(np.int64)
        decoded: NDArray[Any] = np.ldexp(
            2.0 * (bits >> exponent_bits) + 1, bits % (1 << exponent_bits) - unit
        )
        return decoded
    if lane_type == "bf":
        return (vector.view("<u2").astype(np.uint32) << 16).view(np.float32)
    if lane_type not in _LANES:
        raise HvxError(f"unknown lane type {lane_type!r}: use one of {', '.join([*_LANES, 'bf', *_QFLOATS])}")
    return vector.view(_LANES[lane_type])


class Registers:
    """A thread that is stopped before the packet at `address`. Writes to its registers take effect."""

    def __init__(self, thread: Thread, address: int) -> None:
        self.thread = thread.id
        self.address = address
        self.cycles = thread.state.cycles
        self.r: NDArray[np.uint32] = np.asarray(thread.state.r)
        self.p: NDArray[np.uint8] = np.asarray(thread.state.p)
        self.c: NDArray[np.uint32] = np.asarray(thread.state.c)
        self.v: NDArray[np.uint8] = thread.state.v
        self.q: NDArray[np.bool_] = thread.state.q != 0
        self.q.flags.writeable = False

    def vector(self, number: int, lane_type: str) -> NDArray[Any]:
        if not -len(self.v) <= number < len(self.v):
            raise HvxError(f"there is no v{number}: the vector registers are v0 to v{len(self.v) - 1}")
        return lanes(self.v[number], lane_type)


@dataclass(frozen=True)
class TraceEvent:
    """One executed packet. `changes` has an int for each changed scalar, and lanes for each vector."""

    thread: int
    address: int
    cycles: int
    disassembly: str
    changes: Mapping[str, int | NDArray[Any]]

    def __str__(self) -> str:
        head = f"{self.cycles:>8} t{self.thread} {self.address:#010x}  {self.disassembly}"
        return "\n".join(
            [head, *(f"{'':12}{name} = {_show(name, new)}" for name, new in self.changes.items())]
        )


def _show(name: str, value: int | NDArray[Any]) -> str:
    if isinstance(value, int):
        return f"{value:#04x}" if name.startswith("p") else f"{value:#010x}"
    if value.dtype == np.bool_:
        return "".join("01"[bit] for bit in value.tolist())
    style = ".8g" if value.dtype.kind == "f" else "d" if "." in name else "08x"
    return f"[{' '.join(format(lane, style) for lane in value.tolist())}]"


def changed_registers(
    before: NDArray[np.uint8], after: NDArray[np.uint8], packet: DecodedPacket
) -> dict[str, int | NDArray[Any]]:
    lane_types = {
        int(number): match[3]
        for instruction in packet.instructions
        if (match := _TYPED_RESULT.search(str(instruction)))
        for number in match.group(1, 2)
        if number is not None
    }
    changes: dict[str, int | NDArray[Any]] = {}
    for file, count, size in _FILES:
        span = slice(slot(file, 0), slot(file, 0) + count * size)
        old, new = before[span].reshape(count, size), after[span].reshape(count, size)
        for number in np.flatnonzero((old != new).any(axis=1)).tolist():
            name, content = register_name(file, number, 1), new[number].copy()
            if file == "Q":
                changes[name] = content != 0
            elif file != "V":
                changes[name] = int.from_bytes(content.tobytes(), "little")
            elif number in lane_types:
                changes[f"{name}.{lane_types[number]}"] = lanes(content, lane_types[number])
            else:
                changes[name] = lanes(content, "uw")
    return changes
