"""Gives the assembler its statements, having done conditions, macros, repeats and includes."""

from __future__ import annotations

import itertools
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from hvxdsl.asm.diagnostics import LimitError
from hvxdsl.asm.objects.section import MAX_SECTION_BYTES
from hvxdsl.asm.text.macros import Macro, bind_arguments, parse_header, split_arguments, substitute, unquoted
from hvxdsl.asm.text.scope import Scope
from hvxdsl.asm.text.source import NAME, OTHER, Expansion, File, Source, Statement, decode_text
from hvxdsl.asm.text.syntax import parse_expression
from hvxdsl.errors import HvxError
from hvxdsl.files import read_file

MAX_DEPTH = 100
MAX_REPEATS = 1_000_000
MAX_MACRO_CALLS = 250_000
MAX_EXPANDED_CHARACTERS = 1 << 26

FIRST_WORD = re.compile(NAME, re.ASCII)
_BLOCK_ENDS = {
    ".macro": (".endm", ".endmacro"),
    **dict.fromkeys((".rept", ".rep", ".irp", ".irpc"), (".endr",)),
}
_SIGN_TESTS = {
    ".if": operator.ne,
    ".ifne": operator.ne,
    ".elseif": operator.ne,
    ".ifeq": operator.eq,
    ".ifge": operator.ge,
    ".ifgt": operator.gt,
    ".ifle": operator.le,
    ".iflt": operator.lt,
}
# Each test of text, and the answer that makes it hold.
_TEXT_TESTS = {
    **{".ifdef": True, ".ifndef": False, ".ifnotdef": False, ".ifb": True, ".ifnb": False},
    **{".ifc": True, ".ifnc": False, ".ifeqs": True, ".ifnes": False},
}
_CONDITIONALS = {*_SIGN_TESTS, *_TEXT_TESTS, ".else", ".endif"}
READER_DIRECTIVES = {
    *_CONDITIONALS,
    *_BLOCK_ENDS,
    ".endm",
    ".endmacro",
    ".endr",
    ".exitm",
    ".purgem",
    ".include",
    ".end",
}


@dataclass
class _Frame:
    source: Source
    statements: Iterator[Statement]
    conditions: int  # How many were open when it began.
    repeats: int = 1  # How often it runs, with the repeats around it.
    rounds: Iterator[Source] | None = None  # What follows it in the same repeat.
    is_macro: bool = False


@dataclass
class _Condition:
    where: tuple[Source, int]
    active: bool
    settled: bool  # No later branch may run.
    had_else: bool = False


