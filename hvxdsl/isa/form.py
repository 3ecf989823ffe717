"""Instruction forms and their operands: the facts that the table holds."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

# The HVX pipes, as the bits of `Form.pipes`.
PERMUTE, SHIFT, MULTIPLY0, MULTIPLY1 = 1, 2, 4, 8

# The vector "register" that a gather writes. Only a `.new` store can name it.
VTMP = 32


@dataclass(frozen=True, eq=False)
class Operand:
    """A register or immediate operand. Its value is the lowest register number, or the true immediate.

    An odd value of a vector pair is the reversed pair: 1 is `v0:1`.
    """

    name: str  # The manuals' letters: "Rd", "Vuu", "Ns". Immediates are "i", then "I".
    file: str | None = None  # "R", "P", "V", "Q", "M", "C", "G" or "S". None for an immediate.
    width: int = 1
    read: bool = False
    written: bool = False
    is_new: bool = False  # A `.new` register, encoded as the distance to its producer.
    choices: tuple[int, ...] = ()
    minimum: int = 0
    maximum: int = 0
    step: int = 1
    extendable: bool = False
    pc_relative: bool = False
    read_stage: int = 0
    write_stage: int = 0
    positions: tuple[int, ...] = ()  # The word's bit for each bit of the field, lowest first.

    @property
    def is_reversible(self) -> bool:
        return self.file == "V" and self.width == 2

    @cached_property
    def mask(self) -> int:
        return sum(1 << position for position in self.positions)

    @cached_property
    def _runs(self) -> tuple[tuple[int, int, int], ...]:
        """Each stretch of adjacent bits, as (its shift in the field, its mask, its shift in the word)."""
        runs: list[tuple[int, int, int]] = []
        for bit, position in enumerate(self.positions):
            if bit and position == self.positions[bit - 1] + 1:
                start, mask, shift = runs[-1]
                runs[-1] = (start, mask << 1 | 1, shift)
            else:
                runs.append((bit, 1, position))
        return tuple(runs)

    def scatter(self, code: int) -> int:
        """The word bits that hold the low bits of `code`."""
        word = 0
        for start, mask, shift in self._runs:
            word |= (code >> start & mask) << shift
        return word

    def gather(self, word: int) -> int:
        code = 0
        for start, mask, shift in self._runs:
            code |= (word >> shift & mask) << start
        return code

    @cached_property
    def register_bits(self) -> Mapping[int, int]:
        """The word bits for each legal register."""
        if self.is_new:
            return dict.fromkeys((*self.choices, VTMP) if self.file == "V" else self.choices, 0)
        numbers = range(32) if self.is_reversible else self.choices
        if len(numbers) == 1 << len(self.positions):
            return {number: self.scatter(code) for code, number in enumerate(numbers)}
        return {number: self.scatter(number // self.width) for number in numbers}

    @cached_property
    def _register_of_bits(self) -> Mapping[int, int]:
        return {bits: number for number, bits in self.register_bits.items()}

    def decode(self, word: int) -> int | None:
        """The unextended value in a word, or None if the field names no register."""
        if self.file is not None and not self.is_new:
            return self._register_of_bits.get(word & self.mask)
        value = self.gather(word) * self.step
        return (
            value - (self.step << len(self.positions)) if self.minimum < 0 and value > self.maximum else value
        )

    def wrap(self, value: int) -> int:
        """A 32-bit pattern as this operand reads it: signed or unsigned."""
        if self.minimum < 0:
            return (value + 0x8000_0000 & 0xFFFF_FFFF) - 0x8000_0000
        return value & 0xFFFF_FFFF

    def holds(self, value: int) -> bool:
        """Whether the field can hold an immediate without an extender."""
        return self.minimum <= value <= self.maximum and not value % self.step


@dataclass(frozen=True, eq=False, repr=False)
class Spelling:
    """A way to write an instruction: a form's own, or an alias."""

    name: str  # LLVM's opcode name.
    syntax: str
    operands: tuple[Operand, ...]  # In order of first mention. One that is read and written comes once.
    encoder: str | None = None  # Such as "hvx.Vw_vadd_VwVw".
    first_arch: int = 68
    feature: str | None = None  # The `Target` flag that it needs.
    witness: str | None = None  # Where its encoding is from, if LLVM 22 lacks it.

    def __repr__(self) -> str:
        return f"<{self.name}: {self.syntax}>"

    @property
    def is_hvx(self) -> bool:
        return self.name.startswith("V6_")

    @property
    def is_hmx(self) -> bool:
        return self.feature == "hmx"

    @cached_property
    def template(self) -> str:
        """The syntax as a format string, with a numbered field for each operand and its `#`."""
        fields = {
            operand.name if operand.file else f"#{operand.name}": f"{{{index}}}"
            for index, operand in enumerate(self.operands)
        }
        return re.sub(r"#[iI]|\b[A-Z][a-z]+", lambda match: fields[match[0]], self.syntax)

    @cached_property
    def extendable(self) -> int | None:
        """The index of the operand that an extender widens to 32 bits."""
        return next((index for index, operand in enumerate(self.operands) if operand.extendable), None)


