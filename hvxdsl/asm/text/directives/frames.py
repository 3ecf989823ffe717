"""The `.cfi_` directives, and the .eh_frame and .debug_frame sections that they make."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from hvxdsl.asm.diagnostics import Where
from hvxdsl.asm.objects.encoding import fixed_width, sleb128, uleb128
from hvxdsl.asm.objects.expression import Symbol, combine
from hvxdsl.asm.objects.section import Section
from hvxdsl.asm.text.directives.base import Call, directive
from hvxdsl.asm.text.directives.sections import Sections
from hvxdsl.asm.text.operands import register_names
from hvxdsl.asm.text.scope import Scope
from hvxdsl.asm.text.syntax import Name
from hvxdsl.errors import HvxError

_CODE_UNIT, _DATA_UNIT = 4, -4
_FRAME_POINTER, _RETURN_ADDRESS = 30, 31
_PC_RELATIVE, _OMITTED, _FUNCTION_ENCODING = 0x10, 0xFF, 0x00
_POINTER_SIZES = {0x0: 4, 0x2: 2, 0x3: 4, 0x8: 4, 0xA: 2, 0xB: 4}
# The call frame instructions that take only registers, with their opcodes and the number of registers.
_SIMPLE = {
    ".cfi_undefined": (0x07, 1),
    ".cfi_same_value": (0x08, 1),
    ".cfi_register": (0x09, 2),
    ".cfi_remember_state": (0x0A, 0),
    ".cfi_restore_state": (0x0B, 0),
    ".cfi_def_cfa_register": (0x0D, 1),
}
_DEF_CFA, _DEF_CFA_OFFSET = b"\x0c", b"\x0e"


class _Pointer(NamedTuple):
    encoding: int
    symbol: Symbol


@dataclass
class _Frame:
    begin: Symbol
    where: Where
    is_simple: bool
    end: Symbol | None = None
    steps: list[tuple[Symbol, bytes]] = field(default_factory=list)
    personality: _Pointer | None = None
    exceptions: _Pointer | None = None
    is_signal: bool = False
    return_column: int = _RETURN_ADDRESS
    offsets: list[int] = field(default_factory=lambda: [0])  # The CFA's offset, above those remembered.

    @property
    def key(self) -> tuple[str, int, int, bool, bool, int]:
        """Frames with equal keys share a CIE."""
        name, encoding = (
            (self.personality.symbol.name, self.personality.encoding) if self.personality else ("", 0)
        )
        table = self.exceptions.encoding if self.exceptions else 0
        return name, encoding, table, self.is_signal, self.is_simple, self.return_column


def _advance(distance: int) -> bytes:
    units = distance // _CODE_UNIT
    if units < 64:
        return bytes([0x40 | units]) if units > 0 else b""
    size = 1 if units < 1 << 8 else 2 if units < 1 << 16 else 4
    return bytes([1 + size.bit_length()]) + fixed_width(units, size)


class Frames:
    def __init__(self, scope: Scope, sections: Sections) -> None:
        self._scope, self._sections = scope, sections
        self._frames: list[_Frame] = []
        self._names = [".eh_frame"]

    def _open(self, call: Call) -> _Frame:
        if not self._frames or self._frames[-1].end is not None:
            raise HvxError(f"{call.name} must be between .cfi_startproc and .cfi_endproc")
        return self._frames[-1]

    def _here(self) -> Symbol:
        return self._scope.unit.here(self._scope.section)

    def _step(self, call: Call, content: bytes) -> None:
        self._open(call).steps.append((self._here(), content))

    @staticmethod
    def _register(call: Call, index: int) -> int:
        node = call.node(index)
        file, width, number = (
            register_names().get(node.text.lower(), ("", 0, 0)) if isinstance(node, Name) else ("", 0, 0)
        )
        return number if (file, width) == ("R", 1) else call.within(index, "register number", 0, 0xFFFF)

    @directive(".cfi_sections")
    def sections(self, call: Call) -> None:
        named = [call.symbol_name(index) for index in range(len(call))]
        self._names = [name for name in (".eh_frame", ".debug_frame") if name in named]

    @directive(".cfi_startproc")
    def start(self, call: Call) -> None:
        if self._frames and self._frames[-1].end is None:
            raise HvxError("the last .cfi_startproc has no .cfi_endproc")
        self._frames.append(_Frame(self._here(), self._scope.where, call.rest == "simple"))

    @directive(".cfi_endproc")
    def end(self, call: Call) -> None:
        self._open(call).end = self._here()

    @directive(*_SIMPLE)
    def simple(self, call: Call) -> None:
        opcode, count = _SIMPLE[call.name]
        call.expect(count)
        self._step(
            call, bytes([opcode]) + b"".join(uleb128(self._register(call, index)) for index in range(count))
        )
        offsets = self._open(call).offsets
        if call.name == ".cfi_remember_state":
            offsets.append(offsets[-1])
        elif call.name == ".cfi_restore_state" and len(offsets) > 1:
            offsets.pop()

    @directive(".cfi_def_cfa", ".cfi_def_cfa_offset", ".cfi_adjust_cfa_offset")
    def define(self, call: Call) -> None:
        offsets = self._open(call).offsets
        has_register = call.name == ".cfi_def_cfa"
        offset = call.expect(1 + has_register).constant(int(has_register))
        offsets[-1] = offset + offsets[-1] * ("adjust" in call.name)
        head = _DEF_CFA + uleb128(self._register(call, 0)) if has_register else _DEF_CFA_OFFSET
        self._step(call, head + uleb128(offsets[-1]))

    @directive(".cfi_offset", ".cfi_rel_offset")
    def saved(self, call: Call) -> None:
        register = self._register(call.expect(2), 0)
        offset = call.constant(1) - self._open(call).offsets[-1] * (call.name == ".cfi_rel_offset")
        if offset % _DATA_UNIT:
            raise HvxError(f"the offset of {call.name} is {offset}, but must be a multiple of 4")
        units = offset // _DATA_UNIT
        if units < 0:
            self._step(call, b"\x11" + uleb128(register) + sleb128(units))
        else:
            self._step(
                call,
                (bytes([0x80 | register]) if register < 64 else b"\x05" + uleb128(register)) + uleb128(units),
            )

    @directive(".cfi_restore")
    def restore(self, call: Call) -> None:
        register = self._register(call.expect(1), 0)
        self._step(call, bytes([0xC0 | register]) if register < 64 else b"\x06" + uleb128(register))

    @directive(".cfi_escape")
    def escape(self, call: Call) -> None:
        self._step(call, b"".join(fixed_width(call.constant(index), 1) for index in range(len(call))))

    @directive(".cfi_personality", ".cfi_lsda")
    def pointer(self, call: Call) -> None:
        frame, encoding = self._open(call), call.within(0, "encoding", 0, 0xFF)
        if encoding == _OMITTED:
            return
        if encoding & 0xF not in _POINTER_SIZES or encoding & 0x60:
            raise HvxError(f"the pointer encoding {encoding:#x} is not supported")
        pointer = _Pointer(encoding, self._scope.symbol(call.expect(2).symbol_name(1)))
        if call.name == ".cfi_lsda":
            frame.exceptions = pointer
        else:
            frame.personality = pointer

    @directive(".cfi_signal_frame")
    def signal(self, call: Call) -> None:
        self._open(call).is_signal = True

    @directive(".cfi_return_column")
    def return_column(self, call: Call) -> None:
        self._open(call).return_column = self._register(call.expect(1), 0)

    def finish(self) -> None:
        if self._frames and self._frames[-1].end is None:
            self._scope.where = self._frames[-1].where
            raise HvxError("this .cfi_startproc has no .cfi_endproc")
        for name in self._names if self._frames else ():
            section, is_runtime = self._sections.get(name), name == ".eh_frame"
            common, last_key = None, None
            for frame in sorted(self._frames, key=lambda frame: frame.key):
                if common is None or (is_runtime and frame.key != last_key):
                    common, last_key = self._common_entry(section, frame, is_runtime), frame.key
                self._function_entry(section, frame, common, is_runtime)

    def _begin_entry(self, section: Section) -> Symbol:
        """Write an entry's length, which runs to the label that this returns."""
        end, start = Symbol(".Lend"), self._scope.unit.here(section)
        section.add_datum(combine("-", combine("-", end, start), 4), 4, None)
        return end

    def _end_entry(self, section: Section, end: Symbol) -> None:
        section.align(4, None)
        self._scope.unit.bind(end, section, None)

    def _pointer(self, section: Section, pointer: _Pointer, where: Where) -> None:
        unit = self._scope.unit
        unit.use(pointer.symbol, where)
        value = (
            combine("-", pointer.symbol, unit.here(section))
            if pointer.encoding & _PC_RELATIVE
            else pointer.symbol
        )
        section.add_datum(value, _POINTER_SIZES[pointer.encoding & 0xF], where)

    def _common_entry(self, section: Section, frame: _Frame, is_runtime: bool) -> Symbol:
        start = self._scope.unit.here(section)
        end = self._begin_entry(section)
        personality, exceptions = frame.personality, frame.exceptions
        if is_runtime:
            letters = "z" + "P" * bool(personality) + "L" * bool(exceptions) + "R" + "S" * frame.is_signal
            section.add_bytes(b"\0\0\0\0\1" + letters.encode() + b"\0")
        else:
            section.add_bytes(b"\xff\xff\xff\xff\4\0\4\0")
        section.add_bytes(uleb128(_CODE_UNIT) + sleb128(_DATA_UNIT) + uleb128(frame.return_column))
        if is_runtime:
            size = (
                1 + bool(exceptions) + (1 + _POINTER_SIZES[personality.encoding & 0xF] if personality else 0)
            )
            section.add_bytes(uleb128(size))
            if personality:
                section.add_bytes(bytes([personality.encoding]))
                self._pointer(section, personality, frame.where)
            section.add_bytes(
                bytes([exceptions.encoding] if exceptions else []) + bytes([_FUNCTION_ENCODING])
            )
        if not frame.is_simple:
            section.add_bytes(_DEF_CFA + bytes([_FRAME_POINTER, 0]))
        self._end_entry(section, end)
        return start

    def _function_entry(self, section: Section, frame: _Frame, common: Symbol, is_runtime: bool) -> None:
        assert frame.end is not None
        end = self._begin_entry(section)
        section.add_datum(
            combine("-", self._scope.unit.here(section), common) if is_runtime else common, 4, None
        )
        self._pointer(section, _Pointer(_FUNCTION_ENCODING * is_runtime, frame.begin), frame.where)
        section.add_datum(combine("-", frame.end, frame.begin), 4, frame.where)
        if is_runtime:
            section.add_bytes(
                uleb128(_POINTER_SIZES[frame.exceptions.encoding & 0xF] if frame.exceptions else 0)
            )
            if frame.exceptions:
                self._pointer(section, frame.exceptions, frame.where)
        last = frame.begin
        for label, content in frame.steps:
            section.add_computed(combine("-", label, last), _advance, frame.where)
            section.add_bytes(content)
            last = label
        self._end_entry(section, end)
