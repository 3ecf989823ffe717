"""`hvx sim` against qemu-hexagon, whole process: `python -m benchmarks.simulator [--runs N] [program ...]`.

Each program repeats its work until the fastest QEMU that is installed needs over 5 s. Times are CPU time,
the least of a few runs. Our bounds checks and cycle model are on, and the outputs must agree.
"""

from __future__ import annotations

import argparse
import math
import os
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Table

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = ROOT / "benchmarks" / "programs"
VECTOR = "filter transpose lookup edges"
SCALAR = (
    "scalar_loops scalar_calls hashing sorting pointers machine floating sieve hashing-O0 sorting-O0 sprawl"
)
# How many times faster than QEMU each must be.
GOALS = dict.fromkeys(VECTOR.split(), 2.0) | dict.fromkeys(SCALAR.split(), 1.0)
QEMU_SECONDS = 6.5
_TRIAL_SECONDS = 2.0
# QEMU 7.2 knows nothing later than V67, which has every instruction that these programs need.
QEMUS = {"qemu-hexagon-10": [], "qemu-hexagon": ["-cpu", "v67"]}
CLANG_FLAGS = "--target=hexagon-unknown-linux-musl -mv68 -mhvx -mhvx-length=128B -ffreestanding"


def find(name: str) -> str | None:
    return shutil.which(name) or shutil.which(name, path=ROOT / ".oracles" / "bin")


def build(name: str, repeat: int, folder: Path) -> str:
    program = str(folder / name)
    source, _, level = name.partition("-")
    flags = [
        *CLANG_FLAGS.split(),
        f"-{level or 'O2'}",
        "-nostdlib",
        "-static",
        "-fuse-ld=lld",
        f"-DREPEAT={repeat}",
    ]
    subprocess.run(["clang-22", *flags, str(PROGRAMS / f"{source}.c"), "-o", program], check=True)
    return program


def timed(command: Sequence[str], environment: Mapping[str, str] | None = None) -> tuple[float, bytes]:
    def used() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = used()
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, env=environment).stdout
    return used() - before, output


def calibrate(name: str, qemus: Sequence[list[str]], folder: Path) -> tuple[list[str], int]:
    """The fastest QEMU, and the repeats that keep it busy for QEMU_SECONDS."""
    repeat = 1
    while True:
        program = build(name, repeat, folder)
        seconds, qemu = min((timed([*qemu, program])[0], qemu) for qemu in qemus)
        if seconds > 0.25:
            # QEMU's own translating, or one slow trial, would make the real runs too short.
            repeat = math.ceil(repeat * _TRIAL_SECONDS / seconds)
            program = build(name, repeat, folder)
            seconds = min(timed([*qemu, program])[0] for _ in range(2))
            return qemu, math.ceil(repeat * QEMU_SECONDS / seconds)
        if seconds > 0.06:
            qemus = [qemu]
        repeat *= 3


def measure(
    name: str, qemus: Sequence[list[str]], runs: int, folder: Path
) -> tuple[str, float, float, float]:
    """The fastest QEMU and its time, then ours with an empty and with a filled translation cache."""
    qemu, repeat = calibrate(name, qemus, folder)
    program = build(name, repeat, folder)
    rounds = []
    for run in range(runs):
        environment = {**os.environ, "HVXDSL_CACHE": str(folder / f"{name}-{run}")}
        ours = [sys.executable, "-m", "hvxdsl", "sim", program]
        results = [timed([*qemu, program]), timed(ours, environment), timed(ours, environment)]
        if len({output for _, output in results}) != 1:
            raise SystemExit(f"{name}: the outputs differ")
        rounds.append([seconds for seconds, _ in results])
    theirs, cold, warm = map(min, zip(*rounds, strict=True))
    version = subprocess.check_output([qemu[0], "--version"], text=True).split()[2]
    return version, theirs, cold, warm


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("programs", nargs="*")
    options = parser.parse_args()
    names = options.programs
    qemus = [[path, *options] for name, options in QEMUS.items() if (path := find(name))]
    if not qemus or not find("clang-22") or set(names) - GOALS.keys():
        raise SystemExit(f"This needs clang-22, ld.lld-22 and qemu-hexagon. The programs: {', '.join(GOALS)}")
    table = Table("Program", "QEMU", "Its time", "Cold", "Cached", "Ratio, cold", "Goal")
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        for name in names or GOALS:
            version, theirs, cold, warm = measure(name, qemus, max(options.runs, 1), Path(folder))
            print(f"{name}: {theirs / cold:.2f}x", file=sys.stderr)
            missed |= theirs / cold < GOALS[name]
            times = (f"{seconds:.2f} s" for seconds in (theirs, cold, warm))
            table.add_row(name, version, *times, f"{theirs / cold:.2f}x", f"{GOALS[name]:.0f}x")
    Console().print(table)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