@dataclass(frozen=True, eq=False, repr=False)
class Form(Spelling):
    """One encoding. A duplex half is a form of 13 bits."""

    bits: int = 0  # The word with every field and the parse bits zero.
    kind: str = ""  # LLVM's instruction type: "ALU32_3op", "LD", "CVI_VA", "SUBINSN".
    slots: int = 0
    blocked_slots: int = 0  # Slots that it keeps others out of, as `vmemu` does slot 1.
    pipes: tuple[int, ...] = ()  # The alternatives, each a mask of the pipes that it takes.
    access_bytes: int = 0
    implicit_reads: tuple[str, ...] = ()
    implicit_writes: tuple[str, ...] = ()  # "USR_OVF" is the sticky overflow bit, which many may set at once.
    traits: frozenset[str] = frozenset()
    older_resources: Mapping[int, tuple[int, tuple[int, ...]]] = field(default_factory=dict)

    def resources(self, arch: int) -> tuple[int, tuple[int, ...]]:
        """The slots and pipes on an architecture. A few differ before V73."""
        return self.older_resources.get(arch) or (self.slots, self.pipes)

    @cached_property
    def mask(self) -> int:
        """The bits that identify the form."""
        word = 0x1FFF if self.is_duplex_half else 0xFFFF_3FFF
        return word & ~sum(operand.mask for operand in self.operands)

    @cached_property
    def hvx_class(self) -> str | None:
        return self.kind.removeprefix("CVI_") if self.kind.startswith("CVI_") else None

    @cached_property
    def new_operand(self) -> int | None:
        return next((index for index, operand in enumerate(self.operands) if operand.is_new), None)

    @cached_property
    def is_duplex_half(self) -> bool:
        return self.kind == "SUBINSN"

    @cached_property
    def is_compound(self) -> bool:
        return self.kind == "CJ"

    @cached_property
    def loads(self) -> bool:
        return "load" in self.traits

    @cached_property
    def stores(self) -> bool:
        return "store" in self.traits

    @cached_property
    def is_branch(self) -> bool:
        """A jump, call or return."""
        return not self.traits.isdisjoint(("jump", "call", "return"))

    @cached_property
    def is_solo(self) -> bool:
        return "solo" in self.traits

    @cached_property
    def is_predicated(self) -> bool:
        """Under a scalar condition. The traits `if_not` and `if_new` say how."""
        return "predicated" in self.traits

    @cached_property
    def is_tmp(self) -> bool:
        """Its result feeds its own packet and leaves the register unchanged."""
        return ".tmp " in self.syntax

    @cached_property
    def is_cur(self) -> bool:
        return ".cur " in self.syntax

    @cached_property
    def always_extended(self) -> bool:
        return "always_extended" in self.traits


@dataclass(frozen=True, eq=False, repr=False)
class Alias(Spelling):
    """Another way to write a form, such as `Rd = neg(Rs)` for `Rd = sub(#0,Rs)`.

    Each source is (index, offset): the form's operand is the alias's operand of that index plus the offset,
    or the offset alone if the index is None. Without a form, the values choose it: see `hvxdsl.isa.expand`.
    """

    form: Form | None = None
    sources: tuple[tuple[int | None, int], ...] = ()
    assembles: bool = True  # False for an intrinsic that has no assembly text, such as `Vd = hi(Vss)`.
