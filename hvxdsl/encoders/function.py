"""Builds code from packets of exact instructions."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from hvxdsl.asm.diagnostics import AssemblyError
from hvxdsl.asm.disassembly.restate import statement
from hvxdsl.asm.objects.expression import Symbol, combine
from hvxdsl.asm.objects.objectfile import ObjectFile
from hvxdsl.asm.objects.unit import Unit
from hvxdsl.asm.packets.decode import endloop_suffix
from hvxdsl.asm.packets.packet import NO_LOOP, Packet
from hvxdsl.asm.packets.pairing import unpair
from hvxdsl.asm.packets.rules import PacketError
from hvxdsl.asm.text.features import unsupported
from hvxdsl.elf.object_output import SUFFIXES, save_object, suffix_of
from hvxdsl.elf.object_writer import write_object
from hvxdsl.errors import HvxError, Location, user_location
from hvxdsl.files import write_file
from hvxdsl.isa import Instruction, Label, Target, table
from hvxdsl.isa.instruction import takes_label

_LOOPS: dict[object, tuple[bool, bool]] = {
    None: NO_LOOP,
    0: (True, False),
    1: (False, True),
    (0,): (True, False),
    (1,): (False, True),
    (0, 1): (True, True),
    (1, 0): (True, True),
}
_SYMBOL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.$]*")
_LOCAL_LABEL = re.compile(r"\.L[\w.]+")
_BYTES_PER_LINE = 16


class PacketWarning(UserWarning):
    """A packet that assembles, although the manuals forbid it or leave it undefined."""


@dataclass(slots=True)
class _Packet:
    instructions: Sequence[Instruction]
    packet: Packet
    where: Location | None  # For errors.
    location: Location | None
    locations: Sequence[Location | None] | None


@dataclass(frozen=True)
class _Alignment:
    boundary: int


@dataclass(frozen=True)
class _Export:
    name: str


@dataclass(frozen=True)
class _Assembled:
    """Another function's bytes, and the lines of text that give them."""

    content: bytes
    text: str


_Item = _Packet | Symbol | _Alignment | _Export | _Assembled | bytes


def _fail(message: str, hint: str | None = None) -> HvxError:
    return HvxError(message, location=user_location(), hint=hint)


def _as_written(instruction: Instruction) -> list[Instruction]:
    """What an assembler reads from the instruction's text, so that `assembly` gives the bytes of `encode`."""
    if not isinstance(instruction, Instruction):
        raise _fail(f"a packet holds instructions, not {instruction!r}")
    form, values = instruction.form, instruction.values
    if form.is_compound:
        return unpair(instruction)
    if form.name == "A4_combineii" and statement(instruction) is None:
        return [Instruction(table().forms["A2_combineii"], values)]
    if (index := form.extendable) is not None and not form.operands[index].pc_relative:
        value = values[index]
        if isinstance(value, int) and 1 << 31 <= value < 1 << 32:
            wrapped = form.operands[index].wrap(value)
            return [Instruction(form, (*values[:index], wrapped, *values[index + 1 :]), instruction.extended)]
    return [instruction]


def _address_label(instruction: Instruction) -> Symbol | None:
    label = instruction.values[-1] if instruction.form.name == "C4_addipc" else None
    return label if isinstance(label, Symbol) else None


