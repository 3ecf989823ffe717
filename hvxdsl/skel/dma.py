"""Each thread's queue of DMA descriptors. Routines call two services with their words in r0:

    enqueue(ends_copy, is_empty, then words 1 to 6 of the descriptor)
    wait(leave)

A copy may take many descriptors, or none. The queue is a ring of them, and a ring of the counts at which the
latest copies ended. All its counters wrap, and a zeroed queue is empty.
"""

from __future__ import annotations

from hvxdsl.encoders import Function, P, R, scalar
from hvxdsl.isa import Label
from hvxdsl.skel import context
from hvxdsl.skel.context import Context
from hvxdsl.skel.imports import LR, SP

ENQUEUE, WAIT = "enqueue", "wait"
MOST_LEFT = context.COPIES_KEPT - 1

# Counts of descriptors, then of copies.
_ISSUED, _FINISHED, _COPIES = 0, 4, 8
_CONTROL, _DESCRIPTOR_SHIFT = 4, 5
_ARGUMENTS, _CONTEXT, _QUEUE, _COUNT = (R[n] for n in (0, 2, 3, 4))


class Queues:
    def __init__(self, code: Function, layout: Context) -> None:
        self._code, self._layout = code, layout
        self.services: dict[str, Label] = {name: code.label(name) for name in (ENQUEUE, WAIT)}

    def emit(self) -> None:
        self._emit_enqueue()
        self._emit_wait()

    def _emit_enqueue(self) -> None:
        code, issued, new, tail = self._code, R[1], R[7], R[8]
        linked = code.label()
        code.bind(self.services[ENQUEUE])
        self._find_queue()
        code.packet(scalar.R_memw_RI(issued, _QUEUE, _ISSUED), scalar.R_memw_RI(R[5], _ARGUMENTS, 4))
        code.packet(scalar.p_cmp_eq_RI(P[0], R[5], 0), scalar.jump_ifnotnew(P[0], linked))
        # The descriptor that last had this place in the ring must have finished.
        code.packet(scalar.R_add_RI(_COUNT, issued, 1 - context.DESCRIPTORS))
        self._await_count()
        code.packet(scalar.R_add_RI(tail, issued, -1), scalar.R_equals_R(new, issued))
        for each in (new, tail):
            code.packet(scalar.R_and_RI(each, each, context.DESCRIPTORS - 1))
            code.packet(scalar.R_addasl_RRI(each, _QUEUE, each, _DESCRIPTOR_SHIFT))
            code.packet(scalar.R_add_RI(each, each, context.QUEUE_RING))
        code.packet(scalar.memw_RII(new, 0, 0), scalar.R_add_RI(issued, issued, 1))
        for offset in range(4, 28, 8):
            code.packet(
                *(scalar.R_memw_RI(R[5 + half], _ARGUMENTS, 4 + offset + 4 * half) for half in (0, 1))
            )
            code.packet(*(scalar.memw_RIR(new, offset + 4 * half, R[5 + half]) for half in (0, 1)))
        code.packet(scalar.memw_RIR(_QUEUE, _ISSUED, issued))
        code.packet(scalar.release_R_at(new))
        code.packet(scalar.dmlink_AA(tail, new))
        code.bind(linked)
        code.packet(scalar.R_memw_RI(R[5], _ARGUMENTS, 0), scalar.R_memw_RI(R[6], _QUEUE, _COPIES))
        code.packet(scalar.R_and_RI(R[7], R[6], MOST_LEFT), scalar.R_add_RR(R[6], R[6], R[5]))
        code.packet(scalar.R_addasl_RRI(R[7], _QUEUE, R[7], 2), scalar.memw_RIR(_QUEUE, _COPIES, R[6]))
        code.packet(scalar.memw_RIR(R[7], context.QUEUE_ENDS, issued), scalar.jumpr_R(LR))

    def _emit_wait(self) -> None:
        code = self._code
        code.bind(self.services[WAIT])
        self._find_queue()
        code.packet(scalar.R_memw_RI(R[5], _ARGUMENTS, 0), scalar.R_memw_RI(R[6], _QUEUE, _COPIES))
        code.packet(scalar.R_sub_RR(R[6], R[6], R[5]))
        code.packet(scalar.R_add_RI(R[6], R[6], -1))
        code.packet(scalar.R_and_RI(R[6], R[6], MOST_LEFT))
        code.packet(scalar.R_addasl_RRI(R[6], _QUEUE, R[6], 2))
        code.packet(scalar.R_memw_RI(_COUNT, R[6], context.QUEUE_ENDS))
        self._await_count()
        code.packet(scalar.jumpr_R(LR))

    def _find_queue(self) -> None:
        """By the stack: the engine is the thread's, and the caller may be doing a missing worker's share."""
        code, layout = self._code, self._layout
        code.packet(scalar.R_add_RI(_QUEUE, _CONTEXT, layout.queues))
        for worker in range(layout.workers):
            code.packet(scalar.R_add_RI(R[5], _CONTEXT, layout.stacks + worker * context.STACK_BYTES))
            code.packet(scalar.R_sub_RR(R[5], SP, R[5]))
            code.packet(
                scalar.p_cmp_gtu_RI(P[0], R[5], context.STACK_BYTES - 1),
                scalar.R_add_RI_ifnotnew(P[0], _QUEUE, _QUEUE, (worker + 1) * context.QUEUE_BYTES),
            )

    def _await_count(self) -> None:
        """Wait until that many descriptors have finished. It changes r5 and r6."""
        code = self._code
        poll, seen, done = code.label("poll"), code.label(), code.label()
        code.packet(scalar.R_memw_RI(R[5], _QUEUE, _FINISHED), scalar.R_add_RI(R[6], _COUNT, -1))
        code.packet(scalar.R_sub_RR(R[5], _COUNT, R[5]), scalar.R_and_RI(R[6], R[6], context.DESCRIPTORS - 1))
        code.packet(scalar.p_cmp_gt_RI(P[0], R[5], 0), scalar.jump_ifnotnew(P[0], done))
        code.packet(scalar.R_addasl_RRI(R[6], _QUEUE, R[6], _DESCRIPTOR_SHIFT))
        code.bind(poll)
        # The engine sets the top bit when it is done.
        code.packet(scalar.R_memw_RI(R[5], R[6], context.QUEUE_RING + _CONTROL))
        code.packet(scalar.p_cmp_gt_RI(P[0], R[5], -1), scalar.jump_ifnotnew(P[0], seen))
        code.packet(scalar.R_dmpoll(R[5]))
        code.packet(scalar.jump(poll))
        code.bind(seen)
        code.packet(scalar.memw_RIR(_QUEUE, _FINISHED, _COUNT))
        code.bind(done)
