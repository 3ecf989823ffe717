"""Semaphores that enter the kernel only when a thread has to sleep.

Each is a count, which is negative while threads sleep, and then a qurt semaphore for them to sleep on.
A waiter spins first, because the next parallel region is seldom far off and waking costs microseconds. It
does not spin for ever, because two handles may have more threads between them than the chip has HVX contexts.
"""

from __future__ import annotations

from hvxdsl.encoders import Function, P, R, Scalar, scalar
from hvxdsl.skel.imports import LR, SP, Imports

BYTES = 24
_SLEEPERS = 8
# About 15 microseconds in all.
_SPINS, _PAUSE_CYCLES = 300, 64


class Semaphores:
    """`post`, `take` and `take_idly` are functions of a semaphore's address."""

    def __init__(self, code: Function, imports: Imports) -> None:
        self._code, self._imports = code, imports
        self.post, self.take, self.take_idly = (code.label(name) for name in ("post", "take", "take_idly"))

    def create(self, base: Scalar, offset: int, count: int) -> None:
        self._code.packet(scalar.R_add_RI(R[0], base, offset), scalar.R_equals_I(R[1], 0))
        self._code.packet(scalar.memw_RII(R[0], 0, count), scalar.R_add_RI(R[0], R[0], _SLEEPERS))
        self._imports.call("qurt_sem_init_val")

    def destroy(self, base: Scalar, offset: int) -> None:
        self._code.packet(scalar.R_add_RI(R[0], base, offset + _SLEEPERS))
        self._imports.call("qurt_sem_destroy")

    def emit(self, *, idle: bool) -> None:
        code = self._code
        code.bind(self.post)
        self._add_or_return(1, returns_above=0)
        code.packet(scalar.R_equals_I(R[1], 1))
        self._imports.call("qurt_sem_add")
        code.packet(scalar.dealloc_return())
        code.bind(self.take)
        self._emit_take(gives_up_hvx=False)
        if idle:
            code.bind(self.take_idly)
            self._emit_take(gives_up_hvx=True)

    def _emit_take(self, *, gives_up_hvx: bool) -> None:
        code = self._code
        spin, claim = code.label("spin"), code.label()
        code.packet(scalar.loop0_I(spin, _SPINS))
        code.bind(spin)
        code.packet(scalar.R_memw_RI(R[1], R[0], 0))
        code.packet(scalar.p_cmp_gt_RI(P[0], R[1], 0), scalar.jump_ifnew(P[0], claim))
        code.packet(scalar.pause_I(_PAUSE_CYCLES))
        code.packet(scalar.nop(), endloop=0)
        code.bind(claim)
        self._add_or_return(-1, returns_above=-1)
        if gives_up_hvx:
            code.packet(scalar.memw_RIR(SP, 0, R[0]))
            self._imports.call("qurt_hvx_unlock")
            code.packet(scalar.R_memw_RI(R[0], SP, 0))
        self._imports.call("qurt_sem_down")
        code.packet(scalar.dealloc_return())

    def _add_or_return(self, step: int, returns_above: int) -> None:
        """Change the count atomically. Unless that settles it, go on in a frame with the sleepers in r0."""
        code = self._code
        retry = code.label()
        code.bind(retry)
        code.packet(scalar.R_memw_locked_R(R[1], R[0]))
        code.packet(scalar.R_add_RI(R[1], R[1], step))
        code.packet(scalar.memw_locked_RpR(R[0], P[0], R[1]))
        code.packet(scalar.jump_ifnot(P[0], retry), scalar.p_cmp_gt_RI(P[1], R[1], returns_above))
        code.packet(scalar.jumpr_R_t_if(P[1], LR))
        code.packet(scalar.allocframe_I(8), scalar.R_add_RI(R[0], R[0], _SLEEPERS))
