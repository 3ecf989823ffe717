"""Symbols, and the expressions over them that wait for layout or for the linker."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from hvxdsl.asm.diagnostics import LimitError
from hvxdsl.errors import HvxError
from hvxdsl.isa import Label, Symbolic, Value

if TYPE_CHECKING:
    from hvxdsl.asm.objects.section import Fragment, Section

MAX_EXPRESSION_DEPTH = 200


class Symbol(Label):
    """A label, a variable or a common block, or else undefined."""

    __slots__ = (
        "binding",
        "common",
        "fragment",
        "kind",
        "offset",
        "referenced",
        "section",
        "size",
        "temporary",
        "value",
        "visibility",
    )

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.section: Section | None = None
        self.fragment: Fragment | None = None
        self.offset = 0
        self.value: Value | None = None
        self.common: tuple[int, int] | None = None  # Its alignment, and its special section index.
        self.binding: str | None = None
        self.kind = "NOTYPE"
        self.visibility = "DEFAULT"
        self.size: Value | None = None
        self.temporary = name.startswith(".L")
        self.referenced = False  # Whether an expression holds it.

    def successor(self) -> Symbol:
        """A variable to take this one's name and its place in the symbol table."""
        heir = Symbol(self.name)
        heir.binding, heir.kind, heir.visibility = self.binding, self.kind, self.visibility
        self.temporary, self.binding = True, None
        return heir

    @property
    def is_defined(self) -> bool:
        return self.section is not None or self.value is not None

    @property
    def address(self) -> int:
        """A label's offset in its section, as the layout now stands."""
        assert self.fragment is not None
        return self.fragment.address + self.offset


@dataclass(frozen=True, slots=True)
class Variant(Symbolic):
    """Such as `symbol@GOT`."""

    symbol: Symbol
    name: str

    def __str__(self) -> str:
        return f"{self.symbol}@{self.name}"


@dataclass(frozen=True, slots=True)
class Operation(Symbolic):
    operator: str
    left: Value
    right: Value
    depth: int

    def __str__(self) -> str:
        return f"({self.left}{self.operator}{self.right})"


@dataclass(frozen=True, slots=True)
class Unextended(Symbolic):
    """A value that must do without an extender, as a branch target written with one `#` must."""

    value: Symbolic
    extends = False

    def __str__(self) -> str:
        return str(self.value)


class Term(NamedTuple):
    """`plus@variant - minus + constant`: the most that a relocation can express."""

    constant: int
    plus: Symbol | None = None
    minus: Symbol | None = None
    variant: str | None = None

    @property
    def is_constant(self) -> bool:
        return self.plus is None and self.minus is None


def wrap64(value: int) -> int:
    return (value + (1 << 63) & (1 << 64) - 1) - (1 << 63)


def _quotient(left: int, right: int) -> int:
    if right == 0:
        raise HvxError("division by zero")
    return abs(left) // abs(right) * (-1 if (left < 0) != (right < 0) else 1)


def _shift_count(count: int) -> int:
    if not 0 <= count < 64:
        raise HvxError(f"the shift count is {count}, but must be 0..63")
    return count


def _truth(compare: Callable[[int, int], bool]) -> Callable[[int, int], int]:
    """As in GNU as, a comparison that holds is -1."""
    return lambda left, right: -compare(left, right)


_OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _quotient,
    "%": lambda left, right: left - _quotient(left, right) * right,
    "<<": lambda left, right: left << _shift_count(right),
    ">>": lambda left, right: left >> _shift_count(right),
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "!": lambda left, right: left | ~right,
    "&&": lambda left, right: int(bool(left and right)),
    "||": lambda left, right: int(bool(left or right)),
    "==": _truth(operator.eq),
    "!=": _truth(operator.ne),
    "<>": _truth(operator.ne),
    "<": _truth(operator.lt),
    "<=": _truth(operator.le),
    ">": _truth(operator.gt),
    ">=": _truth(operator.ge),
}


def too_deep() -> LimitError:
    return LimitError(f"an expression may nest at most {MAX_EXPRESSION_DEPTH} deep")


def combine(name: str, left: Value, right: Value) -> Value:
    """`left name right`, in 64 bits, folded if both are numbers."""
    if isinstance(left, int) and isinstance(right, int):
        return wrap64(_OPERATORS[name](left, right))
    depth = 1 + max(side.depth if isinstance(side, Operation) else 0 for side in (left, right))
    if depth > MAX_EXPRESSION_DEPTH:
        raise too_deep()
    return Operation(name, left, right, depth)


