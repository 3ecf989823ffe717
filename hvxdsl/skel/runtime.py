"""The routines that a library may need beside its kernels: threads, the power vote, and their imports."""

from __future__ import annotations

from functools import cached_property

from hvxdsl.elf.shared_writer import import_slots_offset
from hvxdsl.elf.signature import Loop
from hvxdsl.encoders import Function, P, R, scalar
from hvxdsl.errors import Location
from hvxdsl.isa import Label
from hvxdsl.skel.options import POWER_CORNERS, Options

SP, FP, LR = R[29], R[30], R[31]

# A worker's area starts with its qurt_thread_attr_t. Our own fields follow, then its stack.
_THREAD_ID, _FUNCTION, _CONTEXT, _SHARE, _START_STATUS, _EXIT_STATUS, _STACK = 36, 40, 44, 48, 52, 56, 128
_STACK_BYTES = 16384
THREAD_AREA_BYTES = _STACK + _STACK_BYTES
_RPC_THREAD_PRIORITY = 192
_ATTRIBUTE_WORDS = {
    0: int.from_bytes(b"hvx\0", "little"),
    4: 0,
    8: 0,
    12: 0,
    16: _RPC_THREAD_PRIORITY << 16,
    20: 0xFFFEFF00,
    24: _STACK_BYTES,
    32: 0,
}
_ATTRIBUTE_STACK = 28

_LAST_PACKET_BYTES = 12
_POWER_REQUEST_BYTES = 120
_DCVS_V2, _PERFORMANCE_MODE = 7, 0x10


