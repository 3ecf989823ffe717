"""User DMA. A chain's bytes move as soon as it is started; timing/copies.py has the rest."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from hvxdsl.sim.faults import SimulationError
from hvxdsl.sim.semantics.site import Site, scalar
from hvxdsl.sim.semantics.values import Value

if TYPE_CHECKING:
    from hvxdsl.sim.memory import Memory

_ADDRESS = 0xFFFF_FFF0
# A descriptor's second word.
_LENGTH, _IS_BOX, _UNMODELLED, _DONE = 0xFF_FFFF, 1 << 24, 7 << 25, 1 << 31
# The type of a box with 24-bit fields, which V75 brought.
_WIDE_BOX = 9


class Transfer(NamedTuple):
    descriptor: int
    descriptor_bytes: int
    source: int
    target: int
    width: int
    height: int
    source_stride: int
    target_stride: int


@scalar("dmstart dmresume")
def start(site: Site, descriptor: Value) -> None:
    site.context.start_dma(descriptor.unsigned)


@scalar("dmlink")
def link(site: Site, last: Value, descriptor: Value) -> None:
    site.context.store(last.unsigned, descriptor.unsigned)
    start(site, descriptor)


@scalar("dmpoll dmwait dmpause")
def status(site: Site) -> Value:
    return site.context.poll_dma(waits=site.name != "dmpoll")


def _box(control: int, kind: int, size: int, strides: int, offset: int) -> tuple[int, int, int, int, int]:
    """Its width, its height, both strides, and whatever else it asks for."""
    if kind & 0xFF == _WIDE_BOX:
        return size & _LENGTH, size >> 24 | (strides & 0xFF) << 8, strides >> 8, control & _LENGTH, offset
    return size & 0xFFFF, size >> 16, strides & 0xFFFF, strides >> 16, offset | kind & 0xFF


def run_chain(memory: Memory, address: int) -> Iterator[Transfer]:
    """Make each copy, and then yield it. Every access is checked, as a load or a store is."""
    seen = set()
    while address := address & _ADDRESS:
        if address in seen:
            raise SimulationError("unsupported", f"the DMA chain returns to its descriptor at {address:#x}")
        seen.add(address)
        following, control, source, target = struct.unpack("<4I", memory.view(address, 16).tobytes())
        width, height, source_stride, target_stride, offset = control & _LENGTH, 1, 0, 0, 0
        if control & _IS_BOX:
            box = struct.unpack("<4I", memory.view(address + 16, 16).tobytes())
            width, height, source_stride, target_stride, offset = _box(control, *box)
        if control & _UNMODELLED or offset:
            message = f"the DMA descriptor at {address:#x} is not a plain linear or two-dimensional copy"
            hint = "Compression, width offsets and the other descriptor types are not modelled."
            raise SimulationError("unsupported", message, hint=hint)
        size = 32 if control & _IS_BOX else 16
        transfer = Transfer(address, size, source, target, width, height, source_stride, target_stride)
        if width and height:
            memory.rows(target, width, height, target_stride, write=True)[:] = memory.rows(
                source, width, height, source_stride
            )
        memory.view(address + 4, 4, write=True).view("<u4")[0] = control | _DONE
        yield transfer if width and height else Transfer(address, size, 0, 0, 0, 1, 0, 0)
        address = following
