"""A simulator for Hexagon V73 with HVX, which translates to host code and checks every access."""

from hvxdsl.sim.faults import MissingImportError, SimulationError
from hvxdsl.sim.imports.call import ImportCall
from hvxdsl.sim.linux import run_program
from hvxdsl.sim.machine import Machine
from hvxdsl.sim.memory import Buffer
from hvxdsl.sim.module import Module
from hvxdsl.sim.results import CallResult, Interval, MemoryStall, PacketCounts, Profile, ProgramResult
from hvxdsl.sim.timing.chip import Chip
from hvxdsl.sim.tracing import Registers, TraceEvent

__all__ = [
    "Buffer",
    "CallResult",
    "Chip",
    "ImportCall",
    "Interval",
    "Machine",
    "MemoryStall",
    "MissingImportError",
    "Module",
    "PacketCounts",
    "Profile",
    "ProgramResult",
    "Registers",
    "SimulationError",
    "TraceEvent",
    "run_program",
]
