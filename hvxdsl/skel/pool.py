"""A handle's worker threads, which live from its open to its close.

The caller does the share of any worker that could not start, so the result never depends on the firmware.
"""

from __future__ import annotations

from collections.abc import Iterator

from hvxdsl.encoders import Function, P, R, Scalar, scalar
from hvxdsl.skel import context, semaphores
from hvxdsl.skel.context import Context
from hvxdsl.skel.imports import MISSING, SP, Imports
from hvxdsl.skel.semaphores import Semaphores

# A worker's fields follow the semaphore that starts it. `_FAILED` is what qurt_thread_create returned.
_THREAD_ID, _FAILED, _SHARE, _CONTEXT, _EXIT_STATUS, _ATTRIBUTES = range(
    semaphores.BYTES, semaphores.BYTES + 24, 4
)
PRIORITY, STACK = 18, 28
ATTRIBUTE_WORDS = {0: int.from_bytes(b"hvx\0", "little"), 20: 0xFFFEFF00, 24: context.STACK_BYTES}
_RPC_THREAD_PRIORITY = 192


class Pool:
    """`start` and `stop` write code in line, which has the context in `base` and may change `spare`."""

    def __init__(self, code: Function, imports: Imports, signals: Semaphores, layout: Context) -> None:
        self._code, self._imports, self._signals, self._layout = code, imports, signals, layout
        self._shares = range(1, layout.workers + 1)
        self._worker = code.label("worker")

    def start(self, base: Scalar, spare: Scalar) -> None:
        code = self._code
        self._signals.create(base, context.DONE, 0)
        self._imports.call("qurt_thread_get_id")
        self._imports.call("qurt_thread_get_priority")
        code.packet(scalar.p_cmp_eq_RI(P[0], R[0], MISSING))
        code.packet(scalar.R_mux_pIR(spare, P[0], _RPC_THREAD_PRIORITY, R[0]))
        for share in self._shares:
            worker = _worker_at(share)
            self._signals.create(base, worker, 0)
            code.packet(scalar.R_add_RI(R[3], base, worker))
            code.packet(scalar.R_add_RI(R[1], R[3], _ATTRIBUTES), scalar.memw_RII(R[3], _SHARE, share))
            for offset, word in ATTRIBUTE_WORDS.items():
                code.packet(scalar.memw_RII(R[1], offset, word))
            code.packet(scalar.R_add_RI(R[0], base, self._layout.stacks + (share - 1) * context.STACK_BYTES))
            code.packet(scalar.memw_RIR(R[1], STACK, R[0]), scalar.memh_RIR(R[1], PRIORITY, spare))
            code.packet(scalar.R_add_RI(R[0], R[3], _THREAD_ID), scalar.memw_RIR(R[3], _CONTEXT, base))
            code.packet(scalar.R_add_pc_I(R[2], self._worker))
            self._imports.call("qurt_thread_create")
            code.packet(scalar.memw_RIR(base, worker + _FAILED, R[0]))

    def stop(self, base: Scalar) -> None:
        code = self._code
        code.packet(scalar.memw_RII(base, context.JOB, 0))
        for share in self._each(base, running=True):
            worker = _worker_at(share)
            code.packet(scalar.R_add_RI(R[0], base, worker), scalar.call(self._signals.post))
            code.packet(
                scalar.R_memw_RI(R[0], base, worker + _THREAD_ID),
                scalar.R_add_RI(R[1], base, worker + _EXIT_STATUS),
            )
            # The status is 0, or 30 if the worker has already gone: both mean that it is done.
            self._imports.call("qurt_thread_join")
        for offset in (*map(_worker_at, self._shares), context.DONE):
            self._signals.destroy(base, offset)

    def emit_fork_join(self) -> None:
        """void fork_join(region, arguments, context): runs region(arguments, i, context) on thread i."""
        code, base = self._code, R[16]
        code.packet(scalar.allocframe_I(8))
        code.packet(scalar.memw_RIR(SP, 0, base), scalar.R_equals_R(base, R[2]))
        code.packet(
            scalar.memw_RIR(base, context.JOB, R[0]), scalar.memw_RIR(base, context.JOB_ARGUMENTS, R[1])
        )
        for share in self._each(base, running=True):
            code.packet(scalar.R_add_RI(R[0], base, _worker_at(share)), scalar.call(self._signals.post))
        code.packet(scalar.R_equals_I(R[1], 0))
        self._run_job(base)
        # The shares of threads that did not start come before any wait, so that they overlap the others.
        for share in self._each(base, running=False):
            code.packet(scalar.R_equals_I(R[1], share))
            self._run_job(base)
        for _ in self._each(base, running=True):
            code.packet(scalar.R_add_RI(R[0], base, context.DONE), scalar.call(self._signals.take))
        code.packet(scalar.R_memw_RI(base, SP, 0))
        code.packet(scalar.dealloc_return())

    def emit_worker(self) -> None:
        code, worker, base = self._code, R[16], R[17]
        wait, end = code.label(), code.label()
        code.bind(self._worker)
        code.packet(scalar.allocframe_I(0), scalar.R_equals_R(worker, R[0]))
        code.packet(scalar.R_memw_RI(base, worker, _CONTEXT))
        code.bind(wait)
        code.packet(scalar.R_equals_R(R[0], worker), scalar.call(self._signals.take_idly))
        code.packet(scalar.R_memw_RI(R[3], base, context.JOB), scalar.R_memw_RI(R[1], worker, _SHARE))
        code.packet(scalar.p_cmp_eq_RI(P[0], R[3], 0), scalar.jump_ifnew(P[0], end))
        self._run_job(base)
        code.packet(scalar.R_add_RI(R[0], base, context.DONE), scalar.call(self._signals.post))
        code.packet(scalar.jump(wait))
        code.bind(end)
        code.packet(scalar.R_equals_I(R[0], 0))
        self._imports.call("qurt_thread_exit")
        code.packet(scalar.dealloc_return())

    def _run_job(self, base: Scalar) -> None:
        """With the share in r1."""
        code = self._code
        code.packet(
            scalar.R_memw_RI(R[3], base, context.JOB), scalar.R_memw_RI(R[0], base, context.JOB_ARGUMENTS)
        )
        code.packet(scalar.R_equals_R(R[2], base), scalar.callr_R(R[3]))

    def _each(self, base: Scalar, *, running: bool) -> Iterator[int]:
        """The code that is written for each share runs only if its worker started, or only if not."""
        code = self._code
        for share in self._shares:
            after = code.label()
            code.packet(scalar.R_memw_RI(R[0], base, _worker_at(share) + _FAILED))
            skip = scalar.jump_ifnotnew if running else scalar.jump_t_ifnew
            code.packet(scalar.p_cmp_eq_RI(P[0], R[0], 0), skip(P[0], after))
            yield share
            code.bind(after)


def _worker_at(share: int) -> int:
    return context.WORKERS + (share - 1) * context.WORKER_BYTES
