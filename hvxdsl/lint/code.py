"""What a library's instructions would do wrong on a phone."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Literal

from hvxdsl.asm import DecodedPacket
from hvxdsl.asm.packets.legality import broken_rule
from hvxdsl.asm.packets.narrow import narrow_vector_sign
from hvxdsl.elf.shared import SharedObject
from hvxdsl.elf.signature import Signature
from hvxdsl.errors import HvxError
from hvxdsl.isa import Form, Instruction, Operand, Target
from hvxdsl.lint.conditions import double_writes
from hvxdsl.lint.finding import Finding
from hvxdsl.lint.flow import Flow, calls

FRAME_LIMIT = 4096
_STACK_BYTES = 16384
_FIRST_HIDDEN_BITS = 79
_SP = 29
_CRASH = "the DSP process crashes, and the call returns 0x8000040d"
# The system instructions that user mode may run. It may also read the guest registers that are counters.
_USER_SYSTEM_FORMS = re.compile(
    r"Y\d_(barrier|break|dccleana|dccleaninva|dcfetch\w*|dcinva|dczeroa|icinva|isync|syncht|l2fetch|trace|diag\d?|dm\w+)"
)
_FIRST_GUEST_COUNTER = 16


@dataclass(frozen=True)
class _Problem:
    severity: Literal["error", "warning"]
    kind: str
    what: str
    consequence: str


def check_code(library: SharedObject, target: Target) -> Iterator[Finding]:
    """One finding for each kind of problem, with its first place and its count."""
    signature: Signature | None
    try:
        signature = library.signature
    except HvxError:
        signature = None
    flow = Flow(library, search_gaps=signature is None)
    places: dict[_Problem, list[tuple[int, str]]] = defaultdict(list)
    for address in sorted(flow.undecodable):
        places[_Problem("error", "undecodable", "reachable bytes are no instruction", _CRASH)].append(
            (address, "")
        )
    for address, packet in flow.packets.items():
        if reason := broken_rule(packet, target.arch):
            problem = _Problem("error", "illegal-packet", "a packet breaks the packet rules", _CRASH)
            places[problem].append((address, f" {reason},"))
    twice = _Problem("error", "double-write", "two conditional writes of one register both happen", _CRASH)
    for address, instruction, problem in (
        *((address, instruction, twice) for address, instruction in double_writes(flow)),
        *_instructions(flow, target),
        *_qfloats(flow, target),
        *_frames(flow),
    ):
        places[problem].append((address, f" `{instruction}`"))
    for segment in library.segments:
        if segment.executable and signature is None and (sign := narrow_vector_sign(segment.content)):
            consequence = "vectors have 128 bytes, so results are wrong"
            yield Finding("warning", "vector-length", f"it {sign[1]}", consequence, segment.address + sign[0])
    for problem, found in places.items():
        address, text = min(found)
        line = signature and signature.location(address - library.code.address)
        where = f"{address:#x}{f' ({line})' if line else ''}"
        more = f", and {len(found) - 1} more" if len(found) > 1 else ""
        message = f"{problem.what}:{text} at {where}{more}"
        yield Finding(problem.severity, problem.kind, message, problem.consequence, address)


_Found = Iterator[tuple[int, Instruction, _Problem]]


def _instructions(flow: Flow, target: Target) -> _Found:
    for address, packet in flow.packets.items():
        for instruction in packet.instructions:
            form = instruction.form
            if form.feature == "ieee_fp" and not target.ieee_fp:
                consequence = "most chips, SM8550 among them, give zeros and no error; use the qfloat form"
                yield (
                    address,
                    instruction,
                    _Problem("error", "ieee-fp", "an IEEE-result instruction", consequence),
                )
            elif form.feature is not None and not getattr(target, form.feature):
                what = f"an instruction of the optional {form.feature} extension"
                yield address, instruction, _Problem("warning", "extension", what, f"without it, {_CRASH}")
            if form.first_arch > target.arch:
                what = f"an instruction that needs v{form.first_arch}, too new for {target}"
                yield address, instruction, _Problem("error", "too-new", what, _CRASH)
            if _is_privileged(instruction):
                what = "a privileged register or instruction"
                consequence = f"{_CRASH}; for time, read utimer (c31:30) or upcycle (c15:14)"
                yield address, instruction, _Problem("error", "privileged", what, consequence)


def _is_privileged(instruction: Instruction) -> bool:
    name = instruction.form.name
    if name.startswith("G4_"):
        source = instruction.values[1]
        return instruction.form.operands[0].file == "G" or (
            isinstance(source, int) and source < _FIRST_GUEST_COUNTER
        )
    return name == "J2_rte" or (name.startswith("Y") and not _USER_SYSTEM_FORMS.fullmatch(name))


@cache
def _qfloat_operands(form: Form) -> frozenset[str]:
    """`.x` is how V79's instructions on the hidden bits name them."""
    return frozenset(re.findall(r"(\w+)\.(?:qf\d+|x)\b", form.syntax))


