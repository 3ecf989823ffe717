"""What a running Python frame is about to do, read from its bytecode."""

from __future__ import annotations

import dis
from bisect import bisect_right
from functools import lru_cache
from types import CodeType, FrameType

_ENDS = ("RETURN_", "RAISE_VARARGS", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_ABSOLUTE")
_SCOPES = ("FAST", "DEREF", "NAME", "GLOBAL", "CLOSURE")


@lru_cache(maxsize=256)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


def _index(instructions: list[dis.Instruction], offset: int) -> int:
    at = bisect_right(instructions, offset, key=lambda each: each.offset) - 1
    while instructions[at].opname == "EXTENDED_ARG":
        at += 1
    return at


def current_operation(frame: FrameType) -> str:
    instructions = _instructions(frame.f_code)
    return instructions[_index(instructions, frame.f_lasti)].opname


def stored_globals(code: CodeType) -> list[str]:
    return [each.argval for each in _instructions(code) if each.opname == "STORE_GLOBAL"]


def _accesses(instruction: dis.Instruction) -> list[tuple[str, object]]:
    """Each ("LOAD" or "STORE", name), in order. Python 3.13 has instructions that do two."""
    words = instruction.opname.split("_")
    if not set(words).intersection(_SCOPES) or "CLEAR" in words:
        return []
    names = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
    return list(zip((word for word in words if word in ("LOAD", "STORE")), names, strict=False))


def may_read_next(frame: FrameType, name: str) -> bool:
    """Whether some path from the frame's place reads a name before assigning it or coming back."""
    code = frame.f_code
    instructions = _instructions(code)
    here = _index(instructions, frame.f_lasti)
    seen, pending = {here}, [here + 1]
    while pending:
        at = pending.pop()
        if at in seen or at >= len(instructions):
            continue
        seen.add(at)
        instruction = instructions[at]
        first = next((kind for kind, each in _accesses(instruction) if each == name), None)
        if first == "LOAD":
            return True
        if first is None:
            if instruction.opcode in dis.hasjrel or instruction.opcode in dis.hasjabs:
                pending.append(_index(instructions, instruction.argval))
            if not instruction.opname.startswith(_ENDS):
                pending.append(at + 1)
    return False


def assignment_line(frame: FrameType, name: str) -> int:
    """The line of the first assignment to a name in the frame's loop, or else the frame's line."""
    instructions = _instructions(frame.f_code)
    here = instructions[_index(instructions, frame.f_lasti)]
    end = here.argval if here.opname == "FOR_ITER" else here.offset
    stores = (each.offset for each in instructions if ("STORE", name) in _accesses(each))
    offset = next((each for each in stores if here.offset < each < end), None)
    lines = (
        line for start, stop, line in frame.f_code.co_lines() if offset is not None and start <= offset < stop
    )
    return next(lines, None) or frame.f_lineno