class Reader:
    def __init__(self, file: File, scope: Scope, directories: Sequence[Path]) -> None:
        self._scope = scope
        self._directories = directories
        self._frames = [_Frame(file, file.statements(), 0)]
        self._conditions: list[_Condition] = []
        self._macros: dict[str, Macro] = {}
        self._calls = self._characters = 0

    def __iter__(self) -> Iterator[tuple[int, str, tuple[Source, int]]]:
        frames, conditions, macros = self._frames, self._conditions, self._macros
        while frames:
            frame = frames[-1]
            source = frame.source
            for statement in frame.statements:
                kind = statement.lastindex
                if kind is None:
                    continue
                text, offset = statement[kind], statement.start(kind)
                active = not conditions or conditions[-1].active
                word = FIRST_WORD.match(text) if kind == OTHER and (macros or text[0] == ".") else None
                if word and (word[0] in macros or word[0].lower() in READER_DIRECTIVES):
                    if active or word[0].lower() in _CONDITIONALS:
                        self._guarded(
                            (source, offset), self._act, word[0], text[word.end() :], (source, offset)
                        )
                        break
                elif active:
                    yield kind, text, (source, offset)
            else:
                self._guarded(self._scope.where, self._advance, frame)

    def _guarded(self, where: object, action: Callable[..., None], *arguments: object) -> None:
        self._scope.where = where  # type: ignore[assignment]
        try:
            action(*arguments)
        except HvxError as error:
            self._scope.unit.diagnostics.error(self._scope.where, error)

    def _advance(self, frame: _Frame) -> None:
        for condition in self._conditions[frame.conditions :]:
            self._scope.unit.diagnostics.error(condition.where, HvxError("this .if has no .endif"))
        del self._conditions[frame.conditions :]
        source = next(frame.rounds, None) if frame.rounds else None
        if source is None:
            self._frames.pop()
        else:
            frame.source, frame.statements = source, source.statements()

    def _push(self, rounds: Iterable[Source], count: int = 1, is_macro: bool = False) -> None:
        if len(self._frames) > MAX_DEPTH:
            raise LimitError(f"macros, repeats and includes may nest at most {MAX_DEPTH} deep")
        repeats = count * self._frames[-1].repeats
        if repeats > MAX_REPEATS:
            raise LimitError(f"this would repeat {repeats:,} times, but the most is {MAX_REPEATS:,}")
        self._frames.append(
            _Frame(self._frames[-1].source, iter(()), len(self._conditions), repeats, iter(rounds), is_macro)
        )

    def _spend(self, characters: int) -> None:
        self._characters += characters
        if self._characters > MAX_EXPANDED_CHARACTERS:
            raise LimitError(
                f"macros, repeats and includes may make at most {MAX_EXPANDED_CHARACTERS:,} characters"
            )

    def _act(self, word: str, rest: str, where: tuple[Source, int]) -> None:
        name = word.lower()
        if name in _CONDITIONALS:
            self._conditional(name, rest.strip(), where)
        elif word in self._macros:
            self._call(self._macros[word], rest, where)
        elif name in _BLOCK_ENDS:
            start = where[1] + len(word) + len(rest)
            body = self._body(name, start)
            if name == ".macro":
                self._define(rest, body, (where[0], start))
            else:
                self._repeat(name, rest, body, (where[0], start))
        elif name == ".include":
            path = self.find(unquoted(rest.strip()))
            file = File(str(path), decode_text(self.read(path)))
            self._spend(len(file.text))
            self._count_call()
            self._push([file])
        elif name == ".purgem":
            if self._macros.pop(rest.strip(), None) is None:
                raise HvxError(f"there is no macro {rest.strip()}")
        elif name == ".exitm":
            depth = max((index for index, frame in enumerate(self._frames) if frame.is_macro), default=None)
            if depth is None:
                raise HvxError(".exitm is outside any macro")
            del self._conditions[self._frames[depth].conditions :], self._frames[depth:]
        elif name == ".end":
            self._frames.clear()
        else:
            raise HvxError(f"{name} has nothing to end")

    def find(self, name: str) -> Path:
        """A file of `.include` or `.incbin`. Only a regular one, as a device might never end."""
        for directory in self._directories:
            try:
                if (directory / name).is_file():
                    return directory / name
            except (OSError, ValueError):
                break
        searched = ", ".join(dict.fromkeys(map(str, self._directories)))
        raise HvxError(f"cannot find the file {name[:200]!r} in {searched}", hint="Add its folder with -I.")

    @staticmethod
    def read(path: Path) -> bytes:
        if path.stat().st_size > MAX_SECTION_BYTES:
            raise LimitError(f"an included file may hold at most {MAX_SECTION_BYTES:,} bytes")
        return read_file(path)

    def _body(self, opener: str, start: int) -> str:
        """Consume the statements up to the end of a block, and give their text."""
        frame = self._frames[-1]
        ends = _BLOCK_ENDS[opener]
        depth = 1
        for statement in frame.statements:
            if word := FIRST_WORD.match(statement[OTHER] or ""):
                depth += (_BLOCK_ENDS.get(word[0].lower()) == ends) - (word[0].lower() in ends)
                if not depth:
                    return frame.source.text[start : statement.start(OTHER)]
        raise HvxError(f"this {opener} has no {ends[0]}")

    def _define(self, header: str, body: str, origin: tuple[Source, int]) -> None:
        name, parameters = parse_header(header)
        if name in self._macros:
            raise HvxError(f"the macro {name} is already defined", hint="Remove it first with .purgem.")
        self._macros[name] = Macro(name, parameters, body, origin)

    def _count_call(self) -> None:
        self._calls += 1
        if self._calls > MAX_MACRO_CALLS:
            raise LimitError(f"a run may make at most {MAX_MACRO_CALLS:,} macro calls and includes")

    def _call(self, macro: Macro, arguments: str, where: tuple[Source, int]) -> None:
        values = {**bind_arguments(macro, arguments), "@": str(self._calls), "+": str(macro.calls)}
        macro.calls += 1
        self._count_call()
        self._push(
            [Expansion(substitute(macro.body, values, self._spend), macro.origin, where)], is_macro=True
        )

    def _repeat(self, name: str, header: str, body: str, origin: tuple[Source, int]) -> None:
        rounds: Iterable[dict[str, str]]
        if name in (".rept", ".rep"):
            count = self._scope.constant(parse_expression(header.strip()))
            if count < 0:
                raise HvxError(f"the repeat count is {count}, but must be 0..{MAX_REPEATS:,}")
            rounds = itertools.repeat({}, min(count, MAX_REPEATS))
        else:
            parameter, *items = [unquoted(argument) for argument, _ in split_arguments(header)] or [""]
            if not FIRST_WORD.fullmatch(parameter):
                raise HvxError(f"{name} needs a parameter's name, and then its values")
            items = list("".join(items)) if name == ".irpc" else items
            rounds, count = [{parameter: item} for item in items], len(items)
        calls = str(self._calls)
        texts = (
            substitute(body, {**values, "+": str(index), "@": calls}, self._spend) if "\\" in body else body
            for index, values in enumerate(rounds)
        )
        self._push((Expansion(text, origin, None) for text in texts), count)
        self._spend(count * len(body))

    def _holds(self, name: str, text: str) -> bool:
        if name in _SIGN_TESTS:
            return bool(_SIGN_TESTS[name](self._scope.constant(parse_expression(text)), 0))
        if name.endswith("def"):
            answer = self._scope.is_defined(unquoted(text))
        elif name.endswith("b"):
            answer = not text
        else:
            sides = [side for side, _ in split_arguments(text)] if name.endswith("s") else text.split(",", 1)
            if len(sides) != 2:
                raise HvxError(f"{name} needs two strings with a comma between")
            answer = sides[0].strip() == sides[1].strip()
        return answer == _TEXT_TESTS[name]

    def _conditional(self, name: str, text: str, where: tuple[Source, int]) -> None:
        conditions = self._conditions
        if name not in (".elseif", ".else", ".endif"):
            conditions.append(
                _Condition(where, False, settled=bool(conditions) and not conditions[-1].active)
            )
        elif len(conditions) == self._frames[-1].conditions:
            raise HvxError(f"{name} has no .if")
        elif name == ".endif":
            conditions.pop()
            return
        condition = conditions[-1]
        if condition.had_else:
            raise HvxError(f"{name} follows .else")
        # If the test fails with an error, no branch runs.
        was_settled, condition.settled, condition.active = condition.settled, True, False
        condition.had_else = name == ".else"
        if not was_settled:
            condition.active = condition.settled = name == ".else" or self._holds(name, text)
