"""Runs an instruction's meaning on terms.

A meaning is recorded once, as a recipe that holds an operation for each line of its LLVM IR. Following the
recipe with a step's registers and immediates gives the step's effects.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple, NoReturn

from hvxdsl.sim.engine.direct import terms
from hvxdsl.sim.engine.direct.effects import ALWAYS, Effects, IndirectError
from hvxdsl.sim.engine.direct.terms import Term
from hvxdsl.sim.engine.emitter import Action, Binding, Emitter
from hvxdsl.sim.semantics import REGISTER_TYPES, Builder, Type, Value
from hvxdsl.sim.semantics.context import BranchKind
from hvxdsl.sim.semantics.values import U32

_WIDTHS = (1, 8, 16, 32, 64)
_OPERAND = re.compile(r"\bi(\d+) (%t\d+|-?\d+)(?:, (%t\d+|-?\d+))?")
_INTRINSIC = re.compile(r"@llvm\.([\w.]+)\.i\d+\(")
_EXTREMES = {"umin": "ult", "umax": "ugt", "smin": "slt", "smax": "sgt"}


class _Operation(NamedTuple):
    function: Callable[..., Term]
    # Operands and the result are places in a list of terms, which also holds constants and arguments.
    operands: tuple[int, ...]
    result: int
    has_effect: bool


def _absolute(width: int, a: Term, _: Term) -> Term:
    zero = terms.constant(0)
    return terms.select(terms.compare("slt", width, a, zero), terms.binary("sub", width, zero, a), a)


def _extreme(relation: str, width: int, a: Term, b: Term) -> Term:
    return terms.select(terms.compare(relation, width, a, b), a, b)


def _rotate(width: int, a: Term, same: Term, count: Term) -> Term:
    if a is not same:
        raise IndirectError
    binary, mask = partial(terms.binary, width=width), terms.constant(width - 1)
    left = binary("and", a=count, b=mask)
    if left.kind == "constant":
        return binary("rol", a=a, b=left)
    right = binary("and", a=binary("sub", a=terms.constant(0), b=count), b=mask)
    return binary("or", a=binary("shl", a=a, b=left), b=binary("lshr", a=a, b=right))


def _intrinsic(name: str, width: int) -> Callable[..., Term]:
    if name in _EXTREMES:
        return partial(_extreme, _EXTREMES[name], width)
    if name == "abs":
        return partial(_absolute, width)
    if name == "fshl" and width >= 32:
        return partial(_rotate, width)
    if name in ("ctlz", "cttz", "ctpop") and width >= 32:
        return lambda a, *_: terms.count_bits(name, width, a)
    if name == "bswap" and width == 32:
        return terms.swap_bytes
    raise IndirectError


def _function(expression: str, source_width: int, width: int) -> Callable[..., Term]:
    """What a line of IR does to terms."""
    opcode, detail = expression.split(maxsplit=2)[:2]
    if opcode in terms.COMMUTATIVE or opcode in terms.SHIFTS or opcode == "sub":
        return partial(terms.binary, opcode, width)
    if opcode == "icmp":
        return partial(terms.compare, detail, source_width)
    if opcode == "select":
        return terms.select
    if opcode in ("zext", "trunc"):
        return lambda a: terms.truncate(a, width)
    if opcode == "sext":
        return lambda a: terms.sign_extend(a, source_width, width)
    if intrinsic := _INTRINSIC.search(expression):
        return _intrinsic(intrinsic[1], width)
    raise IndirectError


class Recipe(Builder):
    def __init__(self) -> None:
        super().__init__()
        self.operations: list[_Operation] = []
        self.terms: list[Term] = []
        # Each argument's place, and the operand values that the recipe was specialised for.
        self.bindings: dict[Binding, int] = {}
        self.constants: dict[str, int] = {}
        self.uses_memory = False

    def follow(self, arguments: Iterable[Term]) -> Effects:
        effects, known = Effects(), self.terms.copy()
        for place, argument in zip(self.bindings.values(), arguments, strict=True):
            known[place] = argument
        term_at = known.__getitem__
        for function, operands, result, has_effect in self.operations:
            values = map(term_at, operands)
            known[result] = function(effects, *values) if has_effect else function(*values)
        return effects

    def place(self, width: int, reference: str) -> int:
        if width not in _WIDTHS:
            raise IndirectError
        if reference.startswith("%"):
            return int(reference[2:])
        self.terms.append(terms.constant(int(reference) % (1 << width)))
        return len(self.terms) - 1

    def add(
        self, type_: Type, function: Callable[..., Term], operands: tuple[int, ...], has_effect: bool
    ) -> Value:
        if type_.lanes > 1 or type_.kind == "f" or type_.bits not in _WIDTHS:
            raise IndirectError
        self.operations.append(_Operation(function, operands, len(self.terms), has_effect))
        self.terms.append(ALWAYS)
        return Value(self, type_, f"%t{len(self.terms) - 1}")

    def emit(self, type_: Type, expression: str) -> Value:
        found = _OPERAND.findall(expression)
        if "<" in expression or not found:
            raise IndirectError
        operands = tuple(self.place(int(width), name) for width, *names in found for name in names if name)
        return self.add(type_, _function(expression, int(found[0][0]), type_.bits), operands, False)


class _Recorder(Emitter):
    def __init__(self, operand_value: Callable[[str], int]) -> None:
        super().__init__(strict=False)
        self.ir = self.recipe = Recipe()
        self._operand_value = operand_value

    def _effect(self, type_: Type, method: Callable[..., Term], detail: int, *values: Value | None) -> Value:
        return self._record(type_, lambda effects, *operands: method(effects, detail, *operands), *values)

    def _record(self, type_: Type, function: Callable[..., Term], *values: Value | None) -> Value:
        if any(value is not None and value.type.lanes > 1 for value in values):
            raise IndirectError
        place = self.recipe.place
        operands = tuple(place(1, "1") if v is None else place(v.type.bits, v.ref) for v in values)
        return self.recipe.add(type_, function, operands, True)

    def constant(self, operand: str) -> int:
        return self.recipe.constants.setdefault(operand, self._operand_value(operand))

    def argument(self, binding: Binding) -> Value:
        if binding not in self.recipe.bindings:
            self.recipe.bindings[binding] = self.recipe.place(32, "0")
        return Value(self.ir, U32, f"%t{self.recipe.bindings[binding]}")

    def get(self, binding: Binding) -> Value:
        type_ = REGISTER_TYPES[binding.file]
        return self._effect(type_, Effects.get, type_.size, self.argument(binding))

    def put(self, binding: Binding, value: Value) -> None:
        self._effect(value.type, Effects.put, value.type.size, self.argument(binding), value)

    def field(self, offset: int | Value, type_: Type) -> Value:
        if not isinstance(offset, int) or type_.size != 4:
            raise IndirectError
        return self._effect(type_, Effects.get, type_.size, self.ir.constant(U32, offset))

    def load(self, address: Value, type_: Type, when: Value | None = None, aligned: bool = True) -> Value:
        if not aligned:
            raise IndirectError
        self.recipe.uses_memory = True
        return self._effect(type_, Effects.load, type_.size, address, when)

    def store(
        self,
        address: Value,
        value: Value,
        when: Value | None = None,
        aligned: bool = True,
        mask: Value | None = None,
    ) -> None:
        if mask is not None or not aligned:
            raise IndirectError
        self.recipe.uses_memory = True
        self._effect(value.type, Effects.store, value.type.size, address, when, value)

    def stop_unless(self, condition: Value, code: int, address: Value) -> None:
        if self.traps:
            raise IndirectError
        self._effect(condition.type, Effects.require, code, condition, address)

    def branch(self, target: Value, when: Value | None = None, kind: BranchKind = "jump") -> None:
        self._record(target.type, Effects.branch, self.argument(Binding("branch")), target, when)

    def line(self, text: str) -> NoReturn:
        """Every other use of the emitter writes IR of its own through here."""
        raise IndirectError

    def with_cache(self, emit: Callable[[str], None]) -> NoReturn:
        raise IndirectError

    def has_branched(self) -> NoReturn:
        raise IndirectError


def record(action: Action, operand_value: Callable[[str], int]) -> Recipe:
    """Raises IndirectError for an action with vectors, floats or control flow of its own."""
    recorder = _Recorder(operand_value)
    recorder.run(action)
    return recorder.recipe
