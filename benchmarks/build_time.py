"""How long building takes: r0sub0 against clang on its C baseline, and kernels of growing size.

Run it with `python -m benchmarks.build_time`. Times are CPU seconds, the least of three runs.
"""

from __future__ import annotations

import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import hvxdsl as hx
from benchmarks.c_peers import CLANG_FLAGS

BASELINE = Path(__file__).parent / "kokoro_peers" / "r0sub0.c"
RUNS = 3
ALLOWED_RATIO = 15
GROWTH = 10
# "About ten times".
ALLOWED_GROWTH = 15


@hx.kernel
def many_loops(k: hx.Builder, size: int = 4) -> None:
    x = k.input("x", hx.f32, (size, 1000))
    y = k.output("y", hx.f32, (size, 1000))
    for r in range(size):
        for t in k.range(0, 1000, hx.f32.lanes):
            y.vector[r, t] = hx.math.exp(x.vector[r, t] * (r + 0.5))


@hx.kernel
def long_loop(k: hx.Builder, size: int = 20) -> None:
    x = k.input("x", hx.f32, (size, 4096))
    y = k.output("y", hx.f32, (size, 4096))
    for t in k.range(0, 4096, hx.f32.lanes):
        for r in range(size):
            v = x.vector[r, t]
            y.vector[r, t] = (v * v + 1.0) * v


@hx.kernel
def straight_line(k: hx.Builder, size: int = 100) -> None:
    x = k.input("x", hx.i16, (size, 64))
    y = k.output("y", hx.i16, (size, 64))
    for r in range(size):
        v = x.vector[r, 0]
        y.vector[r, 0] = hx.maximum(v * v + v, 3)


def least_seconds(action: Callable[[], object]) -> float:
    """With those of the processes that it starts."""

    def now() -> float:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    times = []
    for _ in range(RUNS):
        start = now()
        action()
        times.append(now() - start)
    return min(times)


def against_clang() -> bool:
    clang = shutil.which("clang-22")
    if clang is None:
        print("Skipped r0sub0: it needs clang-22\n")
        return True
    with tempfile.TemporaryDirectory() as folder:
        emit = [sys.executable, "-m", "hvxdsl", "emit", "r0sub0", "-o", os.path.join(folder, "lib.so")]
        ours = least_seconds(lambda: subprocess.run(emit, check=True, capture_output=True))
        compile_c = [clang, *CLANG_FLAGS, str(BASELINE), "-o", os.path.join(folder, "baseline.o")]
        theirs = least_seconds(lambda: subprocess.run(compile_c, check=True))
    print(
        f"hvx emit r0sub0, with Python's start: {ours:.2f} s; clang: {theirs:.2f} s; {ours / theirs:.1f}x\n"
    )
    return ours <= ALLOWED_RATIO * theirs


def scaling(kernel: hx.Kernel, size: int) -> bool:
    small = least_seconds(lambda: kernel.build(size=size))
    large = least_seconds(lambda: kernel.build(size=size * GROWTH))
    print(f"| {kernel.name} | {size} | {small:.3f} s | {large:.2f} s | {large / small:.1f}x |", flush=True)
    return large <= ALLOWED_GROWTH * small


def main() -> int:
    os.environ["HVXDSL_CACHE"] = ""
    passed = [against_clang()]
    print("| Kernel | Size | Time | At ten times the size | Ratio |\n|---|---|---|---|---|")
    passed += [scaling(many_loops, 4), scaling(long_loop, 20), scaling(straight_line, 100)]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
