"""User DMA. A chain of descriptors runs to its end as soon as it is started, so the engine is always idle."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING

from hvxdsl.sim.faults import SimulationError
from hvxdsl.sim.semantics.site import Site, scalar
from hvxdsl.sim.semantics.values import U32, Value

if TYPE_CHECKING:
    from hvxdsl.sim.memory import Memory

_IDLE = 0
_ADDRESS = 0xFFFF_FFF0
# A descriptor's second word.
_LENGTH, _IS_BOX, _UNMODELLED, _DONE = 0xFF_FFFF, 1 << 24, 7 << 25, 1 << 31


@scalar("dmstart dmresume")
def start(site: Site, descriptor: Value) -> None:
    site.context.start_dma(descriptor.unsigned)


@scalar("dmlink")
def link(site: Site, last: Value, descriptor: Value) -> None:
    site.context.store(last.unsigned, descriptor.unsigned)
    start(site, descriptor)


@scalar("dmpoll dmwait dmpause")
def status(site: Site) -> Value:
    return site.ir.constant(U32, _IDLE)


def run_chain(memory: Memory, address: int) -> None:
    """Every access is checked, as a load or a store is."""
    seen = set()
    while address := address & _ADDRESS:
        if address in seen:
            raise SimulationError("unsupported", f"the DMA chain returns to its descriptor at {address:#x}")
        seen.add(address)
        following, control, source, target = struct.unpack("<4I", memory.view(address, 16).tobytes())
        width, height, source_stride, target_stride, *offsets = control & _LENGTH, 1, 0, 0
        if control & _IS_BOX:
            width, height, source_stride, target_stride, *offsets = struct.unpack(
                "<6H", memory.view(address + 20, 12).tobytes()
            )
        if control & _UNMODELLED or any(offsets):
            message = f"the DMA descriptor at {address:#x} is not a plain linear or two-dimensional copy"
            hint = "Compression, width offsets and the later descriptor types are not modelled."
            raise SimulationError("unsupported", message, hint=hint)
        for row in range(height):
            data = memory.view(source + row * source_stride, width)
            memory.view(target + row * target_stride, width, write=True)[:] = data
        memory.view(address + 4, 4, write=True).view("<u4")[0] = control | _DONE
        address = following
