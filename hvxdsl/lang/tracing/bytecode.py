"""What a running Python frame is doing and may do next, read from its bytecode."""

from __future__ import annotations

import dis
import inspect
import sys
from bisect import bisect_right
from collections.abc import Collection, Iterator
from functools import cache, cached_property, lru_cache
from itertools import pairwise, takewhile, zip_longest
from types import CodeType, FrameType, FunctionType, MethodType

from hvxdsl.errors import call_traced

_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_GOTOS = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_ABSOLUTE")
_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")
_IDLE = ("NOP", "NOT_TAKEN", "EXTENDED_ARG")
_TIDYING = (*_IDLE, "POP_TOP", "POP_EXCEPT", "POP_ITER", "END_FOR")
_ITERATING = ("GET_ITER", "GET_YIELD_FROM_ITER")
_COLLECTING = ("LIST_APPEND", "SET_ADD", "MAP_ADD")
_STATEMENT_ENDS = ("STORE_", "POP_TOP", "FOR_ITER")
_INTROSPECTION = frozenset({"locals", "vars", "dir", "eval", "exec"})


class Code:
    """A function's instructions. A place is an index into them."""

    def __init__(self, code: CodeType) -> None:
        self.code = code
        self.instructions = [each for each in dis.get_instructions(code) if each.opname not in _IDLE]
        self.offsets = [each.offset for each in self.instructions]
        self.accesses = [_accesses(each) for each in self.instructions]

    def place(self, frame: FrameType) -> int:
        # A frame rests on an instruction's prefix in Python 3.10, and may rest on its cache later.
        offset = frame.f_lasti
        while self.code.co_code[offset] == dis.EXTENDED_ARG:
            offset += 2
        return bisect_right(self.offsets, offset) - 1

    def name(self, at: int) -> str:
        return self.instructions[at].opname

    def target(self, at: int) -> int:
        return bisect_right(self.offsets, self.instructions[at].argval - 1)

    def line(self, at: int) -> int:
        lines = (line for start, stop, line in self.code.co_lines() if start <= self.offsets[at] < stop)
        return next(lines, None) or self.code.co_firstlineno

    @cached_property
    def live_after(self) -> list[frozenset[str]]:
        """For each place, the local names that may be read before they are next assigned."""
        count = len(self.instructions)
        successors = [
            [at + 1] * (not each.opname.startswith(_GOTOS + _ENDS))
            + ([self.target(at)] if each.opcode in _JUMPS else [])
            for at, each in enumerate(self.instructions)
        ]
        before: list[frozenset[str]] = [frozenset()] * (count + 1)
        after, previous = before[:count], None
        while before != previous:
            previous = before.copy()
            for at in reversed(range(count)):
                following = successors[at] or [count]
                live = before[following[0]]
                after[at] = live = live | before[following[1]] if following[1:] else live
                for kind, name in reversed(self.accesses[at]):
                    live = live | {name} if kind == "LOAD" else live - {name}
                before[at] = live
        return after

    @cached_property
    def hides_its_reads(self) -> bool:
        """Whether it can read a name where `live_after` does not look, or notice that one is unbound."""
        handles_errors = any(
            first.opname == "SETUP_FINALLY"
            or (first.opname == "PUSH_EXC_INFO" and second.opname != "WITH_EXCEPT_START")
            for first, second in pairwise(self.instructions)
        )
        return handles_errors or not _INTROSPECTION.isdisjoint(self.code.co_names)

    def assignments(self, name: str) -> list[int]:
        return [at for at, each in enumerate(self.accesses) if ("STORE", name) in each]

    def statement(self, at: int) -> range:
        """The places since the last statement ended, which compute the operands of this one."""
        earlier = takewhile(
            lambda each: not self.name(each).startswith(_STATEMENT_ENDS), range(at - 1, 0, -1)
        )
        return range(at - len([*earlier]), at)

    def is_for_statement(self, at: int) -> bool:
        """Whether the place is the head of a loop that keeps nothing on the stack, as comprehensions do."""
        if self.name(at) != "FOR_ITER":
            return self.name(at) in ("SEND", "YIELD_FROM") or self.name(at + 1) == "YIELD_FROM"
        body = (self.name(each) for each in range(self.target(at) - 1, at, -1))
        return next((each for each in body if not each.startswith(_TIDYING + _GOTOS)), "") not in _COLLECTING

    def loops_over_call_of(self, at: int, names: Collection[str]) -> bool:
        """Whether the loop at this place is over a call by one of the names, not `enumerate` of it, say."""
        height = None  # Of the stack above the function.
        for each in self.statement(at):
            instruction = self.instructions[each]
            if height is None:
                height = 0 if isinstance(instruction.argval, str) and instruction.argval in names else None
            elif instruction.opcode in _JUMPS:
                break
            else:
                height += dis.stack_effect(instruction.opcode, instruction.arg)
                if height <= 0 and instruction.opname.startswith("CALL"):
                    return self.name(next(self._path(each + 1))) in _ITERATING
        return False

    def after_with(self, at: int) -> int | None:
        """Where control goes on after the innermost `with` statement that is open just past this place."""
        offset = self.offsets[at + 1]
        handlers = [
            each.argval
            for each in self.instructions[: at + 1]
            if each.opname == "SETUP_WITH" and offset < each.argval
        ]
        table = getattr(dis.Bytecode(self.code), "exception_entries", ())
        handlers += [each.target for each in table if each.start <= offset < each.end]
        if not handlers:
            return None
        start = bisect_right(self.offsets, handlers[-1] - 1)
        if "WITH_EXCEPT_START" not in (self.name(start), self.name(start + 1)):
            return None
        # The handler goes there when `__exit__` swallows an error.
        test = next(
            each for each in range(start, len(self.offsets)) if self.instructions[each].opcode in _JUMPS
        )
        return self.target(test)

    def do_the_same(self, first: int, second: int) -> bool:
        """Whether control from two places does the same. Python copies short endings to spare a jump."""
        for one, other in zip_longest(self._path(first), self._path(second)):
            if one == other or one is None or other is None:
                return one == other
            a, b = self.instructions[one], self.instructions[other]
            if a.opname != b.opname or (a.arg != b.arg and a.opcode not in _JUMPS):
                return False
        return True

    def _path(self, at: int) -> Iterator[int]:
        seen = set()
        while at not in seen:
            seen.add(at)
            name = self.name(at)
            if not name.startswith(_TIDYING + _GOTOS):
                yield at
            if name.startswith(_ENDS):
                return
            at = self.target(at) if name.startswith(_GOTOS) else at + 1


