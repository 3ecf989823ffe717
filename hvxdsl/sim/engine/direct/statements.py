"""Host code for the effects of one step: its checks, and then its writes."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from hvxdsl.sim import memory
from hvxdsl.sim.engine import state
from hvxdsl.sim.engine.direct import bounds, terms, x86
from hvxdsl.sim.engine.direct.effects import Access, IndirectError, Put, Requirement
from hvxdsl.sim.engine.direct.registers import TEMPORARIES, at_offset, home
from hvxdsl.sim.engine.direct.selection import Selector
from hvxdsl.sim.engine.direct.terms import Term
from hvxdsl.sim.engine.state import Stop

_DISTANCE = bytes(4)


class Checks(NamedTuple):
    whole_pages: bool
    marks_writes: bool


class Fault(NamedTuple):
    """A jump in a step's code, which is yet to be aimed at an exit."""

    end: int
    stop: int
    # Puts the address to report in eax.
    report: bytes


class StepCode(NamedTuple):
    code: bytes
    faults: tuple[Fault, ...]


class _Write(NamedTuple):
    slot: int
    size: int
    value: Term
    destination: Term | Access
    offset: int = 0


class _StepSelector(Selector):
    def __init__(self, checks: Checks, temporaries: tuple[int, ...]) -> None:
        super().__init__(temporaries)
        self.faults: list[Fault] = []
        self._checks = checks

    def _skip_if(self, truth: Term) -> int:
        """Starts code that `_resume` ends. It must hold nothing for later."""
        if truth.kind == "constant" and not truth.number:
            return 0
        condition = self.condition(truth)
        self.code += x86.jump_if(condition) + _DISTANCE
        return len(self.code)

    def _resume(self, skip: int) -> None:
        if skip:
            self.code[skip - 4 : skip] = x86.immediate(len(self.code) - skip)

    def _fault(self, jump: bytes, stop: int, report: bytes) -> None:
        self.code += jump + _DISTANCE
        self.faults.append(Fault(len(self.code), stop, report))

    def check(self, access: Access) -> None:
        address, is_written = self.pin_address(access.address, False), access.value is not None
        skip = self._skip_if(terms.negation(access.when))
        spares = [self.temporary() for _ in range(1 if self._checks.whole_pages else 2)]
        check = bounds.check_page if self._checks.whole_pages else bounds.check_exactly
        stop = Stop.ACCESS | state.IS_ALIGNED | state.IS_WRITE * is_written | access.size << state.SIZE_SHIFT
        self._fault(check(address, access.size, is_written, *spares), stop, x86.load(x86.RAX, address))
        self.release(*spares)
        self._resume(skip)

    def require(self, requirement: Requirement) -> None:
        truth, skip = requirement.condition, 0
        if truth.kind == "or":
            skip, truth = self._skip_if(truth.operands[0]), truth.operands[1]
        jump = x86.jump_if(self.condition(truth) ^ 1)
        self._fault(jump, requirement.stop, evaluation(requirement.address))
        self._resume(skip)

    def write_all(self, writes: list[_Write]) -> None:
        """As if at once: a write waits for those that read what it replaces."""
        while writes:
            chosen = writes[0] if len(writes) == 1 else self._first_ready(writes)
            if chosen is None:
                values = [
                    write.value for write in writes if write.value.reads and not self.is_held(write.value)
                ]
                if not values:
                    raise IndirectError
                self.hold(values[0])
                continue
            writes.remove(chosen)
            if isinstance(chosen.destination, Access):
                self._store(chosen, chosen.destination)
            elif chosen.slot == terms.ANY_SLOT:
                value, offset = self.register(chosen.value), self.register(chosen.destination)
                self.code += x86.store(at_offset(offset), value, chosen.size)
                self.release(value, offset)
            else:
                self.write(home(chosen.slot), chosen.size, chosen.value)

    def _first_ready(self, writes: list[_Write]) -> _Write | None:
        for index, write in enumerate(writes):
            is_next = all(earlier.slot != write.slot for earlier in writes[:index])
            if is_next and not any(
                write.slot in self._reads(other) for other in writes if other is not write
            ):
                return write
        return None

    def _reads(self, write: _Write) -> frozenset[int]:
        return frozenset().union(*(term.reads for term in _inputs(write) if not self.is_held(term)))

    def _store(self, write: _Write, access: Access) -> None:
        skip = self._skip_if(terms.negation(access.when))
        place = self.guest_memory(access.address, write.offset)
        self.write(place, write.size, write.value)
        if self._checks.marks_writes:
            mark = self.temporary()
            self.code += x86.load(mark, place.indexed_by) + x86.set_bit(mark, memory.WRITTEN.bit_length() - 1)
            self.code += x86.store_constant(place._replace(indexed_by=mark), -1, write.size)
            self.release(mark)
        self._resume(skip)


def _inputs(write: _Write) -> tuple[Term, ...]:
    access = write.destination
    return (write.value, access.when, access.address) if isinstance(access, Access) else (write.value,)


def _put(place: Term, size: int, value: Term) -> _Write:
    return _Write(place.number if place.kind == "constant" else terms.ANY_SLOT, size, value, place)


def _stores(access: Access, value: Term) -> list[_Write]:
    if access.size < 8:
        return [_Write(terms.MEMORY, access.size, value, access)]
    words = terms.low(value), terms.high(value)
    return [_Write(terms.MEMORY, 4, word, access, 4 * index) for index, word in enumerate(words)]


def translate(
    accesses: Iterable[Access],
    requirements: Iterable[Requirement],
    puts: Iterable[Put],
    checks: Checks,
    is_checked: bool,
    temporaries: tuple[int, ...] = TEMPORARIES,
) -> StepCode:
    """If `is_checked`, the step's span has passed its check."""
    selector = _StepSelector(checks, temporaries)
    writes = [_put(*put) for put in puts]
    for access in accesses:
        if is_checked:
            selector.pin_address(access.address, True)
        else:
            selector.check(access)
        if access.value is not None:
            writes += _stores(access, access.value)
    for requirement in requirements:
        selector.require(requirement)
    selector.hold_shared(write.value for write in writes)
    selector.write_all(writes)
    return StepCode(bytes(selector.code), tuple(selector.faults))


@lru_cache(maxsize=1 << 12)
def evaluation(term: Term) -> bytes:
    """Code that leaves a term, which reads no memory, in eax."""
    selector = Selector()
    register = selector.temporary()
    assert register == x86.RAX
    selector.evaluate(term, register)
    return bytes(selector.code)


@lru_cache(maxsize=1 << 12)
def test(truth: Term) -> tuple[bytes, int]:
    """Code that sets the flags, and the condition code that then stands for `truth`."""
    selector = Selector()
    condition = selector.condition(truth)
    return bytes(selector.code), condition
