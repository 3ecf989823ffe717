"""What the assembler's tests share."""

import subprocess
from functools import cache
from pathlib import Path

import pytest

from hvxdsl.asm import AssemblyError, assemble, disassemble
from hvxdsl.asm.compare import first_difference
from hvxdsl.asm.reference import find_reference
from hvxdsl.elf.object_reader import read_object
from hvxdsl.elf.object_writer import write_object
from hvxdsl.isa import Target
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


def assert_same_object(text, target=None):
    target = target or Target()
    ours, theirs = assemble(text, target), llvm_mc().assemble_text(text, target)
    assert first_difference(ours, read_object(theirs, "theirs")) is None
    assert write_object(ours) == theirs


def reread(source):
    return read_object(write_object(source), "the object")


def assert_round_trip(text):
    original = reread(assemble(text))
    listing = disassemble(original)
    again = reread(assemble(listing))
    for section in (*original.sections, *again.sections):
        # llvm-mc repeats a relocation for each symbol of its expression, which means no more than one.
        section.relocations = list(dict.fromkeys(section.relocations))
    assert first_difference(original, again) is None
    return listing
