"""Calls of the firmware. Every import is weak, and one that is missing returns -1."""

from __future__ import annotations

from hvxdsl.elf.shared_writer import import_slots_offset
from hvxdsl.encoders import Function, P, R, scalar
from hvxdsl.isa import Label

SP, FP, LR = R[29], R[30], R[31]
MISSING = -1
_LAST_PACKET_BYTES = 12


class Imports:
    def __init__(self, code: Function) -> None:
        self._code = code
        self._stubs: dict[str, Label] = {}

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._stubs)

    def call(self, name: str) -> None:
        if name not in self._stubs:
            self._stubs[name] = self._code.label()
        self._code.packet(scalar.call(self._stubs[name]))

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
        code.packet(scalar.R_equals_I(R[0], MISSING), scalar.jumpr_R(LR))
        code.bind(find_slots)
        return find_slots, call_slot
