"""One statement of one instruction, as its operations see it, and the tables that hold those operations."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

from hvxdsl.sim.semantics.context import LOADED, REGISTER_TYPES, Context, Control, File, Part, Register
from hvxdsl.sim.semantics.syntax import Statement, Term
from hvxdsl.sim.semantics.values import (
    BOOL,
    S8,
    S16,
    S32,
    S64,
    U8,
    U16,
    U32,
    U64,
    Type,
    Value,
    concat,
    make_type,
    select,
)

if TYPE_CHECKING:
    from hvxdsl.isa import Form

INTEGER_LANES = {"b": S8, "ub": U8, "h": S16, "uh": U16, "w": S32, "uw": U32}
FLOAT_LANES = {"sf": U32, "qf32": U32, "hf": U16, "qf16": U16, "bf": U16}
LANES = INTEGER_LANES | FLOAT_LANES

# The bits of a control register that a transfer may change, where that is not all of them.
_WRITABLE = {Control.USR: 0x3ECF_FF3F, Control.GP: 0xFFFF_FFC0}
_READ_ONLY = {Control.PC, 14, 15, 18, 19, 30, 31}


class Pair(NamedTuple):
    """Two HVX vectors."""

    lo: Value
    hi: Value


Function = TypeVar("Function", bound=Callable[..., Any])


class Operations:
    """Functions of a `Site` and the arguments in the order of the text, by mnemonic and shape.

    A shape such as `W=VR` has a letter for each target and argument: R (a register or an immediate), D (a
    scalar pair), P, V, W (a vector pair) or Q. A store is named with a trailing `=`, as in `memw=`.
    """

    def __init__(self) -> None:
        self._functions: dict[tuple[str, str], Callable[..., Any]] = {}

    def __call__(self, names: str, shapes: str = "*") -> Callable[[Function], Function]:
        def register(function: Function) -> Function:
            for key in ((name, shape) for name in names.split() for shape in shapes.split()):
                if self._functions.setdefault(key, function) is not function:
                    raise ValueError(f"{key} has two meanings")
            return function

        return register

    def find(self, name: str, shape: str) -> Callable[..., Any] | None:
        return self._functions.get((name, shape)) or self._functions.get((name, "*"))


scalar, vector, floating = Operations(), Operations(), Operations()


class Place(NamedTuple):
    file: File
    registers: tuple[Register, ...]
    is_new: bool = False


def place_of(form: Form, term: Term) -> Place | None:
    """The registers that a term names, if any."""
    is_new = "new" in term.suffixes
    for operand in form.operands:
        if operand.name == term.name:
            if operand.file is None:
                return None
            parts = tuple(Part(operand.name, part) for part in range(operand.width))
            return Place(cast(File, operand.file), parts, is_new)
    if term.name[1:].isdigit() and term.name[0] in "rp":
        return Place("R" if term.name[0] == "r" else "P", (int(term.name[1:]),), is_new)
    return None


class Site:
    def __init__(self, context: Context, form: Form, statement: Statement) -> None:
        self.context = context
        self.ir = context.ir
        self.form = form
        self.statement = statement
        self.call = statement.source  # the operation being applied
        self.when: Value | None = None
        self.byte_mask: Value | None = None  # a guard that is a Q register
        self._combine = statement.combine

    @property
    def name(self) -> str:
        return self.call.name

    def has(self, modifier: str) -> bool:
        return modifier in self.statement.modifiers

    def argument(self, index: int) -> Term:
        return (self.call.arguments or ())[index]

    def constant(self, index: int) -> int:
        """An argument that is an immediate, for which the code is specialised."""
        return self.context.constant(self.argument(index).name)

    def is_immediate(self, index: int) -> bool:
        return place_of(self.form, self.argument(index)) is None

    @property
    def target_lane(self) -> Type:
        """The lane type of an HVX result."""
        return self._lane(self.statement.targets[0]) or U32

    @property
    def target_width(self) -> int:
        """In registers."""
        return len(self._place(self.statement.targets[0]).registers)

    def take_accumulator(self) -> Any:
        """The target's old value, for an operation that accumulates in its own way. None for plain `=`."""
        self._combine = ""
        return self.old_target() if self.statement.combine else None

    def old_target(self) -> Any:
        return self.read(self.statement.targets[0])

    def control(self, number: int) -> Value:
        if number == Control.PC:
            return self.context.packet_address()
        if number == Control.PREDICATES:
            return concat(*(self.context.read("P", index) for index in range(4))).view(U32)
        return self.context.read("C", number)

    def set_control(self, number: int, value: Value) -> None:
        if number == Control.PREDICATES:
            for index in range(4):
                self.context.write("P", index, value.view(U8)[index])
        elif number in _WRITABLE:
            writable = _WRITABLE[Control(number)]
            self.context.write("C", number, value & writable | self.control(number) & ~writable)
        elif number not in _READ_ONLY:
            self.context.write("C", number, value)

    def modifier_number(self, name: str) -> int:
        """0 for M0, 1 for M1."""
        return self.context.constant(name) & 1

    def saturate(self, value: Value, lane: Type) -> Value:
        """Scalar instructions record it in USR's overflow bit; HVX does not."""
        clamped = value.clamp(lane.minimum, lane.maximum)
        if not self.form.is_hvx:
            self.context.set_status(clamped.ne(value).any().to(U32))
        return clamped.to(lane)

    def read(self, term: Term) -> Value | Pair:
        """Scalars are signed unless a suffix gives their lanes."""
        place = place_of(self.form, term)
        if place is None:
            if term.name == "pc":
                return self.context.packet_address().signed
            if term.name.lstrip("-").isdigit():
                return self.ir.constant(S32, int(term.name))
            return self.context.immediate(term.name).signed
        file: str = place.file
        if file == "M":
            return self.control(Control.M0 + self.modifier_number(term.name))
        if file == "C":
            first = self.context.constant(term.name)
            parts = [self.control(first + part) for part in range(len(place.registers))]
        else:
            parts = [self.context.read(place.file, register, place.is_new) for register in place.registers]
        lane = self._lane(term)
        if file in "VQ":
            parts = [part.view(lane or U32) for part in parts]
            return Pair(*parts) if len(parts) == 2 else parts[0]
        if file == "P":
            return parts[0]
        whole = parts[0] if len(parts) == 1 else parts[0].to(U64) | parts[1].to(U64) << 32
        if half := self._half(term):
            return (whole >> 16 if half == "h" else whole).to(S16)
        return whole.view(lane) if lane else whole.signed

    def write(self, term: Term, value: Value | Pair) -> None:
        """Write exactly the bits of the term's registers."""
        place = self._place(term)
        if isinstance(value, Pair):
            parts = list(value)
        elif len(place.registers) == 2:
            whole = value.view(U64)
            parts = [whole.to(U32), (whole >> 32).to(U32)]
        else:
            parts = [value]
        for index, (register, part) in enumerate(zip(place.registers, parts, strict=True)):
            part = part.view(REGISTER_TYPES[place.file].lane)
            if place.file == "C":
                self.set_control(self.context.constant(term.name) + index, part)
                continue
            if "tmp" in term.suffixes or "cur" in term.suffixes:
                self.context.forward(register, part, self.when)
            if "tmp" not in term.suffixes:
                self.context.write(place.file, register, part, self.when)
            elif self.form.loads:
                self.context.write("V", LOADED, part, self.when)

    def assign(self, term: Term, value: Value | Pair) -> None:
        """Accumulate a result, fit its lanes to the target's by saturation or truncation, and write it."""
        old = self.read(term) if self._combine or self._half(term) else None
        if isinstance(value, Pair):
            halves = old if isinstance(old, Pair) else (None, None)
            self.write(term, Pair(*(self._fit(term, *both) for both in zip(value, halves, strict=True))))
        elif half := self._half(term):
            whole = self.context.read("R", Part(term.name))
            self.write(
                term, whole & 0xFFFF | value << 16 if half == "h" else whole & ~0xFFFF | value & 0xFFFF
            )
        else:
            self.write(term, self._fit(term, value, cast("Value | None", old)))

    def _fit(self, term: Term, value: Value, old: Value | None) -> Value:
        place = self._place(term)
        bits = 8 * REGISTER_TYPES[place.file].size * (len(place.registers) if place.file in "RC" else 1)
        lane = make_type((self._lane(term) or S64).kind, bits // value.type.lanes, 1)
        if value.type.lane is BOOL and place.file != "R":
            value = value.mask(lane)
        if value.type.bits < lane.bits:
            value = value.to(lane)
        if old is not None:
            value = COMBINE[self._combine](old.view(lane).to(value.type.lane), value)
        if value.type.bits > lane.bits:
            value = self.saturate(value, lane) if self.has("sat") else value.to(lane)
        if old is not None and self.byte_mask is not None:
            return blend(self.byte_mask, value, old)
        return value

    def _place(self, term: Term) -> Place:
        place = place_of(self.form, term)
        if place is None:
            raise ValueError(f"{term.name} is no register of {self.form.name}")
        return place

    def _lane(self, term: Term) -> Type | None:
        return LANES.get(term.suffixes[0]) if term.suffixes and self.form.is_hvx else None

    def _half(self, term: Term) -> str:
        return term.suffixes[0] if term.suffixes[:1] in (("h",), ("l",)) and not self.form.is_hvx else ""


COMBINE: dict[str, Callable[[Value, Value], Value]] = {
    "+": operator.add,
    "-": operator.sub,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
}


def blend(mask: Value, chosen: Value, otherwise: Value) -> Value:
    """Bit by bit."""
    mask = mask.view(chosen.type.lane)
    return chosen & mask | otherwise.view(chosen.type.lane) & ~mask


def flag(condition: Value) -> Value:
    """A predicate register's value."""
    return select(condition, condition.ir.constant(U8, 0xFF), 0)
