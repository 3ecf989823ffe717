"""The assembler's time and memory against llvm-mc's: `python -m benchmarks.assembler`.

Both run as whole programs, on the same file, and must write the same object.
"""

from __future__ import annotations

import argparse
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hvxdsl.asm.reference import find_reference
from hvxdsl.isa import Target
from tools.differential.samples import every_spelling, packet_of, random_packet, random_values
from tools.differential.verdicts import ours

GOAL = 2.0
_PACKETS_PER_FUNCTION = 40
# A child's peak memory starts at its parent's, so a small process launches it.
_LAUNCHER = """
import os, sys
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
sys.exit(bool(status))
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def _legal(packets: list[str]) -> list[str]:
    verdicts = ours(packets, Target())
    return [packet for packet, verdict in zip(packets, verdicts, strict=True) if isinstance(verdict, bytes)]


def _legal_packets(rng: random.Random) -> Iterator[str]:
    while True:
        yield from _legal([random_packet(rng, Target()) for _ in range(1000)])


def crowded_packets(instructions: int) -> str:
    """Random legal packets over the whole instruction set, laid out as a compiler's are."""
    rng = random.Random(0)
    packets = _legal_packets(rng)
    lines: list[str] = []
    while instructions > 0:
        name = f"routine{len(lines)}"
        lines += [f"\t.globl {name}", "\t.p2align 4", f"\t.type {name},@function", f"{name}:  // a comment"]
        body = [next(packets) for _ in range(_PACKETS_PER_FUNCTION)]
        body[0] = f"{{ r0 = add(pc,##table@PCREL); call helper{rng.randrange(100)} }}".replace("; ", " }\n{ ")
        body[9] = f"{{ loop0(.L{name}_loop,r2) }}\n.L{name}_loop:"
        body[20] = f"{{ p0 = cmp.gt(r1,#5); if (p0.new) jump:nt .L{name}_end }}"
        text = "\n".join(body)
        instructions -= text.count("{") + text.count(";")
        lines.append(text.replace("{ ", "\t{\n\t\t").replace("; ", "\n\t\t").replace(" }", "\n\t}"))
        lines += [f".L{name}_end:", f"\t.size {name}, .L{name}_end-{name}"]
    return "\n".join(lines) + "\n"


def single_instructions(count: int) -> str:
    """One instruction on each line, evenly over the forms that can stand alone, with random operands."""
    rng = random.Random(0)
    spellings = [each for each in every_spelling() if Target().supports(each) and ".new" not in each.syntax]
    lines: list[str] = []
    while len(lines) < count:
        packets = [packet_of(each, *random_values(each, rng)) for each in rng.choices(spellings, k=1000)]
        lines += [packet[2:-2] for packet in _legal(packets) if ";" not in packet]
    return "\n".join(lines[:count]) + "\n"


def measure(command: list[str], cache: str) -> Cost:
    # An installed package has its bytecode cached, whatever this environment says.
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
    launcher = [sys.executable, "-S", "-c", _LAUNCHER, *command]
    result = subprocess.run(launcher, capture_output=True, text=True, env=environment)
    if result.returncode:
        raise SystemExit(f"{' '.join(command)} failed")
    return Cost(*map(float, result.stdout.split()[-2:]))


def race(program: str, text: str, repeats: int) -> tuple[Cost, Cost]:
    """Our best cost and llvm-mc's."""
    with tempfile.TemporaryDirectory() as directory:
        source, our_object, their_object = (
            f"{directory}/{name}" for name in ("input.s", "ours.o", "theirs.o")
        )
        Path(source).write_text(text)
        commands = (
            [sys.executable, "-m", "hvxdsl", "asm", source, "-o", our_object],
            [program, *Target().llvm_options, "-filetype=obj", source, "-o", their_object],
        )
        measure([sys.executable, "-m", "hvxdsl", "asm", "--help"], directory)
        runs = [[measure(command, directory) for command in commands] for _ in range(repeats)]
        if Path(our_object).read_bytes() != Path(their_object).read_bytes():
            raise SystemExit("the two objects differ")
    return min(run[0] for run in runs), min(run[1] for run in runs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--instructions", type=int, default=100_000)
    parser.add_argument("--tenfold", action="store_true", help="also run ten times as many")
    arguments = parser.parse_args()
    reference = find_reference()
    print(f"Peer: {reference}. CPU seconds and peak memory.")
    ratios = []
    for title, make in (("single instructions", single_instructions), ("crowded packets", crowded_packets)):
        text = make(arguments.instructions)
        for copies in (1, 10)[: 1 + arguments.tenfold]:
            whole = "".join(text.replace("routine", f"routine{copy}_") for copy in range(copies))
            mine, other = race(reference.path, whole, repeats=3 if copies == 1 else 1)
            ratios.append(mine.seconds / other.seconds)
            print(
                f"{copies * arguments.instructions:>9,} in {title}: "
                f"hvx asm {mine.seconds:.2f} s, {mine.megabytes:.0f} MB; "
                f"llvm-mc {other.seconds:.2f} s, {other.megabytes:.0f} MB; {ratios[-1]:.2f}x its time"
            )
    return 0 if max(ratios) <= GOAL else 1


if __name__ == "__main__":
    sys.exit(main())