class Function:
    """Packets, labels and data in one `.text` section, which begins with the global symbol `name`."""

    def __init__(self, name: str, target: Target | str | None = None) -> None:
        self.name = name
        self.target = Target.parse(target) if isinstance(target, str) else target or Target()
        self._items: list[_Item] = []
        self._labels: dict[Label, bool] = {}  # Whether each is bound.
        self._exports: set[str] = set()
        self._finished: ObjectFile | None = None
        self._offsets: list[int] = []
        self.export(name)

    def _add(self, item: _Item) -> None:
        self._items.append(item)
        self._finished = None

    def label(self, name: str | None = None) -> Label:
        """A new label, to use before or after `bind` places it. The name only helps the reader."""
        readable = re.sub(r"[^A-Za-z0-9_]", "_", f"{name}_") if name else ""
        label = Symbol(f".L{readable}{len(self._labels)}")
        self._labels[label] = False
        return label

    def _own(self, label: object) -> Symbol:
        if not isinstance(label, Symbol) or label not in self._labels:
            raise _fail(f"{label!r} is no label of {self.name}", "Get labels from this function's label().")
        return label

    def bind(self, label: Label) -> None:
        """Put a label before whatever comes next."""
        if self._labels[self._own(label)]:
            raise _fail(f"the label {label} is already bound")
        self._labels[label] = True
        self._add(self._own(label))

    def export(self, name: str) -> None:
        """Begin a global function here."""
        if not isinstance(name, str) or not _SYMBOL_NAME.fullmatch(name):
            raise _fail(f"{name!r} cannot name a symbol", "Use ASCII letters, digits and underscores.")
        if name in self._exports:
            raise _fail(f"the symbol {name} is already defined")
        self._exports.add(name)
        self._add(_Export(name))

    def _check(self, instruction: Instruction) -> None:
        form = instruction.form
        if not self.target.supports(form):
            error = unsupported(form, str(instruction), self.target)
            raise PacketError(instruction, error.message, error.hint)
        for index, value in enumerate(instruction.values):
            if not isinstance(value, int):
                self._own(value)
                if not takes_label(form, form.operands[index]):
                    raise PacketError(instruction, f"`{form.syntax}` takes no label")

    def packet(
        self,
        *instructions: Instruction,
        endloop: int | tuple[int, ...] | None = None,
        mem_noshuf: bool = False,
        location: Location | None = None,
        locations: Sequence[Location | None] | None = None,
    ) -> None:
        """Add a packet, which may end hardware loop 0, 1 or both. It is checked at once.

        `location` is its source, for errors and `line_table`. `locations` has one for each instruction.
        """
        loops = _LOOPS.get(endloop) if isinstance(endloop, int | tuple | None) else None
        if loops is None or isinstance(endloop, bool):
            raise _fail(f"endloop is {endloop!r}, but must be 0, 1, (0, 1) or None")
        if not instructions and loops == NO_LOOP:
            return
        groups = list(map(_as_written, instructions))
        instructions = tuple([each for group in groups for each in group])
        if locations is not None:
            locations = [at for group, at in zip(groups, locations, strict=False) for _ in group]
        try:
            for instruction in instructions:
                self._check(instruction)
            packet = Packet.of(instructions, self.target.arch, loops, mem_noshuf)
            packet.words()
        except HvxError as error:
            culprit = getattr(error, "culprit", None)
            own = [
                at for each, at in zip(instructions, locations or (), strict=False) if each is culprit and at
            ]
            place = own[0] if own else location or user_location()
            raise HvxError(error.message, location=place, hint=error.hint) from None
        for _, text in packet.hazards:
            warnings.warn(text, PacketWarning, stacklevel=2)
        where = location or next(filter(None, locations or ()), None) or user_location()
        self._add(_Packet(instructions, packet, where, location, locations))
        if any(map(_address_label, instructions)):
            # Its text holds a number in place of the label. Only a label stops llvm-mc adding nops to that.
            self._add(Symbol(f".Lafter.{len(self._items)}"))

    def align(self, boundary: int) -> None:
        """Fill with nops up to a multiple of `boundary` bytes."""
        if not isinstance(boundary, int) or boundary < 1 or boundary & boundary - 1:
            raise _fail(f"the alignment is {boundary!r}, but must be a power of 2")
        self._add(_Alignment(boundary))

    def data(self, content: bytes) -> None:
        """Add constants. Reach them with a label and `scalar.R_add_pc_I`."""
        if not isinstance(content, bytes | bytearray | memoryview):
            raise _fail(f"data must be bytes, not {type(content).__name__}")
        self._add(bytes(content))

    def _include(self, content: bytes, text: str, labels: Mapping[str, Label]) -> None:
        """Add a part of another function, at a place as well aligned. `labels` stand for those outside it."""
        prefix = f".L{len(self._items)}."
        renamed = _LOCAL_LABEL.sub(lambda name: str(labels.get(name[0], prefix + name[0][2:])), text)
        self._add(_Assembled(content, renamed))

    def _lay_out(self) -> ObjectFile:
        unit = Unit(self.target, self_contained=True)
        text = unit.text
        exports = []
        for item in self._items:
            if isinstance(item, _Packet):
                # Layout extends and pads packets, and more code may change its decisions.
                unit.add_packet(item.packet.copy(), text, item.where)
            elif isinstance(item, Symbol):
                item.section = None
                unit.bind(item, text, None)
            elif isinstance(item, _Export):
                exports.append(Symbol(item.name))
                unit.bind(exports[-1], text, None)
            elif isinstance(item, _Alignment):
                text.align(item.boundary, None)
            else:
                text.add_bytes(item.content if isinstance(item, _Assembled) else item)
        for symbol, end in zip(exports, [*exports[1:], unit.here(text)], strict=True):
            symbol.binding, symbol.kind, symbol.size = "GLOBAL", "FUNC", combine("-", end, symbol)
        for label, where in unit.symbols.items():
            if self._labels.get(label) is False:
                location = where if isinstance(where, Location) else None
                raise HvxError(
                    f"the label {label} is never bound", location=location, hint="Place it with bind()."
                )
        try:
            finished = unit.finish()
        except AssemblyError as error:
            raise HvxError(error.message, location=error.location, hint=error.hint) from None
        for misplaced in finished.warnings:
            raise HvxError(misplaced.message, location=misplaced.location, hint="Call align(4) after data().")
        self._offsets = [offset for offset, _ in finished.sections[0].packets]
        return finished

    def _packets(self) -> list[_Packet]:
        return [item for item in self._items if isinstance(item, _Packet)]

    def _object(self) -> ObjectFile:
        if self._finished is None:
            self._finished = self._lay_out()
        return self._finished

    def encode(self) -> bytes:
        """The code, with far branches extended. It runs at any address that keeps its alignment."""
        return self._object().text

    def offset(self, label: Label) -> int:
        """A bound label's distance from the start, as the code now stands."""
        if not self._labels[self._own(label)]:
            raise _fail(f"the label {label} is never bound", "Place it with bind().")
        self._object()
        return self._own(label).address

    def line_table(self) -> list[tuple[int, Location]]:
        """Offsets in rising order, each with the `location` that was given for the words from there on."""
        self._object()
        rows: list[tuple[int, Location]] = []
        for item, offset in zip(self._packets(), self._offsets, strict=True):
            own = {id(each): at for each, at in zip(item.instructions, item.locations or (), strict=False)}
            for member in item.packet.members:
                location = own.get(id(member.source)) or item.location
                if location is not None and (not rows or rows[-1][1] != location):
                    rows.append((offset, location))
                offset += 4 + 4 * member.extended
        return rows

    def _packet_text(self, item: _Packet, offset: int) -> str:
        statements, remarks = [], []
        for instruction in item.instructions:
            if label := _address_label(instruction):
                # llvm-mc would leave `label@PCREL` to a linker.
                instruction = Instruction(
                    instruction.form, (instruction.values[0], label.address - offset), True
                )
                remarks.append(f"  // the address of {label}")
            statements.append(statement(instruction) or str(instruction))
        suffix = endloop_suffix(*item.packet.loops) + ":mem_noshuf" * item.packet.keeps_memory_order
        return "\t{ " + "\n\t  ".join(statements) + " }" + suffix + "".join(remarks)

    def _text(self, items: Sequence[_Item]) -> Iterator[str]:
        self._object()
        offsets = iter(self._offsets)
        current = None
        for item in items:
            if isinstance(item, _Packet):
                yield self._packet_text(item, next(offsets))
            elif isinstance(item, Symbol):
                yield f"{item}:"
            elif isinstance(item, _Export):
                if current is not None:
                    yield f"\t.size {current}, .-{current}"
                if current := item.name:
                    yield from (f"\t.globl {current}", f"\t.type {current},@function", f"{current}:")
            elif isinstance(item, _Alignment):
                yield f"\t.balign {item.boundary}"
            elif isinstance(item, _Assembled):
                yield item.text
            else:
                for start in range(0, len(item), _BYTES_PER_LINE):
                    yield "\t.byte " + ",".join(
                        f"{byte:#04x}" for byte in item[start : start + _BYTES_PER_LINE]
                    )

    def _part(self, start: Label, end: Label) -> tuple[bytes, str]:
        """The bytes and the text between two labels, for `_include`."""
        lines = list(self._text(self._items))
        text = "\n".join(lines[lines.index(f"{start}:") : lines.index(f"{end}:")])
        return self.encode()[self.offset(start) : self.offset(end)], text

    def assembly(self) -> str:
        """Text from which llvm-mc, or `hvx asm`, makes the bytes of `encode`."""
        options = " ".join(self.target.llvm_options)
        lines = [f"// Generated by hvxdsl. Assemble with: llvm-mc {options} -filetype=obj", "\t.text"]
        return "\n".join([*lines, *self._text([*self._items, _Export("")])]) + "\n"

    def object_file(self) -> bytes:
        """A relocatable ELF object."""
        return write_object(self._object())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the form that the suffix names: .o, .so, .bin or .s."""
        if suffix_of(path, (*SUFFIXES, ".s")) == ".s":
            write_file(path, self.assembly().encode())
        else:
            save_object(self._object(), path)
