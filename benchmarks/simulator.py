"""`hvx sim` against qemu-hexagon, whole process: `python -m benchmarks.simulator [--runs N] [program ...]`.

Each program repeats its work until the fastest QEMU that is installed needs over 5 s. Times are CPU time,
from the run with the median ratio. Our bounds checks and cycle model are on, and the outputs must agree.

Both sides run at once and take turns on one core. On a shared host, whose speed can change by a third from
one minute to the next, they then meet the same interference.
"""

from __future__ import annotations

import argparse
import math
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Table

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = ROOT / "benchmarks" / "programs"
NAMES = ("filter", "transpose", "lookup", "edges")
# How many times faster than QEMU each must be.
GOAL = 3.0
QEMU_SECONDS = 6.5
_TRIAL_SECONDS = 2.0
# QEMU 7.2 knows nothing later than V67, which has every instruction that these programs need.
QEMUS = {"qemu-hexagon-10": [], "qemu-hexagon": ["-cpu", "v67"]}
CLANG_FLAGS = "--target=hexagon-unknown-linux-musl -mv68 -mhvx -mhvx-length=128B -ffreestanding"


def find(name: str) -> str | None:
    return shutil.which(name) or shutil.which(name, path=ROOT / ".oracles" / "bin")


def build(name: str, repeat: int, folder: Path) -> str:
    program = str(folder / name)
    flags = [
        *CLANG_FLAGS.split(),
        "-O2",
        "-nostdlib",
        "-static",
        "-fuse-ld=lld",
        f"-DREPEAT={repeat}",
    ]
    subprocess.run(["clang-22", *flags, str(PROGRAMS / f"{name}.c"), "-o", program], check=True)
    return program


def timed_together(*commands: Sequence[str]) -> list[tuple[float, bytes]]:
    """Each command's CPU time and output, which must fit a pipe."""
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
    results = []
    for process in processes:
        _, status, usage = os.wait4(process.pid, 0)
        output = process.communicate()[0]
        if status:
            raise SystemExit(f"{process.args!r} failed")
        results.append((usage.ru_utime + usage.ru_stime, output))
    return results


def timed(command: Sequence[str]) -> float:
    return timed_together(command)[0][0]


def calibrate(name: str, qemus: Sequence[list[str]], folder: Path) -> tuple[list[str], int]:
    """The fastest QEMU, and the repeats that keep it busy for QEMU_SECONDS."""
    repeat = 1
    while True:
        program = build(name, repeat, folder)
        seconds, qemu = min((timed([*qemu, program]), qemu) for qemu in qemus)
        if seconds > 0.25:
            # QEMU's own translating, or one slow trial, would make the real runs too short.
            repeat = math.ceil(repeat * _TRIAL_SECONDS / seconds)
            program = build(name, repeat, folder)
            seconds = min(timed([*qemu, program]) for _ in range(2))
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

    def ours(cache: str) -> list[str]:
        return ["env", f"HVXDSL_CACHE={folder / cache}", sys.executable, "-m", "hvxdsl", "sim", program]

    timed(ours(f"{name}-filled"))
    rounds = []
    for run in range(runs):
        results = timed_together([*qemu, program], ours(f"{name}-{run}"), ours(f"{name}-filled"))
        if len({output for _, output in results}) != 1:
            raise SystemExit(f"{name}: the outputs differ")
        rounds.append([seconds for seconds, _ in results])
    theirs, cold, warm = sorted(rounds, key=lambda times: times[0] / times[1])[(runs - 1) // 2]
    version = subprocess.check_output([qemu[0], "--version"], text=True).split()[2]
    return version, theirs, cold, warm


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("programs", nargs="*")
    options = parser.parse_args()
    names = options.programs
    qemus = [[path, *options] for name, options in QEMUS.items() if (path := find(name))]
    if not qemus or not find("clang-22") or set(names) - set(NAMES):
        raise SystemExit(f"This needs clang-22, ld.lld-22 and qemu-hexagon. The programs: {', '.join(NAMES)}")
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    table = Table("Program", "QEMU", "Its time", "Cold", "Cached", "Ratio, cold", "Goal")
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        for name in names or NAMES:
            version, theirs, cold, warm = measure(name, qemus, max(options.runs, 1), Path(folder))
            print(f"{name}: {theirs / cold:.2f}x", file=sys.stderr)
            missed |= theirs / cold < GOAL
            times = (f"{seconds:.2f} s" for seconds in (theirs, cold, warm))
            table.add_row(name, version, *times, f"{theirs / cold:.2f}x", f"{GOAL:.0f}x")
    Console().print(table)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
