"""The prologue and epilogue routines that code built for size calls, `setjmp`, and the ways to give up."""

from __future__ import annotations

import struct

from hvxdsl.sim.abi import CALLEE_SAVED, FP, LR, SP, WORD_MASK
from hvxdsl.sim.faults import SimulationError
from hvxdsl.sim.imports.call import Import, ImportCall, thread_of
from hvxdsl.sim.semantics import Control

_KEPT = (*CALLEE_SAVED, SP, LR)
# Those registers, and the thread.
_JUMP_BUFFER = struct.Struct(f"<{len(_KEPT) + 1}I")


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


def _setjmp(call: ImportCall) -> int:
    thread = thread_of(call)
    call.machine.write(call.u32(), _JUMP_BUFFER.pack(*(thread.state.r[n] for n in _KEPT), thread.id))
    return 0


def _longjmp(call: ImportCall) -> int:
    thread = thread_of(call)
    *values, owner = _JUMP_BUFFER.unpack(call.machine.read(call.u32(), _JUMP_BUFFER.size))
    if owner != thread.id:
        message = "its buffer was not set by this thread in this call, or it would leave an import's callback"
        raise SimulationError("bad-jump", message)
    for number, value in zip(_KEPT, values, strict=True):
        thread.state.r[number] = value
    return call.u32() or 1


def _smashed(call: ImportCall) -> None:
    raise SimulationError("abort", "the function has written beyond an array on its stack")


def _abort(call: ImportCall) -> None:
    raise SimulationError("abort", "the library gave up, which ends its process on a phone")


def _assertion(call: ImportCall) -> None:
    raise SimulationError("abort", f"assertion failed: {call.string().decode(errors='replace')}")


IMPORTS: dict[str, Import] = {
    **dict.fromkeys(("abort", "exit", "_exit", "_Exit", "__cxa_pure_virtual", "_ZSt9terminatev"), _abort),
    # libc++ calls this where it would throw, if it is built without exceptions.
    "_ZNSt3__122__libcpp_verbose_abortEPKcz": _assertion,
    "__stack_chk_fail": _smashed,
    **dict.fromkeys(("setjmp", "_setjmp"), _setjmp),
    **dict.fromkeys(("longjmp", "_longjmp"), _longjmp),
    **dict.fromkeys(("_Assert", "__assert_fail", "__assert"), _assertion),
}
for _last in range(17, 28, 2):
    _span = f"r16_through_r{_last}"
    IMPORTS[f"__save_{_span}"] = _save(_last)
    IMPORTS[f"__restore_{_span}_and_deallocframe"] = _restore(_last, False)
    IMPORTS[f"__restore_{_span}_and_deallocframe_before_tailcall"] = _restore(_last, True)
