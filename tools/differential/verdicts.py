"""The bytes, or the refusal, that each assembler gives for each of many one-line packets."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

from hvxdsl.asm import AssemblyError, assemble
from hvxdsl.isa import Target

Verdict = bytes | str  # The bytes, or the error.
CRASH = "llvm-mc crashed"
_LINES_PER_PACKET = 4


def theirs(program: str, packets: Sequence[str], target: Target) -> list[Verdict]:
    verdicts: list[Verdict] = []
    while len(verdicts) < len(packets):
        verdicts += _until_crash(program, packets[len(verdicts) : len(verdicts) + 2000], target)
    return verdicts


def _until_crash(program: str, packets: Sequence[str], target: Target) -> list[Verdict]:
    # After an error llvm-mc may skip a line, and blame it. The warning says how far it got before a crash.
    text = "".join(f'.ident "packet"; .warning "begins"\n{packet}\n\n\n' for packet in packets)
    command = [program, *target.llvm_options, "-show-encoding", "-disable-symbolication"]
    result = subprocess.run(command, input=text, capture_output=True, text=True, errors="replace")
    if result.returncode not in (0, 1) or "LLVM ERROR" in result.stderr:
        reached = result.stderr.count("warning: begins") - 1
        return [*(_until_crash(program, packets[:reached], target) if reached else ()), CRASH]
    errors: dict[int, str] = {}
    for line, message in re.findall(r"^<stdin>:(\d+):\d+: error: (.*)", result.stderr, re.MULTILINE):
        errors.setdefault((int(line) - 1) // _LINES_PER_PACKET, message)
    outputs = result.stdout.split('.ident\t"packet"')[1:]
    assert len(outputs) == len(packets), result.stderr[-500:]
    return [
        errors.get(index) or bytes.fromhex("".join(re.findall(r"0x(..)", output.partition("encoding: [")[2])))
        for index, output in enumerate(outputs)
    ]


def ours(packets: Sequence[str], target: Target) -> list[Verdict]:
    errors: dict[int, str] = {}
    try:
        result = assemble("\n".join(packets), target)
    except AssemblyError as error:
        for diagnostic in error.diagnostics:
            if diagnostic.severity == "error" and diagnostic.location is not None:
                errors.setdefault(diagnostic.location.line - 1, diagnostic.message)
        result = assemble(
            "\n".join(packet for index, packet in enumerate(packets) if index not in errors), target
        )
    starts = [offset for offset, _ in result.sections[0].packets]
    accepted = (result.text[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True))
    return [errors.get(index) or next(accepted) for index in range(len(packets))]


@dataclass(frozen=True)
class Outcome:
    packet: str
    ours: Verdict
    theirs: Verdict

    @property
    def kind(self) -> str:
        """A deliberate refusal is one whose message says what llvm-mc would get wrong."""
        if isinstance(self.ours, bytes):
            return "same bytes" if self.ours == self.theirs else "different"
        if isinstance(self.theirs, str):
            return "both refuse"
        return "deliberate" if "llvm-mc" in self.ours else "different"

    def __str__(self) -> str:
        ours, theirs = (
            each.hex(" ", 4) if isinstance(each, bytes) else each for each in (self.ours, self.theirs)
        )
        return f"{self.packet}\n  ours:   {ours}\n  theirs: {theirs}"


def compare(program: str, packets: Sequence[str], target: Target) -> list[Outcome]:
    return list(map(Outcome, packets, ours(packets, target), theirs(program, packets, target)))
