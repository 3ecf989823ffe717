"""The prologue and epilogue routines that code built for size calls, and the ways to give up."""

from __future__ import annotations

import struct

from hvxdsl.sim.abi import FP, LR, SP, WORD_MASK
from hvxdsl.sim.faults import SimulationError
from hvxdsl.sim.imports.call import Import, ImportCall, thread_of
from hvxdsl.sim.semantics import Control


def _pairs(call: ImportCall, last: int) -> list[tuple[int, int]]:
    """Each saved pair's low register, and its place below the frame pointer."""
    frame = thread_of(call).state.r[FP]
    return [(low, frame - 4 * (low - 14) & WORD_MASK) for low in range(16, last, 2)]


def _save(last: int) -> Import:
    def save(call: ImportCall) -> None:
        for low, address in _pairs(call, last):
            call.machine.write(address, thread_of(call).state.r[low : low + 2].tobytes())

    return save


def _restore(last: int, before_tail_call: bool) -> Import:
    def restore(call: ImportCall) -> None:
        thread = thread_of(call)
        r = thread.state.r
        for low, address in _pairs(call, last):
            r[low], r[low + 1] = struct.unpack("<II", call.machine.read(address, 8))
        caller, frame = r[LR], r[FP]
        r[FP], link = struct.unpack("<II", call.machine.read(frame, 8))
        r[SP], r[LR] = frame + 8, link ^ thread.state.c[Control.FRAMEKEY]
        thread.jump(caller if before_tail_call else r[LR])

    return restore


def _abort(call: ImportCall) -> None:
    raise SimulationError("abort", "the library gave up, which ends its process on a phone")


def _assertion(call: ImportCall) -> None:
    raise SimulationError("abort", f"assertion failed: {call.string().decode(errors='replace')}")


IMPORTS: dict[str, Import] = {
    **dict.fromkeys(("abort", "exit", "_exit", "_Exit", "__stack_chk_fail", "__cxa_pure_virtual"), _abort),
    **dict.fromkeys(("_Assert", "__assert_fail", "__assert"), _assertion),
    # A process never exits or unwinds here, so there is nothing to register.
    **dict.fromkeys(("atexit", "__cxa_atexit", "__cxa_finalize"), lambda call: 0),
    **dict.fromkeys(("__register_frame_info_bases", "__deregister_frame_info_bases"), lambda call: 0),
}
for _last in range(17, 28, 2):
    _span = f"r16_through_r{_last}"
    IMPORTS[f"__save_{_span}"] = _save(_last)
    IMPORTS[f"__restore_{_span}_and_deallocframe"] = _restore(_last, False)
    IMPORTS[f"__restore_{_span}_and_deallocframe_before_tailcall"] = _restore(_last, True)
