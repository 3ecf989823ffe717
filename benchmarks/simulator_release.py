"""The simulator against that of another release: `python -m benchmarks.simulator_release ITS_PYTHON`.

Both run the other release's build of r0sub0, at once and on one core, by `hvx run`. Times are the CPU time of
the whole process, and the outputs must agree. The goal is half the speed of ae94921, where memory was free.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile

import numpy as np

from benchmarks.simulator import timed_together
from hvxdsl.kernels import SHIPPED
from hvxdsl.verification import generate_inputs

GOAL = 0.5


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="of an environment with the other release")
    pythons = {"theirs": os.path.abspath(parser.parse_args().python), "ours": sys.executable}
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    kernel, ratios = SHIPPED["r0sub0"], []
    with tempfile.TemporaryDirectory() as folder:
        # Away from this checkout, which the other Python would import.
        os.chdir(folder)
        np.savez("in.npz", **generate_inputs(kernel, kernel.build()))
        subprocess.run([pythons["theirs"], "-m", "hvxdsl", "emit", "r0sub0", "-o", "k.so"], check=True)
        commands = [
            ["env", f"HVXDSL_CACHE={name}", python, *f"-m hvxdsl run k.so in.npz -o {name}.npz".split()]
            for name, python in pythons.items()
        ]
        for cache in ("empty", "filled"):
            (theirs, _), (ours, _) = timed_together(*commands)
            with np.load("theirs.npz") as expected, np.load("ours.npz") as found:
                if any(expected[name].tobytes() != found[name].tobytes() for name in expected):
                    raise SystemExit("the outputs differ")
            ratios.append(theirs / ours)
            print(f"translation cache {cache}: theirs {theirs:.2f} s, ours {ours:.2f} s, {ratios[-1]:.2f}x")
    return int(min(ratios) < GOAL)


if __name__ == "__main__":
    sys.exit(main())
