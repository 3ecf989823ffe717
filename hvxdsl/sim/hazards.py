"""Words the faults that the timing model finds, most of which have two places."""

from __future__ import annotations

from collections.abc import Callable

from hvxdsl.asm import DecodedPacket
from hvxdsl.sim.faults import SimulationError
from hvxdsl.sim.memory import Memory
from hvxdsl.sim.timing.records import WRITE, Copy, Event, Finding, Hazard

# A load is a poll if one of the next few packets tests what it loaded.
_POLL_PACKETS = 6
_TESTS = ("cmp", "tstbit(", "bitsclr(", "bitsset(", "jump")
_WAIT = "Wait for the copy first: with k.wait, dmwait, or by reading its descriptor's done bit."
_PARTS = {Hazard.COPY_SOURCE: "source", Hazard.COPY_TARGET: "target", Hazard.COPY_DESCRIPTOR: "descriptor"}


def is_poll(packet_at: Callable[[int], DecodedPacket], site: int) -> bool:
    """Whether the scalar load at `site` steers its thread, as the load of a flag does."""
    loaded: set[int] = set()
    for index in range(_POLL_PACKETS):
        try:
            packet = packet_at(site)
        except SimulationError:
            return False
        # The load comes first, since a jump in its own packet may test it.
        for instruction in sorted(packet.instructions, key=lambda each: not each.form.loads):
            read, written = set[int](), set[int]()
            for operand, value in zip(instruction.form.operands, instruction.values, strict=True):
                if operand.file == "R" and isinstance(value, int):
                    (written if operand.written else read).update(range(value, value + operand.width))
            if read & loaded and any(test in instruction.form.syntax for test in _TESTS):
                return True
            if read & loaded or (not index and instruction.form.loads):
                loaded |= written
        site += packet.size
    return False


def _access(kind: int) -> str:
    return "write" if kind & WRITE else "read"


def fault_of(finding: Finding, memory: Memory, describe: Callable[[int], str]) -> SimulationError:
    """`describe` words the other place. The error still lacks its own."""
    hazard, address = Hazard(finding.hazard), finding.address
    if hazard in (Hazard.SUSPECT, Hazard.RACE):
        message = f"thread {finding.thread} {_access(finding.kind)}s {{place}} in a race with another thread"
        hint = (
            f"Thread {finding.other_thread} {_access(finding.other_kind)}s the same byte in "
            f"{describe(finding.other_site)}\n"
            "No lock, atomic or flag orders the two. Give each thread its own bytes."
        )
        return memory.fault_at("race", address, message, hint)
    if hazard in _PARTS:
        message = (
            f"{_access(finding.kind)} at {{place}}, which is the {_PARTS[hazard]} of a DMA copy in flight"
        )
        hint = f"Thread {finding.other_thread} started it in {describe(finding.other_site)}\n{_WAIT}"
        return memory.fault_at("dma", address, message, hint)
    hint = "A phone takes an exception. Use VTCM in one page; from Python, machine.allocate(size, vtcm=True)."
    if hazard == Hazard.GATHER_TARGET:
        return memory.fault_at("gather", address, "a gather's result goes to {place}, outside VTCM", hint)
    name = "gather" if finding.kind == Event.GATHER else "scatter"
    problem = "is outside VTCM" if hazard == Hazard.OUTSIDE_VTCM else "crosses the end of its page"
    message = f"a {name}'s region of {finding.other_kind:,} bytes, from {{place}}, {problem}"
    return memory.fault_at("gather", address, message, hint)


def unfinished(copy: Copy, memory: Memory, describe: Callable[[int], str]) -> SimulationError:
    message = "the call returns while a DMA copy to {place} is in flight"
    return memory.fault_at("dma", copy.target, message, f"It was started in {describe(copy.site)}\n{_WAIT}")
