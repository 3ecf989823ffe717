"""Expressions over the registers and memory that an instruction starts with, simplified as they are built.

A term's value is an unsigned number, so extending it with zeros is no operation. Functions take the width,
in bits, of the LLVM operation that they stand for. The terms that they build are of 32 or 64 bits.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import lru_cache

from hvxdsl.sim.engine.direct import x86

# Among the slots that a term reads, these stand for all of the guest's memory, and for a slot not yet known.
MEMORY, ANY_SLOT = -1, -2
WORD_MASK = 0xFFFF_FFFF
COMMUTATIVE = frozenset(["add", "mul", "and", "or", "xor"])
SHIFTS = frozenset(["shl", "lshr", "ashr", "rol"])

_NOTHING: frozenset[int] = frozenset()
_READS = {"load": frozenset([MEMORY]), "any slot": frozenset([ANY_SLOT])}
_FOLDS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": operator.lshift,
    "lshr": operator.rshift,
    "ashr": operator.rshift,
}
# For each of LLVM's comparisons: its meaning, its condition code, and that with the operands swapped.
_COMPARISONS: dict[str, tuple[Callable[[int, int], bool], int, int]] = {
    "eq": (operator.eq, x86.EQUAL, x86.EQUAL),
    "ne": (operator.ne, x86.NOT_EQUAL, x86.NOT_EQUAL),
    "ult": (operator.lt, x86.BELOW, x86.ABOVE),
    "ule": (operator.le, x86.NOT_ABOVE, x86.NOT_BELOW),
    "ugt": (operator.gt, x86.ABOVE, x86.BELOW),
    "uge": (operator.ge, x86.NOT_BELOW, x86.NOT_ABOVE),
    "slt": (operator.lt, x86.LESS, x86.GREATER),
    "sle": (operator.le, x86.NOT_GREATER, x86.NOT_LESS),
    "sgt": (operator.gt, x86.GREATER, x86.LESS),
    "sge": (operator.ge, x86.NOT_LESS, x86.NOT_GREATER),
}


class Term:
    """Equal terms that are built close together are one object."""

    __slots__ = ("bits", "kind", "number", "operands", "reads", "size")

    def __init__(self, kind: str, size: int, bits: int, number: int, *operands: Term) -> None:
        self.kind = kind
        # The bytes that the operation works on, and the most bits that its result can have.
        self.size = size
        self.bits = bits
        # A constant's value, a slot, an index, a load's offset, a condition code, or the bytes to extend.
        self.number = number
        self.operands = operands
        self.reads: frozenset[int] = frozenset([number]) if kind == "slot" else _READS.get(kind, _NOTHING)
        for operand in operands:
            self.reads |= operand.reads


_term = lru_cache(maxsize=1 << 15)(Term)


def as_signed(number: int, width: int) -> int:
    return number - (number >> width - 1 << width)


@lru_cache(maxsize=1 << 15)
def constant(number: int) -> Term:
    return _term("constant", 8, number.bit_length(), number)


def slot(offset: int, size: int = 4) -> Term:
    return _term("slot", size, 8 * size, offset)


def argument(index: int) -> Term:
    """A word of the record that a handler is given."""
    return _term("argument", 4, 32, index)


def any_slot(offset: Term, size: int) -> Term:
    return _term("any slot", size, 8 * size, 0, offset)


def load(address: Term, size: int) -> Term:
    # The host stalls on a load that spans two recent stores, and pairs are stored as two words.
    if size == 8:
        return _pair(_term("load", 4, 32, 0, address), _term("load", 4, 32, 4, address))
    return _term("load", size, 8 * size, 0, address)


def _pair(low_word: Term, high_word: Term) -> Term:
    if not high_word.bits:
        return low_word
    if low_word.kind == high_word.kind == "constant":
        return constant(high_word.number << 32 | low_word.number)
    return _term("pair", 8, 32 + high_word.bits, 0, low_word, high_word)


def _is_split(term: Term) -> bool:
    return term.bits <= 32 or term.kind in ("pair", "constant")


def high(term: Term) -> Term:
    return binary("lshr", 64, term, constant(32))


@lru_cache(maxsize=1 << 10)
def low(term: Term) -> Term:
    kind, operands = term.kind, term.operands
    if term.bits <= 32:
        return term
    if kind == "constant":
        return constant(term.number & WORD_MASK)
    if kind == "pair":
        return operands[0]
    if kind == "sext":
        return sign_extend(operands[0], 8 * term.number, 32)
    if kind == "select":
        return select(operands[0], low(operands[1]), low(operands[2]))
    if kind in COMMUTATIVE or kind == "sub" or (kind == "shl" and operands[1].kind == "constant"):
        return binary(kind, 32, low(operands[0]), low(operands[1]))
    return _term("low", 4, 32, 0, term)


def truncate(term: Term, width: int) -> Term:
    return term if term.bits <= width else binary("and", 32, low(term), constant((1 << width) - 1))


def sign_extend(term: Term, source_width: int, width: int) -> Term:
    if term.bits < source_width or source_width == width:
        return term
    if term.kind == "constant":
        return constant(as_signed(term.number, source_width) % (1 << width))
    if source_width == 1:
        return select(term, constant((1 << width) - 1), constant(0))
    size = 8 if width == 64 else 4
    return truncate(_term("sext", size, 8 * size, source_width // 8, unmasked(term, source_width)), width)


def unmasked(term: Term, width: int) -> Term:
    """A term with the same low bits, for a user of those alone."""
    is_masked = term.kind == "and" and term.operands[1].kind == "constant"
    return term.operands[0] if is_masked and not ~term.operands[1].number % (1 << width) else term


def base_and_offset(address: Term) -> tuple[Term, int]:
    if address.kind == "add" and address.operands[1].kind == "constant":
        return address.operands[0], as_signed(address.operands[1].number, 32)
    return address, 0


def _fold(kind: str, width: int, a: int, b: int) -> int:
    if kind == "rol":
        return (a << b | a >> width - b) % (1 << width)
    return _FOLDS[kind](as_signed(a, width) if kind == "ashr" else a, b) % (1 << width)


def _result_bits(kind: str, width: int, a: Term, b: Term) -> int:
    count = b.number if b.kind == "constant" else None
    if kind == "and":
        return min(a.bits, b.bits)
    if kind in ("or", "xor"):
        return max(a.bits, b.bits)
    if kind == "lshr":
        return a.bits - (count or 0)
    if kind == "shl" and count is not None:
        return min(a.bits + count, width)
    return width


def binary(kind: str, width: int, a: Term, b: Term) -> Term:
    if kind in SHIFTS and b.kind == "constant" and b.number >= width:
        # LLVM leaves such a shift undefined, so no meaning uses its result.
        return constant(0)
    if a.kind == "constant":
        if b.kind == "constant":
            return constant(_fold(kind, width, a.number, b.number))
        if kind in COMMUTATIVE:
            a, b = b, a
    if kind == "ashr" and a.bits < width:
        kind = "lshr"
    if width < 32:
        return truncate(binary(kind, 32, sign_extend(a, width, 32) if kind == "ashr" else a, b), width)
    if b.kind == "constant" and (simpler := _with_constant(kind, width, a, b.number)):
        return simpler
    if width == 64 and (simpler := _in_words(kind, a, b)):
        return simpler
    return _term(kind, width // 8, _result_bits(kind, width, a, b), 0, a, b)


def _with_constant(kind: str, width: int, a: Term, number: int) -> Term | None:
    if number == 0:
        return constant(0) if kind in ("and", "mul") else a
    if kind == "sub":
        return binary("add", width, a, constant((1 << width) - number))
    if kind == "lshr" and number >= a.bits:
        return constant(0)
    if kind == "xor" and number == a.bits == 1:
        return negation(a)
    if kind == "and" and ~number & (1 << a.bits) - 1 == 0:
        return a
    if kind == "and" and number == 1 and a.kind == "xor" and a.operands[1].kind == "constant":
        return binary("xor", 1, *(truncate(operand, 1) for operand in a.operands))
    if a.kind == "select" and a.operands[1].kind == a.operands[2].kind == "constant":
        choices = (constant(_fold(kind, width, choice.number, number)) for choice in a.operands[1:])
        return select(a.operands[0], *choices)
    if a.kind == kind and kind in COMMUTATIVE and a.size == width // 8 and a.operands[1].kind == "constant":
        return binary(kind, width, a.operands[0], constant(_fold(kind, width, a.operands[1].number, number)))
    return None


def _in_words(kind: str, a: Term, b: Term) -> Term | None:
    """An operation of 64 bits as ones of 32, where that saves joining a pair of registers."""
    count = b.number if b.kind == "constant" else None
    if kind == "and" and min(a.bits, b.bits) <= 32:
        return binary("and", 32, low(a), low(b))
    if kind in ("and", "or", "xor") and _is_split(a) and _is_split(b):
        return _pair(binary(kind, 32, low(a), low(b)), binary(kind, 32, high(a), high(b)))
    if count is None:
        return None
    if kind == "shl" and count >= 32:
        return _pair(constant(0), binary("shl", 32, low(a), constant(count - 32)))
    if kind == "lshr" and a.bits <= 32:
        return binary("lshr", 32, a, b)
    if kind == "lshr" and count >= 32 and a.kind == "pair":
        return binary("lshr", 32, a.operands[1], constant(count - 32))
    if kind == "ashr" and count >= 32 and a.kind == "pair":
        return sign_extend(binary("ashr", 32, a.operands[1], constant(count - 32)), 32, 64)
    return None


def count_bits(kind: str, width: int, a: Term) -> Term:
    return _term(kind, width // 8, width.bit_length(), 0, a)


def swap_bytes(a: Term) -> Term:
    return _term("swap", 4, 32, 0, a)


def compare(relation: str, width: int, a: Term, b: Term) -> Term:
    holds, condition, swapped = _COMPARISONS[relation]
    is_signed = relation.startswith("s")
    if a.kind == b.kind == "constant":
        numbers = (as_signed(term.number, width) if is_signed else term.number for term in (a, b))
        return constant(int(holds(*numbers)))
    if is_signed and width < 32:
        a, b = sign_extend(a, width, 32), sign_extend(b, width, 32)
    if a.kind == "constant":
        a, b, condition = b, a, swapped
    if a.bits == 1 and not b.bits and relation in ("eq", "ne"):
        return a if relation == "ne" else negation(a)
    is_wide = width == 64 and (is_signed or max(a.bits, b.bits) > 32)
    return _term("compare", 8 if is_wide else 4, 1, condition, a, b)


def negation(truth: Term) -> Term:
    if truth.kind == "constant":
        return constant(1 - truth.number)
    if truth.kind == "compare":
        return _term("compare", truth.size, 1, truth.number ^ 1, *truth.operands)
    return _term("compare", 4, 1, x86.EQUAL, truth, constant(0))


def select(truth: Term, chosen: Term, otherwise: Term) -> Term:
    if truth.kind == "constant":
        return chosen if truth.number else otherwise
    if chosen is otherwise:
        return chosen
    if chosen.kind == otherwise.kind == "constant" and {chosen.number, otherwise.number} == {0, 1}:
        return truth if chosen.number else negation(truth)
    bits = max(chosen.bits, otherwise.bits)
    return _term("select", 8 if bits > 32 else 4, bits, 0, truth, chosen, otherwise)
