"""Making and ending a handle's context, and the checks round a call that uses it."""

from __future__ import annotations

import struct

from hvxdsl.elf.signature import VECTOR_BYTES
from hvxdsl.elf.weights import WeightsSpec
from hvxdsl.encoders import Function, P, R, Scalar, V, hvx, scalar
from hvxdsl.skel import abi, context, vtcm
from hvxdsl.skel.context import Context
from hvxdsl.skel.dma import Queues
from hvxdsl.skel.hmx import MatrixUnit
from hvxdsl.skel.imports import LR, MISSING, SP, Imports
from hvxdsl.skel.pool import Pool
from hvxdsl.skel.semaphores import Semaphores

_BASE, _SPARE = R[16], R[17]
FORK_JOIN = "fork_join"


class Handle:
    """Its labels are C functions:

    create(void) gives a status in r0, and the context in r1
    destroy(context)
    run(arguments, kernel, context) gives the kernel's status
    """

    def __init__(self, code: Function, imports: Imports, layout: Context) -> None:
        self._code, self._imports, self._layout = code, imports, layout
        self._signals = Semaphores(code, imports)
        self._pool = Pool(code, imports, self._signals, layout) if layout.workers else None
        self.create, self.destroy, self.run = (code.label(name) for name in ("create", "destroy", "run"))
        self._queues = Queues(code, layout)
        self.services = {FORK_JOIN: code.label(FORK_JOIN), **self._queues.services}
        self._unit = MatrixUnit(code, imports, self._signals) if layout.has_hmx else None
        self.services |= self._unit.services if self._unit else {}

    def emit(self, services: set[str]) -> None:
        self._emit_create()
        self._emit_destroy()
        self._emit_run()
        if self._pool is not None:
            self._code.bind(self.services[FORK_JOIN])
            self._pool.emit_fork_join()
            self._pool.emit_worker()
        if self._layout.has_copies:
            self._queues.emit()
        if self._unit is not None:
            self._unit.emit(services)
        self._signals.emit(idle=self._pool is not None)

    def emit_bind(self, weights: WeightsSpec, pointer: Scalar, base: Scalar) -> None:
        """Keep the address of the weights if their header is ours, and return. r0 holds the refusal."""
        code = self._code
        for index, (word,) in enumerate(struct.iter_unpack("<I", weights.header)):
            code.packet(scalar.R_memw_RI(R[6], pointer, 4 * index))
            code.packet(scalar.p_cmp_eq_RI(P[0], R[6], word))
            code.packet(scalar.jumpr_R_ifnot(P[0], LR))
        code.packet(scalar.memw_RIR(base, context.WEIGHTS, pointer), scalar.R_equals_I(R[0], abi.OK))
        code.packet(scalar.jumpr_R(LR))

    def _enter(self) -> None:
        self._code.packet(scalar.allocframe_I(16))
        self._code.packet(scalar.memd_RIP(SP, 0, R[17, 16]))

    def _leave(self) -> None:
        self._code.packet(scalar.P_memd_RI(R[17, 16], SP, 0))
        self._code.packet(scalar.dealloc_return())

    def _emit_create(self) -> None:
        code, layout = self._code, self._layout
        clear, failed, refused = code.label("clear"), code.label(), code.label()
        code.bind(self.create)
        self._enter()
        code.packet(scalar.R_equals_I(R[0], VECTOR_BYTES), scalar.R_equals_I(R[1], layout.nbytes))
        self._imports.call("__wrap_memalign")
        code.packet(scalar.R_equals_R(_BASE, R[0]), scalar.R_add_RI(R[1], R[0], -MISSING))
        code.packet(scalar.R_equals_I(R[0], abi.NO_MEMORY), scalar.p_cmp_gtu_RI(P[0], R[1], 1))
        code.packet(scalar.jump_ifnot(P[0], failed))
        code.packet(scalar.R_equals_I(R[1], layout.stacks // VECTOR_BYTES), scalar.R_equals_R(R[0], _BASE))
        code.packet(hvx.V_vxor_VV(V[0], V[0], V[0]), scalar.loop0_R(clear, R[1]))
        code.bind(clear)
        code.packet(hvx.vmem_RIV_post(R[0], 1, V[0]), endloop=0)
        for field, offset in ((context.MAILBOX, layout.mailbox), (context.STATE, layout.state)):
            code.packet(scalar.R_add_RI(R[0], _BASE, offset))
            code.packet(scalar.memw_RIR(_BASE, field, R[0]))
        if self._unit is not None:
            self._unit.power_up(_BASE, refused)
        if layout.vtcm_bytes:
            vtcm.acquire(code, self._imports, _BASE, layout.vtcm_bytes, refused, with_hmx=layout.has_hmx)
        if self._unit is not None:
            self._unit.try_lock(_BASE, refused)
            self._signals.create(_BASE, context.HMX_TURN, 1)
        self._signals.create(_BASE, context.TURN, 1)
        if self._pool is not None:
            self._pool.start(_BASE, _SPARE)
        code.packet(scalar.R_equals_I(R[0], abi.OK), scalar.R_equals_R(R[1], _BASE))
        code.bind(failed)
        self._leave()
        if layout.vtcm_bytes:
            code.bind(refused)
            self._free()
            code.packet(
                scalar.R_equals_I(R[0], abi.NO_HMX if layout.has_hmx else abi.NO_VTCM), scalar.jump(failed)
            )

    def _free(self) -> None:
        if self._layout.vtcm_bytes:
            vtcm.release(self._code, self._imports, _BASE)
        if self._unit is not None:
            self._unit.power_down(_BASE)
        self._code.packet(scalar.R_equals_R(R[0], _BASE))
        self._imports.call("__wrap_free")

    def _emit_destroy(self) -> None:
        code = self._code
        code.bind(self.destroy)
        self._enter()
        code.packet(scalar.R_equals_R(_BASE, R[0]))
        if self._pool is not None:
            self._pool.stop(_BASE)
        for offset in (context.TURN, *[context.HMX_TURN] * self._layout.has_hmx):
            self._signals.destroy(_BASE, offset)
        self._free()
        self._leave()

    def _emit_run(self) -> None:
        """Calls on one handle take turns, since they share its state and its workers."""
        code = self._code
        code.bind(self.run)
        if self._layout.has_weights:
            code.packet(scalar.R_memw_RI(R[3], R[2], context.WEIGHTS))
            code.packet(scalar.p_cmp_eq_RI(P[0], R[3], 0))
            code.packet(scalar.R_equals_I_if(P[0], R[0], abi.BAD_STATE), scalar.jumpr_R_if(P[0], LR))
        self._enter()
        code.packet(scalar.memd_RIP(SP, 8, R[1, 0]), scalar.R_equals_R(_BASE, R[2]))
        code.packet(scalar.R_add_RI(R[0], _BASE, context.TURN), scalar.call(self._signals.take))
        code.packet(scalar.P_memd_RI(R[1, 0], SP, 8), scalar.R_equals_R(R[2], _BASE))
        code.packet(scalar.callr_R(R[1]))
        if self._unit is not None:
            code.packet(
                scalar.R_memw_RI(R[1], _BASE, context.FAILURE), scalar.p_cmp_eq_RI(P[0], R[0], abi.OK)
            )
            code.packet(scalar.memw_RII(_BASE, context.FAILURE, 0), scalar.R_equals_R_if(P[0], R[0], R[1]))
        code.packet(scalar.R_equals_R(_SPARE, R[0]))
        code.packet(scalar.R_add_RI(R[0], _BASE, context.TURN), scalar.call(self._signals.post))
        code.packet(scalar.R_equals_R(R[0], _SPARE))
        self._leave()