def references(value: Value) -> Iterator[tuple[Symbol, str | None]]:
    """Each symbol that an expression names, with its variant, from left to right."""
    if isinstance(value, Symbol):
        yield value, None
    elif isinstance(value, Variant):
        yield value.symbol, value.name
    elif isinstance(value, Unextended):
        yield from references(value.value)
    elif isinstance(value, Operation):
        yield from references(value.left)
        yield from references(value.right)


Distance = Callable[[Symbol, Symbol], int | None]


def laid_out(plus: Symbol, minus: Symbol) -> int | None:
    """The distance between two labels, once their section has a layout."""
    return plus.address - minus.address if plus.section is minus.section else None


class Evaluator:
    """Reduces expressions to terms. `distance` gives the difference of two labels where it is known."""

    def __init__(self, distance: Distance = laid_out) -> None:
        self._distance = distance
        self._variables: dict[Symbol, Term | None] = {}
        self._depth = 0

    def term(self, value: Value) -> Term:
        """A variable that stands for a place in a section remains, as a relocation may have to name it."""
        if isinstance(value, int):
            return Term(value)
        if isinstance(value, Symbol):
            if value.value is None:
                return Term(0, value)
            term = self.definition(value)
            return Term(0, value) if term.plus and term.plus.section and not term.minus else term
        if isinstance(value, Variant):
            term = self.term(value.symbol)
            is_alias = term.plus is not None and not term.constant and not term.minus
            return Term(0, term.plus if is_alias else value.symbol, None, value.name)
        if isinstance(value, Unextended):
            return self.term(value.value)
        if not isinstance(value, Operation):
            raise HvxError(
                f"the label {value} belongs to no function", hint="Get labels from Function.label."
            )
        left, right = self._nested(value.left), self._nested(value.right)
        if left.is_constant and right.is_constant:
            return Term(wrap64(_OPERATORS[value.operator](left.constant, right.constant)))
        if value.operator == "+":
            return self._sum(value, left, right)
        if value.operator == "-" and right.variant is None:
            return self._sum(value, left, Term(-right.constant, right.minus, right.plus))
        raise _not_relocatable(value)

    def _nested(self, value: Value) -> Term:
        self._depth += 1
        try:
            if self._depth > MAX_EXPRESSION_DEPTH:
                raise too_deep()
            return self.term(value)
        finally:
            self._depth -= 1

    def definition(self, symbol: Symbol) -> Term:
        """What a symbol stands for, in labels and undefined symbols only."""
        if symbol.value is None:
            return Term(0, symbol)
        if symbol not in self._variables:
            self._variables[symbol] = None
            try:
                term = self._nested(symbol.value)
            finally:
                del self._variables[symbol]
            if term.plus is not None and term.plus.value is not None:
                base = self.definition(term.plus)
                term = term._replace(plus=base.plus, constant=term.constant + base.constant)
            self._variables[symbol] = term
        known = self._variables[symbol]
        if known is None:
            raise HvxError(f"{symbol} is defined in terms of itself")
        return known

    def _cancel(self, plus: Symbol, minus: Symbol) -> int | None:
        if plus is minus:
            return 0
        first, second = self.definition(plus), self.definition(minus)
        if not (first.plus and first.plus.section and second.plus and second.plus.section):
            return None
        distance = self._distance(first.plus, second.plus)
        return None if distance is None else distance + first.constant - second.constant

    def _sum(self, whole: Value, left: Term, right: Term) -> Term:
        constant, variant = left.constant + right.constant, left.variant or right.variant
        added = [symbol for symbol in (left.plus, right.plus) if symbol]
        subtracted = []
        for minus in filter(None, (left.minus, right.minus)):
            for plus in () if variant else added:
                if (distance := self._cancel(plus, minus)) is not None:
                    constant += distance
                    added.remove(plus)
                    break
            else:
                subtracted.append(minus)
        if len(added) > 1 or len(subtracted) > 1:
            raise _not_relocatable(whole)
        return Term(wrap64(constant), next(iter(added), None), next(iter(subtracted), None), variant)

    def constant(self, value: Value) -> int:
        term = self.term(value)
        if not term.is_constant:
            raise HvxError(f"{value} must be a constant here, but it depends on {term.plus or term.minus}")
        return term.constant


def _not_relocatable(value: Value) -> HvxError:
    hint = "An address can only be added to a constant, or subtracted from another in its section."
    return HvxError(f"no relocation can express {value}", hint=hint)
