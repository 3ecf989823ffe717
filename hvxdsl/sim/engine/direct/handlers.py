"""Handlers for scalar instructions, made without LLVM, which takes ten times as long over each."""

from __future__ import annotations

import mmap
import threading
from functools import cache

import numpy as np

from hvxdsl.errors import HvxError
from hvxdsl.sim.engine import state
from hvxdsl.sim.engine.direct import terms, x86
from hvxdsl.sim.engine.direct.effects import Effects, IndirectError
from hvxdsl.sim.engine.direct.recipes import Recipe
from hvxdsl.sim.engine.direct.registers import HANDLER_TEMPORARIES, RECORD, STATE, STATE_BIAS, in_state
from hvxdsl.sim.engine.direct.statements import Checks, translate
from hvxdsl.sim.engine.direct.x86 import RAX, RBX, RDI, RDX, Address
from hvxdsl.sim.engine.native import has_x86_64_v3
from hvxdsl.sim.memory import reserve

_MOST_BYTES = 16 << 20
_START = b"".join(
    [
        x86.push(STATE),
        x86.push(RBX),
        x86.load_address(STATE, Address(RDI, STATE_BIAS), 8),
        x86.load(RECORD, RDX, 8),
    ]
)
_RESTORE = x86.pop(RBX) + x86.pop(STATE)
_lock = threading.Lock()


@cache
def _memory() -> mmap.mmap | None:
    try:
        return reserve(_MOST_BYTES, executable=True) if has_x86_64_v3() else None
    except HvxError:
        # Some hosts forbid memory that is both writable and executable.
        return None


def is_available() -> bool:
    """Whether this host can run the direct tier's code."""
    with _lock:
        return _memory() is not None


def _record_branches(effects: Effects) -> None:
    """The first branch that a packet takes is left in the state."""
    taken, target = terms.constant(state.TAKEN), terms.constant(state.TARGET)
    for branch in effects.branches:
        prior = effects.get(4, taken)
        wins = terms.binary("and", 1, terms.compare("eq", 32, prior, terms.constant(0)), branch.when)
        effects.put(4, target, terms.select(wins, branch.target, effects.get(4, target)))
        effects.put(4, taken, terms.select(wins, branch.number, prior))


def install(recipe: Recipe, record_bytes: int) -> int:
    """The address of a handler that follows the recipe. Raises IndirectError if there can be none."""
    effects = recipe.follow(map(terms.argument, range(len(recipe.bindings))))
    _record_branches(effects)
    body, faults = translate(
        effects.accesses,
        effects.requirements,
        effects.puts.values(),
        Checks(whole_pages=False, marks_writes=True),
        False,
        HANDLER_TEMPORARIES,
    )
    code = bytearray(body)
    code += (
        x86.load_address(RDX, Address(RECORD, record_bytes), 8) + _RESTORE + x86.jump_through(Address(RDX))
    )
    for end, stop, report in faults:
        code[end - 4 : end] = x86.immediate(len(code) - end)
        code += report + x86.store(in_state(state.FAULT_ADDRESS), RAX)
        code += x86.load_constant(RAX, stop) + _RESTORE + x86.RETURN
    with _lock:
        memory = _memory()
        if memory is None or memory.tell() + len(_START) + len(code) > _MOST_BYTES:
            raise IndirectError
        address: int = np.frombuffer(memory, np.uint8).ctypes.data + memory.tell()
        memory.write(_START + code)
        return address
