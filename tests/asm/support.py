"""What the assembler's tests share."""

import subprocess
from functools import cache
from pathlib import Path

import pytest

from hvxdsl.asm import AssemblyError, assemble
from hvxdsl.asm.reference import find_reference
from tests.oracles import tool

PROGRAMS = Path(__file__).with_name("programs")


def llvm_mc():
    return find_reference(tool("llvm-mc-22"))


@cache
def compiled(name, flags, arch=73):
    """What `clang -S` writes for one of the programs."""
    command = [
        tool("clang-22"),
        "--target=hexagon",
        f"-mv{arch}",
        "-mhvx",
        "-mhvx-length=128b",
        "-ffreestanding",
        "-w",
    ]
    command += [*flags.split(), "-S", PROGRAMS / name, "-o", "-"]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def errors(text, *arguments, **options):
    with pytest.raises(AssemblyError) as raised:
        assemble(text, *arguments, **options)
    return [each for each in raised.value.diagnostics if each.severity == "error"]


def only_error(text, *arguments):
    (error,) = errors(text, *arguments)
    return error