class Runtime:
    """Asking for a routine's label links the routine in."""

    def __init__(self, code: Function, options: Options) -> None:
        self._code = code
        self._options = options
        self._stubs: dict[str, Label] = {}
        self._loops: list[tuple[Label, Location | None, int]] = []

    def note_loop(self, start: Label, location: Location | None, iterations: int) -> None:
        """Record for the profiler a loop whose every trip does `iterations` of the source's."""
        self._loops.append((start, location, iterations))

    @property
    def loops(self) -> tuple[Loop, ...]:
        return tuple(Loop(self._code.offset(start), place, count) for start, place, count in self._loops)

    @cached_property
    def fork_join(self) -> Label:
        """void fork_join(fn, context, areas): runs fn(context, i) for every thread i, and waits."""
        return self._code.label()

    @cached_property
    def power_vote(self) -> Label:
        """int power_vote(void): asks for the chosen clock, and returns 0 whatever the answer."""
        return self._code.label()

    @property
    def imports(self) -> tuple[str, ...]:
        return tuple(self._stubs)

    def emit_routines(self) -> None:
        if "fork_join" in vars(self):
            self._emit_fork_join()
        if "power_vote" in vars(self):
            self._emit_power_vote()

    def end_library(self) -> None:
        """End the code of a .so, whose loader puts the imports' addresses on the page after it."""
        if self._stubs:
            here, call_slot = self._emit_stubs()
            start = self._code.offset(here)
            distance = import_slots_offset(start + _LAST_PACKET_BYTES) - start
            self._code.packet(scalar.R_add_pc_I(R[15], distance).with_extender(), scalar.jump(call_slot))

    def end_object(self) -> str:
        """The assembly of a whole .o. Only its last packet and its slots are left to the linker."""
        _, call_slot = self._emit_stubs()
        lines = [
            f"{{ r15 = add(pc,##.Limports@PCREL); jump {call_slot} }}",
            ".data",
            ".balign 4",
            ".Limports:",
        ]
        lines += [f".weak {name}\n.word {name}" for name in self._stubs]
        return self._code.assembly() + "\n".join(lines) + "\n"

    def _emit_stubs(self) -> tuple[Label, Label]:
        """The packet that must follow puts the slots' address in r15, and jumps to the second label."""
        code = self._code
        find_slots, call_slot = code.label(), code.label()
        for index, stub in enumerate(self._stubs.values()):
            code.bind(stub)
            code.packet(scalar.R_equals_I(R[28], 4 * index), scalar.jump(find_slots))
        code.bind(call_slot)
        code.packet(scalar.R_memw_RRI(R[28], R[15], R[28], 0))
        code.packet(scalar.p_cmp_eq_RI(P[0], R[28], 0))
        code.packet(scalar.jumpr_R_ifnot(P[0], R[28]))
        # An import that the firmware lacks fails like one that refuses.
        code.packet(scalar.R_equals_I(R[0], -1), scalar.jumpr_R(LR))
        code.bind(find_slots)
        return find_slots, call_slot

    def _import(self, name: str) -> Label:
        if name not in self._stubs:
            self._stubs[name] = self._code.label()
        return self._stubs[name]

    def _emit_fork_join(self) -> None:
        code = self._code
        function, context, areas, area = R[16], R[17], R[18], R[19]
        workers = range(1, self._options.threads)
        worker = code.label()

        def point_at(share: int) -> None:
            code.packet(scalar.R_add_RI(area, areas, (share - 1) * THREAD_AREA_BYTES))

        def run_here(share: int) -> None:
            code.packet(scalar.R_equals_R(R[0], context), scalar.R_equals_I(R[1], share))
            code.packet(scalar.callr_R(function))

        def skip_unless_started(started: bool) -> Label:
            after = code.label()
            code.packet(scalar.R_memw_RI(R[0], area, _START_STATUS))
            code.packet(scalar.p_cmp_eq_RI(P[0], R[0], 0))
            code.packet((scalar.jump_ifnot if started else scalar.jump_if)(P[0], after))
            return after

        code.bind(self.fork_join)
        code.packet(scalar.allocframe_I(16))
        code.packet(scalar.memd_RIP(SP, 0, R[17, 16]), scalar.memd_RIP(SP, 8, R[19, 18]))
        code.packet(scalar.P_combine_RR(R[17, 16], R[1], R[0]), scalar.R_equals_R(areas, R[2]))
        for share in workers:
            point_at(share)
            for offset, word in {**_ATTRIBUTE_WORDS, _SHARE: share}.items():
                code.packet(scalar.memw_RII(area, offset, word))
            code.packet(scalar.R_add_RI(R[0], area, _STACK), scalar.memw_RIR(area, _FUNCTION, function))
            code.packet(
                scalar.memw_RIR(area, _ATTRIBUTE_STACK, R[0]), scalar.memw_RIR(area, _CONTEXT, context)
            )
            code.packet(scalar.R_add_RI(R[0], area, _THREAD_ID), scalar.R_equals_R(R[1], area))
            code.packet(scalar.R_add_pc_I(R[2], worker), scalar.R_equals_R(R[3], area))
            code.packet(scalar.call(self._import("qurt_thread_create")))
            code.packet(scalar.memw_RIR(area, _START_STATUS, R[0]))
        run_here(0)
        # The shares of threads that did not start come before any wait, so that they overlap the others.
        for share in workers:
            point_at(share)
            after = skip_unless_started(False)
            run_here(share)
            code.bind(after)
        for share in workers:
            point_at(share)
            after = skip_unless_started(True)
            code.packet(scalar.R_memw_RI(R[0], area, _THREAD_ID), scalar.R_add_RI(R[1], area, _EXIT_STATUS))
            # The status is 0, or 30 if the worker has already gone: both mean that it is done.
            code.packet(scalar.call(self._import("qurt_thread_join")))
            code.bind(after)
        code.packet(scalar.P_memd_RI(R[17, 16], SP, 0), scalar.P_memd_RI(R[19, 18], SP, 8))
        code.packet(scalar.dealloc_return())

        if workers:
            code.bind(worker)
            code.packet(scalar.allocframe_I(0))
            code.packet(scalar.R_memw_RI(R[2], R[0], _FUNCTION), scalar.R_memw_RI(R[1], R[0], _SHARE))
            code.packet(scalar.R_memw_RI(R[0], R[0], _CONTEXT))
            code.packet(scalar.callr_R(R[2]))
            code.packet(scalar.R_equals_I(R[0], 0))
            code.packet(scalar.call(self._import("qurt_thread_exit")))
            code.packet(scalar.dealloc_return())

    def _emit_power_vote(self) -> None:
        assert self._options.power is not None
        code = self._code
        corner = POWER_CORNERS[self._options.power]
        # Version 2, because a phone refuses version 3 once any client has voted with version 2.
        # DCVS is off (byte 8); byte 16 says that the target, least and greatest corners are set.
        words = {0: _DCVS_V2, 8: _PERFORMANCE_MODE << 8, 16: 1, 20: corner * 0x010101}
        code.bind(self.power_vote)
        code.packet(scalar.allocframe_I(_POWER_REQUEST_BYTES))
        for offset in range(0, _POWER_REQUEST_BYTES, 4):
            code.packet(scalar.memw_RII(SP, offset, words.get(offset, 0)))
        # Any address of our own serves to tell this client from others.
        code.packet(scalar.R_add_pc_I(R[0], self.power_vote), scalar.R_equals_R(R[1], SP))
        code.packet(scalar.call(self._import("HAP_power_set")))
        code.packet(scalar.R_equals_I(R[0], 0))
        code.packet(scalar.dealloc_return())
