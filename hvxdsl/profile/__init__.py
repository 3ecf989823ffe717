"""Where a call's modelled cycles go, loop by loop. It works from the bytes, so any Hexagon code will do."""

from hvxdsl.profile.foreign import profile_function
from hvxdsl.profile.report import LoopReport, PacketReport, Report, RoutineReport, TensorReport
from hvxdsl.profile.run import profile_kernel, profile_library

__all__ = [
    "LoopReport",
    "PacketReport",
    "Report",
    "RoutineReport",
    "TensorReport",
    "profile_function",
    "profile_kernel",
    "profile_library",
]
