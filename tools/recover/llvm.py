"""Asks LLVM 22: its library for opcodes, llvm-mc for verdicts and bytes, clang's headers for intrinsics."""

from __future__ import annotations

import json
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hvxdsl.isa import Target

EVERYTHING = Target(81, ieee_fp=True, audio=True, cabac=True)
_NO_MATCH = re.compile(
    r"<stdin>:(\d+):\d+: error: (?:invalid instruction$|unrecognized|invalid operand)", re.M
)


def _output(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def version() -> str:
    return _output("llvm-config-22", "--version").strip()


def opcodes() -> list[dict[str, Any]]:
    flags = _output("llvm-config-22", "--cxxflags", "--ldflags", "--libs").split()
    with tempfile.TemporaryDirectory() as directory:
        program = f"{directory}/dump_opcodes"
        _output("clang++-22", str(Path(__file__).with_name("dump_opcodes.cpp")), *flags, "-o", program)
        return [json.loads(line) for line in _output(program).splitlines()]


def _assemble(text: str, target: Target, *options: str) -> subprocess.CompletedProcess[str]:
    command = ["llvm-mc-22", *target.llvm_options, *options]
    return subprocess.run(command, input=text, capture_output=True, text=True)


def recognised(statements: list[str], target: Target = EVERYTHING) -> list[bool]:
    """Whether each statement matches an instruction, whatever the packet rules then say of it."""
    # After an error llvm-mc skips the next line, and may blame it, so every other line is empty.
    result = _assemble("".join(f"{statement}\n\n" for statement in statements), target)
    if result.returncode < 0:
        raise RuntimeError(f"llvm-mc crashed: {result.stderr[-500:]}")
    refused = {(int(line) - 1) // 2 for line in _NO_MATCH.findall(result.stderr)}
    return [index not in refused for index in range(len(statements))]


def encodings(packets: list[str]) -> list[bytes] | None:
    """The bytes of each packet, kept in source order, or None if llvm-mc fails on any."""
    text = "".join(f"{{ {packet} }}\n" for packet in packets)
    result = _assemble(text, EVERYTHING, "-show-encoding", "-disable-hexagon-shuffle", "-mno-compound")
    if result.returncode:
        return None
    lists = re.findall(r"encoding: \[(.*)\]", result.stdout)
    return [bytes(int(byte, 16) for byte in each.split(",")) for each in lists]


def last_statements(packets: list[bytes]) -> list[str]:
    """The text of the last instruction of each packet."""
    text = "".join(f"[{' '.join(map(hex, packet))}]\n" for packet in packets)
    return re.findall(r"([^\n]*)\n\s*\}", _assemble(text, EVERYTHING, "--disassemble").stdout)


@dataclass(frozen=True)
class Intrinsic:
    name: str  # Without "Q6_".
    syntax: str


def intrinsics() -> dict[str, Intrinsic]:
    """Every intrinsic of clang's two prototype headers, by the opcode that it stands for."""
    include = Path(_output("clang-22", "-print-resource-dir").strip(), "include")
    found = {}
    for header in ("hexagon_protos.h", "hvx_hexagon_protos.h"):
        text = (include / header).read_text().replace("\\\n", " ")
        for syntax, name, body in re.findall(
            r"Assembly Syntax:(.*?)C Intrinsic.*?#define Q6_(\w+)([^\n]*)", text, re.S
        ):
            builtins = re.findall(r"__builtin_HEXAGON_(\w+)", body)
            # A Q result reaches C through vandqrt.
            opcode = builtins[1 if re.match(r"Q(_|b_|h_)", name) else 0]
            assert opcode not in found, opcode
            found[opcode] = Intrinsic(name, " ".join(syntax.split()))
    return found
