"""What the host's registers hold while directly translated code runs."""

from __future__ import annotations

from hvxdsl.sim.engine import state
from hvxdsl.sim.engine.direct import x86
from hvxdsl.sim.engine.direct.x86 import Address, Place

# MEMORY is where the dispatcher passes it, and where handlers expect it.
STATE, MEMORY, TALLY = x86.RBP, x86.RSI, x86.R15
TEMPORARIES = (x86.RAX, x86.RCX, x86.RDX, x86.RBX)
# Compilers use r0 to r7 most. While these are in host registers, their slots in the state are stale.
PINNED = {
    state.slot("R", number): register for number, register in enumerate((x86.RDI, *range(x86.R8, x86.R15)))
}
# The other registers that hold data, and not the frame or the return address.
IN_MEMORY = frozenset(state.slot("R", number) for number in range(len(PINNED), 29))
# STATE points this far in, which brings the other scalar registers within reach of a one-byte offset.
STATE_BIAS = 140


# Handlers pin nothing, and keep the address of their record here.
RECORD = x86.R8
HANDLER_TEMPORARIES = (*TEMPORARIES, x86.R9, x86.R10, x86.R11)


def in_record(index: int) -> Address:
    return Address(RECORD, 8 + 4 * index)


def at_offset(register: int) -> Address:
    """The slot whose offset is in a register."""
    return Address(STATE, -STATE_BIAS, register)


def in_state(offset: int) -> Address:
    return Address(STATE, offset - STATE_BIAS)


def home(slot: int) -> Place:
    return PINNED[slot] if slot in PINNED else in_state(slot)
