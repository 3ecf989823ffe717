"""Random programs in which labels, gaps, far branches and relocations meet."""

import random
import re

import pytest

from hvxdsl.asm import AssemblyError, assemble
from tests.asm.support import assert_round_trip, assert_same_object
from tools.differential import golden

LEGAL = [packet for packet, code in golden.read("packets.tsv") if code != golden.REFUSED]
TARGET = re.compile(r"((?:jump(?::n?t)?|call) |loop\d\()(##)?-?0x\w+")
BRANCHING = [packet for packet in LEGAL if TARGET.search(packet)]
EXTENDED = [packet for packet in LEGAL if re.search(r"##\d+\b", packet)]


def random_program(seed):
    rng = random.Random(seed)
    names = [f".L{number}" for number in range(6)] + ["local", "exported"]
    lines = []
    for _ in range(40):
        kind = rng.random()
        if kind < 0.4:
            name = rng.choice([*names, "outside"])
            lines.append(TARGET.sub(rf"\1\2{name}", rng.choice(BRANCHING)))
        elif kind < 0.5:
            lines.append(re.sub(r"##\d+\b", f"##{rng.choice([*names, 'outside'])}+8", rng.choice(EXTENDED)))
        elif kind < 0.65:
            lines.append(f".p2align {rng.randint(2, 6)}")
        elif kind < 0.75:
            lines.append(f".space {rng.choice([4, 60, 220, 240, 900])}")
        else:
            lines.append(rng.choice(LEGAL))
    # Only the packets above the first label can take an alignment's nops.
    for name in names:
        lines.insert(rng.randint(12, len(lines)), f"{name}:")
    lines.append(".globl exported")
    while True:
        try:
            assemble("\n".join(lines))
            return "\n".join(lines) + "\n"
        except AssemblyError as error:
            # A full packet cannot reach far, and llvm-mc would crash on it.
            for each in error.diagnostics:
                lines[each.location.line - 1] = (
                    "nop" if each.severity == "error" else lines[each.location.line - 1]
                )


@pytest.mark.parametrize("seed", range(40))
def test_a_random_program_gives_llvm_mcs_object(seed):
    assert_same_object(random_program(seed))


@pytest.mark.parametrize("seed", range(10))
def test_a_random_program_comes_back_from_the_disassembler(seed):
    assert ".word" not in assert_round_trip(random_program(seed))
