"""Executable memory, and the routines by which control passes between it and the dispatcher.

One register tallies both packets and cycles. Its low field counts up to a bit that says the limit is reached.
To spare most additions, it lags by a debt that is fixed for each place in the code.
"""

from __future__ import annotations

import struct

import numpy as np

from hvxdsl.sim.engine import state
from hvxdsl.sim.engine.direct import x86
from hvxdsl.sim.engine.direct.registers import MEMORY, PINNED, STATE, STATE_BIAS, TALLY, in_state
from hvxdsl.sim.engine.direct.x86 import RAX, RBX, RCX, RDI, RDX, Address
from hvxdsl.sim.memory import reserve

CYCLES_SHIFT = 22
LIMIT_BIT = 1 << CYCLES_SHIFT - 1
# No debt may hold more packets than this, and no visit starts further from the limit.
_MOST_PACKETS = LIMIT_BIT // 2

# Exits and tables lie apart from the code that runs, which then fills the host's caches alone.
_HALF = 128 << 20
# An exit: the node, the stop, the branch taken and the debt. An entry: the address of the code, and its debt.
_EXIT, _ENTRY = struct.Struct("=IHHq"), struct.Struct("=Qq")
_SAVED = (RBX, x86.RBP, x86.R12, x86.R13, x86.R14, x86.R15)
_SPILL = b"".join(x86.store(in_state(slot), register) for slot, register in PINNED.items())
_FILL = b"".join(x86.load(register, in_state(slot)) for slot, register in PINNED.items())
_TO_RECORD = x86.point_at(RDX) + x86.immediate(x86.JUMP_BYTES) + x86.JUMP


def _entering() -> bytes:
    """Called as a region is, with an entry's record for its links."""
    packets = in_state(state.PACKETS)
    return b"".join(
        [
            *map(x86.push, _SAVED),
            x86.load_address(STATE, Address(RDI, STATE_BIAS), 8),
            _FILL,
            x86.load(RAX, in_state(state.PACKET_LIMIT), 8),
            x86.operate("sub", RAX, packets, 8),
            x86.load_constant(RCX, _MOST_PACKETS),
            x86.operate("cmp", RAX, RCX, 8),
            x86.move_if(x86.ABOVE, RAX, RCX, 8),
            x86.load_constant(TALLY, LIMIT_BIT),
            x86.operate("sub", TALLY, RAX, 8),
            x86.operate_on("sub", packets, TALLY, 8),
            x86.operate("sub", TALLY, Address(RDX, 8), 8),
            x86.jump_through(Address(RDX)),
        ]
    )


def _leaving() -> bytes:
    """Takes an exit's record in rdx, the target or faulting address in eax, and a handler's stop in ebx."""
    return b"".join(
        [
            _SPILL,
            x86.store(in_state(state.TARGET), RAX),
            x86.store(in_state(state.FAULT_ADDRESS), RAX),
            x86.load(RAX, Address(RDX)),
            x86.store(in_state(state.NODE), RAX),
            x86.load(RAX, Address(RDX, 6), 2),
            x86.store(in_state(state.TAKEN), RAX),
            x86.operate("add", TALLY, Address(RDX, 8), 8),
            x86.load(RAX, TALLY),
            x86.operate_constant("and", RAX, (1 << CYCLES_SHIFT) - 1),
            x86.operate_on("add", in_state(state.PACKETS), RAX, 8),
            x86.operate_constant("lshr", TALLY, CYCLES_SHIFT, 8),
            x86.operate_on("add", in_state(state.CYCLES), TALLY, 8),
            x86.load(RAX, Address(RDX, 4), 2),
            x86.operate("or", RAX, RBX),
            *map(x86.pop, reversed(_SAVED)),
            x86.RETURN,
        ]
    )


def _calling_handlers() -> bytes:
    """Runs the step records at rdx. The flags then say whether ebx, their stop, is zero."""
    return b"".join(
        [
            _SPILL,
            x86.store_constant(in_state(state.TAKEN), 0),
            x86.load_address(RDI, Address(STATE, -STATE_BIAS), 8),
            # Twice, to keep the stack aligned to 16 bytes.
            x86.push(MEMORY) * 2,
            x86.call_through(Address(RDX)),
            x86.pop(MEMORY) * 2,
            _FILL,
            x86.load(RBX, RAX),
            x86.test(RBX, RBX),
            x86.RETURN,
        ]
    )


class Arena:
    """Positions count from its start. Raises HvxError if the host allows no such memory."""

    def __init__(self) -> None:
        self._bytes = reserve(2 * _HALF, executable=True)
        self.address: int = np.frombuffer(self._bytes, np.uint8).ctypes.data
        self.here, self._aside, self._last_divertible = 0, _HALF, -x86.JUMP_BYTES
        self.enter = self.address + self._put_aside(_entering())
        self._leave = self._put_aside(x86.load_constant(RBX, 0))
        self._leave_stopped = self._put_aside(_leaving())
        self.call_handlers = self._put_aside(_calling_handlers())

    @property
    def room(self) -> int:
        return min(_HALF - self.here, 2 * _HALF - self._aside)

    def append(self, code: bytes) -> None:
        start, self.here = self.here, self.here + len(code)
        self._bytes[start : self.here] = code

    def _put_aside(self, content: bytes, alignment: int = 1) -> int:
        start = self._aside + -self._aside % alignment
        self._aside = start + len(content)
        self._bytes[start : self._aside] = content
        return start

    def refer(self, opcode: bytes, target: int = 0) -> int:
        """Append an instruction that ends with a distance, such as a jump, and return where it ends."""
        self.append(opcode + x86.immediate(target - self.here - len(opcode) - 4))
        return self.here

    def aim(self, end: int, target: int) -> None:
        self._bytes[end - 4 : end] = x86.immediate(target - end)

    def divertible(self) -> int:
        """Here, after any padding that keeps a jump written here apart from one at the last such place."""
        self.append(x86.NO_OPERATION * (self._last_divertible + x86.JUMP_BYTES - self.here))
        self._last_divertible = self.here
        return self.here

    def divert(self, position: int, target: int) -> None:
        """Replace the code at a divertible position by a jump."""
        self._bytes[position : position + 1] = x86.JUMP
        self.aim(position + x86.JUMP_BYTES, target)

    def table(self, rows: int, default: int) -> int:
        """A table of the addresses of code."""
        return self._put_aside(x86.immediate(self.address + default, 8) * rows, 8)

    def set_row(self, table: int, row: int) -> None:
        self._bytes[table + 8 * row : table + 8 * row + 8] = x86.immediate(self.address + self.here, 8)

    def entry(self, debt: int) -> int:
        """The links with which `enter` goes to here."""
        return self.address + self._put_aside(_ENTRY.pack(self.address + self.here, debt), 8)

    def exit(self, report: bytes, node: int, stop: int | None, taken: int, debt: int) -> int:
        """Code that returns to the dispatcher once `report` has set eax. No stop means the handlers' own."""
        end = self._aside + len(report) + len(_TO_RECORD) + 4
        distance = x86.immediate((self._leave_stopped if stop is None else self._leave) - end)
        return self._put_aside(report + _TO_RECORD + distance + _EXIT.pack(node, stop or 0, taken, debt))
