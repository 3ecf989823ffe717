"""Chooses host instructions for terms."""

from __future__ import annotations

from collections.abc import Iterable

from hvxdsl.sim.engine import state
from hvxdsl.sim.engine.direct import terms, x86
from hvxdsl.sim.engine.direct.effects import IndirectError
from hvxdsl.sim.engine.direct.registers import (
    MEMORY,
    PINNED,
    TEMPORARIES,
    at_offset,
    home,
    in_record,
    in_state,
)
from hvxdsl.sim.engine.direct.terms import Term
from hvxdsl.sim.engine.direct.x86 import Address, Place

_SLOT_IN = {register: slot for slot, register in PINNED.items()}
_LEAVES = ("constant", "slot", "load", "argument")
_MASK_SIZES = {0xFF: 1, 0xFFFF: 2}
# A value is held in a register only if that leaves this many to evaluate the rest.
_WORKING_REGISTERS = 3


def _small(term: Term, size: int) -> int | None:
    """A constant as the signed immediate of an operation, if it can be one."""
    if term.kind != "constant":
        return None
    number = terms.as_signed(term.number, 8 * size) if term.bits <= 8 * size else term.number
    return number if x86.fits(number, 32) else None


class Selector:
    """Appends to `code`. A method that returns a place may take a temporary, which `release` gives back."""

    def __init__(self, temporaries: tuple[int, ...] = TEMPORARIES) -> None:
        self.code = bytearray()
        self._temporaries = temporaries
        self._free = list(temporaries[::-1])
        self._scratch = iter(range(state.SCRATCH, state.SCRATCH_END, 8))
        # Terms that have been evaluated for good, and the host's view of guest addresses.
        self._held: dict[Term, Place] = {}
        self._addresses: dict[Term, Address] = {}
        self._kept: set[int] = set()

    def temporary(self) -> int:
        if not self._free:
            raise IndirectError
        return self._free.pop()

    def release(self, *places: Place) -> None:
        for place in places:
            if isinstance(place, int) and place in self._temporaries and place not in self._kept:
                self._free.append(place)

    def _parked(self, place: Place, least_free: int) -> Place:
        """Moves a temporary's value to memory if registers are short."""
        if len(self._free) >= least_free or place not in self._temporaries or place in self._kept:
            return place
        assert isinstance(place, int)
        return self._spill(place)

    def _spill(self, register: int) -> Address:
        offset = next(self._scratch, None)
        if offset is None:
            raise IndirectError
        self.code += x86.store(in_state(offset), register, 8)
        self.release(register)
        return in_state(offset)

    def _in_memory(self, term: Term) -> Address:
        """Evaluate a term with the temporaries that are busy, and then give them back their values."""
        busy = [register for register in self._temporaries if register not in (*self._free, *self._kept)]
        saved = list(map(self._spill, busy))
        register = self.temporary()
        self.evaluate(term, register)
        result = self._spill(register)
        for register, place in zip(busy, saved, strict=True):
            self._free.remove(register)
            self.code += x86.load(register, place, 8)
        return result

    def hold(self, term: Term) -> None:
        """Evaluate a term now, so that later writes cannot change it."""
        if term not in self._held:
            register = self.temporary()
            self.evaluate(term, register)
            self._held[term] = place = self._parked(register, _WORKING_REGISTERS)
            if isinstance(place, int):
                self._kept.add(place)

    def is_held(self, term: Term) -> bool:
        return term in self._held

    def hold_shared(self, roots: Iterable[Term]) -> None:
        """Hold what would otherwise be evaluated twice, except comparisons, which are wanted as flags."""
        uses: dict[Term, int] = {}

        def visit(term: Term) -> None:
            if term.kind in _LEAVES or term in self._held:
                return
            if term not in uses or term.kind == "compare":
                for operand in term.operands:
                    visit(operand)
            uses[term] = uses.get(term, 0) + 1

        for root in roots:
            visit(root)
        for term, count in uses.items():
            if count > 1 and term.kind != "compare":
                self.hold(term)

    def pin_address(self, address: Term, cannot_wrap: bool) -> int:
        """Keep a guest address for its loads and stores. Returns its register, or else its base's."""
        if address not in self._addresses:
            base, offset = terms.base_and_offset(address) if cannot_wrap else (address, 0)
            register = self.register(base)
            self._kept.add(register)
            if register in self._temporaries:
                self._held[base] = register
            self._addresses[address] = Address(MEMORY, offset, register)
        return self._addresses[address].indexed_by

    def guest_memory(self, address: Term, offset: int = 0) -> Address:
        base, known_offset, index, _ = self._addresses[address]
        return Address(base, known_offset + offset, index)

    def _located(self, term: Term, size: int) -> Place | None:
        """Where the term's low `size` bytes can be read already."""
        if term in self._held:
            return self._held[term]
        if term.kind == "slot":
            return home(term.number) if size <= term.size or term.number in PINNED else None
        if term.kind == "load" and size <= term.size:
            return self.guest_memory(term.operands[0], term.number)
        return in_record(term.number) if term.kind == "argument" and size <= term.size else None

    def operand(self, term: Term, size: int = 4) -> Place:
        place = self._located(term, size)
        if place is not None:
            return place
        has_room = len(self._free) >= (1 if term.kind in _LEAVES else 2)
        return self.register(term) if has_room else self._in_memory(term)

    def register(self, term: Term) -> int:
        place = self._located(term, 8)
        if isinstance(place, int):
            return place
        register = self.temporary()
        self.evaluate(term, register)
        return register

    def _source(self, term: Term, size: int, target: int) -> Place:
        """The one operand of an operation that writes `target`."""
        place = self._located(term, size)
        if place is None:
            self.evaluate(term, target)
        return target if place is None else place

    def _is_in(self, term: Term, register: int) -> bool:
        return self._located(term, 8) == register

    def _needs(self, term: Term, register: int) -> bool:
        return _SLOT_IN.get(register) in term.reads and term not in self._held

    def evaluate(self, term: Term, target: int) -> None:
        """`target` may be a guest register that the term reads."""
        kind, size = term.kind, term.size
        if kind == "constant":
            self.code += x86.load_constant(target, term.number)
        elif kind in _LEAVES or term in self._held:
            size = 8 if term.bits > 32 else 4 if term in self._held else size
            place = self._source(term, size, target)
            if place != target:
                self.code += x86.load(target, place, size)
        elif kind == "compare":
            condition = self.condition(term)
            self.code += x86.set_if(condition, target) + x86.load(target, target, 1)
        elif kind == "select":
            self._select(term, target)
        elif kind == "pair":
            low, high = term.operands
            self._binary("or", 8, Term("shl", 8, 64, 0, high, terms.constant(32)), low, target)
        elif len(term.operands) == 2:
            self._binary(kind, size, term.operands[0], term.operands[1], target)
        else:
            self._unary(term, target)

    def _unary(self, term: Term, target: int) -> None:
        kind, size = term.kind, term.size
        if kind == "swap":
            self.evaluate(term.operands[0], target)
            self.code += x86.swap_bytes(target)
            return
        if kind == "any slot":
            self.evaluate(term.operands[0], target)
            self.code += x86.load(target, at_offset(target), size)
            return
        source = self._source(term.operands[0], term.number if kind == "sext" else size, target)
        if kind == "sext":
            self.code += x86.load_signed(target, source, term.number, size)
        else:
            self.code += (
                x86.load(target, source) if kind == "low" else x86.count_bits(kind, target, source, size)
            )

    def _detour(self, term: Term, target: int) -> None:
        """For a term that needs the old value of `target` after its first part is there."""
        register = self.register(term)
        self.code += x86.load(target, register, term.size)
        self.release(register)

    def _binary(self, kind: str, size: int, a: Term, b: Term, target: int) -> None:
        if (number := _small(b, size)) is not None:
            self._binary_constant(kind, size, a, number, target)
        elif kind == "add" and self._add_by_address(size, a, b, target):
            return
        elif kind in terms.SHIFTS:
            count = self.register(b)
            value = self.operand(a, size) if count == target else self._source(a, size, target)
            self.code += x86.shift(kind, target, value, count, size)
            self.release(count, *[value] * (count == target))
        else:
            if kind in terms.COMMUTATIVE and self._is_better_first(b, a, target):
                a, b = b, a
            if self._needs(b, target) and not self._is_in(a, target):
                self._detour(Term(kind, size, 8 * size, 0, a, b), target)
                return
            self.evaluate(a, target)
            place = self.operand(b, size)
            self.code += x86.operate(kind, target, place, size)
            self.release(place)

    def _is_better_first(self, term: Term, other: Term, target: int) -> bool:
        if self._is_in(other, target):
            return False
        if self._is_in(term, target):
            return True
        return not self._needs(other, target) and (self._needs(term, target) or other.kind in _LEAVES)

    def _binary_constant(self, kind: str, size: int, a: Term, number: int, target: int) -> None:
        if kind == "and" and number in _MASK_SIZES:
            source = self._source(a, _MASK_SIZES[number], target)
            self.code += x86.load(target, source, _MASK_SIZES[number])
            return
        source = self._source(a, size, target)
        if kind == "mul":
            self.code += x86.multiply_constant(target, source, number, size)
        elif kind == "rol":
            self.code += x86.rotate_right(target, source, 8 * size - number, size)
        elif kind == "add" and isinstance(source, int) and source != target:
            self.code += x86.load_address(target, Address(source, number), size)
        else:
            if source != target:
                self.code += x86.load(target, source, size)
            self.code += x86.operate_constant(kind, target, number, size)

    def _scale(self, term: Term, size: int) -> int:
        """The count of a left shift that an address can make, or else 0."""
        if term.kind != "shl" or term.size != size or term in self._held:
            return 0
        count = term.operands[1]
        return count.number if count.kind == "constant" and count.number <= 3 else 0

    def _add_by_address(self, size: int, a: Term, b: Term, target: int) -> bool:
        """One `lea` adds two registers, and may scale one of them."""
        base, index = (b, a) if self._scale(a, size) else (a, b)
        if scale := self._scale(index, size):
            index = index.operands[0]
        places = [self._located(term, 8) for term in (base, index)]
        if not scale and (target in places or not all(isinstance(place, int) for place in places)):
            return False
        if any(term.kind not in _LEAVES and term not in self._held for term in (base, index)):
            return False
        registers = self.register(base), self.register(index)
        self.code += x86.load_address(target, Address(registers[0], 0, registers[1], scale), size)
        self.release(*registers)
        return True

    def _select(self, term: Term, target: int) -> None:
        truth, chosen, otherwise = term.operands
        is_negated = self._is_in(chosen, target)
        if is_negated:
            chosen, otherwise = otherwise, chosen
        if not self._is_in(otherwise, target) and (self._needs(chosen, target) or self._needs(truth, target)):
            self._detour(term, target)
            return
        self.evaluate(otherwise, target)
        place = self._parked(self.operand(chosen, term.size), 1)
        condition = self.condition(truth) ^ is_negated
        self.code += x86.move_if(condition, target, place, term.size)
        self.release(place)

    def condition(self, truth: Term) -> int:
        """Set the flags, and return the condition code that holds if `truth` does."""
        if truth.kind != "compare" or truth in self._held:
            self._test(truth, 4)
            return x86.NOT_EQUAL
        (a, b), size = truth.operands, truth.size
        if not b.bits and truth.number in (x86.EQUAL, x86.NOT_EQUAL):
            self._test(a, size)
        elif (number := _small(b, size)) is not None:
            place = self.operand(a, size)
            self.code += x86.operate_constant("cmp", place, number, size)
            self.release(place)
        else:
            register, place = self.register(a), self.operand(b, size)
            self.code += x86.operate("cmp", register, place, size)
            self.release(register, place)
        return truth.number

    def _test(self, term: Term, size: int) -> None:
        mask = term.operands[1] if term.kind == "and" and term not in self._held else None
        if mask is not None and mask.kind == "constant" and mask.bits <= 32:
            place = self.operand(term.operands[0], 1 if mask.bits <= 8 else 4)
            self.code += x86.test_constant(place, mask.number)
        else:
            place = self.operand(term, size)
            if isinstance(place, int):
                self.code += x86.test(place, place, size)
            else:
                self.code += x86.operate_constant("cmp", place, 0, size)
        self.release(place)

    def write(self, place: Place, size: int, term: Term) -> None:
        """To a guest register, or to at most four bytes of memory."""
        if isinstance(place, int):
            self.evaluate(term, place)
            return
        term = term if term in self._held else terms.unmasked(term, 8 * size)
        operands = () if term in self._held else term.operands
        if term.kind == "constant":
            self.code += x86.store_constant(place, term.number, size)
        elif size == 1 and (truth := flag_condition(term)) is not None and operands:
            condition, register = self.condition(truth), self.temporary()
            # Clearing first spares `set_if` a wait for the register's last value.
            self.code += x86.load_constant(register, 0) + x86.set_if(condition, register)
            self.code += x86.negate(register) + x86.store(place, register, 1)
            self.release(register)
        else:
            register = self.register(term)
            self.code += x86.store(place, register, size)
            self.release(register)


def flag_condition(term: Term) -> Term | None:
    """If a predicate's value is all ones or all zeros, what decides between them."""
    if term.kind == "select" and term.operands[1].kind == term.operands[2].kind == "constant":
        truth, chosen, otherwise = term.operands
        if {chosen.number, otherwise.number} == {0, 0xFF}:
            return truth if chosen.number else terms.negation(truth)
    return None