def _vectors(instruction: Instruction) -> Iterator[tuple[Operand, int, bool]]:
    """Each vector operand, the mask of its registers, and whether it is a qfloat."""
    for operand, value in zip(instruction.form.operands, instruction.values, strict=True):
        if operand.file == "V" and isinstance(value, int):
            registers = (1 << operand.width) - 1 << value - value % operand.width
            yield operand, registers, operand.name in _qfloat_operands(instruction.form)


def _makes_zero(instruction: Instruction) -> bool:
    """`Vd = #0` and `Vdd = #0` read registers whose bits do not matter."""
    name, values = instruction.form.name, instruction.values
    return name in ("V6_vxor", "V6_vsubw_dv") and values[1] == values[2]


def _after(packet: DecodedPacket, held: int) -> int:
    """The registers that may hold a qfloat after a packet."""
    if calls(packet):
        return 0
    for instruction in packet.instructions:
        form = instruction.form
        for operand, registers, is_qfloat in _vectors(instruction):
            if operand.written and not form.is_tmp:
                held = held | registers if is_qfloat else held & ~registers
    return held


def _qfloats(flow: Flow, target: Target) -> _Found:
    before = dict.fromkeys(flow.packets, 0)
    pending = sorted(flow.packets, reverse=True)
    while pending:
        address = pending.pop()
        if held := _after(flow.packets[address], before[address]):
            for successor in flow.successors(address):
                if held & ~before[successor]:
                    before[successor] |= held
                    pending.append(successor)
    consequence = (
        "V79 and later, which also load older libraries, drop its hidden bits, so results are wrong or less "
        "accurate; convert it to sf or hf first"
    )
    severity: Literal["error", "warning"] = "error" if target.arch >= _FIRST_HIDDEN_BITS else "warning"
    for address, packet in flow.packets.items():
        held = before[address]
        # A .cur or .tmp load feeds its own packet.
        for instruction in packet.instructions:
            if instruction.form.is_cur or instruction.form.is_tmp:
                held &= ~sum(registers for operand, registers, _ in _vectors(instruction) if operand.written)
        for instruction in packet.instructions:
            if not _makes_zero(instruction) and any(
                (operand.read or operand.is_new)
                and not is_qfloat
                and registers & (_after(packet, held) if operand.is_new else held)
                for operand, registers, is_qfloat in _vectors(instruction)
            ):
                use = "stored" if instruction.form.stores else "permuted or moved"
                what = f"a qfloat (qf32 or qf16) value is {use}"
                yield address, instruction, _Problem(severity, "qfloat", what, consequence)


def _frames(flow: Flow) -> _Found:
    """A frame is an allocframe and the subtractions from the stack pointer that follow it."""
    frames: dict[tuple[int, Instruction], int] = {}
    current = None
    for address, packet in sorted(flow.packets.items()):
        for instruction in packet.instructions:
            syntax, size = instruction.form.syntax, instruction.values[-1:]
            if not size or not isinstance(size[0], int):
                continue
            if syntax.startswith("allocframe"):
                current = (address, instruction)
                frames[current] = size[0]
            elif instruction.form.name == "A2_addi" and instruction.values[:2] == (_SP, _SP) and size[0] < 0:
                current = current or (address, instruction)
                frames[current] = frames.get(current, 0) - size[0]
        if address + packet.size not in flow.successors(address):
            current = None
    for (address, instruction), total in frames.items():
        if total > FRAME_LIMIT:
            consequence = f"the framework shares the 16 KiB stack, and if that overflows, {_CRASH}"
            severity: Literal["error", "warning"] = "error" if total >= _STACK_BYTES else "warning"
            what = f"a large stack frame of {total:,} bytes, over the safe {FRAME_LIMIT:,}"
            yield address, instruction, _Problem(severity, "frame", what, consequence)
