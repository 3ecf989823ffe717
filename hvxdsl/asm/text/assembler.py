"""Text to an object."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from hvxdsl.asm.diagnostics import Diagnostics, LimitError, Where
from hvxdsl.asm.objects.objectfile import ObjectFile
from hvxdsl.asm.objects.unit import Unit
from hvxdsl.asm.packets.hazards import pipelined_loop_hazards
from hvxdsl.asm.packets.member import CHECK_HAZARDS, Member
from hvxdsl.asm.packets.packet import NO_LOOP, Packet
from hvxdsl.asm.packets.rules import PacketError
from hvxdsl.asm.text import pseudo
from hvxdsl.asm.text.directives.base import Call, handlers
from hvxdsl.asm.text.directives.data import INTEGER_SIZES, Data
from hvxdsl.asm.text.directives.frames import Frames
from hvxdsl.asm.text.directives.lines import Lines
from hvxdsl.asm.text.directives.sections import Sections
from hvxdsl.asm.text.directives.symbols import Symbols
from hvxdsl.asm.text.matcher import Matcher
from hvxdsl.asm.text.operands import NUMBERED_REGISTER, register_names
from hvxdsl.asm.text.reader import FIRST_WORD, READER_DIRECTIVES, Reader
from hvxdsl.asm.text.scope import Scope
from hvxdsl.asm.text.source import CLOSE, LABEL, NAME, OPEN, OTHER, File, Source, decode_text
from hvxdsl.asm.text.syntax import parse_assignment, parse_expression, unquote
from hvxdsl.collector import collector_paused
from hvxdsl.errors import HvxError
from hvxdsl.files import read_file
from hvxdsl.isa import Instruction, Target

_OPTIONS = ("endloop0", "endloop1", "endloop01", "mem_noshuf", "mem_no_order")
_ASSIGNMENT = re.compile(rf"({NAME})\s*=(?!=)[^#]*", re.ASCII)


def _is_register(word: str) -> bool:
    stem = word.lower().partition(".")[0]
    return stem == "z" or stem in register_names() or NUMBERED_REGISTER.fullmatch(stem) is not None


def _is_assignment(text: str) -> bool:
    """`size = 4` is one. `rr0 = r1` is not, but a slip that must not define a symbol."""
    match = _ASSIGNMENT.fullmatch(text)
    return (
        match is not None
        and not _is_register(match[1])
        and not any(map(_is_register, FIRST_WORD.findall(text)))
    )


class _Assembler:
    def __init__(self, file: File, target: Target, directories: Sequence[Path]) -> None:
        self._unit = Unit(target)
        scope = self.scope = Scope(self._unit)
        self._reader = Reader(file, scope, directories)
        self._matcher = Matcher(scope)
        sections = self._sections = Sections(scope)
        self._lines = Lines(scope, sections)
        # In the order in which they add their sections at the end.
        self._finishers = (Symbols(scope, sections), Frames(scope, sections), self._lines)
        self._directives: dict[str, Callable[[Call], None]] = {}
        for group in (sections, Data(scope, self._reader), *self._finishers):
            self._directives |= handlers(group)
        self._opened: Where = None  # The place of the open packet's brace.
        self._members: list[Member] = []
        self._places: list[Where] = []
        self._is_spoilt = False  # Whether the open packet has lost an instruction to an error.
        self._extender: int | None = None
        self._loop_sets_p3 = False

    def run(self) -> ObjectFile:
        scope, diagnostics = self.scope, self._unit.diagnostics
        for kind, text, where in self._reader:
            scope.where = where
            try:
                if kind == OTHER:
                    self._statement(text, where)
                elif kind == OPEN:
                    self._open(where)
                elif kind == CLOSE:
                    self._close(text)
                elif kind == LABEL:
                    scope.define_label(unquote(text).text if text[0] == '"' else text, quoted=text[0] == '"')
            except HvxError as error:
                self._is_spoilt = self._opened is not None
                diagnostics.error((where[0], where[1] + getattr(error, "column", 0)), error)
        if self._opened is not None:
            diagnostics.error(self._opened, HvxError("this packet has no closing }"))
        for group in self._finishers:
            scope.where = None
            try:
                group.finish()
            except HvxError as error:
                diagnostics.error(scope.where, error)
        return self._unit.finish()

    def _statement(self, text: str, where: tuple[Source, int]) -> None:
        if text[0] == "." and not _ASSIGNMENT.fullmatch(text):
            self._directive(text)
            return
        member = self._matcher.match_plain(text) if self._extender is None else None
        if member is None:
            instruction = self._instruction(text)
            if instruction is None:
                return
            member = Member.of(instruction, self._unit.target.arch)
        self._members.append(member)
        self._places.append(where)
        if self._opened is None:
            self._finish_packet(where, NO_LOOP, False)

    def _instruction(self, text: str) -> Instruction | None:
        """None for a statement that looks like an instruction, but adds none."""
        upper, self._extender = self._extender, None
        if _is_assignment(text):
            self._assign(text)
            return None
        if self._opened is not None and upper is None and (match := pseudo.EXTENDER.fullmatch(text)):
            self._extender = self.scope.constant(parse_expression(match[1].strip()))
            return None
        literal = pseudo.LITERAL_LOAD.fullmatch(text)
        instruction = (
            pseudo.load_literal(literal, self.scope, self._sections) if literal else self._matcher.match(text)
        )
        return instruction if upper is None else pseudo.apply_extender(upper, instruction)

    def _assign(self, text: str) -> None:
        name, node = parse_assignment(text)
        if name == ".":
            self._directive(".org " + text.partition("=")[2])
        else:
            self.scope.assign(name, node)

    def _directive(self, text: str) -> None:
        word = FIRST_WORD.match(text)
        assert word is not None
        name = word[0].lower()
        if name not in self._directives:
            close = difflib.get_close_matches(name[:80], [*self._directives, *READER_DIRECTIVES], n=1)
            raise HvxError(
                f"unknown directive {word[0][:80]}", hint=f"Did you mean {close[0]}?" if close else None
            )
        if self._lines.pending and name in INTEGER_SIZES:
            self._lines.add_row()
        self._directives[name](Call(name, text, self.scope))

    def _open(self, where: Where) -> None:
        was_open, self._opened = self._opened, where
        if was_open is not None:
            raise HvxError("a packet is already open", hint="Is a } missing above?")

    def _close(self, text: str) -> None:
        where, self._opened = self._opened, None
        if where is None:
            raise HvxError("this } closes no packet")
        if text == "}" and self._extender is None:
            self._finish_packet(where, NO_LOOP, False)
            return
        options = [option.strip().lower() for option in text.split(":")[1:]]
        unknown = [option for option in options if option not in _OPTIONS]
        dangling, self._extender = self._extender is not None, None
        self._is_spoilt |= bool(unknown) or dangling
        loops = (
            "endloop0" in options or "endloop01" in options,
            "endloop1" in options or "endloop01" in options,
        )
        self._finish_packet(where, loops, "mem_noshuf" in options)
        if unknown:
            raise HvxError(f":{unknown[0][:80]} is no packet option: they are :{', :'.join(_OPTIONS)}")
        if dangling:
            raise HvxError("immext has no instruction after it")

    def _finish_packet(self, where: Where, loops: tuple[bool, bool], keeps_memory_order: bool) -> None:
        members, places, unit = self._members, self._places, self._unit
        self._members, self._places = [], []
        if self._is_spoilt or not (members or loops != NO_LOOP):
            self._is_spoilt = False
            return
        try:
            packet = Packet(members, unit.target.arch, loops, keeps_memory_order)
            if self._lines.pending:
                self._lines.add_row()
            unit.add_packet(packet, self.scope.section, where)
        except PacketError as error:
            unit.diagnostics.error(_place(error.culprit, members, places) or where, error)
            return
        hazards = packet.hazards
        if loops[0] and self._loop_sets_p3:
            hazards = [*hazards, *pipelined_loop_hazards([member.source for member in members])]
        for member in members if packet.steps & CHECK_HAZARDS else ():
            if "SA0" in member.source.form.implicit_writes:
                self._loop_sets_p3 = "P3" in member.source.form.implicit_writes
        for culprit, message in hazards:
            unit.diagnostics.warn(_place(culprit, members, places) or where, message)


def _place(culprit: Instruction | None, members: list[Member], places: list[Where]) -> Where:
    return next(
        (place for member, place in zip(members, places, strict=True) if member.source is culprit), None
    )


def assemble(
    text: str | bytes,
    target: Target | None = None,
    *,
    name: str = "<text>",
    include: Sequence[str | os.PathLike[str]] = (),
    define: Mapping[str, int] | None = None,
) -> ObjectFile:
    """Assemble text, which errors call `name`. Raises AssemblyError with every error that it has.

    `include` lists folders for `.include` and `.incbin`, and `define` gives constants.
    """
    file = File(name, decode_text(text) if isinstance(text, bytes) else text)
    if "\0" in file.text:
        Diagnostics().error(
            (file, file.text.index("\0")), LimitError("this is no text file: it holds a zero byte")
        )
    assembler = _Assembler(file, target or Target(), [Path(), *map(Path, include)])
    for symbol, value in (define or {}).items():
        assembler.scope.assign(symbol, value)
    with collector_paused():
        return assembler.run()


def assemble_file(
    path: str | os.PathLike[str],
    target: Target | None = None,
    *,
    include: Sequence[str | os.PathLike[str]] = (),
    define: Mapping[str, int] | None = None,
) -> ObjectFile:
    """As `assemble`. The file's own folder is searched last."""
    return assemble(
        read_file(path), target, name=str(path), include=[*include, Path(path).parent], define=define
    )
