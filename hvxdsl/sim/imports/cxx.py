"""What C++ asks of its run-time library: guards for statics, destructors at unloading, and type information.

Exceptions are not modelled. A library that could throw loads, and its run stops if it does throw.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from hvxdsl.sim.abi import WORD_MASK
from hvxdsl.sim.faults import SimulationError
from hvxdsl.sim.imports.call import Import, ImportCall, load_word, text_at, thread_of
from hvxdsl.sim.imports.qurt import Qurt
from hvxdsl.sim.imports.variables import Variables
from hvxdsl.sim.threads import Blocking

if TYPE_CHECKING:
    from hvxdsl.sim.machine import Machine

_EXCEPTION = r"St\d+(exception|bad_[a-z_]+|[a-z]+_error|out_of_range|invalid_argument)"
# Mangled names: tables that a library points to but does not read, and the members of std's exceptions.
_OPAQUE = re.compile(
    rf"_ZTVN10__cxxabiv1\d+__\w+_type_infoE|_ZTI(PK?)?[a-z]|_ZT[IV]{_EXCEPTION}|_ZSt7nothrow"
)
_EXCEPTION_MEMBER = re.compile(rf"_ZNK?{_EXCEPTION}(?:[CD]\d|4what)E\w+")
_OPAQUE_BYTES = 32
_ONE_BASE, _MANY_BASES = (f"_ZTVN10__cxxabiv1{name}_class_type_infoE" for name in ("20__si", "21__vmi"))
_VIRTUAL, _PUBLIC = 1, 2
_MOST_BASES = 10_000


def _throw(what: str) -> Import:
    def throw(call: ImportCall) -> None:
        raise SimulationError("unsupported", f"the library throws {what}, and exceptions are not modelled")

    return throw


class _Handler(NamedTuple):
    function: int
    argument: int
    library: int


class _Part(NamedTuple):
    """An object, or one of its bases."""

    type_info: int
    address: int
    is_public: bool = True


class Cxx:
    def __init__(self, qurt: Qurt, variables: Variables) -> None:
        self._qurt = qurt
        self._variables = variables
        self._handlers: list[_Handler] = []

    def _acquire_guard(self, call: ImportCall) -> Blocking:
        guard = call.u32()
        lock = self._qurt.shared_at(call, guard)
        yield from lock.take(thread_of(call), recursive=False)
        if is_done := call.machine.read(guard, 1)[0]:
            lock.give(thread_of(call))
        return int(not is_done)

    def _release_guard(self, call: ImportCall, is_done: bool) -> None:
        guard = call.u32()
        call.machine.write(guard, bytes([is_done]))
        self._qurt.shared_at(call, guard).give(thread_of(call))
        # Compiled code tests the guard by itself before it calls us.
        thread_of(call).timing.release_to_all(thread_of(call).state.clock)

    def _register(self, function: int, argument: int = 0, library: int = 0) -> int:
        self._handlers.append(_Handler(function, argument, library))
        return 0

    def take_handlers(self, is_leaving: Callable[[int], bool]) -> list[_Handler]:
        """Give up those that point into memory which is about to go, the latest first."""
        taken = [handler for handler in self._handlers if any(map(is_leaving, handler))]
        self._handlers = [handler for handler in self._handlers if not any(map(is_leaving, handler))]
        return taken[::-1]

    def run_handlers(self, machine: Machine, is_leaving: Callable[[int], bool]) -> None:
        for handler in self.take_handlers(is_leaving):
            machine.call(handler.function, handler.argument)

    def _finalise(self, call: ImportCall) -> None:
        library = call.u32()
        self.run_handlers(call.machine, lambda address: library in (0, address))

    def _bases(self, call: ImportCall, part: _Part) -> Iterator[_Part]:
        """The direct ones, from a `type_info` of the Itanium ABI."""
        kind = load_word(call, part.type_info) - 8
        if kind == self.provide(_ONE_BASE):
            yield part._replace(type_info=load_word(call, part.type_info + 8))
        elif kind == self.provide(_MANY_BASES):
            count = min(load_word(call, part.type_info + 12), _MOST_BASES)
            for base, flags in struct.iter_unpack("<Ii", call.machine.read(part.type_info + 16, 8 * count)):
                offset = flags >> 8
                if flags & _VIRTUAL:
                    offset = load_word(call, load_word(call, part.address) + offset)
                yield _Part(base, part.address + offset & WORD_MASK, part.is_public and bool(flags & _PUBLIC))

    def _find(self, call: ImportCall, whole: _Part, type_info: int) -> dict[int, bool]:
        """The address of each part that has this type, and whether it is public."""
        parts, found = [whole], dict[int, bool]()
        for part in parts:
            parts += self._bases(call, part)
            if len(parts) > _MOST_BASES:
                raise SimulationError("abort", "the object's type information is corrupt")
            # Each library has its own copy of a type's record, so the names decide.
            if len({text_at(call, load_word(call, info + 4)) for info in (type_info, part.type_info)}) == 1:
                found[part.address] = part.is_public or found.get(part.address, False)
        return found

    def _dynamic_cast(self, call: ImportCall) -> int:
        address, source, target = call.u32(), call.u32(), call.u32()
        table = load_word(call, address)
        whole = _Part(load_word(call, table - 4), address + load_word(call, table - 8) & WORD_MASK)
        candidates = self._find(call, whole, target)
        derived = [at for at in candidates if self._find(call, _Part(target, at), source).get(address)]
        if len(derived) == 1:
            return derived[0]
        can_cross = list(candidates.values()) == [True] and self._find(call, whole, source).get(address)
        return next(iter(candidates)) if can_cross else 0

    def provide(self, name: str) -> Import | int | None:
        """The imports that are known by a pattern."""
        if _OPAQUE.fullmatch(name):
            return self._variables.address(name, bytes(_OPAQUE_BYTES))
        member = _EXCEPTION_MEMBER.fullmatch(name)
        return _throw(f"std::{member[1]}") if member else None

    def imports(self) -> dict[str, Import]:
        throwing = ("allocate_exception", "free_exception", "init_primary_exception", "throw", "rethrow")
        catching = ("begin_catch", "end_catch", "get_exception_ptr", "call_unexpected")
        unwinding = ("_Unwind_Resume", "__gxx_personality_v0", "__gcc_personality_v0")
        return {
            "__cxa_guard_acquire": self._acquire_guard,
            "__cxa_guard_release": lambda call: self._release_guard(call, True),
            "__cxa_guard_abort": lambda call: self._release_guard(call, False),
            "atexit": lambda call: self._register(call.u32()),
            "__cxa_atexit": lambda call: self._register(call.u32(), call.u32(), call.u32()),
            "__cxa_finalize": self._finalise,
            "__dynamic_cast": self._dynamic_cast,
            "__cxa_bad_cast": _throw("std::bad_cast"),
            "__cxa_bad_typeid": _throw("std::bad_typeid"),
            **dict.fromkeys(
                (*(f"__cxa_{name}" for name in throwing + catching), *unwinding), _throw("an exception")
            ),
            # With nothing to unwind, there is nothing to register.
            **dict.fromkeys(("__register_frame_info_bases", "__deregister_frame_info_bases"), lambda call: 0),
        }
