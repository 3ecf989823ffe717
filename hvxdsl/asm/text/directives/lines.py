"""`.file` and `.loc`, and the DWARF line table that they make."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from hvxdsl.asm.objects.encoding import fixed_width, sleb128, uleb128
from hvxdsl.asm.objects.expression import Symbol, combine
from hvxdsl.asm.objects.section import SHF_MERGE, SHF_STRINGS, Section
from hvxdsl.asm.text.directives.base import Call, directive
from hvxdsl.asm.text.directives.sections import Sections
from hvxdsl.asm.text.scope import Scope
from hvxdsl.asm.text.syntax import Name, Node, String
from hvxdsl.errors import HvxError

_CODE_UNIT, _LINE_BASE, _LINE_RANGE, _OPCODE_BASE = 4, -5, 14, 13
_OPERAND_COUNTS = bytes([0, 1, 1, 1, 1, 0, 0, 0, 1, 0, 0, 1])
_LONGEST_SPECIAL = (255 - _OPCODE_BASE) // _LINE_RANGE
_COPY, _ADVANCE_PC, _ADVANCE_LINE, _CONSTANT_ADD_PC, _END_SEQUENCE = b"\1", b"\2", b"\3", b"\x08", b"\0\1\1"
_MARKS = {"basic_block": b"\x07", "prologue_end": b"\x0a", "epilogue_begin": b"\x0b"}
# Pairs of content type and form, for the tables of DWARF 5.
_PATH, _DIRECTORY, _CHECKSUM, _SOURCE = b"\x01\x1f", b"\x02\x0f", b"\x05\x1e", b"\x81\x40\x1f"
_MAX_FILE_NUMBER = 1 << 16


class _File(NamedTuple):
    name: bytes
    directory: int = 0
    checksum: int | None = None
    source: bytes | None = None


@dataclass(frozen=True)
class _Row:
    file: int = 1
    line: int = 1
    column: int = 0
    is_stmt: int = 1
    isa: int = 0
    discriminator: int = 0
    marks: bytes = b""


def _advance(lines: int, distance: int) -> bytes:
    """The shortest way to move on by so many lines and bytes, and add a row."""
    units, head = distance // _CODE_UNIT, b""
    if not 0 <= lines - _LINE_BASE < _LINE_RANGE:
        head, lines = _ADVANCE_LINE + sleb128(lines), 0
    if not lines and not units:
        return head + _COPY
    special = lines - _LINE_BASE + _OPCODE_BASE
    for prefix, rest in ((b"", units), (_CONSTANT_ADD_PC, units - _LONGEST_SPECIAL)):
        if rest >= 0 and special + rest * _LINE_RANGE <= 255:
            return head + prefix + bytes([special + rest * _LINE_RANGE])
    return head + _ADVANCE_PC + uleb128(units) + (_COPY if head else bytes([special]))


def _end_sequence(distance: int) -> bytes:
    units = distance // _CODE_UNIT
    if units == _LONGEST_SPECIAL:
        return _CONSTANT_ADD_PC + _END_SEQUENCE
    return (_ADVANCE_PC + uleb128(units) if units else b"") + _END_SEQUENCE


def _changes(last: _Row, row: _Row) -> bytes:
    discriminator = b"\4" + uleb128(row.discriminator)
    steps = (
        (row.file != last.file, b"\4" + uleb128(row.file)),
        (row.column != last.column, b"\5" + uleb128(row.column)),
        (row.discriminator, b"\0" + uleb128(len(discriminator)) + discriminator),
        (row.isa != last.isa, b"\x0c" + uleb128(row.isa)),
        (row.is_stmt != last.is_stmt, b"\6"),
    )
    return b"".join(content for wanted, content in steps if wanted) + row.marks


class Lines:
    def __init__(self, scope: Scope, sections: Sections) -> None:
        self._scope, self._sections = scope, sections
        self._directories = [b""]  # The first is the compilation's.
        self._files: dict[int, _File] = {}
        self._rows: dict[Section, list[tuple[Symbol, _Row]]] = {}
        self._last = _Row()
        self.pending = False  # Whether a `.loc` waits for its instruction.
        self._strings: dict[bytes, int] = {}
        self._strings_size = 0

    @directive(".file")
    def file(self, call: Call) -> None:
        words = list(call.expect(1).arguments[0])
        if len(words) == 1 and isinstance(words[0], String):
            self._scope.unit.files.append((len(self._scope.unit.symbols), words[0].text))
            return
        number, paths = words.pop(0), []
        while words and isinstance(words[0], String):
            paths.append(words[0].content)
            del words[0]
        options: dict[Node, Node] = dict(zip(words[::2], words[1::2], strict=False))
        checksum, source = options.pop(Name("md5"), None), options.pop(Name("source"), None)
        if (
            not (isinstance(number, int) and 0 <= number < _MAX_FILE_NUMBER and 1 <= len(paths) <= 2)
            or not (isinstance(checksum, int | None) and isinstance(source, String | None))
            or options
            or len(words) % 2
        ):
            raise HvxError('.file takes "name", or number ["folder"] "name" [md5 number] [source "text"]')
        folder, name = [b"", *paths][-2:]
        if number == 0:
            self._directories[0], folder = folder, b""
        elif not folder and b"/" in name:
            folder, _, name = name.rpartition(b"/")
        if folder and folder not in self._directories:
            self._directories.append(folder)
        directory = self._directories.index(folder) if folder else 0
        self._files[number] = _File(name, directory, checksum, source.content if source else None)

    @directive(".loc")
    def location(self, call: Call) -> None:
        self.add_row()
        words = list(call.expect(1).arguments[0])
        numbers = []
        while words and isinstance(words[0], int):
            numbers.append(words[0])
            del words[0]
        if not 1 <= len(numbers) <= 3 or numbers[0] not in self._files or max(numbers) >= 1 << 32:
            raise HvxError(".loc needs the number of an earlier .file, then a line and perhaps a column")
        file, line, column = [*numbers, 0, 0][:3]
        row, marks = _Row(file, line, column, self._last.is_stmt), set()
        while words:
            word = words.pop(0)
            name = word.text if isinstance(word, Name) else None
            if name in _MARKS:
                marks.add(name)
            elif name in ("is_stmt", "isa", "discriminator") and words:
                row = replace(row, **{name: self._scope.constant(words.pop(0))})  # type: ignore[arg-type]
            else:
                raise HvxError(f".loc takes only {', '.join(_MARKS)}, is_stmt n, isa n and discriminator n")
        self._last = replace(row, marks=b"".join(_MARKS[name] for name in _MARKS if name in marks))
        self.pending = True

    def add_row(self) -> None:
        if self.pending:
            section = self._scope.section
            self._rows.setdefault(section, []).append((self._scope.unit.here(section), self._last))
            self.pending = False

    def _string(self, section: Section, text: bytes, pool: Symbol) -> None:
        if text not in self._strings:
            self._strings[text] = self._strings_size
            self._strings_size += len(text) + 1
        section.add_datum(combine("+", pool, self._strings[text]), 4, None)

    def _tables_version_5(self, section: Section, files: list[_File], pool: Symbol) -> None:
        section.add_bytes(b"\1" + _PATH + uleb128(len(self._directories)))
        for directory in self._directories:
            self._string(section, directory, pool)
        has_checksums = all(file.checksum is not None for file in files)
        has_sources = any(file.source is not None for file in files)
        columns = _PATH + _DIRECTORY + _CHECKSUM * has_checksums + _SOURCE * has_sources
        section.add_bytes(bytes([2 + has_checksums + has_sources]) + columns + uleb128(len(files)))
        for file in files:
            self._string(section, file.name, pool)
            section.add_bytes(uleb128(file.directory))
            if has_checksums:
                section.add_bytes(fixed_width(file.checksum or 0, 16)[::-1])
            if has_sources:
                self._string(section, file.source or b"\n", pool)

    def _tables_version_4(self, section: Section, files: list[_File]) -> None:
        directories = b"".join(directory + b"\0" for directory in self._directories[1:])
        names = b"".join(file.name + b"\0" + uleb128(file.directory) + b"\0\0" for file in files)
        section.add_bytes(directories + b"\0" + names + b"\0")

    def _length(self, section: Section) -> Symbol:
        end, start = Symbol(".Lend"), self._scope.unit.here(section)
        section.add_datum(combine("-", combine("-", end, start), 4), 4, None)
        return end

    def _sequence(self, section: Section, code: Section, rows: list[tuple[Symbol, _Row]]) -> None:
        last_label, last = None, _Row()
        for label, row in rows:
            section.add_bytes(_changes(last, row))
            if last_label is None:
                section.add_bytes(b"\0\5\2")
                section.add_datum(label, 4, None)
                section.add_bytes(_advance(row.line - last.line, 0))
            else:
                section.add_computed(
                    combine("-", label, last_label), partial(_advance, row.line - last.line), None
                )
            last_label, last = label, row
        assert last_label is not None
        section.add_computed(combine("-", self._scope.unit.here(code), last_label), _end_sequence, None)

    def finish(self) -> None:
        if not self._files:
            return
        is_version_5 = 0 in self._files
        numbers = range(not is_version_5, max(self._files) + 1)
        if missing := [number for number in numbers if number not in self._files]:
            raise HvxError(f"no .file has the number {missing[0]}, although a later number is used")
        unit, section = self._scope.unit, self._sections.get(".debug_line")
        files, pool = [self._files[number] for number in numbers], self._scope.symbol(".debug_line_str")
        end = self._length(section)
        section.add_bytes(b"\5\0\4\0" if is_version_5 else b"\4\0")
        header_end = self._length(section)
        section.add_bytes(
            bytes([_CODE_UNIT, 1, 1, _LINE_BASE & 0xFF, _LINE_RANGE, _OPCODE_BASE]) + _OPERAND_COUNTS
        )
        if is_version_5:
            self._tables_version_5(section, files, pool)
        else:
            self._tables_version_4(section, files)
        unit.bind(header_end, section, None)
        for code, rows in self._rows.items():
            self._sequence(section, code, rows)
        unit.bind(end, section, None)
        if is_version_5:
            strings = self._sections.get(".debug_line_str", flags=SHF_MERGE | SHF_STRINGS, entry_size=1)
            strings.add_bytes(b"".join(text + b"\0" for text in self._strings))