def _accesses(instruction: dis.Instruction) -> list[tuple[str, str]]:
    """Each ("LOAD" or "STORE", local name), in order. Python 3.13 has instructions that do two."""
    if not instruction.opname.startswith(
        ("LOAD_FAST", "STORE_FAST", "LOAD_CLOSURE", "LOAD_DEREF", "STORE_DEREF")
    ):
        return []
    words = instruction.opname.split("_")
    names = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
    kinds = (word for word in words if word in ("LOAD", "STORE") and "CLEAR" not in words)
    return list(zip(kinds, names, strict=False))


_analysed = lru_cache(maxsize=1024)(lambda identity, code: Code(code))


def locate(frame: FrameType) -> tuple[Code, int]:
    # Code objects that differ only in their file or lines may compare equal.
    code = _analysed(id(frame.f_code), frame.f_code)
    return code, code.place(frame)


def is_iterating(frame: FrameType) -> bool:
    """Whether the frame is starting a `for` or a `yield from`."""
    code, at = locate(frame)
    return code.name(at) in _ITERATING


def hides_state(frames: list[FrameType]) -> bool:
    """Whether the stack of a loop's frames may hold state, as for `enumerate` or `sum` of a generator."""
    if not all(Code.is_for_statement(*locate(frame)) for frame in frames):
        return True
    for generator, consumer in pairwise(frames):
        functions = (
            each for each in consumer.f_locals.items() if isinstance(each[1], FunctionType | MethodType)
        )
        names = [name for name, each in functions if each.__code__ is generator.f_code]
        if not Code.loops_over_call_of(*locate(consumer), [generator.f_code.co_name, *names]):
            return True
    return False


@lru_cache(maxsize=1024)
def names_in(code: CodeType) -> tuple[str, ...]:
    """The globals and attributes that a function names, with the functions nested in it."""
    nested = (name for each in code.co_consts if isinstance(each, CodeType) for name in names_in(each))
    return tuple(dict.fromkeys([*code.co_names, *nested]))


def frames_of_body(frame: FrameType) -> list[FrameType]:
    """The frame that opens a loop or branch, and each that a generator or a wrapper opens it for."""
    frames = [frame]
    while frame.f_back is not None and (
        frame.f_code.co_flags & inspect.CO_GENERATOR
        or frame.f_code.co_name in ("__enter__", "enter_context", "__next__")
    ):
        frame = frame.f_back
        frames.append(frame)
    return frames


@cache
def is_library(module: object) -> bool:
    """The functions and classes of these modules are taken to keep no state."""
    package = str(module).partition(".")[0]
    return package in sys.stdlib_module_names or package in ("numpy", "hvxdsl")


def users_frames() -> Iterator[FrameType]:
    """The frames of the user's own code in the kernel that is being recorded, innermost first."""
    pending: list[FrameType] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_code is call_traced.__code__:
            yield from pending
            pending.clear()
        elif not is_library(frame.f_globals.get("__name__")):
            pending.append(frame)
        frame = frame.f_back
